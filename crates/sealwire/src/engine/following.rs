//! Cancels and renewals of the requests that this node has sent.

use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::Grant;
use sealwire_proto::history::History;
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::payload::Slot;
use sealwire_proto::record::{Event, Loss};
use sealwire_proto::{Identity, Payload, Position};

use super::command::{Outgoing, Report, Then};
use super::waiting::not_sent;
use super::{Result, Writer};
use crate::model::limits::CALL_TIMEOUT;

impl Writer {
    /// Sends a cancel, or with `grants` a renewal, for the request at `position`.
    pub fn follow_up(
        &mut self,
        position: Position,
        grants: Option<&[Grant]>,
        then: Then,
    ) -> Result {
        let Some(request) = self.sent_request(position)? else {
            return Ok(then.finish(not_sent(position)));
        };
        let (message, peer) = (request.message(), request.message().burst.route.receiver);
        let id = Box::new(message.request_id());
        let kind = if grants.is_some() { Kind::Renew(id) } else { Kind::Cancel(id) };
        let grants = grants.unwrap_or_default();
        let salts = match Grant::salts_of(grants) {
            Ok(salts) => salts,
            Err(error) => return Ok(then.finish(Report::Invalid(error.0))),
        };
        let slot = Slot::new(Payload::null().view(), &rand::random(), &salts);
        let deadline = message.envelope.deadline.max(self.now + CALL_TIMEOUT);
        let mut unsealed = Unsealed::new(message.scope.without_chain(), kind, deadline, slot);
        grants.iter().for_each(|grant| unsealed.delegate(grant.chain()));

        if let Then::Wait(waiter) = &then {
            self.sweep_at(waiter.until);
        }
        let is_cancel = matches!(unsealed.kind, Kind::Cancel(_));
        let controls = &mut self.links.get(peer).flows.controls;
        controls.entry(position.entry()).or_default().push(Outgoing {
            unsealed,
            about: Some(position),
            then,
        });
        match self.ledger.unreceipted(&peer, position) {
            None => self.release_controls(peer, position.entry()),
            // Alone in a burst that never left, it need not leave at all.
            Some(burst) if is_cancel && !burst.offered && message.burst.count() == 1 => {
                let bursts = vec![(position.entry(), Loss::Undelivered)];
                self.record_settlement(peer, Event::Abandoned { peer, bursts, calls: Vec::new() })
            }
            Some(_) => Ok(self.want(peer)),
        }
    }

    /// Cancels and renewals travel on their own stream, so they wait for their request's receipt.
    pub(super) fn release_controls(&mut self, peer: Identity, entry: u64) -> Result {
        for control in self.links.get(peer).flows.controls.remove(&entry).unwrap_or_default() {
            let position = control.about.unwrap_or_default();
            let story = self.waiting.story(&self.log, &self.log.logged(position)?)?;
            if story.frees_key() || story.ending.is_some() {
                // It never ran or has ended, so there is nothing to stop or renew.
                self.after_commit(|_| Ok(control.finish(Report::Accepted)));
            } else if story.verdict.is_none() || story.loss.is_some() {
                control.finish(Report::Unknown(position, None));
            } else {
                self.offer(peer, control)?;
            }
        }
        Ok(())
    }
}
