//! Others' revocations that this node is asked to pass on, and telling the askers when it has.
//!
//! The signer waits for each node by way of that node's first asker. Others are answered at once, since
//! they may be among those that this node waits for, unless the first would not cover for them.

use std::collections::BTreeSet;

use super::Inbound;
use crate::engine::core::Core;
use crate::engine::session::SessionId;
use sealwire_proto::burst::Route;
use sealwire_proto::ledger::Telling;
use sealwire_proto::record::Received;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::session::Answer;
use sealwire_proto::{Identity, Time};

/// Those who wait. One whose session ends asks again in its next.
#[derive(Default)]
pub struct Askers {
    waiting: BTreeSet<(SessionId, Asked)>,
    /// Revocations whose plans are being made. A search can be long, and one answers all who ask.
    planning: BTreeSet<Revoked>,
    /// The ledger's progress when they were last looked at. `None` has them looked at again.
    looked_at: Option<u64>,
}

impl Askers {
    pub fn look_again(&mut self) {
        self.looked_at = None;
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Asked {
    pub revoked: Revoked,
    by: Identity,
    until: Time,
    /// Whether the grant that it is about came back to this node from one that it had delegated to.
    is_cycle: bool,
}

impl Asked {
    fn must_wait(&self, telling: &Telling, now: Time) -> bool {
        let is_covered = match telling.origin.as_ref().and_then(|origin| origin.first) {
            Some((first, _)) if self.by == first || self.by == self.revoked.signer => false,
            Some((_, until)) => self.until <= until || self.is_cycle,
            None => self.is_cycle,
        };
        !is_covered && !telling.is_complete(now)
    }
}

/// Also by envelopes that came before, since their session may have ended with no answer.
pub fn asked_to_pass_on(received: &Received) -> Vec<Asked> {
    if received.burst.route.lane.stream.carries_requests() {
        return Vec::new();
    }
    let asking = received.burst.messages().filter(|message| {
        message.envelope.extras().notice.as_ref().is_some_and(|notice| notice.pass_on)
            && received.judgement.verdicts[message.index].refusal().is_none()
    });
    let Route { sender: by, receiver: own, .. } = received.burst.route;
    let asked = asking.filter_map(|message| {
        let is_cycle = message.scope.chain.as_ref().is_some_and(|chain| chain.is_under(&own));
        Some(Asked { revoked: message.revoked()?, by, until: message.envelope.deadline, is_cycle })
    });
    asked.collect()
}

impl Inbound {
    pub fn note_planned(&mut self, revoked: &Revoked) {
        self.askers.planning.remove(revoked);
    }

    pub fn resume_passing_on(&mut self, core: &Core) {
        for telling in core.ledger.tellings().values().filter(|telling| !telling.is_planned) {
            self.askers.planning.insert(telling.revoked);
            core.setup.forwards.send(telling.revoked).ok();
        }
    }

    pub fn note_asked(&mut self, core: &Core, session: SessionId, all: Vec<Asked>) {
        for asked in all {
            let needs_plan =
                core.ledger.telling(&asked.revoked).is_some_and(|(_, it)| !it.is_planned);
            if needs_plan && self.askers.planning.insert(asked.revoked) {
                core.setup.forwards.send(asked.revoked).ok();
            }
            self.askers.waiting.insert((session, asked));
            self.askers.look_again();
        }
    }

    pub fn answer_askers(&mut self, core: &Core) {
        let progress = Some(core.ledger.telling_progress());
        if std::mem::replace(&mut self.askers.looked_at, progress) == progress {
            return;
        }
        let mut waiting = std::mem::take(&mut self.askers.waiting);
        waiting.retain(|&(session, asked)| {
            let telling = core.ledger.telling(&asked.revoked);
            let must_wait = telling.is_some_and(|(_, telling)| asked.must_wait(telling, core.now));
            if !must_wait {
                self.say(session, Answer::PassedOn(asked.revoked), Vec::new());
            }
            must_wait && self.has_session(session)
        });
        self.askers.waiting = waiting;
    }
}
