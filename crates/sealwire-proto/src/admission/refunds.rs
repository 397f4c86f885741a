//! Giving back what a request was charged, once it has ended safe to retry.

use std::collections::BTreeMap;

use super::counts::refunded;
use crate::Code;
use crate::burst::Message;
use crate::grant::Link;
use crate::history::{Fact, History, HistoryError};
use crate::record::{Event, Logged, Received};

/// Whether an admitted request may have been charged anything.
pub(crate) fn is_charged(request: Message<'_>) -> bool {
    let capability = &request.scope.capability;
    let is_counted =
        |link: &Link| link.terms().rule_for(capability).is_some_and(|(_, rule)| rule.is_counted());
    let mut links = request.scope.chain.iter().flat_map(|chain| chain.ancestry());
    !capability.needs_no_rule() && (links.any(is_counted) || request.approvals().next().is_some())
}

pub(crate) struct Refund {
    /// All that each count has been given back, in the facts' order.
    pub totals: Vec<(Fact, u64)>,
    /// Whether an amount went with its payload. That amount stays charged.
    pub lacks_amount: bool,
}

/// The counts once `requests` have had their refunds.
pub(crate) fn refund_of<'a>(
    requests: impl IntoIterator<Item = &'a Logged>,
    history: &impl History,
) -> Result<Refund, HistoryError> {
    let mut totals = BTreeMap::new();
    let mut lacks_amount = false;
    for request in requests {
        for (count, amount) in charges(request) {
            let before = match totals.get(&count) {
                Some(&total) => total,
                None => refunded(history, count)?,
            };
            lacks_amount |= amount.is_none();
            totals.insert(count, before.saturating_add(amount.unwrap_or(0)));
        }
    }
    Ok(Refund { totals: totals.into_iter().collect(), lacks_amount })
}

/// Each count once, also if several links name it. An amount whose payload is erased is `None`.
fn charges(request: &Logged) -> BTreeMap<Fact, Option<u64>> {
    let message = request.message();
    let mut charges = BTreeMap::new();
    for link in message.scope.chain.iter().flat_map(|chain| chain.ancestry()) {
        let Some((index, rule)) = link.terms().rule_for(&message.scope.capability) else {
            continue;
        };
        if rule.uses.is_some() {
            charges.insert(Fact::uses(link, index), Some(1));
        }
        if let Some(field) = rule.budget_field() {
            let amount = message.payload_ref().map(|payload| {
                payload.as_value().and_then(|value| field.amount(value)).unwrap_or(0)
            });
            charges.insert(Fact::spent(link, index), amount);
        }
    }
    if let Event::Received(received) = request.entry().event() {
        let spent = approval_counts(message).filter(|count| is_spent_by(received, message, count));
        charges.extend(spent.map(|count| (count, Some(1))));
    }
    charges
}

fn approval_counts(message: Message<'_>) -> impl Iterator<Item = Fact> {
    let approvals = message.approvals().filter(|approval| approval.terms().is_approval);
    approvals.filter_map(move |approval| {
        let (index, _) = approval.terms().rule_for(&message.scope.capability)?;
        Some(Fact::uses(approval, index))
    })
}

/// A request may bring approvals that were spent before, and those stay spent. An entry only says
/// what its whole burst was charged, so one that two admitted requests brought stays spent too.
fn is_spent_by(received: &Received, request: Message<'_>, count: &Fact) -> bool {
    let judgement = &received.judgement;
    let also_brings = |other: Message<'_>| {
        other.index != request.index
            && judgement.verdicts[other.index].code == Code::Admitted
            && approval_counts(other).any(|brought| brought == *count)
    };
    judgement.counts.iter().any(|(charged, _)| charged == count)
        && !received.burst.messages().any(also_brings)
}
