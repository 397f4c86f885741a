//! From a caller's arguments to the writer's queue.

use sealwire_proto::admission::check_reach;
use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::{Extras, Kind, Scope};
use sealwire_proto::grant::Grant;
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::limits::{ATTACHED_BYTES_MAX, PAYLOAD_BYTES_MAX};
use sealwire_proto::payload::{FromPayload, Salt, Slot, ToPayload};
use sealwire_proto::{Capability, Code, Payload, Position, Time};

use crate::engine::{self, Input, Listener, Report, Waiter};
use crate::model::call_handle::Reading;
use crate::model::limits::{CALL_TIMEOUT, JOB_DEADLINE, LARGE_PAYLOAD_BYTES};
use crate::model::options::CallOptions;
use crate::{CallHandle, Error, Peer, Result, Task, ToPeer};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Call,
    /// A call whose caller waits only for this node's log.
    Start,
    Send,
    Post,
}

#[derive(Clone)]
pub struct Submission {
    pub task: Task,
    peer: Peer,
    pub(super) capability: Capability,
    pub(super) payload: Payload,
    pub options: CallOptions,
    pub names_cause: bool,
    /// Whether this node makes the call by itself once it is approved.
    pub goes_on: bool,
    /// Its caller waits only for this node's log, whatever its mode.
    pub(super) is_detached: bool,
    /// Its key is no step's, so its task needs no name.
    pub(super) has_own_key: bool,
    /// Its key has joined an earlier call, which had its approvals.
    pub is_approved: bool,
}

/// What front ends need of the four kinds of request.
pub trait CallExt {
    /// Sets all of its options. They are checked when it is sent. The current trace context stays,
    /// unless they have one. Its errors are as by [`CallHandleExt::naming_cause`](super::handle::CallHandleExt::naming_cause).
    fn options(self, options: CallOptions) -> Self;
}

/// Lays a payload out with its salt, and commits to it.
pub async fn salted(payload: &Payload, salt: Salt, grant_salts: Vec<Salt>) -> Result<Slot> {
    match payload.data().len() {
        size if size > PAYLOAD_BYTES_MAX => Err(Error::Invalid(format!(
            "too_large: a payload of {size} bytes is over the limit of 64 MiB; send it in parts"
        ))),
        size if size >= LARGE_PAYLOAD_BYTES => {
            let payload = payload.clone();
            let slot =
                tokio::task::spawn_blocking(move || Slot::new(payload.view(), &salt, &grant_salts));
            slot.await.map_err(|_| Error::Stopped)
        }
        _ => Ok(Slot::new(payload.view(), &salt, &grant_salts)),
    }
}

pub fn decode<R: FromPayload>(payload: Payload) -> Result<R> {
    let opaque = || {
        Error::Invalid("the payload is opaque bytes, and a structured value was expected".into())
    };
    Ok(R::from_payload(payload).ok_or_else(opaque)??)
}

impl Submission {
    pub fn new(
        task: &Task,
        peer: impl ToPeer,
        capability: &str,
        args: &(impl ToPayload + ?Sized),
    ) -> Result<Box<Self>> {
        let traceparent = task.node().core.builder.current_trace.and_then(|current| current());
        Ok(Box::new(Self {
            task: task.clone(),
            peer: task.node().resolve(peer)?,
            capability: capability.parse()?,
            payload: args.to_payload()?,
            options: CallOptions { traceparent, ..CallOptions::default() },
            names_cause: false,
            goes_on: true,
            is_detached: false,
            has_own_key: false,
            is_approved: false,
        }))
    }

    /// Waits for the reply or the receipt.
    pub async fn settle(mut self: Box<Self>, mode: Mode) -> Result<Payload> {
        let report = self.report(mode).await?;
        let earlier = match &report {
            Report::Reply(reply) => match reply.message().envelope.kind {
                Kind::Reply { part, .. } => part,
                _ => 0,
            },
            _ => 0,
        };
        let last = self.interpret(report)?;
        // Parts ahead of a result are progress. With no result, they were the answer.
        if earlier > 0 && last == Payload::null() {
            return Err(Error::Invalid(format!(
                "{} ran, and streamed its answer in {earlier} part{}; use `stream` in place of `call`",
                self.capability,
                if earlier == 1 { "" } else { "s" }
            )));
        }
        Ok(last)
    }

    /// Waits for this node's own log.
    pub async fn log(mut self: Box<Self>, mode: Mode) -> Result<CallHandle> {
        match self.report(mode).await? {
            Report::Logged(position) => Ok(self.handle(position)),
            report => Err(self.interpret(report).err().unwrap_or(Error::Stopped)),
        }
    }

    async fn report(&mut self, mode: Mode) -> Result<Report> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.submit(mode, Listener::Once(sender)).await?;
        receiver.await.map_err(|_| self.task.node().queue().why_stopped())
    }

    pub fn interpret(&self, report: Report) -> Result<Payload> {
        let subject = || Some((self.peer.identity(), self.scope(self.authority())));
        self.task.node().interpret(report, subject, self.reading())
    }

    /// A handle to this request, once it is in the log.
    pub fn handle(&self, position: Position) -> CallHandle {
        CallHandle { reading: self.reading(), ..self.task.node().call_at(position) }
    }

    fn reading(&self) -> Reading {
        Reading { is_delegated: self.is_delegated(), names_cause: self.names_cause }
    }

    /// Whether it is sent under a grant that a handler's caller delegated.
    fn is_delegated(&self) -> bool {
        let is_the_tasks = |chosen: &Grant| {
            self.task.grants().iter().any(|grant| grant.digest() == chosen.digest())
        };
        self.task.0.is_delegated && self.options.grant.as_ref().is_none_or(is_the_tasks)
    }

    /// Returns the time until which the caller waits.
    pub async fn submit(&mut self, mode: Mode, listener: Listener) -> Result<Time> {
        if self.options.wait_for_approval.is_some() {
            self.gather_approvals(mode).await?;
        }
        let Some(grant) = self.authority() else {
            let refused = Report::Refused { verdict: Code::NotGranted.into(), request: None };
            return self.interpret(refused).map(|_| Time::NEVER);
        };
        self.check_options()?;
        let attached = self.options.approvals.iter().chain(&self.options.delegate);
        self.task.node().sync_others_records(attached.chain([grant]))?;
        let scope = self.scope(Some(grant));
        let task_name = grant.task_name().cloned();
        let salt_for = |grant: &Grant| grant.salt_for(&self.capability, self.payload.view());
        let opens = |approval: &&Grant| {
            let Some(salt) = salt_for(approval) else { return false };
            let mut exact = approval.terms().rules.iter().filter_map(|rule| rule.payload);
            exact.any(|exact| self.payload.view().opens(&exact, &salt))
        };
        let granted = salt_for(grant);
        let approved = self.options.approvals.iter().find(opens).and_then(salt_for);
        if granted.zip(approved).is_some_and(|(granted, approved)| granted != approved) {
            return Err(Error::Invalid(
                "this approval was given under another grant for the same exact payload; call with that grant, \
                 or have the call approved again"
                    .into(),
            ));
        }
        let salt = granted.or(approved);
        let grant_salts = Grant::salts_of(&self.options.delegate)?;
        let slot = salted(&self.payload, salt.unwrap_or_else(rand::random), grant_salts).await?;

        let (until, deadline) = self.times(mode);
        let kind = Kind::Request { wants_reply: matches!(mode, Mode::Call | Mode::Start) };
        let mut unsealed = Unsealed::new(scope, kind, deadline, slot);
        self.attach_extras(mode, &mut unsealed)?;
        let wants_only_logged = self.is_detached || matches!(mode, Mode::Start | Mode::Post);
        let withdraws = mode == Mode::Send && !self.is_detached && !self.has_deadline();
        let waiter = Waiter { wants_only_logged, withdraws, ..Waiter::new(listener, until) };
        let cause = self.task.0.cause.as_ref().map(|cause| cause.position);
        let submit = engine::Call::Submit { peer: self.peer.clone(), unsealed, cause, task_name };
        self.task.node().queue().push(Input::Call(submit, waiter));
        Ok(until)
    }

    pub(super) fn check_options(&self) -> Result<()> {
        self.options.check()?;
        if self.options.key.is_some() && self.task.0.is_unnamed && !self.has_own_key {
            return Err(Error::Invalid(
                "a key in a task with no name could never be found again, so the step would run \
                 twice; name the task, or give no key"
                    .into(),
            ));
        }
        Ok(())
    }

    fn has_deadline(&self) -> bool {
        self.options.deadline.or(self.options.timeout).is_some()
    }

    /// Until when the caller waits, and the request's deadline.
    pub(super) fn times(&self, mode: Mode) -> (Time, Time) {
        let now = self.task.node().issuer().now();
        if let Some(span) = self.options.deadline.or(self.options.timeout) {
            return (now + self.options.timeout.unwrap_or(span), now + span);
        }
        let wait = self.options.default_timeout.unwrap_or(CALL_TIMEOUT);
        match (mode, &self.task.0.cause) {
            // An onward call has as long as the handler that waits for it.
            (Mode::Call, Some(cause)) if cause.deadline > now => (cause.deadline, cause.deadline),
            (Mode::Call, _) => (now + wait, now + wait),
            (Mode::Send | Mode::Start, _) => (now + wait, now + JOB_DEADLINE),
            (Mode::Post, _) => (now + JOB_DEADLINE, now + JOB_DEADLINE),
        }
    }

    fn attach_extras(&mut self, mode: Mode, unsealed: &mut Unsealed) -> Result<()> {
        let key = self.options.key.take();
        let traceparent = self.options.traceparent.take();
        let mut extras = Extras { key, traceparent, ..Extras::NONE };
        if let Some(cause) = &self.task.0.cause {
            extras.cause = Some(cause.digest);
            extras.started = (mode == Mode::Start).then(|| self.has_deadline());
            extras.traceparent = extras.traceparent.or_else(|| cause.traceparent.clone());
        }
        unsealed.extras = (extras != Extras::NONE).then(|| Box::new(extras));
        self.options.delegate.iter().for_each(|grant| unsealed.delegate(grant.chain()));
        self.options
            .approvals
            .iter()
            .for_each(|approval| unsealed.attach_approval(approval.chain()));
        if let Some(Err(malformed)) = unsealed.extras.as_ref().map(|extras| extras.check_limits()) {
            return Err(Error::Invalid(malformed.0.into()));
        }
        check_attached_size(unsealed)
    }

    fn scope(&self, grant: Option<&Grant>) -> Scope {
        let chain = grant.map(|grant| grant.chain().clone());
        Scope { task: self.task.id(), capability: self.capability.clone(), chain }
    }

    /// Of several grants, the first that allows this call. If none does, the receiver says why.
    pub(super) fn authority(&self) -> Option<&Grant> {
        let grants = self.task.grants();
        let receiver = &self.peer.identity();
        if let (None, Some(handover)) = (&self.options.grant, &self.task.0.handover)
            && !self.options.delegate.is_empty()
            && check_reach(grants[0].chain(), receiver, &self.capability).is_err()
        {
            return Some(handover);
        }
        if self.options.grant.is_some() || grants.len() < 2 {
            return self.options.grant.as_ref().or(grants.first());
        }
        let now = self.task.node().issuer().now();
        let payload = self.payload.view();
        let allows = |grant: &&Grant| {
            grant.expires() > now && grant.check_rules(receiver, &self.capability, payload).is_ok()
        };
        let names_it = |grant: &&Grant| grant.terms().rule_for(&self.capability).is_some();
        grants.iter().find(allows).or_else(|| grants.iter().find(names_it)).or(grants.first())
    }
}

fn check_attached_size(unsealed: &Unsealed) -> Result<()> {
    if !unsealed.attached.is_empty() && unsealed.grants_size() > ATTACHED_BYTES_MAX {
        return Err(Error::Invalid(format!(
            "the attached grants are over {ATTACHED_BYTES_MAX} bytes; attach fewer"
        )));
    }
    Ok(())
}
