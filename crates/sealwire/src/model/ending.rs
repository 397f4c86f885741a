//! How a request ended, as its sender learns it.

use sealwire_proto::{Outcome, Payload, StopCause};

use crate::{Error, ErrorKind, Failure, HandlerError};

/// How an admitted request ended. See [`CallHandle::ending`](crate::CallHandle::ending).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ending {
    /// What both logs show.
    pub outcome: Outcome,
    /// Why it was `cancelled`.
    pub stopped_by: Option<StopCause>,
    /// Whether it had no effect, so that its key, uses, budget and approvals are free again.
    pub safe_to_retry: bool,
    /// What its handler said, if it `failed`.
    pub failure: Option<HandlerError>,
}

impl Ending {
    pub(crate) fn new(
        ending: sealwire_proto::Ending,
        text: impl FnOnce() -> Option<Payload>,
    ) -> Self {
        let sealwire_proto::Ending { outcome, safe_to_retry, stopped_by } = ending;
        let failure = (outcome == Outcome::Failed).then(|| {
            let gone =
                || HandlerError::new("its text was erased, or did not reach this node in time");
            HandlerError { safe_to_retry, ..text().map_or_else(gone, HandlerError::with_payload) }
        });
        Self { outcome, stopped_by, safe_to_retry, failure }
    }

    /// For any outcome but `done`.
    pub(crate) fn into_error(self, names_cause: bool) -> Error {
        let cause = match (self.failure, self.stopped_by) {
            (Some(failure), _) => return Error::Failed(failure),
            _ if self.outcome == Outcome::Interrupted => return Error::Interrupted,
            (_, Some(cause)) if names_cause => cause,
            _ => return Error::Cancelled,
        };
        let what = match cause {
            StopCause::Deadline => "its deadline passed",
            StopCause::Expiry => "its grant expired",
            StopCause::Revocation => "a revocation or a change of trust took its authority away",
            _ => "its sender cancelled it",
        };
        let when = match self.safe_to_retry {
            true => "before its handler began",
            false => "while its handler ran",
        };
        let failure = Failure::new(ErrorKind::Cancelled, format!("cancelled: {what} {when}"));
        Failure { stopped_by: Some(cause), safe_to_retry: self.safe_to_retry, ..failure }.into()
    }
}
