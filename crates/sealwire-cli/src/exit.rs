//! How a command ends: what it says on stderr, and its exit status.

use anyhow::Error;
use sealwire::internal::control::{Failure, FailureKind};

use crate::output;

pub const ERROR: u8 = 1;
pub const USAGE: u8 = 2;
pub const REFUSED: u8 = 3;
/// Not delivered, outcome unknown, or interrupted.
pub const UNSETTLED: u8 = 4;

/// An error with a status of its own. With no message, nothing is printed.
#[derive(Debug)]
pub struct Exit(pub u8, pub String);

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Exit {}

pub fn usage(message: impl ToString) -> Error {
    Exit(USAGE, message.to_string()).into()
}

pub fn status_of(kind: &FailureKind) -> u8 {
    match kind {
        FailureKind::Refused(..) => REFUSED,
        FailureKind::Interrupted | FailureKind::Undelivered | FailureKind::Unknown(_) => UNSETTLED,
        FailureKind::Failed | FailureKind::Cancelled | FailureKind::Other => ERROR,
    }
}

/// Says what went wrong, and returns the exit status.
pub fn report(error: &Error) -> u8 {
    if let Some(error) = error.downcast_ref::<clap::Error>() {
        // It quotes the argument that it does not understand.
        let said = error.to_string();
        match sealwire::PostgresUrl::hide_in(&said) {
            hidden if hidden != said && error.use_stderr() => output::note(hidden),
            _ => drop(error.print()),
        }
        return if error.use_stderr() { USAGE } else { 0 };
    }
    let message = format!("{error:#}");
    if !message.is_empty() {
        output::note(format_args!("error: {message}"));
    }
    let failure = error.downcast_ref::<Failure>().map(|failure| status_of(&failure.kind));
    error.downcast_ref::<Exit>().map(|exit| exit.0).or(failure).unwrap_or(ERROR)
}
