//! A logged removal of trust wins over settings that are older than it.

use std::collections::BTreeMap;

use sealwire_log::Reader;
use sealwire_log::internal::ReaderExt;
use sealwire_proto::ledger::Ledger;
use sealwire_proto::record::Event;
use sealwire_proto::{Identity, Pattern, Time};

use super::Config;
use crate::Result;

/// What a log says of trust.
#[derive(Clone, Debug, Default)]
pub struct LoggedTrust {
    pub roots: Vec<(Identity, Pattern)>,
    removals: BTreeMap<Identity, Time>,
}

impl LoggedTrust {
    pub fn of(ledger: &Ledger) -> Self {
        Self { roots: ledger.policy().roots(), removals: ledger.trust_removals().clone() }
    }

    /// For a log that another node has open. It reads the whole journal.
    pub fn read(reader: &Reader) -> Result<Self> {
        let mut ledger: Option<Ledger> = None;
        for entry in reader.scan(0) {
            let (_, entry) = entry?;
            match (&mut ledger, entry.event()) {
                (None, _) => {
                    ledger = Some(Ledger::new(&entry).map_err(sealwire_log::LogError::from)?);
                }
                (Some(ledger), Event::Trusted { .. }) => ledger.replay(&entry),
                (Some(_), _) => {}
            }
        }
        Ok(ledger.as_ref().map(Self::of).unwrap_or_default())
    }

    fn last_removal(&self) -> Option<Time> {
        self.removals.values().max().copied()
    }

    /// Whether `config` was written with knowledge of every removal, and of no other log's.
    pub fn is_known_to(&self, config: &Config) -> bool {
        config.trust_as_of == self.last_removal()
    }

    /// Brings `config` up to date: a root that has lost something since keeps only what the log
    /// still gives it. Returns what was taken out.
    pub fn correct(&self, config: &mut Config) -> Vec<(Identity, Pattern)> {
        let mut withdrawn = Vec::new();
        for (root, pattern) in std::mem::take(&mut config.trust) {
            let is_outdated = self.removals.get(&root).copied() > config.trust_as_of;
            let mut logged = self.roots.iter().filter(|(of, _)| *of == root);
            if !is_outdated || logged.clone().any(|(_, wider)| wider.covers(&pattern)) {
                config.trust.push((root, pattern));
                continue;
            }
            config.trust.extend(logged.by_ref().filter(|(_, it)| pattern.covers(it)).cloned());
            withdrawn.push((root, pattern));
        }
        config.trust_as_of = self.last_removal();
        withdrawn
    }

    /// Like [`correct`](Self::correct), and tells the operator how to undo it.
    pub fn correct_and_warn(&self, config: &mut Config) {
        for (root, pattern) in self.correct(config) {
            tracing::warn!(
                "sealwire.toml trusts {root} for {pattern}, but is older than a logged removal of \
                 that trust, which holds. To trust it again, run `sealwire trust add {root} \
                 '{pattern}'`, or put it in the file with trust_as_of = \"{}\"",
                self.last_removal().unwrap_or_default()
            );
        }
    }
}
