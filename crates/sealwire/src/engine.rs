//! The one place where a node decides, commits and acts. It owns the ledger and the log, takes
//! commands and feeds channels, so a simulation can drive it with no thread or socket.

mod answering;
mod backlog;
pub mod command;
mod flows;
mod following;
mod links;
mod pace;
mod passing_on;
pub(crate) mod plan;
pub mod queue;
mod revoking;
mod sealing;
mod sending;
mod serving;
#[cfg(test)]
mod simulation;
mod strangers;
pub mod thread;
mod upkeep;
mod waiting;
mod watching;
mod witnesses;
pub(crate) mod witnessing;

use std::sync::Arc;
use std::time::Duration;

use sealwire_log::{Log, LogError, Storage};
use sealwire_proto::capability::PatternMap;
use sealwire_proto::ledger::{Effect, Ledger};
use sealwire_proto::limits::RULES;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Identity, Keypair, Time};
use tokio::sync::mpsc::UnboundedSender;

pub use crate::directory::birth::begin_log;
use crate::directory::birth::new_log_id;
use crate::directory::stamp::Stamp;
use crate::model::clock::{Clock, Reading};
use crate::model::config::Listing;
use crate::model::limits::{CLOCK_STEP, RIDE_ALONG, SWEEP_INTERVAL};
use crate::model::meters::Meters;
use crate::{Aliases, Config, Peer};
use answering::Answering;
use command::{Command, Job, Manner, SessionRequest};
use links::Links;
use passing_on::Askers;
use serving::Serving;
use upkeep::Upkeep;
use waiting::Waiting;
pub use waiting::buffer_cost;
use witnesses::Witnesses;
pub use witnessing::Witnessing;

pub type Result<T = ()> = std::result::Result<T, LogError>;

/// What a writer needs to start, and to start again after its log has failed.
#[derive(Clone)]
pub struct Setup {
    pub key: Keypair,
    pub storage: Storage,
    pub clock: Clock,
    pub meters: Arc<Meters>,
    /// `None` for a node that only calls, and leaves received requests to a later start.
    pub service: Option<Service>,
    pub sessions: UnboundedSender<SessionRequest>,
    /// Revocations to pass on, once someone has searched the log for where to. See [`Writer::tell_of`].
    pub forwards: UnboundedSender<Revoked>,
    /// Kept here, so that a shutdown outlasts the writer that it began with.
    pub is_draining: bool,
    pub stamp: Option<Stamp>,
    pub witnesses: Vec<Peer>,
    pub witnessing: Witnessing,
    /// Each starts its jobs in order. A task keeps to one.
    /// Tasks are spread over all but the last, which takes the jobs of inline handlers.
    pub dispatchers: Vec<UnboundedSender<Vec<Job>>>,
}

#[derive(Clone)]
pub struct Service {
    pub handlers: PatternMap<Manner>,
    pub handlers_at_once: usize,
    pub handlers_per_task: usize,
}

/// Runs once all that came before it is durable and has had its effects.
type AfterCommit = Box<dyn FnOnce(&mut Writer) -> Result + Send>;

pub struct Writer {
    setup: Setup,
    log: Log,
    ledger: Ledger,
    /// Never runs backwards, except at a logged step.
    now: Time,
    last_reading: Reading,
    /// Whether an entry with no effects needs a commit all the same.
    must_commit: bool,
    is_spent: bool,
    /// Callers and handlers that the last commits woke, and that may be about to send something.
    woken: usize,
    uncommitted_since: Option<Time>,
    next_sweep: Time,
    swept: Time,
    after_commit: Vec<AfterCommit>,
    links: Links,
    waiting: Waiting,
    serving: Serving,
    answering: Answering,
    askers: Askers,
    upkeep: Upkeep,
    witnesses: Witnesses,
}

/// Gives a new id to a restored log that has no writer yet.
pub fn recover_log(log: &mut Log, ledger: &mut Ledger, keeps_grants: bool, now: Time) -> Result {
    for event in recovery(ledger.identity(), true, keeps_grants, now) {
        let entry = Arc::new(Entry::new(now, event));
        ledger.replay(&entry);
        log.push(entry);
    }
    // A crash before the mark is cleared only means one more new id.
    log.commit(ledger)?;
    if log.is_backup() {
        log.clear_backup_mark()?;
    }
    Ok(())
}

fn recovery(identity: Identity, is_new_restore: bool, keeps_grants: bool, now: Time) -> Vec<Event> {
    let mut events = vec![Event::Born { identity, log: new_log_id(now), with_key: false }];
    if is_new_restore {
        events.push(Event::Restored { keeps_grants: false });
    }
    if keeps_grants {
        events.push(Event::Restored { keeps_grants: true });
    }
    events
}

impl Writer {
    /// With no `config`, trust and addresses stay as the log has them.
    pub fn start(setup: Setup, log: Log, ledger: Ledger, config: Option<&Config>) -> Result<Self> {
        let reading = setup.clock.read();
        let mut writer = Self {
            links: Links::new(&ledger),
            waiting: Waiting::default(),
            serving: Serving::default(),
            answering: Answering::new(reading.wall),
            askers: Askers::default(),
            upkeep: Upkeep::default(),
            witnesses: Witnesses::default(),
            now: ledger.time(),
            last_reading: Reading { wall: ledger.time(), ..reading },
            must_commit: false,
            is_spent: false,
            woken: 0,
            uncommitted_since: None,
            next_sweep: Time::default(),
            swept: Time::default(),
            after_commit: Vec::new(),
            setup,
            log,
            ledger,
        };
        // The time that the node was down counts as a step: its clock did not run through it.
        writer.read_clock();
        writer.inspect_log()?;
        if writer.ledger.policy().rules() < RULES {
            writer.record(Event::Rules { version: RULES });
        }
        writer.resume_passing_on();
        if let Some(service) = &writer.setup.service {
            writer.record(Event::Started { handlers: service.handlers.patterns() });
        }
        match config {
            // One that only calls may be a command beside a program that has roots of its own.
            Some(config) if writer.setup.service.is_none() => writer.address_all(&config.peers),
            Some(config) => writer.configure(config)?,
            None => {}
        }
        writer.start_witnesses();
        writer.sweep()?;
        if writer.setup.service.is_some() && !writer.is_halted() {
            writer.schedule_from(0)?;
            writer.resume_links()?;
        }
        writer.must_commit = true;
        writer.flush()?;
        writer.keep_head()?;
        Ok(writer)
    }

    pub fn configure(&mut self, config: &Config) -> Result {
        self.address_all(&config.peers);
        self.upkeep.drop_alarm();
        self.set_roots(config.trust.clone())
    }

    /// Logs what the settings file gives and has lost, if that is news.
    pub fn log_listing(&mut self, Listing { roots, removed }: Listing) {
        if roots != self.ledger.listed_roots() || !removed.is_empty() {
            self.record(Event::Listed { roots, removed });
            self.must_commit = true;
        }
    }

    fn address_all(&mut self, peers: &Aliases) {
        self.setup.witnessing.named = peers.iter().map(|(_, peer)| peer.identity()).collect();
        peers.iter().for_each(|(_, peer)| self.address(peer.identity(), peer.addresses()));
    }

    /// Begins a new log id. The writer then starts afresh, since all that it had in hand is void.
    pub fn recover(&mut self, keeps_grants: bool) -> Result {
        self.seal_all();
        self.refund()?;
        self.halt();
        // A node that runs on was not restored again, so keeping grants amends the last restore.
        let is_new_restore = !keeps_grants || self.ledger.rolled_back().is_some();
        for event in recovery(self.ledger.identity(), is_new_restore, keeps_grants, self.now) {
            self.record(event);
        }
        self.is_spent = true;
        Ok(())
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn is_halted(&self) -> bool {
        self.ledger.rolled_back().is_some() || self.is_spent
    }

    fn is_serving(&self) -> bool {
        self.setup.service.is_some()
            && !self.is_halted()
            && self.witnesses.awaited().next().is_none()
    }

    /// Handles all that is waiting, and commits once. After an error the writer must be dropped.
    pub fn turn(&mut self, commands: impl IntoIterator<Item = Command>) -> Result {
        self.log.check_writer()?;
        self.read_clock();
        if self.now >= self.next_sweep {
            self.sweep()?;
        }
        for command in commands {
            self.handle(command)?;
        }
        if self.setup.service.is_none() {
            self.uninformed_witnesses().into_iter().for_each(|witness| self.pin(witness));
        }
        self.flush()?;
        self.keep_up_witnesses()?;
        self.keep_up()
    }

    /// How long the writer may sleep if no command comes.
    pub fn patience(&self) -> Option<Duration> {
        let commit = self.uncommitted_since.map_or(Time::NEVER, |since| since + RIDE_ALONG);
        let wake = commit.min(self.next_sweep).min(self.upkeep.next_wake());
        let wake = wake.min(self.links.held_until).min(self.witnesses.next_wake());
        (wake != Time::NEVER).then(|| wake.since(self.setup.clock.now()))
    }

    fn handle(&mut self, command: Command) -> Result {
        match command {
            Command::Submit(peer, outgoing) => self.submit(&peer, outgoing),
            Command::Emit(emitted) => self.emit(emitted),
            Command::Arrival(arrived) => self.receive(arrived),
            Command::Hello(hello) => self.greet(*hello),
            Command::Goodbye(session) => Ok(self.answering.end_session(session)),
            Command::Link(peer, session, news) => self.hear(peer, session, news),
            Command::Connected(peer) => self.note_connection(peer),
            Command::Run(run) => run(self),
        }
    }

    /// Appends an entry and applies it, so that the next decision sees it. Returns its number.
    pub fn record(&mut self, event: Event) -> u64 {
        let entry = Arc::new(Entry::new(self.now, event));
        // Losing these to a crash costs only a resend, or an `interrupted` for what was done.
        self.must_commit |=
            !matches!(entry.event(), Event::Receipted { .. } | Event::Finished { .. });
        self.ledger.apply(&entry);
        self.setup.meters.note(&entry);
        self.note_news(entry.event());
        self.log.push(entry);
        self.uncommitted_since.get_or_insert(self.now);
        self.ledger.size() - 1
    }

    pub fn after_commit(&mut self, run: impl FnOnce(&mut Self) -> Result + Send + 'static) {
        self.after_commit.push(Box::new(run));
    }

    pub fn flush(&mut self) -> Result {
        loop {
            self.claim()?;
            self.seal_due();
            self.answer_joined()?;
            self.refund()?;
            let is_due = self.uncommitted_since.is_some_and(|since| since + RIDE_ALONG <= self.now);
            if !(self.must_commit
                || is_due
                || self.ledger.has_effects()
                || !self.after_commit.is_empty())
            {
                self.update_gates();
                self.answer_askers();
                return Ok(());
            }
            // A crash before this returns is harmless: nothing has left, and no handler has started.
            self.timed_commit()?;
            (self.must_commit, self.uncommitted_since) = (false, None);
            self.ledger.handle_durable(self.log.durable_size());
            self.tell_logged();
            while let Some(effect) = self.ledger.poll_effect() {
                self.act(effect)?;
            }
            // Signing a head takes longer than all the above, so those who wait go first.
            self.send_receipts()?;
            if !self.ledger.has_effects() {
                for run in std::mem::take(&mut self.after_commit) {
                    run(self)?;
                }
            }
        }
    }

    /// It shares a commit with the endings, so that nobody hears of one and finds its charge still there.
    fn refund(&mut self) -> Result {
        if let Some(refund) = self.ledger.decide_refund(&self.log)? {
            self.record(refund);
        }
        Ok(())
    }

    fn act(&mut self, effect: Effect) -> Result {
        self.woken += match &effect {
            Effect::Run(requests) => requests.len(),
            Effect::Tell(..) => 1,
            _ => 0,
        };
        match effect {
            Effect::Answer(number, entry) => Ok(self.answer(number, &entry)),
            Effect::Transmit(number, entry) => Ok(self.transmit(number, entry)),
            Effect::Resend(peer) => Ok(self.resend(&peer)),
            Effect::Run(requests) => Ok(self.run(&requests)),
            Effect::Rerun(request) => Ok(self.run(&[request])),
            Effect::Control(request, control) => self.control(request, control),
            Effect::Tell(position, news) => self.tell(position, news),
        }
    }

    fn read_clock(&mut self) {
        let (last, reading) = (self.last_reading, self.setup.clock.read());
        let expected = last.wall + reading.monotonic.saturating_sub(last.monotonic);
        self.last_reading = reading;
        if reading.wall.since(expected).max(expected.since(reading.wall)) > CLOCK_STEP {
            // Held requests are due by the old clock, which may now be hours ahead.
            self.seal_all();
            self.now = reading.wall;
            self.record(Event::ClockStepped { from: expected });
            (self.next_sweep, self.swept) = Default::default();
        }
        self.now = self.now.max(reading.wall);
    }

    /// Asks for a sweep when `time` has come.
    #[inline]
    fn sweep_at(&mut self, time: Time) {
        if time < self.next_sweep {
            self.next_sweep = time.max(self.swept + SWEEP_INTERVAL);
        }
    }

    /// Ends what is past its deadline. One scan at the earliest deadline is far cheaper than a timer
    /// for each message, nearly all of which would be cancelled.
    fn sweep(&mut self) -> Result {
        (self.swept, self.next_sweep) = (self.now, Time::NEVER);
        // Waiters first: those whose bursts are about to be given up stay to hear it.
        self.sweep_waiters();
        self.sweep_outbox()?;
        self.sweep_links()?;
        self.sweep_requests()?;
        self.sweep_tellings();
        self.sweep_strangers()
    }

    /// Stops the handlers, whose requests are `interrupted` at the next start, and closes the log.
    pub fn close(mut self) -> Result {
        self.serving.abandon();
        self.summarize_strangers();
        for witness in self.uninformed_witnesses() {
            tracing::warn!(
                %witness,
                "this witness lacks the last revocation or change of trust until this node next serves"
            );
        }
        // What was held for a receipt leaves at the next start.
        self.seal_all();
        self.refund()?;
        self.log.commit(&self.ledger)?;
        self.keep_head()?;
        self.log.close(&self.ledger)
    }
}
