//! From an admitted request to its running handler: queues, slots and claims.
//!
//! A request is `Queued`, or `Joined` to the one whose key it repeats. It is `Running` from its claim
//! on, though its handler begins only once the claim is durable, and until then the claim can be taken
//! back. Its slot is in one of the service's members, which `placing` chooses. It leaves when it is given its ending. Its slot is free once its handler's code has returned.

mod asks;
mod backlog;
mod claims;
mod ending;
mod handover;
mod joined;
mod placing;
mod rerun;
mod roster;
mod turns;
mod window;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use sealwire_proto::endings::Place;
use sealwire_proto::ledger::Progress;
use sealwire_proto::member::MemberId;
use sealwire_proto::record::{Copies, Logged};
use sealwire_proto::{Ending, Identity, Outcome, Position, StopCause, TaskId, Time};

use super::Setup;
use super::core::Core;
use super::job::{HandlerOptions, Job, Signal};
use super::link::Down;
use super::outgoing::Outgoing;
use super::output::Responder;
use super::warnings::Warning;
use crate::model::limits::{LINK_FRAME_BYTES, Load, TASK_BACKLOG};
use backlog::Backlog;
pub use handover::Holding;
pub use rerun::may_run_again;
use roster::{OWN, Roster};
pub use roster::{Slots, Standing};
use turns::Turns;

#[derive(Default)]
pub struct Scheduler {
    active: HashMap<Position, Active>,
    tasks: HashMap<TaskId, TaskLoad>,
    /// Tasks that may have a request to start, in turn.
    ready: VecDeque<TaskId>,
    /// Tasks that wait for more slots than those kept for others.
    crowded: BTreeSet<TaskId>,
    /// Tasks whose last claim must begin before another member gets the next.
    ordered: BTreeSet<TaskId>,
    roster: Roster,
    /// Of the claims of all members, while there are several and any has some.
    next_review: Option<Time>,
    /// Queued requests that a handler somewhere is waiting for, and that may borrow a slot.
    callbacks: VecDeque<Position>,
    borrowed: usize,
    /// Requests that members keep until they hear that the log no longer has them as theirs.
    unsettled: Vec<(MemberId, Position)>,
    /// Handlers whose code still runs, though their requests have ended.
    outlived: Vec<(Position, TaskId, Run)>,
    /// Requests that repeat a key, by the request that they joined.
    joined: BTreeMap<Position, Vec<Position>>,
    /// For each of those whose copy has begun, the entry from which it goes on.
    copied: HashMap<Position, u64>,
    finished: Vec<(Position, Ending)>,
    /// The same, as their senders are to be told.
    untold: Vec<(Identity, Place, Ending)>,
    peers: HashMap<Identity, Backlog>,
    total: Backlog,
    events: VecDeque<SchedulerEvent>,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum SchedulerEvent {
    Reply(Identity, Outgoing),
    /// The peer is to hold back the task's requests.
    Pause(Identity, TaskId),
    Resume(Identity, TaskId),
    /// The handlers of these requests were told to stop.
    Stopping(BTreeSet<Position>, StopCause),
    /// One of those has ended.
    Stopped(Position),
    /// The log's last entry ends these requests, whose senders want no reply.
    Finished(Vec<(Identity, Place, Ending)>),
}

/// An open request that has not been given its ending yet.
struct Active {
    request: Logged,
    options: HandlerOptions,
    /// Those who serve it, unless nobody does.
    pool: Option<usize>,
    state: State,
    /// Whether its handler may have run before, so that no ending can free its key.
    may_have_run: bool,
    /// Replies so far, and how many of them an earlier run has sent already.
    parts: u64,
    parts_sent_before: u64,
    /// The operator who asked for it to run again. The ledger does not have it as open.
    rerun: Option<Responder>,
}

enum State {
    Queued,
    Joined,
    /// It waits for a person.
    Asking,
    Running(Run),
}

struct Run {
    signal: Arc<Signal>,
    /// Its member's place in the roster.
    worker: usize,
    seat: Seat,
    /// Whether its task's other serial handlers wait for it.
    has_turn: bool,
    /// Why it was told to stop, and when.
    stopped: Option<(StopCause, Time)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Seat {
    Own,
    Borrowed,
}

#[derive(Default)]
struct TaskLoad {
    /// It may still name requests that have ended or borrowed a slot.
    queue: VecDeque<Position>,
    is_ready: bool,
    running: usize,
    /// Those of them that are in this process.
    running_here: usize,
    runs_serial: bool,
    turns: Turns,
    backlog: Backlog,
    /// Reruns and outlived handlers, which are in no backlog.
    others: usize,
    paused: Vec<Identity>,
}

impl Active {
    #[inline]
    fn task(&self) -> TaskId {
        self.request.message().scope.task
    }

    /// Whether it must end as `interrupted`, since its handler is not to run twice.
    #[inline]
    fn cannot_run_again(&self) -> bool {
        self.may_have_run && !self.options.idempotent && self.rerun.is_none()
    }

    fn take_run(&mut self) -> Option<Run> {
        match std::mem::replace(&mut self.state, State::Queued) {
            State::Running(run) => Some(run),
            state => {
                self.state = state;
                None
            }
        }
    }

    /// Whether a handler somewhere may be waiting for it.
    fn may_borrow(&self) -> bool {
        let envelope = self.request.message().envelope;
        envelope.wants_reply() && envelope.extras().cause.is_some()
    }
}

impl Scheduler {
    pub fn new(setup: &Setup) -> Self {
        Self { roster: Roster::new(setup), ..Self::default() }
    }

    /// Whether a request has a handler in this process that has yet to end it.
    pub fn has_handlers(&self) -> bool {
        let own = &self.roster[OWN];
        let outlived = self.outlived.iter().filter(|(.., run)| run.worker == OWN).count();
        own.running + own.borrowed > outlived
    }

    pub fn outlived(&self) -> usize {
        self.outlived.len()
    }

    pub fn load(&self) -> Load {
        self.total.load()
    }

    pub fn peer_load(&self, peer: &Identity) -> Load {
        self.peers.get(peer).map(Backlog::load).unwrap_or_default()
    }

    pub fn paused_tasks(&self, peer: Identity) -> impl Iterator<Item = TaskId> {
        self.tasks
            .iter()
            .filter(move |(_, load)| load.paused.contains(&peer))
            .map(|(task, _)| *task)
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<SchedulerEvent> {
        self.events.pop_front()
    }

    /// Stops this process's handlers and forgets all, as a crash would.
    pub fn abandon(&mut self, setup: &Setup) {
        let abandoned = std::mem::replace(self, Self::new(setup));
        for active in abandoned.active.into_values() {
            if let State::Running(run) = active.state
                && run.worker == OWN
            {
                run.signal.withdraw();
                run.signal.stop();
            }
        }
    }

    fn load_of(&mut self, task: &TaskId) -> &mut TaskLoad {
        self.tasks.get_mut(task).expect("a task is kept while it has anything")
    }

    fn make_ready(&mut self, task: TaskId) {
        let load =
            self.tasks.get_mut(&task).filter(|load| !load.is_ready && !load.queue.is_empty());
        if let Some(load) = load {
            load.is_ready = true;
            self.ready.push_back(task);
        }
    }

    /// Takes up the open requests of entries from `first_entry` on.
    pub fn schedule_from(&mut self, core: &mut Core, first_entry: u64) {
        if !core.setup.serves {
            return;
        }
        self.review_routes(core);
        let mut held = Vec::new();
        let mut cancelled = Vec::new();
        let mut interrupted = Vec::new();
        let mut asks = Vec::new();
        let mut first_deadline = Time::NEVER;
        for (position, message, open) in core.ledger.open_requests(first_entry) {
            let task = message.scope.task;
            let sender = message.burst.route.sender;
            let route = self.roster.route(&message.scope.capability);
            let mut active = Active {
                request: core.ledger.logged_request(position).expect("it is open"),
                options: route.map(|(_, options)| options).unwrap_or_default(),
                pool: route.map(|(pool, _)| pool),
                state: State::Queued,
                may_have_run: open.progress != Progress::Queued,
                parts: 0,
                parts_sent_before: open.parts,
                rerun: None,
            };
            let load = self.tasks.entry(task).or_default();
            match (open.progress, route) {
                (Progress::Joined(first), _) => {
                    self.joined.entry(first).or_default().push(position);
                    active.state = State::Joined;
                }
                (Progress::Assigned { member, was_orphaned }, _) => {
                    active.may_have_run = was_orphaned;
                    held.push((position, member));
                    cancelled.extend(open.is_cancelled.then_some(position));
                }
                _ if open.is_cancelled => cancelled.push(position),
                _ if message.scope.capability.is_ask() => {
                    active.state = State::Asking;
                    asks.push(position);
                }
                // It waits for a process that has its handler.
                (_, None) if core.setup.is_retiring => {}
                (_, None) => core.warnings.note(Warning::NoHandler, position, 1),
                _ if active.cannot_run_again() => interrupted.push(position),
                _ => {
                    load.queue.push_back(position);
                    if active.may_borrow() {
                        self.callbacks.push_back(position);
                    }
                }
            }
            let bytes = message.burst.size();
            load.backlog.add(position, bytes);
            if load.backlog.load().reaches(TASK_BACKLOG) && !load.paused.contains(&sender) {
                load.paused.push(sender);
                self.events.push_back(SchedulerEvent::Pause(sender, task));
            }
            if !std::mem::replace(&mut load.is_ready, true) {
                self.ready.push_back(task);
            }
            self.peers.entry(sender).or_default().add(position, bytes);
            self.total.add(position, bytes);
            first_deadline = first_deadline.min(message.envelope.deadline);
            self.active.insert(position, active);
        }
        core.sweep_at(first_deadline);
        held.into_iter().for_each(|(request, member)| self.seat_held(core, request, member));
        interrupted.into_iter().for_each(|request| self.interrupt(core, request));
        asks.into_iter().for_each(|request| self.screen_ask(core, request));
        self.stop_all(core, cancelled, StopCause::Cancel);
    }

    fn interrupt(&mut self, core: &mut Core, request: Position) {
        core.warnings.note(Warning::Interrupted, request, 1);
        self.end(core, request, Outcome::Interrupted.into(), None);
    }

    /// Gives back all that a request held, except a slot in which its handler's code still runs.
    fn retire(&mut self, request: Position) -> Option<Active> {
        let mut active = self.active.remove(&request)?;
        let message = active.request.message();
        let task = message.scope.task;
        let sender = message.burst.route.sender;
        if let Some(run) = active.take_run() {
            run.signal.withdraw();
            let worker = &mut self.roster[run.worker];
            (worker.handled, worker.sluggish_until) = (worker.handled + 1, Time::default());
            if run.worker != OWN {
                self.unseat_linked(request, &run);
                self.unsettled.push((self.roster[run.worker].name.id, request));
            }
            if run.signal.outlives_request() {
                self.load_of(&task).others += 1;
                self.outlived.push((request, task, run));
            } else {
                self.end_run(request, task, &run);
            }
        }
        let load = self.tasks.get_mut(&task).expect("an active request has its task");
        if active.rerun.is_some() {
            load.others -= 1;
        } else {
            load.backlog.remove(request);
            self.peers.entry(sender).or_default().remove(request);
            self.total.remove(request);
        }
        if !load.paused.is_empty() && !load.backlog.load().reaches(TASK_BACKLOG.half()) {
            self.events
                .extend(load.paused.drain(..).map(|peer| SchedulerEvent::Resume(peer, task)));
        }
        if load.is_empty() {
            self.tasks.remove(&task);
        } else if !load.is_ready {
            self.make_ready(task);
        }
        Some(active)
    }

    fn end_run(&mut self, request: Position, task: TaskId, run: &Run) {
        if run.stopped.is_some() {
            self.events.push_back(SchedulerEvent::Stopped(request));
        }
        self.free_slot(task, run);
    }

    fn free_slot(&mut self, task: TaskId, run: &Run) {
        let load = self.tasks.get_mut(&task).expect("a task is kept while it has anything");
        load.runs_serial &= !run.has_turn;
        let worker = &mut self.roster[run.worker];
        if run.seat == Seat::Borrowed {
            worker.borrowed -= 1;
            self.borrowed -= 1;
            return;
        }
        load.running -= 1;
        worker.running -= 1;
        if run.worker == OWN {
            load.running_here -= 1;
        } else {
            worker.leave_task(task);
        }
        self.roster.has_freed = true;
    }

    fn free_outlived(&mut self) {
        let has_returned = |(_, _, run): &mut (_, _, Run)| !run.signal.outlives_request();
        let returned: Vec<_> = self.outlived.extract_if(.., has_returned).collect();
        for (request, task, run) in returned {
            self.end_run(request, task, &run);
            let load = self.load_of(&task);
            load.others -= 1;
            if load.is_empty() {
                self.tasks.remove(&task);
            }
            self.make_ready(task);
        }
    }

    /// Hands requests with durable claims to their dispatchers, or sends them to their members.
    pub fn run(&self, core: &Core, requests: &[Position]) {
        let dispatchers = &core.setup.dispatchers;
        let mut batches: Vec<Vec<Job>> = Vec::new();
        let mut linked = Vec::new();
        for active in requests.iter().filter_map(|request| self.active.get(request)) {
            let State::Running(run) = &active.state else { continue };
            if run.worker == OWN {
                batches.resize_with(dispatchers.len(), Vec::new);
                let job = Job { request: active.request.clone(), signal: run.signal.clone() };
                batches[active.options.dispatcher(&active.task(), dispatchers.len())].push(job);
            } else if run.signal.mark_sent() {
                linked.push((&active.request, run));
            }
        }
        for (dispatcher, batch) in
            dispatchers.iter().zip(batches).filter(|(_, batch)| !batch.is_empty())
        {
            drop(dispatcher.send(batch));
        }
        let mut bytes = 0;
        let go_together = |(request, run): &(&Logged, &Run), (_, next): &(&Logged, &Run)| {
            bytes += request.message().size();
            let goes_on = run.worker == next.worker && bytes < LINK_FRAME_BYTES;
            bytes *= usize::from(goes_on);
            goes_on
        };
        for jobs in linked.chunk_by(go_together) {
            let renewal = |(request, run): &(&Logged, &Run)| {
                Some((request.position(), run.signal.renewal.lock().clone()?))
            };
            let requests = Copies(jobs.iter().map(|(request, _)| (*request).clone()).collect());
            let renewals = jobs.iter().filter_map(renewal).collect();
            let outlet = &self.roster[jobs[0].1.worker].outlet;
            let number = outlet.number_jobs();
            jobs.iter().for_each(|(_, run)| run.signal.note_jobs(number));
            outlet.push(Down::Jobs { requests, renewals });
        }
    }
}

impl TaskLoad {
    fn is_empty(&self) -> bool {
        self.backlog.load().count + self.others == 0
    }
}
