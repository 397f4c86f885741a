//! Structured values, constraints and all that people type. An input's first byte picks the parser.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use bytes::Bytes;
use sealwire::{ApprovalRequest, Config, Peer, parse_key};
use sealwire_proto::cbor::Wire;
use sealwire_proto::constraint::{Arguments, Condition, Field};
use sealwire_proto::grant::{Grant, decode_text, encode_text};
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::value::{self, ValueRef};
use sealwire_proto::{Capability, Code, Digest, Identity, LogId, Pattern, Payload, Time};
use serde_json::Value;

use crate::canonical;
use crate::node::Who;

type Parser = fn(&[u8]) -> Option<()>;

const PARSERS: [Parser; 8] =
    [cbor_value, json_value, words, encoded_conditions, encoded_grant, grant_text, names, config];

const CONDITIONS: [(&str, &str, &str); 11] = [
    ("n between 1 and 5.5", "n <= 3", r#"{"n":2}"#),
    ("e in a, \"b c\", 7, [1]", "e = a", r#"{"e":"a"}"#),
    ("a.\"b.c\"[] length <= 3\nz any", "a.\"b.c\"[] length = 1", r#"{"a":{"b.c":["é"]}}"#),
    ("s subset of 1, 'x'", "s equals [1]", r#"{"s":[1.0]}"#),
    ("p under /srv, /tmp/", "p path under /srv/a", r#"{"p":"/srv/a/%2e/b..\u2024"}"#),
    (
        "u under https://*.a.test:8/x",
        "u under https://b.a.test:8/x/y",
        r#"{"u":"https://b.a.test:8/x/y?q#f"}"#,
    ),
    ("u under http://[::1]/", "u url under http://[::1]:80/a", r#"{"u":"http://[::1]/a"}"#),
    ("i within 10.0.0.0/8, fd00::1", "i cidr 10.1.0.0/16", r#"{"i":"::ffff:10.1.2.3"}"#),
    ("g glob /a/**/*.{md,t?t}", "g glob /a/[b-d]/*", r#"{"g":"/a/b/c.md"}"#),
    (r"r regex (?i)[a-z\s]+-\d{1,3}\b", r"r matches \pL.*|x", r#"{"r":"ab-12"}"#),
    ("f[].p > -1e3 and < 9\nf length <= 2", "f[].p >= 0", r#"{"f":[{"p":1},{"p":2}]}"#),
];

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut add = |parser: u8, body: &[u8]| seeds.push([&[parser], body].concat());
    for (parent, child, json) in CONDITIONS {
        let value = value::from_json(json).unwrap();
        add(0, &value);
        add(1, json.as_bytes());
        add(2, [parent, child, json].join("\n\n").as_bytes());
        let arguments = [parent, child].map(|lines| read_conditions(lines).unwrap().encode());
        add(3, &[&arguments[0][..], &arguments[1], &value].concat());
    }
    add(1, "\u{feff} [null,true,-0,1E+300,\"\\ud83d\\ude00\",18446744073709551615]".as_bytes());
    for json in [
        r#"{"a":[100.0,-0.0,-3e0,1.5,"2.0"],"b":{"c":65536.0}}"#,
        "[-9223372036854775808.0,-1e19,18446744073709549568.0,18446744073709551616.0]",
    ] {
        add(0, &value::from_json(json).unwrap());
        add(1, json.as_bytes());
    }

    let entries = crate::wire::story();
    let message = entries.iter().find_map(|entry| entry.burst()?.message(0)).unwrap();
    let grant = Grant::new(message.scope.chain.clone().unwrap(), vec![[1; 16]]);
    let fields =
        [Who::Tools.id().encode(), message.scope.capability.encode(), Payload::null().encode()];
    let request = [vec![0x85], fields.concat(), [2; 16].encode(), grant.encode()].concat();
    add(4, &grant.encode());
    add(4, &request);
    add(5, grant.to_string().as_bytes());
    add(5, ApprovalRequest::decode(&request.into()).unwrap().to_string().as_bytes());
    let valid = crate::wire::version_2("invalid");
    let [grant_text, request_text] =
        ["grants", "approval_requests"].map(|kind| valid[kind]["valid"].as_str().unwrap());
    add(4, &grant_text.parse::<Grant>().unwrap().encode());
    add(4, &request_text.parse::<ApprovalRequest>().unwrap().encode());
    add(5, grant_text.as_bytes());
    add(5, request_text.as_bytes());

    let alice = Who::Alice.id();
    let peer = format!("{alice}@localhost:7401,[::1]:1,https://relay.test/a,WS://[::1]:8/");
    for name in [
        &alice.to_string(),
        &peer,
        &grant.digest().to_string(),
        "notes.*",
        "not-granted",
        "2027-01-15T08:00:00+01:00",
        "a.\"b\"[]",
    ] {
        add(6, name.as_bytes());
    }
    add(7, format!("listen = \"0.0.0.0:7401\"\n[peers]\nAlice = \"{peer}\"\n[trust]\nalice = [\"a.*\"]\n\"{alice}\" = \"*\"\n").as_bytes());
    seeds
}

/// Whether the parser accepted it.
pub fn run(input: &[u8]) -> bool {
    let parse = |(parser, body): (&u8, &[u8])| PARSERS[usize::from(*parser) % PARSERS.len()](body);
    input.split_first().and_then(parse).is_some()
}

fn assert_printable(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}

/// Parses, and checks that what it prints reads back as the same.
fn round_trip<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_printable(&value.to_string());
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    Some(value)
}

fn cbor_value(bytes: &[u8]) -> Option<()> {
    let view = ValueRef::new(bytes);
    let (json, decoded) = (view.to_string(), value::decode::<Value>(bytes));
    let _ = (
        view.get("a"),
        view.number(),
        value::normalize(bytes),
        view == ValueRef::new(bytes),
        value::decode::<(u8, Option<char>, Vec<f32>)>(bytes),
    );
    value::check(bytes).ok()?;
    assert_printable(&json);
    assert_eq!(value::from_json(&json).unwrap(), bytes);
    assert_eq!(view.encoded(), bytes);
    if !json.contains("$serde_json::private::") {
        let decoded = decoded.unwrap();
        assert_eq!(decoded, ciborium::from_reader::<Value, _>(bytes).unwrap());
        assert_eq!(value::encode(&decoded).unwrap(), bytes);
    }
    check_normal_form(bytes);
    Some(())
}

fn check_normal_form(bytes: &[u8]) {
    let normal = value::normalize(bytes);
    assert_ne!(normal.as_deref(), Some(bytes));
    let normal = normal.as_deref().unwrap_or(bytes);
    value::check(normal).unwrap();
    assert_eq!(ValueRef::new(normal), ValueRef::new(bytes));
    assert_eq!(value::normalize(normal), None);
    assert!(!has_whole_float(&ciborium::from_reader(normal).unwrap()));
}

/// Whether it has a float that an integer could stand for.
fn has_whole_float(value: &ciborium::Value) -> bool {
    const INTEGERS: std::ops::Range<f64> = i64::MIN as f64..u64::MAX as f64;
    match value {
        ciborium::Value::Float(float) => float.fract() == 0.0 && INTEGERS.contains(float),
        ciborium::Value::Array(items) => items.iter().any(has_whole_float),
        ciborium::Value::Map(entries) => entries.iter().any(|(_, item)| has_whole_float(item)),
        _ => false,
    }
}

fn json_value(bytes: &[u8]) -> Option<()> {
    let text = str::from_utf8(bytes).ok()?;
    let value =
        value::from_json(text).inspect_err(|error| assert_printable(&error.to_string())).ok()?;
    cbor_value(&value).unwrap();
    // serde_json reads `-0` as a float, and gives some keys a meaning.
    if !text.contains("-0") && !ValueRef::new(&value).to_string().contains('$') {
        let other: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap();
        assert_eq!(value::encode(&other).unwrap(), value);
    }
    Some(())
}

/// One condition to a line. A last line break leaves the rule open.
fn read_conditions(lines: &str) -> Option<Arguments> {
    let conditions = lines.lines().map(round_trip::<Condition>).collect::<Option<_>>()?;
    Some(Arguments { conditions, open: lines.ends_with('\n') })
}

/// A parent's conditions, a child's and a value, with blank lines between them.
fn words(bytes: &[u8]) -> Option<()> {
    let mut parts = str::from_utf8(bytes).ok()?.rsplitn(3, "\n\n");
    let (json, child) = (parts.next()?, read_conditions(parts.next()?)?);
    let parent = read_conditions(parts.next()?)?;
    if parent.validate().is_ok() {
        assert_eq!(canonical(&parent.encode()).as_ref(), Some(&parent));
    }
    judge(&parent, child, &value::from_json(json).ok()?)
}

/// The same three, encoded as a hostile issuer could.
fn encoded_conditions(bytes: &[u8]) -> Option<()> {
    let bytes = Bytes::copy_from_slice(bytes);
    let mut reader = sealwire_proto::cbor::Reader::new(&bytes);
    let (parent, child): (Arguments, Arguments) = (reader.read().ok()?, reader.read().ok()?);
    let value = bytes.strip_prefix(&[parent.encode(), child.encode()].concat()[..]).unwrap();
    parent.conditions.iter().for_each(|condition| assert_printable(&condition.to_string()));
    value::check(value).ok()?;
    judge(&parent, child, value)
}

/// What issuing calls unsatisfiable admits nothing, and a child loses no call that both allow.
fn judge(parent: &Arguments, child: Arguments, value: &[u8]) -> Option<()> {
    let admits = |arguments: &Arguments| {
        let checked = arguments.check(Some(ValueRef::new(value)), None);
        checked.inspect_err(|violation| assert_printable(&violation.field)).is_ok()
    };
    let (by_parent, by_child) = (admits(parent), admits(&child));
    if let Err(error) = parent.validate() {
        assert!(!by_parent || !error.to_string().starts_with("no "), "{error}");
        return None;
    }
    let by_narrowed = admits(&Arguments::narrow(Some(child), parent, None).ok()?);
    assert!(by_narrowed || !(by_parent && by_child));
    Some(())
}

/// Seals are not asked for, so that any terms get through.
fn encoded_grant(bytes: &[u8]) -> Option<()> {
    let bytes = Bytes::copy_from_slice(bytes);
    let request = ApprovalRequest::decode(&bytes).ok();
    let grant =
        request.as_ref().map(|it| it.grant().clone()).or_else(|| Grant::decode(&bytes).ok())?;
    if let Some(request) = request {
        let _ =
            (request.approvers(), grant.salt_for(request.capability(), request.payload().view()));
        drop(request.to_string().parse::<ApprovalRequest>());
    }
    drop((grant.chain().check_links(), format!("{:?}", grant.terms())));
    let again: Grant = decode_text("label", &encode_text("label", &grant)).unwrap();
    assert_eq!((again.digest(), again.salts()), (grant.digest(), grant.salts()));
    assert_eq!(grant.to_string().parse::<Grant>().is_ok(), grant.check_seals().is_ok());
    Some(())
}

fn grant_text(bytes: &[u8]) -> Option<()> {
    let text = str::from_utf8(bytes).ok()?;
    let request = text.parse::<ApprovalRequest>().map(|request| request.grant().clone());
    let grant = request.or_else(|_| text.parse::<Grant>());
    let grant = grant.inspect_err(|error| assert_printable(&error.0)).ok()?;
    assert_eq!(grant.chain().root(), Who::Alice.id(), "a changed grant passed its seal");
    Some(())
}

fn names(bytes: &[u8]) -> Option<()> {
    let text = str::from_utf8(bytes).ok()?;
    let parsed = [
        round_trip::<Identity>(text).map(drop),
        round_trip::<Peer>(text).map(drop),
        round_trip::<Capability>(text).map(drop),
        round_trip::<Pattern>(text).map(drop),
        round_trip::<Field>(text).map(drop),
        round_trip::<Digest>(text).map(drop),
        round_trip::<LogId>(text).map(drop),
        round_trip::<Code>(text).map(drop),
        round_trip::<Time>(text).map(drop),
        parse_key(text).ok().map(drop),
    ];
    parsed.into_iter().flatten().next()
}

fn config(bytes: &[u8]) -> Option<()> {
    let config: Config = str::from_utf8(bytes).ok()?.parse().ok()?;
    for (name, peer) in config.peers.iter() {
        assert_eq!(config.peers.resolve(name).as_ref(), Ok(peer));
        round_trip::<Peer>(&peer.to_string()).unwrap();
    }
    Some(())
}
