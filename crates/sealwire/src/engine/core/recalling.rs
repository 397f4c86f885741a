//! Bringing back peers and tellings that were forgotten.

use sealwire_proto::history::{Fact, History};
use sealwire_proto::ledger::{Saved, Telling};
use sealwire_proto::record::Event;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Identity, Time};

use super::Core;
use crate::engine::Result;
use crate::model::limits::RECALLED_STAY_PER_BURST;

impl Core {
    /// Must come before any entry that makes `peer` known, or its last head would be lost. If the log
    /// cannot answer, the next commit fails, so nothing comes of what is decided meanwhile.
    pub fn recall_peer(&mut self, peer: &Identity) {
        match self.ledger.decide_recall_peer(peer, &self.log) {
            Ok(Some(event)) => {
                self.record(event);
                let bursts = self.ledger.peer(peer).map_or(0, |peer| peer.unreceipted.len());
                self.staying.insert(*peer, self.now + RECALLED_STAY_PER_BURST * bursts as u32);
                self.sweep_at(self.now);
            }
            Ok(None) => {}
            Err(error) => {
                self.failed_recall = Some(error.into());
                self.require_commit();
            }
        }
    }

    /// Lets the recalled peers whose stay is over be forgotten again.
    pub fn end_stays(&mut self) {
        self.staying.retain(|_, until| *until > self.now);
        self.sweep_at(self.staying.values().copied().min().unwrap_or(Time::NEVER));
    }

    pub fn is_staying(&self, peer: &Identity) -> bool {
        self.staying.contains_key(peer)
    }

    /// Whether the log has an address of `peer`.
    pub fn has_address(&self, peer: &Identity) -> bool {
        match self.ledger.peer(peer) {
            Some(peer) => !peer.addresses.is_empty(),
            // If the log cannot answer, dialling finds that out.
            None => !matches!(self.log.latest(Fact::forgotten_address(peer)), Ok(None)),
        }
    }

    /// Must come before any entry that adds to the telling of `revoked`.
    pub fn recall_telling(&mut self, revoked: &Revoked) -> Result {
        if let Some(telling) = self.ledger.forgotten_telling(revoked, &self.log)? {
            let saved = Saved { peers: Vec::new(), tellings: vec![telling] };
            self.record(Event::Recalled(Box::new(saved)));
        }
        Ok(())
    }

    /// `peer` has a new log, which knows nothing of what it was told.
    pub fn recall_tellings_for(&mut self, peer: &Identity) -> Result {
        let now = self.now;
        self.recall_tellings(Fact::told(peer), 0, |telling| telling.concerns(peer, now)).map(drop)
    }

    /// Recalls the chosen tellings that the entries of `fact` forgot, from entry `from` on. Returns
    /// whether there were any.
    pub fn recall_tellings(
        &mut self,
        fact: Fact,
        from: u64,
        is_chosen: impl Fn(&Telling) -> bool,
    ) -> Result<bool> {
        let size = self.ledger.size();
        for number in self.log.postings_from(fact, from, usize::MAX)? {
            let tellings = self.ledger.forgotten_tellings_in(number, &self.log, &is_chosen)?;
            if !tellings.is_empty() {
                self.record(Event::Recalled(Box::new(Saved { peers: Vec::new(), tellings })));
            }
        }
        Ok(self.ledger.size() > size)
    }
}
