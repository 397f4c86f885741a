//! What can go wrong, sorted by whether anything ran and whose turn it is.

mod handler;
mod kind;

use std::fmt;

use sealwire_log::LogError;
use sealwire_proto::grant::IssueError;
use sealwire_proto::value::ValueError;
use sealwire_proto::{Code, ParseError};

pub(crate) use handler::Unconfined;
pub use handler::{HandlerError, with_traceback};
pub use kind::{ErrorKind, Failure};

use crate::model::text::printable;
use crate::{CallHandle, Refusal, Revocation};

/// Fails with Sealwire's [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was not done. For a request, the variant tells whether its handler may have run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Final. Nothing ran.
    #[error(transparent)]
    Refused(Box<Refusal>),
    /// The handler ran, and this is its answer.
    #[error("the handler failed: {0}")]
    Failed(HandlerError),
    /// A cancel, a revocation or the deadline stopped the request. [`CallHandle::ending`] and its row
    /// in the log say which.
    #[error("cancelled: a cancel, a revocation or the deadline stopped the request")]
    Cancelled,
    /// The receiver stopped while the handler ran. It may have had its effects, or some of them.
    #[error("interrupted: the receiver stopped while its handler ran, so it may have had effects")]
    Interrupted,
    /// It never left, and never will.
    #[error("not delivered to {peer}: {reason}")]
    Undelivered {
        /// Its alias, or the end of its identity.
        peer: String,
        /// The last thing that went wrong in reaching it.
        reason: String,
    },
    /// It may have run. Ask again with the handle.
    #[error("outcome unknown: {reason}")]
    Unknown {
        /// Waits for the outcome again, or cancels the request.
        call: CallHandle,
        /// Why no answer is here.
        reason: String,
    },
    /// A revocation binds this node, but not all who must have it do. The telling goes on.
    #[error("{reason}")]
    RevocationIncomplete {
        /// How far it has got.
        revocation: Box<Revocation>,
        /// Who lacks it, and what to do.
        reason: String,
    },
    /// A grant could not be issued.
    #[error("cannot issue the grant: {}", printable(&.0.to_string()))]
    Issue(IssueError),
    /// A payload could not be written, or read as the type that was asked for.
    #[error(transparent)]
    Value(#[from] ValueError),
    /// An argument or a setting is wrong. The text says how.
    #[error("{0}")]
    Invalid(String),
    /// This node's log failed. A request that was on its way may still be delivered, so repeat it
    /// only with its idempotency key. The node keeps trying to open its log again.
    #[error(transparent)]
    Log(#[from] LogError),
    /// This node was shut down. A request that it had logged is sent at its next start.
    #[error("this node has stopped")]
    Stopped,
    /// An error that is known only by its kind and its words, such as one from the process that
    /// runs a directory's node. [`kind`](Self::kind) tells whether a handler may have run.
    #[error(transparent)]
    Reported(#[from] Failure),
    /// A file or a socket of this node's failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was tried, with its path or address.
        action: String,
        /// The system's own error.
        cause: std::io::Error,
    },
}

impl Error {
    /// Its kind, which is the same in whichever process it arose.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Refused(_) => ErrorKind::Refused,
            Self::Failed(_) => ErrorKind::Failed,
            Self::Cancelled => ErrorKind::Cancelled,
            Self::Interrupted => ErrorKind::Interrupted,
            Self::Undelivered { .. } => ErrorKind::Undelivered,
            Self::Unknown { .. } => ErrorKind::Unknown,
            Self::RevocationIncomplete { revocation, .. } if revocation.pending.is_empty() => {
                ErrorKind::RevocationRefused
            }
            Self::RevocationIncomplete { .. } => ErrorKind::RevocationPending,
            Self::Issue(_) => ErrorKind::Issue,
            Self::Value(_) => ErrorKind::Value,
            Self::Invalid(_) => ErrorKind::Invalid,
            Self::Log(_) => ErrorKind::Log,
            Self::Stopped => ErrorKind::Stopped,
            Self::Reported(failure) => failure.kind,
            Self::Io { .. } => ErrorKind::Io,
        }
    }

    /// The verdict's code, if this is a refusal.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(refusal) => Some(refusal.code()),
            Self::Reported(failure) => failure.code,
            _ => None,
        }
    }

    pub(crate) fn io(action: impl fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { action: action.to_string(), cause }
    }
}

/// Whether a handler that lets `error` out tells its caller nothing of this node's own.
pub fn concerns_caller(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => refusal.is_delegated,
        Error::Failed(failure) => failure.is_delegated,
        _ => false,
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self::Invalid(error.0)
    }
}

/// Not as a source, which reporters would print again, with whatever a parent grant has in it.
impl From<IssueError> for Error {
    fn from(error: IssueError) -> Self {
        Self::Issue(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}
