//! What can go wrong with a log, each with its remedy.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealwire_proto::cbor::{Malformed, Reader, Wire};
use sealwire_proto::history::HistoryError;

pub(crate) type Result<T, E = LogError> = std::result::Result<T, E>;

/// Why a log cannot be opened, read or written. Each message has the remedy, if there is one.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message is its description")]
pub enum LogError {
    #[error("another process is writing this log; stop it, or use another directory")]
    Locked,
    #[error(
        "another node with this identity is active on this log; use that node, or stop it first"
    )]
    ActiveElsewhere,
    /// `place` has no password. A passing failure may end by itself.
    #[error("cannot use {place}: {cause}")]
    Database { place: String, cause: String, is_passing: bool },
    #[error("the PostgreSQL URL is not valid: {0}")]
    InvalidUrl(String),
    #[error(
        "this log was moved, or is being moved; use it where it is now, or run the same `log move` again"
    )]
    Moved,
    #[error("the log was not moved, because {0}")]
    NotMoved(String),
    #[error("no room left for {}; free some space, and a running node goes on by itself", path.display())]
    Full { path: PathBuf },
    #[error(
        "no file descriptor is left; raise `ulimit -n` or run fewer handlers at once, and a running node goes on by itself"
    )]
    NoDescriptors,
    /// It says what keeps the log from shrinking, and what to do.
    #[error("no room left under max_log_size, because {0}")]
    AtLimit(String),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: Arc<io::Error> },
    #[error("{0}; restore the journal from a backup")]
    Damaged(Damage),
    #[error("{} has format version {version}, which is newer than this release; upgrade Sealwire", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    /// The record's checksums hold, so it was written this way.
    #[error("entry {entry} of the log is not valid: {reason}")]
    InvalidEntry { entry: u64, reason: String },
    /// The log repairs this by itself, and reports it only if the rebuilt index fails too.
    #[error("the log's index is damaged ({0}); check the disk")]
    IndexDamaged(String),
    #[error(
        "the log's index has stopped taking writes; check that the disk has room and start again"
    )]
    IndexStalled,
    #[error("the log takes nothing more until it is reopened, because a write failed: {0}")]
    Stopped(Box<LogError>),
    #[error("the log is closed, or open for reading only")]
    Closed,
    #[error("cannot append entry {expected} to a journal of {size} entries; it has another writer")]
    Diverged { expected: u64, size: u64 },
    #[error("entry {entry} is beyond the log, which has {size} entries")]
    NoSuchEntry { entry: u64, size: u64 },
    #[error("{} is not an export of a log; make one with `sealwire log export`", .0.display())]
    NotAnExport(PathBuf),
    #[error("{} begins at entry {first}, so it is an archive; name it beside its log", path.display())]
    Partial { path: PathBuf, first: u64 },
    #[error("the log was archived while it was being copied; try again")]
    ArchivedMeanwhile,
    #[error("the log has no proof for {0}")]
    NoSuchProof(String),
    /// A lookup failed, and its own error came back through the ledger as text.
    #[error("{0}")]
    History(String),
    /// The process that has the log has said so, or cannot be reached.
    #[error("{cause}")]
    Elsewhere { cause: String, is_out_of_room: bool },
    #[error("there is no log in {}", .0.display())]
    NoLog(PathBuf),
    #[error("{} already holds a journal; choose an empty directory", .0.display())]
    AlreadyExists(PathBuf),
}

/// A place where the journal is not what was written.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Damage {
    /// The journal's file, or the place in a database.
    pub file: PathBuf,
    /// Where the part that fails its check begins.
    pub offset: u64,
    /// The entry that should be there.
    pub entry: u64,
    /// The check that fails.
    pub reason: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, offset, entry, reason } = self;
        write!(f, "{} is damaged at offset {offset}, entry {entry}: {reason}", file.display())
    }
}

impl LogError {
    /// Whether the database could not be reached, so that trying again may help.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Database { is_passing: true, .. })
    }

    /// Whether disk or descriptors ran out. The log has then lost nothing and stays open, and the
    /// same change can be tried again.
    pub fn is_out_of_room(&self) -> bool {
        matches!(self, Self::Full { .. } | Self::NoDescriptors | Self::AtLimit(_))
            || matches!(self, Self::Elsewhere { is_out_of_room: true, .. })
    }

    /// For a member that gets no answer from the process that has the log.
    pub fn elsewhere(cause: impl Into<String>) -> Self {
        Self::Elsewhere { cause: cause.into(), is_out_of_room: false }
    }

    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::Full { path: path.into() }
            }
            _ if sealwire_os::spares::is_exhaustion(&cause) => Self::NoDescriptors,
            _ => Self::Io { path: path.into(), cause: Arc::new(cause) },
        }
    }

    /// Fails if `start` begins with the line `sealwire KIND N`, and N is above `newest`.
    pub(crate) fn check_version(path: &Path, kind: &str, newest: u32, start: &[u8]) -> Result<()> {
        let line = start.split(|&byte| byte == b'\n').next().and_then(|it| str::from_utf8(it).ok());
        match line.and_then(|line| line.strip_prefix(&format!("sealwire {kind} "))?.parse().ok()) {
            Some(version) if version > newest => {
                Err(Self::NewerFormat { path: path.into(), version })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn damaged(file: &Path, offset: u64, entry: u64, reason: &str) -> Self {
        Self::Damaged(Damage { file: file.into(), offset, entry, reason: reason.into() })
    }

    pub(crate) fn invalid(entry: u64, reason: impl fmt::Display) -> Self {
        Self::InvalidEntry { entry, reason: reason.to_string() }
    }
}

/// For a member, which learns only its words and whether room was lacking.
impl Wire for LogError {
    fn put(&self, out: &mut Vec<u8>) {
        (self.to_string(), self.is_out_of_room()).put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.read().map(|(cause, is_out_of_room)| Self::Elsewhere { cause, is_out_of_room })
    }
}

impl From<LogError> for HistoryError {
    fn from(error: LogError) -> Self {
        Self(error.to_string())
    }
}

impl From<HistoryError> for LogError {
    fn from(error: HistoryError) -> Self {
        Self::History(error.0)
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| LogError::io(path, cause))
    }
}
