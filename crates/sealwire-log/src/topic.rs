//! What the index posts for queries and revocations. Admission never asks for these, so they are no
//! part of the protocol, and an archived entry does not keep them.

use std::collections::BTreeSet;
use std::sync::Arc;

use sealwire_proto::history::{Fact, Story};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Code, Digest, Identity, Outcome, Verdict};

/// The registers that hold descriptions of tools which wait for a person.
pub const WITHHELD_REGISTERS: &str = "sealwire.tool/withheld/";

/// Something that few of a log's entries have to do with.
#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    /// A burst's sender or receiver.
    Party(Identity),
    /// Any but `admitted`.
    Verdict(Code),
    /// Any but `done`.
    Outcome(Outcome),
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
}

impl Topic {
    /// Hashed, or a peer could choose a receiver whose fact is one that admission asks for.
    pub fn fact(self) -> Fact {
        let digest = match self {
            Self::Party(identity) => Digest::of(&[b"query party", &identity.0]),
            Self::Verdict(code) => Digest::of(&[b"query verdict", &[code as u8]]),
            Self::Outcome(outcome) => Digest::of(&[b"query outcome", &[outcome as u8]]),
            Self::InChain(identity) => Digest::of(&[b"query chain", &identity.0]),
            Self::HandedOver(grant) => Digest::of(&[b"query handed over", &grant.0]),
            Self::Delegable => Digest::of(&[b"query delegable"]),
            Self::Answered => Digest::of(&[b"query answered"]),
            Self::Withheld => Digest::of(&[b"query withheld"]),
        };
        Fact(digest.0.as_chunks().0[0])
    }

    /// Yields each topic of entry `number`, with the entry whose envelopes it is about.
    pub(crate) fn each_in(number: u64, entry: &Entry, mut add: impl FnMut(Self, u64)) {
        let mut last = None;
        let mut add = |topic, about| {
            if last.replace((topic, about)) != Some((topic, about)) {
                add(topic, about);
            }
        };
        if let Some(burst) = entry.burst() {
            add(Self::Party(burst.route.sender), number);
            add(Self::Party(burst.route.receiver), number);
        }
        Self::each_of_outflows(entry, |topic| add(topic, number));
        match entry.event() {
            Event::Received(received)
                if !received.burst.route.lane.stream.carries_requests()
                    && received.burst.scopes().iter().any(|scope| scope.capability.is_ask()) =>
            {
                add(Self::Answered, number);
            }
            Event::Set { name, .. } if name.starts_with(WITHHELD_REGISTERS) => {
                add(Self::Withheld, number);
            }
            _ => {}
        }
        let mut add_verdicts = |verdicts: &[Verdict], about| {
            let others = verdicts.iter().filter(|verdict| verdict.code != Code::Admitted);
            others.for_each(|verdict| add(Self::Verdict(verdict.code), about));
        };
        match entry.event() {
            Event::Received(received) => add_verdicts(&received.judgement.verdicts, number),
            Event::Garbled { verdict, .. } => add_verdicts(std::slice::from_ref(verdict), number),
            Event::Receipted { receipt, settles } => {
                let settled = receipt.bursts.iter().zip(settles);
                settled.for_each(|(burst, &sent)| add_verdicts(&burst.leaf.verdicts, sent));
            }
            _ => {}
        }
        Story::each_ending(entry, |request, outcome| {
            if outcome != Outcome::Done {
                add(Self::Outcome(outcome), request.entry());
            }
        });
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
