//! Sealwire's errors as the exceptions of `sealwire._errors`.

use std::io;

use pyo3::prelude::*;
use sealwire::internal::concerns_caller;
use sealwire::{Error, ErrorKind, Unapproved};

use crate::call::CallHandle;
use crate::grant::ApprovalRequest;
use crate::revocation::Revocation;
use crate::value::Value;

/// The attribute of an exception that holds what a handler's caller may learn of it.
const FOR_CALLER: &str = "_sealwire_for_caller";

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| raise(error.into()))
    }
}

pub fn invalid(problem: impl ToString) -> PyErr {
    raise(Error::Invalid(problem.to_string()))
}

/// That a path leads out of its grant's folders is the caller's mistake. What the system says is not.
pub fn path_error(py: Python<'_>, error: io::Error) -> PyErr {
    if error.kind() != io::ErrorKind::PermissionDenied || error.raw_os_error().is_some() {
        return error.into();
    }
    let words = error.to_string();
    let exception = PyErr::from(error);
    exception.value(py).setattr(FOR_CALLER, words).err().unwrap_or(exception)
}

/// Only Python's own threads come here.
fn raise(error: Error) -> PyErr {
    Python::attach(|py| exception(py, error).map_or_else(|failure| failure, PyErr::from_value))
}

fn class_of(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Refused => "Refused",
        ErrorKind::Failed => "Failed",
        ErrorKind::Cancelled => "Cancelled",
        ErrorKind::Interrupted => "Interrupted",
        ErrorKind::Undelivered => "Undelivered",
        ErrorKind::Unknown => "Unknown",
        ErrorKind::RevocationPending | ErrorKind::RevocationRefused => "RevocationIncomplete",
        ErrorKind::Issue => "IssueError",
        ErrorKind::Value => "PayloadError",
        ErrorKind::Invalid => "Invalid",
        ErrorKind::Log => "LogError",
        ErrorKind::Stopped => "Stopped",
        ErrorKind::Io => "IoError",
        _ => "Error",
    }
}

fn exception(py: Python<'_>, error: Error) -> PyResult<Bound<'_, PyAny>> {
    let class = match &error {
        Error::Refused(refusal) if refusal.approval_request().is_some() => "ApprovalRequired",
        Error::Refused(refusal) => match refusal.unapproved() {
            Some(Unapproved::Denied { .. }) => "ApprovalDenied",
            Some(_) => "ApprovalExpired",
            None => "Refused",
        },
        error => class_of(error.kind()),
    };
    let exception = py.import("sealwire._errors")?.call_method1(class, (error.to_string(),))?;
    if concerns_caller(&error) {
        exception.setattr(FOR_CALLER, error.to_string())?;
    }
    match error {
        Error::Refused(refusal) => {
            exception.setattr("code", refusal.code().as_str())?;
            exception.setattr("reason", refusal.reason())?;
            exception.setattr("hint", refusal.hint())?;
            exception.setattr("link", refusal.verdict().link())?;
            exception.setattr("field", refusal.verdict().field())?;
            exception.setattr("gap", refusal.verdict().gap())?;
            exception.setattr("left", refusal.verdict().left())?;
            if let Some(Unapproved::Denied { approver, reason }) = refusal.unapproved() {
                exception.setattr("approver", approver.to_string())?;
                exception.setattr("denial", reason)?;
            }
            if let Some(request) = refusal.approval_request() {
                exception.setattr("request", ApprovalRequest(request.clone()))?;
            }
        }
        Error::Failed(failure) => {
            exception.setattr("detail", Value(failure.payload().clone()))?;
            exception.setattr("safe_to_retry", failure.is_safe_to_retry())?;
        }
        Error::Unknown { call, .. } => {
            let call = py.import("sealwire")?.call_method1("CallHandle", (CallHandle(call),))?;
            exception.setattr("call", call)?;
        }
        Error::RevocationIncomplete { revocation, .. } => {
            exception.setattr("revocation", Revocation(*revocation))?;
        }
        Error::Reported(failure) if failure.kind == ErrorKind::Failed => {
            exception.setattr("detail", failure.message)?;
            exception.setattr("safe_to_retry", failure.safe_to_retry)?;
        }
        Error::Reported(failure) if failure.kind == ErrorKind::Cancelled => {
            exception.setattr("stopped_by", failure.stopped_by.map(|cause| cause.as_str()))?;
            exception.setattr("safe_to_retry", failure.safe_to_retry)?;
        }
        Error::Value(error) => exception.setattr("field", error.field())?,
        _ => {}
    }
    Ok(exception)
}
