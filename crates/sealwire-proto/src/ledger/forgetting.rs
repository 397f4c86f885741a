//! Moving peers that have gone, and tellings that are complete, from memory to the log and back.
//!
//! A `Forgotten` entry holds all that the ledger had of them, and the index finds it again. Before
//! anything else concerns one of them, a `Recalled` entry must bring it back.

use super::unended::UnendedBurst;
use super::{Call, Ledger, Telling, Unreceipted};
use crate::history::{Fact, History, HistoryError, Row};
use crate::record::Event;
use crate::revocation::Revoked;
use crate::{Digest, Head, Identity, Position, Time, wire_struct};

/// Peers and tellings, as the ledger had them.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    pub peers: Vec<SavedPeer>,
    /// Each with where in the log it began.
    pub tellings: Vec<(Position, Telling)>,
}
wire_struct!(Saved { peers, tellings });

#[derive(Clone, Debug)]
pub struct SavedPeer {
    pub identity: Identity,
    head: Option<Head>,
    pub addresses: Vec<String>,
    bursts: Vec<Unreceipted>,
    calls: Vec<(Digest, Call)>,
    unended: Vec<(u64, UnendedBurst)>,
}
wire_struct!(SavedPeer { identity, head, addresses, bursts, calls, unended });

impl Saved {
    /// The rows of the `Forgotten` entry `number`.
    pub(crate) fn rows(&self, number: u64, time: Time, mut add: impl FnMut(Row)) {
        for peer in &self.peers {
            add(Row::Latest(Fact::forgotten_peer(&peer.identity), number));
            if !peer.addresses.is_empty() {
                add(Row::Latest(Fact::forgotten_address(&peer.identity), number));
            }
        }
        for (_, telling) in &self.tellings {
            add(Row::Posting(Fact::forgotten_tellings()));
            add(Row::Latest(Fact::forgotten_telling(&telling.revoked), number));
            if telling.revoked.bears_on_any_grant() {
                add(Row::Posting(Fact::forgotten_broad_tellings()));
            }
            let peers = telling.deliveries().iter().map(|delivery| &delivery.recipient.peer);
            for peer in peers.filter(|peer| telling.concerns(peer, time)) {
                add(Row::Posting(Fact::told(peer)));
            }
        }
    }

    /// What the `Forgotten` entry `number` holds. Archiving leaves such entries whole.
    pub fn read(history: &impl History, number: u64) -> Result<Self, HistoryError> {
        match history.entry(number)?.event() {
            Event::Forgotten(saved) => Ok(Self::clone(saved)),
            _ => Err(HistoryError(format!("entry {number} forgets nothing"))),
        }
    }
}

impl Ledger {
    /// The chosen peers, in order.
    pub fn save_peers(&self, is_chosen: impl Fn(&Identity) -> bool) -> Vec<SavedPeer> {
        let mut saved = Vec::new();
        for (&identity, peer) in self.peers().filter(|(identity, _)| is_chosen(identity)) {
            let calls = self.calls_to(&identity).map(|(request, call)| (*request, call.clone()));
            let mut calls: Vec<_> = calls.collect();
            calls.sort_unstable_by_key(|(request, call)| (call.position, *request));
            saved.push(SavedPeer {
                identity,
                head: peer.head,
                addresses: peer.addresses.clone(),
                bursts: peer.unreceipted.iter().cloned().collect(),
                calls,
                unended: self.unended.of(&identity).map(|(at, it)| (*at, it.clone())).collect(),
            });
        }
        saved.sort_unstable_by_key(|peer| peer.identity);
        saved
    }

    /// The entry that brings `peer` back, if it is forgotten.
    pub fn decide_recall_peer(
        &self,
        peer: &Identity,
        history: &impl History,
    ) -> Result<Option<Event>, HistoryError> {
        if self.peer(peer).is_some() {
            return Ok(None);
        }
        let Some(number) = history.latest(Fact::forgotten_peer(peer))? else { return Ok(None) };
        // A recovered log resends nothing that it has inherited.
        let first = history.archived()?.max(history.latest(Fact::born())?.unwrap_or(0));
        let mut peers = Saved::read(history, number)?.peers;
        peers.retain(|saved| saved.identity == *peer);
        for saved in &mut peers {
            // Those revocations became due again when it was forgotten.
            saved.bursts.retain(|burst| burst.entry >= first && !burst.only_revokes());
            saved.calls.retain(|(_, call)| call.position.entry() >= first);
            saved.unended.retain(|(entry, _)| *entry >= first);
        }
        Ok(Some(Event::Recalled(Box::new(Saved { peers, tellings: Vec::new() }))))
    }

    /// The telling of `revoked`, if it is forgotten.
    pub fn forgotten_telling(
        &self,
        revoked: &Revoked,
        history: &impl History,
    ) -> Result<Option<(Position, Telling)>, HistoryError> {
        if self.telling(revoked).is_some() {
            return Ok(None);
        }
        let Some(number) = history.latest(Fact::forgotten_telling(revoked))? else {
            return Ok(None);
        };
        let tellings = Saved::read(history, number)?.tellings;
        Ok(tellings.into_iter().rfind(|(_, telling)| telling.revoked == *revoked))
    }

    /// The chosen tellings of the `Forgotten` entry `number`, less those recalled since.
    pub fn forgotten_tellings_in(
        &self,
        number: u64,
        history: &impl History,
        is_chosen: impl Fn(&Telling) -> bool,
    ) -> Result<Vec<(Position, Telling)>, HistoryError> {
        let mut found = Vec::new();
        for (place, telling) in Saved::read(history, number)?.tellings {
            if is_chosen(&telling)
                && self.telling(&telling.revoked).is_none()
                && history.latest(Fact::forgotten_telling(&telling.revoked))? == Some(number)
            {
                found.push((place, telling));
            }
        }
        Ok(found)
    }

    pub(super) fn forget(&mut self, saved: &Saved) {
        for peer in &saved.peers {
            self.outbox.peers.remove(&peer.identity);
            self.unended.forget(&peer.identity);
            for burst in &peer.bursts {
                self.tellings.note_settled(&peer.identity, burst, None);
            }
            for (request, _) in &peer.calls {
                self.outbox.close_call(request);
            }
        }
        for (place, _) in &saved.tellings {
            self.tellings.forget(*place);
        }
    }

    pub(super) fn recall(&mut self, saved: &Saved) {
        saved.peers.iter().for_each(|peer| self.restore_peer(peer.clone()));
        for (place, telling) in &saved.tellings {
            self.tellings.recall(*place, telling.clone());
        }
    }

    pub(super) fn restore_peer(&mut self, saved: SavedPeer) {
        let peer = self.outbox.know(saved.identity);
        peer.head = saved.head;
        peer.addresses = saved.addresses;
        saved.bursts.into_iter().for_each(|burst| peer.unreceipted.insert(burst));
        for (request, call) in saved.calls {
            self.outbox.open_call(request, call);
        }
        for (number, burst) in saved.unended {
            self.unended.insert(saved.identity, number, burst);
        }
    }
}
