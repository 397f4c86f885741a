//! Keeps a directory's key, settings and log out of git.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sealwire_os::files::private_options;
use sealwire_os::user;

use super::Directory;
use crate::{Error, Result};

pub(super) const GITIGNORE: &str = ".gitignore";

/// For a directory that Sealwire makes. The gateway's lock file is meant to be committed.
const EVERYTHING: &str = "*\n!.gitignore\n!mcp.lock\n";

/// For one that was there before. It may be a project's root, with a `log`, `mcp` or `tasks` of its
/// own, so these match only what Sealwire writes.
const OWN_FILES: &str = "\
# Sealwire's key, settings and log
/key.pem*
/sealwire.toml*
/log/journal/
/log/journal.*/
/log/sled/
/log/moved
/log/moved.partial
/log/reserve
/log/stamp/
/log/stamp.partial/
/approval-requests/????????????????*
/issued
/issued.lock
/issued.taken
/trust.applied*
/audiences/z6Mk*
/holders/z6Mk*
/standing/z6Mk*
/tasks/????????-????-????-????-????????????*
/archiving.lock
/control.sock
/members/????????????????
/node.lock
/processes*.lock
/processes*.owner
/processes*.sock
/replica.lock
/replica.sock
/turn.lock
/mcp.toml*
/mcp/accepted
/mcp/edit.lock
/mcp/gateway.lock
/mcp/gateway.sock
/mcp/shown
/mcp/stderr
/.tmp??????
";

impl Directory {
    /// Creates the directory if need be, and has git ignore what Sealwire keeps there.
    pub(crate) fn prepare(&self) -> Result<()> {
        if self.path.is_dir() {
            self.try_to_keep_out_of_git();
            return Ok(());
        }
        // A crash between these leaves an empty directory, which gets `OWN_FILES` at its next use.
        self.create()?;
        let path = self.path.join(GITIGNORE);
        append(&path, EVERYTHING).map_err(Error::io(format!("write {}", path.display())))
    }

    /// Adds the lines that `.gitignore` lacks, and changes none that it has.
    pub(super) fn keep_out_of_git(&self) -> Result<()> {
        let path = self.path.join(GITIGNORE);
        add_own_files(&path).map_err(Error::io(format!("write {}", path.display())))
    }

    /// For a directory that is in use already, and may be read-only or another user's.
    pub(crate) fn try_to_keep_out_of_git(&self) {
        // Its owner could not read a file that root made.
        if user::current() == user::ROOT
            && self.path.metadata().is_ok_and(|it| user::owner(&it) != user::ROOT)
        {
            return;
        }
        match self.keep_out_of_git() {
            Ok(()) => {}
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::ReadOnlyFilesystem => {}
            Err(error) => tracing::warn!(%error, "git may not ignore this node's key and log"),
        }
    }
}

fn add_own_files(path: &Path) -> io::Result<()> {
    if path.is_symlink() {
        return Err(io::Error::other("git does not follow a link; make it a plain file"));
    }
    let old = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        bytes => String::from_utf8_lossy(&bytes?).into_owned(),
    };
    let missing: Vec<_> =
        OWN_FILES.lines().filter(|line| !old.lines().any(|known| known == *line)).collect();
    if missing.is_empty() || old.starts_with(EVERYTHING) {
        return Ok(());
    }
    let line_end = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
    append(path, &format!("{line_end}{}\n", missing.join("\n")))
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    let mut file = private_options().append(true).create(true).open(path)?;
    file.write_all(text.as_bytes())
}
