//! Asking a person whether a call may run, and reading their answer.

use serde_json::{Value, json};

use super::call::Call;
use super::state::{Purpose, State};
use crate::Labels;
use crate::binding::DECLINE;
use crate::descriptor::visible;
use crate::limits::FORM_BYTES_MAX;
use crate::rpc::{self, Answer, CLIENT_CAPABILITIES, Fault};

/// For the model. It names no address, token or id.
const ELSEWHERE: &str = "The user can confirm it by running `sealwire mcp confirm`, or on the page of \
    `sealwire mcp ui`. Once they have, make the same call with the same arguments.";

pub enum Consent {
    Given,
    /// With what the client is told.
    Withheld(Answer),
}

/// So that the answer to one question is never taken for another's.
fn question_key(state: &State) -> String {
    format!("confirm-{}", state.nonce)
}

impl Call {
    /// `earlier` is the state that the request came with, and `done` what its conversation has done.
    pub async fn ask_consent(&mut self, earlier: State, done: Labels) -> Answer {
        if self.method == "completion/complete" {
            return self.cannot_ask(done).await;
        }
        let message = self.message(done);
        if message.len() > FORM_BYTES_MAX {
            let problem = format!(
                "it needs confirmation, and a form shows at most {} KiB",
                FORM_BYTES_MAX >> 10
            );
            return self.deny("too_large_to_confirm", &problem).await;
        }
        let elicitation = rpc::meta(&self.params, CLIENT_CAPABILITIES)["elicitation"].as_object();
        if !elicitation.is_some_and(|modes| {
            modes.is_empty() || modes.get("form").is_some_and(Value::is_object)
        }) {
            self.log_denial("cannot_confirm", None).await?;
            self.wait_for_person(done);
            let problem = format!(
                "Sealwire did not run {}: it needs a person's confirmation, and this client shows no forms. {} {ELSEWHERE}",
                self.entry.exposed,
                self.reason(done)
            );
            let required = json!({"requiredCapabilities": {"elicitation": {"form": {}}}});
            return Err(Fault::new(rpc::MISSING_CAPABILITY, problem).with_data(required));
        }
        let state = State {
            hidden: self.argument_lines().filter(|line| !message.contains(line)).count(),
            server_state: earlier.server_state,
            responses: self.params.remove("inputResponses"),
            ..self.new_state(Purpose::Confirm, false)
        };
        self.log_denial("confirmation_asked", None).await?;
        self.form(&state, message)
    }

    /// The denial of a completion or a subscription, which have no `input_required`.
    pub async fn cannot_ask(&self, done: Labels) -> Answer {
        let problem = format!("MCP has no way to confirm this request. {}", self.reason(done));
        self.deny("cannot_confirm", &problem).await
    }

    pub fn reason(&self, done: Labels) -> String {
        match self.caution.given {
            _ if self.caution.confirm => "It is marked for confirmation.".into(),
            None => "It has no labels; `sealwire mcp approve --labels` sets them.".into(),
            Some(Labels::ALL) => {
                "By itself it would join untrusted input, sensitive data and the outside.".into()
            }
            Some(labels) => format!(
                "It would join untrusted input, sensitive data and the outside. It is labelled {labels}, and \
                 its conversation has {done} from earlier calls, its own or inherited. If the conversation \
                 is new, say so with `sealwire mcp reset`."
            ),
        }
    }

    /// One line each, so that no value can pass for another argument or for the gateway's own words.
    pub fn argument_lines(&self) -> impl Iterator<Item = String> {
        let arguments = self.arguments.as_object().into_iter().flatten();
        arguments.map(|(name, value)| visible(&format!("{} = {value}", rpc::text(name))))
    }

    fn message(&self, done: Labels) -> String {
        let tool = visible(&self.entry.qualified);
        let principal = visible(&self.caller.name);
        let arguments = Vec::from_iter(self.argument_lines()).join("\n");
        let arguments = if arguments.is_empty() { "(no arguments)" } else { &arguments };
        format!("Sealwire: run {tool} for {principal}?\n{}\n\n{arguments}", self.reason(done))
    }

    fn form(&self, state: &State, message: String) -> Answer {
        let confirm = json!({"type": "boolean", "title": "Run this call, with these arguments"});
        let schema =
            json!({"type": "object", "properties": {"confirm": confirm}, "required": ["confirm"]});
        let params = json!({"mode": "form", "message": message, "requestedSchema": schema});
        self.input_required(
            state,
            &question_key(state),
            json!({"method": "elicitation/create", "params": params}),
        )
    }

    pub fn input_required(&self, state: &State, key: &str, question: Value) -> Answer {
        let questions = json!({key: question});
        let state = self.seal(state);
        Ok(json!({"resultType": "input_required", "inputRequests": questions, "requestState": state}).to_string())
    }

    /// Only a yes or a no spends the nonce. After anything else the same question can be answered.
    pub async fn read_consent(&mut self, state: &mut State) -> Consent {
        let responses = self.params.remove("inputResponses").unwrap_or_default();
        let response = &responses[question_key(state)];
        Consent::Withheld(
            match (response["action"].as_str(), response["content"]["confirm"].as_bool()) {
                (Some("accept"), Some(true)) => {
                    self.stop_waiting();
                    state.is_confirmed = true;
                    self.params
                        .extend(state.responses.take().map(|kept| ("inputResponses".into(), kept)));
                    return Consent::Given;
                }
                (Some("accept"), Some(false)) | (Some("decline"), _) => self.decline(state).await,
                (Some("cancel"), _) => {
                    // Some clients say that they show forms, and dismiss each one unseen.
                    self.wait_for_person(self.conversation.done());
                    let problem = format!("its confirmation was dismissed. {ELSEWHERE}");
                    self.deny("unanswered", &problem).await
                }
                _ => self.form(state, self.message(self.conversation.done())),
            },
        )
    }

    pub async fn declined(&self) -> Answer {
        self.deny("declined", "a person declined it").await
    }

    async fn decline(&self, state: &State) -> Answer {
        self.stop_waiting();
        let (host, task) = self.gateway.own_task(&self.entry.server).await?;
        match task.call::<()>(host, &format!("{}.{DECLINE}", self.entry.server), &state.nonce).await
        {
            Ok(()) => self.declined().await,
            Err(error) => self.refused(error).await,
        }
    }
}
