//! Asking witnesses for this node's last head before it serves, and giving them newer ones.
//!
//! A snapshot of a whole disk looks like a crash from inside. Only a peer can show what came later.

use std::collections::BTreeMap;
use std::time::Duration;

use sealwire_proto::history::{Fact, History};
use sealwire_proto::limits::CLOCK_TOLERANCE;

use sealwire_proto::session::Witnessed;
use sealwire_proto::{Head, Identity, Time};
use tokio::sync::watch;

use super::Result;
use super::core::Core;
use crate::directory::birth::birth_of;
use crate::{Peer, Status};

/// Heads are offered at most this often, unless something was taken back.
const OFFER_INTERVAL: Duration = Duration::from_secs(1);
/// A longer wait for witnesses is mentioned.
const QUIET_WAIT: Duration = Duration::from_secs(1);

const NOT_LOGGED: &str = "this witness does not know this node, so it forgets its head when it \
    restarts; run `sealwire peer add` there";

#[derive(Default)]
pub struct Witnesses {
    peers: BTreeMap<Identity, Witness>,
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
    pub fn new(peers: &[Peer]) -> Self {
        let peers = peers.iter().map(|peer| (peer.identity(), Witness::default()));
        Self { peers: peers.collect(), ..Self::default() }
    }

    /// The node would serve from `now` on, but for its witnesses.
    pub fn begin_wait(&mut self, now: Time) {
        self.warn_at = Some(now + QUIET_WAIT);
    }

    pub fn awaited(&self) -> impl Iterator<Item = Identity> {
        self.peers.iter().filter(|(_, it)| it.held_size.is_none()).map(|(peer, _)| *peer)
    }

    /// For a session to `peer`, if that is a witness.
    pub fn offers_to(&self, peer: &Identity) -> Option<watch::Sender<Option<Head>>> {
        self.peers.get(peer).map(|witness| witness.offer.clone())
    }

    pub fn next_wake(&self, core: &Core) -> Time {
        let is_due = self.peers.values().any(|witness| witness.needs_offer(core.news));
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
    /// Returns a head that proves a rollback, if the witness has shown one.
    pub fn handle_answer(
        &mut self,
        core: &Core,
        peer: Identity,
        answer: Witnessed,
    ) -> Result<Option<Head>> {
        let Some(witness) = self.peers.get_mut(&peer) else { return Ok(None) };
        for head in &answer.heads {
            if proves_rollback(core, head)? {
                return Ok(Some(*head));
            }
        }
        let current = answer.heads.iter().filter(|head| head.log == core.ledger.log());
        if !answer.is_logged && !witness.is_forgetful {
            tracing::warn!(witness = %peer, "{NOT_LOGGED}");
        }
        witness.is_forgetful = !answer.is_logged;
        witness.held_size = Some(current.map(|head| head.size).max().unwrap_or(0));
        Ok(None)
    }

    /// Whether it is time for [`offer_head`](Self::offer_head). Call it after each turn.
    pub fn needs_head(&mut self, core: &Core) -> bool {
        if self.peers.is_empty() {
            return false;
        }
        if core.is_halted() {
            *self = Self::default();
            return false;
        }
        if self.warn_at.take_if(|time| *time <= core.now).is_some() {
            for witness in self.awaited() {
                tracing::warn!(
                    %witness,
                    "serving nothing until this witness answers; start it, or take it out of \
                     `witnesses` and restart this node"
                );
            }
        }
        let is_resting = (self.last_offer..self.last_offer + OFFER_INTERVAL).contains(&core.now);
        let wanted =
            if is_resting && !core.setup.is_draining { core.urgent_news } else { core.news };
        self.peers.values().any(|witness| witness.needs_offer(wanted))
    }

    pub fn offer_head(&mut self, core: &mut Core) -> Result {
        let head = core.head()?;
        for witness in self.peers.values().filter(|it| it.held_size.is_some()) {
            witness.offer.send_replace(Some(head));
        }
        self.last_offer = core.now;
        Ok(())
    }

    /// Those that lack a revocation or a change of trust.
    pub fn uninformed(&self, core: &Core) -> Vec<Identity> {
        let lacking = self.peers.iter().filter(|(_, it)| it.lacks(core.urgent_news));
        lacking.map(|(peer, _)| *peer).collect()
    }

    /// Whether a witness that can be reached has yet to take the last head.
    pub fn is_awaiting(
        &self,
        core: &Core,
        session_of: impl Fn(&Identity) -> std::result::Result<(), Option<String>>,
    ) -> bool {
        self.peers.iter().any(|(peer, witness)| match session_of(peer) {
            Ok(()) => witness.lacks(core.news),
            Err(None) => witness.lacks(core.urgent_news),
            Err(Some(_)) => false,
        })
    }
}

fn proves_rollback(core: &Core, head: &Head) -> Result<bool> {
    if head.log == core.ledger.log() {
        return Ok(!core.has_in_log(head)?);
    }
    // The snapshot may be from before a recovery.
    let born = core.log.entry(core.log.latest(Fact::born())?.unwrap_or(0))?.time();
    let other = birth_of(head.log);
    Ok(born < other && other <= core.now + CLOCK_TOLERANCE)
}
