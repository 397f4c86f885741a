//! Which member gets a task's next request.

use sealwire_proto::{Position, TaskId, Time};

use super::roster::{OWN, Standing, Worker};
use super::{Scheduler, State, TaskLoad};
use crate::engine::core::Core;
use crate::engine::job::HandlerOptions;

/// Why a task starts nothing more for now.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// It has nothing queued, or waits for a handler of its own.
    Own,
    /// The slots that are left are kept for other tasks.
    Crowded,
    /// For one of this process's dispatchers.
    Window(usize),
    /// Nobody in this pool has room.
    Pool(usize),
    /// Its last claim has yet to begin.
    Order,
}

/// What is to be placed.
#[derive(Clone, Copy)]
struct Next {
    task: TaskId,
    pool: usize,
    options: HandlerOptions,
}

impl Worker {
    #[inline]
    fn in_task(&self, place: usize, next: Next, load: &TaskLoad) -> usize {
        if place == OWN { load.running_here } else { self.running_in(&next.task) }
    }

    #[inline]
    fn check_room(&mut self, place: usize, next: Next, load: &TaskLoad) -> Result<(), Wait> {
        if self.standing != Standing::Present || self.running >= self.slots.at_once {
            return Err(Wait::Pool(next.pool));
        }
        let in_task = self.in_task(place, next, load);
        if in_task >= self.slots.per_task {
            return Err(Wait::Own);
        }
        if in_task > 0 && self.running >= self.slots.crowded_from {
            return Err(Wait::Crowded);
        }
        let window = next.options.dispatcher(&next.task, self.windows.len());
        match self.windows[window].has_room() {
            true => Ok(()),
            false if place == OWN => Err(Wait::Window(window)),
            false => Err(Wait::Pool(next.pool)),
        }
    }
}

impl Scheduler {
    /// Takes a task's next request off its queue, with the place of the member that is to run it.
    #[inline]
    pub(super) fn place_next(
        &mut self,
        task: TaskId,
        now: Time,
    ) -> Result<(Position, usize), Wait> {
        let load = self.tasks.get_mut(&task).ok_or(Wait::Own)?;
        let (request, next) = loop {
            let request = *load.queue.front().ok_or(Wait::Own)?;
            let active = self.active.get(&request).filter(|it| matches!(it.state, State::Queued));
            match active.and_then(|active| Some((active.pool?, active.options))) {
                Some((_, options)) if options.serial && load.runs_serial => return Err(Wait::Own),
                Some((pool, options)) => break (request, Next { task, pool, options }),
                None => load.queue.pop_front(),
            };
        };
        if self.roster.is_alone() {
            self.roster[OWN].check_room(OWN, next, load)?;
            load.queue.pop_front();
            return Ok((request, OWN));
        }
        let place = self.choose(next, now)?;
        self.load_of(&task).queue.pop_front();
        Ok((request, place))
    }

    fn choose(&mut self, next: Next, now: Time) -> Result<usize, Wait> {
        let Self { roster, tasks, .. } = self;
        let load = tasks.get_mut(&next.task).ok_or(Wait::Own)?;
        let count = roster.pools[next.pool].workers.len();
        // One that has fallen silent would hold up the whole task.
        let lead = load.turns.lead.clone().filter(|(place, signal)| {
            signal.is_unbegun() && roster[*place].standing == Standing::Present
        });
        if let Some((place, signal)) = lead {
            let may_follow = (count == 1 || load.turns.left > 0)
                && !signal.is_recalled()
                && roster[place].pools.contains(&next.pool);
            if may_follow && roster[place].check_room(place, next, load).is_ok() {
                load.turns.left = load.turns.left.saturating_sub(1);
                return Ok(place);
            }
            if !(may_follow && count == 1) && signal.await_begin() {
                load.turns.is_awaited = true;
                return Err(Wait::Order);
            }
        }
        let mut wait = Wait::Pool(next.pool);
        let mut best = None;
        let searched = if roster.pools[next.pool].is_full { 0 } else { count };
        for index in 0..searched {
            let place = roster.pools[next.pool].workers[index];
            let worker = &mut roster[place];
            let busyness = (worker.sluggish_until > now, worker.running, worker.given);
            if best.is_some_and(|(least, _)| least <= busyness) {
                continue;
            }
            match worker.check_room(place, next, load) {
                Ok(()) => best = Some((busyness, place)),
                Err(Wait::Own | Wait::Crowded) => wait = Wait::Crowded,
                Err(window @ Wait::Window(_)) if count == 1 => wait = window,
                Err(_) => {}
            }
        }
        let (_, place) = best.ok_or(wait)?;
        let share = (load.queue.len() + load.running).div_ceil(count);
        load.turns
            .begin(now, share.saturating_sub(roster[place].in_task(place, next, load)).max(1));
        Ok(place)
    }

    /// For a request that borrows a slot, and so needs no room.
    pub(super) fn least_busy(&self, pool: usize) -> Option<usize> {
        let workers = self.roster.pools[pool].workers.iter().copied();
        let present = workers.filter(|place| self.roster[*place].standing == Standing::Present);
        present.min_by_key(|place| self.roster[*place].running + self.roster[*place].borrowed)
    }

    /// Whether a member other than the one at `place` could begin `request` at once.
    pub(super) fn has_readier(&self, request: Position, place: usize, now: Time) -> bool {
        let Some(pool) = self.active.get(&request).and_then(|active| active.pool) else {
            return false;
        };
        self.roster.pools[pool].workers.iter().filter(|other| **other != place).any(|other| {
            let worker = &self.roster[*other];
            worker.standing == Standing::Present
                && worker.sluggish_until <= now
                && worker.running < worker.slots.at_once
                && worker.windows.iter().all(|window| window.unbegun().next().is_none())
        })
    }

    /// Follows the members that have come and gone.
    #[inline]
    pub(super) fn review_routes(&mut self, core: &mut Core) {
        if self.roster.is_stale {
            self.reroute(core);
        }
    }

    #[cold]
    fn reroute(&mut self, core: &mut Core) {
        let (waiting, has_changed) = self.roster.regroup();
        self.ready.extend(waiting);
        for task in std::mem::take(&mut self.crowded) {
            self.make_ready(task);
        }
        if !has_changed {
            return;
        }
        self.tasks.values_mut().for_each(|load| load.queue.clear());
        let mut queued = Vec::new();
        for (request, active) in &mut self.active {
            let route = self.roster.route(&active.request.message().scope.capability);
            active.pool = route.map(|(pool, _)| pool);
            if matches!(active.state, State::Queued) {
                queued.push(*request);
            }
        }
        queued.sort_unstable();
        self.callbacks.clear();
        queued.into_iter().for_each(|request| self.enqueue(core, request));
    }

    /// Puts a queued request in its place among its task's others, unless nobody serves it.
    pub(super) fn enqueue(&mut self, core: &mut Core, request: Position) {
        let Some(active) = self.active.get_mut(&request) else { return };
        let route = self.roster.route(&active.request.message().scope.capability);
        let Some((pool, options)) = route else { return };
        (active.pool, active.options) = (Some(pool), options);
        if active.cannot_run_again() {
            return self.interrupt(core, request);
        }
        if active.may_borrow() && active.rerun.is_none() {
            self.callbacks.push_back(request);
        }
        let task = active.task();
        let queue = &mut self.load_of(&task).queue;
        queue.insert(queue.partition_point(|earlier| *earlier < request), request);
        self.make_ready(task);
    }
}
