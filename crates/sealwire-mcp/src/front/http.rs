//! MCP's Streamable HTTP transport: one POST endpoint, which keeps nothing between requests.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, Limited, StreamBody};
use hyper::body::{Body, Frame};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::auth::{self, Authenticator};
use super::{Asked, Incoming, cors};
use crate::config::Config;
use crate::limits::{KEEP_ALIVE, REQUEST_BYTES_MAX, RETRY_FIRST, STREAM_AFTER};
use crate::old_era::sessions::{self, Sessions};
use crate::rpc::{self, Answer, Fault};
use crate::{Gateway, headers};

pub(crate) type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

struct Endpoint {
    gateway: Gateway,
    authenticator: Authenticator,
    sessions: Sessions,
}

/// Serves `/mcp` until it is dropped. A caller with no token is the principal `tokenless`, if there is
/// one, and is otherwise refused.
pub async fn serve_http(
    gateway: Gateway,
    listener: TcpListener,
    tokenless: Option<&str>,
) -> Infallible {
    let endpoint = Arc::new(Endpoint {
        authenticator: Authenticator::new(&gateway, tokenless),
        gateway,
        sessions: Sessions::default(),
    });
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(RETRY_FIRST).await;
            continue;
        };
        socket.set_nodelay(true).ok();
        let endpoint = endpoint.clone();
        let service = hyper::service::service_fn(move |request| {
            let endpoint = endpoint.clone();
            async move { Ok::<_, Infallible>(endpoint.respond(request).await) }
        });
        connections.spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(socket), service),
        );
        while connections.try_join_next().is_some() {}
    }
}

impl Endpoint {
    async fn respond(self: Arc<Self>, request: hyper::Request<hyper::body::Incoming>) -> Response {
        let headers = request.headers();
        let origin = headers.get(header::ORIGIN).cloned().filter(|_| {
            let view = self.gateway.view();
            view.is_ok_and(|view| check_source(&view.settings.config, headers).is_ok())
        });
        let mut response = match origin.is_some() && cors::is_preflight(request.method(), headers) {
            true => cors::preflight(headers),
            false => self.serve(request).await.unwrap_or_else(|refusal| *refusal),
        };
        if let Some(origin) = origin {
            cors::allow(origin, response.headers_mut());
        }
        response
    }

    async fn serve(
        self: Arc<Self>,
        request: hyper::Request<hyper::body::Incoming>,
    ) -> Result<Response, Box<Response>> {
        let (head, body) = request.into_parts();
        let view = self.gateway.view().map_err(|_| {
            refuse(StatusCode::SERVICE_UNAVAILABLE, "the gateway's settings cannot be read")
        })?;
        check_source(&view.settings.config, &head.headers)?;
        if let Some(metadata) = auth::metadata(&view.settings.config, &head) {
            return Ok(metadata);
        }
        if head.uri.path() != "/mcp" {
            return Err(refuse(StatusCode::NOT_FOUND, "the endpoint is /mcp"));
        }
        if head.method != Method::POST && !sessions::may_use(&head.method, &head.headers) {
            let mut refusal = refuse(StatusCode::METHOD_NOT_ALLOWED, "use POST");
            refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
            return Err(refusal);
        }
        let caller = self.authenticator.authenticate(&view.settings.config, &head.headers).await?;
        let principal = caller.principal.clone();
        let response = match head.method {
            Method::POST => self.post(principal, &head.headers, body).await?,
            _ => self.sessions.get_or_delete(&principal, &head.method, &head.headers)?,
        };
        if response.body().size_hint().exact().is_some() {
            return Ok(response);
        }
        // A stream may last for days, and must not outlast the token that opened it.
        let is_withdrawn = caller.ended(self.gateway.clone(), head);
        let cut = |body| StreamBody::new(BodyStream::new(body).take_until(is_withdrawn));
        Ok(response.map(|body| cut(body).boxed_unsync()))
    }

    async fn post(
        &self,
        principal: Arc<str>,
        headers: &HeaderMap,
        body: hyper::body::Incoming,
    ) -> Result<Response, Box<Response>> {
        check_media(headers)?;
        let body = Limited::new(body, REQUEST_BYTES_MAX).collect().await.map_err(|_| {
            refuse(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("a message is at most {} MiB", REQUEST_BYTES_MAX >> 20),
            )
        })?;
        let body = body.to_bytes();
        let text = str::from_utf8(&body)
            .map_err(|error| reject("null", Fault::new(rpc::PARSE_ERROR, error)))?;
        if sessions::is_batch(text, headers) {
            return self.sessions.post_batch(&self.gateway, &principal, text, headers).await;
        }
        let incoming = Incoming::parse(text).map_err(|(id, fault)| reject(&id, fault))?;
        if sessions::is_old(&incoming, headers) {
            return self.sessions.post(&self.gateway, principal, incoming, headers).await;
        }
        match incoming {
            Incoming::Request(asked) => self.request(principal, asked, headers).await,
            Incoming::Notification(..) => Ok(empty(StatusCode::ACCEPTED)),
            Incoming::Response(..) => {
                Err(refuse(StatusCode::BAD_REQUEST, "a client sends no responses"))
            }
        }
    }

    async fn request(
        &self,
        principal: Arc<str>,
        asked: Asked,
        headers: &HeaderMap,
    ) -> Result<Response, Box<Response>> {
        let id = asked.id.clone();
        asked.check_meta().map_err(|fault| reject(&id, fault))?;
        let check = |mirrors: &[_]| {
            headers::check(headers, asked.version(), &asked.method, &asked.params, mirrors)
        };
        check(&[]).map_err(|fault| reject(&id, fault))?;
        if let ("tools/call", Some(tool)) =
            (asked.method.as_str(), asked.params.get("name").and_then(|name| name.as_str()))
            && let Some(mirrors) = self.gateway.mirrors(&principal, tool).await
        {
            check(&mirrors).map_err(|fault| reject(&id, fault))?;
        }
        let request = asked.check_version(principal).map_err(|fault| reject(&id, fault))?;

        // The response owns the work, so a client that hangs up cancels it.
        let (gateway, (out, mut notifications)) = (self.gateway.clone(), rpc::outlet());
        let last = out.clone();
        let mut work = async move { gateway.handle(request, &out).await }.boxed();
        let answer = tokio::select! {
            biased;
            answer = &mut work => answer,
            first = timeout(STREAM_AFTER, notifications.recv()) => {
                let finish = async move { drop(last.send(rpc::response(&id, &work.await)).await) };
                return Ok(events(first.ok().flatten(), notifications, finish));
            }
        };
        if notifications.is_empty() {
            return Ok(json(status(&answer), rpc::response(&id, &answer)));
        }
        Ok(events(None, notifications, async move {
            drop(last.send(rpc::response(&id, &answer)).await)
        }))
    }
}

fn status(answer: &Answer) -> StatusCode {
    match answer.as_ref().map_err(|fault| fault.code) {
        Err(rpc::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Err(rpc::HEADER_MISMATCH | rpc::MISSING_CAPABILITY | rpc::UNSUPPORTED_VERSION) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}

/// A web page can reach a local port, also under a name of its own that it points there.
fn check_source(config: &Config, headers: &HeaderMap) -> Result<(), Box<Response>> {
    let is_host = |authority: &str, others: &[String]| {
        let name = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let name = name.map_or(authority, |(name, _)| name);
        let mut known = ["localhost", "127.0.0.1", "[::1]"]
            .into_iter()
            .chain(others.iter().map(String::as_str));
        known.any(|known| known.eq_ignore_ascii_case(name) || known.eq_ignore_ascii_case(authority))
    };
    let is_origin = |origin: &str| {
        config.http_origins.iter().any(|known| known.eq_ignore_ascii_case(origin))
            || origin.split_once("://").is_some_and(|(_, authority)| is_host(authority, &[]))
    };
    let all = |name, holds: &dyn Fn(&str) -> bool| {
        headers.get_all(name).iter().all(|one| one.to_str().is_ok_and(holds))
    };
    if !headers.contains_key(header::HOST)
        || !all(header::HOST, &|host| is_host(host, &config.http_hosts))
    {
        Err(refuse(StatusCode::FORBIDDEN, "this Host is not in `http_hosts`"))
    } else if !all(header::ORIGIN, &is_origin) {
        Err(refuse(StatusCode::FORBIDDEN, "this Origin is not in `http_origins`"))
    } else {
        Ok(())
    }
}

fn check_media(headers: &HeaderMap) -> Result<(), Box<Response>> {
    let has = |name, wanted: &str| {
        let types = headers
            .get_all(name)
            .into_iter()
            .flat_map(|value| value.to_str().unwrap_or_default().split(','));
        types
            .filter_map(|one| one.split(';').next())
            .any(|one| one.trim().eq_ignore_ascii_case(wanted))
    };
    let accepts = |wanted| has(header::ACCEPT, wanted) || has(header::ACCEPT, "*/*");
    if !has(header::CONTENT_TYPE, "application/json") {
        Err(refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json"))
    } else if !accepts("application/json") || !accepts("text/event-stream") {
        Err(refuse(
            StatusCode::NOT_ACCEPTABLE,
            "Accept must list application/json and text/event-stream",
        ))
    } else {
        Ok(())
    }
}

pub(crate) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Full::default().boxed_unsync());
    *response.status_mut() = status;
    response
}

fn with_body(
    status: StatusCode,
    kind: &'static str,
    body: UnsyncBoxBody<Bytes, Infallible>,
) -> Response {
    let mut response = empty(status).map(|_| body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub(crate) fn json(status: StatusCode, message: String) -> Response {
    with_body(status, "application/json", Full::from(message).boxed_unsync())
}

pub(crate) fn refuse(status: StatusCode, problem: &str) -> Box<Response> {
    Box::new(json(status, rpc::response("null", &Err(Fault::new(rpc::INVALID_REQUEST, problem)))))
}

pub(crate) fn reject(id: &str, fault: Fault) -> Box<Response> {
    Box::new(json(StatusCode::BAD_REQUEST, rpc::response(id, &Err(fault))))
}

/// An event stream of `first` and then `rest`, which runs `work` for as long as it is read.
pub(crate) fn events(
    first: Option<String>,
    rest: Receiver<String>,
    work: impl Future<Output = ()> + Send + 'static,
) -> Response {
    let event = |message: Option<String>| {
        message.map_or(":\n\n".into(), |message| format!("data: {message}\n\n"))
    };
    let rest = stream::unfold(rest, move |mut rest| async move {
        match timeout(KEEP_ALIVE, rest.recv()).await {
            Ok(message) => Some((event(Some(message?)), rest)),
            Err(_) => Some((event(None), rest)),
        }
    });
    let work = work.into_stream().filter_map(|()| async { None });
    let frames = stream::iter([event(first)]).chain(stream::select(rest, work));
    let body = StreamBody::new(frames.map(|text| Ok(Frame::data(text.into()))));
    let mut response = with_body(StatusCode::OK, "text/event-stream", body.boxed_unsync());
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
