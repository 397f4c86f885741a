//! Finding a node's key and log, and opening that.

use sealwire_log::{Log, Storage};
use sealwire_proto::ledger::Ledger;
use sealwire_proto::{Identity, Keypair};

use super::{NodeBuilder, Recovery, Turn};
use crate::directory::birth::{begin_log, recover_log};
use crate::directory::lock::DirectoryLock;
use crate::directory::stamp::{Provenance, Stamp};
use crate::{Error, Result};

impl NodeBuilder {
    /// It blocks while a command is using the directory.
    pub(crate) fn take_turn(&self) -> Result<Turn> {
        let Some(directory) = self.directory.as_ref().filter(|_| !self.is_command) else {
            return Ok(Turn::Ours(None));
        };
        match DirectoryLock::acquire(directory)? {
            Some(lock) => Ok(Turn::Ours(Some(lock))),
            None if self.options.is_alone => Err(Error::Invalid(format!(
                "another node is running in {}; stop it, or use another directory",
                directory.path().display()
            ))),
            None => Ok(Turn::Theirs),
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

    pub(super) fn find_log(&self) -> Result<(Keypair, Storage)> {
        let key = self.own_key()?;
        match self.directory.as_ref().filter(|_| !self.is_storage_chosen) {
            Some(directory) => directory.storage_of(Some(key.identity())).map(|log| (key, log)),
            None => Ok((key, self.storage.clone())),
        }
    }

    pub(crate) fn open_log(&self, own: Identity) -> Result<(Log, Ledger)> {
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
    pub(crate) fn stamp(&self) -> Result<Option<Stamp>> {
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
