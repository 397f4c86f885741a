//! What the index posts for queries and revocations. Admission never asks for these, so they are no
//! part of the protocol, and an archived entry does not keep them.

use std::collections::BTreeSet;
use std::sync::Arc;

use sealwire_proto::envelope::Scope;
use sealwire_proto::history::{Change, Fact, Update};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Code, Digest, Identity, Outcome, Pattern, Position};
use uuid::Uuid;

/// The registers that hold descriptions of tools which wait for a person.
pub const WITHHELD_REGISTERS: &str = "sealwire.tool/withheld/";

/// A pattern with more segments is looked up by this many. It bounds a capability's postings.
const PREFIXES_MAX: usize = 3;

/// Something that some of a log's entries have to do with.
#[derive(Clone, Copy, PartialEq)]
pub enum Topic<'a> {
    /// A burst's sender or receiver.
    Party(Identity),
    /// A capability, or the start of some up to a dot.
    Capability(&'a str),
    /// The user for whom a task is done.
    Principal(&'a str),
    /// Any but `admitted`.
    Verdict(Code),
    /// Any verdict that is a refusal.
    Refused,
    /// Any but `done`.
    Outcome(Outcome),
    /// Payloads of this entry were erased.
    Erased(u64),
    /// Any payloads were erased.
    Erasure,
    /// The name of the tasks with this UUID is noted.
    Name(Uuid),
    /// Why a handler failed in such a task is noted.
    Failure(Uuid),
    /// Why the handler of this request failed is noted.
    Traceback(Position),
    /// Another's identity in a chain that left this node.
    InChain(Identity),
    /// This node handed over a grant that may be delegated.
    Delegable,
    /// This node handed over this grant.
    HandedOver(Digest),
    /// An approver has answered this node.
    Answered,
    /// One of the [`WITHHELD_REGISTERS`] was set.
    Withheld,
    /// The entry is only a summary of one that was archived.
    Summary,
}

fn prefixes(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').take(PREFIXES_MAX).map(|(dot, _)| &name[..=dot])
}

impl<'a> Topic<'a> {
    /// Hashed, or a peer could choose a receiver whose fact is one that admission asks for.
    pub fn fact(self) -> Fact {
        let digest = match self {
            Self::Party(identity) => Digest::of(&[b"query party", &identity.0]),
            Self::Capability(name) => Digest::of(&[b"query capability", name.as_bytes()]),
            Self::Principal(name) => Digest::of(&[b"query principal", name.as_bytes()]),
            Self::Verdict(code) => Digest::of(&[b"query verdict", &[code as u8]]),
            Self::Refused => Digest::of(&[b"query refused"]),
            Self::Outcome(outcome) => Digest::of(&[b"query outcome", &[outcome as u8]]),
            Self::Erased(entry) => Digest::of(&[b"query erased", &entry.to_be_bytes()]),
            Self::Erasure => Digest::of(&[b"query erasure"]),
            Self::Name(task) => Digest::of(&[b"query name", task.as_bytes()]),
            Self::Failure(task) => Digest::of(&[b"query failure", task.as_bytes()]),
            Self::Traceback(request) => Digest::of(&[b"query traceback", &request.0.to_be_bytes()]),
            Self::InChain(identity) => Digest::of(&[b"query chain", &identity.0]),
            Self::HandedOver(grant) => Digest::of(&[b"query handed over", &grant.0]),
            Self::Delegable => Digest::of(&[b"query delegable"]),
            Self::Answered => Digest::of(&[b"query answered"]),
            Self::Withheld => Digest::of(&[b"query withheld"]),
            Self::Summary => Digest::of(&[b"query summary"]),
        };
        Fact(digest.0.as_chunks().0[0])
    }

    /// One that every entry has in which `pattern` matches. `*` has none.
    pub(crate) fn of_pattern(pattern: &'a Pattern) -> Option<Self> {
        match pattern.as_str().strip_suffix('*') {
            Some(start) => prefixes(start).last().map(Self::Capability),
            None => Some(Self::Capability(pattern.as_str())),
        }
    }

    /// Those of a verdict or an outcome. They are posted for the entry that has the change.
    pub(crate) fn of_change(change: &Change) -> [Option<Self>; 2] {
        match change {
            Change::Judged(verdict) if verdict.code != Code::Admitted => [
                Some(Self::Verdict(verdict.code)),
                verdict.code.is_refusal().then_some(Self::Refused),
            ],
            Change::Ended { ending, .. } if ending.outcome != Outcome::Done => {
                [Some(Self::Outcome(ending.outcome)), None]
            }
            _ => [None, None],
        }
    }

    /// Yields each topic of an entry that has these updates.
    pub(crate) fn each_in(entry: &'a Entry, updates: &[Update], mut add: impl FnMut(Self)) {
        if let Some(burst) = entry.burst() {
            add(Self::Party(burst.route.sender));
            add(Self::Party(burst.route.receiver));
            Self::each_of_scopes(burst.scopes(), &mut add);
        }
        Self::each_of_outflows(entry, &mut add);
        updates
            .iter()
            .flat_map(|update| Self::of_change(&update.change))
            .flatten()
            .for_each(&mut add);
        match entry.event() {
            Event::Received(received)
                if !received.burst.route.lane.stream.carries_requests()
                    && received.burst.scopes().iter().any(|scope| scope.capability.is_ask()) =>
            {
                add(Self::Answered);
            }
            Event::Set { name, .. } if name.starts_with(WITHHELD_REGISTERS) => add(Self::Withheld),
            Event::Erased { payloads } => {
                add(Self::Erasure);
                payloads.iter().for_each(|(number, _)| add(Self::Erased(*number)));
            }
            Event::Noted(notes) => notes.iter().for_each(|(note, _)| match note.request {
                None => add(Self::Name(note.task.uuid)),
                Some(request) => {
                    add(Self::Failure(note.task.uuid));
                    add(Self::Traceback(request));
                }
            }),
            Event::Summary(_) => add(Self::Summary),
            _ => {}
        }
    }

    fn each_of_scopes(scopes: &'a [Scope], mut add: impl FnMut(Self)) {
        for alike in scopes.chunk_by(|a, b| a.capability == b.capability) {
            let name = alike[0].capability.as_str();
            prefixes(name).chain([name]).map(Self::Capability).for_each(&mut add);
        }
        for alike in scopes.chunk_by(|a, b| a.principal() == b.principal()) {
            alike[0].principal().map(Self::Principal).into_iter().for_each(&mut add);
        }
    }

    fn each_of_outflows(entry: &Entry, mut add: impl FnMut(Self)) {
        let mut identities = BTreeSet::new();
        let mut is_delegable = false;
        let mut last = None;
        entry.each_outflow(|outflow| {
            if last.replace(outflow.chain).is_some_and(|last| Arc::ptr_eq(last, outflow.chain)) {
                return;
            }
            let terms = outflow.chain.terms();
            let own = if outflow.is_handed_over() { terms.issuer } else { terms.holder };
            if outflow.is_handed_over() {
                is_delegable |= terms.depth > 0;
                add(Self::HandedOver(outflow.chain.digest()));
            }
            let issuers = outflow.chain.ancestry().map(|link| link.terms().issuer);
            identities.extend(issuers.chain([terms.holder]).filter(|identity| *identity != own));
        });
        identities.into_iter().map(Self::InChain).for_each(&mut add);
        if is_delegable {
            add(Self::Delegable);
        }
    }
}
