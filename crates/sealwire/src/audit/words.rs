//! What became of an envelope, and what a grant allows, in plain words.

use sealwire_log::{Direction, EnvelopeKind, Row};
use sealwire_proto::capability::APPROVE;
use sealwire_proto::grant::Rule;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::record::Loss;
use sealwire_proto::{Code, Outcome, Payload, StopCause, Time, Verdict};

use crate::Aliases;
use crate::model::approval::unless_waived;

/// One sentence, by what this one log knows at `now`.
pub(super) fn fate(row: &Row, now: Time) -> String {
    let is_overdue = row.deadline.is_some_and(|deadline| deadline < now);
    let words = match (row.verdict, row.loss) {
        _ if row.kind.is_none() => "These bytes were no envelope, and nothing ran.",
        (Some(code), _) if code.is_refusal() => {
            return format!("It was refused as {code}, and nothing ran.");
        }
        (Some(Code::Retry), _) => "It repeats an earlier envelope, whose verdict and answer stand.",
        (Some(_), _) if row.kind != Some(EnvelopeKind::Request) => "It was admitted.",
        (Some(_), _) => return format!("It was admitted, and {}.", ending(row, is_overdue)),
        (None, _) if row.outcome.is_some() => {
            return format!("It has no receipt here, but {}.", ending(row, is_overdue));
        }
        (None, Some(Loss::Undelivered)) => {
            "It was never delivered, and never will be. Nothing ran."
        }
        (None, Some(Loss::Unknown)) => "Its sender gave up without a receipt. It may have arrived.",
        (None, None) if is_overdue => "Its deadline passed with no receipt. It may have arrived.",
        (None, None) => "It has no receipt yet, so it may not have arrived.",
    };
    words.into()
}

fn ending(row: &Row, is_overdue: bool) -> String {
    let effect = if row.safe_to_retry { "It had no effect" } else { "It may have had effects" };
    let words = match row.outcome {
        Some(Outcome::Done) => "its handler finished",
        Some(Outcome::Failed) if row.capability.iter().any(|it| it.as_str() == APPROVE) => {
            "no approval came of it: it was denied, or could not be asked for"
        }
        Some(Outcome::Failed) => return format!("its handler failed. {effect}"),
        Some(Outcome::Cancelled) => {
            let by = match row.stopped_by {
                Some(StopCause::Cancel) => " by its caller",
                Some(StopCause::Revocation) => " by a revocation",
                Some(StopCause::Deadline) => " at its deadline",
                Some(_) => " when its grant expired",
                None => "",
            };
            return format!("was then stopped{by}. {effect}");
        }
        Some(_) => "its handler was cut short, as by a crash. It may have had effects",
        None if row.loss.is_some() => "its sender gave up before it learnt the end",
        None if is_overdue && row.direction == Direction::Out => {
            "no ending had come back by its deadline"
        }
        None if is_overdue => "has no ending in this log, though its deadline has passed",
        None => "has not ended: it is queued, running, or waiting for a person",
    };
    words.into()
}

/// A payload as it is shown to people: its value, or its bytes as in `b"\x00"`.
pub fn payload_text(payload: &Payload) -> String {
    match payload.view().as_value() {
        Some(value) => value.to_string(),
        None => format!("b\"{}\"", payload.data().escape_ascii()),
    }
}

/// One of a rule's limits.
#[derive(PartialEq)]
enum Limit {
    Argument(String),
    Payload,
    Uses,
    Budget(String),
    Approvers,
    Audience,
    Other,
}

fn limits(rule: &Rule) -> Vec<(Limit, String)> {
    let conditions = rule.arguments.iter().flat_map(|it| &it.conditions);
    let conditions =
        conditions.map(|it| (Limit::Argument(it.field.to_string()), format!("where {it}")));
    let others = [
        (rule.arguments.as_ref().filter(|it| it.open))
            .map(|_| (Limit::Other, "other arguments allowed".into())),
        rule.payload.map(|_| (Limit::Payload, "one exact payload".into())),
        rule.uses
            .map(|uses| (Limit::Uses, format!("{uses} use{}", if uses == 1 { "" } else { "s" }))),
        rule.budget.as_ref().map(|it| {
            (Limit::Budget(it.field.to_string()), format!("budget {}={}", it.field, it.limit))
        }),
        rule.approvers.as_ref().map(|it| {
            let among = Vec::from_iter(it.among.iter().map(ToString::to_string)).join(" and ");
            (
                Limit::Approvers,
                format!("approval by {} of {among}{}", it.needed, unless_waived(rule)),
            )
        }),
        rule.audience.map(|audience| (Limit::Audience, format!("at {audience}"))),
    ];
    conditions.chain(others.into_iter().flatten()).collect()
}

pub(super) fn rule(rule: &Rule) -> String {
    let limits = Vec::from_iter(limits(rule).into_iter().map(|(_, words)| words));
    format!("{} {}", rule.pattern, limits.join(", ")).trim_end().into()
}

/// Those parts of [`rule`]'s words that `verdict` finds fault with.
pub(super) fn failing(rule: &Rule, verdict: &Verdict) -> Vec<String> {
    let field = verdict.field().unwrap_or_default();
    let is_failing = |limit: &Limit| match (verdict.refusal(), limit) {
        (Some(Code::ConstraintFailed), Limit::Argument(name) | Limit::Budget(name)) => {
            name == field
        }
        (Some(Code::ConstraintFailed), Limit::Payload) => field == "payload",
        (Some(Code::Exhausted), Limit::Uses) => field == "uses" && verdict.left().is_none(),
        (Some(Code::Exhausted), Limit::Budget(name)) => name == field,
        (Some(Code::ApprovalRequired), Limit::Approvers) => true,
        (Some(Code::WrongAudience), Limit::Audience) => true,
        _ => false,
    };
    limits(rule).into_iter().filter(|(limit, _)| is_failing(limit)).map(|it| it.1).collect()
}

impl Aliases {
    /// A rule's words, with names for its audience and its approvers.
    pub fn name_in(&self, rule: &str) -> String {
        let mut words = Vec::from_iter(rule.split(' ').map(String::from));
        // An identity in a condition is a value, and a name there would be another.
        let mut is_quoted = false;
        for index in 1..words.len() {
            let before = words[index - 1].replace("\\\\", "").replace("\\\"", "");
            is_quoted ^= before.matches('"').count() % 2 == 1;
            let text = words[index].trim_end_matches([',', ';']);
            let named =
                text.parse().ok().filter(|_| !is_quoted && ["at", "of", "and"].contains(&&*before));
            if let Some((name, _)) = self.iter().find(|(_, peer)| Some(peer.identity()) == named) {
                words[index] = words[index].replace(text, name);
            }
        }
        words.join(" ")
    }
}
