//! How requests end: by their handler, or by a stop.

use std::collections::BTreeSet;
use std::sync::Arc;

use sealwire_proto::burst::Unsealed;
use sealwire_proto::endings::Place;
use sealwire_proto::envelope::Kind;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::limits::REPLY_TIMEOUT;
use sealwire_proto::payload::Slot;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Ending, Outcome, Payload, Position, StopCause, Time};

use super::roster::OWN;
use super::{Active, Run, Scheduler, SchedulerEvent, State};
use crate::engine::Result;
use crate::engine::core::{Core, Deferred};
use crate::engine::job::{Emitted, Signal, Step};
use crate::engine::outgoing::{Outgoing, Then};
use crate::engine::warnings::Warning;
use crate::model::limits::MEMBER_STOP;

pub(super) fn slot(payload: &Payload) -> Slot {
    Slot::new(payload.view(), &rand::random(), &[])
}

fn place(request: &Logged) -> Place {
    let message = request.message();
    Place { root: message.burst.seal().root, index: message.index as u16 }
}

impl Scheduler {
    pub fn emit(&mut self, core: &mut Core, emitted: Emitted, signal: Arc<Signal>) {
        let Emitted { request, slot, step, traceback } = emitted;
        let is_current = |active: &&mut Active| matches!(&active.state, State::Running(run) if Arc::ptr_eq(&run.signal, &signal));
        let Some(active) = self.active.get_mut(&request).filter(is_current) else { return };
        let units = match step {
            Step::End(mut ending) => {
                if let (Outcome::Cancelled, State::Running(run)) = (ending.outcome, &active.state) {
                    ending.stopped_by = run.stopped.map(|(cause, _)| cause);
                    Warning::note_stop(core, request, ending);
                }
                if let Some(traceback) = traceback.filter(|_| ending.outcome == Outcome::Failed) {
                    core.note_failure(&active.request, traceback);
                }
                return self.end(core, request, ending, slot);
            }
            Step::Part(units) => units,
        };
        active.parts += 1;
        // An idempotent handler that runs again emits again what its caller already has.
        match slot.filter(|_| active.has_caller() && active.parts > active.parts_sent_before) {
            Some(slot) => {
                let request = active.request.clone();
                let part = active.parts - 1;
                self.reply(core, &request, part, None, slot, Then::Release(signal, units));
            }
            None => core.release(signal, units),
        }
    }

    pub fn end(
        &mut self,
        core: &mut Core,
        request: Position,
        mut ending: Ending,
        reply: Option<Slot>,
    ) {
        let Some(mut active) = self.retire(request) else { return };
        ending.safe_to_retry &= !active.may_have_run || matches!(active.state, State::Joined);
        if active.has_caller() {
            let reply = reply.unwrap_or_else(|| slot(&Payload::null()));
            let part = active.parts.max(active.parts_sent_before);
            return self.reply(core, &active.request, part, Some(ending), reply, Then::Nothing);
        }
        let message = active.request.message();
        match (active.rerun.take(), reply.filter(|_| ending.outcome == Outcome::Failed)) {
            (Some(operator), _) => {
                self.finished.push((request, ending));
                core.defer(Deferred::Respond(operator, ending.outcome.into()));
            }
            // A failure's text may have to be erased, so it travels as a payload.
            (None, Some(text)) => {
                self.reply(core, &active.request, 0, Some(ending), text, Then::Nothing);
            }
            (None, None) => {
                self.finished.push((request, ending));
                self.untold.push((message.burst.route.sender, place(&active.request), ending));
            }
        }
    }

    pub fn reply(
        &mut self,
        core: &Core,
        request: &Logged,
        part: u64,
        ending: Option<Ending>,
        slot: Slot,
        then: Then,
    ) {
        let message = request.message();
        let kind = Kind::Reply { request: message.digest(), part, ending };
        let deadline = message.envelope.deadline.max(core.now) + REPLY_TIMEOUT;
        let mut unsealed = Unsealed::new(message.scope.without_chain(), kind, deadline, slot);
        if !message.envelope.wants_reply() {
            unsealed.extras_mut().answers = Some(place(request));
        }
        let reply = Outgoing::new(unsealed, Some(request.position()), then);
        self.events.push_back(SchedulerEvent::Reply(message.burst.route.sender, reply));
    }

    pub fn record_finished(&mut self, core: &mut Core) {
        let requests = std::mem::take(&mut self.finished);
        if !requests.is_empty() {
            core.record(Event::Finished { requests });
            self.events.push_back(SchedulerEvent::Finished(std::mem::take(&mut self.untold)));
        }
    }

    /// Ends a request that has not begun, or tells its handler and its onward calls to stop.
    pub fn stop(&mut self, core: &mut Core, request: Position, cause: StopCause) {
        self.stop_all(core, vec![request], cause);
    }

    pub(super) fn stop_all(
        &mut self,
        core: &mut Core,
        mut requests: Vec<Position>,
        cause: StopCause,
    ) {
        requests.sort_unstable();
        let mut signalled = BTreeSet::new();
        for request in requests {
            let Some(active) = self.active.get_mut(&request) else { continue };
            let ending = match &mut active.state {
                State::Running(run) if !run.signal.withdraw() => {
                    if run.signal.stop() {
                        run.stopped = Some((cause, core.now));
                        if run.worker != OWN {
                            core.sweep_at(core.now + MEMBER_STOP);
                        }
                        signalled.insert(request);
                    }
                    continue;
                }
                State::Queued if active.rerun.is_some() => {
                    self.refuse_rerun(request, &format!("a {cause} stopped it"));
                    continue;
                }
                // A joined request binds no key, and its sender may well ask again.
                State::Joined => Ending::dropped(cause),
                _ if active.may_have_run => {
                    core.warnings.note(Warning::Interrupted, request, 1);
                    Outcome::Interrupted.into()
                }
                _ => {
                    Warning::note_stop(core, request, Ending::dropped(cause));
                    Ending::dropped(cause)
                }
            };
            self.end(core, request, ending, None);
        }
        if !signalled.is_empty() {
            self.events.push_back(SchedulerEvent::Stopping(signalled, cause));
        }
    }

    pub fn control(&mut self, core: &mut Core, request: Position, control: Logged) {
        if matches!(control.message().envelope.kind, Kind::Cancel(_)) {
            return self.stop(core, request, StopCause::Cancel);
        }
        if let Some(Active { state: State::Running(run), .. }) = self.active.get(&request) {
            run.signal.renew(control);
        }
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
        self.stop_all(core, lapsed, StopCause::Revocation);
        Ok(())
    }

    pub fn sweep(&mut self, core: &mut Core) {
        let mut overdue = Vec::new();
        let mut unanswered = Vec::new();
        let mut next = Time::NEVER;
        for (request, active) in &self.active {
            if let State::Running(Run { stopped: Some((_, since)), worker, .. }) = active.state
                && worker != OWN
            {
                match since + MEMBER_STOP {
                    due if due <= core.now => unanswered.push(*request),
                    due => next = next.min(due),
                }
            }
            match active.request.message().envelope.deadline {
                _ if active.rerun.is_some() => {}
                deadline if deadline <= core.now => overdue.push(*request),
                deadline => next = next.min(deadline),
            }
        }
        core.sweep_at(next);
        self.peers.retain(|_, backlog| backlog.load().count > 0);
        unanswered.sort_unstable();
        unanswered.into_iter().for_each(|request| self.interrupt(core, request));
        self.stop_all(core, overdue, StopCause::Deadline);
    }
}

impl Active {
    pub(super) fn has_caller(&self) -> bool {
        self.request.message().envelope.wants_reply() && self.rerun.is_none()
    }
}
