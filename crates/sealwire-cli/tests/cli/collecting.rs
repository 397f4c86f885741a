//! `audit collect`, and the commands that read its database.

use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;
use sealwire_test_postgres::{PASSWORD, Server};

use crate::support::*;

fn sql(server: &Server, statements: &str) -> String {
    server.sql(&format!("SET search_path = sealwire_audit; {statements}")).unwrap()
}

/// Both nodes serve, and trust `auditor` itself.
fn fleet() -> (World, Server, [Running; 2]) {
    let (world, tools) = World::with_tools(&["auditor"], "--exec echo=cat");
    for name in ["alice", "tools"] {
        world.ok(&format!("-d {name} trust add auditor 'sealwire.audit.*'"));
    }
    let alice = world.serve("alice", "");
    (world, Server::start().unwrap(), [alice, tools])
}

#[test]
fn the_guide_works_for_a_new_user() {
    let (world, server) = (World::new(&["tools"]), Server::start().unwrap());
    let mut tools = Running::start(&mut world.command("-d tools serve --exec echo=cat"));
    let address = tools.address().to_string();
    world.ok(&format!(
        "-d tools call {}@{address} echo 1 --task report-42",
        world.ok("-d tools id")
    ));
    let guide = blocks(include_str!("../../../../docs/collecting.md"), "sh").concat();
    let guide = guide.replace("tools.internal:7401", &address).replace("--under", "--once --under");
    let printed =
        world.shell(&guide.replace("postgres://audit@db.internal/audit", &server.url())).ok();
    assert!(printed.contains("echo"), "{printed}");
}

#[test]
fn a_collector_that_is_killed_again_and_again_leaves_no_gap_or_repeat() {
    let (world, server, _nodes) = fleet();
    let collect = format!("-d auditor audit collect --into {} --interval 0", server.url());
    world.ok(&format!("{collect} --once"));
    let collected = || sql(&server, "SELECT sum(entries) FROM logs");
    std::thread::scope(|scope| {
        let kills = scope.spawn(|| {
            for round in 0..6 {
                // Every other one dies in the middle of a transaction, held at its last statement.
                let mut psql = (round % 2 == 0).then(|| {
                    let mut psql = Running::start(world.program("psql").args(["-X", &server.url()]));
                    let lock = b"BEGIN; LOCK sealwire_audit.heads;\n";
                    psql.child().stdin.as_ref().unwrap().write_all(lock).unwrap();
                    let held = "SELECT count(*) FROM pg_locks \
                        WHERE relation = 'heads'::regclass AND mode = 'AccessExclusiveLock' AND granted";
                    eventually(|| sql(&server, held) == "1");
                    psql
                });
                let (before, collector) = (collected(), world.start(&collect));
                let waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'heads'::regclass AND NOT granted";
                match psql {
                    Some(_) => eventually(|| sql(&server, waiting) != "0"),
                    None => eventually(|| collected() != before),
                }
                collector.signal(Signal::KILL).finish();
                psql.take().map(Running::finish);
            }
        });
        while !kills.is_finished() {
            world.ok("-d alice call tools echo 1");
        }
    });
    world.ok(&format!("{collect} --once"));

    let calls = world.requests("tools", "--capability echo");
    let row = |it: &serde_json::Value| {
        format!("{}|{}|done", it["position"], it["digest"].as_str().unwrap())
    };
    let select = "SELECT position, encode(digest, 'hex'), outcome FROM envelopes \
        WHERE capability = 'echo' AND direction = 'in' AND kind = 'request' ORDER BY position";
    assert!(!calls.is_empty());
    assert_eq!(sql(&server, select), Vec::from_iter(calls.iter().map(row)).join("\n"));
    let whole = "SELECT bool_and(entries = (SELECT count(*) FROM entries it WHERE it.log = logs.log)) FROM logs";
    assert_eq!(sql(&server, whole), "t");
    world.ok(&format!("audit verify {}", server.url()));
}

#[test]
fn the_audit_commands_read_it_by_url_and_a_node_that_is_down_holds_no_other_up() {
    let (world, server, [_alice, tools]) = fleet();
    let url = server.url();
    let said = world.fails(&format!("audit verify {url}"), 1, "holds no collected logs");
    let mistyped =
        world.fails(&format!("audit verify {}", url.replace("postgres:", "pg:")), 1, "URL");
    world.ok("-d alice call tools echo 1 --task report");
    tools.signal(Signal::TERM).finish().ok();
    let collector = world.start(&format!("-d auditor audit collect --into {url} --interval 0"));
    eventually(|| server.sql("SELECT count(*) FROM sealwire_audit.logs").is_ok_and(|it| it == "1"));
    assert!(
        world
            .run(&format!("audit verify {url}"))
            .text()
            .contains("nothing of it has been collected")
    );

    let _tools = world.serve("tools", "--exec echo=cat");
    let tasks = "SELECT count(DISTINCT log) FROM envelopes WHERE capability = 'echo'";
    eventually(|| sql(&server, tasks) == "2");
    let stopped = collector.signal(Signal::TERM).finish();
    assert!(stopped.stderr.contains("collecting 2 nodes into postgres://"), "{}", stopped.stderr);
    assert!(![said, mistyped, stopped.stderr.clone()].concat().contains(PASSWORD));
    stopped.ok();

    world.fails("-d alice call tools absent", 3, "no_handler");
    world.ok(&format!("-d auditor audit collect tools --into {url} --once"));
    let examples = blocks(include_str!("../../../../docs/collecting.md"), "sql").concat();
    assert!(server.sql(&examples).unwrap().ends_with("|absent|no_handler|1"));

    server.sql("CREATE ROLE reader LOGIN PASSWORD 'reader' IN ROLE pg_read_all_data").unwrap();
    let url = format!("postgres://reader:reader@127.0.0.1:{}/postgres", server.port());
    assert_eq!(
        world.ok(&format!("audit trace report {url}")),
        // Names are collected only with payloads.
        world.ok("audit trace report alice tools").replace(r#", named "report""#, "")
    );
    assert_eq!(world.json(&format!("audit query {url} --capability echo --json")).len(), 4);
    world.save("evidence", &format!("audit evidence report {url}"));
    world.ok("inspect evidence");

    let (mut page, mut address) = (world.start(&format!("audit ui {url}")), String::new());
    BufReader::new(page.child().stdout.as_mut().unwrap()).read_line(&mut address).unwrap();
    let (host, token) =
        address.trim().trim_start_matches("http://").split_once("/#token=").unwrap();
    let get =
        |path| get(host, &format!("/api/{path}"), &format!("Authorization: Bearer {token}\r\n"));
    assert!(get("setting").contains("\"tools\""));
    eventually(|| get("trace?task=report").contains("\"capability\":\"echo\""));
    get("verify");
    eventually(|| get("state").contains("\"receipts_matched\":1"));
}
