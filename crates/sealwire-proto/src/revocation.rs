//! Revocations, and which chains each one reaches.

mod lookup;
pub mod unknown_task;

pub use lookup::Revocations;

use crate::capability::REVOKE;
use crate::cbor::Wire;
use crate::envelope::Scope;
use crate::grant::bundle::LoneChain;
use crate::grant::{Chain, Link};
use crate::{Digest, Identity, Keypair, Signature, TaskId, Time, Verifier, wire_enum, wire_struct};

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

    /// Those that name a link: itself, its holder, its issuer, and the task that it binds.
    #[inline]
    pub fn naming(link: &Link) -> impl Iterator<Item = Self> + use<> {
        let terms = link.terms();
        let task = terms.task.filter(|_| link.binds_task()).map(Self::Task);
        [Self::Grant(link.digest()), Self::Identity(terms.holder), Self::Identity(terms.issuer)]
            .into_iter()
            .chain(task)
    }
}

/// One revocation, whoever brings it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revoked {
    pub target: Target,
    pub signer: Identity,
}
wire_struct!(Revoked { target, signer });

impl Revoked {
    /// Whether it ends `chain` at every receiver, and not only at its signer.
    pub fn ends(&self, chain: &Link) -> bool {
        chain.ancestry().any(|link| {
            Target::naming(link).any(|target| target == self.target) && link.is_under(&self.signer)
        })
    }

    /// Whether the holder of a grant that does not name its target may make one that does.
    pub fn bears_on_any_grant(&self) -> bool {
        match self.target {
            Target::Grant(_) => false,
            Target::Task(task) => task.originator != self.signer,
            Target::Identity(_) => true,
        }
    }

    /// All that would end `chain`, with repeats.
    pub fn ending(chain: &Link) -> impl Iterator<Item = Self> {
        chain.ancestry().flat_map(|link| {
            let by_issuers =
                move |target| issuers(link).map(move |&signer| Self { target, signer });
            Target::naming(link).flat_map(by_issuers)
        })
    }
}

/// A revocation's own signature, with which others can pass it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    pub signer: Identity,
    pub signature: Signature,
    /// Asks the receiver to pass it on. Only the envelope's sender signs this.
    pub pass_on: bool,
}
wire_struct!(Notice { signer, signature, pass_on });

impl Notice {
    pub fn sign(key: &Keypair, target: &Target, pass_on: bool) -> Self {
        Self { signer: key.identity(), signature: key.sign(&Self::message(target)), pass_on }
    }

    pub(crate) fn is_signed(&self, target: &Target, verifier: &Verifier) -> bool {
        verifier.is_signed(&self.signer, &Self::message(target), &self.signature)
    }

    fn message(target: &Target) -> Vec<u8> {
        [&b"sealwire revocation 1\0"[..], &target.encode()].concat()
    }
}

/// What is asked of one who is told of a revocation. Each asks more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Duty {
    /// Nothing: the revocation holds without it.
    Hear,
    /// To receipt it.
    Enforce,
    /// To receipt it, and to tell those where it used or delegated what is ended.
    PassOn,
}
wire_enum!(Duty { 0 => Hear, 1 => Enforce, 2 => PassOn });

/// One who is told of a revocation.
#[derive(Clone, Debug)]
pub struct Recipient {
    pub peer: Identity,
    pub duty: Duty,
    /// What it is shown, so that it listens. A root of its own needs to show nothing.
    pub standing: Option<LoneChain>,
    /// By then, all that the revocation could end there has expired.
    pub until: Time,
}
wire_struct!(Recipient { peer, duty, standing, until });

fn issuers(link: &Link) -> impl Iterator<Item = &Identity> + Clone {
    link.ancestry().map(|link| &link.terms().issuer)
}
