//! The processes of shell handlers end with their request's stop, and with the node.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Running, World, eventually};
use crate::systems::with_shim;

/// Notes in `overlap` any process of an earlier run that still runs. Then it starts a child, one that
/// leaves its group and one that clears its environment, and lists them all in `family`.
const JOB: &str = r#"
for pid in $(cat family); do
    grep -qs '^State:.[^Z]' /proc/$pid/status && echo $pid >> overlap
done
[ -e go ] && exit 0
sleep 120 & child=$!
setsid sleep 120 & apart=$!
env -i sleep 120 & bare=$!
until [ "$(cut -d' ' -f5 /proc/$apart/stat)" = $apart ]; do sleep 0.01; done
echo $$ $child $apart $bare > family
wait
"#;
const OPTIONS: &str = "--exec 'job=. ./job' --idempotent job --serial job";

fn is_running(pid: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}

fn start_job(options: &str) -> (World, Running, String) {
    let (world, tools) = World::with_tools(&[], OPTIONS);
    world.write("job", JOB);
    world.ok(&format!("-d alice call tools job --no-reply --task t --deadline 5m {options}"));
    let family = world.await_file("family");
    assert_eq!(family.split_whitespace().filter(|pid| is_running(pid)).count(), 4);
    world.write("go", "");
    (world, tools, family)
}

fn await_done(world: &World, count: usize) {
    eventually(|| world.requests("tools", "--outcome done").len() == count);
}

#[test]
fn a_killed_nodes_commands_end_with_all_that_they_started() {
    let (_world, tools, family) = start_job("");
    drop(tools);
    eventually(|| !family.split_whitespace().any(is_running));

    let (world, tools, _) = start_job("");
    drop(tools);
    let _tools = world.serve("tools", OPTIONS);
    await_done(&world, 1);
    assert_eq!(world.read("overlap"), "");
}

#[test]
fn a_restart_ends_what_a_killed_watcher_left() {
    let (world, mut tools, family) = start_job("");
    let watcher = format!(
        "for pid in $(cat /proc/{}/task/*/children); do grep -q watcher /proc/$pid/cmdline && echo $pid; done; :",
        tools.child().id()
    );
    let kill = |pid: &str| kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL);
    kill(&world.shell(&watcher).ok()).unwrap();
    drop(tools);
    let _tools = world.serve("tools", OPTIONS);
    await_done(&world, 1);
    assert!(!family.split_whitespace().any(is_running));
    assert_eq!(world.read("overlap"), "");
}

#[test]
fn a_stopped_command_has_ended_before_the_next_starts() {
    let (world, _tools) = World::with_tools(&[], &format!("{OPTIONS} --jobs 1"));
    world.write("job", JOB);
    let _alice = world.serve("alice", "");
    let first = world.start("-d alice call tools job --timeout 5m");
    world.await_file("family");
    world.write("go", "");
    world.ok("-d alice call tools job --no-reply");
    first.signal(Signal::INT).finish();
    await_done(&world, 1);
    assert_eq!(world.read("overlap"), "");
}

#[test]
fn what_a_command_leaves_running_ends_with_the_node_unless_it_is_set_free() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (world, tools) = World::with_tools(&[], "--exec 'job=. ./job'");
        let start = "sh -c 'echo $$ > $0; exec sleep 120'";
        let free = format!("env -u SEALWIRE_FAMILY setsid {start} free");
        world.write("job", format!("exec >/dev/null 2>&1\n{start} left &\n{free} &"));
        world.ok("-d alice call tools job");
        let [left, free] = ["left", "free"].map(|name| world.await_file(name).trim().to_owned());
        assert!(is_running(&left));
        tools.signal(signal).finish();
        eventually(|| !is_running(&left));
        assert!(is_running(&free));
        world.shell(&format!("kill {free}")).ok();
    }
}

#[test]
fn commands_wait_their_turn_for_descriptors_and_processes() {
    let world = World::new(&["alice", "tools"]);
    world.ok("-d tools trust add alice '*'");
    // No limit on processes binds root, so every other start fails as it would under one.
    let shim = r#"
        #include <dlfcn.h>
        #include <errno.h>
        typedef int Spawn(void*, void*, void*, void*, void*, void*);
        int posix_spawnp(void* a, void* b, void* c, void* d, void* e, void* f) {
            static int count;
            Spawn* spawn = dlsym(RTLD_NEXT, "posix_spawnp");
            return count++ % 2 ? spawn(a, b, c, d, e, f) : EAGAIN;
        }"#;
    let mut serve = world.program("sh");
    serve.args(["-c", "ulimit -n 64; exec sealwire -d tools serve --exec 'job=exec sleep 0.3'"]);
    let mut tools = Running::start(with_shim(&world, &mut serve, shim));
    world.introduce("tools", &format!("{}@{}", world.ok("-d tools id"), tools.address()));
    let _alice = world.serve("alice", "");
    let calls = [(); 24].map(|()| world.start("-d alice call tools job --timeout 5m"));
    assert_eq!(calls.map(|call| call.finish().ok()), ["null"; 24]);
}
