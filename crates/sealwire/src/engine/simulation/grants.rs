//! The kinds of authority that requests are sent under, and how each is issued.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::grant::Grant;
use sealwire_proto::{Identity, Keypair};
use serde::{Deserialize, Serialize};

use super::START;
use super::member::key;
use crate::model::clock::{Clock, Reading};
use crate::{Aliases, GrantBuilder, Issuer, hours};

/// The member that all trust.
pub const ROOT: usize = 0;
/// The member that keeps every count.
pub const BANK: usize = 1;
/// Identities that are no members.
pub const APPROVERS: [usize; 2] = [7, 8];
const ROGUE: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Authority {
    Plain,
    Brief,
    /// From a root that nobody trusts.
    Rogue,
    /// Under one counted parent.
    Shared,
    /// Counted under one key, whoever holds it.
    Keyed,
    /// At this place among two equal counted grants.
    Looped(usize),
    /// Counted, and each call needs so many approvers.
    Approved(u8),
    /// With no audience, and handed from member to member.
    Revocable,
}

#[derive(Clone, Copy)]
pub struct Limit {
    pub uses: u64,
    pub budget: u64,
}

impl Authority {
    pub fn limit(self) -> Option<Limit> {
        match self {
            Self::Shared | Self::Keyed => Some(Limit { uses: 3, budget: 10 }),
            Self::Looped(_) | Self::Approved(_) => Some(Limit { uses: 2, budget: 6 }),
            Self::Plain | Self::Brief | Self::Rogue | Self::Revocable => None,
        }
    }
}

/// Names a grant that its holder has from the start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Issue {
    pub holder: Identity,
    pub authority: Authority,
    pub principal: Option<&'static str>,
    /// Each is signed anew, as by a planner that has restarted.
    pub edition: usize,
}

impl Issue {
    /// Kept between seeds, since signatures are most of a seed's cost.
    pub fn grant(self) -> Grant {
        thread_local! {
            static SIGNED: RefCell<BTreeMap<Issue, Grant>> = RefCell::default();
        }
        SIGNED.with_borrow_mut(|signed| signed.entry(self).or_insert_with(|| self.sign()).clone())
    }

    fn sign(self) -> Grant {
        let root = issuer(key(if self.authority == Authority::Rogue { ROGUE } else { ROOT }));
        let limited = |grant: GrantBuilder| {
            let limit = self.authority.limit().expect("it is counted");
            grant.at(key(BANK).identity()).uses(limit.uses).budget("amount", limit.budget)
        };
        let name = match self.authority {
            Authority::Revocable => "revocable",
            authority if authority.limit().is_some() => "counted",
            _ => "plain",
        };
        let mut task = root.grant(root.identity()).task(name).allow("*").ttl(hours(24));
        if let Some(principal) = self.principal {
            task = task.principal(principal);
        }
        if self.authority == Authority::Shared {
            task = limited(task);
        }
        let task = task.issue().unwrap();
        let child = || root.grant(self.holder).from(&task);
        let grant = match self.authority {
            Authority::Revocable => return task,
            Authority::Looped(place) => {
                let equal = [limited(child()), limited(child())];
                return root.issue_all(equal).unwrap().remove(place);
            }
            Authority::Plain | Authority::Rogue | Authority::Shared => child(),
            Authority::Brief => child().ttl(Duration::from_secs(20)),
            Authority::Keyed => limited(child()).key("allowance"),
            Authority::Approved(needed) => {
                limited(child()).approvers(needed, APPROVERS.map(|index| key(index).identity()))
            }
        };
        grant.issue().unwrap()
    }
}

/// Its clock stands at the start, so that all grants end together.
pub fn issuer(key: Keypair) -> Issuer {
    let reading = Reading { wall: START, monotonic: Duration::ZERO };
    Issuer::with(key, Aliases::default(), Clock::Fake(Arc::new(reading.into()), None), None)
}
