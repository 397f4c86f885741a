//! Named counts, amounts, and the order of step 9.

use sealwire_proto::grant::{Grant, Rule, Terms};

use crate::forge::*;
use crate::node::Who::{self, *};
use crate::vectors::Suite;

/// So many uses of the count with this name.
pub fn named_uses(name: u8, uses: u64) -> impl FnOnce(&mut Terms) {
    at_tools(move |it| (it.count, it.uses) = (Some([name; 16]), Some(uses)))
}

pub fn named_budget(field: &'static str, limit: u64) -> impl FnOnce(&mut Terms) {
    at_tools(move |it| (it.count, it.budget) = (Some([1; 16]), budget(field, limit)))
}

/// An approval for the request with this name. Each `nonce` gives another.
pub fn named_approval(approver: Who, letter: &Letter, name: u8, nonce: u8) -> Grant {
    approval(approver, letter, |it| (it.rules[0].count, it.nonce) = (Some([name; 16]), [nonce; 16]))
}

pub fn needing(needed: u8, among: &'static [Who]) -> impl FnOnce(&mut Terms) {
    at_tools(move |it| it.approvers = approvers(needed, among))
}

/// A request under a grant from Alice. Each `nonce` gives another grant.
fn under(holder: Who, nonce: u8, change: impl FnOnce(&mut Terms)) -> Letter {
    let grant = link(Alice, holder, None, |terms| {
        terms.nonce = [nonce; 16];
        change(terms);
    });
    Letter::request(&grant).with(|it| it.run = nonce)
}

#[test]
fn counts() {
    let mut suite = Suite::version_2();
    suite.case("a grant that is issued again goes on with its budget", |case| {
        let issue = |nonce| under(Worker, nonce, named_budget("amount", 12));
        case.post(&issue(1), "admitted");
        case.post_all(
            &amounts(&issue(2), &["8", "7"]),
            &["exhausted @0 amount left=7", "admitted"],
        );
        case.post(&under(Bob, 3, named_budget("amount", 12)), "exhausted @0 amount left=0");
    });
    suite.case("with no name, or another, it starts afresh", |case| {
        case.post(&under(Worker, 1, named_uses(1, 1)), "admitted");
        case.post(&under(Worker, 2, named_uses(1, 1)), "exhausted @0 uses");
        case.post(&under(Worker, 3, named_uses(2, 1)), "admitted");
        case.post(&under(Worker, 4, uses(1)), "admitted");
        case.post(&under(Worker, 5, uses(1)), "admitted");
    });
    suite.case("each rule is held to its own limit", |case| {
        let letters = [1, 3, 2, 3, 3].map(|limit| under(Worker, 1, named_uses(1, limit)));
        let spent = "exhausted @0 uses";
        case.post_all(&letters, &["admitted", "admitted", spent, "admitted", spent]);
    });
    suite.case("patterns share a count by its name", |case| {
        let add = under(Worker, 1, |terms| {
            named_uses(1, 2)(terms);
            let pattern = "notes.add".parse().unwrap();
            terms.rules.push(Rule { pattern, ..terms.rules[0].clone() });
        });
        let letters = [add.clone(), add.calling("notes.list"), add];
        case.post_all(&letters, &["admitted", "admitted", "exhausted @0 uses"]);
    });
    suite.case("uses and each budget field are counted apart", |case| {
        let both = r#"{"amount":5,"cost":5}"#;
        case.post(&under(Worker, 1, named_budget("amount", 5)).carrying(both), "admitted");
        case.post(&under(Worker, 2, named_budget("cost", 5)).carrying(both), "admitted");
        case.post(&under(Worker, 3, named_uses(1, 1)).carrying(both), "admitted");
        case.post(
            &under(Worker, 4, named_budget("cost", 9)).carrying(both),
            "exhausted @0 cost left=4",
        );
    });
    suite.case("the same name from another issuer is another count", |case| {
        case.post(&under(Worker, 2, named_uses(1, 1)), "admitted");
        let planners = Letter::request(&chain(keep, named_uses(1, 1)));
        case.post_all(&vec![planners; 2], &["admitted", "exhausted @1 uses"]);
    });
    suite.case("so is the same name in another task, or in none", |case| {
        case.post(&under(Worker, 2, named_uses(1, 1)), "admitted");
        let other = under(Worker, 3, |terms| {
            named_uses(1, 1)(terms);
            terms.task = Some(other_task());
        });
        case.post(&other.with(|it| it.task = other_task()), "admitted");
        let standing = link(Alice, Worker, None, |terms| {
            named_uses(1, 1)(terms);
            terms.task = None;
        });
        let own = link(Worker, Worker, Some(&standing), |it| it.task = Some(task(Worker)));
        let own = Letter::request(&own).with(|it| it.task = task(Worker));
        case.post_all(&vec![own; 2], &["admitted", "exhausted @0 uses"]);
    });
    suite.case("a count that a chain names twice is charged once", |case| {
        let own = link(Alice, Alice, None, named_budget("amount", 99));
        let letter = Letter::request(&link(Alice, Worker, Some(&own), named_budget("amount", 10)));
        case.post_all(&vec![letter; 3], &["admitted", "admitted", "exhausted @1 amount left=0"]);
    });
    suite.case("a repeat by another sender is not charged", |case| {
        let keyed = |holder| under(holder, 1, named_uses(1, 2)).with(|it| it.key = Some("step-1"));
        case.post(&keyed(Worker), "admitted");
        case.post(&keyed(Bob), "retry");
        case.post(&under(Carol, 1, named_uses(1, 2)), "admitted");
    });
    suite.case_from_version_1("a budget from before the rules stays half spent", |case| {
        let letter = Letter::request(&chain(keep, at_tools(|it| it.budget = budget("amount", 9))));
        let expected = ["admitted", "constraint_failed @1 amount"];
        case.post_all(&amounts(&letter, &["5", "4.0"]), &expected);
        case.upgrade();
        let expected = ["exhausted @1 amount left=4", "admitted"];
        case.post_all(&amounts(&letter.numbered(2), &["5", "4.0"]), &expected);
    });

    let limited = |limit| under(Worker, 1, at_tools(move |it| it.budget = budget("amount", limit)));
    suite.case("a whole float is an amount", |case| {
        let letters = amounts(&limited(10), &["6.0", "5e0", "-0.0", "4.0", "1"]);
        let [over, spent] = ["exhausted @0 amount left=4", "exhausted @0 amount left=0"];
        case.post_all(&letters, &["admitted", over, "admitted", "admitted", spent]);
    });
    suite.case("no other float is", |case| {
        let letters = amounts(&limited(u64::MAX), &["0.5", "-1.0", "18446744073709551616.0"]);
        case.post_all(&letters, &["constraint_failed @0 amount"; 3]);
    });
    suite.case("a budget refuses a look-alike of its field, and no other argument", |case| {
        let letters = [
            r#"{"amount":1,"Amount":99}"#,
            r#"{"amount":1,"amount\u0000x":99}"#,
            r#"{"Amount":99}"#,
            r#"{"amount":1,"amounts":99,"to":{"Amount":99}}"#,
        ];
        let unlisted = "constraint_failed @0 (unlisted)";
        let expected = [unlisted, unlisted, "constraint_failed @0 amount", "admitted"];
        case.post_all(&letters.map(|text| limited(10).carrying(text)), &expected);
    });
    suite.case("also on the way to a field inside another", |case| {
        let letter = under(Worker, 1, at_tools(|it| it.budget = budget("bill.sum", 10)));
        let letters = [
            r#"{"bill":{"sum":1,"ſum":99}}"#,
            r#"{"bill":{"sum":1},"BILL":{"sum":99}}"#,
            r#"{"bill":{"sum":1,"to":2},"Sum":99}"#,
        ];
        let unlisted = "constraint_failed @0 (unlisted)";
        case.post_all(
            &letters.map(|text| letter.carrying(text)),
            &[unlisted, unlisted, "admitted"],
        );
    });
    suite.publish("counts");
}

#[test]
fn approvals() {
    let mut suite = Suite::version_2();
    let one = Letter::request(&chain(needing(1, &[Bob, Carol]), keep));
    let two = Letter::request(&chain(needing(2, &[Bob, Carol]), keep));
    suite.case("one request is one call, however many approve it and however often", |case| {
        let approvals = [(Bob, 1, 1), (Bob, 1, 2), (Carol, 1, 3), (Bob, 2, 4)];
        let letters = approvals
            .map(|(who, name, nonce)| one.approved(&[&named_approval(who, &one, name, nonce)]));
        let spent = "exhausted @0 approvals";
        case.post_all(&letters, &["admitted", spent, spent, "admitted"]);
    });
    suite.case("two approvers of one request share its one use", |case| {
        let [bobs, carols] = [Bob, Carol].map(|who| named_approval(who, &two, 1, 1));
        let letters = vec![two.approved(&[&bobs, &carols]); 2];
        case.post_all(&letters, &["admitted", "exhausted @0 approvals"]);
    });
    suite.case("an approval's name is apart from another sender's, and from a grant's", |case| {
        let own = link(Worker, Worker, one.grant.as_ref(), named_uses(1, 1));
        case.post(&Letter::request(&own).approved(&[&approval(Bob, &one, keep)]), "admitted");
        case.post(&one.numbered(1).approved(&[&named_approval(Bob, &one, 1, 1)]), "admitted");
        let planners = under(Planner, 1, needing(1, &[Bob]));
        case.post(&planners.approved(&[&named_approval(Bob, &planners, 1, 1)]), "admitted");
    });
    suite.case("an approval holds for an equal value", |case| {
        let approved = one.approved(&[&approval(Bob, &one, keep)]);
        case.post_all(&amounts(&approved, &["5.5", "5.0"]), &["approval_required @0", "admitted"]);
    });
    suite.case("an approval's budget is checked and charged", |case| {
        let with_budget = |field, limit| {
            one.approved(&[&approval(Bob, &one, |it| it.rules[0].budget = budget(field, limit))])
        };
        let letters = [with_budget("cost", 5), with_budget("amount", 4), with_budget("amount", 5)];
        let expected = ["constraint_failed @0 approvals", "exhausted @0 approvals", "admitted"];
        case.post_all(&letters, &expected);
    });
    suite.case("step 9 takes counts, then the handler, then approvals", |case| {
        let letter = |uses, capability| {
            let guarded = at_tools(move |it| {
                it.pattern = "*".parse().unwrap();
                it.uses = Some(uses);
                it.approvers = approvers(1, &[Bob]);
            });
            under(Worker, 1, guarded).calling(capability)
        };
        let letters = [letter(0, "work.export"), letter(1, "work.export"), letter(1, "notes.add")];
        case.post_all(&letters, &["exhausted @0 uses", "no_handler", "approval_required @0"]);
        let last = letters[2].numbered(3);
        case.post(&last.approved(&[&approval(Bob, &last, keep)]), "admitted");
    });
    suite.publish("approvals");
}
