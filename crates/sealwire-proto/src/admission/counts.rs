//! Step 9 of admission: approvals, uses and budgets.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::judge::Step;
use super::{Attempt, Policy, check_reach};
use crate::burst::Message;
use crate::grant::{Approvers, Link};
use crate::history::{Fact, History, HistoryError};
use crate::{Code, Identity, Pattern, Time, Verdict};

/// The totals of one burst so far, over those in the log.
pub(super) struct Counts<'a, H> {
    policy: &'a Policy,
    history: &'a H,
    /// Each count's total, and whether this burst changed it.
    totals: HashMap<Fact, (u64, bool)>,
    /// The totals that the envelope being judged would leave.
    charges: Vec<(Fact, u64)>,
}

impl<'a, H: History> Counts<'a, H> {
    pub fn new(policy: &'a Policy, history: &'a H) -> Self {
        Self { policy, history, totals: HashMap::default(), charges: Vec::new() }
    }

    /// Begins working out what a request costs. Nothing is charged until [`Self::charge`].
    pub fn begin(&mut self) {
        self.charges.clear();
    }

    pub fn check_limits(&mut self, chain: &Link, attempt: Attempt<'_>) -> Step {
        chain.links().try_for_each(|link| self.check_link(link, attempt))
    }

    pub fn check_approvers(
        &mut self,
        message: Message<'_>,
        chain: &Link,
        attempt: Attempt<'_>,
        now: Time,
    ) -> Step {
        for link in chain.links() {
            let rule = link.terms().rule_for(attempt.capability);
            if let Some(approvers) = rule.and_then(|(_, rule)| rule.approvers_for(attempt.payload))
            {
                self.check_approvals(message, link, approvers, attempt, now)?;
            }
        }
        Ok(())
    }

    pub fn charge(&mut self) {
        for (fact, total) in self.charges.drain(..) {
            self.totals.insert(fact, (total, true));
        }
    }

    /// In order, so that the entry has one encoding.
    pub fn into_totals(self) -> Vec<(Fact, u64)> {
        let changed = self.totals.into_iter().filter(|(_, (_, changed))| *changed);
        let mut totals: Vec<_> = changed.map(|(fact, (total, _))| (fact, total)).collect();
        totals.sort_unstable_by_key(|(fact, _)| u128::from_be_bytes(fact.0));
        totals
    }

    fn check_link(&mut self, link: &Link, attempt: Attempt<'_>) -> Step {
        let refuse = |code| Verdict::from(code).at_link(link.index());
        let counted =
            link.terms().rule_for(attempt.capability).filter(|(_, rule)| rule.is_counted());
        let Some((index, rule)) = counted else { return Ok(()) };
        if let Some(uses) = rule.uses
            && !self.add(Fact::uses(link, index), 1, uses)?
        {
            return Err(refuse(Code::Exhausted).in_field("uses").into());
        }
        if let Some(budget) = &rule.budget {
            let amount = attempt.payload.as_value().and_then(|value| budget.field.amount(value));
            let amount = amount.ok_or_else(|| refuse(Code::ConstraintFailed))?;
            let spent = Fact::spent(link, index);
            if !self.add(spent, amount, budget.limit)? {
                let mut verdict = refuse(Code::Exhausted).in_field(&budget.field.to_string());
                // Only a holder gets this far, and it could as well ask what is left.
                if attempt.rules >= 2 && !link.terms().is_approval {
                    let charged = self.total(spent)?.saturating_sub(refunded(self.history, spent)?);
                    verdict = verdict.leaving(budget.limit.saturating_sub(charged));
                }
                return Err(verdict.into());
            }
        }
        if link.terms().issued < self.policy.counts_since {
            let wait = self.policy.counts_since.since(link.terms().issued);
            return Err(refuse(Code::LogReset).by(wait).into());
        }
        Ok(())
    }

    /// All that has been charged to a count, refunded or not.
    fn total(&mut self, fact: Fact) -> Result<u64, HistoryError> {
        if let Some(&(total, _)) = self.totals.get(&fact) {
            return Ok(total);
        }
        let total = self.history.latest(fact)?.unwrap_or(0);
        if total > 0 {
            self.totals.insert(fact, (total, false));
        }
        Ok(total)
    }

    /// Whether `amount` more stays within `limit`.
    fn add(&mut self, fact: Fact, amount: u64, limit: u64) -> Result<bool, HistoryError> {
        let Some(total) = self.total(fact)?.checked_add(amount) else { return Ok(false) };
        // Few counts have had a refund, so it is looked up only where it decides.
        let fits = total <= limit || total.saturating_sub(refunded(self.history, fact)?) <= limit;
        if fits {
            self.charges.push((fact, total));
        }
        Ok(fits)
    }

    /// Every approval that counts is spent, also beyond those needed, so none is left to reuse.
    fn check_approvals(
        &mut self,
        message: Message<'_>,
        link: &Link,
        approvers: &Approvers,
        attempt: Attempt<'_>,
        now: Time,
    ) -> Step {
        let mut approved: Vec<Identity> = Vec::new();
        let mut refusal = Verdict::from(Code::ApprovalRequired);
        for approval in message.approvals() {
            let approver = approval.terms().issuer;
            if !approvers.among.contains(&approver) || !approves(approval, message, attempt) {
                continue;
            }
            match self.check_approval(approval, link, attempt, now) {
                Ok(()) if !approved.contains(&approver) => approved.push(approver),
                Ok(()) => {}
                Err(stop) => refusal = stop.into_refusal()?.in_field("approvals"),
            }
        }
        let enough = approved.len() >= usize::from(approvers.needed);
        if enough { Ok(()) } else { Err(refusal.at_link(link.index()).into()) }
    }

    fn check_approval(
        &mut self,
        approval: &Link,
        link: &Link,
        attempt: Attempt<'_>,
        now: Time,
    ) -> Step {
        let Policy { revocations, identity, .. } = self.policy;
        if revocations.is_approval_revoked(approval, link, identity, self.history)? {
            return Err(Code::Revoked.into());
        }
        self.policy.check_validity(approval, now)?;
        self.check_link(approval, attempt)
    }
}

impl Policy {
    /// Whether enough of an admitted request's approvals are unrevoked, and at `now` unexpired.
    #[inline]
    pub(super) fn check_approvals_stand(
        &self,
        request: Message<'_>,
        chain: &Link,
        now: Option<Time>,
        history: &impl History,
    ) -> Step {
        if request.envelope.extras().approvals.is_empty() {
            return Ok(());
        }
        let attempt = Attempt::of(request, self.rules);
        for link in chain.links() {
            let rule = link.terms().rule_for(&request.scope.capability);
            let Some(approvers) = rule.and_then(|(_, rule)| rule.approvers_for(attempt.payload))
            else {
                continue;
            };
            let mut standing = Vec::new();
            for approval in request.approvals() {
                if approves(approval, request, attempt)
                    && now.is_none_or(|now| self.check_validity(approval, now).is_ok())
                    && !self.revocations.is_approval_revoked(
                        approval,
                        link,
                        &self.identity,
                        history,
                    )?
                {
                    standing.push(approval.terms().issuer);
                }
            }
            let approved = approvers.among.iter().filter(|approver| standing.contains(approver));
            if approved.count() < approvers.needed.into() {
                let revoked = Verdict::from(Code::Revoked).at_link(link.index());
                return Err(revoked.in_field("approvals").into());
            }
        }
        Ok(())
    }
}

/// Whether `approval` is someone else's message-scoped approval of this very message.
fn approves(approval: &Link, message: Message<'_>, attempt: Attempt<'_>) -> bool {
    let terms = approval.terms();
    let sender = message.burst.route.sender;
    let rule = check_reach(approval, attempt.receiver, attempt.capability);
    terms.is_approval
        && !terms.is_unsupported()
        && terms.parent.is_none()
        && terms.holder == sender
        && terms.issuer != sender
        && terms.task == Some(message.scope.task)
        && rule.is_ok_and(|rule| {
            // An approval of version 1 has neither, and does not say whom the call is for.
            let says_whom = terms.principal.is_some() || rule.count.is_some();
            let is_for_another = attempt.rules >= 2
                && says_whom
                && terms.principal.as_deref() != message.scope.principal();
            !is_for_another
                && rule.uses == Some(1)
                && rule.payload.is_some_and(|exact| attempt.is_exactly(&exact))
                && rule.arguments.is_none()
        })
}

pub(super) fn refunded(history: &impl History, count: Fact) -> Result<u64, HistoryError> {
    Ok(history.latest(Fact::refunded(count))?.unwrap_or(0))
}

/// What is left of one counted rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[warn(missing_docs)]
#[non_exhaustive]
pub struct Remaining {
    /// The link, counted from 0 at the root.
    pub link: usize,
    /// The rule's, in that link.
    pub pattern: Pattern,
    /// The calls left, if the rule counts them.
    pub uses: Option<u64>,
    /// The budget's field, and the amount left.
    pub budget: Option<(String, u64)>,
}

/// What is left of each rule in `chain` that this node counts.
pub fn remaining(
    policy: &Policy,
    history: &impl History,
    chain: &Link,
) -> Result<Vec<Remaining>, HistoryError> {
    let mut all = Vec::new();
    for link in chain.links() {
        let left = |fact, limit: u64| {
            if link.terms().issued < policy.counts_since {
                return Ok(0);
            }
            let charged = history.latest(fact)?.unwrap_or(0);
            Ok(limit.saturating_sub(charged.saturating_sub(refunded(history, fact)?)))
        };
        for (index, rule) in link.terms().rules.iter().enumerate() {
            if !rule.is_counted() || rule.audience != Some(policy.identity) {
                continue;
            }
            let uses = rule.uses.map(|uses| left(Fact::uses(link, index), uses)).transpose()?;
            let budget = rule.budget.as_ref().map(|budget| {
                Ok((budget.field.to_string(), left(Fact::spent(link, index), budget.limit)?))
            });
            let pattern = rule.pattern.clone();
            let budget = budget.transpose()?;
            all.push(Remaining { link: link.index(), pattern, uses, budget });
        }
    }
    Ok(all)
}
