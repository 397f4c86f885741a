//! Holding `Forgotten` and `Recalled` entries to the entries before them. Replies are judged by the
//! requests that they bring back, and receipts by the heads.

use std::collections::BTreeSet;

use super::{Ledger, Recheck, Saved, SavedPeer};
use crate::cbor::Wire;
use crate::history::{History, HistoryError};
use crate::record::Event;

impl Ledger {
    pub(super) fn recheck_forgotten(
        &self,
        saved: &Saved,
        history: &impl History,
    ) -> Result<Recheck, HistoryError> {
        let named: BTreeSet<_> = saved.peers.iter().map(|peer| peer.identity).collect();
        let mut expected = self.save_peers(|peer| named.contains(peer));
        // A node may know of newer addresses than its log does.
        for (expected, logged) in expected.iter_mut().zip(&saved.peers) {
            expected.addresses.clone_from(&logged.addresses);
        }
        compare(expected, saved, history)
    }

    pub(super) fn recheck_recalled(
        &self,
        saved: &Saved,
        history: &impl History,
    ) -> Result<Recheck, HistoryError> {
        let named: BTreeSet<_> = saved.peers.iter().map(|peer| peer.identity).collect();
        let mut expected = Vec::new();
        for peer in &named {
            if let Some(Event::Recalled(recalled)) = self.decide_recall_peer(peer, history)? {
                expected.extend(recalled.peers);
            }
        }
        compare(expected, saved, history)
    }
}

fn compare(
    expected: Vec<SavedPeer>,
    saved: &Saved,
    history: &impl History,
) -> Result<Recheck, HistoryError> {
    if expected.encode() == saved.peers.encode() {
        Ok(Recheck::Follows)
    } else if history.archived()? > 0 {
        // A ledger that is rebuilt from summaries lacks the bursts and calls that they stand for.
        Ok(Recheck::Erased)
    } else {
        Ok(Recheck::Differs(0))
    }
}
