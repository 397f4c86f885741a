//! Issuing grants, which needs a key and a clock but no running node.

mod approval;
mod builder;
pub(crate) mod counts;
pub(crate) mod options;
pub(crate) mod spool;
pub(crate) mod standing;

use std::sync::Arc;

use parking_lot::RwLock;
use sealwire_proto::grant::{Draft, Grant, issue};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::{Identity, Keypair, Time};

pub use builder::GrantBuilder;
use counts::{Namer, Naming};
use spool::Spool;
use standing::Standing;

use crate::model::clock::Clock;

use crate::{Aliases, Peer, Result, ToPeer};

/// One identity's power to sign grants and approvals. Get one from a [`Node`](crate::Node) or a
/// [`Directory`](crate::Directory).
#[derive(Clone)]
pub struct Issuer(Arc<Inner>);

struct Inner {
    key: Keypair,
    clock: Clock,
    aliases: RwLock<Aliases>,
    spool: Option<Arc<Spool>>,
    standing: Standing,
}

impl Issuer {
    /// For a key with no directory. Nothing of what it issues is kept for a later revocation.
    pub fn new(key: Keypair, aliases: Aliases) -> Self {
        Self::with(key, aliases, Clock::system(), None)
    }

    pub(crate) fn with(
        key: Keypair,
        aliases: Aliases,
        clock: Clock,
        spool: Option<Arc<Spool>>,
    ) -> Self {
        Self(Arc::new(Inner {
            key,
            clock,
            aliases: aliases.into(),
            spool,
            standing: Standing::default(),
        }))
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

    pub(crate) fn standing(&self) -> &Standing {
        &self.0.standing
    }

    /// Warns of the standing grants that it has issued under, as they near their end.
    pub(crate) fn warn_of_standing(&self) {
        self.0.standing.warn(self.now(), || self.0.aliases.read().clone());
    }

    pub(crate) fn resolve(&self, peer: impl ToPeer) -> Result<Peer> {
        peer.to_peer(&self.0.aliases.read())
    }

    /// Like [`resolve`](Self::resolve), and keeps the address for a later revocation.
    fn resolve_party(&self, peer: impl ToPeer) -> Result<Identity> {
        let peer = self.resolve(peer)?;
        if let Some(spool) = &self.0.spool {
            spool.note_address(&peer);
        }
        Ok(peer.identity())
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

    pub(crate) fn issue_one(&self, draft: Draft, naming: Naming) -> Result<Grant> {
        Ok(self.sign([(draft, naming)])?.remove(0))
    }

    fn sign(&self, drafts: impl IntoIterator<Item = (Draft, Naming)>) -> Result<Vec<Grant>> {
        let mut namer = Namer::new(&self.0.key);
        let mut is_under_standing = false;
        let named = drafts.into_iter().map(|(mut draft, naming)| {
            namer.name(&mut draft, naming);
            if let Some(parent) = &draft.parent {
                is_under_standing |= self.0.standing.note(parent.chain(), self.identity());
            }
            draft
        });
        let signed = issue(&self.0.key, named, self.now(), &mut rand::random);
        let kept = signed.map_err(Into::into).and_then(|mut grants| {
            if let Some(spool) = &self.0.spool {
                spool.add(&mut grants)?;
            }
            Ok(grants)
        });
        if kept.is_err() {
            namer.give_back();
        }
        if is_under_standing {
            self.warn_of_standing();
        }
        kept
    }
}

impl crate::Directory {
    /// Signs with its key, and knows its peers' names. It fails if there is no key.
    pub fn issuer(&self) -> Result<Issuer> {
        let spool = Some(Arc::new(Spool::new(Some(self.clone()))));
        Ok(Issuer::with(self.key()?, self.config()?.peers, Clock::system(), spool))
    }
}
