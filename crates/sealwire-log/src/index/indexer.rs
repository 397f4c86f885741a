//! Writes savepoints, merges runs and removes garbage, in short steps.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::manifest::{Manifest, ROOT, StoredColumn, StoredSavepoint};
use super::memtable::Row;
use super::pages::{Object, PAGE_BYTES, PageId};
use super::run::{Merge, Run, RunWriter};
use super::{Contents, ENTRIES, HASHES, HEADERS, LATEST, Savepoint};
use crate::error::{LogError, Result};

/// The pages that one step merges or removes.
const STEP_PAGES: usize = 64;

#[derive(Default)]
pub(super) struct Indexer {
    /// What the stored manifest holds, and its object. None while a rebuild has given no snapshot.
    stored: Option<(StoredSavepoint, u64)>,
    /// By tier, then table.
    merges: BTreeMap<(u8, usize), Merge>,
    /// Objects to remove, each once no lookup uses its run.
    garbage: Vec<(u64, Weak<Run>)>,
    has_swept: bool,
    /// The pages of headers before this one have been removed.
    first_header_page: u32,
}

impl Indexer {
    pub fn new(stored: Option<(StoredSavepoint, u64)>) -> Self {
        Self { stored, ..Self::default() }
    }

    /// Does the most urgent piece of work, and says whether there was any.
    pub fn step(&mut self, contents: &Contents) -> Result<bool> {
        if !self.has_swept {
            self.find_garbage(contents)?;
            self.has_swept = true;
        }
        let view = contents.state.read().view.clone();
        // Past this, savepoints wait for merges, and so in the end does the writer.
        let is_crowded = view.runs.iter().any(|runs| runs.len() > 5 * contents.tuning.merge_width);
        let savepoint = view.savepoints.first().cloned();
        drop(view);
        if is_crowded && self.merge(contents)? {
            return Ok(true);
        }
        match savepoint {
            Some(savepoint) => self.write_savepoint(contents, &savepoint).map(|()| true),
            None => Ok(self.remove_garbage(contents)?
                | self.remove_archived(contents)?
                | self.merge(contents)?),
        }
    }

    /// Finds what earlier processes left half written or half removed.
    fn find_garbage(&mut self, contents: &Contents) -> Result<()> {
        let state = contents.state.read();
        let mut live = vec![ROOT.object];
        live.extend(state.columns.iter().map(|column| column.full_pages.id));
        live.extend(state.view.runs.iter().flatten().flat_map(|run| run.layout.objects()));
        drop(state);
        if let Some((savepoint, manifest)) = self.stored {
            live.extend(savepoint.objects().chain([manifest]));
        }
        let mut from = Some(0);
        while let Some(object) = from {
            let Some(page) = contents.pages.store.first_from(PageId { object, number: 0 })? else {
                break;
            };
            if !live.contains(&page.object) {
                self.discard([page.object]);
            }
            from = page.object.checked_add(1);
        }
        Ok(())
    }

    fn discard(&mut self, objects: impl IntoIterator<Item = u64>) {
        self.garbage.extend(objects.into_iter().map(|object| (object, Weak::new())));
    }

    fn remove_garbage(&mut self, contents: &Contents) -> Result<bool> {
        let store = &contents.pages.store;
        for removed in 0..STEP_PAGES {
            let Some(place) = self.garbage.iter().position(|(_, run)| run.strong_count() == 0)
            else {
                return Ok(removed > 0);
            };
            if !store.remove_some(self.garbage[place].0)? {
                self.garbage.remove(place);
            }
        }
        Ok(true)
    }

    /// Nothing reads the headers of archived entries, so no manifest needs to know of this.
    fn remove_archived(&mut self, contents: &Contents) -> Result<bool> {
        let start = contents.headers_start(contents.first_kept.load(Ordering::Acquire))?;
        let Object { id: object, pages } = contents.state.read().columns[HEADERS].full_pages;
        let end = pages.min((start / PAGE_BYTES as u64) as u32);
        if self.first_header_page >= end {
            return Ok(false);
        }
        let store = &contents.pages.store;
        let mut remove = || {
            let first = store.first_from(PageId { object, number: self.first_header_page })?;
            let first = first.filter(|page| page.object == object).map_or(end, |page| page.number);
            let next = end.min(first.saturating_add(STEP_PAGES as u32));
            (first..next).try_for_each(|number| store.remove(PageId { object, number }))?;
            self.first_header_page = next;
            Ok(true)
        };
        // The next savepoint tries again.
        remove()
            .or_else(|error: LogError| if error.is_out_of_room() { Ok(false) } else { Err(error) })
    }

    fn write_savepoint(&mut self, contents: &Contents, savepoint: &Savepoint) -> Result<()> {
        let pages = &contents.pages;
        let write_run = |rows: Vec<Row>| {
            let keys = rows.chunk_by(|a, b| a.key == b.key).count();
            let mut writer = RunWriter::new(keys as u64, contents.tuning.page_rows);
            rows.iter().try_for_each(|row| writer.push(pages, *row))?;
            (keys > 0).then(|| writer.finish(pages, 0).map(Arc::new)).transpose()
        };
        let [latest, postings] = savepoint.memtable.sorted().map(write_run);
        let runs = [latest?, postings?];
        let [entries, hashes, headers] =
            [ENTRIES, HASHES, HEADERS].map(|column| write_column(contents, savepoint, column));
        let columns = [entries?, hashes?, headers?];

        let mut state = contents.state.write();
        for (column, (full_pages, _)) in state.columns.iter_mut().zip(&columns) {
            let written = (full_pages.pages - column.full_pages.pages) as usize * PAGE_BYTES;
            column.tail.drain(..written);
            column.full_pages = *full_pages;
        }
        let view = Arc::make_mut(&mut state.view);
        view.savepoints.remove(0);
        view.runs.iter_mut().zip(runs).for_each(|(runs, run)| runs.extend(run));
        drop(state);

        let Some(snapshot) = &savepoint.snapshot else { return Ok(()) };
        let [entries, hashes, headers] = columns.map(|(full_pages, remainder)| {
            pages.write_object([remainder]).map(|remainder| StoredColumn { full_pages, remainder })
        });
        let (columns, snapshot) = ([entries?, hashes?, headers?], pages.write_object([snapshot])?);
        self.discard(self.stored.into_iter().flat_map(|(old, _)| old.objects()));
        self.write_manifest(contents, StoredSavepoint { size: savepoint.size, columns, snapshot })
    }

    fn write_manifest(&mut self, contents: &Contents, savepoint: StoredSavepoint) -> Result<()> {
        let view = contents.state.read().view.clone();
        let runs = view.runs.each_ref().map(|runs| runs.iter().map(|run| run.layout).collect());
        let object = Manifest { savepoint, runs }.write(&contents.pages)?;
        let replaced = self.stored.replace((savepoint, object));
        self.discard(replaced.map(|(_, object)| object));
        Ok(())
    }

    /// Advances the merge of the lowest tier. A merge takes the oldest runs of its tier, so runs
    /// stay in the order of their entries.
    fn merge(&mut self, contents: &Contents) -> Result<bool> {
        let Contents { pages, tuning, state, .. } = contents;
        let view = state.read().view.clone();
        for (table, runs) in view.runs.iter().enumerate() {
            for runs in runs.chunk_by(|a, b| a.layout.tier == b.layout.tier) {
                let slot = (runs[0].layout.tier, table);
                if let Some(inputs) = runs.get(..tuning.merge_width)
                    && !self.merges.contains_key(&slot)
                {
                    let merge =
                        Merge::new(pages, inputs.to_vec(), table == LATEST, tuning.page_rows)?;
                    self.merges.insert(slot, merge);
                }
            }
        }
        drop(view);
        let Some(mut merge) = self.merges.first_entry() else { return Ok(false) };
        if !merge.get_mut().advance(pages, STEP_PAGES * tuning.page_rows)? {
            return Ok(true);
        }
        let ((_, table), merge) = merge.remove_entry();
        let inputs = merge.inputs.clone();
        let merged = Arc::new(merge.finish(pages)?);

        let mut state = state.write();
        let runs = &mut Arc::make_mut(&mut state.view).runs[table];
        let start = runs.iter().take_while(|run| !Arc::ptr_eq(run, &inputs[0])).count();
        runs.splice(start..start + inputs.len(), [merged]);
        drop(state);

        if let Some((savepoint, _)) = self.stored {
            self.write_manifest(contents, savepoint)?;
        }
        for run in &inputs {
            self.garbage.extend(run.layout.objects().map(|object| (object, Arc::downgrade(run))));
        }
        Ok(true)
    }
}

/// Writes the pages that a column had filled at `savepoint`. Returns all its full pages, and the rest.
fn write_column(
    contents: &Contents,
    savepoint: &Savepoint,
    column: usize,
) -> Result<(Object, Vec<u8>)> {
    let state = contents.state.read();
    let mut full_pages = state.columns[column].full_pages;
    let unwritten = savepoint.column_bytes[column] - state.columns[column].tail_offset();
    let tail = state.columns[column].tail[..unwritten as usize].to_vec();
    drop(state);
    let (new_pages, remainder) = tail.as_chunks::<PAGE_BYTES>();
    for page in new_pages {
        contents.pages.write(PageId { object: full_pages.id, number: full_pages.pages }, page)?;
        full_pages.pages += 1;
    }
    Ok((full_pages, remainder.to_vec()))
}
