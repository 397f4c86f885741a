//! Version 1 of every format stays readable, and a newer one is refused and left as it is.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use sealwire::audit::Collection;
use sealwire::internal::proto::cbor::{Malformed, Reader, Wire};
use sealwire::internal::proto::grant::encode_text;
use sealwire::{ApprovalRequest, Grant};
use sealwire_test_postgres::Server;
use serde_json::{Value, json};

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
const NODES: [&str; 3] = ["alice", "worker", "tools"];
const JOURNAL: &str = "tools/log/journal/00000000000000000000.journal";
const KEYED: &str = "-d worker call tools notes.write --grant standing.grant";

fn copy() -> World {
    copy_of("v1")
}

pub fn copy_of(folder: &str) -> World {
    let world = World::new(&[]);
    let mut copy = world.program("cp");
    Running::start(copy.args(["-R", &format!("{FIXTURES}/{folder}/."), "."])).finish().ok();
    world.shell("chmod -R u+w,go= .").ok();
    world
}

/// With the indexes, and without.
fn copies() -> [World; 2] {
    let bare = copy();
    NODES.iter().for_each(|name| fs::remove_dir_all(bare.path(name).join("log/sled")).unwrap());
    [copy(), bare]
}

fn restore(world: &World) -> Server {
    let server = Server::start().unwrap();
    server.sql(&format!("\\i '{}'", world.path("postgres.sql").display())).unwrap();
    let settings = world.read("hosted/sealwire.toml");
    world.write("hosted/sealwire.toml", format!("postgres = {:?}\n{settings}", server.url()));
    server
}

/// A later release may add fields to a row.
#[track_caller]
fn assert_answers(world: &World, query: &str, name: &str) {
    let (rows, kept) = (world.json(query), world.read(&format!("answers/{name}.jsonl")));
    assert_eq!(rows.len(), kept.lines().count(), "{query}");
    for (row, kept) in rows.iter().zip(kept.lines()) {
        for (field, value) in serde_json::from_str::<BTreeMap<String, Value>>(kept).unwrap() {
            assert_eq!(row.get(&field), Some(&value), "{query}: {field} of {kept}");
        }
    }
}

#[track_caller]
fn assert_whole(world: &World, name: &str, entries: u64) {
    let report = world.ok(&format!("-d {name} log verify"));
    assert!(report.starts_with(&format!("ok: {entries} entries")), "{report}");
    assert_answers(world, &format!("-d {name} log query --json"), name);
}

#[test]
fn directories_open_whole() {
    for world in copies() {
        for (name, entries) in NODES.into_iter().zip([35, 43, 82]) {
            assert_whole(&world, name, entries);
        }
        world.ok("audit verify alice worker tools");
    }
}

#[test]
fn a_node_goes_on_with_its_keys_counts_and_revocations() {
    for world in copies() {
        let tools = world.serve("tools", "--exec 'notes.*=echo 2' --exec 'pay.send=echo 2'");
        let call = |rest: &str| format!("-d worker call tools {rest}");
        let read = call(r#"notes.read '{"path": "/srv/a/2"}' --grant counted.grant"#);
        assert_eq!(world.ok(&read), "2");
        world.fails(&read, 3, "exhausted");
        world.fails(&call(r#"pay.send '{"amount": 31}' --grant budget.grant"#), 3, "exhausted");
        world.ok(&call(r#"pay.send '{"amount": 30}' --grant budget.grant"#));
        world.fails(&call("notes.list --grant revoked.grant"), 3, "revoked");

        let again = format!(r#"{KEYED} '"first answer"' --task keyed --key step-1"#);
        assert_eq!(world.ok(&again), r#""first answer""#);
        world.ok("audit verify alice worker tools");

        // Now only the receiver's log knows the keys.
        fs::remove_dir_all(world.path("worker/log")).unwrap();
        world.ok("-d worker init --new-log");
        assert_eq!(world.ok(&again), r#""first answer""#);
        world.fails(&format!(r#"{KEYED} '"a secret"' --task private --key step-2"#), 3, "erased");
        tools.signal(Signal::TERM).finish().ok();
        world.ok("-d tools log verify");
    }
}

#[test]
fn what_was_passed_around_still_verifies() {
    let world = copy();
    world.ok(r#"inspect counted.grant --call notes.read --payload '{"path": "/srv/a/x"}'"#);
    world.fails("inspect standing.grant --call pay.send", 3, "not_granted");
    assert_eq!(world.json("inspect payment.request --json")[0]["payload"], json!({"amount": 5}));
    world.ok("-d alice approve payment.request --yes");
    let evidence = world.ok("inspect report.evidence");
    assert!(evidence.starts_with("Evidence, verified") && evidence.contains("/srv/a/1"));
    assert!(world.ok("inspect tools.head").contains("at 82 entries"));
    world.ok("audit verify alice worker tools.export");
    assert_answers(&world, "audit query tools.export --json", "tools");
}

#[test]
fn the_lock_file_still_approves_its_tool() {
    let world = copy();
    // A lock file counts without a new yes only where version 1 has run.
    world.shell("cp -R tools/key.pem tools/log gateway").ok();
    let status = world.ok("-d gateway mcp status");
    assert!(status.contains("server.sh is in the gateway's directory"), "{status}");
    world.shell("mv gateway/server.sh .").ok();
    let item = &world.json("-d gateway mcp status --json")[0]["items"][0];
    assert_eq!([&item["name"], &item["standing"]], ["notes.count", "approved"]);
    assert_eq!(item["differs_from_review"], false);
}

#[test]
fn the_dump_restores_and_a_newer_schema_is_left_alone() {
    let world = copy();
    let server = restore(&world);
    let url = server.url();
    assert_whole(&world, "hosted", 12);
    assert_answers(&world, &format!("audit query {url} --json"), "collected");
    world.ok(&format!("audit verify {url} --partial"));
    server.sql("TRUNCATE sealwire.pages").unwrap();
    assert_whole(&world, "hosted", 12);
    let hosted = world.serve("hosted", "--exec 'notes.*=echo 2'");
    let again = r#"-d hosted call hosted notes.write '"hosted answer"' --key step-1"#;
    assert_eq!(world.ok(again), r#""hosted answer""#);
    let version = |schema| server.sql(&format!("SELECT max(version) FROM {schema}.versions"));
    assert_eq!(version("sealwire").unwrap(), "2");
    assert_eq!(version("sealwire_audit").unwrap(), "1", "it has only been read");
    tokio::runtime::Runtime::new().unwrap().block_on(Collection::create(&url)).unwrap();
    assert_eq!(version("sealwire_audit").unwrap(), "2");
    world.ok(&format!("audit verify {url} --partial"));
    hosted.signal(Signal::TERM).finish().ok();

    let newer =
        ["sealwire", "sealwire_audit"].map(|it| format!("INSERT INTO {it}.versions VALUES (3)"));
    server.sql(&newer.join(";")).unwrap();
    let all = "SELECT query_to_xml(format('TABLE %I.%I', schemaname, tablename), true, true, '')
        FROM pg_tables WHERE schemaname LIKE 'sealwire%' ORDER BY schemaname, tablename";
    let before = server.sql(all).unwrap();
    let (collect, verify) = (
        format!("-d alice audit collect hosted --once --into {url}"),
        format!("audit verify {url}"),
    );
    assert_refused(&world, &["-d hosted serve", "-d hosted log verify", &collect, &verify]);
    assert!(server.sql(all).unwrap() == before);
}

/// Each command says to upgrade, and no file changes or appears.
#[track_caller]
fn assert_refused(world: &World, commands: &[&str]) {
    let files = || -> BTreeMap<PathBuf, Vec<u8>> {
        let all =
            walk(&world.path("")).into_iter().filter_map(|it| Some((fs::read(&it).ok()?, it)));
        let all = all.filter(|(_, path)| !path.ends_with(".gitignore"));
        // Locks are empty files.
        all.filter(|(bytes, _)| !bytes.is_empty()).map(|(bytes, path)| (path, bytes)).collect()
    };
    let before = files();
    for command in commands {
        let ran = world.run(command);
        let said = ran.text() + &ran.stderr;
        assert!(ran.status == Some(1) && said.contains("upgrade Sealwire"), "{command}: {said}");
        let after = files();
        let changed =
            after.keys().chain(before.keys()).find(|it| after.get(*it) != before.get(*it));
        assert_eq!(changed, None, "{command}");
    }
}

fn edit(world: &World, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(world.path(name)).unwrap();
    change(&mut bytes);
    world.write(name, bytes);
}

fn replace(bytes: &mut Vec<u8>, old: &[u8], new: &[u8]) {
    let at = bytes.windows(old.len()).position(|it| it == old).unwrap();
    bytes.splice(at..at + old.len(), new.iter().copied());
}

#[test]
fn a_newer_directory_is_refused_and_its_index_is_neither_changed_nor_rebuilt() {
    type Change = fn(&mut Vec<u8>);
    let changes: [(_, Change); 3] = [
        (JOURNAL, |bytes| bytes[16] = 3),
        ("tools/log/journal/head", |bytes| *bytes = b"sealwire head 2\n...".into()),
        ("tools/sealwire.toml", |bytes| *bytes = b"version = 2\nlisten = [1]\nmore = 1".into()),
    ];
    for (name, change) in changes {
        for world in copies() {
            edit(&world, name, change);
            let commands = [
                "-d tools serve",
                "-d tools serve --new-log",
                "-d tools log verify",
                "-d tools log query",
                "-d tools log export",
                "-d tools log recover",
                "-d tools log erase --task report",
                "-d tools trust add worker extra",
            ];
            assert_refused(&world, &commands);
            // An auditor needs only the log.
            if name.contains("journal") {
                assert_refused(&world, &["audit verify tools"]);
            }
        }
    }
}

#[test]
fn a_newer_export_or_archive_is_refused() {
    let world = copy();
    edit(&world, "tools.export", |it| replace(it, b"export 1\n", b"export 3\n"));
    world.shell("mkdir old; cp tools.export old/0.archive").ok();
    let commands = [
        "audit verify tools.export",
        "audit query tools.export",
        "audit trace report tools --archives old",
    ];
    assert_refused(&world, &commands);
}

/// An encoding in which the first link is of version 2.
struct Newer<T>(T);

impl<T: Wire> Wire for Newer<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        replace(out, b"\x8d\x01\x58\x20", b"\x8d\x02\x58\x20");
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        T::take(reader).map(Self)
    }
}

fn newer_grant(world: &World) -> String {
    encode_text("sealwire-grant", &Newer(world.read("standing.grant").parse::<Grant>().unwrap()))
}

#[test]
fn newer_texts_are_refused() {
    let world = copy();
    world.write("newer.grant", newer_grant(&world));
    let request: ApprovalRequest = world.read("payment.request").parse().unwrap();
    world.write("payment.request", encode_text("sealwire-approval-request", &Newer(request)));
    // In base64, `82 01` and `82 02`.
    edit(&world, "report.evidence", |it| replace(it, b":ggG", b":ggK"));
    let commands = [
        "inspect newer.grant",
        "-d worker call tools notes.read --grant newer.grant",
        "inspect payment.request",
        "-d alice approve payment.request",
        "inspect report.evidence",
    ];
    assert_refused(&world, &commands);
}

#[test]
fn newer_kept_files_are_not_passed_over() {
    for (folder, command) in [
        ("worker/standing", "-d worker revoke --identity tools"),
        ("alice/audiences", "-d alice revoke --identity worker"),
    ] {
        let world = copy();
        let newer =
            if folder.ends_with("standing") { newer_grant(&world) } else { "version 2".into() };
        fs::write(walk(&world.path(folder)).pop().unwrap(), newer).unwrap();
        world.fails(command, 1, "upgrade Sealwire");
    }
}

#[test]
fn a_task_that_version_1_granted_is_revoked_at_its_audiences() {
    assert_task_of_version_1_is_revoked(copy());
}

#[test]
fn a_task_that_version_1_granted_with_no_audience_is_revoked_at_the_known_peers() {
    let world = copy();
    std::fs::remove_dir_all(world.path("alice/audiences")).unwrap();
    assert_task_of_version_1_is_revoked(world);
}

fn assert_task_of_version_1_is_revoked(world: World) {
    let _tools = world.serve("tools", "--exec 'notes.*=echo 2'");
    let task = world.json("inspect counted.grant --json")[0]["task"].as_str().unwrap().to_owned();
    assert!(world.ok(&format!("-d alice revoke --task {task}")).contains("receipted: tools"));
    world.fails(
        r#"-d worker call tools notes.read '{"path": "/srv/a/2"}' --grant counted.grant"#,
        3,
        "revoked",
    );
}

#[test]
fn newer_mcp_files_are_refused() {
    for (name, old, new) in [
        ("gateway/mcp.toml", "version = 1", "version = 2\nmore = 1"),
        ("gateway/mcp.lock", r#""version": 1"#, r#""version": 2, "more": 1"#),
    ] {
        let world = copy();
        edit(&world, name, |it| replace(it, old.as_bytes(), new.as_bytes()));
        let before = ["gateway/mcp.toml", "gateway/mcp.lock"].map(|name| world.read(name));
        for command in ["status", "approve notes.count --labels external", "withdraw notes.count"] {
            world.fails(&format!("-d gateway mcp {command}"), 1, "upgrade Sealwire");
        }
        assert_eq!(["gateway/mcp.toml", "gateway/mcp.lock"].map(|name| world.read(name)), before);
    }
}
