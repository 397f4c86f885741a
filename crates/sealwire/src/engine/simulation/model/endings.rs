//! Every admitted request has an ending, with its cause, and its sender's log has the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sealwire_log::Log;
use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, Story};
use sealwire_proto::record::{Entry, Event, Logged};
use sealwire_proto::{Code, Digest, Ending, Outcome, Position, StopCause};

use crate::engine::simulation::World;
use crate::engine::simulation::member::Member;

fn log_of(member: &Member) -> &Log {
    &member.process.as_ref().unwrap().engine.core.log
}

fn entries(log: &Log) -> impl Iterator<Item = (u64, Arc<Entry>)> {
    (0..log.size()).map(|number| (number, log.entry(number).unwrap()))
}

/// Each request that a log has sent, or accepted when it first came.
fn requests(log: &Log, is_sent: bool) -> Vec<(Logged, Story)> {
    let mut requests = Vec::new();
    for (number, entry) in entries(log) {
        let messages: Vec<_> = match entry.event() {
            Event::Sent(sent) if is_sent => sent.messages().collect(),
            Event::Received(received) if !is_sent => received.accepted().collect(),
            _ => continue,
        };
        let stories = Story::of_burst(log, number, &entry).unwrap();
        for (message, _) in messages {
            if let Kind::Request { .. } = message.envelope.kind {
                let logged = Logged::new(Position::new(number, message.index), entry.clone());
                requests.push((logged.unwrap(), stories[message.index].clone()));
            }
        }
    }
    requests
}

impl World {
    pub(super) fn check_endings(&mut self) {
        let mut ended = BTreeMap::<Digest, Ending>::new();
        for index in 0..self.members.len() {
            for (request, story) in requests(log_of(&self.members[index]), false) {
                let ending = story.ending.expect("an admitted request has no ending");
                if story.verdict.unwrap().code == Code::Admitted {
                    self.check_cause(index, &request, ending);
                } else if !request.message().envelope.wants_reply() {
                    self.model.count("key repeated before its ending");
                }
                ended.insert(request.message().digest(), ending);
            }
        }
        // After these, a sender may have given up, or lost what it knew.
        let may_give_up = self.faults.disasters || self.faults.clock_steps;
        for member in &self.members {
            let mut calls = BTreeSet::new();
            for (request, story) in requests(log_of(member), true) {
                let envelope = request.message().envelope;
                assert!(
                    calls.insert((envelope.commitment, envelope.deadline)),
                    "it was sent twice"
                );
                let there = ended.get(&request.message().digest()).copied();
                let is_excused = (may_give_up && story.ending.is_none() && story.loss.is_some())
                    || (self.faults.disasters && there.is_none());
                assert!(story.ending == there || is_excused, "{story:?} here, and {there:?} there");
                let is_refused = story.verdict.as_ref().is_some_and(|it| it.refusal().is_some());
                assert!(story.ending.is_some() || story.loss.is_some() || is_refused, "{story:?}");
                if story.ending.is_some() && !request.message().envelope.wants_reply() {
                    let has_failed = story.ending.is_some_and(|it| it.outcome == Outcome::Failed);
                    assert!(has_failed == story.last_reply.is_some() || may_give_up, "{story:?}");
                    self.model.count(if has_failed {
                        "failure's text heard"
                    } else {
                        "ending heard"
                    });
                }
            }
        }
    }

    fn check_cause(&mut self, receiver: usize, request: &Logged, ending: Ending) {
        let message = request.message();
        let has_run = self.model.runs.contains_key(&message.digest());
        assert_eq!(ending.stopped_by.is_some(), ending.outcome == Outcome::Cancelled, "{ending:?}");
        // Only a crash can fall between a claim and its handler's beginning.
        let may_have_crashed =
            self.faults.crashes || self.faults.crews || self.members[receiver].has_failed_to_close;
        let is_interrupted = ending.outcome == Outcome::Interrupted;
        let is_explained = ending.safe_to_retry || (is_interrupted && may_have_crashed);
        assert!(
            !is_interrupted || may_have_crashed || self.faults.stops,
            "nothing stopped its node"
        );
        assert!(has_run || is_explained, "it never began, and ended {ending:?}");
        let Some(cause) = ending.stopped_by else { return };
        let member = &self.members[receiver];
        let log = log_of(member);
        let latest = entries(log).map(|(_, entry)| entry.time()).max().unwrap();
        let is_cancel = |entry: &Entry| {
            matches!(entry.event(), Event::Received(received) if received.accepted().any(|(it, about)| {
                matches!(it.envelope.kind, Kind::Cancel(_)) && about == Some(request.position())
            }))
        };
        let (is_true, what) = match cause {
            StopCause::Cancel => (entries(log).any(|(_, it)| is_cancel(&it)), "stopped by cancel"),
            StopCause::Deadline => (message.envelope.deadline <= latest, "stopped by deadline"),
            StopCause::Revocation => {
                let policy = member.process.as_ref().unwrap().engine.core.ledger.policy();
                (policy.check_authority(message, log).unwrap().is_err(), "stopped by revocation")
            }
            _ => (message.scope.chain.as_ref().unwrap().expires() <= latest, "stopped by expiry"),
        };
        let has_stepped = self.faults.clock_steps || self.faults.disasters;
        assert!(is_true || (has_stepped && cause >= StopCause::Deadline), "falsely {what}");
        self.model.count(what);
    }
}
