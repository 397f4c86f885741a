//! What stays of an archived entry.

use super::{Entry, Event};
use crate::history::{Fact, Row};
use crate::receipt::Leaf;
use crate::{Identity, wire_struct};

/// The entries from `first` up to but not including `end`, which are archived together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub first: u64,
    pub end: u64,
}
wire_struct!(Part { first, end });

/// An entry's leaf and facts. With them the tree, lanes, keys and counts come out as before.
#[derive(Debug)]
pub struct Summary {
    pub part: Part,
    pub leaf: Leaf,
    pub latest: Vec<(Fact, u64)>,
    pub postings: Vec<Fact>,
    /// The peer that the entry made known.
    pub peer: Option<Identity>,
}
wire_struct!(Summary { part, leaf, latest, postings, peer });

impl Entry {
    /// The entry that takes this one's place, as entry `number`, when `part` is archived.
    pub fn summarize(&self, number: u64, part: Part) -> Self {
        let mut latest = Vec::new();
        let mut postings = Vec::new();
        let only_parts = Fact::only_parts(number);
        let one_way = self.burst().map(|burst| Fact::one_way_burst(&burst.seal().root));
        self.rows(number, |row| match row {
            // These are of no use once it is archived, and the summaries of version 1 have none.
            Row::Latest(fact, _) if fact == only_parts || Some(fact) == one_way => {}
            Row::Latest(fact, value) => latest.push((fact, value)),
            Row::Posting(fact) => postings.push(fact),
        });
        postings.sort_unstable();
        postings.dedup();
        let peer = match self.event() {
            Event::Sent(sent) => Some(sent.burst.route.receiver),
            Event::Received(received) if received.burst.route.lane.stream.carries_requests() => {
                let mut accepted = received.accepted();
                let opens =
                    accepted.any(|(it, first)| first.is_none() || it.envelope.wants_reply());
                opens.then_some(received.burst.route.sender)
            }
            _ => None,
        };
        let summary = Summary { part, leaf: self.leaf(), latest, postings, peer };
        Self::new(self.time(), Event::Summary(Box::new(summary)))
    }
}
