//! What a task's grants ask of a call, in sentences for a model. They come from the grants, and not from the peer.

use sealwire_proto::admission::check_reach;
use sealwire_proto::grant::Rule;
use sealwire_proto::internal::GrantExt;

use crate::model::approval::unless_waived;
use crate::model::text::printable;
use crate::{Grant, Identity, Pattern};

pub fn covers(grant: &Grant, peer: &Identity, pattern: &Pattern) -> bool {
    let reaches = |sample| grant.chain().links().all(|it| check_reach(it, peer, &sample).is_ok());
    pattern.sample().is_some_and(reaches)
}

/// A call goes under the first of `grants` that allows it, so several are alternatives.
pub fn of(grants: &[Grant], pattern: &Pattern) -> Vec<String> {
    let mut each = Vec::from_iter(grants.iter().map(|grant| of_one(grant, pattern)));
    each.dedup();
    if each.len() == 1 || each.iter().all(Vec::is_empty) {
        return each.concat();
    }
    let alternative = |(index, sentences): (usize, &Vec<String>)| {
        let words = if sentences.is_empty() { "Any call.".into() } else { sentences.join(" ") };
        format!("{}: {words}", if index == 0 { "Either" } else { "Or" })
    };
    each.iter().enumerate().map(alternative).collect()
}

fn of_one(grant: &Grant, pattern: &Pattern) -> Vec<String> {
    let Some(sample) = pattern.sample() else { return Vec::new() };
    let links = grant.chain().ancestry();
    let rules: Vec<&Rule> = links.filter_map(|it| Some(it.terms().rule_for(&sample)?.1)).collect();
    let mut all = Vec::new();
    let mut say = |sentence: String| {
        if !all.contains(&sentence) {
            all.push(sentence);
        }
    };
    let arguments = rules.iter().filter_map(|rule| rule.arguments.as_ref());
    for condition in arguments.clone().flat_map(|arguments| &arguments.conditions) {
        say(format!("Allowed only where `{condition}`."));
    }
    if rules.iter().any(|rule| rule.payload.is_some()) {
        say("Only one exact set of arguments is allowed.".into());
    }
    if let Some(uses) = rules.iter().filter_map(|rule| rule.uses).min() {
        say(format!("At most {uses} call{} in all.", if uses == 1 { "" } else { "s" }));
    }
    let budgets = rules.iter().filter_map(|rule| rule.budget.as_ref());
    for budget in budgets.clone() {
        if budgets.clone().all(|other| other.field != budget.field || other.limit >= budget.limit) {
            say(format!(
                "The sum of `{}` over all calls is at most {}.",
                budget.field, budget.limit
            ));
        }
    }
    if arguments.clone().any(|arguments| !arguments.open) {
        say("Arguments that are not named here are refused.".into());
    }
    for rule in rules.iter().filter(|rule| rule.approvers.is_some()) {
        say(format!("A call waits for a person's approval{}.", unless_waived(rule)));
    }
    all.iter().map(|sentence| printable(sentence)).collect()
}
