//! Grants that are issued after a revocation which may end them, or what their holders make of them.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_log::internal::Topic;
use sealwire_proto::grant::Chain;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::ledger::Telling;
use sealwire_proto::limits::CLOCK_TOLERANCE;
use sealwire_proto::record::{Event, Issued};
use sealwire_proto::revocation::{Duty, Revoked};
use sealwire_proto::{Identity, Time};

use super::Outbound;
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::plan::{Plan, may_end};
use crate::issuer::spool::Batch;
use crate::model::limits::{RECALLED_TELLINGS_STAY, SEARCHED_GRANTS_MAX};

/// Of the forgotten revocations that bear on any grant.
#[derive(Default)]
pub struct LateGrants {
    /// None that was forgotten before this entry is news for such a grant.
    searched: BTreeMap<Shape, u64>,
    /// Until then they are in use, and none is forgotten.
    kept_until: Time,
}

/// All of a grant that decides who is told of a revocation which does not name it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    issuers: Vec<Identity>,
    is_delegable: bool,
    has_task: bool,
    /// Only if it can begin tasks, or has to pass revocations on.
    holder: Option<Identity>,
    audiences: BTreeSet<Option<Identity>>,
}

impl Shape {
    fn of(chain: &Chain) -> Self {
        let terms = chain.terms();
        let audiences: BTreeSet<_> = terms.rules.iter().map(|rule| rule.audience).collect();
        Self {
            issuers: chain.ancestry().map(|link| link.terms().issuer).collect(),
            is_delegable: terms.depth > 0,
            has_task: terms.task.is_some(),
            holder: (terms.task.is_none() || audiences.contains(&None)).then_some(terms.holder),
            audiences,
        }
    }
}

impl LateGrants {
    pub fn keeps_tellings(&self, core: &mut Core) -> bool {
        let keeps = self.kept_until > core.now;
        if keeps {
            core.sweep_at(self.kept_until);
        }
        keeps
    }

    /// Recalls those that somebody must be told of for the sake of `chains`.
    fn recall_tellings(&mut self, core: &mut Core, chains: &[&Chain]) -> Result {
        let shapes: BTreeMap<_, _> =
            chains.iter().map(|chain| (Shape::of(chain), *chain)).collect();
        let searched = shapes.keys().map(|shape| self.searched.get(shape).copied().unwrap_or(0));
        let Some(from) = searched.min() else { return Ok(()) };
        let own = core.ledger.identity();
        let now = core.now;
        let has_news = |telling: &Telling| {
            let mut plan = Plan::new(telling.revoked, own, now);
            for chain in shapes.values().filter(|chain| may_end(&telling.revoked, chain)) {
                plan.note_issued_later(chain);
            }
            telling.revoked.bears_on_any_grant()
                && plan.into_recipients().iter().any(|one| telling.is_news(one))
        };
        if core.recall_tellings(Fact::forgotten_broad_tellings(), from, has_news)? {
            self.kept_until = now + RECALLED_TELLINGS_STAY;
        }
        if self.searched.len() + shapes.len() > SEARCHED_GRANTS_MAX {
            self.searched.clear();
        }
        self.searched.extend(shapes.into_keys().map(|shape| (shape, core.ledger.size())));
        Ok(())
    }
}

impl Outbound {
    /// Logs grants that this identity has issued, unless they left with a call. Those who can take
    /// one are told of the earlier revocations that may end it.
    pub fn log_issued(&mut self, core: &mut Core, batches: Vec<Batch>) -> Result {
        self.seal_all(core);
        let mut issued = Vec::new();
        for batch in batches {
            for (peer, addresses) in batch.addresses {
                self.keep_address(core, peer, addresses);
            }
            issued.extend_from_slice(batch.issued.chains());
        }
        let plans = self.plans_for(core, &issued)?;
        let mut unlogged = Vec::new();
        for (holder, chain) in issued {
            if core.log.first_posting(Topic::HandedOver(chain.digest()).fact())?.is_none() {
                unlogged.push((holder, chain));
            }
        }
        for issued in Issued::split(unlogged) {
            core.record(Event::Issued(Box::new(issued)));
        }
        for (revoked, plan) in plans {
            let (_, telling) = core.ledger.telling(&revoked).expect("it has a plan");
            let mut recipients = plan.into_recipients();
            recipients.retain(|one| telling.is_news(one));
            if recipients
                .iter()
                .any(|one| one.duty != Duty::Hear || self.can_reach(core, &one.peer))
            {
                self.record_telling(core, revoked, recipients)?;
            }
        }
        Ok(())
    }

    /// For each revocation that this node tells others of and that may end some of `chains`.
    fn plans_for(
        &mut self,
        core: &mut Core,
        chains: &[(Identity, Chain)],
    ) -> Result<BTreeMap<Revoked, Plan>> {
        let mut plans = BTreeMap::new();
        // The last tellings are never forgotten.
        if core.ledger.tellings().is_empty() {
            return Ok(plans);
        }
        let now = core.now;
        let leads_on = |chain: &Chain| {
            let terms = chain.terms();
            (terms.depth > 0 || terms.task.is_none()) && chain.expires() + CLOCK_TOLERANCE > now
        };
        let leading = chains.iter().map(|(_, chain)| chain).filter(|chain| leads_on(chain));
        self.late_grants.recall_tellings(core, &Vec::from_iter(leading))?;
        let held = core.ledger.tellings().values().map(|telling| telling.revoked);
        let broad: Vec<_> = held.filter(Revoked::bears_on_any_grant).collect();
        for (_, chain) in chains {
            let mut candidates: BTreeSet<_> = Revoked::ending(chain).collect();
            if leads_on(chain) {
                candidates.extend(&broad);
            }
            for revoked in candidates {
                core.recall_telling(&revoked)?;
                if core.ledger.telling(&revoked).is_some() && may_end(&revoked, chain) {
                    let new = || Plan::new(revoked, core.ledger.identity(), now);
                    plans.entry(revoked).or_insert_with(new).note_issued_later(chain);
                }
            }
        }
        // A plan that is still to be made finds these in the log.
        plans
            .retain(|revoked, _| core.ledger.telling(revoked).is_some_and(|(_, it)| it.is_planned));
        Ok(plans)
    }
}
