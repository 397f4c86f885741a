//! The journal and its index, as the writer and all readers use them.
//!
//! - `size` only grows, and counts only entries that are both durable and indexed.
//! - `first_kept` only grows, and does so before a part's locators become void.
//! - The index is open, closed, or beyond repair. In the last two states each lookup fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use sealwire_proto::record::{Entry, Event, Part};

use crate::error::{LogError, Result};
use crate::index::Index;
use crate::journal::{Journal, Locator, Record, Scan, Stored, frame_bytes};
use crate::storage::Storage;
use crate::summary::summarize;
use crate::tail::{Tail, decode};

pub(crate) struct Shared {
    /// Locked for writing only to repair or close, which everyone has to wait for anyway.
    slot: RwLock<Slot>,
    pub storage: Storage,
    pub journal: Arc<dyn Journal>,
    /// Entries that are durable and indexed.
    size: AtomicU64,
    /// The index's locators are void below this entry, since archiving has rewritten those files.
    first_kept: AtomicU64,
    /// The `Erased` and `Archived` entries whose files could not be rewritten for lack of room.
    pub unfinished: Mutex<Vec<u64>>,
}

struct Slot {
    index: Result<Index>,
    repairs: u64,
}

impl Shared {
    pub fn new(storage: Storage, journal: Arc<dyn Journal>, index: Index) -> Self {
        let size = AtomicU64::new(index.size());
        let slot = RwLock::new(Slot { index: Ok(index), repairs: 0 });
        Self {
            slot,
            storage,
            journal,
            size,
            first_kept: AtomicU64::new(0),
            unfinished: Mutex::default(),
        }
    }

    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    pub fn first_kept(&self) -> u64 {
        self.first_kept.load(Ordering::Acquire)
    }

    /// Says that the entries before `entry` are archived.
    pub fn keep_from(&self, entry: u64) {
        self.first_kept.fetch_max(entry, Ordering::AcqRel);
        if let Ok(index) = &self.slot.read().index {
            index.drop_headers_before(entry.min(index.size()));
        }
    }

    /// Shows readers what was just added to `index`.
    pub fn publish(&self, index: &Index) {
        self.size.fetch_max(index.size(), Ordering::AcqRel);
    }

    /// Runs `ask`, and once more after a rebuild if it met damage. It must not call this in turn.
    #[inline]
    pub fn with_index<T>(&self, mut ask: impl FnMut(&Index) -> Result<T>) -> Result<T> {
        let slot = self.slot.read();
        match ask(slot.index.as_ref().map_err(LogError::clone)?) {
            Err(damage) if self.needs_rebuild(&damage) => {
                let repairs = slot.repairs;
                drop(slot);
                self.repair(repairs, &damage);
                ask(self.slot.read().index.as_ref().map_err(LogError::clone)?)
            }
            answer => answer,
        }
    }

    /// An index on a local disk stalls when that fills between its look for room and its write.
    #[cold]
    fn needs_rebuild(&self, error: &LogError) -> bool {
        match error {
            LogError::IndexDamaged(_) => true,
            LogError::IndexStalled => self.storage.backend.space().is_some(),
            _ => false,
        }
    }

    /// Rebuilds the index, unless another thread has since `repairs` was read.
    #[cold]
    fn repair(&self, repairs: u64, damage: &LogError) {
        let mut slot = self.slot.write();
        if slot.repairs != repairs || slot.index.is_err() {
            return;
        }
        tracing::warn!(%damage, "rebuilding the log's index from its journal");
        // The old index goes first: it has the store open.
        *slot = Slot { index: Err(LogError::Closed), repairs: repairs + 1 };
        slot.index = self.rebuild();
    }

    fn rebuild(&self) -> Result<Index> {
        let (index, _) = self.storage.open_index(true)?;
        let mut tail = Tail::after(&index)?;
        for stored in self.journal.scan(0, None).take(self.size() as usize) {
            let Stored { entry, locator, record } = stored?;
            index.wait_for_indexer()?;
            tail.replay(&index, &decode(entry, record)?, locator, || None);
        }
        index.savepoint(None);
        Ok(index)
    }

    /// Indexes an entry that was read from the journal.
    pub fn replay(
        &self,
        tail: &mut Tail,
        entry: &Entry,
        locator: Locator,
        snapshot: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Result<()> {
        self.with_index(Index::wait_for_indexer)?;
        let slot = self.slot.read();
        let index = slot.index.as_ref().map_err(LogError::clone)?;
        tail.replay(index, entry, locator, snapshot);
        self.publish(index);
        Ok(())
    }

    /// Ends the index, so that no reader keeps the next writer out of its store.
    pub fn close_index(&self) -> Result<()> {
        let index = std::mem::replace(&mut self.slot.write().index, Err(LogError::Closed));
        match index {
            Ok(index) => index.stop(),
            Err(_) => Ok(()),
        }
    }

    pub fn stored(&self, entry: u64) -> Result<Stored> {
        let size = self.size();
        if entry >= size {
            return Err(LogError::NoSuchEntry { entry, size });
        }
        let Some(locator) = self.locator(entry)? else {
            return self.scan(entry).next().ok_or(LogError::NoSuchEntry { entry, size })?;
        };
        Ok(Stored { entry, locator, record: self.journal.read(entry, locator)? })
    }

    fn locator(&self, entry: u64) -> Result<Option<Locator>> {
        let is_known = (self.first_kept()..self.size()).contains(&entry);
        is_known.then(|| self.with_index(|index| index.locator(entry))).transpose()
    }

    /// The records from `from` up to the present size.
    pub fn scan(&self, from: u64) -> Scan {
        let count = self.size().saturating_sub(from) as usize;
        match self.locator(from) {
            Ok(locator) => Box::new(self.journal.scan(from, locator).take(count)),
            Err(error) => Box::new([Err(error)].into_iter()),
        }
    }

    pub fn entry(&self, number: u64) -> Result<Arc<Entry>> {
        decode(number, self.stored(number)?.record).map(Arc::new)
    }

    /// Erases or archives what the entry with this number announces, and says whether it is such an
    /// entry. Doing it twice changes nothing. With no room for it, it is left among the unfinished.
    pub fn apply_removal(&self, number: u64, entry: &Entry) -> Result<bool> {
        let removed = match entry.event() {
            Event::Erased { payloads } => self.erasure_bytes(payloads).and_then(|bytes| {
                self.storage.check_room(bytes)?;
                self.storage.with_reserve(|| bytes, 0, || self.erase(payloads))
            }),
            Event::Archived { part, .. } => self.archive(*part),
            _ => return Ok(false),
        };
        match removed {
            Err(error) if error.is_out_of_room() => self.unfinished.lock().push(number),
            removed => removed?,
        }
        Ok(true)
    }

    /// Tries the unfinished removals again.
    pub fn retry_removals(&self) -> Result<()> {
        let unfinished = std::mem::take(&mut *self.unfinished.lock());
        for number in unfinished {
            self.apply_removal(number, &*self.entry(number)?)?;
        }
        Ok(())
    }

    fn archive(&self, part: Part) -> Result<()> {
        self.keep_from(part.end);
        let summarized = summarize(self.journal.scan(part.first, None), part)?;
        if !summarized.is_changed {
            return Ok(());
        }
        let replace = || self.journal.replace_part(part, &summarized.records);
        self.storage.with_reserve(|| frame_bytes(&summarized.records), 0, replace)
    }

    /// The room that erasing `payloads` takes for a moment: that of the largest file among them.
    pub fn erasure_bytes(&self, payloads: &[(u64, Vec<u16>)]) -> Result<u64> {
        let parts = self.journal.parts();
        let mut files = BTreeMap::new();
        for &(number, _) in payloads.iter().filter(|(number, _)| *number >= self.first_kept()) {
            files.insert(parts.partition_point(|part| part.end <= number), number);
        }
        let mut largest = 0;
        for number in files.into_values() {
            largest = largest.max(self.journal.rewrite_bytes(number)?);
        }
        Ok(largest)
    }

    fn erase(&self, payloads: &[(u64, Vec<u16>)]) -> Result<()> {
        let mut chosen = BTreeMap::<u64, Vec<u16>>::new();
        for (number, indices) in payloads {
            chosen.entry(*number).or_default().extend(indices);
        }
        let replace = |(number, mut indices): (u64, Vec<u16>)| {
            indices.sort_unstable();
            let stored = self.stored(number)?;
            let is_chosen = |index: usize| indices.binary_search(&(index as u16)).is_ok();
            let payloads = decode(number, stored.record.clone())?.erase(is_chosen).into();
            let record = Record { payloads, ..stored.record.clone() };
            Ok((record != stored.record).then_some(Stored { record, ..stored }))
        };
        let kept = self.first_kept()..self.size();
        let logged = chosen.into_iter().filter(|(number, _)| kept.contains(number));
        self.journal.replace_payloads(&mut logged.map(replace).filter_map(Result::transpose))
    }
}
