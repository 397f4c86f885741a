//! Only the most specific pattern of a grant applies, so a narrower rule could drop the limits of a
//! wider one without anyone meaning it to.

use super::issue::fail;
use super::{Approvers, IssueError, RuleDraft};
use crate::constraint::{Arguments, Constraint};

pub(super) fn check_shedding(rules: &[RuleDraft]) -> Result<(), IssueError> {
    for narrow in rules.iter().filter(|rule| !rule.overrides) {
        let is_wider = |wide: &&RuleDraft| {
            wide.pattern != narrow.pattern && wide.pattern.covers(&narrow.pattern)
        };
        let nearest = rules.iter().filter(is_wider).max_by_key(|wide| wide.pattern.specificity());
        let Some(wide) = nearest else { continue };
        let shed = shed_limits(narrow, wide);
        if !shed.is_empty() {
            return fail(
                format!(
                    "{} would escape the {} of {}",
                    narrow.pattern,
                    shed.join(" and "),
                    wide.pattern
                ),
                "only the most specific rule applies. Put the wider limits on the task or a parent \
                 grant, where they bind every rule, or mark the narrower rule with `overrides`",
            );
        }
    }
    Ok(())
}

fn shed_limits(narrow: &RuleDraft, wide: &RuleDraft) -> Vec<&'static str> {
    let shares_count = narrow.count.is_some() && narrow.count == wide.count;
    let keeps_uses = match (narrow.uses, wide.uses) {
        (_, None) => true,
        (Some(own), Some(wider)) => shares_count && own <= wider,
        (None, Some(_)) => false,
    };
    let keeps_budget = match (&narrow.budget, &wide.budget) {
        (_, None) => true,
        (Some(own), Some(wider)) => {
            shares_count && own.field == wider.field && own.limit <= wider.limit
        }
        (None, Some(_)) => false,
    };
    let keeps_payload = match (&narrow.payload, &wide.payload) {
        (_, None) => true,
        (Some((own, _)), Some((wider, _))) => own.view().equals(wider.view()),
        (None, Some(_)) => false,
    };
    let keeps_threshold =
        wide.approvers.is_none() || narrow.waiver.is_none() || narrow.waiver == wide.waiver;
    let kept = [
        ("approvers", wide.approvers.as_ref().is_none_or(|wider| keeps_approvers(narrow, wider))),
        ("threshold for approval", keeps_threshold),
        ("uses", keeps_uses),
        ("budget", keeps_budget),
        ("conditions", keeps_conditions(narrow, wide)),
        ("exact payload", keeps_payload),
        ("receiver", wide.audience.is_none() || narrow.audience.is_some()),
    ];
    kept.into_iter().filter(|(_, is_kept)| !is_kept).map(|(name, _)| name).collect()
}

fn keeps_approvers(narrow: &RuleDraft, wider: &Approvers) -> bool {
    narrow.approvers.as_ref().is_some_and(|own| {
        own.needed >= wider.needed && own.among.iter().all(|one| wider.among.contains(one))
    })
}

fn keeps_conditions(narrow: &RuleDraft, wide: &RuleDraft) -> bool {
    let Some(wider) = &wide.arguments else { return true };
    let budget_field = wide.budget.as_ref().map(|budget| &budget.field);
    if let Some((payload, _)) = &narrow.payload {
        return wider.check(payload.view().as_value(), budget_field).is_ok();
    }
    let Some(own) = &narrow.arguments else { return false };
    // Narrowing appends the conditions that a child leaves out.
    Arguments::narrow(Some(own.clone()), wider, budget_field).is_ok_and(|narrowed| {
        let left_out = &narrowed.conditions[own.conditions.len()..];
        left_out.iter().all(|condition| condition.constraint == Constraint::Any)
    })
}
