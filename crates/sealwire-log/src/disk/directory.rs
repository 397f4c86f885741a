//! Real files, private to their owner.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sealwire_os::{files, lock, positioned, space, spares};

use super::direct::DirectFile;
use super::{BLOCK_BYTES, Disk, DiskFile, Lock};
use crate::tuning::DESCRIPTOR_WAIT;

pub(crate) struct Directory(pub PathBuf);

/// Creates `path` and its missing parents, each durably.
pub(crate) fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.is_dir()).count();
    files::create_private_directory(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(files::sync_directory)
}

/// Runs `open` with a spare descriptor, or else waits for one. A lookup or a rename that is under
/// way cannot be put off as a commit can.
fn with_descriptor<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match spares::with(&mut open) {
            Err(error) if spares::is_exhaustion(&error) && start.elapsed() < DESCRIPTOR_WAIT => {
                std::thread::sleep(Duration::from_millis(1));
            }
            opened => return opened,
        }
    }
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.0
    }

    fn lock(&self) -> io::Result<Option<Lock>> {
        create_durably(&self.0)?;
        let lock = lock::Lock::try_acquire(File::open(&self.0)?)?;
        Ok(lock.map(|lock| Box::new(lock) as Lock))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        match with_descriptor(|| fs::read_dir(&self.0)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            files => files?.map(|file| Ok(file?.file_name().to_string_lossy().into())).collect(),
        }
    }

    fn open(&self, name: &str, writable: bool) -> io::Result<Arc<dyn DiskFile>> {
        let path = self.0.join(name);
        with_descriptor(|| {
            let file = File::options().read(true).write(writable).open(&path)?;
            if writable && let Some(direct) = DirectFile::open(&path, &file)? {
                return Ok(Arc::new(direct) as Arc<dyn DiskFile>);
            }
            Ok(Arc::new(file))
        })
    }

    fn occupied(&self, name: &str) -> io::Result<u64> {
        Ok(space::occupied(&self.0.join(name).metadata()?))
    }

    fn overwrite(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(with_descriptor(|| File::options().write(true).open(self.0.join(name)))?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let mut options = files::private_options();
        options.read(true).write(true).create(true).truncate(true);
        Ok(Arc::new(with_descriptor(|| options.open(self.0.join(name)))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        with_descriptor(|| files::sync_directory(&self.0))
    }
}

impl DiskFile for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match positioned::read_at(self, &mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        if let [whole] = parts {
            return positioned::write_all_at(self, whole, offset);
        }
        // Only the one writer uses the file's cursor.
        let mut file = self;
        file.seek(SeekFrom::Start(offset))?;
        let filled = parts.iter().filter(|part| !part.is_empty());
        let mut slices: Vec<_> = filled.map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match file.write_vectored(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => IoSlice::advance_slices(&mut rest, count),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn write_sparse(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let write = |from: usize, to: usize| {
            positioned::write_all_at(self, &bytes[from..to], offset + from as u64)
        };
        let first_block = (offset.next_multiple_of(BLOCK_BYTES as u64) - offset) as usize;
        let mut done = 0;
        for start in (first_block..bytes.len()).step_by(BLOCK_BYTES) {
            let end = bytes.len().min(start + BLOCK_BYTES);
            if bytes[start..end] == [0; BLOCK_BYTES][..end - start] {
                write(done, start)?;
                done = end;
            }
        }
        if done < bytes.len() {
            write(done, bytes.len())
        } else {
            self.set_len(offset + done as u64)
        }
    }

    fn uncache(&self) {
        positioned::uncache(self);
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
