//! `requestState`: what a client carries from one round of a call to the next, and cannot alter.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use sealwire::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::Call;
use crate::rpc::{self, Answer, Fault};

/// Whose question the client is answering.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The server's, which ended its round to ask.
    #[default]
    Server,
    /// The gateway's: may this call run?
    Confirm,
    /// An old-era server's, which is still running the call.
    Parked,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub purpose: Purpose,
    pub nonce: String,
    pub expires: Time,
    /// A person has confirmed the call, so the host must claim the nonce.
    pub is_confirmed: bool,
    /// How many arguments the form left out.
    pub hidden: usize,
    /// The server's own `requestState`.
    pub server_state: Option<Value>,
    /// Answers to the server, kept while the gateway asks its own question.
    pub responses: Option<Value>,
}

impl State {
    /// Unchecked, so only for a token that never left the gateway.
    pub fn peek(token: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64.decode(token.split_once('.')?.0).ok()?).ok()
    }
}

impl Call {
    pub fn new_state(&self, purpose: Purpose, is_confirmed: bool) -> State {
        let nonce = format!("{:032x}", rand::random::<u128>());
        let expires =
            self.authority.task.node().issuer().now() + self.view.settings.config.answer_within();
        State { purpose, nonce, expires, is_confirmed, ..State::default() }
    }

    pub fn seal(&self, state: &State) -> String {
        let body = BASE64.encode(rpc::text(state));
        let tag = hmac::sign(self.key(), self.sealed_over(&body).as_bytes());
        format!("{body}.{}", BASE64.encode(tag))
    }

    /// The state, or the denial.
    pub async fn open_state(&self, token: &Value) -> Result<State, Answer> {
        let state = token.as_str().and_then(|token| {
            let (body, tag) = token.split_once('.')?;
            hmac::verify(self.key(), self.sealed_over(body).as_bytes(), &BASE64.decode(tag).ok()?)
                .ok()?;
            State::peek(token)
        });
        match state {
            Some(state) if self.authority.task.node().issuer().now() < state.expires => Ok(state),
            Some(_) => Err(self.deny("expired", "its question has expired; call it again").await),
            None => {
                self.log_denial("invalid_state", None).await.map_err(Err)?;
                Err(Err(Fault::params(
                    "this requestState was altered, or is not for this caller, call and policy",
                )))
            }
        }
    }

    fn key(&self) -> &hmac::Key {
        self.view.settings.state_key.as_ref().expect("settings that are served have a key")
    }

    /// Everything that a retry must share with the request that was asked about.
    pub fn sealed_over(&self, body: &str) -> String {
        let varies = |key: &str| ["_meta", "inputResponses", "requestState"].contains(&key);
        let params = Vec::from_iter(self.params.iter().filter(|(key, _)| !varies(key)));
        let target = (
            &self.entry.qualified,
            self.entry.pinned.descriptor.pin(),
            self.authority.host.identity(),
        );
        let call = (&self.method, target, &self.arguments, params);
        rpc::text(&(body, &self.caller.name, self.view.settings.policy, call))
    }
}
