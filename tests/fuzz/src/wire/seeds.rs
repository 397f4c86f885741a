//! Scripts made from the test vectors, so that fuzzing starts from every verdict.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use ciborium::Value;
use sealwire_proto::burst::Burst;
use sealwire_proto::cbor::Wire;
use sealwire_proto::history::Fact;
use sealwire_proto::internal::{HeadExt, VerdictExt};
use sealwire_proto::receipt::{Inclusion, Leaf, Receipt};
use sealwire_proto::record::{Entry, Event, Loss, Notes};
use sealwire_proto::session::{Answer, Hello};
use sealwire_proto::{Code, Digest, Ending, Head, LogId, Outcome, Position, TaskId, Time, Verdict};
use serde_json::Value as Json;

use super::{Player, kind, owner};
use crate::node::Who;

/// Plays each record as it writes it, since the next one may use its words.
struct Recorder {
    player: Player,
    script: Vec<u8>,
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for case in cases() {
        let mut recorder = Recorder::new();
        recorder.case(&case);
        seeds.push(recorder.script);
    }
    let entries = story();
    seeds.extend(entries.iter().map(|entry| {
        let mut recorder = Recorder::new();
        recorder.conversation();
        recorder.put(kind::SECTION, &entry.payloads());
        recorder.put(kind::ENTRY, entry.bytes());
        recorder.script
    }));
    let mut recorder = Recorder::new();
    recorder.conversation();
    recorder.put(kind::SNAPSHOT, &recorder.player.node.ledger.snapshot());
    seeds.push(recorder.script);
    let others =
        [Answer::Rejected(Verdict::from(Code::Malformed).in_field("why")), Answer::RolledBack];
    let mut recorder = Recorder::new();
    let task = TaskId::named(Who::Alice.id(), "report-42");
    for answer in others.into_iter().chain([Answer::Pause(task), Answer::Resume(task)]) {
        recorder.put(kind::ANSWER, &answer.encode());
    }
    recorder.put(kind::HELLO, &Hello::new(Some(head(1))).encode());
    seeds.push(recorder.script);
    seeds.extend(["log", "endings-log"].into_iter().flat_map(starts_of_log));
    seeds.push(messages_of_version_2());
    let mut recorder = Recorder::new();
    recorder.conversation();
    entries_of_members().iter().for_each(|entry| recorder.put(kind::ENTRY, entry));
    seeds.push(recorder.script);
    seeds
}

/// A log with most kinds of entry.
pub(crate) fn story() -> Vec<Arc<Entry>> {
    let mut recorder = Recorder::new();
    recorder.conversation();
    recorder.case(&case("envelopes sealed again in another burst"));
    let (request, peer) = (Position::new(3, 0), Who::Worker.id());
    let target = sealwire_proto::revocation::Target::Identity(Who::Mallory.id());
    for event in [
        Event::Claimed { requests: vec![request] },
        Event::Finished { requests: vec![(request, Outcome::Interrupted.into())] },
        Event::Reopened { request },
        Event::Addressed { peer, addresses: vec!["localhost:7401".into()] },
        Event::Abandoned {
            peer,
            bursts: vec![(4, Loss::Unknown)],
            calls: vec![(request, Digest::default())],
        },
        Event::Revoked { target, standing: None, notify: vec![peer] },
        Event::Garbled { carrier: peer, verdict: Code::TooLarge.into(), digest: Digest::default() },
        Event::Forked { head: head(1).into() },
        Event::StrangersDropped { bursts: 2 },
        Event::Noted(Notes::new([(TaskId::named(peer, "report"), None, "report", [1; 16])]).into()),
        Event::Erased { payloads: vec![(3, vec![0])] },
    ] {
        recorder.log(event);
    }
    recorder.player.node.history.entries
}

pub(crate) fn entries_of_members() -> Vec<Vec<u8>> {
    let entries = &version_2("members")["entries"];
    let all = [&entries["valid"]].into_iter().chain(entries["others"].as_array().unwrap());
    all.map(|entry| hex::decode(entry.as_str().unwrap()).unwrap()).collect()
}

const VECTORS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../vectors");

fn read(path: PathBuf) -> Json {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// A file of `tests/vectors/v2`.
pub(crate) fn version_2(name: &str) -> Json {
    read(format!("{VECTORS}/v2/{name}.json").into())
}

fn cases() -> Vec<Json> {
    let folders = ["admission", "v2/admission"].map(|folder| format!("{VECTORS}/{folder}"));
    let files = folders.iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| read(path).as_array().unwrap().clone()).collect()
}

/// Each start of a log of version 2, with its snapshot.
fn starts_of_log(name: &str) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut recorder = Recorder::new();
    let (log, born) = (version_2(name), recorder.player.node.history.entries.len());
    for entry in &log["entries"].as_array().unwrap()[born..] {
        recorder.entry(&unhex(&entry["entry"]), &unhex(&entry["payloads"]));
        let snapshot = recorder.player.node.ledger.snapshot();
        let snapshot = recorder.player.words.record(kind::SNAPSHOT, &snapshot);
        seeds.push([&recorder.script[..], &snapshot].concat());
    }
    seeds
}

fn messages_of_version_2() -> Vec<u8> {
    let (mut recorder, encodings) = (Recorder::new(), version_2("encodings"));
    for (kind, field) in [(kind::HELLO, "hellos"), (kind::ANSWER, "answers")] {
        for message in encodings[field].as_array().unwrap() {
            recorder.put(kind, &unhex(message));
        }
    }
    let questions = &version_2("endings")["questions"];
    for question in [&questions["valid"], &questions["others"][0]] {
        recorder.put(kind::QUESTION, &unhex(question));
    }
    recorder.script
}

fn case(name: &str) -> Json {
    static CASES: std::sync::LazyLock<Vec<Json>> = std::sync::LazyLock::new(cases);
    CASES.iter().find(|case| case["name"] == name).expect("the case was renamed").clone()
}

fn unhex(text: &Json) -> Bytes {
    hex::decode(text.as_str().unwrap()).unwrap().into()
}

/// The player gives it its root, if the receipt has bursts, and signs it.
fn head(size: u64) -> Head {
    Head::sign(Who::Worker.key(), LogId([1; 16]), size, Digest::default())
}

impl Recorder {
    fn new() -> Self {
        Self { player: Player::new(), script: Vec::new() }
    }

    fn put(&mut self, kind: u8, body: &[u8]) {
        self.script.extend(self.player.words.record(kind, body));
        self.player.play(kind, body);
    }

    fn log(&mut self, event: Event) {
        self.put(kind::ENTRY, Entry::new(self.player.node.now, event).bytes());
    }

    /// Endings come as their receiver's answer, from which the ledger must make the same entry.
    fn entry(&mut self, encoding: &Bytes, payloads: &Bytes) {
        let entry = Entry::decode(encoding.clone(), payloads.clone()).unwrap();
        if let Event::Ended { endings, .. } = entry.event() {
            self.put(kind::ANSWER, &Answer::Endings(endings.clone()).encode());
            let last = self.player.node.history.entries.last().unwrap();
            assert_eq!(last.event().encode(), entry.event().encode());
        } else {
            self.put(kind::SECTION, payloads);
            self.put(kind::ENTRY, encoding);
        }
    }

    /// The node admits a request, sends one, and gets its receipt.
    fn conversation(&mut self) {
        self.case(&case("one request under a chain of two links"));
        self.step(&case("parts come in order, and none after the last")["steps"][0]);
        let sent = self.player.node.history.entries.last().unwrap().leaf();
        let first = Receipt { head: head(1), consistency: Vec::new(), bursts: Vec::new() };
        self.put(kind::ANSWER, &Answer::Receipt(first.into()).encode());

        let leaf = Leaf { verdicts: vec![Verdict::ADMITTED], ..sent };
        let inclusion = Inclusion { entry: 1, leaf, path: vec![head(1).root] };
        let consistency = vec![inclusion.leaf.hash()];
        let second = Receipt { head: head(2), consistency, bursts: vec![inclusion] };
        self.put(kind::ANSWER, &Answer::Receipt(second.into()).encode());
        let last = self.player.node.history.entries.last().unwrap();
        assert!(matches!(last.event(), Event::Receipted { .. }), "{last:?}");
    }

    fn case(&mut self, case: &Json) {
        case["steps"].as_array().unwrap().iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, step: &Json) {
        let number = |field: &str| step[field].as_u64().unwrap();
        if number("time") != self.player.node.now.0 {
            self.put(kind::TIME, &number("time").encode());
        }
        let event = match step["do"].as_str().unwrap() {
            "receive" | "send" => return self.burst(step),
            "log" | "false_log" => return self.entry(&unhex(&step["encoding"]), &Bytes::new()),
            "step_clock" => Event::ClockStepped { from: Time(number("from")) },
            "revoke" => {
                let target = Wire::decode(&unhex(&step["target"])).unwrap();
                Event::Revoked { target, standing: None, notify: Vec::new() }
            }
            "finish" => {
                let ending = Ending {
                    outcome: serde_json::from_value(step["outcome"].clone()).unwrap(),
                    safe_to_retry: step["safe_to_retry"] == true,
                    stopped_by: serde_json::from_value(step["cause"].clone()).unwrap(),
                };
                Event::Finished { requests: vec![(Position(number("position")), ending)] }
            }
            "erase" => {
                Event::Erased { payloads: vec![(Position(number("position")).entry(), vec![0])] }
            }
            "recover" => {
                Event::Born { identity: Who::Tools.id(), log: LogId([2; 16]), with_key: false }
            }
            "rules" => Event::Rules { version: number("version") },
            "restore" => Event::Restored { keeps_grants: step["keeps_grants"] == true },
            "refund" | "false_refund" => {
                let total = |pair: &Json| {
                    (Fact(unhex(&pair[0])[..].try_into().unwrap()), pair[1].as_u64().unwrap())
                };
                Event::Refunded {
                    requests: serde_json::from_value(step["requests"].clone()).unwrap(),
                    totals: step["totals"].as_array().unwrap().iter().map(total).collect(),
                }
            }
            other => panic!("an unknown step: {other}"),
        };
        self.log(event);
    }

    fn burst(&mut self, step: &Json) {
        let (bytes, payloads) = (unhex(&step["burst"]), unhex(&step["payloads"]));
        let carrier = serde_json::from_value(step["carrier"].clone()).map_or(Who::Tools, owner);
        let carrier = [carrier as u8 - 1];
        let verifier = &self.player.node.verifier;
        let arrival = sealwire_proto::burst::Arrival::open(&bytes, payloads.clone(), verifier);
        let is_plain = |burst: &&Burst| {
            (0..burst.count()).all(|index| burst.payloads().slot(index).unwrap().0.len() == 1)
                && burst.grants().all(|link| link.seal().size == 1)
        };
        let Some(burst) = arrival.authentic().filter(is_plain) else {
            self.put(kind::SECTION, &payloads);
            return self.put(kind::WHOLE_BURST, &[&carrier, &bytes[..]].concat());
        };
        for message in burst.messages() {
            let (salts, data) = burst.payloads().slot(message.index).unwrap();
            let kind = [message.envelope.payload_type as u8];
            self.put(kind::PAYLOAD, &[&kind[..], &salts[0], data].concat());
        }
        burst.grants().for_each(|link| self.put(kind::GRANT, &link.terms().encode()));
        self.put(kind::ROUTE, &[burst.route.encode(), burst.first_sequence.encode()].concat());
        let mut body = carrier.to_vec();
        for field in &ciborium::from_reader::<Vec<Value>, _>(&bytes[..]).unwrap()[3..5] {
            ciborium::into_writer(field, &mut body).unwrap();
        }
        self.put(kind::BURST, &body);
    }
}
