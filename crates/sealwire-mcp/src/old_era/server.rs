//! Speaking to a server of the old era.

use std::sync::Arc;

use hyper::header::{HeaderMap, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{QUESTIONS, SESSION_HEADER, VERSIONS};
use crate::headers;
use crate::host::http::Endpoint;
use crate::host::link::{Link, Wire};
use crate::host::server::own_capabilities;
use crate::limits::{EXIT_TIMEOUT, RETRY_FIRST};
use crate::rpc::{self, Answer, Fault, Object, Owned};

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
    let mut result = ask(link, "initialize", hello.clone()).await;
    if link.inbox.end().is_some() {
        *link = open()?;
        result = ask(link, "initialize", hello).await;
    }
    let mut result = result?;
    let version = VERSIONS.into_iter().find(|known| result["protocolVersion"] == *known);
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
    while link.inbox.end().is_none() {
        match endpoint.fetch(Method::GET, String::new(), HeaderMap::new()).await {
            Ok(response) if !response.status().is_success() => return,
            Ok(response) => drop(endpoint.read(response, None).await),
            Err(_) => {}
        }
        sleep(4 * RETRY_FIRST).await;
    }
}

pub fn is_old(endpoint: &Endpoint) -> bool {
    endpoint.headers().contains_key(headers::VERSION)
}

/// A lost session ends the connection. The next call begins another, and none is sent again.
pub fn track_session(endpoint: &Endpoint, response: &Response) {
    let mut headers = endpoint.headers();
    let is_lost = [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST].contains(&response.status());
    match (headers.contains_key(SESSION_HEADER), response.headers().get(SESSION_HEADER)) {
        (true, None) if is_lost => endpoint.inbox().close("the server has ended its session"),
        (false, Some(id)) if response.status().is_success() => {
            drop(headers.insert(SESSION_HEADER, id.clone()))
        }
        _ => {}
    }
}

pub async fn end_session(endpoint: &Endpoint) {
    if endpoint.headers().contains_key(SESSION_HEADER) {
        timeout(EXIT_TIMEOUT, endpoint.fetch(Method::DELETE, String::new(), HeaderMap::new()))
            .await
            .ok();
    }
}
