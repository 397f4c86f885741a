//! A run: sorted rows in pages, with a filter and each page's first row kept in memory.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::filter::{BLOCK_BYTES, Block, Filter};
use super::memtable::{Key, ROW_BYTES, Row};
use super::pages::{Object, ObjectWriter, PAGE_BYTES, PageId, Pages};
use crate::error::{LogError, Result};

/// Where a run is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RunLayout {
    rows: Object,
    fences: Object,
    filter: Object,
    keys: u64,
    /// How many merges its rows have been through.
    pub tier: u8,
}

impl RunLayout {
    pub fn objects(&self) -> [u64; 3] {
        [self.rows.id, self.fences.id, self.filter.id]
    }
}

pub(super) struct Run {
    pub layout: RunLayout,
    /// Each is read when it is needed, so that a start or a short command does not wait for it.
    fences: OnceLock<Vec<Row>>,
    filter: OnceLock<Filter>,
    /// Lookups that were made without the filter.
    unfiltered: AtomicU32,
}

impl Run {
    pub fn new(layout: RunLayout) -> Self {
        let (fences, filter, unfiltered) = Default::default();
        Self { layout, fences, filter, unfiltered }
    }

    fn fences(&self, pages: &Pages) -> Result<&[Row]> {
        if let Some(fences) = self.fences.get() {
            return Ok(fences);
        }
        let bytes = pages.read_object(self.layout.fences)?;
        Ok(self.fences.get_or_init(|| bytes.as_chunks().0.iter().map(Row::from_bytes).collect()))
    }

    #[inline]
    pub fn may_hold(&self, pages: &Pages, key: Key, bits: &Block) -> Result<bool> {
        let filter =
            self.filter.get().map_or_else(|| self.load_filter(pages), |it| Ok(Some(it)))?;
        Ok(filter.is_none_or(|filter| filter.may_hold(key, bits)))
    }

    /// A lookup without it reads one page, so it is loaded once lookups have read as many as it has.
    #[cold]
    fn load_filter(&self, pages: &Pages) -> Result<Option<&Filter>> {
        let stored = self.layout.filter;
        if self.unfiltered.fetch_add(1, Ordering::Relaxed) < stored.pages {
            return Ok(None);
        }
        let mut blocks = Vec::with_capacity(stored.pages as usize * PAGE_BYTES / BLOCK_BYTES);
        for page in pages.read_each(stored) {
            blocks.extend(page?.as_chunks().0.iter().map(Block::from_bytes));
        }
        if blocks.is_empty() {
            return Err(LogError::IndexDamaged("a run has no filter".into()));
        }
        Ok(Some(self.filter.get_or_init(|| Filter(blocks))))
    }

    /// Appends the values under `from.key`, from `from.value` upwards, until `found` has `limit`.
    pub fn values(
        &self,
        pages: &Pages,
        from: Row,
        limit: usize,
        found: &mut Vec<u64>,
    ) -> Result<()> {
        let fences = self.fences(pages)?;
        let first = fences.partition_point(|fence| *fence <= from).saturating_sub(1);
        for (fence, number) in fences[first..].iter().zip(first as u32..) {
            if fence.key > from.key || found.len() >= limit {
                break;
            }
            let page = pages.read_cached(PageId { object: self.layout.rows.id, number })?;
            let rows = page.as_chunks().0;
            let start = rows.partition_point(|row| Row::from_bytes(row) < from);
            let rows = rows[start..].iter().map(Row::from_bytes);
            let values = rows.take_while(|row| row.key == from.key).map(|row| row.value);
            found.extend(values.take(limit - found.len()));
        }
        Ok(())
    }
}

pub(super) struct RunWriter {
    rows: ObjectWriter,
    fences: Vec<Row>,
    filter: Filter,
    keys: u64,
    last_key: Option<Key>,
}

impl RunWriter {
    pub fn new(keys_at_most: u64, page_rows: usize) -> Self {
        let (fences, filter) = (Vec::new(), Filter::with_room_for(keys_at_most));
        Self {
            rows: ObjectWriter::new(page_rows * ROW_BYTES),
            fences,
            filter,
            keys: 0,
            last_key: None,
        }
    }

    /// Rows come in ascending order.
    pub fn push(&mut self, pages: &Pages, row: Row) -> Result<()> {
        if self.rows.is_at_page_start() {
            self.fences.push(row);
        }
        if self.last_key.replace(row.key) != Some(row.key) {
            self.filter.insert(row.key);
            self.keys += 1;
        }
        self.rows.push(pages, &row.to_bytes())
    }

    pub fn finish(self, pages: &Pages, tier: u8) -> Result<Run> {
        let layout = RunLayout {
            rows: self.rows.finish(pages)?,
            fences: pages.write_object(self.fences.iter().map(|fence| fence.to_bytes()))?,
            filter: pages.write_object(self.filter.0.iter().map(|block| block.to_bytes()))?,
            keys: self.keys,
            tier,
        };
        Ok(Run { fences: self.fences.into(), filter: self.filter.into(), ..Run::new(layout) })
    }
}

/// Joins runs into one, a little at a time, so that a long merge holds up no savepoint.
pub(super) struct Merge {
    pub inputs: Vec<Arc<Run>>,
    /// The inputs that have rows left, each with its least one.
    sources: Vec<(Row, Source)>,
    output: RunWriter,
    keeps_greatest_only: bool,
}

struct Source {
    rows: Object,
    next_page: u32,
    page: Bytes,
    read: usize,
}

impl Source {
    #[inline]
    fn next(&mut self, pages: &Pages) -> Result<Option<Row>> {
        if self.read == self.page.len() && self.next_page < self.rows.pages {
            self.page = pages.read(PageId { object: self.rows.id, number: self.next_page })?;
            self.next_page += 1;
            self.read = 0;
        }
        let row = self.page[self.read..].first_chunk().map(Row::from_bytes);
        self.read += ROW_BYTES;
        Ok(row)
    }
}

impl Merge {
    pub fn new(
        pages: &Pages,
        inputs: Vec<Arc<Run>>,
        keeps_greatest_only: bool,
        page_rows: usize,
    ) -> Result<Self> {
        let mut sources = Vec::new();
        for run in &inputs {
            let mut source =
                Source { rows: run.layout.rows, next_page: 0, page: Bytes::new(), read: 0 };
            sources.extend(source.next(pages)?.map(|row| (row, source)));
        }
        let output = RunWriter::new(inputs.iter().map(|run| run.layout.keys).sum(), page_rows);
        Ok(Self { inputs, sources, output, keeps_greatest_only })
    }

    /// Takes up to `rows` more rows, and says whether none is left.
    pub fn advance(&mut self, pages: &Pages, rows: usize) -> Result<bool> {
        for _ in 0..rows {
            let heads = self.sources.iter().map(|(row, _)| row).enumerate();
            let Some((least, &row)) = heads.min_by_key(|(_, row)| *row) else { break };
            match self.sources[least].1.next(pages)? {
                Some(next) => self.sources[least].0 = next,
                None => drop(self.sources.swap_remove(least)),
            }
            let is_superseded = self.keeps_greatest_only
                && self.sources.iter().any(|(next, _)| next.key == row.key);
            if !is_superseded {
                self.output.push(pages, row)?;
            }
        }
        Ok(self.sources.is_empty())
    }

    pub fn finish(self, pages: &Pages) -> Result<Run> {
        self.output.finish(pages, self.inputs[0].layout.tier + 1)
    }
}
