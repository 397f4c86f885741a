//! What Sealwire's other crates need of a directory.

use std::path::PathBuf;

use sealwire_log::Storage;

use crate::{ApprovalRequest, Directory, Result};

/// More of [`Directory`].
pub trait DirectoryExt {
    /// Creates the directory if need be, and has git ignore what Sealwire keeps there.
    fn prepare(&self) -> Result<()>;

    /// Its log, in files or in PostgreSQL.
    fn storage(&self) -> Result<Storage>;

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

    fn keep_approval_request(&self, request: &ApprovalRequest) -> Result<PathBuf> {
        Directory::keep_approval_request(self, request)
    }
}
