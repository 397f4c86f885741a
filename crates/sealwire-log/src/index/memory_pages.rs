//! Pages in memory, with the faults of a disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pages::{PageId, PageStore};
use crate::error::{LogError, Result};

/// The index's pages on a [`MemoryDisk`](crate::MemoryDisk). Clones share them.
#[derive(Clone, Default)]
pub struct MemoryPages(Arc<Mutex<State>>);

#[derive(Clone, Default)]
struct State {
    pages: BTreeMap<PageId, Vec<u8>>,
    /// What each change since the last sync replaced, oldest first.
    undo: Vec<(PageId, Option<Vec<u8>>)>,
    full: bool,
}

impl State {
    fn set(&mut self, id: PageId, page: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match page {
            Some(page) => self.pages.insert(id, page),
            None => self.pages.remove(&id),
        }
    }

    fn change(&mut self, id: PageId, page: Option<Vec<u8>>) {
        let before = self.set(id, page);
        self.undo.push((id, before));
    }
}

impl MemoryPages {
    pub fn ids(&self) -> Vec<PageId> {
        self.0.lock().pages.keys().copied().collect()
    }

    pub fn clear(&self) {
        let mut state = self.0.lock();
        state.pages.clear();
        state.undo.clear();
    }

    pub(crate) fn duplicate(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    pub fn set_full(&self, full: bool) {
        self.0.lock().full = full;
    }

    pub(crate) fn power_cut(&self, mut keep: impl FnMut() -> bool) {
        let mut state = self.0.lock();
        while let Some((id, before)) = state.undo.pop() {
            if !keep() {
                state.set(id, before);
            }
        }
    }
}

impl PageStore for MemoryPages {
    fn get(&self, id: PageId) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().pages.get(&id).cloned())
    }

    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()> {
        let mut state = self.0.lock();
        if state.full {
            return Err(LogError::Full { path: "memory".into() });
        }
        state.change(id, Some(page));
        Ok(())
    }

    fn remove(&self, id: PageId) -> Result<()> {
        self.0.lock().change(id, None);
        Ok(())
    }

    fn first_from(&self, id: PageId) -> Result<Option<PageId>> {
        Ok(self.0.lock().pages.range(id..).next().map(|(id, _)| *id))
    }

    fn sync(&self) -> Result<()> {
        self.0.lock().undo.clear();
        Ok(())
    }
}
