//! The promises, stated over plain sets and checked against what the members did and logged.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_log::Storage;
use sealwire_proto::burst::Message;
use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, Stories};
use sealwire_proto::receipt::Receipt;
use sealwire_proto::record::{Entry, Event, Logged, Received};
use sealwire_proto::{Code, Digest, Identity, Outcome, Position, Time, Verdict};

use super::World;
use super::member::Member;
use super::work::{Authority, BUDGET, Caller, Order, USES};
use crate::writer::command::Report;

/// A run of many seeds that reaches none of one of these is not testing it.
pub const WORTH_REACHING: [&str; 14] = [
    "admitted",
    "retry",
    "replay",
    "expired",
    "revoked",
    "exhausted",
    "untrusted_root",
    "log_reset",
    "done",
    "cancelled",
    "interrupted",
    "undelivered",
    "ran again",
    "held",
];

#[derive(Default)]
pub struct Model {
    /// The order and the receiver of each envelope that has run.
    runs: BTreeMap<Digest, (usize, Identity)>,
    /// By receiver and burst.
    receipts: BTreeMap<(Identity, Digest), Vec<Verdict>>,
    departed: BTreeSet<Digest>,
    /// Envelopes whose callers were told that nothing ran, and whether that they never left.
    nothing_ran: BTreeMap<Digest, bool>,
    revocations: BTreeSet<Digest>,
    has_receipted_revocation: BTreeSet<Identity>,
    tally: BTreeMap<&'static str, u64>,
}

impl Model {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// A lost log takes its promises with it, except that no envelope ever runs twice.
    pub fn forget_log(&mut self, owner: Identity) {
        self.receipts.retain(|(receiver, _), _| *receiver != owner);
        self.runs.values_mut().filter(|run| run.1 == owner).for_each(|run| run.0 = usize::MAX);
        self.has_receipted_revocation.remove(&owner);
    }

    pub fn note_departure(&mut self, entry: &Entry) {
        let burst = entry.burst().unwrap();
        self.departed.extend(burst.digests());
        if burst.messages().any(|message| matches!(message.envelope.kind, Kind::Revoke(_))) {
            self.revocations.insert(burst.seal().root);
        }
    }

    pub fn note_receipt(&mut self, receipt: &Receipt) {
        for burst in &receipt.bursts {
            let (receiver, root) = (receipt.head.owner, burst.leaf.burst.unwrap());
            self.receipts.entry((receiver, root)).or_insert_with(|| burst.leaf.verdicts.clone());
            if self.revocations.contains(&root) {
                self.has_receipted_revocation.insert(receiver);
            }
        }
    }

    pub fn is_receipted(&self, entry: &Entry) -> bool {
        entry.burst().is_some_and(|burst| {
            self.receipts.contains_key(&(burst.route.receiver, burst.seal().root))
        })
    }

    pub fn note_run<'a>(
        &mut self,
        request: &Logged,
        order: &Order,
        wall: Time,
        beside: impl Iterator<Item = &'a Logged>,
    ) {
        let message = request.message();
        let (receiver, capability) =
            (message.burst.route.receiver, message.scope.capability.as_str());
        assert!(order.authority != Authority::Rogue, "it ran without a trusted root");
        assert!(
            wall < message.scope.chain.as_ref().unwrap().expires(),
            "it ran under an expired grant"
        );
        assert!(wall < message.envelope.deadline, "it ran past its deadline");
        let is_revoked = order.authority == Authority::Revocable
            && self.has_receipted_revocation.contains(&receiver);
        assert!(!is_revoked, "it ran after its revocation was receipted");
        let mut beside = beside.map(|other| other.message().scope);
        let overlaps = capability == "serial"
            && beside.any(|other| other.without_chain() == message.scope.without_chain());
        assert!(!overlaps, "two serial handlers of one task overlap");

        let twin = self
            .runs
            .iter()
            .find(|(digest, run)| run.0 == order.id && **digest != message.digest());
        assert!(twin.is_none(), "the key of order {} ran twice", order.id);
        if self.runs.insert(message.digest(), (order.id, receiver)).is_some() {
            assert_eq!(capability, "again", "order {} ran twice", order.id);
            self.count("ran again");
        }
    }

    pub fn note_report(&mut self, caller: &mut Caller, member: &Member, report: Report) {
        // A caller that joined a refused envelope sends its own, which may never get a position.
        let sent = || {
            let log = member.process.as_ref()?.writer.log();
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
                    let answer: (usize, u64) =
                        reply.message().payload().unwrap().decode().unwrap().unwrap();
                    assert_eq!(
                        answer,
                        (caller.order.id, caller.parts_heard),
                        "a gap, a repeat or another's reply"
                    );
                    assert_eq!(ending.is_some(), caller.parts_heard == caller.order.parts);
                    caller.parts_heard += 1;
                }
                ending.inspect(|ending| self.count(ending.outcome.as_str()));
            }
            Report::Refused(_, request) => {
                self.nothing_ran.extend(request.map(|logged| (logged.message().digest(), false)))
            }
            Report::Undelivered(_) => {
                self.nothing_ran.extend(sent());
                self.count("undelivered");
            }
            Report::Unknown(..) => self.count("unknown"),
            Report::Accepted => {}
            other => panic!("{other:?}"),
        }
    }
}

/// What one log has admitted and refused so far.
#[derive(Default)]
struct Tab {
    uses: u64,
    spent: u64,
    /// The amount of each counted request that has not been given back.
    charges: BTreeMap<Position, u64>,
    expired: BTreeSet<Digest>,
    /// The last number of each sender's run in each task.
    numbers: BTreeMap<([u8; 16], uuid::Uuid), u64>,
}

impl World {
    /// Returns how often each thing worth reaching happened.
    pub(super) fn check_logs(mut self, verifies: bool) -> BTreeMap<&'static str, u64> {
        for (digest, never_left) in &self.model.nothing_ran {
            assert!(!self.model.runs.contains_key(digest), "its caller was told that nothing ran");
            assert!(
                !(*never_left && self.model.departed.contains(digest)),
                "an undelivered envelope left"
            );
        }
        for member in std::mem::take(&mut self.members) {
            let (log, mut tab) = (member.process.as_ref().unwrap().writer.log(), Tab::default());
            let mut logged = BTreeSet::new();
            for number in 0..log.durable_size() {
                let entry = log.entry(number).unwrap();
                assert!(
                    !matches!(entry.event(), Event::Forked { .. } | Event::RolledBack { .. }),
                    "a false alarm"
                );
                if let Event::Refunded { requests, .. } = entry.event() {
                    for request in requests {
                        tab.spent -= tab.charges.remove(request).expect("it was charged");
                        tab.uses -= 1;
                    }
                }
                if let Event::Received(received) = entry.event() {
                    logged.insert((
                        received.burst.seal().root,
                        sealwire_proto::cbor::Wire::encode(&received.judgement.verdicts),
                    ));
                    received.burst.messages().for_each(|message| {
                        self.check_verdict(received, message, number, entry.time(), &mut tab)
                    });
                }
            }
            for ((_, burst), verdicts) in
                self.model.receipts.iter().filter(|((owner, _), _)| *owner == member.identity())
            {
                assert!(
                    logged.contains(&(*burst, sealwire_proto::cbor::Wire::encode(verdicts))),
                    "a receipted burst was lost"
                );
            }
            if verifies {
                let report = sealwire_log::verify(Storage::memory(member.disk.clone()), |_, _| {});
                assert!(report.is_sound(), "{report:?}");
            }
        }
        self.model.tally
    }

    fn check_verdict(
        &mut self,
        received: &Received,
        message: Message<'_>,
        number: u64,
        time: Time,
        tab: &mut Tab,
    ) {
        let (verdict, route) = (&received.judgement.verdicts[message.index], message.burst.route);
        self.model.count(verdict.code.as_str());
        assert_eq!(verdict.code == Code::Replay, received.carrier != route.sender);
        if matches!(verdict.code, Code::Replay | Code::Retry) {
            return;
        }
        let Some(chain) =
            message.scope.chain.as_ref().filter(|_| route.lane.stream.carries_requests())
        else {
            // After a disaster a reply may find its call given up, or an earlier part.
            return assert!(
                verdict.code == Code::Admitted || self.faults.disasters,
                "{verdict:?} on {message:?}"
            );
        };
        let last =
            tab.numbers.insert((route.lane.run, message.scope.task.uuid), message.sequence());
        assert!(
            last < Some(message.sequence()) || self.faults.disasters,
            "a task's requests came out of order"
        );
        let order = message.payload().map(|payload| payload.decode::<Order>().unwrap().unwrap());
        let is_counted = chain.terms().rules[0].is_counted();
        let has_stepped = self.faults.clock_steps || self.faults.disasters;
        let is_deserved = match verdict.code {
            Code::Admitted => {
                if is_counted {
                    let amount = order.unwrap().amount;
                    tab.uses += 1;
                    tab.spent += amount;
                    tab.charges.insert(Position::new(number, message.index), amount);
                }
                tab.uses <= USES && tab.spent <= BUDGET && !tab.expired.contains(&chain.digest())
            }
            Code::Exhausted => {
                is_counted && (tab.uses == USES || tab.spent + order.unwrap().amount > BUDGET)
            }
            Code::Expired => {
                tab.expired.extend(verdict.link().map(|_| chain.digest()));
                has_stepped || time >= chain.expires().min(message.envelope.deadline)
            }
            Code::NotYetValid | Code::DeadlineTooFar => has_stepped,
            Code::Revoked => {
                chain.ancestry().any(|link| link.digest() == self.work.revocable.digest())
            }
            Code::UntrustedRoot => chain.root() != self.work.revocable.chain().root(),
            Code::LogReset | Code::Conflict => self.faults.disasters,
            _ => false,
        };
        assert!(is_deserved, "an undeserved {verdict:?}");
    }
}
