//! Where a log is kept.

use std::path::PathBuf;
use std::sync::Arc;

use sealwire_proto::Head;

use crate::backend::Backend;
use crate::directory::LogDirectory;
use crate::error::{LogError, Result};
use crate::index::Index;
use crate::journal::Journal;
use crate::memory::MemoryDisk;
use crate::tuning::Tuning;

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

    /// For a custom backend that wraps another.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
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
        Index::open(self.backend.open_pages(empty)?, self.tuning)
    }
}
