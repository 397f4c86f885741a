//! Tells a log in files from a copy of it.
//!
//! `log/stamp` holds one file. Its text is its own birth time, which no copy can keep. Its name is
//! the log's size and root, and changes as the log grows. So an old copy that is put back in place
//! adds a second file, and an old journal that is put back alone lacks what the name says.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use sealwire_log::{Log, LogError};
use sealwire_os::files::{self, create_private_directory, private_options, sync_directory};
use sealwire_os::spares;
use sealwire_proto::ledger::Ledger;
use sealwire_proto::{Digest, Head, LogId};

use super::Directory;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Stamp {
    directory: PathBuf,
    folder: PathBuf,
}

/// What a stamp says of the log beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Original,
    /// Sealwire 1 made no stamps.
    Unstamped,
    Copied,
    /// A copy that lacks entries which were once here, so it cannot have been moved.
    Behind,
}

impl Directory {
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp { directory: self.path.clone(), folder: self.log_path().join("stamp") }
    }

    /// `None` for a log in PostgreSQL, which is not copied with its directory.
    pub(crate) fn stamp_if_in_files(&self) -> Result<Option<Stamp>> {
        Ok(self.postgres()?.is_none().then(|| self.stamp()))
    }

    /// Makes a copy the original, unless anything shows that it is behind. Returns the log's id.
    pub(crate) fn accept_move(
        &self,
        stamp: Option<Stamp>,
        log: &Log,
        ledger: &Ledger,
    ) -> Result<LogId> {
        let provenance = stamp.map(|stamp| stamp.inspect(log, ledger)).transpose()?;
        if log.is_backup()
            || ledger.rolled_back().is_some()
            || provenance == Some(Provenance::Behind)
        {
            return Err(self.stamp().behind());
        }
        if provenance == Some(Provenance::Copied) {
            self.stamp().renew(log)?;
        }
        Ok(ledger.log())
    }
}

impl Provenance {
    pub fn is_copy(self) -> bool {
        matches!(self, Self::Copied | Self::Behind)
    }
}

impl Stamp {
    pub fn inspect(&self, log: &Log, ledger: &Ledger) -> Result<Provenance> {
        let files = self.files().map_err(self.failed("read"))?;
        for (_, size, root) in &files {
            if *size > log.durable_size() || log.root(*size).map_err(LogError::from)? != *root {
                return Ok(Provenance::Behind);
            }
        }
        Ok(match &files[..] {
            [] if ledger.policy().rules() == 1 && !self.folder.exists() => Provenance::Unstamped,
            [(path, ..)] if is_original(path).map_err(self.failed("read"))? => Provenance::Original,
            _ => Provenance::Copied,
        })
    }

    /// Fails for a copy, with what to run. A backup has a mark of its own, and needs no telling.
    pub fn check(&self, log: &Log, ledger: &Ledger) -> Result<Provenance> {
        let path = self.directory.display();
        let restore = format!(
            "run `sealwire -d {path} log recover`, which refuses all older grants unless you add \
             `--keep-grants`"
        );
        match self.inspect(log, ledger)? {
            _ if log.is_backup() => Ok(Provenance::Unstamped),
            Provenance::Copied => Err(Error::Invalid(format!(
                "{path} is a copy, so its log may lack later keys, counts and revocations. If it was \
                 moved here whole, and the original will never run again, run `sealwire -d {path} log \
                 recover --moved`. If it was restored, {restore}"
            ))),
            Provenance::Behind => Err(self.behind()),
            provenance => Ok(provenance),
        }
    }

    pub fn behind(&self) -> Error {
        let path = self.directory.display();
        Error::Invalid(format!(
            "{path} is an older copy of its log, so it was restored and not moved. Run `sealwire -d \
             {path} log recover`, which refuses all older grants unless you add `--keep-grants`"
        ))
    }

    /// Makes this log the original.
    pub fn renew(&self, log: &Log) -> Result<()> {
        let size = log.durable_size();
        let name = file_name(size, &log.root(size).map_err(LogError::from)?);
        self.write(&name).map_err(self.failed("write"))
    }

    fn write(&self, name: &str) -> io::Result<()> {
        let partial = self.folder.with_extension("partial");
        remove_folder(&partial)?;
        create_private_directory(&partial)?;
        let mut file = private_options().write(true).create_new(true).open(partial.join(name))?;
        let metadata = file.metadata()?;
        let text =
            format!("{} {}\n", files::inode(&metadata), files::birth(&metadata).unwrap_or(0));
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        sync_directory(&partial)?;
        // A crash between these leaves no stamp, and a copy is then still a copy.
        remove_folder(&self.folder)?;
        fs::rename(&partial, &self.folder)?;
        sync_directory(&self.folder.join(".."))
    }

    /// It needs no sync, since the name before it stays true.
    pub fn advance(&self, head: &Head) -> io::Result<()> {
        match &self.files()?[..] {
            [(path, size, _)] if *size < head.size => {
                fs::rename(path, self.folder.join(file_name(head.size, &head.root)))
            }
            _ => Ok(()),
        }
    }

    /// Each with the size and root that it is named after.
    fn files(&self) -> io::Result<Vec<(PathBuf, u64, Digest)>> {
        let listing = match spares::with(|| fs::read_dir(&self.folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let mut files = Vec::new();
        for file in listing {
            let file = file?;
            if let Some((size, root)) = file.file_name().to_str().and_then(parse_file_name) {
                files.push((file.path(), size, root));
            }
        }
        Ok(files)
    }

    fn failed(&self, action: &str) -> impl FnOnce(io::Error) -> Error {
        Error::io(format!("{action} {}", self.folder.display()))
    }
}

fn file_name(size: u64, root: &Digest) -> String {
    format!("{size}-{root}")
}

fn parse_file_name(name: &str) -> Option<(u64, Digest)> {
    let (size, root) = name.split_once('-')?;
    Some((size.parse().ok()?, root.parse().ok()?))
}

/// An inode's number may be used again, or change at a remount, so it counts only with no birth time.
fn is_original(path: &Path) -> io::Result<bool> {
    let metadata = path.metadata()?;
    let text = fs::read(path)?;
    let text = String::from_utf8_lossy(&text);
    let Some((inode, born)) = text.trim().split_once(' ') else { return Ok(false) };
    Ok(match files::birth(&metadata) {
        Some(birth) if born != "0" => born == birth.to_string(),
        _ => inode == files::inode(&metadata).to_string(),
    })
}

fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
