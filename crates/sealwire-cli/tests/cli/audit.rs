//! The `audit` commands, and those that prove, export and erase.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sealwire::audit::{self, Local, Subject};
use sealwire::{Node, Request};
use serde_json::json;

use crate::support::{Running, World};

const ECHO: &str = "--exec notes.echo=cat";
/// A formula, markup, a terminal's escapes and a change of direction.
const HOSTILE: &str = "=1+1;@x <b>\u{1b}[2J\u{202e}\nfake";

fn world() -> (World, Running) {
    let (world, tools) = World::with_tools(&["auditor"], ECHO);
    world.ok(r#"-d alice call tools notes.echo '"first secret"' --task report --key step"#);
    world.ok(r#"-d alice call tools notes.echo '"second secret"' --task other"#);
    (world, tools)
}

#[test]
fn exports_and_directories_are_verified_traced_and_queried() {
    let (world, _tools) = world();
    world.shell("for it in alice tools; do sealwire -d $it log export > $it.export; done").ok();
    world.shell("! grep -q secret tools.export; sealwire -d tools log export --payloads | grep -qa secret").ok();
    for sources in ["alice tools", "alice.export tools.export"] {
        let report = &world.json(&format!("audit verify {sources} --json"))[0];
        assert_eq!(
            (&report["findings"], &report["logs"][1]["receipts_matched"]),
            (&json!([]), &json!(2))
        );
        let trace = world.ok(&format!("audit trace report {sources}"));
        assert!(trace.contains("alice -> tools notes.echo: admitted, done after"), "{trace}");
        assert!(
            trace.contains("key \"step\"") && trace.contains("tools -> alice reply"),
            "{trace}"
        );
        let counts =
            world.json(&format!("audit query {sources} --sender alice --count-by kind --json"));
        assert_eq!(counts, [json!({ "kind": "request", "count": 4 })]);
    }
    let missing = world.run("audit verify tools.export");
    assert!(missing.text().contains(&format!("gap, missing: {}", world.ok("-d alice id"))));
    missing.fails(1, "--partial");
    world.ok("audit verify tools.export --partial");
    world.fails("audit trace absent alice", 1, "no envelope");
    world.fails("audit verify alice/sealwire.toml", 1, "not an export");
    world.fails("audit verify nowhere", 1, "nowhere");

    world.shell("sed -i s/step/stop/ tools.export").ok();
    let changed = world.run("audit verify alice.export tools.export");
    assert!(changed.text().contains("alarm, rewritten: tools"), "{}", changed.text());
    changed.fails(1, "not whole");
    world.fails("audit evidence report tools.export", 1, "does not hold");
}

#[test]
fn heads_receipts_proofs_and_evidence_are_inspected_offline_also_after_erasure() {
    let (world, _tools) = world();
    let sent = &world.json("-d alice log query --task report --json")[0]["position"];
    let listed = world.run("audit evidence report alice tools");
    assert!(listed.stderr.contains("payloads: none") && listed.stderr.contains("\"step\""));
    world.write("evidence", listed.ok());
    world.save("open", "audit evidence report alice tools --payloads");
    world.save("head", "-d tools log head");
    world.save("receipt", &format!("-d alice log prove {sent} --receipt"));
    world.fails("-d alice log erase", 2, "--task");
    world.fails("-d alice log erase --before 6m", 2, "needs a unit");
    assert_eq!(world.ok("-d alice log erase --before 30d"), "payloads erased: 0");
    for node in ["alice", "tools"] {
        assert_eq!(world.ok(&format!("-d {node} log erase --task report")), "payloads erased: 2");
    }
    world.shell("! grep -rq 'first secret' alice tools; grep -rq 'second secret' tools").ok();
    assert!(world.ok("-d tools log verify").contains("not checked: 2"));
    world.save("proof", &format!("-d alice log prove {sent} --payload"));
    world.fails("-d alice log prove 999999", 1, "nothing at position");
    assert!(world.ok("-d tools log archive old").starts_with("nothing to archive"));
    world.fails("-d tools log archive tools/old", 1, "outside");

    for file in ["evidence", "open", "head", "receipt", "proof"] {
        let (text, told) = (world.read(file), world.ok(&format!("inspect {file}")));
        assert!(
            told.contains(", verified") && told.contains("first secret") == (file == "open"),
            "{told}"
        );
        world.write("saved", format!("\u{feff}\r\n{}", text.replace('\n', "\r\n")));
        assert_eq!(
            world.json("inspect saved --json"),
            world.json(&format!("inspect {file} --json"))
        );
        let (at, mut changed) = (text.len() - 20, text.clone());
        changed.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
        world.write("changed", changed);
        world.fails("inspect changed", 1, "changed");
    }
}

#[test]
fn a_peer_is_audited_under_a_grant_whether_or_not_the_auditors_node_runs() {
    let (world, _tools) = world();
    let peer = world.ok("-d tools id");
    world.save("all", "-d tools grant --to auditor --allow 'sealwire.audit.*' --ttl 1h");
    let by_name =
        "-d tools grant --to auditor --allow 'sealwire.*' --where 'task = report' --ttl 1h";
    world.save("by-name", by_name);
    world.fails("-d auditor audit trace report tools --under by-name", 1, "`originator = ID`");
    world.save("one", &format!("{by_name} --where 'originator = {}'", world.ok("-d alice id")));
    let address = world
        .read("auditor/sealwire.toml")
        .split(&peer)
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap()
        .to_owned();
    world.fails(&format!("-d auditor audit query {peer}{address}"), 3, "untrusted_root");
    for is_running in [false, true] {
        let _auditor = is_running.then(|| world.serve("auditor", ""));
        world.ok("-d auditor audit verify ./alice tools --grant all");
        assert_eq!(
            world.ok("-d auditor audit query tools --under all --capability notes.echo --count"),
            "4"
        );
        assert_eq!(world.json("-d auditor audit query tools --under one --json").len(), 2);
        world.save("evidence", "-d auditor audit evidence report tools --under one --payloads");
        assert!(world.ok("inspect evidence").contains("first secret"));
        for command in ["evidence", "trace"] {
            let command = format!("-d auditor audit {command} other tools --under one");
            assert!(!world.fails(&command, 3, "constraint_failed").contains("no envelope"));
        }
        let partial = world.run("-d auditor audit trace other ./alice tools --under one");
        assert!(partial.text().contains("alice -> tools notes.echo"));
        partial.fails(3, "1 of 2 logs could not be read");
        let report = world.run("-d auditor audit verify tools --under one").text();
        assert!(report.contains("\n      hint: ") && !report.contains("\\u{a}"), "{report}");
        world.fails(
            "-d auditor audit evidence report tools --under all --payloads",
            3,
            "not_granted",
        );
    }
    assert_eq!(
        world.requests("tools", "--capability sealwire.payloads.task --verdict admitted").len(),
        2
    );
}

#[test]
fn a_query_follows_the_log() {
    let (world, _tools) = world();
    world.save("all", "-d tools grant --to auditor --allow 'sealwire.audit.*' --ttl 1h");
    let commands =
        ["-d tools log query", "audit query tools", "-d auditor audit query tools --under all"];
    for (earlier, command) in (2..).zip(commands) {
        let mut follower = world
            .start(&format!("{command} --capability notes.echo --outcome done --follow --json"));
        let mut lines = BufReader::new(follower.child().stdout.take().unwrap()).lines();
        assert_eq!(lines.by_ref().take(earlier).count(), earlier);
        world.ok(&format!("-d alice call tools notes.echo 1 --key new-{earlier}"));
        assert!(lines.next().unwrap().unwrap().contains(&format!("new-{earlier}")));
    }
}

#[test]
fn peers_text_stays_text_in_the_terminal_and_in_csv() {
    let (world, _tools) = World::with_tools(&[], ECHO);
    let hostile = shlex::try_quote(HOSTILE).unwrap();
    world.save(
        "grant",
        &format!(
            "-d alice grant --to alice --allow '*' --task report --principal {hostile} --ttl 1h"
        ),
    );
    world.write("payload", json!(HOSTILE).to_string());
    world.ok(&format!("-d alice call tools notes.echo @payload --grant grant --key {hostile}"));
    world.save("evidence", "audit evidence report alice tools --payloads");
    for command in [
        "-d tools log query --csv",
        "-d tools log query --json",
        "-d tools log query --count-by principal",
        "audit query tools --count-by principal --csv",
        "audit trace report tools",
        "audit trace report tools --json",
        "audit evidence report tools",
        "inspect evidence",
    ] {
        let ran = world.run(command);
        let text = ran.stderr.clone() + &ran.ok();
        assert!(
            text.contains("<b>") && !text.contains(['\u{1b}', '\u{202e}']),
            "{command}: {text}"
        );
        assert!(!text.contains("\nfake"), "{command}: {text}");
    }
    let (csv, json) =
        (world.ok("-d tools log query --csv"), world.json("-d tools log query --json"));
    let mut csv = csv::Reader::from_reader(csv.as_bytes());
    let (heading, row) = (csv.headers().unwrap().clone(), csv.records().next().unwrap().unwrap());
    assert_eq!(heading.len(), json[0].as_object().unwrap().len());
    for (name, cell) in heading.iter().zip(&row) {
        match name {
            "principal" | "key" => {
                assert!(cell.starts_with("'=1+1;'@x <b>") && json[0][name] == HOSTILE)
            }
            _ => assert_eq!(
                cell,
                json[0].get(name).unwrap().to_string().trim_matches('"').replace("null", "")
            ),
        }
    }
}

#[test]
fn erasure_reaches_saved_approval_requests() {
    let (world, _tools) = World::with_tools(&["carol"], ECHO);
    let terms = "--allow notes.echo --at tools --approver carol --task report --ttl 1h";
    world.save("grant", &format!("-d alice grant --to alice {terms}"));
    world.fails("-d alice call tools notes.echo 1 --grant grant", 3, "approval_required");
    world.ok("-d alice call tools notes.echo 1 --task other");
    for (task, left) in [("other", 1), ("report", 0)] {
        world.ok(&format!("-d alice log erase --task {task}"));
        assert_eq!(world.path("alice/approval-requests").read_dir().unwrap().count(), left);
    }
}

#[test]
fn erasure_says_what_it_left_and_refuses_an_unknown_task() {
    let (world, _tools) = World::with_tools(&[], ECHO);
    let terms = "--allow notes.echo --where 'to = ada' --task mail --principal ann --ttl 1h";
    world.save("grant", &format!("-d alice grant --to alice {terms}"));
    world.ok(r#"-d alice call tools notes.echo '{"to": "ada"}' --grant grant --key step"#);
    let erased = world.run("-d alice log erase --task mail");
    for left in ["condition on `to`: 1", "principal: 1", "idempotency key: 1"] {
        assert!(erased.stderr.contains(left), "{}", erased.stderr);
    }
    assert_eq!(erased.ok(), "payloads erased: 2");
    let again = &world.json("-d alice log erase --task mail --json")[0];
    assert_eq!(
        again["left"][0],
        serde_json::json!({"kind": "condition", "field": "to", "count": 1})
    );
    world.fails("-d alice log erase --task mial", 1, "has no task");
    world.fails("-d alice log erase --task mail --originator tools", 1, "has no task");
}

#[test]
fn evidence_lists_the_fields_that_its_verdicts_name() {
    let (world, _tools) = World::with_tools(&[], ECHO);
    let terms = "--allow notes.echo --where 'dose <= 5' --task report --ttl 1h";
    world.save("grant", &format!("-d alice grant --to alice {terms}"));
    world.fails(r#"-d alice call tools notes.echo '{"dose": 6}' --grant grant"#, 3, "dose");
    world.run("audit evidence report alice").fails(0, r#"fields that verdicts name: "dose""#);
}

#[test]
fn a_task_is_found_by_a_running_nodes_index_and_else_in_the_journal() {
    let (world, tools) = world();
    let trace = |path: &str| {
        let was_indexed = Arc::new(AtomicBool::new(false));
        let seen = was_indexed.clone();
        let progress = Arc::new(move |_, _| seen.store(true, Ordering::Relaxed));
        let log = Local::open(world.path(path)).unwrap().with_archives(vec![]);
        let trace =
            audit::trace(&[log.with_progress(progress).shared()], &Subject::named("report"));
        assert_eq!(trace.steps.len(), 2);
        (json!(trace), was_indexed.load(Ordering::Relaxed))
    };
    let (asked, was_indexed) = trace("tools");
    assert!(!was_indexed);
    assert_eq!(trace("tools/log"), (asked.clone(), true));
    // Killed, so that its socket stays behind.
    drop(tools);
    assert_eq!(trace("tools"), (asked, true));
}

/// A user, a planner, seventeen workers and a bank. One worker asks for more than it was granted.
#[tokio::test(flavor = "multi_thread")]
async fn an_auditor_finds_who_caused_a_refusal_among_twenty_nodes() -> sealwire::Result<()> {
    let world = World::new(&[]);
    let node =
        |name: &str| Node::builder(world.path(&format!("nodes/{name}"))).listen("127.0.0.1:0");
    let user = node("user").start().await?;
    let serving = |name: &str| node(name).trust(&user, "*");
    let bank = serving("bank").handle("pay", |_: Request<serde_json::Value>| async { Ok(()) });
    let mut nodes = vec![bank.start().await?];
    for number in 1..=17 {
        let work = move |request: Request<()>| async move {
            let payment = json!({ "amount": if number == 13 { 900 } else { number } });
            Ok(request.task().call::<()>("bank", "pay", &payment).await?)
        };
        let worker = serving(&format!("worker{number}")).peer("bank", &nodes[0]);
        nodes.push(worker.handle("work", work).start().await?);
    }
    let workers = Vec::from_iter(nodes[1..].iter().map(Node::peer));
    let plan = move |request: Request<()>| {
        let (task, workers) = (request.task(), workers.clone());
        async move {
            for worker in workers {
                let grant = task.grant(&worker).allow("pay").when("amount <= 100").issue()?;
                task.call::<()>(&worker, "work", &()).delegate(grant).await.ok();
            }
            Ok(())
        }
    };
    let planner = serving("planner").handle("plan", plan).start().await?;
    let task = user.task("payroll").principal("ada").allow("*").open()?;
    task.call::<()>(&planner, "plan", &()).delegate(task.grant(&planner).depth(1).issue()?).await?;
    // Half of them have stopped by the time of the audit.
    for node in &nodes[..10] {
        node.shutdown().await?;
    }

    world.shell("cd nodes; for it in *; do sealwire -d $it log export > ../$it.export; done").ok();
    for logs in ["nodes/*", "*.export"] {
        let audit = |command: &str| world.shell(&format!("sealwire audit {command} {logs}")).ok();
        assert_eq!(audit("verify").matches(" ok ").count(), 20);
        let trace = audit("trace payroll");
        assert_eq!(trace.matches("-> bank pay: admitted, done").count(), 16, "{trace}");
        let (_, refusal) = trace.split_once("worker13 -> bank pay: constraint_failed").unwrap();
        let details = refusal.lines().skip(1).take_while(|line| line.contains("  | "));
        let details = details.collect::<String>();
        for fact in ["for \"ada\"", "user -> planner", "planner -> worker13", "in \"amount\""] {
            assert!(details.contains(fact), "{fact}: {details}");
        }
        world.write("evidence", audit("evidence payroll"));
        let evidence = &world.json("inspect evidence --json")[0]["discloses"];
        assert_eq!(evidence["identities"].as_array().unwrap().len(), 20);
        assert_eq!((&evidence["envelopes"], &evidence["payloads"]), (&json!(69), &json!(0)));
    }
    let without = world.shell("rm worker13.export; sealwire audit verify *.export");
    let missing = format!("gap, missing: {}", nodes[13].identity());
    assert!(without.text().contains(&missing), "{}", without.text());
    Ok(())
}

#[test]
fn erasing_a_name_that_two_originators_use_needs_the_originator() {
    let (world, _tools) = World::with_tools(&["bob"], "--exec echo=cat");
    let call = |name| format!("-d {name} call tools echo 1 --task report");
    world.ok(&call("alice"));
    // A stranger who only claims the name does not stand in the way.
    world.fails(&call("bob"), 3, "untrusted_root");
    world.ok("-d tools log erase --task report --before 30d");
    world.ok("-d tools trust add bob echo");
    world.ok(&call("bob"));
    world.fails("-d tools log erase --task report", 1, &world.ok("-d bob id"));
    for name in ["bob", "alice"] {
        let erased =
            world.run(&format!("-d tools log erase --task report --originator {name} --json"));
        let erased: serde_json::Value = serde_json::from_slice(&erased.stdout).unwrap();
        // A reply stays until its receipt has come.
        assert!(matches!(erased["payloads"].as_u64(), Some(1 | 2)), "{name}: {erased}");
    }
}
