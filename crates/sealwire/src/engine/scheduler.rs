//! From an admitted request to its running handler: queues, slots and claims.
//!
//! A request is `Queued`, or `Joined` to the one whose key it repeats. It is `Running` from its claim
//! on, though its handler starts only once the claim is durable. It leaves when it is given its ending.

mod backlog;
mod ending;
mod joined;
mod rerun;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use sealwire_proto::history::History;
use sealwire_proto::ledger::Progress;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Ending, Identity, Position, TaskId};

use super::Result;
use super::core::Core;
use super::job::{HandlerOptions, Job, Signal};
use super::outgoing::Outgoing;
use crate::model::limits::{Load, TASK_BACKLOG};
use backlog::Backlog;

#[derive(Default)]
pub struct Scheduler {
    active: HashMap<Position, Active>,
    tasks: HashMap<TaskId, TaskLoad>,
    /// Tasks that may have a request to start, in turn.
    ready: VecDeque<TaskId>,
    /// Queued requests that a handler somewhere is waiting for, and that may borrow a slot.
    callbacks: VecDeque<Position>,
    running: usize,
    borrowed: usize,
    /// Requests that repeat a key, by the request that they joined.
    joined: BTreeMap<Position, Vec<Position>>,
    /// For each of those whose copy has begun, the entry from which it goes on.
    copied: HashMap<Position, u64>,
    finished: Vec<(Position, Ending)>,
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
    Stopping(BTreeSet<Position>),
    /// One of those has ended.
    Stopped(Position),
}

/// An open request that has not been given its ending yet.
struct Active {
    request: Logged,
    options: HandlerOptions,
    state: State,
    /// Whether its handler may have run before, so that no ending can free its key.
    may_have_run: bool,
    /// Replies so far, and how many of them an earlier run has sent already.
    parts: u64,
    parts_sent_before: u64,
}

enum State {
    Queued,
    Joined,
    Running(Arc<Signal>, Seat),
}

#[derive(Clone, Copy, PartialEq)]
enum Seat {
    Own,
    Borrowed,
    /// An operator's rerun, which is outside all queues and counts, and has no caller.
    Rerun,
}

#[derive(Default)]
struct TaskLoad {
    /// It may still name requests that have ended or borrowed a slot.
    queue: VecDeque<Position>,
    is_ready: bool,
    running: usize,
    runs_serial: bool,
    backlog: Backlog,
    paused: Vec<Identity>,
}

impl Scheduler {
    pub fn running(&self) -> usize {
        self.running + self.borrowed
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

    /// Stops all handlers and forgets them, as a crash would.
    pub fn abandon(&mut self) {
        for active in std::mem::take(self).active.into_values() {
            if let State::Running(signal, _) = active.state {
                signal.stop();
            }
        }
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
    pub fn schedule_from(&mut self, core: &mut Core, first_entry: u64) -> Result {
        let Some(service) = &core.setup.service else { return Ok(()) };
        let mut unrunnable = Vec::new();
        let mut first_deadline = sealwire_proto::Time::NEVER;
        for (position, message, open) in core.ledger.open_requests(first_entry) {
            let request = core.ledger.logged_request(position).expect("it is open");
            let task = message.scope.task;
            let sender = message.burst.route.sender;
            let options = service.handlers.get(&message.scope.capability).copied();
            let may_have_run = open.progress != Progress::Queued;
            let load = self.tasks.entry(task).or_default();
            let state = match open.progress {
                Progress::Joined(first) => {
                    self.joined.entry(first).or_default().push(position);
                    State::Joined
                }
                _ if open.is_cancelled
                    || options.is_none_or(|options| may_have_run && !options.idempotent) =>
                {
                    unrunnable.push(position);
                    State::Queued
                }
                _ => {
                    load.queue.push_back(position);
                    if message.envelope.wants_reply() && message.envelope.extras().cause.is_some() {
                        self.callbacks.push_back(position);
                    }
                    State::Queued
                }
            };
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
            let options = options.unwrap_or_default();
            let active = Active {
                request,
                options,
                state,
                may_have_run,
                parts: 0,
                parts_sent_before: open.parts,
            };
            self.active.insert(position, active);
        }
        core.sweep_at(first_deadline);
        unrunnable.into_iter().try_for_each(|request| self.stop(core, request))
    }

    /// Claims what there are slots for, in the commit that admitted it if it has only just come.
    pub fn claim(&mut self, core: &mut Core) -> Result {
        let Some(service) = &core.setup.service else {
            return Ok(());
        };
        let at_once = service.handlers_at_once;
        let per_task = service.handlers_per_task;
        let mut requests = Vec::new();
        while !core.setup.is_draining && self.running < at_once {
            let Some(task) = self.ready.pop_front() else { break };
            // A fair share, so that tasks take turns when slots are short.
            let share = ((at_once - self.running) / (self.ready.len() + 1)).max(1);
            let mut taken = 0;
            while taken < share
                && let Some(request) = self.next_in_task(&task, per_task)
            {
                self.try_claim(core, request, Seat::Own, &mut requests)?;
                taken += 1;
            }
            if let Some(load) = self.tasks.get_mut(&task) {
                load.is_ready = false;
            }
            if taken == share {
                self.make_ready(task);
            }
        }
        self.claim_callbacks(core, &mut requests)?;
        if !requests.is_empty() {
            core.record(Event::Claimed { requests });
        }
        Ok(())
    }

    fn next_in_task(&mut self, task: &TaskId, per_task: usize) -> Option<Position> {
        let load = self.tasks.get_mut(task).filter(|load| load.running < per_task)?;
        loop {
            match self.active.get(load.queue.front()?) {
                Some(Active { state: State::Queued, options, .. }) => {
                    return load.queue.pop_front_if(|_| !(options.serial && load.runs_serial));
                }
                _ => load.queue.pop_front(),
            };
        }
    }

    /// A handler that waits for an onward call lends its slot to a request that may be part of the
    /// answer (A calls B, which calls A). Without that, a full node would wait for itself.
    fn claim_callbacks(&mut self, core: &mut Core, claimed: &mut Vec<Position>) -> Result {
        let active = &self.active;
        let is_queued = |request: &Position| {
            active.get(request).is_some_and(|a| matches!(a.state, State::Queued))
        };
        self.callbacks.retain(is_queued);
        if self.callbacks.is_empty() || core.ledger.onward_calls() <= self.borrowed {
            return Ok(());
        }
        // How many requests of each task are waited for, and whether a serial handler is waiting.
        let mut lenders: HashMap<TaskId, (usize, bool)> = HashMap::default();
        for (_, call) in core.ledger.calls() {
            if let Some(lender) = call.cause.and_then(|cause| active.get(&cause)) {
                let (count, is_serial) = lenders.entry(call.scope.task).or_default();
                *count += 1;
                *is_serial |= lender.options.serial;
            }
        }
        for request in self.callbacks.clone() {
            let Some(active) = self.active.get(&request) else { continue };
            let message = active.request.message();
            let answers_us =
                message.envelope.extras().cause.and_then(|cause| core.ledger.call(&cause));
            let task = answers_us.map_or(message.scope.task, |call| call.scope.task);
            let Some((count @ 1.., is_serial)) = lenders.get_mut(&task) else { continue };
            // A serial handler overlaps another of its task only if that one is waiting for it.
            let runs_serial = self.tasks.get(&message.scope.task).is_some_and(|l| l.runs_serial);
            let must_wait =
                active.options.serial && runs_serial && !(*is_serial && answers_us.is_some());
            if !must_wait && self.borrowed < core.ledger.onward_calls() {
                *count -= 1;
                self.try_claim(core, request, Seat::Borrowed, claimed)?;
            }
        }
        Ok(())
    }

    /// Every claim checks trust, revocation, expiry and the deadline again.
    fn try_claim(
        &mut self,
        core: &mut Core,
        request: Position,
        seat: Seat,
        claimed: &mut Vec<Position>,
    ) -> Result {
        let Some((message, open)) = core.ledger.open_request(request) else { return Ok(()) };
        if open.is_cancelled
            || core.ledger.policy().check_claim(message, core.now, &core.log)?.is_err()
        {
            return self.stop(core, request);
        }
        let renewal = open.renewal.map(|renewal| core.log.logged(renewal)).transpose()?;

        let (Some(active), Some(load)) =
            (self.active.get_mut(&request), self.tasks.get_mut(&message.scope.task))
        else {
            return Ok(());
        };
        active.state = State::Running(Arc::new(Signal::new(renewal)), seat);
        if active.options.serial && !load.runs_serial {
            load.runs_serial = true;
        } else {
            // It runs beside the one that holds the task's turn, and must not end that turn.
            active.options.serial = false;
        }
        if seat == Seat::Own {
            self.running += 1;
            load.running += 1;
        } else {
            self.borrowed += 1;
        }
        claimed.push(request);
        Ok(())
    }

    /// Gives back all that a request held.
    fn retire(&mut self, request: Position) -> Option<Active> {
        let active = self.active.remove(&request)?;
        if matches!(&active.state, State::Running(signal, _) if signal.is_stopped()) {
            self.events.push_back(SchedulerEvent::Stopped(request));
        }
        let seat = if let State::Running(_, seat) = active.state { Some(seat) } else { None };
        if seat == Some(Seat::Rerun) {
            return Some(active);
        }
        let message = active.request.message();
        let task = message.scope.task;
        let sender = message.burst.route.sender;
        let load = self.tasks.get_mut(&task).expect("an active request has its task");
        match seat {
            Some(Seat::Own) => {
                self.running -= 1;
                load.running -= 1;
            }
            Some(_) => self.borrowed -= 1,
            None => {}
        }
        load.runs_serial &= !(seat.is_some() && active.options.serial);
        load.backlog.remove(request);
        if !load.paused.is_empty() && !load.backlog.load().reaches(TASK_BACKLOG.half()) {
            self.events
                .extend(load.paused.drain(..).map(|peer| SchedulerEvent::Resume(peer, task)));
        }
        if load.backlog.load().count == 0 {
            self.tasks.remove(&task);
        } else if !load.is_ready {
            self.make_ready(task);
        }
        self.peers.entry(sender).or_default().remove(request);
        self.total.remove(request);
        Some(active)
    }

    /// Hands requests with durable claims to their dispatchers.
    pub fn run(&self, core: &Core, requests: &[Position]) {
        let dispatchers = &core.setup.dispatchers;
        let mut batches: Vec<Vec<Job>> = dispatchers.iter().map(|_| Vec::new()).collect();
        for active in requests.iter().filter_map(|request| self.active.get(request)) {
            if let State::Running(signal, _) = &active.state {
                let (high, low) = active.request.message().scope.task.uuid.as_u64_pair();
                let job = Job { request: active.request.clone(), signal: signal.clone() };
                let last = dispatchers.len() - 1;
                let index = if active.options.inline { last } else { (high ^ low) as usize % last };
                batches[index].push(job);
            }
        }
        for (dispatcher, batch) in
            dispatchers.iter().zip(batches).filter(|(_, batch)| !batch.is_empty())
        {
            drop(dispatcher.send(batch));
        }
    }
}
