//! Whether a submitted envelope leaves now, waits for credit, or is settled by this node's own log.

use sealwire_proto::admission::{Attempt, check_rules};
use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::internal::VerdictExt;
use sealwire_proto::limits::RULES;
use sealwire_proto::{Code, Identity, Position, Time, Verdict};

use super::command::{Outgoing, Report, Then};
use super::{Result, Writer};
use crate::Peer;

impl Writer {
    pub(super) fn submit(&mut self, peer: &Peer, outgoing: Outgoing) -> Result {
        if self.is_halted() {
            let why = super::answering::OWN_ROLLBACK;
            let report = match outgoing.key() {
                // The first envelope with this key may be in the part of the log that was lost.
                Some(_) => Report::Invalid(format!("cannot tell whether this key has run: {why}")),
                None => Report::Undelivered(Some(why.into())),
            };
            return Ok(outgoing.finish(report));
        }
        self.address(peer.identity(), peer.addresses());
        self.offer(peer.identity(), outgoing)
    }

    /// Numbers an envelope, unless the log answers for it or it has to wait for credit.
    pub(super) fn offer(&mut self, peer: Identity, outgoing: Outgoing) -> Result {
        let Some(outgoing) = self.screen(peer, outgoing)? else { return Ok(()) };
        let link = self.links.get(peer);
        if let Some(stream) = link.flows.free_stream(&outgoing, link.is_linked()) {
            return Ok(self.gather(peer, outgoing, stream));
        }
        let wake = match &outgoing.then {
            Then::Wait(waiter) => waiter.until.min(outgoing.unsealed.deadline),
            _ => Time::NEVER,
        };
        let has_ended = outgoing.unsealed.kind.is_last_reply();
        link.flows.block(outgoing);
        self.sweep_at(wake);
        self.want(peer);
        if has_ended { self.unblock(peer) } else { Ok(()) }
    }

    /// Gives each blocked flow what credit there is.
    pub(super) fn unblock(&mut self, peer: Identity) -> Result {
        for id in self.links.get(peer).flows.take_turns() {
            loop {
                let link = self.links.get(peer);
                let is_linked = link.is_linked();
                let Some((outgoing, stream)) = link.flows.take_unblocked(id, is_linked) else {
                    break;
                };
                if matches!(&outgoing.then, Then::Wait(waiter) if waiter.is_gone()) {
                    continue;
                }
                if let Some(outgoing) = self.screen(peer, outgoing)? {
                    self.gather(peer, outgoing, stream);
                }
            }
            self.links.get(peer).flows.end_turn(id);
        }
        Ok(())
    }

    /// Returns a request unless this node's own log settles it.
    #[inline]
    fn screen(&mut self, peer: Identity, outgoing: Outgoing) -> Result<Option<Outgoing>> {
        let unsealed = &outgoing.unsealed;
        let (Kind::Request { .. }, Some(chain)) = (&unsealed.kind, &unsealed.scope.chain) else {
            return Ok(Some(outgoing));
        };
        // Its receiver may be one that the revocation never reached.
        if let Err(verdict) = self.ledger.policy().check_revocations(chain) {
            return self.withhold(peer, outgoing, Report::Refused(verdict, None)).map(|()| None);
        }
        if unsealed.extras.is_none() {
            return Ok(Some(outgoing));
        }
        let mut delegated = unsealed.attached.iter().filter(|chain| !chain.terms().is_approval);
        if let Err(verdict) =
            delegated.try_for_each(|chain| self.ledger.policy().check_revocations(chain))
        {
            let refused = Report::Refused(verdict.in_field("grants"), None);
            return self.withhold(peer, outgoing, refused).map(|()| None);
        }
        if outgoing.about.is_some_and(|cause| self.serving.is_stopped(cause)) {
            let why = "the request that it was made for has been cancelled or revoked";
            let report = Report::Undelivered(Some(why.into()));
            return self.withhold(peer, outgoing, report).map(|()| None);
        }
        self.screen_key(peer, outgoing)
    }

    /// Ends a request that will not leave. If its key is bound, the first envelope answers for it.
    pub(super) fn withhold(
        &mut self,
        peer: Identity,
        outgoing: Outgoing,
        report: Report,
    ) -> Result {
        Ok(self.screen_key(peer, outgoing)?.map_or((), |outgoing| outgoing.finish(report)))
    }

    fn screen_key(&mut self, peer: Identity, mut outgoing: Outgoing) -> Result<Option<Outgoing>> {
        let Some(key) = outgoing.key() else { return Ok(Some(outgoing)) };
        let key = Fact::sent_key(&peer, &outgoing.unsealed.scope.task, key);
        if !self.links.get(peer).gathering.keys.insert(key) {
            self.seal_peer(peer);
            self.links.get(peer).gathering.keys.insert(key);
        }
        let Some(position) = self.log.latest(key)?.map(Position) else { return Ok(Some(outgoing)) };
        if position.entry() < self.log.archived()? {
            self.links.get(peer).gathering.keys.remove(&key);
            let erased = Verdict::from(Code::Erased).in_field("key");
            return Ok((outgoing.finish(Report::Refused(erased, None)), None).1);
        }
        let first = self.log.logged(position)?;
        if self.waiting.story(&self.log, &first)?.frees_key() {
            return Ok(Some(outgoing));
        }
        self.links.get(peer).gathering.keys.remove(&key);
        let (message, unsealed) = (first.message(), &outgoing.unsealed);
        if let Err(verdict) = check_own_rules(&peer, unsealed) {
            outgoing.finish(Report::Refused(verdict, None));
            return Ok(None);
        }
        let code = match message.repeated_by(&unsealed.scope, unsealed.slot.payload()) {
            Code::Retry if message.envelope.kind != unsealed.kind => Code::Conflict,
            code => code,
        };
        if code != Code::Retry {
            outgoing.finish(Report::Refused(Verdict::from(code).in_field("key"), None));
        } else if let Then::Wait(mut waiter) = std::mem::replace(&mut outgoing.then, Then::Nothing)
        {
            waiter.fallback = Some(Box::new((peer, outgoing)));
            self.after_commit(move |writer| writer.join(position, waiter));
        }
        Ok(None)
    }
}

/// What its receiver would check before the key. Else a handler could hand one caller another's reply.
fn check_own_rules(receiver: &Identity, request: &Unsealed) -> std::result::Result<(), Verdict> {
    let Some(chain) = &request.scope.chain else { return Ok(()) };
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
