//! Bringing back peers and tellings that were forgotten.

use sealwire_proto::Identity;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::ledger::Saved;
use sealwire_proto::record::Event;
use sealwire_proto::revocation::Revoked;

use super::Core;
use crate::engine::Result;

impl Core {
    /// Must come before any entry that makes `peer` known, or its last head would be lost. If the log
    /// cannot answer, the next commit fails, so nothing comes of what is decided meanwhile.
    pub fn recall_peer(&mut self, peer: &Identity) {
        match self.ledger.decide_recall_peer(peer, &self.log) {
            Ok(Some(event)) => {
                self.record(event);
                self.sweep_at(self.now);
            }
            Ok(None) => {}
            Err(error) => {
                self.failed_recall = Some(error.into());
                self.require_commit();
            }
        }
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
        for number in self.log.postings(Fact::told(peer))? {
            let tellings = self.ledger.forgotten_tellings_for(peer, number, &self.log, self.now)?;
            if !tellings.is_empty() {
                self.record(Event::Recalled(Box::new(Saved { peers: Vec::new(), tellings })));
            }
        }
        Ok(())
    }
}
