//! Step 8 of admission: idempotency keys.

use foldhash::HashMap;

use super::Policy;
use super::judge::{JudgeError, Step, Stop};
use crate::burst::Message;
use crate::envelope::Scope;
use crate::history::{Fact, History, Stories};
use crate::payload::PayloadRef;
use crate::{Code, Identity, Position, TaskId, Verdict, wire_struct};

/// Where to look for keys that were bound under the rules of version 1. The log indexed those by
/// sender, and of an archived one it keeps nothing else.
#[derive(Clone, Debug, Default)]
pub(crate) struct EarlierKeys {
    /// The entry at which those rules ended.
    pub until: u64,
    /// Everyone who was known by then, in order.
    pub senders: Vec<Identity>,
}
wire_struct!(EarlierKeys { until, senders });

/// The keys that one burst has bound so far, over those in the log.
pub(super) struct Keys<'a, H> {
    policy: &'a Policy,
    history: &'a H,
    /// The number of the burst's entry.
    entry: u64,
    stories: Stories,
    bound: HashMap<Fact, usize>,
    /// The last task that was asked about, and whether it began under the rules of version 1.
    last_task: Option<(TaskId, bool)>,
}

impl<'a, H: History> Keys<'a, H> {
    pub fn new(policy: &'a Policy, history: &'a H, entry: u64) -> Self {
        Self {
            policy,
            history,
            entry,
            stories: Stories::default(),
            bound: HashMap::default(),
            last_task: None,
        }
    }

    /// Stops a request whose key is bound. Otherwise it gives what to [`bind`](Self::bind).
    pub fn check(&mut self, message: Message<'_>, key: &str) -> Step<Fact> {
        let sender = &message.burst.route.sender;
        let task = &message.scope.task;
        let fact = match self.policy.rules {
            1 => Fact::received_key(sender, task, key),
            _ => Fact::task_key(task, key),
        };
        if let Some(first) = self.bound.get(&fact).and_then(|&at| message.burst.message(at)) {
            return Err(self.repeat(first, Position::new(self.entry, first.index), message));
        }
        let was_bound = self.check_log(message, fact)?;
        if !was_bound && self.began_earlier(task)? {
            let others = self.policy.earlier_keys.senders.iter().filter(|other| *other != sender);
            for earlier in [sender].into_iter().chain(others) {
                self.check_log(message, Fact::received_key(earlier, task, key))?;
            }
        }
        Ok(fact)
    }

    pub fn bind(&mut self, fact: Fact, message: Message<'_>) {
        self.bound.insert(fact, message.index);
    }

    pub fn has_bound_for_tasks(&self) -> bool {
        self.policy.rules >= 2 && !self.bound.is_empty()
    }

    /// Passes if the key is free, and says whether it was ever bound.
    fn check_log(&mut self, message: Message<'_>, fact: Fact) -> Step<bool> {
        let Some(position) = self.history.latest(fact)?.map(Position) else { return Ok(false) };
        if position.entry() < self.history.archived()? {
            return Err(Stop::Verdict(Verdict::from(Code::Erased).in_field("key"), Some(position)));
        }
        let first = self.history.logged(position)?;
        if self.stories.get(self.history, &first)?.frees_key() {
            return Ok(true);
        }
        Err(self.repeat(first.message(), position, message))
    }

    fn began_earlier(&mut self, task: &TaskId) -> Step<bool> {
        let earlier = &self.policy.earlier_keys;
        if earlier.senders.is_empty() {
            return Ok(false);
        }
        if let Some((_, answer)) = self.last_task.filter(|(last, _)| last == task) {
            return Ok(answer);
        }
        let first = self.history.first_posting(Fact::task(&task.uuid))?;
        let answer = first.is_some_and(|entry| entry < earlier.until);
        self.last_task = Some((*task, answer));
        Ok(answer)
    }

    fn repeat(&self, first: Message<'_>, position: Position, again: Message<'_>) -> Stop {
        let Some(payload) = again.payload_ref() else {
            return Stop::Error(JudgeError::PayloadErased);
        };
        let code = match first.payload_ref() {
            None => Code::Erased,
            Some(earlier) if self.policy.rules == 1 => {
                let is_same =
                    earlier == payload && first.scope.capability == again.scope.capability;
                if is_same { Code::Retry } else { Code::Conflict }
            }
            // The first one's result was never kept.
            Some(_) if again.envelope.wants_reply() && !first.envelope.wants_reply() => {
                Code::Conflict
            }
            Some(_) => first.repeated_by(again.scope, payload),
        };
        let verdict = match code {
            Code::Retry => Code::Retry.into(),
            code => Verdict::from(code).in_field("key"),
        };
        Stop::Verdict(verdict, Some(position))
    }
}

impl Message<'_> {
    /// What a later request with this one's idempotency key is: `retry`, `conflict` or `erased`.
    pub fn repeated_by(self, scope: &Scope, payload: PayloadRef<'_>) -> Code {
        let Some(first) = self.payload_ref() else { return Code::Erased };
        let is_same = self.scope.capability == scope.capability
            && self.scope.principal() == scope.principal()
            && first.equals(payload);
        if is_same { Code::Retry } else { Code::Conflict }
    }
}
