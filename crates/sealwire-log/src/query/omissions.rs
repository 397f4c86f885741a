//! What a query could not look at.

use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_proto::Time;
use serde::{Deserialize, Serialize};

/// Why an answer may lack envelopes that meet its filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Omissions {
    /// Archived entries that could have matched were not read. None is later than this.
    pub archived: Option<Time>,
    /// Envelopes that met all else, but whose payloads could not be held to the conditions: they
    /// are erased, were left out of a copy, or are too large for a pattern.
    pub unjudged: u64,
    /// Whether any payload had all the arguments that the conditions name. `None` if none was read.
    pub has_arguments: Option<bool>,
    /// A node was asked under a grant that allows only a part of the query, such as one task.
    pub is_narrowed: bool,
}

impl Omissions {
    /// Whether the answer is whole.
    pub fn is_empty(&self) -> bool {
        Self { has_arguments: self.has_arguments.filter(|has| !has), ..*self } == Self::default()
    }

    /// Adds those of another part of the same answer.
    pub fn add(&mut self, other: Self) {
        self.archived = self.archived.max(other.archived);
        self.unjudged = self.unjudged.saturating_add(other.unjudged);
        self.has_arguments = self.has_arguments.max(other.has_arguments);
        self.is_narrowed |= other.is_narrowed;
    }

    /// One sentence for each cause.
    pub fn warnings(&self) -> Vec<String> {
        let archived = self.archived.map(|time| {
            // It is shown in whole seconds, which must not make it earlier.
            let time = Time(time.0.saturating_add(999_999));
            format!(
                "entries logged up to {time:.0} are archived, and may be missing from this answer; \
                 to read them too, name the directory of the archives (`--archives DIR`)"
            )
        });
        let unjudged = (self.unjudged > 0).then(|| {
            format!(
                "envelopes that may be missing from this answer: {}. Their payloads are erased, left \
                 out of this copy or too large, so the conditions could not be checked",
                self.unjudged
            )
        });
        let misspelt = (self.has_arguments == Some(false)).then(|| {
            "no payload that was read has the arguments that the conditions name; check their \
             spelling"
                .into()
        });
        let narrowed = self.is_narrowed.then(|| {
            "the audit grant allows only a part of this query, such as one task, and the rest is \
             missing from this answer"
                .into()
        });
        [archived, unjudged, misspelt, narrowed].into_iter().flatten().collect()
    }
}

/// Gathers the omissions of queries whose rows are taken elsewhere. Clones share them. Unstable.
#[derive(Clone, Default)]
pub struct Omitted(Arc<Mutex<Omissions>>);

impl Omitted {
    /// Those so far.
    pub fn get(&self) -> Omissions {
        *self.0.lock()
    }

    /// See [`Omissions::add`].
    pub fn add(&self, more: Omissions) {
        self.0.lock().add(more);
    }

    /// Counts so many envelopes as [`Omissions::unjudged`].
    pub fn add_unjudged(&self, unjudged: u64) {
        self.add(Omissions { unjudged, ..Omissions::default() });
    }

    /// Notes whether a payload that was read [has the conditions' arguments](Omissions::has_arguments).
    pub fn add_arguments(&self, has_arguments: Option<bool>) {
        self.add(Omissions { has_arguments, ..Omissions::default() });
    }

    /// Sets [`Omissions::is_narrowed`].
    pub fn narrow(&self) {
        self.add(Omissions { is_narrowed: true, ..Omissions::default() });
    }
}
