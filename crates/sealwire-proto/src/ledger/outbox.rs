//! Peers, the bursts that they have not receipted, and calls that wait for their last reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Effect, Effects, Ledger, News};
use crate::envelope::{Kind, Scope};
use crate::limits::UNSETTLED_AGE_MAX;
use crate::receipt::VerifiedReceipt;
use crate::record::{Entry, Event, Loss, Sent};
use crate::{Digest, Head, Identity, Position, Time, Verdict};

/// An identity that this node has sent to, or admitted a request from.
#[derive(Debug, Default)]
pub struct Peer {
    /// The last of its heads that this node has verified.
    pub head: Option<Head>,
    pub addresses: Vec<String>,
    /// By entry, which is the order in which they must leave.
    pub unreceipted: BTreeMap<u64, Unreceipted>,
    entries_by_root: HashMap<Digest, u64>,
}

#[derive(Clone, Debug)]
pub struct Unreceipted {
    entry: Arc<Entry>,
    /// Whether it may have reached the log of the peer's `head`.
    pub offered: bool,
    pub last_deadline: Time,
}

impl Unreceipted {
    pub fn entry(&self) -> &Arc<Entry> {
        &self.entry
    }

    pub fn sent(&self) -> &Sent {
        match self.entry.event() {
            Event::Sent(sent) => sent,
            _ => unreachable!("only sent bursts enter the outbox"),
        }
    }

    fn loss(&self) -> Loss {
        if self.offered { Loss::Unknown } else { Loss::Undelivered }
    }
}

/// A sent request that waits for its last reply.
#[derive(Clone, Debug)]
pub struct Call {
    pub position: Position,
    pub peer: Identity,
    pub scope: Scope,
    pub deadline: Time,
    /// Replies received so far.
    pub parts: u64,
    /// The received request that caused it.
    pub cause: Option<Position>,
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub peers: HashMap<Identity, Peer>,
    pub calls: HashMap<Digest, Call>,
    /// Open calls that a handler made.
    onward_calls: usize,
}

impl Outbox {
    pub fn know(&mut self, peer: Identity) -> &mut Peer {
        self.peers.entry(peer).or_default()
    }

    pub fn address(&mut self, peer: Identity, addresses: &[String]) {
        self.know(peer).addresses = addresses.to_vec();
    }

    pub fn hold(&mut self, head: &Head) {
        self.know(head.owner).head = Some(*head);
    }

    pub fn is_new_log(&self, head: &Head) -> bool {
        self.held(&head.owner).is_some_and(|held| held.log != head.log)
    }

    fn held(&self, peer: &Identity) -> Option<&Head> {
        self.peers.get(peer)?.head.as_ref()
    }

    pub fn link(&mut self, head: &Head) {
        self.hold(head);
        self.know(head.owner).unreceipted.values_mut().for_each(|burst| burst.offered = true);
    }

    pub fn clear(&mut self) {
        (self.calls, self.onward_calls) = Default::default();
        for peer in self.peers.values_mut() {
            (peer.unreceipted, peer.entries_by_root) = Default::default();
        }
    }

    pub fn add(&mut self, number: u64, entry: &Arc<Entry>, sent: &Sent) {
        self.add_burst(number, entry, sent, sent.offered);
        (0..sent.burst.count())
            .for_each(|index| self.add_call(Position::new(number, index), sent, 0));
    }

    pub fn add_burst(&mut self, number: u64, entry: &Arc<Entry>, sent: &Sent, offered: bool) {
        let peer = self.know(sent.burst.route.receiver);
        let last_deadline = sent.burst.last_deadline();
        peer.unreceipted
            .insert(number, Unreceipted { entry: entry.clone(), offered, last_deadline });
        peer.entries_by_root.insert(sent.burst.seal().root, number);
    }

    /// Opens the call at `position`, if that envelope wants a reply.
    pub fn add_call(&mut self, position: Position, sent: &Sent, parts: u64) {
        let message = sent.burst.message(position.index());
        let Some(message) = message.filter(|message| message.envelope.wants_reply()) else {
            return;
        };
        let call = Call {
            position,
            peer: sent.burst.route.receiver,
            scope: message.scope.without_chain(),
            deadline: message.envelope.deadline,
            parts,
            cause: sent.about[message.index],
        };
        self.onward_calls += usize::from(call.cause.is_some());
        self.calls.insert(message.digest(), call);
    }

    /// Whether it was open.
    fn close_call(&mut self, request: &Digest) -> bool {
        let call = self.calls.remove(request);
        self.onward_calls -= usize::from(call.as_ref().is_some_and(|call| call.cause.is_some()));
        call.is_some()
    }

    pub fn note_reply(&mut self, request: &Digest, is_last: bool) {
        if is_last {
            self.close_call(request);
        } else if let Some(call) = self.calls.get_mut(request) {
            call.parts += 1;
        }
    }

    fn remove_burst(&mut self, peer: &Identity, number: u64) -> Option<Unreceipted> {
        let peer = self.peers.get_mut(peer)?;
        let burst = peer.unreceipted.remove(&number)?;
        peer.entries_by_root.remove(&burst.sent().burst.seal().root);
        Some(burst)
    }

    /// An accepted call's receipt is no news: its caller waits for the reply, with which the
    /// receipt's entry can share a sync.
    pub fn settle(
        &mut self,
        peer: &Identity,
        number: u64,
        verdicts: &[Verdict],
        effects: &mut Effects,
    ) -> Option<Unreceipted> {
        let burst = self.remove_burst(peer, number)?;
        for (message, verdict) in burst.sent().burst.messages().zip(verdicts) {
            let is_news = match message.envelope.kind {
                Kind::Reply { .. } => false,
                Kind::Request { wants_reply: true } => {
                    verdict.refusal().is_some() && self.close_call(&message.digest())
                }
                _ => true,
            };
            if is_news {
                let position = Position::new(number, message.index);
                effects.push(Effect::Tell(position, News::Verdict(verdict.clone())));
            }
        }
        Some(burst)
    }

    pub fn abandon(
        &mut self,
        peer: &Identity,
        bursts: &[(u64, Loss)],
        calls: &[(Position, Digest)],
        effects: &mut Effects,
    ) -> Vec<Unreceipted> {
        for (position, request) in calls {
            self.close_call(request);
            effects.push(Effect::Tell(*position, News::Lost(Loss::Unknown)));
        }
        let abandon = |&(number, loss): &(u64, Loss)| {
            let burst = self.remove_burst(peer, number)?;
            for message in burst.sent().burst.messages() {
                self.close_call(&message.digest());
                effects.push(Effect::Tell(Position::new(number, message.index), News::Lost(loss)));
            }
            Some(burst)
        };
        bursts.iter().filter_map(abandon).collect()
    }
}

impl Ledger {
    pub fn peer(&self, peer: &Identity) -> Option<&Peer> {
        self.outbox.peers.get(peer)
    }

    pub fn peers(&self) -> impl Iterator<Item = (&Identity, &Peer)> {
        self.outbox.peers.iter()
    }

    pub fn call(&self, request: &Digest) -> Option<&Call> {
        self.outbox.calls.get(request)
    }

    pub fn calls(&self) -> impl Iterator<Item = (&Digest, &Call)> {
        self.outbox.calls.iter()
    }

    /// How many open calls were made by handlers.
    pub fn onward_calls(&self) -> usize {
        self.outbox.onward_calls
    }

    /// The burst that holds a sent envelope, until it is receipted or abandoned.
    pub fn unreceipted(&self, peer: &Identity, sent: Position) -> Option<&Unreceipted> {
        self.peer(peer)?.unreceipted.get(&sent.entry())
    }

    /// The entries for a session's first receipt. The last is `Linked`, or else `Forked`.
    pub fn decide_link(&self, receipt: VerifiedReceipt) -> Vec<Event> {
        let head = Box::new(receipt.0.head);
        let proof = &receipt.0.consistency;
        match self.outbox.held(&head.owner) {
            // What may be in the old log must not reach the new one too, where it would run again.
            Some(held) if held.log != head.log => {
                let losses = self.decide_losses(&head.owner, |burst| burst.offered, |_| true);
                losses.into_iter().chain([Event::Linked { head }]).collect()
            }
            Some(held) if !head.extends(held, proof) => vec![Event::Forked { head }],
            _ => vec![Event::Linked { head }],
        }
    }

    /// The entry for a later receipt: `Receipted`, or `Forked` if its head does not extend the last.
    /// One that settles nothing gets no entry, or a peer could fill this log for nothing.
    pub fn decide_receipt(&self, receipt: VerifiedReceipt) -> Option<Event> {
        let mut receipt = Box::new(receipt.0);
        let head = &receipt.head;
        let peer = self.peer(&head.owner).filter(|peer| {
            peer.head.as_ref().is_some_and(|held| head.extends(held, &receipt.consistency))
        });
        let Some(peer) = peer else { return Some(Event::Forked { head: Box::new(*head) }) };
        let mut settles = Vec::new();
        receipt.bursts.retain(|burst| {
            let number = burst.leaf.burst.and_then(|root| peer.entries_by_root.get(&root));
            let fits = |number: &&u64| {
                let count = peer.unreceipted[*number].sent().burst.count();
                count == burst.leaf.verdicts.len() && !settles.contains(*number)
            };
            number.filter(fits).map(|&number| settles.push(number)).is_some()
        });
        (!settles.is_empty()).then_some(Event::Receipted { receipt, settles })
    }

    /// Gives up on what never left before its deadline, and on what a peer left unsettled for long.
    pub fn decide_overdue(&self, now: Time) -> Vec<Event> {
        let is_stale = |deadline: Time| deadline + UNSETTLED_AGE_MAX <= now;
        let is_overdue = |burst: &Unreceipted| {
            if burst.offered { is_stale(burst.last_deadline) } else { burst.last_deadline <= now }
        };
        let with_bursts =
            self.peers().filter(|(_, peer)| peer.unreceipted.values().any(is_overdue));
        let with_calls = self.calls().filter(|(_, call)| is_stale(call.deadline));
        let mut peers: Vec<_> = with_bursts
            .map(|(peer, _)| peer)
            .chain(with_calls.map(|(_, call)| &call.peer))
            .collect();
        peers.sort_unstable();
        peers.dedup();
        let losses = |peer| self.decide_losses(peer, is_overdue, |call| is_stale(call.deadline));
        peers.into_iter().filter_map(losses).collect()
    }

    /// Gives up on the chosen bursts to `peer`, and on the chosen calls that it has receipted.
    pub fn decide_losses(
        &self,
        peer: &Identity,
        is_burst_lost: impl Fn(&Unreceipted) -> bool,
        is_call_lost: impl Fn(&Call) -> bool,
    ) -> Option<Event> {
        let bursts = self.peer(peer)?.unreceipted.iter().filter(|(_, burst)| is_burst_lost(burst));
        let bursts: Vec<_> = bursts.map(|(&number, burst)| (number, burst.loss())).collect();
        let calls = self.calls().filter(|(_, call)| {
            call.peer == *peer
                && self.unreceipted(peer, call.position).is_none()
                && is_call_lost(call)
        });
        let mut calls: Vec<_> = calls.map(|(request, call)| (call.position, *request)).collect();
        calls.sort_unstable();
        (!bursts.is_empty() || !calls.is_empty()).then_some(Event::Abandoned {
            peer: *peer,
            bursts,
            calls,
        })
    }
}
