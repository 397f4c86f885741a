//! Where a log is kept.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealwire_os::files::sync_directory;
use sealwire_proto::Head;

use crate::disk::{Directory, Disk, MemoryDisk};
use crate::error::{At, LogError, Result};
use crate::export::ExportFile;
use crate::index::{Index, PageStore, SledPages};
use crate::journal::{FileJournal, Journal, Stored};
use crate::moving::Mark;
use crate::tuning::Tuning;

/// A copy is written in frames of about this size.
const COPY_FRAME_BYTES: usize = 8 << 20;
/// The file in a log's directory that holds its [`Mark`].
const MARK: &str = "moved";

/// A place for a journal and its index. The two need not be on the same medium.
pub trait Backend: Send + Sync {
    /// Excludes every other writer (or fails with `Locked`), recovers, and creates what is absent.
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        Err(LogError::Closed)
    }
    /// Changes nothing and excludes nobody. An absent journal reads as an empty one.
    fn read_journal(&self) -> Result<Arc<dyn Journal>>;
    /// Called only by the journal's writer. With `empty`, all earlier pages are discarded.
    fn open_pages(&self, _empty: bool) -> Result<Arc<dyn PageStore>> {
        Err(LogError::Closed)
    }
    /// For a standby, which asks again and again: whether opening would meet `ActiveElsewhere`.
    fn is_active_elsewhere(&self) -> Result<bool> {
        Ok(false)
    }
    /// What a move has left here.
    fn mark(&self) -> Result<Option<Mark>> {
        Ok(None)
    }
    /// Called only by the journal's writer. It is durable when it returns.
    fn set_mark(&self, _mark: Option<Mark>) -> Result<()> {
        Err(LogError::Closed)
    }
    /// Removes the journal and the index. Called only by the writer, which then writes no more.
    fn clear(&self) -> Result<()> {
        Err(LogError::Closed)
    }
}

#[derive(Clone)]
pub struct Storage {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) tuning: Tuning,
}

impl Storage {
    /// `journal/` and `sled/` under `path`.
    pub fn directory(path: impl Into<PathBuf>) -> Self {
        Self::custom(LogDirectory(path.into()))
    }

    /// A file that [`Reader::export`](crate::Reader::export) wrote. It can only be read. `path` is
    /// kept for as long as the storage is, so it may be a temporary one.
    pub fn export(path: impl AsRef<Path> + Send + Sync + 'static) -> Self {
        Self::custom(ExportFile(path))
    }

    /// Entries in the journal now.
    pub fn size(&self) -> Result<u64> {
        Ok(self.read_journal()?.size())
    }

    /// The last signed head that was kept. Its signature has not been checked.
    pub fn head(&self) -> Result<Option<Head>> {
        Ok(self.read_journal()?.head())
    }

    pub fn memory(disk: MemoryDisk) -> Self {
        Self { backend: Arc::new(disk), tuning: Tuning::MEMORY }
    }

    pub fn custom(backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend), tuning: Tuning::DISK }
    }

    /// For a custom backend that wraps another.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(crate) fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        self.check_unmarked()?;
        self.backend.read_journal()
    }

    pub(crate) fn open_index(&self, empty: bool) -> Result<(Index, Option<Vec<u8>>)> {
        Index::open(self.backend.open_pages(empty)?, self.tuning)
    }

    /// Copies the journal to the log directory `to`, checking every record, and marks it as a
    /// backup. A node may be running. Returns the number of entries.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<u64> {
        let (source, to) = (self.read_journal()?, to.as_ref());
        if source.size() == 0 {
            return Err(LogError::NoLog("the place to be copied".into()));
        }
        let (partial, target) =
            (Arc::new(Directory(to.join("journal.partial"))), to.join("journal"));
        if !Directory(target.clone()).list().at(&target)?.is_empty() {
            return Err(LogError::AlreadyExists(to.into()));
        }
        let lock = partial.lock().at(&partial.0)?.ok_or(LogError::Locked)?;
        for leftover in partial.list().at(&partial.0)? {
            partial.remove(&leftover).at(&partial.0)?;
        }
        drop(lock);
        let copy = FileJournal::open(partial.clone(), Tuning::DISK.file_bytes)?;
        copy_as_backup(&*source, &copy)?;
        // A crash before this leaves no journal at all, rather than a short or unmarked one.
        fs::rename(&partial.0, &target).at(&target)?;
        sync_directory(to).at(to)?;
        Ok(source.size())
    }

    /// Like [`Storage::backup`], between any two storages. A crash leaves a marked, short copy.
    pub fn backup_to(&self, target: &Storage) -> Result<u64> {
        let source = self.read_journal()?;
        copy_as_backup(&*source, &*target.backend.open_journal()?)?;
        Ok(source.size())
    }
}

fn copy_as_backup(source: &dyn Journal, copy: &dyn Journal) -> Result<()> {
    if copy.size() > 0 {
        return Err(LogError::Diverged { expected: 0, size: copy.size() });
    }
    copy.set_backup_mark(true)?;
    // The second stretch has the entries that account for what was erased during the first.
    let (size, mut second) = (source.size(), None);
    let rest = std::iter::from_fn(|| match &mut second {
        None if let Err(error) = source.refresh() => Some(Err(error)),
        _ => second.get_or_insert_with(|| source.scan(size, None)).next(),
    });
    copy_records(source.scan(0, None).chain(rest), copy)?;
    source.head().map_or(Ok(()), |head| copy.keep_head(&head))?;
    copy.close()
}

pub(crate) fn copy_records(
    records: impl Iterator<Item = Result<Stored>>,
    copy: &dyn Journal,
) -> Result<()> {
    let (mut frame, mut bytes) = (Vec::new(), 0);
    for stored in records {
        let record = stored?.record;
        bytes += record.bytes();
        frame.push(record);
        if bytes >= COPY_FRAME_BYTES {
            copy.append(copy.size(), &frame)?;
            (frame, bytes) = (Vec::new(), 0);
        }
    }
    copy.append(copy.size(), &frame).map(drop)
}

pub(crate) struct LogDirectory(pub PathBuf);

impl LogDirectory {
    pub(crate) fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(Directory(self.0.join("journal")))
    }
}

impl Backend for LogDirectory {
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(FileJournal::open(self.disk(), Tuning::DISK.file_bytes)?))
    }

    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(FileJournal::open_read_only(self.disk())?))
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>> {
        Ok(Arc::new(SledPages::open(&self.0.join("sled"), empty)?))
    }

    fn mark(&self) -> Result<Option<Mark>> {
        let path = self.0.join(MARK);
        Ok(unless_absent(fs::read_to_string(&path)).at(&path)?.as_deref().map(Mark::parse))
    }

    fn set_mark(&self, mark: Option<Mark>) -> Result<()> {
        let (directory, partial) = (Directory(self.0.clone()), format!("{MARK}.partial"));
        let write = |mark: Mark| {
            let file = directory.create(&partial)?;
            file.write_at(0, &[mark.to_string().as_bytes()]).and_then(|()| file.sync())?;
            directory.rename(&partial, MARK)
        };
        let remove = || unless_absent(directory.remove(MARK)).map(drop);
        mark.map_or_else(remove, write).and_then(|()| directory.sync()).at(&self.0)
    }

    fn clear(&self) -> Result<()> {
        let remove = |name| unless_absent(fs::remove_dir_all(self.0.join(name))).map(drop);
        let clear = || {
            ["sled", "journal.old"].into_iter().try_for_each(remove)?;
            // At once, since a journal that lacks some files cannot be opened to finish this.
            fs::rename(self.0.join("journal"), self.0.join("journal.old"))?;
            sync_directory(&self.0).and_then(|()| remove("journal.old"))
        };
        clear().at(&self.0)
    }
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[doc(hidden)]
impl Backend for MemoryDisk {
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(FileJournal::open(self.mount(), Tuning::MEMORY.file_bytes)?))
    }

    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(FileJournal::open_read_only(self.mount())?))
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>> {
        if empty {
            self.pages().clear();
        }
        Ok(Arc::new(self.pages().clone()))
    }
}
