//! Steps 1 to 3: form, seals and address.

use ciborium::Value;
use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::{Verifier, VerifyingKey};
use sealwire_proto::cbor::Wire;
use sealwire_proto::envelope::Stream;
use sealwire_proto::grant::{Draft, Grant, RuleDraft, Terms, issue};
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::payload::{PayloadRef, PayloadType, Slot};
use sealwire_proto::revocation::Target;
use sealwire_proto::seal::Statements;
use sealwire_proto::{Digest, Identity, Payload, Signature};
use sha2::{Digest as _, Sha512};

use crate::forge::field::*;
use crate::forge::*;
use crate::node::Who::*;
use crate::node::{Frame, START, seal_message};
use crate::vectors::Suite;

/// A request whose structured payload is these bytes, whatever they are.
fn with_value(data: &[u8]) -> Frame {
    let letter = Letter::plain();
    let mut unsealed = Letter::plain().unsealed();
    unsealed.slot = Slot::new(PayloadRef { kind: PayloadType::Value, data }, &SALT, &[]);
    Frame::of(&letter.seal([unsealed]))
}

fn with_terms(change: impl FnOnce(&mut Terms)) -> Frame {
    Letter::request(&link(Alice, Worker, None, change)).frame()
}

/// Five grants to the worker under one seal.
pub fn siblings() -> Vec<Grant> {
    let draft = Draft {
        task: Some(task(Alice)),
        ttl: Some(at(HOUR).since(START)),
        rules: vec![RuleDraft::new("notes.*".parse().unwrap())],
        ..Draft::new(Worker.id())
    };
    let mut nonces = 0..;
    issue(Alice.key(), vec![draft; 5], START, &mut || [nonces.next().unwrap(); 16]).unwrap()
}

#[test]
fn valid_forms() {
    let mut suite = Suite::version_1();
    let plain = Letter::plain();
    suite.letter("one request under a chain of two links", plain.clone(), "admitted");
    let opaque = plain.with(|it| it.payload = Payload::bytes(&b"\xff\x00"[..]));
    suite.letter("an opaque payload", opaque.clone(), "admitted");
    let empty = plain.with(|it| it.payload = Payload::bytes(""));
    suite.letter("an empty payload", empty, "admitted");
    let every_type = r#"{"z":[null,true,-1,1.5,1e300,100000.5],"aa":{"é":18446744073709551615}}"#;
    suite.letter("a value of every type", plain.carrying(every_type), "admitted");
    let nested = |depth: usize| [vec![0x81; depth - 1], vec![0x80]].concat();
    suite.frame("a value nested 64 deep", with_value(&nested(64)), "admitted");
    suite.letter("the last number of a lane", plain.numbered(u64::MAX - 1), "admitted");
    suite.case("five envelopes in two scopes", |case| {
        let other = plain.calling("notes.list");
        let letters = [plain.clone(), other.clone(), opaque, other, plain.clone()];
        case.post_all(&letters, &["admitted"; 5]);
    });
    suite.case("two of five grants under one seal", |case| {
        let grants = siblings();
        case.post_all(&[3, 1].map(|leaf| Letter::request(&grants[leaf])), &["admitted"; 2]);
    });
    let child_first = plain.frame().edited(&[GRANTS], |groups| list(groups).reverse());
    suite.frame("a child's group before its parent's", child_first, "admitted");

    let mut unsealed = plain.unsealed();
    let extras = unsealed.extras_mut();
    extras.key = Some("step-1".into());
    extras.cause = Some(Digest([0xca; 32]));
    extras.traceparent = Some("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01".into());
    unsealed.delegate(link(Worker, Tools, plain.grant.as_ref(), keep).chain());
    unsealed.slot = Slot::new(plain.payload.view(), &SALT, &[[0x67; 16]]);
    suite.frame(
        "extras, and a delegated grant's salt",
        Frame::of(&plain.seal([unsealed])),
        "admitted",
    );
    suite.publish("valid");
}

#[test]
fn malformed_bursts() {
    let mut suite = Suite::version_1();
    let plain = Letter::plain();
    let good = plain.frame();
    let two = Frame::of(&together(&[plain.clone(), plain.calling("notes.list")]));
    let leaves = siblings();
    let proven = Frame::of(&together(&[1, 3].map(|leaf| Letter::request(&leaves[leaf]))));
    let push = |frame: &Frame, path, item| frame.edited(path, |items| list(items).push(item));
    let pop = |frame: &Frame, path| frame.edited(path, |items| drop(list(items).pop()));
    let repeat_last = |frame: &Frame, path| {
        frame.edited(path, |items| {
            let last = list(items).last().unwrap().clone();
            list(items).push(last);
        })
    };
    let extras = |key: Value| {
        let none = || Value::Array(Vec::new());
        good.set(&[ENVELOPES, 0, 1, 4], vec![key, Value::Null, Value::Null, none(), none()])
    };
    let on_stream = |stream| good.set(&[ROUTE, 3, 1], stream as u8);
    let mut long = link(Alice, Worker, None, |terms| terms.depth = 20);
    for _ in 1..16 {
        long = link(Worker, Worker, Some(&long), keep);
    }
    suite.letter("a chain of 16 links is the longest", Letter::request(&long), "admitted");
    let last = link(Worker, Worker, None, |terms| terms.parent = Some(long.digest()));
    let mut too_long = Letter::request(&last).unsealed();
    too_long.attached.push(long.chain().clone());

    for (name, frame) in [
        ("no bytes", Frame::default()),
        ("cut short", good.with(|it| it.burst.truncate(200))),
        ("a byte after the burst", good.with(|it| it.burst.push(0))),
        ("a length in a longer form", good.with(|it| drop(it.burst.splice(..1, [0x98, 6])))),
        ("a number in a longer form", good.with(|it| drop(it.burst.splice(2..3, [0x18, 1])))),
        ("an indefinite length", good.with(|it| (it.burst[0], ()) = (0x9f, it.burst.push(0xff)))),
        ("a tag", good.set(&[ROUTE, 4], Value::Tag(1, Box::new(START.0.into())))),
        ("an unknown field in the burst", push(&good, &[], Value::Null)),
        ("an unknown field in an envelope", push(&good, &[ENVELOPES, 0, 1], Value::Null)),
        ("a missing field in the route", pop(&good, &[ROUTE])),
        ("a key of 31 bytes", good.set(&[ROUTE, 2], &[7; 31][..])),
        ("a negative number", good.set(&[FIRST_SEQUENCE], -1)),
        ("numbers that overflow", good.set(&[FIRST_SEQUENCE], u64::MAX)),
        ("an unknown kind", good.set(&[ENVELOPES, 0, 1, 0, 0], 5)),
        ("an unknown payload type", good.set(&[ENVELOPES, 0, 1, 2], 2)),
        ("an unknown stream", good.set(&[ROUTE, 3, 1], 5)),
        ("a request on the stream for replies", on_stream(Stream::Replies)),
        ("a request on the control stream", on_stream(Stream::Control)),
        ("a pattern as the capability", good.set(&[SCOPES, 0, 1], "notes.*")),
        ("a capability that is not ASCII", good.set(&[SCOPES, 0, 1], "notes.\u{430}dd")),
        ("extras with nothing in them", extras(Value::Null)),
        ("an idempotency key of 257 bytes", extras("k".repeat(257).into())),
        ("no envelopes", pop(&good, &[ENVELOPES]).with(|it| it.payloads.clear())),
        ("a scope that does not exist", good.set(&[ENVELOPES, 0, 0], 1)),
        ("a scope that is not used", two.set(&[ENVELOPES, 1, 0], 0)),
        ("scopes out of order", two.set(&[ENVELOPES, 0, 0], 1).set(&[ENVELOPES, 1, 0], 0)),
        ("a grant that is named but not carried", pop(&good, &[GRANTS])),
        ("a missing parent", good.edited(&[GRANTS], |groups| drop(list(groups).remove(0)))),
        ("a grant that is carried twice", repeat_last(&good, &[GRANTS])),
        ("a chain of 17 links", Frame::of(&plain.seal([too_long]))),
        ("a proof with a hash too many", repeat_last(&proven, &[GRANTS, 0, 3])),
        ("a proof with a hash too few", pop(&proven, &[GRANTS, 0, 3])),
        ("leaves out of order", proven.edited(&[GRANTS, 0, 2], |leaves| list(leaves).reverse())),
        ("a first grant that shares bytes", good.set(&[GRANTS, 0, 2, 0, 1], 1)),
        ("a grant that shares more than there is", proven.set(&[GRANTS, 0, 2, 1, 1], 999)),
        (
            "a grant that shares less than it could",
            proven
                .set(&[GRANTS, 0, 2, 1, 1], 0)
                .set(&[GRANTS, 0, 2, 1, 2], leaves[3].terms().encode()),
        ),
        ("a leaf beyond its tree", good.set(&[GRANTS, 0, 2, 0, 0], 1)),
        ("a grant with no rules", with_terms(|it| it.rules.clear())),
        ("patterns out of order", with_terms(|it| it.rules.push(rule("*")))),
        ("a repeated pattern", with_terms(|it| it.rules.push(rule("notes.*")))),
        ("uses with no audience", with_terms(|it| it.rules[0].uses = Some(1))),
        ("a budget with no audience", with_terms(|it| it.rules[0].budget = budget("amount", 9))),
        ("a principal of 257 bytes", with_terms(|it| it.principal = Some("p".repeat(257)))),
        ("no payloads", good.with(|it| it.payloads.clear())),
        ("a payload too many", good.with(|it| it.payloads.extend_from_within(..))),
        ("a byte after the payloads", good.with(|it| it.payloads.push(0))),
        ("an erased payload", good.with(|it| it.payloads[4..].fill(0))),
        ("more salts than fit", good.with(|it| it.payloads[5] = 2)),
        ("a value with a repeated key", with_value(b"\xa2\x61a\x01\x61a\x02")),
        ("a value with keys in alphabetical order", with_value(b"\xa2\x62aa\x01\x61z\x02")),
        ("a value with a key that is a number", with_value(b"\xa1\x01\x01")),
        ("a value with a byte string", with_value(b"\x41\x00")),
        ("a value with invalid UTF-8", with_value(b"\x61\xff")),
        ("a value with a float in a longer form", with_value(b"\xfa\x3f\xc0\x00\x00")),
        ("a value that is NaN", with_value(b"\xf9\x7e\x00")),
        ("two values", with_value(b"\x01\x01")),
        ("a value nested 65 deep", with_value(&[[0x81; 64].as_slice(), &[0x80]].concat())),
    ] {
        suite.frame(name, frame, "malformed");
    }
    let onward = link(Worker, Tools, plain.grant.as_ref(), keep);
    let revocation = Letter::revocation(Worker, Target::Task(task(Alice)), plain.grant.as_ref());
    let reply = plain.reply(0, None);
    let renewal = plain.renewal(&onward);
    for (name, letter) in [
        ("a reply with a chain", reply.with(|it| it.grant = plain.grant.clone())),
        ("a reply with a key", reply.with(|it| it.key = Some("step-1"))),
        ("a cancel with a chain", plain.cancel().with(|it| it.grant = plain.grant.clone())),
        ("a cancel with a payload", plain.cancel().carrying("1")),
        ("a renewal with no grants", renewal.with(|it| it.delegated.clear())),
        ("a renewal with an approval", renewal.with(|it| it.approvals = vec![onward.clone()])),
        ("a revocation under another capability", revocation.calling("pay.send")),
        ("a revocation under another task", revocation.with(|it| it.task = other_task())),
        ("65 delegated grants", plain.with(|it| it.delegated = vec![onward.clone(); 65])),
    ] {
        suite.letter(name, letter, "malformed");
    }
    let mut padded = plain.unsealed();
    padded.attached.push(onward.chain().clone());
    suite.frame(
        "a grant that is carried but not named",
        Frame::of(&plain.seal([padded])),
        "malformed",
    );
    let mut salted = plain.unsealed();
    salted.slot = Slot::new(plain.payload.view(), &SALT, &[SALT]);
    suite.frame(
        "a second salt with no delegated grant",
        Frame::of(&plain.seal([salted])),
        "malformed",
    );
    let regexes = with_terms(|it| it.rules[0].arguments = conditions(&["a regex a"; 17]));
    suite.frame("17 regexes in a grant", regexes, "malformed");

    let newer = good.set(&[ROUTE, 0], 2);
    suite.frame(
        "version 2, with other fields",
        push(&newer, &[], Value::Null),
        "unsupported_version",
    );
    let newer = good.edited(&[GRANTS, 0, 2, 0, 2], |body| body.as_bytes_mut().unwrap()[1] = 2);
    suite.frame("a grant of version 2", newer, "unsupported_version");
    suite.publish("malformed");
}

/// Signs as RFC 8032 does, but with any public key and nonce.
fn sign_as(key: Identity, secret: Scalar, nonce: u8, message: &[u8]) -> Signature {
    let point = EdwardsPoint::mul_base(&nonce.into()).compress().0;
    let hash = Sha512::digest([&point[..], &key.0, message].concat());
    let scalar = Scalar::from(nonce) + Scalar::from_bytes_mod_order_wide(&hash.into()) * secret;
    [point, scalar.to_bytes()].concat().try_into().unwrap()
}

/// A request from `key`, with the first signature from `nonces` that a lax check accepts.
fn from_key(key: [u8; 32], secret: Scalar, mut nonces: std::ops::Range<u8>) -> Frame {
    let frame = Letter::plain().frame().set(&[ROUTE, 1], &key[..]);
    let message = frame.message();
    let lax = VerifyingKey::from_bytes(&key).unwrap();
    let accepted = nonces.find_map(|nonce| {
        let signature = sign_as(Identity(key), secret, nonce, &message);
        lax.verify(&message, &signature.into()).is_ok().then_some(signature)
    });
    frame.signed(&accepted.unwrap())
}

#[test]
fn seals_and_keys() {
    let mut suite = Suite::version_1();
    let plain = Letter::plain();
    let good = plain.frame();
    let burst = plain.burst();
    let size = burst.seal().size;
    let root = burst.seal().root;
    let seal_of_grant = *plain.grant.as_ref().unwrap().chain().seal();
    let grant_sealed = |who: crate::node::Who, statements| {
        let signature = who.sign(&seal_message(statements, 1, seal_of_grant.root));
        good.set(&[GRANTS, 1, 0], &signature[..])
    };
    let resealed = grant_sealed(Planner, Statements::Grants).signed(&Worker.sign(&good.message()));
    assert_eq!(resealed.burst, good.burst);

    // Adding the group's order to S gives another encoding of the same scalar.
    let mut malleated = burst.seal().signature;
    let mut carry = 1;
    for (byte, order) in malleated[32..].iter_mut().zip((-Scalar::ONE).to_bytes()) {
        carry += u16::from(*byte) + u16::from(order);
        *byte = carry as u8;
        carry >>= 8;
    }
    let secret = Scalar::from(7_u8);
    let sound = EdwardsPoint::mul_base(&secret);
    // Its signature holds, which shows that the others below fail for their own fault alone.
    suite.frame(
        "a sound key, carried by another",
        from_key(sound.compress().0, secret, 1..2),
        "replay",
    );
    let mut above_the_prime = [0xff; 32];
    (above_the_prime[0], above_the_prime[31]) = (0xee, 0x7f);
    let weak = |point: EdwardsPoint| from_key(point.compress().0, Scalar::ZERO, 1..255);
    let neutral = EIGHT_TORSION[0].compress().0;
    let weak_issuer = {
        let grant = link(Alice, Worker, None, |terms| terms.issuer = Identity(neutral));
        let message = seal_message(Statements::Grants, 1, grant.digest());
        let signature = sign_as(Identity(neutral), Scalar::ZERO, 1, &message);
        Letter::request(&grant).frame().set(&[GRANTS, 0, 0], &signature[..])
    };

    for (name, frame) in [
        ("signed by another", good.signed(&Mallory.sign(&good.message()))),
        ("a changed deadline", good.set(&[ENVELOPES, 0, 1, 1], at(MINUTE).0)),
        ("a changed number", good.set(&[FIRST_SEQUENCE], 1)),
        ("a changed payload", good.with(|it| *it.payloads.last_mut().unwrap() += 1)),
        ("a changed salt", good.with(|it| it.payloads[6] += 1)),
        (
            "envelopes sealed as grants",
            good.signed(&Worker.sign(&seal_message(Statements::Grants, size, root))),
        ),
        (
            "a seal over another size",
            good.signed(&Worker.sign(&seal_message(Statements::Envelopes, 2, root))),
        ),
        ("a signature over the bare root", good.signed(&Worker.sign(&root.0))),
        (
            "a signature over the bare header",
            good.signed(&Worker.sign(&burst.message(0).unwrap().header())),
        ),
        ("a grant sealed as envelopes", grant_sealed(Planner, Statements::Envelopes)),
        ("a grant sealed by its holder", grant_sealed(Worker, Statements::Grants)),
        (
            "a grant signed over its bare body",
            good.set(
                &[GRANTS, 1, 0],
                &Planner.sign(&plain.grant.as_ref().unwrap().terms().encode())[..],
            ),
        ),
        ("an S that is not reduced", good.signed(&malleated)),
        ("an R of small order", from_key(sound.compress().0, secret, 0..1)),
        ("the neutral point as the key", weak(EIGHT_TORSION[0])),
        ("a key of order 8", weak(EIGHT_TORSION[1])),
        ("a key whose y is not reduced", from_key(above_the_prime, Scalar::ZERO, 1..2)),
        (
            "a key outside the prime-order subgroup",
            from_key((sound + EIGHT_TORSION[4]).compress().0, secret, 1..255),
        ),
        ("a key that is no point", good.set(&[ROUTE, 1], &[2; 32][..])),
        ("the neutral point as a grant's issuer", weak_issuer),
    ] {
        suite.frame(name, frame, "bad_signature");
    }
    suite.case("one changed payload refuses the whole burst, and moves no lane", |case| {
        let letters = [plain.clone(), plain.clone()];
        let changed =
            Frame::of(&together(&letters)).with(|it| *it.payloads.last_mut().unwrap() += 1);
        case.receive(Worker, &changed, &["bad_signature"; 2]);
        case.post_all(&letters, &["admitted"; 2]);
    });
    suite.case("an envelope for another node moves no lane", |case| {
        case.post(&plain.with(|it| it.receiver = Bob), "wrong_receiver");
        case.post(&plain, "admitted");
    });
    suite.publish("seals");
}
