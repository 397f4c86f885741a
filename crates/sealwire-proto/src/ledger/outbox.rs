//! Peers, the bursts that they have not receipted, and calls that wait for their last reply.

use foldhash::{HashMap, HashSet};

use super::{Bursts, Effect, Effects, Ledger, News, Unreceipted};
use crate::cbor::{Malformed, Reader, Wire, put_array};
use crate::envelope::Scope;
use crate::limits::UNSETTLED_AGE_MAX;
use crate::receipt::VerifiedReceipt;
use crate::record::{Event, Loss, Sent};
use crate::{Digest, Head, Identity, Position, Time, Verdict};

/// The room for open calls that a peer keeps while it has none.
const IDLE_CALLS_ROOM: usize = 1024;

/// An identity that this node has sent to, or admitted a request from, and has not forgotten.
#[derive(Debug, Default)]
pub struct Peer {
    /// The last of its heads that this node has verified.
    pub head: Option<Head>,
    pub addresses: Vec<String>,
    pub unreceipted: Bursts,
    /// The requests of its open calls.
    calls: HashSet<Digest>,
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
    /// See [`Extras::started`](crate::envelope::Extras::started).
    pub started: Option<bool>,
}

impl Wire for Call {
    fn put(&self, out: &mut Vec<u8>) {
        put_array(out, 8);
        self.position.put(out);
        self.peer.put(out);
        self.scope.task.put(out);
        self.scope.capability.put(out);
        self.deadline.put(out);
        self.parts.put(out);
        self.cause.put(out);
        self.started.put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fields(8)?;
        Ok(Self {
            position: reader.read()?,
            peer: reader.read()?,
            scope: Scope { task: reader.read()?, capability: reader.read()?, chain: None },
            deadline: reader.read()?,
            parts: reader.read()?,
            cause: reader.read()?,
            started: reader.read()?,
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub peers: HashMap<Identity, Peer>,
    calls: HashMap<Digest, Call>,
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
        self.know(head.owner).unreceipted.offer_all();
    }

    pub fn clear(&mut self) {
        (self.calls, self.onward_calls) = Default::default();
        for peer in self.peers.values_mut() {
            peer.unreceipted = Bursts::default();
            peer.calls = HashSet::default();
        }
    }

    pub fn add(&mut self, burst: Unreceipted, sent: &Sent) {
        let peer = sent.burst.route.receiver;
        for &(index, request) in burst.calls() {
            let message = sent.burst.message(index.into()).expect("the index is the burst's own");
            let call = Call {
                position: Position::new(burst.entry, message.index),
                peer,
                scope: message.scope.without_chain(),
                deadline: message.envelope.deadline,
                parts: 0,
                cause: sent.about[message.index],
                started: message.envelope.extras().started,
            };
            self.open_call(request, call);
        }
        self.know(peer).unreceipted.insert(burst);
    }

    pub fn open_call(&mut self, request: Digest, call: Call) {
        self.onward_calls += usize::from(call.cause.is_some());
        self.know(call.peer).calls.insert(request);
        self.calls.insert(request, call);
    }

    /// Whether it was open.
    pub fn close_call(&mut self, request: &Digest) -> bool {
        let Some(call) = self.calls.remove(request) else { return false };
        self.onward_calls -= usize::from(call.cause.is_some());
        if let Some(peer) = self.peers.get_mut(&call.peer) {
            peer.calls.remove(request);
            if peer.calls.is_empty() {
                peer.calls.shrink_to(IDLE_CALLS_ROOM);
            }
        }
        true
    }

    pub fn note_reply(&mut self, request: &Digest, is_last: bool) {
        if is_last {
            self.close_call(request);
        } else if let Some(call) = self.calls.get_mut(request) {
            call.parts = call.parts.saturating_add(1);
        }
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
        let burst = self.peers.get_mut(peer)?.unreceipted.remove(number)?;
        if burst.stream.carries_replies() {
            return Some(burst);
        }
        let mut calls = burst.calls().iter().peekable();
        for (index, verdict) in verdicts.iter().enumerate().take(burst.count()) {
            let is_news = match calls.next_if(|(at, _)| usize::from(*at) == index) {
                Some((_, request)) => verdict.refusal().is_some() && self.close_call(request),
                None => true,
            };
            if is_news {
                let position = Position::new(number, index);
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
        let Some(peer) = self.peers.get_mut(peer) else { return Vec::new() };
        for &(entry, loss) in bursts {
            if let Some(burst) = peer.unreceipted.get(entry) {
                effects.push(Effect::Lose { entry, count: burst.count(), loss });
            }
        }
        let mut entries: Vec<_> = bursts.iter().map(|&(entry, _)| entry).collect();
        entries.sort_unstable();
        let removed = peer.unreceipted.remove_all(&entries);
        for (_, request) in removed.iter().flat_map(Unreceipted::calls) {
            self.close_call(request);
        }
        removed
    }
}

impl Ledger {
    pub fn peer(&self, peer: &Identity) -> Option<&Peer> {
        self.outbox.peers.get(peer)
    }

    pub fn peers(&self) -> impl ExactSizeIterator<Item = (&Identity, &Peer)> {
        self.outbox.peers.iter()
    }

    pub fn call(&self, request: &Digest) -> Option<&Call> {
        self.outbox.calls.get(request)
    }

    pub fn calls(&self) -> impl Iterator<Item = (&Digest, &Call)> {
        self.outbox.calls.iter()
    }

    pub fn calls_to(&self, peer: &Identity) -> impl Iterator<Item = (&Digest, &Call)> {
        let requests = self.peer(peer).into_iter().flat_map(|peer| &peer.calls);
        requests.filter_map(|request| self.outbox.calls.get_key_value(request))
    }

    /// How many open calls were made by handlers.
    pub fn onward_calls(&self) -> usize {
        self.outbox.onward_calls
    }

    /// The burst that holds a sent envelope, until it is receipted or abandoned.
    pub fn unreceipted(&self, peer: &Identity, sent: Position) -> Option<&Unreceipted> {
        self.peer(peer)?.unreceipted.get(sent.entry())
    }

    /// Whether `head` is of another log than the last that its owner showed.
    pub fn is_new_log(&self, head: &Head) -> bool {
        self.outbox.is_new_log(head)
    }

    /// The entries for a session's first receipt. The last is `Linked`, or else `Forked`.
    pub fn decide_link(&self, receipt: VerifiedReceipt) -> Vec<Event> {
        let head = Box::new(receipt.0.head);
        let proof = &receipt.0.consistency;
        match self.outbox.held(&head.owner) {
            // What may be in the old log must not reach the new one too, where it would run again.
            Some(held) if held.log != head.log => {
                let losses = self.decide_losses(&head.owner, |burst| burst.offered, |_| true);
                let unheard = self.decide_unheard(&head.owner);
                losses.into_iter().chain(unheard).chain([Event::Linked { head }]).collect()
            }
            Some(held) if !head.extends(held, proof) => vec![Event::Forked { head }],
            _ => vec![Event::Linked { head }],
        }
    }

    /// The entry for a later receipt: `Receipted`, or `Forked` if its head does not extend the last.
    /// One that settles nothing gets no entry, or a peer could fill this log for nothing.
    /// `entry_of` finds the entry of a sent burst by the root under its seal.
    pub fn decide_receipt(
        &self,
        receipt: VerifiedReceipt,
        entry_of: impl Fn(&Digest) -> Option<u64>,
    ) -> Option<Event> {
        let mut receipt = Box::new(receipt.0);
        let head = &receipt.head;
        let peer = self.peer(&head.owner).filter(|peer| {
            peer.head.as_ref().is_some_and(|held| head.extends(held, &receipt.consistency))
        });
        let Some(peer) = peer else { return Some(Event::Forked { head: Box::new(*head) }) };
        let mut settles = Vec::new();
        receipt.bursts.retain(|burst| {
            let number = burst.leaf.burst.as_ref().and_then(&entry_of);
            let sent = number.and_then(|number| peer.unreceipted.get(number));
            let fits = |sent: &&Unreceipted| {
                sent.count() == burst.leaf.verdicts.len() && !settles.contains(&sent.entry)
            };
            sent.filter(fits).map(|sent| settles.push(sent.entry)).is_some()
        });
        (!settles.is_empty()).then_some(Event::Receipted { receipt, settles })
    }

    /// Gives up on what never left before its deadline, and on what a peer left unsettled for long.
    pub fn decide_overdue(&self, now: Time) -> Vec<Event> {
        let is_stale = |deadline: Time| deadline + UNSETTLED_AGE_MAX <= now;
        let is_overdue = |burst: &Unreceipted| {
            if burst.offered { is_stale(burst.last_deadline) } else { burst.last_deadline <= now }
        };
        self.decide_all_losses(is_overdue, |call| is_stale(call.deadline))
    }

    /// The first entry of a burst or call that is still wanted at `now`.
    pub fn first_wanted(&self, now: Time) -> Option<u64> {
        let bursts = self
            .peers()
            .filter_map(|(_, peer)| peer.unreceipted.iter().find(|it| it.is_needed(now)));
        let calls = self.calls().filter(|(_, call)| call.deadline > now);
        let calls = calls.map(|(_, call)| call.position.entry());
        bursts.map(|burst| burst.entry).chain(calls).chain(self.unended.first_awaited(now)).min()
    }

    /// Gives up on all that was sent before entry `end`.
    pub fn decide_losses_before(&self, end: u64) -> Vec<Event> {
        let is_burst_lost = |burst: &Unreceipted| burst.entry < end;
        let mut events = self.decide_all_losses(is_burst_lost, |call| call.position.entry() < end);
        events.extend(self.decide_unheard_before(end));
        events
    }

    fn decide_all_losses(
        &self,
        is_burst_lost: impl Fn(&Unreceipted) -> bool,
        is_call_lost: impl Fn(&Call) -> bool,
    ) -> Vec<Event> {
        let with_bursts =
            self.peers().filter(|(_, peer)| peer.unreceipted.iter().any(&is_burst_lost));
        let with_calls = self.calls().filter(|(_, call)| is_call_lost(call));
        let mut peers: Vec<_> = with_bursts
            .map(|(peer, _)| peer)
            .chain(with_calls.map(|(_, call)| &call.peer))
            .collect();
        peers.sort_unstable();
        peers.dedup();
        let losses = |peer| self.decide_losses(peer, &is_burst_lost, &is_call_lost);
        peers.into_iter().filter_map(losses).collect()
    }

    /// Gives up on the chosen bursts to `peer`, and on the chosen calls that it has receipted.
    pub fn decide_losses(
        &self,
        peer: &Identity,
        is_burst_lost: impl Fn(&Unreceipted) -> bool,
        is_call_lost: impl Fn(&Call) -> bool,
    ) -> Option<Event> {
        let bursts = self.peer(peer)?.unreceipted.iter().filter(|burst| is_burst_lost(burst));
        let bursts: Vec<_> = bursts.map(|burst| (burst.entry, burst.loss())).collect();
        let calls = self.calls_to(peer).filter(|(_, call)| {
            self.unreceipted(peer, call.position).is_none() && is_call_lost(call)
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
