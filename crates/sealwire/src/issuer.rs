//! Issuing grants, which needs a key and a clock but no running node.

mod builder;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use sealwire_proto::grant::{Draft, Grant, issue};
use sealwire_proto::{Identity, Keypair, Time};

pub use builder::GrantBuilder;

use crate::clock::Clock;
use crate::revocation::audiences::Audiences;
use crate::revocation::standing::Held;
use crate::{Aliases, Peer, Result, ToPeer};

/// One identity's power to sign grants and approvals. Get one from a [`Node`](crate::Node) or a
/// [`Directory`](crate::Directory).
#[derive(Clone)]
pub struct Issuer(Arc<Inner>);

struct Inner {
    key: Keypair,
    clock: Clock,
    aliases: RwLock<Aliases>,
    audiences: Audiences,
    /// What it has delegated from in this run, to show with a revocation.
    held: Mutex<Held>,
}

impl Issuer {
    /// For a key with no directory. Nothing of what it issues is kept for a later revocation.
    pub fn new(key: Keypair, aliases: Aliases) -> Self {
        Self::with(key, aliases, Clock::system(), Audiences::new(None))
    }

    pub(crate) fn with(key: Keypair, aliases: Aliases, clock: Clock, audiences: Audiences) -> Self {
        let held = Mutex::default();
        Self(Arc::new(Inner { key, clock, aliases: aliases.into(), audiences, held }))
    }

    /// Whose signature its grants bear.
    pub fn identity(&self) -> Identity {
        self.0.key.identity()
    }

    /// The time by this identity's clock.
    pub fn now(&self) -> Time {
        self.0.clock.now()
    }

    pub(crate) fn aliases(&self) -> &RwLock<Aliases> {
        &self.0.aliases
    }

    pub(crate) fn resolve(&self, peer: impl ToPeer) -> Result<Peer> {
        peer.to_peer(&self.0.aliases.read())
    }

    pub(crate) fn audiences(&self) -> &Audiences {
        &self.0.audiences
    }

    pub(crate) fn held(&self) -> Held {
        self.0.held.lock().clone()
    }

    /// Begins a grant to `holder`. With no task and no parent it is standing authority, which its
    /// holder can use only in tasks of its own.
    pub fn grant(&self, holder: impl ToPeer) -> GrantBuilder {
        GrantBuilder::new(self.clone(), holder)
    }

    /// Issues many grants under one signature, which is far faster than one at a time.
    pub fn issue_all(&self, grants: impl IntoIterator<Item = GrantBuilder>) -> Result<Vec<Grant>> {
        let drafts =
            grants.into_iter().map(GrantBuilder::into_draft).collect::<Result<Vec<_>>>()?;
        self.sign(drafts)
    }

    pub(crate) fn issue_one(&self, draft: Draft) -> Result<Grant> {
        Ok(self.sign([draft])?.remove(0))
    }

    fn sign(&self, drafts: impl IntoIterator<Item = Draft>) -> Result<Vec<Grant>> {
        let grants = issue(&self.0.key, drafts, self.now(), &mut rand::random)?;
        self.0.audiences.keep(&grants)?;
        let (own, mut held) = (self.identity(), self.0.held.lock());
        let parents = grants.iter().filter_map(|grant| grant.chain().parent());
        parents.for_each(|parent| held.note(parent, &own));
        Ok(grants)
    }
}
