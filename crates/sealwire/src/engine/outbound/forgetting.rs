//! Which peers and tellings leave memory, and when. They go in batches, so a node that has few keeps
//! them all.

use std::collections::BTreeSet;

use sealwire_proto::ledger::Saved;
use sealwire_proto::record::Event;
use sealwire_proto::{Identity, Time};

use super::{Channel, Outbound};
use crate::engine::core::Core;
use crate::model::limits::{FORGETTING_BATCH, GONE_BURSTS_MAX};

/// How much there was after the last look.
#[derive(Default)]
pub struct Census {
    channels: usize,
    peers: usize,
    tellings: usize,
}

impl Outbound {
    /// Whether so much has come since [`forget`](Self::forget) that it should run again.
    #[inline]
    pub fn is_crowded(&self, core: &Core) -> bool {
        self.peers.len() >= self.census.channels + FORGETTING_BATCH
            || core.ledger.peers().len() >= self.census.peers + FORGETTING_BATCH
            || core.ledger.tellings().len() >= self.census.tellings + FORGETTING_BATCH
    }

    /// `is_present` says whether a peer is wanted, or has a session to this node.
    pub fn forget(&mut self, core: &mut Core, is_present: impl Fn(&Identity) -> bool) {
        if !core.is_halted() {
            core.end_stays();
            let keeps_broad = self.late_grants.keeps_tellings(core);
            forget_tellings(core, keeps_broad);
            self.forget_peers(core, is_present);
        }
        self.census = Census {
            channels: self.peers.len(),
            peers: core.ledger.peers().len(),
            tellings: core.ledger.tellings().len(),
        };
    }

    fn forget_peers(&mut self, core: &mut Core, is_present: impl Fn(&Identity) -> bool) {
        let is_gone = |peer: &Identity| {
            !is_present(peer)
                && !core.is_staying(peer)
                && self.peers.get(peer).is_none_or(|channel| channel.is_idle())
                && !core.setup.witnessing.named.contains(peer)
        };
        let known = self.peers.keys().chain(core.ledger.peers().map(|(peer, _)| peer));
        let gone: BTreeSet<_> = known.copied().filter(is_gone).collect();
        let mut bursts = 0;
        for peer in &gone {
            bursts += core.ledger.peer(peer).map_or(0, |peer| peer.unreceipted.len());
            if let Some(channel) = self.peers.get_mut(peer) {
                channel.unstored.clear();
            }
        }
        if gone.len() < FORGETTING_BATCH && bursts < GONE_BURSTS_MAX {
            return;
        }
        let mut saved = core.ledger.save_peers(|peer| gone.contains(peer));
        for peer in &mut saved {
            if let Some(channel) =
                self.peers.get(&peer.identity).filter(|it| !it.addresses.is_empty())
            {
                peer.addresses.clone_from(&channel.addresses);
            }
        }
        self.peers.retain(|peer, _| !gone.contains(peer));
        for peers in saved.chunks(FORGETTING_BATCH) {
            core.record(Event::Forgotten(Box::new(Saved {
                peers: peers.into(),
                tellings: Vec::new(),
            })));
        }
    }
}

impl Channel {
    fn is_idle(&self) -> bool {
        self.session.is_none() && self.offers.is_none() && self.gathering.is_empty()
    }
}

/// Those that last longest stay, since only their recipients are watched for a new log.
fn forget_tellings(core: &mut Core, keeps_broad: bool) {
    let tellings = core.ledger.tellings();
    if tellings.len() < 2 * FORGETTING_BATCH {
        return;
    }
    let mut complete = Vec::new();
    for (place, telling) in tellings {
        if telling.is_complete(core.now) && !(keeps_broad && telling.revoked.bears_on_any_grant()) {
            let ends = telling.deliveries().iter().map(|delivery| delivery.recipient.until);
            complete.push((ends.max().unwrap_or(Time::default()), *place));
        }
    }
    if complete.len() < 2 * FORGETTING_BATCH {
        return;
    }
    complete.sort_unstable();
    complete.truncate(complete.len() - FORGETTING_BATCH);
    for batch in complete.chunks(FORGETTING_BATCH) {
        let saved = |(_, place): &(Time, _)| (*place, core.ledger.tellings()[place].clone());
        let tellings = batch.iter().map(saved).collect();
        core.record(Event::Forgotten(Box::new(Saved { peers: Vec::new(), tellings })));
    }
}
