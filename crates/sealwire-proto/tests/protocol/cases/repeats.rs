//! Steps 4 and 8: numbers and idempotency keys that were seen before.

use sealwire_proto::envelope::Kind;
use sealwire_proto::{Ending, Outcome};

use crate::forge::*;
use crate::node::Who::*;
use crate::vectors::Suite;

#[test]
fn lanes() {
    let mut suite = Suite::version_1();
    let plain = Letter::plain();
    let other = plain.carrying("1");
    let refused = plain.calling("work.export");
    suite.case("the same burst again", |case| {
        case.post(&plain, "admitted");
        case.post(&plain, "retry");
        case.wait_until(at(DAY));
        case.post(&plain, "retry");
    });
    suite.case("a refusal moves the lane, and is final", |case| {
        let early = Letter::request(&chain(keep, |it| it.not_before = at(MINUTE)));
        case.post(&early, "not_yet_valid @1");
        case.wait_until(at(MINUTE));
        case.post(&early, "retry (not_yet_valid) @1");
        case.post(&plain, "conflict sequence");
        case.post(&early.numbered(1), "admitted");
    });
    suite.case("captured bytes, before and after their signer brings them", |case| {
        case.receive(Mallory, &plain.frame(), &["replay"]);
        case.post(&plain, "admitted");
        case.receive(Planner, &plain.frame(), &["replay"]);
    });
    suite.case("another envelope under a used number", |case| {
        case.post(&plain, "admitted");
        case.post(&other, "conflict sequence");
        case.post(&plain.with(|it| it.salt = [1; 16]), "conflict sequence");
        case.post(&plain, "retry");
    });
    suite.case("a gap is legal, and cannot be filled", |case| {
        case.post(&plain.numbered(3), "admitted");
        case.post(&plain.numbered(10_000), "admitted");
        case.post(&plain.numbered(2), "conflict sequence");
        case.post(&plain.numbered(9999), "conflict sequence");
        case.post(&plain.numbered(3), "retry");
    });
    suite.case("envelopes sealed again in another burst", |case| {
        case.post_all(&[plain.numbered(4094), refused.clone()], &["admitted", "not_granted @0"]);
        case.post(&other.numbered(4096), "admitted");
        let again = [refused.numbered(4095), other.clone(), plain.clone()];
        case.post_all(&again, &["retry (not_granted) @0", "retry", "admitted"]);
        let changed = [other.numbered(4096), other.clone(), other.clone()];
        case.post_all(&changed, &["retry", "conflict sequence", "admitted"]);
        case.receive(Mallory, &plain.numbered(4097).frame(), &["replay"]);
        case.post(&plain.numbered(4097), "retry");
    });
    suite.case("each sender, run and stream has its own numbers", |case| {
        case.post(&plain, "admitted");
        case.post(&plain.with(|it| it.run = 2), "admitted");
        case.post(&Letter::request(&link(Alice, Planner, None, keep)), "admitted");
        case.post(&plain.cancel(), "admitted");
    });
    suite.case("a recovered log remembers its lanes", |case| {
        case.post(&plain, "admitted");
        case.recover();
        case.post(&plain, "retry");
    });
    suite.publish("lanes");
}

#[test]
fn keys() {
    let mut suite = Suite::version_1();
    let keyed = |letter: Letter| {
        letter.with(|it| (it.key, it.kind) = (Some("step-1"), Kind::Request { wants_reply: false }))
    };
    let first = keyed(Letter::plain());
    let again = first.with(|it| (it.sequence, it.salt) = (1, [1; 16]));
    suite.case("the same step again, with another salt and in another run", |case| {
        case.post(&first, "admitted");
        case.post(&again, "retry");
        case.post(&again, "retry");
        case.post(&first.with(|it| it.run = 2), "retry");
    });
    suite.case("the same key for another step", |case| {
        case.post(&first, "admitted");
        case.post(&again.carrying("1"), "conflict key");
        case.post(&again.carrying("1"), "retry (conflict) key");
        case.post(&first.numbered(2).calling("notes.list"), "conflict key");
    });
    suite.case("one key thrice in one burst", |case| {
        let letters = [first.clone(), again.clone(), again.carrying("1")];
        case.post_all(&letters, &["admitted", "retry", "conflict key"]);
    });
    suite.case("a key belongs to one sender and one task", |case| {
        case.post(&first, "admitted");
        case.post(&keyed(Letter::request(&link(Alice, Planner, None, keep))), "admitted");
        let grant = link(Alice, Worker, None, |it| it.task = Some(other_task()));
        case.post(&again.with(|it| (it.grant, it.task) = (Some(grant), other_task())), "admitted");
    });
    suite.case("a refusal binds no key", |case| {
        case.post(&first.calling("work.export"), "not_granted @0");
        case.post(&again, "admitted");
    });
    suite.case("a repeated step is not charged, but needs its authority", |case| {
        let once = keyed(Letter::request(&chain(keep, at_tools(|it| it.uses = Some(1)))));
        case.post(&once, "admitted");
        case.post(&once.numbered(1), "retry");
        case.wait_until(at(HOUR));
        case.post(&once.numbered(2), "expired @0");
    });
    suite.case("only a failure that is safe to retry frees a key", |case| {
        let position = case.post(&first, "admitted");
        case.finish(position, Ending::failed(true));
        let position = case.post(&again.carrying("1"), "admitted");
        case.finish(position, Outcome::Failed.into());
        case.post(&first.numbered(2).carrying("1"), "retry");
    });
    suite.case("a key whose payload was erased never runs again", |case| {
        let position = case.post(&first, "admitted");
        case.finish(position, Outcome::Done.into());
        case.erase(position);
        case.post(&again, "erased key");
        case.post(&first, "retry");
    });
    suite.publish("keys");
}
