//! What verifying a log checked and found.

use sealwire_proto::{Digest, Identity, LogId, Position};
use serde::{Deserialize, Serialize};

use crate::error::Damage;

/// What verifying one log by itself checked and found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Whose log it is. `None` if not even its first entry could be read.
    pub identity: Option<Identity>,
    /// The current one, if the log was ever recovered.
    pub log: Option<LogId>,
    /// Entries checked.
    pub size: u64,
    /// Whether those are all. Damage stops the checking, as does the hundredth finding.
    pub is_complete: bool,
    /// The root hash over those entries, which every head of that size must have.
    pub root: Option<Digest>,
    /// Entries under the log's kept head. Only the key could have changed them unnoticed.
    pub signed: u64,
    /// Entries of which archiving has left only a summary, so that only their hashes were checked.
    pub archived: u64,
    /// Envelopes checked, sent and received.
    pub envelopes: u64,
    /// Peers' receipts checked.
    pub receipts: u64,
    /// Envelopes whose commitment could not be checked: the payload was erased or never stored.
    pub absent_payloads: u64,
    /// Envelopes whose verdict could not be judged again, for the same reason.
    pub unchecked_verdicts: u64,
    /// In the order of their entries.
    pub findings: Vec<Finding>,
}

impl Report {
    /// Whether nothing was found wrong.
    pub fn is_sound(&self) -> bool {
        self.findings.is_empty()
    }
}

/// One thing that is wrong with a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// Where it shows.
    pub entry: u64,
    /// What is wrong there.
    pub problem: Problem,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.problem {
            Problem::Damaged(damage) => damage.fmt(f),
            problem => write!(f, "entry {}: {problem}", self.entry),
        }
    }
}

/// A check that a log fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message is its description")]
pub enum Problem {
    #[error("there is no log here")]
    NoLog,
    /// Checking stops here, as it does at `Unreadable`.
    #[error("{0}")]
    Damaged(Damage),
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    Invalid(String),
    #[error("the signed head is not of the log that was begun last")]
    WrongLog,
    #[error("a seal is not valid, or a payload does not match its commitment")]
    NotAuthentic,
    #[error("it is in the name of another identity than the log's")]
    WrongIdentity,
    #[error("a head is not signed by its owner")]
    BadHead,
    #[error("the receipt does not prove its verdicts or endings")]
    BadReceipt,
    #[error("the receipt's head does not extend the last one from that peer")]
    HeadDoesNotExtend,
    #[error("the receipt is not for the burst that it is said to settle")]
    WrongBurst,
    #[error("the verdict at position {0} does not follow from the entries before it")]
    VerdictDiffers(Position),
    #[error("the log's signed head is missing, so anyone could have rewritten it")]
    NoHead,
    #[error("the log's kept head does not bear its signature")]
    ForgedHead,
    #[error("the log ends here, but its signed head has {0} entries: its tail was cut")]
    Cut(u64),
    #[error("the entries up to here are not those under the log's signed head: it was rewritten")]
    Rewritten,
    #[error("a payload is gone, and no erasure was logged")]
    ErasedInSecret,
    #[error("the summaries from here on are not those that the log archived")]
    ForgedSummaries,
}
