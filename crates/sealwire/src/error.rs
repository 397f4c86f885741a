//! What can go wrong, sorted by whether anything ran and whose turn it is.

use std::fmt;

use sealwire_log::LogError;
use sealwire_proto::grant::IssueError;
use sealwire_proto::value::ValueError;
use sealwire_proto::{Code, ParseError, Payload};

use crate::text::printable;
use crate::{CallHandle, Refusal};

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
    /// A cancel, a revocation or the deadline stopped the request.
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
    /// What another process's node answered to a command.
    #[doc(hidden)]
    #[error(transparent)]
    Command(#[from] crate::control::Failure),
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
    /// The verdict's code, if this is a refusal.
    pub fn code(&self) -> Option<Code> {
        if let Self::Refused(refusal) = self { Some(refusal.code()) } else { None }
    }

    pub(crate) fn io(action: impl fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { action: action.to_string(), cause }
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

/// A handler's failure, which its caller sees. Any error converts into one with `?`.
#[derive(Clone, Debug)]
pub struct HandlerError {
    pub(crate) payload: Payload,
    pub(crate) safe_to_retry: bool,
}

impl HandlerError {
    /// The caller sees `message`, and both logs keep it, so keep secrets out.
    pub fn new(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self::with_payload(Payload::value(&message).unwrap_or(Payload::null()))
    }

    /// A failure that carries data in place of a message.
    pub fn with_payload(payload: Payload) -> Self {
        Self { payload, safe_to_retry: false }
    }

    /// Promises that the handler had no effect, so that its idempotency key may be used again.
    pub fn safe_to_retry(self) -> Self {
        Self { safe_to_retry: true, ..self }
    }

    /// Whether the handler promised that it had no effect.
    pub fn is_safe_to_retry(&self) -> bool {
        self.safe_to_retry
    }

    /// The message as a text value, or the data that the handler gave.
    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// The handler's own words. [`Display`](fmt::Display) makes them safe to print.
    pub fn message(&self) -> String {
        match (self.payload.decode::<String>(), self.payload.view().as_value()) {
            (Some(Ok(message)), _) => message,
            (_, Some(value)) => value.to_string(),
            _ => String::from_utf8_lossy(self.payload.data()).into(),
        }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.message();
        f.write_str(&message.trim_end().lines().map(printable).collect::<Vec<_>>().join("\n  "))
    }
}

/// This is why `HandlerError` is not an `Error` itself: the two conversions would overlap.
impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self::new(error.into())
    }
}
