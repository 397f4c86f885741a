//! Watching the standing grants that an identity works under, so that none ends unannounced.

use parking_lot::Mutex;
use sealwire_proto::grant::{Chain, Link, Rule};
use sealwire_proto::{Identity, Time};

use crate::model::limits::{EXPIRED_STANDING_SHOWN, STANDING_WATCHED_MAX};
use crate::model::standing::{needs_renewal, warn_of_end};
use crate::{Aliases, StandingGrant};

/// In the order of their first use.
#[derive(Default)]
pub struct Standing(Mutex<Vec<Watched>>);

struct Watched {
    chain: Chain,
    /// The last stage that was warned of.
    warned: Stage,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Fresh,
    Ending,
    Expired,
}

impl Standing {
    /// Watches the standing link of `chain` that `own` holds, and returns whether there is one.
    pub fn note(&self, chain: &Chain, own: Identity) -> bool {
        let is_held = |link: &&Chain| {
            let terms = link.terms();
            terms.task.is_none() && terms.holder == own && terms.issuer != own
        };
        let mut ancestry = std::iter::successors(Some(chain), |link| link.parent());
        let Some(held) = ancestry.find(is_held) else { return false };
        let mut all = self.0.lock();
        if all.iter().any(|known| renews(&known.chain, held)) {
            return true;
        }
        all.retain(|known| !renews(held, &known.chain));
        if all.len() == STANDING_WATCHED_MAX {
            all.remove(0);
        }
        all.push(Watched { chain: held.clone(), warned: Stage::Fresh });
        true
    }

    /// Warns once of each that needs renewing, and once more when it has expired.
    pub fn warn(&self, now: Time, names: impl Fn() -> Aliases) {
        let mut due = Vec::new();
        for watched in self.0.lock().iter_mut() {
            let stage = if watched.chain.expires() <= now {
                Stage::Expired
            } else if needs_renewal(&watched.chain, now) {
                Stage::Ending
            } else {
                Stage::Fresh
            };
            if stage > watched.warned {
                watched.warned = stage;
                due.push(watched.chain.clone());
            }
        }
        due.iter().for_each(|chain| warn_of_end(chain, now, &names()));
    }

    /// The first to expire comes first.
    pub fn list(&self, now: Time) -> Vec<StandingGrant> {
        let all = self.0.lock();
        let shown = all.iter().filter(|it| it.chain.expires() + EXPIRED_STANDING_SHOWN > now);
        let mut list: Vec<_> = shown.map(|it| StandingGrant::of(&it.chain, now)).collect();
        list.sort_by_key(|grant| grant.expires);
        list
    }
}

/// Whether `new` is from the same issuer, reaches as far as `old`, and lasts at least as long.
fn renews(new: &Link, old: &Link) -> bool {
    let is_covered = |old: &Rule| {
        new.terms().rules.iter().any(|new| {
            new.pattern.covers(&old.pattern)
                && (new.audience.is_none() || new.audience == old.audience)
        })
    };
    new.digest() == old.digest()
        || (new.terms().issuer == old.terms().issuer
            && new.expires() >= old.expires()
            && old.terms().rules.iter().all(is_covered))
}
