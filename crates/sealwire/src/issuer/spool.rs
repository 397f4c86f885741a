//! Grants on their way to the log, which is the record of what an identity has issued.
//!
//! Issuing needs no running node, so each grant is first appended to a file of the directory. A node
//! moves them to its log a moment later, except those that have left with a call and so are there.
//! The file is synced only when a grant is about to leave in another way.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use sealwire_os::lock::Lock;
use sealwire_proto::grant::{Chain, Record};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::record::Issued;
use tokio::sync::Notify;

pub use crate::directory::kept::Batch;
use crate::directory::lock::{SPOOLING, try_lock};
use crate::{Directory, Error, Grant, Identity, Peer, Result};

pub struct Spool {
    /// With none, batches wait in `memory`.
    directory: Option<Directory>,
    /// With no node, even a grant for its own issuer leaves as text, which has no task's name.
    keeps_own_names: bool,
    memory: Mutex<Vec<Batch>>,
    /// Those of `memory` that a node is moving to its log.
    taken: Mutex<Vec<Batch>>,
    /// Addresses that were named for grants that are not here yet. A grant holds none.
    addresses: Mutex<BTreeMap<Identity, Vec<String>>>,
    /// How many times this process has appended to the file, and how many of those are durable.
    appended: AtomicU64,
    synced: Mutex<u64>,
    changed: Notify,
}

pub enum Turn {
    Needless,
    Ours(#[expect(dead_code, reason = "it is only held")] Option<Lock>),
    Theirs,
}

/// One of the appends to a spool's file, counted from 1.
struct Append {
    spool: Arc<Spool>,
    number: u64,
}

// A panic leaves both counts true, and a `Grant` is unwind safe.
impl std::panic::RefUnwindSafe for Append {}

impl Record for Append {
    fn sync(&self) -> io::Result<()> {
        let Spool { directory, appended, synced, .. } = &*self.spool;
        let mut synced = synced.lock();
        if let Some(directory) = directory.as_ref().filter(|_| *synced < self.number) {
            let covered = appended.load(Ordering::Acquire);
            directory.sync_spool()?;
            *synced = covered;
        }
        Ok(())
    }
}

/// For a grant that is about to leave other than in its issuer's own call.
#[inline]
pub fn sync_record(grant: &Grant) -> Result<()> {
    grant.sync_record().map_err(|error| Error::io("hand over a grant")(error))
}

impl Spool {
    pub fn new(directory: Option<Directory>) -> Self {
        Self {
            directory,
            keeps_own_names: false,
            memory: Mutex::default(),
            taken: Mutex::default(),
            addresses: Mutex::default(),
            appended: AtomicU64::default(),
            synced: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub fn without_node(directory: Directory) -> Self {
        Self { keeps_own_names: true, ..Self::new(Some(directory)) }
    }

    pub fn note_address(&self, peer: &Peer) {
        if !peer.addresses().is_empty() {
            let mut noted = self.addresses.lock();
            if noted.get(&peer.identity()).is_none_or(|known| known != peer.addresses()) {
                noted.insert(peer.identity(), peer.addresses().to_vec());
            }
        }
    }

    /// With the address that was named for it in a task's own grant, which the log never gets.
    pub fn peer(&self, identity: Identity) -> Peer {
        let noted = self.addresses.lock().get(&identity).cloned();
        noted.and_then(|all| Peer::new(identity, all).ok()).unwrap_or(identity.into())
    }

    /// Once it returns, a kill of this process loses nothing. Each grant is given its [`Record`].
    pub fn add(self: &Arc<Self>, grants: &mut [Grant]) -> Result<()> {
        let chains = worth_keeping(grants);
        if chains.is_empty() && !self.keeps_own_names {
            return Ok(());
        }
        let mut batches = Vec::new();
        let named = grants.iter().filter_map(|it| Some((it.task()?, it.task_name()?)));
        let mut names = BTreeMap::from_iter(named);
        for issued in Issued::split(chains) {
            let addresses = self.take_addresses(&issued);
            let tasks = issued.chains().iter().filter_map(|(_, chain)| chain.terms().task);
            let names = tasks.filter_map(|task| names.remove(&task).cloned()).collect();
            batches.push(Batch { issued, addresses, names });
        }
        if self.keeps_own_names && !names.is_empty() {
            let names = names.into_values().cloned().collect();
            batches.push(Batch { issued: Issued::default(), addresses: Vec::new(), names });
        }
        if batches.is_empty() {
            return Ok(());
        }
        match &self.directory {
            Some(directory) => {
                directory.spool(&batches)?;
                let number = self.appended.fetch_add(1, Ordering::AcqRel) + 1;
                let record = Arc::new(Append { spool: self.clone(), number });
                for grant in grants.iter_mut().filter(|grant| is_for_another(grant)) {
                    grant.set_record(record.clone());
                }
                // Standing grants are few and nearly always written out, and here a failure is an error.
                grants.iter().filter(|grant| grant.task().is_none()).try_for_each(sync_record)?;
            }
            None => self.memory.lock().extend(batches),
        }
        self.wake();
        Ok(())
    }

    fn take_addresses(&self, issued: &Issued) -> Vec<(Identity, Vec<String>)> {
        let mut noted = self.addresses.lock();
        let mut addresses = Vec::new();
        for (holder, chain) in issued.chains() {
            let rules = &chain.terms().rules;
            let approvers = rules.iter().flat_map(|rule| &rule.approvers).flat_map(|it| &it.among);
            let parties = rules.iter().flat_map(|rule| &rule.audience).chain(approvers);
            addresses.extend(parties.chain([holder]).filter_map(|peer| noted.remove_entry(peer)));
        }
        addresses
    }

    /// Only one process of a directory may [peek](Self::peek) and [settle](Self::settle) at a time.
    pub fn take_turn(&self) -> Turn {
        match &self.directory {
            None => Turn::Ours(None),
            Some(directory) if !directory.has_spooled() => Turn::Needless,
            Some(directory) => match try_lock(directory, SPOOLING) {
                Ok(Some(lock)) => Turn::Ours(Some(lock)),
                _ => Turn::Theirs,
            },
        }
    }

    /// All that waits, for a process that does not have the turn. It blocks.
    pub fn copy(&self) -> Result<Vec<Batch>> {
        self.directory.as_ref().map_or(Ok(Vec::new()), Directory::all_spooled)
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

    /// Whether such a chain waits here. A file that cannot be read has none. It blocks.
    pub fn has_any(&self, is_wanted: impl Fn(&Chain) -> bool) -> bool {
        let has = |batches: &[Batch]| {
            batches
                .iter()
                .flat_map(|batch| batch.issued.chains())
                .any(|(_, chain)| is_wanted(chain))
        };
        match &self.directory {
            Some(directory) => directory.all_spooled().is_ok_and(|batches| has(&batches)),
            None => {
                let taken = self.taken.lock();
                has(&taken) || has(&self.memory.lock())
            }
        }
    }

    /// What [`Self::peek`] gave is in the log. It blocks.
    pub fn settle(&self) -> Result<()> {
        self.taken.lock().clear();
        self.directory.as_ref().map_or(Ok(()), Directory::settle_spooled)
    }

    /// Ends a wait in [`Self::changed`].
    pub fn wake(&self) {
        self.changed.notify_one();
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

pub fn is_for_another(grant: &Grant) -> bool {
    grant.holder() != grant.terms().issuer
}

/// Where an identity uses its own grants is in its log. Of single calls that lead to the same places
/// for as long, one stands for all.
fn worth_keeping(grants: &[Grant]) -> Vec<(Identity, Chain)> {
    let mut seen = BTreeSet::new();
    let mut chains = Vec::new();
    for grant in grants.iter().filter(|grant| is_for_another(grant)) {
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
