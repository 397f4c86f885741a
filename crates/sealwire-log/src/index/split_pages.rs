//! An index in a directory: two sled databases, of which the one with the headers is opened only
//! when it is used.
//!
//! Opening sled reads all that was written since it was last opened. The headers are most of that,
//! and a node's start needs none of them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::pages::FIRST_BULK_ID;
use super::sled_pages::SledPages;
use super::{PageId, PageStore};
use crate::error::Result;

pub(crate) struct SplitPages {
    main: SledPages,
    bulk: OnceLock<SledPages>,
    /// Held while `bulk` is being opened.
    bulk_path: Mutex<PathBuf>,
    is_bulk_changed: AtomicBool,
}

impl SplitPages {
    /// The caller holds the log's lock.
    pub fn open(path: &Path, empty: bool) -> Result<Self> {
        Ok(Self {
            main: SledPages::open(path, empty)?,
            bulk: OnceLock::new(),
            bulk_path: Mutex::new(path.join("headers")),
            is_bulk_changed: AtomicBool::new(false),
        })
    }

    fn holding(&self, id: PageId) -> Result<&SledPages> {
        if id.object < FIRST_BULK_ID {
            return Ok(&self.main);
        }
        let path = self.bulk_path.lock();
        if let Some(bulk) = self.bulk.get() {
            return Ok(bulk);
        }
        let bulk = SledPages::open(&path, false)?;
        Ok(self.bulk.get_or_init(|| bulk))
    }

    fn changing(&self, id: PageId) -> Result<&SledPages> {
        let store = self.holding(id)?;
        self.is_bulk_changed.fetch_or(id.object >= FIRST_BULK_ID, Ordering::AcqRel);
        Ok(store)
    }
}

impl PageStore for SplitPages {
    fn get(&self, id: PageId) -> Result<Option<Vec<u8>>> {
        self.holding(id)?.get(id)
    }

    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()> {
        // The root names pages of both, so the headers must be durable before it can be.
        if id == super::manifest::ROOT && self.is_bulk_changed.load(Ordering::Acquire) {
            self.bulk.get().map_or(Ok(()), SledPages::sync)?;
            self.is_bulk_changed.store(false, Ordering::Release);
        }
        self.changing(id)?.put(id, page)
    }

    fn remove(&self, id: PageId) -> Result<()> {
        self.changing(id)?.remove(id)
    }

    /// It does not go on from one database into the other.
    fn first_from(&self, id: PageId) -> Result<Option<PageId>> {
        self.holding(id)?.first_from(id)
    }

    fn sync(&self) -> Result<()> {
        self.main.sync()
    }
}
