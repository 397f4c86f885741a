//! Erasing payloads, and archiving old entries.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use sealwire_log::internal::ReaderExt;
use sealwire_log::{
    Direction, Erasure, ExportHeader, Filter, RETENTION_SCAN_ENTRIES, Reader, Remnant, Remnants,
};
use sealwire_os::files::{create_private_directory, sync_directory};

use sealwire_proto::{Code, Identity, Time};
use serde::{Deserialize, Serialize};

use crate::engine::{Command, Query};
use crate::model::runtime::blocking;
use crate::{ApprovalRequest, Directory, Error, Node, Result};
use sealwire_proto::Position;

/// What an erasure did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Erased {
    /// How many are gone.
    pub payloads: u64,
    /// Payloads that stay for now: those of open requests and of bursts that have no receipt yet.
    pub in_use: u64,
    /// What no erasure can remove from the envelopes that it named.
    pub left: Vec<Remnant>,
}

/// What an archiving did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Archived {
    /// The exports that were written.
    pub files: Vec<PathBuf>,
    /// How many are now only summaries in the log.
    pub entries: u64,
}

impl Node {
    /// Erases payloads with their salts from this node's log. Headers, verdicts and all proofs stay,
    /// and an erased request's idempotency key answers `erased`. Backups, exports, archives and peers
    /// keep their copies. It fails for a task that the log does not know. If several originators have
    /// a task of the name, it must say whose.
    pub async fn erase(&self, erasure: Erasure) -> Result<Erased> {
        if erasure.task.is_none() && erasure.before.is_none() {
            return Err(Error::Invalid("name the task, or the time before which to erase".into()));
        }
        let _turn = self.core.upkeep.lock().await;
        let reader = self.reader().await?;
        let mut left = Remnants::default();
        let mut start = reader.first_retained()?;
        if let Some(task) = erasure.task {
            // Headers are left also where retention has taken the payloads.
            start = reader.first_kept();
            let reader = reader.clone();
            let originator = erasure.originator;
            let archived = blocking(move || find_task(&reader, task, originator)).await?;
            left.add_archived(archived);
        }
        let mut retained = start;
        let mut erased = Erased::default();
        let mut from = Some(start);
        while let Some(first) = from {
            let reader = reader.clone();
            let named = erasure.clone();
            let mut chosen = blocking(move || Ok(reader.choose(&named, first)?)).await?;
            let end = chosen.end;
            from = chosen.next;
            left.append(&mut chosen.left);
            let erase = Command::Erase(chosen.envelopes.into_iter().collect());
            let (count, in_use): (u64, Vec<Position>) = self.queue().command(erase).await?;
            erased.payloads += count;
            erased.in_use += in_use.len() as u64;
            if retained == first {
                retained = in_use.first().map_or(end, |first| first.entry().min(end));
            }
        }
        erased.left = left.into_list();
        let has_advanced = erased.payloads > 0 || retained - start > RETENTION_SCAN_ENTRIES;
        if erasure.task.is_none() && erasure.originator.is_none() && has_advanced {
            self.queue().command::<()>(Command::Retain(retained)).await?;
        }
        if let Some(directory) = self.core.builder.directory.clone() {
            blocking(move || erase_approval_requests(&directory, &erasure)).await?;
        }
        Ok(erased)
    }

    /// Moves each old journal file to the directory `to`, as an export with its payloads, if all in it
    /// was logged before `before`, is past its deadline and has ended. The log keeps the entries'
    /// hashes, lanes, keys and counts, so its proofs hold and nothing archived is admitted again.
    pub async fn archive(&self, to: impl AsRef<Path>, before: Time) -> Result<Archived> {
        let _turn = self.core.upkeep.lock().await;
        let absolute =
            |path: &Path| std::path::absolute(path).map_err(Error::io("find the directory"));
        if let Some(own) = &self.core.builder.directory
            && absolute(to.as_ref())?.starts_with(absolute(own.path())?)
        {
            let why = "erasure does not reach archives, so keep them outside the node's directory";
            return Err(Error::Invalid(why.into()));
        }
        // Also with nothing to move, so that `--archives` can always name it.
        let make = Error::io(format!("make {}", to.as_ref().display()));
        create_private_directory(to.as_ref()).map_err(make)?;
        let mut archived = Archived::default();
        loop {
            let head = self.head().await?;
            let reader = self.reader().await?;
            let to = to.as_ref().to_owned();
            let needed: u64 = self.queue().query(Query::FirstNeeded).await?;
            let now = self.issuer().now();
            let copied = blocking(move || {
                let next = reader.next_to_archive(before, now)?;
                let Some((part, digest)) =
                    next.filter(|(part, _)| part.end <= needed.min(head.size))
                else {
                    return Ok(None);
                };
                let first = part.first;
                let end = part.end;
                let head = Some(head);
                let header = ExportHeader { head, taken: now, first, end, has_payloads: true };
                Ok(Some((part, digest, write_archive(&reader, &header, &to)?)))
            });
            let Some((part, digest, file)) = copied.await? else { return Ok(archived) };
            self.keep_outflows(part).await?;
            // A crash before this commit leaves only a copy, which the next archiving replaces.
            if !self.queue().command::<bool>(Command::Archive { part, digest }).await? {
                let remove = Error::io(format!("remove {}", file.display()));
                return fs::remove_file(&file).map(|()| archived).map_err(remove);
            }
            archived.files.push(file);
            archived.entries += part.end - part.first;
        }
    }
}

/// Checks that the log knows exactly the task that is meant, since erasing cannot be undone and a
/// name does not say whose task it is. Returns how many of its entries are archived.
fn find_task(reader: &Reader, task: uuid::Uuid, originator: Option<Identity>) -> Result<u64> {
    let archived = reader.archived_entries(&task)?;
    let mut is_known = archived > 0;
    let mut originators = BTreeSet::new();
    for row in reader.query(&Filter { task: Some(task), originator, ..Filter::default() }) {
        let row = row?;
        is_known = true;
        // A refused envelope only claims its originator.
        if row.direction == Direction::Out || row.verdict == Some(Code::Admitted) {
            originators.extend(row.originator);
        }
    }
    if !is_known {
        let whose = originator.map(|originator| format!(" of {originator}")).unwrap_or_default();
        return Err(Error::Invalid(format!(
            "this log has no task {task}{whose}, so nothing was erased; check the name and the node"
        )));
    }
    if originators.len() > 1 {
        let all: Vec<_> = originators.iter().map(ToString::to_string).collect();
        return Err(Error::Invalid(format!(
            "several have a task of that name, so name its originator: {}",
            all.join(", ")
        )));
    }
    Ok(archived)
}

/// The approval requests that `call` saved, each with its time. They hold their calls' arguments.
pub(super) fn saved_approval_requests(directory: &Directory) -> Result<Vec<(PathBuf, Time)>> {
    let folder = directory.approval_requests();
    let list = || {
        let mut requests = Vec::new();
        for file in folder.exists().then(|| folder.read_dir()).transpose()?.into_iter().flatten() {
            let path = file?.path();
            let modified = match path.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Ok(metadata) if !metadata.is_file() => continue,
                metadata => metadata?.modified()?,
            };
            let saved = Time(0) + modified.duration_since(UNIX_EPOCH).unwrap_or_default();
            requests.push((path, saved));
        }
        Ok(requests)
    };
    list().map_err(Error::io(format!("read {}", folder.display())))
}

fn erase_approval_requests(directory: &Directory, erasure: &Erasure) -> Result<()> {
    for (path, saved) in saved_approval_requests(directory)? {
        if erasure.before.is_some_and(|before| saved >= before) {
            continue;
        }
        // One that a crash cut short has no task, and goes by its age alone.
        let request =
            fs::read_to_string(&path).ok().and_then(|it| it.parse::<ApprovalRequest>().ok());
        let task = request.and_then(|request| request.task());
        let is_named = erasure.task.is_none_or(|uuid| task.is_some_and(|it| it.uuid == uuid))
            && erasure.originator.is_none_or(|by| task.is_some_and(|it| it.originator == by));
        if is_named {
            fs::remove_file(&path).map_err(Error::io(format!("erase {}", path.display())))?;
        }
    }
    Ok(())
}

/// Returns once the file and its name are durable.
fn write_archive(reader: &Reader, header: &ExportHeader, to: &Path) -> Result<PathBuf> {
    let log = header.head.map(|head| head.log.to_string()).unwrap_or_default();
    let path = to.join(format!("{log}-{:020}.archive", header.first));
    let failed = || Error::io(format!("write {}", path.display()));
    let file = tempfile::NamedTempFile::new_in(to).map_err(failed())?;
    reader.export(header, &mut BufWriter::new(file.as_file()))?;
    file.as_file().sync_all().map_err(failed())?;
    file.persist(&path).map_err(|error| failed()(error.error))?;
    let to = std::path::absolute(to).map_err(failed())?;
    to.ancestors().take(2).try_for_each(sync_directory).map_err(failed())?;
    Ok(path)
}
