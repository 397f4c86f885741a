//! `sealwire call`, and how each call can end.

use rustix::process::Signal;
use sealwire::{Node, Request};

use crate::support::{Running, World, eventually};

const COUNT: &str = "--exec 'count=echo >> runs; wc -l < runs'";

#[test]
fn a_key_gets_the_first_outcome_with_or_without_a_task() {
    let (world, tools) = World::with_tools(&["bob"], COUNT);
    world.save("standing", "-d alice grant --to bob --allow count --ttl 5m");
    let calls = [
        "alice call --key a",
        "alice call --key b",
        "alice call --key a --task t",
        "bob call --key a --grant standing",
    ];
    let run_all = || calls.map(|call| world.ok(&format!("-d {call} tools count")));
    assert_eq!(run_all(), ["1", "2", "3", "4"]);
    drop(tools);
    let _tools = world.serve("tools", COUNT);
    assert_eq!(run_all(), ["1", "2", "3", "4"]);
    world.fails("-d alice call tools count 9 --key a", 3, "conflict");
    assert_eq!(world.ok("-d alice call tools count"), "5");
}

#[test]
fn the_exit_status_says_whether_it_ran() {
    let hang = "--exec 'hang=echo > began; until [ -e go ] || ! [ -e began ]; do sleep 0.02; done; echo 1'";
    let (world, tools) = World::with_tools(
        &[],
        &format!("{hang} --exec 'fail=echo why >$SEALWIRE_ERROR_FILE; exit 9'"),
    );
    world.fails("-d alice call tools absent", 3, "no_handler");
    world.fails("-d alice call tools fail", 1, "why");

    let waiting = world.start("-d alice call tools hang --key k --timeout 2s --deadline 5m");
    world.await_file("began");
    waiting.finish().fails(4, "outcome unknown");
    drop(tools);
    world.fails("-d alice call tools fail --timeout 300ms", 4, "not delivered to tools");

    let _tools = world.serve("tools", hang);
    world.fails("-d alice call tools hang --key k", 4, "interrupted");
    let position = &world.json("-d tools log interrupted --json")[0]["position"];
    world.write("go", "");
    assert_eq!(world.ok(&format!("-d tools log rerun {position}")), "done");
    assert_eq!(world.ok("-d tools log interrupted"), "");
}

#[test]
fn every_part_of_a_streamed_reply_is_printed() {
    let world = World::new(&["alice", "tools"]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let tools = Node::builder(world.path("tools")).listen("127.0.0.1:0").trust("alice", "count");
    let tools = tools.handle("count", |request: Request<u32>| async move {
        for part in 0..request.args {
            request.emit(&part).await?;
        }
        Ok(())
    });
    let tools = runtime.block_on(tools.start()).unwrap();
    world.introduce("tools", &tools.peer().to_string());
    let expected: Vec<_> = (0..3000).collect();
    assert_eq!(world.json("-d alice call tools count 3000"), expected);
    let _alice = world.serve("alice", "");
    assert_eq!(world.json("-d alice call tools count 3000"), expected);
    assert_eq!(world.ok("-d alice call tools count 0"), "null");
    assert_eq!(world.ok("-d alice call tools count 2 --no-reply"), "");
}

#[test]
fn ctrl_c_cancels_a_call_and_kills_its_process_group() {
    let (world, _tools) = World::with_tools(&[], "--exec 'hang=sleep 200 & echo $! > child; wait'");
    let call = world.start("-d alice call tools hang --timeout 5m");
    let child = world.await_file("child");
    call.signal(Signal::INT).finish().fails(1, "cancelled");
    eventually(|| world.requests("tools", "")[0]["outcome"] == "cancelled");
    let state = || world.read(&format!("/proc/{}/stat", child.trim()));
    eventually(|| state().is_empty() || state().contains(") Z"));
}

#[test]
fn a_reader_that_leaves_cancels_a_stream_unless_it_has_a_key() {
    let world = World::new(&["alice", "tools"]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let tools = Node::builder(world.path("tools")).listen("127.0.0.1:0").trust("alice", "slow");
    let tools = tools.handle("slow", |request: Request<()>| async move {
        request.emit(&1).await?;
        std::future::pending::<()>().await;
        Ok(())
    });
    let tools = runtime.block_on(tools.start()).unwrap();
    world.introduce("tools", &tools.peer().to_string());
    let unread = |options: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut call = world.command(&format!("-d alice call tools slow --timeout 1h {options}"));
        Running::start(call.stdout(writer)).finish().ok();
    };
    let has_ended =
        |task| world.requests("tools", &format!("--task {task}"))[0]["outcome"] == "cancelled";
    unread("--task alone");
    eventually(|| has_ended("alone"));
    let _alice = world.serve("alice", "");
    unread("--task keyed --key step");
    unread("--task served");
    eventually(|| has_ended("served"));
    assert!(!has_ended("keyed"));
}
