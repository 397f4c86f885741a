//! What a query could not look at.

use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_proto::Time;
use serde::{Deserialize, Serialize};

/// Why an answer may lack envelopes that meet its filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Omissions {
    /// Archived entries that could have matched were not read. None is later than this.
    pub archived: Option<Time>,
    /// Envelopes that met all else, but whose payloads could not be held to the conditions: they
    /// are erased, were left out of a copy, or are too large for a pattern.
    pub unjudged: u64,
}

impl Omissions {
    /// Whether the answer is whole.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds those of another part of the same answer.
    pub fn add(&mut self, other: Self) {
        self.archived = self.archived.max(other.archived);
        self.unjudged = self.unjudged.saturating_add(other.unjudged);
    }

    /// One sentence for each cause.
    pub fn warnings(&self) -> Vec<String> {
        let archived = self.archived.map(|time| {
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
        archived.into_iter().chain(unjudged).collect()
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
        self.add(Omissions { unjudged, archived: None });
    }
}
