//! A page's files, and the guards before what it asks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use sealwire::Digest;
use serde_json::Value;
use tokio::net::TcpListener;

use super::{Asset, Site, assets};

type Response = hyper::Response<Full<Bytes>>;

/// What every site may use. A site's own file of the same name comes first.
const SHARED: &[Asset] = assets!("assets/":
    "index.html", "icon.svg", "base.css", "frame.css", "dom.js", "request.js", "frame.js",
    "approvals.js"
);

/// With trusted types required and none allowed, the browser refuses to turn any text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Room to approve some 30,000 descriptors at once.
const BODY_BYTES_MAX: usize = 4 << 20;

pub async fn serve(listener: TcpListener, token: &str, site: Arc<impl Site>) -> Infallible {
    // Comparing digests takes a time that says nothing of the token.
    let credentials = Digest::of(&[b"Bearer ", token.as_bytes()]);
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let site = site.clone();
        let service = hyper::service::service_fn(move |request| {
            let answer = answer(request, credentials, site.clone());
            async { Ok::<_, Infallible>(answer.await) }
        });
        let mut connection = http1::Builder::new();
        connection.timer(TokioTimer::new());
        tokio::spawn(connection.serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer<S: Site>(
    request: Request<Incoming>,
    credentials: Digest,
    site: Arc<S>,
) -> Response {
    let (head, body) = request.into_parts();
    let given = |name| head.headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    if !is_loopback(given(header::HOST)) {
        return refuse(StatusCode::FORBIDDEN, "open this page at 127.0.0.1 or localhost");
    }
    let action = S::POST.filter(|_| head.method == Method::POST);
    if head.method != Method::GET && action.is_none() {
        let allowed = if S::POST.is_some() { "GET, POST" } else { "GET" };
        let why = format!("this page takes only {allowed}");
        let mut response = refuse(StatusCode::METHOD_NOT_ALLOWED, why);
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
        return response;
    }
    let path = head.uri.path().trim_start_matches('/').to_owned();
    let file = if path.is_empty() { "index.html" } else { &path };
    if let Some(&(name, text)) = S::ASSETS.iter().chain(SHARED).find(|(name, _)| *name == file) {
        return respond(StatusCode::OK, media_type(name), text);
    }
    // A cookie would also go to every other port of this machine.
    if Digest::of(&[given(header::AUTHORIZATION)]) != credentials {
        let why = format!("open the address that `{}` printed", S::COMMAND);
        return refuse(StatusCode::UNAUTHORIZED, why);
    }
    let Some(action) = action else {
        return run(move || site.get(&path, head.uri.query())).await;
    };
    if given(header::ORIGIN).strip_prefix(b"http://") != Some(given(header::HOST)) {
        return refuse(StatusCode::FORBIDDEN, "only this page itself may answer");
    }
    let Ok(body) = Limited::new(body, BODY_BYTES_MAX).collect().await else {
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, "that is too much for one answer");
    };
    run(move || action(&site, &path, serde_json::from_slice(&body.to_bytes())?)).await
}

async fn run(work: impl FnOnce() -> Result<Option<Value>> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(work).await {
        Ok(Ok(Some(value))) => respond(StatusCode::OK, "application/json", value.to_string()),
        Ok(Ok(None)) => refuse(StatusCode::NOT_FOUND, "there is no such page"),
        Ok(Err(error)) => refuse(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")),
        Err(panic) => refuse(StatusCode::INTERNAL_SERVER_ERROR, panic.to_string()),
    }
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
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
        .header("cross-origin-opener-policy", "same-origin")
        .header("cross-origin-resource-policy", "same-origin");
    response.body(Full::new(body.into())).expect("the headers are constants")
}
