//! From a TCP connection to an admitted client: TLS, HTTP, the WebSocket and the hello.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderName};
use hyper::server::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::protocol::Role;

use super::access::Access;
use super::certificate::Certificate;
use super::crowd::Crowd;
use super::meters::{Cause, Kind};
use super::switch::{Newcomer, Switch};
use super::{ERROR_PAUSE, room_for_strangers};
use crate::model::clock::Clock;
use crate::model::limits::relay::{
    CERTIFICATE_INTERVAL, GREETING_MAX, GREETING_TIMEOUT, HTTP_HEAD_BYTES_MAX, UNSENT_BYTES,
};
use crate::model::meters::{OPEN_METRICS, TEXT};
use crate::model::runtime::blocking;
use crate::net::relay::frame::{Frame, PROTOCOL};
use crate::net::relay::websocket::{Transport, WebSocket, accept_key};

pub struct Door {
    access: Access,
    certificate: Option<Certificate>,
    switch: Arc<Switch>,
    greeting: Crowd<IpAddr>,
}

#[derive(Clone, Copy)]
pub enum Port {
    Clients { shows_metrics: bool },
    Monitor,
}

/// A request for a WebSocket that was granted, and where a reverse proxy says that it came from.
type Granted = Mutex<Option<(OnUpgrade, Option<IpAddr>)>>;

impl Door {
    pub fn new(access: Access, certificate: Option<Certificate>, switch: Arc<Switch>) -> Self {
        Self { access, certificate, switch, greeting: Crowd::new(room_for_strangers(GREETING_MAX)) }
    }

    pub async fn accept_all(self: Arc<Self>, listener: TcpListener, port: Port) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, from)) => {
                        connections.spawn(self.clone().serve(stream, from.ip().to_canonical(), port));
                    }
                    Err(error) => {
                        // As a rule, the process has no descriptor left.
                        tracing::debug!(%error, "cannot accept a connection");
                        self.greeting.make_room();
                        self.switch.guests.make_room();
                        sleep(ERROR_PAUSE).await;
                    }
                },
            }
        }
    }

    pub async fn keep_certificate_fresh(self: Arc<Self>) {
        let mut has_warned = false;
        while self.certificate.is_some() {
            sleep(CERTIFICATE_INTERVAL).await;
            let door = self.clone();
            let reloaded =
                blocking(move || door.certificate.iter().try_for_each(Certificate::reload));
            match reloaded.await {
                Ok(()) => has_warned = false,
                Err(_) if std::mem::replace(&mut has_warned, true) => {}
                Err(error) => tracing::warn!(%error, "keeps its former certificate"),
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, from: IpAddr, port: Port) {
        let meters = &self.switch.meters;
        let counted = meters.count(Kind::Greeting);
        // Boxed, so that its memory is free while the client stays.
        let greeting = Box::pin(timeout(GREETING_TIMEOUT, self.greet(stream, from, port)));
        let greeted = tokio::select! {
            greeted = greeting => greeted,
            () = self.greeting.enter(network_of(from)).evicted() => return meters.note_refusal(Cause::Crowded),
        };
        drop(counted);
        if let Ok(Some((mut socket, newcomer))) = greeted {
            self.switch.serve(&mut socket, newcomer).await;
        }
    }

    async fn greet(
        &self,
        stream: TcpStream,
        from: IpAddr,
        port: Port,
    ) -> Option<(Box<WebSocket>, Newcomer)> {
        sealwire_os::tcp::keep_prompt(&stream, UNSENT_BYTES).ok()?;
        let own = (stream.local_addr().ok()?, self.certificate.as_ref());
        let transport: Box<dyn Transport> = match (&self.certificate, port) {
            (Some(own), Port::Clients { .. }) => {
                Box::new(own.acceptor().accept(stream).await.ok()?)
            }
            _ => Box::new(stream),
        };
        let granted = Granted::default();
        let answer =
            |request| std::future::ready(Ok::<_, Infallible>(self.answer(request, port, &granted)));
        http1::Builder::new()
            .max_buf_size(HTTP_HEAD_BYTES_MAX)
            .serve_connection(TokioIo::new(transport), hyper::service::service_fn(answer))
            .with_upgrades()
            .await
            .ok()?;
        let (upgrade, forwarded) = granted.into_inner()?;
        let mut socket = Box::new(WebSocket::new(upgrade.await.ok()?, Role::Server).await);

        let challenge = rand::random();
        socket.send(&Frame::Challenge(challenge)).await.ok()?;
        let judged = match socket.receive().await.ok()? {
            Frame::Hello { hello, signature } => {
                let (proof, now) = ((&challenge, &signature), Clock::system().now());
                let pass = self.access.judge(&hello, proof, own, now);
                pass.map(|pass| Newcomer::new(&hello, pass, forwarded.unwrap_or(from)))
            }
            _ => Err((Cause::Malformed, "a client begins with a hello".into())),
        };
        match judged.and_then(|newcomer| self.switch.check(newcomer)) {
            Ok(newcomer) => Some((socket, newcomer)),
            Err(refusal) => {
                tracing::debug!(%from, reason = refusal.1, "refuses a client");
                self.switch.refuse(&mut socket, refusal).await;
                None
            }
        }
    }

    fn answer(
        &self,
        mut request: Request<Incoming>,
        port: Port,
        granted: &Granted,
    ) -> Response<String> {
        let headers = request.headers();
        let list = |name: HeaderName| {
            let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
            lines.flat_map(|line| line.split(',')).map(str::trim)
        };
        let has = |name, word: &str| list(name).any(|item| item.eq_ignore_ascii_case(word));
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let key =
            headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| matches!(port, Port::Clients { .. }));
        // A reverse proxy may pass on any path before the last part.
        let (code, media, body) = match (key, request.uri().path().rsplit('/').next()) {
            (Some(_), _) if !has(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL) => {
                (StatusCode::BAD_REQUEST, TEXT, format!("this relay speaks {PROTOCOL}\n"))
            }
            (Some(key), _)
                if has(header::UPGRADE, "websocket")
                    && has(header::SEC_WEBSOCKET_VERSION, "13") =>
            {
                let response = Response::builder()
                    .status(StatusCode::SWITCHING_PROTOCOLS)
                    .header(header::CONNECTION, "Upgrade")
                    .header(header::UPGRADE, "websocket")
                    .header(header::SEC_WEBSOCKET_ACCEPT, accept_key(key.as_bytes()))
                    .header(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
                // Anyone can write this header, so it is only ever told back to that client.
                let forwarded = list(HeaderName::from_static("x-forwarded-for")).next_back();
                let forwarded = forwarded.and_then(|ip| ip.parse().ok());
                *granted.lock() = Some((hyper::upgrade::on(&mut request), forwarded));
                return response.body(String::new()).expect("the headers are ASCII");
            }
            (Some(_), _) => (StatusCode::UPGRADE_REQUIRED, TEXT, "ask for a WebSocket\n".into()),
            (None, Some("healthz" | "readyz")) if is_read => {
                (StatusCode::OK, TEXT, "alive\n".into())
            }
            (None, Some("metrics"))
                if is_read && !matches!(port, Port::Clients { shows_metrics: false }) =>
            {
                (StatusCode::OK, OPEN_METRICS, self.switch.meters.exposition())
            }
            _ => (StatusCode::NOT_FOUND, TEXT, "this is a Sealwire relay; GET /healthz\n".into()),
        };
        let response = Response::builder().status(code).header(header::CONTENT_TYPE, media);
        response.header(header::CONNECTION, "close").body(body).expect("the headers are constants")
    }
}

/// One IPv6 customer has at least a /64.
fn network_of(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(_) => ip,
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
    }
}
