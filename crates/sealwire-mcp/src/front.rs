//! Where clients connect: stdio and Streamable HTTP. Both check a request's form, and nothing else.

mod auth;
mod cors;
pub(crate) mod http;
mod lines;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sealwire::Payload;
use serde_json::{Value, json};

pub use http::serve_http;
pub use lines::serve_lines;

use crate::gateway::Request;
use crate::limits::REQUESTS_AT_ONCE;
use crate::rpc::{self, Answer, Fault, Message, Object, Outlet, Owned};
pub use crate::rpc::{outlet, read_line, write_lines};

/// One message from a client. Ids are JSON text.
pub(crate) enum Incoming {
    Request(Asked),
    Notification(String, Object),
    Response(String, Answer),
}

pub(crate) struct Asked {
    pub id: String,
    pub method: String,
    pub params: Object,
}

impl Incoming {
    /// An error comes with the id to answer it under.
    pub fn parse(text: &str) -> Result<Self, (String, Fault)> {
        let mut message = Message::parse(text).map_err(|fault| ("null".into(), fault))?;
        let id = message.id.map(|id| serde_json::from_str::<Value>(id.get()).unwrap_or_default());
        let is_id = |id: &Value| id.is_string() || id.is_i64() || id.is_u64();
        let answered = id.as_ref().filter(|id| is_id(id)).unwrap_or(&Value::Null).to_string();
        let is_response = message.result.is_some() || message.error.is_some();
        let is_valid = message.jsonrpc.is_some_and(|version| version.get() == r#""2.0""#)
            && id.as_ref().is_none_or(is_id)
            && message.method.is_some() != is_response;
        if !is_valid {
            return Err((
                answered,
                Fault::new(rpc::INVALID_REQUEST, "this is not a JSON-RPC 2.0 message"),
            ));
        }
        let Some(method) = message.method.take() else {
            return Ok(Self::Response(answered, message.answer()));
        };
        // This refuses what two parsers could read differently: a repeated key, or a huge integer.
        let params = Payload::from_json(message.params.map_or("{}", |params| params.get()));
        match params.and_then(|params| params.decode().expect("it is a value")) {
            Err(error) => Err((answered, Fault::params(format!("params: {error}")))),
            Ok(params) if id.is_none() => Ok(Self::Notification(method, params)),
            Ok(params) => Ok(Self::Request(Asked { id: answered, method, params })),
        }
    }
}

impl Asked {
    /// The version that a request of 2026-07-28 or later names in its `_meta`.
    pub fn version(&self) -> Option<&Value> {
        self.params.get("_meta")?.get(rpc::PROTOCOL_VERSION)
    }

    pub fn check_meta(&self) -> Result<(), Fault> {
        let check = |key, is_valid: fn(&Value) -> bool| {
            let problem = || Fault::params(format!("_meta has no valid {key}"));
            is_valid(rpc::meta(&self.params, key)).then_some(()).ok_or_else(problem)
        };
        check(rpc::PROTOCOL_VERSION, Value::is_string)?;
        check(rpc::CLIENT_CAPABILITIES, Value::is_object)?;
        check(rpc::CLIENT_INFO, |info| {
            info.is_null() || (info["name"].is_string() && info["version"].is_string())
        })?;
        check(rpc::LOG_LEVEL, |level| level.is_null() || rpc::severity(level).is_some())?;
        check("progressToken", |token| token.is_null() || token.is_string() || token.is_number())
    }

    /// The last check, after which the gateway may have it.
    pub fn check_version(mut self, principal: Arc<str>) -> Result<Request, Fault> {
        if self.version().is_none_or(|version| version != rpc::VERSION) {
            let data = json!({"supported": [rpc::VERSION], "requested": self.version()});
            return Err(Fault::new(rpc::UNSUPPORTED_VERSION, "unsupported protocol version")
                .with_data(data));
        }
        if self.method == "subscriptions/listen" {
            let id = serde_json::from_str(&self.id).unwrap_or_default();
            rpc::meta_mut(&mut self.params).insert(rpc::SUBSCRIPTION_ID.into(), id);
        }
        Ok(Request { principal, conversation: None, method: self.method, params: self.params })
    }
}

/// A client's requests that have no response yet, by id. Dropping it cancels them.
#[derive(Default)]
pub(crate) struct InFlight(Arc<Mutex<HashMap<String, Owned>>>);

impl InFlight {
    /// Runs `work`, and sends its answer to `out` unless it is cancelled first.
    pub fn start(
        &self,
        id: String,
        out: Outlet,
        work: impl Future<Output = Answer> + Send + 'static,
    ) -> Result<(), Fault> {
        let mut running = self.0.lock();
        let all = Arc::downgrade(&self.0);
        if running.contains_key(&id) || running.len() >= REQUESTS_AT_ONCE {
            let problem =
                format!("this id is in use, or {REQUESTS_AT_ONCE} requests are open already");
            return Err(Fault::new(rpc::INVALID_REQUEST, problem));
        }
        let task = Owned::spawn({
            let id = id.clone();
            async move {
                let response = rpc::response(&id, &work.await);
                let Ok(place) = out.reserve().await else {
                    return drop(all.upgrade().map(|all| all.lock().remove(&id)));
                };
                // The id is free before the client can know that it is.
                let _this = all.upgrade().map(|all| all.lock().remove(&id));
                place.send(response);
            }
        });
        running.insert(id, task);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn handle_notification(&self, method: &str, params: &Object) {
        if let ("notifications/cancelled", Some(id)) = (method, params.get("requestId")) {
            self.0.lock().remove(&id.to_string());
        }
    }
}
