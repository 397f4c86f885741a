//! Where an auditor reads a log.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use sealwire_log::internal::Omitted;
use sealwire_log::{ExportHeader, Filter, LogError, Reader, Storage, View};
use sealwire_proto::cbor::Wire;
use sealwire_proto::{Identity, Position, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use tokio::runtime::Handle;
use uuid::Uuid;

use super::excerpt::{Excerpt, Subject};
use super::requests::{
    Follow, LogRequest, Matches, NameTask, Prove, Query, RelatedTasks, ShowTask, Snapshot,
};
use super::{Evidence, Finding, Rows};
use crate::directory::socket;
use crate::{Aliases, Directory, Error, Node, PostgresUrl, Result};

/// How often a follower looks for new entries.
pub(super) const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// A running node keeps a head over each entry well within this time.
const HEAD_TIMEOUT: Duration = Duration::from_millis(600);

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
    pub(super) taken: Option<Time>,
    owner: OnceLock<Identity>,
    index: Index,
    /// Where a node may be running, whose index finds a task without reading the whole journal.
    directory: Option<Directory>,
    /// What its owner would be called after it, as `tools` after `tools/log` or `tools.export`.
    pub(super) label: String,
    /// Its node's names for its peers.
    pub(super) peers: Aliases,
    /// What tells its index from others' in the user's cache.
    cache_name: Option<Vec<u8>>,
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
    /// The log's own, which the caller has open.
    Open(Reader),
}

impl Index {
    fn scratch(storage: &Storage, cache_name: Option<Vec<u8>>) -> Self {
        Self::Scratch(Arc::new(View::new(storage.clone(), cache_name)))
    }
}

/// The same for each way of writing one path.
pub(crate) fn cache_name(path: &Path) -> Option<Vec<u8>> {
    Some(path.canonicalize().ok()?.into_os_string().into_encoded_bytes())
}

impl Local {
    /// A node's directory, running or not, or its `log` directory, or an export. The first query
    /// reads the whole journal, and keeps the index of a long one in the user's cache directory. Only
    /// a task's envelopes are asked of the node, if the path is its directory and it runs.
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
        let in_storage = |storage| Self::in_storage(&name, storage).at(path);
        if !path.metadata().map_err(Error::io(format!("read {name}")))?.is_dir() {
            let taken = Some(ExportHeader::read(path)?.taken);
            return Ok(Self { taken, ..in_storage(Storage::export(path.to_owned())) });
        }
        let directory = Directory::new(path);
        if directory.has_log_in_files() {
            let log = in_storage(directory.files());
            return Ok(Self { directory: Some(directory), ..log });
        }
        if !matches!(Storage::directory(path).size(), Ok(0)) {
            return Ok(in_storage(Storage::directory(path)));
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
            Ok(_) | Err(LogError::Damaged(_)) => Ok(Self {
                directory: Some(directory.clone()),
                ..Self::in_storage(name, storage).at(directory.path())
            }),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn in_storage(name: impl Into<String>, storage: Storage) -> Self {
        let name = name.into();
        Self {
            label: name.clone(),
            name,
            index: Index::scratch(&storage, None),
            storage,
            taken: None,
            owner: OnceLock::new(),
            directory: None,
            peers: Aliases::default(),
            cache_name: None,
            progress: Arc::new(|_, _| ()),
            keeper: None,
        }
    }

    /// Takes its label and its peers' names from where it lies.
    fn at(self, path: &Path) -> Self {
        let whole = std::path::absolute(path).unwrap_or(path.into());
        let is_log = whole.ends_with("log") && whole.join("journal").is_dir();
        let home = whole.parent().filter(|_| is_log).unwrap_or(&whole);
        let label = if home.is_dir() { home.file_name() } else { home.file_stem() };
        Self {
            label: label.unwrap_or_default().to_string_lossy().into(),
            // Names are a convenience, and an auditor may have no right to read the settings.
            peers: Directory::new(home).config().map(|config| config.peers).unwrap_or_default(),
            ..self.cached_as(cache_name(path))
        }
    }

    pub(super) fn cached_as(self, cache_name: Option<Vec<u8>>) -> Self {
        Self { index: Index::scratch(&self.storage, cache_name.clone()), cache_name, ..self }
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
        let directory = node.core.builder.directory.as_ref();
        Self {
            index,
            label: String::new(),
            peers: node.aliases(),
            cache_name: directory.and_then(|directory| cache_name(directory.path())),
            ..Self::in_storage(name, node.core.builder.storage.clone())
        }
    }

    /// The log of `directory`, through a reader of its own index.
    pub(crate) fn through(directory: &Directory, reader: Reader) -> Result<Self> {
        let log = Self::in_storage(directory.path().display().to_string(), directory.storage()?);
        Ok(Self { index: Index::Open(reader), ..log.at(directory.path()) })
    }

    /// Reads archived entries from those of these files that are this log's.
    pub fn with_archives(self, archives: Vec<PathBuf>) -> Self {
        if archives.is_empty() {
            return self;
        }
        let cache_name = self.cache_name.as_ref().map(|name| [name, &b"\0archives"[..]].concat());
        let storage = self.storage.clone().with_archives(archives);
        Self { storage, directory: None, ..self }.cached_as(cache_name)
    }

    /// The archives in a directory that [`Node::archive`] wrote to, for
    /// [`with_archives`](Self::with_archives).
    pub fn archives_in(directory: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let directory = directory.as_ref();
        let paths = directory.read_dir().and_then(|all| all.map(|it| Ok(it?.path())).collect());
        let mut paths: Vec<PathBuf> =
            paths.map_err(Error::io(format!("read {}", directory.display())))?;
        paths.retain(|path| path.extension().is_some_and(|it| it == "archive"));
        Ok(paths)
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
            Index::Open(reader) => Ok(reader.clone()),
        }
    }

    /// The proof that the envelope or entry at `position` is in this log. That of a sent envelope
    /// includes its receipt.
    pub fn prove(&self, position: Position, with_payload: bool) -> Result<Evidence> {
        self.ask(Prove { position, with_payload })
    }

    /// The name that this log has for a task that its node began.
    pub fn task_name(&self, task: Uuid) -> Result<Option<String>> {
        let request = NameTask(task);
        self.ask_socket(&request).map_or_else(|| self.ask(request), Ok)
    }

    fn ask<R: LogRequest>(&self, request: R) -> Result<R::Answer> {
        let log = match &self.index {
            Index::Node(node, runtime) => {
                runtime.block_on(Snapshot::of_node(node, R::NEEDS_HEAD))?
            }
            Index::Scratch(_) if R::NEEDS_HEAD => self.await_head()?,
            Index::Scratch(_) | Index::Open(_) => Snapshot::new(self.reader()?),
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
        if let Index::Node(node, _) = &self.index {
            return Some(node.identity());
        }
        // Opening a live journal reads its last file.
        let found = self.owner.get().copied().or_else(|| Some(self.storage.head().ok()??.owner))?;
        Some(*self.owner.get_or_init(|| found))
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
        let omitted = Omitted::default();
        let all_omitted = omitted.clone();
        let mut last = Omitted::default();
        let polls = std::iter::repeat_with(move || {
            omitted.add(last.get());
            std::thread::sleep(pause);
            pause = FOLLOW_INTERVAL;
            let rows = match source.ask(Follow { filter: conditions.clone(), from: Some(from) }) {
                Ok(Matches { rows, end }) => {
                    from = end;
                    rows
                }
                Err(error) => Rows::new(std::iter::once(Err(error)), Omitted::default()),
            };
            last = rows.omitted.clone();
            rows
        });
        Ok(Rows::new(polls.flatten(), all_omitted).limited(filter))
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
