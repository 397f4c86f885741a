//! A file that gets its name only once it is whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::files::private_options;

/// A private file that is being written. Dropping it removes it.
///
/// Where the file system allows it has no name meanwhile, so a killed process leaves nothing.
/// Elsewhere that leaves the passing name, which the next draft of that name removes.
pub struct Draft {
    file: File,
    passing: PathBuf,
    is_named: bool,
}

impl Draft {
    /// Begins a file in the directory of `passing`, a name that no other process may be using.
    pub fn new(passing: PathBuf) -> io::Result<Self> {
        match fs::remove_file(&passing) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        if let Some(file) = passing.parent().and_then(unnamed::create) {
            return Ok(Self { file, passing, is_named: false });
        }
        let file = private_options().write(true).create_new(true).open(&passing)?;
        Ok(Self { file, passing, is_named: true })
    }

    /// What to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Syncs it and names it `path`, in place of any such file. The caller syncs the directory.
    pub fn finish(mut self, path: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        if !self.is_named {
            match unnamed::link(&self.file, path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                linked => return linked,
            }
            // Only a rename replaces a file in one step.
            unnamed::link(&self.file, &self.passing)?;
            self.is_named = true;
        }
        fs::rename(&self.passing, path)?;
        self.is_named = false;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.is_named {
            drop(fs::remove_file(&self.passing));
        }
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    use super::{File, Path, PathBuf, io};
    use crate::files::FILE_MODE;

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    pub fn create(directory: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(open(directory, flags, Mode::from_raw_mode(FILE_MODE)).ok()?);
        handle(&file).exists().then_some(file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{File, Path, io};

    pub fn create(_directory: &Path) -> Option<File> {
        None
    }

    pub fn link(_file: &File, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
