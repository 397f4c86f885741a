//! The page's files, and the guards before what it asks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use sealwire::Digest;
use tokio::net::TcpListener;

use super::api::{Api, Parameters};

type Response = hyper::Response<Full<Bytes>>;

macro_rules! assets {
    ($($media:literal: $($name:literal),+;)+) => {
        &[$($(($name, $media, include_str!(concat!("assets/", $name)))),+),+]
    };
}

/// Name, media type and text. They hold nothing of any log, so they need no token.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8": "main.js", "server.js", "elements.js", "words.js",
        "envelopes.js", "detail.js", "trace.js", "refusals.js", "integrity.js";
};

/// With trusted types required and none allowed, the browser refuses to turn any text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, token: &str, api: Arc<Api>) -> Infallible {
    // Comparing digests takes a time that says nothing of the token.
    let credentials = Digest::of(&[b"Bearer ", token.as_bytes()]);
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let api = api.clone();
        let service = hyper::service::service_fn(move |request| {
            let answer = answer(request, credentials, api.clone());
            async { Ok::<_, Infallible>(answer.await) }
        });
        let mut connection = http1::Builder::new();
        connection.timer(TokioTimer::new());
        tokio::spawn(connection.serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(request: Request<Incoming>, credentials: Digest, api: Arc<Api>) -> Response {
    let given = |name| request.headers().get(name).map_or(&[][..], HeaderValue::as_bytes);
    if !is_loopback(given(header::HOST)) {
        return refuse(StatusCode::FORBIDDEN, "open this page at 127.0.0.1 or localhost");
    }
    if request.method() != Method::GET {
        let mut response = refuse(StatusCode::METHOD_NOT_ALLOWED, "this page is read-only");
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET"));
        return response;
    }
    let path = request.uri().path().trim_start_matches('/');
    let file = if path.is_empty() { "index.html" } else { path };
    if let Some(&(_, media, text)) = ASSETS.iter().find(|(name, ..)| *name == file) {
        return respond(StatusCode::OK, media, text);
    }
    // A cookie would also go to every other port of this machine.
    if Digest::of(&[given(header::AUTHORIZATION)]) != credentials {
        return refuse(StatusCode::UNAUTHORIZED, "open the address that `audit ui` printed");
    }
    let path = path.to_owned();
    let parameters = Parameters::of(request.uri().query());
    match tokio::task::spawn_blocking(move || api.answer(&path, &parameters)).await {
        Ok(Ok(Some(value))) => respond(StatusCode::OK, "application/json", value.to_string()),
        Ok(Ok(None)) => refuse(StatusCode::NOT_FOUND, "there is no such page"),
        Ok(Err(error)) => refuse(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")),
        Err(panic) => refuse(StatusCode::INTERNAL_SERVER_ERROR, panic.to_string()),
    }
}

/// Another site can point its own name at this machine. Any port will do, as a tunnel may change it.
fn is_loopback(host: &[u8]) -> bool {
    Authority::try_from(host)
        .is_ok_and(|it| it.host() == "127.0.0.1" || it.host().eq_ignore_ascii_case("localhost"))
}

fn refuse(status: StatusCode, why: impl Into<Bytes>) -> Response {
    respond(status, "text/plain; charset=utf-8", why)
}

fn respond(status: StatusCode, media: &str, body: impl Into<Bytes>) -> Response {
    let response = hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, media)
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::REFERRER_POLICY, "no-referrer")
        .header(header::CACHE_CONTROL, "no-store")
        .header("cross-origin-resource-policy", "same-origin");
    response.body(Full::new(body.into())).expect("the headers are constants")
}
