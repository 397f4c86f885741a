//! What a directory keeps of grants and approvals, outside its log.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use sealwire_os::files::{private_options, sync_directory};
use sealwire_os::spares;
use sealwire_proto::grant::{decode_text, encode_text};
use sealwire_proto::record::Issued;
use sealwire_proto::{Digest, Identity, wire_struct};
use uuid::Uuid;

use super::Directory;
use crate::{ApprovalRequest, Error, Grant, Peer, Result};

const APPROVAL_REQUESTS: &str = "approval-requests";
/// Grants that are not in the log yet, a batch to a line, and those that a node is moving there.
const SPOOL: &str = "issued";
const SPOOL_TAKEN: &str = "issued.taken";
const BATCH_LABEL: &str = "sealwire-issued";
/// What version 1 kept of the grants that it issued, in a file for each. Nothing adds to these.
const AUDIENCES: &str = "audiences";
const HOLDERS: &str = "holders";
const TASKS: &str = "tasks";
const STANDING: &str = "standing";

/// Grants that were issued together, with where their holders and audiences were said to be.
#[derive(Clone)]
pub struct Batch {
    pub issued: Issued,
    pub addresses: Vec<(Identity, Vec<String>)>,
    /// Those of their tasks.
    pub names: Vec<Arc<str>>,
}
wire_struct!(Batch { issued, addresses, names });

fn unless_absent<T>(read: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(Error::io(format!("read {}", path.display()))),
    }
}

fn unreadable(path: &Path, error: impl Display) -> Error {
    Error::Invalid(format!(
        "{}: {error}. If a newer release wrote the file, upgrade Sealwire; otherwise remove it",
        path.display()
    ))
}

/// A crash may cut a line short, or leave zeros in it. Each begins on a line of its own all the same.
fn read_batches(path: &Path) -> Result<Option<Vec<Batch>>> {
    let Some(text) = unless_absent(spares::with(|| fs::read_to_string(path)), path)? else {
        return Ok(None);
    };
    let whole =
        text.lines().filter(|line| !line.contains('\0')).filter_map(|line| line.strip_suffix(';'));
    let batches =
        whole.map(|line| decode_text(BATCH_LABEL, line).map_err(|error| unreadable(path, error)));
    batches.collect::<Result<_>>().map(Some)
}

impl Directory {
    pub(crate) fn spool(&self, batches: &[Batch]) -> Result<()> {
        let lines: Vec<_> =
            batches.iter().map(|batch| format!("\n{};", encode_text(BATCH_LABEL, batch))).collect();
        let text = lines.concat();
        let path = self.path.join(SPOOL);
        let append = || {
            let mut file = private_options().append(true).create(true).open(&path)?;
            file.write_all(text.as_bytes())
        };
        // Preparing the directory would cost more than all the rest, so only the first batch does.
        let _lock = if path.exists() { self.lock_existing()? } else { self.lock()? };
        self.with_room(text.len(), append).map_err(Error::io(format!("write {}", path.display())))
    }

    /// Makes all that has been spooled durable. A node may be moving it meanwhile, so the files are
    /// taken in that order. What is in neither is in the log.
    pub(crate) fn sync_spool(&self) -> io::Result<()> {
        let sync = || {
            for name in [SPOOL, SPOOL_TAKEN] {
                match private_options().append(true).open(self.path.join(name)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    file => file?.sync_data()?,
                }
            }
            sync_directory(&self.path)
        };
        sync().map_err(|error| {
            let path = self.path.display();
            let problem =
                format!("the record of issued grants in {path} cannot be synced: {error}");
            io::Error::new(error.kind(), problem)
        })
    }

    pub(crate) fn has_spooled(&self) -> bool {
        [SPOOL, SPOOL_TAKEN].iter().any(|name| self.path.join(name).exists())
    }

    /// Sets what is spooled aside and reads it, unless an earlier round has not been settled.
    pub(crate) fn spooled(&self) -> Result<Option<Vec<Batch>>> {
        let spool = self.path.join(SPOOL);
        let taken = self.path.join(SPOOL_TAKEN);
        if !taken.exists() && spool.exists() {
            let _lock = self.lock()?;
            fs::rename(&spool, &taken).map_err(Error::io(format!("write {}", taken.display())))?;
        }
        read_batches(&taken)
    }

    /// All that is spooled, set aside or not. It moves nothing.
    pub(crate) fn all_spooled(&self) -> Result<Vec<Batch>> {
        let mut all = Vec::new();
        for name in [SPOOL, SPOOL_TAKEN] {
            all.extend(read_batches(&self.path.join(name))?.unwrap_or_default());
        }
        Ok(all)
    }

    pub(crate) fn settle_spooled(&self) -> Result<()> {
        let taken = self.path.join(SPOOL_TAKEN);
        fs::remove_file(&taken).map_err(Error::io(format!("remove {}", taken.display())))
    }

    /// Call it before the log is copied, so that what moves there meanwhile is in one or the other.
    pub(super) fn copy_issued(&self, copy: &Self) -> Result<()> {
        let batches = self.all_spooled()?;
        if !batches.is_empty() {
            copy.spool(&batches)?;
            copy.sync_spool().map_err(Error::io("make the backup"))?;
        }
        for folder in [AUDIENCES, HOLDERS, TASKS, STANDING] {
            for path in self.files_in(folder)? {
                let line = fs::read_to_string(&path)
                    .map_err(Error::io(format!("read {}", path.display())))?;
                let name = path.file_name().unwrap_or_default().display();
                copy.save(&format!("{folder}/{name}"), &line.trim())?;
            }
        }
        Ok(())
    }

    pub(crate) fn audiences(&self) -> Result<Vec<Peer>> {
        self.kept(AUDIENCES)
    }

    /// Whether version 1 issued a grant that began this task.
    pub(crate) fn has_task(&self, task: Uuid) -> bool {
        self.path.join(format!("{TASKS}/{task}")).exists()
    }

    pub(crate) fn has_grants_of_version_1(&self) -> Result<bool> {
        Ok(!self.files_in(HOLDERS)?.is_empty() || !self.files_in(TASKS)?.is_empty())
    }

    pub(crate) fn standing(&self) -> Result<Vec<Grant>> {
        self.kept(STANDING)
    }

    fn kept<T: FromStr<Err: Display>>(&self, folder: &str) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for path in self.files_in(folder)? {
            if let Some(line) = unless_absent(fs::read_to_string(&path), &path)? {
                all.push(line.trim().parse().map_err(|error| unreadable(&path, error))?);
            }
        }
        Ok(all)
    }

    fn files_in(&self, folder: &str) -> Result<Vec<PathBuf>> {
        let folder = self.path.join(folder);
        let paths =
            fs::read_dir(&folder).and_then(|files| files.map(|it| Ok(it?.path())).collect());
        let mut paths: Vec<PathBuf> = unless_absent(paths, &folder)?.unwrap_or_default();
        paths.retain(|path| path.extension().is_none());
        Ok(paths)
    }

    /// Keeps an approval request, which holds the call's arguments, where only the owner can read it.
    pub(super) fn keep_approval_request(&self, request: &ApprovalRequest) -> Result<PathBuf> {
        let digest = Digest::of(&[request.to_string().as_bytes()]).to_string();
        self.save(&format!("{APPROVAL_REQUESTS}/{}", &digest[..16]), request)
    }

    pub(crate) fn approval_requests(&self) -> PathBuf {
        self.path.join(APPROVAL_REQUESTS)
    }

    fn save(&self, name: &str, line: &impl Display) -> Result<PathBuf> {
        let _lock = self.lock()?;
        let path = self.path.join(name);
        if let Some(folder) = path.parent() {
            Self::new(folder).create()?;
        }
        self.write_private(name, format!("{line}\n").as_bytes())?;
        Ok(path)
    }
}
