//! Runs cases against a ledger, and keeps `tests/vectors` equal to what they did.

use std::path::Path;
use std::sync::Arc;

use sealwire_proto::burst::Burst;
use sealwire_proto::cbor::Wire;
use sealwire_proto::history::Fact;
use sealwire_proto::ledger::Recheck;
use sealwire_proto::record::{Entry, Event, Sent};
use sealwire_proto::revocation::Target;
use sealwire_proto::{Code, Ending, LogId, Position, Time, Verdict};
use serde_json::{Value, json};

use crate::forge::{Letter, together, verdicts};
use crate::node::{Frame, Node, Who};
use crate::version_2::changed;

/// The requests, and the totals that they leave.
type Refund = (Vec<Position>, Vec<(Fact, u64)>);

/// Fails unless the committed file holds `content`. With `UPDATE_VECTORS` set, it is written first.
pub fn publish(name: &str, content: &Value) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/vectors/{name}.json"));
    if std::env::var_os("UPDATE_VECTORS").is_some() {
        let mut sorted = content.clone();
        sorted.sort_all_objects();
        std::fs::write(&path, format!("{sorted:#}\n")).unwrap();
    }
    let committed: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    assert!(
        committed == *content,
        "{name}.json differs. If the protocol is meant to change, update docs/protocol.md and run \
         the tests with UPDATE_VECTORS=1"
    );
}

pub fn hex(wire: &impl Wire) -> String {
    hex::encode(wire.encode())
}

/// The cases of one file.
pub struct Suite {
    version: u64,
    cases: Vec<Value>,
}

impl Suite {
    /// Each of its cases is also run under the rules of version 2.
    pub fn version_1() -> Self {
        Self { version: 1, cases: Vec::new() }
    }

    pub fn version_2() -> Self {
        Self { version: 2, cases: Vec::new() }
    }

    /// Runs a case on a new node of the tools, under the suite's rules.
    pub fn case(&mut self, name: &str, run: impl FnOnce(&mut Case)) {
        let version = self.version;
        self.case_from_version_1(name, |case| {
            if version == 2 {
                case.upgrade();
            }
            run(case);
        });
    }

    pub fn case_from_version_1(&mut self, name: &str, run: impl FnOnce(&mut Case)) {
        println!("{name}");
        let node = Node::new(Who::Tools);
        let mut case = Case { node, steps: Vec::new(), shows_counts: self.version == 2 };
        let policy = case.node.ledger.policy();
        let mut vector = json!({
            "name": name,
            "node": policy.identity(),
            "trust": policy.roots(),
            "handlers": policy.handlers(),
            "born": case.node.now.0,
        });
        run(&mut case);
        if self.version == 1 {
            changed::run_again(name, &case.node.history.entries, &case.steps);
        }
        vector["steps"] = case.steps.into();
        self.cases.push(vector);
    }

    /// A case of one envelope, brought by its sender.
    #[track_caller]
    pub fn letter(&mut self, name: &str, letter: Letter, expected: &str) {
        self.case(name, |case| {
            case.post(&letter, expected);
        });
    }

    /// A case of one frame, brought by the worker.
    #[track_caller]
    pub fn frame(&mut self, name: &str, frame: Frame, expected: &str) {
        self.case(name, |case| drop(case.receive(Who::Worker, &frame, &[expected])));
    }

    pub fn publish(self, name: &str) {
        let folder = if self.version == 1 { "admission" } else { "v2/admission" };
        publish(&format!("{folder}/{name}"), &self.cases.into());
    }
}

pub struct Case {
    pub node: Node,
    steps: Vec<Value>,
    shows_counts: bool,
}

impl Case {
    /// Each expected verdict is written as its code, `(first refusal)`, `@link` and field.
    #[track_caller]
    pub fn receive(&mut self, carrier: Who, frame: &Frame, expected: &[&str]) -> Arc<Entry> {
        let entry = self.node.receive(carrier, frame);
        let verdicts = verdicts(entry.event());
        assert_eq!(verdicts.iter().map(in_words).collect::<Vec<_>>(), expected);
        let mut step = json!({
            "do": "receive",
            "carrier": carrier.id(),
            "burst": hex::encode(&frame.burst),
            "payloads": hex::encode(&frame.payloads),
            "digests": entry.burst().map(Burst::digests).unwrap_or_default(),
            "verdicts": verdicts.iter().map(in_json).collect::<Vec<_>>(),
        });
        if self.shows_counts
            && let Event::Received(received) = entry.event()
        {
            step["counts"] = totals_in_json(&received.judgement.counts);
        }
        self.step(step);
        entry
    }

    /// Returns the envelope's position.
    #[track_caller]
    pub fn post(&mut self, letter: &Letter, expected: &str) -> Position {
        self.post_all(std::slice::from_ref(letter), &[expected])
    }

    #[track_caller]
    pub fn post_all(&mut self, letters: &[Letter], expected: &[&str]) -> Position {
        self.receive(letters[0].sender, &Frame::of(&together(letters)), expected);
        Position::new(self.node.ledger.size() - 1, 0)
    }

    pub fn wait_until(&mut self, time: Time) {
        self.node.now = time;
    }

    /// The clock reads `to` where it should have read the present.
    pub fn step_clock(&mut self, to: Time) {
        let from = std::mem::replace(&mut self.node.now, to);
        self.log(Event::ClockStepped { from }, json!({"do": "step_clock", "from": from.0}));
    }

    pub fn send(&mut self, letter: &Letter) {
        let sent = Sent { burst: letter.burst(), offered: true, about: vec![None] };
        let Frame { burst, payloads } = letter.frame();
        let burst = hex::encode(burst);
        let payloads = hex::encode(payloads);
        self.log(
            Event::Sent(sent.into()),
            json!({"do": "send", "burst": burst, "payloads": payloads}),
        );
    }

    pub fn revoke(&mut self, target: Target) {
        let event = Event::Revoked { target, standing: None, notify: Vec::new() };
        self.log(event, json!({"do": "revoke", "target": hex(&target)}));
    }

    pub fn finish(&mut self, request: Position, ending: Ending) {
        let Ending { outcome, safe_to_retry, stopped_by } = ending;
        let mut step = json!({
            "do": "finish", "position": request, "outcome": outcome, "safe_to_retry": safe_to_retry,
        });
        if let Some(cause) = stopped_by {
            step["cause"] = json!(cause);
        }
        self.log(Event::Finished { requests: vec![(request, ending)] }, step);
    }

    pub fn erase(&mut self, request: Position) {
        let payloads = vec![(request.entry(), vec![request.index() as u16])];
        self.log(Event::Erased { payloads }, json!({"do": "erase", "position": request}));
    }

    pub fn recover(&mut self) {
        let born = Event::Born { identity: Who::Tools.id(), log: LogId([9; 16]), with_key: false };
        self.log(born, json!({"do": "recover"}));
    }

    pub fn upgrade(&mut self) {
        self.log(Event::Rules { version: 2 }, json!({"do": "rules", "version": 2}));
    }

    pub fn restore(&mut self, keeps_grants: bool) {
        self.recover();
        let step = json!({"do": "restore", "keeps_grants": keeps_grants});
        self.log(Event::Restored { keeps_grants }, step);
    }

    pub fn fail_safely(&mut self, request: Position) {
        self.finish(request, Ending::failed(true));
    }

    /// The refund that the node would log now.
    pub fn due(&self) -> Option<Refund> {
        match self.node.ledger.decide_refund(&self.node.history).unwrap()? {
            Event::Refunded { requests, totals } => Some((requests, totals)),
            other => panic!("{other:?} is no refund"),
        }
    }

    /// Logs the refund that is due. `expected` is what each of its counts has had back, least first.
    #[track_caller]
    pub fn refund(&mut self, expected: &[u64]) {
        let (requests, totals) = self.due().expect("no refund is due");
        let mut amounts: Vec<_> = totals.iter().map(|(_, total)| *total).collect();
        amounts.sort_unstable();
        assert_eq!(amounts, expected);
        let step = json!({"do": "refund", "requests": requests, "totals": totals_in_json(&totals)});
        let event = Event::Refunded { requests, totals };
        assert_eq!(self.recheck(&Entry::new(self.node.now, event)), Recheck::Follows);
        let event = self.node.ledger.decide_refund(&self.node.history).unwrap().unwrap();
        self.log(event, step);
    }

    /// An auditor would object to this entry. It is not logged.
    #[track_caller]
    pub fn false_refund(&mut self, requests: &[Position], totals: &[(Fact, u64)]) {
        let event = Event::Refunded { requests: requests.into(), totals: totals.into() };
        assert_eq!(self.recheck(&Entry::new(self.node.now, event)), Recheck::Differs(0));
        let totals = totals_in_json(totals);
        self.step(json!({"do": "false_refund", "requests": requests, "totals": totals}));
    }

    /// Logs an entry to which an auditor would not object.
    #[track_caller]
    pub fn log_entry(&mut self, event: Event) {
        let entry = Entry::new(self.node.now, event);
        assert_eq!(self.recheck(&entry), Recheck::Follows);
        self.node.apply(&entry);
        self.step(json!({"do": "log", "encoding": hex::encode(entry.bytes())}));
    }

    /// An auditor would object to this entry. It is not logged.
    #[track_caller]
    pub fn false_entry(&mut self, event: Event) {
        let entry = Entry::new(self.node.now, event);
        assert_eq!(self.recheck(&entry), Recheck::Differs(0));
        self.step(json!({"do": "false_log", "encoding": hex::encode(entry.bytes())}));
    }

    fn recheck(&self, entry: &Entry) -> Recheck {
        self.node.ledger.recheck(entry, &self.node.history).unwrap()
    }

    fn log(&mut self, event: Event, step: Value) {
        self.node.record(event);
        self.step(step);
    }

    /// Goes on from a snapshot, so that every case also shows that a restart forgets nothing.
    fn step(&mut self, mut step: Value) {
        (step["entry"], step["time"]) =
            (json!(self.node.ledger.size() - 1), json!(self.node.now.0));
        self.steps.push(step);
        self.node.ledger = self.node.restored();
    }
}

fn totals_in_json(totals: &[(Fact, u64)]) -> Value {
    totals.iter().map(|(fact, total)| json!([hex::encode(fact.0), total])).collect()
}

/// The reason in a `malformed` verdict is for people, and no part of the protocol.
fn field(verdict: &Verdict) -> Option<&str> {
    verdict.field().filter(|_| verdict.code != Code::Malformed)
}

fn first(verdict: &Verdict) -> Option<Code> {
    verdict.refusal().filter(|_| verdict.code == Code::Retry)
}

pub fn in_words(verdict: &Verdict) -> String {
    let words = [
        Some(verdict.code.to_string()),
        first(verdict).map(|code| format!("({code})")),
        verdict.link().map(|link| format!("@{link}")),
        field(verdict).map(String::from),
        verdict.left().map(|left| format!("left={left}")),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn in_json(verdict: &Verdict) -> Value {
    let mut all = json!({
        "code": verdict.code,
        "first": first(verdict),
        "link": verdict.link(),
        "field": field(verdict),
        "gap": verdict.gap().map(|gap| gap.as_micros() as u64),
        "left": verdict.left(),
    });
    all.as_object_mut().unwrap().retain(|_, detail| !detail.is_null());
    all
}
