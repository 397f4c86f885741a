//! Steps 5 to 7: chains, time and rules.

use std::time::Duration;

use sealwire_proto::Payload;
use sealwire_proto::grant::{Grant, Rule, Terms};

use crate::forge::*;
use crate::node::START;
use crate::node::Who::*;
use crate::vectors::Suite;

const TICK: Duration = Duration::from_micros(1);

fn under(first: impl FnOnce(&mut Terms), second: impl FnOnce(&mut Terms)) -> Letter {
    Letter::request(&chain(first, second))
}

fn standing(terms: &mut Terms) {
    terms.task = None;
}

fn everything(terms: &mut Terms) {
    terms.rules = vec![rule("*")];
}

#[test]
fn chains() {
    let mut suite = Suite::version_1();
    let plain = Letter::plain();
    let in_own_name = |grant: Grant| Letter::request(&grant).with(|it| it.task = task(it.sender));
    let in_planners = |letter: Letter| letter.with(|it| it.task = task(Planner));
    let vouch = |terms: &mut Terms| terms.principal = Some("ada".into());
    let planners = |terms: &mut Terms| terms.task = Some(task(Planner));

    let own =
        link(Tools, Worker, None, |it| (it.task, it.rules) = (Some(task(Tools)), vec![rule("*")]));
    let own = Letter::request(&own).with(|it| (it.task, it.capability) = (task(Tools), "pay.send"));
    suite.letter("a node trusts itself with everything", own, "admitted");
    suite.letter("no chain", plain.with(|it| it.grant = None), "untrusted_root");
    let homemade = link(Mallory, Mallory, None, |it| it.task = Some(task(Mallory)));
    suite.letter("an unknown root", in_own_name(homemade), "untrusted_root @0");
    let wide = under(everything, everything);
    suite.letter("a root beyond its patterns", wide.calling("pay.send"), "untrusted_root @0");

    let usurped = link(Mallory, Worker, Some(&link(Alice, Planner, None, keep)), keep);
    suite.letter(
        "a link not from its parent's holder",
        Letter::request(&usurped),
        "broken_chain @1 issuer",
    );
    suite.letter("a link below depth 0", under(|it| it.depth = 0, keep), "broken_chain @1 depth");
    suite.letter(
        "a link that gains depth",
        under(keep, |it| it.depth = 3),
        "broken_chain @1 depth",
    );
    suite.letter("a principal on the originator's link", under(vouch, keep), "admitted");
    suite.letter("a principal on a later link", under(keep, vouch), "broken_chain @1 principal");

    suite.letter("someone else's chain", plain.with(|it| it.sender = Mallory), "wrong_holder @1");
    suite.letter(
        "a chain that its sender gave away",
        plain.with(|it| it.sender = Planner),
        "wrong_holder @1",
    );
    suite.letter(
        "a grant from another task",
        plain.with(|it| it.task = other_task()),
        "wrong_task @1",
    );
    suite.letter(
        "the same UUID under another originator",
        in_planners(plain.clone()),
        "wrong_task @1",
    );
    let switched = under(keep, |it| it.task = Some(other_task())).with(|it| it.task = other_task());
    suite.letter("a link that changes the task", switched, "wrong_task @1 task");
    suite.letter("a link that drops the task", under(keep, standing), "wrong_task @1 task");
    suite.letter("standing authority alone", under(standing, standing), "wrong_task @1");
    suite.letter(
        "standing authority in another's name",
        under(standing, keep),
        "wrong_task @1 originator",
    );
    suite.letter(
        "standing authority in one's own name",
        in_planners(under(standing, planners)),
        "admitted",
    );

    let undelegable = link(Alice, Planner, None, |it| (it.task, it.depth) = (None, 0));
    let bound = link(Planner, Planner, Some(&undelegable), planners);
    suite.letter("binding one's own task costs no depth", in_own_name(bound.clone()), "admitted");
    let again = link(Planner, Planner, Some(&bound), planners);
    suite.letter("a second link to oneself does", in_own_name(again), "broken_chain @2 depth");
    let passed_on = Letter::request(&link(Planner, Worker, Some(&undelegable), planners));
    suite.letter("so does binding for another", in_planners(passed_on), "broken_chain @1 depth");

    let delegating = |grant: Grant| plain.with(|it| it.delegated = vec![grant]);
    let onward = |change: fn(&mut Terms)| link(Worker, Tools, plain.grant.as_ref(), change);
    suite.letter("a delegated grant", delegating(onward(keep)), "admitted");
    let foreign = link(Alice, Worker, None, |it| it.task = Some(other_task()));
    let foreign = link(Worker, Tools, Some(&foreign), |it| it.task = Some(other_task()));
    suite.letter(
        "a delegated grant from another task",
        delegating(foreign),
        "wrong_task @1 grants",
    );
    let deputys_standing = link(Alice, Tools, None, standing);
    suite.letter(
        "the deputy's standing grant, attached",
        delegating(deputys_standing),
        "wrong_task @0 grants",
    );
    let deputys_own = link(Alice, Tools, None, everything);
    suite.letter(
        "the deputy's own chain, attached",
        delegating(deputys_own),
        "wrong_holder grants",
    );
    let for_bob = link(Worker, Bob, plain.grant.as_ref(), keep);
    suite.letter(
        "a grant delegated to someone else",
        delegating(for_bob),
        "wrong_holder @2 grants",
    );
    suite.letter(
        "a broken delegated chain",
        delegating(onward(|it| it.depth = 9)),
        "broken_chain @2 grants",
    );
    let lapsed = delegating(onward(|it| it.expires = START));
    suite.letter("a delegated grant's time is judged where it is used", lapsed, "admitted");
    suite.publish("chains");
}

#[test]
fn time() {
    let mut suite = Suite::version_1();
    let plain = Letter::plain();
    let starts = at(30);
    let limit = at(30 * DAY);
    for (name, letter, expected) in [
        ("a grant's last microsecond", under(|it| it.expires = START + TICK, keep), "admitted"),
        ("expiry has no tolerance", under(keep, |it| it.expires = START), "expired @1"),
        ("a child outlives no parent", under(|it| it.expires = before(5), keep), "expired @0"),
        ("a start within the tolerance", under(keep, |it| it.not_before = starts), "admitted"),
        ("a start beyond it", under(keep, |it| it.not_before = starts + TICK), "not_yet_valid @1"),
        ("a deadline's last microsecond", plain.with(|it| it.deadline = START + TICK), "admitted"),
        ("a deadline that has come", plain.with(|it| it.deadline = START), "expired deadline"),
        ("a sender 30 s ahead", plain.with(|it| it.time = starts), "admitted"),
        ("a sender further ahead", plain.with(|it| it.time = starts + TICK), "not_yet_valid time"),
        ("an old envelope", plain.with(|it| it.time = before(DAY)), "admitted"),
        ("the furthest deadline", plain.with(|it| it.deadline = limit), "admitted"),
        ("one beyond it", plain.with(|it| it.deadline = limit + TICK), "deadline_too_far deadline"),
    ] {
        suite.letter(name, letter, expected);
    }

    // A request whose grants are issued at `time` and last so many seconds.
    let fresh = |time, seconds, sequence| {
        let expires = time + Duration::from_secs(seconds);
        let issued =
            |it: &mut Terms| (it.issued, it.not_before, it.expires) = (time, time, expires);
        under(issued, issued)
            .with(|it| (it.time, it.deadline, it.sequence) = (time, expires, sequence))
    };
    suite.case("a step back revives nothing that the clock ran through", |case| {
        case.post(&fresh(at(10), 100, 0), "admitted");
        case.wait_until(at(200));
        case.step_clock(at(5));
        case.wait_until(at(20));
        case.post(&fresh(at(10), 100, 1), "expired @0");
        case.post(&plain.with(|it| (it.deadline, it.sequence) = (at(200), 2)), "expired deadline");
        case.post(&plain.with(|it| (it.deadline, it.sequence) = (at(201), 3)), "admitted");
    });
    suite.case("nor what had expired before the node was born", |case| {
        case.step_clock(before(HOUR));
        case.post(&fresh(before(2 * HOUR), HOUR + MINUTE, 0), "expired @0");
        case.post(&fresh(before(HOUR), MINUTE, 1), "admitted");
    });
    suite.case("a jump ahead, once corrected, leaves new grants usable", |case| {
        case.step_clock(at(365 * DAY));
        case.post(&plain, "expired @0");
        case.wait_until(at(365 * DAY + 10));
        case.step_clock(at(10));
        case.post(&plain.numbered(1), "expired @0");
        case.post(&fresh(at(10), HOUR, 2), "admitted");
    });
    suite.case("a grant that outlasts the jump is unharmed", |case| {
        case.step_clock(at(10 * MINUTE));
        case.step_clock(at(10));
        case.post(&plain.with(|it| it.time = at(10)), "admitted");
    });
    suite.publish("time");
}

#[test]
fn rules() {
    let mut suite = Suite::version_1();
    let plain = Letter::plain();
    let only = |pattern| move |it: &mut Terms| it.rules = vec![rule(pattern)];
    let elsewhere = |pattern| Rule { audience: Some(Bob.id()), ..rule(pattern) };
    let limited = |words: &'static [&str]| at_tools(|it| it.arguments = conditions(words));
    let exact = under(keep, at_tools(|it| it.payload = Some(plain.commitment())));
    let nested =
        under(keep, |it| it.rules = vec![rule("*"), elsewhere("notes.*"), rule("notes.add")]);
    let ranged = under(limited(&["amount <= 5"]), keep);
    let open = under(keep, |it| {
        it.rules[0].arguments = conditions(&["amount <= 5"]);
        it.rules[0].arguments.as_mut().unwrap().open = true;
    });
    let discover = under(only("notes.list"), |it| it.rules = vec![elsewhere("notes.list")]);
    let opaque = ranged.with(|it| it.payload = Payload::bytes(it.payload.data().clone()));
    for (name, letter, expected) in [
        ("a pattern covers deeper segments", plain.calling("notes.a.b"), "admitted"),
        ("a pattern covers whole segments", under(keep, only("notes.a.*")), "not_granted @1"),
        (
            "a child cannot widen its parent",
            under(only("notes.list"), everything),
            "not_granted @0",
        ),
        ("the audience is this node", under(at_tools(keep), keep), "admitted"),
        (
            "the audience is another",
            under(|it| it.rules = vec![elsewhere("*")], keep),
            "wrong_audience @0",
        ),
        ("an exact name is the most specific", nested.clone(), "admitted"),
        (
            "then the longest pattern, and no other applies",
            nested.calling("notes.list"),
            "wrong_audience @1",
        ),
        ("the exact payload", exact.clone(), "admitted"),
        ("another payload", exact.carrying(r#"{"amount":5.0}"#), "constraint_failed @1 payload"),
        (
            "the exact payload with another salt",
            exact.with(|it| it.salt = [1; 16]),
            "constraint_failed @1 payload",
        ),
        (
            "a parent's constraint binds its child",
            ranged.carrying(r#"{"amount":6}"#),
            "constraint_failed @0 amount",
        ),
        ("a missing argument", ranged.carrying("null"), "constraint_failed @0 amount"),
        (
            "an unlisted argument",
            ranged.carrying(r#"{"amount":5,"to":1}"#),
            "constraint_failed @0 (unlisted)",
        ),
        ("an open rule", open.carrying(r#"{"amount":5,"to":1}"#), "admitted"),
        (
            "a look-alike of a listed key",
            open.carrying(r#"{"amount":5,"Amount":9}"#),
            "constraint_failed @1 (unlisted)",
        ),
        ("an opaque payload under constraints", opaque, "constraint_failed @0 (payload)"),
        ("no handler", under(everything, everything).calling("work.export"), "no_handler"),
        ("discovery needs no rule", discover.calling("sealwire.discover"), "admitted"),
    ] {
        suite.letter(name, letter, expected);
    }
    let own =
        link(Tools, Worker, None, |it| (it.task, it.rules) = (Some(task(Tools)), vec![rule("*")]));
    let built_in =
        Letter::request(&own).with(|it| (it.task, it.capability) = (task(Tools), "sealwire.audit"));
    suite.letter("a star covers no built-in capability", built_in, "not_granted @0");

    for (words, passing, failing) in [
        (&["x = 1"], "1.0", r#""1""#),
        (&["x in a, b"], r#""b""#, r#""B""#),
        (&["x > 1 and <= 2"], "2", "1"),
        (&["x length <= 2"], r#""éé""#, "[1,2,3]"),
        (&["x subset of a, b"], r#"["b","b"]"#, r#"["a","c"]"#),
        (&["x under /srv/a"], r#""/srv/a/b""#, r#""/srv/a/../b""#),
        (
            &["x under https://a.test/v1"],
            r#""https://a.test/v1/b?c""#,
            r#""https://a.test@b.test/v1""#,
        ),
        (&["x within 10.0.0.0/8"], r#""10.1.2.3""#, r#""11.0.0.1""#),
        (&["x glob /srv/*.md"], r#""/srv/a.md""#, r#""/srv/a/b.md""#),
        (&["x regex [a-z]+"], r#""abc""#, r#""abc\n""#),
        (&["x[].y <= 1"], r#"[{"y":1},{"y":0}]"#, r#"[{"y":1},{"y":2}]"#),
    ] {
        suite.case(&format!("the condition {}", words[0]), |case| {
            let letter = under(keep, limited(words));
            let letters = [passing, failing].map(|x| letter.carrying(&format!(r#"{{"x":{x}}}"#)));
            let field = words[0].split(' ').next().unwrap();
            case.post_all(&letters, &["admitted", &format!("constraint_failed @1 {field}")]);
        });
    }
    suite.publish("rules");
}
