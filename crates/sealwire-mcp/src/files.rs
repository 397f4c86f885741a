//! The gateway's files in a node's directory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sealwire::internal::DirectoryExt;
use sealwire::{Directory, Error, Result};
use sealwire_os::files::{change_stamp, create_private_directory, sync_directory};
use sealwire_os::lock::Lock;

/// Where a gateway or a host keeps its settings and approvals.
#[derive(Clone, Debug)]
pub struct Files {
    directory: PathBuf,
    config: PathBuf,
}

/// Differs whenever a file has changed.
pub(crate) type Stamp = Option<[i64; 4]>;

/// The format of `mcp.toml` and of the lock file.
pub(crate) const VERSION: u64 = 1;

/// Read before the rest of a file, which a newer format may have changed in any way.
#[derive(serde::Deserialize)]
#[serde(expecting = "an object")]
pub(crate) struct Versioned {
    version: Option<u64>,
}

impl Versioned {
    pub fn check(self) -> Result<(), String> {
        match self.version.unwrap_or(VERSION) {
            VERSION => Ok(()),
            0 => Err(format!("there is no version 0; write {VERSION}")),
            newer => Err(format!(
                "it is of version {newer}, and this Sealwire reads version {VERSION}; upgrade Sealwire"
            )),
        }
    }
}

impl Files {
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        let directory = directory.into();
        Self { config: directory.join("mcp.toml"), directory }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// `mcp.toml`, which may hold secrets.
    pub fn config_path(&self) -> &Path {
        &self.config
    }

    /// A file or folder that is the gateway's own business.
    pub fn private(&self, name: &str) -> Result<PathBuf> {
        Directory::new(&self.directory).prepare()?;
        let folder = self.directory.join("mcp");
        create_private_directory(&folder).map_err(failed("create", &folder))?;
        Ok(folder.join(name))
    }

    /// Makes concurrent changes wait their turn.
    pub(crate) fn exclusively(&self) -> Result<Lock> {
        let path = self.private("edit.lock")?;
        File::create(&path).and_then(Lock::acquire).map_err(failed("lock", &path))
    }
}

pub(crate) fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    let action = format!("{verb} {}", path.display());
    |cause| Error::Io { action, cause }
}

pub(crate) fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some(change_stamp(&file))
}

/// A file's text without a byte order mark. A missing file is empty.
pub(crate) fn read(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => Ok(text.map_err(failed("read", path))?.trim_start_matches('\u{feff}').into()),
    }
}

/// A crash leaves the old contents or the new. Only the owner can read them.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        // A link into a repository stays a link.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        sync_directory(folder)
    };
    write().map_err(failed("write", path))
}
