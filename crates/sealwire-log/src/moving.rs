//! Moves a log to other storage, so that at no moment two copies can be written.
//!
//! A move goes through these states, and running it again goes on from any of them:
//!
//! | Source | Target | The log is |
//! |---|---|---|
//! | unmarked | `Arriving(n)` | at the source |
//! | `Left(n)` | `Arriving(n)` | at the target, and nobody can open it |
//! | `Left(n)` | unmarked | at the target |

use std::sync::Arc;

use crate::backend::Mark;
use crate::backup::copy_records;
use crate::error::{LogError, Result};
use crate::journal::Journal;
use crate::storage::Storage;
use crate::verify::verify;

impl Storage {
    /// Verifies this log, copies it to `target`, compares the copy, and removes it here, leaving a
    /// mark that refuses every node. It keeps its id. No node may be running. After an interruption,
    /// call it again. Returns the number of entries. `progress` follows the verification.
    pub fn move_to(&self, target: &Self, progress: impl FnMut(u64, u64)) -> Result<u64, LogError> {
        let source = self.backend.open_journal()?;
        let copy = match self.backend.mark()? {
            None => self.hand_over(&*source, target, progress)?,
            Some(Mark::Left(number)) => {
                let copy = target.backend.open_journal()?;
                match target.backend.mark()? {
                    Some(mark) if mark == Mark::Arriving(number) => copy,
                    None if copy.size() > 0 && continues(&*copy, &*source)? => copy,
                    _ => return Err(LogError::Moved),
                }
            }
            Some(Mark::Arriving(_)) => return Err(LogError::Moved),
        };
        // In this order, since another move may overwrite what is still marked as arriving.
        target.backend.set_mark(None)?;
        self.backend.clear()?;
        copy.close()?;
        Ok(copy.size())
    }

    fn hand_over(
        &self,
        source: &dyn Journal,
        target: &Self,
        progress: impl FnMut(u64, u64),
    ) -> Result<Arc<dyn Journal>> {
        let number = rand::random();
        // Asked before the lease, which would wait or fail if both were the same place.
        target.check_vacant(&*target.backend.read_journal()?)?;
        if let Some(finding) = verify(self.clone(), progress).findings.first() {
            return Err(LogError::NotMoved(format!("it does not verify: {finding}")));
        }
        let copy = target.prepare_target(number)?;
        copy.set_backup_mark(source.is_backup())?;
        copy_records(source.scan(0, None), &*copy)?;
        if let Some(head) = source.head() {
            copy.keep_head(&head)?;
        }
        compare(source, &*target.backend.read_journal()?)?;
        // A crash before this leaves the log here. After it, the copy is the log.
        self.backend.set_mark(Some(Mark::Left(number)))?;
        Ok(copy)
    }

    fn check_vacant(&self, journal: &dyn Journal) -> Result<()> {
        match self.backend.mark()? {
            None if journal.size() > 0 => Err(LogError::NotMoved("there is a log there".into())),
            _ => Ok(()),
        }
    }

    /// An empty journal here, marked as the end of this move.
    fn prepare_target(&self, number: u64) -> Result<Arc<dyn Journal>> {
        let old = self.backend.open_journal()?;
        self.check_vacant(&*old)?;
        self.backend.set_mark(Some(Mark::Arriving(number)))?;
        self.backend.clear()?;
        old.abandon();
        let journal = self.backend.open_journal()?;
        let is_ours = self.backend.mark()? == Some(Mark::Arriving(number));
        if is_ours { Ok(journal) } else { Err(LogError::Locked) }
    }
}

/// Whether `copy` has all that is left of `source`. A node may have written to it since the move.
fn continues(copy: &dyn Journal, source: &dyn Journal) -> Result<bool> {
    let Some(last) = source.size().checked_sub(1) else { return Ok(true) };
    let encoding = |journal: &dyn Journal| {
        let stored = journal.scan(last, None).next().transpose();
        stored.map(|stored| stored.map(|stored| stored.record.encoding))
    };
    Ok(encoding(copy)? == encoding(source)?)
}

fn compare(source: &dyn Journal, copy: &dyn Journal) -> Result<()> {
    let mut is_same = source.size() == copy.size() && source.head() == copy.head();
    for (ours, theirs) in source.scan(0, None).zip(copy.scan(0, None)) {
        is_same &= ours?.record == theirs?.record;
    }
    if is_same { Ok(()) } else { Err(LogError::NotMoved("the copy reads back differently".into())) }
}
