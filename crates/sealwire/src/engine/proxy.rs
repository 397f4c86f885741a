//! What stands in for the engine in a member that does not have the log. It takes the same inputs, and
//! turns them into messages for the process that has it. Like the engine, it has no socket or thread.

mod asks;
mod calls;
mod runs;

use std::time::Duration;

use sealwire_log::LogError;
use sealwire_proto::{Digest, LogId, Pattern};
use tokio::sync::mpsc::UnboundedSender;

use asks::Asks;
use calls::Calls;
use runs::Runs;

use super::link::{Down, Frames, Up};
use super::members::Carried;
use super::output::{Output, Responder};
use super::{Command, Input, Job, Query, Service, Setup};
use crate::State;
use crate::model::clock::Clock;
use crate::model::limits::{HOLDER_WAIT, MEMBER_LEASE};

pub struct Proxy {
    clock: Clock,
    runs: Runs,
    calls: Calls,
    asks: Asks,
    link: Link,
    descriptions: Vec<(Pattern, String)>,
    /// The log that its positions are in.
    log: Option<LogId>,
    /// See [`Down::Durable`].
    durable: u64,
    pub is_retiring: bool,
    pub is_draining: bool,
}

/// What is to be said, while there is a link to say it on.
#[derive(Default)]
struct Link {
    frames: Option<Frames>,
    /// How many `Jobs` have come on it, and of how many it has said so.
    jobs: u64,
    jobs_said: u64,
}

impl Link {
    /// Whether it is said.
    #[inline]
    fn say(&mut self, up: &Up) -> bool {
        let Some(frames) = &mut self.frames else { return false };
        if std::mem::replace(&mut self.jobs_said, self.jobs) != self.jobs {
            frames.push(&Up::Heard(self.jobs));
        }
        frames.push(up);
        true
    }

    fn is_up(&self) -> bool {
        self.frames.is_some()
    }
}

/// What concerns the node around a proxy.
pub enum News {
    Welcome { count_secret: Digest },
    Dismissed(String),
    Configured,
    Network(bytes::Bytes),
}

impl Proxy {
    pub fn new(
        service: &Service,
        dispatchers: Vec<UnboundedSender<Vec<Job>>>,
        clock: Clock,
    ) -> Self {
        Self {
            clock,
            runs: Runs::new(service, dispatchers),
            calls: Calls::default(),
            asks: Asks::default(),
            link: Link::default(),
            descriptions: service.descriptions.clone(),
            log: None,
            durable: 0,
            is_retiring: false,
            is_draining: false,
        }
    }

    pub fn is_linked(&self) -> bool {
        self.link.is_up()
    }

    pub fn take_input(&mut self, input: Input) {
        match input {
            Input::Call(call, waiter) => self.calls.add(&mut self.link, call, waiter),
            Input::Emit(emitted, signal) => self.runs.emit(&mut self.link, emitted, &signal),
            Input::Command(command, responder) => match *command {
                Command::Retire | Command::Drain => {
                    self.is_draining |= matches!(*command, Command::Drain);
                    self.retire();
                    responder.send(().into());
                }
                _ => self.ask(|id| Up::Command { id, command }, responder),
            },
            Input::Query(query, responder) => match self.answer(&query) {
                Some(output) => responder.send(output),
                None => self.ask(|id| Up::Query { id, query }, responder),
            },
            // A wake, or what is left from a log that this process had.
            _ => {}
        }
    }

    fn ask(&mut self, asked: impl FnOnce(u64) -> Up, responder: Responder) {
        self.asks.add(&mut self.link, asked, responder, self.clock.now());
    }

    fn answer(&self, query: &Query) -> Option<Output> {
        Some(match query {
            // A result that nobody has been given is still worth the wait.
            Query::HasHandlers if !self.is_linked() => (!self.runs.is_empty()).into(),
            Query::HasHandlers => self.runs.has_handlers().into(),
            Query::AwaitsPeers => self.runs.has_unsettled().into(),
            Query::State if self.is_retiring => State::Draining.into(),
            Query::State if !self.is_linked() => State::Starting.into(),
            _ => return None,
        })
    }

    fn retire(&mut self) {
        if !std::mem::replace(&mut self.is_retiring, true) {
            self.link.say(&Up::Retire);
            self.runs.hand_back_all(&mut self.link);
        }
    }

    pub fn hear(&mut self, down: Down) -> Option<News> {
        let Self { runs, calls, asks, link, .. } = self;
        match down {
            Down::Welcome { log, count_secret } => {
                self.resume(log);
                return Some(News::Welcome { count_secret });
            }
            Down::Dismissed(reason) => return Some(News::Dismissed(reason)),
            Down::Configured => return Some(News::Configured),
            Down::Network(view) => return Some(News::Network(view)),
            // It says nothing of calls that have yet to be said again.
            Down::Durable(_) if !link.is_up() => {}
            Down::Durable(entries) => self.durable = entries,
            Down::Jobs { requests, renewals } => {
                link.jobs += 1;
                runs.start(link, requests.0, renewals, self.is_retiring)
            }
            Down::Renewed { request, renewal } => runs.renew(request, renewal),
            Down::Stop(request) => runs.stop(link, request),
            Down::Recall(request) => drop(runs.hand_back(link, request)),
            Down::Released(request) => runs.release(request),
            Down::Settled(request) => runs.settle(request),
            Down::Placed { id, position } => calls.place(id, position),
            Down::Report { id, report, is_last } => calls.report(link, id, report, is_last),
            Down::Output { id, output } => asks.answer(id, output),
        }
        None
    }

    /// Positions mean nothing in a log that was restored or begun anew.
    fn follow(&mut self, log: LogId) {
        if self.log.replace(log).is_some_and(|known| known != log) {
            self.runs.abandon();
            self.calls.fail_sent(&LogError::elsewhere("this node's log was replaced"));
        }
    }

    fn resume(&mut self, log: LogId) {
        self.follow(log);
        let link = &mut self.link;
        *link = Link { frames: Some(Frames::default()), ..Link::default() };
        let (unsure, from) = self.calls.unsure();
        link.say(&Up::Resume { holding: self.runs.holding(), unsure, from });
        if self.is_retiring {
            link.say(&Up::Retire);
        }
        for (pattern, json) in self.descriptions.iter().cloned() {
            link.say(&Up::Describe { pattern, json });
        }
        self.calls.say_again(link);
        self.runs.say_again(link);
        self.asks.say_again(link);
        link.say(&Up::Resumed);
    }

    pub fn lose_link(&mut self) {
        if self.link.frames.take().is_some() {
            self.runs.hand_back_all(&mut self.link);
            self.calls.lose_link(self.durable);
            self.asks.lose_link(self.clock.now());
        }
    }

    /// All that is to be said now. With `must_beat` that is at least a heartbeat.
    pub fn take_frames(&mut self, must_beat: bool) -> Vec<Vec<u8>> {
        self.runs.report(&mut self.link, must_beat);
        let Some(frames) = &mut self.link.frames else { return Vec::new() };
        if must_beat && frames.is_empty() {
            frames.begin();
        }
        frames.take()
    }

    /// Ends what has waited too long. The engine does that sooner, while it can be heard.
    /// `silence` is how long its link has carried nothing, as when the holder is paused.
    pub fn sweep(&mut self, silence: Duration) {
        let now = self.clock.now();
        self.calls.sweep(&mut self.link, now);
        if !self.is_linked() || silence >= MEMBER_LEASE {
            self.runs.stop_overdue(now);
        }
        if !self.is_linked() || silence >= HOLDER_WAIT {
            self.asks.sweep(self.link.is_up(), now);
        }
    }

    /// Says its last words, and stops its handlers.
    pub fn leave(&mut self) {
        self.runs.hand_back_all(&mut self.link);
        let begun = self.runs.holding().into_iter().map(|(request, _)| request).collect();
        self.link.say(&Up::Leave(begun));
        self.runs.abandon();
    }

    /// Readies `setup` for this process to take the log.
    pub fn prepare(&self, setup: &mut Setup) {
        setup.resumes = true;
        setup.is_retiring = self.is_retiring;
        setup.is_draining = self.is_draining;
    }

    /// The first inputs of an engine that this process has started on `log`. It must have no link.
    pub fn into_inputs(mut self, log: LogId) -> Vec<Input> {
        self.follow(log);
        let (_, from) = self.calls.unsure();
        let (unsure, calls) = self.calls.into_calls();
        let (holding, emitted) = self.runs.into_inputs();
        let mut inputs = vec![Input::Resume(Box::new(Carried { holding, unsure, from }))];
        inputs.extend(calls.into_iter().map(|(call, waiter)| Input::Call(call, waiter)));
        inputs.extend(emitted.into_iter().chain(self.asks.into_inputs()));
        inputs
    }
}
