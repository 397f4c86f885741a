//! Erasing payloads, and archiving old entries.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use sealwire_log::internal::{Archiving, ReaderExt, TaskNames};
use sealwire_log::{Direction, Erasure, Filter, RETENTION_SCAN_ENTRIES, Reader, Remnant, Remnants};
use sealwire_os::lock::Lock;
use sealwire_proto::record::Part;
use sealwire_proto::{Code, Identity, Time};
use serde::{Deserialize, Serialize};

use crate::directory::archives::{Archive, Archives, make_archive_directory};
use crate::directory::lock::{ARCHIVING, try_lock};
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
    /// Erases payloads, tasks' names and tracebacks from this node's log. Headers, verdicts and all proofs stay,
    /// and an erased request's idempotency key answers `erased`. Backups, exports, archives and peers
    /// keep their copies. It fails for a task that the log does not know. If several originators have
    /// a task of the name, it must say whose.
    pub async fn erase(&self, erasure: Erasure) -> Result<Erased> {
        if erasure.task.is_none() && erasure.before.is_none() {
            return Err(Error::Invalid("name the task, or the time before which to erase".into()));
        }
        let _turn = self.core.upkeep.lock().await;
        if erasure.task.is_some() {
            // Its name may be waiting beside a grant.
            self.log_issued_or_warn().await;
        }
        let reader = self.reader().await?;
        let mut left = Remnants::default();
        let mut start = reader.first_retained()?;
        if let Some(task) = erasure.task {
            // Headers are left also where retention has taken the payloads.
            start = reader.first_kept();
            let reader = reader.clone();
            let originator = erasure.originator;
            let own = self.core.builder.overlay(self.file().await)?.archive_to;
            let archives = self.archives(own).await?;
            let archived = blocking(move || {
                let early_end = archives.map_or(0, |archives| archives.early_end());
                find_task(&reader, task, originator, early_end)
            });
            left.add_archived(archived.await?);
        }
        let mut retained = start;
        let mut erased = Erased::default();
        let mut has_erased_notes = false;
        let mut from = Some(start);
        while let Some(first) = from {
            let reader = reader.clone();
            let named = erasure.clone();
            let mut chosen = blocking(move || Ok(reader.choose(&named, first)?)).await?;
            let end = chosen.end;
            from = chosen.next;
            left.append(&mut chosen.left);
            has_erased_notes |= !chosen.notes.is_empty();
            let envelopes = chosen.envelopes.into_iter().collect();
            let erase = Command::Erase { envelopes, notes: chosen.notes.into_iter().collect() };
            let (count, in_use): (u64, Vec<Position>) = self.queue().command(erase).await?;
            erased.payloads += count;
            erased.in_use += in_use.len() as u64;
            if retained == first {
                retained = in_use.first().map_or(end, |first| first.entry().min(end));
            }
        }
        erased.left = left.into_list();
        let has_advanced =
            erased.payloads > 0 || has_erased_notes || retained - start > RETENTION_SCAN_ENTRIES;
        if erasure.task.is_none() && erasure.originator.is_none() && has_advanced {
            self.queue().command::<()>(Command::Retain(retained)).await?;
        }
        if let Some(directory) = self.core.builder.directory.clone() {
            blocking(move || erase_approval_requests(&directory, &erasure)).await?;
        }
        Ok(erased)
    }

    /// Moves each old journal file to the directory `to`, as an export with its payloads, if all in it
    /// was logged before `before`, has ended and is past its deadline. On a disk that is nearly full
    /// it does not wait for deadlines. The log keeps the entries' hashes, lanes, keys and counts, so
    /// its proofs hold and nothing archived is admitted again.
    pub async fn archive(&self, to: impl AsRef<Path>, before: Time) -> Result<Archived> {
        let _turn = self.core.upkeep.lock().await;
        // Also with nothing to move, so that `--archives` can always name it.
        make_archive_directory(to.as_ref(), self.core.builder.directory.as_ref())?;
        let is_urgent = self.status().await?.disk.is_some_and(|disk| disk.is_low);
        let mut archived = Archived::default();
        loop {
            let expired_by = if is_urgent { Time::NEVER } else { self.issuer().now() };
            let oldest = self.archive_oldest(Some(to.as_ref().into()), before, expired_by);
            let Some((part, file)) = oldest.await? else { return Ok(archived) };
            archived.files.extend(file);
            archived.entries += part.end - part.first;
        }
    }

    /// Leaves only summaries of the oldest part, if all in it has ended, was logged before `before`
    /// and has its deadline by `expired_by`. With a directory `to`, it also gives the file there.
    /// The caller holds the lock on upkeep.
    pub(super) async fn archive_oldest(
        &self,
        to: Option<PathBuf>,
        before: Time,
        expired_by: Time,
    ) -> Result<Option<(Part, Option<PathBuf>)>> {
        let _turn = self.archiving_turn().await;
        let reader = self.reader().await?;
        let needed: u64 = self.queue().query(Query::FirstNeeded).await?;
        let Some(&part) = reader.kept_parts().first().filter(|part| part.end <= needed) else {
            return Ok(None);
        };
        let archives = self.archives(to).await?;
        let copied = blocking(move || {
            let plan = reader.plan_archiving(part, before)?;
            let Some(plan) = plan.filter(|plan| plan.expires <= expired_by) else {
                return Ok(None);
            };
            Ok(Some((plan, archives.map(|archives| archives.write(part)).transpose()?)))
        });
        let Some((plan, archive)) = copied.await? else { return Ok(None) };
        // A crash before this commit leaves only a copy, which the next archiving replaces.
        let logged = async {
            self.keep_outflows(part).await?;
            let Archiving { digest, summary_bytes, .. } = plan;
            self.queue().command(Command::Archive { part, digest, summary_bytes }).await
        };
        let refused = match logged.await {
            Ok(true) => return Ok(Some((part, archive.map(|archive| archive.path)))),
            // A replica elsewhere has archived it, perhaps to this very file.
            Ok(false) if self.has_archived(part).await => return Ok(None),
            Ok(false) => Ok(None),
            Err(Error::Log(error)) if error.is_out_of_room() && !self.has_archived(part).await => {
                Err(error.into())
            }
            // It may have been logged, and the file is then the only copy.
            Err(error) => return Err(error),
        };
        archive.map_or(Ok(()), Archive::discard)?;
        refused
    }

    /// Two members would write the same file. A disk that is too full for the lock's own file must
    /// still be freed.
    async fn archiving_turn(&self) -> Option<Lock> {
        let directory = self.core.builder.directory.as_ref()?;
        loop {
            match try_lock(directory, ARCHIVING).ok()? {
                Some(lock) => return Some(lock),
                None => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
        }
    }

    /// True also if the log cannot say.
    async fn has_archived(&self, part: Part) -> bool {
        self.reader().await.map_or(true, |reader| reader.first_kept() > part.first)
    }

    /// For the parts that are whole now.
    pub(super) async fn archives(&self, directory: Option<PathBuf>) -> Result<Option<Archives>> {
        let Some(directory) = directory else { return Ok(None) };
        let head = self.head().await?;
        let reader = self.reader().await?;
        Ok(Some(Archives { directory, reader, head, now: self.issuer().now() }))
    }
}

/// Checks that the log knows exactly the task that is meant, since erasing cannot be undone and a
/// name does not say whose task it is. Returns how many of its entries are archived.
fn find_task(
    reader: &Reader,
    task: uuid::Uuid,
    originator: Option<Identity>,
    early_end: u64,
) -> Result<u64> {
    let archived = reader.task_entries_before(&task, reader.first_kept().max(early_end))?;
    // A log has the names of its own tasks only.
    let is_own = originator.is_none_or(|it| reader.head().is_some_and(|head| head.owner == it));
    let mut is_known =
        archived > 0 || (is_own && TaskNames::new(reader.clone()).get(task)?.is_some());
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
