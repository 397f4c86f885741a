//! A call that is running: its server's messages on their way to the client.

use std::future::IntoFuture;

use futures_util::future::BoxFuture;
use sealwire::internal::RepliesExt;
use sealwire::{Error, Payload, Replies, Result};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Gateway;
use super::call::Call;
use super::quota::Bucket;
use super::state::{Purpose, State};
use crate::binding::{ANSWER, Reply};
use crate::rpc::{self, Answer, CLIENT_CAPABILITIES, Fault, Fields, Message, Outlet, Owned};
use crate::{invalid, old_era};

/// The key of an old-era server's question among `inputRequests`.
const QUESTION: &str = "question";

/// A request to a host. Dropping it before its last reply cancels it.
pub struct Running(Stage);

enum Stage {
    Opening(BoxFuture<'static, Result<Replies<Payload>>>),
    Open(Replies<Payload>),
    Ended,
}

impl Running {
    pub fn new(stream: sealwire::call::Stream<Payload>) -> Self {
        Self(Stage::Opening(stream.into_future()))
    }

    /// The next reply, and whether it is the last.
    pub async fn next(&mut self) -> Result<(Payload, bool)> {
        if let Stage::Opening(opening) = &mut self.0 {
            let opened = opening.await;
            self.0 = Stage::Ended;
            self.0 = Stage::Open(opened?);
        }
        let Stage::Open(replies) = &mut self.0 else { return Err(Error::Stopped) };
        let (payload, is_last) = replies.next_payload().await.ok_or(Error::Stopped)?;
        if is_last {
            self.0 = Stage::Ended;
        }
        Ok((payload?, is_last))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let opened = match std::mem::replace(&mut self.0, Stage::Ended) {
            Stage::Opening(opening) => opening,
            Stage::Open(replies) => Box::pin(async { Ok(replies) }),
            Stage::Ended => return,
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async { opened.await?.handle().clone().cancel().await });
        }
    }
}

/// A call whose old-era server waits for an answer that a client will bring with its retry.
pub struct Parked {
    running: Running,
    /// The question's id, as JSON text.
    id: String,
    question: Value,
    /// Where it was counted. The host asks for roots before it knows that the call can run.
    buckets: Vec<Bucket>,
    _expiry: Owned,
}

impl Gateway {
    /// Cancels the call that waits under `token`, if one does.
    pub(crate) fn abandon(&self, token: &str) {
        State::peek(token).map(|state| self.0.parked.lock().remove(&state.nonce));
    }
}

pub fn message(payload: &Payload) -> Result<Message<'_>> {
    // A line break could end the message early, and make the rest look like another.
    let text = str::from_utf8(payload.data())
        .ok()
        .filter(|text| !text.contains('\n') && !text.contains('\r'));
    text.and_then(|text| Message::parse(text).ok())
        .ok_or_else(|| invalid("the host's reply is not JSON-RPC"))
}

impl Call {
    /// What comes of a call that has left, and was counted in `buckets`.
    pub async fn conclude(
        &self,
        running: Running,
        is_confirmed: bool,
        buckets: Vec<Bucket>,
        out: &Outlet,
    ) -> Answer {
        match self.relay(running, is_confirmed, &buckets, out).await {
            Ok(answer) => answer,
            Err(error) => Box::pin(self.fail(error, &buckets)).await,
        }
    }

    /// Passes notifications on until the server answers or asks.
    async fn relay(
        &self,
        mut running: Running,
        is_confirmed: bool,
        buckets: &[Bucket],
        out: &Outlet,
    ) -> Result<Answer> {
        loop {
            let (payload, is_last) = running.next().await?;
            let message = message(&payload)?;
            let Some(method) = message.method.as_deref().filter(|_| !is_last) else {
                let answer = match (message.error, message.result) {
                    (None, Some(result)) => self.finish(result, is_confirmed),
                    (fault, _) => Err(old_era::renumber(
                        fault.unwrap_or(Fault::internal("the server sent no result")),
                    )),
                };
                return Ok(Box::pin(self.mark(answer)).await);
            };
            let mut params = message.params();
            match (method, message.id) {
                (_, Some(id))
                    if old_era::can_ask(
                        rpc::meta(&self.params, CLIENT_CAPABILITIES),
                        method,
                        params.get("mode"),
                    ) =>
                {
                    return Ok(self.park(
                        running,
                        id.get().into(),
                        json!({"method": method, "params": params}),
                        is_confirmed,
                        buckets.into(),
                    ));
                }
                (_, Some(id)) => {
                    let fault =
                        Fault::new(rpc::METHOD_NOT_FOUND, "the client does not support this");
                    self.reply(id.get().into(), Err(fault)).await?;
                }
                ("notifications/progress", None) => {
                    let token = rpc::meta(&self.params, "progressToken");
                    if !token.is_null() {
                        params.insert("progressToken".into(), token.clone());
                        out.send(rpc::notification(method, &params)).await.ok();
                    }
                }
                ("notifications/message" | old_era::ELICITATION_COMPLETE, None) => {
                    drop(out.send(rpc::notification(method, &params)).await)
                }
                _ => {}
            }
        }
    }

    /// Gives a result the fields that 2026-07-28 requires, and wraps the server's state in ours.
    fn finish(&self, result: &RawValue, is_confirmed: bool) -> Answer {
        let unfit = |_| Fault::internal("the server's result is not an object");
        let mut fields: Fields = serde_json::from_str(result.get()).map_err(unfit)?;
        self.remember_links(result.get());
        let constant = |json| serde_json::from_str::<&RawValue>(json).expect("it is JSON");
        let value = |raw: &&RawValue| serde_json::from_str::<Value>(raw.get()).ok();
        let kind = fields.entry("resultType".into()).or_insert_with(|| constant(r#""complete""#));
        let sealed;
        if value(&*kind).is_some_and(|kind| kind == "input_required") {
            let server_state = fields.get("requestState").and_then(value);
            let state = State { server_state, ..self.new_state(Purpose::Server, is_confirmed) };
            sealed = to_raw_value(&self.seal(&state)).expect("it is text");
            fields.insert("requestState".into(), &sealed);
        } else if self.method == "resources/read" {
            // A shared cache would serve it to callers who have no grant.
            fields.insert("cacheScope".into(), constant(r#""private""#));
            fields.entry("ttlMs".into()).or_insert_with(|| constant("0"));
        }
        Ok(rpc::text(&fields))
    }

    fn park(
        &self,
        running: Running,
        id: String,
        question: Value,
        is_confirmed: bool,
        buckets: Vec<Bucket>,
    ) -> Answer {
        let gateway = self.gateway.clone();
        let state = self.new_state(Purpose::Parked, is_confirmed);
        let answer = self.input_required(&state, QUESTION, question.clone());
        let nonce = state.nonce.clone();
        let answer_timeout = self.view.settings.config.answer_within();
        let _expiry = Owned::spawn(async move {
            tokio::time::sleep(answer_timeout).await;
            gateway.0.parked.lock().remove(&nonce);
        });
        self.gateway
            .0
            .parked
            .lock()
            .insert(state.nonce, Parked { running, id, question, buckets, _expiry });
        answer
    }

    pub async fn resume(self, state: State, out: &Outlet) -> Answer {
        let response = self.params.get("inputResponses").map(|all| &all[QUESTION]);
        let Some(parked) = self.gateway.0.parked.lock().remove(&state.nonce) else {
            return Err(Fault::params("this question is not open at this gateway"));
        };
        let Some(response) = response.filter(|response| response.is_object()) else {
            return self.park(
                parked.running,
                parked.id,
                parked.question,
                state.is_confirmed,
                parked.buckets,
            );
        };
        self.reply(parked.id, Ok(response.to_string())).await?;
        self.conclude(parked.running, state.is_confirmed, parked.buckets, out).await
    }

    async fn reply(&self, id: String, answer: Answer) -> Result<()> {
        // The call is running, so this must not pass for its never having been delivered.
        let (host, task) = self.gateway.own_task(&self.entry.server).await.map_err(invalid)?;
        match task
            .call(host, &format!("{}.{ANSWER}", self.entry.server), &Reply { id, answer })
            .await
        {
            // The server has stopped waiting, and the call's own reply says what came of that.
            Err(Error::Failed(_)) => Ok(()),
            sent => sent.map_err(invalid),
        }
    }
}
