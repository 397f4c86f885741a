//! The few file operations that the journal needs, so that its recovery can run over a faulty disk.

mod direct;
mod directory;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub(crate) use directory::{Directory, create_durably};

/// The unit that a disk writes whole or not at all.
pub(crate) const SECTOR_BYTES: u64 = 512;

/// The unit in which most file systems give a file room.
pub(crate) const BLOCK_BYTES: usize = 4096;

/// Excludes other writers until dropped.
pub(crate) type Lock = Box<dyn Send + Sync>;

/// One directory. A change to its names is durable only after `sync`.
pub(crate) trait Disk: Send + Sync {
    fn path(&self) -> &Path;
    /// `None` if another writer has the lock.
    fn lock(&self) -> io::Result<Option<Lock>>;
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str, writable: bool) -> io::Result<Arc<dyn DiskFile>>;
    /// The bytes of disk that a file takes.
    fn occupied(&self, name: &str) -> io::Result<u64> {
        self.open(name, false)?.length()
    }
    /// Opens a file for writes in place, and none at its end.
    fn overwrite(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.open(name, true)
    }
    /// Replaces any file of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

pub(crate) trait DiskFile: Send + Sync {
    fn length(&self) -> io::Result<u64>;
    /// Fills `buffer` unless the file ends first, and returns how much was read.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    fn write_at(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()>;
    /// Writes where only zeros follow, if anything does. At least `zeros` more are written after it.
    fn append_at(&self, offset: u64, parts: &[&[u8]], zeros: usize) -> io::Result<()> {
        self.write_at(offset, &[parts, &[&vec![0; zeros]]].concat())
    }
    /// Writes at the end, and leaves holes for whole blocks of zeros where the disk has holes.
    fn write_sparse(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_at(offset, &[bytes])
    }
    /// Says that it will not be read again soon.
    fn uncache(&self) {}
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}
