//! The journal as a directory of append-only files.
//!
//! It is read-only, writing, or stopped by a failed change, and never goes back to writing. A change
//! that only lacked room is undone, and does not stop it. Each file
//! is named after its first entry. The mark that says that a file is continued is written only
//! once the next file exists. A file is replaced by a rename, so a crash leaves the old or the new.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use sealwire_proto::Head;
use sealwire_proto::record::Part;

use super::appender::Appender;
use super::cursor::Cursor;
use super::format::{
    FILE_HEADER_BYTES, FrameKind, RECORD_HEADER_BYTES, RecordHeader, SCRATCH, Segment, VERSION,
    file_name, locator_offset, parse_file_name,
};
use super::recovery::{End, find_end};
use super::{Journal, Locator, Record, Scan, Stored, head};
use crate::disk::{Disk, DiskFile, Lock};
use crate::error::{At, LogError, Result};

const BACKUP_MARK: &str = "backup";

pub(crate) struct FileJournal {
    files: Arc<Files>,
    size: AtomicU64,
    is_backup: AtomicBool,
    head: Mutex<Option<Head>>,
    /// For a reader: the last file's salt, and where that file ended.
    seen: Mutex<Option<(u64, End)>>,
    /// Or why there is none.
    writer: Mutex<Result<Writer>>,
}

struct Files {
    disk: Arc<dyn Disk>,
    /// The first entry of each file, and the last file kept open.
    listing: RwLock<(Vec<u64>, Option<Arc<Segment>>)>,
    /// What each file but the last was found to take, by its first entry.
    occupied: Mutex<BTreeMap<u64, u64>>,
}

struct Writer {
    _lock: Lock,
    /// Why nothing more is accepted.
    failure: Option<LogError>,
    appender: Appender,
    head_file: Option<Arc<dyn DiskFile>>,
}

impl FileJournal {
    /// Reads the frames that are whole now, and changes nothing.
    pub fn open_read_only(disk: Arc<dyn Disk>) -> Result<Self> {
        Self::load(disk, false, None)
    }

    /// Takes the lock, cuts a torn last frame and makes the rest durable.
    pub fn open(disk: Arc<dyn Disk>, file_bytes: u64) -> Result<Self> {
        let lock = disk.lock().at(disk.path())?.ok_or(LogError::Locked)?;
        let mut journal = Self::load(disk.clone(), true, None)?;
        journal.files.check_versions()?;
        let (segment, end, ends_in_mark) = match journal.seen.get_mut().take() {
            None => (journal.files.create(0)?, FILE_HEADER_BYTES, false),
            Some((_, end)) => {
                let (segment, _) = journal.files.holding(end.size)?;
                let ends_in_mark = end.kind == Some(FrameKind::Closed);
                // First, since it may be what fills the disk.
                journal.files.remove_scratch()?;
                settle(&*segment.file, end.frame.clone(), ends_in_mark).at(&segment.path)?;
                disk.sync().at(disk.path())?;
                (segment, end.frame.end, ends_in_mark)
            }
        };
        let appender = Appender::new(segment, end, file_bytes, ends_in_mark);
        *journal.writer.get_mut() =
            Ok(Writer { _lock: lock, failure: None, appender, head_file: None });
        Ok(journal)
    }

    fn load(disk: Arc<dyn Disk>, writable: bool, seen: Option<(u64, End)>) -> Result<Self> {
        let missing = |entry| {
            LogError::damaged(&disk.path().join(file_name(entry)), 0, entry, "the file is missing")
        };
        let names = disk.list().at(disk.path())?;
        // Read before the end is found, so that a live writer cannot get it ahead of the size.
        let head = names.iter().any(|name| name == head::NAME).then(|| head::read(&*disk));
        let head = head.transpose()?.flatten();
        let mut firsts: Vec<_> = names.iter().filter_map(|name| parse_file_name(name)).collect();
        firsts.sort_unstable();
        if firsts.first().is_some_and(|&first| first != 0) {
            return Err(missing(0));
        }
        let (mut last, mut last_end) = (None, None);
        while let Some(&first) = firsts.last() {
            let segment = Segment::open(&*disk, first, writable)?;
            let known = seen.clone().filter(|(of, _)| *of == segment.salt).map(|(_, end)| end);
            let end = find_end(&segment, known)?;
            if end.kind != Some(FrameKind::Continued) {
                last_end = Some((segment.salt, end));
                last = Some(segment);
                break;
            }
            // A live writer may have begun the next file since the listing.
            if end.size <= first || !disk.list().at(disk.path())?.contains(&file_name(end.size)) {
                return Err(missing(end.size));
            }
            firsts.push(end.size);
        }
        let listing = RwLock::new((firsts, last));
        Ok(Self {
            files: Arc::new(Files { disk, listing, occupied: Mutex::default() }),
            size: AtomicU64::new(last_end.as_ref().map_or(0, |(_, end)| end.size)),
            is_backup: AtomicBool::new(names.iter().any(|name| name == BACKUP_MARK)),
            head: Mutex::new(head),
            seen: Mutex::new(last_end),
            writer: Mutex::new(Err(LogError::Closed)),
        })
    }

    /// Runs a change. After a failed one nobody knows what the disk holds, so none follows, unless
    /// it only lacked room.
    fn write<T>(&self, change: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let mut guard = self.writer.lock();
        let writer = guard.as_mut().map_err(|error| error.clone())?;
        if let Some(failure) = &writer.failure {
            return Err(LogError::Stopped(Box::new(failure.clone())));
        }
        let mut error = match change(writer) {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        // What was written so far takes room, and may be a copy of payloads. If it cannot be
        // removed now, the next change or start does that.
        drop(self.files.remove_scratch());
        if error.is_out_of_room() {
            error = writer.appender.cut_debris().err().unwrap_or(error);
        }
        if !error.is_out_of_room() {
            writer.failure = Some(error.clone());
        }
        Err(error)
    }

    /// Copies the file that holds `next`, with the replacements that fall into it.
    fn rewrite(
        &self,
        next: Stored,
        rest: &mut dyn Iterator<Item = Result<Stored>>,
    ) -> Result<Option<Stored>> {
        let (segment, entries) = self.files.holding(next.entry)?;
        let disk = &self.files.disk;
        let scratch = disk.create(SCRATCH).at(disk.path())?;
        let length = segment.file.length().at(&segment.path)?;
        // The last file's zeros keep their blocks, since commits and recovery write there in place.
        let is_last = entries.end == u64::MAX;
        let write = |offset, bytes: &[u8]| match is_last {
            true => scratch.write_at(offset, &[bytes]),
            false => scratch.write_sparse(offset, bytes),
        };
        let mut next = Some(next);
        let mut copied = 0;
        while let Some(Stored { entry, locator, record }) =
            next.take_if(|next| entries.contains(&next.entry))
        {
            let offset = locator_offset(locator);
            let mut cursor = Cursor::at_record(segment.clone(), entry, locator);
            let old = cursor.record_header().map_err(|stop| cursor.error(stop))?;
            let new = RecordHeader::new(&record, old.stamp, old.ends_frame);
            let kept = |header: RecordHeader| {
                (header.encoding_length, header.encoding_checksum, header.payloads_length)
            };
            if offset < copied || kept(old) != kept(new) {
                return Err(LogError::invalid(entry, "its replacement does not fit"));
            }
            copy(&*segment.file, write, copied..offset).at(&segment.path)?;
            let parts = [&new.encode(&segment, offset, entry), &*record.encoding, &record.payloads];
            write(offset, &parts.concat()).at(&segment.path)?;
            copied = offset + (RECORD_HEADER_BYTES + record.bytes()) as u64;
            next = rest.next().transpose()?;
        }
        copy(&*segment.file, write, copied..length).at(&segment.path)?;
        self.files.install(&*scratch, segment.first)?;
        Ok(next)
    }
}

/// Makes the file end durably with `last_frame`.
fn settle(file: &dyn DiskFile, last_frame: Range<u64>, is_mark: bool) -> std::io::Result<()> {
    if file.length()? > last_frame.end {
        file.truncate(last_frame.end)?;
    }
    // After a failed sync Linux may show bytes that it will never write, unless they are written again.
    if !is_mark {
        copy(file, |offset, bytes| file.write_at(offset, &[bytes]), last_frame)?;
    }
    file.sync()
}

fn copy(
    from: &dyn DiskFile,
    write: impl Fn(u64, &[u8]) -> std::io::Result<()>,
    bytes: Range<u64>,
) -> std::io::Result<()> {
    const CHUNK_BYTES: u64 = 1 << 20;
    let mut buffer = vec![0; (bytes.end - bytes.start).min(CHUNK_BYTES) as usize];
    for offset in bytes.clone().step_by(CHUNK_BYTES as usize) {
        let chunk = &mut buffer[..(bytes.end - offset).min(CHUNK_BYTES) as usize];
        if from.read_at(offset, chunk)? < chunk.len() {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
        write(offset, chunk)?;
    }
    Ok(())
}

impl Files {
    /// A later release may have rewritten any file, and a start would not otherwise read them all.
    /// Damage is left for whoever needs the file.
    fn check_versions(&self) -> Result<()> {
        let (firsts, _) = &*self.listing.read();
        firsts.iter().try_for_each(|&first| match Segment::open(&*self.disk, first, false) {
            Err(newer @ LogError::NewerFormat { .. }) => Err(newer),
            _ => Ok(()),
        })
    }

    /// The file that holds `entry`, and the entries that belong in it.
    fn holding(&self, entry: u64) -> Result<(Arc<Segment>, Range<u64>)> {
        let listing = self.listing.read();
        let (firsts, last) = &*listing;
        let next = firsts.partition_point(|&first| first <= entry);
        let Some(&end) = firsts.get(next) else {
            let last = last.clone().ok_or(LogError::NoSuchEntry { entry, size: 0 })?;
            return Ok((last.clone(), last.first..u64::MAX));
        };
        let first = firsts[next - 1];
        drop(listing);
        Ok((Segment::open(&*self.disk, first, false)?, first..end))
    }

    fn remove_scratch(&self) -> Result<()> {
        let disk = &*self.disk;
        if disk.list().at(disk.path())?.iter().any(|name| name == SCRATCH) {
            disk.remove(SCRATCH).at(disk.path())?;
        }
        Ok(())
    }

    fn create(&self, first: u64) -> Result<Arc<Segment>> {
        self.install(&*Segment::create(&*self.disk, SCRATCH, first)?.file, first)
    }

    /// Puts the scratch file in place. A crash leaves the old file, or none, or the new one whole.
    fn install(&self, scratch: &dyn DiskFile, first: u64) -> Result<Arc<Segment>> {
        let disk = &*self.disk;
        scratch.sync().at(disk.path())?;
        disk.rename(SCRATCH, &file_name(first)).at(disk.path())?;
        self.occupied.lock().remove(&first);
        // The file that is open may have lost its name, so no failure from here on can be undone.
        let reopened = disk.sync().at(disk.path()).and_then(|()| Segment::open(disk, first, true));
        let segment = reopened.map_err(|error| match error.is_out_of_room() {
            true => LogError::Stopped(Box::new(error)),
            false => error,
        })?;
        let (firsts, last) = &mut *self.listing.write();
        if firsts.last() < Some(&first) {
            firsts.push(first);
        }
        if firsts.last() == Some(&first) {
            *last = Some(segment.clone());
        }
        Ok(segment)
    }
}

impl Journal for FileJournal {
    fn replaces_parts(&self) -> bool {
        true
    }

    fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    fn refresh(&self) -> Result<()> {
        let mut seen = self.seen.lock();
        if self.writer.lock().is_ok() {
            return Ok(());
        }
        let now = Self::load(self.files.disk.clone(), false, seen.clone())?;
        *self.files.listing.write() = std::mem::take(&mut *now.files.listing.write());
        self.size.store(now.size(), Ordering::Release);
        *self.head.lock() = now.head();
        *seen = now.seen.lock().take();
        Ok(())
    }

    fn head(&self) -> Option<Head> {
        *self.head.lock()
    }

    fn keep_head(&self, head: &Head) -> Result<()> {
        let disk = &*self.files.disk;
        let is_first = self.head().is_none();
        self.write(|it| head::write(disk, head, is_first, &mut it.head_file).at(disk.path()))?;
        *self.head.lock() = Some(*head);
        Ok(())
    }

    fn append(&self, first: u64, records: &[Record]) -> Result<Vec<Locator>> {
        self.write(|Writer { appender, .. }| {
            if first != self.size() {
                return Err(LogError::Diverged { expected: first, size: self.size() });
            }
            if records.is_empty() {
                return Ok(Vec::new());
            }
            // An older release must meet a header that it refuses, not an entry that it cannot read.
            let is_outdated = appender.segment.version < VERSION;
            if first == appender.segment.first {
                if is_outdated {
                    // It has no entry, so the new file takes its name.
                    appender.move_to(self.files.create(first)?);
                }
            } else if is_outdated || appender.is_full() {
                // The mark comes second, so it never promises a file that a crash kept from existing.
                let next = self.files.create(first)?;
                appender.mark(FrameKind::Continued, first)?;
                appender.move_to(next);
            }
            let locators = appender.append(first, records)?;
            self.size.store(first + records.len() as u64, Ordering::Release);
            Ok(locators)
        })
    }

    fn scan(&self, entry: u64, locator: Option<Locator>) -> Scan {
        let files = self.files.clone();
        Box::new(FileScan { files, entries: entry..self.size(), locator, current: None })
    }

    fn replace_payloads(
        &self,
        replacements: &mut dyn Iterator<Item = Result<Stored>>,
    ) -> Result<()> {
        self.write(|Writer { appender, .. }| {
            let mut next = replacements.next().transpose()?;
            while let Some(replacement) = next {
                next = self.rewrite(replacement, replacements)?;
            }
            appender.segment = self.files.holding(u64::MAX)?.0;
            Ok(())
        })
    }

    fn parts(&self) -> Vec<Part> {
        let (firsts, _) = &*self.files.listing.read();
        firsts.array_windows().map(|&[first, end]| Part { first, end }).collect()
    }

    fn set_part_bytes(&self, bytes: u64) {
        if let Ok(writer) = &mut *self.writer.lock() {
            writer.appender.file_bytes = bytes;
        }
    }

    fn is_part_full(&self) -> bool {
        self.writer.lock().as_ref().is_ok_and(|writer| writer.appender.is_full())
    }

    fn occupied(&self) -> Result<Option<u64>> {
        let disk = &self.files.disk;
        let measure = |first| disk.occupied(&file_name(first)).at(disk.path());
        let (firsts, _) = &*self.files.listing.read();
        let Some((&last, full)) = firsts.split_last() else { return Ok(Some(0)) };
        let mut known = self.files.occupied.lock();
        let mut total = measure(last)?;
        for &first in full {
            total += match known.entry(first) {
                Entry::Occupied(bytes) => *bytes.get(),
                Entry::Vacant(place) => *place.insert(measure(first)?),
            };
        }
        Ok(Some(total))
    }

    fn rewrite_bytes(&self, entry: u64) -> Result<u64> {
        let (segment, _) = self.files.holding(entry)?;
        segment.file.length().at(&segment.path)
    }

    fn replace_part(&self, part: Part, records: &[Record]) -> Result<()> {
        // A backup has its files cut elsewhere, so there a part need not be one whole file.
        let overlaps = |file: &Part| file.first < part.end && part.first < file.end;
        self.parts().into_iter().filter(overlaps).try_for_each(|file| {
            let replace = |Stored { entry, record, .. }| {
                let new = entry.checked_sub(part.first).and_then(|at| records.get(at as usize));
                new.cloned().unwrap_or(record)
            };
            let old = self.scan(file.first, None).take((file.end - file.first) as usize);
            let records = old.map(|stored| stored.map(replace)).collect::<Result<Vec<_>>>()?;
            self.write(|_| {
                let scratch = Segment::create(&*self.files.disk, SCRATCH, file.first)?;
                let mut appender = Appender::new(scratch.clone(), FILE_HEADER_BYTES, 0, false);
                appender.append(file.first, &records)?;
                appender.mark(FrameKind::Continued, file.end)?;
                self.files.install(&*scratch.file, file.first).map(drop)
            })
        })
    }

    fn is_backup(&self) -> bool {
        self.is_backup.load(Ordering::Acquire)
    }

    fn set_backup_mark(&self, marked: bool) -> Result<()> {
        let disk = &self.files.disk;
        self.write(|_| {
            match (self.is_backup(), marked) {
                (false, true) => disk.create(BACKUP_MARK).and_then(|file| file.sync()),
                (true, false) => disk.remove(BACKUP_MARK),
                _ => return Ok(()),
            }
            .and_then(|()| disk.sync())
            .at(disk.path())?;
            self.is_backup.store(marked, Ordering::Release);
            Ok(())
        })
    }

    fn close(&self) -> Result<()> {
        let result = self.write(|Writer { appender, .. }| match appender.ends_in_mark {
            true => Ok(()),
            false => appender.mark(FrameKind::Closed, self.size()),
        });
        self.abandon();
        match result {
            // The mark only spares the next start a walk through the last file.
            Err(error) if error.is_out_of_room() => Ok(()),
            result => result,
        }
    }

    fn abandon(&self) {
        *self.writer.lock() = Err(LogError::Closed);
    }
}

struct FileScan {
    files: Arc<Files>,
    entries: Range<u64>,
    /// That of the first entry, until it has been read.
    locator: Option<Locator>,
    /// A cursor, and the first entry beyond its file.
    current: Option<(Cursor, u64)>,
}

impl FileScan {
    fn read(&mut self, entry: u64) -> Result<Stored> {
        let locator = self.locator.take();
        let cursor = match &mut self.current {
            Some((cursor, end)) if entry < *end => cursor,
            current => {
                // A long scan then reuses the same few pages, and evicts nobody else's.
                if let Some((passed, _)) = current {
                    passed.segment.file.uncache();
                }
                let (segment, entries) = self.files.holding(entry)?;
                let cursor = match locator {
                    Some(locator) => Cursor::at_record(segment, entry, locator),
                    None => Cursor::at_start(segment),
                };
                &mut current.insert((cursor, entries.end)).0
            }
        };
        loop {
            let stored = cursor.next_record().map_err(|stop| cursor.error(stop))?;
            if locator.is_some_and(|locator| locator != stored.locator) {
                let (path, offset) = (&cursor.segment.path, locator_offset(stored.locator));
                return Err(LogError::damaged(
                    path,
                    offset,
                    entry,
                    "another writer's record is here",
                ));
            }
            if stored.entry == entry {
                return Ok(stored);
            }
        }
    }
}

impl Iterator for FileScan {
    type Item = Result<Stored>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = self.entries.next()?;
        Some(self.read(entry).inspect_err(|_| self.entries = 0..0))
    }
}
