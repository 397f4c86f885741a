//! What is only stored, and reading it back from the journal as credit allows.
//!
//! A burst is live if its peer is there and nothing that must arrive before it is stored. Any other is
//! stored: it leaves memory with its commit. So is a post that has no credit with a peer in a `stall`.
//! Stored bursts have lanes of their own, so that live ones of other tasks can overtake them. In a long
//! outbox each task has its own, so that a paused one holds up no other.

use sealwire_proto::envelope::{Kind, Stream};
use sealwire_proto::history::History;
use sealwire_proto::record::Event;
use sealwire_proto::{Identity, Position};

use super::flows::FlowId;
use super::large_replies::LargeReplies;
use super::sealing::lone_task;
use super::window::{Traffic, sent_of};
use super::{Channel, Outbound, Stage};
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::outgoing::Outgoing;
use crate::model::limits::{FLOW_CREDIT, Load, PEER_CREDIT};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Way {
    Live,
    #[default]
    Stored,
}

/// What `peer` has not receipted on the chosen streams, stored or not.
fn unreceipted(core: &Core, peer: &Identity, is_chosen: fn(Stream) -> bool) -> Load {
    let total = core.ledger.peer(peer).map(|peer| peer.unreceipted.total(is_chosen));
    total.map_or_else(Load::default, |total| Load { count: total.count, bytes: total.bytes })
}

/// A stream could otherwise fill the disk for a caller that has gone.
fn may_store_part(core: &Core, peer: &Identity) -> bool {
    !unreceipted(core, peer, Stream::carries_replies).reaches(FLOW_CREDIT)
}

pub fn has_reply_credit(core: &Core, peer: &Identity) -> bool {
    !unreceipted(core, peer, Stream::carries_replies).reaches(PEER_CREDIT)
}

impl Channel {
    /// How `outgoing` goes if it is first in its flow, or `None` if it must wait.
    #[inline]
    pub fn way(
        &mut self,
        core: &Core,
        peer: &Identity,
        outgoing: &Outgoing,
        large_replies: &LargeReplies,
    ) -> Result<Option<Way>> {
        let stream = outgoing.stream();
        Ok(match Traffic::of(stream) {
            Traffic::Requests => return self.way_of_request(core, peer, outgoing),
            Traffic::Control if self.is_behind(Traffic::Control) => Some(Way::Stored),
            Traffic::Control => Some(Way::Live),
            Traffic::Replies => {
                let is_behind = !self.is_linked()
                    || (outgoing.flow().is_some() && self.is_behind(Traffic::Replies))
                    || (stream == Stream::LargeReplies && !large_replies.has_room(peer, core.now));
                if !is_behind && self.flows.has_credit(outgoing) {
                    Some(Way::Live)
                } else {
                    // Once the handler has ended, its outcome is logged whatever the caller does.
                    let has_ended = self.flows.has_ended(outgoing);
                    (has_ended || (is_behind && may_store_part(core, peer))).then_some(Way::Stored)
                }
            }
        })
    }

    #[inline]
    fn way_of_request(
        &mut self,
        core: &Core,
        peer: &Identity,
        outgoing: &Outgoing,
    ) -> Result<Option<Way>> {
        let wants_reply = matches!(outgoing.unsealed.kind, Kind::Request { wants_reply: true });
        // Each open call takes memory.
        let calls = || core.ledger.peer(peer).map_or(0, |peer| peer.unreceipted.calls());
        let as_if_absent = || (!wants_reply || calls() < PEER_CREDIT.count).then_some(Way::Stored);
        let Some(session) = self.session.as_mut().filter(|it| it.stage != Stage::Opening) else {
            return Ok(as_if_absent());
        };
        let task = &outgoing.unsealed.scope.task;
        let way = if session.window.has_stored_task(core, peer, task)? {
            let has_room = !wants_reply && outgoing.is_post() && session.window.has_room_for_post();
            has_room.then_some(Way::Stored)
        } else {
            self.flows.has_credit(outgoing).then_some(Way::Live)
        };
        // Other requests go on waiting, so that a time-out can still say that they never left.
        let is_stalled =
            || self.flows.stall.has_begun(core.now) && self.flows.holds_up_post(outgoing);
        Ok(if way.is_none() && is_stalled() { as_if_absent() } else { way })
    }

    /// Whether the next stored request goes in a lane of its task's own.
    pub fn separates_tasks(&mut self, core: &Core, peer: &Identity) -> bool {
        let waiting = unreceipted(core, peer, Stream::carries_requests);
        if waiting.count == 0 || waiting.reaches(FLOW_CREDIT) {
            self.shares_lane = waiting.count == 0;
        }
        !self.shares_lane
    }

    fn is_behind(&self, traffic: Traffic) -> bool {
        !self.is_linked()
            || self.session.as_ref().is_some_and(|session| session.window.has_stored(traffic))
            || self.gathering.has_stored(traffic)
    }
}

impl Outbound {
    /// Whether one more part of the replies to `request` would be numbered without waiting.
    pub fn has_room_for_part(&self, core: &Core, peer: &Identity, request: Position) -> bool {
        let Some(channel) = self.peers.get(peer) else { return may_store_part(core, peer) };
        let is_behind =
            channel.is_behind(Traffic::Replies) || !self.large_replies.has_room(peer, core.now);
        let has_room =
            if is_behind { may_store_part(core, peer) } else { has_reply_credit(core, peer) };
        has_room && !channel.flows.is_blocked(FlowId::Replies(request))
    }

    /// The entry that linked `peer`'s session is durable.
    pub fn begin_sending(&mut self, peer: Identity) {
        let session = self.peers.get_mut(&peer).and_then(|channel| channel.session.as_mut());
        if let Some(session) = session.filter(|session| session.stage == Stage::Linked) {
            session.stage = Stage::Sending;
            self.resending.insert(peer);
        }
    }

    /// Sends the stored bursts that there is credit for. Call it only when all durable entries have
    /// had their effects, or one could overtake a live one.
    #[inline]
    pub fn resend(&mut self, core: &mut Core) -> Result {
        if self.resending.is_empty() {
            return Ok(());
        }
        for peer in std::mem::take(&mut self.resending) {
            for traffic in Traffic::ALL {
                if self.resend_traffic(core, peer, traffic)? {
                    self.resending.insert(peer);
                }
            }
            self.unblock(core, peer)?;
        }
        Ok(())
    }

    /// Returns whether the next waits for something other than this peer's receipts.
    fn resend_traffic(
        &mut self,
        core: &mut Core,
        peer: Identity,
        traffic: Traffic,
    ) -> Result<bool> {
        let channel = self.peers.get_mut(&peer).map(Box::as_mut);
        let Some(Channel { session: Some(session), flows, unstored, .. }) = channel else {
            return Ok(false);
        };
        let mut lost = Vec::new();
        let waits = loop {
            let stored = session.window.stored(traffic);
            let Some(&number) = stored.entries.front() else {
                stored.entries.shrink_to_fit();
                break false;
            };
            let Some(burst) = core.ledger.unreceipted(&peer, Position::new(number, 0)) else {
                stored.entries.pop_front();
                continue;
            };
            if session.stage != Stage::Sending || stored.on_its_way.reaches(FLOW_CREDIT) {
                break false;
            }
            if number >= core.log.durable_size() {
                break true;
            }
            if burst.stream == Stream::LargeReplies && !self.large_replies.has_room(&peer, core.now)
            {
                core.sweep_at(self.large_replies.next_stall(core.now));
                break true;
            }
            let entry = match (stored.first.take(), unstored.get(&number)) {
                (Some((first, entry)), _) if first == number => entry,
                (_, Some(entry)) => entry.clone(),
                _ => core.log.entry(number)?,
            };
            let sent = sent_of(&entry);
            // It was erased when nobody wanted it any more, or it answered an auditor in an earlier run.
            if sent.burst.messages().any(|message| message.payload_ref().is_none()) {
                lost.push((number, burst.loss()));
                stored.entries.pop_front();
                continue;
            }
            // No more than a task's credit is sent in spite of a pause, as a handler may wait for it.
            let is_long =
                || unreceipted(core, &peer, Stream::carries_requests).reaches(FLOW_CREDIT);
            if let Some(task) = lone_task(&sent.burst)
                && (session.window.is_set_aside(task) || (flows.is_paused(task) && is_long()))
            {
                session.window.set_aside(&core.log, task, number)?;
                continue;
            }
            let stored = session.window.stored(traffic);
            if !flows.keeps_order(sent) {
                stored.first = Some((number, entry));
                break false;
            }
            stored.entries.pop_front();
            flows.spend_again(sent, core.now);
            self.large_replies.hold(sent, core.now);
            session.send(&entry);
            session.window.hold(number, entry, true);
        };
        if !lost.is_empty() {
            let losses = Event::Abandoned { peer, bursts: lost, calls: Vec::new() };
            self.record_settlement(core, peer, losses)?;
            self.send_revocations(core, Some(peer))?;
        }
        Ok(waits)
    }
}
