//! The members of a service, and what they have offered to serve.

use std::collections::BTreeMap;

use super::Ledger;
use crate::grant::bundle::LoneChain;
use crate::limits::OFFER_OUTLASTS_MEMBER;
use crate::member::{Loan, Member, MemberId, Role};
use crate::{Digest, Identity, Pattern, Time, wire_struct};

#[derive(Clone, Debug, Default)]
pub(super) struct Members {
    present: BTreeMap<MemberId, Member>,
    /// What those who have gone served, and until when requests for it wait for another.
    awaited: BTreeMap<Pattern, Time>,
    /// The same for remote ones, each with the grant of the last to serve it.
    awaited_remotely: BTreeMap<Pattern, LoneChain>,
    /// The roots in their code, which hold for as long as those requests wait.
    pub awaited_roots: BTreeMap<(Identity, Pattern), Time>,
    /// Those that this node has not revoked.
    pub loans: BTreeMap<Digest, Loan>,
}
wire_struct!(Members { present, awaited, awaited_remotely, awaited_roots, loans });

impl Members {
    /// What a recovered log keeps, so that it revokes them.
    pub fn only_loans(&self) -> Self {
        Self { loans: self.loans.clone(), ..Self::default() }
    }
}

impl Ledger {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.present.values()
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.present.get(&id)
    }

    /// What only members that have gone may have served. Each counts until its time, and only while
    /// its member grant, if it has one, is not revoked.
    pub fn awaited_handlers(
        &self,
        now: Time,
    ) -> impl Iterator<Item = (&Pattern, Time, Option<&LoneChain>)> {
        let Members { awaited, awaited_remotely, .. } = &self.members;
        let local = awaited.iter().map(|(pattern, until)| (pattern, *until, None));
        let remote =
            awaited_remotely.iter().map(|(pattern, it)| (pattern, it.0.expires(), Some(it)));
        local.chain(remote).filter(move |(_, until, _)| *until > now)
    }

    /// The roots of members that have gone, each with its end. One that has ended is here until the
    /// next member leaves.
    pub fn awaited_roots(&self) -> &BTreeMap<(Identity, Pattern), Time> {
        &self.members.awaited_roots
    }

    /// Some may have expired.
    pub fn loans(&self) -> impl Iterator<Item = &Loan> {
        self.members.loans.values()
    }

    pub(super) fn lend(&mut self, loans: &[Loan], now: Time) {
        self.members.loans.retain(|_, loan| loan.expires > now);
        self.members.loans.extend(loans.iter().map(|loan| (loan.grant, loan.clone())));
    }

    pub(super) fn join(&mut self, member: &Member, now: Time) {
        let is_heir = self.members.present.insert(member.id, member.clone()).is_some();
        if member.role == Role::Holder {
            let earlier = self.members().filter(|it| it.role == Role::Holder && it.id != member.id);
            for id in Vec::from_iter(earlier.map(|it| it.id)) {
                // After a plain restart, the new program says all that is served.
                self.leave(id, is_heir, now);
            }
        }
    }

    pub(super) fn leave(&mut self, id: MemberId, is_awaited: bool, now: Time) {
        let Members { present, awaited, awaited_remotely, awaited_roots, .. } = &mut self.members;
        let Some(member) = present.remove(&id) else { return };
        self.inbox.orphan(|progress| progress.member() == Some(id));
        awaited.retain(|_, until| *until > now);
        awaited_remotely.retain(|_, grant| grant.0.expires() > now);
        awaited_roots.retain(|_, until| *until > now);
        if !is_awaited {
            return;
        }
        let patterns = member.handlers.into_iter().map(|offer| offer.pattern);
        let patterns = Vec::from_iter(patterns.filter(|pattern| !pattern.is_built_in()));
        if let Some(grant) = member.grant {
            return awaited_remotely.extend(patterns.into_iter().map(|it| (it, grant.clone())));
        }
        let is_served = |pattern: &Pattern| {
            present.values().flat_map(|it| &it.handlers).any(|it| it.pattern == *pattern)
        };
        let until = now + OFFER_OUTLASTS_MEMBER;
        let roots_until = if patterns.iter().all(is_served) { now } else { until };
        for root in member.roots {
            let known = awaited_roots.entry(root).or_default();
            *known = roots_until.max(*known);
        }
        awaited.extend(patterns.into_iter().map(|pattern| (pattern, until)));
    }
}
