//! How requests end: by their handler, or by a stop.

use std::collections::BTreeSet;
use std::sync::Arc;

use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::limits::REPLY_TIMEOUT;
use sealwire_proto::payload::Slot;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Ending, Outcome, Payload, Position, Time};

use super::{Active, Scheduler, SchedulerEvent, Seat, State};
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::job::{Emitted, Signal, Step};
use crate::engine::outgoing::{Outgoing, Then};

pub(super) fn slot(payload: &Payload) -> Slot {
    Slot::new(payload.view(), &rand::random(), &[])
}

impl Scheduler {
    pub fn emit(&mut self, core: &mut Core, emitted: Emitted, signal: Arc<Signal>) -> Result {
        let Emitted { request, slot, step } = emitted;
        let is_current = |active: &&mut Active| matches!(&active.state, State::Running(current, _) if Arc::ptr_eq(current, &signal));
        let Some(active) = self.active.get_mut(&request).filter(is_current) else {
            return Ok(());
        };
        let units = match step {
            Step::End(ending) => return self.end(core, request, ending, slot),
            Step::Part(units) => units,
        };
        active.parts += 1;
        // An idempotent handler that runs again emits again what its caller already has.
        match slot.filter(|_| active.has_caller() && active.parts > active.parts_sent_before) {
            Some(slot) => {
                let request = active.request.clone();
                let part = active.parts - 1;
                self.reply(core, &request, part, None, slot, Then::Release(signal, units))
            }
            None => {
                signal.room.add_permits(units as usize);
                Ok(())
            }
        }
    }

    pub fn end(
        &mut self,
        core: &mut Core,
        request: Position,
        mut ending: Ending,
        reply: Option<Slot>,
    ) -> Result {
        let Some(active) = self.retire(request) else { return Ok(()) };
        ending.safe_to_retry &= !active.may_have_run || matches!(active.state, State::Joined);
        if !active.has_caller() {
            self.finished.push((request, ending));
            return Ok(());
        }
        let reply = reply.unwrap_or_else(|| slot(&Payload::null()));
        let part = active.parts.max(active.parts_sent_before);
        self.reply(core, &active.request, part, Some(ending), reply, Then::Nothing)
    }

    pub fn reply(
        &mut self,
        core: &mut Core,
        request: &Logged,
        part: u64,
        ending: Option<Ending>,
        slot: Slot,
        then: Then,
    ) -> Result {
        let message = request.message();
        let kind = Kind::Reply { request: message.digest(), part, ending };
        let deadline = message.envelope.deadline.max(core.now) + REPLY_TIMEOUT;
        let unsealed = Unsealed::new(message.scope.without_chain(), kind, deadline, slot);
        let reply = Outgoing { unsealed, about: Some(request.position()), then };
        self.events.push_back(SchedulerEvent::Reply(message.burst.route.sender, reply));
        Ok(())
    }

    pub fn record_finished(&mut self, core: &mut Core) {
        let requests = std::mem::take(&mut self.finished);
        if !requests.is_empty() {
            core.record(Event::Finished { requests });
        }
    }

    /// Ends a request that has not started, or tells its handler and its onward calls to stop.
    pub fn stop(&mut self, core: &mut Core, request: Position) -> Result {
        self.stop_all(core, vec![request])
    }

    fn stop_all(&mut self, core: &mut Core, mut requests: Vec<Position>) -> Result {
        requests.sort_unstable();
        let mut signalled = BTreeSet::new();
        for request in requests {
            let Some(active) = self.active.get(&request) else { continue };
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
            self.end(core, request, ending, None)?;
        }
        if !signalled.is_empty() {
            self.events.push_back(SchedulerEvent::Stopping(signalled));
        }
        Ok(())
    }

    pub fn control(&mut self, core: &mut Core, request: Position, control: Logged) -> Result {
        if matches!(control.message().envelope.kind, Kind::Cancel(_)) {
            return self.stop(core, request);
        }
        if let Some(Active { state: State::Running(signal, _), .. }) = self.active.get(&request) {
            *signal.renewal.lock() = Some(control);
        }
        Ok(())
    }

    /// Stops the requests whose authority a revocation or a change of trust has taken away.
    pub fn stop_unauthorized(&mut self, core: &mut Core) -> Result {
        let policy = core.ledger.policy();
        let mut lapsed = Vec::new();
        for (request, active) in &self.active {
            if policy.check_authority(active.request.message(), &core.log)?.is_err() {
                lapsed.push(*request);
            }
        }
        self.stop_all(core, lapsed)
    }

    pub fn sweep(&mut self, core: &mut Core) -> Result {
        let mut overdue = Vec::new();
        let mut next = Time::NEVER;
        for (request, active) in &self.active {
            match (active.request.message().envelope.deadline, &active.state) {
                (_, State::Running(_, Seat::Rerun)) => {}
                (deadline, _) if deadline <= core.now => overdue.push(*request),
                (deadline, _) => next = next.min(deadline),
            }
        }
        core.sweep_at(next);
        self.peers.retain(|_, backlog| backlog.load().count > 0);
        self.stop_all(core, overdue)
    }
}

impl Active {
    fn has_caller(&self) -> bool {
        self.request.message().envelope.wants_reply()
            && !matches!(self.state, State::Running(_, Seat::Rerun))
    }
}
