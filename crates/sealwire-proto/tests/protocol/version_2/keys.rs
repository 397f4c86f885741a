//! Step 8: a key belongs to its task.

use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::Terms;
use sealwire_proto::revocation::Target;
use sealwire_proto::{Outcome, Payload};

use crate::forge::*;
use crate::node::Who::{self, *};
use crate::vectors::Suite;

/// A call with the key `step-1`, under a grant from Alice.
fn step(sender: Who, change: impl FnOnce(&mut Terms)) -> Letter {
    Letter::request(&link(Alice, sender, None, change)).with(|it| it.key = Some("step-1"))
}

fn acting_for(principal: &str) -> impl FnOnce(&mut Terms) {
    move |terms| terms.principal = Some(principal.into())
}

fn without_reply(letter: &Letter) -> Letter {
    letter.with(|it| it.kind = Kind::Request { wants_reply: false })
}

#[test]
fn keys() {
    let mut suite = Suite::version_2();
    let [workers, planners, bobs] = [Worker, Planner, Bob].map(|sender| step(sender, keep));
    suite.case("a second sender repeats a step, and cannot change it", |case| {
        case.post(&workers, "admitted");
        case.post(&planners, "retry");
        case.post(&bobs.carrying("1"), "conflict key");
        case.post(&bobs.numbered(1).calling("notes.list"), "conflict key");
    });
    suite.case("another task has its own keys, also under the same UUID", |case| {
        case.post(&workers, "admitted");
        let other = step(Planner, |it| it.task = Some(other_task()));
        case.post(&other.with(|it| it.task = other_task()), "admitted");
        let standing = link(Alice, Bob, None, |it| it.task = None);
        let own = link(Bob, Bob, Some(&standing), |it| it.task = Some(task(Bob)));
        case.post(&bobs.with(|it| (it.grant, it.task) = (Some(own), task(Bob))), "admitted");
    });
    suite.case("a key is not shared with another principal, or with none", |case| {
        case.post(&step(Worker, acting_for("ada")), "admitted");
        case.post(&step(Worker, acting_for("eve")).numbered(1), "conflict key");
        case.post(&workers.numbered(2), "conflict key");
        case.post(&step(Planner, acting_for("ada")), "retry");
    });
    suite.case("a sender without authority learns nothing of a key", |case| {
        case.post(&workers, "admitted");
        case.post(&workers.with(|it| it.sender = Mallory), "wrong_holder @0");
    });
    suite.case("equal values are one step", |case| {
        case.post(&workers.carrying(r#"{"a":[100,0,-3,1.5]}"#), "admitted");
        let letters = [
            r#"{"a":[1e2,-0.0,-3.0,1.5]}"#,
            r#"{"a":[100.5,0,-3,1.5]}"#,
            r#"{"a":["100",0,-3,1.5]}"#,
            r#"{"a":[100,false,-3,1.5]}"#,
        ];
        let expected = ["retry", "conflict key", "conflict key", "conflict key"];
        case.post_all(&letters.map(|text| planners.carrying(text)), &expected);
    });
    for (first, second, expected) in [
        ("-9223372036854775808", "-9223372036854775808.0", "retry"),
        ("18446744073709549568", "18446744073709549568.0", "retry"),
        ("18446744073709551615", "18446744073709551616.0", "conflict key"),
        ("9007199254740993", "9007199254740992.0", "conflict key"),
    ] {
        suite.case(&format!("{first} and then {second}"), |case| {
            let letters = [first, second].map(|text| workers.carrying(text));
            case.post_all(&letters, &["admitted", expected]);
        });
    }
    suite.case("opaque bytes are compared as they are", |case| {
        let opaque =
            |text| workers.with(|it| it.payload = Payload::bytes(json(text).data().clone()));
        let letters = [opaque("1"), opaque("1"), opaque("1.0"), workers.carrying("1")];
        case.post_all(&letters, &["admitted", "retry", "conflict key", "conflict key"]);
    });
    suite.case("a call cannot repeat a send", |case| {
        case.post(&without_reply(&workers), "admitted");
        case.post(&workers.numbered(1), "conflict key");
        case.post(&without_reply(&planners), "retry");
    });
    suite.case("a send can repeat a call", |case| {
        case.post_all(&[workers.clone(), without_reply(&workers)], &["admitted", "retry"]);
    });
    suite.case("a safe failure frees a key for every sender, and erasure for none", |case| {
        let position = case.post(&workers, "admitted");
        case.fail_safely(position);
        let position = case.post(&planners.carrying("1"), "admitted");
        case.post(&workers.numbered(1), "conflict key");
        case.finish(position, Outcome::Done.into());
        case.erase(position);
        case.post(&bobs.carrying("1"), "erased key");
    });

    suite.case_from_version_1("a key from before the rules binds every sender", |case| {
        case.post(&workers, "admitted");
        case.upgrade();
        case.post(&workers.numbered(1).carrying(r#"{"amount":5.0}"#), "retry");
        case.post(&planners, "retry");
        case.post(&bobs.carrying("1"), "conflict key");
        case.post(&step(Carol, acting_for("eve")), "conflict key");
        case.post(&workers.numbered(2).with(|it| it.key = Some("step-2")), "admitted");
    });
    suite.case_from_version_1(
        "of two earlier keys, the sender's own decides, or the first",
        |case| {
            let mut senders = [Worker, Planner];
            senders.sort_by_key(|who| who.id().0);
            let [lesser, greater] = senders.map(|sender| step(sender, keep));
            case.post(&greater.carrying("2"), "admitted");
            let position = case.post(&lesser.carrying("1"), "admitted");
            case.upgrade();
            case.post(&greater.numbered(1).carrying("2"), "retry");
            case.post_all(&[bobs.carrying("1"), bobs.carrying("2")], &["retry", "conflict key"]);
            case.fail_safely(position);
            case.post(&lesser.numbered(1).carrying("2"), "retry");
        },
    );
    suite.case_from_version_1("an earlier key that was freed is bound anew", |case| {
        let position = case.post(&workers, "admitted");
        case.fail_safely(position);
        case.upgrade();
        case.post(&planners.carrying("1"), "admitted");
        case.post(&workers.numbered(1), "conflict key");
    });
    suite.case_from_version_1("an earlier key outlasts its sender, and a recovery", |case| {
        case.post(&workers, "admitted");
        case.revoke(Target::Identity(Worker.id()));
        case.recover();
        case.upgrade();
        case.upgrade();
        case.post(&planners, "retry");
    });
    suite.publish("keys");
}
