//! The kinds of error, and an error that is known only by its kind and its words.

use sealwire_proto::{Code, StopCause};
use serde::{Deserialize, Serialize};

use super::Error;

/// An [`Error`] without its details. The command's exit statuses, Python's exceptions and the
/// gateway's answers all follow from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// Final. Nothing ran.
    Refused,
    /// The handler ran, and answered with a failure.
    Failed,
    /// A cancel, a revocation or the deadline stopped the request.
    Cancelled,
    /// The receiver stopped while the handler ran.
    Interrupted,
    /// The request never left, and never will.
    Undelivered,
    /// The request may have run.
    Unknown,
    /// A revocation has yet to reach a peer that must have it.
    RevocationPending,
    /// All have answered a revocation, and some refused it.
    RevocationRefused,
    /// A grant could not be issued.
    Issue,
    /// A payload could not be written or read.
    Value,
    /// An argument or a setting is wrong.
    Invalid,
    /// The node's log failed.
    Log,
    /// The node was shut down.
    Stopped,
    /// A file or a socket failed.
    Io,
}

/// An [`Error`] in a form that can pass between processes.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// Its [`Error::kind`].
    pub kind: ErrorKind,
    /// What it said.
    pub message: String,
    /// The verdict's code, for a refusal.
    pub code: Option<Code>,
    /// The text of the approval request, for `approval_required`.
    pub approval_request: Option<String>,
    /// Why the request was cancelled.
    pub stopped_by: Option<StopCause>,
    /// Whether a request that failed or was cancelled had no effect.
    pub safe_to_retry: bool,
}

impl Failure {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            code: None,
            approval_request: None,
            stopped_by: None,
            safe_to_retry: false,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let approval_request = match error {
            Error::Reported(failure) => return failure,
            Error::Refused(ref refusal) => refusal.approval_request().map(ToString::to_string),
            _ => None,
        };
        Self {
            code: error.code(),
            approval_request,
            safe_to_retry: matches!(&error, Error::Failed(failure) if failure.is_safe_to_retry()),
            ..Self::new(error.kind(), error.to_string())
        }
    }
}
