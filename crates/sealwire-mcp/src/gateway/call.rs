//! The checks that a call passes, in order and on every retry: pin, schema, grant, quota and the rule
//! of two. The first that fails denies it, and the log says which.

use std::borrow::Cow;
use std::sync::Arc;

use sealwire::internal::explain_refusal;
use sealwire::internal::proto::envelope::Scope;
use sealwire::internal::proto::internal::GrantExt;
use sealwire::internal::text::span;
use sealwire::{Error, ErrorKind, Payload};
use serde::Serialize;
use serde_json::{Value, json};

use super::caller::{Authority, Caller};
use super::confirm::Consent;
use super::conversation::Conversation;
use super::quota::Bucket;
use super::relay::Running;
use super::state::{Purpose, State};
use super::view::{Entry, Standing, View};
use super::{Gateway, Request};
use crate::binding::{Carried, Decision, SUBSCRIBE, Stopped, take_arguments};
use crate::config::Quota;
use crate::headers::Mirror;
use crate::labels::Caution;
use crate::limits::{CALL_TIMEOUT, LIST_TIMEOUT};
use crate::rpc::{self, Answer, Fault, Object, Outlet};
use crate::secrets::MASK;
use crate::{Kind, Labels};

/// A request for something that a server offers or that was approved.
pub struct Call {
    pub gateway: Gateway,
    pub view: Arc<View>,
    pub entry: Arc<Entry>,
    pub caller: Arc<Caller>,
    pub conversation: Arc<Conversation>,
    pub authority: Authority,
    pub caution: Caution,
    pub method: String,
    /// Without the arguments, and with the server's own name for its target.
    pub params: Object,
    pub arguments: Value,
}

/// Why a call that its grant allows cannot leave yet.
pub enum Held {
    /// With what its conversation has done.
    Unconfirmed(Labels),
    Denied(Answer),
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    arguments: &'a Value,
    #[serde(rename = "@mcp")]
    carried: Option<Carried<'a>>,
}

/// Where a request names its target, and of which kind that is.
fn target<'a>(method: &str, params: &'a mut Object) -> Option<(Kind, &'a mut Value)> {
    Some(match method {
        "tools/call" => (Kind::Tool, params.get_mut("name")?),
        "prompts/get" => (Kind::Prompt, params.get_mut("name")?),
        "resources/read" | SUBSCRIBE => (Kind::Resource, params.get_mut("uri")?),
        _ => match params.get_mut("ref")? {
            to if to["type"] == "ref/prompt" => (Kind::Prompt, to.get_mut("name")?),
            to => (Kind::Template, to.get_mut("uri")?),
        },
    })
}

/// The same for what is forbidden as for what does not exist.
fn unknown(kind: Kind, name: &str) -> Fault {
    match kind {
        Kind::Tool => Fault::params(format!("unknown tool: {name}")),
        Kind::Prompt => Fault::params(format!("unknown prompt: {name}")),
        _ => Fault::params("resource not found").with_data(json!({"uri": name})),
    }
}

/// Every text in `value`, at any depth.
pub fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

impl Gateway {
    pub(super) async fn find(
        &self,
        kind: Kind,
        name: &str,
    ) -> sealwire::Result<Option<(Arc<View>, Arc<Entry>)>> {
        let look = |view: Arc<View>| {
            let entry =
                if kind == Kind::Resource { view.resource(name) } else { view.get(kind, name) };
            entry.cloned().map(|entry| (view, entry))
        };
        match look(self.last_view()?).filter(|(_, entry)| entry.standing != Standing::Absent) {
            None => Ok(look(Box::pin(self.started_view(LIST_TIMEOUT)).await?)),
            found => Ok(found),
        }
    }

    /// The arguments of a tool that its caller must mirror in headers, if the caller can see it.
    pub(crate) async fn mirrors(&self, principal: &str, tool: &str) -> Option<Vec<Mirror>> {
        let (view, entry) = self.find(Kind::Tool, tool).await.ok()??;
        let schema = (entry.standing == Standing::Approved).then(|| entry.pinned.schema())?;
        let mirrors = schema.ok().map(|schema| &schema.mirrors).filter(|all| !all.is_empty())?;
        let caller = self.caller(principal).await.ok()?;
        let authority = self.authority(&caller, &view.settings, &entry.server).await.ok()?;
        authority.covers(&entry.capability).then(|| mirrors.clone())
    }

    pub(super) async fn begin(&self, request: Request) -> Result<Call, Fault> {
        let (call, unknown) = self.prepare(request).await?;
        if !call.authority.covers(&call.entry.capability) {
            call.log_denial("not_granted", None).await?;
            return Err(unknown());
        }
        Ok(call)
    }

    /// Finds what a request is for, and judges nothing. Also gives the error that denies it exists.
    pub(super) async fn prepare(
        &self,
        request: Request,
    ) -> Result<(Call, impl FnOnce() -> Fault + use<>), Fault> {
        let Request { principal, conversation, method, mut params } = request;
        let unnamed = || Fault::params(format!("{method} must name what it is for"));
        let (kind, name) = target(&method, &mut params).ok_or_else(unnamed)?;
        let exposed = name.as_str().ok_or_else(unnamed)?.to_owned();
        let (view, entry) = self
            .resolve(&principal, kind, &exposed)
            .await?
            .ok_or_else(|| unknown(kind, &exposed))?;
        if kind != Kind::Resource {
            *name = entry.pinned.own_name().into();
        }
        let arguments = take_arguments(&method, &mut params);
        if !arguments.is_object()
            || params.get("inputResponses").is_some_and(|all| !all.is_object())
        {
            return Err(Fault::params("`arguments` and `inputResponses` must be objects"));
        }
        let caller = self.caller(&principal).await?;
        let conversation = conversation.unwrap_or_else(|| caller.sessionless(self.now()));
        let task = conversation.task();
        let authority = self.authority_in(task, &caller, &view.settings, &entry.server).await?;
        let gateway = self.clone();
        let caution = view.caution(&entry, arguments["uri"].as_str());
        let call = Call {
            gateway,
            view,
            entry,
            caller,
            conversation,
            authority,
            caution,
            method,
            params,
            arguments,
        };
        Ok((call, move || unknown(kind, &exposed)))
    }

    pub(super) async fn call(&self, request: Request, out: &Outlet) -> Answer {
        let mut call = self.begin(request).await?;
        let token = call.params.remove("requestState");
        let mut payload = match call.check().await {
            Ok(payload) => payload,
            Err(denial) => return denial,
        };
        let mut state = State::default();
        if let Some(token) = token {
            state = match call.open_state(&token).await {
                Ok(state) => state,
                Err(denial) => return denial,
            };
            match state.purpose {
                Purpose::Parked => return Box::pin(call.resume(state, out)).await,
                Purpose::Server => {}
                Purpose::Confirm => match Box::pin(call.read_consent(&mut state)).await {
                    Consent::Given => {}
                    Consent::Withheld(answer) => return answer,
                },
            }
            call.params.extend(state.server_state.clone().map(|own| ("requestState".into(), own)));
            payload = call.payload(state.is_confirmed.then(|| state.nonce.clone()))?;
        }
        call.run(payload, state, out).await
    }
}

impl Call {
    /// Pin, schema and grant. Returns what would be sent, or the denial.
    pub async fn check(&self) -> Result<Payload, Answer> {
        let mut unmatched = self.view.unmatched.iter();
        if let Some(limit) = unmatched.find(|it| it.stops(&self.entry.server, &self.caller.name)) {
            return Err(self.deny("unmatched_limit", &limit.problem).await);
        }
        let server = &self.entry.server;
        if let Some(guest) = self.gateway.guest()
            && let Some(problem) = guest.obstacle(server)
        {
            let why = guest.exclusion(server).map_or("cannot_start", |_| "other_project");
            return Err(self.deny(why, &problem).await);
        }
        let (why, problem) = match &self.entry.standing {
            // A file that was read with its secrets masked would be saved without them.
            Standing::Approved if self.has_mask() => (
                "invalid_arguments",
                format!(
                    "an argument holds `{MASK}`, which is not the secret that it stands for; leave that part alone"
                ),
            ),
            Standing::Approved => {
                let checked =
                    self.entry.pinned.schema().and_then(|schema| schema.check(&self.arguments));
                match checked.err().filter(|_| self.method != "completion/complete") {
                    None => return self.authorize().await,
                    Some(problem) => ("invalid_arguments", problem),
                }
            }
            Standing::Absent if self.view.unreached.contains(server) => {
                ("absent", self.why_down(None))
            }
            Standing::Absent => ("absent", "its server no longer offers it".into()),
            Standing::Changed => (
                "changed",
                "it has changed since it was approved; run `sealwire mcp review`".into(),
            ),
            _ => ("withheld", "it is not approved; run `sealwire mcp review`".into()),
        };
        Err(self.deny(why, &problem).await)
    }

    fn has_mask(&self) -> bool {
        self.entry.pinned.kind == Kind::Tool
            && texts(&self.arguments).iter().any(|text| text.contains(MASK))
    }

    /// `error` may quote a server that failed, which nobody has reviewed, so none of it is passed on.
    fn why_down(&self, error: Option<&str>) -> String {
        self.sign_in_advice(error).unwrap_or_else(|| {
            let missing = self.gateway.guest().and_then(|guest| guest.missing(&self.entry.server));
            let missing = missing.map(|what| format!(", and {what}")).unwrap_or_default();
            format!("its server is down{missing}; see `sealwire mcp status`")
        })
    }

    /// The host checks the same again, and only its verdict lets anything run.
    async fn authorize(&self) -> Result<Payload, Answer> {
        let payload = self.payload(None).map_err(Err)?;
        let Err(verdict) = self.authority.check(&self.entry.capability, &payload) else {
            return Ok(payload);
        };
        let chain = self.authority.task.grants()[0].chain();
        let capability = &self.entry.capability;
        let node = self.authority.task.node();
        let receiver = self.authority.host.identity();
        self.log_denial("constraint_failed", Some(&self.authority.task)).await.map_err(Err)?;
        let task = self.authority.task.id();
        let chain = Some(chain.clone());
        let scope = Scope { task, capability: capability.clone(), chain };
        let refusal = explain_refusal(verdict, node.identity(), receiver, &scope, &node.aliases());
        Err(self.denial(&format!("{}: {}", refusal.code(), refusal.reason())))
    }

    /// Quota and the rule of two. A call that passes is counted, in the buckets that this returns.
    pub async fn admit(&self, is_confirmed: bool) -> Result<Vec<Bucket>, Held> {
        let failed = |error: Error| Held::Denied(Err(error.into()));
        let mut record = self.caller.record.lock().await;
        let checked = record.usage.check(self).await;
        let buckets = match checked.map_err(failed)? {
            Ok(buckets) => buckets,
            Err(Quota { calls, per, .. }) => {
                drop(record);
                let problem = format!("its quota of {calls} calls in {} is used up", span(per.0));
                return Err(Held::Denied(self.deny("quota", &problem).await));
            }
        };
        let done = self.conversation.done();
        if !is_confirmed && self.caution.needs_confirmation(done) {
            return Err(Held::Unconfirmed(done));
        }
        let labels = self.caution.labels();
        self.caller.mark(&mut record, &self.conversation, labels).await.map_err(failed)?;
        let now = self.gateway.now();
        record.usage.spend(&buckets, now);
        self.conversation.note_call(now, &self.entry.qualified);
        Ok(buckets)
    }

    async fn run(mut self, mut payload: Payload, mut state: State, out: &Outlet) -> Answer {
        let buckets = loop {
            match self.admit(state.is_confirmed).await {
                Ok(buckets) => break buckets,
                Err(Held::Denied(denial)) => return denial,
                Err(Held::Unconfirmed(done)) => match self.take_answer() {
                    None => return Box::pin(self.ask_consent(state, done)).await,
                    Some(false) => return Box::pin(self.declined()).await,
                    Some(true) => {
                        state = self.new_state(Purpose::Confirm, true);
                        payload = self.payload(Some(state.nonce.clone()))?;
                    }
                },
            }
        };
        match self.dispatch(&payload, &state).await {
            Ok(running) => self.conclude(running, state.is_confirmed, buckets, out).await,
            Err(error) => Box::pin(self.fail(error, &buckets)).await,
        }
    }

    /// A call that never reached its server gets its quota back.
    pub async fn fail(&self, error: Error, buckets: &[Bucket]) -> Answer {
        if matches!(error.kind(), ErrorKind::Refused | ErrorKind::Failed | ErrorKind::Undelivered) {
            self.caller.record.lock().await.usage.refund(buckets);
            return self.refused(error).await;
        }
        Err(Fault::internal(format!("the call may have run, and is not sent again: {error}")))
    }

    pub async fn dispatch(&self, payload: &Payload, state: &State) -> sealwire::Result<Running> {
        let Authority { task, host } = &self.authority;
        self.gateway.connect(host).await?;
        let why = if state.is_confirmed { Decision::CONFIRMED } else { Decision::GRANTED };
        let key = self.decision(why, state.is_confirmed.then_some(state.hidden));
        Ok(Running::new(
            task.stream(host, self.entry.capability.as_str(), payload)
                .key(key)
                .timeout(CALL_TIMEOUT),
        ))
    }

    /// The host did not let the call reach its server.
    pub async fn refused(&self, error: Error) -> Answer {
        let Error::Failed(why) = error else { return self.denial(&error.to_string()) };
        // It may have found a change that was never announced.
        self.gateway.recheck(&self.entry.server).await;
        match why.payload().decode::<Stopped>() {
            Some(Ok(stopped)) => self.denial(&stopped.reason),
            _ => self.denial(&self.why_down(Some(&why.to_string()))),
        }
    }

    pub fn payload(&self, nonce: Option<String>) -> Result<Payload, Fault> {
        let pinned = &self.entry.pinned;
        let guest = self.gateway.guest().filter(|_| self.authority.host == self.gateway.0.local);
        self.body(Some(Carried {
            method: self.method.clone(),
            params: Cow::Borrowed(&self.params),
            kind: pinned.kind,
            name: pinned.own_name().into(),
            pin: pinned.descriptor.unordered_pin(),
            nonce,
            client: guest.map(|guest| guest.id),
        }))
    }

    fn body(&self, carried: Option<Carried>) -> Result<Payload, Fault> {
        Payload::value(&Body { arguments: &self.arguments, carried }).map_err(Fault::params)
    }

    fn decision(&self, why: &'static str, hidden: Option<usize>) -> String {
        let pin = self.entry.pinned.descriptor.pin();
        let policy = self.view.settings.policy;
        Decision { why, pin, policy, hidden }.to_string()
    }

    /// Puts a call that will not run into both logs. It goes under a grant that does not cover it, so
    /// its verdict is a refusal, and without its request, so no host could run it anyway.
    pub async fn log_denial(
        &self,
        why: &'static str,
        under: Option<&sealwire::Task>,
    ) -> Result<(), Fault> {
        let task = match under {
            Some(task) => task.clone(),
            None => {
                let task = self.conversation.task();
                self.caller.open(task, &self.view.settings, &self.entry.server, Vec::new())?
            }
        };
        // Arguments that a person may yet decline, or has declined, must not leave this machine.
        let is_shown = under.is_some() || self.authority.host == self.gateway.0.local;
        let payload = self.body(None).ok().filter(|_| is_shown).unwrap_or(Payload::null());
        let denied = task.post(&self.authority.host, self.entry.capability.as_str(), &payload);
        Ok(denied.key(self.decision(why, None)).await.map(drop)?)
    }

    pub async fn deny(&self, why: &'static str, problem: &str) -> Answer {
        self.log_denial(why, None).await?;
        self.denial(problem)
    }

    /// An ordinary result, where the method has one that can say no.
    pub fn denial(&self, problem: &str) -> Answer {
        let text = format!("Sealwire did not run {}: {problem}", self.entry.exposed);
        match self.method.as_str() {
            "tools/call" => Ok(rpc::tool_error(&text)),
            _ => Err(Fault::params(text)),
        }
    }
}
