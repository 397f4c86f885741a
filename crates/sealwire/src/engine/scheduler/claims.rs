//! Giving queued requests their slots, and taking back those whose handlers have not begun.

use std::sync::Arc;

use foldhash::HashMap;
use sealwire_proto::history::History;
use sealwire_proto::record::Event;
use sealwire_proto::{Code, Position, StopCause, TaskId, Time};

use super::window::Window;
use super::{Active, Run, Scheduler, Seat, State};
use crate::engine::core::Core;
use crate::engine::job::Signal;
use crate::engine::{Result, Service};
use crate::model::limits::kept_for_idle_tasks;

/// Why a task starts nothing more for now.
enum Wait {
    /// It has nothing queued, or waits for a handler of its own.
    Own,
    /// The slots that are left are kept for other tasks.
    Crowded,
    Window(usize),
}

#[derive(Clone, Copy)]
struct Slots {
    at_once: usize,
    per_task: usize,
    /// From this many running handlers on, only a task that has none gets another.
    crowded_from: usize,
}

impl Slots {
    fn of(service: &Service) -> Self {
        let at_once = service.handlers_at_once;
        let per_task = service.handlers_per_task;
        Self { at_once, per_task, crowded_from: at_once - kept_for_idle_tasks(at_once, per_task) }
    }
}

impl Scheduler {
    /// Claims what is about to start, in the commit that admitted it if it has only just come.
    pub fn claim(&mut self, core: &mut Core) -> Result {
        let Some(slots) = core.setup.service.as_ref().map(Slots::of) else { return Ok(()) };
        self.free_outlived();
        let mut requests = Vec::new();
        while !core.setup.is_draining && self.running < slots.at_once {
            let Some(task) = self.next_ready(slots) else { break };
            // A fair share, so that tasks take turns when slots are short.
            let share = ((slots.at_once - self.running) / (self.ready.len() + 1)).max(1);
            let mut wait = None;
            for _ in 0..share {
                match self.next_in_task(&task, slots) {
                    Ok(request) => self.try_claim(core, request, Seat::Own, &mut requests)?,
                    Err(reason) => {
                        wait = Some(reason);
                        break;
                    }
                }
            }
            self.end_turn(task, wait);
        }
        self.claim_callbacks(core, &mut requests)?;
        if !requests.is_empty() {
            core.record(Event::Claimed { requests });
        }
        Ok(())
    }

    fn next_ready(&mut self, slots: Slots) -> Option<TaskId> {
        for window in &mut self.windows {
            if !window.parked.is_empty() && window.has_room() {
                return window.parked.pop_front();
            }
        }
        if self.running < slots.crowded_from {
            for task in std::mem::take(&mut self.crowded) {
                self.make_ready(task);
            }
        }
        self.ready.pop_front()
    }

    fn end_turn(&mut self, task: TaskId, wait: Option<Wait>) {
        let Some(load) = self.tasks.get_mut(&task) else { return };
        load.is_ready = matches!(wait, Some(Wait::Window(_)));
        match wait {
            None => self.make_ready(task),
            Some(Wait::Own) => {}
            Some(Wait::Crowded) => drop(self.crowded.insert(task)),
            Some(Wait::Window(dispatcher)) => self.windows[dispatcher].parked.push_back(task),
        }
    }

    fn next_in_task(&mut self, task: &TaskId, slots: Slots) -> std::result::Result<Position, Wait> {
        let load = self.tasks.get_mut(task).filter(|load| load.running < slots.per_task);
        let load = load.ok_or(Wait::Own)?;
        loop {
            let request = *load.queue.front().ok_or(Wait::Own)?;
            let active = self.active.get(&request).filter(|it| matches!(it.state, State::Queued));
            match active {
                Some(active) if active.options.serial && load.runs_serial => return Err(Wait::Own),
                Some(_) if load.running > 0 && self.running >= slots.crowded_from => {
                    return Err(Wait::Crowded);
                }
                Some(active) => {
                    let dispatcher = active.dispatcher(self.windows.len());
                    if !self.windows[dispatcher].has_room() {
                        return Err(Wait::Window(dispatcher));
                    }
                    load.queue.pop_front();
                    return Ok(request);
                }
                None => load.queue.pop_front(),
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
        if core.setup.is_draining
            || self.callbacks.is_empty()
            || core.ledger.onward_calls() <= self.borrowed
        {
            return Ok(());
        }
        // How many requests of each task are waited for, and whether a serial handler is waiting.
        let mut lenders: HashMap<TaskId, (usize, bool)> = HashMap::default();
        for (_, call) in core.ledger.calls() {
            if let Some(lender) = call.cause.and_then(|cause| active.get(&cause)) {
                let (count, is_serial) = lenders.entry(call.scope.task).or_default();
                *count += 1;
                *is_serial |= matches!(&lender.state, State::Running(run) if run.has_turn);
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
        let Some((message, open)) = core.ledger.open_request(request) else {
            return self.claim_rerun(core, request);
        };
        let policy = core.ledger.policy();
        if open.is_cancelled {
            self.stop(core, request, StopCause::Cancel);
            return Ok(());
        }
        if let Err(verdict) = policy.check_claim(message, core.now, &core.log)? {
            let cause = if policy.check_authority(message, &core.log)?.is_err() {
                StopCause::Revocation
            } else if verdict.code == Code::Expired && verdict.link().is_none() {
                StopCause::Deadline
            } else {
                StopCause::Expiry
            };
            self.stop(core, request, cause);
            return Ok(());
        }
        let renewal = open.renewal.map(|renewal| core.log.logged(renewal)).transpose()?;
        let signal = Arc::new(Signal::new(renewal));
        let dispatchers = self.windows.len();
        if let Some(active) = self.seat(request, signal.clone(), seat) {
            let dispatcher = active.dispatcher(dispatchers);
            if seat == Seat::Own {
                self.windows[dispatcher].add(request, signal);
            }
            claimed.push(request);
        }
        Ok(())
    }

    /// Gives a queued request its slot.
    pub(super) fn seat(
        &mut self,
        request: Position,
        signal: Arc<Signal>,
        seat: Seat,
    ) -> Option<&Active> {
        let active = self.active.get_mut(&request)?;
        let load = self.tasks.get_mut(&active.request.message().scope.task)?;
        // One that runs beside the holder of its task's turn must not end that turn.
        let has_turn = active.options.serial && !load.runs_serial;
        load.runs_serial |= has_turn;
        if seat == Seat::Own {
            self.running += 1;
            load.running += 1;
        } else {
            self.borrowed += 1;
        }
        active.state = State::Running(Run { signal, seat, has_turn, stopped_by: None });
        Some(active)
    }

    pub fn next_review(&self) -> Time {
        self.windows.iter().map(Window::next_review).min().unwrap_or(Time::NEVER)
    }

    /// Takes back the claims that are further from their start than they seemed.
    pub fn review(&mut self, core: &mut Core) {
        let surplus = self.windows.iter_mut().flat_map(|window| window.review(core.pace)).collect();
        self.hand_back(core, surplus);
    }

    /// Takes back every claim whose handler has not begun, so that it runs at the next start.
    pub fn hand_back_all(&mut self, core: &mut Core) {
        let mut requests: Vec<_> = self.active.keys().copied().collect();
        requests.sort_unstable_by(|a, b| b.cmp(a));
        self.hand_back(core, requests);
    }

    /// Newest first, so that none begins ahead of an older one that was taken back.
    fn hand_back(&mut self, core: &mut Core, claims: Vec<Position>) {
        let mut requests = Vec::new();
        for request in claims {
            let Some(active) = self.active.get_mut(&request) else { continue };
            let is_withdrawn = |run: &Run| active.rerun.is_none() && run.signal.withdraw();
            if !matches!(&active.state, State::Running(run) if is_withdrawn(run)) {
                continue;
            }
            let Some(run) = active.take_run() else { continue };
            // The log must go on showing that an earlier run may have had effects.
            if !active.may_have_run {
                requests.push(request);
            }
            if active.may_borrow() {
                self.callbacks.push_front(request);
            }
            let task = active.request.message().scope.task;
            self.free_slot(task, &run);
            self.load_of(&task).queue.push_front(request);
            self.make_ready(task);
        }
        if !requests.is_empty() {
            core.record(Event::Released { requests });
        }
    }
}
