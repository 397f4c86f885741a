//! Cancels and renewals of the requests that this node has sent.

use std::collections::BTreeSet;

use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::Grant;
use sealwire_proto::history::History;
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::payload::Slot;
use sealwire_proto::{Identity, Payload, Position, StopCause};

use super::Outbound;
use crate::engine::Result;
use crate::engine::core::{Core, Deferred};
use crate::engine::outgoing::{Outgoing, Report, Then};
use crate::model::limits::CALL_TIMEOUT;

impl Outbound {
    /// Sends a cancel, or with `grants` a renewal, for the request at `position`.
    pub fn follow_up(
        &mut self,
        core: &mut Core,
        position: Position,
        grants: Option<&[Grant]>,
        then: Then,
    ) -> Result {
        let Some(request) = core.sent_request(position)? else {
            then.finish(Report::not_sent(position));
            return Ok(());
        };
        let message = request.message();
        let peer = request.message().burst.route.receiver;
        core.recall_peer(&peer);
        let id = Box::new(message.request_id());
        let kind = if grants.is_some() { Kind::Renew(id) } else { Kind::Cancel(id) };
        let grants = grants.unwrap_or_default();
        let salts = match Grant::salts_of(grants) {
            Ok(salts) => salts,
            Err(error) => {
                then.finish(Report::Invalid(error.0));
                return Ok(());
            }
        };
        let slot = Slot::new(Payload::null().view(), &rand::random(), &salts);
        let deadline = message.envelope.deadline.max(core.now + CALL_TIMEOUT);
        let mut unsealed = Unsealed::new(message.scope.without_chain(), kind, deadline, slot);
        grants.iter().for_each(|grant| unsealed.delegate(grant.chain()));

        if let Then::Wait(waiter) = &then {
            core.sweep_at(waiter.until);
        }
        let is_cancel = matches!(unsealed.kind, Kind::Cancel(_));
        let controls = &mut self.get(peer).flows.controls;
        controls.entry(position.entry()).or_default().push(Outgoing::new(
            unsealed,
            Some(position),
            then,
        ));
        match core.ledger.unreceipted(&peer, position) {
            None => self.release_controls(core, peer, position.entry()),
            // Alone in a burst that never left, it need not leave at all.
            Some(burst) if is_cancel && !burst.offered && message.burst.count() == 1 => {
                self.withdraw(core, peer, position.entry())
            }
            Some(_) => {
                self.want_now(core, peer);
                Ok(())
            }
        }
    }

    /// Cancels the calls that the handlers of `requests` have made, and lets them make no more. A job
    /// that one only started outlives its deadline, and with a deadline of its own also its cancel.
    pub fn stop_onward_calls(
        &mut self,
        core: &mut Core,
        requests: BTreeSet<Position>,
        cause: StopCause,
    ) -> Result {
        self.seal_all(core);
        let outlives = |has_deadline| match cause {
            StopCause::Deadline => true,
            StopCause::Cancel => has_deadline,
            _ => false,
        };
        let onward = core.ledger.calls().filter(|(_, call)| {
            call.cause.is_some_and(|it| requests.contains(&it))
                && !call.started.is_some_and(outlives)
        });
        let onward: BTreeSet<_> = onward.map(|(_, call)| call.position).collect();
        self.stopping.extend(requests);
        onward.into_iter().try_for_each(|call| self.follow_up(core, call, None, Then::Nothing))
    }

    /// Its handler has ended.
    pub fn is_stopping(&self, request: Position) -> bool {
        self.stopping.contains(&request)
    }

    pub fn forget_stopped(&mut self, request: Position) {
        self.stopping.remove(&request);
    }

    /// Cancels and renewals travel on their own stream, so they wait for their request's receipt.
    pub fn release_controls(&mut self, core: &mut Core, peer: Identity, entry: u64) -> Result {
        for control in self.get(peer).flows.controls.remove(&entry).unwrap_or_default() {
            let position = control.about.unwrap_or_default();
            let story = core.story(&core.log.logged(position)?)?;
            if story.frees_key() || story.ending.is_some() {
                // It never ran or has ended, so there is nothing to stop or renew.
                core.defer(Deferred::Accept(control.then));
            } else if story.verdict.is_none() || story.loss.is_some() {
                control.finish(Report::Unknown { position, cause: None });
            } else {
                self.offer(core, peer, control)?;
            }
        }
        Ok(())
    }
}
