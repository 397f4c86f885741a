//! Whether a submitted envelope leaves now, waits for credit, or is settled by this node's own log.

use sealwire_proto::admission::{Attempt, check_rules};
use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{Fact, History, Story};
use sealwire_proto::internal::VerdictExt;
use sealwire_proto::limits::RULES;
use sealwire_proto::record::Event;
use sealwire_proto::{Code, Identity, Position, Time, Verdict};

use super::Outbound;
use super::flows::FlowId;
use crate::Peer;
use crate::engine::Result;
use crate::engine::core::{Core, Deferred, OWN_ROLLBACK};
use crate::engine::outgoing::{Outgoing, Report, Then};

impl Outbound {
    pub fn submit(&mut self, core: &mut Core, peer: &Peer, outgoing: Outgoing) -> Result {
        if core.is_halted() {
            let why = OWN_ROLLBACK;
            let report = match outgoing.key() {
                // The first envelope with this key may be in the part of the log that was lost.
                Some(_) => Report::Invalid(format!("cannot tell whether this key has run: {why}")),
                None => Report::Undelivered(Some(why.into())),
            };
            outgoing.finish(report);
            return Ok(());
        }
        self.set_address(core, peer.identity(), peer.addresses());
        self.offer(core, peer.identity(), outgoing)
    }

    /// Numbers an envelope, unless the log answers for it or it has to wait for credit.
    pub fn offer(&mut self, core: &mut Core, peer: Identity, outgoing: Outgoing) -> Result {
        let Some(outgoing) = self.screen(core, peer, outgoing)? else { return Ok(()) };
        let channel = self.peers.entry(peer).or_default();
        if matches!(&outgoing.then, Then::Wait(waiter) if !waiter.wants_only_logged) {
            channel.end_rest();
        }
        if !outgoing.flow().is_some_and(|id| channel.flows.is_blocked(id))
            && let Some(way) = channel.way(core, &peer, &outgoing, &self.large_replies)?
        {
            self.gather(core, peer, outgoing, way);
            return Ok(());
        }
        let wake = match &outgoing.then {
            Then::Wait(waiter) => waiter.until.min(outgoing.unsealed.deadline),
            _ => Time::NEVER,
        };
        let is_post = outgoing.is_post();
        // These take with them what waits ahead.
        let frees_flow = outgoing.unsealed.kind.is_last_reply()
            || (is_post && channel.flows.stall.has_begun(core.now));
        if is_post {
            core.sweep_at(channel.flows.stall.next_look(core.now));
        }
        channel.flows.block(outgoing);
        core.sweep_at(wake);
        self.want(core, peer);
        if frees_flow { self.unblock(core, peer) } else { Ok(()) }
    }

    /// Gives each blocked flow what credit there is.
    pub fn unblock(&mut self, core: &mut Core, peer: Identity) -> Result {
        for id in self.get(peer).flows.take_turns() {
            loop {
                let channel = self.peers.entry(peer).or_default();
                let Some(outgoing) = channel.flows.take_blocked(id) else { break };
                if matches!(&outgoing.then, Then::Wait(waiter) if waiter.is_gone()) {
                    continue;
                }
                let Some(way) = channel.way(core, &peer, &outgoing, &self.large_replies)? else {
                    if matches!(id, FlowId::Requests(_)) {
                        core.sweep_at(channel.flows.stall.next_look(core.now));
                    }
                    channel.flows.put_back(id, outgoing);
                    break;
                };
                if let Some(outgoing) = self.screen(core, peer, outgoing)? {
                    self.gather(core, peer, outgoing, way);
                }
            }
            self.get(peer).flows.end_turn(id);
        }
        Ok(())
    }

    /// Returns a request unless this node's own log settles it.
    #[inline]
    fn screen(
        &mut self,
        core: &mut Core,
        peer: Identity,
        outgoing: Outgoing,
    ) -> Result<Option<Outgoing>> {
        let unsealed = &outgoing.unsealed;
        let (Kind::Request { .. }, Some(chain)) = (&unsealed.kind, &unsealed.scope.chain) else {
            return Ok(Some(outgoing));
        };
        // Its receiver may be one that the revocation never reached.
        if let Err(verdict) = core.ledger.policy().check_revocations(chain, &core.log)? {
            return self
                .withhold(core, peer, outgoing, Report::Refused { verdict, request: None })
                .map(|()| None);
        }
        if unsealed.extras.is_none() {
            return Ok(Some(outgoing));
        }
        for chain in unsealed.attached.iter().filter(|chain| !chain.terms().is_approval) {
            if let Err(verdict) = core.ledger.policy().check_revocations(chain, &core.log)? {
                let refused =
                    Report::Refused { verdict: verdict.in_field("grants"), request: None };
                return self.withhold(core, peer, outgoing, refused).map(|()| None);
            }
        }
        if outgoing.about.is_some_and(|cause| self.stopping.contains(&cause)) {
            let why = "the request that it was made for has been cancelled or revoked";
            let report = Report::Undelivered(Some(why.into()));
            return self.withhold(core, peer, outgoing, report).map(|()| None);
        }
        self.screen_key(core, peer, outgoing, true)
    }

    /// Ends a request that will not leave. If its key is bound, the first envelope answers for it.
    pub fn withhold(
        &mut self,
        core: &mut Core,
        peer: Identity,
        outgoing: Outgoing,
        report: Report,
    ) -> Result {
        if let Some(outgoing) = self.screen_key(core, peer, outgoing, false)? {
            outgoing.finish(report);
        }
        Ok(())
    }

    fn screen_key(
        &mut self,
        core: &mut Core,
        peer: Identity,
        mut outgoing: Outgoing,
        may_leave: bool,
    ) -> Result<Option<Outgoing>> {
        let Some(key) = outgoing.key() else { return Ok(Some(outgoing)) };
        let key = Fact::sent_key(&peer, &outgoing.unsealed.scope.task, key);
        if !self.get(peer).gathering.keys.insert(key) {
            self.seal_peer(core, peer);
            self.get(peer).gathering.keys.insert(key);
        }
        let Some(position) = core.log.latest(key)?.map(Position) else { return Ok(Some(outgoing)) };
        if position.entry() < core.log.archived()? {
            self.get(peer).gathering.keys.remove(&key);
            let erased = Verdict::from(Code::Erased).in_field("key");
            outgoing.finish(Report::Refused { verdict: erased, request: None });
            return Ok(None);
        }
        let first = core.log.logged(position)?;
        let story = core.story(&first)?.clone();
        if story.frees_key() {
            return Ok(Some(outgoing));
        }
        self.get(peer).gathering.keys.remove(&key);
        let message = first.message();
        let unsealed = &outgoing.unsealed;
        if let Err(verdict) = check_own_rules(&peer, unsealed) {
            outgoing.finish(Report::Refused { verdict, request: None });
            return Ok(None);
        }
        let code = match message.repeated_by(&unsealed.scope, unsealed.slot.payload()) {
            Code::Retry if message.envelope.kind != unsealed.kind => Code::Conflict,
            code => code,
        };
        if code != Code::Retry {
            outgoing.finish(Report::Refused {
                verdict: Verdict::from(code).in_field("key"),
                request: None,
            });
        } else if may_leave
            && !message.envelope.wants_reply()
            && awaits_ending(core, &peer, &story)?
        {
            // It may have been dropped, which frees the key. Only its receiver knows.
            self.get(peer).gathering.keys.insert(key);
            return Ok(Some(Outgoing { is_repeat: true, ..outgoing }));
        } else if let Then::Wait(mut waiter) = std::mem::replace(&mut outgoing.then, Then::Nothing)
        {
            waiter.fallback = Some(Box::new((peer, outgoing)));
            core.defer(Deferred::Join { first: position, waiter });
        }
        Ok(None)
    }
}

/// Whether a request was admitted by the log that `peer` still has, and no ending has come.
fn awaits_ending(core: &mut Core, peer: &Identity, story: &Story) -> Result<bool> {
    let (Some(receipt), None) = (story.receipt, story.ending) else { return Ok(false) };
    core.recall_peer(peer);
    let held = core.ledger.peer(peer).and_then(|peer| peer.head);
    Ok(matches!(core.log.entry(receipt)?.event(), Event::Receipted { receipt, .. }
        if held.is_some_and(|held| held.log == receipt.head.log)))
}

/// What its receiver would check before the key. Else a handler could hand one caller another's reply.
fn check_own_rules(receiver: &Identity, request: &Unsealed) -> std::result::Result<(), Verdict> {
    let chain = request.scope.chain.as_ref().filter(|_| !request.scope.capability.is_ask());
    let Some(chain) = chain else { return Ok(()) };
    let attempt = Attempt {
        receiver,
        capability: &request.scope.capability,
        payload: request.slot.payload(),
        commitment: None,
        salt: Some(request.slot.salt()),
        rules: RULES,
    };
    check_rules(chain, attempt)
}
