//! A logged removal of trust wins over settings that are older than it.
//!
//! A removal is logged only when a root leaves a file that had it. A file that never had the root,
//! such as a standby's, does not trust it while it is in use, and leaves other files alone.

use std::collections::BTreeMap;

use sealwire_log::Reader;
use sealwire_log::internal::ReaderExt;
use sealwire_proto::ledger::Ledger;
use sealwire_proto::record::Event;
use sealwire_proto::{Identity, Pattern, Time};

use super::Config;
use crate::Result;

/// A root, with a pattern that it may grant.
type Trust = (Identity, Pattern);

/// What a log says of trust.
#[derive(Clone, Debug, Default)]
pub struct LoggedTrust {
    pub roots: Vec<Trust>,
    /// Those that came from a settings file.
    pub listed: Vec<Trust>,
    removals: BTreeMap<Trust, Time>,
}

sealwire_proto::wire_struct!(LoggedTrust { roots, listed, removals });

/// What a `Listed` entry would say of a settings file.
#[derive(Clone, Debug)]
pub struct Listing {
    pub roots: Vec<Trust>,
    pub removed: Vec<Trust>,
}
sealwire_proto::wire_struct!(Listing { roots, removed });

impl Listing {
    /// `earlier` is what `file` gave before, and `remaining` all that is trusted now, in code too.
    pub fn new(file: &Config, earlier: Vec<Trust>, remaining: &[Trust]) -> Self {
        let mut removed = earlier;
        removed.retain(|trust| !is_covered(trust, remaining));
        Self { roots: in_order(file.trust.clone()), removed: in_order(removed) }
    }
}

impl LoggedTrust {
    pub fn of(ledger: &Ledger) -> Self {
        Self {
            roots: ledger.policy().roots(),
            listed: ledger.listed_roots().to_vec(),
            removals: ledger.trust_removals().clone(),
        }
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
                (
                    Some(ledger),
                    Event::Trusted { .. } | Event::Listed { .. } | Event::Rules { .. },
                ) => ledger.replay(&entry),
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

    /// Whether any of `trust` was removed after `as_of`.
    fn is_outdated(&self, (root, pattern): &Trust, as_of: Option<Time>) -> bool {
        self.removals.iter().any(|((of, removed), time)| {
            of == root
                && Some(*time) > as_of
                && (removed.covers(pattern) || pattern.covers(removed))
        })
    }

    /// Brings `config` up to date: of a pattern that overlaps a later removal, it keeps only what the
    /// log still gives. What was taken out is in `config.withheld`.
    pub fn correct(&self, config: &mut Config) {
        config.withheld.clear();
        for trust in std::mem::take(&mut config.trust) {
            if !self.is_outdated(&trust, config.trust_as_of) || is_covered(&trust, &self.roots) {
                config.trust.push(trust);
                continue;
            }
            let (root, pattern) = &trust;
            let narrower = self.roots.iter().filter(|(of, it)| of == root && pattern.covers(it));
            config.trust.extend(narrower.cloned());
            config.withheld.push(trust);
        }
        config.trust_as_of = self.last_removal();
    }

    /// Like [`correct`](Self::correct), and tells the operator how to undo it.
    pub fn correct_and_warn(&self, config: &mut Config) {
        self.correct(config);
        for (root, pattern) in &config.withheld {
            tracing::warn!(
                "sealwire.toml trusts {root} for {pattern}, but is older than a logged removal of \
                 that trust, which holds. To trust it again, run `sealwire trust add {root} \
                 '{pattern}'`, or put it in the file with trust_as_of = \"{}\"",
                self.last_removal().unwrap_or_default()
            );
        }
    }
}

fn is_covered((root, pattern): &Trust, by: &[Trust]) -> bool {
    by.iter().any(|(of, wider)| of == root && wider.covers(pattern))
}

fn in_order(mut trust: Vec<Trust>) -> Vec<Trust> {
    trust.sort_unstable();
    trust.dedup();
    trust
}
