//! All that this node sends: when to have a session with a peer, and what its receipts mean.
//!
//! An envelope waits for credit (`sending`, `flows`), is gathered into a burst and sealed (`sealing`),
//! and leaves once that is durable. It stays in the ledger's outbox until it is receipted or given up.
//! A session goes from `Opening` over `Linked` to `Sending`.

mod flows;
mod following;
mod pace;
mod sealing;
mod sending;
mod telling;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use sealwire_proto::envelope::Stream;
use sealwire_proto::ledger::{Ledger, Telling, Unreceipted};
use sealwire_proto::limits::UNSETTLED_AGE_MAX;
use sealwire_proto::receipt::VerifiedReceipt;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::revocation::Duty;
use sealwire_proto::{Head, Identity, Position, TaskId, Time};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};

use super::Result;
use super::core::Core;
use super::outgoing::Waiter;
use super::session::{PEER_FORKED, SessionError, SessionId, SessionRequest};
use crate::model::limits::PEER_CREDIT;
use flows::Flows;
use sealing::Gathering;

pub struct Outbound {
    run: [u8; 16],
    /// Kept for the whole run, since each holds its lanes' next number.
    peers: BTreeMap<Identity, Channel>,
    /// Peers that have envelopes waiting for a seal.
    unsealed: Vec<Identity>,
    /// When the first of those that wait for a receipt stops waiting.
    held_until: Time,
    /// Received requests whose handlers were told to stop, and so may make no more calls.
    stopping: BTreeSet<Position>,
    events: VecDeque<OutboundEvent>,
}

pub enum OutboundEvent {
    /// These callers' envelopes have their places in the log.
    Sealed(Identity, Vec<(Position, Waiter)>),
    /// The peer may have credit again.
    Settled(Identity),
}

/// All that concerns sending to one peer.
#[derive(Default)]
struct Channel {
    flows: Flows,
    gathering: Gathering,
    session: Option<Session>,
    /// Those given in this run, which win over the log's.
    addresses: Vec<String>,
    /// Stay connected with nothing to send, so that the peer can call back.
    is_pinned: bool,
    /// A connection appeared while the last session was still ending.
    has_new_connection: bool,
    failures: u32,
    last_error: Option<String>,
    /// This node's heads, if the peer is its witness.
    offers: Option<watch::Sender<Option<Head>>>,
}

struct Session {
    id: SessionId,
    persists: bool,
    stage: Stage,
    bursts: [UnboundedSender<Arc<Entry>>; Stream::ALL.len()],
    _ended: oneshot::Sender<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    /// Its `Linked` entry is not durable yet.
    Linked,
    /// Bursts from this entry on leave one by one. The earlier ones have been resent.
    Sending(u64),
}

impl Outbound {
    pub fn new(ledger: &Ledger) -> Self {
        let mut peers = BTreeMap::new();
        for (identity, peer) in ledger.peers().filter(|(_, peer)| !peer.unreceipted.is_empty()) {
            let channel: &mut Channel = peers.entry(*identity).or_default();
            peer.unreceipted.values().for_each(|burst| channel.flows.inherit(burst.sent()));
        }
        Self {
            run: rand::random(),
            peers,
            unsealed: Vec::new(),
            held_until: Time::NEVER,
            stopping: BTreeSet::new(),
            events: VecDeque::new(),
        }
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<OutboundEvent> {
        self.events.pop_front()
    }

    #[inline]
    fn get(&mut self, peer: Identity) -> &mut Channel {
        self.peers.entry(peer).or_default()
    }

    pub fn held_until(&self) -> Time {
        self.held_until
    }

    /// The last thing that went wrong in reaching `peer`.
    pub fn last_error(&self, peer: &Identity) -> Option<String> {
        self.peers.get(peer)?.last_error.clone()
    }

    pub fn has_reply_credit(&self, peer: &Identity) -> bool {
        self.peers.get(peer).is_none_or(|channel| !channel.flows.replies.reaches(PEER_CREDIT))
    }

    pub fn set_offers(&mut self, peer: Identity, offers: Option<watch::Sender<Option<Head>>>) {
        self.get(peer).offers = offers;
    }

    /// What a reopened log does not know: each peer's addresses, and whether it is pinned.
    pub fn peers_to_keep(&self) -> Vec<(Identity, Vec<String>, bool)> {
        self.peers
            .iter()
            .map(|(peer, channel)| (*peer, channel.addresses.clone(), channel.is_pinned))
            .collect()
    }

    pub fn end_sessions(&mut self) {
        self.peers.values_mut().for_each(|channel| channel.session = None);
    }
}

impl Channel {
    pub fn is_linked(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.stage != Stage::Opening)
    }

    fn send(&self, entry: &Arc<Entry>) {
        if let (Some(session), Some(burst)) = (&self.session, entry.burst()) {
            // If the session has just ended, the next one resends.
            drop(session.bursts[burst.route.lane.stream as usize].send(entry.clone()));
        }
    }
}

impl Outbound {
    /// Sets where a peer is dialled from now on.
    #[inline]
    pub fn set_address(&mut self, core: &mut Core, peer: Identity, addresses: &[String]) {
        if addresses.is_empty() {
            return;
        }
        let channel = self.get(peer);
        if channel.addresses != addresses {
            channel.addresses = addresses.to_vec();
            if channel.session.take_if(|session| session.stage == Stage::Opening).is_some() {
                self.want(core, peer);
            }
        }
    }

    /// Like [`set_address`](Self::set_address), for a peer that may first be dialled in a later run.
    pub fn keep_address(&mut self, core: &mut Core, peer: Identity, addresses: Vec<String>) {
        let is_logged = core.ledger.peer(&peer).is_some_and(|logged| logged.addresses == addresses);
        if !is_logged && !addresses.is_empty() && peer != core.ledger.identity() {
            core.record(Event::Addressed { peer, addresses: addresses.clone() });
            self.set_address(core, peer, &addresses);
        }
    }

    /// Whether `peer` has an address, or a session without one.
    pub fn can_reach(&self, core: &Core, peer: &Identity) -> bool {
        self.peers
            .get(peer)
            .is_some_and(|channel| channel.is_linked() || !channel.addresses.is_empty())
            || core.ledger.peer(peer).is_some_and(|logged| !logged.addresses.is_empty())
    }

    pub fn keep_peers(&mut self, core: &mut Core, peers: Vec<(Identity, Vec<String>, bool)>) {
        for (peer, addresses, is_pinned) in peers {
            self.set_address(core, peer, &addresses);
            if is_pinned {
                self.pin(core, peer);
            }
        }
    }

    pub fn pin(&mut self, core: &mut Core, peer: Identity) {
        self.get(peer).is_pinned = true;
        self.want(core, peer);
    }

    /// Makes sure that a session to `peer` is open or being opened.
    #[inline]
    pub fn want(&mut self, core: &mut Core, peer: Identity) {
        // One that does not dial soon links or ends, and is then replaced.
        if self.get(peer).session.is_none() {
            self.open_session(core, peer, true);
        }
    }

    fn open_session(&mut self, core: &mut Core, peer: Identity, persists: bool) {
        if core.is_halted() {
            return;
        }
        let logged = core.ledger.peer(&peer);
        let held = logged.and_then(|logged| logged.head);
        let logged = logged.map(|logged| logged.addresses.clone()).unwrap_or_default();
        let channel = self.get(peer);
        let addresses =
            if channel.addresses.is_empty() { &logged } else { &channel.addresses }.clone();

        let mut receivers = Vec::new();
        let bursts = Stream::ALL.map(|_| {
            let (sender, receiver) = unbounded_channel();
            receivers.push(receiver);
            sender
        });
        let id = SessionId::next();
        let (_ended, ended) = oneshot::channel();
        channel.session = Some(Session { id, persists, stage: Stage::Opening, bursts, _ended });
        channel.has_new_connection = false;
        drop(core.setup.sessions.send(SessionRequest {
            peer,
            session: id,
            addresses: addresses.clone(),
            persists,
            failures: if persists { channel.failures } else { 0 },
            held,
            offers: channel.offers.as_ref().map(watch::Sender::subscribe),
            bursts: receivers.try_into().expect("one for each stream"),
            ended,
        }));
        // Logged, so that what is still unreceipted after a restart finds its way.
        if persists && addresses != logged {
            core.record(Event::Addressed { peer, addresses });
        }
    }

    /// Shows a known peer the head that this node holds as soon as they meet. A stranger gets no
    /// session, since each one is logged.
    pub fn note_connection(&mut self, core: &mut Core, peer: Identity) {
        if core.ledger.peer(&peer).is_some() {
            let channel = self.get(peer);
            channel.has_new_connection = true;
            if channel.session.is_none() {
                self.open_session(core, peer, false);
            }
        }
    }

    /// The peers that something is to be sent to, or that the log shows to owe an answer. With repeats.
    pub fn wanted_peers(&self, core: &Core) -> impl Iterator<Item = Identity> {
        let with_work = self.peers.keys().copied().filter(|peer| self.has_work_for(core, peer));
        with_work.chain(awaited_peers(core))
    }

    /// Whether `peer` is pinned, or something is to be sent to it.
    fn has_work_for(&self, core: &Core, peer: &Identity) -> bool {
        let is_live = |burst: &Unreceipted| burst.last_deadline > core.now;
        self.peers.get(peer).is_some_and(|channel| channel.is_pinned || channel.flows.is_busy())
            || core.ledger.peer(peer).is_some_and(|peer| peer.unreceipted.values().any(is_live))
    }

    pub fn is_current(&self, peer: &Identity, session: SessionId) -> bool {
        let current = self.peers.get(peer).and_then(|channel| channel.session.as_ref());
        current.is_some_and(|current| current.id == session)
    }

    pub fn pause(&mut self, peer: Identity, task: TaskId) {
        self.get(peer).flows.pause(task);
    }

    pub fn resume(&mut self, core: &mut Core, peer: Identity, task: &TaskId) -> Result {
        self.get(peer).flows.resume(task);
        self.unblock(core, peer)
    }

    /// The first receipt of a session links it. Returns why the session must end, if it must.
    pub fn handle_receipt(
        &mut self,
        core: &mut Core,
        peer: Identity,
        receipt: VerifiedReceipt,
    ) -> Result<Option<SessionError>> {
        let is_first = !self.get(peer).is_linked();
        let events = if is_first {
            // Bursts gathered while the peer was away are sealed as never offered.
            self.seal_peer(core, peer);
            core.ledger.decide_link(receipt)
        } else if let Some(event) = core.ledger.decide_receipt(receipt) {
            self.get(peer).failures = 0;
            vec![event]
        } else {
            // Its next proof would start from a head that was not kept, so the session starts anew.
            return Ok(Some(SessionError::passing("it receipted nothing that was owed")));
        };
        for event in events {
            if matches!(event, Event::Forked { .. }) {
                tracing::error!(%peer, "a peer signed a head that does not extend its last one");
                core.record(event);
                return Ok(Some(SessionError::lasting(PEER_FORKED)));
            }
            self.record_settlement(core, peer, event)?;
        }
        if is_first {
            self.send_revocations(core, Some(peer))?;
        }
        Ok(None)
    }

    /// Records an entry that may take bursts out of `peer`'s outbox, and returns their credit.
    pub fn record_settlement(&mut self, core: &mut Core, peer: Identity, event: Event) -> Result {
        let numbers = match &event {
            Event::Receipted { settles, .. } => settles.clone(),
            Event::Abandoned { bursts, .. } => bursts.iter().map(|&(number, _)| number).collect(),
            _ => Vec::new(),
        };
        let channel = self.get(peer);
        for burst in
            numbers.iter().filter_map(|&n| core.ledger.unreceipted(&peer, Position::new(n, 0)))
        {
            channel.flows.release(burst.sent(), core.now);
        }
        if let (Event::Linked { .. }, Some(session)) = (&event, &mut channel.session) {
            session.stage = Stage::Linked;
            channel.last_error = None;
            channel.flows.pace.forget_receipts();
        }
        core.record(event);
        self.events.push_back(OutboundEvent::Settled(peer));
        for number in numbers {
            self.release_controls(core, peer, number)?;
        }
        self.unblock(core, peer)
    }

    pub fn note_error(&mut self, peer: Identity, cause: String) {
        tracing::debug!(%peer, cause, "cannot reach a peer");
        self.get(peer).last_error = Some(cause);
    }

    /// Gives up the bursts that never left and whose callers all still wait. A posted one keeps trying.
    pub fn abandon_awaited(
        &mut self,
        core: &mut Core,
        peer: Identity,
        is_awaited: impl Fn(Position) -> bool,
    ) -> Result {
        let mut given_up = Vec::new();
        for (&number, burst) in core.ledger.peer(&peer).into_iter().flat_map(|it| &it.unreceipted) {
            let mut positions = (0..burst.sent().burst.count()).map(|at| Position::new(number, at));
            if !burst.offered && positions.all(&is_awaited) {
                given_up.push(burst.entry().clone());
            }
        }
        self.abandon(core, peer, |burst| {
            given_up.iter().any(|lost| Arc::ptr_eq(lost, burst.entry()))
        })
    }

    /// The payloads of answers to auditors were not stored, so after a start those cannot be sent again.
    pub fn abandon_unstored(&mut self, core: &mut Core) -> Result {
        let peers: Vec<_> = core.ledger.peers().map(|(peer, _)| *peer).collect();
        for peer in peers {
            self.abandon(core, peer, |burst| burst.sent().answers_auditor())?;
        }
        Ok(())
    }

    fn abandon(
        &mut self,
        core: &mut Core,
        peer: Identity,
        is_lost: impl Fn(&Unreceipted) -> bool,
    ) -> Result {
        match core.ledger.decide_losses(&peer, is_lost, |_| false) {
            Some(losses) => self.record_settlement(core, peer, losses),
            None => Ok(()),
        }
    }

    pub fn end_session(&mut self, core: &mut Core, peer: Identity, has_failed: bool) {
        // Sealed while it still counts as offered: it was gathered on that understanding.
        self.seal_peer(core, peer);
        let channel = self.get(peer);
        channel.session = None;
        channel.flows.resume_all();
        channel.failures = channel.failures.saturating_add(has_failed.into());
    }

    /// Opens the next session, if there is a use for one.
    pub fn reopen(&mut self, core: &mut Core, peer: Identity, has_waiters: bool) {
        if has_waiters || self.has_work_for(core, &peer) || awaited_peers(core).any(|it| it == peer)
        {
            self.want(core, peer);
        } else if self.get(peer).has_new_connection {
            self.open_session(core, peer, false);
        }
    }

    pub fn resend(&mut self, core: &Core, peer: &Identity) {
        let durable = core.log.durable_size();
        let Some(channel) = self.peers.get_mut(peer) else { return };
        let Some(session) = channel.session.as_mut().filter(|s| s.stage == Stage::Linked) else {
            return;
        };
        session.stage = Stage::Sending(durable);
        let outbox =
            core.ledger.peer(peer).into_iter().flat_map(|peer| peer.unreceipted.range(..durable));
        outbox.for_each(|(_, burst)| channel.send(burst.entry()));
    }

    pub fn transmit(&self, core: &Core, number: u64, entry: Arc<Entry>) {
        let Some(burst) = entry.burst() else { return };
        let peer = &burst.route.receiver;
        let Some(channel) = self.peers.get(peer) else { return };
        let stage = channel.session.as_ref().map(|session| session.stage);
        let is_owed = core.ledger.unreceipted(peer, Position::new(number, 0)).is_some();
        if is_owed && matches!(stage, Some(Stage::Sending(from)) if number >= from) {
            channel.send(&entry);
        }
    }

    pub fn sweep_outbox(&mut self, core: &mut Core) -> Result {
        for event in core.ledger.decide_overdue(core.now) {
            if let Event::Abandoned { peer, .. } = event {
                self.record_settlement(core, peer, event)?;
            }
        }
        let bursts = core.ledger.peers().flat_map(|(_, peer)| peer.unreceipted.values());
        let deadlines = bursts.map(|burst| burst.last_deadline);
        let deadlines = deadlines.chain(core.ledger.calls().map(|(_, call)| call.deadline));
        let next =
            |deadline| if deadline > core.now { deadline } else { deadline + UNSETTLED_AGE_MAX };
        core.sweep_at(deadlines.map(next).min().unwrap_or(Time::NEVER));
        Ok(())
    }

    /// Ends the waits for credit that are over.
    pub fn sweep_flows(&mut self, core: &mut Core) -> Result {
        let mut next = Time::NEVER;
        let mut shortened = Vec::new();
        let mut given_up = Vec::new();
        for (peer, channel) in &mut self.peers {
            if channel.flows.is_busy() {
                let give_up = |outgoing, report| given_up.push((*peer, outgoing, report));
                next = next.min(channel.flows.sweep(core.now, &channel.last_error, give_up));
                shortened.push(*peer);
            }
        }
        core.sweep_at(next);
        for (peer, outgoing, report) in given_up {
            self.withhold(core, peer, outgoing, report)?;
        }
        shortened.into_iter().try_for_each(|peer| self.unblock(core, peer))
    }

    pub fn stop_dialling_all_but(&mut self, wanted: &BTreeSet<Identity>) {
        for (peer, channel) in &mut self.peers {
            if !wanted.contains(peer) {
                channel
                    .session
                    .take_if(|session| session.persists && session.stage == Stage::Opening);
            }
        }
    }

    /// Whether a peer that can be reached has yet to receipt something.
    pub fn awaits_receipts(&self, core: &Core) -> bool {
        self.peers.iter().any(|(identity, channel)| {
            let owes = core.ledger.peer(identity).is_some_and(|peer| !peer.unreceipted.is_empty());
            owes && channel.session.is_some() && channel.last_error.is_none()
        })
    }

    /// Whether a session to `peer` is open, or else what went wrong last.
    pub fn session_state(&self, peer: &Identity) -> std::result::Result<(), Option<String>> {
        let is_linked = self.peers.get(peer).is_some_and(Channel::is_linked);
        if is_linked { Ok(()) } else { Err(self.last_error(peer)) }
    }
}

/// The peers from which the log shows that this node wants to hear, with repeats.
fn awaited_peers(core: &Core) -> impl Iterator<Item = Identity> {
    let called = core.ledger.calls().filter(|(_, call)| call.deadline > core.now);
    // Only a session shows that a peer's log is new, and has forgotten a revocation.
    let deliveries = core.ledger.tellings().values().flat_map(Telling::deliveries);
    let recipients = deliveries.map(|delivery| &delivery.recipient);
    let told = recipients.filter(|one| one.duty != Duty::Hear && one.until > core.now);
    called.map(|(_, call)| call.peer).chain(told.map(|one| one.peer))
}
