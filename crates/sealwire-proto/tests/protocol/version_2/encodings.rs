//! The entries, messages and texts of version 2, valid and invalid.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use sealwire_proto::cbor::Wire;
use sealwire_proto::extension::{Extension, Extensions, Skipped};
use sealwire_proto::grant::Grant;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::record::{Entry, Event, Issued, Sent};
use sealwire_proto::revocation::{Duty, Notice, Recipient, Revoked, Target};
use sealwire_proto::session::{Answer, Hello};
use sealwire_proto::{Digest, Ending, LogId, Position, Time};
use serde_json::{Value, json};

use super::counts::{named_approval, named_budget, named_uses, needing};
use crate::encodings::log_vectors;
use crate::forge::*;
use crate::invalid::{refused, unhex};
use crate::node::Node;
use crate::node::Who::*;
use crate::receipts::receipt;
use crate::vectors::{hex, publish};

fn skipped(number: u64) -> Skipped {
    Skipped(Extension { number, value: 7_u64.encode().into() })
}

fn alices_revocation() -> Revoked {
    Revoked { target: Target::Task(other_task()), signer: Alice.id() }
}

/// The tools' log, which begins under the rules of version 1 and has each entry of version 2.
pub fn upgraded_log() -> Node {
    let mut node = Node::new(Tools);
    let last = |node: &Node| Position::new(node.ledger.size() - 1, 0);
    node.receive(Worker, &Letter::plain().with(|it| it.key = Some("step-1")).frame());
    node.record(Event::Rules { version: 2 });

    let guarded = link(Alice, Planner, None, |terms| {
        named_uses(1, 9)(terms);
        needing(1, &[Bob])(terms);
    });
    let counted = link(Planner, Worker, Some(&guarded), named_budget("amount", 99));
    let request = Letter::request(&counted).with(|it| (it.sequence, it.key) = (1, Some("step-2")));
    let request = request.approved(&[&named_approval(Bob, &request, 1, 1)]);
    node.receive(Worker, &request.frame());
    let ending = Ending::failed(true);
    let burst = request.reply(0, Some(ending)).burst();
    let about = vec![Some(last(&node))];
    node.record(Event::Sent(Sent { burst, offered: true, about }.into()));
    node.record(node.ledger.decide_refund(&node.history).unwrap().unwrap());

    node.now = at(1);
    let held = link(Alice, Tools, None, |it| it.task = Some(other_task()));
    let onward = link(Tools, Bob, Some(&held), |it| it.task = Some(other_task()));
    let chains = [(Bob.id(), onward.chain().clone()), (Carol.id(), held.chain().clone())];
    node.record(Event::Issued(Issued::split(chains).remove(0).into()));
    let revoked = alices_revocation();
    let notice = Some(Notice::sign(Alice.key(), &revoked.target, true));
    let asking = Letter { notice, ..Letter::revocation(Alice, revoked.target, Some(&held)) };
    node.receive(Alice, &asking.frame());
    let about = vec![Some(last(&node))];
    let standing = Some(LoneChain(onward.chain().clone()));
    let recipients = vec![
        Recipient { peer: Bob.id(), duty: Duty::PassOn, standing, until: at(HOUR + 30) },
        Recipient { peer: Carol.id(), duty: Duty::Enforce, standing: None, until: at(HOUR + 30) },
    ];
    node.record(Event::Telling { revoked, recipients });
    let passed = asking.with(|it| (it.sender, it.receiver, it.grant) = (Tools, Bob, Some(onward)));
    node.record(Event::Sent(Sent { burst: passed.burst(), offered: true, about }.into()));
    node.record(Event::PassedOn { peer: Bob.id(), revoked });

    let own = Revoked { target: Target::Identity(Carol.id()), signer: Tools.id() };
    let hearer = Recipient { peer: Bob.id(), duty: Duty::Hear, standing: None, until: Time::NEVER };
    node.record(Event::Telling { revoked: own, recipients: vec![hearer] });
    node.receive(Carol, &Letter::request(&link(Alice, Carol, None, keep)).frame());
    node.record(Event::Trusted { roots: vec![(Alice.id(), "notes.*".parse().unwrap())] });
    let roots = vec![(Alice.id(), "notes.*".parse().unwrap())];
    node.record(Event::Listed { roots, removed: vec![(Bob.id(), "*".parse().unwrap())] });
    node.record(Event::Skipped(skipped(2)));

    node.now = at(2);
    node.record(Event::Born { identity: Tools.id(), log: LogId([9; 16]), with_key: false });
    node.record(Event::Restored { keeps_grants: false });
    let mut event = node.decide(Worker, &Letter::plain().numbered(2).frame());
    let Event::Received(received) = &mut event else { unreachable!() };
    received.judgement.unknown = extensions([2]);
    node.record(event);
    node
}

#[test]
fn a_log_with_each_new_entry() {
    publish("v2/log", &log_vectors(&upgraded_log()));
}

fn hello(unknown: Extensions) -> String {
    hex(&Hello { unknown, ..Hello::new(None) })
}

fn text(label: &str, encoding: &[u8]) -> String {
    format!("{label}:{}", URL_SAFE_NO_PAD.encode(encoding))
}

fn refused_call() -> Letter {
    Letter::request(&chain(keep, needing(1, &[Bob])))
}

/// Made by hand, since its reader is in the `sealwire` crate. Python's tests give it to that.
fn approval_request(refused: &impl Wire, mut others: Extensions) -> String {
    let letter = refused_call();
    others.insert(0, refused);
    let fields = [
        vec![0x86],
        Tools.id().encode(),
        letter.capability.to_string().encode(),
        letter.payload.encode(),
        SALT.encode(),
        letter.grant.unwrap().encode(),
        others.encode(),
    ];
    text("sealwire-approval-request", &fields.concat())
}

#[test]
fn messages_and_texts() {
    let held = Some(receipt(&upgraded_log(), 0, &[]).head);
    let strange = Hello { features: Some(vec!["teleport".into()]), ..Hello::new(None) };
    let hellos =
        [hex(&Hello::new(None)), hex(&Hello::new(held)), hex(&strange), hello(extensions([2]))];
    for text in &hellos {
        assert_eq!(hex(&Hello::decode(&unhex(text)).unwrap()), *text);
    }
    let answers = [Answer::PassedOn(alices_revocation()), Answer::Skipped(skipped(2))];
    let answers = answers.map(|answer| hex(&answer));
    for text in &answers {
        assert_eq!(hex(&Answer::decode(&unhex(text)).unwrap()), *text);
    }
    let target = alices_revocation().target;
    let digest = refused_call().id().digest;
    let name = Digest::of(&[b"sealwire approval\0", &SALT, &digest.encode()]);
    let vectors = json!({
        "hellos": hellos,
        "answers": answers,
        "notice": {"target": hex(&target), "notice": hex(&Notice::sign(Alice.key(), &target, true))},
        "approval_request": {
            "text": approval_request(&digest, extensions([2])),
            "count_name": hex::encode(&name.0[..16]),
        },
    });
    publish("v2/encodings", &vectors);
}

fn hellos() -> Value {
    let cases = [
        ("an unknown odd extension", hello(extensions([1]))),
        ("features twice", hello(extensions([0]))),
        (
            "features that are a number",
            hex(&Hello { features: None, unknown: extensions([0]), ..Hello::new(None) }),
        ),
        ("an empty list of extensions", "8301f680".into()),
    ];
    refused(|text| Hello::decode(&unhex(text)).is_ok(), &hello(extensions([2])), &cases)
}

fn answers() -> Value {
    let passed_on = hex(&Answer::PassedOn(alices_revocation()));
    let cases = [
        ("an unknown odd answer", hex(&Answer::Skipped(skipped(3)))),
        ("a skipped answer with no value", "82068102".into()),
        ("passed on, without its signer", format!("8205{}", hex(&alices_revocation().target))),
        ("the number after the last", passed_on.replacen("8205", "8208", 1)),
    ];
    refused(|text| Answer::decode(&unhex(text)).is_ok(), &passed_on, &cases)
}

fn entries() -> Value {
    let entry = |event| hex::encode(Entry::new(at(0), event).bytes());
    let judged = |unknown| {
        let mut event = Node::new(Tools).decide(Worker, &Letter::plain().frame());
        let Event::Received(received) = &mut event else { unreachable!() };
        received.judgement.unknown = unknown;
        entry(event)
    };
    let mut false_flag = Extensions::NONE;
    false_flag.insert(1, &false);
    let recipient =
        Recipient { peer: Bob.id(), duty: Duty::PassOn, standing: None, until: Time(0) };
    let telling =
        entry(Event::Telling { revoked: alices_revocation(), recipients: vec![recipient] });
    let cases = [
        ("rules of version 3", entry(Event::Rules { version: 3 })),
        ("an unknown odd entry", entry(Event::Skipped(skipped(3)))),
        ("a judgement with an unknown odd extension", judged(extensions([3]))),
        ("a judgement whose flag is false", judged(false_flag)),
        ("a judgement whose flag is a number", judged(extensions([1]))),
        ("an unknown duty", format!("{}03f600", telling.strip_suffix("02f600").unwrap())),
    ];
    refused(
        |text| Entry::decode(unhex(text), Bytes::new()).is_ok(),
        &judged(extensions([2])),
        &cases,
    )
}

fn grants() -> Value {
    let grant = |in_terms, in_rule| {
        let grant = chain(
            |it| it.unknown = extensions([in_terms]),
            |it| it.rules[0].unknown = extensions([in_rule]),
        );
        grant.to_string()
    };
    let cases =
        [("an unknown odd extension in terms", grant(3, 2)), ("one in a rule", grant(2, 3))];
    refused(|text| text.parse::<Grant>().is_ok(), &grant(2, 2), &cases)
}

fn approval_requests() -> Value {
    let digest = refused_call().id().digest;
    let invalid = [
        ("an unknown odd extension in a request", approval_request(&digest, extensions([1]))),
        ("a refused envelope's digest of 16 bytes", approval_request(&SALT, Extensions::NONE)),
    ];
    let invalid = invalid.map(|(name, input)| json!({"name": name, "input": input}));
    json!({"valid": approval_request(&digest, Extensions::NONE), "invalid": invalid})
}

#[test]
fn what_no_reader_accepts() {
    let vectors = json!({
        "hellos": hellos(),
        "answers": answers(),
        "entries": entries(),
        "grants": grants(),
        "approval_requests": approval_requests(),
    });
    publish("v2/invalid", &vectors);
}
