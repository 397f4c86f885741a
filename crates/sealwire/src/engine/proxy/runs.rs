//! The requests that a member has been given, until the log no longer has them as its own.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use sealwire_proto::capability::PatternMap;
use sealwire_proto::record::Logged;
use sealwire_proto::{Position, Time};
use tokio::sync::mpsc::UnboundedSender;

use super::Link;
use crate::engine::link::Up;
use crate::engine::scheduler::Holding;
use crate::engine::{Emitted, HandlerOptions, Input, Job, Service, Signal, Step};

/// With no more than these, every handler that has yet to begin is looked at each time.
const FEW_UNBEGUN: usize = 64;

pub struct Runs {
    handlers: PatternMap<HandlerOptions>,
    dispatchers: Vec<UnboundedSender<Vec<Job>>>,
    runs: HashMap<Position, Run>,
    /// Those whose beginning has not been reported, oldest first.
    unbegun: VecDeque<(Position, Arc<Signal>)>,
    /// Those that have ended while their code still runs.
    outlived: Vec<(Position, Arc<Signal>)>,
}

struct Run {
    signal: Arc<Signal>,
    deadline: Time,
    /// Parts that are durable, and those that may not be.
    released: u64,
    parts: VecDeque<Up>,
    ending: Option<Up>,
}

/// A handler must not go on with nobody to hear its result.
impl Drop for Runs {
    fn drop(&mut self) {
        self.abandon();
    }
}

impl Runs {
    pub fn new(service: &Service, dispatchers: Vec<UnboundedSender<Vec<Job>>>) -> Self {
        Self {
            handlers: service.handlers.iter().cloned().collect(),
            dispatchers,
            runs: HashMap::default(),
            unbegun: VecDeque::new(),
            outlived: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn has_handlers(&self) -> bool {
        self.runs.values().any(|run| run.ending.is_none())
    }

    pub fn has_unsettled(&self) -> bool {
        self.runs.values().any(|run| run.ending.is_some())
    }

    pub fn start(
        &mut self,
        link: &mut Link,
        requests: Vec<Logged>,
        renewals: Vec<(Position, Logged)>,
        is_retiring: bool,
    ) {
        let mut renewals = HashMap::from_iter(renewals);
        let mut batches: Vec<Vec<Job>> = self.dispatchers.iter().map(|_| Vec::new()).collect();
        for request in requests {
            let (position, message) = (request.position(), request.message());
            self.settle(position);
            let options = self.handlers.get(&message.scope.capability).filter(|_| !is_retiring);
            let Some(options) = options else {
                link.say(&Up::HandedBack(position));
                continue;
            };
            let dispatcher = options.dispatcher(&message.scope.task, batches.len());
            let signal = Arc::new(Signal::new(renewals.remove(&position)));
            let run = Run {
                signal: signal.clone(),
                deadline: message.envelope.deadline,
                released: 0,
                parts: VecDeque::new(),
                ending: None,
            };
            self.runs.insert(position, run);
            self.unbegun.push_back((position, signal.clone()));
            batches[dispatcher].push(Job { request, signal });
        }
        for (dispatcher, batch) in self.dispatchers.iter().zip(batches) {
            if !batch.is_empty() {
                drop(dispatcher.send(batch));
            }
        }
    }

    pub fn emit(&mut self, link: &mut Link, emitted: Emitted, signal: &Arc<Signal>) {
        let request = emitted.request;
        let is_current = |run: &&mut Run| Arc::ptr_eq(&run.signal, signal) && run.ending.is_none();
        let Some(run) = self.runs.get_mut(&request).filter(is_current) else { return };
        let is_last = matches!(emitted.step, Step::End(_));
        let up = Up::Emit(emitted);
        if is_last {
            // One may end before it begins, and must not be handed back as well.
            signal.begin(|| ());
            self.outlived.extend(say_if_outliving(link, request, signal));
        }
        link.say(&up);
        if is_last { run.ending = Some(up) } else { run.parts.push_back(up) }
    }

    /// Says which handlers have begun, and which have returned.
    pub fn report(&mut self, link: &mut Link, is_thorough: bool) {
        let runs = &self.runs;
        let mut is_over = |(request, signal): &mut (Position, Arc<Signal>)| {
            let is_running = |run: &Run| Arc::ptr_eq(&run.signal, signal) && run.ending.is_none();
            let has_begun = !signal.await_begin();
            if has_begun && runs.get(request).is_some_and(is_running) {
                link.say(&Up::Begun(*request));
            }
            has_begun
        };
        while self.unbegun.pop_front_if(&mut is_over).is_some() {}
        if is_thorough || self.unbegun.len() <= FEW_UNBEGUN {
            self.unbegun.retain_mut(|claim| !is_over(claim));
        }
        for (request, _) in self.outlived.extract_if(.., |(_, signal)| !signal.outlives_request()) {
            link.say(&Up::Returned(request));
        }
    }

    /// Whether its handler had not begun.
    pub fn hand_back(&mut self, link: &mut Link, request: Position) -> bool {
        let is_withdrawn = self.runs.get(&request).is_some_and(|run| run.signal.withdraw());
        if is_withdrawn {
            self.runs.remove(&request);
            link.say(&Up::HandedBack(request));
        }
        is_withdrawn
    }

    /// Newest first, so that none begins ahead of an older one that was handed back.
    pub fn hand_back_all(&mut self, link: &mut Link) {
        for (request, _) in self.unbegun.clone().into_iter().rev() {
            self.hand_back(link, request);
        }
    }

    pub fn stop(&mut self, link: &mut Link, request: Position) {
        if !self.hand_back(link, request) {
            self.runs.get(&request).inspect(|run| _ = run.signal.stop());
        }
    }

    pub fn stop_overdue(&self, now: Time) {
        self.runs.values().filter(|run| run.deadline <= now).for_each(|run| _ = run.signal.stop());
    }

    pub fn renew(&self, request: Position, renewal: Logged) {
        if let Some(run) = self.runs.get(&request) {
            run.signal.renew(renewal);
        }
    }

    pub fn release(&mut self, request: Position) {
        if let Some(run) = self.runs.get_mut(&request)
            && let Some(Up::Emit(Emitted { step: Step::Part(units), .. })) = run.parts.pop_front()
        {
            run.released += 1;
            run.signal.release(units);
        }
    }

    pub fn settle(&mut self, request: Position) {
        if let Some(run) = self.runs.remove(&request).filter(|run| run.ending.is_none()) {
            run.signal.withdraw();
            run.signal.stop();
        }
    }

    pub fn abandon(&mut self) {
        Vec::from_iter(self.runs.keys().copied()).into_iter().for_each(|it| self.settle(it));
    }

    /// Those that had not begun were handed back when the last link was lost.
    pub fn holding(&self) -> Vec<(Position, u64)> {
        let mut all = Vec::from_iter(self.runs.iter().map(|(at, run)| (*at, run.released)));
        all.sort_unstable();
        all
    }

    pub fn say_again(&mut self, link: &mut Link) {
        self.outlived.clear();
        for (request, _) in self.holding() {
            let run = &self.runs[&request];
            run.parts.iter().for_each(|part| _ = link.say(part));
            let Some(ending) = &run.ending else { continue };
            self.outlived.extend(say_if_outliving(link, request, &run.signal));
            link.say(ending);
        }
    }

    pub fn into_inputs(mut self) -> (Vec<Holding>, Vec<Input>) {
        let (mut holding, mut inputs) = (Vec::new(), Vec::new());
        for (request, parts) in self.holding() {
            let Some(run) = self.runs.remove(&request) else { continue };
            for up in run.parts.into_iter().chain(run.ending) {
                if let Up::Emit(emitted) = up {
                    inputs.push(Input::Emit(emitted, run.signal.clone()));
                }
            }
            holding.push(Holding { request, parts, signal: run.signal });
        }
        (holding, inputs)
    }
}

fn say_if_outliving(
    link: &mut Link,
    request: Position,
    signal: &Arc<Signal>,
) -> Option<(Position, Arc<Signal>)> {
    let is_said = signal.outlives_request() && link.say(&Up::Outlives(request));
    is_said.then(|| (request, signal.clone()))
}
