//! Whom a revocation must reach before its signer reports success, and whom it may reach at all.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_proto::burst::Message;
use sealwire_proto::grant::{Chain, Link};
use sealwire_proto::revocation::{Revoked, Target};
use sealwire_proto::{Digest, Identity};

use super::Model;

#[derive(Default)]
pub struct Reach {
    flows: Vec<Flow>,
    /// Who may know of a revocation.
    heard: BTreeSet<(Identity, Revoked)>,
    /// Who has receipted one, or logged its own.
    obeys: BTreeSet<(Identity, Revoked)>,
    /// Grants whose issuers may have known of a revocation. Its success says nothing of those.
    late: BTreeSet<(Digest, Revoked)>,
    /// Who has sent a revocation to each member.
    tellers: BTreeMap<(Identity, Revoked), BTreeSet<Identity>>,
    complete: BTreeSet<Revoked>,
}

/// A chain that one member handed to another, or used there.
struct Flow {
    from: Identity,
    to: Identity,
    chain: Chain,
    /// False for a request that was only submitted.
    has_left: bool,
}

/// Only those who are entitled to revoke do so here.
pub fn ends(revoked: &Revoked, chain: &Link) -> bool {
    match revoked.target {
        Target::Grant(digest) => chain.ancestry().any(|link| link.digest() == digest),
        Target::Task(task) => chain.terms().task == Some(task),
        Target::Identity(_) => unreachable!("no identity is revoked"),
    }
}

impl Reach {
    pub fn forget(&mut self, owner: Identity) {
        self.obeys.retain(|(member, _)| *member != owner);
    }

    pub fn must_refuse(&self, receiver: Identity, chain: &Link) -> bool {
        self.obeys.iter().any(|(member, revoked)| *member == receiver && ends(revoked, chain))
    }

    fn is_late(&self, revoked: Revoked, chain: &Link) -> bool {
        chain.ancestry().any(|link| self.late.contains(&(link.digest(), revoked)))
    }

    /// The flows that a complete telling of `revoked` answers for.
    fn covered(&self, revoked: Revoked) -> impl Iterator<Item = &Flow> {
        self.flows.iter().filter(move |flow| {
            flow.has_left && ends(&revoked, &flow.chain) && !self.is_late(revoked, &flow.chain)
        })
    }

    fn assert_reached(&self) {
        for &revoked in &self.complete {
            for flow in self.covered(revoked) {
                let is_reached = self.obeys.contains(&(flow.to, revoked));
                assert!(is_reached, "{revoked:?} is complete, and has not reached {}", flow.to);
            }
        }
    }
}

impl Model {
    pub fn note_issued(&mut self, chain: &Chain) {
        let from = chain.terms().issuer;
        let to = chain.terms().holder;
        let known = self.reach.heard.iter().filter(|(member, _)| *member == from);
        self.reach.late.extend(known.map(|(_, revoked)| (chain.digest(), *revoked)));
        self.reach.flows.push(Flow { from, to, chain: chain.clone(), has_left: true });
        self.reach.assert_reached();
    }

    pub fn note_use(&mut self, from: Identity, to: Identity, chain: &Chain, has_left: bool) {
        self.reach.flows.push(Flow { from, to, chain: chain.clone(), has_left });
        self.reach.assert_reached();
    }

    pub fn note_revoking(&mut self, revoked: Revoked) {
        self.reach.heard.insert((revoked.signer, revoked));
    }

    pub(super) fn note_telling(&mut self, message: Message<'_>, revoked: Revoked) {
        let from = message.burst.route.sender;
        let to = message.burst.route.receiver;
        let leads_there = |flow: &&Flow| {
            let is_target = revoked.target == Target::Grant(flow.chain.digest());
            let is_known = flow.from == from || (is_target && from == revoked.signer);
            let is_by_issuer = is_target && from == revoked.signer && flow.from == to;
            is_known && (flow.to == to || is_by_issuer) && ends(&revoked, &flow.chain)
        };
        let flows: Vec<_> = self.reach.flows.iter().filter(leads_there).collect();
        assert!(!flows.is_empty(), "{revoked:?} went to {to}, who got nothing that it ends");
        if flows.iter().all(|flow| self.reach.is_late(revoked, &flow.chain)) {
            self.count("told of a late grant");
        }
        self.reach.heard.insert((to, revoked));
        self.reach.tellers.entry((to, revoked)).or_default().insert(from);
        if let Some(tellers) = self.reach.tellers.get(&(from, revoked)) {
            let is_far = !tellers.contains(&revoked.signer);
            self.count(if is_far { "passed on twice" } else { "passed on" });
        }
    }

    pub fn note_obeyed(&mut self, member: Identity, revoked: Revoked) {
        self.reach.obeys.insert((member, revoked));
    }

    pub fn note_complete(&mut self, revoked: Revoked) {
        if !self.reach.complete.insert(revoked) {
            return;
        }
        self.reach.assert_reached();
        self.count("complete");
        let returns = |flow: &Flow| {
            let holder = flow.chain.terms().holder;
            let mut above = flow.chain.ancestry().skip(1).filter(|link| ends(&revoked, link));
            holder != revoked.signer && above.any(|link| link.terms().holder == holder)
        };
        if self.reach.covered(revoked).any(returns) {
            self.count("complete over a cycle");
        }
    }
}
