//! The kinds that rest on something earlier: replies, cancels, renewals and revocations.

use sealwire_proto::Outcome;
use sealwire_proto::grant::Grant;
use sealwire_proto::revocation::Target;

use crate::forge::*;
use crate::node::START;
use crate::node::Who::*;
use crate::vectors::Suite;

#[test]
fn replies_cancels_and_renewals() {
    let mut suite = Suite::version_1();
    let call = Letter::request(&link(Alice, Tools, None, keep)).with(|it| it.receiver = Worker);
    let (part, last) =
        (|part| call.reply(part, None), |part| call.reply(part, Some(Outcome::Done.into())));
    suite.letter("a reply to nothing", last(0), "unknown_request");
    suite.case("a reply outlives its request's grant and deadline, and ends the call", |case| {
        case.send(&call);
        case.wait_until(at(DAY));
        case.post(&last(0).carrying("1"), "admitted");
        case.post(&last(0).carrying("1"), "retry");
        case.post(&last(1), "unknown_request");
    });
    suite.case("a reply from another than the receiver, or about something else", |case| {
        case.send(&call);
        case.post(&last(0).with(|it| it.sender = Mallory), "unknown_request");
        let letters =
            [last(0).with(|it| it.task = other_task()), last(0).calling("notes.list"), last(0)];
        case.post_all(&letters, &["wrong_task task", "wrong_task task", "admitted"]);
    });
    suite.case("parts come in order, and none after the last", |case| {
        case.send(&call);
        case.post_all(
            &[part(0), part(0), part(2)],
            &["admitted", "conflict part", "conflict part"],
        );
        let letters = [part(1).numbered(3), last(2), part(3)];
        case.post_all(&letters, &["admitted", "admitted", "conflict part"]);
    });

    let request = Letter::plain();
    let onward = link(Worker, Tools, request.grant.as_ref(), keep);
    suite.letter("a cancel of nothing", request.cancel(), "unknown_request");
    suite.case("a cancel and a renewal", |case| {
        case.post(&request, "admitted");
        case.post_all(&[request.renewal(&onward), request.cancel()], &["admitted"; 2]);
    });
    suite.case("only its sender cancels a request, by its digest and in its task", |case| {
        case.post(&request, "admitted");
        case.post(&request.cancel().with(|it| it.sender = Planner), "unknown_request");
        let letters =
            [request.carrying("1").cancel(), request.cancel().with(|it| it.task = other_task())];
        case.post_all(&letters, &["unknown_request", "wrong_task task"]);
    });
    suite.case("a refused request cannot be cancelled", |case| {
        case.post(&request.calling("work.export"), "not_granted @0");
        case.post(&request.calling("work.export").cancel(), "unknown_request");
    });
    suite.case("renewed grants are checked like delegated ones", |case| {
        case.post(&request, "admitted");
        case.post(&request.renewal(&link(Alice, Tools, None, keep)), "wrong_holder grants");
    });
    suite.publish("followers");
}

#[test]
fn revocations() {
    let mut suite = Suite::version_1();
    let planners = link(Alice, Planner, None, keep);
    let to = |holder| link(Planner, holder, Some(&planners), keep);
    let workers = to(Worker);
    let bobs = to(Bob);
    let grant = |grant: &Grant| Target::Grant(grant.digest());
    let identity = |who: crate::node::Who| Target::Identity(who.id());
    let the_task = Target::Task(task(Alice));
    for (name, signer, standing, target, expected) in [
        ("a root revokes its own grant", Alice, None, grant(&planners), "revoked @0"),
        ("a root revokes a grant further down", Alice, None, grant(&workers), "revoked @1"),
        ("an originator revokes its task", Alice, None, the_task, "revoked @0"),
        ("a root revokes another task", Alice, None, Target::Task(other_task()), "admitted"),
        ("a root revokes a planner", Alice, None, identity(Planner), "revoked @0"),
        ("a planner revokes its own grant", Planner, Some(&workers), grant(&workers), "revoked @1"),
        ("a planner revokes its worker", Planner, Some(&planners), identity(Worker), "revoked @1"),
        (
            "a planner revokes all that it issued",
            Planner,
            Some(&planners),
            identity(Planner),
            "revoked @1",
        ),
        (
            "a planner cannot revoke its parent",
            Planner,
            Some(&planners),
            grant(&planners),
            "admitted",
        ),
        ("a planner cannot revoke the task", Planner, Some(&planners), the_task, "admitted"),
        ("a worker cannot revoke upward", Bob, Some(&bobs), identity(Planner), "admitted"),
        ("a worker cannot revoke a sibling's grant", Bob, Some(&bobs), grant(&workers), "admitted"),
        ("a worker cannot revoke a sibling", Bob, Some(&bobs), identity(Worker), "admitted"),
    ] {
        suite.case(name, |case| {
            case.post(&Letter::revocation(signer, target, standing), "admitted");
            case.post(&Letter::request(&workers), expected);
        });
    }
    suite.case("a node's own revocation binds all, and survives a recovery", |case| {
        case.post(&Letter::request(&workers), "admitted");
        case.revoke(identity(Alice));
        case.recover();
        case.post(&Letter::request(&workers).numbered(1), "revoked @0");
    });
    suite.case("a revoked delegated grant", |case| {
        let onward = link(Worker, Tools, Some(&workers), keep);
        case.post(&Letter::revocation(Worker, grant(&onward), Some(&onward)), "admitted");
        case.post(
            &Letter::request(&workers).with(|it| it.delegated = vec![onward]),
            "revoked @2 grants",
        );
    });
    suite.case("a refused revocation has no effect", |case| {
        case.post(&Letter::revocation(Planner, grant(&workers), None), "untrusted_root");
        case.post(&Letter::request(&workers), "admitted");
    });
    let by_mallory = |standing: &Grant| Letter::revocation(Mallory, the_task, Some(standing));
    let homemade = link(Mallory, Mallory, None, |it| it.task = None);
    suite.letter("standing from an unknown root", by_mallory(&homemade), "untrusted_root @0");
    suite.letter("standing from others' chain", by_mallory(&workers), "wrong_holder");
    let usurped = link(Mallory, Mallory, Some(&workers), keep);
    suite.letter("standing from a broken chain", by_mallory(&usurped), "broken_chain @2 issuer");
    let lapsed = link(Alice, Mallory, None, |it| it.expires = START);
    suite.letter("standing does not expire", by_mallory(&lapsed), "admitted");
    suite.case("a revoked party has no standing", |case| {
        case.post(&Letter::revocation(Alice, grant(&planners), None), "admitted");
        case.post(&Letter::revocation(Worker, the_task, Some(&workers)), "revoked @0");
        case.revoke(identity(Alice));
        case.post(&Letter::revocation(Alice, the_task, None).numbered(1), "revoked");
    });
    suite.publish("revocations");
}
