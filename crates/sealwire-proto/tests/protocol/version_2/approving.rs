//! Thresholds for approval, asks to approvers, and bytes within a value.

use sealwire_proto::Payload;
use sealwire_proto::admission::ask_key_prefix;
use sealwire_proto::constraint::Arguments;
use sealwire_proto::grant::Terms;

use crate::forge::*;
use crate::node::Who::*;
use crate::vectors::Suite;

fn above_fifty(terms: &mut Terms) {
    terms.rules[0].approvers = approvers(1, &[Bob]);
    let waiver = conditions(&["amount <= 50"]);
    terms.rules[0].waiver = waiver.map(|waiver| Arguments { open: true, ..waiver });
}

#[test]
fn only_what_is_plainly_under_the_threshold_needs_no_approval() {
    let mut suite = Suite::version_2();
    let pay = Letter::request(&link(Alice, Worker, None, above_fifty));
    suite.letter("at the threshold", pay.carrying(r#"{"amount":50,"to":"x"}"#), "admitted");
    for (name, arguments) in [
        ("over it", r#"{"amount":50.5}"#),
        ("as text", r#"{"amount":"5"}"#),
        ("left out", "null"),
        ("beside a look-alike", r#"{"amount":5,"Amount":500}"#),
    ] {
        suite.letter(name, pay.carrying(arguments), "approval_required @0");
    }
    let large = pay.carrying(r#"{"amount":51}"#);
    let approved = large.with(|it| it.approvals = vec![approval(Bob, &large, keep)]);
    suite.letter("over it, and approved", approved, "admitted");
    suite.publish("thresholds");
}

#[test]
fn an_ask_needs_no_rule_or_handler_and_has_only_its_senders_keys() {
    let mut suite = Suite::version_2();
    let ask = Letter::request(&link(Alice, Worker, None, keep)).calling("sealwire.approve");
    let keyed = |key: String| ask.with(|it| it.key = Some(key.leak()));
    let own = keyed(ask_key_prefix(&Worker.id()) + "1");
    suite.case("it is asked once", |case| {
        case.post(&own, "admitted");
        case.post(&own.numbered(1), "retry");
    });
    suite.letter("with a step's key", keyed("step-1".into()), "conflict key");
    suite.letter("with another's key", keyed(ask_key_prefix(&Bob.id()) + "1"), "conflict key");
    let stranger = Letter::request(&link(Mallory, Worker, None, keep)).calling("sealwire.approve");
    suite.letter("under no trusted root", stranger, "untrusted_root @0");
    suite.publish("asks");
}

#[test]
fn bytes_have_a_length_and_meet_no_other_condition() {
    let mut suite = Suite::version_2();
    let value = ciborium::Value::Map(vec![("data".into(), b"abc"[..].into())]);
    for (condition, verdict) in [
        ("data length <= 3", "admitted"),
        ("data length <= 2", "constraint_failed @0 data"),
        ("data = abc", "constraint_failed @0 data"),
    ] {
        let grant =
            link(Alice, Worker, None, |it| it.rules[0].arguments = conditions(&[condition]));
        let letter =
            Letter::request(&grant).with(|it| it.payload = Payload::value(&value).unwrap());
        suite.letter(condition, letter, verdict);
    }
    suite.publish("bytes");
}
