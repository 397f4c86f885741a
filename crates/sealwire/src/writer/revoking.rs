//! Taking authority away: this node's own revocations, and changes of trust.

use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::Chain;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::ledger::Delivery;
use sealwire_proto::payload::Slot;
use sealwire_proto::record::Event;
use sealwire_proto::revocation::Target;
use sealwire_proto::{Identity, Pattern, Payload, Position, Time};

use super::command::{Outgoing, Then};
use super::{Result, Writer};

impl Writer {
    pub(super) fn set_roots(&mut self, mut roots: Vec<(Identity, Pattern)>) -> Result {
        roots.sort_unstable();
        roots.dedup();
        if roots == self.ledger.policy().roots() {
            return Ok(());
        }
        self.record(Event::Trusted { roots });
        self.answering.recheck_all();
        self.recheck_requests()
    }

    /// Binds this node at once, and starts telling `notify`. Returns the entry's number.
    pub fn revoke(
        &mut self,
        target: Target,
        standing: Option<Chain>,
        mut notify: Vec<Identity>,
    ) -> Result<u64> {
        notify.retain(|peer| *peer != self.ledger.identity());
        notify.sort_unstable();
        notify.dedup();
        let number =
            self.record(Event::Revoked { target, standing: standing.map(LoneChain), notify });
        self.answering.recheck_all();
        self.recheck_requests()?;
        self.send_revocations(None).map(|()| number)
    }

    /// Sends the revocations that are due, to one peer or to all.
    pub(super) fn send_revocations(&mut self, only: Option<Identity>) -> Result {
        let mut due = Vec::new();
        for (&number, revocation) in self.ledger.own_revocations() {
            let (target, chain) = (revocation.target, revocation.standing());
            let is_due = |(peer, delivery): &&(Identity, Delivery)| {
                *delivery == Delivery::Due && only.is_none_or(|only| only == *peer)
            };
            for (peer, _) in revocation.deliveries.iter().filter(is_due) {
                let scope = target.scope(self.ledger.identity(), chain.cloned());
                let slot = Slot::new(Payload::null().view(), &rand::random(), &[]);
                let unsealed =
                    Unsealed::new(scope, Kind::Revoke(Box::new(target)), Time::NEVER, slot);
                due.push((
                    *peer,
                    Outgoing {
                        unsealed,
                        about: Some(Position::new(number, 0)),
                        then: Then::Nothing,
                    },
                ));
            }
        }
        due.into_iter().try_for_each(|(peer, outgoing)| self.offer(peer, outgoing))?;
        // Sealed now, or they would still be due if this ran again before the commit.
        self.seal_all();
        Ok(())
    }
}
