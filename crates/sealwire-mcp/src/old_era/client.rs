//! Serving a client of the old era. Its session is one conversation, and holds what it said in its
//! handshake. Grants and quotas belong to its principal.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{RESOURCE_NOT_FOUND, VERSIONS, can_ask, output};
use crate::Gateway;
use crate::front::Asked;
use crate::gateway::Request;
use crate::gateway::conversation::Conversation;
use crate::limits::{REQUESTS_AT_ONCE, ROUNDS_MAX};
use crate::rpc::{self, Answer, Fault, Message, Object, Outlet, Owned};

pub struct Session {
    gateway: Gateway,
    pub principal: Arc<str>,
    pub conversation: Arc<Conversation>,
    pub version: &'static str,
    /// What each of its requests would carry in 2026-07-28.
    meta: Mutex<Object>,
    /// Our questions that it has yet to answer, by id.
    questions: Mutex<HashMap<String, oneshot::Sender<Answer>>>,
    /// By resource, or under `None` for the lists.
    subscriptions: Mutex<HashMap<Option<String>, Owned>>,
    /// Where notifications go that belong to no request.
    unprompted: Arc<Mutex<Option<Outlet>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Round {
    result_type: String,
    input_requests: Object,
    request_state: String,
}

/// Lets go of a call that waits for an answer, and of the question, however the asking ends.
struct Asking<'a> {
    session: &'a Session,
    id: String,
    token: Option<&'a str>,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.session.questions.lock().remove(&self.id);
        self.token.inspect(|token| self.session.gateway.abandon(token));
    }
}

impl Session {
    pub fn is_opened_by(asked: &Asked) -> bool {
        asked.method == "initialize"
    }

    /// Whether this is the one request that needs no handshake.
    pub fn is_ping(asked: &Asked) -> bool {
        asked.method == "ping"
    }

    /// Returns the session, and the result of its handshake.
    pub async fn open(
        gateway: &Gateway,
        principal: &Arc<str>,
        hello: &Object,
    ) -> Result<(Arc<Self>, String), Fault> {
        let field = |name| hello.get(name).unwrap_or(&Value::Null);
        if !field("protocolVersion").is_string() || !field("capabilities").is_object() {
            return Err(Fault::params("initialize needs `protocolVersion` and `capabilities`"));
        }
        let mut meta = Object::from_iter([
            (rpc::CLIENT_CAPABILITIES.into(), field("capabilities").clone()),
            (rpc::LOG_LEVEL.into(), "debug".into()),
        ]);
        meta.extend(hello.get("clientInfo").map(|info| (rpc::CLIENT_INFO.into(), info.clone())));
        let version = VERSIONS.into_iter().find(|known| field("protocolVersion") == known);
        let session = Arc::new(Self {
            version: version.unwrap_or(VERSIONS[0]),
            gateway: gateway.clone(),
            principal: principal.clone(),
            conversation: gateway.converse(principal, hello.get("clientInfo")).await?,
            meta: meta.into(),
            questions: Mutex::default(),
            subscriptions: Mutex::default(),
            unprompted: Arc::default(),
        });
        let discovered = gateway
            .handle(session.request("server/discover", Object::new()), &rpc::outlet().0)
            .await?;
        let mut result: Object = serde_json::from_str(&discovered).map_err(Fault::internal)?;
        result.retain(|key, _| ["capabilities", "instructions"].contains(&key.as_str()));
        result.insert("protocolVersion".into(), session.version.into());
        result.insert("serverInfo".into(), rpc::implementation());
        let lists = json!({"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true});
        session.subscribe(None, lists).await?;
        Ok((session, rpc::text(&result)))
    }

    pub fn listen_on(&self, out: Outlet) {
        *self.unprompted.lock() = Some(out);
    }

    pub fn answered(&self, id: &str, answer: Answer) {
        self.questions.lock().remove(id).map(|asker| asker.send(answer));
    }

    fn request(&self, method: &str, mut params: Object) -> Request {
        rpc::meta_mut(&mut params).extend(self.meta.lock().clone());
        let conversation = Some(self.conversation.clone());
        Request { principal: self.principal.clone(), conversation, method: method.into(), params }
    }

    pub async fn handle(
        self: Arc<Self>,
        Asked { method, mut params, .. }: Asked,
        out: Outlet,
    ) -> Answer {
        let uri = || {
            params
                .get("uri")
                .and_then(Value::as_str)
                .ok_or_else(|| Fault::params("`uri` is missing"))
        };
        match method.as_str() {
            "ping" => {}
            "logging/setLevel" => {
                let level = params.remove("level").filter(|level| rpc::severity(level).is_some());
                self.meta.lock().insert(
                    rpc::LOG_LEVEL.into(),
                    level.ok_or_else(|| Fault::params("unknown level"))?,
                );
            }
            "resources/subscribe" => {
                self.subscribe(Some(uri()?.into()), json!({"resourceSubscriptions": [uri()?]}))
                    .await?
            }
            "resources/unsubscribe" => drop(self.subscriptions.lock().remove(&Some(uri()?.into()))),
            "server/discover" | "subscriptions/listen" => {
                return Err(Fault::new(rpc::METHOD_NOT_FOUND, "method not found"));
            }
            _ => {
                return match self.converse(&method, params, &out).await {
                    Err(fault)
                        if fault.code == rpc::MISSING_CAPABILITY && method == "tools/call" =>
                    {
                        Ok(rpc::tool_error(&fault.message))
                    }
                    Err(fault)
                        if fault.code == rpc::INVALID_PARAMS
                            && fault
                                .rest
                                .get("data")
                                .is_some_and(|data| data["uri"].is_string()) =>
                    {
                        Err(Fault { code: RESOURCE_NOT_FOUND, ..fault })
                    }
                    answer => answer,
                };
            }
        }
        Ok("{}".into())
    }

    /// Does the rounds of 2026-07-28 for the client, by putting each question to it as a request.
    async fn converse(&self, method: &str, mut params: Object, out: &Outlet) -> Answer {
        for _ in 0..ROUNDS_MAX {
            let result = self.gateway.handle(self.request(method, params.clone()), out).await?;
            let round =
                result.contains("input_required").then(|| serde_json::from_str::<Round>(&result));
            let Some(round) =
                round.and_then(Result::ok).filter(|round| round.result_type == "input_required")
            else {
                return Ok(output::for_old_client(method, result));
            };
            let mut responses = Object::new();
            for (key, question) in round.input_requests {
                responses.insert(key, self.ask(&question, &round.request_state, out).await?);
            }
            params.insert("inputResponses".into(), responses.into());
            params.insert("requestState".into(), round.request_state.into());
        }
        Err(Fault::internal(format!("the call still had questions after {ROUNDS_MAX} rounds")))
    }

    async fn ask(&self, question: &Value, token: &str, out: &Outlet) -> Result<Value, Fault> {
        let (id, (asker, answer)) = (u64::from(rand::random::<u32>() >> 1), oneshot::channel());
        let mut asking = Asking { session: self, id: id.to_string(), token: Some(token) };
        let method = question["method"].as_str().unwrap_or_default();
        if !can_ask(
            &self.meta.lock()[rpc::CLIENT_CAPABILITIES],
            method,
            question["params"].get("mode"),
        ) {
            return Err(Fault::new(
                rpc::MISSING_CAPABILITY,
                "the server asked for input that this client cannot give",
            ));
        }
        let answer_timeout = self.gateway.view()?.settings.config.answer_within();
        self.questions.lock().insert(asking.id.clone(), asker);
        let mut params = question["params"].as_object().cloned().unwrap_or_default();
        if params.get("mode").is_some_and(|mode| mode == "url") {
            // 2025-11-25 requires it.
            params.entry("elicitationId").or_insert_with(|| id.to_string().into());
        }
        out.send(rpc::request(id, method, &params)).await.ok();
        let answer = timeout(answer_timeout, answer).await.ok().and_then(Result::ok);
        let answer = answer.ok_or_else(|| {
            Fault::new(rpc::MISSING_CAPABILITY, "the question expired unanswered")
        })??;
        asking.token = None;
        serde_json::from_str(&answer).map_err(Fault::internal)
    }

    /// Keeps a `subscriptions/listen` open for the client.
    async fn subscribe(&self, uri: Option<String>, wanted: Value) -> Result<(), Fault> {
        if self.subscriptions.lock().len() > REQUESTS_AT_ONCE {
            return Err(Fault::params(format!(
                "a session has at most {REQUESTS_AT_ONCE} subscriptions"
            )));
        }
        let request = self
            .request("subscriptions/listen", Object::from_iter([("notifications".into(), wanted)]));
        let (gateway, unprompted, (out, mut heard)) =
            (self.gateway.clone(), self.unprompted.clone(), rpc::outlet());
        let listening = Owned::spawn(async move { gateway.handle(request, &out).await });
        let agreed = heard.recv().await.unwrap_or_default();
        let agreed = Value::from(Message::parse(&agreed)?.params());
        if uri.is_some() && agreed["notifications"]["resourceSubscriptions"].is_null() {
            return Err(Fault::new(RESOURCE_NOT_FOUND, "that resource cannot be subscribed to"));
        }
        let forwarding = Owned::spawn(async move {
            let _listening = listening;
            while let Some(notification) = heard.recv().await {
                unprompted.lock().as_ref().map(|out| out.try_send(notification));
            }
        });
        self.subscriptions.lock().insert(uri, forwarding);
        Ok(())
    }
}
