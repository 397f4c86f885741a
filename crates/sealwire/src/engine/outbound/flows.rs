//! Credit: how much may be on its way to one peer, on which stream, and what waits for room.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};
use sealwire_proto::envelope::{Kind, Stream};
use sealwire_proto::record::Sent;
use sealwire_proto::{Position, TaskId, Time};

use super::pace::Pace;
use super::stall::Stall;
use crate::engine::outgoing::{Outgoing, Report, Then};
use crate::model::limits::{FLOW_CREDIT, LARGE_PAYLOAD_BYTES, Load, PEER_CREDIT};

/// Envelopes that must stay in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FlowId {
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

/// A flow changes stream only when all of it that is on its way is receipted.
struct Flow {
    stream: Stream,
    unreceipted: Load,
    blocked: VecDeque<Outgoing>,
}

impl Flow {
    fn may_take(&self, stream: Stream) -> bool {
        self.unreceipted.count == 0 || self.stream == stream
    }
}

/// All that is on its way to one peer.
#[derive(Default)]
pub struct Flows {
    flows: HashMap<FlowId, Flow>,
    /// Flows that have envelopes waiting for credit, in turn.
    blocked: VecDeque<FlowId>,
    paused: HashSet<TaskId>,
    requests: Load,
    replies: Load,
    pub pace: Pace,
    pub stall: Stall,

    /// Cancels and renewals, by the entry whose receipt they wait for.
    pub controls: BTreeMap<u64, Vec<Outgoing>>,
}

impl Flows {
    pub fn is_busy(&self) -> bool {
        !self.blocked.is_empty() || !self.controls.is_empty()
    }

    /// Whether a caller waits for credit, or for a cancel or renewal to leave.
    pub fn has_waiters(&self) -> bool {
        let blocked = self.flows.values().flat_map(|flow| &flow.blocked);
        blocked.chain(self.controls.values().flatten()).any(|it| matches!(it.then, Then::Wait(_)))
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

    pub fn is_paused(&self, task: &TaskId) -> bool {
        self.paused.contains(task)
    }

    /// Nothing is on its way any more, and nothing is paused.
    pub fn end_session(&mut self) {
        let Self { mut flows, blocked, controls, .. } = std::mem::take(self);
        flows.retain(|_, flow| !flow.blocked.is_empty());
        flows.shrink_to_fit();
        flows.values_mut().for_each(|flow| flow.unreceipted = Load::default());
        *self = Self { flows, blocked, controls, ..Self::default() };
    }

    fn total(&mut self, stream: Stream) -> &mut Load {
        if stream.carries_requests() { &mut self.requests } else { &mut self.replies }
    }

    fn flow(&mut self, id: FlowId, stream: Stream) -> &mut Flow {
        let new = || Flow { stream, unreceipted: Load::default(), blocked: VecDeque::new() };
        self.flows.entry(id).or_insert_with(new)
    }

    /// Counts a live envelope that is about to get its number.
    #[inline]
    pub fn spend(&mut self, outgoing: &Outgoing, stream: Stream) {
        self.charge(outgoing.flow(), stream, outgoing.unsealed.slot.size());
    }

    fn charge(&mut self, id: Option<FlowId>, stream: Stream, bytes: usize) {
        self.total(stream).add(1, bytes);
        if let Some(id) = id {
            let flow = self.flow(id, stream);
            flow.stream = stream;
            flow.unreceipted.add(1, bytes);
        }
    }

    /// Whether a stored burst could not overtake any of its flows on another stream.
    pub fn keeps_order(&self, sent: &Sent) -> bool {
        sent.messages().all(|(message, about)| {
            let id = FlowId::of(&message.envelope.kind, message.scope.task, about);
            let flow = id.and_then(|id| self.flows.get(&id));
            flow.is_none_or(|flow| flow.may_take(sent.burst.route.lane.stream))
        })
    }

    /// Counts a stored burst that is about to leave.
    pub fn spend_again(&mut self, sent: &Sent, now: Time) {
        self.note_sent(sent.burst.route.lane.stream, now);
        for (message, about) in sent.messages() {
            let id = FlowId::of(&message.envelope.kind, message.scope.task, about);
            self.charge(id, sent.burst.route.lane.stream, message.size());
        }
    }

    pub fn note_sent(&mut self, stream: Stream, now: Time) {
        if stream.carries_requests() {
            self.stall.note_sent(now);
        }
        if stream == Stream::Requests {
            self.pace.note_sent();
        }
    }

    pub fn release(&mut self, sent: &Sent, now: Time) {
        let burst = &sent.burst;
        if burst.route.lane.stream.carries_requests() {
            self.stall.note_settled(now);
        }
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

    /// Whether `outgoing` may be on its way now, if it is first in its flow.
    #[inline]
    pub fn has_credit(&self, outgoing: &Outgoing) -> bool {
        let Some(id) = outgoing.flow() else { return !self.replies.reaches(PEER_CREDIT) };
        let is_flow_full = self.flows.get(&id).is_some_and(|flow| {
            flow.unreceipted.reaches(FLOW_CREDIT) || !flow.may_take(outgoing.stream())
        });
        let FlowId::Requests(task) = id else {
            return !is_flow_full && !self.replies.reaches(PEER_CREDIT);
        };
        // A handler's call may be what the paused task's own handlers are waiting for.
        let is_onward_call = outgoing.about.is_some()
            && matches!(outgoing.unsealed.kind, Kind::Request { wants_reply: true });
        let is_paused = !is_onward_call && !self.paused.is_empty() && self.paused.contains(&task);
        !is_flow_full && !is_paused && !self.requests.reaches(PEER_CREDIT)
    }

    /// Whether `reply` is the last to its request, or the last waits behind it.
    pub fn has_ended(&self, reply: &Outgoing) -> bool {
        let last = reply.flow().and_then(|id| self.flows.get(&id)?.blocked.back());
        last.unwrap_or(reply).unsealed.kind.is_last_reply()
    }

    /// Whether `request` is a post, or one waits behind it.
    pub fn holds_up_post(&self, request: &Outgoing) -> bool {
        let flow = request.flow().and_then(|id| self.flows.get(&id));
        request.is_post()
            || flow.is_some_and(|flow| flow.blocked.iter().rev().any(Outgoing::is_post))
    }

    #[inline]
    pub fn is_blocked(&self, id: FlowId) -> bool {
        !self.blocked.is_empty() && self.flows.get(&id).is_some_and(|it| !it.blocked.is_empty())
    }

    pub fn block(&mut self, outgoing: Outgoing) {
        let id = outgoing.flow().expect("what has no flow needs no credit");
        let blocked = &mut self.flow(id, outgoing.stream()).blocked;
        blocked.push_back(outgoing);
        if blocked.len() == 1 {
            self.blocked.push_back(id);
        }
    }

    /// The blocked flows, each of which must be given to [`end_turn`](Self::end_turn).
    pub fn take_turns(&mut self) -> VecDeque<FlowId> {
        std::mem::take(&mut self.blocked)
    }

    pub fn end_turn(&mut self, id: FlowId) {
        match self.flows.get(&id) {
            Some(flow) if !flow.blocked.is_empty() => self.blocked.push_back(id),
            Some(flow) if flow.unreceipted.count == 0 => drop(self.flows.remove(&id)),
            _ => {}
        }
    }

    /// The next envelope of a blocked flow whose turn it is.
    pub fn take_blocked(&mut self, id: FlowId) -> Option<Outgoing> {
        self.flows.get_mut(&id)?.blocked.pop_front()
    }

    pub fn put_back(&mut self, id: FlowId, outgoing: Outgoing) {
        self.flow(id, outgoing.stream()).blocked.push_front(outgoing);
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
                    waiter.finish(Report::Unknown {
                        position: control.about.unwrap_or_default(),
                        cause: trouble.clone(),
                    });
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

impl Outgoing {
    /// Whether it is a request whose caller waits only for this node's log, as with `post` and `start`.
    pub fn is_post(&self) -> bool {
        matches!(self.unsealed.kind, Kind::Request { .. })
            && matches!(&self.then, Then::Wait(waiter) if waiter.wants_only_logged)
    }

    pub fn flow(&self) -> Option<FlowId> {
        FlowId::of(&self.unsealed.kind, self.unsealed.scope.task, self.about)
    }

    pub fn stream(&self) -> Stream {
        match (&self.unsealed.kind, self.unsealed.slot.size() >= LARGE_PAYLOAD_BYTES) {
            (Kind::Request { .. }, false) => Stream::Requests,
            (Kind::Request { .. }, true) => Stream::LargeRequests,
            (Kind::Reply { .. }, false) => Stream::Replies,
            (Kind::Reply { .. }, true) => Stream::LargeReplies,
            _ => Stream::Control,
        }
    }
}
