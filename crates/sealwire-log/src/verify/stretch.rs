//! Checks a log a stretch at a time, for a reader that keeps next to nothing in between. It judges no
//! verdict again, since that takes the whole log.

use std::fs::File;
use std::path::Path;

use sealwire_proto::cbor::Malformed;
use sealwire_proto::internal::HeadExt;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Head, Identity, LogId, Time, Verifier, wire_struct};

use super::{Finding, Problem, check_signatures};
use crate::error::LogError;
use crate::export::Export;
use crate::journal::{Journal, Scan, Stored};
use crate::tail::decode;
use crate::tree::Edge;

/// All that checking the next stretch needs of the entries so far.
#[derive(Default)]
pub struct Frontier {
    edge: Edge,
    log: Option<LogId>,
}
wire_struct!(Frontier { edge, log } where Frontier::check);

impl Frontier {
    pub fn size(&self) -> u64 {
        self.edge.size
    }

    /// That of the last birth.
    pub fn log(&self) -> Option<LogId> {
        self.log
    }

    fn check(&self) -> Result<(), Malformed> {
        self.edge.is_whole().then_some(()).ok_or(Malformed("the hashes do not fit the size"))
    }
}

/// An export that begins anywhere, under a head that its owner has signed.
pub struct Stretch {
    pub head: Head,
    /// By its owner's clock, and not signed.
    pub taken: Time,
    entries: Scan,
    verifier: Verifier,
}

impl Stretch {
    /// `file` is what `owner` gave for its entries from number `from` on.
    pub fn open(file: File, owner: &Identity, from: u64) -> Result<Self, Finding> {
        let found = |problem| Finding { entry: from, problem };
        let export = Export::read(file, Path::new("the export")).map_err(|it| found(fault(it)))?;
        let header = export.header;
        let verifier = Verifier::default();
        let head = header.head.ok_or(found(Problem::NoHead))?;
        if !head.is_signed_by(owner, &verifier) || head.size == 0 {
            return Err(found(Problem::ForgedHead));
        }
        if (header.first, header.end) != (from.min(head.size), head.size) {
            return Err(found(Problem::Invalid(
                "these are not the entries that were asked for".into(),
            )));
        }
        Ok(Self { head, taken: header.taken, entries: export.scan(header.first, None), verifier })
    }

    /// The next entry, with its seals, commitments and receipts checked. Nothing is known to be in the
    /// log until `None` says that the head covers `frontier`'s entries and then all these.
    pub fn next(&mut self, frontier: &mut Frontier) -> Result<Option<Entry>, Finding> {
        let number = frontier.size();
        let owner = self.head.owner;
        let found = |problem| Finding { entry: number, problem };
        let Some(stored) = self.entries.next() else {
            return match self.head {
                head if head.size < number => {
                    Err(Finding { entry: head.size, problem: Problem::Cut(number) })
                }
                head if frontier.edge.root() != Some(head.root) => Err(found(Problem::Rewritten)),
                head if frontier.log != Some(head.log) => Err(found(Problem::WrongLog)),
                _ => Ok(None),
            };
        };
        let entry = stored.and_then(|Stored { entry, record, .. }| decode(entry, record));
        let entry = entry.map_err(|error| found(fault(error)))?;
        let is_own = match entry.event() {
            &Event::Born { identity, log, .. } => {
                frontier.log = Some(log);
                identity == owner
            }
            Event::Sent(sent) => sent.burst.route.sender == owner,
            _ => true,
        };
        let problem = (!is_own).then_some(Problem::WrongIdentity);
        if let Some(problem) = problem.or_else(|| check_signatures(&entry, &self.verifier)) {
            return Err(found(problem));
        }
        frontier.edge.push(entry.leaf().hash(), &mut Vec::new());
        Ok(Some(entry))
    }
}

/// Only a file that cannot be read is not its writer's fault.
fn fault(error: LogError) -> Problem {
    match error {
        LogError::Damaged(damage) => Problem::Invalid(damage.reason),
        LogError::InvalidEntry { reason, .. } => Problem::Invalid(reason),
        LogError::NotAnExport(_) => Problem::Invalid("it is not an export".into()),
        error => Problem::Unreadable(error.to_string()),
    }
}
