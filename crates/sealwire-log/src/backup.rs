//! Copies a journal while its node may be running. A copy is marked as a backup before it has any
//! entry, so it can never be taken for the log itself.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use sealwire_os::files::sync_directory;

use crate::disk::{Directory, Disk};
use crate::error::{At, LogError, Result};
use crate::journal::{FileJournal, Journal, Stored};
use crate::storage::Storage;
use crate::tuning::Tuning;

/// A copy is written in frames of about this size.
const COPY_FRAME_BYTES: usize = 8 << 20;

impl Storage {
    /// Copies the journal to the log directory `to`, checking every record, and marks it as a
    /// backup. A node may be running. Returns the number of entries.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<u64> {
        let source = self.read_journal()?;
        let to = to.as_ref();
        if source.size() == 0 {
            return Err(LogError::NoLog("the place to be copied".into()));
        }
        let partial = Arc::new(Directory(to.join("journal.partial")));
        let target = to.join("journal");
        if !Directory(target.clone()).list().at(&target)?.is_empty() {
            return Err(LogError::AlreadyExists(to.into()));
        }
        let lock = partial.lock().at(&partial.0)?.ok_or(LogError::Locked)?;
        for leftover in partial.list().at(&partial.0)? {
            partial.remove(&leftover).at(&partial.0)?;
        }
        drop(lock);
        let copy = FileJournal::open(partial.clone(), Tuning::DISK.file_bytes)?;
        copy_as_backup(&*source, &copy)?;
        // A crash before this leaves no journal at all, rather than a short or unmarked one.
        fs::rename(&partial.0, &target).at(&target)?;
        sync_directory(to).at(to)?;
        Ok(source.size())
    }

    /// Like [`Storage::backup`], between any two storages. A crash leaves a marked, short copy.
    pub fn backup_to(&self, target: &Storage) -> Result<u64> {
        let source = self.read_journal()?;
        copy_as_backup(&*source, &*target.backend.open_journal()?)?;
        Ok(source.size())
    }
}

fn copy_as_backup(source: &dyn Journal, copy: &dyn Journal) -> Result<()> {
    if copy.size() > 0 {
        return Err(LogError::Diverged { expected: 0, size: copy.size() });
    }
    copy.set_backup_mark(true)?;
    // The second stretch has the entries that account for what was erased during the first.
    let size = source.size();
    let mut second = None;
    let rest = std::iter::from_fn(|| match &mut second {
        None if let Err(error) = source.refresh() => Some(Err(error)),
        _ => second.get_or_insert_with(|| source.scan(size, None)).next(),
    });
    copy_records(source.scan(0, None).chain(rest), copy)?;
    if let Some(head) = source.head() {
        copy.keep_head(&head)?;
    }
    copy.close()
}

pub(crate) fn copy_records(
    records: impl Iterator<Item = Result<Stored>>,
    copy: &dyn Journal,
) -> Result<()> {
    let mut frame = Vec::new();
    let mut bytes = 0;
    for stored in records {
        let record = stored?.record;
        bytes += record.bytes();
        frame.push(record);
        if bytes >= COPY_FRAME_BYTES {
            copy.append(copy.size(), &frame)?;
            frame.clear();
            bytes = 0;
        }
    }
    copy.append(copy.size(), &frame).map(drop)
}
