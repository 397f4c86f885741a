//! Querying, verifying and copying logs.

use std::fs;

use rustix::process::Signal;
use sealwire::Node;

use crate::support::{World, walk};

const COUNT: &str = "--exec 'count=echo >> runs; wc -l < runs'";

fn journal(world: &World, name: &str) -> Vec<Option<Vec<u8>>> {
    walk(&world.path(name).join("log/journal")).iter().map(|path| fs::read(path).ok()).collect()
}

#[test]
fn each_condition_narrows_a_query() {
    let (world, _tools) = World::with_tools(&["bob"], COUNT);
    world.save("g", "-d alice grant --to bob --allow count --task t --principal ann --uses 1 --at tools --ttl 5m");
    world.ok("-d alice call tools count");
    world.ok("-d bob call tools count --grant g");
    world.fails("-d bob call tools count --grant g", 3, "exhausted");
    world.fails("-d bob call tools other", 3, "untrusted_root");
    let all = world.requests("tools", "");
    for (conditions, expected) in [
        ("--task t".into(), &[1, 2][..]),
        (format!("--task {}", all[0]["task"]), &[0]),
        ("--originator alice --sender bob".into(), &[1, 2]),
        ("--receiver bob".into(), &[]),
        ("--principal ann --outcome done".into(), &[1]),
        ("--grant g --verdict exhausted".into(), &[2]),
        (format!("--grant {}", all[0]["grant"]), &[0]),
        ("--capability other".into(), &[3]),
        (format!("--since {} --until {}", all[1]["time"], all[3]["time"]), &[1, 2]),
        ("--since '1h ago' --until 'in 1h'".into(), &[0, 1, 2, 3]),
        (format!("--after {} --limit 2", all[0]["position"]), &[1, 2]),
    ] {
        let expected: Vec<_> = expected.iter().map(|&index| all[index].clone()).collect();
        assert_eq!(world.requests("tools", &conditions), expected, "{conditions}");
    }
    let table = world.ok("-d tools log query --verdict exhausted");
    assert!(table.lines().count() == 2 && table.contains(" bob "), "{table}");
}

#[test]
fn a_long_query_has_each_row_once_and_a_closed_pipe_is_quiet() {
    const POSTS: usize = 12_000;
    let world = World::new(&["alice", "tools"]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let alice = Node::builder(world.path("alice")).start().await.unwrap();
        let post = |n| alice.task(&format!("{}", n % 3)).open().unwrap();
        let tasks = [0, 1, 2].map(post);
        let posts = (0..POSTS).map(|n| tasks[n % 3].post("tools", "a", &n).into_future());
        let posted = posts.collect::<tokio::task::JoinSet<_>>().join_all().await;
        assert!(posted.iter().all(Result::is_ok));
        alice.shutdown().await.unwrap();
    });
    let rows = world.json("-d alice log query --json");
    assert_eq!(rows.len(), POSTS);
    assert!(rows.is_sorted_by(|a, b| a["position"].as_u64() < b["position"].as_u64()));
    assert_eq!(world.ok("-d alice log query --json --limit 11999").lines().count(), POSTS - 1);
    // The reader's own command would wait for ever if the query kept the log meanwhile.
    let piped = world.shell(
        "sealwire -d alice log query --json | { head -c 1; sealwire -d alice log recover; }",
    );
    assert_eq!((piped.status, &*piped.stderr), (Some(0), ""));
}

#[test]
fn deleting_the_index_loses_nothing() {
    let (world, tools) = World::with_tools(&["bob"], COUNT);
    world.save("g", "-d alice grant --to bob --allow count --task t --uses 1 --at tools --ttl 5m");
    world.ok("-d bob call tools count --grant g --key k");
    tools.signal(Signal::TERM).finish().ok();
    let rows = world.json("-d tools log query --json");
    for name in ["tools", "bob"] {
        fs::remove_dir_all(world.path(name).join("log/sled")).unwrap();
    }
    assert_eq!(world.json("-d tools log query --json"), rows);
    let _tools = world.serve("tools", COUNT);
    assert_eq!(world.ok("-d bob call tools count --grant g --key k"), "1");
    world.fails("-d bob call tools count --grant g", 3, "exhausted");
}

#[test]
fn reading_changes_neither_a_log_nor_its_backup() {
    let (world, _tools) = World::with_tools(&[], COUNT);
    world.ok("-d alice call tools count");
    world.ok("-d alice log backup copy");
    world.fails("-d alice log backup copy", 1, "not empty");
    assert!(!world.path("copy/key.pem").exists());
    for name in ["alice", "copy"] {
        let before = journal(&world, name);
        for command in
            ["log query", "log verify", "log interrupted", "revocations", "trust list", "peer list"]
        {
            world.ok(&format!("-d {name} {command}"));
        }
        assert!(journal(&world, name) == before, "{name} changed");
    }
    let log = |name| world.json(&format!("-d {name} log verify --json"))[0]["log"].clone();
    assert_eq!(log("copy"), log("alice"));
    assert_eq!(world.ok("-d copy call tools count --key-file alice/key.pem"), "2");
    assert_ne!(log("copy"), log("alice"));
}

#[test]
fn verify_names_the_place_of_damage() {
    let (world, _tools) = World::with_tools(&[], COUNT);
    world.ok("-d alice call tools count");
    world.ok("-d alice call tools count");
    assert!(world.ok("-d alice log verify").contains("4 envelopes"));
    let file =
        walk(&world.path("alice/log/journal")).into_iter().find(|path| path.is_file()).unwrap();
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(5).position(|window| window == b"count").unwrap();
    bytes[at] ^= 1;
    fs::write(file, bytes).unwrap();
    world.fails("-d alice log verify", 1, "damaged at offset");
    world.fails("-d nowhere log verify", 1, "no log");
}

#[test]
fn a_head_that_a_witness_has_cosigned_is_verified() {
    let (world, _tools) = World::with_tools(&[], "");
    let witness = format!("\u{2014} witness.example/w1 {}", "QUJD".repeat(26));
    world.write("head", format!("{}\n{witness}\n", world.ok("-d tools log head")));
    assert!(world.ok("inspect head").contains("A head, verified"));
}

#[test]
fn a_lack_of_descriptors_is_not_taken_for_damage() {
    let (world, _tools) = World::with_tools(&[], COUNT);
    world.ok("-d alice call tools count");
    // With fewer than the index needs, the journal waits for some.
    let is_short = |limit| {
        let stderr = world.shell(&format!("ulimit -n {limit}; sealwire -d alice log query")).stderr;
        assert!(!stderr.contains("damaged"), "{limit}: {stderr}");
        stderr.contains("no file descriptor is left")
    };
    assert!((10..32).rev().any(is_short));
}
