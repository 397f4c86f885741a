//! Where a peer is dialled, and when it has a session. One goes from `Opening` over `Linked` to
//! `Sending`.

use std::collections::BTreeSet;

use sealwire_proto::Identity;
use sealwire_proto::envelope::Stream;
use sealwire_proto::ledger::{Telling, Unreceipted};
use sealwire_proto::record::Event;
use sealwire_proto::revocation::{Duty, Recipient};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::{oneshot, watch};

use super::sealing::Numbering;
use super::window::Window;
use super::{Outbound, Session, Stage};
use crate::engine::core::Core;
use crate::engine::session::{SessionId, SessionRequest};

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

    pub fn note_error(&mut self, peer: Identity, cause: String) {
        tracing::debug!(%peer, cause, "cannot reach a peer");
        self.get(peer).last_error = Some(cause);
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

    /// Whether a session to `peer` is open, or else what went wrong last.
    pub fn session_state(&self, peer: &Identity) -> std::result::Result<(), Option<String>> {
        let channel = self.peers.get(peer).ok_or(None)?;
        if channel.is_linked() { Ok(()) } else { Err(channel.last_error.clone()) }
    }
}
