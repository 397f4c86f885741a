//! A directory of archives, which lies outside the node's own.

use std::fs;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use sealwire_log::internal::ReaderExt;
use sealwire_log::{ExportHeader, LogError, Reader};
use sealwire_os::draft::Draft;
use sealwire_os::files::{create_private_directory, sync_directory};
use sealwire_proto::record::Part;
use sealwire_proto::{Head, Time};

use super::Directory;
use crate::{Error, Result};

/// Ends the name of an archive that was written before its part could leave the log. The part may
/// have lost payloads since, so this is never written again.
const EARLY: &str = ".early.archive";

/// Makes `path`, unless it is within the node's `own` directory.
pub(crate) fn make_archive_directory(path: &Path, own: Option<&Directory>) -> Result<()> {
    let failed = || Error::io(format!("make {}", path.display()));
    if let Some(own) = own
        && resolved(path).map_err(failed())?.starts_with(resolved(own.path()).map_err(failed())?)
    {
        let why = "erasure does not reach archives, so keep them outside the node's directory";
        return Err(Error::Invalid(why.into()));
    }
    create_private_directory(path).map_err(failed())
}

/// With the links and each `..` followed, as far as it exists.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let follow =
        |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    Ok(path.ancestors().find_map(follow).unwrap_or_else(|| path.clone()))
}

/// Where one log's parts are copied to. Its methods block.
#[derive(Clone)]
pub(crate) struct Archives {
    pub directory: PathBuf,
    pub reader: Reader,
    /// It covers each part that is copied.
    pub head: Head,
    pub now: Time,
}

/// The file that holds a part.
pub(crate) struct Archive {
    pub path: PathBuf,
    is_early: bool,
}

impl Archives {
    /// For a part that is about to leave the log. It returns once the file and its name are durable.
    pub fn write(&self, part: Part) -> Result<Archive> {
        let early = self.path(part, EARLY);
        if self.holds(&early, part)? {
            return Ok(Archive { path: early, is_early: true });
        }
        let path = self.path(part, ".archive");
        self.export(part, &path)?;
        Ok(Archive { path, is_early: false })
    }

    /// For a part that stays in the log, and is about to lose payloads.
    pub fn write_early(&self, part: Part) -> Result<()> {
        let path = self.path(part, EARLY);
        if self.holds(&path, part)? { Ok(()) } else { self.export(part, &path) }
    }

    /// Where the parts end that have been written early. They are written in order.
    pub fn early_end(&self) -> u64 {
        let parts = self.reader.kept_parts().into_iter();
        parts.take_while(|part| self.path(*part, EARLY).exists()).last().map_or(0, |part| part.end)
    }

    fn path(&self, part: Part, suffix: &str) -> PathBuf {
        self.directory.join(format!("{}-{:020}{suffix}", self.head.log, part.first))
    }

    /// Whether there is a file at `path`. It fails for one that is not of this part.
    fn holds(&self, path: &Path, part: Part) -> Result<bool> {
        if !path.try_exists().map_err(Error::io(format!("read {}", path.display())))? {
            return Ok(false);
        }
        let ExportHeader { head, first, end, .. } = ExportHeader::read(path)?;
        if let Some(head) = head.filter(|head| head.size <= self.reader.size())
            && part == (Part { first, end })
            && head.root == self.reader.root(head.size).map_err(LogError::from)?
        {
            // The process that named it may have died before this.
            self.sync().map_err(Error::io(format!("write {}", path.display())))?;
            return Ok(true);
        }
        Err(Error::Invalid(format!(
            "{} is of another copy of this log; move it away",
            path.display()
        )))
    }

    fn export(&self, Part { first, end }: Part, path: &Path) -> Result<()> {
        let failed = || Error::io(format!("write {}", path.display()));
        let head = Some(self.head);
        let header = ExportHeader { head, taken: self.now, first, end, has_payloads: true };
        let draft = Draft::new(self.directory.join(format!("{}.partial", self.head.log)));
        let draft = draft.map_err(failed())?;
        match self.reader.export(&header, &mut BufWriter::new(draft.file())) {
            Err(LogError::Full { .. }) => Err(failed()(io::ErrorKind::StorageFull.into())),
            exported => Ok(exported?),
        }?;
        draft.finish(path).and_then(|()| self.sync()).map_err(failed())
    }

    fn sync(&self) -> io::Result<()> {
        std::path::absolute(&self.directory)?.ancestors().take(2).try_for_each(sync_directory)
    }
}

impl Archive {
    /// Takes it back, since its part stays in the log.
    pub fn discard(self) -> Result<()> {
        if self.is_early {
            return Ok(());
        }
        fs::remove_file(&self.path).map_err(Error::io(format!("remove {}", self.path.display())))
    }
}
