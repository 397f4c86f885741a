//! Reads and writes at an offset, which threads can do at once, and ways around the page cache.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Returns how much was read, which may be less than the file has.
#[inline]
pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

/// Fails if the file ends before `buffer` is full.
#[inline]
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

/// After an error, any part of `bytes` may have been written.
#[inline]
pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Opens `file`, which is at `path`, again for writes that bypass the page cache. Their offsets,
/// lengths and memory must be aligned to `block_bytes`. `None` unless the file system takes those.
#[cfg(target_os = "linux")]
pub fn open_direct(path: &Path, file: &File, block_bytes: usize) -> io::Result<Option<File>> {
    use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags, open, statx};

    let fits = |alignment: u32| block_bytes.is_multiple_of(alignment as usize);
    let status = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN);
    if !status.is_ok_and(|it| fits(it.stx_dio_mem_align) && fits(it.stx_dio_offset_align)) {
        return Ok(None);
    }
    let direct = open(path, OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty())?;
    Ok(Some(direct.into()))
}

/// Only Linux is known to keep its page cache coherent with direct writes.
#[cfg(not(target_os = "linux"))]
pub fn open_direct(_path: &Path, _file: &File, _block_bytes: usize) -> io::Result<Option<File>> {
    Ok(None)
}

/// Hints that `file` will not be read again soon.
#[cfg(target_os = "linux")]
pub fn uncache(file: &File) {
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).ok();
}

/// Only Linux is given this hint.
#[cfg(not(target_os = "linux"))]
pub fn uncache(_file: &File) {}
