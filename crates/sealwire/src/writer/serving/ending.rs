//! How requests end: by their handler, by a stop, or with the replies of the one that they joined.

use std::sync::Arc;

use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, replies_after};
use sealwire_proto::payload::Slot;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Ending, Outcome, Payload, Position, Time};

use super::{Active, Seat, State};
use crate::limits::{PEER_CREDIT, REPLY_PATIENCE};
use crate::writer::command::{Emitted, Outgoing, Signal, Step, Then};
use crate::writer::{Result, Writer};

fn slot(payload: &Payload) -> Slot {
    Slot::new(payload.view(), &rand::random(), &[])
}

impl Writer {
    pub(in crate::writer) fn emit(&mut self, emitted: Emitted) -> Result {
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

    fn end(&mut self, request: Position, mut ending: Ending, reply: Option<Slot>) -> Result {
        let Some(active) = self.retire(request) else { return Ok(()) };
        ending.safe_to_retry &= !active.may_have_run || matches!(active.state, State::Joined);
        if !active.has_caller() {
            return Ok(self.serving.finished.push((request, ending)));
        }
        let reply = reply.unwrap_or_else(|| slot(&Payload::null()));
        let part = active.parts.max(active.parts_sent_before);
        self.reply(&active.request, part, Some(ending), reply, Then::Nothing)
    }

    fn reply(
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

    pub(in crate::writer) fn record_finished(&mut self) {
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

    pub(in crate::writer) fn control(&mut self, request: Position, control: Logged) -> Result {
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
    pub(in crate::writer) fn recheck_requests(&mut self) -> Result {
        let policy = self.ledger.policy();
        let lapsed = self
            .serving
            .active
            .iter()
            .filter(|(_, active)| policy.check_authority(active.request.message()).is_err());
        self.stop_all(lapsed.map(|(request, _)| *request).collect())
    }

    pub(in crate::writer) fn sweep_requests(&mut self) -> Result {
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

    /// Whether the sender of a joined request has credit for replies. A repeated key costs it nothing,
    /// so without this one burst could ask for a thousand copies of a large reply at once.
    fn takes_copies(&self, request: &Position) -> bool {
        let sender =
            self.serving.active.get(request).map(|a| a.request.message().burst.route.sender);
        let link = sender.and_then(|sender| self.links.peers.get(&sender));
        link.is_none_or(|link| !link.flows.replies.reaches(PEER_CREDIT))
    }

    /// Gives each request that joined one that has ended a copy of its replies.
    pub(in crate::writer) fn answer_joined(&mut self) -> Result {
        let has_ended = |first: &Position, _: &mut _| self.ledger.open_request(*first).is_none();
        let ended: Vec<_> = self.serving.joined.extract_if(.., has_ended).collect();
        let has_any = !ended.is_empty();
        for (first, mut joined) in ended {
            // All have one sender, so the last stands for them, unless it has ended by itself.
            while joined.pop_if(|request| !self.serving.active.contains_key(request)).is_some() {}
            match joined.last() {
                None => continue,
                Some(request) if !self.takes_copies(request) => {
                    self.serving.joined.insert(first, joined);
                    continue;
                }
                Some(_) => {}
            }
            let story = self.waiting.story(&self.log, &self.log.logged(first)?)?.clone();
            let mut parts = Some(Vec::new());
            let mut last = Some(Payload::null());
            for reply in replies_after(&self.log, first, first, usize::MAX)? {
                let payload = reply.message().payload();
                if Some(reply.position()) == story.last_reply {
                    last = payload;
                } else if matches!(reply.message().envelope.kind, Kind::Reply { ending: None, .. })
                {
                    parts = parts.zip(payload).map(|(mut parts, part)| (parts.push(part), parts).1);
                }
            }
            // With no ending, the log was recovered while it was open. With a reply erased since,
            // its result is lost just the same.
            let (parts, last, ending) = match (parts, last, story.ending) {
                (Some(parts), Some(last), Some(ending)) => (parts, last, ending),
                _ => (Vec::new(), Payload::null(), Outcome::Interrupted.into()),
            };
            for request in joined {
                if !self.takes_copies(&request) {
                    self.serving.joined.entry(first).or_default().push(request);
                    continue;
                }
                let Some(active) = self.serving.active.get_mut(&request) else { continue };
                active.parts = parts.len() as u64;
                let (logged, sent) = (active.request.clone(), active.parts_sent_before as usize);
                for (part, payload) in parts.iter().enumerate().skip(sent) {
                    self.reply(&logged, part as u64, None, slot(payload), Then::Nothing)?;
                }
                self.end(request, ending, Some(slot(&last)))?;
            }
        }
        if has_any {
            self.seal_all();
        }
        Ok(())
    }

    /// Runs an interrupted request again, as its operator asks. Its deadline and its grant's expiry
    /// have mostly passed by then, so only trust and revocation are checked.
    pub fn rerun(&mut self, position: Position) -> Result<std::result::Result<(), String>> {
        let is_kept = (self.log.archived()?..self.log.size()).contains(&position.entry());
        let entry = is_kept.then(|| self.log.entry(position.entry()));
        let request = entry.transpose()?.and_then(|entry| Logged::new(position, entry));
        let Some(request) = request.filter(|logged| match logged.entry().event() {
            Event::Received(received) => received.judgement.about[position.index()].is_none(),
            _ => false,
        }) else {
            return Ok(Err(format!("no request was admitted at position {position}")));
        };
        let ending = self.waiting.story(&self.log, &request)?.ending;
        let message = request.message();
        let service = self.setup.service.as_ref().filter(|_| self.is_serving());
        let refusal = if ending.is_none_or(|ending| ending.outcome != Outcome::Interrupted) {
            "it was not interrupted".into()
        } else if self.serving.active.contains_key(&position) {
            "it is running".into()
        } else if service
            .is_none_or(|service| service.handlers.get(&message.scope.capability).is_none())
        {
            format!("no handler is serving {}; start the node with it", message.scope.capability)
        } else if message.payload_ref().is_none() {
            "its payload was erased".into()
        } else if let Err(verdict) = self.ledger.policy().check_authority(message) {
            format!("its grant no longer holds ({})", verdict.code)
        } else {
            let state = State::Running(Arc::new(Signal::new(None)), Seat::Rerun);
            let manner = Default::default();
            let active = Active {
                request,
                manner,
                state,
                may_have_run: true,
                parts: 0,
                parts_sent_before: 0,
            };
            self.serving.active.insert(position, active);
            self.record(Event::Reopened { request: position });
            return Ok(Ok(()));
        };
        Ok(Err(format!("the request at position {position} cannot run again: {refusal}")))
    }

    pub fn is_active(&self, request: Position) -> bool {
        self.serving.active.contains_key(&request)
    }
}

impl Active {
    fn has_caller(&self) -> bool {
        self.request.message().envelope.wants_reply()
            && !matches!(self.state, State::Running(_, Seat::Rerun))
    }
}
