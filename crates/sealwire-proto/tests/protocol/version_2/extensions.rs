//! Extensions in grants and envelopes: passed over, refused, and malformed.

use bytes::Bytes;
use ciborium::Value;
use sealwire_proto::Outcome;
use sealwire_proto::grant::{Rule, Terms};
use sealwire_proto::revocation::{Notice, Target};

use super::counts::{named_uses, needing};
use crate::forge::field::ENVELOPES;
use crate::forge::*;
use crate::node::Who::*;
use crate::vectors::Suite;

const EXTRAS: [usize; 4] = [ENVELOPES, 0, 1, 4];
const UNSUPPORTED: &str = "unsupported_version extensions";

fn in_terms(number: u64) -> impl FnOnce(&mut Terms) {
    move |terms| terms.unknown = extensions([number])
}

fn in_rule(number: u64) -> impl FnOnce(&mut Terms) {
    move |terms| terms.rules[0].unknown = extensions([number])
}

fn extended(letter: &Letter, number: u64) -> Letter {
    letter.with(|it| it.unknown = extensions([number]))
}

fn under(change: impl FnOnce(&mut Terms)) -> Letter {
    Letter::request(&chain(keep, change))
}

#[test]
fn unknown_extensions() {
    let mut suite = Suite::version_2();
    let plain = Letter::plain();
    let in_link_1 = "unsupported_version @1 extensions";
    let in_other_rule = |terms: &mut Terms| {
        terms.rules.push(Rule { unknown: extensions([3]), ..rule("work.*") });
    };
    let beside_a_name = |terms: &mut Terms| {
        named_uses(1, 0)(terms);
        terms.rules[0].unknown = extensions([0, 2]);
    };
    let most = plain.with(|it| it.unknown = extensions((100..164).step_by(2)));
    let delegating = |number| {
        let onward = link(Worker, Tools, plain.grant.as_ref(), in_terms(number));
        plain.with(|it| it.delegated = vec![onward])
    };
    let standing = link(Alice, Planner, None, in_terms(3));
    let revocation = Letter::revocation(Planner, Target::Identity(Bob.id()), Some(&standing));
    for (name, letter, expected) in [
        ("an even one in terms", under(in_terms(2)), "admitted"),
        ("an odd one in terms", under(in_terms(3)), in_link_1),
        (
            "an odd one in a parent",
            Letter::request(&chain(in_terms(3), keep)),
            "unsupported_version @0 extensions",
        ),
        ("an even one in a rule", under(in_rule(u64::MAX - 1)), "admitted"),
        ("an odd one in a rule", under(in_rule(u64::MAX)), in_link_1),
        ("an odd one in a rule that does not apply", under(in_other_rule), in_link_1),
        ("even ones around a known one", under(beside_a_name), "exhausted @1 uses"),
        ("an even one in a delegated grant", delegating(2), "admitted"),
        ("an odd one in a delegated grant", delegating(3), "unsupported_version @2 grants"),
        ("an odd one in a revocation's standing", revocation, "unsupported_version @0 extensions"),
        ("an even one in extras", extended(&plain, 0), "admitted"),
        ("32 of them", most, "admitted"),
        (
            "an odd one comes before the chain",
            extended(&plain, 3).with(|it| it.grant = None),
            UNSUPPORTED,
        ),
    ] {
        suite.letter(name, letter, expected);
    }
    suite.case("an approval with an odd one is ignored", |case| {
        let letter = under(needing(1, &[Bob]));
        let approvals = [
            approval(Bob, &letter, in_terms(3)),
            approval(Bob, &letter, in_rule(3)),
            approval(Bob, &letter, in_terms(2)),
        ];
        let letters = approvals.map(|approval| letter.approved(&[&approval]));
        case.post_all(&letters, &["approval_required @1", "approval_required @1", "admitted"]);
    });
    suite.case("a refused envelope moves its lane, and holds up nothing", |case| {
        case.post_all(&[extended(&plain, 3), plain.clone()], &[UNSUPPORTED, "admitted"]);
        case.post(&extended(&plain, 3), "retry (unsupported_version) extensions");
        case.post(&plain, "conflict sequence");
    });
    suite.case("every kind may have them", |case| {
        let call = Letter::request(&link(Alice, Tools, None, keep)).with(|it| it.receiver = Worker);
        case.send(&call);
        case.post(&plain, "admitted");
        for letter in [
            call.reply(0, Some(Outcome::Done.into())),
            plain.renewal(&link(Worker, Tools, plain.grant.as_ref(), keep)),
            plain.cancel().numbered(2),
            Letter::notice(Bob, Alice, Target::Task(other_task()), None),
        ] {
            let letters = [extended(&letter, 3), extended(&letter, 2)];
            case.post_all(&letters, &[UNSUPPORTED, "admitted"]);
        }
    });
    let even = extended(&plain, 2).frame();
    let value = [&EXTRAS[..], &[5, 0, 1]].concat();
    suite.frame("an extension is signed", even.set(&value, &[8][..]), "bad_signature");
    let opaque = even.set(&value, &[0xff][..]);
    let opaque = opaque.signed(&Worker.sign(&opaque.message()));
    suite.frame("an unknown one's value is not read", opaque, "admitted");
    suite.publish("extensions");
}

#[test]
fn malformed_extensions() {
    let mut suite = Suite::version_2();
    let plain = Letter::plain();
    let two = plain.with(|it| (it.key, it.unknown) = (Some("step-1"), extensions([2, 4]))).frame();
    let edited =
        |path: &[usize], change: fn(&mut Value)| two.edited(&[&EXTRAS[..], path].concat(), change);
    for (name, frame) in [
        ("an empty list of extensions", edited(&[5], |it| list(it).clear())),
        ("null for the extensions", edited(&[5], |it| *it = Value::Null)),
        ("extensions out of order", edited(&[5], |it| list(it).reverse())),
        ("an item after the extensions", edited(&[], |it| list(it).push(Value::Null))),
        ("an extension with no value", edited(&[5, 0], |it| list(it).truncate(1))),
        ("an extension with a third field", edited(&[5, 0], |it| list(it).push(Value::Null))),
        ("an extension with a negative number", edited(&[5, 0, 0], |it| *it = (-2).into())),
        ("a value that is not in a byte string", edited(&[5, 0, 1], |it| *it = 7.into())),
        (
            "extensions on a record that has none",
            two.edited(&[field::ROUTE], |it| {
                list(it).push(vec![Value::Array(vec![2.into(), vec![7_u8].into()])].into());
            }),
        ),
    ] {
        suite.frame(name, frame, "malformed");
    }
    let with_name = |bytes: usize| {
        under(at_tools(move |it| {
            it.uses = Some(1);
            it.unknown.insert(1, &Bytes::from(vec![1; bytes]));
        }))
    };
    suite.letter("a count name of 16 bytes is the only one", with_name(16), "admitted");
    let target = Target::Task(task(Alice));
    let notice = Some(Notice::sign(Alice.key(), &target, false));
    let revocation = Letter::notice(Worker, Alice, target, None);
    for (name, letter) in [
        ("33 extensions", plain.with(|it| it.unknown = extensions((0..66).step_by(2)))),
        ("a repeated extension in extras", plain.with(|it| it.unknown = extensions([2, 2]))),
        ("a repeated extension in terms", under(|it| it.unknown = extensions([2, 2]))),
        ("a repeated extension in a rule", under(|it| it.rules[0].unknown = extensions([2, 2]))),
        ("a count name of 15 bytes", with_name(15)),
        ("a count name of 17 bytes", with_name(17)),
        ("a count name with no count", under(at_tools(|it| it.count = Some([1; 16])))),
        ("a notice that is a number", extended(&Letter::revocation(Alice, target, None), 1)),
        ("a notice on a request", plain.with(|it| it.notice = notice)),
        ("a notice on a reply", plain.reply(0, None).with(|it| it.notice = notice)),
        ("a notice on a cancel", plain.cancel().with(|it| it.notice = notice)),
        ("a key beside a notice", revocation.with(|it| it.key = Some("step-1"))),
    ] {
        suite.letter(name, letter, "malformed");
    }
    let trailing = revocation.frame().edited(&[&EXTRAS[..], &[5, 0, 1]].concat(), |value| {
        value.as_bytes_mut().unwrap().push(0);
    });
    suite.frame("a byte after a known extension's value", trailing, "malformed");
    suite.publish("malformed");
}
