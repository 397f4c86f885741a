//! Finding a node's key and log, and standing by while another node has that log.

use std::time::Duration;

use sealwire_log::{Log, LogError, Storage};
use sealwire_proto::ledger::Ledger;
use sealwire_proto::{Identity, Keypair};

use super::{NodeBuilder, Recovery};
use crate::directory::birth::{begin_log, recover_log};
use crate::directory::lock::DirectoryLock;
use crate::directory::stamp::{Provenance, Stamp};
use crate::model::runtime::blocking;
use crate::{Error, Result};

/// How often a standby looks at the active node's lease.
const STANDBY_INTERVAL: Duration = Duration::from_millis(100);

impl NodeBuilder {
    pub(super) async fn lock_directory(&self) -> Result<Option<DirectoryLock>> {
        match self.directory.as_ref().filter(|_| !self.is_command) {
            Some(directory) => DirectoryLock::acquire(directory).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) fn own_key(&self) -> Result<Keypair> {
        match (&self.key, &self.directory) {
            (Some(key), None) => Ok(key.clone()),
            (Some(key), Some(directory)) => directory.clone().with_key(key.clone()).key(),
            (None, Some(directory)) => {
                directory.make_key(self.is_storage_chosen.then_some(&self.storage))
            }
            (None, None) => unreachable!("a node in memory is given its key"),
        }
    }

    /// Settles `self.storage`, and opens it. A node that serves waits for its turn, or for `give_up`.
    pub(super) async fn open_log(
        &mut self,
        lock: &mut Option<DirectoryLock>,
        give_up: impl Future<Output = ()>,
    ) -> Result<(Keypair, Log, Ledger)> {
        let mut give_up = std::pin::pin!(give_up);
        let builder = self.clone();
        let (key, storage) = blocking(move || builder.find_log()).await?;
        self.storage = storage;
        let own = key.identity();
        let mut has_stood_by = false;
        loop {
            let builder = self.clone();
            match blocking(move || builder.try_open_log(own)).await {
                Err(Error::Log(LogError::ActiveElsewhere)) if self.options.serves() => {}
                Err(Error::Log(error)) if has_stood_by && error.is_passing() => {}
                opened => return opened.map(|(log, ledger)| (key, log, ledger)),
            }
            if !has_stood_by {
                has_stood_by = true;
                tracing::warn!("standing by: another node with this identity is active");
            }
            // Or commands in this directory would wait for as long as this does.
            *lock = None;
            tokio::select! {
                biased;
                () = &mut give_up => return Err(Error::Stopped),
                free = stand_by(&self.storage) => free?,
            }
            *lock = self.lock_directory().await?;
        }
    }

    fn find_log(&self) -> Result<(Keypair, Storage)> {
        let key = self.own_key()?;
        match self.directory.as_ref().filter(|_| !self.is_storage_chosen) {
            Some(directory) => directory.storage_of(Some(key.identity())).map(|log| (key, log)),
            None => Ok((key, self.storage.clone())),
        }
    }

    fn try_open_log(&self, own: Identity) -> Result<(Log, Ledger)> {
        if !self.options.new_log_if_missing && !Log::exists(&self.storage) {
            return Err(Error::Invalid(format!(
                "{own} has no log here, so it could not tell a replay from a new message. Restore the log, or begin a \
                 new one on purpose with `--new-log` or `new_log_if_missing()`"
            )));
        }
        let (mut log, ledger) = Log::open(self.storage.clone())?;
        if let Some(owner) = ledger.as_ref().map(Ledger::identity).filter(|owner| *owner != own) {
            return Err(Error::Invalid(format!(
                "this log belongs to {owner}, and the key to {own}"
            )));
        }
        let stamp = self.stamp()?;
        let now = self.clock.now();
        let renew_stamp = |log: &Log| stamp.as_ref().map_or(Ok(()), |stamp| stamp.renew(log));
        let Some(mut ledger) = ledger else {
            renew_stamp(&log)?;
            let ledger = begin_log(&mut log, own, false, now)?;
            return Ok((log, ledger));
        };
        if let Some(Recovery { keeps_grants }) = self.recovery {
            if keeps_grants {
                check_restore_is_known(&log, &ledger, stamp.as_ref())?;
            }
            // In this order, so that a crash cannot leave a copy that passes for the original.
            recover_log(&mut log, &mut ledger, keeps_grants, now)?;
            renew_stamp(&log)?;
            return Ok((log, ledger));
        }
        if let Some(stamp) = &stamp
            && stamp.check(&log, &ledger)? == Provenance::Unstamped
        {
            stamp.renew(&log)?;
        }
        if log.is_backup() {
            tracing::warn!(
                "this log is a backup, and has forgotten the keys, counts, revocations and changes of \
                 trust that came after it. It refuses older grants; check `sealwire trust list`"
            );
            recover_log(&mut log, &mut ledger, false, now)?;
        }
        Ok((log, ledger))
    }

    /// `None` unless the log is in the directory's own files.
    pub(super) fn stamp(&self) -> Result<Option<Stamp>> {
        match self.directory.as_ref().filter(|_| !self.is_storage_chosen) {
            Some(directory) => directory.stamp_if_in_files(),
            None => Ok(None),
        }
    }
}

/// A snapshot looks like the original. Keeping grants may then mean the last restore's, or only those
/// since, and the wrong guess would revive grants that were revoked.
fn check_restore_is_known(log: &Log, ledger: &Ledger, stamp: Option<&Stamp>) -> Result<()> {
    let is_copy = match stamp {
        Some(stamp) => stamp.inspect(log, ledger)?.is_copy(),
        None => false,
    };
    let is_restored = is_copy || log.is_backup() || ledger.rolled_back().is_some();
    if is_restored || !ledger.last_restore_refuses_grants() {
        return Ok(());
    }
    Err(Error::Invalid(
        "this log refuses older grants since its last restore, and cannot tell whether it was \
         restored again. To keep those grants, start the node and run this again. If it was restored \
         again, run `log recover` before you start it"
            .into(),
    ))
}

/// Returns when the log seems free. It outlasts any outage of the database.
async fn stand_by(storage: &Storage) -> Result<()> {
    loop {
        tokio::time::sleep(STANDBY_INTERVAL).await;
        let storage = storage.clone();
        match blocking(move || Ok(storage.backend().is_active_elsewhere())).await? {
            Ok(false) => return Ok(()),
            Err(error) if !error.is_passing() => return Err(error.into()),
            Ok(true) | Err(_) => {}
        }
    }
}
