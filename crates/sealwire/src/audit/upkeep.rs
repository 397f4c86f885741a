//! Erasing payloads, archiving old entries, and the retention that erases by itself.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use sealwire_log::{Direction, Erasure, ExportHeader, Filter, Log, Reader};
use sealwire_proto::record::Event;
use sealwire_proto::{Code, Time};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::runtime::blocking;
use crate::writer::command::Command;
use crate::{ApprovalRequest, Error, Node, Result, hours, minutes, seconds};

/// What an erasure did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Erased {
    /// How many are gone.
    pub payloads: u64,
    /// Payloads that stay for now: those of open requests and of bursts that have no receipt yet.
    pub in_use: u64,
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
    /// keep their copies. If several originators have a task of the name, it must say whose.
    pub async fn erase(&self, erasure: Erasure) -> Result<Erased> {
        if erasure.task.is_none() && erasure.before.is_none() {
            return Err(Error::Invalid("name the task, or the time before which to erase".into()));
        }
        let _turn = self.core.upkeep.lock().await;
        let reader = self.reader().await?;
        if let (Some(task), None) = (erasure.task, erasure.originator) {
            let reader = reader.clone();
            blocking(move || check_one_originator(&reader, task)).await?;
        }
        let (mut retained, mut erased) = (reader.first_retained()?, Erased::default());
        let mut from = Some(retained);
        while let Some(first) = from {
            let (reader, named) = (reader.clone(), erasure.clone());
            let chosen = blocking(move || Ok(reader.choose(&named, first)?)).await?;
            let end = chosen.end;
            from = chosen.next;
            let (count, in_use) = self.queue().ask(|writer| Ok(writer.erase(chosen))).await?;
            erased.payloads += count;
            erased.in_use += in_use.len() as u64;
            if retained == first {
                retained = in_use.first().map_or(end, |first| first.entry().min(end));
            }
        }
        if erasure.task.is_none() && erasure.originator.is_none() && erased.payloads > 0 {
            let retained = Event::Retained { from: retained };
            self.queue().ask(|writer| Ok(writer.record(retained))).await?;
        }
        if let Some(directory) = self.core.builder.directory.clone() {
            let folder = directory.approval_requests();
            let failed = Error::io(format!("erase in {}", folder.display()));
            blocking(move || erase_approval_requests(&folder, &erasure).map_err(failed)).await?;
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
        DirBuilder::new().recursive(true).mode(0o700).create(&to).map_err(make)?;
        let mut archived = Archived::default();
        loop {
            let (head, reader, to) =
                (self.head().await?, self.reader().await?, to.as_ref().to_owned());
            let needed = self.queue().ask(|writer| Ok(Log::first_needed(writer.ledger()))).await?;
            let now = self.issuer().now();
            let copied = blocking(move || {
                let next = reader.next_to_archive(before, now)?;
                let Some((part, digest)) =
                    next.filter(|(part, _)| part.end <= needed.min(head.size))
                else {
                    return Ok(None);
                };
                let (first, end, head) = (part.first, part.end, Some(head));
                let header = ExportHeader { head, taken: now, first, end, has_payloads: true };
                Ok(Some((part, digest, write_archive(&reader, &header, &to)?)))
            });
            let Some((part, digest, file)) = copied.await? else { return Ok(archived) };
            // A crash before this commit leaves only a copy, which the next archiving replaces.
            let (answer, is_archived) = oneshot::channel();
            self.queue().push(Command::run(move |writer| {
                Ok(writer.after_commit(move |writer| {
                    let is_free = writer.archive(part, digest);
                    Ok(writer.after_commit(move |_| Ok(_ = answer.send(is_free))))
                }))
            }));
            if !is_archived.await.map_err(|_| self.queue().why_stopped())? {
                let remove = Error::io(format!("remove {}", file.display()));
                return fs::remove_file(&file).map(|()| archived).map_err(remove);
            }
            archived.files.push(file);
            archived.entries += part.end - part.first;
        }
    }
}

/// Erasing cannot be undone, and a name does not say whose task it is. A refused envelope only claims
/// its originator.
fn check_one_originator(reader: &Reader, task: uuid::Uuid) -> Result<()> {
    let mut originators = BTreeSet::new();
    for row in reader.query(&Filter { task: Some(task), ..Filter::default() }) {
        let row = row?;
        if row.direction == Direction::Out || row.verdict == Some(Code::Admitted) {
            originators.extend(row.originator);
        }
    }
    if originators.len() < 2 {
        return Ok(());
    }
    let all: Vec<_> = originators.iter().map(ToString::to_string).collect();
    Err(Error::Invalid(format!(
        "several have a task of that name, so name its originator: {}",
        all.join(", ")
    )))
}

/// Those that `call` saved hold their calls' arguments.
fn erase_approval_requests(folder: &Path, erasure: &Erasure) -> io::Result<()> {
    for file in folder.exists().then(|| folder.read_dir()).transpose()?.into_iter().flatten() {
        let path = file?.path();
        let saved = path.metadata()?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let request =
            fs::read_to_string(&path).ok().and_then(|it| it.parse::<ApprovalRequest>().ok());
        let is_named = request.and_then(|it| it.grant().terms().task).is_some_and(|task| {
            erasure.task.is_none_or(|uuid| uuid == task.uuid)
                && erasure.originator.is_none_or(|originator| originator == task.originator)
        });
        if is_named && erasure.before.is_none_or(|before| Time(0) + saved < before) {
            fs::remove_file(path)?;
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
    to.ancestors().take(2).try_for_each(|it| File::open(it)?.sync_all()).map_err(failed())?;
    Ok(path)
}

/// Erases payloads as they reach the age that the settings give, for as long as the node runs. It
/// sleeps until the oldest is due, and a little longer, since each erasure rewrites a file.
pub(crate) async fn retain(node: Node) {
    while node.queue().is_open() {
        let age = node.file().await.retention;
        let due = match age {
            Some(age) => erase_older(&node, age).await,
            None => Ok(Time::NEVER),
        };
        let due = due.unwrap_or_else(|error| {
            if node.queue().is_open() {
                tracing::warn!(%error, "old payloads could not be erased");
            }
            node.issuer().now() + minutes(1)
        });
        // The alarm is dropped when the settings change, and when the log closes or fails.
        match node.queue().ask(move |writer| Ok(writer.set_alarm(due))).await {
            Ok(_) if node.file().await.retention != age => {}
            Ok(alarm) => drop(alarm.await),
            Err(_) => tokio::time::sleep(seconds(1)).await,
        }
    }
}

/// Says when to come again.
async fn erase_older(node: &Node, age: Duration) -> Result<Time> {
    let now = node.issuer().now();
    node.erase(Erasure { before: Some(now - age), ..Erasure::default() }).await?;
    let reader = node.reader().await?;
    let oldest = blocking(move || Ok(reader.oldest_payload(reader.first_retained()?)?)).await?;
    Ok((oldest.unwrap_or(now) + age).max(now) + (age / 20).clamp(seconds(1), hours(1)))
}
