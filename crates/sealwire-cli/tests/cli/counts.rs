//! Keys, counts and approvals hold for the whole task.

use crate::support::World;

const PAY: &str = "--exec 'pay.*=test -e busy && exit 75; echo >> paid; wc -l < paid'";
const GRANT: &str = "-d alice grant --task ticket --ttl 1h --at tools";

fn pay(worker: &str, cents: &str, rest: &str) -> String {
    format!(r#"-d {worker} call tools pay.send '{{"cents": {cents}}}' {rest}"#)
}

#[test]
fn a_key_is_the_tasks_and_its_principals() {
    let (world, _tools) = World::with_tools(&["bob", "dan", "eve"], PAY);
    for (worker, user) in [("bob", "ada"), ("dan", "ada"), ("eve", "max")] {
        world.save(
            &format!("{worker}.grant"),
            &format!("{GRANT} --to {worker} --allow pay.send --principal {user}"),
        );
    }
    assert_eq!(world.ok(&pay("bob", "100", "--grant bob.grant --key k")), "1");
    assert_eq!(world.ok(&pay("dan", "100.0", "--grant dan.grant --key k")), "1");
    world.fails(&pay("eve", "100", "--grant eve.grant --key k"), 3, "conflict");
}

#[test]
fn a_grant_that_is_issued_again_continues_its_one_count() {
    let (world, _tools) = World::with_tools(&["bob"], PAY);
    let grant = format!("{GRANT} --to bob --allow pay.send,pay.wire --budget cents=100");
    world.save("g", &grant);
    assert!(world.ok("inspect g").contains("counted together with pay.wire"));
    world.ok(r#"-d bob call tools pay.wire '{"cents": 60}' --grant g"#);
    world.save("g", &grant);
    world.fails(&pay("bob", "60", "--grant g"), 3, "a new key");
    world.fails(r#"-d bob call tools pay.send '{"cents": 1, "CENTS": 900}' --grant g"#, 3, "CENTS");

    world.save("g", &format!("{grant} --key second"));
    world.write("busy", "");
    world.fails(&pay("bob", "100", "--grant g"), 1, "no effect");
    std::fs::remove_file(world.path("busy")).unwrap();
    assert_eq!(world.ok(&pay("bob", "100", "--grant g")), "2");
    world.save("g", &format!("{grant} --key second"));
    world.fails(&pay("bob", "1", "--grant g"), 3, "exhausted");
}

#[test]
fn a_shell_handlers_grants_are_counted_for_each_request() {
    let (world, _tools) = World::with_tools(&["bob"], PAY);
    let _alice = world.serve("alice", "--exec 'plan=sealwire grant --task own --to bob --ttl 1h --allow pay.send --at tools --uses 1'");
    for paid in ["1", "2"] {
        world.save("g", "-d alice call alice plan --raw");
        assert_eq!(world.ok(&pay("bob", "1", "--grant g")), paid);
        world.fails(&pay("bob", "1", "--grant g"), 3, "exhausted");
    }
}

#[test]
fn a_request_that_two_approve_pays_once_and_nobody_is_asked_past_the_budget() {
    let (world, _tools) = World::with_tools(&["bob", "carol", "dan"], PAY);
    world.save("g", &format!("{GRANT} --to bob --allow pay.send --budget cents=100 --approver carol,dan --approvals 1"));
    world.fails(&pay("bob", "101", "--grant g"), 3, "exhausted");
    world.fails(&pay("bob", "10", "--grant g"), 3, "approval_required");
    for approver in ["carol", "dan"] {
        world
            .shell(&format!(
                "sealwire -d {approver} approve --yes bob/approval-requests/* > {approver}.ok"
            ))
            .ok();
    }
    world.ok(&pay("bob", "10", "--grant g --approval carol.ok"));
    world.fails(&pay("bob", "10", "--grant g --approval dan.ok"), 3, "used already");
}

#[test]
fn a_grant_file_sheds_no_limit_unless_it_says_so_and_has_no_empty_name() {
    let world = World::new(&["alice", "bob", "carol"]);
    let file = |top: &str, more: &str| {
        let rules =
            "[[rule]]\nallow = 'pay.*'\napprovers = 'carol'\n[[rule]]\nallow = 'pay.status'";
        world.write("step.toml", format!("to = 'bob'\nttl = '5m'\n{top}\n{rules}\n{more}"));
        "-d alice grant --file step.toml"
    };
    world.fails(file("", ""), 1, "pay.status would escape the approvers of pay.*");
    world.ok(file("key = 'k'", "overrides = true"));
    for empty in ["task = ''", "key = ' '", "task = 't'\nprincipal = ''"] {
        world.fails(file(empty, "overrides = true"), 1, "is empty");
    }
}

#[test]
fn exhausted_says_what_is_left() {
    let (world, _tools) = World::with_tools(&["bob"], "--exec pay=cat");
    world.save("g", "-d alice grant --to bob --allow pay --at tools --ttl 1h --budget uses=100");
    let pay = |amount| format!("-d bob call tools pay '{{\"uses\": {amount}}}' --grant g");
    world.ok(&pay(70));
    let says = "has 30 left of its budget of 100 for `uses` in pay, and the call asks for 45";
    world.fails(&pay(45), 3, says);
    world.ok("-d tools log verify");
}
