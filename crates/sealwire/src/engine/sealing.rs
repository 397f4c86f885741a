//! Gathering envelopes into bursts, and giving each burst its numbers and its seal.

use foldhash::HashSet;
use sealwire_proto::burst::{BurstBuilder, Route};
use sealwire_proto::envelope::{Lane, Stream};
use sealwire_proto::history::Fact;
use sealwire_proto::record::{Event, Sent};
use sealwire_proto::{Identity, Position, Time, Version};

use super::Writer;
use super::command::{Outgoing, Then};
use super::pace::Pace;
use crate::model::limits::{BURST_WORTHWHILE, DEADLINE_SPREAD, GATHER_MAX, LARGE_PAYLOAD_BYTES};

/// What waits for a seal on its way to one peer.
#[derive(Default)]
pub struct Gathering {
    next_sequence: u64,
    bursts: [Option<Box<Gathered>>; Stream::ALL.len()],
    /// The idempotency keys in `bursts`, which the log does not know yet.
    pub keys: HashSet<Fact>,
}

/// A burst that is being filled.
#[derive(Default)]
struct Gathered {
    builder: BurstBuilder,
    about: Vec<Option<Position>>,
    then: Vec<Then>,
    first_deadline: Time,
    /// When it is sealed at the latest.
    due: Time,
}

impl Gathering {
    /// Until when the gathered requests wait for a receipt, if they do.
    fn held_until(&self, pace: &Pace, now: Time) -> Option<Time> {
        let gathered = self.bursts[Stream::Requests as usize].as_ref()?;
        let is_small = gathered.builder.count() < BURST_WORTHWHILE;
        (is_small && gathered.due > now && pace.is_congested()).then_some(gathered.due)
    }
}

impl Writer {
    pub(super) fn gather(&mut self, peer: Identity, outgoing: Outgoing, stream: Stream) {
        let deadline = outgoing.unsealed.deadline;
        // An answer to an auditor is not stored, so it shares a burst with nothing that is.
        let is_alone = outgoing.unsealed.slot.size() >= LARGE_PAYLOAD_BYTES
            || outgoing.unsealed.scope.capability.reads_log();
        let link = self.links.get(peer);
        let is_apart =
            |first: Time| deadline.since(first).max(first.since(deadline)) > DEADLINE_SPREAD;
        if link.gathering.bursts[stream as usize].as_ref().is_some_and(|gathered| {
            is_alone || (!link.is_linked() && is_apart(gathered.first_deadline))
        }) {
            self.seal(peer, stream);
        }
        let link = self.links.peers.entry(peer).or_default();
        link.flows.spend(&outgoing, stream);
        let gathered = link.gathering.bursts[stream as usize].get_or_insert_with(|| {
            self.links.unsealed.push(peer);
            let due = self.now + GATHER_MAX;
            Box::new(Gathered { first_deadline: deadline, due, ..Gathered::default() })
        });
        gathered.due = match &outgoing.then {
            // Held, it must still have most of its time left.
            Then::Wait(waiter)
                if !waiter.wants_only_logged
                    && waiter.until.min(deadline) > gathered.due + 10 * GATHER_MAX =>
            {
                gathered.due
            }
            _ => self.now,
        };
        gathered.builder.push(outgoing.unsealed);
        gathered.about.push(outgoing.about);
        gathered.then.push(outgoing.then);
        if is_alone || gathered.builder.is_full() {
            self.seal(peer, stream);
        }
    }

    fn seal(&mut self, peer: Identity, stream: Stream) {
        let lane = Lane { run: self.links.run, stream };
        let link = self.links.get(peer);
        let Some(gathered) = link.gathering.bursts[stream as usize].take() else { return };
        let Gathered { builder, about, then, .. } = *gathered;
        let first_sequence = link.gathering.next_sequence;
        link.gathering.next_sequence += builder.count() as u64;
        link.flows.note_sent(stream);
        let offered = link.is_linked();

        let sender = self.ledger.identity();
        let route = Route { version: Version, sender, receiver: peer, lane, time: self.now };
        let burst = builder.seal(&self.setup.key, route, first_sequence);
        self.sweep_at(burst.last_deadline());
        let number = self.record(Event::Sent(Box::new(Sent { burst, offered, about })));
        for (index, then) in then.into_iter().enumerate() {
            match then {
                Then::Nothing => {}
                Then::Wait(waiter) => self.await_sent(Position::new(number, index), peer, waiter),
                Then::Release(signal, units) => signal.room.add_permits(units as usize),
            }
        }
        self.want(peer);
    }

    pub(super) fn seal_peer(&mut self, peer: Identity) {
        Stream::ALL.into_iter().for_each(|stream| self.seal(peer, stream));
        self.links.get(peer).gathering.keys.clear();
    }

    pub(super) fn seal_all(&mut self) {
        self.record_finished();
        std::mem::take(&mut self.links.unsealed).into_iter().for_each(|peer| self.seal_peer(peer));
    }

    /// Nothing waits for a burst to fill: whatever has been gathered is sealed before each commit,
    /// except the few requests that would only queue at a congested peer.
    pub(super) fn seal_due(&mut self) {
        self.links.held_until = Time::NEVER;
        if !self.after_commit.is_empty() {
            return self.seal_all();
        }
        self.record_finished();
        let mut peers = std::mem::take(&mut self.links.unsealed);
        peers.sort_unstable();
        peers.dedup();
        for peer in peers {
            let link = self.links.get(peer);
            let until = link.gathering.held_until(&link.flows.pace, self.now);
            let Some(until) = until.filter(|_| link.is_linked()) else {
                self.seal_peer(peer);
                continue;
            };
            let others = Stream::ALL.into_iter().filter(|stream| *stream != Stream::Requests);
            others.for_each(|stream| self.seal(peer, stream));
            self.links.held_until = self.links.held_until.min(until);
            self.links.unsealed.push(peer);
        }
    }
}
