//! One envelope's details as text for a terminal.

use std::fmt::Display;

use sealwire_log::{Direction, EnvelopeKind, Row};

use super::Details;
use crate::audit::{GrantLink, payload_text};
use crate::model::text::printable;
use crate::node::explain::Explainer;
use crate::{Aliases, Identity, Time};

struct Lines<'a> {
    lines: Vec<String>,
    explainer: &'a Explainer,
}

impl Lines<'_> {
    /// A value's further lines are marked, so that none can pass for another field.
    fn add(&mut self, label: &str, value: impl Display) {
        let value = value.to_string();
        for (index, line) in value.trim_end().split('\n').enumerate() {
            let (label, mark) = if index == 0 { (label, "") } else { ("", "| ") };
            self.lines.push(format!("  {label:<11} {mark}{}", printable(line)));
        }
    }

    fn add_some(&mut self, label: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.add(label, value));
    }

    fn add_identity(&mut self, label: &str, identity: Option<Identity>) {
        self.add_some(label, identity.map(|identity| self.explainer.name(&identity)));
    }

    fn add_grant(&mut self, label: &str, link: &GrantLink, failing: Option<&[String]>) {
        let names = &self.explainer.names;
        let (issuer, holder) = (names.name(&link.issuer), names.name(&link.holder));
        let mark = if failing.is_some() { "  <- FAILED" } else { "" };
        self.add(
            label,
            format!("{:.12} {issuer} -> {holder}, {}{mark}", link.digest, link.validity()),
        );
        link.rules.iter().for_each(|rule| self.add("", format!("  {}", names.name_in(rule))));
        for limit in failing.into_iter().flatten() {
            self.add("", format!("  failing: {}", names.name_in(limit)));
        }
    }
}

fn payload(row: &Row) -> Option<String> {
    row.payload.as_ref().map(payload_text)
}

impl Details {
    /// Lines that are safe to print.
    pub fn to_text(&self, names: &Aliases) -> String {
        let row = &self.row;
        let explainer = Explainer { names: names.clone(), now: Time::default() };
        let way = if row.direction == Direction::In { "received" } else { "sent" };
        let what = match row.kind.zip(row.capability.as_ref()) {
            Some((kind, capability)) => format!("{kind} {capability}"),
            None => "bytes".into(),
        };
        let node = self.node.map_or("this node".into(), |node| names.name(&node));
        let heading =
            format!("Position {}: {what}, {way} by {node} at {:.3}", row.position, row.time);
        let mut out = Lines { lines: vec![heading, self.summary.clone()], explainer: &explainer };
        if let Some(refusal) = &self.refusal {
            out.add("reason", &refusal.reason);
            out.add("hint", &refusal.hint);
        }
        out.add_some("error", row.error.as_ref());
        out.add_some("traceback", row.traceback.as_ref());
        let is_request = row.kind == Some(EnvelopeKind::Request);
        out.add_some(if is_request { "arguments" } else { "payload" }, payload(row));
        out.add_some(
            "task",
            row.task.map(|uuid| match &row.task_name {
                Some(name) => format!("{name:?} ({uuid})"),
                None => uuid.to_string(),
            }),
        );
        out.add_identity("originator", row.originator);
        out.add_some("principal", row.principal.as_ref());
        out.add_identity("sender", row.sender);
        out.add_identity("carrier", row.carrier.filter(|_| row.carrier != row.sender));
        out.add_identity("receiver", row.receiver);
        out.add_some("key", row.key.as_ref());
        out.add_some("deadline", row.deadline.map(|deadline| format!("{deadline:.3}")));
        out.add_some("member", row.member);
        out.add_some("refers to", row.about.map(|position| format!("position {position}")));
        out.add_some("cause", row.cause);
        out.add("digest", row.digest);
        if let Some(step) = &self.step {
            for (index, link) in step.grants.iter().enumerate() {
                let failed = self.refusal.as_ref().filter(|refusal| refusal.link == Some(index));
                out.add_grant("under", link, failed.map(|refusal| &refusal.failing[..]));
            }
            let delegated = step.delegated.iter().filter_map(|chain| chain.last());
            delegated.for_each(|link| out.add_grant("delegates", link, None));
            for approval in &step.approvals {
                let approver = explainer.name(&approval.issuer);
                out.add("approved by", format!("{approver} at {:.0}", approval.issued));
            }
            if !step.is_authentic {
                out.add("forged", "its sender did not sign it, so all the above is only a claim");
            }
        }
        for (index, reply) in self.replies.iter().enumerate() {
            if self.replies_left_out > 0 && index + 1 == self.replies.len() {
                out.add("", format!("({} more)", self.replies_left_out));
            }
            let shown = payload(reply).unwrap_or("(its payload is not here)".into());
            out.add("reply", format!("{}: {shown}", reply.position));
        }
        self.warnings.iter().for_each(|warning| out.add("warning", warning));
        out.lines.join("\n")
    }
}
