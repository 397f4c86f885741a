//! Reads a log from its journal alone, with an index of its own, so that nothing there changes.

use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_proto::history::History;
use sealwire_proto::record::Event;

use crate::error::{LogError, Result};
use crate::journal::{Journal, Stored};
use crate::reader::Reader;
use crate::scratch::Scratch;
use crate::storage::Storage;
use crate::tail::{decode, unindexed};

/// A kept index is saved once it lacks this fraction of the usual tail.
const SAVED_TAIL_SHARE: u64 = 128;

/// Someone else's log, running or not. Its own index is ignored: opening that writes to it, and its
/// owner could have left envelopes out.
pub struct View {
    storage: Storage,
    name: Option<Vec<u8>>,
    scratch: Mutex<Option<Scratch>>,
}

type Progress<'a> = &'a mut dyn FnMut(u64, u64);

impl View {
    /// Reads nothing yet. With a `name`, the index of a long log is kept in the user's cache, where
    /// the next view of that name finds it.
    pub fn new(storage: Storage, name: Option<Vec<u8>>) -> Self {
        Self { storage, name, scratch: Mutex::new(None) }
    }

    /// Indexes what has been added since the last call. `progress` is told the entries done and
    /// their total.
    pub fn reader(&self, mut progress: impl FnMut(u64, u64)) -> Result<Reader> {
        let mut slot = self.scratch.lock();
        let current = slot.take().and_then(|mut old| {
            old.shared.journal.refresh().and_then(|()| old.catch_up(&mut progress)).ok()?;
            Some(old)
        });
        let scratch = current.map_or_else(|| self.index(&mut progress), Ok)?;
        Ok(slot.insert(scratch).reader.clone())
    }

    fn index(&self, progress: Progress<'_>) -> Result<Scratch> {
        let journal = self.storage.read_journal()?;
        let place =
            self.name.as_ref().and_then(|it| Scratch::kept_place(&self.storage, &*journal, it));
        let Some(place) = place else {
            let mut scratch = Scratch::new(&self.storage, journal)?;
            return scratch.catch_up(progress).map(|()| scratch);
        };
        // It may be of a log that has been restored or replaced since.
        resume(place.clone(), &journal, false, progress)
            .or_else(|_| resume(place, &journal, true, progress))
    }
}

fn resume(
    place: Storage,
    journal: &Arc<dyn Journal>,
    empty: bool,
    progress: Progress<'_>,
) -> Result<Scratch> {
    let (mut scratch, saved) = Scratch::open(place, journal.clone(), empty)?;
    let label = journal.archives();
    if saved.is_some_and(|saved| saved != label) {
        return Err(LogError::IndexDamaged("it was made with other archives".into()));
    }
    scratch.label = Some(label);
    scratch.catch_up(progress)?;
    if let Some(head) = journal.head().filter(|head| !empty && head.size <= scratch.reader.size())
        && scratch.reader.root(head.size)? != head.root
    {
        return Err(LogError::IndexDamaged("it is not of the entries under the log's head".into()));
    }
    Ok(scratch)
}

impl Scratch {
    /// It fails if what has been indexed is no longer what the journal has, or where it has it.
    fn catch_up(&mut self, progress: Progress<'_>) -> Result<()> {
        let shared = self.shared.clone();
        let journal = &*shared.journal;
        let is_new = self.reader.size() == 0;
        // Outside `with_index`, which would take a mismatch for damage and rebuild in place.
        let entries = shared.with_index(|index| Ok(unindexed(index, journal)))??;
        for stored in entries {
            let Stored { entry: number, locator, record } = stored?;
            let entry = decode(number, record)?;
            if !is_new
                && matches!(entry.event(), Event::Archived { .. })
                && !journal.archives().is_empty()
            {
                return Err(LogError::IndexDamaged("more has been archived".into()));
            }
            self.add(&entry, locator)?;
            progress(number + 1, journal.size());
        }
        if journal.replaces_parts() {
            shared.keep_from(self.reader.archived()?);
        }
        let Some(label) = &self.label else { return Ok(()) };
        shared.with_index(|index| {
            if index.has_tail(SAVED_TAIL_SHARE) {
                index.savepoint(Some(label.clone()));
            }
            Ok(())
        })
    }
}
