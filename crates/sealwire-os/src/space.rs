//! How much room a file system has, and taking some of it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    /// Used and free together.
    pub capacity: u64,
    /// What an ordinary user can still write. A quota does not show here.
    pub free: u64,
}

/// The file system that holds `path`. `None` if it does not tell.
pub fn volume(path: &Path) -> Option<Volume> {
    let status = statvfs(path).ok().filter(|status| status.f_blocks > 0)?;
    let bytes = |blocks: u64| blocks.saturating_mul(status.f_frsize);
    Some(Volume { capacity: bytes(status.f_blocks), free: bytes(status.f_bavail) })
}

/// The bytes of disk that a file takes, which leave out its holes.
pub fn occupied(file: &Metadata) -> u64 {
    // POSIX counts in these, whatever the file system's blocks are.
    file.blocks().saturating_mul(512)
}

/// Gives `file` blocks for its first `length` bytes, and writes none. False if its file system
/// cannot do that.
pub fn allocate(file: &File, length: u64) -> io::Result<bool> {
    loop {
        match fallocate(file, FallocateFlags::empty(), 0, length) {
            Ok(()) => return Ok(true),
            Err(Errno::INTR) => {}
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
    }
}
