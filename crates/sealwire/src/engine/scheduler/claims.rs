//! Giving queued requests their slots, and taking back those whose handlers have not begun.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use sealwire_proto::history::History;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Code, Position, StopCause, TaskId, Time};

use super::placing::Wait;
use super::roster::OWN;
use super::window::Window;
use super::{Active, Run, Scheduler, Seat, State};
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::job::Signal;
use crate::model::limits::{CLAIMS_PERIOD, MEMBER_SLUGGISH};

impl Scheduler {
    /// Claims what is about to start, in the commit that admitted it if it has only just come.
    pub fn claim(&mut self, core: &mut Core) -> Result {
        self.free_outlived();
        self.review_routes(core);
        if core.setup.is_draining {
            return Ok(());
        }
        self.wake_waiting();
        let mut claimants = Vec::new();
        while let Some((task, has_waited)) = self.next_ready() {
            let mut wait = None;
            let mut keeps_place = has_waited;
            for _ in 0..self.share() {
                match self.place_next(task, core.pace) {
                    Ok((request, place)) => {
                        keeps_place = false;
                        self.try_claim(core, request, place, Seat::Own, &mut claimants)?;
                    }
                    Err(reason) => {
                        wait = Some(reason);
                        break;
                    }
                }
            }
            self.end_turn(task, wait, keeps_place);
        }
        self.claim_callbacks(core, &mut claimants)?;
        for place in claimants {
            let worker = &mut self.roster[place];
            let requests = std::mem::take(&mut worker.claimed);
            core.record(Event::Assigned { member: worker.name, requests });
            if !self.roster.is_alone() {
                self.next_review = Some(self.next_review.unwrap_or(core.pace + CLAIMS_PERIOD));
            }
        }
        Ok(())
    }

    /// A fair share, so that tasks take turns when slots are short.
    fn share(&self) -> usize {
        let own = &self.roster[OWN];
        if self.roster.is_alone() {
            return ((own.slots.at_once - own.running) / (self.ready.len() + 1)).max(1);
        }
        let has_rivals =
            !self.ready.is_empty() || self.roster.pools.iter().any(|pool| !pool.waiting.is_empty());
        if has_rivals { 1 } else { usize::MAX }
    }

    fn wake_waiting(&mut self) {
        let own = &self.roster[OWN];
        let has_room = match self.roster.is_alone() {
            true => own.running < own.slots.crowded_from,
            false => std::mem::take(&mut self.roster.has_freed),
        };
        let crowded = if has_room { std::mem::take(&mut self.crowded) } else { BTreeSet::new() };
        for task in crowded.into_iter().chain(std::mem::take(&mut self.ordered)) {
            self.make_ready(task);
        }
        self.roster.pools.iter_mut().for_each(|pool| pool.is_full = false);
    }

    /// With whether it was first in a pool's line.
    fn next_ready(&mut self) -> Option<(TaskId, bool)> {
        let is_alone = self.roster.is_alone();
        let own = &mut self.roster[OWN];
        if is_alone && own.running >= own.slots.at_once {
            return None;
        }
        for window in &mut own.windows {
            if !window.parked.is_empty() && window.has_room() {
                return window.parked.pop_front().map(|task| (task, false));
            }
        }
        let mut open = self.roster.pools.iter_mut().filter(|pool| !pool.is_full);
        let waiting = open.find_map(|pool| pool.waiting.pop_front()).map(|task| (task, true));
        waiting.or_else(|| self.ready.pop_front().map(|task| (task, false)))
    }

    fn end_turn(&mut self, task: TaskId, wait: Option<Wait>, keeps_place: bool) {
        let Some(load) = self.tasks.get_mut(&task) else { return };
        load.is_ready = matches!(wait, Some(Wait::Window(_) | Wait::Pool(_)));
        match wait {
            None => self.make_ready(task),
            Some(Wait::Own) => {}
            Some(Wait::Crowded) => drop(self.crowded.insert(task)),
            Some(Wait::Order) => drop(self.ordered.insert(task)),
            Some(Wait::Window(window)) => self.roster[OWN].windows[window].parked.push_back(task),
            Some(Wait::Pool(pool)) => {
                let pool = &mut self.roster.pools[pool];
                pool.is_full = true;
                pool.waiting.insert(if keeps_place { 0 } else { pool.waiting.len() }, task);
            }
        }
    }

    /// A handler that waits for an onward call lends its slot to a request that may be part of the
    /// answer (A calls B, which calls A). Without that, a full node would wait for itself.
    fn claim_callbacks(&mut self, core: &mut Core, claimants: &mut Vec<usize>) -> Result {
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
            if !must_wait
                && self.borrowed < core.ledger.onward_calls()
                && let Some(place) = active.pool.and_then(|pool| self.least_busy(pool))
            {
                *count -= 1;
                self.try_claim(core, request, place, Seat::Borrowed, claimants)?;
            }
        }
        Ok(())
    }

    /// Every claim checks trust, revocation, expiry and the deadline again.
    fn try_claim(
        &mut self,
        core: &mut Core,
        request: Position,
        place: usize,
        seat: Seat,
        claimants: &mut Vec<usize>,
    ) -> Result {
        let Some((message, open)) = core.ledger.open_request(request) else {
            return self.claim_rerun(core, request, place);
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
        let signal = self.new_signal(request, place, renewal);
        let Some(active) = self.seat(request, place, signal.clone(), seat) else { return Ok(()) };
        let (task, options) = (active.task(), active.options);
        let worker = &mut self.roster[place];
        if worker.claimed.is_empty() {
            claimants.push(place);
        }
        worker.claimed.push(request);
        worker.given += 1;
        if seat == Seat::Own {
            let window = options.dispatcher(&task, worker.windows.len());
            worker.windows[window].add(request, signal);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn new_signal(
        &self,
        request: Position,
        place: usize,
        renewal: Option<Logged>,
    ) -> Arc<Signal> {
        Arc::new(match place {
            OWN => Signal::new(renewal),
            _ => Signal::mirrored(request, self.roster[place].outlet.clone(), renewal),
        })
    }

    /// Gives a queued request its slot.
    pub(super) fn seat(
        &mut self,
        request: Position,
        place: usize,
        signal: Arc<Signal>,
        seat: Seat,
    ) -> Option<&Active> {
        let active = self.active.get_mut(&request)?;
        let task = active.task();
        let load = self.tasks.get_mut(&task)?;
        let worker = &mut self.roster[place];
        // One that runs beside the holder of its task's turn must not end that turn.
        let has_turn = active.options.serial && !load.runs_serial;
        load.runs_serial |= has_turn;
        if seat == Seat::Borrowed {
            worker.borrowed += 1;
            self.borrowed += 1;
        } else {
            worker.running += 1;
            load.running += 1;
            load.turns.lead = Some((place, signal.clone()));
            if place == OWN {
                load.running_here += 1;
            } else {
                worker.enter_task(task);
            }
        }
        if place != OWN {
            worker.held.insert(request);
        }
        active.state = State::Running(Run { signal, worker: place, seat, has_turn, stopped: None });
        Some(active)
    }

    pub fn next_review(&self) -> Time {
        let own = self.roster[OWN].windows.iter().map(Window::next_review);
        own.chain(self.next_review).min().unwrap_or(Time::NEVER)
    }

    /// Takes back the claims that are further from their start than they seemed.
    pub fn review(&mut self, core: &mut Core) {
        if self.next_review.take_if(|due| *due <= core.pace).is_some() {
            let places = Vec::from_iter(self.roster.iter().map(|(place, _)| place));
            places.into_iter().for_each(|place| self.review_worker(core, place));
            let mut windows = self.roster.iter().flat_map(|(_, worker)| &worker.windows);
            self.next_review = windows.any(Window::is_busy).then(|| core.pace + CLAIMS_PERIOD);
        } else {
            self.review_worker(core, OWN);
        }
    }

    fn review_worker(&mut self, core: &mut Core, place: usize) {
        let mut surplus = Vec::new();
        for index in 0..self.roster[place].windows.len() {
            let window = &self.roster[place].windows[index];
            if !window.is_due(core.pace) {
                continue;
            }
            let gives_up_all =
                window.late().is_some_and(|late| self.has_readier(late, place, core.pace));
            let worker = &mut self.roster[place];
            if gives_up_all {
                worker.sluggish_until = core.pace + MEMBER_SLUGGISH;
            }
            surplus.extend(worker.windows[index].review(core.pace, gives_up_all));
        }
        self.hand_back(core, surplus);
    }

    /// Newest first, so that none begins ahead of an older one that was taken back. Those that have
    /// left for another process are asked for.
    pub(super) fn hand_back(&mut self, core: &mut Core, mut claims: Vec<Position>) {
        claims.retain(|request| match self.active.get(request) {
            Some(Active { state: State::Running(run), rerun: None, .. }) => {
                run.signal.recall();
                run.signal.withdraw()
            }
            _ => false,
        });
        self.release(core, claims);
    }

    /// Queues again requests whose handlers never began.
    pub(super) fn release(&mut self, core: &mut Core, claims: Vec<Position>) {
        let mut released = Vec::new();
        for request in claims {
            if let Some(run) = self.unseat(request) {
                released.push((request, run));
            }
        }
        let is_claim = |request: &Position| core.ledger.open_request(*request).is_some();
        let requests = Vec::from_iter(released.iter().map(|it| it.0).filter(is_claim));
        if !requests.is_empty() {
            core.record(Event::Released { requests });
        }
        let mut tasks = BTreeSet::new();
        for (request, run) in released {
            tasks.extend(self.active.get(&request).map(|active| (active.task(), run.worker)));
            match run.stopped {
                Some((cause, _)) => self.stop(core, request, cause),
                None => self.enqueue(core, request),
            }
        }
        tasks.into_iter().for_each(|(task, place)| self.find_lead(task, place));
    }

    /// Takes a running request's slot, and leaves it in no queue.
    pub(super) fn unseat(&mut self, request: Position) -> Option<Run> {
        let active = self.active.get_mut(&request)?;
        let (task, run) = (active.task(), active.take_run()?);
        self.unseat_linked(request, &run);
        self.end_run(request, task, &run);
        self.make_ready(task);
        Some(run)
    }

    /// Older claims of a task may stay with the member from which newer ones were taken back.
    fn find_lead(&mut self, task: TaskId, place: usize) {
        let of_task =
            |request: &Position| self.active.get(request).is_some_and(|it| it.task() == task);
        let unbegun = self.roster[place].windows.iter().flat_map(Window::unbegun);
        let lead = unbegun.filter(|(request, _)| of_task(request)).last().cloned();
        if let (Some((_, signal)), Some(load)) = (lead, self.tasks.get_mut(&task)) {
            load.turns.lead = Some((place, signal));
        }
    }
}
