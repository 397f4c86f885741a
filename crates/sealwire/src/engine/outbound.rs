//! All that this node sends: when to have a session with a peer, and what its receipts mean.
//!
//! An envelope waits for credit (`sending`, `flows`), is gathered into a burst and sealed (`sealing`),
//! and leaves once that is durable. It stays in the ledger's outbox until it is receipted or given up.
//! Only a `window` of those is in memory, and the rest are read back (`resending`).
//! A session goes from `Opening` over `Linked` to `Sending`.

mod flows;
mod following;
mod forgetting;
mod large_replies;
mod pace;
mod resending;
mod resting;
mod sealing;
mod sending;
mod telling;
mod window;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::endings::VerifiedEndings;
use sealwire_proto::envelope::Stream;
use sealwire_proto::ledger::{Telling, Unreceipted};
use sealwire_proto::limits::UNSETTLED_AGE_MAX;
use sealwire_proto::receipt::VerifiedReceipt;
use sealwire_proto::record::{Entry, Event, Loss};
use sealwire_proto::revocation::{Duty, Recipient};
use sealwire_proto::{Code, Head, Identity, Position, TaskId, Time};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};

use super::Result;
use super::core::Core;
use super::outgoing::Waiter;
use super::session::{PEER_FORKED, SessionError, SessionId, SessionRequest};
use crate::model::limits::SWEEP_BURSTS_MAX;
use flows::Flows;
use forgetting::Census;
use large_replies::LargeReplies;
pub use resending::has_reply_credit;
use resting::Absence;
use sealing::{Gathering, Numbering};
use window::{Traffic, Window, sent_of};

pub struct Outbound {
    peers: BTreeMap<Identity, Box<Channel>>,
    /// Peers whose stored bursts may be able to leave.
    resending: BTreeSet<Identity>,
    large_replies: LargeReplies,
    /// About how many peers are dialled in vain.
    away: usize,
    census: Census,
    /// When a long outbox was last looked through for deadlines, and when it is next.
    outbox_rest: std::ops::Range<Time>,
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
    session: Option<Box<Session>>,
    /// That of stored bursts.
    numbering: Numbering,
    /// Whether stored requests of several tasks may share a lane: from an empty outbox until a long one.
    shares_lane: bool,
    /// Unreceipted answers to an auditor, whose payloads the log does not keep.
    unstored: BTreeMap<u64, Arc<Entry>>,
    absence: Option<Absence>,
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
    /// That of live bursts.
    numbering: Numbering,
    window: Window,
    bursts: [UnboundedSender<Arc<Entry>>; Stream::ALL.len()],
    /// Entries of the peer's log whose endings to ask for.
    questions: UnboundedSender<u64>,
    _ended: oneshot::Sender<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    /// Its `Linked` entry is not durable yet.
    Linked,
    Sending,
}

impl Outbound {
    pub fn new() -> Self {
        Self {
            peers: BTreeMap::new(),
            resending: BTreeSet::new(),
            large_replies: LargeReplies::default(),
            away: 0,
            census: Census::default(),
            outbox_rest: Time::NEVER..Time::NEVER,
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
        for channel in self.peers.values_mut() {
            channel.session = None;
            channel.flows.end_session();
        }
        self.large_replies = LargeReplies::default();
    }
}

impl Channel {
    pub fn is_linked(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.stage != Stage::Opening)
    }
}

impl Session {
    fn send(&self, entry: &Arc<Entry>) {
        let stream = sent_of(entry).burst.route.lane.stream;
        // If the session has just ended, the next one resends.
        drop(self.bursts[stream as usize].send(entry.clone()));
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
            let was_resting = channel.is_resting();
            channel.absence = None;
            let dialling = channel.session.take_if(|session| session.stage == Stage::Opening);
            if dialling.is_some() || was_resting {
                self.want(core, peer);
            }
        }
    }

    /// Like [`set_address`](Self::set_address), for a peer that may first be dialled in a later run.
    pub fn keep_address(&mut self, core: &mut Core, peer: Identity, addresses: Vec<String>) {
        if addresses.is_empty() {
            return;
        }
        core.recall_peer(&peer);
        let is_logged = core.ledger.peer(&peer).is_some_and(|logged| logged.addresses == addresses);
        if !is_logged && peer != core.ledger.identity() {
            core.record(Event::Addressed { peer, addresses: addresses.clone() });
            self.set_address(core, peer, &addresses);
        }
    }

    /// Whether `peer` has an address, or a session without one.
    pub fn can_reach(&self, core: &Core, peer: &Identity) -> bool {
        self.peers
            .get(peer)
            .is_some_and(|channel| channel.is_linked() || !channel.addresses.is_empty())
            || core.has_address(peer)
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
        self.want_now(core, peer);
    }

    /// Like [`want`](Self::want), for a peer that somebody waits for.
    pub fn want_now(&mut self, core: &mut Core, peer: Identity) {
        self.get(peer).end_rest();
        self.want(core, peer);
    }

    /// Makes sure that a session to `peer` is open or being opened, unless its dialling rests.
    #[inline]
    pub fn want(&mut self, core: &mut Core, peer: Identity) {
        // One that does not dial soon links or ends, and is then replaced.
        let channel = self.get(peer);
        if channel.session.is_none() && !channel.is_resting() {
            self.open_session(core, peer, true);
        }
    }

    fn open_session(&mut self, core: &mut Core, peer: Identity, persists: bool) {
        if core.is_halted() {
            return;
        }
        core.recall_peer(&peer);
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
        let (questions, asked) = unbounded_channel();
        channel.session = Some(Box::new(Session {
            id,
            persists,
            stage: Stage::Opening,
            numbering: Numbering::default(),
            window: Window::default(),
            bursts,
            questions,
            _ended,
        }));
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
            questions: asked,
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
        if !core.is_halted() && !core.has_revoked(&peer) {
            core.recall_peer(&peer);
        }
        if core.ledger.peer(&peer).is_some() {
            let channel = self.get(peer);
            channel.has_new_connection = true;
            if channel.session.is_none() {
                self.open_session(core, peer, false);
            }
        }
    }

    /// The peers that something is to be sent to, or that the log shows to owe an answer.
    pub fn wanted_peers(&self, core: &Core) -> BTreeSet<Identity> {
        // After a start, only the ledger knows of an outbox.
        let known = self.peers.keys().chain(core.ledger.peers().map(|(peer, _)| peer));
        let told = core.ledger.tellings().values().flat_map(Telling::deliveries);
        let told = told.map(|delivery| &delivery.recipient.peer);
        let mut peers: BTreeSet<_> = known.chain(told).copied().collect();
        peers.retain(|peer| self.is_wanted(core, peer));
        peers
    }

    fn is_wanted(&self, core: &Core, peer: &Identity) -> bool {
        let Core { ledger, now, .. } = core;
        let is_live = |burst: &Unreceipted| burst.wanted_until() > *now;
        // Only a session shows that a peer's log is new, and has forgotten a revocation.
        let is_watched = |one: &Recipient| one.duty != Duty::Hear && one.until > *now;
        self.peers.get(peer).is_some_and(|channel| channel.is_pinned || channel.flows.is_busy())
            || ledger.peer(peer).is_some_and(|peer| peer.unreceipted.iter().rev().any(is_live))
            || ledger.calls_to(peer).any(|(_, call)| call.deadline > *now)
            || ledger.awaits_endings(peer, *now)
            || ledger.deliveries_to(*peer).any(|(.., delivery)| is_watched(&delivery.recipient))
    }

    pub fn is_current(&self, peer: &Identity, session: SessionId) -> bool {
        let current = self.peers.get(peer).and_then(|channel| channel.session.as_ref());
        current.is_some_and(|current| current.id == session)
    }

    pub fn pause(&mut self, peer: Identity, task: TaskId) {
        self.get(peer).flows.pause(task);
    }

    pub fn resume(&mut self, core: &mut Core, peer: Identity, task: &TaskId) -> Result {
        let channel = self.get(peer);
        channel.flows.resume(task);
        if let Some(session) = &mut channel.session {
            session.window.resume(task);
        }
        self.resending.insert(peer);
        self.unblock(core, peer)
    }

    /// The first receipt of a session links it. Returns why the session must end, if it must.
    pub fn handle_receipt(
        &mut self,
        core: &mut Core,
        peer: Identity,
        receipt: VerifiedReceipt,
    ) -> Result<Option<SessionError>> {
        let channel = self.get(peer);
        let is_first = !channel.is_linked();
        let entry_of = |root: &_| channel.session.as_ref()?.window.entry_of(root);
        let events = if is_first {
            // Bursts gathered while the peer was away are sealed as never offered.
            self.seal_peer(core, peer);
            if core.ledger.is_new_log(receipt.head()) {
                core.recall_tellings_for(&peer)?;
            }
            core.ledger.decide_link(receipt)
        } else if let Some(event) = core.ledger.decide_receipt(receipt, entry_of) {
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
            if let Event::Receipted { receipt, settles } = &event {
                // What came again may have ended before this session began.
                for (burst, &sent) in receipt.bursts.iter().zip(settles) {
                    let is_retry = burst.leaf.verdicts.iter().all(|it| it.code == Code::Retry);
                    if is_retry && core.ledger.has_unended(&peer, sent) {
                        self.ask_endings(peer, [burst.entry]);
                    }
                }
            }
            self.record_settlement(core, peer, event)?;
        }
        if is_first {
            self.ask_endings(peer, core.ledger.unended_entries(&peer));
            self.send_revocations(core, Some(peer))?;
        }
        Ok(None)
    }

    fn ask_endings(&mut self, peer: Identity, entries: impl IntoIterator<Item = u64>) {
        if let Some(session) = &self.get(peer).session {
            entries.into_iter().for_each(|entry| _ = session.questions.send(entry));
        }
    }

    pub fn handle_endings(
        &mut self,
        core: &mut Core,
        peer: Identity,
        endings: VerifiedEndings,
    ) -> Result {
        if self.get(peer).is_linked()
            && let Some(event) = core.ledger.decide_endings(endings, &core.log)?
        {
            core.record(event);
        }
        Ok(())
    }

    /// Records an entry that may take bursts out of `peer`'s outbox, and returns their credit.
    pub fn record_settlement(&mut self, core: &mut Core, peer: Identity, event: Event) -> Result {
        let numbers = match &event {
            Event::Receipted { settles, .. } => settles.clone(),
            Event::Abandoned { bursts, .. } => bursts.iter().map(|&(number, _)| number).collect(),
            _ => Vec::new(),
        };
        let is_link = matches!(event, Event::Linked { .. });
        core.record(event);
        let channel = self.peers.entry(peer).or_default();
        for number in &numbers {
            channel.unstored.remove(number);
            if let Some(entry) = channel.session.as_mut().and_then(|it| it.window.release(*number))
            {
                channel.flows.release(sent_of(&entry), core.now);
                self.large_replies.release(sent_of(&entry), core.now);
            }
        }
        if let Some(session) = &mut channel.session {
            if is_link {
                let bursts =
                    core.ledger.peer(&peer).into_iter().flat_map(|it| it.unreceipted.iter());
                session.window = Window::new(bursts);
                session.stage = Stage::Linked;
                channel.last_error = None;
                channel.absence = None;
            } else if Traffic::ALL.into_iter().any(|traffic| session.window.has_stored(traffic)) {
                self.resending.insert(peer);
            }
        }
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
        self.abandon(core, peer, |burst| {
            !burst.offered
                && (0..burst.count()).all(|at| is_awaited(Position::new(burst.entry, at)))
        })
    }

    /// Gives up a burst that never left.
    pub fn withdraw(&mut self, core: &mut Core, peer: Identity, number: u64) -> Result {
        let bursts = vec![(number, Loss::Undelivered)];
        self.record_settlement(core, peer, Event::Abandoned { peer, bursts, calls: Vec::new() })
    }

    /// Gives up all that was sent before entry `end`, which is about to be archived.
    pub fn abandon_before(&mut self, core: &mut Core, end: u64) -> Result {
        for event in core.ledger.decide_losses_before(end) {
            let Event::Abandoned { peer, .. } = event else {
                core.record(event);
                continue;
            };
            self.record_settlement(core, peer, event)?;
            // Any other is told when its next session begins.
            if self.get(peer).is_linked() {
                self.send_revocations(core, Some(peer))?;
            }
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
        channel.failures = channel.failures.saturating_add(has_failed.into());
        channel.flows.end_session();
        channel.session = None;
        self.large_replies.end_session(&peer);
    }

    /// Opens the next session, if there is a use for one.
    pub fn reopen(&mut self, core: &mut Core, peer: Identity, has_waiters: bool) {
        if has_waiters || self.is_wanted(core, &peer) {
            self.want_now(core, peer);
        } else if self.get(peer).has_new_connection {
            self.open_session(core, peer, false);
        }
    }

    pub fn transmit(&self, number: u64, entry: &Arc<Entry>) {
        let channel = self.peers.get(&sent_of(entry).burst.route.receiver);
        let session = channel.and_then(|channel| channel.session.as_ref());
        if let Some(session) = session.filter(|session| session.window.is_live(number)) {
            session.send(entry);
        }
    }

    pub fn sweep_outbox(&mut self, core: &mut Core) -> Result {
        if self.outbox_rest.contains(&core.now) {
            core.sweep_at(self.outbox_rest.end);
            return Ok(());
        }
        for event in core.ledger.decide_overdue(core.now) {
            if let Event::Abandoned { peer, .. } = event {
                self.record_settlement(core, peer, event)?;
            }
        }
        for event in core.ledger.decide_silent(core.now) {
            core.record(event);
        }
        core.sweep_at(core.ledger.next_silence(core.now));
        let mut count = 0;
        let mut next = Time::NEVER;
        let mut note = |times: &[Time]| {
            next = next
                .min(times.iter().copied().find(|time| *time > core.now).unwrap_or(Time::NEVER));
        };
        for burst in core.ledger.peers().flat_map(|(_, peer)| peer.unreceipted.iter()) {
            count += 1;
            note(&[
                burst.wanted_until(),
                burst.last_deadline,
                burst.last_deadline + UNSETTLED_AGE_MAX,
            ]);
        }
        for (_, call) in core.ledger.calls() {
            note(&[call.deadline, call.deadline + UNSETTLED_AGE_MAX]);
        }
        core.sweep_at(next);
        if count > SWEEP_BURSTS_MAX {
            // A microsecond for each is about a hundred times what the look has cost.
            self.outbox_rest = core.now..core.now + Duration::from_micros(count);
        }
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

    /// Whether a peer that can be reached has yet to receipt something.
    pub fn awaits_receipts(&self, core: &Core) -> bool {
        self.peers.iter().any(|(identity, channel)| {
            let owes = core.ledger.peer(identity).is_some_and(|peer| !peer.unreceipted.is_empty());
            owes && channel.session.is_some() && channel.last_error.is_none()
        })
    }

    /// Whether a session to `peer` is open, or else what went wrong last.
    pub fn session_state(&self, peer: &Identity) -> std::result::Result<(), Option<String>> {
        let is_linked = self.peers.get(peer).is_some_and(|channel| channel.is_linked());
        if is_linked { Ok(()) } else { Err(self.last_error(peer)) }
    }
}
