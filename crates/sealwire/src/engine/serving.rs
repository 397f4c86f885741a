//! From an admitted request to its running handler: queues, slots and claims.

mod ending;
mod joined;
mod rerun;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use sealwire_proto::history::History;
use sealwire_proto::ledger::Progress;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Ending, Identity, Position, TaskId};

use super::backlog::Backlog;
use super::command::{Job, Manner, Signal};
use super::{Result, Writer};
use crate::model::limits::{Load, TASK_BACKLOG};

#[derive(Default)]
pub struct Serving {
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
    finished: Vec<(Position, Ending)>,
    peers: HashMap<Identity, Backlog>,
    total: Backlog,
}

/// An open request that has not been given its ending yet.
struct Active {
    request: Logged,
    manner: Manner,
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

impl Serving {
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

    pub fn is_stopped(&self, request: Position) -> bool {
        let state = self.active.get(&request).map(|active| &active.state);
        matches!(state, Some(State::Running(signal, _)) if signal.is_stopped())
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
}

impl Writer {
    pub fn running_handlers(&self) -> usize {
        self.serving.running()
    }

    /// Starts no more handlers and reads no more requests. What is queued runs at the next start.
    pub fn drain(&mut self) {
        self.setup.is_draining = true;
        self.answering.recheck_all();
    }

    /// Takes up the open requests of entries from `first_entry` on.
    pub(super) fn schedule_from(&mut self, first_entry: u64) -> Result {
        let Some(service) = &self.setup.service else { return Ok(()) };
        let (serving, mut unrunnable) = (&mut self.serving, Vec::new());
        let mut first_deadline = sealwire_proto::Time::NEVER;
        for (position, message, open) in self.ledger.open_requests(first_entry) {
            let request = self.ledger.logged_request(position).expect("it is open");
            let (task, sender) = (message.scope.task, message.burst.route.sender);
            let manner = service.handlers.get(&message.scope.capability).copied();
            let may_have_run = open.progress != Progress::Queued;
            let load = serving.tasks.entry(task).or_default();
            let state = match open.progress {
                Progress::Joined(first) => {
                    serving.joined.entry(first).or_default().push(position);
                    State::Joined
                }
                _ if open.is_cancelled
                    || manner.is_none_or(|manner| may_have_run && !manner.idempotent) =>
                {
                    unrunnable.push(position);
                    State::Queued
                }
                _ => {
                    load.queue.push_back(position);
                    if message.envelope.wants_reply() && message.envelope.extras().cause.is_some() {
                        serving.callbacks.push_back(position);
                    }
                    State::Queued
                }
            };
            let bytes = message.burst.size();
            load.backlog.add(position, bytes);
            if load.backlog.load().reaches(TASK_BACKLOG) && !load.paused.contains(&sender) {
                load.paused.push(sender);
                self.answering.pause(sender, task);
            }
            if !std::mem::replace(&mut load.is_ready, true) {
                serving.ready.push_back(task);
            }
            serving.peers.entry(sender).or_default().add(position, bytes);
            serving.total.add(position, bytes);
            first_deadline = first_deadline.min(message.envelope.deadline);
            let (manner, parts_sent_before) = (manner.unwrap_or_default(), open.parts);
            let active =
                Active { request, manner, state, may_have_run, parts: 0, parts_sent_before };
            serving.active.insert(position, active);
        }
        self.sweep_at(first_deadline);
        unrunnable.into_iter().try_for_each(|request| self.stop(request))
    }

    /// Claims what there are slots for, in the commit that admitted it if it has only just come.
    pub(super) fn claim(&mut self) -> Result {
        let Some(service) = self.setup.service.as_ref().filter(|_| self.is_serving()) else {
            return Ok(());
        };
        let (at_once, per_task) = (service.handlers_at_once, service.handlers_per_task);
        let mut requests = Vec::new();
        while !self.setup.is_draining && self.serving.running < at_once {
            let Some(task) = self.serving.ready.pop_front() else { break };
            // A fair share, so that tasks take turns when slots are short.
            let share = ((at_once - self.serving.running) / (self.serving.ready.len() + 1)).max(1);
            let mut taken = 0;
            while taken < share
                && let Some(request) = self.next_in_task(&task, per_task)
            {
                self.try_claim(request, Seat::Own, &mut requests)?;
                taken += 1;
            }
            if let Some(load) = self.serving.tasks.get_mut(&task) {
                load.is_ready = false;
            }
            if taken == share {
                self.serving.make_ready(task);
            }
        }
        self.claim_callbacks(&mut requests)?;
        if !requests.is_empty() {
            self.record(Event::Claimed { requests });
        }
        Ok(())
    }

    fn next_in_task(&mut self, task: &TaskId, per_task: usize) -> Option<Position> {
        let load = self.serving.tasks.get_mut(task).filter(|load| load.running < per_task)?;
        loop {
            match self.serving.active.get(load.queue.front()?) {
                Some(Active { state: State::Queued, manner, .. }) => {
                    return load.queue.pop_front_if(|_| !(manner.serial && load.runs_serial));
                }
                _ => load.queue.pop_front(),
            };
        }
    }

    /// A handler that waits for an onward call lends its slot to a request that may be part of the
    /// answer (A calls B, which calls A). Without that, a full node would wait for itself.
    fn claim_callbacks(&mut self, claimed: &mut Vec<Position>) -> Result {
        let active = &self.serving.active;
        let is_queued = |request: &Position| {
            active.get(request).is_some_and(|a| matches!(a.state, State::Queued))
        };
        self.serving.callbacks.retain(is_queued);
        if self.serving.callbacks.is_empty() || self.ledger.onward_calls() <= self.serving.borrowed
        {
            return Ok(());
        }
        // How many requests of each task are waited for, and whether a serial handler is waiting.
        let mut lenders: HashMap<TaskId, (usize, bool)> = HashMap::default();
        for (_, call) in self.ledger.calls() {
            if let Some(lender) = call.cause.and_then(|cause| active.get(&cause)) {
                let (count, is_serial) = lenders.entry(call.scope.task).or_default();
                (*count, *is_serial) = (*count + 1, *is_serial || lender.manner.serial);
            }
        }
        for request in self.serving.callbacks.clone() {
            let Some(active) = self.serving.active.get(&request) else { continue };
            let message = active.request.message();
            let answers_us =
                message.envelope.extras().cause.and_then(|cause| self.ledger.call(&cause));
            let task = answers_us.map_or(message.scope.task, |call| call.scope.task);
            let Some((count @ 1.., is_serial)) = lenders.get_mut(&task) else { continue };
            // A serial handler overlaps another of its task only if that one is waiting for it.
            let runs_serial =
                self.serving.tasks.get(&message.scope.task).is_some_and(|l| l.runs_serial);
            let must_wait =
                active.manner.serial && runs_serial && !(*is_serial && answers_us.is_some());
            if !must_wait && self.serving.borrowed < self.ledger.onward_calls() {
                *count -= 1;
                self.try_claim(request, Seat::Borrowed, claimed)?;
            }
        }
        Ok(())
    }

    /// Every claim checks trust, revocation, expiry and the deadline again.
    fn try_claim(&mut self, request: Position, seat: Seat, claimed: &mut Vec<Position>) -> Result {
        let Some((message, open)) = self.ledger.open_request(request) else { return Ok(()) };
        if open.is_cancelled || self.ledger.policy().check_claim(message, self.now).is_err() {
            return self.stop(request);
        }
        let renewal = open.renewal.map(|renewal| self.log.logged(renewal)).transpose()?;
        let serving = &mut self.serving;
        let (Some(active), Some(load)) =
            (serving.active.get_mut(&request), serving.tasks.get_mut(&message.scope.task))
        else {
            return Ok(());
        };
        active.state = State::Running(Arc::new(Signal::new(renewal)), seat);
        if active.manner.serial && !load.runs_serial {
            load.runs_serial = true;
        } else {
            // It runs beside the one that holds the task's turn, and must not end that turn.
            active.manner.serial = false;
        }
        if seat == Seat::Own {
            (serving.running, load.running) = (serving.running + 1, load.running + 1);
        } else {
            serving.borrowed += 1;
        }
        claimed.push(request);
        Ok(())
    }

    /// Gives back all that a request held.
    fn retire(&mut self, request: Position) -> Option<Active> {
        let serving = &mut self.serving;
        let active = serving.active.remove(&request)?;
        let seat = if let State::Running(_, seat) = active.state { Some(seat) } else { None };
        if seat == Some(Seat::Rerun) {
            return Some(active);
        }
        let message = active.request.message();
        let (task, sender) = (message.scope.task, message.burst.route.sender);
        let load = serving.tasks.get_mut(&task).expect("an active request has its task");
        match seat {
            Some(Seat::Own) => {
                (serving.running, load.running) = (serving.running - 1, load.running - 1)
            }
            Some(_) => serving.borrowed -= 1,
            None => {}
        }
        load.runs_serial &= !(seat.is_some() && active.manner.serial);
        load.backlog.remove(request);
        if !load.paused.is_empty() && !load.backlog.load().reaches(TASK_BACKLOG.half()) {
            load.paused.drain(..).for_each(|peer| self.answering.resume(peer, task));
        }
        if load.backlog.load().count == 0 {
            serving.tasks.remove(&task);
        } else if !load.is_ready {
            serving.make_ready(task);
        }
        serving.peers.entry(sender).or_default().remove(request);
        serving.total.remove(request);
        Some(active)
    }

    /// Hands requests with durable claims to their dispatchers.
    pub(super) fn run(&mut self, requests: &[Position]) {
        let dispatchers = &self.setup.dispatchers;
        let mut batches: Vec<Vec<Job>> = dispatchers.iter().map(|_| Vec::new()).collect();
        for active in requests.iter().filter_map(|request| self.serving.active.get(request)) {
            if let State::Running(signal, _) = &active.state {
                let (high, low) = active.request.message().scope.task.uuid.as_u64_pair();
                let job = Job { request: active.request.clone(), signal: signal.clone() };
                let last = dispatchers.len() - 1;
                let index = if active.manner.inline { last } else { (high ^ low) as usize % last };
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
