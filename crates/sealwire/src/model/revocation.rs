//! How far a revocation has got.

use std::collections::BTreeMap;

use sealwire_log::{LogError, Reader};
use sealwire_proto::history::{Fact, History};
use sealwire_proto::ledger::{Ledger, Saved, Telling};
use sealwire_proto::revocation::{Duty, Target};
use sealwire_proto::{Code, Identity, Position, Time};
use serde::{Deserialize, Serialize};

use crate::{Aliases, Error, Result};

/// How far a revocation has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Revocation {
    /// Its first entry in this node's log.
    pub entry: u64,
    /// What it names: `grant DIGEST`, `task UUID` or `identity ID`.
    pub target: String,
    /// Whose it is. A node also lists those that it passes on.
    pub signer: Identity,
    /// Peers that have logged it, and passed it on if they had to.
    pub receipted: Vec<Identity>,
    /// Peers that may still admit what it names, or have yet to reach one that may.
    pub pending: Vec<Identity>,
    /// Those of `pending` that have logged it, and are passing it on.
    pub passing_on: Vec<Identity>,
    /// Peers that saw no standing for it, such as a root that they trust.
    pub refused: Vec<(Identity, Code)>,
    /// It ends a grant with no audience, so it rests on the holders' word for where that went. A
    /// holder that lies can still use the grant at receivers unknown.
    pub may_hold_elsewhere: bool,
}

impl Revocation {
    /// Those that are not forgotten, oldest first.
    pub(crate) fn all(ledger: &Ledger, now: Time) -> Vec<Self> {
        ledger.tellings().iter().map(|(&place, telling)| Self::of(place, telling, now)).collect()
    }

    /// Adds those that only the log has to `held`. It blocks.
    pub(crate) fn with_forgotten(held: Vec<Self>, reader: &Reader, now: Time) -> Result<Vec<Self>> {
        let key = |it: &Self| (it.entry, it.target.clone(), it.signer);
        let mut forgotten = BTreeMap::new();
        for number in reader.postings(Fact::forgotten_tellings()).map_err(LogError::from)? {
            for (place, telling) in Saved::read(reader, number).map_err(LogError::from)?.tellings {
                let revocation = Self::of(place, &telling, now);
                forgotten.insert(key(&revocation), revocation);
            }
        }
        for revocation in &held {
            forgotten.remove(&key(revocation));
        }
        let mut all = held;
        all.extend(forgotten.into_values());
        all.sort_by_key(|revocation| revocation.entry);
        Ok(all)
    }

    pub(crate) fn of(place: Position, telling: &Telling, now: Time) -> Self {
        let mut report = Self {
            entry: place.entry(),
            target: match telling.revoked.target {
                Target::Grant(digest) => format!("grant {digest}"),
                Target::Task(task) => format!("task {}", task.uuid),
                Target::Identity(identity) => format!("identity {identity}"),
            },
            signer: telling.revoked.signer,
            receipted: Vec::new(),
            pending: Vec::new(),
            passing_on: Vec::new(),
            refused: Vec::new(),
            may_hold_elsewhere: false,
        };
        for delivery in telling.deliveries() {
            let peer = delivery.recipient.peer;
            report.may_hold_elsewhere |=
                delivery.recipient.duty == Duty::PassOn && delivery.recipient.until > now;
            if delivery.is_done() {
                report.receipted.push(peer);
            } else if !delivery.is_missing(now) {
                continue;
            } else if let Some(code) = delivery.refusal() {
                report.refused.push((peer, code));
            } else {
                report.pending.push(peer);
                report.passing_on.extend(delivery.is_accepted().then_some(peer));
            }
        }
        report
    }

    /// Fails unless all who must have it do.
    pub(crate) fn check(self, names: &Aliases) -> Result<Self> {
        let mut problems = Vec::new();
        for peer in &self.pending {
            let name = names.name(peer);
            problems.push(if self.passing_on.contains(peer) {
                format!(
                    "{name} has the revocation, and has yet to reach all to whom it must pass it on\n  \
                     hint: it keeps trying, and `sealwire revocations --pending` there says who is left"
                )
            } else {
                format!(
                    "the revocation was not delivered to {name}, which may still admit or use what it ends\n  \
                     hint: this node tells it whenever it serves; or revoke again, and notify it as \
                     ID@HOST:PORT if its address is unknown"
                )
            });
        }
        for (peer, code) in &self.refused {
            problems.push(format!(
                "{} refused the revocation: {code}\n  hint: it takes one only from its roots, and from \
                 those who hold an unrevoked grant from one",
                names.name(peer)
            ));
        }
        if problems.is_empty() {
            return Ok(self);
        }
        if self.may_hold_elsewhere {
            problems.push(
                "a grant with no audience may hold at receivers unknown; notify those that you know of".into(),
            );
        }
        Err(Error::RevocationIncomplete { revocation: Box::new(self), reason: problems.join("\n") })
    }
}
