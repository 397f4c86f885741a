//! The promises, stated over plain sets and checked against what the members did and logged.

mod endings;
mod logs;
mod reach;

use std::collections::{BTreeMap, BTreeSet};

use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, Stories};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::receipt::Receipt;
use sealwire_proto::record::{Entry, Logged};
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Digest, Identity, Outcome, Time, Verdict};

use reach::Reach;
pub use reach::ends;

use super::grants::Authority;
use super::member::Member;
use super::work::{Answer, Call, Caller, Order};
use crate::engine::Report;

/// A run of many seeds that reaches none of one of these is not testing it.
pub const WORTH_REACHING: &[&str] = &[
    "admitted",
    "retry",
    "replay",
    "expired",
    "revoked",
    "exhausted",
    "untrusted_root",
    "log_reset",
    "done",
    "failed",
    "cancelled",
    "interrupted",
    "undelivered",
    "ran again",
    "held",
    "ran in another process",
    "member ended with work",
    "member came back with work",
    "member took the log with work",
    "call that may have been logged",
    "stopped by cancel",
    "stopped by revocation",
    "stopped by deadline",
    "ending heard",
    "failure's text heard",
    "ending told to its caller",
    "asked for endings",
    "key repeated before its ending",
    "telling forgotten",
    "peer recalled",
    "short of room",
    "commit with no room",
    "refused for lack of room",
    "claim taken back",
    "claim handed back by a stop",
    "key of another sender",
    "key of another principal",
    "key used again after a safe ending",
    "count continued",
    "count continued by key",
    "count continued by place",
    "refunded",
    "refunded after a restart",
    "fits after a refund",
    "approval_required",
    "approved",
    "approval spent",
    "approval refunded",
    "exhausted before approval",
    "grant left with a call",
    "passed on",
    "passed on twice",
    "told of a late grant",
    "complete",
    "complete over a cycle",
];

#[derive(Default)]
pub struct Model {
    /// By envelope.
    runs: BTreeMap<Digest, Run>,
    /// By receiver and burst.
    receipts: BTreeMap<(Identity, Digest), Vec<Verdict>>,
    departed: BTreeSet<Digest>,
    /// Envelopes whose callers were told that nothing ran, and whether that they never left.
    nothing_ran: BTreeMap<Digest, bool>,
    /// For each approval, the refused envelope that asked for it.
    approvals: BTreeMap<Digest, Digest>,
    /// What each envelope of a burst revokes.
    revocations: BTreeMap<Digest, Vec<Option<Revoked>>>,
    reach: Reach,
    tally: BTreeMap<&'static str, u64>,
}

struct Run {
    /// `None` once the log that held its key is lost.
    order: Option<usize>,
    receiver: Identity,
    /// How often its handler began, and did not end safe to retry.
    effects: u32,
}

impl Model {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// A lost log takes its promises with it, except that no envelope ever runs twice.
    pub fn forget_log(&mut self, owner: Identity) {
        self.receipts.retain(|(receiver, _), _| *receiver != owner);
        self.runs.values_mut().filter(|run| run.receiver == owner).for_each(|run| run.order = None);
        self.reach.forget(owner);
    }

    pub fn note_approval(&mut self, approval: Digest, refused: Digest) {
        self.approvals.insert(approval, refused);
    }

    pub fn note_departure(&mut self, entry: &Entry) {
        let burst = entry.burst().unwrap();
        for message in burst.messages() {
            if !self.departed.insert(message.digest()) {
                continue;
            }
            if let Some(revoked) = message.revoked() {
                self.note_telling(message, revoked);
            } else if let Some(chain) = &message.scope.chain {
                self.note_use(burst.route.sender, burst.route.receiver, chain, true);
            }
        }
        let revocations = burst.messages().map(|message| message.revoked()).collect();
        self.revocations.insert(burst.seal().root, revocations);
    }

    pub fn note_receipt(&mut self, receipt: &Receipt) {
        for burst in &receipt.bursts {
            let receiver = receipt.head.owner;
            let root = burst.leaf.burst.unwrap();
            self.receipts.entry((receiver, root)).or_insert_with(|| burst.leaf.verdicts.clone());
            let revocations = self.revocations[&root].clone();
            for (revoked, verdict) in revocations.into_iter().zip(&burst.leaf.verdicts) {
                if let (Some(revoked), None) = (revoked, verdict.refusal()) {
                    self.note_obeyed(receiver, revoked);
                }
            }
        }
    }

    pub fn is_receipted(&self, entry: &Entry) -> bool {
        entry.burst().is_some_and(|burst| {
            self.receipts.contains_key(&(burst.route.receiver, burst.seal().root))
        })
    }

    pub fn note_claim(&mut self, request: &Logged, order: &Order, wall: Time) {
        let message = request.message();
        assert!(order.authority != Authority::Rogue, "it ran without a trusted root");
        let chain = message.scope.chain.as_ref().unwrap();
        assert!(wall < chain.expires(), "it ran under an expired grant");
        assert!(wall < message.envelope.deadline, "it ran past its deadline");
    }

    pub fn note_run<'a>(
        &mut self,
        request: &Logged,
        order: &Order,
        beside: impl Iterator<Item = &'a Logged>,
        is_elsewhere: bool,
    ) {
        let message = request.message();
        let receiver = message.burst.route.receiver;
        let capability = message.scope.capability.as_str();
        let is_revoked = self.reach.must_refuse(receiver, message.scope.chain.as_ref().unwrap());
        // A claim may be on its way to another process, with its stop right behind it.
        assert!(!is_revoked || is_elsewhere, "it ran after its revocation was receipted");
        if is_elsewhere {
            self.count("ran in another process");
        }
        let mut beside = beside.map(|other| other.message().scope);
        let overlaps = capability == "serial"
            && beside.any(|other| other.without_chain() == message.scope.without_chain());
        assert!(!overlaps, "two serial handlers of one task overlap");

        // An order with no key is sent again only with new approvals, as a new call.
        let is_twin = |(digest, run): &(&Digest, &Run)| {
            message.envelope.extras().key.is_some()
                && run.order == Some(order.id)
                && **digest != message.digest()
        };
        match self.runs.iter().filter(is_twin).map(|(_, run)| run.effects).max() {
            Some(0) => self.count("key used again after a safe ending"),
            Some(_) => panic!("the key of order {} ran twice", order.id),
            None => {}
        }
        let earlier = self.runs.remove(&message.digest());
        if earlier.is_some() {
            assert_eq!(capability, "again", "order {} ran twice", order.id);
            self.count("ran again");
        }
        // After a lost log, what ran before cannot be held against a new ending.
        let effects = earlier.filter(|run| run.order.is_some()).map_or(0, |run| run.effects) + 1;
        self.runs.insert(message.digest(), Run { order: Some(order.id), receiver, effects });
    }

    /// A handler is about to end safe to retry.
    pub fn note_no_effect(&mut self, request: &Logged) {
        self.runs.get_mut(&request.message().digest()).expect("it is running").effects -= 1;
    }

    pub fn note_report(&mut self, caller: &mut Caller, member: &Member, report: Report) {
        // A caller that joined a refused envelope sends its own, which may never get a position.
        let sent = || {
            let log = &member.process.as_ref()?.engine.core.log;
            let sent = log.logged(caller.position?).ok()?;
            let was_refused = Stories::default()
                .get(log, &sent)
                .ok()?
                .verdict
                .as_ref()
                .and_then(Verdict::refusal)
                .is_some();
            Some((sent.message().digest(), !was_refused))
        };
        match report {
            Report::Reply(reply) => {
                let Kind::Reply { ending, .. } = reply.message().envelope.kind else {
                    panic!("not a reply")
                };
                if ending.is_none_or(|ending| ending.outcome == Outcome::Done) {
                    let answer: Answer =
                        reply.message().payload().unwrap().decode().unwrap().unwrap();
                    let Call { order, grant, .. } = &caller.call;
                    assert_eq!(
                        answer,
                        Answer::new(order, grant.chain(), caller.parts_heard),
                        "a gap, a repeat or another's reply"
                    );
                    assert_eq!(ending.is_some(), caller.parts_heard == order.parts);
                    caller.parts_heard += 1;
                }
                ending.inspect(|ending| self.count(ending.outcome.as_str()));
            }
            Report::Refused { request, .. } => {
                self.nothing_ran.extend(request.map(|logged| (logged.message().digest(), false)))
            }
            Report::Undelivered(_) => {
                self.nothing_ran.extend(sent());
                self.count("undelivered");
            }
            Report::Unknown { .. } => self.count("unknown"),
            Report::Ended(_) => self.count("ending told to its caller"),
            Report::NoRoom(_) => self.count("refused for lack of room"),
            Report::Accepted => {}
            other => panic!("{other:?}"),
        }
    }

    fn check_nothing_ran(&self) {
        for (digest, never_left) in &self.nothing_ran {
            assert!(!self.runs.contains_key(digest), "its caller was told that nothing ran");
            assert!(
                !(*never_left && self.departed.contains(digest)),
                "an undelivered envelope left"
            );
        }
    }
}
