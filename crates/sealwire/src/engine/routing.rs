//! All that involves more than one part of the engine.

use std::collections::BTreeSet;

use sealwire_log::Log;
use sealwire_proto::history::History;
use sealwire_proto::record::{Event, Part};
use sealwire_proto::revocation::Target;
use sealwire_proto::session::Answer;
use sealwire_proto::{Digest, Head, Identity, Position};

use super::core::{Deferred, OWN_ROLLBACK};
use super::outbound::OutboundEvent;
use super::outgoing::Report;
use super::scheduler::SchedulerEvent;
use super::session::{Arrived, Greeting, SessionError, SessionEvent, SessionId};
use super::waiters::WaiterEvent;
use super::{Engine, Result};
use crate::model::limits::COPIED_BYTES_AT_ONCE;

impl Engine {
    /// Carries the parts' events to each other until none is left.
    #[inline]
    pub(super) fn route(&mut self) -> Result {
        loop {
            if let Some(event) = self.outbound.poll_event() {
                self.route_outbound(event);
            } else if let Some(event) = self.scheduler.poll_event() {
                self.route_scheduler(event)?;
            } else if let Some(event) = self.waiters.poll_event() {
                self.route_waiters(event)?;
            } else {
                return Ok(());
            }
        }
    }

    fn route_outbound(&mut self, event: OutboundEvent) {
        match event {
            OutboundEvent::Sealed(peer, waiters) => {
                for (position, waiter) in waiters {
                    self.waiters.add(&mut self.core, position, peer, waiter);
                }
            }
            OutboundEvent::Settled(peer) => self.inbound.recheck(peer),
        }
    }

    fn route_scheduler(&mut self, event: SchedulerEvent) -> Result {
        match event {
            SchedulerEvent::Reply(peer, reply) => {
                self.outbound.offer(&mut self.core, peer, reply)?
            }
            SchedulerEvent::Pause(peer, task) => self.inbound.pause(peer, task),
            SchedulerEvent::Resume(peer, task) => self.inbound.resume(peer, task),
            SchedulerEvent::Finished(endings) => self.inbound.note_endings(&self.core, &endings),
            SchedulerEvent::Stopping(requests, cause) => {
                self.outbound.stop_onward_calls(&mut self.core, requests, cause)?;
                self.unpark()?;
            }
            SchedulerEvent::Stopped(request) => self.outbound.forget_stopped(request),
        }
        Ok(())
    }

    fn route_waiters(&mut self, event: WaiterEvent) -> Result {
        match event {
            WaiterEvent::Resubmit(peer, request) => {
                self.outbound.offer(&mut self.core, peer, request)?
            }
            WaiterEvent::Withdraw(peer, entry) => {
                self.outbound.withdraw(&mut self.core, peer, entry)?
            }
            WaiterEvent::Watching(peer) => self.outbound.want_now(&mut self.core, peer),
            WaiterEvent::Undelivered(peer, waiter) => {
                waiter.finish(Report::Undelivered(self.outbound.trouble(&peer, self.core.now)));
            }
            WaiterEvent::TimedOut(peer, position, waiter) => {
                waiter.finish(Report::Unknown {
                    position,
                    cause: self.outbound.trouble(&peer, self.core.now),
                });
            }
        }
        Ok(())
    }

    pub(super) fn seal_all(&mut self) -> Result {
        self.route()?;
        self.scheduler.record_finished(&mut self.core);
        self.outbound.seal_all(&mut self.core);
        self.route()
    }

    /// Admits, runs and sends nothing more.
    pub(super) fn halt(&mut self) {
        self.scheduler.abandon(&self.core.setup);
        self.outbound.end_sessions();
        self.inbound.end_sessions();
    }

    fn note_rollback(&mut self, witness: Identity, head: Head) {
        tracing::error!(%witness, "{OWN_ROLLBACK}");
        self.core.record(Event::RolledBack { witness, head: Box::new(head) });
        self.halt();
    }

    /// Stops what a new revocation ends here: running and queued requests, and those that never left.
    pub(super) fn enforce_revocations(&mut self, targets: &[Target]) -> Result {
        self.inbound.recheck_all();
        self.outbound.abandon_revoked(&mut self.core, targets)?;
        if targets.iter().any(|target| !matches!(target, Target::Task(_))) {
            self.check_member_grants()?;
        }
        self.scheduler.stop_unauthorized(&mut self.core)
    }

    pub(super) fn greet(&mut self, mut greeting: Greeting) -> Result {
        let peer = greeting.peer;
        let session = greeting.session;
        greeting.held.take_if(|held| held.log != self.core.ledger.log());
        if let Some(held) = greeting.held.filter(|_| !self.core.is_halted())
            && !self.core.has_in_log(&held)?
        {
            self.note_rollback(peer, held);
        }
        if self.core.is_halted() {
            self.core.defer(Deferred::RolledBack(greeting.answers));
            return Ok(());
        }
        self.inbound.open_session(&mut self.core, greeting)?;
        for task in self.scheduler.paused_tasks(peer) {
            self.inbound.say(session, Answer::Pause(task), Vec::new());
        }
        Ok(())
    }

    pub(super) fn receive(&mut self, arrived: Arrived) -> Result {
        let Some(judged) = self.inbound.receive(&mut self.core, arrived)? else { return Ok(()) };
        self.scheduler.schedule_from(&mut self.core, judged.entry);
        if let Some(newcomer) = judged.newcomer {
            self.outbound.note_connection(&mut self.core, newcomer);
        }
        if !judged.revoked.is_empty() {
            self.enforce_revocations(&judged.revoked)?;
        }
        Ok(())
    }

    /// Gives each request that joined one that has ended a copy of its replies. A repeated key costs its
    /// sender nothing, so each copy needs credit. Else one burst could ask for a thousand at once.
    pub(super) fn answer_joined(&mut self) -> Result {
        let ended = self.scheduler.take_ended_joins(&self.core);
        if ended.is_empty() {
            return Ok(());
        }
        let mut budget = COPIED_BYTES_AT_ONCE;
        for (first, joined) in ended {
            for (request, sender) in joined {
                while budget > 0 && self.outbound.has_room_for_part(&self.core, &sender, request) {
                    let read = self.scheduler.copy_more(&mut self.core, first, request)?;
                    self.route()?;
                    let Some(read) = read else { break };
                    budget = budget.saturating_sub(read);
                }
                self.scheduler.rejoin(first, request);
            }
        }
        if budget == 0 {
            self.core.sweep_at(self.core.now);
        }
        self.seal_all()
    }

    /// Has `part` summarized at the next commit, unless something in it is still needed. Call it only
    /// when all entries have had their effects, since those may read it.
    /// Gives the entry that says so.
    pub(super) fn archive(&mut self, part: Part, digest: Digest) -> Result<Option<u64>> {
        // Another member may have archived it meanwhile.
        if part.first < self.core.log.archived()?
            || part.end > Log::first_needed(&self.core.ledger, self.core.now)
        {
            return Ok(None);
        }
        self.outbound.abandon_before(&mut self.core, part.end)?;
        Ok(Some(self.core.record(Event::Archived { part, digest })))
    }

    pub(super) fn dial_witnesses(&mut self) {
        let Self { core, outbound, witnesses, .. } = self;
        for peer in core.setup.witnesses.clone() {
            outbound.set_offers(peer.identity(), witnesses.offers_to(&peer.identity()));
            outbound.set_address(core, peer.identity(), peer.addresses());
            if core.setup.serves {
                outbound.pin(core, peer.identity());
                witnesses.begin_wait(core.now);
            }
        }
    }

    /// The peers that something is still waiting on.
    pub(super) fn wanted_peers(&self) -> BTreeSet<Identity> {
        let mut wanted = self.outbound.wanted_peers(&self.core);
        wanted.extend(self.waiters.peers());
        wanted
    }

    pub(super) fn handle_session_event(
        &mut self,
        peer: Identity,
        session: SessionId,
        event: SessionEvent,
    ) -> Result {
        let Self { core, outbound, witnesses, .. } = self;
        if !outbound.is_current(&peer, session) {
            return Ok(());
        }
        match event {
            SessionEvent::Receipt(receipt) => {
                if let Some(error) = outbound.handle_receipt(core, peer, *receipt)? {
                    self.end_session(peer, Some(error))?;
                }
            }
            SessionEvent::Endings(endings) => outbound.handle_endings(core, peer, *endings)?,
            SessionEvent::Pause(task) => outbound.pause(peer, task),
            SessionEvent::Resume(task) => outbound.resume(core, peer, &task)?,
            SessionEvent::PassedOn(revoked) => outbound.note_passed_on(core, peer, revoked),
            SessionEvent::Witnessed(answer) => {
                if let Some(head) = witnesses.handle_answer(core, peer, answer)? {
                    self.note_rollback(peer, head);
                }
            }
            SessionEvent::Failed(error) => {
                self.note_session_error(peer, error)?;
                let is_awaited = self.waiters.awaits(&peer);
                self.outbound.note_absence(&mut self.core, peer, is_awaited);
            }
            SessionEvent::Ended(error) => self.end_session(peer, error)?,
        }
        Ok(())
    }

    fn note_session_error(&mut self, peer: Identity, error: SessionError) -> Result {
        self.outbound.note_error(peer, error.cause);
        if !error.is_lasting {
            return Ok(());
        }
        self.outbound.seal_peer(&mut self.core, peer);
        self.route()?;
        let is_awaited = |position: Position| self.waiters.has(position);
        self.outbound.abandon_awaited(&mut self.core, peer, is_awaited)
    }

    fn end_session(&mut self, peer: Identity, error: Option<SessionError>) -> Result {
        self.outbound.end_session(&mut self.core, peer, error.is_some());
        if let Some(error) = error {
            self.note_session_error(peer, error)?;
        }
        self.outbound.unblock(&mut self.core, peer)?;
        self.route()?;
        let is_awaited = self.waiters.awaits(&peer);
        self.outbound.reopen(&mut self.core, peer, is_awaited);
        Ok(())
    }
}
