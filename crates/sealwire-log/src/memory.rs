//! A disk in memory that fails on request, for tests and simulation.
//!
//! Names and bytes are visible at once, and durable only after a sync. A power cut keeps or undoes
//! each unsynced sector whole, and every handle from before it then fails to write.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::backend::{Backend, Space};
use crate::disk::{Disk, DiskFile, Lock, SECTOR_BYTES};
use crate::error::{LogError, Result};
use crate::index::{MemoryPages, PageStore};
use crate::journal::{FileJournal, Journal, begins_append};
use crate::tuning::Tuning;

const SECTOR: usize = SECTOR_BYTES as usize;

/// What a failed operation leaves behind. Each is reported as an I/O error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing reaches the disk.
    Lost,
    /// Everything reaches the disk.
    Stored,
    /// A part reaches the disk.
    Torn,
}

impl Fault {
    /// For a test that fails a write each way.
    pub const ALL: [Self; 3] = [Self::Lost, Self::Stored, Self::Torn];
}

/// Storage for one log, which outlives the nodes that use it. Clones share it.
///
/// The real framing, recovery and index run over it, with no thread. Dropping a log without
/// closing it is a killed process; [`MemoryDisk::power_cut`] also loses what was not synced.
#[derive(Clone, Default)]
pub struct MemoryDisk {
    state: Arc<Mutex<State>>,
    pub(crate) pages: MemoryPages,
}

#[derive(Default)]
struct State {
    names: BTreeMap<String, Inode>,
    synced_names: BTreeMap<String, Inode>,
    /// Counts power cuts, each of which ends the handles opened before it.
    boot: u64,
    lock: Weak<()>,
    full: bool,
    /// With none, the disk has no end and does not tell its size.
    capacity: Option<u64>,
    reserve: u64,
    /// What another program has taken.
    foreign: u64,
    lacks_descriptors: bool,
    operations: u64,
    append_fault: Option<(u64, Fault)>,
    operation_fault: Option<(u64, Fault)>,
}

impl State {
    /// No file's content may be locked.
    fn free(&self) -> u64 {
        let Some(capacity) = self.capacity else { return u64::MAX };
        let files: usize = self.names.values().map(|file| file.lock().bytes.len()).sum();
        capacity.saturating_sub(files as u64 + self.reserve + self.foreign)
    }
}

type Inode = Arc<Mutex<Content>>;

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    synced_length: usize,
    /// What each sector changed since the last sync held before.
    undo: BTreeMap<usize, [u8; SECTOR]>,
}

impl MemoryDisk {
    /// Fails an append of entries, after `skip` more have succeeded.
    pub fn fail_append(&self, skip: u64, fault: Fault) {
        self.state.lock().append_fault = Some((skip, fault));
    }

    /// Fails a change of any kind to the journal (a write, a sync, a rename), after `skip` more.
    pub fn fail_operation(&self, skip: u64, fault: Fault) {
        self.state.lock().operation_fault = Some((skip, fault));
    }

    /// How many changes have been asked of the journal, as `fail_operation` counts them.
    pub fn operations(&self) -> u64 {
        self.state.lock().operations
    }

    /// Gives the disk a size, which the journal and its reserve share. A node sees it fill.
    pub fn set_capacity(&self, bytes: u64) {
        self.state.lock().capacity = Some(bytes);
    }

    /// Has another program take all but `bytes` of a disk that has a capacity, in place of what it
    /// had taken before.
    pub fn leave_free(&self, bytes: u64) {
        let mut state = self.state.lock();
        assert!(state.capacity.is_some(), "set the disk's capacity first");
        state.foreign = 0;
        state.foreign = state.free().saturating_sub(bytes);
    }

    /// Has the process run out of descriptors, except for its spare ones.
    pub fn set_lacks_descriptors(&self, lacks: bool) {
        self.state.lock().lacks_descriptors = lacks;
    }

    /// While full, no file can grow and the index takes no page. Nothing warns of it, and the
    /// reserve is no help.
    pub fn set_full(&self, full: bool) {
        self.state.lock().full = full;
        self.pages.set_full(full);
    }

    /// Withdraws the faults that have not happened yet, and makes room.
    pub fn heal(&self) {
        self.set_full(false);
        let mut state = self.state.lock();
        state.foreign = 0;
        state.lacks_descriptors = false;
        state.append_fault = None;
        state.operation_fault = None;
    }

    /// Keeps or loses each unsynced sector, name and index page, as `seed` decides. A log that is
    /// still open can write no more, and loses its lock.
    pub fn power_cut(&self, seed: u64) {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut state = self.state.lock();
        state.boot += 1;
        state.lock = Weak::new();
        if random.random() {
            state.names = state.synced_names.clone();
        }
        state.synced_names = state.names.clone();
        for content in state.names.values() {
            content.lock().settle(|| random.random());
        }
        self.pages.power_cut(|| random.random());
    }

    /// A separate disk that holds what this one holds now, as a restored or cloned machine would.
    pub fn duplicate(&self) -> Self {
        let copy = |(name, bytes): (String, Vec<u8>)| {
            let content = Content { synced_length: bytes.len(), bytes, undo: BTreeMap::new() };
            (name, Arc::new(Mutex::new(content)))
        };
        let names: BTreeMap<_, _> = self.files().into_iter().map(copy).collect();
        let state = State { synced_names: names.clone(), names, ..State::default() };
        Self { state: Arc::new(Mutex::new(state)), pages: self.pages.duplicate() }
    }

    /// The journal's files and their contents.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state.lock();
        state.names.iter().map(|(name, file)| (name.clone(), file.lock().bytes.clone())).collect()
    }

    /// Flips one bit of a journal file, which must have it.
    pub fn flip_bit(&self, file: &str, bit: usize) {
        self.state.lock().names[file].lock().bytes[bit / 8] ^= 1 << (bit % 8);
    }

    pub(crate) fn mount(&self) -> Arc<dyn Disk> {
        Arc::new(Mount { state: self.state.clone(), boot: self.state.lock().boot })
    }
}

impl Backend for MemoryDisk {
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(FileJournal::open(self.mount(), Tuning::MEMORY.file_bytes)?))
    }

    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(FileJournal::open_read_only(self.mount())?))
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>> {
        if empty {
            self.pages.clear();
        }
        Ok(Arc::new(self.pages.clone()))
    }

    fn space(&self) -> Option<Space> {
        let state = self.state.lock();
        let capacity = state.capacity?;
        Some(Space { path: "memory".into(), capacity, free: state.free(), reserve: state.reserve })
    }

    fn set_reserve(&self, bytes: u64) -> Result<()> {
        let mut state = self.state.lock();
        if bytes.saturating_sub(state.reserve) > if state.full { 0 } else { state.free() } {
            return Err(LogError::Full { path: "memory".into() });
        }
        state.reserve = bytes;
        Ok(())
    }

    fn has_descriptors(&self) -> bool {
        !self.state.lock().lacks_descriptors
    }
}

impl Content {
    fn remember(&mut self, range: Range<usize>) {
        for sector in range.start / SECTOR..range.end.div_ceil(SECTOR) {
            self.undo.entry(sector).or_insert_with(|| {
                let mut before = [0; SECTOR];
                copy_common(self.bytes.get(sector * SECTOR..).unwrap_or_default(), &mut before);
                before
            });
        }
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.remember(offset..end);
        self.bytes.resize(end.max(self.bytes.len()), 0);
        self.bytes[offset..end].copy_from_slice(bytes);
    }

    /// Makes durable the length and each changed sector for which `keep` says so, and undoes the rest.
    fn settle(&mut self, mut keep: impl FnMut() -> bool) {
        let written = self.bytes.len();
        if !keep() {
            self.bytes.resize(self.synced_length, 0);
        }
        for (sector, before) in std::mem::take(&mut self.undo) {
            let cut_is_undone = written < self.bytes.len() && (sector + 1) * SECTOR > written;
            if cut_is_undone || !keep() {
                copy_common(&before, self.bytes.get_mut(sector * SECTOR..).unwrap_or_default());
            }
        }
        self.synced_length = self.bytes.len();
    }
}

fn copy_common(from: &[u8], to: &mut [u8]) -> usize {
    let length = from.len().min(to.len());
    to[..length].copy_from_slice(&from[..length]);
    length
}

/// The disk as one process sees it, until the next power cut.
#[derive(Clone)]
struct Mount {
    state: Arc<Mutex<State>>,
    boot: u64,
}

impl Mount {
    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        if state.boot == self.boot { Ok(state) } else { Err(io::Error::other("the power was cut")) }
    }

    /// Counts one change, and lets `apply` make as much of it as the fault that is due allows.
    fn change<T>(
        &self,
        is_append: bool,
        apply: impl FnOnce(&mut State, Option<Fault>) -> io::Result<T>,
    ) -> io::Result<T> {
        fn count_down(slot: &mut Option<(u64, Fault)>) -> Option<Fault> {
            let (skip, fault) = slot.take()?;
            if skip == 0 {
                return Some(fault);
            }
            *slot = Some((skip - 1, fault));
            None
        }
        let mut state = self.state()?;
        state.operations += 1;
        let append_fault = if is_append { count_down(&mut state.append_fault) } else { None };
        let fault = count_down(&mut state.operation_fault).or(append_fault);
        let result = apply(&mut state, fault);
        match fault {
            Some(fault) => Err(io::Error::other(format!("injected fault: {fault:?}"))),
            None => result,
        }
    }

    /// A change that happens whole or not at all.
    fn atomic(&self, apply: impl FnOnce(&mut State) -> Option<()>) -> io::Result<()> {
        self.change(false, |state, fault| match fault {
            Some(Fault::Lost) => Ok(()),
            _ => apply(state).ok_or(ErrorKind::NotFound.into()),
        })
    }
}

impl Disk for Mount {
    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn lock(&self) -> io::Result<Option<Lock>> {
        let mut state = self.state()?;
        if state.lock.strong_count() > 0 {
            return Ok(None);
        }
        let lock = Arc::new(());
        state.lock = Arc::downgrade(&lock);
        Ok(Some(Box::new(lock)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state()?.names.keys().cloned().collect())
    }

    fn open(&self, name: &str, _writable: bool) -> io::Result<Arc<dyn DiskFile>> {
        let content = self.state()?.names.get(name).ok_or(ErrorKind::NotFound)?.clone();
        Ok(Arc::new(MemoryFile { mount: self.clone(), content }))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.atomic(|state| {
            state.names.insert(name.into(), Inode::default());
            Some(())
        })?;
        self.open(name, true)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.atomic(|state| {
            let content = state.names.remove(from)?;
            state.names.insert(to.into(), content);
            Some(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.atomic(|state| state.names.remove(name).map(drop))
    }

    fn sync(&self) -> io::Result<()> {
        self.atomic(|state| {
            state.synced_names = state.names.clone();
            Some(())
        })
    }
}

struct MemoryFile {
    mount: Mount,
    content: Inode,
}

impl DiskFile for MemoryFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.content.lock().bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let content = self.content.lock();
        Ok(copy_common(content.bytes.get(offset as usize..).unwrap_or_default(), buffer))
    }

    fn write_at(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        let offset = offset as usize;
        let bytes = parts.concat();
        self.mount.change(begins_append(&bytes), |state, fault| {
            let free = if state.full { 0 } else { state.free() };
            let mut content = self.content.lock();
            let room = content.bytes.len().saturating_add(free as usize).saturating_sub(offset);
            if bytes.len() > room {
                content.write(offset, &bytes[..room]);
                return Err(ErrorKind::StorageFull.into());
            }
            match fault {
                None => content.write(offset, &bytes),
                Some(Fault::Lost) => {}
                Some(Fault::Stored) => {
                    content.write(offset, &bytes);
                    content.settle(|| true);
                }
                Some(Fault::Torn) => {
                    // The tear is put before any padding, where it would do no harm.
                    let used = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
                    let kept = SmallRng::seed_from_u64(state.operations).random_range(0..=used);
                    content.write(offset, &bytes[..kept]);
                }
            }
            Ok(())
        })
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.mount.atomic(|_| {
            let mut content = self.content.lock();
            let cut = length as usize..content.bytes.len();
            content.remember(cut);
            content.bytes.truncate(length as usize);
            Some(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.mount.change(false, |state, fault| {
            let mut random = SmallRng::seed_from_u64(state.operations);
            self.content.lock().settle(|| match fault {
                None | Some(Fault::Stored) => true,
                Some(Fault::Lost) => false,
                Some(Fault::Torn) => random.random(),
            });
            Ok(())
        })
    }
}
