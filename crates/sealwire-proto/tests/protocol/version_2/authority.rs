//! Exact payloads, approvers in a chain, restored logs, and notices.

use sealwire_proto::grant::{Grant, Terms};
use sealwire_proto::revocation::{Notice, Target};

use super::counts::needing;
use crate::forge::*;
use crate::node::Who::*;
use crate::vectors::Suite;

#[test]
fn rules() {
    let mut suite = Suite::version_2();
    let exactly = |text| {
        let commitment = Letter::plain().carrying(text).commitment();
        Letter::request(&chain(keep, at_tools(move |it| it.payload = Some(commitment))))
    };
    let other = "constraint_failed @1 payload";
    suite.case("an exact payload is matched by each equal value", |case| {
        let letters = ["[1,0]", "[1.0,-0.0]", "[1.5,0]"].map(|it| exactly("[1,0]").carrying(it));
        case.post_all(&letters, &["admitted", "admitted", other]);
        case.post(&letters[1].numbered(3).with(|it| it.salt = [1; 16]), other);
    });
    suite.case("one that is not in normal form is matched only by itself", |case| {
        let letters = ["1.0", "1"].map(|it| exactly("1.0").carrying(it));
        case.post_all(&letters, &["admitted", other]);
    });

    let approved = |grant: &Grant, approver| {
        let letter = Letter::request(grant);
        letter.approved(&[&approval(approver, &letter, keep)])
    };
    let watched = link(Alice, Planner, None, |terms| {
        needing(1, &[Planner, Bob])(terms);
        terms.depth = 3;
    });
    let second_key = link(Planner, Mallory, Some(&watched), keep);
    let handed_on = "broken_chain @1 approvers";
    suite.letter("an approver hands the chain on", approved(&second_key, Planner), handed_on);
    suite.letter("another's approval does not mend that", approved(&second_key, Bob), handed_on);
    let own = link(Planner, Planner, Some(&watched), keep);
    suite.letter("an approver narrows its own chain", approved(&own, Bob), "admitted");
    let below = link(Bob, Worker, Some(&link(Planner, Bob, Some(&own), keep)), keep);
    let expected = "broken_chain @2 approvers";
    suite.letter("the first link that hands it on is named", approved(&below, Bob), expected);
    let above = chain(keep, needing(1, &[Alice, Planner]));
    suite.letter("approvers above the rule", approved(&above, Planner), "admitted");
    let asked = link(Alice, Alice, None, needing(1, &[Alice]));
    let asked = link(Alice, Worker, Some(&asked), keep);
    suite.letter("an approver who asked for approval itself", approved(&asked, Alice), "admitted");
    suite.case_from_version_1("a chain that was handed on ends with the old rules", |case| {
        case.post(&approved(&second_key, Planner), "admitted");
        case.upgrade();
        case.post(&approved(&second_key, Bob).numbered(1), handed_on);
    });
    suite.publish("rules");
}

#[test]
fn restored() {
    let mut suite = Suite::version_2();
    let issued = |second| move |terms: &mut Terms| terms.issued = at(second);
    let under = |first, second| Letter::request(&chain(issued(first), issued(second)));
    suite.case("a restored log refuses each link from before", |case| {
        case.wait_until(at(10));
        case.restore(false);
        let expected = ["log_reset @0 restored", "log_reset @1 restored", "admitted"];
        case.post_all(&[under(9, 10), under(10, 0), under(10, 10)], &expected);
        let lapsed = chain(|it| it.expires = at(5), keep);
        case.post(&Letter::request(&lapsed).numbered(3), "expired @0");
    });
    suite.case("and each approval", |case| {
        case.restore(false);
        let guarded = link(Alice, Worker, None, |terms| {
            needing(1, &[Bob])(terms);
            terms.issued = at(0);
        });
        let letter = Letter::request(&guarded);
        let old = letter.approved(&[&approval(Bob, &letter, keep)]);
        let new = letter.approved(&[&approval(Bob, &letter, issued(30))]);
        case.post_all(&[old, new], &["log_reset @0 approvals", "admitted"]);
    });
    suite.case("grants that are kept still have no counts", |case| {
        case.restore(true);
        let letters = [Letter::plain(), Letter::request(&chain(keep, uses(9)))];
        case.post_all(&letters, &["admitted", "log_reset @1"]);
    });
    suite.case("the last restore decides", |case| {
        case.restore(false);
        case.post(&Letter::plain(), "log_reset @0 restored");
        case.restore(true);
        case.post(&Letter::plain().numbered(1), "admitted");
    });
    suite.case("keeping grants takes back only the last restore", |case| {
        case.wait_until(at(10));
        case.restore(false);
        case.wait_until(at(20));
        case.restore(false);
        case.restore(true);
        case.restore(true);
        case.post_all(&[under(9, 10), under(10, 10)], &["log_reset @0 restored", "admitted"]);
    });
    suite.case("a grant from before is still standing for a revocation", |case| {
        case.restore(false);
        let grant = chain(keep, keep);
        case.post(
            &Letter::revocation(Planner, Target::Grant(grant.digest()), Some(&grant)),
            "admitted",
        );
    });
    suite.publish("restored");
}

#[test]
fn notices() {
    let mut suite = Suite::version_2();
    let planners = link(Alice, Planner, None, keep);
    let workers = link(Planner, Worker, Some(&planners), keep);
    let request = Letter::request(&workers);
    let the_task = Target::Task(task(Alice));
    let the_grant = Target::Grant(workers.digest());
    for (name, letter, verdict, then) in [
        (
            "a root's own notice",
            Letter::notice(Alice, Alice, the_task, None),
            "admitted",
            "revoked @0",
        ),
        (
            "a stranger passes it on",
            Letter::notice(Bob, Alice, the_task, None),
            "admitted",
            "revoked @0",
        ),
        (
            "a notice of an identity is in its sender's scope",
            Letter::notice(Bob, Alice, Target::Identity(Worker.id()), None),
            "admitted",
            "revoked @1",
        ),
        (
            "a planner's notice, with the planner's standing",
            Letter::notice(Bob, Planner, the_grant, Some(&planners)),
            "admitted",
            "revoked @1",
        ),
        (
            "a root lends no standing to a notice that it brings",
            Letter::notice(Alice, Mallory, the_task, None),
            "untrusted_root",
            "admitted",
        ),
        (
            "nor does a holder",
            Letter::notice(Planner, Mallory, the_grant, Some(&workers)),
            "wrong_holder",
            "admitted",
        ),
        (
            "a notice reaches only as far as its signer",
            Letter::notice(Alice, Worker, the_task, Some(&workers)),
            "admitted",
            "admitted",
        ),
    ] {
        suite.case(name, |case| {
            case.post(&letter, verdict);
            case.post(&request, then);
        });
    }
    let alices = Letter::notice(Mallory, Alice, the_task, None);
    let by_mallory = Notice { signer: Alice.id(), ..Notice::sign(Mallory.key(), &the_task, false) };
    let of_another = Notice::sign(Alice.key(), &Target::Task(other_task()), false);
    for (name, notice) in
        [("a forged notice", by_mallory), ("a notice of another target", of_another)]
    {
        suite.case(name, |case| {
            case.post(&alices.with(|it| it.notice = Some(notice)), "bad_signature");
            case.post(&request, "admitted");
        });
    }
    suite.case("anyone may bring a notice again, but not another's envelope", |case| {
        case.receive(Bob, &alices.frame(), &["replay"]);
        case.post(&request, "admitted");
        case.post(&alices, "admitted");
        case.post(&alices, "retry");
        case.post(&alices.with(|it| it.sender = Bob), "admitted");
        let asking = Notice::sign(Alice.key(), &the_task, true);
        case.post(&alices.numbered(1).with(|it| it.notice = Some(asking)), "admitted");
        case.post(&request.numbered(1), "revoked @0");
    });
    suite.case("it is the signer that must not be revoked", |case| {
        case.revoke(Target::Identity(Mallory.id()));
        case.post(&alices, "admitted");
        case.post(&Letter::notice(Alice, Mallory, the_task, None), "revoked");
    });

    let bobs_task = Target::Task(task(Bob));
    let in_bobs_task = |terms: &mut Terms| terms.task = Some(task(Bob));
    let carols = link(Bob, Carol, None, in_bobs_task);
    let held = link(Carol, Tools, Some(&carols), in_bobs_task);
    let usurped = link(Mallory, Tools, Some(&carols), in_bobs_task);
    for (name, signer, standing, expected) in [
        ("a holder listens to a root that it does not trust", Bob, &held, "admitted"),
        ("and to its own issuer", Carol, &held, "admitted"),
        ("but not to anyone else", Mallory, &held, "untrusted_root @0"),
        ("nor on a chain that another holds", Bob, &carols, "untrusted_root @0"),
        ("nor on a broken one", Mallory, &usurped, "untrusted_root @0"),
    ] {
        suite.letter(name, Letter::notice(Carol, signer, bobs_task, Some(standing)), expected);
    }
    suite.case_from_version_1("a holder listens only under the new rules", |case| {
        let letter = Letter::revocation(Bob, bobs_task, Some(&held));
        case.post(&letter, "untrusted_root @0");
        case.upgrade();
        case.post(&letter.numbered(1), "admitted");
    });
    suite.case_from_version_1("a revocation from before the rules stays", |case| {
        case.post(&Letter::revocation(Alice, the_task, None), "admitted");
        case.upgrade();
        case.post(&request, "revoked @0");
    });
    suite.publish("notices");
}
