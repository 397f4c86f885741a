//! What Sealwire's other crates need of a directory.

use std::path::{Path, PathBuf};

use sealwire_log::Storage;

use crate::{ApprovalRequest, Directory, Result};

/// More of [`Directory`].
pub trait DirectoryExt {
    /// Creates the directory if need be, and has git ignore what Sealwire keeps there.
    fn prepare(&self) -> Result<()>;

    /// Its log, in files or in PostgreSQL.
    fn storage(&self) -> Result<Storage>;

    /// Has commands go to the member that listens on the socket at `path`, if that is in this directory.
    fn through(self, path: &Path) -> Self;

    /// Saves the request where only the directory's owner can read it, and returns its path.
    fn keep_approval_request(&self, request: &ApprovalRequest) -> Result<PathBuf>;
}

impl DirectoryExt for Directory {
    fn prepare(&self) -> Result<()> {
        Directory::prepare(self)
    }

    fn storage(&self) -> Result<Storage> {
        Directory::storage(self)
    }

    fn through(self, path: &Path) -> Self {
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let is_here = folder.is_some() && folder == self.path().canonicalize().ok();
        let name = path.file_name().and_then(|name| name.to_str()).filter(|_| is_here);
        Self { given_socket: name.map(Into::into), ..self }
    }

    fn keep_approval_request(&self, request: &ApprovalRequest) -> Result<PathBuf> {
        Directory::keep_approval_request(self, request)
    }
}
