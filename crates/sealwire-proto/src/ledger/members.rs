//! The members of a service, and what they have offered to serve.

use std::collections::BTreeMap;

use super::Ledger;
use crate::limits::OFFER_OUTLASTS_MEMBER;
use crate::member::{Member, MemberId, Role};
use crate::{Pattern, Time, wire_struct};

#[derive(Clone, Debug, Default)]
pub(super) struct Members {
    present: BTreeMap<MemberId, Member>,
    /// What those who have gone served, and until when requests for it wait for another.
    awaited: BTreeMap<Pattern, Time>,
}
wire_struct!(Members { present, awaited });

impl Ledger {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.present.values()
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.present.get(&id)
    }

    /// What only members that have gone may have served, each with the time until which it counts.
    pub fn awaited_handlers(&self, now: Time) -> impl Iterator<Item = (&Pattern, Time)> {
        let all = self.members.awaited.iter().map(|(pattern, until)| (pattern, *until));
        all.filter(move |(_, until)| *until > now)
    }

    pub(super) fn join(&mut self, member: &Member, now: Time) {
        if member.role == Role::Holder {
            let earlier = self.members().filter(|it| it.role == Role::Holder && it.id != member.id);
            for id in Vec::from_iter(earlier.map(|it| it.id)) {
                self.leave(id, now);
            }
        }
        self.members.present.insert(member.id, member.clone());
    }

    pub(super) fn leave(&mut self, id: MemberId, now: Time) {
        let Some(member) = self.members.present.remove(&id) else { return };
        self.inbox.orphan(|progress| progress.member() == Some(id));
        let awaited = &mut self.members.awaited;
        awaited.retain(|_, until| *until > now);
        let until = match member.role {
            // Its successor says what is served.
            Role::Holder => return,
            Role::Local | Role::Replica => now + OFFER_OUTLASTS_MEMBER,
            Role::Remote => member.expires(),
        };
        for offer in member.handlers {
            let known = awaited.entry(offer.pattern).or_default();
            *known = until.max(*known);
        }
    }
}
