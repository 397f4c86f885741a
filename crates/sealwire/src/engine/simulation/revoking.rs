//! Handing authority from member to member, and taking it back in the steps that a node takes.

use std::time::Duration;

use sealwire_proto::grant::Grant;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::record::Issued;
use sealwire_proto::revocation::{Revoked, Target};

use super::grants::{Authority, Issue, ROOT, issuer};
use super::member::key;
use super::model::ends;
use super::{START, World};
use crate::engine::Command;

use crate::issuer::spool::Batch;

/// More would soon leave nothing to use. Each may be made again and again.
const REVOCATIONS_MAX: usize = 2;

pub struct Delegations {
    /// All that have reached their holders, from the root's own on.
    pub held: Vec<Grant>,
    /// Each with the grant that it names, or the task's own.
    revocations: Vec<(Revoked, Grant)>,
}

impl Delegations {
    pub fn new() -> Self {
        let holder = key(ROOT).identity();
        let top = Issue { holder, authority: Authority::Revocable, principal: None, edition: 0 };
        Self { held: vec![top.grant()], revocations: Vec::new() }
    }
}

impl World {
    /// The later of two, so that chains grow long.
    pub(super) fn pick_held(&mut self) -> Grant {
        let count = self.delegations.held.len();
        let index = self.pick(count).max(self.pick(count));
        self.delegations.held[index].clone()
    }

    /// A holder issues a child to any other member, also to one above it.
    pub(super) fn delegate(&mut self, with_call: bool) {
        let parent = self.pick_held();
        let Some(depth) = parent.terms().depth.checked_sub(1) else { return };
        let from = self.index(&parent.holder());
        let to = self.pick_other(from);
        let child = issuer(self.members[from].key.clone()).grant(self.members[to].identity());
        let child = child.from(&parent).depth(depth).issue().unwrap();
        self.members[from].spool.lock().push(child.chain().clone());
        self.model.note_issued(child.chain());
        if with_call {
            self.send_delegating(parent, child);
        } else {
            self.delegations.held.push(child);
        }
    }

    pub(super) fn revoke(&mut self) {
        let choice = self.pick(REVOCATIONS_MAX);
        let (revoked, grant) = match self.delegations.revocations.get(choice) {
            Some(earlier) => earlier.clone(),
            None => {
                let new = self.pick_revocation();
                self.delegations.revocations.push(new.clone());
                new
            }
        };
        self.model.note_revoking(revoked);
        let target = matches!(revoked.target, Target::Grant(_)).then_some(grant);
        self.search(self.index(&revoked.signer), revoked, target);
    }

    fn pick_revocation(&mut self) -> (Revoked, Grant) {
        let index = self.pick(self.delegations.held.len().min(4));
        let grant = self.delegations.held[index].clone();
        let above = self.pick(3).saturating_sub(1).min(grant.chain().index());
        let signer = grant.chain().ancestry().nth(above).unwrap().terms().issuer;
        let target = match index {
            0 => Target::Task(grant.task().unwrap()),
            _ => Target::Grant(grant.digest()),
        };
        (Revoked { target, signer }, grant)
    }

    /// Moves a member's spool to its log. A crash before the commit leaves it spooled.
    pub(super) fn log_issued(&mut self, member: usize) {
        let member = &mut self.members[member];
        let chains = member.spool.lock().clone();
        if chains.is_empty() {
            return;
        }
        let handed = chains.iter().map(|chain| (chain.terms().holder, chain.clone()));
        let batch = |issued| Batch { issued, addresses: Vec::new(), names: Vec::new() };
        let batches = Issued::split(handed).into_iter().map(batch).collect();
        let output = member.command(Command::LogIssued(batches));
        if let Some(process) = &mut member.process {
            process.logging.push((output, chains.iter().map(|chain| chain.digest()).collect()));
        }
    }

    /// Makes a plan, which waits for [`Self::advance_revocation`] while the log grows.
    fn search(&mut self, member: usize, revoked: Revoked, target: Option<Grant>) {
        self.log_issued(member);
        self.members[member].command(Command::Sync);
        if let Some(process) = &mut self.members[member].process {
            process.searches.push_back((revoked, target));
        }
    }

    /// Hands in a plan, or begins one that the engine has asked for. False if there is neither.
    pub(super) fn advance_revocation(&mut self, member: usize) -> bool {
        let Some(process) = &mut self.members[member].process else { return false };
        let planned = process.plans.pop_front();
        if let Some((plan, searched)) = planned {
            self.members[member].command(Command::Tell { plan, searched, notified: Vec::new() });
        } else if let Ok(revoked) = process.forwards.try_recv() {
            self.search(member, revoked, None);
        } else {
            return false;
        }
        true
    }

    /// Whether its signer would report success. `None` if it is down, or has not logged it.
    fn is_complete(&self, revoked: &Revoked) -> Option<bool> {
        let engine = &self.members[self.index(&revoked.signer)].process.as_ref()?.engine;
        let (_, telling) = engine.core.ledger.telling(revoked).filter(|_| !engine.is_stuck())?;
        Some(telling.is_complete(engine.core.now))
    }

    pub(super) fn watch_revocations(&mut self) {
        // A lost log forgets where authority went, and nobody is told of what has expired.
        let near_expiry = START + Duration::from_hours(23);
        let must_reach_all =
            !self.faults.disasters && self.members.iter().all(|one| one.wall() < near_expiry);
        for (revoked, _) in &self.delegations.revocations {
            let Some(is_complete) = self.is_complete(revoked) else { continue };
            self.model.note_obeyed(revoked.signer, *revoked);
            if is_complete && must_reach_all {
                self.model.note_complete(*revoked);
            }
        }
    }

    /// Peers refuse a signer whose own grant has been revoked, so its telling may stay open.
    pub(super) fn assert_revocations_complete(&self) {
        let all = &self.delegations.revocations;
        for (revoked, grant) in all {
            let own = grant.chain().parent().filter(|_| revoked.signer != grant.chain().root());
            let has_lost_standing =
                own.is_some_and(|own| all.iter().any(|(other, _)| ends(other, own)));
            let is_open = self.is_complete(revoked) == Some(false);
            assert!(!is_open || has_lost_standing, "{revoked:?} never completed");
        }
    }
}

#[cfg(test)]
impl World {
    fn hand(&mut self, parent: &Grant, to: usize) -> Grant {
        let from = self.index(&parent.holder());
        let child = issuer(key(from)).grant(key(to).identity()).from(parent);
        let child = child.depth(parent.terms().depth - 1).issue().unwrap();
        self.members[from].spool.lock().push(child.chain().clone());
        self.model.note_issued(child.chain());
        child
    }

    fn rest(&mut self) {
        for _ in 0..30 {
            for member in 0..self.members.len() {
                self.log_issued(member);
                self.turn(member);
                while self.advance_revocation(member) {}
            }
            while self.carry() {}
        }
    }
}

#[test]
fn a_late_grant_does_not_hide_a_slow_branch() {
    let mut worlds = (0..).map(World::new);
    let mut world = worlds.find(|it| it.members.len() == 5 && !it.faults.disasters).unwrap();
    let top = world.delegations.held[0].clone();
    let quick = world.hand(&top, 1);
    let slow = world.hand(&top, 2);
    let below = world.hand(&slow, 3);
    world.hand(&below, 4);
    world.toggle_partition(2);
    world.toggle_partition(4);
    let revoked = Revoked { target: Target::Task(top.task().unwrap()), signer: top.holder() };
    world.delegations.revocations.push((revoked, top));
    world.model.note_revoking(revoked);
    world.search(ROOT, revoked, None);
    world.rest();
    // Member 1 has answered, so nobody waits for it when it becomes member 3's first asker.
    world.hand(&quick, 3);
    world.rest();
    world.toggle_partition(2);
    world.rest();
    assert_eq!(world.is_complete(&revoked), Some(false), "member 4 is still away");
    world.toggle_partition(4);
    world.rest();
    assert_eq!(world.is_complete(&revoked), Some(true));
}
