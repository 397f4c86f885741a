//! One attempt to be admitted by a relay: TCP, a proxy's tunnel, TLS, the WebSocket, and the hello.

mod proxy;
pub mod trust;

use std::collections::VecDeque;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::stream::{FuturesUnordered, StreamExt};
use hyper::client::conn::http1;
use hyper::header::{self, HeaderValue};
use hyper::upgrade::Upgraded;
use hyper::{HeaderMap, Request, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use sealwire_proto::Keypair;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_tungstenite::tungstenite::protocol::Role;

use super::frame::{Frame, Hello, PROTOCOL, Token};
use super::websocket::{Transport, WebSocket, accept_key};
use crate::model::limits::HANDSHAKE_TIMEOUT;
use crate::model::limits::relay::{HTTP_HEAD_BYTES_MAX, UNSENT_BYTES};
use crate::model::relay::RelayUrl;
use crate::model::text::printable;
use crate::net::resolver::Resolver;
use proxy::Proxy;
use trust::Trust;

/// How long one TCP attempt gets before another begins. The system's own retries come ever later.
const CONNECT_STAGGER: Duration = Duration::from_millis(500);
/// What is shown of a relay's own words.
const REASON_CHARS_MAX: usize = 300;

pub struct Client {
    pub key: Keypair,
    pub trust: Trust,
    pub ignores_proxy: Mutex<bool>,
    resolver: Resolver,
}

/// What is known of a link once the relay has admitted it.
#[derive(Clone, Debug)]
pub struct Admission {
    pub token: Token,
    /// This end of the TCP connection.
    pub local: IpAddr,
    /// The other end, which is the proxy if there is one.
    pub remote: SocketAddr,
    pub is_proxied: bool,
    /// Where the relay says that the connection comes from.
    pub public: Option<IpAddr>,
    pub round_trip: Duration,
}

#[derive(Clone, Debug)]
pub struct Failure {
    /// Fit to be shown.
    pub cause: String,
    /// Whether the relay itself said no.
    pub is_refusal: bool,
}

impl Failure {
    pub fn new(cause: impl Display) -> Self {
        Self { cause: printable(&cause.to_string()), is_refusal: false }
    }

    pub fn refusal(reason: &str) -> Self {
        let reason: String = reason.chars().take(REASON_CHARS_MAX).collect();
        Self { is_refusal: true, ..Self::new(format_args!("the relay says: {reason}")) }
    }
}

/// The steps of one attempt share its time, and a failure names its step.
struct Steps(Instant);

impl Steps {
    async fn run<T, E: Display>(
        &self,
        what: impl Display,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Failure> {
        match timeout_at(self.0, step).await {
            Ok(Ok(done)) => Ok(done),
            Ok(Err(error)) => Err(Failure::new(format_args!("cannot {what}: {error}"))),
            Err(_) => Err(Failure::new(format_args!("cannot {what}: no answer in time"))),
        }
    }
}

impl Client {
    pub fn new(key: &Keypair) -> Self {
        Self {
            key: key.clone(),
            trust: Trust::default(),
            ignores_proxy: Mutex::new(false),
            resolver: Resolver::system(),
        }
    }

    pub async fn connect(&self, hello: Hello) -> Result<(WebSocket, Admission), Failure> {
        let steps = Steps(Instant::now() + HANDSHAKE_TIMEOUT);
        let url = &hello.url;
        let ignores_proxy = *self.ignores_proxy.lock();
        let proxy = if ignores_proxy { None } else { Proxy::from_environment(url)? };
        let (first, role) = proxy.as_ref().map_or((url, ""), |proxy| (&proxy.url, "the proxy "));
        let name = format!("{}:{}", first.host, first.port);
        let found =
            steps.run(format!("resolve {role}{name}"), self.resolver.resolve(&name)).await?;
        let tcp = steps.run(format!("connect to {role}{name}"), connect_tcp(&found)).await?;
        let local = tcp.local_addr().map_err(Failure::new)?.ip();
        let remote = tcp.peer_addr().map_err(Failure::new)?;

        let mut transport: Box<dyn Transport> = Box::new(tcp);
        if let Some(proxy) = &proxy {
            let tunnel =
                async { proxy.tunnel(self.trust.secure(first, transport).await?, url).await };
            transport = steps.run(format!("pass the proxy {name}"), tunnel).await?;
        }
        let through =
            proxy.as_ref().map_or(String::new(), |_| format!(" through the proxy {name}"));
        let secured = self.trust.secure(url, transport);
        let transport = steps.run(format!("agree on TLS{through}"), secured).await?;
        let upgraded =
            steps.run(format!("open a WebSocket{through}"), upgrade(transport, url)).await?;
        let mut socket = WebSocket::new(upgraded, Role::Client).await;

        let greet = async {
            let challenge = match socket.receive().await? {
                Frame::Challenge(challenge) => challenge,
                _ => return Err(std::io::Error::other("it sent no challenge")),
            };
            let sent = Instant::now();
            socket.send(&hello.sign(&self.key, &challenge)).await?;
            Ok((socket.receive().await?, sent.elapsed()))
        };
        match steps.run("greet the relay", greet).await? {
            (Frame::Welcome { token, ip }, round_trip) => {
                let (is_proxied, public) = (proxy.is_some(), ip.parse().ok());
                Ok((socket, Admission { token, local, remote, is_proxied, public, round_trip }))
            }
            (Frame::Refused(reason), _) => Err(Failure::refusal(&reason)),
            _ => Err(Failure::new("the relay answered the hello with something else")),
        }
    }
}

/// Whichever address answers first. It fails once each has failed, and may never return.
async fn connect_tcp(addresses: &[SocketAddr]) -> std::io::Result<TcpStream> {
    let mut untried = VecDeque::from_iter(addresses.iter().copied());
    let mut attempts = FuturesUnordered::new();
    let mut failures = Vec::new();
    while let Some(&address) = untried.front() {
        untried.rotate_left(1);
        attempts.push(async move { (address, TcpStream::connect(address).await) });
        tokio::select! {
            Some((address, attempt)) = attempts.next() => match attempt {
                Ok(stream) => {
                    sealwire_os::tcp::keep_prompt(&stream, UNSENT_BYTES)?;
                    return Ok(stream);
                }
                Err(error) if addresses.len() == 1 => return Err(error),
                Err(error) if untried.contains(&address) => {
                    untried.retain(|other| *other != address);
                    failures.push(format!("{address}: {error}"));
                }
                Err(_) => {}
            },
            () = sleep(CONNECT_STAGGER) => {}
        }
    }
    Err(std::io::Error::other(failures.join(", ")))
}

async fn upgrade(transport: Box<dyn Transport>, url: &RelayUrl) -> Result<Upgraded, String> {
    let key = STANDARD.encode(rand::random::<[u8; 16]>());
    // With the slash, a reverse proxy's rule for `/path/` matches too.
    let request = Request::get(format!("{}/", url.path))
        .header(header::HOST, url.authority())
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, &key)
        .header(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
    let hint = if url.is_secure { "" } else { "; is its URL one with https://?" };
    match switch(transport, request).await.map_err(|error| error + hint)? {
        Ok((upgraded, headers)) => {
            let has = |name, value: &str| {
                headers.get(name).map(HeaderValue::as_bytes) == Some(value.as_bytes())
            };
            let is_relay = has(header::SEC_WEBSOCKET_ACCEPT, &accept_key(key.as_bytes()))
                && has(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
            is_relay.then_some(upgraded).ok_or_else(|| "what answers is no Sealwire relay".into())
        }
        Err(status @ StatusCode::UPGRADE_REQUIRED) => Err(format!(
            "it answered {status}; a reverse proxy must pass on the headers Upgrade and Connection"
        )),
        Err(status) => Err(format!("it answered {status}")),
    }
}

/// Sends a request that asks for the connection itself. The inner error is the status of a refusal.
async fn switch(
    transport: Box<dyn Transport>,
    request: hyper::http::request::Builder,
) -> Result<Result<(Upgraded, HeaderMap), StatusCode>, String> {
    let explain = |error: hyper::Error| match std::error::Error::source(&error) {
        Some(source) => format!("{error}: {source}"),
        None => error.to_string(),
    };
    let request = request.body(String::new()).map_err(|error| error.to_string())?;
    let is_tunnel = request.method() == hyper::Method::CONNECT;
    let mut http = http1::Builder::new();
    http.max_buf_size(HTTP_HEAD_BYTES_MAX).title_case_headers(true);
    let (mut sender, connection) =
        http.handshake(TokioIo::new(transport)).await.map_err(explain)?;
    // Dropping the set ends the task, and with it a connection that was not handed over.
    let mut driving = tokio::task::JoinSet::new();
    driving.spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await.map_err(explain)?;
    let status = response.status();
    let is_granted =
        if is_tunnel { status.is_success() } else { status == StatusCode::SWITCHING_PROTOCOLS };
    if !is_granted {
        return Ok(Err(status));
    }
    let upgraded = hyper::upgrade::on(&mut response).await.map_err(explain)?;
    Ok(Ok((upgraded, response.into_parts().0.headers)))
}
