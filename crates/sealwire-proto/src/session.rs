//! What two nodes say besides bursts. A session carries envelopes one way over one connection.

use crate::cbor::{Malformed, Wire};
use crate::endings::Endings;
use crate::extension::{Extension, Extensions, Present, Skipped};
use crate::receipt::Receipt;
use crate::revocation::Revoked;
use crate::{Head, TaskId, Verdict, Version, wire_enum, wire_extensible, wire_struct};

/// What this release does beyond version 1. A receiver passes over names that it does not know.
const FEATURES: [&str; 3] = ["count-names", "endings", "notices"];

/// The number of the extension that is a [`Witnessed`] answer.
const WITNESSED: u64 = 0;

/// The sender's first words on the session's own stream.
#[derive(Clone, Debug)]
pub struct Hello {
    pub version: Version,
    /// The last of the receiver's heads that the sender holds.
    pub held: Option<Head>,
    pub features: Option<Vec<String>>,
    /// The sender names the receiver as its witness, and will offer its own heads.
    pub wants_witness: Option<Present>,
    pub unknown: Extensions,
}
wire_extensible!(Hello { version, held } and { 0 => features, 4 => wants_witness } where Hello::check);

impl Hello {
    pub fn new(held: Option<Head>) -> Self {
        let features = Some(FEATURES.map(String::from).into());
        Self { version: Version, held, features, wants_witness: None, unknown: Extensions::NONE }
    }

    fn check(&self) -> Result<(), Malformed> {
        if self.unknown.has_critical() { Err(crate::UNSUPPORTED_VERSION) } else { Ok(()) }
    }
}

/// What the sender may say after `hello`, on the same stream.
#[derive(Clone, Debug)]
pub enum Question {
    /// Its own head, for its witness to keep.
    Offer(Box<Head>),
    /// Asks what has ended in the burst that got its receipt for this entry of the receiver's log.
    /// Within a session the entries rise.
    Endings(u64),
}
wire_enum!(Question { 0 => Offer(head), 1 => Endings(entry) });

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
    Endings(Box<Endings>),
}
wire_enum!(Answer {
    0 => Receipt(receipt),
    1 => Rejected(verdict),
    2 => Pause(task),
    3 => Resume(task),
    4 => RolledBack,
    5 => PassedOn(revoked),
    6 => Skipped(extension),
    7 => Endings(endings),
});

/// A witness's answer to `hello`, and to each head that follows it.
#[derive(Clone, Debug)]
pub struct Witnessed {
    /// The last of the sender's heads that it was offered, and the last from a receipt.
    pub heads: Vec<Head>,
    /// Otherwise the sender is a stranger to it, and it forgets what it was offered when it restarts.
    pub is_logged: bool,
}
wire_struct!(Witnessed { heads, is_logged } where Witnessed::check);

impl Witnessed {
    pub fn to_answer(&self) -> Answer {
        Answer::Skipped(Skipped(Extension { number: WITNESSED, value: self.encode().into() }))
    }

    /// `None` for any other extension.
    pub fn from_extension(extension: &Extension) -> Result<Option<Self>, Malformed> {
        (extension.number == WITNESSED).then(|| Self::decode(&extension.value)).transpose()
    }

    fn check(&self) -> Result<(), Malformed> {
        if self.heads.len() > 2 { Err(Malformed("a witness shows too many heads")) } else { Ok(()) }
    }
}
