//! Where an auditor reads a log.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sealwire_log::{ExportHeader, Filter, LogError, Reader, Row, Storage, View};
use sealwire_proto::cbor::Wire;
use sealwire_proto::{Identity, Position, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use tokio::runtime::Handle;
use uuid::Uuid;

use super::excerpt::{Excerpt, Subject};
use super::requests::{
    Follow, LogRequest, Matches, Prove, Query, RelatedTasks, ShowTask, Snapshot,
};
use super::{Evidence, Finding};
use crate::directory::socket;
use crate::{Directory, Error, Node, PostgresUrl, Result};

/// How often a follower looks for new entries.
pub(super) const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// A running node keeps a head over each entry well within this time.
const HEAD_TIMEOUT: Duration = Duration::from_millis(600);

/// Oldest first. Taking the next one blocks.
pub type Rows = Box<dyn Iterator<Item = Result<Row>> + Send>;

/// Is told how much of some long work is done, and its total.
pub type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// One node's log. Each method blocks, and sees what is there when it is called. It is not
/// meant to be implemented outside this crate.
pub trait Source: SourceExt + Send + Sync {
    /// What to call it in a report.
    fn name(&self) -> String;

    /// Whose log it says that it is.
    fn owner(&self) -> Option<Identity>;

    /// How many entries it has.
    fn size(&self) -> Result<u64>;

    /// The envelopes that meet `filter`, oldest first.
    fn rows(&self, filter: &Filter) -> Result<Rows>;

    /// Like [`rows`](Self::rows), and then each envelope as it comes to meet `filter`, without end.
    fn follow(&self, filter: &Filter) -> Result<Rows>;
}

/// What verifying, tracing and the command ask of a [`Source`].
pub trait SourceExt {
    /// One task's envelopes, with the proof that they are in this log.
    fn excerpt(&self, task: &Subject, with_payloads: bool) -> Result<Excerpt>;

    /// The tasks that caused an envelope of this one here, or that one of its requests caused.
    fn related_tasks(&self, _task: &Subject) -> Result<Vec<Uuid>> {
        Ok(Vec::new())
    }

    /// All its entries, for verifying or exporting.
    fn whole(&self, with_payloads: bool) -> Result<Whole>;

    /// What was found wrong while it was being copied, and cannot be seen in the copy.
    fn findings(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Itself, if it is on this machine, where reading adds nothing to it.
    fn as_local(&self) -> Option<&Local> {
        None
    }
}

/// A whole log that can be read.
pub struct Whole {
    /// Where its entries are.
    pub storage: Storage,
    /// When it was copied, if that was before this call.
    pub taken: Option<Time>,
}

/// A log on this machine, which reading never changes.
#[derive(Clone)]
pub struct Local {
    name: String,
    storage: Storage,
    taken: Option<Time>,
    index: Index,
    /// Where a node may be running, whose index finds a task without reading the whole journal.
    directory: Option<Directory>,
    progress: Progress,
    keeper: Option<Arc<dyn Keeper>>,
}

/// What a collector knows of a copy that it keeps.
pub(super) trait Keeper: Send + Sync {
    /// When it was last brought up to date, by its node's clock.
    fn taken(&self) -> Result<Time>;

    /// False spares indexing the copy.
    fn has(&self, task: &Subject) -> Result<bool>;

    fn findings(&self) -> Result<Vec<Finding>>;
}

#[derive(Clone)]
enum Index {
    Scratch(Arc<View>),
    Node(Node, Handle),
}

impl Local {
    /// A node's directory, running or not, or its `log` directory, or an export. The first query
    /// reads the whole journal, to index it in the temporary directory. Only a task's envelopes are
    /// asked of the node, if the path is its directory and it runs.
    ///
    /// A directory may have its log in the database that its `sealwire.toml` names. Since another
    /// may have written that, it is not sent `PGPASSWORD`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, None)
    }

    /// Like [`open`](Self::open). The log of a directory that holds none is looked for in `database`.
    pub fn open_with(path: impl AsRef<Path>, database: Option<&PostgresUrl>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.display().to_string();
        if !path.metadata().map_err(Error::io(format!("read {name}")))?.is_dir() {
            let taken = Some(ExportHeader::read(path)?.taken);
            return Ok(Self { taken, ..Self::in_storage(name, Storage::export(path.to_owned())) });
        }
        let directory = Directory::new(path);
        if directory.has_log_in_files() {
            let log = Self::in_storage(name, directory.files());
            return Ok(Self { directory: Some(directory), ..log });
        }
        if !matches!(Storage::directory(path).size(), Ok(0)) {
            return Ok(Self::in_storage(name, Storage::directory(path)));
        }
        let url = database.cloned().or(directory.postgres()?.map(PostgresUrl::foreign));
        match url {
            Some(url) => Self::in_directory(&directory.with_postgres(url)),
            None => Self::in_directory(&directory),
        }
    }

    /// The log of one's own directory, wherever its settings put it.
    pub fn in_directory(directory: &Directory) -> Result<Self> {
        let name = directory.path().display().to_string();
        let storage = directory.storage()?;
        match storage.size() {
            Ok(0) => Err(LogError::NoLog(directory.path().into()).into()),
            // Damage is for the audit to report.
            Ok(_) | Err(LogError::Damaged(_)) => {
                Ok(Self { directory: Some(directory.clone()), ..Self::in_storage(name, storage) })
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn in_storage(name: impl Into<String>, storage: Storage) -> Self {
        let index = Index::Scratch(Arc::new(View::new(storage.clone())));
        let progress = Arc::new(|_, _| ());
        Self {
            name: name.into(),
            storage,
            taken: None,
            index,
            directory: None,
            progress,
            keeper: None,
        }
    }

    #[cfg(feature = "postgres")]
    pub(super) fn kept_by(self, keeper: impl Keeper + 'static) -> Self {
        Self { keeper: Some(Arc::new(keeper)), ..self }
    }

    fn may_have(&self, task: &Subject) -> Result<bool> {
        self.keeper.as_ref().map_or(Ok(true), |it| it.taken().and_then(|_| it.has(task)))
    }

    /// The log of a node in this process, through that node's own index. Call it within a runtime.
    pub fn of(node: &Node) -> Self {
        let name = crate::model::text::short(&node.identity());
        let index = Index::Node(node.borrowed(), Handle::current());
        Self { index, ..Self::in_storage(name, node.core.builder.storage.clone()) }
    }

    /// Reads archived entries from those of these files that are this log's.
    pub fn with_archives(self, archives: Vec<PathBuf>) -> Self {
        let directory = self.directory.filter(|_| archives.is_empty());
        let Self { storage, index, .. } =
            Self::in_storage("", self.storage.with_archives(archives));
        Self { storage, index, directory, ..self }
    }

    /// Reports on indexing.
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// In the form that [`verify`](super::verify) and [`trace`](super::trace) take.
    pub fn shared(self) -> Arc<dyn Source> {
        Arc::new(self)
    }

    /// For all else that can be asked of a log, up to date as of this call.
    pub fn reader(&self) -> Result<Reader> {
        match &self.index {
            Index::Scratch(view) => Ok(view.reader(&*self.progress)?),
            Index::Node(node, runtime) => runtime.block_on(node.reader()),
        }
    }

    /// The proof that the envelope or entry at `position` is in this log. That of a sent envelope
    /// includes its receipt.
    pub fn prove(&self, position: Position, with_payload: bool) -> Result<Evidence> {
        self.ask(Prove { position, with_payload })
    }

    fn ask<R: LogRequest>(&self, request: R) -> Result<R::Answer> {
        let log = match &self.index {
            Index::Node(node, runtime) => {
                runtime.block_on(Snapshot::of_node(node, R::NEEDS_HEAD))?
            }
            Index::Scratch(_) if R::NEEDS_HEAD => self.await_head()?,
            Index::Scratch(_) => Snapshot::new(self.reader()?),
        };
        request.answer(&log)
    }

    /// The answer on the control socket, if a node runs in the directory.
    fn ask_socket<R: LogRequest + Serialize + Sync, T: DeserializeOwned + Send>(
        &self,
        request: &R,
    ) -> Option<T> {
        socket::ask_running(self.directory.as_ref()?, R::NAME, request)
    }

    /// The log as it is now, under a head unless its node crashed before signing that.
    fn await_head(&self) -> Result<Snapshot> {
        let mut log = Snapshot::new(self.reader()?);
        // A copy gets no later head.
        let timeout = if self.taken.is_some() { Duration::ZERO } else { HEAD_TIMEOUT };
        let start = Instant::now();
        while log.reader.head().is_some() && !log.is_signed() && start.elapsed() < timeout {
            std::thread::sleep(FOLLOW_INTERVAL / 2);
            log.reader = self.reader()?;
        }
        Ok(log)
    }
}

impl Source for Local {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn owner(&self) -> Option<Identity> {
        Some(self.storage.head().ok()??.owner)
    }

    fn size(&self) -> Result<u64> {
        Ok(self.storage.size()?)
    }

    fn rows(&self, filter: &Filter) -> Result<Rows> {
        Ok(self.ask(Query::new(filter.clone()))?.rows)
    }

    fn follow(&self, filter: &Filter) -> Result<Rows> {
        let source = self.clone();
        let conditions = filter.clone();
        let mut from = 0;
        let mut pause = Duration::ZERO;
        let polls = std::iter::repeat_with(move || -> Rows {
            std::thread::sleep(pause);
            pause = FOLLOW_INTERVAL;
            match source.ask(Follow { filter: conditions.clone(), from: Some(from) }) {
                Ok(Matches { rows, end }) => {
                    from = end;
                    rows
                }
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        Ok(limited(polls.flatten(), filter))
    }
}

impl SourceExt for Local {
    fn excerpt(&self, task: &Subject, with_payloads: bool) -> Result<Excerpt> {
        if !self.may_have(task)?
            && let Some(head) = self.storage.head()?
        {
            return Ok(Excerpt::empty(head));
        }
        let request = ShowTask { task: *task, with_payloads };
        let answer: Option<ByteBuf> = self.ask_socket(&request);
        let answer = answer.and_then(|bytes| Excerpt::decode(&bytes.into_vec().into()).ok());
        if let Some(excerpt) = answer.filter(|it| Some(it.proofs.head.owner) == self.owner()) {
            return Ok(excerpt);
        }
        self.ask(request)
    }

    fn related_tasks(&self, task: &Subject) -> Result<Vec<Uuid>> {
        if !self.may_have(task)? {
            return Ok(Vec::new());
        }
        let request = RelatedTasks(*task);
        self.ask_socket(&request).map_or_else(|| self.ask(request), Ok)
    }

    fn whole(&self, _with_payloads: bool) -> Result<Whole> {
        if let Index::Node(node, runtime) = &self.index {
            runtime.block_on(node.head())?;
        }
        let taken = self.keeper.as_ref().map(|keeper| keeper.taken()).transpose()?;
        Ok(Whole { storage: self.storage.clone(), taken: taken.or(self.taken) })
    }

    fn findings(&self) -> Result<Vec<Finding>> {
        self.keeper.as_ref().map_or(Ok(Vec::new()), |keeper| keeper.findings())
    }

    fn as_local(&self) -> Option<&Local> {
        Some(self)
    }
}

pub(super) fn limited(
    rows: impl Iterator<Item = Result<Row>> + Send + 'static,
    by: &Filter,
) -> Rows {
    Box::new(rows.take(by.limit.map_or(usize::MAX, |limit| limit as usize)))
}
