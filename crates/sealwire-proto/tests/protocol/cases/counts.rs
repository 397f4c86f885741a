//! Step 9: approvals, uses and budgets.

use sealwire_proto::grant::{Rule, Terms};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::revocation::Target;

use crate::forge::*;
use crate::node::START;
use crate::node::Who::{self, *};
use crate::vectors::Suite;

#[test]
fn uses_and_budgets() {
    let mut suite = Suite::version_1();
    let limit = |limit| at_tools(move |it| it.budget = budget("amount", limit));
    suite.case("uses are charged within a burst and across bursts", |case| {
        let letter = Letter::request(&chain(keep, uses(3)));
        case.post_all(&vec![letter.clone(); 2], &["admitted"; 2]);
        case.post_all(&vec![letter.numbered(2); 2], &["admitted", "exhausted @1 uses"]);
        case.post(&letter.with(|it| it.run = 2), "exhausted @1 uses");
    });
    suite.case("children share their parent's uses, and a refusal costs nothing", |case| {
        let parent = link(Alice, Planner, None, uses(2));
        let child = |holder| Letter::request(&link(Planner, holder, Some(&parent), uses(1)));
        case.post_all(&vec![child(Worker); 2], &["admitted", "exhausted @1 uses"]);
        case.post(&child(Bob), "admitted");
        case.post(&child(Carol), "exhausted @0 uses");
    });
    suite.case("each rule has its own count, and a star is no way round it", |case| {
        let once = |pattern| Rule { uses: Some(1), audience: Some(Tools.id()), ..rule(pattern) };
        let rules = vec![rule("*"), once("notes.add"), once("notes.list")];
        let add = Letter::request(&chain(keep, |it| it.rules = rules));
        let letters = [add.clone(), add.calling("notes.list"), add.calling("notes.drop"), add];
        case.post_all(&letters, &["admitted", "admitted", "admitted", "exhausted @1 uses"]);
    });
    suite.case("a request with no handler costs nothing", |case| {
        let once = Rule { uses: Some(1), audience: Some(Tools.id()), ..rule("*") };
        let letter = Letter::request(&link(Alice, Worker, None, |it| it.rules = vec![once]));
        case.post_all(&[letter.calling("work.export"), letter], &["no_handler", "admitted"]);
    });
    suite.case("a budget can be spent to the last unit", |case| {
        let letter = Letter::request(&chain(limit(10), keep));
        case.post_all(&amounts(&letter, &["6", "5"]), &["admitted", "exhausted @0 amount"]);
        let expected = ["admitted", "exhausted @0 amount", "admitted"];
        case.post_all(&amounts(&letter.numbered(2), &["4", "1", "0"]), &expected);
    });
    suite.case("an amount is an unsigned integer", |case| {
        let letter = Letter::request(&chain(keep, limit(10)));
        let mut letters = amounts(&letter, &["-1", "0.5", "1.0", r#""1""#, "null"]);
        letters.push(letter.carrying("{}"));
        case.post_all(&letters, &["constraint_failed @1 amount"; 6]);
    });
    suite.case("a sum does not wrap round", |case| {
        let letter = Letter::request(&chain(keep, limit(u64::MAX)));
        let letters = amounts(&letter, &["2", &u64::MAX.to_string()]);
        case.post_all(&letters, &["admitted", "exhausted @1 amount"]);
    });
    suite.case("a recovered log refuses counts that it may have lost", |case| {
        let issued =
            |time| Letter::request(&chain(keep, |it| (it.issued, ()) = (time, uses(9)(it))));
        case.recover();
        let letters = [issued(START), issued(at(29)), issued(at(30)), Letter::plain()];
        case.post_all(&letters, &["log_reset @1", "log_reset @1", "admitted", "admitted"]);
    });
    suite.publish("counts");
}

#[test]
fn approvals() {
    let mut suite = Suite::version_1();
    let needing =
        |needed, among: &'static [Who]| at_tools(move |it| it.approvers = approvers(needed, among));
    let one = Letter::request(&chain(needing(1, &[Bob, Carol, Worker]), keep));
    let two = Letter::request(&chain(keep, needing(2, &[Bob, Carol])));
    let with = Letter::approved;
    let bobs = approval(Bob, &one, keep);
    let carols = approval(Carol, &one, keep);
    suite.case("an approved call goes through once", |case| {
        case.post(&one, "approval_required @0");
        case.post(&with(&one, &[&bobs]).numbered(1), "admitted");
        case.post(&with(&one, &[&bobs]).numbered(2), "exhausted @0 approvals");
    });
    suite.case("two of two counts distinct approvers", |case| {
        let bobs_second = approval(Bob, &two, |it| it.nonce = [2; 16]);
        let letters = [&bobs, &bobs_second, &carols].map(|second| with(&two, &[&bobs, second]));
        case.post_all(&letters, &["approval_required @1", "approval_required @1", "admitted"]);
    });
    suite.case("a spare approval is spent too", |case| {
        let letters = [with(&one, &[&bobs, &carols]), with(&one, &[&carols])];
        case.post_all(&letters, &["admitted", "exhausted @0 approvals"]);
    });
    suite.case("one approval serves every link that asks for it", |case| {
        let both = Letter::request(&chain(needing(1, &[Bob]), needing(1, &[Bob, Carol])));
        let letters = [with(&both, &[&carols]), with(&both, &[&bobs])];
        case.post_all(&letters, &["approval_required @0", "admitted"]);
    });

    let changed = |change: fn(&mut Terms)| approval(Bob, &one, change);
    let child = link(Bob, Worker, Some(&link(Alice, Bob, None, keep)), |it| {
        *it = Terms { parent: it.parent, ..bobs.terms().clone() };
    });
    for (name, approval) in [
        ("from someone who is no approver", approval(Mallory, &one, keep)),
        ("from the sender", approval(Worker, &one, keep)),
        ("of another payload", approval(Bob, &one.carrying("1"), keep)),
        ("of another capability", approval(Bob, &one.calling("notes.list"), keep)),
        ("for another sender", changed(|it| it.holder = Planner.id())),
        ("for another receiver", changed(|it| it.rules[0].audience = Some(Bob.id()))),
        ("for another task", changed(|it| it.task = Some(other_task()))),
        ("for any task", changed(|it| it.task = None)),
        ("for any payload", changed(|it| it.rules[0].payload = None)),
        ("with constraints", changed(|it| it.rules[0].arguments = conditions(&["amount any"]))),
        ("for two uses", changed(|it| it.rules[0].uses = Some(2))),
        ("that is only a message-scoped grant", changed(|it| it.is_approval = false)),
        ("that has a parent", child),
    ] {
        suite.letter(
            &format!("an approval {name}"),
            with(&one, &[&approval]),
            "approval_required @0",
        );
    }
    let lapsed = changed(|it| it.expires = START);
    suite.letter("an expired approval", with(&one, &[&lapsed]), "expired @0 approvals");
    suite.letter(
        "an expired approval beside a good one",
        with(&one, &[&lapsed, &carols]),
        "admitted",
    );
    suite.case("a revoked approval", |case| {
        case.post(&Letter::revocation(Alice, Target::Identity(Bob.id()), None), "admitted");
        case.post(&with(&one, &[&bobs]), "revoked @0 approvals");
    });
    suite.case("an approval from before a recovery", |case| {
        case.recover();
        case.post(&with(&one, &[&bobs]), "log_reset @0 approvals");
    });

    let roots = approval(Alice, &one, |it| it.depth = 1);
    suite.letter(
        "a root's approval is no grant",
        Letter::request(&roots),
        "broken_chain @0 is_approval",
    );
    let below = link(Worker, Bob, Some(&roots), keep);
    suite.letter("nor is it a parent", Letter::request(&below), "broken_chain @0 is_approval");
    let delegated =
        one.with(|it| it.delegated = vec![approval(Worker, it, |it| it.holder = Tools.id())]);
    suite.letter("nor can it be delegated", delegated, "broken_chain @0 grants");
    suite.publish("approvals");
}
