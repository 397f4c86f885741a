//! Where a log is kept.

use std::path::PathBuf;
use std::sync::Arc;

use sealwire_proto::Head;

use crate::backend::{Backend, Mark};
use crate::directory::LogDirectory;
use crate::error::{LogError, Result};
use crate::index::{HeldPages, Index, PageStore};
use crate::journal::Journal;
use crate::memory::MemoryDisk;
use crate::tuning::{INDEX_OPEN_BYTES, Tuning, WRITE_SLACK_BYTES};

/// A backend, with the sizes that suit it. Clones name the same place.
#[derive(Clone)]
pub struct Storage {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) tuning: Tuning,
}

impl Storage {
    /// `journal/` and `sled/` under `path`.
    pub fn directory(path: impl Into<PathBuf>) -> Self {
        Self::custom(LogDirectory(path.into()))
    }

    /// Entries in the journal now.
    pub fn size(&self) -> Result<u64> {
        Ok(self.read_journal()?.size())
    }

    /// The last signed head that was kept. Its signature has not been checked.
    pub fn head(&self) -> Result<Option<Head>> {
        Ok(self.read_journal()?.head())
    }

    pub fn memory(disk: MemoryDisk) -> Self {
        Self { backend: Arc::new(disk), tuning: Tuning::MEMORY }
    }

    pub fn custom(backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend), tuning: Tuning::DISK }
    }

    /// The same journal, with an index in memory that has no threads and is then lost.
    pub fn without_index(self) -> Self {
        let tuning = Tuning { uses_threads: false, ..self.tuning };
        Self { backend: Arc::new(WithoutIndex(self.backend)), tuning }
    }

    /// For a custom backend that wraps another.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Frees enough of the reserve for a write of `bytes`, and leaves at least `kept` of it. It
    /// frees nothing where that would not be enough, since another program may take it.
    pub fn draw_on_reserve(&self, bytes: u64, kept: u64) -> bool {
        let Some(space) = self.backend.space() else { return false };
        let wanted = bytes + WRITE_SLACK_BYTES;
        // All that is wanted, whatever seems free: a quota does not show.
        let freed = wanted.min(space.reserve.saturating_sub(kept));
        freed > 0
            && space.free.saturating_add(freed) >= bytes
            && self.backend.set_reserve(space.reserve - freed).is_ok()
    }

    /// Runs `write`, and once more with room from the reserve if the disk was full.
    pub(crate) fn with_reserve<T>(
        &self,
        bytes: impl FnOnce() -> u64,
        kept: u64,
        mut write: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        match write() {
            Err(LogError::Full { .. }) if self.draw_on_reserve(bytes(), kept) => write(),
            written => written,
        }
    }

    /// Fails unless `bytes` can be written, with the reserve if need be.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        match self.backend.space() {
            Some(space) if space.usable() < bytes => Err(space.full()),
            _ => Ok(()),
        }
    }

    /// Fails if a move has left its mark here.
    pub(crate) fn check_unmarked(&self) -> Result<()> {
        match self.backend.mark()? {
            Some(_) => Err(LogError::Moved),
            None => Ok(()),
        }
    }

    pub(crate) fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        self.check_unmarked()?;
        self.backend.read_journal()
    }

    pub(crate) fn open_index(&self, empty: bool) -> Result<(Index, Option<Vec<u8>>)> {
        if self.backend.space().is_some_and(|space| space.free < INDEX_OPEN_BYTES) {
            self.draw_on_reserve(INDEX_OPEN_BYTES, 0);
        }
        Index::open(Arc::new(HeldPages::new(self.backend.open_pages(empty)?)), self.tuning)
    }
}

struct WithoutIndex(Arc<dyn Backend>);

impl Backend for WithoutIndex {
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        self.0.open_journal()
    }

    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        self.0.read_journal()
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>> {
        MemoryDisk::default().open_pages(empty)
    }

    fn mark(&self) -> Result<Option<Mark>> {
        self.0.mark()
    }
}
