//! Which user runs this process, and which owns a file.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// A user of this machine.
pub type UserId = u32;

/// The user whom no permission keeps out.
pub const ROOT: UserId = 0;

/// The user who will own the files that this process makes.
pub fn current() -> UserId {
    rustix::process::geteuid().as_raw()
}

/// The user who owns `file`.
pub fn owner(file: &Metadata) -> UserId {
    file.uid()
}
