//! What all parts of the engine share: the ledger, the log and the clock.
//!
//! The ledger has applied every entry of the log, durable or not. `now` never runs backwards, except
//! at a logged step.

mod notes;
mod recalling;
mod registers;
mod room;
mod size_limit;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use sealwire_log::{Log, LogError};
use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, Stories, Story};
use sealwire_proto::ledger::Ledger;
use sealwire_proto::record::{Entry, Event, Logged, Part, Received};
use sealwire_proto::session::Answer;
use sealwire_proto::{Digest, Identity, Position, Time};
use tokio::sync::mpsc::UnboundedSender;

use notes::Notes;
pub use registers::{WITNESS_REGISTERS, is_own_register, is_witness_register, tool_registers};
use room::Room;
pub use upkeep::OWN_ROLLBACK;
use upkeep::Upkeep;

use super::job::Signal;
use super::link::{Down, Outlet};
use super::outgoing::{Then, Waiter};
use super::output::{Output, Responder};
use super::session::{Permit, SessionId};
use super::warnings::Warnings;
use super::{Result, Setup};
use crate::model::clock::Reading;
use crate::model::limits::{CLOCK_STEP, RIDE_ALONG, SWEEP_INTERVAL};

pub struct Core {
    pub setup: Setup,
    pub log: Log,
    pub ledger: Ledger,
    pub now: Time,
    /// See [`Clock::pace`](crate::model::clock::Clock::pace).
    pub pace: Time,
    pub room: Room,
    /// Whether the log has a new id, so that this engine must make way for another.
    pub is_spent: bool,
    /// The log's size after the last entry that witnesses should hold.
    pub news: u64,
    /// The same, for revocations and changes of trust.
    pub urgent_news: u64,
    pub warnings: Warnings,
    last_reading: Reading,
    /// Whether an entry with no effects needs a commit all the same.
    must_commit: bool,
    uncommitted_since: Option<Time>,
    next_sweep: Time,
    swept: Time,
    deferred: Vec<Deferred>,
    stories: Stories,
    /// The size of the log that `stories` were read from.
    stories_size: u64,
    upkeep: Upkeep,
    notes: Notes,
    failed_recall: Option<LogError>,
    /// Until when each recalled peer is not forgotten again.
    staying: BTreeMap<Identity, Time>,
}

/// What is done once all that came before it is durable and has had its effects.
pub enum Deferred {
    Respond(Responder, Output),
    /// The answer to a command that logs nothing. It does not wait for room.
    RespondAnyway(Responder, Output),
    /// The answer to a command that takes effect at once, or else that it cannot be made durable yet.
    RespondUnlessFull(Responder, Output),
    /// The answer to an erasure, unless its files are not rewritten yet.
    Removed(Responder, Output),
    /// The same for the archiving that this entry logs.
    Archived(Responder, u64),
    Head {
        from: u64,
        size: u64,
        responder: Responder,
    },
    Archive {
        part: Part,
        digest: Digest,
        responder: Responder,
    },
    Watch {
        request: Position,
        after: Position,
        waiter: Waiter,
    },
    /// A repeated key waits for what the first envelope gets.
    Join {
        first: Position,
        waiter: Waiter,
    },
    /// A cancel or a renewal had nothing left to act on.
    Accept(Then),
    Say(SessionId, Answer),
    Tell(Arc<Outlet>, Down),
    /// See [`Signal::release`].
    Release(Arc<Signal>, u32),
    /// Tells a session that was never opened why.
    RolledBack(UnboundedSender<(Answer, Vec<Permit>)>),
}

/// Whether a burst brought a revocation that was accepted.
pub fn revokes(received: &Received) -> bool {
    !received.burst.route.lane.stream.carries_requests()
        && received.accepted().any(|(message, _)| matches!(message.envelope.kind, Kind::Revoke(_)))
}

impl Core {
    pub fn new(setup: Setup, log: Log, ledger: Ledger) -> Self {
        Self {
            now: ledger.time(),
            pace: Time::default(),
            // The time that the node was down counts as a step: its clock did not run through it.
            last_reading: Reading { wall: ledger.time(), ..setup.clock.read() },
            room: Room::default(),
            is_spent: false,
            news: 0,
            urgent_news: 0,
            warnings: Warnings::default(),
            must_commit: false,
            uncommitted_since: None,
            next_sweep: Time::default(),
            swept: Time::default(),
            deferred: Vec::new(),
            stories: Stories::default(),
            stories_size: 0,
            upkeep: Upkeep::default(),
            notes: Notes::default(),
            failed_recall: None,
            staying: BTreeMap::new(),
            setup,
            log,
            ledger,
        }
    }

    pub fn is_halted(&self) -> bool {
        self.ledger.rolled_back().is_some() || self.is_spent
    }

    /// Whether `peer` is a root, or has had business with this node that was not revoked.
    pub fn knows(&self, peer: &Identity) -> bool {
        let policy = self.ledger.policy();
        policy.trusts(peer, None) || (self.ledger.peer(peer).is_some() && !self.has_revoked(peer))
    }

    /// Whether this node has revoked `peer`, or the log cannot tell.
    pub fn has_revoked(&self, peer: &Identity) -> bool {
        self.ledger.policy().has_revoked(peer, &self.log).unwrap_or(true)
    }

    /// Appends an entry and applies it, so that the next decision sees it. Returns its number.
    pub fn record(&mut self, event: Event) -> u64 {
        self.record_entry(event).0
    }

    /// Like [`record`](Self::record), and returns the entry too.
    pub fn record_entry(&mut self, event: Event) -> (u64, Arc<Entry>) {
        let entry = Arc::new(Entry::new(self.now, event));
        // Losing these to a crash costs only a resend, or an `interrupted` for what was done.
        self.must_commit |=
            !matches!(entry.event(), Event::Receipted { .. } | Event::Finished { .. });
        self.ledger.apply(&entry);
        self.setup.meters.note(&entry);
        self.note_news(entry.event());
        self.note_names(entry.event());
        self.log.push(entry.clone());
        self.uncommitted_since.get_or_insert(self.pace);
        (self.ledger.size() - 1, entry)
    }

    #[inline]
    fn note_news(&mut self, event: &Event) {
        let is_urgent = match event {
            // Or two nodes that witness each other would never fall quiet.
            Event::Set { name, .. } if is_witness_register(name) => return,
            Event::Trusted { .. } | Event::Telling { .. } | Event::Restored { .. } => true,
            Event::Listed { removed, .. } => !removed.is_empty(),
            Event::Received(received) => revokes(received),
            _ => false,
        };
        self.news = self.ledger.size();
        if is_urgent {
            self.urgent_news = self.news;
        }
    }

    /// It shares a commit with the endings, so that nobody hears of one and finds its charge still there.
    pub fn refund(&mut self) -> Result {
        if let Some(refund) = self.ledger.decide_refund(&self.log)? {
            self.record(refund);
        }
        Ok(())
    }

    pub fn defer(&mut self, deferred: Deferred) {
        self.deferred.push(deferred);
    }

    /// Gives a handler back the room of a part that needs no more of it.
    #[inline]
    pub fn release(&mut self, signal: Arc<Signal>, units: u32) {
        if signal.is_mirrored() {
            self.defer(Deferred::Release(signal, units));
        } else {
            signal.release(units);
        }
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn take_deferred(&mut self) -> Vec<Deferred> {
        std::mem::take(&mut self.deferred)
    }

    /// Those that need not wait for a commit which has no room.
    pub fn take_impatient(&mut self) -> Vec<Deferred> {
        let is_impatient = |deferred: &mut Deferred| match deferred {
            Deferred::RespondAnyway(..)
            | Deferred::RespondUnlessFull(..)
            | Deferred::Tell(..)
            | Deferred::Head { .. } => true,
            Deferred::Watch { waiter, .. } | Deferred::Join { waiter, .. } => {
                waiter.until <= self.now
            }
            _ => false,
        };
        self.deferred.extract_if(.., is_impatient).collect()
    }

    pub fn require_commit(&mut self) {
        self.must_commit = true;
    }

    pub fn needs_commit(&self) -> bool {
        let is_due = self.uncommitted_since.is_some_and(|since| since + RIDE_ALONG <= self.pace);
        let is_owed = self.must_commit || self.room.gone().is_some();
        is_owed || is_due || self.ledger.has_effects() || self.has_deferred()
    }

    /// False if there is no room. All then stays as it was, for a later commit.
    pub fn commit(&mut self) -> Result<bool> {
        if let Some(error) = &self.failed_recall {
            return Err(error.clone());
        }
        self.record_notes();
        let start = (self.log.size() > self.log.durable_size()).then(Instant::now);
        if !self.commit_if_room()? {
            return Ok(false);
        }
        if let Some(start) = start {
            self.setup.meters.note_commit(start.elapsed());
        }
        self.must_commit = false;
        self.uncommitted_since = None;
        self.ledger.handle_durable(self.log.durable_size());
        Ok(true)
    }

    /// Moves `now` on, unless the clock has stepped. Then it returns the time that was expected, and
    /// [`step_clock`](Self::step_clock) must follow.
    pub fn read_clock(&mut self) -> Option<Time> {
        let reading = self.setup.clock.read();
        self.pace = self.setup.clock.pace(&reading);
        let last = std::mem::replace(&mut self.last_reading, reading);
        let expected = last.wall + reading.monotonic.saturating_sub(last.monotonic);
        if reading.wall.since(expected).max(expected.since(reading.wall)) > CLOCK_STEP {
            return Some(expected);
        }
        self.now = self.now.max(reading.wall);
        None
    }

    pub fn step_clock(&mut self, from: Time) {
        self.now = self.last_reading.wall;
        self.record(Event::ClockStepped { from });
        self.next_sweep = Time::default();
        self.swept = Time::default();
    }

    /// Asks for a sweep when `time` has come.
    #[inline]
    pub fn sweep_at(&mut self, time: Time) {
        if time < self.next_sweep {
            self.next_sweep = time.max(self.swept + SWEEP_INTERVAL);
        }
    }

    pub fn is_sweep_due(&self) -> bool {
        self.now >= self.next_sweep
    }

    /// Each part then asks anew for the next.
    pub fn begin_sweep(&mut self) {
        self.swept = self.now;
        self.next_sweep = Time::NEVER;
    }

    pub fn next_wake(&self) -> Time {
        self.next_sweep.min(self.upkeep.next_wake())
    }

    /// By [`pace`](Self::pace).
    pub fn next_commit(&self) -> Time {
        self.uncommitted_since.map_or(Time::NEVER, |since| since + RIDE_ALONG)
    }

    /// What has come of an envelope.
    pub fn story(&mut self, logged: &Logged) -> Result<&Story> {
        if self.stories_size != self.log.size() {
            self.stories_size = self.log.size();
            self.stories = Stories::default();
        }
        Ok(self.stories.get(&self.log, logged)?)
    }

    /// The envelope at `position`, if there is one and it is not archived. A caller may ask for any.
    pub fn kept(&self, position: Position) -> Result<Option<Logged>> {
        if !(self.log.archived()?..self.log.size()).contains(&position.entry()) {
            return Ok(None);
        }
        Ok(Logged::new(position, self.log.entry(position.entry())?))
    }

    /// The request that this node sent at `position`.
    pub fn sent_request(&self, position: Position) -> Result<Option<Logged>> {
        Ok(self.kept(position)?.filter(|logged| {
            matches!(logged.entry().event(), Event::Sent(_))
                && matches!(logged.message().envelope.kind, Kind::Request { .. })
        }))
    }
}
