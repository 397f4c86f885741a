//! A log in a directory: `journal/`, `sled/`, its reserve and, after a move, its mark.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealwire_os::files::{private_options, sync_directory};
use sealwire_os::{space, spares};

use crate::backend::{Backend, Mark, Space};
use crate::disk::{Directory, Disk};
use crate::error::{At, Result};
use crate::index::{PageStore, SplitPages};
use crate::journal::{FileJournal, Journal};
use crate::tuning::Tuning;

/// The file in a log's directory that holds its [`Mark`].
const MARK: &str = "moved";
/// A file that only takes room, and is cut to give some back.
const RESERVE: &str = "reserve";

pub(crate) struct LogDirectory(pub PathBuf);

impl LogDirectory {
    pub(crate) fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(Directory(self.0.join("journal")))
    }

    fn write_mark(&self, mark: Option<Mark>) -> io::Result<()> {
        let directory = Directory(self.0.clone());
        if let Some(mark) = mark {
            let partial = format!("{MARK}.partial");
            let file = directory.create(&partial)?;
            file.write_at(0, &[mark.to_string().as_bytes()])?;
            file.sync()?;
            directory.rename(&partial, MARK)?;
        } else {
            unless_absent(directory.remove(MARK))?;
        }
        directory.sync()
    }

    fn resize_reserve(&self, bytes: u64) -> io::Result<()> {
        let mut options = private_options();
        options.append(true).create(true);
        let mut file = spares::with(|| options.open(self.0.join(RESERVE)))?;
        let before = file.metadata()?.len();
        if bytes <= before {
            return file.set_len(bytes);
        }
        let mut grow = || {
            if !space::allocate(&file, bytes)? {
                io::copy(&mut io::repeat(0).take(bytes - before), &mut file)?;
            }
            Ok(())
        };
        grow().inspect_err(|_| drop(file.set_len(before)))
    }

    fn remove_log(&self) -> io::Result<()> {
        unless_absent(fs::remove_file(self.0.join(RESERVE)))?;
        let old = self.0.join("journal.old");
        unless_absent(fs::remove_dir_all(self.0.join("sled")))?;
        unless_absent(fs::remove_dir_all(&old))?;
        // At once, since a journal that lacks some files cannot be opened to finish this.
        fs::rename(self.0.join("journal"), &old)?;
        sync_directory(&self.0)?;
        unless_absent(fs::remove_dir_all(&old))?;
        Ok(())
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
        Ok(Arc::new(SplitPages::open(&self.0.join("sled"), empty)?))
    }

    fn space(&self) -> Option<Space> {
        let space::Volume { capacity, free } = space::volume(&self.0)?;
        let reserve = self.0.join(RESERVE).metadata().map_or(0, |file| file.len());
        Some(Space { path: self.0.clone(), capacity, free, reserve })
    }

    fn occupied_beside_journal(&self) -> Result<u64> {
        let measure = || Ok(occupied(&self.0.join("sled"))? + occupied(&self.0.join(RESERVE))?);
        spares::with(measure).at(&self.0)
    }

    fn set_reserve(&self, bytes: u64) -> Result<()> {
        self.resize_reserve(bytes).at(&self.0)
    }

    fn mark(&self) -> Result<Option<Mark>> {
        let path = self.0.join(MARK);
        Ok(unless_absent(fs::read_to_string(&path)).at(&self.0)?.as_deref().map(Mark::parse))
    }

    fn set_mark(&self, mark: Option<Mark>) -> Result<()> {
        self.write_mark(mark).at(&self.0)
    }

    fn clear(&self) -> Result<()> {
        self.remove_log().at(&self.0)
    }
}

/// What a file takes, or all under a directory. Files may come and go meanwhile.
fn occupied(path: &Path) -> io::Result<u64> {
    let Some(file) = unless_absent(path.metadata())? else { return Ok(0) };
    let mut total = space::occupied(&file);
    if file.is_dir() {
        for inner in unless_absent(path.read_dir())?.into_iter().flatten() {
            total += occupied(&inner?.path())?;
        }
    }
    Ok(total)
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
