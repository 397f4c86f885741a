//! Numbered, checksummed pages over a store that may lose or damage any of them.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use sealwire_proto::cache::Cache;
use serde::{Deserialize, Serialize};

use crate::error::{LogError, Result};

/// With its checksum a page stays under 4 KiB, past which sled's memory use grows. It holds a whole
/// number of locators, rows, hashes or filter blocks.
pub(super) const PAGE_BYTES: usize = 4032;
const CACHED_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId {
    /// Random, so that a page left by another log or an interrupted write is never asked for.
    pub object: u64,
    pub number: u32,
}

/// Where the index keeps its pages. It need not be reliable: the index checks all that it reads.
pub trait PageStore: Send + Sync {
    fn get(&self, id: PageId) -> Result<Option<Vec<u8>>>;
    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()>;
    fn remove(&self, id: PageId) -> Result<()>;
    /// Removes one or more pages of `object`, and says whether it had any.
    fn remove_some(&self, object: u64) -> Result<bool> {
        let first = self.first_from(PageId { object, number: 0 })?;
        let Some(page) = first.filter(|page| page.object == object) else { return Ok(false) };
        self.remove(page)?;
        Ok(true)
    }
    /// The first page at or after `id`.
    fn first_from(&self, id: PageId) -> Result<Option<PageId>>;
    fn sync(&self) -> Result<()>;
}

/// Pages that are written once and read in order.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Object {
    pub id: u64,
    pub pages: u32,
}

/// An object from this id on is large, and only queries read it.
pub(super) const FIRST_BULK_ID: u64 = 1 << 63;

pub(super) fn new_object_id() -> u64 {
    // Zero is the root's.
    rand::random_range(1..FIRST_BULK_ID - 1)
}

pub(super) fn new_bulk_id() -> u64 {
    // The last has no successor to search from.
    rand::random_range(FIRST_BULK_ID..u64::MAX)
}

pub(super) struct Pages {
    pub store: Arc<dyn PageStore>,
    cache: Mutex<Cache<PageId, Bytes>>,
}

fn checksum(id: PageId, content: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&id.object.to_le_bytes());
    hasher.update(&id.number.to_le_bytes());
    hasher.update(content);
    hasher.finalize().to_le_bytes()
}

impl Pages {
    pub fn new(store: Arc<dyn PageStore>) -> Self {
        Self { store, cache: Mutex::new(Cache::new(CACHED_BYTES)) }
    }

    pub fn write(&self, id: PageId, content: &[u8]) -> Result<()> {
        self.store.put(id, [content, &checksum(id, content)].concat())
    }

    pub fn read(&self, id: PageId) -> Result<Bytes> {
        let damaged =
            |how| LogError::IndexDamaged(format!("page {} of {:x} {how}", id.number, id.object));
        let page = Bytes::from(self.store.get(id)?.ok_or_else(|| damaged("is missing"))?);
        match page.split_last_chunk() {
            Some((content, sum)) if *sum == checksum(id, content) => Ok(page.slice_ref(content)),
            _ => Err(damaged("fails its checksum")),
        }
    }

    pub fn read_cached(&self, id: PageId) -> Result<Bytes> {
        if let Some(page) = self.cache.lock().get(&id) {
            return Ok(page);
        }
        let page = self.read(id)?;
        self.cache.lock().insert(id, page.clone(), PAGE_BYTES);
        Ok(page)
    }

    pub fn read_each(&self, object: Object) -> impl Iterator<Item = Result<Bytes>> {
        (0..object.pages).map(move |number| self.read(PageId { object: object.id, number }))
    }

    pub fn read_object(&self, object: Object) -> Result<Vec<u8>> {
        Ok(self.read_each(object).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn write_object(&self, parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Object> {
        let mut writer = ObjectWriter::new(PAGE_BYTES);
        parts.into_iter().try_for_each(|part| writer.push(self, part.as_ref()))?;
        writer.finish(self)
    }
}

pub(super) struct ObjectWriter {
    object: Object,
    page: Vec<u8>,
    page_bytes: usize,
}

impl ObjectWriter {
    pub fn new(page_bytes: usize) -> Self {
        Self { object: Object { id: new_object_id(), pages: 0 }, page: Vec::new(), page_bytes }
    }

    pub fn is_at_page_start(&self) -> bool {
        self.page.is_empty()
    }

    #[inline]
    pub fn push(&mut self, pages: &Pages, mut bytes: &[u8]) -> Result<()> {
        while let Some((fitting, rest)) = bytes.split_at_checked(self.page_bytes - self.page.len())
        {
            self.page.extend_from_slice(fitting);
            self.write_page(pages)?;
            bytes = rest;
        }
        self.page.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish(mut self, pages: &Pages) -> Result<Object> {
        if !self.page.is_empty() {
            self.write_page(pages)?;
        }
        Ok(self.object)
    }

    fn write_page(&mut self, pages: &Pages) -> Result<()> {
        pages.write(PageId { object: self.object.id, number: self.object.pages }, &self.page)?;
        self.object.pages += 1;
        self.page.clear();
        Ok(())
    }
}
