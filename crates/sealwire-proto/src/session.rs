//! What two nodes say besides bursts. A session carries envelopes one way over one connection.

use crate::extension::{Extensions, Skipped};
use crate::receipt::Receipt;
use crate::revocation::Revoked;
use crate::{Head, TaskId, Verdict, Version, wire_enum, wire_extensible};

/// What this release does beyond version 1. A receiver passes over names that it does not know.
const FEATURES: [&str; 2] = ["count-names", "notices"];

/// The sender's only words on the session's own stream.
#[derive(Clone, Debug)]
pub struct Hello {
    pub version: Version,
    /// The last of the receiver's heads that the sender holds.
    pub held: Option<Head>,
    pub features: Option<Vec<String>>,
    pub unknown: Extensions,
}
wire_extensible!(Hello { version, held } and { 0 => features } where Hello::check);

impl Hello {
    pub fn new(held: Option<Head>) -> Self {
        let features = Some(FEATURES.map(String::from).into());
        Self { version: Version, held, features, unknown: Extensions::NONE }
    }

    fn check(&self) -> Result<(), crate::cbor::Malformed> {
        if self.unknown.has_critical() { Err(crate::UNSUPPORTED_VERSION) } else { Ok(()) }
    }
}

/// The receiver's words. The first is a receipt with no bursts, or `RolledBack`.
#[derive(Clone, Debug)]
pub enum Answer {
    Receipt(Box<Receipt>),
    /// A burst failed before it could move a lane, so there is nothing to prove.
    Rejected(Verdict),
    /// The task's backlog is full. Its sender numbers no more requests until `Resume`.
    Pause(TaskId),
    Resume(TaskId),
    /// The receiver's log lacks a head that it signed, and admits nothing until it is recovered.
    RolledBack,
    /// All to whom the receiver had to pass this revocation on have it.
    PassedOn(Revoked),
    Skipped(Skipped),
}
wire_enum!(Answer {
    0 => Receipt(receipt),
    1 => Rejected(verdict),
    2 => Pause(task),
    3 => Resume(task),
    4 => RolledBack,
    5 => PassedOn(revoked),
    6 => Skipped(extension),
});
