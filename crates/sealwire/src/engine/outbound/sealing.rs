//! Gathering envelopes into bursts, and giving each burst its numbers and its seal.

use foldhash::HashSet;
use sealwire_proto::burst::{Burst, BurstBuilder, Route};
use sealwire_proto::envelope::{Lane, Stream};
use sealwire_proto::history::Fact;
use sealwire_proto::record::{Event, Sent};
use sealwire_proto::{Identity, Position, TaskId, Time, Version};

use super::pace::Pace;
use super::resending::Way;
use super::window::{Traffic, sent_of};
use super::{Outbound, OutboundEvent, Stage};
use crate::engine::core::Core;
use crate::engine::outgoing::{Outgoing, Then};
use crate::model::limits::{BURST_WORTHWHILE, DEADLINE_SPREAD, GATHER_MAX, LARGE_PAYLOAD_BYTES};

/// A run of lanes, one for each stream, and the next number in any of them.
pub struct Numbering {
    run: [u8; 16],
    next: u64,
}

impl Default for Numbering {
    fn default() -> Self {
        Self { run: rand::random(), next: 0 }
    }
}

/// The run of a task's own lane ends as its UUID does, so that a later start knows it for one.
fn run_of(mut run: [u8; 16], task: &TaskId) -> [u8; 16] {
    run[8..].copy_from_slice(&task.uuid.as_bytes()[8..]);
    run
}

/// The task that has this burst's lane to itself.
pub fn lone_task(burst: &Burst) -> Option<&TaskId> {
    let run = burst.route.lane.run;
    burst.scopes().first().map(|scope| &scope.task).filter(|task| run_of(run, task) == run)
}

/// What waits for a seal on its way to one peer.
#[derive(Default)]
pub struct Gathering {
    bursts: [Option<Box<Gathered>>; Stream::ALL.len()],
    /// The idempotency keys in `bursts`, which the log does not know yet.
    pub keys: HashSet<Fact>,
}

/// A burst that is being filled.
#[derive(Default)]
struct Gathered {
    way: Way,
    /// The task that has its lane to itself.
    lone_task: Option<TaskId>,
    builder: BurstBuilder,
    about: Vec<Option<Position>>,
    then: Vec<Then>,
    first_deadline: Time,
    /// When it is sealed at the latest.
    due: Time,
    has_repeat: bool,
}

impl Gathering {
    pub fn is_empty(&self) -> bool {
        self.bursts.iter().all(Option::is_none)
    }

    pub fn has_stored(&self, traffic: Traffic) -> bool {
        Stream::ALL.into_iter().zip(&self.bursts).any(|(stream, gathered)| {
            Traffic::of(stream) == traffic
                && gathered.as_ref().is_some_and(|it| it.way == Way::Stored)
        })
    }

    /// Until when the gathered requests wait for a receipt, if they do.
    fn held_until(&self, pace: &Pace, now: Time) -> Option<Time> {
        let gathered = self.bursts[Stream::Requests as usize].as_ref()?;
        let is_small = gathered.builder.count() < BURST_WORTHWHILE;
        (is_small && gathered.due > now && pace.is_congested()).then_some(gathered.due)
    }
}

impl Outbound {
    pub fn gather(&mut self, core: &mut Core, peer: Identity, outgoing: Outgoing, way: Way) {
        let stream = outgoing.stream();
        // Stored bursts leave in the order of the log, so what came before this must be sealed first.
        match (way, stream) {
            (Way::Stored, Stream::LargeRequests) => self.seal(core, peer, Stream::Requests),
            (Way::Stored, Stream::LargeReplies) => self.seal(core, peer, Stream::Replies),
            _ => {}
        }
        let deadline = match &outgoing.then {
            Then::Wait(waiter) if waiter.withdraws => waiter.until,
            _ => outgoing.unsealed.deadline,
        };
        // An answer to an auditor is not stored, so it shares a burst with nothing that is.
        let is_alone = outgoing.unsealed.slot.size() >= LARGE_PAYLOAD_BYTES
            || outgoing.unsealed.scope.capability.reads_log()
            || (outgoing.is_repeat && !self.get(peer).is_linked());
        let channel = self.get(peer);
        let is_separate =
            way == Way::Stored && stream.carries_requests() && channel.separates_tasks(core, &peer);
        let lone_task = is_separate.then_some(outgoing.unsealed.scope.task);
        let is_apart =
            |first: Time| deadline.since(first).max(first.since(deadline)) > DEADLINE_SPREAD;
        if channel.gathering.bursts[stream as usize].as_ref().is_some_and(|gathered| {
            is_alone
                || gathered.way != way
                || gathered.lone_task != lone_task
                || (!channel.is_linked() && is_apart(gathered.first_deadline))
        }) {
            self.seal(core, peer, stream);
        }
        let channel = self.peers.entry(peer).or_default();
        match &mut channel.session {
            _ if way == Way::Live => channel.flows.spend(&outgoing, stream),
            Some(session) if session.stage != Stage::Opening && stream.carries_requests() => {
                session.window.note_post(outgoing.unsealed.scope.task);
            }
            _ => {}
        }
        let gathered = channel.gathering.bursts[stream as usize].get_or_insert_with(|| {
            self.unsealed.push(peer);
            let due = core.now + GATHER_MAX;
            Box::new(Gathered {
                way,
                lone_task,
                first_deadline: deadline,
                due,
                ..Gathered::default()
            })
        });
        gathered.due = match &outgoing.then {
            // Held, it must still have most of its time left.
            Then::Wait(waiter)
                if !waiter.wants_only_logged
                    && waiter.until.min(deadline) > gathered.due + 10 * GATHER_MAX =>
            {
                gathered.due
            }
            _ => core.now,
        };
        gathered.has_repeat |= outgoing.is_repeat;
        gathered.builder.push(outgoing.unsealed);
        gathered.about.push(outgoing.about);
        gathered.then.push(outgoing.then);
        if is_alone || gathered.builder.is_full() {
            self.seal(core, peer, stream);
        }
    }

    fn seal(&mut self, core: &mut Core, peer: Identity, stream: Stream) {
        let channel = self.peers.entry(peer).or_default();
        let Some(gathered) = channel.gathering.bursts[stream as usize].take() else { return };
        let Gathered { way, lone_task, builder, about, then, has_repeat, .. } = *gathered;
        let mut session =
            channel.session.as_mut().filter(|session| session.stage != Stage::Opening);
        let offered = session.is_some() || has_repeat;
        let numbering = match &mut session {
            Some(session) if way == Way::Live => &mut session.numbering,
            _ => &mut channel.numbering,
        };
        let lane = Lane {
            run: lone_task.map_or(numbering.run, |task| run_of(numbering.run, &task)),
            stream,
        };
        let first_sequence = numbering.next;
        numbering.next += builder.count() as u64;

        let sender = core.ledger.identity();
        let route = Route { version: Version, sender, receiver: peer, lane, time: core.now };
        let burst = builder.seal(&core.setup.key, route, first_sequence);
        core.recall_peer(&peer);
        let (number, entry) =
            core.record_entry(Event::Sent(Box::new(Sent { burst, offered, about })));
        let unreceipted = core.ledger.unreceipted(&peer, Position::new(number, 0));
        core.sweep_at(unreceipted.expect("it was just logged").wanted_until());
        let sent = sent_of(&entry);
        if sent.answers_auditor() {
            channel.unstored.insert(number, entry.clone());
        }
        match session {
            Some(session) if way == Way::Live => {
                channel.flows.note_sent(stream, core.now);
                self.large_replies.hold(sent, core.now);
                session.window.hold(number, entry, false);
            }
            Some(session) => {
                session.window.store(number, sent);
                self.resending.insert(peer);
            }
            None => {}
        }
        let mut waiters = Vec::with_capacity(then.len());
        for (index, then) in then.into_iter().enumerate() {
            match then {
                Then::Nothing => {}
                Then::Wait(waiter) => waiters.push((Position::new(number, index), waiter)),
                Then::Release(signal, units) => core.release(signal, units),
            }
        }
        if !waiters.is_empty() {
            self.events.push_back(OutboundEvent::Sealed(peer, waiters));
        }
        self.want(core, peer);
    }

    pub fn seal_peer(&mut self, core: &mut Core, peer: Identity) {
        Stream::ALL.into_iter().for_each(|stream| self.seal(core, peer, stream));
        self.get(peer).gathering.keys.clear();
    }

    pub fn seal_all(&mut self, core: &mut Core) {
        std::mem::take(&mut self.unsealed).into_iter().for_each(|peer| self.seal_peer(core, peer));
    }

    /// Nothing waits for a burst to fill: whatever has been gathered is sealed before each commit,
    /// except the few requests that would only queue at a congested peer.
    pub fn seal_due(&mut self, core: &mut Core) {
        self.held_until = Time::NEVER;
        if core.has_deferred() {
            return self.seal_all(core);
        }

        let mut peers = std::mem::take(&mut self.unsealed);
        peers.sort_unstable();
        peers.dedup();
        for peer in peers {
            let channel = self.get(peer);
            let until = channel.gathering.held_until(&channel.flows.pace, core.now);
            let Some(until) = until.filter(|_| channel.is_linked()) else {
                self.seal_peer(core, peer);
                continue;
            };
            let others = Stream::ALL.into_iter().filter(|stream| *stream != Stream::Requests);
            others.for_each(|stream| self.seal(core, peer, stream));
            self.held_until = self.held_until.min(until);
            self.unsealed.push(peer);
        }
    }
}
