//! Reading each log at the end, and working out every verdict and refund in it again.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_log::Storage;
use sealwire_proto::burst::Message;
use sealwire_proto::cbor::Wire;
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::Link;
use sealwire_proto::history::History;
use sealwire_proto::record::{Entry, Event, Received};
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Code, Digest, Ending, Identity, Outcome, Position, TaskId, Time};

use super::{Model, ends};
use crate::engine::simulation::grants::Authority;
use crate::engine::simulation::member::Member;
use crate::engine::simulation::work::Order;
use crate::engine::simulation::{Faults, World};

/// What one log has admitted and refused so far.
struct Tab<'a> {
    model: &'a mut Model,
    faults: Faults,
    owner: Identity,
    root: Identity,
    /// The entry at which its process last started.
    started: u64,
    admitted: BTreeMap<Position, Admission>,
    /// When each charged request ended safe to retry.
    refunds_due: BTreeMap<Position, Time>,
    revocations: Vec<Revoked>,
    expired: BTreeSet<Digest>,
    /// The last number of each sender's run in each task.
    numbers: BTreeMap<([u8; 16], TaskId), u64>,
}

struct Admission {
    digest: Digest,
    order: Order,
    sender: Identity,
    principal: Option<String>,
    chain: Digest,
    /// The refused envelope that its approvals answer.
    approval: Option<Digest>,
    binds_key: bool,
    is_charged: bool,
}

impl Admission {
    fn shares_count(&self, other: &Self) -> bool {
        let is_for_all = matches!(self.order.authority, Authority::Shared | Authority::Keyed);
        self.order.authority == other.order.authority && (is_for_all || self.sender == other.sender)
    }
}

impl World {
    /// Returns how often each thing worth reaching happened.
    pub(in crate::engine::simulation) fn check_logs(
        mut self,
        verifies: bool,
    ) -> BTreeMap<&'static str, u64> {
        self.model.check_nothing_ran();
        self.check_endings();
        for member in &self.members {
            let tab = Tab {
                model: &mut self.model,
                faults: self.faults,
                owner: member.identity(),
                root: self.members[0].identity(),
                started: 0,
                admitted: BTreeMap::new(),
                refunds_due: BTreeMap::new(),
                revocations: Vec::new(),
                expired: BTreeSet::new(),
                numbers: BTreeMap::new(),
            };
            tab.check(member);
            if verifies {
                let report = sealwire_log::verify(Storage::memory(member.disk.clone()), |_, _| {});
                assert!(report.is_sound(), "{report:?}");
            }
        }
        self.model.tally
    }
}

impl Tab<'_> {
    fn check(mut self, member: &Member) {
        let log = &member.process.as_ref().unwrap().engine.core.log;
        let mut logged = BTreeSet::new();
        // An ending and its refund may both be waiting for the next commit.
        for number in 0..log.size() {
            let entry = log.entry(number).unwrap();
            self.check_entry(number, &entry);
            if let Event::Received(received) = entry.event() {
                logged.insert((received.burst.seal().root, received.judgement.verdicts.encode()));
            }
        }
        assert!(self.refunds_due.is_empty(), "a charge never came back");
        for ((owner, burst), verdicts) in &self.model.receipts {
            let is_lost = *owner == self.owner && !logged.contains(&(*burst, verdicts.encode()));
            assert!(!is_lost, "a receipted burst was lost");
        }
    }

    fn check_entry(&mut self, number: u64, entry: &Entry) {
        let time = entry.time();
        match entry.event() {
            Event::Forked { .. } | Event::RolledBack { .. } => panic!("a false alarm"),
            Event::Started { .. } => self.started = number,
            Event::Received(received) => {
                let is_prompt = self.refunds_due.values().all(|ended| *ended == time);
                assert!(is_prompt, "a refund was put off");
                for message in received.burst.messages() {
                    let position = Position::new(number, message.index);
                    self.check_verdict(received, message, position, time);
                }
            }
            Event::Sent(sent) => {
                for (message, about) in sent.messages() {
                    if let Kind::Reply { ending: Some(ending), .. } = message.envelope.kind {
                        self.check_ending(about.unwrap(), ending, time);
                    }
                }
            }
            Event::Finished { requests } => {
                for &(request, ending) in requests {
                    self.check_ending(request, ending, time);
                }
            }
            Event::Forgotten(saved) if !saved.tellings.is_empty() => {
                self.model.count("telling forgotten");
            }
            Event::Recalled(saved) if !saved.peers.is_empty() => self.model.count("peer recalled"),
            Event::Released { .. } => self.model.count("claim handed back by a stop"),
            Event::Refunded { requests, .. } => {
                requests.iter().for_each(|request| self.check_refund(*request));
            }
            Event::Telling { revoked, .. } if revoked.signer == self.owner => {
                self.revocations.push(*revoked);
            }
            _ => {}
        }
    }

    fn check_ending(&mut self, request: Position, ending: Ending, time: Time) {
        // One that joined another by its key holds nothing.
        let Some(admission) = self.admitted.get_mut(&request) else { return };
        let had_effects = self.model.runs.get(&admission.digest).is_some_and(|run| run.effects > 0);
        if !ending.safe_to_retry {
            // After a crash, the log cannot know that an earlier run did nothing.
            let is_deserved =
                had_effects || self.faults.crashes || self.faults.stops || self.faults.crews;
            assert!(is_deserved || ending.outcome != Outcome::Failed, "a safe ending was lost");
            return;
        }
        assert!(!had_effects, "it had effects, and ended safe to retry");
        admission.binds_key = false;
        if admission.is_charged {
            self.refunds_due.insert(request, time);
        }
    }

    fn check_refund(&mut self, request: Position) {
        assert!(self.refunds_due.remove(&request).is_some(), "an undeserved refund");
        let admission = self.admitted.get_mut(&request).unwrap();
        admission.is_charged = false;
        self.model.count("refunded");
        if admission.approval.is_some() {
            self.model.count("approval refunded");
        }
        if request.entry() < self.started {
            self.model.count("refunded after a restart");
        }
    }

    fn is_revoked(&self, chain: &Link) -> bool {
        self.revocations.iter().any(|revoked| ends(revoked, chain))
    }

    fn check_verdict(
        &mut self,
        received: &Received,
        message: Message<'_>,
        position: Position,
        time: Time,
    ) {
        let verdict = &received.judgement.verdicts[message.index];
        let route = message.burst.route;
        let has_disasters = self.faults.disasters;
        self.model.count(verdict.code.as_str());
        assert_eq!(verdict.code == Code::Replay, received.carrier != route.sender);
        if message.index < usize::from(received.judgement.stale) {
            let is_repeat = matches!(verdict.code, Code::Replay | Code::Retry);
            return assert!(is_repeat || has_disasters, "{verdict:?} on a repeat");
        }
        let mut chains = message.scope.chain.iter().chain(message.delegated());
        let is_revoked = chains.any(|chain| self.is_revoked(chain));
        if !route.lane.stream.carries_requests() {
            if verdict.code == Code::Admitted {
                return self.revocations.extend(message.revoked());
            }
            // After a disaster a reply may find its call given up, or an earlier part.
            let is_deserved = has_disasters || (is_revoked && verdict.code == Code::Revoked);
            return assert!(is_deserved, "{verdict:?} on {message:?}");
        }
        let last = self.numbers.insert((route.lane.run, message.scope.task), message.sequence());
        assert!(
            last < Some(message.sequence()) || has_disasters,
            "a task's requests came out of order"
        );
        let chain = message.scope.chain.as_ref().unwrap();
        assert_eq!(verdict.code == Code::Revoked, is_revoked, "{verdict:?}");
        assert_eq!(verdict.code == Code::UntrustedRoot, chain.root() != self.root, "{verdict:?}");
        let has_stepped = self.faults.clock_steps || has_disasters;
        let is_deserved = match verdict.code {
            Code::Revoked | Code::UntrustedRoot => true,
            Code::Expired => {
                self.expired.extend(verdict.link().map(|_| chain.digest()));
                has_stepped || time >= chain.expires().min(message.envelope.deadline)
            }
            Code::NotYetValid | Code::DeadlineTooFar => has_stepped,
            Code::LogReset => has_disasters,
            code => {
                assert!(!self.expired.contains(&chain.digest()), "an expired grant came back");
                self.check_authorized(message, position, code);
                true
            }
        };
        assert!(is_deserved, "an undeserved {verdict:?}");
    }

    /// For a request whose chain holds: its key, then its count, then its approvals.
    fn check_authorized(&mut self, message: Message<'_>, position: Position, code: Code) {
        let chain = message.scope.chain.as_ref().unwrap();
        let order = Order::of(message);
        let new = Admission {
            digest: message.digest(),
            sender: message.burst.route.sender,
            principal: chain.principal().map(Into::into),
            chain: chain.digest(),
            approval: message.approvals().next().map(|one| self.model.approvals[&one.digest()]),
            binds_key: message.envelope.extras().key.is_some(),
            is_charged: order.authority.limit().is_some(),
            order,
        };
        let expected = self
            .expect_by_key(&new)
            .or_else(|| self.expect_by_count(&new))
            .or_else(|| self.expect_by_approvals(&new, message.approvals().count()));
        assert_eq!(code, expected.unwrap_or(Code::Admitted), "on order {}", new.order.id);
        if code == Code::Admitted {
            self.admitted.insert(position, new);
        }
    }

    fn expect_by_key(&mut self, new: &Admission) -> Option<Code> {
        let first =
            self.admitted.values().find(|it| it.binds_key && it.order.id == new.order.id)?;
        if first.principal != new.principal {
            self.model.count("key of another principal");
            return Some(Code::Conflict);
        }
        if first.sender != new.sender {
            self.model.count("key of another sender");
        }
        Some(Code::Retry)
    }

    fn expect_by_count(&mut self, new: &Admission) -> Option<Code> {
        let limit = new.order.authority.limit()?;
        let fits = |is_counted: &dyn Fn(&Admission) -> bool| {
            let earlier =
                self.admitted.values().filter(|it| it.shares_count(new) && is_counted(it));
            let amounts: Vec<_> = earlier.chain([new]).map(|it| it.order.amount).collect();
            amounts.len() as u64 <= limit.uses && amounts.iter().sum::<u64>() <= limit.budget
        };
        if fits(&|it| it.is_charged) {
            if !fits(&|_| true) {
                self.model.count("fits after a refund");
            }
            return None;
        }
        if fits(&|it| it.is_charged && it.chain == new.chain) {
            self.model.count(match new.order.authority {
                Authority::Keyed => "count continued by key",
                Authority::Looped(_) => "count continued by place",
                _ => "count continued",
            });
        }
        if matches!(new.order.authority, Authority::Approved(_)) && new.approval.is_none() {
            self.model.count("exhausted before approval");
        }
        Some(Code::Exhausted)
    }

    fn expect_by_approvals(&mut self, new: &Admission, approvers: usize) -> Option<Code> {
        let Authority::Approved(needed) = new.order.authority else { return None };
        if self
            .admitted
            .values()
            .any(|it| it.is_charged && it.approval.is_some() && it.approval == new.approval)
        {
            self.model.count("approval spent");
            return Some(Code::Exhausted);
        }
        if approvers < usize::from(needed) {
            return Some(Code::ApprovalRequired);
        }
        self.model.count("approved");
        None
    }
}
