//! What Sealwire's other crates need of the types that users see. It may change in any release.
//!
//! The methods are in traits so that they stay out of those types' stable API.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::admission::{Attempt, check_rules};
use crate::cbor::Malformed;
use crate::grant::{Chain, Grant, Record, Terms};
use crate::limits::{GRANT_SALTS_MAX, RULES};
use crate::payload::{PayloadRef, Salt};
use crate::{
    Capability, Digest, Head, Identity, Keypair, LogId, ParseError, Payload, Verdict, Verifier,
};

/// The parts of a [`Grant`]. Unstable.
pub trait GrantExt: Sized {
    /// It checks no seal.
    fn new(chain: Chain, salts: Vec<Salt>) -> Self;
    /// Has its text wait for `record`.
    fn set_record(&mut self, record: Arc<dyn Record>);
    /// The name of its task, which only the process that issued it knows.
    fn task_name(&self) -> Option<&Arc<str>>;
    /// See [`task_name`](Self::task_name).
    fn set_task_name(&mut self, name: Option<Arc<str>>);
    /// Call it before the chain leaves in any way that its issuer's log does not show.
    fn sync_record(&self) -> io::Result<()>;
    /// The signed links.
    fn chain(&self) -> &Chain;
    /// The last link's terms.
    fn terms(&self) -> &Terms;
    /// They open the commitments of the chain's exact payloads.
    fn salts(&self) -> &[Salt];
    /// Fails unless each link bears its issuer's seal.
    fn check_seals(&self) -> Result<(), ParseError>;
    /// The salts that must travel with `grants` when they are delegated.
    fn salts_of(grants: &[Self]) -> Result<Vec<Salt>, ParseError>;
    /// The salt that `payload` must be sent with, if this grant names an exact payload. It may be
    /// another, which the receiver then refuses.
    fn salt_for(&self, capability: &Capability, payload: PayloadRef<'_>) -> Option<Salt>;
    /// Whether every link's rule lets this call through. Time, counts and approvals are not asked.
    fn check_rules(
        &self,
        receiver: &Identity,
        capability: &Capability,
        payload: PayloadRef<'_>,
    ) -> Result<(), Verdict>;
}

impl GrantExt for Grant {
    fn new(chain: Chain, salts: Vec<Salt>) -> Self {
        Grant::new(chain, salts)
    }

    fn set_record(&mut self, record: Arc<dyn Record>) {
        Grant::set_record(self, record);
    }

    #[inline]
    fn task_name(&self) -> Option<&Arc<str>> {
        Grant::task_name(self)
    }

    fn set_task_name(&mut self, name: Option<Arc<str>>) {
        Grant::set_task_name(self, name);
    }

    #[inline]
    fn sync_record(&self) -> io::Result<()> {
        Grant::sync_record(self)
    }

    #[inline]
    fn chain(&self) -> &Chain {
        Grant::chain(self)
    }

    #[inline]
    fn terms(&self) -> &Terms {
        Grant::terms(self)
    }

    fn salts(&self) -> &[Salt] {
        Grant::salts(self)
    }

    fn check_seals(&self) -> Result<(), ParseError> {
        Grant::check_seals(self)
    }

    fn salts_of(grants: &[Self]) -> Result<Vec<Salt>, ParseError> {
        let mut salts: Vec<_> = grants.iter().flat_map(Self::salts).copied().collect();
        salts.sort_unstable();
        salts.dedup();
        if salts.len() > GRANT_SALTS_MAX {
            let problem =
                format!("the delegated grants name over {GRANT_SALTS_MAX} exact payloads");
            return Err(ParseError(format!("{problem}; delegate fewer with each call")));
        }
        Ok(salts)
    }

    fn salt_for(&self, capability: &Capability, payload: PayloadRef<'_>) -> Option<Salt> {
        let mut links = self.chain().ancestry();
        let exact = links.find_map(|link| link.terms().rule_for(capability)?.1.payload)?;
        if let [only] = *self.salts() {
            return Some(only);
        }
        self.salts().iter().copied().find(|salt| payload.opens(&exact, salt))
    }

    fn check_rules(
        &self,
        receiver: &Identity,
        capability: &Capability,
        payload: PayloadRef<'_>,
    ) -> Result<(), Verdict> {
        let salt = self.salt_for(capability, payload);
        let salt = salt.as_ref();
        let attempt =
            Attempt { receiver, capability, payload, commitment: None, salt, rules: RULES };
        check_rules(self.chain(), attempt)
    }
}

/// Signing a [`Head`], and checking it with a cache of keys. Unstable.
pub trait HeadExt {
    /// Sign only what is durable: a head that the log later lacks is proof against it.
    fn sign(key: &Keypair, log: LogId, size: u64, root: Digest) -> Self;
    /// Whether it is a head of `owner`'s log, and bears that signature.
    fn is_signed_by(&self, owner: &Identity, verifier: &Verifier) -> bool;
}

impl HeadExt for Head {
    fn sign(key: &Keypair, log: LogId, size: u64, root: Digest) -> Self {
        Head::sign(key, log, size, root)
    }

    fn is_signed_by(&self, owner: &Identity, verifier: &Verifier) -> bool {
        Head::is_signed_by(self, owner, verifier)
    }
}

/// A [`Payload`] as the wire has it. Unstable.
pub trait PayloadExt: Sized {
    /// A structured value that is already in canonical CBOR.
    fn from_cbor(data: impl Into<Bytes>) -> Result<Self, Malformed>;
    /// Borrows it.
    fn view(&self) -> PayloadRef<'_>;
}

impl PayloadExt for Payload {
    fn from_cbor(data: impl Into<Bytes>) -> Result<Self, Malformed> {
        Payload::from_cbor(data)
    }

    #[inline]
    fn view(&self) -> PayloadRef<'_> {
        Payload::view(self)
    }
}

/// Adding detail to a [`Verdict`]. Unstable.
pub trait VerdictExt {
    /// Names the link that failed, counted from 0 at the root.
    fn at_link(self, index: usize) -> Self;
    /// Names the argument or header field that failed.
    fn in_field(self, name: &str) -> Self;
}

impl VerdictExt for Verdict {
    fn at_link(self, index: usize) -> Self {
        Verdict::at_link(self, index)
    }

    fn in_field(self, name: &str) -> Self {
        Verdict::in_field(self, name)
    }
}
