//! From a submitted envelope to a sealed burst: idempotency keys, credit, lanes and numbers.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};
use sealwire_proto::burst::{BurstBuilder, Route};
use sealwire_proto::envelope::{Kind, Lane, Stream};
use sealwire_proto::history::{Fact, History};
use sealwire_proto::record::{Event, Sent};
use sealwire_proto::{Code, Identity, Position, TaskId, Time, Verdict, Version};

use super::command::{Outgoing, Report, Then};
use super::pace::Pace;
use super::{Result, Writer};
use crate::Peer;
use crate::limits::{
    BURST_WORTHWHILE, DEADLINE_SPREAD, FLOW_CREDIT, GATHER_MAX, LARGE_PAYLOAD_BYTES, Load,
    PEER_CREDIT,
};

/// Envelopes that must stay in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FlowId {
    Requests(TaskId),
    Replies(Position),
}

impl FlowId {
    fn of(kind: &Kind, task: TaskId, about: Option<Position>) -> Option<Self> {
        match kind {
            Kind::Request { .. } => Some(Self::Requests(task)),
            Kind::Reply { part: 0, ending: Some(_), .. } => None,
            Kind::Reply { .. } => about.map(Self::Replies),
            _ => None,
        }
    }
}

/// A flow changes stream only when all of it is receipted. Numbers come from one counter for each
/// peer, so they rise across that change too.
struct Flow {
    stream: Stream,
    unreceipted: Load,
    blocked: VecDeque<Outgoing>,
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

/// All that is on its way to one peer.
#[derive(Default)]
pub struct Flows {
    flows: HashMap<FlowId, Flow>,
    /// Flows that have envelopes waiting for credit, in turn.
    blocked: VecDeque<FlowId>,
    paused: HashSet<TaskId>,
    requests: Load,
    pub replies: Load,
    pub pace: Pace,
    next_sequence: u64,
    gathered: [Option<Box<Gathered>>; Stream::ALL.len()],
    /// The idempotency keys in `gathered`, which the log does not know yet.
    gathered_keys: HashSet<Fact>,
    /// Cancels and renewals, by the entry whose receipt they wait for.
    pub controls: BTreeMap<u64, Vec<Outgoing>>,
}

impl Outgoing {
    fn flow(&self) -> Option<FlowId> {
        FlowId::of(&self.unsealed.kind, self.unsealed.scope.task, self.about)
    }

    fn key(&self) -> Option<&str> {
        self.unsealed.extras.as_ref()?.key.as_deref()
    }

    fn stream(&self) -> Stream {
        match (&self.unsealed.kind, self.unsealed.slot.size() >= LARGE_PAYLOAD_BYTES) {
            (Kind::Request { .. }, false) => Stream::Requests,
            (Kind::Request { .. }, true) => Stream::LargeRequests,
            (Kind::Reply { .. }, false) => Stream::Replies,
            (Kind::Reply { .. }, true) => Stream::LargeReplies,
            _ => Stream::Control,
        }
    }

    /// Ends an envelope that never gets a number.
    pub fn finish(self, report: Report) {
        self.then.finish(report);
    }
}

impl Flows {
    pub fn is_busy(&self) -> bool {
        !self.blocked.is_empty() || !self.controls.is_empty()
    }

    pub fn pause(&mut self, task: TaskId) {
        // A peer can name tasks without end, and an honest one has few that are full.
        if self.paused.len() < PEER_CREDIT.count {
            self.paused.insert(task);
        }
    }

    pub fn resume(&mut self, task: &TaskId) {
        self.paused.remove(task);
    }

    pub fn resume_all(&mut self) {
        self.paused.clear();
    }

    fn total(&mut self, stream: Stream) -> &mut Load {
        if stream.carries_requests() { &mut self.requests } else { &mut self.replies }
    }

    fn flow(&mut self, id: FlowId, stream: Stream) -> &mut Flow {
        let new = || Flow { stream, unreceipted: Load::default(), blocked: VecDeque::new() };
        self.flows.entry(id).or_insert_with(new)
    }

    fn charge(&mut self, id: Option<FlowId>, stream: Stream, bytes: usize) {
        self.total(stream).add(1, bytes);
        if let Some(id) = id {
            let flow = self.flow(id, stream);
            flow.stream = stream;
            flow.unreceipted.add(1, bytes);
        }
    }

    /// Counts a burst that an earlier run left unreceipted.
    pub fn inherit(&mut self, sent: &Sent) {
        self.note_sent(sent.burst.route.lane.stream);
        for (message, about) in sent.messages() {
            let id = FlowId::of(&message.envelope.kind, message.scope.task, about);
            self.charge(id, sent.burst.route.lane.stream, message.size());
        }
    }

    fn note_sent(&mut self, stream: Stream) {
        if stream == Stream::Requests {
            self.pace.note_sent();
        }
    }

    /// Until when the gathered requests wait for a receipt, if they do.
    fn held_until(&self, now: Time) -> Option<Time> {
        let gathered = self.gathered[Stream::Requests as usize].as_ref()?;
        let is_small = gathered.builder.count() < BURST_WORTHWHILE;
        (is_small && gathered.due > now && self.pace.is_congested()).then_some(gathered.due)
    }

    pub fn release(&mut self, sent: &Sent, now: Time) {
        let burst = &sent.burst;
        if burst.route.lane.stream == Stream::Requests {
            self.pace.note_settled(burst.route.time, now);
        }
        self.total(burst.route.lane.stream).remove(burst.count(), burst.payloads().bytes().len());
        for (message, about) in sent.messages() {
            let Some(id) = FlowId::of(&message.envelope.kind, message.scope.task, about) else {
                continue;
            };
            let Some(flow) = self.flows.get_mut(&id) else { continue };
            flow.unreceipted.remove(1, message.size());
            if flow.unreceipted.count == 0 && flow.blocked.is_empty() {
                self.flows.remove(&id);
            }
        }
    }

    /// The stream that `outgoing` may take now, if it is first in its flow.
    fn credit(
        &self,
        id: FlowId,
        flow: Option<&Flow>,
        outgoing: &Outgoing,
        is_linked: bool,
    ) -> Option<Stream> {
        let wanted = outgoing.stream();
        let is_full = |total: Load| {
            total.reaches(PEER_CREDIT)
                || flow.is_some_and(|flow| flow.unreceipted.reaches(FLOW_CREDIT))
        };
        let must_wait = match (id, &outgoing.unsealed.kind) {
            // A handler's call may be what the paused task's own handlers are waiting for.
            (FlowId::Requests(_), Kind::Request { wants_reply: true })
                if outgoing.about.is_some() =>
            {
                is_full(self.requests)
            }
            (FlowId::Requests(task), _) => {
                is_full(self.requests) || (!self.paused.is_empty() && self.paused.contains(&task))
            }
            // Once the handler has ended, its outcome is logged whatever the caller does.
            (FlowId::Replies(_), _) => {
                let last = flow.and_then(|flow| flow.blocked.back()).unwrap_or(outgoing);
                let has_ended = matches!(last.unsealed.kind, Kind::Reply { ending: Some(_), .. });
                !has_ended && is_full(self.replies)
            }
        };
        match flow.filter(|flow| flow.unreceipted.count > 0) {
            _ if must_wait => None,
            Some(flow) if flow.stream != wanted && is_linked => None,
            Some(flow) => Some(flow.stream),
            None => Some(wanted),
        }
    }

    /// The next envelope of a blocked flow that has credit.
    fn take_unblocked(&mut self, id: FlowId, is_linked: bool) -> Option<(Outgoing, Stream)> {
        let flow = self.flows.get(&id)?;
        let stream = self.credit(id, Some(flow), flow.blocked.front()?, is_linked)?;
        Some((self.flows.get_mut(&id)?.blocked.pop_front()?, stream))
    }

    /// Gives up requests whose callers have gone or run out of time, and says when to look again.
    pub fn sweep(
        &mut self,
        now: Time,
        trouble: &Option<String>,
        mut give_up: impl FnMut(Outgoing, Report),
    ) -> Time {
        let mut next = Time::NEVER;
        let mut keep = |outgoing: Outgoing| match &outgoing.then {
            Then::Wait(waiter)
                if waiter.is_gone() || waiter.until.min(outgoing.unsealed.deadline) <= now =>
            {
                let full = || "it has not worked through what it was sent before".into();
                give_up(outgoing, Report::Undelivered(Some(trouble.clone().unwrap_or_else(full))));
                None
            }
            Then::Wait(waiter) => {
                next = next.min(waiter.until).min(outgoing.unsealed.deadline);
                Some(outgoing)
            }
            _ => Some(outgoing),
        };
        for id in &self.blocked {
            if let Some(flow) = self.flows.get_mut(id) {
                flow.blocked = flow.blocked.drain(..).filter_map(&mut keep).collect();
            }
        }
        // A cancel stays due, even when its caller has stopped waiting for it.
        for control in self.controls.values_mut().flatten() {
            match std::mem::replace(&mut control.then, Then::Nothing) {
                Then::Wait(waiter) if waiter.until <= now => {
                    waiter.finish(Report::Unknown(
                        control.about.unwrap_or_default(),
                        trouble.clone(),
                    ));
                }
                Then::Wait(waiter) => {
                    next = next.min(waiter.until);
                    control.then = Then::Wait(waiter);
                }
                _ => {}
            }
        }
        next
    }
}

impl Writer {
    pub(super) fn submit(&mut self, peer: &Peer, outgoing: Outgoing) -> Result {
        if self.is_halted() {
            let why = super::answering::OWN_ROLLBACK;
            let report = match outgoing.key() {
                // The first envelope with this key may be in the part of the log that was lost.
                Some(_) => Report::Invalid(format!("cannot tell whether this key has run: {why}")),
                None => Report::Undelivered(Some(why.into())),
            };
            return Ok(outgoing.finish(report));
        }
        self.address(peer.identity(), peer.addresses());
        self.offer(peer.identity(), outgoing)
    }

    /// Numbers an envelope, unless the log answers for it or it has to wait for credit.
    pub(super) fn offer(&mut self, peer: Identity, outgoing: Outgoing) -> Result {
        let Some(outgoing) = self.screen(peer, outgoing)? else { return Ok(()) };
        let link = self.links.get(peer);
        let Some(id) = outgoing.flow() else {
            let stream = outgoing.stream();
            return Ok(self.gather(peer, outgoing, stream));
        };
        let flow = link.flows.flows.get(&id);
        let is_first = flow.is_none_or(|flow| flow.blocked.is_empty());
        if is_first && let Some(stream) = link.flows.credit(id, flow, &outgoing, link.is_linked()) {
            return Ok(self.gather(peer, outgoing, stream));
        }
        let wake = match &outgoing.then {
            Then::Wait(waiter) => waiter.until.min(outgoing.unsealed.deadline),
            _ => Time::NEVER,
        };
        let has_ended = matches!(outgoing.unsealed.kind, Kind::Reply { ending: Some(_), .. });
        link.flows.flow(id, outgoing.stream()).blocked.push_back(outgoing);
        link.flows.blocked.extend(is_first.then_some(id));
        self.sweep_at(wake);
        self.want(peer);
        if has_ended { self.unblock(peer) } else { Ok(()) }
    }

    /// Gives each blocked flow what credit there is.
    pub(super) fn unblock(&mut self, peer: Identity) -> Result {
        for id in std::mem::take(&mut self.links.get(peer).flows.blocked) {
            loop {
                let link = self.links.get(peer);
                let is_linked = link.is_linked();
                let Some((outgoing, stream)) = link.flows.take_unblocked(id, is_linked) else {
                    break;
                };
                if matches!(&outgoing.then, Then::Wait(waiter) if waiter.is_gone()) {
                    continue;
                }
                if let Some(outgoing) = self.screen(peer, outgoing)? {
                    self.gather(peer, outgoing, stream);
                }
            }
            let flows = &mut self.links.get(peer).flows;
            match flows.flows.get(&id) {
                Some(flow) if !flow.blocked.is_empty() => flows.blocked.push_back(id),
                Some(flow) if flow.unreceipted.count == 0 => drop(flows.flows.remove(&id)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns a request unless this node's own log settles it.
    #[inline]
    fn screen(&mut self, peer: Identity, outgoing: Outgoing) -> Result<Option<Outgoing>> {
        let unsealed = &outgoing.unsealed;
        let (Kind::Request { .. }, Some(_)) = (&unsealed.kind, &unsealed.extras) else {
            return Ok(Some(outgoing));
        };
        if let (Some(cause), Some(chain)) = (outgoing.about, &unsealed.scope.chain) {
            if let Err(verdict) = self.ledger.policy().check_revocations(chain) {
                return self
                    .withhold(peer, outgoing, Report::Refused(verdict, None))
                    .map(|()| None);
            }
            if self.serving.is_stopped(cause) {
                let why = "the request that it was made for has been cancelled or revoked";
                let report = Report::Undelivered(Some(why.into()));
                return self.withhold(peer, outgoing, report).map(|()| None);
            }
        }
        self.screen_key(peer, outgoing)
    }

    /// Ends a request that will not leave. If its key is bound, the first envelope answers for it.
    pub(super) fn withhold(
        &mut self,
        peer: Identity,
        outgoing: Outgoing,
        report: Report,
    ) -> Result {
        Ok(self.screen_key(peer, outgoing)?.map_or((), |outgoing| outgoing.finish(report)))
    }

    fn screen_key(&mut self, peer: Identity, mut outgoing: Outgoing) -> Result<Option<Outgoing>> {
        let Some(key) = outgoing.key() else { return Ok(Some(outgoing)) };
        let key = Fact::sent_key(&peer, &outgoing.unsealed.scope.task, key);
        if !self.links.get(peer).flows.gathered_keys.insert(key) {
            self.seal_peer(peer);
            self.links.get(peer).flows.gathered_keys.insert(key);
        }
        let Some(position) = self.log.latest(key)?.map(Position) else { return Ok(Some(outgoing)) };
        if position.entry() < self.log.archived()? {
            self.links.get(peer).flows.gathered_keys.remove(&key);
            let erased = Verdict::from(Code::Erased).in_field("key");
            return Ok((outgoing.finish(Report::Refused(erased, None)), None).1);
        }
        let first = self.log.logged(position)?;
        if self.waiting.story(&self.log, &first)?.frees_key() {
            return Ok(Some(outgoing));
        }
        self.links.get(peer).flows.gathered_keys.remove(&key);
        let (message, unsealed) = (first.message(), &outgoing.unsealed);
        let code =
            match message.repeated_by(&unsealed.scope.capability, Some(unsealed.slot.payload())) {
                Code::Retry if message.envelope.kind != unsealed.kind => Code::Conflict,
                code => code,
            };
        if code != Code::Retry {
            outgoing.finish(Report::Refused(Verdict::from(code).in_field("key"), None));
        } else if let Then::Wait(mut waiter) = std::mem::replace(&mut outgoing.then, Then::Nothing)
        {
            waiter.fallback = Some(Box::new((peer, outgoing)));
            self.after_commit(move |writer| writer.join(position, waiter));
        }
        Ok(None)
    }

    fn gather(&mut self, peer: Identity, outgoing: Outgoing, stream: Stream) {
        let deadline = outgoing.unsealed.deadline;
        // An answer to an auditor is not stored, so it shares a burst with nothing that is.
        let is_alone = outgoing.unsealed.slot.size() >= LARGE_PAYLOAD_BYTES
            || outgoing.unsealed.scope.capability.reads_log();
        let link = self.links.get(peer);
        let is_apart =
            |first: Time| deadline.since(first).max(first.since(deadline)) > DEADLINE_SPREAD;
        if link.flows.gathered[stream as usize].as_ref().is_some_and(|gathered| {
            is_alone || (!link.is_linked() && is_apart(gathered.first_deadline))
        }) {
            self.seal(peer, stream);
        }
        let flows = &mut self.links.peers.entry(peer).or_default().flows;
        flows.charge(outgoing.flow(), stream, outgoing.unsealed.slot.size());
        let gathered = flows.gathered[stream as usize].get_or_insert_with(|| {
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
        let Some(gathered) = link.flows.gathered[stream as usize].take() else { return };
        let Gathered { builder, about, then, .. } = *gathered;
        let first_sequence = link.flows.next_sequence;
        link.flows.next_sequence += builder.count() as u64;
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
        self.links.get(peer).flows.gathered_keys.clear();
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
            let Some(until) = link.flows.held_until(self.now).filter(|_| link.is_linked()) else {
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
