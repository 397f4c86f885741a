//! An index in a directory: two sled databases, of which the one with the headers is opened only
//! when it is used.
//!
//! Opening sled reads all that was written since it was last opened. The headers are most of that,
//! and a node's start needs none of them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::manifest::ROOT;
use super::pages::FIRST_BULK_ID;
use super::sled_pages::SledPages;
use super::{PageId, PageStore};
use crate::error::{At, LogError, Result};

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
        if empty {
            remove_directory(path)?;
        }
        let main = SledPages::open(path).map_err(|error| match error {
            // Rebuilding deletes it, which makes room.
            LogError::Full { .. } => LogError::IndexDamaged(error.to_string()),
            error => error,
        })?;
        let bulk_path = path.join("headers");
        // What a kill left there before the first manifest, nothing would ever name or remove.
        if main.get(ROOT)?.is_none() {
            remove_directory(&bulk_path)?;
        }
        Ok(Self {
            main,
            bulk: OnceLock::new(),
            bulk_path: Mutex::new(bulk_path),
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
        let bulk = SledPages::open(&path)?;
        Ok(self.bulk.get_or_init(|| bulk))
    }

    fn changing(&self, id: PageId) -> Result<&SledPages> {
        let store = self.holding(id)?;
        self.is_bulk_changed.fetch_or(id.object >= FIRST_BULK_ID, Ordering::AcqRel);
        Ok(store)
    }
}

fn remove_directory(path: &Path) -> Result<()> {
    match std::fs::remove_dir_all(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).at(path),
        _ => Ok(()),
    }
}

impl PageStore for SplitPages {
    fn get(&self, id: PageId) -> Result<Option<Vec<u8>>> {
        self.holding(id)?.get(id)
    }

    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()> {
        // The root names pages of both, so the headers must be durable before it can be.
        if id == ROOT && self.is_bulk_changed.load(Ordering::Acquire) {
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn headers_stay_open_to_their_owner_and_go_if_no_manifest_names_them() -> Result<()> {
        let directory = tempfile::tempdir().unwrap();
        let open = || SplitPages::open(directory.path(), false);
        let page = PageId { object: FIRST_BULK_ID, number: 0 };
        let pages = open()?;
        pages.put(page, vec![1])?;
        pages.holding(page)?.sync()?;
        drop(pages);

        let pages = open()?;
        assert_eq!(pages.get(page)?, None);
        pages.put(page, vec![2])?;
        pages.put(ROOT, vec![3])?;
        pages.sync()?;
        drop(pages);

        assert_eq!(open()?.get(page)?, Some(vec![2]));
        // Root would not notice a directory that cannot be entered.
        let mode = directory.path().join("headers").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o700, 0o700);
        Ok(())
    }
}
