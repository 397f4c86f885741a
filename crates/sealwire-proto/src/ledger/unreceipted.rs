//! What is held in memory of the bursts that one peer has not receipted. They themselves are only in
//! the journal, and there can be millions, so each takes 32 bytes here.

use std::collections::VecDeque;

use crate::cbor::Malformed;
use crate::envelope::{Kind, Stream};
use crate::limits::{BURST_ENVELOPES_MAX, REPLY_TIMEOUT, REVOCATION_DIALLING};
use crate::record::{Loss, Sent};
use crate::{Digest, Position, Time, wire_struct};

/// Taking out more bursts than this at once is quicker in one pass over all.
const SINGLE_REMOVALS_MAX: usize = 64;

#[derive(Clone, Debug)]
pub struct Unreceipted {
    /// The number of its `Sent` entry.
    pub entry: u64,
    pub stream: Stream,
    /// Whether it may have reached the log of the peer's `head`.
    pub offered: bool,
    pub last_deadline: Time,
    count: u16,
    /// Of its payloads.
    bytes: u32,
    links: Option<Box<Links>>,
}
wire_struct!(Unreceipted {
    entry, stream, offered, last_deadline, count, bytes, links
} where Unreceipted::check);

/// What else the ledger holds for a burst's envelopes, each by its index.
#[derive(Clone, Debug)]
struct Links {
    sealed: Time,
    calls: Vec<(u16, Digest)>,
    tellings: Vec<(u16, Position)>,
}
wire_struct!(Links { sealed, calls, tellings });

impl Unreceipted {
    pub(super) fn new(entry: u64, sent: &Sent) -> Self {
        let burst = &sent.burst;
        let mut calls = Vec::new();
        let mut tellings = Vec::new();
        for (message, about) in sent.messages() {
            let index = message.index as u16;
            match (&message.envelope.kind, about) {
                (Kind::Request { wants_reply: true }, _) => calls.push((index, message.digest())),
                (Kind::Revoke(_), Some(place)) => tellings.push((index, place)),
                _ => {}
            }
        }
        let has_links = !calls.is_empty() || !tellings.is_empty();
        Self {
            entry,
            stream: burst.route.lane.stream,
            offered: sent.offered,
            last_deadline: burst.last_deadline(),
            count: burst.count() as u16,
            bytes: burst.payloads().bytes().len() as u32,
            links: has_links.then(|| Box::new(Links { sealed: burst.route.time, calls, tellings })),
        }
    }

    fn check(&self) -> Result<(), Malformed> {
        let fits = self.count() <= BURST_ENVELOPES_MAX && self.entry < Position(u64::MAX).entry();
        fits.then_some(()).ok_or(Malformed("no log has such a burst"))
    }

    /// Its envelopes.
    pub fn count(&self) -> usize {
        self.count.into()
    }

    pub fn loss(&self) -> Loss {
        if self.offered { Loss::Unknown } else { Loss::Undelivered }
    }

    /// Until when it is worth dialling for. After that it waits for its peer to return.
    pub fn wanted_until(&self) -> Time {
        match &self.links {
            _ if self.stream.carries_replies() => self.last_deadline - REPLY_TIMEOUT,
            // Its tellings say who is dialled for longer.
            Some(links) if self.only_revokes() => {
                self.last_deadline.min(links.sealed + REVOCATION_DIALLING)
            }
            _ => self.last_deadline,
        }
    }

    /// Whether its entry must be neither erased nor archived. A revocation can be made anew.
    pub fn is_needed(&self, now: Time) -> bool {
        self.wanted_until() > now && !self.only_revokes()
    }

    pub(super) fn only_revokes(&self) -> bool {
        self.tellings().len() == self.count()
    }

    pub(super) fn calls(&self) -> &[(u16, Digest)] {
        self.links.as_ref().map_or(&[], |links| &links.calls)
    }

    pub(super) fn tellings(&self) -> &[(u16, Position)] {
        self.links.as_ref().map_or(&[], |links| &links.tellings)
    }
}

/// Envelopes, and the bytes of their payloads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub count: usize,
    pub bytes: usize,
}

/// In the order of their entries, which is the order in which they must leave.
#[derive(Debug, Default)]
pub struct Bursts {
    all: VecDeque<Unreceipted>,
    totals: [Total; Stream::ALL.len()],
    calls: usize,
}

impl Bursts {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Unreceipted> {
        self.all.iter()
    }

    pub fn get(&self, entry: u64) -> Option<&Unreceipted> {
        self.find(entry).ok().map(|place| &self.all[place])
    }

    /// Over the chosen streams.
    pub fn total(&self, is_chosen: impl Fn(Stream) -> bool) -> Total {
        let mut sum = Total::default();
        for stream in Stream::ALL.into_iter().filter(|stream| is_chosen(*stream)) {
            sum.count += self.totals[stream as usize].count;
            sum.bytes += self.totals[stream as usize].bytes;
        }
        sum
    }

    /// How many of their envelopes want a reply.
    pub fn calls(&self) -> usize {
        self.calls
    }

    fn find(&self, entry: u64) -> Result<usize, usize> {
        self.all.binary_search_by_key(&entry, |burst| burst.entry)
    }

    pub(super) fn insert(&mut self, burst: Unreceipted) {
        let Err(place) = self.find(burst.entry) else { return };
        let total = &mut self.totals[burst.stream as usize];
        total.count += burst.count();
        total.bytes += burst.bytes as usize;
        self.calls += burst.calls().len();
        self.all.insert(place, burst);
    }

    pub(super) fn offer_all(&mut self) {
        self.all.iter_mut().for_each(|burst| burst.offered = true);
    }

    pub(super) fn remove(&mut self, entry: u64) -> Option<Unreceipted> {
        let burst = self.all.remove(self.find(entry).ok()?)?;
        let total = &mut self.totals[burst.stream as usize];
        total.count -= burst.count();
        total.bytes -= burst.bytes as usize;
        self.calls -= burst.calls().len();
        if self.all.is_empty() {
            self.all.shrink_to(SINGLE_REMOVALS_MAX);
        }
        Some(burst)
    }

    /// Takes out the bursts of `entries`, which rise.
    pub(super) fn remove_all(&mut self, entries: &[u64]) -> Vec<Unreceipted> {
        if entries.len() <= SINGLE_REMOVALS_MAX {
            return entries.iter().filter_map(|&entry| self.remove(entry)).collect();
        }
        let mut removed = Vec::with_capacity(entries.len());
        for burst in std::mem::take(self).all {
            match entries.binary_search(&burst.entry) {
                Ok(_) => removed.push(burst),
                Err(_) => self.insert(burst),
            }
        }
        removed
    }
}
