//! The one place where a node decides, commits and acts. It takes [`Input`]s and feeds channels, so
//! a simulation can drive it with no thread or socket.
//!
//! It is a [`Core`] and six parts. Each part owns its state, is lent the core, and never sees
//! another part. What concerns another comes out as an event, which `routing` carries over.
//!
//! | Part | Owns |
//! |---|---|
//! | `outbound` | credit, bursts that are being filled, and the sessions on which this node sends |
//! | `inbound` | the sessions on which peers send, their receipts, and strangers' budgets |
//! | `scheduler` | admitted requests, from their queue to their ending |
//! | `waiters` | callers that wait for news of what they sent |
//! | `members` | the links of members in other processes, and those who are expected back |
//! | `witnesses` | which of this node's heads its witnesses hold |
//!
//! A turn handles all waiting inputs, commits once, and only then lets their effects out. Between
//! turns no part has an event left. If the commit has no room, its entries and their effects wait
//! for a later turn's, and the engine goes on.

mod command;
mod core;
mod discovery;
mod inbound;
mod input;
mod job;
#[allow(missing_docs, reason = "it is public only for the fuzz target")]
pub mod link;
mod members;
mod outbound;
mod outgoing;
mod output;
mod parking;
pub mod plan;
pub mod proxy;
mod query;
pub mod queue;
mod routing;
mod scheduler;
mod session;
mod setup;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
pub mod thread;
mod waiters;
mod warnings;
mod witnesses;

use std::time::Duration;

use sealwire_log::{Log, LogError};
use sealwire_proto::ledger::{Effect, Ledger, News};
use sealwire_proto::limits::RULES;
use sealwire_proto::record::Event;
use sealwire_proto::session::Answer;
use sealwire_proto::{LogId, Position, Time};

use self::core::{Core, Deferred};
pub use self::core::{is_own_register, tool_registers};
pub use command::{Command, Settings};
use discovery::Descriptions;
use inbound::Inbound;
pub use inbound::Witnessing;
pub use input::{Call, Input};
pub use job::{Emitted, HandlerOptions, Job, Signal, Step, units_of};
use members::Members;
pub use members::check_form;
use outbound::{Outbound, has_reply_credit};
pub use outgoing::{Listener, Report, Waiter, buffer_cost};
use outgoing::{Outgoing, Then};
pub use output::derived;
use output::{Output, Responder};
use parking::Parking;
pub use query::Query;
use scheduler::Scheduler;
pub use scheduler::may_run_again;
#[cfg(feature = "postgres")]
pub use session::PEER_FORKED;
pub use session::{
    Arrived, Gate, Greeting, PEER_ROLLED_BACK, Permit, SessionError, SessionEvent, SessionId,
    SessionRequest,
};
pub use setup::{Service, Setup};
use waiters::Waiters;
use witnesses::Witnesses;

use crate::model::limits::{NODE_BACKLOG, PEER_BACKLOG};

pub type Result<T = ()> = std::result::Result<T, LogError>;

const UNFINISHED_REMOVAL: &str = "the disk filled, so an erasure or an archiving is logged and its \
    payloads are still in the journal; free some space, and the node finishes it by itself";

pub struct Engine {
    core: Core,
    outbound: Outbound,
    inbound: Inbound,
    scheduler: Scheduler,
    waiters: Waiters,
    members: Members,
    descriptions: Descriptions,
    witnesses: Witnesses,
    parking: Parking,
    /// Those of this turn.
    queries: Vec<(Box<Query>, Responder)>,
    /// Callers and handlers that the last commits woke, and that may be about to send something.
    woken: usize,
}

impl Engine {
    /// With no `settings`, trust and addresses stay as the log has them.
    pub fn start(
        setup: Setup,
        log: Log,
        ledger: Ledger,
        settings: Option<Settings>,
    ) -> Result<Self> {
        let mut engine = Self {
            outbound: Outbound::new(),
            inbound: Inbound::new(setup.clock.now()),
            scheduler: Scheduler::new(&setup),
            members: Members::new(),
            descriptions: Descriptions::default(),
            waiters: Waiters::default(),
            witnesses: Witnesses::new(&setup.witnesses),
            core: Core::new(setup, log, ledger),
            parking: Parking::default(),
            queries: Vec::new(),
            woken: 0,
        };
        engine.resume(settings)?;
        if let Some(address) = engine.core.setup.announced {
            engine.core.setup.storage.backend().announce(address)?;
        }
        Ok(engine)
    }

    /// Takes up what the log shows to be open.
    fn resume(&mut self, settings: Option<Settings>) -> Result {
        self.read_clock()?;
        self.core.look_at_room()?;
        let Self { core, inbound, .. } = self;
        core.inspect_log()?;
        if core.ledger.policy().rules() < RULES {
            core.record(Event::Rules { version: RULES });
        }
        inbound.resume_passing_on(core);
        self.members.note_durable(self.core.log.durable_size());
        let serves = self.core.setup.serves;
        let own = self.core.setup.service.id;
        if serves {
            self.take_up_members();
        } else if self.core.ledger.member(own).is_some() {
            self.core.record(Event::Left { member: own });
        }
        if let Some(Settings { peers, trust, listing, .. }) = settings {
            self.set_addresses(&peers);
            // One that only calls may be a command beside a program that has roots of its own.
            if serves {
                self.set_roots(trust)?;
            }
            self.log_listing(listing);
        }
        self.dial_witnesses();
        self.sweep()?;
        if serves {
            self.begin_serving()?;
        }
        self.outbound.resume_approved(&mut self.core)?;
        self.route()?;
        self.core.require_commit();
        self.flush()?;
        self.core.keep_head()?;
        warnings::warn_if_due(&mut self.core)
    }

    fn begin_serving(&mut self) -> Result {
        if self.core.is_halted() {
            return Ok(());
        }
        self.scheduler.schedule_from(&mut self.core, 0);
        self.look_for_all()?;
        self.check_member_grants()?;
        self.outbound.send_revocations(&mut self.core, None)?;
        self.route()?;
        for peer in self.wanted_peers() {
            self.outbound.want(&mut self.core, peer);
        }
        Ok(())
    }

    /// Has a node that only called serve from now on, for the members that have handlers.
    fn serve_for_members(&mut self) -> Result {
        if std::mem::replace(&mut self.core.setup.serves, true) {
            return Ok(());
        }
        self.take_up_members();
        self.set_roots(self.core.ledger.listed_roots().to_vec())?;
        self.dial_witnesses();
        self.inbound.recheck_all();
        self.begin_serving()
    }

    /// Whether it is shutting down, with no other process to take its requests.
    fn is_winding_down(&self) -> bool {
        let setup = &self.core.setup;
        setup.is_draining || (setup.is_retiring && !self.scheduler.has_other_takers())
    }

    pub fn log_id(&self) -> LogId {
        self.core.ledger.log()
    }

    fn is_serving(&self) -> bool {
        self.core.setup.serves
            && !self.core.is_halted()
            && self.witnesses.awaited().next().is_none()
    }

    /// Handles all that is waiting, and commits once. After an error the engine must be dropped.
    pub fn turn(&mut self, inputs: impl IntoIterator<Item = Input>) -> Result {
        self.core.log.check_writer()?;
        self.read_clock()?;
        if self.core.is_sweep_due() || self.outbound.is_crowded(&self.core) {
            self.sweep()?;
        }
        if self.core.is_look_due() {
            self.look_at_room()?;
        }
        self.scheduler.review(&mut self.core);
        for input in inputs {
            self.take(input)?;
        }
        // After the inputs, among which a member may have come back.
        self.look_for_members()?;
        // A node that only calls leaves its witnesses alone until it takes something back.
        if !self.core.setup.serves {
            for witness in self.witnesses.uninformed(&self.core) {
                self.outbound.pin(&mut self.core, witness);
            }
        }
        self.flush()?;
        if self.witnesses.needs_head(&self.core) {
            // Some entries would wait for the next commit, and a head covers only what is durable.
            self.core.require_commit();
            self.flush()?;
            self.witnesses.offer_head(&mut self.core)?;
        }
        self.core.keep_up()?;
        warnings::warn_if_due(&mut self.core)?;
        // One at a time, so that after an error the rest are dropped only once it can be asked for.
        while let Some((query, responder)) = self.queries.pop() {
            responder.send(self.answer(*query)?);
        }
        Ok(())
    }

    /// How long the engine may sleep if no input comes.
    pub fn timeout(&self) -> Option<Duration> {
        let core = &self.core;
        let reading = core.setup.clock.read();
        let until = |time: Time, now| (time != Time::NEVER).then(|| time.since(now));
        let pace = core.setup.clock.pace(&reading);
        let look = core.room.next_look(self.is_waiting_for_room());
        // Much is overdue while a commit has no room, and none of it can be done before the look.
        if self.is_stuck() {
            return until(look, pace);
        }
        let wake = core.next_wake().min(self.outbound.held_until());
        let wake = wake.min(self.witnesses.next_wake(core));
        let step = look.min(core.next_commit()).min(core.warnings.next_round());
        let step = step.min(self.scheduler.next_review()).min(self.inbound.next_endings(core));
        let step = step.min(self.members.next_look());
        until(wake, reading.wall).into_iter().chain(until(step, pace)).min()
    }

    /// Whether entries wait for a commit that had no room.
    pub fn is_stuck(&self) -> bool {
        self.core.room.gone().is_some()
    }

    fn is_waiting_for_room(&self) -> bool {
        self.core.room.is_short()
            || self.core.room.is_excessive()
            || !self.parking.is_empty()
            || self.core.log.has_unfinished_removals()
    }

    fn look_at_room(&mut self) -> Result {
        self.core.look_at_room()?;
        self.core.call_for_trimming(!self.parking.is_empty())?;
        if self.core.room.is_short() {
            self.inbound.recheck_all();
        }
        self.unpark()
    }

    #[inline]
    fn take(&mut self, input: Input) -> Result {
        let Some(input) = self.park_unless_room(input) else { return Ok(()) };
        self.handle(input)?;
        self.route()
    }

    fn handle(&mut self, input: Input) -> Result {
        match input {
            Input::Call(call, waiter) => self.call(call, waiter)?,
            Input::Emit(emitted, signal) => self.scheduler.emit(&mut self.core, emitted, signal),
            Input::Command(command, responder) => self.execute(*command, responder)?,
            Input::Query(query, responder) => {
                if matches!(*query, Query::State | Query::Status) {
                    self.look_at_room()?;
                }
                self.queries.push((query, responder));
            }
            Input::Wake => {}
            Input::Link(link, event) => self.hear_link(link, event)?,
            Input::Resume(carried) => self.resume_own(*carried)?,
            Input::Hello(greeting) => self.greet(*greeting)?,
            Input::Arrival(arrived) => self.receive(arrived)?,
            Input::Goodbye(session) => self.inbound.end_session(session),
            Input::Session(peer, session, event) => {
                self.handle_session_event(peer, session, event)?
            }
            Input::Connected(peer) => self.outbound.note_connection(&mut self.core, peer),
            #[cfg(test)]
            Input::FailLog => return Err(LogError::Closed),
        }
        Ok(())
    }

    fn call(&mut self, call: Call, waiter: Waiter) -> Result {
        let Self { core, outbound, .. } = self;
        match call {
            Call::Submit { peer, unsealed, cause, task_name } => {
                if let Some(name) = task_name {
                    core.offer_name(unsealed.scope.task.uuid, name);
                }
                outbound.submit(core, &peer, Outgoing::new(unsealed, cause, Then::Wait(waiter)))
            }
            Call::Watch { request, after } => {
                core.defer(Deferred::Watch { request, after, waiter });
                Ok(())
            }
            Call::Cancel(request) => outbound.follow_up(core, request, None, Then::Wait(waiter)),
            Call::Renew { request, grants } => {
                outbound.follow_up(core, request, Some(&grants), Then::Wait(waiter))
            }
        }
    }

    /// Commits, and lets the effects out, until that causes nothing more.
    fn flush(&mut self) -> Result {
        loop {
            if self.is_serving() && !self.core.room.is_scarce() {
                self.scheduler.claim(&mut self.core)?;
                self.route()?;
            }
            if self.core.setup.serves && !self.core.is_halted() {
                self.end_loans()?;
            }
            self.scheduler.record_finished(&mut self.core);
            self.outbound.resend(&mut self.core)?;
            self.outbound.seal_due(&mut self.core);
            self.route()?;
            self.answer_joined()?;
            self.core.refund()?;
            self.waiters.record_callers(&mut self.core);
            if !self.core.needs_commit() {
                self.update_gates();
                self.inbound.answer_askers(&self.core);
                self.inbound.send_endings(&self.core);
                return Ok(());
            }
            // A crash before this returns is harmless: nothing has left, and no handler has started.
            if !self.core.commit()? {
                return self.wait_for_room();
            }
            self.waiters.tell_logged(&mut self.core);
            self.members.note_durable(self.core.log.durable_size());
            self.scheduler.settle(&self.core);
            while let Some(effect) = self.core.ledger.poll_effect() {
                self.act(effect)?;
                self.route()?;
            }
            // Signing a head takes longer than all the above, so those who wait go first.
            self.inbound.send_receipts(&mut self.core)?;
            self.inbound.send_endings(&self.core);
            if !self.core.ledger.has_effects() {
                for deferred in self.core.take_deferred() {
                    self.finish(deferred)?;
                    self.route()?;
                }
            }
        }
    }

    fn act(&mut self, effect: Effect) -> Result {
        let Self { core, outbound, inbound, scheduler, waiters, .. } = self;
        match effect {
            Effect::Answer(number, entry) => inbound.answer(number, &entry),
            Effect::Transmit(number, entry) => outbound.transmit(number, &entry),
            Effect::Resend(peer) => outbound.begin_sending(peer),
            Effect::Run(requests) => {
                self.woken += requests.len();
                scheduler.run(core, &requests);
            }
            Effect::Rerun(request) => scheduler.run(core, &[request]),
            Effect::Control(request, control) => scheduler.control(core, request, control),
            Effect::Tell(position, news) => {
                self.woken += 1;
                if let News::Reply(reply) = &news
                    && reply.message().scope.capability.is_ask()
                {
                    outbound.follow_answer(core, position, reply.position())?;
                }
                waiters.tell(core, position, news)?;
            }
            Effect::Lose { entry, count, loss } => {
                for index in 0..count {
                    waiters.tell(core, Position::new(entry, index), News::Lost(loss))?;
                }
            }
            Effect::Settle(fate) => waiters.settle(core, fate)?,
        }
        Ok(())
    }

    fn finish(&mut self, deferred: Deferred) -> Result {
        let Self { core, inbound, waiters, .. } = self;
        match deferred {
            Deferred::Removed(responder, _) if core.log.has_unfinished_removals() => {
                responder.send(Output::Invalid(UNFINISHED_REMOVAL.into()));
            }
            Deferred::Respond(responder, output)
            | Deferred::RespondAnyway(responder, output)
            | Deferred::RespondUnlessFull(responder, output)
            | Deferred::Removed(responder, output) => responder.send(output),
            Deferred::Head { from, size, responder } => {
                responder.send(core.head_near(from, size)?.into());
            }
            Deferred::Archive { part, digest, responder } => match self.archive(part, digest)? {
                Some(entry) => self.core.defer(Deferred::Archived(responder, entry)),
                None => responder.send(false.into()),
            },
            Deferred::Archived(responder, entry) if core.log.is_unfinished(entry) => {
                responder.send(Output::Invalid(UNFINISHED_REMOVAL.into()));
            }
            Deferred::Archived(responder, _) => responder.send(true.into()),
            Deferred::Watch { request, after, waiter } => {
                waiters.watch(core, request, after, waiter)?
            }
            Deferred::Join { first, waiter } => waiters.join(core, first, waiter)?,
            Deferred::Tell(outlet, down) => outlet.push(down),
            Deferred::Release(signal, units) => signal.release(units),
            Deferred::Accept(then) => then.finish(Report::Accepted),
            Deferred::Say(session, answer) => inbound.say(session, answer, Vec::new()),
            Deferred::RolledBack(answers) => drop(answers.send((Answer::RolledBack, Vec::new()))),
        }
        Ok(())
    }

    /// Load is never a refusal: a full node stops reading requests, and goes on reading the rest.
    fn update_gates(&mut self) {
        let has_room = self.is_serving()
            && !self.is_winding_down()
            && !self.core.room.is_short()
            && !self.scheduler.load().reaches(NODE_BACKLOG);
        self.inbound.update_gates(&self.core, |peer| {
            has_room
                && !self.scheduler.peer_load(peer).reaches(PEER_BACKLOG)
                && has_reply_credit(&self.core, peer)
        });
    }

    fn read_clock(&mut self) -> Result {
        if let Some(expected) = self.core.read_clock() {
            // Held requests are due by the old clock, which may now be hours ahead.
            self.seal_all()?;
            self.core.step_clock(expected);
        }
        Ok(())
    }

    /// Ends what is past its deadline. One scan at the earliest deadline is far cheaper than a timer
    /// for each message, nearly all of which would be cancelled.
    fn sweep(&mut self) -> Result {
        self.core.begin_sweep();
        // Waiters first: those whose bursts are about to be given up stay to hear it.
        self.waiters.sweep(&mut self.core);
        self.route()?;
        self.outbound.sweep_outbox(&mut self.core)?;
        self.outbound.sweep_flows(&mut self.core)?;
        self.route()?;
        let wanted = self.wanted_peers();
        self.outbound.sweep_dialling(&mut self.core, &wanted);
        let is_present = |peer: &_| wanted.contains(peer) || self.inbound.has_sessions_of(*peer);
        self.outbound.forget(&mut self.core, is_present);
        self.scheduler.sweep(&mut self.core);
        self.sweep_members()?;
        self.route()?;
        self.outbound.sweep_tellings(&mut self.core);
        self.inbound.sweep(&mut self.core);
        Ok(())
    }

    /// Stops this process's handlers that have begun, whose requests are `interrupted` at the next
    /// start, and closes the log. Other members' handlers run on.
    pub fn close(mut self) -> Result {
        self.scheduler.hand_back_own(&mut self.core);
        self.scheduler.record_finished(&mut self.core);
        self.route()?;
        self.scheduler.abandon(&self.core.setup);
        warnings::warn(&mut self.core)?;
        self.inbound.summarize_strangers(&mut self.core);
        for witness in self.witnesses.uninformed(&self.core) {
            tracing::warn!(
                %witness,
                "this witness lacks the last revocation or change of trust until this node next serves"
            );
        }
        // What was held for a receipt leaves at the next start.
        self.seal_all()?;
        self.waiters.record_callers(&mut self.core);
        let mut core = self.core;
        core.refund()?;
        // Endings that are lost now are lost for good.
        core.log.keep_reserve(0);
        core.log.commit(&core.ledger)?;
        core.keep_head()?;
        core.log.close(&core.ledger)
    }
}
