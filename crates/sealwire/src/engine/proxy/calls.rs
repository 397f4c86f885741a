//! A member's calls, until each has had its last report. None is ever sent twice: one whose position
//! is known is watched again, and any other that may have been logged is first looked for.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sealwire_log::LogError;
use sealwire_proto::{Position, Time};

use super::Link;
use crate::engine::link::{Mark, Up, Wait};
use crate::engine::{Call, Report, Waiter, buffer_cost};
use crate::model::limits::HOLDER_WAIT;

/// How long after its time a call waits for the engine's own word, which says more.
const SLACK: Duration = Duration::from_secs(2);
const NO_ANSWER: &str = "the process that has this node's log does not answer";

type Waiting = Vec<(Call, Waiter)>;

#[derive(Default)]
pub struct Calls {
    open: BTreeMap<u64, Open>,
    next: u64,
}

struct Open {
    /// An `Up::Call`.
    said: Up,
    waiter: Waiter,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Unsaid,
    Said,
    /// It was said on an earlier link, and may have been logged from this entry on.
    Unsure(u64),
    Placed,
}

impl Open {
    fn call(&mut self) -> &mut Call {
        match &mut self.said {
            Up::Call { call, .. } => call,
            _ => unreachable!("only calls are kept here"),
        }
    }

    fn is_submit(&self) -> bool {
        matches!(&self.said, Up::Call { call, .. } if matches!(**call, Call::Submit { .. }))
    }

    fn say(&mut self, link: &mut Link) {
        if link.say(&self.said) && self.progress == Progress::Unsaid {
            self.progress = Progress::Said;
        }
    }

    /// From now on it only watches, and its payload is dropped.
    fn place(&mut self, position: Position) {
        if self.is_submit() || matches!(self.call(), Call::Watch { .. }) {
            *self.call() = Call::Watch { request: position, after: position };
            self.progress = Progress::Placed;
        }
    }

    fn time_out(mut self) {
        let cause = Some(NO_ANSWER.into());
        let report = match (self.progress, self.call()) {
            (Progress::Unsaid, Call::Submit { .. }) => Report::Undelivered(cause),
            (_, Call::Submit { .. }) => Report::NoRoom(LogError::elsewhere(NO_ANSWER)),
            (
                _,
                Call::Watch { request, .. } | Call::Cancel(request) | Call::Renew { request, .. },
            ) => Report::Unknown { position: *request, cause },
        };
        self.waiter.finish(report);
    }
}

impl Calls {
    pub fn add(&mut self, link: &mut Link, call: Call, waiter: Waiter) {
        let Waiter { wants_only_logged, wants_ending, withdraws, until, .. } = waiter;
        let is_stream = waiter.listener.is_stream();
        let wait = Wait { is_stream, wants_only_logged, wants_ending, withdraws, until };
        self.next += 1;
        let said = Up::Call { id: self.next, call: Box::new(call), wait };
        let mut open = Open { said, waiter, progress: Progress::Unsaid };
        open.say(link);
        self.open.insert(self.next, open);
    }

    pub fn place(&mut self, id: u64, position: Position) {
        // The others are told their position, and a link may end between the two messages.
        let hears_no_position =
            |open: &&mut Open| !open.waiter.wants_only_logged && !open.waiter.listener.is_stream();
        if let Some(open) = self.open.get_mut(&id).filter(hears_no_position) {
            open.place(position);
        }
    }

    pub fn report(&mut self, link: &mut Link, id: u64, report: Report, is_last: bool) {
        if is_last {
            if let Some(open) = self.open.remove(&id) {
                open.waiter.finish(report);
            }
            return;
        }
        let Some(open) = self.open.get_mut(&id) else { return };
        match &report {
            Report::Logged(position) => open.place(*position),
            Report::Reply(reply) => {
                if let Some(buffered) = open.waiter.listener.buffered() {
                    buffered.fetch_add(buffer_cost(reply), Ordering::Relaxed);
                }
                if let Call::Watch { after, .. } = open.call() {
                    *after = reply.position();
                }
            }
            _ => {}
        }
        open.waiter.listener.pass(report);
        if open.waiter.is_gone() {
            self.open.remove(&id);
            link.say(&Up::Forget(id));
        }
    }

    pub fn lose_link(&mut self, durable: u64) {
        for open in self.open.values_mut().filter(|open| open.progress == Progress::Said) {
            open.progress = Progress::Unsure(durable);
        }
    }

    /// The calls that may have been logged, and the first entry in which any may be.
    pub fn unsure(&self) -> (Vec<(u64, Mark)>, u64) {
        let unsure = self.open.iter().filter_map(|(id, open)| match (&open.said, open.progress) {
            (Up::Call { call, .. }, Progress::Unsure(from)) => Some(((*id, call.mark()?), from)),
            _ => None,
        });
        let (calls, starts): (Vec<_>, Vec<_>) = unsure.unzip();
        (calls, starts.into_iter().min().unwrap_or(0))
    }

    pub fn say_again(&mut self, link: &mut Link) {
        self.open.values_mut().for_each(|open| open.say(link));
    }

    pub fn fail_sent(&mut self, error: &LogError) {
        for (_, open) in self.open.extract_if(.., |_, open| open.progress != Progress::Unsaid) {
            open.waiter.finish(Report::NoRoom(error.clone()));
        }
    }

    pub fn sweep(&mut self, link: &mut Link, now: Time) {
        // Nobody waits for the cancel of a stream that was closed, and it must go all the same.
        let is_over = |_: &u64, open: &mut Open| match open.call() {
            Call::Cancel(_) => open.waiter.until + HOLDER_WAIT <= now,
            _ => open.waiter.is_gone() || open.waiter.until + SLACK <= now,
        };
        for (id, open) in Vec::from_iter(self.open.extract_if(.., is_over)) {
            link.say(&Up::Forget(id));
            open.time_out();
        }
    }

    /// Those that may have been logged, and the rest.
    pub fn into_calls(self) -> (Waiting, Waiting) {
        let (mut unsure, mut rest) = (Vec::new(), Vec::new());
        for open in self.open.into_values() {
            let is_unsure = open.is_submit() && matches!(open.progress, Progress::Unsure(_));
            if let Up::Call { call, .. } = open.said {
                if is_unsure { &mut unsure } else { &mut rest }.push((*call, open.waiter));
            }
        }
        (unsure, rest)
    }
}
