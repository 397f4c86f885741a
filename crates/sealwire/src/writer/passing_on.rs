//! Others' revocations that this node is asked to pass on, and telling the askers when it has.
//!
//! The signer and the first asker wait for the answer, and so does one that would still wait after
//! the first has stopped. Any other is answered at once: it may be one of those that this node waits
//! for, and the signer hears of this node by way of the first.

use std::collections::BTreeSet;

use sealwire_proto::record::Received;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::session::Answer;
use sealwire_proto::{Identity, Time};

use super::Writer;
use super::command::SessionId;

/// Those who wait. One whose session ends asks again in its next.
#[derive(Default)]
pub struct Askers {
    /// With whether each must wait for the telling to be complete.
    waiting: BTreeSet<(SessionId, Revoked, bool)>,
    /// Revocations whose plans are being made. A search can be long, and one answers all who ask.
    planning: BTreeSet<Revoked>,
    /// The ledger's progress when they were last looked at. `None` has them looked at again.
    looked_at: Option<u64>,
}

impl Askers {
    pub fn look_again(&mut self) {
        self.looked_at = None;
    }

    pub fn note_planned(&mut self, revoked: &Revoked) {
        self.planning.remove(revoked);
    }
}

pub struct Asked {
    revoked: Revoked,
    until: Time,
    /// Whether the grant that it is about came back to this node from one that it had delegated to.
    is_cycle: bool,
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
    let own = &received.burst.route.receiver;
    let asked = asking.filter_map(|message| {
        let is_cycle = message.scope.chain.as_ref().is_some_and(|chain| chain.is_under(own));
        Some(Asked { revoked: message.revoked()?, until: message.envelope.deadline, is_cycle })
    });
    asked.collect()
}

impl Writer {
    pub(super) fn resume_passing_on(&mut self) {
        for telling in self.ledger.tellings().values().filter(|telling| !telling.is_planned) {
            self.askers.planning.insert(telling.revoked);
            self.setup.forwards.send(telling.revoked).ok();
        }
    }

    pub(super) fn note_asked(&mut self, session: SessionId, peer: Identity, asked: Vec<Asked>) {
        for Asked { revoked, until, is_cycle } in asked {
            let telling = self.ledger.telling(&revoked).map(|(_, telling)| telling);
            if telling.is_some_and(|it| !it.is_planned) && self.askers.planning.insert(revoked) {
                self.setup.forwards.send(revoked).ok();
            }
            let waits = telling.and_then(|it| it.origin.as_ref()).is_some_and(|first| {
                peer == first.asker || peer == revoked.signer || (until > first.until && !is_cycle)
            });
            self.askers.waiting.insert((session, revoked, waits));
            self.askers.look_again();
        }
    }

    pub(super) fn answer_askers(&mut self) {
        let progress = Some(self.ledger.telling_progress());
        if std::mem::replace(&mut self.askers.looked_at, progress) == progress {
            return;
        }
        self.askers.waiting.retain(|&(session, revoked, waits)| {
            let telling = self.ledger.telling(&revoked);
            let must_wait = waits && telling.is_some_and(|(_, it)| !it.is_complete(self.now));
            if !must_wait {
                self.answering.say(session, Answer::PassedOn(revoked), Vec::new());
            }
            must_wait && self.answering.has_session(session)
        });
    }
}
