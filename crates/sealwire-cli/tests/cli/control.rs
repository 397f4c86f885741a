//! Commands with a running node, without one, and beside each other.

use rustix::process::Signal;
use sealwire::Node;
use serde_json::json;

use crate::support::{World, eventually};

#[test]
fn each_command_works_with_and_without_a_node() {
    for is_running in [false, true] {
        let (world, _tools) = World::with_tools(&["bob"], "--exec echo=cat");
        let _alice = is_running.then(|| world.serve("alice", ""));
        let alice = |words: &str| world.ok(&format!("-d alice {words}"));
        let rows = |words: &str| world.json(&format!("-d alice {words} --json"));
        assert_eq!(alice("init"), alice("id"));

        alice("trust add bob a 'b.*'");
        alice("trust remove bob a");
        world.fails("-d alice trust remove bob a", 1, "not trusted");
        alice("trust rotate bob tools");
        assert_eq!(
            rows("trust list"),
            [json!({ "root": world.ok("-d tools id"), "pattern": "b.*" })]
        );

        assert_eq!(alice("call tools echo '[1]'"), "[1]");
        assert_eq!(alice("discover tools"), "echo");
        assert_eq!(rows("peer list")[2]["connected"].is_string(), is_running);
        world.save("g", "-d alice grant --to bob --allow echo --at tools --uses 2 --ttl 5m");
        assert_eq!(rows("remaining g")[0]["uses"], 2);
        assert!(alice("revoke g").contains("receipted: tools"));
        assert_eq!(rows("revocations").len(), 1);
        assert_eq!(alice("revocations --pending"), "");
        alice("peer remove bob");
        world.fails("-d alice trust add bob a", 1, "no peer is named");

        assert_eq!(rows("log query --capability echo --kind request")[0]["outcome"], "done");
        assert_eq!(alice("log interrupted"), "");
        world.fails(
            "-d alice log rerun 1000",
            1,
            if is_running { "no request" } else { "start it" },
        );
        alice("log backup copy");
        let log = rows("log verify")[0]["log"].clone();
        alice("log recover");
        assert_ne!(rows("log verify")[0]["log"], log);
        assert_eq!(alice("call tools echo 2"), "2");
    }
}

#[test]
fn concurrent_commands_all_get_their_turn_while_a_node_starts() {
    let (world, _tools) = World::with_tools(&[], "--exec echo=cat");
    let start = |n| {
        let (call, trust) =
            (format!("-d alice call tools echo {n}"), format!("-d alice trust add tools p{n}"));
        (n, world.start(&call), world.start(&trust), world.start("-d alice log query"))
    };
    let mut commands: Vec<_> = (0..6).map(start).collect();
    let mut alice = world.start("-d alice serve");
    commands.extend((6..12).map(start));
    for (n, call, trust, query) in commands {
        assert_eq!(call.finish().ok(), n.to_string());
        trust.finish().ok();
        query.finish().ok();
    }
    alice.address();
    assert_eq!(world.json("-d alice trust list --json").len(), 12);
    assert_eq!(world.requests("tools", "").len(), 12);
    world.ok("-d alice log verify");
}

#[test]
fn a_node_waits_for_a_command() {
    let (world, _tools) =
        World::with_tools(&[], "--exec 'wait=echo > began; until [ -e go ]; do sleep 0.02; done'");
    let call = world.start("-d alice call tools wait");
    world.await_file("began");
    let mut alice = world.start("-d alice serve");
    assert_eq!(world.json("-d alice log query --json").len(), 1);
    world.write("go", "");
    assert_eq!(call.finish().ok(), "null");
    alice.address();
    alice.signal(Signal::INT).finish().ok();
    assert!(!world.path("alice/control.sock").exists());
}

#[test]
fn a_deep_directory_works_also_after_a_kill() {
    let (world, deep) = (World::new(&[]), "deep/".repeat(50));
    let identity = world.ok(&format!("-d {deep} init"));
    for round in 1..=2 {
        let mut node = world.start(&format!("-d {deep} serve"));
        node.address();
        world.ok(&format!("-d {deep} trust add {identity} live{round}"));
        node.signal(Signal::KILL).finish();
        assert!(world.path(&deep).join("control.sock").exists());
        world.ok(&format!("-d {deep} trust add {identity} stale{round}"));
    }
    assert_eq!(world.json(&format!("-d {deep} trust list --json")).len(), 4);
}

#[test]
fn a_worker_that_dials_out_is_called_back() {
    let world = World::new(&["planner", "worker"]);
    world.ok("-d worker trust add planner work");
    let _planner = world.serve("planner", "");
    let _worker = world.start("-d worker serve --connect planner --exec work=cat");
    eventually(|| world.json("-d planner peer list --json")[1]["connected"].is_string());
    assert_eq!(world.ok("-d planner call worker work 5"), "5");
}

#[test]
fn a_program_serves_commands_and_keeps_the_roots_in_its_code() {
    let world = World::new(&["alice", "bob", "tools"]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let builder = || Node::builder(world.path("tools"));
    let node = runtime.block_on(builder().trust("alice", "coded").start()).unwrap();
    world.ok("-d tools trust add bob live");
    assert_eq!(runtime.block_on(node.roots()).unwrap().len(), 2);
    world.fails("-d tools trust remove alice", 1, "own code");
    runtime.block_on(node.shutdown()).unwrap();

    world.ok("-d tools trust rotate bob alice");
    let idle = runtime.block_on(builder().without_serving().start()).unwrap();
    let logged = runtime.block_on(idle.roots()).unwrap();
    let alice = world.ok("-d alice id").parse().unwrap();
    assert_eq!(logged, [(alice, "coded".parse().unwrap()), (alice, "live".parse().unwrap())]);
}
