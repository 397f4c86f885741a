//! The writer's side of sending sessions: when to have one, and what its news means.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sealwire_proto::envelope::Stream;
use sealwire_proto::ledger::{Ledger, Telling, Unreceipted};
use sealwire_proto::limits::UNSETTLED_AGE_MAX;
use sealwire_proto::receipt::VerifiedReceipt;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::revocation::Duty;
use sealwire_proto::{Identity, Position, Time};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::command::{LinkNews, SessionId, SessionRequest, Trouble};
use super::flows::Flows;
use super::sealing::Gathering;
use super::{Result, Writer};

pub struct Links {
    pub run: [u8; 16],
    /// Kept for the whole run, since each holds its lanes' next number.
    pub peers: BTreeMap<Identity, Link>,
    /// Peers that have envelopes waiting for a seal.
    pub unsealed: Vec<Identity>,
    /// When the first of those that wait for a receipt stops waiting.
    pub held_until: Time,
}

#[derive(Default)]
pub struct Link {
    pub flows: Flows,
    pub gathering: Gathering,
    session: Option<Session>,
    /// Those given in this run, which win over the log's.
    addresses: Vec<String>,
    /// Stay connected with nothing to send, so that the peer can call back.
    is_pinned: bool,
    /// A connection appeared while the last session was still ending.
    has_new_connection: bool,
    failures: u32,
    pub trouble: Option<String>,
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

impl Links {
    pub fn new(ledger: &Ledger) -> Self {
        let mut peers = BTreeMap::new();
        for (identity, peer) in ledger.peers().filter(|(_, peer)| !peer.unreceipted.is_empty()) {
            let link: &mut Link = peers.entry(*identity).or_default();
            peer.unreceipted.values().for_each(|burst| link.flows.inherit(burst.sent()));
        }
        Self { run: rand::random(), peers, unsealed: Vec::new(), held_until: Time::NEVER }
    }

    #[inline]
    pub fn get(&mut self, peer: Identity) -> &mut Link {
        self.peers.entry(peer).or_default()
    }

    pub fn trouble(&self, peer: &Identity) -> Option<String> {
        self.peers.get(peer)?.trouble.clone()
    }

    /// What a reopened log does not know: each peer's addresses, and whether it is pinned.
    pub fn peers_to_keep(&self) -> Vec<(Identity, Vec<String>, bool)> {
        self.peers
            .iter()
            .map(|(peer, link)| (*peer, link.addresses.clone(), link.is_pinned))
            .collect()
    }

    pub fn end_sessions(&mut self) {
        self.peers.values_mut().for_each(|link| link.session = None);
    }
}

impl Link {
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

impl Writer {
    /// Sets where a peer is dialled from now on.
    #[inline]
    pub fn address(&mut self, peer: Identity, addresses: &[String]) {
        if addresses.is_empty() {
            return;
        }
        let link = self.links.get(peer);
        if link.addresses != addresses {
            link.addresses = addresses.to_vec();
            if link.session.take_if(|session| session.stage == Stage::Opening).is_some() {
                self.want(peer);
            }
        }
    }

    /// Like [`address`](Self::address), for a peer that may first be dialled in a later run.
    pub fn keep_address(&mut self, peer: Identity, addresses: Vec<String>) {
        let is_logged = self.ledger.peer(&peer).is_some_and(|logged| logged.addresses == addresses);
        if !is_logged && !addresses.is_empty() && peer != self.ledger.identity() {
            self.record(Event::Addressed { peer, addresses: addresses.clone() });
            self.address(peer, &addresses);
        }
    }

    /// Whether `peer` has an address, or a session without one.
    pub(super) fn can_reach(&self, peer: &Identity) -> bool {
        self.links
            .peers
            .get(peer)
            .is_some_and(|link| link.is_linked() || !link.addresses.is_empty())
            || self.ledger.peer(peer).is_some_and(|logged| !logged.addresses.is_empty())
    }

    pub(super) fn keep_peers(&mut self, peers: Vec<(Identity, Vec<String>, bool)>) {
        for (peer, addresses, is_pinned) in peers {
            self.address(peer, &addresses);
            if is_pinned {
                self.pin(peer);
            }
        }
    }

    pub fn pin(&mut self, peer: Identity) {
        self.links.get(peer).is_pinned = true;
        self.want(peer);
    }

    /// Makes sure that a session to `peer` is open or being opened.
    #[inline]
    pub(super) fn want(&mut self, peer: Identity) {
        // One that does not dial soon links or ends, and is then replaced.
        if self.links.get(peer).session.is_none() {
            self.open_session(peer, true);
        }
    }

    fn open_session(&mut self, peer: Identity, persists: bool) {
        if self.is_halted() {
            return;
        }
        let logged = self.ledger.peer(&peer);
        let held = logged.and_then(|logged| logged.head);
        let logged = logged.map(|logged| logged.addresses.clone()).unwrap_or_default();
        let link = self.links.get(peer);
        let addresses = if link.addresses.is_empty() { &logged } else { &link.addresses }.clone();

        let mut receivers = Vec::new();
        let bursts = Stream::ALL.map(|_| {
            let (sender, receiver) = unbounded_channel();
            (receivers.push(receiver), sender).1
        });
        let (id, (_ended, ended)) = (SessionId::next(), oneshot::channel());
        link.session = Some(Session { id, persists, stage: Stage::Opening, bursts, _ended });
        link.has_new_connection = false;
        drop(self.setup.sessions.send(SessionRequest {
            peer,
            session: id,
            addresses: addresses.clone(),
            persists,
            failures: if persists { link.failures } else { 0 },
            held,
            offers: self.witnesses.offers_to(&peer),
            bursts: receivers.try_into().expect("one for each stream"),
            ended,
        }));
        // Logged, so that what is still unreceipted after a restart finds its way.
        if persists && addresses != logged {
            self.record(Event::Addressed { peer, addresses });
        }
    }

    /// Shows a known peer the head that this node holds as soon as they meet. A stranger gets no
    /// session, since each one is logged.
    pub(super) fn note_connection(&mut self, peer: Identity) -> Result {
        if self.ledger.peer(&peer).is_some() {
            let link = self.links.get(peer);
            link.has_new_connection = true;
            if link.session.is_none() {
                self.open_session(peer, false);
            }
        }
        Ok(())
    }

    pub(super) fn resume_links(&mut self) -> Result {
        self.send_revocations(None)?;
        self.wanted_peers().into_iter().for_each(|peer| self.want(peer));
        Ok(())
    }

    /// The peers that something is still waiting on.
    pub(super) fn wanted_peers(&self) -> BTreeSet<Identity> {
        let with_work = self.links.peers.keys().copied().filter(|peer| self.has_work_for(peer));
        with_work.chain(self.awaited_peers()).collect()
    }

    fn is_wanted(&self, peer: &Identity) -> bool {
        self.has_work_for(peer) || self.awaited_peers().any(|awaited| awaited == *peer)
    }

    /// Whether `peer` is pinned, or something is to be sent to it.
    fn has_work_for(&self, peer: &Identity) -> bool {
        let is_live = |burst: &Unreceipted| burst.last_deadline > self.now;
        self.links.peers.get(peer).is_some_and(|link| link.is_pinned || link.flows.is_busy())
            || self.ledger.peer(peer).is_some_and(|peer| peer.unreceipted.values().any(is_live))
    }

    /// The peers from which this node wants to hear, with repeats.
    fn awaited_peers(&self) -> impl Iterator<Item = Identity> {
        let called = self.ledger.calls().filter(|(_, call)| call.deadline > self.now);
        // Only a session shows that a peer's log is new, and has forgotten a revocation.
        let deliveries = self.ledger.tellings().values().flat_map(Telling::deliveries);
        let recipients = deliveries.map(|delivery| &delivery.recipient);
        let told = recipients
            .filter(|one| one.duty != Duty::Hear && one.until > self.now)
            .map(|one| one.peer);
        self.waiting.peers().chain(called.map(|(_, call)| call.peer)).chain(told)
    }

    pub(super) fn hear(&mut self, peer: Identity, session: SessionId, news: LinkNews) -> Result {
        let link = self.links.get(peer);
        let Some(current) = link.session.as_ref().filter(|current| current.id == session) else {
            return Ok(());
        };
        match news {
            LinkNews::Receipt(receipt) if current.stage == Stage::Opening => {
                self.link(peer, *receipt)
            }
            LinkNews::Receipt(receipt) => match self.ledger.decide_receipt(*receipt) {
                Some(event) => {
                    link.failures = 0;
                    self.record_settlement(peer, event)
                }
                // Its next proof would start from a head that was not kept, so the session starts anew.
                None => self.end_session(
                    peer,
                    Some(Trouble::passing("it receipted nothing that was owed")),
                ),
            },
            LinkNews::Pause(task) => Ok(link.flows.pause(task)),
            LinkNews::Resume(task) => {
                link.flows.resume(&task);
                self.unblock(peer)
            }
            LinkNews::PassedOn(revoked) => {
                self.note_passed_on(peer, revoked);
                Ok(())
            }
            LinkNews::Witnessed(answer) => self.hear_witness(peer, answer),
            LinkNews::Trouble(trouble) => self.note_trouble(peer, trouble),
            LinkNews::Ended(trouble) => self.end_session(peer, trouble),
        }
    }

    fn link(&mut self, peer: Identity, receipt: VerifiedReceipt) -> Result {
        // Bursts gathered while the peer was away are sealed as never offered.
        self.seal_peer(peer);
        for event in self.ledger.decide_link(receipt) {
            self.record_settlement(peer, event)?;
        }
        self.send_revocations(Some(peer))
    }

    /// Records an entry that may take bursts out of `peer`'s outbox, and returns their credit.
    pub(super) fn record_settlement(&mut self, peer: Identity, event: Event) -> Result {
        let numbers = match &event {
            Event::Receipted { settles, .. } => settles.clone(),
            Event::Abandoned { bursts, .. } => bursts.iter().map(|&(number, _)| number).collect(),
            _ => Vec::new(),
        };
        let link = self.links.get(peer);
        for burst in
            numbers.iter().filter_map(|&n| self.ledger.unreceipted(&peer, Position::new(n, 0)))
        {
            link.flows.release(burst.sent(), self.now);
        }
        if let (Event::Linked { .. }, Some(session)) = (&event, &mut link.session) {
            (session.stage, link.trouble) = (Stage::Linked, None);
            link.flows.pace.forget_receipts();
        }
        let is_forked = matches!(event, Event::Forked { .. });
        self.record(event);
        if is_forked {
            tracing::error!(%peer, "a peer signed a head that does not extend its last one");
            return self.end_session(peer, Some(Trouble::lasting(super::command::PEER_FORKED)));
        }
        self.answering.recheck(peer);
        numbers.into_iter().try_for_each(|number| self.release_controls(peer, number))?;
        self.unblock(peer)
    }

    fn note_trouble(&mut self, peer: Identity, trouble: Trouble) -> Result {
        tracing::debug!(%peer, cause = trouble.cause, "cannot reach a peer");
        self.links.get(peer).trouble = Some(trouble.cause);
        if !trouble.is_lasting {
            return Ok(());
        }
        // Only bursts whose callers all still wait are given up. A posted one keeps trying.
        self.seal_peer(peer);
        let never_left = self.ledger.peer(&peer).into_iter().flat_map(|peer| &peer.unreceipted);
        let given_up: Vec<_> = never_left
            .filter(|(number, burst)| {
                let is_awaited = |index| self.waiting.has(Position::new(**number, index));
                !burst.offered && (0..burst.sent().burst.count()).all(is_awaited)
            })
            .map(|(_, burst)| burst.entry().clone())
            .collect();
        let is_lost =
            |burst: &Unreceipted| given_up.iter().any(|lost| Arc::ptr_eq(lost, burst.entry()));
        let losses = self.ledger.decide_losses(&peer, is_lost, |_| false);
        losses.map_or(Ok(()), |event| self.record_settlement(peer, event))
    }

    fn end_session(&mut self, peer: Identity, trouble: Option<Trouble>) -> Result {
        // Sealed while it still counts as offered: it was gathered on that understanding.
        self.seal_peer(peer);
        let link = self.links.get(peer);
        link.session = None;
        link.flows.resume_all();
        if let Some(trouble) = trouble {
            link.failures = link.failures.saturating_add(1);
            self.note_trouble(peer, trouble)?;
        }
        self.unblock(peer)?;
        if self.is_wanted(&peer) {
            self.want(peer);
        } else if self.links.get(peer).has_new_connection {
            self.open_session(peer, false);
        }
        Ok(())
    }

    pub(super) fn resend(&mut self, peer: &Identity) {
        let durable = self.log.durable_size();
        let Some(link) = self.links.peers.get_mut(peer) else { return };
        let Some(session) = link.session.as_mut().filter(|s| s.stage == Stage::Linked) else {
            return;
        };
        session.stage = Stage::Sending(durable);
        let outbox =
            self.ledger.peer(peer).into_iter().flat_map(|peer| peer.unreceipted.range(..durable));
        outbox.for_each(|(_, burst)| link.send(burst.entry()));
    }

    pub(super) fn transmit(&mut self, number: u64, entry: Arc<Entry>) {
        let Some(burst) = entry.burst() else { return };
        let peer = &burst.route.receiver;
        let Some(link) = self.links.peers.get(peer) else { return };
        let stage = link.session.as_ref().map(|session| session.stage);
        let is_owed = self.ledger.unreceipted(peer, Position::new(number, 0)).is_some();
        if is_owed && matches!(stage, Some(Stage::Sending(from)) if number >= from) {
            link.send(&entry);
        }
    }

    pub(super) fn sweep_outbox(&mut self) -> Result {
        for event in self.ledger.decide_overdue(self.now) {
            if let Event::Abandoned { peer, .. } = event {
                self.record_settlement(peer, event)?;
            }
        }
        let bursts = self.ledger.peers().flat_map(|(_, peer)| peer.unreceipted.values());
        let deadlines = bursts.map(|burst| burst.last_deadline);
        let deadlines = deadlines.chain(self.ledger.calls().map(|(_, call)| call.deadline));
        let next =
            |deadline| if deadline > self.now { deadline } else { deadline + UNSETTLED_AGE_MAX };
        self.sweep_at(deadlines.map(next).min().unwrap_or(Time::NEVER));
        Ok(())
    }

    /// Ends the waits for credit that are over, and stops dialling peers that nothing waits on.
    pub(super) fn sweep_links(&mut self) -> Result {
        let mut next = Time::NEVER;
        let (mut shortened, mut given_up) = (Vec::new(), Vec::new());
        for (peer, link) in &mut self.links.peers {
            if link.flows.is_busy() {
                let give_up = |outgoing, report| given_up.push((*peer, outgoing, report));
                next = next.min(link.flows.sweep(self.now, &link.trouble, give_up));
                shortened.push(*peer);
            }
        }
        self.sweep_at(next);
        for (peer, outgoing, report) in given_up {
            self.withhold(peer, outgoing, report)?;
        }
        shortened.into_iter().try_for_each(|peer| self.unblock(peer))?;
        let wanted = self.wanted_peers();
        for (peer, link) in &mut self.links.peers {
            let is_idle =
                |session: &mut Session| session.persists && session.stage == Stage::Opening;
            if !wanted.contains(peer) {
                link.session.take_if(is_idle);
            }
        }
        Ok(())
    }

    /// Whether a peer that can be reached has yet to receipt something, or to take a head.
    pub fn awaits_receipts(&self) -> bool {
        self.awaits_witnesses()
            || self.links.peers.iter().any(|(identity, link)| {
                let owes =
                    self.ledger.peer(identity).is_some_and(|peer| !peer.unreceipted.is_empty());
                owes && link.session.is_some() && link.trouble.is_none()
            })
    }

    /// Whether a session to `peer` is open, or else what went wrong last.
    pub fn link_state(&self, peer: &Identity) -> std::result::Result<(), Option<String>> {
        let is_linked = self.links.peers.get(peer).is_some_and(Link::is_linked);
        if is_linked { Ok(()) } else { Err(self.links.trouble(peer)) }
    }
}
