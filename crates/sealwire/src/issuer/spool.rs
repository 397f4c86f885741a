//! Grants on their way to the log, which is the record of what an identity has issued.
//!
//! Issuing needs no running node, so each grant is first appended to a file of the directory. A node
//! moves them to its log a moment later, except those that have left with a call and so are there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use sealwire_proto::grant::Chain;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::record::Issued;
use tokio::sync::Notify;

pub use crate::directory::kept::Batch;
use crate::{Directory, Grant, Identity, Peer, Result};

pub struct Spool {
    /// With none, batches wait in `memory`.
    directory: Option<Directory>,
    memory: Mutex<Vec<Batch>>,
    /// Those of `memory` that a node is moving to its log.
    taken: Mutex<Vec<Batch>>,
    /// Addresses that were named for grants that are not here yet. A grant holds none.
    addresses: Mutex<BTreeMap<Identity, Vec<String>>>,
    /// Whether a node is about to make what is added durable.
    is_attended: AtomicBool,
    changed: Notify,
}

impl Spool {
    pub fn new(directory: Option<Directory>) -> Self {
        Self {
            directory,
            memory: Mutex::default(),
            taken: Mutex::default(),
            addresses: Mutex::default(),
            is_attended: AtomicBool::new(false),
            changed: Notify::new(),
        }
    }

    pub fn note_address(&self, peer: &Peer) {
        if !peer.addresses().is_empty() {
            let mut noted = self.addresses.lock();
            if noted.get(&peer.identity()).is_none_or(|known| known != peer.addresses()) {
                noted.insert(peer.identity(), peer.addresses().to_vec());
            }
        }
    }

    /// Once it returns, a kill of this process loses nothing.
    pub fn add(&self, grants: &[Grant]) -> Result<()> {
        let chains = worth_keeping(grants);
        if chains.is_empty() {
            return Ok(());
        }
        let mut batches = Vec::new();
        for issued in Issued::split(chains) {
            let addresses = self.take_addresses(&issued);
            batches.push(Batch { issued, addresses });
        }
        match &self.directory {
            Some(directory) => {
                // Standing grants are few and last long, so they do not wait for the node.
                let is_standing = grants.iter().any(|grant| grant.task().is_none());
                directory
                    .spool(&batches, is_standing || !self.is_attended.load(Ordering::Acquire))?
            }
            None => self.memory.lock().extend(batches),
        }
        self.changed.notify_one();
        Ok(())
    }

    fn take_addresses(&self, issued: &Issued) -> Vec<(Identity, Vec<String>)> {
        let mut noted = self.addresses.lock();
        let mut addresses = Vec::new();
        for (holder, chain) in issued.chains() {
            let audiences = chain.terms().rules.iter().filter_map(|rule| rule.audience);
            addresses
                .extend(audiences.chain([*holder]).filter_map(|peer| noted.remove_entry(&peer)));
        }
        addresses
    }

    /// The oldest batches, or `None` if nothing waits. They come again until [`Self::settle`]. It blocks.
    pub fn peek(&self) -> Result<Option<Vec<Batch>>> {
        match &self.directory {
            Some(directory) => directory.spooled(),
            None => {
                let mut taken = self.taken.lock();
                taken.append(&mut self.memory.lock());
                Ok(Some(taken.clone()).filter(|all| !all.is_empty()))
            }
        }
    }

    /// What [`Self::peek`] gave is in the log. It blocks.
    pub fn settle(&self) -> Result<()> {
        self.taken.lock().clear();
        self.directory.as_ref().map_or(Ok(()), Directory::settle_spooled)
    }

    pub fn set_attended(&self, is_attended: bool) {
        self.is_attended.store(is_attended, Ordering::Release);
        self.changed.notify_one();
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

/// Where an identity uses its own grants is in its log. Of single calls that lead to the same places
/// for as long, one stands for all.
fn worth_keeping(grants: &[Grant]) -> Vec<(Identity, Chain)> {
    let mut seen = BTreeSet::new();
    let mut chains = Vec::new();
    for grant in grants.iter().filter(|grant| grant.holder() != grant.terms().issuer) {
        let terms = grant.terms();
        let is_new = match &terms.rules[..] {
            [only] if only.audience.is_some() => seen.insert((
                terms.holder,
                terms.parent,
                terms.task,
                only.audience,
                terms.expires,
                terms.depth,
            )),
            _ => true,
        };
        if is_new {
            chains.push((terms.holder, grant.chain().clone()));
        }
    }
    chains
}
