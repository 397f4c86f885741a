//! How requests end: by their handler, or by a stop.

use std::sync::Arc;

use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::payload::Slot;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Ending, Outcome, Payload, Position, Time};

use super::{Active, Seat, State};
use crate::engine::command::{Emitted, Outgoing, Step, Then};
use crate::engine::{Result, Writer};
use crate::model::limits::REPLY_PATIENCE;

pub(super) fn slot(payload: &Payload) -> Slot {
    Slot::new(payload.view(), &rand::random(), &[])
}

impl Writer {
    pub(in crate::engine) fn emit(&mut self, emitted: Emitted) -> Result {
        let Emitted { request, signal, slot, step } = emitted;
        let is_current = |active: &&mut Active| matches!(&active.state, State::Running(current, _) if Arc::ptr_eq(current, &signal));
        let Some(active) = self.serving.active.get_mut(&request).filter(is_current) else {
            return Ok(());
        };
        let units = match step {
            Step::End(ending) => return self.end(request, ending, slot),
            Step::Part(units) => units,
        };
        active.parts += 1;
        // An idempotent handler that runs again emits again what its caller already has.
        match slot.filter(|_| active.has_caller() && active.parts > active.parts_sent_before) {
            Some(slot) => {
                let (request, part) = (active.request.clone(), active.parts - 1);
                self.reply(&request, part, None, slot, Then::Release(signal, units))
            }
            None => Ok(signal.room.add_permits(units as usize)),
        }
    }

    pub(super) fn end(
        &mut self,
        request: Position,
        mut ending: Ending,
        reply: Option<Slot>,
    ) -> Result {
        let Some(active) = self.retire(request) else { return Ok(()) };
        ending.safe_to_retry &= !active.may_have_run || matches!(active.state, State::Joined);
        if !active.has_caller() {
            return Ok(self.serving.finished.push((request, ending)));
        }
        let reply = reply.unwrap_or_else(|| slot(&Payload::null()));
        let part = active.parts.max(active.parts_sent_before);
        self.reply(&active.request, part, Some(ending), reply, Then::Nothing)
    }

    pub(super) fn reply(
        &mut self,
        request: &Logged,
        part: u64,
        ending: Option<Ending>,
        slot: Slot,
        then: Then,
    ) -> Result {
        let message = request.message();
        let kind = Kind::Reply { request: message.digest(), part, ending };
        let deadline = message.envelope.deadline.max(self.now) + REPLY_PATIENCE;
        let unsealed = Unsealed::new(message.scope.without_chain(), kind, deadline, slot);
        self.offer(
            message.burst.route.sender,
            Outgoing { unsealed, about: Some(request.position()), then },
        )
    }

    pub(in crate::engine) fn record_finished(&mut self) {
        let requests = std::mem::take(&mut self.serving.finished);
        if !requests.is_empty() {
            self.record(Event::Finished { requests });
        }
    }

    /// Ends a request that has not started, or tells its handler and its onward calls to stop.
    pub(super) fn stop(&mut self, request: Position) -> Result {
        self.stop_all(vec![request])
    }

    fn stop_all(&mut self, mut requests: Vec<Position>) -> Result {
        requests.sort_unstable();
        let mut signalled = Vec::new();
        for request in requests {
            let Some(active) = self.serving.active.get(&request) else { continue };
            let ending = match &active.state {
                State::Running(signal, _) => {
                    signalled.extend(signal.stop().then_some(request));
                    continue;
                }
                State::Queued if active.may_have_run => Outcome::Interrupted.into(),
                // A joined request binds no key, and its sender may well ask again.
                State::Queued | State::Joined => {
                    Ending { outcome: Outcome::Cancelled, safe_to_retry: true }
                }
            };
            self.end(request, ending, None)?;
        }
        if signalled.is_empty() {
            return Ok(());
        }
        self.seal_all();
        let is_stopped = |cause: Position| signalled.binary_search(&cause).is_ok();
        let onward = self.ledger.calls().filter(|(_, call)| call.cause.is_some_and(is_stopped));
        let mut onward: Vec<_> = onward.map(|(_, call)| call.position).collect();
        onward.sort_unstable();
        onward.into_iter().try_for_each(|call| self.follow_up(call, None, Then::Nothing))
    }

    pub(in crate::engine) fn control(&mut self, request: Position, control: Logged) -> Result {
        if matches!(control.message().envelope.kind, Kind::Cancel(_)) {
            return self.stop(request);
        }
        if let Some(Active { state: State::Running(signal, _), .. }) =
            self.serving.active.get(&request)
        {
            *signal.renewal.lock() = Some(control);
        }
        Ok(())
    }

    /// Stops the requests whose authority a revocation or a change of trust has taken away.
    pub(in crate::engine) fn recheck_requests(&mut self) -> Result {
        let policy = self.ledger.policy();
        let lapsed = self
            .serving
            .active
            .iter()
            .filter(|(_, active)| policy.check_authority(active.request.message()).is_err());
        self.stop_all(lapsed.map(|(request, _)| *request).collect())
    }

    pub(in crate::engine) fn sweep_requests(&mut self) -> Result {
        let (mut overdue, mut next) = (Vec::new(), Time::NEVER);
        for (request, active) in &self.serving.active {
            match (active.request.message().envelope.deadline, &active.state) {
                (_, State::Running(_, Seat::Rerun)) => {}
                (deadline, _) if deadline <= self.now => overdue.push(*request),
                (deadline, _) => next = next.min(deadline),
            }
        }
        self.sweep_at(next);
        self.serving.peers.retain(|_, backlog| backlog.load().count > 0);
        self.stop_all(overdue)
    }
}

impl Active {
    fn has_caller(&self) -> bool {
        self.request.message().envelope.wants_reply()
            && !matches!(self.state, State::Running(_, Seat::Rerun))
    }
}
