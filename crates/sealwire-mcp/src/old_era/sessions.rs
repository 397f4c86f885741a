//! The old era's Streamable HTTP, with its sessions. A session's id finds a handshake and grants
//! nothing: each request is authenticated, and only its own principal can use it.

use std::collections::HashMap;
use std::sync::Arc;

use hyper::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, timeout};

use super::batch::{self, Batch};
use super::client::Session;
use super::{SESSION_HEADER, VERSIONS};
use crate::front::http::{Response, empty, events, json, refuse, reject};
use crate::front::{Asked, InFlight, Incoming};
use crate::limits::{SESSIONS_MAX, STREAM_AFTER};
use crate::{Gateway, headers, rpc};

type Outcome<T = Response> = Result<T, Box<Response>>;

/// By principal.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Arc<str>, ById>>);

/// With the time of its last use.
type ById = HashMap<String, (Arc<Open>, Instant)>;

struct Open {
    session: Arc<Session>,
    running: InFlight,
}

/// The first versions had no such header.
fn has_old_version(headers: &HeaderMap) -> bool {
    headers
        .get_all(headers::VERSION)
        .iter()
        .all(|version| VERSIONS.iter().any(|old| version == old))
}

/// The gate: a message that names a newer version anywhere is never served here.
pub fn is_old(incoming: &Incoming, headers: &HeaderMap) -> bool {
    let has_session = headers.contains_key(SESSION_HEADER);
    has_old_version(headers)
        && match incoming {
            Incoming::Request(asked) => {
                asked.version().is_none()
                    && (has_session
                        || Session::is_opened_by(asked)
                        || Session::is_ping(asked)
                        || headers.contains_key(headers::VERSION))
            }
            _ => has_session,
        }
}

pub fn is_batch(text: &str, headers: &HeaderMap) -> bool {
    batch::is_batch(text) && headers.contains_key(SESSION_HEADER) && has_old_version(headers)
}

/// Whether a method other than POST is for this branch.
pub fn may_use(method: &Method, headers: &HeaderMap) -> bool {
    [Method::GET, Method::DELETE].contains(method)
        && headers.contains_key(SESSION_HEADER)
        && has_old_version(headers)
}

impl Sessions {
    fn find(&self, principal: &str, headers: &HeaderMap, is_ended: bool) -> Outcome<Arc<Open>> {
        let id = headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
        let id = id.ok_or_else(|| {
            refuse(
                StatusCode::BAD_REQUEST,
                "this version needs `initialize` and its Mcp-Session-Id",
            )
        })?;
        let mut all = self.0.lock();
        let open = all.get_mut(principal).and_then(|own| {
            let (open, _) = own.remove(id)?;
            own.extend((!is_ended).then(|| (id.into(), (open.clone(), Instant::now()))));
            Some(open)
        });
        open.ok_or_else(|| {
            refuse(StatusCode::NOT_FOUND, "there is no such session; initialize again")
        })
    }

    fn add(&self, session: Arc<Session>) -> String {
        let id = format!("{:032x}", rand::random::<u128>());
        let mut all = self.0.lock();
        let own = all.entry(session.principal.clone()).or_default();
        if own.len() >= SESSIONS_MAX {
            let idlest = own.iter().min_by_key(|(_, (_, used))| *used).map(|(id, _)| id.clone());
            own.remove(&idlest.unwrap_or_default());
        }
        own.insert(
            id.clone(),
            (Arc::new(Open { session, running: InFlight::default() }), Instant::now()),
        );
        id
    }

    pub fn get_or_delete(&self, principal: &str, method: &Method, headers: &HeaderMap) -> Outcome {
        // Without a version, nothing says that this is an old client's but a session that exists.
        let open =
            self.find(principal, headers, method == Method::DELETE).map_err(|mut refusal| {
                if !headers.contains_key(headers::VERSION) {
                    *refusal.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
                }
                refusal
            })?;
        if method == Method::DELETE {
            return Ok(empty(StatusCode::OK));
        }
        let (out, notifications) = rpc::outlet();
        open.session.listen_on(out);
        Ok(events(None, notifications, async {}))
    }

    pub async fn post(
        &self,
        gateway: &Gateway,
        principal: Arc<str>,
        incoming: Incoming,
        headers: &HeaderMap,
    ) -> Outcome {
        let asked = match incoming {
            Incoming::Request(asked) => asked,
            Incoming::Notification(method, params) => {
                self.find(&principal, headers, false)?
                    .running
                    .handle_notification(&method, &params);
                return Ok(empty(StatusCode::ACCEPTED));
            }
            Incoming::Response(id, answer) => {
                self.find(&principal, headers, false)?.session.answered(&id, answer);
                return Ok(empty(StatusCode::ACCEPTED));
            }
        };
        let id = asked.id.clone();
        let rejected = |fault| reject(&id, fault);
        check_headers(gateway, &principal, &asked, headers).await?;
        if Session::is_ping(&asked) && !headers.contains_key(SESSION_HEADER) {
            return Ok(json(StatusCode::OK, rpc::response(&id, &Ok("{}".into()))));
        }
        if Session::is_opened_by(&asked) {
            let (session, result) =
                Session::open(gateway, &principal, &asked.params).await.map_err(rejected)?;
            let mut response = json(StatusCode::OK, rpc::response(&id, &Ok(result)));
            response
                .headers_mut()
                .insert(SESSION_HEADER, self.add(session).try_into().expect("it is hexadecimal"));
            return Ok(response);
        }
        // In this era hanging up cancels nothing, so the session owns the work.
        let (open, (out, messages)) = (self.find(&principal, headers, false)?, rpc::outlet());
        open.running
            .start(id.clone(), out.clone(), open.session.clone().handle(asked, out))
            .map_err(rejected)?;
        drop(open);
        Ok(respond(messages).await)
    }

    pub async fn post_batch(
        &self,
        gateway: &Gateway,
        principal: &str,
        text: &str,
        headers: &HeaderMap,
    ) -> Outcome {
        let open = self.find(principal, headers, false)?;
        let batch = Batch::parse(&open.session, text).map_err(|fault| reject("null", fault))?;
        for asked in batch.requests() {
            check_headers(gateway, principal, asked, headers).await?;
        }
        let (out, messages) = rpc::outlet();
        let has_answers = batch.start(&open.session, &open.running, out);
        drop(open);
        Ok(if has_answers { respond(messages).await } else { empty(StatusCode::ACCEPTED) })
    }
}

async fn check_headers(
    gateway: &Gateway,
    principal: &str,
    asked: &Asked,
    headers: &HeaderMap,
) -> Outcome<()> {
    let name = asked.params.get("name").and_then(|name| name.as_str());
    let mirrors = match name.filter(|_| asked.method == "tools/call") {
        Some(tool) => gateway.mirrors(principal, tool).await.unwrap_or_default(),
        None => Vec::new(),
    };
    let checked = headers::check(headers, None, &asked.method, &asked.params, &mirrors);
    checked.map_err(|fault| reject(&asked.id, fault))
}

/// JSON if the response comes first and soon, and otherwise a stream.
async fn respond(mut messages: Receiver<String>) -> Response {
    match timeout(STREAM_AFTER, messages.recv()).await.ok().flatten() {
        Some(first) if batch::is_batch(&first) || batch::is_response(&first) => {
            json(StatusCode::OK, first)
        }
        first => events(first, messages, async {}),
    }
}
