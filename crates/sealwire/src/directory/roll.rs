//! Which members of a directory are alive. Each holds a lock on a file of its own while it has no log.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use sealwire_os::files::private_options;
use sealwire_os::lock::Lock;
use sealwire_proto::member::MemberId;

use crate::{Directory, Error, Result};

const MEMBERS: &str = "members";

pub trait Roll: Send + Sync {
    /// `None` if it is not known here, as when it ran on another machine.
    fn is_alive(&self, member: MemberId) -> Option<bool>;
    fn strike(&self, member: MemberId);
}

/// With no directory, nobody is known.
impl Roll for Option<Directory> {
    fn is_alive(&self, member: MemberId) -> Option<bool> {
        is_locked(self.as_ref()?.member_path(member)).ok()
    }

    fn strike(&self, member: MemberId) {
        if let Some(directory) = self {
            drop(fs::remove_file(directory.member_path(member)));
        }
    }
}

fn is_locked(path: PathBuf) -> io::Result<bool> {
    Ok(Lock::try_acquire(File::open(path)?)?.is_none())
}

impl Directory {
    fn member_path(&self, member: MemberId) -> PathBuf {
        self.path.join(MEMBERS).join(member.to_string())
    }

    /// The member counts as alive for as long as it holds the result. `earlier` is kept if its file
    /// is still there.
    pub(crate) fn enrol(&self, member: MemberId, earlier: Option<Lock>) -> Result<Lock> {
        let path = self.member_path(member);
        if let Some(lock) = earlier.filter(|_| path.exists()) {
            return Ok(lock);
        }
        Self::new(self.path.join(MEMBERS)).create()?;
        let file = private_options().append(true).create(true).open(&path);
        file.and_then(Lock::acquire).map_err(Error::io(format!("write {}", path.display())))
    }

    /// Whether a process is here that will take the log if that is free.
    pub(crate) fn has_members(&self) -> bool {
        let mut files = fs::read_dir(self.path.join(MEMBERS)).into_iter().flatten().flatten();
        files.any(|file| is_locked(file.path()).unwrap_or(false))
    }
}
