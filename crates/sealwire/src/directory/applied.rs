//! The roots that this directory's `sealwire.toml` gave when it was last applied.
//!
//! Directories that share a log each have their own settings. So only the directory can tell a root
//! that was deleted from its file from one that was never there.

use std::fs;
use std::io::ErrorKind;

use sealwire_proto::{Identity, Pattern};

use super::{CONFIG, Directory};
use crate::{Error, Result};

const APPLIED: &str = "trust.applied";

impl Directory {
    pub(crate) fn applied_roots(&self) -> Result<Vec<(Identity, Pattern)>> {
        let path = self.path.join(APPLIED);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.map_err(Error::io(format!("read {}", path.display())))?,
        };
        let roots: Option<Vec<_>> = text.lines().map(parse_line).collect();
        roots.ok_or_else(|| Error::Invalid(format!("{} is damaged; delete it", path.display())))
    }

    /// Call it once they are logged. After a crash before that, a removal is only logged again.
    pub(crate) fn note_applied_roots(&self, roots: &[(Identity, Pattern)]) -> Result<()> {
        if self.applied_roots()? == roots {
            return Ok(());
        }
        let lines: Vec<_> = roots.iter().map(|(root, it)| format!("{root} {it}\n")).collect();
        self.write_private(APPLIED, lines.concat().as_bytes())
    }

    /// Fails if the file that gave `roots` is missing, which would read as a removal of them all.
    pub(crate) fn require_config(&self, roots: &[(Identity, Pattern)]) -> Result<()> {
        let path = self.path.join(CONFIG);
        if roots.is_empty() || path.exists() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{} is missing, and this node's trusted roots came from it. Put it back, or create an \
             empty one to stop trusting them",
            path.display()
        )))
    }
}

fn parse_line(line: &str) -> Option<(Identity, Pattern)> {
    let (root, pattern) = line.split_once(' ')?;
    Some((root.parse().ok()?, pattern.parse().ok()?))
}
