//! Appends past the page cache. Filling it and then writing it back costs several times what the
//! disk does, and a journal is seldom read.

use std::fs::File;
use std::io;
use std::path::Path;

use parking_lot::Mutex;
use sealwire_os::positioned;

use super::DiskFile;

/// Offsets, lengths and memory are aligned to this. A disk with smaller blocks mostly emulates them.
const BLOCK_BYTES: usize = 4096;
/// The most that one system call writes.
const CHUNK_BYTES: usize = 1 << 20;

/// A file whose appends go straight to the disk. All else goes through the page cache, which Linux
/// keeps coherent with them.
pub(super) struct DirectFile {
    cached: File,
    direct: File,
    staging: Mutex<Staging>,
}

#[derive(Default)]
struct Staging {
    memory: Vec<u8>,
    /// Where the last append ended, and the bytes of its last, partial block.
    edge: Option<(u64, Vec<u8>)>,
}

impl DirectFile {
    /// `None` unless the file system says that it takes direct writes of our blocks.
    pub fn open(path: &Path, cached: &File) -> io::Result<Option<Self>> {
        let Some(direct) = positioned::open_direct(path, cached, BLOCK_BYTES)? else {
            return Ok(None);
        };
        Ok(Some(Self { cached: cached.try_clone()?, direct, staging: Mutex::default() }))
    }

    /// The bytes before `offset` in its block, which have to be written again with it.
    fn edge_at(&self, offset: u64, known: Option<(u64, Vec<u8>)>) -> io::Result<Vec<u8>> {
        if let Some((_, edge)) = known.filter(|(end, _)| *end == offset) {
            return Ok(edge);
        }
        let mut edge = vec![0; offset as usize % BLOCK_BYTES];
        let start = offset - edge.len() as u64;
        positioned::read_exact_at(&self.cached, &mut edge, start)?;
        Ok(edge)
    }
}

impl DiskFile for DirectFile {
    fn append_at(&self, offset: u64, parts: &[&[u8]], zeros: usize) -> io::Result<()> {
        let Staging { memory, edge: known } = &mut *self.staging.lock();
        let edge = self.edge_at(offset, known.take())?;
        let mut at = offset - edge.len() as u64;
        let length = edge.len() + parts.iter().map(|part| part.len()).sum::<usize>();
        let mut unwritten = (length + zeros).next_multiple_of(BLOCK_BYTES);
        let end = at + length as u64;
        let room = unwritten.min(CHUNK_BYTES);
        memory.resize(memory.len().max(room + BLOCK_BYTES), 0);
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;

        let mut sources = [&edge[..]].into_iter().chain(parts.iter().copied());
        let mut source: &[u8] = &[];
        let mut next_edge = Vec::new();
        while unwritten > 0 {
            let chunk = &mut memory[start..][..room.min(unwritten)];
            let mut filled = 0;
            while filled < chunk.len() {
                if source.is_empty() {
                    let Some(next) = sources.next() else { break };
                    source = next;
                }
                let (taken, rest) = source.split_at(source.len().min(chunk.len() - filled));
                source = rest;
                chunk[filled..][..taken.len()].copy_from_slice(taken);
                filled += taken.len();
            }
            chunk[filled..].fill(0);
            if filled > 0 {
                next_edge = chunk[filled - filled % BLOCK_BYTES..filled].to_vec();
            }
            positioned::write_all_at(&self.direct, chunk, at)?;
            at += chunk.len() as u64;
            unwritten -= chunk.len();
        }
        *known = Some((end, next_edge));
        Ok(())
    }

    fn length(&self) -> io::Result<u64> {
        self.cached.length()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        DiskFile::read_at(&self.cached, offset, buffer)
    }

    fn write_at(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.staging.lock().edge = None;
        DiskFile::write_at(&self.cached, offset, parts)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.staging.lock().edge = None;
        self.cached.truncate(length)
    }

    /// A direct write may still lie in the disk's own cache, and the file's length in the kernel's.
    fn sync(&self) -> io::Result<()> {
        self.cached.sync()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Through a plain descriptor, so that it runs on every file system.
    fn empty_file() -> DirectFile {
        let cached = tempfile::tempfile().unwrap();
        let direct = cached.try_clone().unwrap();
        DirectFile { cached, direct, staging: Mutex::default() }
    }

    #[test]
    fn an_append_does_not_bring_back_what_was_overwritten_before_it() {
        let (file, mut found) = (empty_file(), [0; 10]);
        file.append_at(0, &[b"secret"], 0).unwrap();
        file.write_at(0, &[b"erased"]).unwrap();
        file.append_at(6, &[b"next"], 0).unwrap();
        file.read_at(0, &mut found).unwrap();
        assert_eq!(&found, b"erasednext");
    }

    #[test]
    fn appends_of_any_shape_leave_their_bytes_and_then_only_zeros() {
        let file = empty_file();
        let (mut random, mut expected) = (SmallRng::seed_from_u64(1), Vec::new());
        for round in 0..120 {
            let to_block = BLOCK_BYTES - expected.len() % BLOCK_BYTES;
            let sizes = [0, 1, 100, to_block, BLOCK_BYTES, CHUNK_BYTES - BLOCK_BYTES + to_block];
            let mut size = || sizes[random.random_range(0..if round % 10 == 0 { 6 } else { 5 })];
            let parts = [vec![round + 1; size()], vec![round + 2; size()], vec![round + 3; size()]];
            let parts = parts.each_ref().map(|part| &part[..]);
            match round % 7 {
                6 => file.write_at(expected.len() as u64, &parts),
                _ => file.append_at(expected.len() as u64, &parts, size()),
            }
            .unwrap();
            expected.extend(parts.concat());
        }
        let mut found = vec![0; file.length().unwrap() as usize];
        file.read_at(0, &mut found).unwrap();
        assert!(found.starts_with(&expected));
        assert!(found[expected.len()..].iter().all(|&byte| byte == 0));
    }
}
