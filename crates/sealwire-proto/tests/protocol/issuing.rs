//! A mistake is an error when the grant is issued, with its remedy.

use std::time::Duration;

use sealwire_proto::constraint::Condition;
use sealwire_proto::grant::{Draft, Grant, IssueError, RuleDraft, issue};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::record::Event;

use crate::forge::*;
use crate::node::Who::{self, *};
use crate::node::{Frame, Node, START};
use crate::vectors::in_words;

type Change = fn(&mut Draft);
type RuleChange = fn(&mut RuleDraft);

fn allow(pattern: &str) -> RuleDraft {
    RuleDraft::new(pattern.parse().unwrap())
}

fn issued(issuer: Who, mut draft: Draft, change: Change) -> Result<Grant, IssueError> {
    change(&mut draft);
    Ok(issue(issuer.key(), [draft], START, &mut || SALT)?.remove(0))
}

/// Alice's grant of `notes.*` at the tools to the planner, for an hour and one delegation.
fn root_draft() -> Draft {
    Draft {
        task: Some(task(Alice)),
        ttl: Some(Duration::from_secs(HOUR)),
        depth: Some(1),
        rules: vec![RuleDraft { audience: Some(Tools.id()), ..allow("notes.*") }],
        ..Draft::new(Planner.id())
    }
}

fn root(change: Change) -> Result<Grant, IssueError> {
    issued(Alice, root_draft(), change)
}

/// The planner's grant of `notes.add` to the worker.
fn child(parent: Change, change: Change) -> Result<Grant, IssueError> {
    let parent = Some(root(parent).unwrap());
    let rules = vec![allow("notes.add")];
    issued(Planner, Draft { parent, rules, ..Draft::new(Worker.id()) }, change)
}

#[track_caller]
fn assert_fails(result: Result<Grant, IssueError>, problem: &str, remedy: &str) {
    let error = result.map(drop).expect_err(problem);
    assert!(error.to_string().contains(problem) && error.remedy.contains(remedy), "{error}");
}

fn only(draft: &mut Draft) -> &mut RuleDraft {
    &mut draft.rules[0]
}

#[test]
fn a_wider_child_is_an_error() {
    let limited: Change = |it| {
        let rule = only(it);
        rule.uses = Some(5);
        rule.budget = budget("amount", 50);
        rule.arguments = conditions(&["amount <= 9", "path under /srv/a"]);
    };
    let wider: [(Change, &str); 7] = [
        (|it| it.rules = vec![allow("*")], "* is wider than notes.*"),
        (|it| it.rules.push(allow("pay.send")), "pay.send is wider than notes.*"),
        (|it| only(it).audience = Some(Bob.id()), "another audience"),
        (|it| only(it).uses = Some(6), "6 uses are more than the parent's 5"),
        (|it| only(it).budget = budget("amount", 51), "a budget of 51 is over the parent's 50"),
        (|it| it.ttl = Some(Duration::from_secs(HOUR + 1)), "is over the parent's 3600s"),
        (|it| it.depth = Some(1), "a depth of 1 is over the 0 that is left"),
    ];
    for (change, problem) in wider {
        assert_fails(child(limited, change), problem, "stay within the parent");
    }
    let beyond: Change = |it| only(it).arguments = conditions(&["path under /srv"]);
    assert_fails(child(limited, beyond), "allows what the parent grant's", "keep within that");
    let unlisted: Change = |it| only(it).arguments = conditions(&["mode any"]);
    assert_fails(child(limited, unlisted), "does not list", "drop it");
    let exact: Change = |it| only(it).payload = Some((json("1"), None));
    let another: Change = |it| only(it).payload = Some((json("2"), None));
    assert_fails(child(exact, another), "only another exact payload", "stay within the parent");
}

#[test]
fn a_link_that_cannot_follow_its_parent_is_an_error() {
    assert_fails(child(|it| it.depth = Some(0), keep), "cannot be delegated", "a depth of 1");
    assert_fails(child(|it| it.holder = Bob.id(), keep), "is held by", "only its holder");
    assert_fails(
        child(keep, |it| it.task = Some(other_task())),
        "another task",
        "leave the task out",
    );
    assert_fails(child(keep, |it| it.principal = Some("ada".into())), "principal", "a new task");
    let in_alices_name = child(|it| it.task = None, |it| it.task = Some(task(Alice)));
    assert_fails(in_alices_name, "only a task's originator", "delegate from a grant");
    assert_fails(child(|it| it.is_approval = true, keep), "not a valid chain", "ask for a new one");
    let lapsed: Change = |it| it.parent = Some(link(Alice, Planner, None, |it| it.expires = START));
    assert_fails(child(keep, lapsed), "the parent expired", "ask for a new one");
}

#[test]
fn a_count_with_no_audience_is_an_error() {
    let uses: Change = |it| (only(it).audience, only(it).uses) = (None, Some(1));
    let spending: Change = |it| (only(it).audience, only(it).budget) = (None, budget("amount", 1));
    for change in [uses, spending] {
        assert_fails(root(change), "no audience", "name the one receiver");
    }
}

#[test]
fn a_rule_that_no_call_could_satisfy_is_an_error() {
    let alone: [(Change, &str, &str); 11] = [
        (|it| it.rules.clear(), "allows nothing", "name a pattern"),
        (|it| it.ttl = None, "must expire", "give it a ttl"),
        (|it| it.ttl = Some(Duration::ZERO), "would expire before", "a longer ttl"),
        (|it| it.rules.push(allow("notes.*")), "two rules have the pattern", "merge them"),
        (|it| only(it).uses = Some(0), "0 uses", "1 or more"),
        (|it| only(it).budget = budget("files[].size", 9), "cannot count", "one integer argument"),
        (
            |it| only(it).arguments = conditions(&["n < 1", "n > 2"]),
            "no call could satisfy",
            "drop one",
        ),
        (|it| only(it).approvers = approvers(2, &[Bob, Bob]), "needs 2 of 1", "name that many"),
        (|it| only(it).approvers = approvers(1, &[Planner]), "needs 1 of 0", "besides the holder"),
        (
            |it| {
                (only(it).arguments, only(it).payload) =
                    (conditions(&["n < 1"]), Some((json(r#"{"n":1}"#), None)))
            },
            "fails the limits on `n`",
            "change the payload",
        ),
        (
            |it| {
                (only(it).budget, only(it).payload) =
                    (budget("n", 1), Some((json(r#"{"n":2}"#), None)))
            },
            "over the budget",
            "lower it",
        ),
    ];
    for (change, problem, remedy) in alone {
        assert_fails(root(change), problem, remedy);
    }
    let closed: Change = |it| only(it).arguments = conditions(&["amount <= 9"]);
    assert_fails(
        child(closed, |it| only(it).budget = budget("cost", 9)),
        "does not list",
        "`cost`",
    );
    let disjoint: Change = |it| only(it).arguments = conditions(&["amount > 9"]);
    assert_fails(child(closed, disjoint), "amount > 9", "");
    let self_approved =
        child(|it| only(it).approvers = approvers(1, &[Worker]), |it| it.rules.clear());
    assert_fails(self_approved, "needs 1 of 0", "besides the holder");
    assert_fails(child(keep, |it| it.not_before = Some(at(HOUR))), "would expire before", "ttl");
}

#[test]
fn an_approver_is_not_given_a_grant_that_it_could_delegate() {
    let problem = "a second key of its own";
    let remedy = "a depth of 0";
    assert_fails(root(|it| only(it).approvers = approvers(1, &[Planner, Bob])), problem, remedy);
    root(|it| (only(it).approvers, it.depth) = (approvers(1, &[Planner, Bob]), Some(0))).unwrap();

    let watched: Change =
        |it| (only(it).approvers, it.depth) = (approvers(1, &[Worker, Bob]), Some(2));
    child(watched, keep).unwrap();
    assert_fails(child(watched, |it| it.depth = Some(1)), problem, remedy);
    let others: Change = |it| (only(it).approvers, it.depth) = (approvers(1, &[Bob]), Some(1));
    assert_fails(child(watched, others), problem, remedy);
}

/// Adds a rule for `notes.add` that starts as a copy of the one for `notes.*`.
fn narrower(draft: &mut Draft) -> &mut RuleDraft {
    let rule = RuleDraft { pattern: "notes.add".parse().unwrap(), ..only(draft).clone() };
    draft.rules.push(rule);
    draft.rules.last_mut().unwrap()
}

/// A grant whose rule for `notes.*` has `limit`, beside a copy for `notes.add` that has `change`.
fn nested(limit: RuleChange, change: RuleChange) -> Draft {
    let mut draft = root_draft();
    limit(only(&mut draft));
    change(narrower(&mut draft));
    draft
}

#[test]
fn a_narrower_rule_sheds_no_limit_unless_it_overrides() {
    let two_of_two: RuleChange = |it| it.approvers = approvers(2, &[Bob, Carol]);
    let ranged: RuleChange = |it| it.arguments = conditions(&["amount <= 9"]);
    let exact: RuleChange = |it| it.payload = Some((json("1"), None));
    let named: RuleChange = |it| (it.uses, it.count) = (Some(5), Some([1; 16]));
    let funded: RuleChange = |it| (it.budget, it.count) = (budget("amount", 50), Some([1; 16]));
    let shedding: [(RuleChange, RuleChange, &str); 17] = [
        (named, |it| (it.uses, it.budget) = (None, budget("amount", 50)), "uses"),
        (named, |it| it.uses = Some(6), "uses"),
        (funded, |it| (it.uses, it.budget) = (Some(1), None), "budget"),
        (funded, |it| it.budget = budget("amount", 51), "budget"),
        (funded, |it| it.budget = budget("other", 50), "budget"),
        (two_of_two, |it| it.approvers = None, "approvers"),
        (two_of_two, |it| it.approvers = approvers(1, &[Bob, Carol]), "approvers"),
        (two_of_two, |it| it.approvers = approvers(2, &[Bob, Mallory]), "approvers"),
        (|it| it.uses = Some(5), keep, "uses"),
        (named, |it| it.count = Some([2; 16]), "uses"),
        (|it| it.budget = budget("amount", 50), keep, "budget"),
        (ranged, |it| it.arguments = None, "conditions"),
        (ranged, |it| it.arguments = conditions(&["amount <= 10"]), "conditions"),
        (ranged, |it| (it.arguments, it.payload) = (None, Some((json("{}"), None))), "conditions"),
        (exact, |it| it.payload = None, "exact payload"),
        (exact, |it| it.payload = Some((json("2"), None)), "exact payload"),
        (keep, |it| it.audience = None, "receiver"),
    ];
    for (limit, change, shed) in shedding {
        let problem = format!("notes.add would escape the {shed} of notes.*");
        assert_fails(issued(Alice, nested(limit, change), keep), &problem, "`overrides`");
        issued(Alice, nested(limit, change), |it| it.rules[1].overrides = true).unwrap();
    }
    let keeping: [(RuleChange, RuleChange); 7] = [
        (named, |it| it.uses = Some(4)),
        (funded, |it| it.budget = budget("amount", 49)),
        (|it| it.approvers = approvers(1, &[Bob, Carol]), |it| it.approvers = approvers(1, &[Bob])),
        (ranged, |it| it.arguments = conditions(&["amount <= 3"])),
        (exact, |it| it.payload = Some((json("1.0"), None))),
        (named, keep),
        (keep, |it| it.uses = Some(1)),
    ];
    for (limit, change) in keeping {
        issued(Alice, nested(limit, change), keep).unwrap();
    }
}

#[test]
fn a_rule_is_held_to_the_nearest_wider_one() {
    let three_deep: Change = |it| {
        narrower(it).approvers = None;
        only(it).approvers = approvers(1, &[Bob]);
        it.rules.push(allow("*"));
    };
    assert_fails(root(three_deep), "notes.add would escape the approvers of notes.*", "parent");
}

fn judged_by_version_2(letters: &[Letter]) -> Vec<String> {
    let mut node = Node::new(Tools);
    node.record(Event::Rules { version: 2 });
    let decided = node.decide(letters[0].sender, &Frame::of(&together(letters)));
    verdicts(&decided).iter().map(in_words).collect()
}

#[test]
fn patterns_with_one_count_name_share_their_uses() {
    let named: RuleChange = |it| (it.uses, it.count) = (Some(2), Some([1; 16]));
    let add = Letter::request(&issued(Alice, nested(named, keep), keep).unwrap());
    let letters = [add.clone(), add.calling("notes.list"), add];
    assert_eq!(judged_by_version_2(&letters), ["admitted", "admitted", "exhausted @0 uses"]);
}

#[test]
fn patterns_that_share_a_count_have_one_receiver() {
    let apart: Change = |it| it.rules.push(RuleDraft { audience: Some(Bob.id()), ..allow("pay") });
    let shared: Change = |it| {
        it.rules.push(allow("pay"));
        it.rules.iter_mut().for_each(|it| (it.uses, it.count) = (Some(2), Some([1; 16])));
    };
    assert_fails(child(apart, shared), "share a count", "a rule of its own");
}

#[test]
fn a_named_count_is_not_inherited_and_inherits_nothing() {
    let parent: Change = |it| {
        (only(it).uses, only(it).budget) = (Some(5), budget("amount", 50));
        only(it).count = Some([1; 16]);
    };
    let whole: Change = |it| it.rules.clear();
    for change in [keep, whole] {
        let grant = child(parent, change).unwrap();
        assert_eq!((grant.terms().rules[0].uses, grant.terms().rules[0].count), (Some(5), None));
    }
    let named = child(parent, |it| (only(it).uses, only(it).count) = (Some(2), Some([2; 16])));
    let named = named.unwrap();
    assert_eq!(named.terms().rules[0].budget, None);
    let letters = amounts(&Letter::request(&named), &["51", "1", "1", "1"]);
    let expected = ["exhausted @0 amount left=50", "admitted", "admitted", "exhausted @1 uses"];
    assert_eq!(judged_by_version_2(&letters), expected);
}

#[test]
fn an_issuer_commits_to_the_normal_form() {
    let grant = root(|it| only(it).payload = Some((json("[1.0]"), None))).unwrap();
    let letters = ["[1]", "[1.0]", "[1.5]"].map(|text| Letter::request(&grant).carrying(text));
    let expected = ["admitted", "admitted", "constraint_failed @0 payload"];
    assert_eq!(judged_by_version_2(&letters), expected);
}

#[test]
fn a_misspelt_constraint_is_an_error() {
    let error = "path undr /srv/a".parse::<Condition>().unwrap_err().to_string();
    assert!(error.contains("undr") && error.contains("`under`"), "{error}");
    let unclosed: Change = |it| {
        let constraint = sealwire_proto::constraint::Constraint::Regex(
            sealwire_proto::constraint::Lazy::new("(a"),
        );
        let conditions = vec![Condition { field: "id".parse().unwrap(), constraint }];
        only(it).arguments =
            Some(sealwire_proto::constraint::Arguments { conditions, open: false });
    };
    assert_fails(root(unclosed), "id regex", "unclosed group");
}

#[test]
fn a_child_inherits_what_it_leaves_out() {
    let parent: Change = |it| {
        (only(it).uses, only(it).budget) = (Some(5), budget("amount", 50));
        (only(it).arguments, only(it).approvers) =
            (conditions(&["amount <= 9"]), approvers(1, &[Bob]));
    };
    let grant = child(parent, keep).unwrap();
    let own = grant.terms();
    let above = grant.chain().parent().unwrap().terms();
    assert_eq!((own.task, own.expires, own.depth), (above.task, above.expires, 0));
    let pattern = own.rules[0].pattern.clone();
    assert_eq!(own.rules, [sealwire_proto::grant::Rule { pattern, ..above.rules[0].clone() }]);
}

#[test]
fn a_child_with_its_own_budget_and_arguments_lets_its_parents_budget_through() {
    let own: Change = |it| {
        (only(it).budget, only(it).arguments) = (budget("cost", 9), conditions(&["cost <= 5"]))
    };
    let grant = child(|it| only(it).budget = budget("amount", 50), own).unwrap();
    let frame = Letter::request(&grant).carrying(r#"{"amount":1,"cost":1}"#).frame();
    assert_eq!(in_words(&verdicts(&Node::new(Tools).decide(Worker, &frame))[0]), "admitted");
}

#[test]
fn a_thousand_message_scoped_grants_share_one_seal_and_each_works_alone_once() {
    let parent = root(keep).unwrap();
    let drafts = (0..1000).map(|step| {
        let payload = Some((json(&step.to_string()), None));
        let rules = vec![RuleDraft { uses: Some(1), payload, ..allow("notes.add") }];
        Draft { parent: Some(parent.clone()), rules, ..Draft::new(Worker.id()) }
    });
    let grants = issue(Planner.key(), drafts, START, &mut || SALT).unwrap();
    assert!(grants.iter().all(|grant| grant.chain().seal() == grants[0].chain().seal()));

    let letter = Letter::request(&grants[777].to_string().parse().unwrap());
    let letters = ["778", "777", "777"].map(|text| letter.carrying(text));
    let decided = Node::new(Tools).decide(Worker, &Frame::of(&together(&letters)));
    let verdicts: Vec<_> = verdicts(&decided).iter().map(in_words).collect();
    assert_eq!(verdicts, ["constraint_failed @1 payload", "admitted", "exhausted @1 uses"]);
}
