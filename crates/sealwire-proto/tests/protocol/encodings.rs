//! Vectors for the parts that verdicts are built from, and for a whole log.

use ed25519_dalek::VerifyingKey;
use sealwire_proto::cbor::Wire;
use sealwire_proto::grant::Grant;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::history::Row;
use sealwire_proto::internal::{GrantExt, HeadExt};
use sealwire_proto::record::{Event, Loss, Part, Sent};
use sealwire_proto::revocation::Target;
use sealwire_proto::session::{Answer, Hello};
use sealwire_proto::{Code, Digest, Head, LogId, Outcome, Position, TaskId};
use serde_json::{Value, json};

use crate::forge::*;
use crate::node::Who::{self, *};
use crate::node::{Frame, Node};
use crate::receipts::receipt;
use crate::vectors::{hex, publish};

/// The tools' log, in which every part of the ledger has something to remember at some point.
pub fn long_log() -> Node {
    let mut node = Node::new(Tools);
    let last = |node: &Node| Position::new(node.ledger.size() - 1, 0);
    let send = |node: &mut Node, letter: &Letter, offered, about| {
        node.record(Event::Sent(
            Sent { burst: letter.burst(), offered, about: vec![about] }.into(),
        ));
        last(node)
    };
    let counted =
        chain(keep, at_tools(|it| (it.uses, it.budget) = (Some(9), budget("amount", 99))));
    let request = Letter::request(&counted).with(|it| it.key = Some("step-1"));
    let onward = link(Worker, Tools, Some(&counted), keep);
    let letters = [request.clone(), request.clone(), request.calling("work.export")];
    node.receive(Worker, &Frame::of(&together(&letters)));
    let first = last(&node);
    node.record(Event::Claimed { requests: vec![first] });
    node.receive(Mallory, &request.frame());
    node.receive(Mallory, &Frame { burst: b"hello".into(), payloads: Vec::new() });
    node.receive(Worker, &request.renewal(&onward).frame());
    send(&mut node, &request.reply(0, None), false, Some(first));

    // The tools call themselves, so that this one log holds both ends.
    node.now = at(1);
    node.record(Event::Addressed { peer: Tools.id(), addresses: vec!["localhost:7401".into()] });
    let held = receipt(&node, 0, &[]).head;
    node.record(Event::Linked { head: held.into() });
    let call = Letter::request(&onward).calling("notes.list");
    let called = send(&mut node, &call, true, Some(first));
    node.receive(Tools, &call.frame());
    let inner = last(&node);
    let proof = receipt(&node, held.size as usize, &[inner.entry() as usize]);
    let receipted = crate::receipts::hear(&node, proof, false).unwrap().remove(0);
    node.record(receipted);
    send(&mut node, &call.reply(0, None), true, Some(inner));
    node.receive(Tools, &call.reply(0, None).frame());

    node.now = at(2);
    node.receive(Worker, &request.cancel().numbered(1).frame());
    node.receive(Alice, &Letter::revocation(Alice, Target::Identity(Bob.id()), None).frame());
    let target = Target::Identity(Mallory.id());
    let standing = Some(LoneChain(onward.chain().clone()));
    node.record(Event::Revoked { target, standing, notify: vec![Alice.id(), Bob.id()] });
    let revoked = last(&node);
    let revocation = Letter::revocation(Tools, target, Some(&onward)).with(|it| it.receiver = Bob);
    let lost = send(&mut node, &revocation, false, Some(revoked)).entry();
    node.now = at(1);
    let unknown_head = Head::sign(Tools.key(), held.log, 99, held.root);
    for event in [
        Event::ClockStepped { from: at(3) },
        Event::Started { handlers: node.ledger.policy().handlers() },
        Event::Finished { requests: vec![(first, Outcome::Interrupted.into())] },
        Event::Reopened { request: first },
        Event::Abandoned {
            peer: Bob.id(),
            bursts: vec![(lost, Loss::Undelivered)],
            calls: Vec::new(),
        },
        Event::Abandoned {
            peer: Tools.id(),
            bursts: Vec::new(),
            calls: vec![(called, call.id().digest)],
        },
        Event::Forked { head: unknown_head.into() },
        Event::StrangersDropped { bursts: 3 },
        Event::Erased { payloads: vec![(first.entry(), vec![0])] },
        Event::Set { name: "leader".into(), value: "worker-1".into(), expires: at(MINUTE) },
        Event::RolledBack { witness: Alice.id(), head: unknown_head.into() },
        Event::Born { identity: Tools.id(), log: LogId([9; 16]), with_key: false },
    ] {
        node.record(event);
    }
    let part = Part { first: 3, end: 4 };
    let summary = node.history.entries[3].summarize(3, part);
    node.record(Event::Retained { from: 3 });
    node.record(Event::Archived { part, digest: Digest::of(&[summary.bytes()]) });
    node.apply(&summary);
    node
}

#[test]
fn a_log_with_its_facts_and_its_head() {
    publish("log", &log_vectors(&long_log()));
}

pub fn log_vectors(node: &Node) -> Value {
    let entries = (0..).zip(&node.history.entries).map(|(number, entry)| {
        let mut latest = json!({});
        let mut postings = std::collections::BTreeSet::new();
        entry.rows(number, |row| match row {
            Row::Latest(fact, value) => latest[hex::encode(fact.0)] = value.into(),
            Row::Posting(fact) => drop(postings.insert(hex::encode(fact.0))),
        });
        json!({
            "entry": hex::encode(entry.bytes()),
            "payloads": hex::encode(entry.payloads()),
            "leaf": hex(&entry.leaf()),
            "leaf_hash": entry.leaf().hash(),
            "latest": latest,
            "postings": postings,
        })
    });
    let head = receipt(node, 0, &[]).head;
    let note = head.note();
    let (checkpoint, _) = note.split_at(note.find("\n\n").unwrap() + 1);
    let key = VerifyingKey::from_bytes(&Tools.id().0).unwrap();
    key.verify_strict(checkpoint.as_bytes(), &head.signature.into()).unwrap();
    json!({"entries": Vec::from_iter(entries), "head": hex(&head), "note": note})
}

#[test]
fn keys_names_digests_and_frames() {
    let keys = Who::ALL.map(|who| {
        json!({
            "name": format!("{who:?}").to_lowercase(),
            "seed": hex::encode(who.key().seed()),
            "key": hex::encode(who.id().0),
            "identity": who.id(),
        })
    });
    let names = ["report-42", "Report-42", "é", "67e55044-10b1-426f-9247-bb680e5fe0c8"];
    let tasks = names.map(|name| json!({"name": name, "uuid": TaskId::uuid_of(name)}));

    let exact = chain(keep, at_tools(|it| it.payload = Some(Letter::plain().commitment())));
    let letter = Letter::request(&exact);
    let grant = Grant::new(exact.chain().clone(), vec![SALT]);
    let burst = together(&[letter.clone(), letter.clone(), letter.calling("notes.list")]);
    let header = |message: sealwire_proto::burst::Message<'_>| {
        assert_eq!(sealwire_proto::merkle::leaf_hash(&message.header()), message.digest());
        json!({"header": hex::encode(message.header()), "digest": message.digest()})
    };
    let link = |link: &sealwire_proto::grant::Link| json!({"terms": hex(link.terms()), "digest": link.digest()});

    let proof = receipt(&long_log(), 3, &[3]);
    let hellos =
        [None, Some(proof.head)].map(|held| hex(&Hello { features: None, ..Hello::new(held) }));
    let answers = [
        Answer::Receipt(proof.into()),
        Answer::Rejected(Code::BadSignature.into()),
        Answer::Pause(task(Alice)),
        Answer::Resume(task(Alice)),
        Answer::RolledBack,
    ];
    let frame = Frame::of(&burst);
    let vectors = json!({
        "keys": keys,
        "tasks": tasks,
        "commitment": {
            "salt": hex::encode(SALT),
            "type": 1,
            "data": hex::encode(letter.payload.data()),
            "commitment": letter.commitment(),
        },
        "grant": {"text": grant, "links": Vec::from_iter(grant.chain().links().map(link))},
        "burst": {
            "burst": hex::encode(&frame.burst),
            "envelopes": Vec::from_iter(burst.messages().map(header)),
            "root": burst.seal().root,
            "signed": hex::encode(frame.message()),
        },
        "hellos": hellos,
        "answers": answers.map(|answer| hex::encode(answer.encode())),
    });
    publish("encodings", &vectors);
}
