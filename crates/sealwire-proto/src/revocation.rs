//! Revocations, and which chains each one reaches.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::capability::REVOKE;
use crate::cbor::{Malformed, Reader, Wire};
use crate::envelope::Scope;
use crate::grant::{Chain, Link};
use crate::{Digest, Identity, TaskId, wire_enum};

/// What a revocation names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    /// A grant, and all that were delegated from it.
    Grant(Digest),
    Task(TaskId),
    /// Every grant that an identity holds or issued.
    Identity(Identity),
}
wire_enum!(Target { 0 => Grant(digest), 1 => Task(task), 2 => Identity(identity) });

impl Target {
    /// The scope of a revocation's envelope. It is filed under the task that it concerns, if any, so
    /// that a query for that task shows it.
    pub fn scope(&self, signer: Identity, standing: Option<Chain>) -> Scope {
        let task = match self {
            Self::Task(task) => Some(*task),
            Self::Grant(_) => standing.as_ref().and_then(|chain| chain.terms().task),
            Self::Identity(_) => None,
        };
        let task = task.unwrap_or(TaskId { originator: signer, uuid: uuid::Uuid::nil() });
        Scope { task, capability: REVOKE.parse().expect("it is a capability"), chain: standing }
    }
}

/// Who has revoked what.
#[derive(Clone, Debug, Default)]
pub struct Revocations(HashMap<Target, BTreeSet<Identity>>);

impl Revocations {
    pub fn insert(&mut self, target: Target, signer: Identity) {
        self.0.entry(target).or_default().insert(signer);
    }

    pub fn is_signed(&self, target: &Target, signer: &Identity) -> bool {
        self.0.get(target).is_some_and(|signers| signers.contains(signer))
    }

    /// The first link of `chain` that `node`, its issuer or an earlier issuer has revoked.
    #[inline]
    pub(crate) fn first_revoked(&self, chain: &Link, node: &Identity) -> Option<usize> {
        if self.0.is_empty() {
            return None;
        }
        chain.links().position(|link| self.names(link, issuers(link).chain([node])))
    }

    /// Whether an approval was revoked by its approver, or by those behind the link that needs it.
    pub(crate) fn is_approval_revoked(
        &self,
        approval: &Link,
        needed_by: &Link,
        node: &Identity,
    ) -> bool {
        self.names(approval, issuers(needed_by).chain([node, &approval.terms().issuer]))
    }

    /// Whether any of `signers` has revoked the link, its task, its holder or its issuer.
    fn names<'a>(&self, link: &Link, signers: impl Iterator<Item = &'a Identity> + Clone) -> bool {
        let terms = link.terms();
        let task = terms.task.filter(|_| link.binds_task()).map(Target::Task);
        [
            Target::Grant(link.digest()),
            Target::Identity(terms.holder),
            Target::Identity(terms.issuer),
        ]
        .into_iter()
        .chain(task)
        .filter_map(|target| self.0.get(&target))
        .any(|revokers| signers.clone().any(|signer| revokers.contains(signer)))
    }
}

fn issuers(link: &Link) -> impl Iterator<Item = &Identity> + Clone {
    link.ancestry().map(|link| &link.terms().issuer)
}

impl Wire for Revocations {
    fn put(&self, out: &mut Vec<u8>) {
        let pairs = self
            .0
            .iter()
            .flat_map(|(&target, signers)| signers.iter().map(move |&signer| (target, signer)));
        let mut pairs: Vec<_> = pairs.collect();
        pairs.sort_unstable();
        pairs.put(out);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut revocations = Self::default();
        for (target, signer) in reader.read::<Vec<_>>()? {
            revocations.insert(target, signer);
        }
        Ok(revocations)
    }
}
