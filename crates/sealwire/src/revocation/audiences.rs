//! Where an identity's grants hold. A revocation must reach those receivers, though the node may never
//! call them, and may have been restarted since.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Directory, Grant, Identity, Peer, Result};

#[derive(Clone)]
pub(crate) struct Audiences(Arc<Inner>);

struct Inner {
    directory: Option<Directory>,
    named: Mutex<BTreeMap<Identity, Audience>>,
}

struct Audience {
    peer: Peer,
    is_kept: bool,
}

impl Audiences {
    pub fn new(directory: Option<Directory>) -> Self {
        Self(Arc::new(Inner { directory, named: Mutex::default() }))
    }

    /// Notes the address, which a grant does not hold.
    pub fn note(&self, peer: Peer) -> Identity {
        let (identity, mut named) = (peer.identity(), self.0.named.lock());
        if named.get(&identity).is_none_or(|old| old.peer != peer && !peer.addresses().is_empty()) {
            named.insert(identity, Audience { peer, is_kept: false });
        }
        identity
    }

    /// Makes the grants' audiences durable, before anyone else holds them. Only a new one, or a new
    /// address, costs a write.
    pub fn keep(&self, grants: &[Grant]) -> Result<()> {
        // An identity's own calls put their receivers in its log.
        let given = grants.iter().map(Grant::terms).filter(|terms| terms.holder != terms.issuer);
        for identity in given.flat_map(|terms| &terms.rules).filter_map(|rule| rule.audience) {
            let mut named = self.0.named.lock();
            let inherited = || Audience { peer: identity.into(), is_kept: false };
            let audience = named.entry(identity).or_insert_with(inherited);
            if let (false, Some(directory)) = (audience.is_kept, &self.0.directory) {
                directory.keep_audience(&audience.peer)?;
                audience.is_kept = true;
            }
        }
        Ok(())
    }

    /// Those of earlier runs come first. It blocks.
    pub fn all(&self) -> Result<Vec<Peer>> {
        let mut all = self.0.directory.as_ref().map_or(Ok(Vec::new()), Directory::audiences)?;
        all.extend(self.0.named.lock().values().map(|audience| audience.peer.clone()));
        Ok(all)
    }
}
