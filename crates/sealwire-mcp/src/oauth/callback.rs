//! The browser's return from the authorization server: to a loopback port, or pasted by the user.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use oauth2::RedirectUrl;
use sealwire::Digest;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::{Url, form_urlencoded};

use super::discovery::Provider;
use crate::descriptor::visible;
use crate::limits::RETRY_FIRST;

pub struct Callback {
    listener: TcpListener,
    pub uri: RedirectUrl,
}

/// The query of an authorization response that has this sign-in's `state`.
#[derive(Clone)]
pub struct Reply(Vec<(String, String)>);

impl Callback {
    pub async fn open(fixed: Option<&str>) -> Result<Self, String> {
        let wanted = fixed.unwrap_or("http://127.0.0.1:0/callback");
        let mut url = Url::parse(wanted).map_err(|error| error.to_string())?;
        let host = if url.host_str() == Some("[::1]") { "::1" } else { "127.0.0.1" };
        let failed = |error| format!("cannot listen at {wanted}: {error}");
        let listener = TcpListener::bind((host, url.port().unwrap_or(80))).await.map_err(failed)?;
        // A registered one is compared as text, so it goes as it was written.
        let uri = match url.port() {
            Some(0) => {
                url.set_port(Some(listener.local_addr().map_err(failed)?.port())).ok();
                url.into()
            }
            _ => wanted.into(),
        };
        Ok(Self { listener, uri: RedirectUrl::new(uri).map_err(|error| error.to_string())? })
    }

    /// Any program or page can reach the port, so a request without `state` ends nothing.
    pub async fn wait(&self, state: &str) -> Reply {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((socket, _)) => drop(connections.spawn(answer(socket, state.into()))),
                    Err(_) => tokio::time::sleep(RETRY_FIRST).await,
                },
                Some(ended) = connections.join_next() => if let Ok(Some(reply)) = ended {
                    return reply;
                },
            }
        }
    }
}

/// Returns once the browser has its page.
async fn answer(socket: TcpStream, state: String) -> Option<Reply> {
    let reply = Arc::new(OnceLock::new());
    let found = reply.clone();
    let service = hyper::service::service_fn(move |request| {
        let (status, text) = match Reply::parse(&request.uri().to_string(), &state) {
            Some(reply) => {
                found.set(reply).ok();
                (
                    StatusCode::OK,
                    "You can close this page. The terminal says how the sign-in ended.\n",
                )
            }
            None => (StatusCode::BAD_REQUEST, "This is not the sign-in that Sealwire waits for.\n"),
        };
        let page = hyper::Response::builder().status(status).header(CACHE_CONTROL, "no-store");
        let page = page.header(CONTENT_TYPE, "text/plain; charset=utf-8").body(text.to_owned());
        std::future::ready(Ok::<_, Infallible>(page.expect("its headers are valid")))
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).keep_alive(false);
    server.serve_connection(TokioIo::new(socket), service).await.ok();
    reply.get().cloned()
}

impl Reply {
    pub fn parse(address: &str, state: &str) -> Option<Self> {
        let (_, query) = address.trim().split('#').next()?.split_once('?')?;
        let reply = Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect());
        // Digests are compared, so the time that this takes says nothing about `state`.
        let digest = |text: &str| Digest::of(&[text.as_bytes()]);
        (digest(reply.get("state")?) == digest(state)).then_some(reply)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// RFC 9207 comes first: nothing that another issuer says is used or shown.
    pub fn code(&self, provider: &Provider) -> Result<String, String> {
        let issuer = visible(&provider.issuer);
        let is_promised = provider.authorization_response_iss_parameter_supported == Some(true);
        if self.0.iter().any(|(key, value)| key == "iss" && *value != provider.issuer) {
            return Err(format!("the browser came back from another issuer than {issuer}"));
        }
        if is_promised && self.get("iss").is_none() {
            return Err(format!("the browser came back without the `iss` that {issuer} promises"));
        }
        if let Some(error) = self.get("error") {
            let detail = self.get("error_description").map(|text| format!(" ({})", visible(text)));
            return Err(format!("{issuer} said {}{}", visible(error), detail.unwrap_or_default()));
        }
        self.get("code").map(Into::into).ok_or_else(|| format!("{issuer} sent no code"))
    }
}
