//! Issuing, explaining, counting and approving.

use sealwire::internal::proto::internal::GrantExt;
use serde_json::json;

use crate::support::{Running, World, blocks};

const ECHO: &str = "--exec 'notes.*=cat' --exec pay.send=cat";

#[test]
fn inspect_foretells_what_the_receiver_says() {
    let (world, _tools) = World::with_tools(&["planner", "worker"], ECHO);
    world.save("standing", "-d alice grant --to planner --allow 'notes.*' --ttl 1h --depth 1 --where 'path under /srv'");
    let step = "-d planner grant --from standing --to worker --task t --at tools";
    world.save("g", &format!("{step} --allow notes.read --uses 5 --where 'path under /srv/a'"));
    for (capability, path, verdict) in [
        ("notes.read", "/srv/a/x", "admitted"),
        ("notes.read", "/srv/b", "constraint_failed"),
        ("notes.read", "/etc", "constraint_failed"),
        ("notes.write", "/srv/a/x", "not_granted"),
    ] {
        let payload = json!({ "path": path });
        let told =
            world.run(&format!("inspect g --json --call {capability} --payload '{payload}'"));
        let ran = world.run(&format!("-d worker call tools {capability} '{payload}' --grant g"));
        assert_eq!(
            (told.status, ran.status),
            (ran.status, Some(if verdict == "admitted" { 0 } else { 3 }))
        );
        let told: serde_json::Value = serde_json::from_slice(&told.stdout).unwrap();
        let row = world.requests("tools", "").pop().unwrap();
        assert_eq!(
            (&told["call"]["verdict"], &told["call"]["link"]),
            (&json!(verdict), &row["link"])
        );
        assert_eq!(row["verdict"], verdict);
    }
    for asker in ["alice", "planner", "worker"] {
        assert_eq!(world.json(&format!("-d {asker} remaining g --json"))[0]["uses"], 4);
    }
    let words = world.ok("-d alice inspect g");
    for fact in [
        "A grant for worker",
        "originator  planner",
        "only at tools",
        "5 times",
        "path under /srv/a",
    ] {
        assert!(words.contains(fact), "{words}");
    }
    assert_eq!(world.ok("-d worker discover tools --grant g"), "notes.read");
    world.fails("-d worker call tools notes.read --grant g --task other", 1, "bound to task");
    world.fails("-d worker call tools notes.read --grant standing", 3, "wrong_holder");
    world.fails(&format!("{step} --allow pay.send"), 1, "wider");
    world.fails(&format!("{step} --allow notes.read --where 'path undr /srv'"), 1, "under");
    world.fails("-d alice grant --to worker --allow a --ttl 1m --uses 1", 1, "--at");
}

#[test]
fn an_expired_grant_is_refused_whether_standing_or_bound() {
    let (world, _tools) = World::with_tools(&["bob"], ECHO);
    for task in ["", "--task t"] {
        world.save("g", &format!("-d alice grant --to bob --allow pay.send --ttl 1ms {task}"));
        std::thread::sleep(std::time::Duration::from_millis(2));
        world.fails("-d bob call tools pay.send --grant g", 3, "expired");
        assert!(world.ok("inspect g").contains("expired at link 1"));
    }
}

#[test]
fn grants_need_no_log_and_survive_pasting() {
    let world = World::new(&["alice"]);
    std::fs::remove_dir_all(world.path("alice/log")).unwrap();
    let grant = world.ok("-d alice grant --to alice --allow a b --ttl '90 minutes'");
    let wrapped: Vec<_> = grant.as_bytes().chunks(60).map(String::from_utf8_lossy).collect();
    world.write("g", format!("\u{feff}\r\n  {}\r\n", wrapped.join("\r\n  ")));
    assert_eq!(world.json("inspect g --json"), world.json(&format!("inspect {grant} --json")));
    world.write("g", &grant[..grant.len() - 9]);
    world.fails("inspect g", 1, "copy it again");
    world.fails("-d alice serve", 1, "--new-log");
    assert!(!world.path("alice/log").exists());
}

#[test]
fn many_message_scoped_grants_share_a_seal_and_each_works_once() {
    let (world, _tools) = World::with_tools(&["bob"], ECHO);
    let lines: String = (0..200).map(|n| format!("{{\"n\": {n}}}\r\n\r\n")).collect();
    let issue =
        "-d alice grant --to bob --task t --ttl 5m --allow pay.send --at tools --once-each -";
    let text = world.start(issue).feed(lines).ok();
    let grants = sealwire::internal::text::parse_grants(&text).unwrap();
    assert_eq!(grants.len(), 200);
    assert!(
        grants.iter().all(|one| one.chain().seal().signature == grants[0].chain().seal().signature)
    );
    world.write("g", text);
    world.ok(r#"-d bob call tools pay.send '{"n":150}' --grant g"#);
    world.fails(r#"-d bob call tools pay.send '{"n":150}' --grant g"#, 3, "exhausted");
    world.fails(r#"-d bob call tools pay.send '{"n":200}' --grant g"#, 3, "constraint_failed");
    world.start(issue).feed("1\n{oops\n").fails(1, "line 2");
}

#[test]
fn a_grant_file_means_what_it_says_or_fails() {
    let world = World::new(&["alice", "worker", "tools", "bank", "carol", "dan"]);
    let pages = blocks(include_str!("../../../../docs/cli.md"), "toml");
    let example = pages.iter().find(|block| block.contains("[[rule]]")).unwrap();
    world.write("step.toml", format!("\u{feff}{}", example.replace('\n', "\r\n")));
    world.save("g", "-d alice grant --file step.toml --depth 2");
    let link = &world.json("inspect g --json")[0]["links"][0];
    assert_eq!((&link["depth"], &link["rules"][0]["uses"]), (&json!(2), &json!(null)));
    let pay = &link["rules"][2];
    assert_eq!(
        [&pay["uses"], &pay["budget"], &pay["approvals"]],
        [&json!(10), &json!({"amount": 5000}), &json!(1)]
    );
    world.fails(
        r#"inspect g --call pay.send --payload '{"to":"acme","amount":5001}'"#,
        3,
        "exhausted",
    );
    world.fails(
        r#"inspect g --call pay.send --payload '{"to":"acme","amount":5}'"#,
        3,
        "approval_required",
    );
    world.fails("-d alice grant --file step.toml --uses 1", 2, "--file");
    for (mistake, says) in [
        (example.replace("uses", "usess"), "did you mean \"uses\""),
        (example.replace("ttl", "TTL"), "did you mean \"ttl\""),
        (format!("{example}depth = 1"), "above the first"),
        (format!("uses = 1{example}"), "in each [[rule]]"),
        (example.replace("\"to in acme, globex\"", ""), "empty"),
        (example.replace("10", "-1"), "uses"),
    ] {
        world.write("step.toml", mistake);
        world.fails("-d alice grant --file step.toml", 1, says);
    }
}

#[test]
fn no_slip_in_a_grant_file_gives_a_wider_grant() {
    let world = World::new(&["alice", "worker", "tools"]);
    world.save("parent", "-d alice grant --to alice --allow 'pay.*' --ttl 1h --depth 1");
    let issue = "-d alice grant --file step.toml --from parent --to worker";
    for (slip, says) in [
        ("[[rule]]", "needs `allow`"),
        ("[[rule]]\nat = 'tools'\nuses = 1", "needs `allow`"),
        ("[[rule]]\nallow = 'pay.send'\n[[rule]]", "needs `allow`"),
        ("rule = []", "empty"),
        ("allow = []", "`allow` is empty"),
        ("budget = {}", "`budget` is empty"),
        ("at = 'tools'\nbudget = { a = 1, b = 2 }", "one budget"),
        ("approvers = []", "approvers"),
        ("approvals = 1", "needs `approvers`"),
        ("payload = { day = 2027-01-31 }", "in quotes"),
        ("ttl = '6M'", "in `ttl`"),
    ] {
        world.write("step.toml", slip);
        world.fails(issue, 1, says);
    }
    world.write("step.toml", "at = 'tools'\nuses = 1");
    world.save("g", issue);
    let rule = &world.json("inspect g --json")[0]["links"][1]["rules"][0];
    assert_eq!(rule["uses"], 1);
}

#[test]
fn once_does_not_replace_the_limits_of_a_file() {
    let world = World::new(&["alice", "worker", "tools"]);
    let issue = "-d alice grant --file step.toml --to worker --task t --ttl 5m --once 2";
    for limit in ["payload = '1'", "uses = 0"] {
        world.write("step.toml", format!("allow = 'pay.send'\nat = 'tools'\n{limit}"));
        world.fails(issue, 2, "leave out `uses` and `payload`");
    }
    world.write("step.toml", "[[rule]]\nallow = 'pay.send'\nat = 'tools'");
    world.save("g", issue);
    world.ok("inspect g --call pay.send --payload 2");
    world.fails("inspect g --call pay.send --payload 1", 3, "constraint_failed");
}

#[test]
fn discover_passes_over_a_refused_grant_unless_all_are() {
    let (world, _tools) = World::with_tools(&["bob"], ECHO);
    let grant = "-d alice grant --to bob --task t --ttl 1h";
    let early = world.ok(&format!("{grant} --allow notes.read --not-before 'in 1h'"));
    let good = world.ok(&format!("{grant} --allow pay.send"));
    world.write("g", format!("{early}\n{good}"));
    assert_eq!(world.ok("-d bob discover tools --grant g"), "pay.send");
    world.write("g", early);
    world.fails("-d bob discover tools --grant g", 3, "not_yet_valid");
}

#[test]
fn two_approvals_let_one_exact_call_through_once() {
    let (world, _tools) = World::with_tools(&["bob", "carol", "dan"], ECHO);
    world.save(
        "g",
        "-d alice grant --to bob --allow pay.send --ttl 5m --approver carol --approver dan",
    );
    let long = "x".repeat(5000);
    world.write(
        "payment",
        json!({ "memo": format!("\u{1b}[2K\u{202e}\n{long}"), "amount": 120 }).to_string(),
    );
    let call = "-d bob call tools pay.send @payment --grant g";
    let refusal = world.fails(call, 3, "approval_required");
    let request = refusal.split("saved as ").nth(1).unwrap().lines().next().unwrap();
    assert_eq!(world.json(&format!("inspect {request} --json"))[0]["payload"]["amount"], 120);

    world.fails(&format!("-d alice approve {request} --yes"), 1, "not among");
    for answer in ["", "n\n", "y\n"] {
        let unasked =
            world.shell(&format!("printf '{answer}' | sealwire -d carol approve {request}"));
        assert!(unasked.stdout.is_empty());
        unasked.fails(2, "no terminal");
    }
    let carol = world.run(&format!("-d carol approve {request} --yes"));
    assert!(carol.stderr.contains(&long) && carol.stderr.contains("\"amount\": 120"));
    assert!(!carol.stderr.contains(['\u{1b}', '\u{202e}']));
    world.write("carol.ok", carol.ok());
    let on_a_terminal = |answer| {
        let approve = format!("sealwire -d dan approve {request} > dan.ok");
        Running::start(world.program("script").args(["-qec", &approve, "/dev/null"])).feed(answer)
    };
    assert_eq!((on_a_terminal("\n").status, world.read("dan.ok")), (Some(1), String::new()));
    let piped = format!("sealwire -d dan approve - < {request} > dan.ok");
    let piped = Running::start(world.program("script").args(["-qec", &piped, "/dev/null"]));
    assert_eq!((piped.feed("n\n").status, world.read("dan.ok")), (Some(1), String::new()));
    assert!(on_a_terminal("y\n").ok().contains("[y/N]"));

    world.fails(&format!("{call} --approval carol.ok"), 3, "approval_required");
    let approved = format!("{call} --approval carol.ok --approval dan.ok");
    world.fails(&approved.replace("@payment", "1"), 3, "approval_required");
    assert_eq!(world.json(&approved)[0]["amount"], 120);
    world.fails(&approved, 3, "exhausted");
}
