//! How a command ends: what it says on stderr, and its exit status.

use anyhow::Error;
use sealwire::internal::hide_postgres_urls;
use sealwire::{ErrorKind, Failure};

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

pub fn status_of(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Refused | ErrorKind::RevocationRefused => REFUSED,
        ErrorKind::Interrupted
        | ErrorKind::Undelivered
        | ErrorKind::Unknown
        | ErrorKind::RevocationPending => UNSETTLED,
        _ => ERROR,
    }
}

/// Says what went wrong, and returns the exit status.
pub fn report(error: &Error) -> u8 {
    if let Some(error) = error.downcast_ref::<clap::Error>() {
        // It quotes the argument that it does not understand.
        let said = error.to_string();
        match hide_postgres_urls(&said) {
            hidden if hidden != said && error.use_stderr() => output::note(hidden),
            _ => drop(error.print()),
        }
        return if error.use_stderr() { USAGE } else { 0 };
    }
    let message = format!("{error:#}");
    if !message.is_empty() {
        output::note(format_args!("error: {message}"));
    }
    if let Some(Exit(status, _)) = error.downcast_ref() {
        return *status;
    }
    let kind = match error.downcast_ref::<Failure>() {
        Some(failure) => Some(failure.kind),
        None => error.downcast_ref().map(sealwire::Error::kind),
    };
    kind.map_or(ERROR, status_of)
}
