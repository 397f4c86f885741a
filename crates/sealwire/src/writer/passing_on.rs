//! Others' revocations that this node is asked to pass on, and telling the askers when it has.
//!
//! The first asker and the signer wait for the answer. Any other is answered at once: it may be one
//! of those that this node waits for, and the signer hears of this node by way of the first.

use std::collections::BTreeSet;

use sealwire_proto::Identity;
use sealwire_proto::record::Received;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::session::Answer;

use super::Writer;
use super::command::SessionId;

/// Those who wait. One whose session ends asks again in its next.
#[derive(Default)]
pub struct Askers {
    waiting: BTreeSet<(SessionId, Identity, Revoked)>,
    /// The ledger's progress when they were last looked at. `None` has them looked at again.
    looked_at: Option<u64>,
}

impl Askers {
    pub fn look_again(&mut self) {
        self.looked_at = None;
    }
}

/// Also by envelopes that came before, since their session may have ended with no answer.
pub fn asked_to_pass_on(received: &Received) -> Vec<Revoked> {
    if received.burst.route.lane.stream.carries_requests() {
        return Vec::new();
    }
    let asking = received.burst.messages().filter(|message| {
        message.envelope.extras().notice.as_ref().is_some_and(|notice| notice.pass_on)
            && received.judgement.verdicts[message.index].refusal().is_none()
    });
    asking.filter_map(|message| message.revoked()).collect()
}

impl Writer {
    pub(super) fn resume_passing_on(&mut self) {
        for telling in self.ledger.tellings().values().filter(|telling| !telling.is_planned) {
            self.setup.forwards.send(telling.revoked).ok();
        }
    }

    pub(super) fn note_asked(&mut self, session: SessionId, peer: Identity, asked: Vec<Revoked>) {
        for revoked in asked {
            if self.ledger.telling(&revoked).is_some_and(|(_, telling)| !telling.is_planned) {
                self.setup.forwards.send(revoked).ok();
            }
            self.askers.waiting.insert((session, peer, revoked));
            self.askers.look_again();
        }
    }

    pub(super) fn answer_askers(&mut self) {
        let progress = Some(self.ledger.telling_progress());
        if std::mem::replace(&mut self.askers.looked_at, progress) == progress {
            return;
        }
        self.askers.waiting.retain(|&(session, peer, revoked)| {
            let must_wait = self.ledger.telling(&revoked).is_some_and(|(_, telling)| {
                let waits = telling
                    .origin
                    .is_some_and(|(_, first)| peer == first || peer == revoked.signer);
                waits && !telling.is_complete(self.now)
            });
            if !must_wait {
                self.answering.say(session, Answer::PassedOn(revoked), Vec::new());
            }
            must_wait && self.answering.has_session(session)
        });
    }
}
