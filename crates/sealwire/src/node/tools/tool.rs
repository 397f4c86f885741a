//! One tool: what a model is shown of it, and what it is told of a call.

use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::cbor::Wire;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::payload::ToPayload;
use sealwire_proto::value::{ValueRef, normalize};
use serde_json::{Value, json};

use super::Offer;
use crate::engine::Query;
use crate::model::approval::APPROVAL_TTL;
use crate::model::options::ToolOptions;
use crate::node::call::{Asking, Mode, Replies, Submission};
use crate::{
    ApprovalRequest, Code, Digest, Error, ErrorKind, Payload, Peer, Position, Result, Task,
    ValueError,
};

/// Models' APIs take only an object of arguments, so any other type goes under this name.
const WRAPPED: &str = "input";
const UNAVAILABLE: &str =
    "this tool has changed, and is unavailable until a person has reviewed it";
/// Before a pause, for an approver who refuses to be asked.
const REFUSAL_WAIT: Duration = Duration::from_secs(1);

/// What the tools of one peer share.
#[derive(Debug)]
pub(super) struct Source {
    pub task: Task,
    pub peer: Peer,
    pub options: ToolOptions,
}

/// A capability at a peer, ready to be shown to a model and called by it.
#[derive(Clone, Debug)]
pub struct Tool {
    source: Arc<Source>,
    name: String,
    offer: Offer,
    input_schema: Value,
    shape: Shape,
}

/// What a handler takes, where a model gives an object.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Object,
    Nothing,
    Wrapped,
}

/// What a model is told of its call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolResult {
    /// The reply, as it is if it is text and otherwise as JSON. Or what went wrong, and whether anything ran.
    pub text: String,
    /// Whether it was refused or failed.
    pub is_error: bool,
}

/// How far a call has got before it is made.
pub enum Asked {
    /// It needs no approval.
    Ready,
    /// Its approvers have been asked.
    Paused(Box<Paused>),
    /// It cannot be made, or was approved and made earlier. This is for the model.
    Ended(ToolResult),
}

/// A call whose approvers have been asked. It runs only when [`Tool::call`] is called.
pub struct Paused(Asking);

impl Paused {
    /// What they have been asked.
    pub fn request(&self) -> &ApprovalRequest {
        self.0.request()
    }

    /// Takes the question back, for a call that will not be made.
    pub fn withdraw(&self) {
        self.0.withdraw();
    }
}

impl Tool {
    pub(super) fn new(source: Arc<Source>, name: String, offer: Offer) -> Self {
        let (input_schema, mut shape) = as_object(offer.description.input_schema.clone());
        if let Some(earlier) = offer.withheld.as_ref().and_then(|it| it.earlier.as_ref()) {
            shape = as_object(earlier.input_schema.clone()).1;
        }
        Self { source, name, offer, input_schema, shape }
    }

    /// What a model calls it, such as `pay_refund`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it calls, such as `pay.refund`.
    pub fn capability(&self) -> &str {
        self.offer.pattern.as_str()
    }

    /// The peer's words, and then the conditions of the task's grants.
    pub fn description(&self) -> String {
        if self.offer.withheld.is_some() {
            return format!("Do not call this: {UNAVAILABLE}.");
        }
        let text = match self.offer.description.text.trim() {
            "" => format!("Calls {}.", self.capability()),
            text => text.into(),
        };
        match &self.offer.conditions[..] {
            [] => text,
            conditions => format!("{text}\n\nYour limits:\n- {}", conditions.join("\n- ")),
        }
    }

    /// A JSON Schema of an object. A handler's arguments of another type are under `input`.
    pub fn input_schema(&self) -> &Value {
        &self.input_schema
    }

    /// A JSON Schema of the handler's reply, if it has given one.
    pub fn output_schema(&self) -> Option<&Value> {
        self.offer.description.output_schema.as_ref()
    }

    /// Makes a model's call, and waits for approval if it needs that. `step` names the model's answer
    /// in which the call stands, and must be the same after a restart. Some models reuse ids, so
    /// `call_id` would not do alone. The same step, id and arguments run once in the task.
    ///
    /// A refusal or failure is a result. It is an error only if the outcome is unknown, or this node has
    /// failed: a model would then call anew, where the same step should be repeated.
    pub async fn call(
        &self,
        arguments: &(impl ToPayload + ?Sized),
        step: &str,
        call_id: &str,
    ) -> Result<ToolResult> {
        let run = async |submission: Result<Box<Submission>>| {
            let mut replies = Replies::<Payload>::open(submission?).await?;
            let mut all = Vec::new();
            while let Some(reply) = replies.next().await {
                all.push(reply?);
            }
            Ok(all)
        };
        match run(self.submission(arguments.to_payload(), step, call_id).await).await {
            Ok(replies) => Ok(ToolResult { text: reply_words(&replies), is_error: false }),
            Err(error) => Ok(ToolResult { text: error_words(error)?, is_error: true }),
        }
    }

    /// For a framework that pauses while people decide. If the call needs approval, this asks for it
    /// and does not wait.
    pub async fn ask(
        &self,
        arguments: &(impl ToPayload + ?Sized),
        step: &str,
        call_id: &str,
    ) -> Result<Asked> {
        let ask = async {
            let mut submission = self.submission(arguments.to_payload(), step, call_id).await?;
            let Some(asking) = submission.ask_approvers(Mode::Call).await? else {
                // It may have paused under an earlier grant, and its user's answer still counts.
                if !submission.is_approved
                    && let Some(earlier) = self.earlier(&submission).await?
                    && let Some(asking) = submission.earlier_asks(earlier).await?
                {
                    return Ok(Asked::Paused(Box::new(Paused(asking))));
                }
                return Ok(match submission.is_approved {
                    true => Asked::Ended(self.call(arguments, step, call_id).await?),
                    false => Asked::Ready,
                });
            };
            if let Ok(Err(error)) = tokio::time::timeout(REFUSAL_WAIT, asking.answers()).await {
                asking.withdraw();
                return Err(error);
            }
            Ok(Asked::Paused(Box::new(Paused(asking))))
        };
        let ended = |text| Asked::Ended(ToolResult { text, is_error: true });
        ask.await.or_else(|error| error_words(error).map(ended))
    }

    async fn submission(
        &self,
        arguments: Result<Payload, ValueError>,
        step: &str,
        call_id: &str,
    ) -> Result<Box<Submission>> {
        let Source { task, peer, options } = &*self.source;
        let payload = self.payload(arguments?)?;
        let names = [step, call_id, self.capability()].map(String::from).to_vec().encode();
        let digest = Digest::of(&[&names, payload.data()]).to_string();
        let mut submission = Submission::new(task, peer, self.capability(), &payload)?;
        submission.options.key = Some(format!("tool-{digest:.32}"));
        if self.offer.withheld.is_some() && self.earlier(&submission).await?.is_none() {
            return Err(Error::Invalid(UNAVAILABLE.into()));
        }
        submission.options.timeout = options.timeout;
        submission.options.wait_for_approval = options.wait_for_approval.or(Some(APPROVAL_TTL));
        // Its framework may yet tell the model that the call was turned down.
        submission.goes_on = false;
        submission.names_cause = true;
        Ok(submission)
    }

    /// The last request that was sent with `submission`'s key.
    async fn earlier(&self, submission: &Submission) -> Result<Option<Position>> {
        let Source { task, peer, .. } = &*self.source;
        let key = submission.options.key.clone().unwrap_or_default();
        let sent = Query::LastSent { peer: peer.identity(), task: task.id(), key };
        let position: u64 = task.node().queue().query(sent).await?;
        Ok((position > 0).then_some(Position(position)))
    }

    fn payload(&self, given: Payload) -> Result<Payload> {
        let unfit = |problem: &str| Error::Invalid(format!("the arguments must {problem}"));
        // Some APIs write every number as a float.
        let normal = given.view().as_value().and_then(|_| normalize(given.data()));
        let value = normal.as_deref().map(ValueRef::new).or(given.view().as_value());
        let value =
            value.filter(|it| it.entries().is_some()).ok_or_else(|| unfit("be an object"))?;
        let count = value.entries().map_or(0, |entries| entries.len());
        Ok(match (self.shape, value.get(WRAPPED)) {
            (Shape::Object, _) => Payload::value(&value)?,
            (Shape::Nothing, _) if count == 0 => Payload::null(),
            (Shape::Nothing, _) => return Err(unfit("be empty")),
            (Shape::Wrapped, Some(inner)) if count == 1 => Payload::value(&inner)?,
            (Shape::Wrapped, _) => return Err(unfit("have `input` and nothing else")),
        })
    }
}

fn as_object(schema: Option<Value>) -> (Value, Shape) {
    let open = json!({"type": "object", "properties": {}, "additionalProperties": true});
    let Some(Value::Object(mut schema)) = schema else { return (open, Shape::Object) };
    // A type that contains itself is a reference to its own definition.
    let target = schema.get("$ref").and_then(|it| it.as_str()?.strip_prefix("#/$defs/"));
    if let Some(Value::Object(defined)) =
        target.and_then(|name| schema.get("$defs")?.get(name)).cloned()
    {
        schema.remove("$ref");
        schema.extend(defined);
    }
    let is_object = match schema.get("type") {
        Some(kind) => kind == "object",
        None => schema.is_empty() || schema.contains_key("properties"),
    };
    if is_object {
        if !schema.contains_key("properties") {
            schema.insert("properties".into(), json!({}));
            schema.entry("additionalProperties").or_insert(true.into());
        }
        schema.insert("type".into(), "object".into());
        return (schema.into(), Shape::Object);
    }
    if schema.get("type").is_some_and(|kind| kind == "null") {
        return (json!({"type": "object", "properties": {}}), Shape::Nothing);
    }
    let definitions = ["$defs", "definitions"].map(|key| schema.remove_entry(key));
    let mut wrapper =
        json!({"type": "object", "properties": {WRAPPED: schema}, "required": [WRAPPED]});
    definitions.into_iter().flatten().for_each(|(key, all)| wrapper[key] = all);
    (wrapper, Shape::Wrapped)
}

/// A handler that streams gives a list.
fn reply_words(replies: &[Payload]) -> String {
    let json = |reply: &Payload| match (reply.view().as_value(), str::from_utf8(reply.data())) {
        (Some(value), _) => value.to_string(),
        (None, Ok(text)) => Value::from(text).to_string(),
        (None, Err(_)) => format!("\"({} bytes of binary data)\"", reply.data().len()),
    };
    match replies {
        [] => "Done.".into(),
        [only] => serde_json::from_str(&json(only)).unwrap_or_else(|_| json(only)),
        _ => format!("[{}]", Vec::from_iter(replies.iter().map(json)).join(",")),
    }
}

fn error_words(error: Error) -> Result<String> {
    Ok(match (&error, error.kind()) {
        (Error::Refused(refusal), _) => {
            let advice = match refusal.code() {
                Code::ConstraintFailed | Code::Exhausted => " You may call again within these limits.",
                _ => "",
            };
            format!("Refused, and nothing ran ({}): {}.{advice}", refusal.code(), refusal.reason())
        }
        (Error::Failed(failure), _) if failure.is_safe_to_retry() => {
            format!("It failed, and had no effect: {failure}")
        }
        (Error::Failed(failure), _) => format!("It failed: {failure}"),
        (Error::Reported(failure), ErrorKind::Cancelled) if failure.safe_to_retry => {
            format!("Nothing ran: {failure}")
        }
        (_, ErrorKind::Cancelled | ErrorKind::Interrupted) => {
            "It was stopped while it ran, and may have had its effects. Check before you call it again.".into()
        }
        (_, ErrorKind::Undelivered | ErrorKind::Invalid | ErrorKind::Value) => {
            format!("Nothing ran: {error}")
        }
        _ => return Err(error),
    })
}
