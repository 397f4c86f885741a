//! Requests that the command does not wait for.

use rustix::process::Signal;
use sealwire::Time;

use crate::support::{World, eventually};

const OPTIONS: &str = "--jobs 1 --exec 'wait=until [ -e go ]; do sleep 0.05; done' \
    --exec 'note=cat >> notes'";

#[test]
fn a_request_with_no_reply_gets_a_day() {
    let (world, _tools) = World::with_tools(&[], OPTIONS);
    world.ok("-d alice call tools note 1 --no-reply");
    let row = &world.requests("tools", "")[0];
    let time = |field: &str| row[field].as_str().unwrap().parse::<Time>().unwrap();
    assert!(time("deadline").since(time("time")) > sealwire::hours(23));
}

#[test]
fn dropped_requests_are_warned_of_and_run_by_a_query() {
    let (world, tools) = World::with_tools(&[], OPTIONS);
    world.ok("-d alice call tools wait --no-reply");
    for (task, note) in [("batch", 1), ("batch", 2), ("other", 3)] {
        let options = format!("--no-reply --task {task} --deadline 5s --timeout 60s");
        world.ok(&format!("-d alice call tools note {note} {options}"));
    }
    eventually(|| world.requests("tools", "--outcome cancelled").len() == 3);
    assert!(world.ok("-d tools log query").contains("cancelled:deadline"));
    world.write("go", "");

    world.fails("-d tools log rerun", 1, "give a position, or conditions");
    world.fails("-d tools log rerun --task typo", 1, "no request");
    assert_eq!(world.ok("-d tools log rerun --dry-run").lines().count(), 3);
    let results = world.json("-d tools log rerun --task batch --json");
    assert!(results.len() == 2 && results.iter().all(|it| it["outcome"] == "done"));
    assert_eq!(world.read("notes").split_whitespace().collect::<String>(), "12");
    let stderr = tools.signal(Signal::TERM).finish().stderr;
    assert!(stderr.contains("dropped by their deadline before they began"), "{stderr}");
}

#[test]
fn a_request_whose_handler_is_absent_waits_for_a_start_that_has_it() {
    let (world, tools) = World::with_tools(&[], OPTIONS);
    world.ok("-d alice call tools wait --no-reply");
    world.ok("-d alice call tools note 7 --no-reply");
    drop(tools);
    let other = world.serve("tools", "--exec other=true");
    let stderr = other.signal(Signal::TERM).finish().stderr;
    assert!(stderr.contains("wait for a handler that this node lacks"), "{stderr}");

    let _tools = world.serve("tools", OPTIONS);
    assert_eq!(world.await_file("notes").trim(), "7");
}

#[test]
fn a_dry_run_lists_only_what_would_run() {
    let (world, tools) = World::with_tools(&[], OPTIONS);
    world.ok("-d alice call tools wait --no-reply");
    for task in ["revoked", "kept"] {
        let options = format!("--no-reply --task {task} --deadline 5s --timeout 60s");
        world.ok(&format!("-d alice call tools note 1 {options}"));
    }
    eventually(|| world.requests("tools", "--outcome cancelled").len() == 2);
    world.ok("-d alice revoke --task revoked");
    let kept = world.requests("tools", "--task kept")[0]["position"].to_string();
    assert_eq!(world.ok("-d tools log rerun --dry-run"), kept);
    world.fails("-d tools log rerun --task revoked --dry-run", 1, "no longer holds (revoked)");
    drop(tools);
    let _other = world.serve("tools", "--exec other=true");
    world.fails("-d tools log rerun --task kept --dry-run", 1, "no handler is serving note");
}

#[test]
fn what_a_kill_cut_short_is_counted_until_the_next_start_lists_it() {
    let options = "--exec 'hang=echo yes > began; sleep 200'";
    let (world, tools) = World::with_tools(&[], options);
    world.ok("-d alice call tools hang --no-reply");
    world.await_file("began");
    assert_eq!(world.run("-d tools log interrupted").stderr, "");
    tools.signal(Signal::KILL).finish();
    let stderr = world.run("-d tools log interrupted").stderr;
    assert!(stderr.contains("1 cut short"), "{stderr}");
    let _tools = world.serve("tools", options);
    assert_eq!(world.json("-d tools log interrupted --json").len(), 1);
}
