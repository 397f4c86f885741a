//! Who has revoked what. A revocation never lapses, so only the recent ones are held in memory, and
//! the log's index answers for the rest.

use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};

use super::{Target, issuers};
use crate::Identity;
use crate::cbor::{Malformed, Reader, Wire};
use crate::grant::Link;
use crate::history::{Fact, History, HistoryError};
use crate::limits::RECENT_REVOCATIONS_MAX;

/// Enough for the chains of a thousand live tasks.
const UNNAMED_MAX: usize = 4096;

#[derive(Debug, Default)]
pub struct Revocations {
    /// Each target's signers.
    recent: HashMap<Target, Vec<Identity>>,
    has_older: bool,
    /// Targets that no older revocation names, so that a chain in use costs no lookup.
    unnamed: Mutex<HashSet<Target>>,
}

impl Clone for Revocations {
    fn clone(&self) -> Self {
        Self { recent: self.recent.clone(), has_older: self.has_older, unnamed: Mutex::default() }
    }
}

impl Revocations {
    pub fn insert(&mut self, target: Target, signer: Identity) {
        if self.recent.len() >= RECENT_REVOCATIONS_MAX {
            *self = Self { has_older: true, ..Self::default() };
        }
        let signers = self.recent.entry(target).or_default();
        if !signers.contains(&signer) {
            signers.push(signer);
        }
    }

    /// The first link of `chain` that `node`, its issuer or an earlier issuer has revoked.
    #[inline]
    pub(crate) fn first_revoked(
        &self,
        chain: &Link,
        node: &Identity,
        history: &impl History,
    ) -> Result<Option<usize>, HistoryError> {
        if self.recent.is_empty() && !self.has_older {
            return Ok(None);
        }
        for (index, link) in chain.links().enumerate() {
            let signers = issuers(link).chain([node]);
            if self.is_any_signed(Target::naming(link), signers, node, history)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Whether an approval was revoked by its approver, or by those behind the link that needs it.
    pub(crate) fn is_approval_revoked(
        &self,
        approval: &Link,
        needed_by: &Link,
        node: &Identity,
        history: &impl History,
    ) -> Result<bool, HistoryError> {
        let signers = issuers(needed_by).chain([node, &approval.terms().issuer]);
        self.is_any_signed(Target::naming(approval), signers, node, history)
    }

    /// Whether any of `signers` has revoked any of `targets`. `node` is the log's owner.
    pub(crate) fn is_any_signed<'a>(
        &self,
        targets: impl IntoIterator<Item = Target>,
        signers: impl Iterator<Item = &'a Identity> + Clone,
        node: &Identity,
        history: &impl History,
    ) -> Result<bool, HistoryError> {
        let mut unnamed = self.has_older.then(|| self.lock_unnamed());
        for target in targets {
            let recent = self.recent.get(&target);
            if recent.is_some_and(|recent| signers.clone().any(|signer| recent.contains(signer))) {
                return Ok(true);
            }
            let Some(unnamed) = unnamed.as_mut().filter(|it| !it.contains(&target)) else {
                continue;
            };
            if history.latest(Fact::revoked(&target))?.is_none() {
                if unnamed.len() >= UNNAMED_MAX {
                    unnamed.clear();
                }
                unnamed.insert(target);
                continue;
            }
            for signer in signers.clone() {
                let is_by = |signer| history.latest(Fact::revoked_by(&target, signer));
                if is_by(Some(*signer))?.is_some() || (signer == node && is_by(None)?.is_some()) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn lock_unnamed(&self) -> MutexGuard<'_, HashSet<Target>> {
        self.unnamed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wire for Revocations {
    fn put(&self, out: &mut Vec<u8>) {
        let mut recent = Vec::from_iter(self.recent.clone());
        recent.sort_unstable();
        (recent, self.has_older).put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (recent, has_older): (Vec<_>, bool) = reader.read()?;
        Ok(Self { recent: recent.into_iter().collect(), has_older, unnamed: Mutex::default() })
    }
}
