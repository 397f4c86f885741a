//! An error that can cross the control socket.

use serde::{Deserialize, Serialize};

use crate::{Code, Error, Position};

/// What an [`Error`] said, and as much of its structure as a command's user can act on.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// Whether anything ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// With the text of the approval request, for `approval_required`.
    Refused(Code, Option<String>),
    Failed,
    Cancelled,
    Interrupted,
    Undelivered,
    /// With the request's position, if that is known.
    Unknown(Option<Position>),
    Other,
}

impl Failure {
    pub(super) fn cut_off(cause: std::io::Error) -> Self {
        let message =
            format!("outcome unknown: the node stopped while it ran the command ({cause})");
        Self { kind: FailureKind::Unknown(None), message }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Refused(refusal) => FailureKind::Refused(
                refusal.code(),
                refusal.approval_request().map(ToString::to_string),
            ),
            Error::Failed(_) => FailureKind::Failed,
            Error::Cancelled => FailureKind::Cancelled,
            Error::Interrupted => FailureKind::Interrupted,
            Error::Undelivered { .. } => FailureKind::Undelivered,
            Error::Unknown { call, .. } => FailureKind::Unknown(Some(call.position())),
            Error::RevocationIncomplete { revocation, .. } => match revocation.refused.first() {
                Some((_, code)) if revocation.pending.is_empty() => {
                    FailureKind::Refused(*code, None)
                }
                _ => FailureKind::Undelivered,
            },
            Error::Command(failure) => failure.kind.clone(),
            _ => FailureKind::Other,
        };
        Self { kind, message: error.to_string() }
    }
}
