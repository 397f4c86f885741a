//! Telling others of revocations.

use std::collections::BTreeSet;

use sealwire_log::internal::Topic;
use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::extension::Present;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::ledger::{Delivery, Origin, Stage, Telling};
use sealwire_proto::payload::Slot;
use sealwire_proto::record::{Entry, Event, Loss};
use sealwire_proto::revocation::{Duty, Notice, Recipient, Revoked, Target};
use sealwire_proto::{Identity, Payload, Position, Time};

use super::Outbound;
use super::window::sent_of;
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::outgoing::{Outgoing, Then};
use crate::engine::plan::Plan;

impl Outbound {
    /// Logs a plan that was made from the first `searched` entries, and starts telling its recipients.
    /// This node's own revocation binds it at once.
    pub fn tell_of(&mut self, core: &mut Core, mut plan: Plan, searched: u64) -> Result {
        let revoked = plan.revoked();
        core.recall_telling(&revoked)?;
        if revoked.signer != core.ledger.identity() && core.ledger.telling(&revoked).is_none() {
            // The request to pass it on was lost with a failed commit, and its sender asks again.
            return Ok(());
        }
        self.seal_all(core);
        for number in searched..core.log.size() {
            plan.note_entry(&core.log, number)?;
        }
        for (peer, addresses) in plan.take_addresses() {
            if !self.can_reach(core, &peer) {
                self.keep_address(core, peer, addresses);
            }
        }
        plan.route_by_issuer(|peer| self.can_reach(core, peer));
        self.record_telling(core, revoked, plan.into_recipients())
    }

    pub(super) fn record_telling(
        &mut self,
        core: &mut Core,
        revoked: Revoked,
        mut recipients: Vec<Recipient>,
    ) -> Result {
        recipients.retain(|one| one.duty != Duty::Hear || self.can_reach(core, &one.peer));
        core.sweep_at(recipients.iter().map(|one| one.until).min().unwrap_or(Time::NEVER));
        core.record(Event::Telling { revoked, recipients });
        let (place, telling) = core.ledger.telling(&revoked).expect("it was just logged");
        let missing = telling.deliveries().iter().filter(|delivery| delivery.is_missing(core.now));
        let missing: Vec<_> = missing.map(|delivery| delivery.recipient.peer).collect();
        let due = telling.deliveries().iter().filter_map(|one| self.due(core, place, telling, one));
        self.send_all(core, due.collect())?;
        // What an earlier run sent may still lack its answer.
        missing.into_iter().for_each(|peer| self.want_now(core, peer));
        Ok(())
    }

    /// Gives up the bursts that never left, and hold only requests that are revoked. It reads only
    /// those that the index shows `targets` to concern.
    pub fn abandon_revoked(&mut self, core: &mut Core, targets: &[Target]) -> Result {
        let mut waiting = Vec::new();
        for (identity, peer) in core.ledger.peers() {
            let first =
                peer.unreceipted.iter().find(|it| !it.offered && it.stream.carries_requests());
            waiting.extend(first.map(|burst| (*identity, burst.entry)));
        }
        let Some(first) = waiting.iter().map(|(_, entry)| *entry).min() else { return Ok(()) };
        let own = core.ledger.identity();
        let mut concerned = BTreeSet::new();
        for target in targets {
            let fact = match target {
                Target::Grant(digest) => Fact::grant(digest),
                Target::Task(task) => Fact::task(&task.uuid),
                Target::Identity(identity) if *identity == own => Topic::Party(own).fact(),
                Target::Identity(identity) => Topic::InChain(*identity).fact(),
            };
            concerned.extend(core.log.postings_from(fact, first, usize::MAX)?);
        }
        waiting.sort_unstable();
        for (peer, first) in waiting {
            let mut bursts = Vec::new();
            for &number in concerned.range(first..) {
                let burst = core.ledger.unreceipted(&peer, Position::new(number, 0));
                if burst.is_some_and(|burst| !burst.offered && burst.stream.carries_requests())
                    && is_all_revoked(core, &*core.log.entry(number)?)?
                {
                    bursts.push((number, Loss::Undelivered));
                }
            }
            if !bursts.is_empty() {
                let losses = Event::Abandoned { peer, bursts, calls: Vec::new() };
                self.record_settlement(core, peer, losses)?;
            }
        }
        Ok(())
    }

    /// Sends the revocations that are due, to one peer or to all.
    pub fn send_revocations(&mut self, core: &mut Core, only: Option<Identity>) -> Result {
        let mut due = Vec::new();
        if let Some(peer) = only {
            let deliveries = core.ledger.deliveries_to(peer);
            due.extend(
                deliveries.filter_map(|(place, telling, one)| self.due(core, place, telling, one)),
            );
        } else {
            // One that has gone and only has to hear is told when it returns.
            let is_needed = |one: &&Delivery| {
                one.recipient.duty != Duty::Hear || core.ledger.peer(&one.recipient.peer).is_some()
            };
            for (&place, telling) in core.ledger.tellings() {
                let deliveries = telling.deliveries().iter().filter(is_needed);
                due.extend(deliveries.filter_map(|one| self.due(core, place, telling, one)));
            }
        }
        self.send_all(core, due)
    }

    fn due(
        &self,
        core: &Core,
        place: Position,
        telling: &Telling,
        delivery: &Delivery,
    ) -> Option<(Identity, Outgoing)> {
        let Recipient { peer, duty, standing, until } = &delivery.recipient;
        if delivery.stage != Stage::Due || *until <= core.now {
            return None;
        }
        let Revoked { target, signer } = telling.revoked;
        let scope =
            target.scope(core.ledger.identity(), standing.as_ref().map(|chain| chain.0.clone()));
        let slot = Slot::new(Payload::null().view(), &rand::random(), &[]);
        let mut unsealed = Unsealed::new(scope, Kind::Revoke(Box::new(target)), *until, slot);
        let pass_on = *duty == Duty::PassOn;
        let notice = match &telling.origin {
            Some(origin) => Some(Notice { signer, signature: origin.signature, pass_on }),
            None => pass_on.then(|| Notice::sign(&core.setup.key, &target, pass_on)),
        };
        if let Some(notice) = notice {
            unsealed.extras_mut().notice = Some(Box::new(notice));
        }
        if pass_on && telling.origin.as_ref().is_some_and(Origin::is_late) {
            unsealed.extras_mut().is_late = Some(Present);
        }
        Some((*peer, Outgoing::new(unsealed, Some(place), Then::Nothing)))
    }

    fn send_all(&mut self, core: &mut Core, due: Vec<(Identity, Outgoing)>) -> Result {
        due.into_iter().try_for_each(|(peer, outgoing)| self.offer(core, peer, outgoing))?;
        // Sealed now, or they would still be due if this ran again before the commit.
        self.seal_all(core);
        Ok(())
    }

    pub fn note_passed_on(&mut self, core: &mut Core, peer: Identity, revoked: Revoked) {
        let delivery =
            core.ledger.telling(&revoked).and_then(|(_, telling)| telling.delivery(&peer));
        if delivery.is_some_and(Delivery::is_passing_on) {
            core.record(Event::PassedOn { peer, revoked });
        }
    }

    /// Telling stops when all that it could end has expired.
    pub fn sweep_tellings(&mut self, core: &mut Core) {
        let deliveries = core.ledger.tellings().values().flat_map(Telling::deliveries);
        let ends =
            deliveries.map(|delivery| delivery.recipient.until).filter(|until| *until > core.now);
        core.sweep_at(ends.min().unwrap_or(Time::NEVER));
    }
}

fn is_all_revoked(core: &Core, requests: &Entry) -> Result<bool> {
    for scope in sent_of(requests).burst.scopes() {
        let Some(chain) = &scope.chain else { return Ok(false) };
        if core.ledger.policy().check_revocations(chain, &core.log)?.is_ok() {
            return Ok(false);
        }
    }
    Ok(true)
}
