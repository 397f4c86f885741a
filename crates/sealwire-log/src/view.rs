//! Reads a log from its journal alone, with an index of its own, so that nothing there changes.

use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_proto::record::{Entry, Event};

use crate::backend::Backend;
use crate::error::{At, LogError, Result};
use crate::index::{PageStore, SledPages};
use crate::journal::{Journal, Locator, Stored};
use crate::memory::MemoryDisk;
use crate::reader::Reader;
use crate::shared::Shared;
use crate::storage::Storage;
use crate::tail::{Tail, decode};

/// A shorter log's scratch index is kept in memory.
const SCRATCH_ON_DISK_ENTRIES: u64 = 256;

/// Someone else's log, running or not. Its own index is ignored.
pub struct View {
    storage: Storage,
    scratch: Mutex<Option<Scratch>>,
}

impl View {
    /// Reads nothing yet.
    pub fn new(storage: Storage) -> Self {
        Self { storage, scratch: Mutex::new(None) }
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Indexes what has been added since the last call, which the first time is the whole journal.
    /// `progress` is told the entries done and their total.
    pub fn reader(&self, mut progress: impl FnMut(u64, u64)) -> Result<Reader> {
        let mut slot = self.scratch.lock();
        // After an archiving or a restore, what was indexed is no longer where it was.
        let is_current = match slot.as_mut() {
            Some(old) => matches!(old.catch_up(&mut progress), Ok(false)),
            None => false,
        };
        if !is_current {
            *slot = None;
            let mut new = Scratch::new(&self.storage, self.storage.read_journal()?)?;
            new.catch_up(&mut progress)?;
            *slot = Some(new);
        }
        Ok(slot.as_ref().expect("it was just filled").reader.clone())
    }
}

/// An index that lasts as long as its readers.
pub(crate) struct Scratch {
    pub reader: Reader,
    shared: Arc<Shared>,
    pub tail: Tail,
}

impl Scratch {
    pub fn new(storage: &Storage, journal: Arc<dyn Journal>) -> Result<Self> {
        let mut scratch = storage.clone();
        scratch.tuning.uses_threads &= journal.size() >= SCRATCH_ON_DISK_ENTRIES;
        scratch.backend = match scratch.tuning.uses_threads {
            true => Arc::new(TemporaryPages(tempfile::tempdir().at(&std::env::temp_dir())?)),
            false => Arc::new(MemoryDisk::default()),
        };
        let (index, _) = scratch.open_index(true)?;
        let tail = Tail::after(&index)?;
        let shared = Arc::new(Shared::new(scratch, journal, index));
        Ok(Self { reader: Reader(shared.clone()), shared, tail })
    }

    pub fn add(&mut self, entry: &Entry, locator: Locator) -> Result<()> {
        self.shared.replay(&mut self.tail, entry, locator, || None)
    }

    /// Says whether any entries were archived meanwhile.
    fn catch_up(&mut self, progress: &mut dyn FnMut(u64, u64)) -> Result<bool> {
        let journal = self.shared.journal.clone();
        journal.refresh()?;
        let entries = match self.reader.size().checked_sub(1) {
            None => journal.scan(0, None),
            Some(last) => {
                let locator = self.shared.with_index(|index| index.locator(last))?;
                let mut entries = journal.scan(last, Some(locator));
                let size = journal.size();
                entries.next().ok_or(LogError::NoSuchEntry { entry: last, size })??;
                entries
            }
        };
        let mut has_archived = false;
        for stored in entries {
            let Stored { entry: number, locator, record } = stored?;
            let entry = decode(number, record)?;
            has_archived |= matches!(entry.event(), Event::Archived { .. });
            self.add(&entry, locator)?;
            progress(number + 1, journal.size());
        }
        Ok(has_archived)
    }
}

struct TemporaryPages(tempfile::TempDir);

impl Backend for TemporaryPages {
    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        Err(LogError::Closed)
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>> {
        Ok(Arc::new(SledPages::open(&self.0.path().join("sled"), empty)?))
    }
}
