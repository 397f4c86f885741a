//! Keeps in memory the pages that a store has no room for, so that a full disk never stops the index.
//!
//! Once one change is held, so are all later ones. The store therefore keeps the last manifest that
//! it took, with all that it names, and a start catches up from there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::manifest::ROOT;
use super::pages::{PageId, PageStore};
use crate::error::Result;

/// One thread writes while any number read.
pub(crate) struct HeldPages {
    store: Arc<dyn PageStore>,
    pages: Mutex<BTreeMap<PageId, Vec<u8>>>,
    /// Objects to remove from the store, once it has a manifest that does not name them.
    garbage: Mutex<BTreeSet<u64>>,
}

/// `None` if there was no room.
fn if_room<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_out_of_room() => Ok(None),
        result => result.map(Some),
    }
}

impl HeldPages {
    pub fn new(store: Arc<dyn PageStore>) -> Self {
        Self { store, pages: Mutex::default(), garbage: Mutex::default() }
    }

    fn is_holding(&self) -> bool {
        !self.pages.lock().is_empty() || !self.garbage.lock().is_empty()
    }

    fn write_out(&self) -> Result<()> {
        // From the last, so that the root follows all that it names.
        let ids: Vec<_> = self.pages.lock().keys().rev().copied().collect();
        for id in ids {
            let page = self.pages.lock()[&id].clone();
            self.store.put(id, page)?;
            if id != ROOT {
                self.pages.lock().remove(&id);
            }
        }
        self.store.sync()?;
        self.pages.lock().clear();
        let mut garbage = self.garbage.lock();
        while let Some(&object) = garbage.first() {
            if !self.store.remove_some(object)? {
                garbage.remove(&object);
            }
        }
        Ok(())
    }
}

impl PageStore for HeldPages {
    fn get(&self, id: PageId) -> Result<Option<Vec<u8>>> {
        let held = self.pages.lock().get(&id).cloned();
        if held.is_some() { Ok(held) } else { self.store.get(id) }
    }

    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()> {
        // The root waits for the sync that follows it, and holds back removals until that succeeds.
        if id == ROOT || self.is_holding() || if_room(self.store.put(id, page.clone()))?.is_none() {
            self.pages.lock().insert(id, page);
        }
        Ok(())
    }

    fn remove(&self, id: PageId) -> Result<()> {
        self.pages.lock().remove(&id);
        self.store.remove(id)
    }

    fn remove_some(&self, object: u64) -> Result<bool> {
        if !self.is_holding()
            && let Some(had_any) = if_room(self.store.remove_some(object))?
        {
            return Ok(had_any);
        }
        self.pages.lock().retain(|id, _| id.object != object);
        self.garbage.lock().insert(object);
        Ok(false)
    }

    /// Only garbage is looked for in this way, and none of that is held.
    fn first_from(&self, id: PageId) -> Result<Option<PageId>> {
        self.store.first_from(id)
    }

    fn sync(&self) -> Result<()> {
        if_room(self.write_out()).map(drop)
    }
}
