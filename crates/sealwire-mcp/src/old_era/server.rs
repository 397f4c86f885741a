//! Speaking to a server of the old era.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{QUESTIONS, SESSION_HEADER, VERSIONS, sse};
use crate::headers;
use crate::host::framing::Events;
use crate::host::http::{self, Delivery, Endpoint};
use crate::host::inbox::Source;
use crate::host::link::{Link, Wire};
use crate::host::server::{Connection, Server, own_capabilities};
use crate::limits::*;
use crate::oauth::Need;
use crate::rpc::{self, Answer, Fault, Object, Owned};

pub const SESSION_ENDED: &str = "the server has ended its session";
/// A draft that early servers name. It has the messages of 2024-11-05.
const FIRST_DRAFT: &str = "2024-10-07";

async fn ask(link: &Arc<Link>, method: &str, params: Value) -> Result<Value, String> {
    let params = serde_json::from_value(params).unwrap_or_default();
    let answer = link.send(method, params, |_| HeaderMap::new(), None).await?.answer().await;
    serde_json::from_str(&answer.map_err(|fault| fault.message)?).map_err(|error| error.to_string())
}

/// Returns what `server/discover` would have. A server that died of that probe is started again.
pub async fn shake_hands(
    link: &mut Arc<Link>,
    open: impl Fn() -> Result<Arc<Link>, String>,
) -> Result<Value, String> {
    let hello = json!({
        "protocolVersion": VERSIONS[0],
        "capabilities": own_capabilities(),
        "clientInfo": rpc::implementation(),
    });
    if let Wire::Http(endpoint) = &link.wire {
        // A server may have given the probe a session, and would refuse a handshake within it.
        endpoint.headers().remove(SESSION_HEADER);
    }
    let mut result = ask(link, "initialize", hello.clone()).await;
    if link.inbox.end().is_some() {
        *link = open()?;
        result = ask(link, "initialize", hello).await;
    } else if result.is_err() && sse::open(link).await? {
        result = ask(link, "initialize", hello).await;
    }
    let mut result = result?;
    let mut known = VERSIONS.into_iter().chain([FIRST_DRAFT]);
    let version = known.find(|known| result["protocolVersion"] == *known);
    let version = version.ok_or("it speaks no version of MCP that is known here")?;
    if let Wire::Http(endpoint) = &link.wire {
        endpoint.headers().insert(headers::VERSION, HeaderValue::from_static(version));
    }
    link.tell(rpc::notification("notifications/initialized", &json!({}))).await?;
    result["_meta"] = json!({rpc::SERVER_INFO: result["serverInfo"]});
    Ok(result)
}

/// Takes out of a request what the old era has no place for.
pub fn convert(params: &mut Object) {
    let meta = rpc::meta_mut(params);
    let stateless =
        [rpc::PROTOCOL_VERSION, rpc::CLIENT_CAPABILITIES, rpc::CLIENT_INFO, rpc::LOG_LEVEL];
    meta.retain(|key, _| !stateless.contains(&key.as_str()));
    if meta.is_empty() {
        params.remove("_meta");
    }
    params.retain(|key, _| !["task", "inputResponses", "requestState"].contains(&key.as_str()));
}

/// The answer to a server's request, unless it is one for the client.
pub fn answer_at_once(method: &str) -> Option<Answer> {
    match method {
        "ping" => Some(Ok("{}".into())),
        _ if QUESTIONS.iter().any(|(known, _)| *known == method) => None,
        _ => Some(Err(Fault::new(rpc::METHOD_NOT_FOUND, "method not found"))),
    }
}

/// Dropping what this returns unsubscribes.
pub async fn subscribe(link: Arc<Link>, uri: &str) -> Result<Owned, String> {
    let params = json!({"uri": uri});
    ask(&link, "resources/subscribe", params.clone()).await?;
    let (held, dropped) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        dropped.await.ok();
        ask(&link, "resources/unsubscribe", params).await
    });
    Ok(Owned::spawn(async move {
        let _held = held;
        std::future::pending::<()>().await;
    }))
}

/// Over HTTP, notifications that belong to no request come on a stream of their own.
pub async fn listen(link: Arc<Link>) {
    let Wire::Http(endpoint) = &link.wire else { return };
    let mut events = Events::new(RESPONSE_BYTES_MAX);
    while link.inbox.end().is_none() && endpoint.delivery() != Delivery::Stream {
        events.restart();
        match endpoint.get(&events).await {
            Ok(mut response) if response.status().is_success() => {
                if !http::is_event_stream(&response) {
                    return;
                }
                endpoint.set_delivery(Delivery::Either);
                endpoint.read_events(&mut response, &mut events, Source::Shared).await.ok();
            }
            // It may only have forgotten that event.
            Ok(_) if events.last_id.take().is_some() => continue,
            Ok(response) if response.status().is_client_error() => {
                // A 404 to the first GET only says that it has no such stream.
                if endpoint.delivery() == Delivery::Either
                    && is_session_lost(endpoint, response.status(), None)
                {
                    link.inbox.retire(SESSION_ENDED);
                }
                return endpoint.set_delivery(Delivery::Post);
            }
            Ok(_) if endpoint.delivery() == Delivery::Post => return,
            _ => {}
        }
        sleep(pause(&events, 4 * RETRY_FIRST)).await;
    }
}

/// A server may close a request's stream and have us poll for the rest. That does not repeat the
/// request. Returns once it has been answered, or cannot be resumed.
pub async fn resume(endpoint: &Endpoint, id: u64, mut events: Events) {
    let is_old = is_old(endpoint) || endpoint.headers().contains_key(SESSION_HEADER);
    let mut failures = 0;
    while is_old
        && events.last_id.is_some()
        && endpoint.inbox().is_open(id)
        && failures < RETRIES_MAX
    {
        sleep(pause(&events, RETRY_FIRST)).await;
        events.restart();
        match endpoint.get(&events).await {
            Ok(mut response)
                if response.status().is_success() && http::is_event_stream(&response) =>
            {
                failures = 0;
                endpoint.read_events(&mut response, &mut events, Source::Resumed(id)).await.ok();
            }
            _ => failures += 1,
        }
    }
}

/// The wait before a stream is opened again.
fn pause(events: &Events, default: Duration) -> Duration {
    events.retry_ms.map_or(default, Duration::from_millis).clamp(POLL_SHORTEST, RETRY_LONGEST)
}

pub fn is_old(endpoint: &Endpoint) -> bool {
    endpoint.headers().contains_key(headers::VERSION)
}

pub fn note_session(endpoint: &Endpoint, response: &Response) {
    let id = response.headers().get(SESSION_HEADER).filter(|_| response.status().is_success());
    if let Some(id) = id {
        endpoint.headers().insert(SESSION_HEADER, id.clone());
    }
}

/// The specification says 404, and the SDKs' examples say 400.
pub fn is_session_lost(endpoint: &Endpoint, status: StatusCode, fault: Option<&Fault>) -> bool {
    let is_about_request = fault.is_some_and(|fault| {
        [rpc::METHOD_NOT_FOUND, rpc::INVALID_PARAMS].contains(&fault.code)
            && !fault.message.to_lowercase().contains("session")
    });
    has_session(endpoint) && matches!(status.as_u16(), 400 | 404 | 410) && !is_about_request
}

/// Some servers tell of a session that they have forgotten only in words, or with a 401. Only a list
/// of tools is judged so, since a call's error may be about anything.
pub fn note_failed_list(link: &Link, why: &str) {
    let Wire::Http(endpoint) = &link.wire else { return };
    let words = why.to_lowercase();
    let may_be_lost = ["session", "initializ"].iter().any(|word| words.contains(word))
        || Need::of(why) == Some(Need::SignIn)
        || http::status_in(why) == Some(StatusCode::UNAUTHORIZED);
    if may_be_lost && has_session(endpoint) {
        link.inbox.retire(SESSION_ENDED);
    }
}

fn has_session(endpoint: &Endpoint) -> bool {
    endpoint.delivery() == Delivery::Stream || endpoint.headers().contains_key(SESSION_HEADER)
}

/// Does `work` once more if it found that the server's session had ended. It must send no call.
pub async fn renewing<T, Work>(
    server: &Server,
    work: impl Fn(Arc<Connection>) -> Work,
) -> Result<T, String>
where
    Work: Future<Output = Result<T, String>>,
{
    let first = server.connection().await?;
    match work(first.clone()).await {
        Err(_) if first.link.inbox.end().is_some_and(|why| why == SESSION_ENDED) => {
            Box::pin(async { work(server.connection().await?).await }).await
        }
        done => done,
    }
}

pub async fn end_session(endpoint: &Endpoint) {
    if endpoint.headers().contains_key(SESSION_HEADER) {
        let delete = endpoint.fetch(Method::DELETE, String::new(), HeaderMap::new(), false);
        timeout(EXIT_TIMEOUT, delete).await.ok();
    }
}
