//! What an erasure has to leave, because it is signed or lies outside the log.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_proto::burst::Message;
use sealwire_proto::constraint::Constraint;
use sealwire_proto::words;
use serde::{Deserialize, Serialize};

words!(
    /// Where something that an erasure left lies.
    RemnantKind, "a kind of remnant" {
    /// The values in a grant's condition.
    0 => Condition "condition",
    /// The principal that a grant names.
    1 => Principal "principal",
    /// The idempotency key in a header.
    2 => Key "key",
    /// Payloads that were moved to archives.
    3 => Archived "archived",
    /// The conditions of auditors' queries, which belong to their own tasks.
    4 => Query "query",
});

/// Something that an erasure had to leave. It does not repeat the values, which may be personal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remnant {
    /// Where it lies.
    pub kind: RemnantKind,
    /// The argument that a condition is on.
    pub field: Option<String>,
    /// How many envelopes hold it, or how many entries are archived.
    pub count: u64,
}

/// Counts remnants by their kind and field.
#[derive(Debug, Default)]
pub struct Remnants(BTreeMap<(RemnantKind, Option<String>), u64>);

impl Remnants {
    pub(super) fn add_header(&mut self, message: Message<'_>) {
        let mut found = BTreeSet::new();
        if message.envelope.extras().key.is_some() {
            found.insert((RemnantKind::Key, None));
        }
        let chains =
            message.scope.chain.iter().chain(message.delegated()).chain(message.approvals());
        for terms in chains.flat_map(|chain| chain.ancestry()).map(|link| link.terms()) {
            if terms.principal.is_some() {
                found.insert((RemnantKind::Principal, None));
            }
            let arguments = terms.rules.iter().filter_map(|rule| rule.arguments.as_ref());
            for condition in arguments.flat_map(|arguments| &arguments.conditions) {
                if condition.constraint != Constraint::Any {
                    found.insert((RemnantKind::Condition, Some(condition.field.to_string())));
                }
            }
        }
        for remnant in found {
            *self.0.entry(remnant).or_default() += 1;
        }
    }

    pub(super) fn add_query(&mut self) {
        *self.0.entry((RemnantKind::Query, None)).or_default() += 1;
    }

    /// Counts entries that have been moved to archives.
    pub fn add_archived(&mut self, entries: u64) {
        if entries > 0 {
            *self.0.entry((RemnantKind::Archived, None)).or_default() += entries;
        }
    }

    /// Adds the counts of `other`, and leaves it empty.
    pub fn append(&mut self, other: &mut Self) {
        for (remnant, count) in std::mem::take(&mut other.0) {
            *self.0.entry(remnant).or_default() += count;
        }
    }

    /// In the order of their kinds.
    pub fn into_list(self) -> Vec<Remnant> {
        self.0.into_iter().map(|((kind, field), count)| Remnant { kind, field, count }).collect()
    }
}
