//! Issuing grants, which needs a key and a clock but no running node.

mod approval;
mod builder;
pub(crate) mod counts;
pub(crate) mod options;
pub(crate) mod spool;
pub(crate) mod standing;

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use sealwire_proto::grant::{Chain, Draft, Grant, issue, issue_unsigned};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::limits::SEAL_GRANTS_MAX;
use sealwire_proto::{Digest, Identity, Keypair, Time};
use smallvec::SmallVec;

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

/// Has a service sign grants for a member that lacks its key. It blocks.
pub(crate) type Notary = Box<dyn Fn(Vec<Chain>) -> Result<Vec<Chain>> + Send + Sync>;

pub(crate) enum Signer {
    Key(Keypair),
    /// The secret comes with the member's first welcome.
    Service {
        identity: Identity,
        count_secret: Arc<OnceLock<Digest>>,
        notary: Notary,
    },
}

struct Inner {
    signer: Signer,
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
        Self::with_signer(Signer::Key(key), aliases, clock, spool)
    }

    pub(crate) fn with_signer(
        signer: Signer,
        aliases: Aliases,
        clock: Clock,
        spool: Option<Arc<Spool>>,
    ) -> Self {
        Self(Arc::new(Inner {
            signer,
            clock,
            aliases: aliases.into(),
            spool,
            standing: Standing::default(),
        }))
    }

    /// Whose signature its grants bear.
    pub fn identity(&self) -> Identity {
        match &self.0.signer {
            Signer::Key(key) => key.identity(),
            Signer::Service { identity, .. } => *identity,
        }
    }

    /// The time by this identity's clock.
    pub fn now(&self) -> Time {
        self.0.clock.now()
    }

    pub(crate) fn aliases(&self) -> &RwLock<Aliases> {
        &self.0.aliases
    }

    pub(crate) fn count_secret(&self) -> Digest {
        self.0.signer.count_secret()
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
        let mut namer = Namer::new(&self.0.signer);
        let mut is_under_standing = false;
        let mut task_names = SmallVec::<[_; 1]>::new();
        let named = drafts.into_iter().map(|(mut draft, mut naming)| {
            let inherited = || draft.parent.as_ref()?.task_name().cloned();
            task_names.push(naming.task_name.take().or_else(inherited));
            namer.name(&mut draft, naming);
            if let Some(parent) = &draft.parent {
                is_under_standing |= self.0.standing.note(parent.chain(), self.identity());
            }
            draft
        });
        let kept = self.0.signer.sign(named, self.now()).and_then(|mut grants| {
            for (grant, name) in grants.iter_mut().zip(task_names) {
                // Only the originator keeps it.
                let is_own = grant.task().is_some_and(|task| task.originator == self.identity());
                grant.set_task_name(name.filter(|_| is_own));
            }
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

impl Signer {
    fn sign(&self, drafts: impl Iterator<Item = Draft>, now: Time) -> Result<Vec<Grant>> {
        let (identity, notary) = match self {
            Self::Key(key) => return Ok(issue(key, drafts, now, &mut rand::random)?),
            Self::Service { identity, notary, .. } => (*identity, notary),
        };
        let mut grants = Vec::new();
        for unsigned in
            issue_unsigned(identity, drafts, now, &mut rand::random)?.chunks(SEAL_GRANTS_MAX)
        {
            let signed = notary(unsigned.iter().map(|grant| grant.chain().clone()).collect())?;
            let with_salts =
                |(chain, grant): (_, &Grant)| Grant::new(chain, grant.salts().to_vec());
            grants.extend(signed.into_iter().zip(unsigned).map(with_salts));
        }
        Ok(grants)
    }

    fn count_secret(&self) -> Digest {
        match self {
            Self::Key(key) => counts::count_secret(key),
            Self::Service { count_secret, .. } => count_secret.get().copied().unwrap_or_default(),
        }
    }
}

impl crate::Directory {
    /// Signs with its key, and knows its peers' names. It fails if there is no key.
    pub fn issuer(&self) -> Result<Issuer> {
        let spool = Some(Arc::new(Spool::without_node(self.clone())));
        Ok(Issuer::with(self.key()?, self.config()?.peers, Clock::system(), spool))
    }
}
