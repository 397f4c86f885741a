//! The index: each entry's locator and headers, the tree's hashes, the facts and the ledger's snapshot.
//!
//! All of it follows from the journal. Whatever cannot be read back is `IndexDamaged`, never absent.
//!
//! A fact is first in the memtable, then in a savepoint that waits to be written, and then in a run.
//! It moves under one lock, so a lookup always finds it in one of them.

mod filter;
mod held_pages;
mod indexer;
mod manifest;
mod memory_pages;
mod memtable;
mod pages;
mod run;
mod sled_pages;
mod split_pages;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::RwLock;

use crate::error::{LogError, Result};
use crate::journal::Locator;
use crate::tuning::Tuning;
use filter::Block;
pub(crate) use held_pages::HeldPages;
use indexer::Indexer;
use manifest::{Manifest, StoredColumn};
pub use memory_pages::MemoryPages;
use memtable::Row;
pub(crate) use memtable::{Key, Memtable};
use pages::{Object, PAGE_BYTES, Pages, new_bulk_id, new_object_id};
pub use pages::{PageId, PageStore};
use run::Run;
pub(crate) use split_pages::SplitPages;
use worker::Worker;

/// The two tables of facts.
const LATEST: usize = 0;
const POSTINGS: usize = 1;
/// The columns. The first has, for each entry, its locator, the latest time so far and where its
/// headers end.
const ENTRIES: usize = 0;
const HASHES: usize = 1;
const HEADERS: usize = 2;
const COLUMNS: usize = 3;

/// Unwritten savepoints beyond which the writer waits. Bounds memory and the tail at a start.
const BACKLOG_MAX: usize = 2;

pub(crate) struct Index {
    contents: Arc<Contents>,
    worker: Worker,
}

/// What some entries add to the index, apart from their locators.
#[derive(Default)]
pub(crate) struct Batch {
    pub facts: Memtable,
    pub hashes: Vec<[u8; 32]>,
    pub latest_times: Vec<u64>,
    pub headers: Vec<u8>,
    /// For each entry, where its part of `headers` ends.
    pub header_ends: Vec<usize>,
    /// Their size in the journal.
    pub bytes: u64,
}

struct Contents {
    pages: Pages,
    tuning: Tuning,
    /// Never held while a page is read or written.
    state: RwLock<State>,
    /// The headers of the entries before this one are garbage.
    first_kept: AtomicU64,
}

struct State {
    size: u64,
    columns: [Column; COLUMNS],
    memtable: Memtable,
    view: Arc<View>,
    /// Since the last savepoint.
    unsaved_entries: u64,
    /// Their size in the journal.
    unsaved_bytes: u64,
    /// Of the last savepoint, unless that had no snapshot.
    snapshot_bytes: Option<u64>,
}

/// The facts that no longer change, oldest first: runs, then savepoints that wait to be written.
#[derive(Clone, Default)]
struct View {
    runs: [Vec<Arc<Run>>; 2],
    savepoints: Vec<Arc<Savepoint>>,
}

struct Savepoint {
    size: u64,
    column_bytes: [u64; COLUMNS],
    memtable: Memtable,
    snapshot: Option<Vec<u8>>,
}

/// An array that only grows: pages in the store, then a tail in memory.
struct Column {
    full_pages: Object,
    tail: Vec<u8>,
}

impl Column {
    fn load(pages: &Pages, stored: StoredColumn) -> Result<Self> {
        Ok(Self { full_pages: stored.full_pages, tail: pages.read_object(stored.remainder)? })
    }

    fn tail_offset(&self) -> u64 {
        u64::from(self.full_pages.pages) * PAGE_BYTES as u64
    }

    fn end(&self) -> u64 {
        self.tail_offset() + self.tail.len() as u64
    }
}

impl Contents {
    /// Where the headers of `entry` begin.
    fn headers_start(&self, entry: u64) -> Result<u64> {
        let Some(before) = entry.checked_sub(1) else { return Ok(0) };
        self.item(ENTRIES, 3 * before + 2).map(u64::from_le_bytes)
    }

    fn item<const N: usize>(&self, column: usize, number: u64) -> Result<[u8; N]> {
        let item = |bytes: &[u8], offset: u64| {
            let item = bytes.get(offset as usize..).and_then(|rest| rest.first_chunk().copied());
            item.ok_or_else(|| {
                LogError::IndexDamaged(format!("column {column} lacks item {number}"))
            })
        };
        let (offset, page_bytes) = (number * N as u64, PAGE_BYTES as u64);
        let state = self.state.read();
        let column = &state.columns[column];
        if let Some(offset) = offset.checked_sub(column.tail_offset()) {
            return item(&column.tail, offset);
        }
        let page = PageId { object: column.full_pages.id, number: (offset / page_bytes) as u32 };
        drop(state);
        item(&self.pages.read_cached(page)?, offset % page_bytes)
    }

    fn backlog(&self) -> usize {
        self.state.read().view.savepoints.len()
    }
}

impl Index {
    /// The index as of its last savepoint, with the snapshot taken then.
    pub fn open(store: Arc<dyn PageStore>, tuning: Tuning) -> Result<(Self, Option<Vec<u8>>)> {
        let pages = Pages::new(store);
        let column = |column| {
            let id = if column == HEADERS { new_bulk_id() } else { new_object_id() };
            Column { full_pages: Object { id, pages: 0 }, tail: Vec::new() }
        };
        let mut state = State {
            size: 0,
            columns: std::array::from_fn(column),
            memtable: Memtable::default(),
            view: Arc::default(),
            unsaved_entries: 0,
            unsaved_bytes: 0,
            snapshot_bytes: Some(0),
        };
        let (mut stored, mut snapshot) = (None, None);
        if let Some((Manifest { savepoint, runs }, object)) = Manifest::read(&pages)? {
            let [entries, hashes, headers] =
                savepoint.columns.map(|stored| Column::load(&pages, stored));
            let runs = runs.map(|runs| runs.into_iter().map(Run::new).map(Arc::new).collect());
            state.size = savepoint.size;
            state.columns = [entries?, hashes?, headers?];
            state.view = Arc::new(View { runs, savepoints: Vec::new() });
            snapshot = Some(pages.read_object(savepoint.snapshot)?);
            stored = Some((savepoint, object));
        }
        let contents = Arc::new(Contents {
            pages,
            tuning,
            state: RwLock::new(state),
            first_kept: AtomicU64::new(0),
        });
        let worker = Worker::new(contents.clone(), Indexer::new(stored));
        Ok((Self { contents, worker }, snapshot))
    }

    pub fn tuning(&self) -> Tuning {
        self.contents.tuning
    }

    pub fn size(&self) -> u64 {
        self.contents.state.read().size
    }

    /// Adds durable entries, and empties `batch`.
    pub fn extend(&self, locators: &[Locator], batch: &mut Batch) {
        let state = &mut *self.contents.state.write();
        let start = state.columns[HEADERS].end();
        let ends = batch.header_ends.drain(..).map(|end| start + end as u64);
        for ((locator, time), end) in locators.iter().zip(batch.latest_times.drain(..)).zip(ends) {
            let item = [*locator, time, end].map(u64::to_le_bytes);
            state.columns[ENTRIES].tail.extend(item.as_flattened());
        }
        state.columns[HEADERS].tail.append(&mut batch.headers);
        state.columns[HASHES].tail.extend_from_slice(batch.hashes.as_flattened());
        batch.hashes.clear();
        state.memtable.absorb(&mut batch.facts);
        state.size += locators.len() as u64;
        state.unsaved_entries += locators.len() as u64;
        state.unsaved_bytes += std::mem::take(&mut batch.bytes);
    }

    /// Whether the tail has reached one `share`th of what a savepoint is taken for.
    pub fn has_tail(&self, share: u64) -> bool {
        let tuning = &self.contents.tuning;
        let state = self.contents.state.read();
        let State { unsaved_entries: entries, unsaved_bytes: bytes, .. } = *state;
        // A large snapshot is not worth writing again for less journal than its own size.
        let is_long =
            entries * share >= tuning.savepoint_entries || bytes * share >= tuning.savepoint_bytes;
        is_long && bytes >= state.snapshot_bytes.unwrap_or(0)
            || state.memtable.rows() * share as usize >= tuning.savepoint_rows
    }

    /// Whether a start would have to read the whole journal, as after a repair.
    pub fn lacks_snapshot(&self) -> bool {
        self.contents.state.read().snapshot_bytes.is_none()
    }

    /// Hands the tail to the indexer. Only a savepoint with a snapshot can be started from, and
    /// none without may follow one with.
    pub fn savepoint(&self, snapshot: Option<Vec<u8>>) {
        let mut state = self.contents.state.write();
        let successor = state.memtable.successor();
        state.snapshot_bytes = snapshot.as_ref().map(|snapshot| snapshot.len() as u64);
        state.unsaved_entries = 0;
        state.unsaved_bytes = 0;
        let savepoint = Savepoint {
            size: state.size,
            column_bytes: state.columns.each_ref().map(Column::end),
            memtable: std::mem::replace(&mut state.memtable, successor),
            snapshot,
        };
        Arc::make_mut(&mut state.view).savepoints.push(Arc::new(savepoint));
        drop(state);
        self.worker.wake();
    }

    /// Waits while the indexer is too far behind, and reports its failure.
    pub fn wait_for_indexer(&self) -> Result<()> {
        self.worker.wait_for_backlog(BACKLOG_MAX)
    }

    /// Waits for the savepoints to be written. No later one will be.
    pub fn stop(&self) -> Result<()> {
        self.worker.stop()
    }

    pub fn locator(&self, entry: u64) -> Result<Locator> {
        self.contents.item(ENTRIES, 3 * entry).map(u64::from_le_bytes)
    }

    /// The latest time of any entry up to `entry`. Unlike the clock, it never goes back.
    pub fn latest_time(&self, entry: u64) -> Result<u64> {
        self.contents.item(ENTRIES, 3 * entry + 1).map(u64::from_le_bytes)
    }

    /// One of the tree's hashes, numbered as `tlog_tiles` stores them.
    pub fn hash(&self, number: u64) -> Result<[u8; 32]> {
        self.contents.item(HASHES, number)
    }

    /// What [`Batch::headers`] had for `entry`. It is empty once the entry is archived.
    pub fn headers(&self, entry: u64) -> Result<Bytes> {
        let is_kept = || entry >= self.contents.first_kept.load(Ordering::Acquire);
        match is_kept().then(|| self.read_headers(entry)) {
            // Its pages may have been removed meanwhile.
            Some(read) if is_kept() => read,
            _ => Ok(Bytes::new()),
        }
    }

    fn read_headers(&self, entry: u64) -> Result<Bytes> {
        let contents = &*self.contents;
        let (start, end) = (contents.headers_start(entry)?, contents.headers_start(entry + 1)?);
        let state = contents.state.read();
        let column = &state.columns[HEADERS];
        let (object, stored) = (column.full_pages.id, column.tail_offset());
        let in_tail = start.saturating_sub(stored) as usize..end.saturating_sub(stored) as usize;
        let lacking = || LogError::IndexDamaged(format!("it lacks the headers of entry {entry}"));
        let unwritten = column.tail.get(in_tail).ok_or_else(lacking)?.to_vec();
        drop(state);
        let mut bytes = Vec::new();
        let mut offset = start;
        while offset < end.min(stored) {
            let number = (offset / PAGE_BYTES as u64) as u32;
            let page = contents.pages.read_cached(PageId { object, number })?;
            let rest = page.get(offset as usize % PAGE_BYTES..).filter(|rest| !rest.is_empty());
            let rest = rest.ok_or_else(lacking)?;
            let taken = rest.len().min((end - offset) as usize);
            bytes.extend_from_slice(&rest[..taken]);
            offset += taken as u64;
        }
        bytes.extend_from_slice(&unwritten);
        Ok(bytes.into())
    }

    /// Has the indexer remove the headers of the entries before `entry`, which are archived.
    pub fn drop_headers_before(&self, entry: u64) {
        self.contents.first_kept.fetch_max(entry, Ordering::AcqRel);
    }

    /// The greatest value under `key`.
    pub fn latest(&self, key: Key) -> Result<Option<u64>> {
        let pages = &self.contents.pages;
        let state = self.contents.state.read();
        let mut greatest = state.memtable.latest(key);
        let view = state.view.clone();
        drop(state);
        let bits = Block::of(key);
        let runs = &view.runs[LATEST];
        let mut is_suspected = false;
        for run in runs {
            is_suspected |= run.may_hold(pages, key, &bits)?;
        }
        for savepoint in &view.savepoints {
            greatest = greatest.max(savepoint.memtable.latest(key));
        }
        if is_suspected {
            let values = self.values_in(runs, Row { key, value: 0 }, usize::MAX)?;
            greatest = greatest.max(values.into_iter().max());
        }
        Ok(greatest)
    }

    /// The first `limit` entries posted under `key`, from `from` upwards.
    pub fn postings(&self, key: Key, from: u64, limit: usize) -> Result<Vec<u64>> {
        let state = self.contents.state.read();
        let mut newest = Vec::new();
        state.memtable.postings(key, from, &mut newest);
        let view = state.view.clone();
        drop(state);
        let mut found = self.values_in(&view.runs[POSTINGS], Row { key, value: from }, limit)?;
        for savepoint in &view.savepoints {
            savepoint.memtable.postings(key, from, &mut found);
        }
        found.append(&mut newest);
        found.truncate(limit);
        Ok(found)
    }

    fn values_in(&self, runs: &[Arc<Run>], from: Row, limit: usize) -> Result<Vec<u64>> {
        let pages = &self.contents.pages;
        let bits = Block::of(from.key);
        let mut found = Vec::new();
        for run in runs {
            if found.len() < limit && run.may_hold(pages, from.key, &bits)? {
                run.values(pages, from, limit, &mut found)?;
            }
        }
        Ok(found)
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
