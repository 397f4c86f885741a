//! Holds what is missing from a log against the entries that announce its removal.

use std::collections::BTreeMap;

use sealwire_proto::Digest;
use sealwire_proto::record::{Entry, Event, Part};

use super::report::{Finding, Problem};
use crate::error::Result;
use crate::journal::Journal;
use crate::summary::{chain, summarize};

/// What has been seen missing, and is not accounted for yet.
#[derive(Clone, Default)]
pub(super) struct Removals {
    /// By entry, how many payloads.
    payloads: BTreeMap<u64, usize>,
    /// Each part's digest so far.
    summaries: BTreeMap<Part, Digest>,
    /// Each with the digest that was announced for it.
    forged: Vec<(Part, Digest)>,
}

impl Removals {
    pub fn miss_payloads(&mut self, number: u64, entry: &Entry, count: usize) {
        let were_stored = match entry.event() {
            Event::Received(received) => received.judgement.shows_standing,
            Event::Sent(sent) => !sent.answers_auditor(),
            Event::Noted(_) => true,
            _ => false,
        };
        if were_stored && count > 0 {
            self.payloads.insert(number, count);
        }
    }

    pub fn miss_entry(&mut self, part: Part, summary: &Entry) {
        let digest = self.summaries.entry(part).or_default();
        *digest = chain(*digest, summary.bytes());
    }

    pub fn account(&mut self, entry: &Entry) {
        match entry.event() {
            Event::Erased { payloads } => {
                for (number, indices) in payloads {
                    let left = self.payloads.remove(number).unwrap_or(0);
                    let left = left.saturating_sub(indices.len());
                    if left > 0 {
                        self.payloads.insert(*number, left);
                    }
                }
            }
            Event::Archived { part, digest } => {
                self.payloads.retain(|number, _| !(part.first..part.end).contains(number));
                if self.summaries.remove(part).is_some_and(|seen| seen != *digest) {
                    self.forged.push((*part, *digest));
                }
            }
            _ => {}
        }
    }

    pub fn is_settled(&self) -> bool {
        self.payloads.is_empty() && self.summaries.is_empty()
    }

    /// A collector's copy may have the start of a part whole, and only summaries of the rest.
    pub fn excuse_mixed_parts(&mut self, journal: &dyn Journal) -> Result<()> {
        for (part, announced) in std::mem::take(&mut self.forged) {
            let is_within = part.first < part.end && part.end <= journal.size();
            if !is_within || summarize(journal.scan(part.first, None), part)?.digest != announced {
                self.forged.push((part, announced));
            }
        }
        Ok(())
    }

    pub fn findings(self) -> impl Iterator<Item = Finding> {
        let parts = self.forged.into_iter().map(|(part, _)| part).chain(self.summaries.into_keys());
        let payloads = self.payloads.into_keys().map(|entry| (entry, Problem::ErasedInSecret));
        let all = parts.map(|part| (part.first, Problem::ForgedSummaries)).chain(payloads);
        all.map(|(entry, problem)| Finding { entry, problem })
    }
}
