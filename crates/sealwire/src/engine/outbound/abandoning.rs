//! Giving up on what is overdue, withdrawn or about to be archived.

use std::time::Duration;

use sealwire_proto::ledger::Unreceipted;
use sealwire_proto::limits::UNSETTLED_AGE_MAX;
use sealwire_proto::record::{Event, Loss};
use sealwire_proto::{Identity, Position, Time};

use super::Outbound;
use crate::engine::Result;
use crate::engine::core::Core;
use crate::model::limits::SWEEP_BURSTS_MAX;

impl Outbound {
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
                let trouble = channel.trouble(core.now);
                next = next.min(channel.flows.sweep(core.now, &trouble, give_up));
                shortened.push(*peer);
            }
        }
        core.sweep_at(next);
        for (peer, outgoing, report) in given_up {
            self.withhold(core, peer, outgoing, report)?;
        }
        shortened.into_iter().try_for_each(|peer| self.unblock(core, peer))
    }
}
