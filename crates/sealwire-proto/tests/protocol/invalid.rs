//! Vectors for texts and messages that every reader must refuse, and for frames that are too large.

use bytes::Bytes;
use sealwire_proto::cbor::Wire;
use sealwire_proto::grant::Grant;
use sealwire_proto::internal::{GrantExt, HeadExt};
use sealwire_proto::limits::{BURST_BYTES_MAX, SECTION_BYTES_MAX};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::session::{Answer, Hello};
use sealwire_proto::{Code, Head, Identity};
use serde_json::{Value, json};

use crate::encodings::long_log;
use crate::forge::*;
use crate::node::Who::*;
use crate::node::{Frame, Node};
use crate::receipts::receipt;
use crate::vectors::{hex, publish};

/// `valid` is read, and each of the cases, which are near it, is not.
pub fn refused(reads: impl Fn(&str) -> bool, valid: &str, cases: &[(&str, String)]) -> Value {
    assert!(reads(valid), "{valid}");
    let cases = cases.iter().map(|(name, input)| {
        assert!(!reads(input), "{name}");
        json!({"name": name, "input": input})
    });
    json!({"valid": valid, "invalid": Vec::from_iter(cases)})
}

pub fn unhex(text: &str) -> Bytes {
    hex::decode(text).unwrap().into()
}

fn cut(text: &str, count: usize) -> String {
    text[..text.len() - count].into()
}

fn identities() -> Value {
    let key = Alice.id().0;
    let valid = Alice.id().to_string();
    let did = |parts: &[&[u8]]| format!("did:key:z{}", bs58::encode(parts.concat()).into_string());
    let cases = [
        ("another method", valid.replace("did:key", "did:web")),
        ("another base", valid.replace("key:z", "key:u")),
        ("no prefix", valid.replace("did:key:", "")),
        ("a digit outside base58", cut(&valid, 1) + "0"),
        ("an X25519 key", did(&[b"\xec\x01", &key])),
        ("31 bytes", did(&[b"\xed\x01", &key[1..]])),
        ("33 bytes", did(&[b"\xed\x01", &key, b"\0"])),
        ("a leading zero byte", did(&[b"\0\xed\x01", &key])),
        ("a fragment", format!("{valid}#key")),
    ];
    refused(|text| text.parse::<Identity>().is_ok(), &valid, &cases)
}

fn grants() -> Value {
    use base64::Engine;
    let grant = Grant::new(chain(keep, keep).chain().clone(), Vec::new());
    let valid = grant.to_string();
    let encoding = hex(&grant);
    let terms = hex(grant.terms());
    let text = |encoding: String| {
        let encoded = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(unhex(&encoding));
        format!("sealwire-grant:{encoded}")
    };
    // The first group begins with its signature.
    let (start, rest) = encoding.split_once("5840").unwrap();
    let cases = [
        ("another label", valid.replace("sealwire-grant", "sealwire-evidence")),
        ("no label", valid.replace("sealwire-grant:", "")),
        ("only the label", text(String::new())),
        ("padding", format!("{valid}=")),
        ("cut short", text(cut(&encoding, 2))),
        ("a byte after the end", text(format!("{encoding}00"))),
        ("a length that is not the shortest", text(format!("9802{}", &encoding[2..]))),
        ("version 2", text(encoding.replace(&terms, &terms.replacen("8d01", "8d02", 1)))),
        (
            "a last link that is not carried",
            text(encoding.replace(&grant.digest().to_string(), &"0".repeat(64))),
        ),
        ("a false seal", text(format!("{start}5840{}{}", "11".repeat(64), &rest[128..]))),
    ];
    refused(|text| text.parse::<Grant>().is_ok(), &valid, &cases)
}

fn hellos() -> Value {
    let cases = [
        ("version 0", "8200f6"),
        ("version 2", "8202f6"),
        ("a number that is not the shortest", "821801f6"),
        ("too few fields", "8101"),
        ("too many fields", "8301f6f6"),
        ("an indefinite length", "9f01f6ff"),
        ("an empty head", "820180"),
        ("a byte after the end", "8201f600"),
    ];
    let valid = hex(&Hello { features: None, ..Hello::new(None) });
    let cases = cases.map(|(name, input)| (name, input.into()));
    refused(|text| Hello::decode(&unhex(text)).is_ok(), &valid, &cases)
}

fn answers() -> Value {
    let valid = hex(&Answer::Pause(task(Alice)));
    let cases = [
        ("an unknown kind", valid.replacen("8202", "8205", 1)),
        ("an unknown bare number", "05".into()),
        ("a pause without its task", "02".into()),
        ("rolled-back in an array", "8104".into()),
        ("a receipt that is a task", valid.replacen("8202", "8200", 1)),
        ("cut short", cut(&valid, 2)),
        ("a byte after the end", format!("{valid}00")),
    ];
    refused(|text| Answer::decode(&unhex(text)).is_ok(), &valid, &cases)
}

fn entries() -> Value {
    let time = hex(&at(0));
    let event = hex(&Event::StrangersDropped { bursts: 3 });
    let valid = format!("82{time}{event}");
    let cases = [
        ("an unknown event", format!("82{time}82186303")),
        ("no event", format!("81{time}")),
        ("a negative time", format!("8220{event}")),
        ("an event with another field", format!("82{time}83{}00", &event[2..])),
        ("a field of another type", cut(&valid, 2) + "f6"),
        ("a number that is not the shortest", cut(&valid, 2) + "1803"),
        ("a byte after the end", format!("{valid}00")),
    ];
    refused(|text| Entry::decode(unhex(text), Bytes::new()).is_ok(), &valid, &cases)
}

fn notes() -> Value {
    let head = receipt(&long_log(), 0, &[]).head;
    let valid = head.note();
    let size = format!("\n{}\n", head.size);
    let (checkpoint, line) = valid.split_once("\n\n").unwrap();
    let (name, signature) = line.rsplit_once(' ').unwrap();
    let other_id = if signature.starts_with('A') { 'B' } else { 'A' };
    let by_mallory = Head::sign(Mallory.key(), head.log, head.size, head.root).signature;
    let cases = [
        ("another size", Head { size: head.size + 1, ..head }.note()),
        ("another root", Head { root: Default::default(), ..head }.note()),
        ("another signer", Head { signature: by_mallory, ..head }.note()),
        ("a size with a leading zero", valid.replace(&size, &format!("\n0{}\n", head.size))),
        ("no signature", format!("{checkpoint}\n")),
        ("another key id", format!("{checkpoint}\n\n{name} {other_id}{}", &signature[1..])),
        ("another key name", format!("{checkpoint}\n\n{name}0 {signature}")),
        ("a hyphen for the dash", valid.replace('\u{2014}', "-")),
    ];
    refused(|text| Head::from_note(text).is_ok(), &valid, &cases)
}

fn sizes() -> [Value; 4] {
    [
        ("a burst at its limit", BURST_BYTES_MAX, 0, Code::Malformed),
        ("a burst over its limit", BURST_BYTES_MAX + 1, 0, Code::TooLarge),
        ("a section at its limit", 1, SECTION_BYTES_MAX, Code::Malformed),
        ("a section over its limit", 1, SECTION_BYTES_MAX + 1, Code::TooLarge),
    ]
    .map(|(name, burst, payloads, code)| {
        let frame = Frame { burst: vec![0; burst], payloads: vec![0; payloads] };
        assert_eq!(verdicts(Node::new(Tools).receive(Worker, &frame).event())[0].code, code);
        json!({"name": name, "burst": burst, "payloads": payloads, "code": code})
    })
}

#[test]
fn what_no_reader_accepts() {
    let vectors = json!({
        "identities": identities(),
        "grants": grants(),
        "hellos": hellos(),
        "answers": answers(),
        "entries": entries(),
        "notes": notes(),
        "sizes": sizes(),
    });
    publish("invalid", &vectors);
}
