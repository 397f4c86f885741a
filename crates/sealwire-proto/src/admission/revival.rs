//! Taking back the key and the counts that a dropped request gave up, so that it can run after all.

use super::counts::Counts;
use super::judge::{JudgeError, Step, Stop};
use super::{Attempt, needs_rule};
use crate::history::{Fact, History, HistoryError, Story};
use crate::ledger::{Ledger, Recheck};
use crate::record::{Event, Logged};
use crate::{Code, Ending, Position, Time, Verdict};

/// The new totals of the counts that a request is charged.
pub type Totals = Vec<(Fact, u64)>;

/// Whether it is a request that was admitted here, and whose last ending allows a revival.
fn was_dropped(request: &Logged, history: &impl History) -> Result<bool, HistoryError> {
    let position = request.position();
    let Event::Received(received) = request.entry().event() else { return Ok(false) };
    let stories = Story::of_burst(history, position.entry(), request.entry())?;
    Ok(received.judgement.verdicts[position.index()].code == Code::Admitted
        && stories[position.index()].ending.is_some_and(Ending::is_revivable))
}

impl Ledger {
    /// The counts of a `Revived` entry, or why `request` cannot have one.
    pub fn decide_revival(
        &self,
        request: &Logged,
        history: &impl History,
        now: Time,
    ) -> Result<Result<Totals, Verdict>, HistoryError> {
        match self.charge_again(request, history, now) {
            Ok(totals) => Ok(Ok(totals)),
            Err(Stop::Verdict(verdict, _)) => Ok(Err(verdict)),
            Err(Stop::Error(JudgeError::PayloadErased)) => Ok(Err(Code::Erased.into())),
            Err(Stop::Error(JudgeError::History(error))) => Err(error),
        }
    }

    fn charge_again(&self, request: &Logged, history: &impl History, now: Time) -> Step<Totals> {
        let policy = self.policy();
        let message = request.message();
        let (Some(chain), Some(_)) = (&message.scope.chain, message.payload_ref()) else {
            return Err(Stop::Error(JudgeError::PayloadErased));
        };
        let key = &message.envelope.extras().key;
        if let Some(key) = key {
            let task = &message.scope.task;
            let earlier = Fact::received_key(&message.burst.route.sender, task, key);
            let latest = history.latest(Fact::task_key(task, key))?.max(history.latest(earlier)?);
            if latest != Some(request.position().0) {
                return Err(Verdict::from(Code::Conflict).in_field("key").into());
            }
        }
        let mut counts = Counts::new(policy, history);
        if needs_rule(&message.scope.capability, key.is_some(), policy.rules) {
            let attempt = Attempt::of(message, policy.rules);
            counts.check_limits(chain, attempt)?;
            counts.check_approvers(message, chain, attempt, now)?;
            counts.charge();
        }
        Ok(counts.into_totals())
    }

    pub(crate) fn recheck_revival(
        &self,
        request: Position,
        counts: &Totals,
        history: &impl History,
        now: Time,
    ) -> Result<Recheck, HistoryError> {
        if request.entry() < history.archived()? {
            return Ok(Recheck::Erased);
        }
        let entry = (request.entry() < self.size()).then(|| history.entry(request.entry()));
        let Some(request) = entry.transpose()?.and_then(|entry| Logged::new(request, entry)) else {
            return Ok(Recheck::Differs(0));
        };
        if !was_dropped(&request, history)?
            || self.policy().check_authority(request.message(), history)?.is_err()
        {
            return Ok(Recheck::Differs(0));
        }
        Ok(match self.decide_revival(&request, history, now)? {
            Ok(expected) if expected == *counts => Recheck::Follows,
            Err(verdict) if verdict.code == Code::Erased => Recheck::Erased,
            _ => Recheck::Differs(0),
        })
    }
}
