//! Which user runs this process, and which owns a file.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// A user of this machine.
pub type UserId = u32;

/// The user whom no permission keeps out.
pub const ROOT: UserId = 0;

/// The user who will own the files that this process makes.
pub fn current() -> UserId {
    rustix::process::geteuid().as_raw()
}

/// Where this user's programs keep what they can make again.
pub fn cache_directory() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let at_home = std::env::home_dir().map(|home| home.join(usual));
    chosen.into_iter().chain(at_home).find(|path| path.is_absolute())
}

/// The user who owns `file`.
pub fn owner(file: &Metadata) -> UserId {
    file.uid()
}
