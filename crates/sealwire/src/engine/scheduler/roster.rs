//! The members that run handlers, and which of them serve each pattern.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sealwire_proto::capability::PatternMap;
use sealwire_proto::member::{Member, MemberId, Name};
use sealwire_proto::{Capability, Pattern, Position, TaskId, Time};

use super::window::Window;
use crate::engine::Setup;
use crate::engine::job::HandlerOptions;
use crate::engine::link::Outlet;
use crate::model::limits::kept_for_idle_tasks;

/// The place of the engine's own process.
pub const OWN: usize = 0;

pub struct Roster {
    workers: Vec<Option<Worker>>,
    places: HashMap<MemberId, usize>,
    pub pools: Vec<Pool>,
    routes: PatternMap<usize>,
    /// Whether `pools` no longer follow from `workers`.
    pub is_stale: bool,
    /// Whether a member may have room that it lacked at the last round of claims.
    pub has_freed: bool,
}

pub struct Worker {
    pub name: Name,
    pub handlers: Vec<(Pattern, HandlerOptions)>,
    pub pools: Vec<usize>,
    pub slots: Slots,
    pub standing: Standing,
    /// It takes no more work, except that the own process keeps its built-in handlers.
    pub is_retiring: bool,
    /// It was slow to begin claims, and is passed over until then, or until it ends a request.
    pub sluggish_until: Time,
    /// Its claims, counted on from the fewest that another had when it joined.
    pub given: u64,
    pub running: usize,
    pub borrowed: usize,
    pub handled: u64,
    /// One for each dispatcher, or one for another process.
    pub windows: Vec<Window>,
    /// Those of the present round.
    pub claimed: Vec<Position>,
    // The rest is only for another process.
    pub outlet: Arc<Outlet>,
    pub held: HashSet<Position>,
    tasks: HashMap<TaskId, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It has yet to say what became of its claims.
    Away,
    /// It may be paused or cut off.
    Quiet,
    Present,
}

#[derive(Clone, Copy)]
pub struct Slots {
    pub at_once: usize,
    pub per_task: usize,
    /// From this many running handlers on, only a task that has none gets another.
    pub crowded_from: usize,
}

/// The members that serve one pattern.
pub struct Pool {
    pattern: Pattern,
    /// Idempotent if all say so, and serial if any does.
    options: HandlerOptions,
    pub workers: Vec<usize>,
    /// Tasks whose next request waits for room here.
    pub waiting: VecDeque<TaskId>,
    pub is_full: bool,
}

impl Slots {
    pub fn new(at_once: usize, per_task: usize) -> Self {
        let (at_once, per_task) = (at_once.max(1), per_task.max(1));
        Self { at_once, per_task, crowded_from: at_once - kept_for_idle_tasks(at_once, per_task) }
    }
}

impl Worker {
    fn new(name: Name, handlers: Vec<(Pattern, HandlerOptions)>, windows: usize) -> Self {
        Self {
            name,
            handlers,
            pools: Vec::new(),
            slots: Slots::new(1, 1),
            standing: Standing::Away,
            is_retiring: false,
            sluggish_until: Time::default(),
            given: 0,
            running: 0,
            borrowed: 0,
            handled: 0,
            windows: (0..windows).map(|_| Window::default()).collect(),
            claimed: Vec::new(),
            outlet: Outlet::closed(),
            held: HashSet::default(),
            tasks: HashMap::default(),
        }
    }

    pub fn running_in(&self, task: &TaskId) -> usize {
        self.tasks.get(task).copied().unwrap_or(0)
    }

    pub fn enter_task(&mut self, task: TaskId) {
        *self.tasks.entry(task).or_default() += 1;
    }

    pub fn leave_task(&mut self, task: TaskId) {
        match self.tasks.get_mut(&task) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.tasks.remove(&task)),
        }
    }

    /// How it has declared its handler of `capability`.
    pub fn options(&self, capability: &Capability) -> HandlerOptions {
        let matching = self.handlers.iter().filter(|(pattern, _)| pattern.matches(capability));
        let handler = matching.max_by_key(|(pattern, _)| pattern.specificity());
        handler.map(|(_, options)| *options).unwrap_or_default()
    }
}

impl Default for Roster {
    fn default() -> Self {
        Self {
            workers: Vec::new(),
            places: HashMap::default(),
            pools: Vec::new(),
            routes: PatternMap::from_iter([]),
            is_stale: true,
            has_freed: false,
        }
    }
}

impl Roster {
    pub fn new(setup: &Setup) -> Self {
        let service = &setup.service;
        let name = Name { id: service.id, key: None };
        let own = Worker {
            slots: Slots::new(service.handlers_at_once, service.handlers_per_task),
            standing: if setup.resumes { Standing::Away } else { Standing::Present },
            is_retiring: setup.is_retiring,
            ..Worker::new(name, service.handlers.clone(), setup.dispatchers.len())
        };
        let places = HashMap::from_iter([(service.id, OWN)]);
        Self { workers: vec![Some(own)], places, ..Self::default() }
    }

    #[inline]
    pub fn is_alone(&self) -> bool {
        self.places.len() == 1
    }

    pub fn place(&self, member: MemberId) -> Option<usize> {
        self.places.get(&member).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Worker)> {
        self.workers.iter().enumerate().filter_map(|(place, it)| Some((place, it.as_ref()?)))
    }

    /// It is away until it says otherwise.
    pub fn add(&mut self, member: &Member) {
        let declared = member.handlers.iter().map(|offer| {
            let (idempotent, serial) = (offer.idempotent, offer.serial);
            (offer.pattern.clone(), HandlerOptions { idempotent, serial, inline: false })
        });
        let place = self.workers.iter().position(Option::is_none).unwrap_or_else(|| {
            self.workers.push(None);
            self.workers.len() - 1
        });
        let mut worker = Worker::new(member.name(), declared.collect(), 1);
        let shares_work = |other: &&Worker| {
            other
                .handlers
                .iter()
                .any(|(theirs, _)| worker.handlers.iter().any(|it| it.0 == *theirs))
        };
        let rivals = self.workers.iter().flatten().filter(shares_work);
        worker.given = rivals.map(|other| other.given).min().unwrap_or(0);
        self.workers[place] = Some(worker);
        self.places.insert(member.id, place);
        self.is_stale = true;
    }

    /// It must have no runs.
    pub fn remove(&mut self, place: usize) {
        if let Some(worker) = self.workers[place].take() {
            self.places.remove(&worker.name.id);
            self.is_stale = true;
        }
    }

    /// The pool of the most specific pattern that anyone serves.
    #[inline]
    pub fn route(&self, capability: &Capability) -> Option<(usize, HandlerOptions)> {
        self.routes.get(capability).map(|&pool| (pool, self.pools[pool].options))
    }

    /// Makes the pools anew. Returns the tasks that waited in the old ones, and whether any request
    /// may now belong to another.
    pub fn regroup(&mut self) -> (Vec<TaskId>, bool) {
        self.is_stale = false;
        self.has_freed = true;
        let mut serving = BTreeMap::<Pattern, (HandlerOptions, Vec<usize>)>::new();
        for (place, worker) in self.iter() {
            for (pattern, declared) in &worker.handlers {
                if !worker.is_retiring || (place == OWN && pattern.is_built_in()) {
                    let (options, workers) =
                        serving.entry(pattern.clone()).or_insert((*declared, Vec::new()));
                    options.idempotent &= declared.idempotent;
                    options.serial |= declared.serial;
                    workers.push(place);
                }
            }
        }
        let pool = |(pattern, (options, workers))| Pool {
            pattern,
            options,
            workers,
            waiting: VecDeque::new(),
            is_full: false,
        };
        let old = std::mem::replace(&mut self.pools, serving.into_iter().map(pool).collect());
        self.routes = self.pools.iter().map(|pool| pool.pattern.clone()).zip(0..).collect();
        self.workers.iter_mut().flatten().for_each(|worker| worker.pools.clear());
        for (index, pool) in self.pools.iter().enumerate() {
            for worker in &pool.workers {
                self.workers[*worker].iter_mut().for_each(|worker| worker.pools.push(index));
            }
        }
        let same = |(a, b): (&Pool, &Pool)| a.pattern == b.pattern && a.options == b.options;
        let is_same = old.len() == self.pools.len() && old.iter().zip(&self.pools).all(same);
        (old.into_iter().flat_map(|pool| pool.waiting).collect(), !is_same)
    }
}

impl Index<usize> for Roster {
    type Output = Worker;

    #[inline]
    fn index(&self, place: usize) -> &Worker {
        self.workers[place].as_ref().expect("a member keeps its place while it has runs")
    }
}

impl IndexMut<usize> for Roster {
    #[inline]
    fn index_mut(&mut self, place: usize) -> &mut Worker {
        self.workers[place].as_mut().expect("a member keeps its place while it has runs")
    }
}
