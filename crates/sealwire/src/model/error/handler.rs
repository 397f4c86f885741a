//! A handler's failure, and how much of it the caller learns.

use std::any::type_name;
use std::borrow::Cow;
use std::fmt;

use sealwire_proto::Payload;
use sealwire_proto::internal::PayloadExt;

use crate::model::text::printable;

/// A handler's failure. Its caller learns only what the handler chose to tell it: a text, or what it
/// gave to [`new`](Self::new) or [`with_payload`](Self::with_payload).
///
/// Any other error converts into one with `?`. Its words may hold secrets, so they go to the operator,
/// through `tracing` and in this node's own log. Only the refusal or failure of a call under the caller's own grant is passed on.
#[derive(Clone, Debug)]
pub struct HandlerError {
    pub(crate) payload: Payload,
    pub(crate) safe_to_retry: bool,
    /// It answered a call under a grant that a handler's caller delegated.
    pub(crate) is_delegated: bool,
    /// What only the operator learns.
    pub(crate) cause: Option<String>,
    /// The same, where the operator has been told in another way and only the log lacks it.
    pub(crate) traceback: Option<String>,
}

impl HandlerError {
    /// The caller sees `message`, and both logs keep it, so keep secrets out.
    pub fn new(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self::with_payload(Payload::value(&message).unwrap_or(Payload::null()))
    }

    /// A failure that carries data in place of a message.
    pub fn with_payload(payload: Payload) -> Self {
        Self { payload, safe_to_retry: false, is_delegated: false, cause: None, traceback: None }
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
        self.payload.view().to_message()
    }
}

/// `error`, with what only this node's own log keeps of it.
pub fn with_traceback(error: HandlerError, traceback: String) -> HandlerError {
    HandlerError { traceback: Some(traceback), ..error }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.cause.clone().unwrap_or_else(|| self.message());
        f.write_str(&message.trim_end().lines().map(printable).collect::<Vec<_>>().join("\n  "))
    }
}

/// This is why `HandlerError` is not an `Error` itself: the two conversions would overlap.
impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let texts = [type_name::<&str>(), type_name::<String>(), type_name::<Cow<'_, str>>()];
        let error = error.into();
        if texts.contains(&type_name::<E>()) || concerns_caller(&*error) {
            return Self::new(error);
        }
        let chain =
            std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
        let causes: Vec<_> = chain.map(ToString::to_string).collect();
        Self {
            cause: Some(causes.join(": ")),
            ..Self::new("it failed, and its operator can see why")
        }
    }
}

/// It is about the caller's own grant, so the caller is told.
#[derive(Debug, thiserror::Error)]
#[error("the request's grant does not keep this path under any folder")]
pub(crate) struct Unconfined;

fn concerns_caller(error: &(dyn std::error::Error + 'static)) -> bool {
    let inner = error.downcast_ref().and_then(std::io::Error::get_ref);
    inner.is_some_and(|inner| inner.is::<Unconfined>())
        || error.downcast_ref().is_some_and(super::concerns_caller)
}
