//! Asking witnesses for this node's last head before it serves, and giving them newer ones.
//!
//! A snapshot of a whole disk looks like a crash from inside. Only a peer can show what came later.

use std::collections::BTreeMap;
use std::time::Duration;

use sealwire_proto::history::{Fact, History};
use sealwire_proto::limits::CLOCK_TOLERANCE;
use sealwire_proto::record::Event;
use sealwire_proto::session::Witnessed;
use sealwire_proto::{Head, Identity, Time};
use tokio::sync::watch;

use super::{Result, Writer};
use crate::Status;
use crate::directory::birth::birth_of;

/// Heads are offered at most this often, unless something was taken back.
const OFFER_INTERVAL: Duration = Duration::from_secs(1);
/// A longer wait for witnesses is mentioned.
const QUIET_WAIT: Duration = Duration::from_secs(1);

const NOT_LOGGED: &str = "this witness does not know this node, so it forgets its head when it \
    restarts; run `sealwire peer add` there";

#[derive(Default)]
pub struct Witnesses {
    peers: BTreeMap<Identity, Witness>,
    /// The log's size after the last entry that witnesses should hold.
    news: u64,
    /// The same, for revocations and changes of trust.
    urgent_news: u64,
    last_offer: Time,
    warn_at: Option<Time>,
}

#[derive(Default)]
struct Witness {
    /// `None` until it has answered.
    held_size: Option<u64>,
    is_forgetful: bool,
    offer: watch::Sender<Option<Head>>,
}

impl Witness {
    /// One that has not answered is offered nothing, which would replace what it has to show.
    fn needs_offer(&self, size: u64) -> bool {
        self.held_size.is_some() && self.offer.borrow().is_none_or(|head| head.size < size)
    }

    fn lacks(&self, size: u64) -> bool {
        self.held_size.unwrap_or(0) < size
    }
}

impl Witnesses {
    pub fn awaited(&self) -> impl Iterator<Item = Identity> {
        self.peers.iter().filter(|(_, it)| it.held_size.is_none()).map(|(peer, _)| *peer)
    }

    /// For a session to `peer`, if that is a witness.
    pub fn offers_to(&self, peer: &Identity) -> Option<watch::Receiver<Option<Head>>> {
        self.peers.get(peer).map(|witness| witness.offer.subscribe())
    }

    pub fn next_wake(&self) -> Time {
        let is_due = self.peers.values().any(|witness| witness.needs_offer(self.news));
        let offer = if is_due { self.last_offer + OFFER_INTERVAL } else { Time::NEVER };
        offer.min(self.warn_at.unwrap_or(Time::NEVER))
    }

    pub fn describe(&self, status: &mut Status) {
        for (identity, witness) in &self.peers {
            let peer = status.peer(*identity);
            peer.witnessed_size = witness.held_size;
            if witness.is_forgetful {
                peer.trouble.get_or_insert(NOT_LOGGED.into());
            }
        }
    }
}

impl Writer {
    /// A node that only calls leaves its witnesses alone until it takes something back.
    pub(super) fn start_witnesses(&mut self) {
        let serves = self.setup.service.is_some();
        for peer in self.setup.witnesses.clone() {
            self.witnesses.peers.insert(peer.identity(), Witness::default());
            self.address(peer.identity(), peer.addresses());
            if serves {
                self.pin(peer.identity());
                self.witnesses.warn_at = Some(self.now + QUIET_WAIT);
            }
        }
    }

    /// Call it for each entry, once that is applied.
    #[inline]
    pub(super) fn note_news(&mut self, event: &Event) {
        let size = self.ledger.size();
        let is_urgent = match event {
            // Or two nodes that witness each other would never fall quiet.
            Event::Set { name, .. } if super::witnessing::is_register(name) => return,
            Event::Trusted { .. } | Event::Telling { .. } | Event::Restored { .. } => true,
            Event::Listed { removed, .. } => !removed.is_empty(),
            Event::Received(received) => super::answering::revokes(received),
            _ => false,
        };
        self.witnesses.news = size;
        if is_urgent {
            self.witnesses.urgent_news = size;
        }
    }

    /// Whether something was taken back after the first `size` entries.
    pub(super) fn has_urgent_news(&self, size: u64) -> bool {
        self.witnesses.urgent_news > size
    }

    pub(super) fn hear_witness(&mut self, peer: Identity, answer: Witnessed) -> Result {
        if !self.witnesses.peers.contains_key(&peer) {
            return Ok(());
        }
        for head in &answer.heads {
            if self.proves_rollback(head)? {
                self.note_rollback(peer, *head);
                return Ok(());
            }
        }
        let current = answer.heads.iter().filter(|head| head.log == self.ledger.log());
        let held_size = current.map(|head| head.size).max().unwrap_or(0);
        let witness = self.witnesses.peers.entry(peer).or_default();
        if !answer.is_logged && !witness.is_forgetful {
            tracing::warn!(witness = %peer, "{NOT_LOGGED}");
        }
        witness.is_forgetful = !answer.is_logged;
        witness.held_size = Some(held_size);
        Ok(())
    }

    fn proves_rollback(&self, head: &Head) -> Result<bool> {
        if head.log == self.ledger.log() {
            return Ok(!self.has_in_log(head)?);
        }
        // The snapshot may be from before a recovery.
        let born = self.log.entry(self.log.latest(Fact::born())?.unwrap_or(0))?.time();
        let other = birth_of(head.log);
        Ok(born < other && other <= self.now + CLOCK_TOLERANCE)
    }

    /// Runs after each turn, when all is durable that has to be.
    pub(super) fn keep_up_witnesses(&mut self) -> Result {
        if self.witnesses.peers.is_empty() {
            return Ok(());
        }
        if self.is_halted() {
            self.witnesses = Witnesses::default();
            return Ok(());
        }
        if self.witnesses.warn_at.take_if(|time| *time <= self.now).is_some() {
            for witness in self.witnesses.awaited() {
                tracing::warn!(
                    %witness,
                    "serving nothing until this witness answers; start it, or take it out of \
                     `witnesses` and restart this node"
                );
            }
        }
        let Witnesses { news, urgent_news, last_offer, .. } = self.witnesses;
        let is_resting = (last_offer..last_offer + OFFER_INTERVAL).contains(&self.now);
        let wanted = if is_resting && !self.setup.is_draining { urgent_news } else { news };
        if self.witnesses.peers.values().any(|witness| witness.needs_offer(wanted)) {
            // Some entries would wait for the next commit, and a head covers only what is durable.
            self.must_commit = true;
            self.flush()?;
            let head = self.head()?;
            for witness in self.witnesses.peers.values().filter(|it| it.held_size.is_some()) {
                witness.offer.send_replace(Some(head));
            }
            self.witnesses.last_offer = self.now;
        }
        Ok(())
    }

    /// The witnesses that lack a revocation or a change of trust.
    pub(super) fn uninformed_witnesses(&self) -> Vec<Identity> {
        let peers = self.witnesses.peers.iter();
        peers.filter(|(_, it)| it.lacks(self.witnesses.urgent_news)).map(|(id, _)| *id).collect()
    }

    /// Whether a witness that can be reached has yet to take the last head.
    pub(super) fn awaits_witnesses(&self) -> bool {
        self.witnesses.peers.iter().any(|(peer, witness)| match self.link_state(peer) {
            Ok(()) => witness.lacks(self.witnesses.news),
            Err(None) => witness.lacks(self.witnesses.urgent_news),
            Err(Some(_)) => false,
        })
    }
}
