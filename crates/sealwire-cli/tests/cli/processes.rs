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

fn trusting_world() -> World {
    let world = World::new(&["alice", "tools"]);
    world.ok("-d tools trust add alice '*'");
    world
}

/// Starts `tools` after the shell command `setup`, with the C functions of `shim`.
fn serve_with(world: &World, setup: &str, shim: &str, options: &str) -> Running {
    let mut serve = world.program("sh");
    serve.args(["-c", &format!("{setup}; exec sealwire -d tools serve {options}")]);
    let mut tools = Running::start(with_shim(world, &mut serve, shim));
    world.introduce("tools", &format!("{}@{}", world.ok("-d tools id"), tools.address()));
    tools
}

fn send_jobs(world: &World, count: usize) {
    for _ in 0..count {
        world.ok("-d alice call tools job --no-reply --task t --deadline 5m");
    }
}

fn await_lines(world: &World, name: &str, count: usize) {
    eventually(|| world.read(name).lines().count() == count);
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
    let world = trusting_world();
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
    let _tools = serve_with(&world, "ulimit -n 64", shim, "--exec 'job=exec sleep 0.3'");
    let _alice = world.serve("alice", "");
    let calls = [(); 24].map(|()| world.start("-d alice call tools job --timeout 5m"));
    assert_eq!(calls.map(|call| call.finish().ok()), ["null"; 24]);
}

/// Lists its process in `began`, and stays.
const SLEEPER: &str = "--exec 'job=echo $$ >> began; exec sleep 120'";

#[test]
fn a_stop_hands_back_requests_that_wait_for_descriptors() {
    let world = trusting_world();
    // This leaves room for at most eight commands.
    let tools = serve_with(&world, "ulimit -n 64", "", SLEEPER);
    let _alice = world.serve("alice", "");
    send_jobs(&world, 12);
    eventually(|| world.read("began").lines().count() >= 4);
    tools.signal(Signal::TERM).finish();
    let began = world.read("began").lines().count();
    assert!(began <= 8, "{began}");
    let _tools = world.serve("tools", "--exec job=true");
    await_done(&world, 12 - began);
    assert_eq!(world.requests("tools", "--outcome interrupted").len(), began);
}

#[test]
fn requests_that_wait_for_a_process_have_not_begun_and_keep_their_order() {
    // No process starts while `full` exists. The requests of those that do are listed in `order`.
    let shim = r#"
        #include <dlfcn.h>
        #include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <unistd.h>
        typedef int Spawn(void*, void*, void*, void*, void*, void*);
        int posix_spawnp(void* a, void* b, void* c, void* d, void* e, char** variables) {
            if (access("full", 0) == 0) return EAGAIN;
            FILE* order = fopen("order", "ae");
            for (char** it = variables; *it; it++)
                if (!strncmp(*it, "SEALWIRE_POSITION=", 18)) fprintf(order, "%s\n", *it + 18);
            fclose(order);
            return ((Spawn*)dlsym(RTLD_NEXT, "posix_spawnp"))(a, b, c, d, e, variables);
        }"#;
    let serial = "--exec 'job=mkdir running && sleep 0.01 && rmdir running' --serial job";
    for options in ["--exec job=true", serial] {
        let world = trusting_world();
        world.write("full", "");
        let tools = serve_with(&world, ":", shim, options);
        let _alice = world.serve("alice", "");
        world.ok("-d alice call tools job --no-reply --deadline 5s");
        eventually(|| world.requests("tools", "--outcome cancelled").len() == 1);
        let late = &world.requests("tools", "--outcome cancelled")[0];
        assert_eq!(late["safe_to_retry"], true, "{late}");

        // More than are claimed at once.
        send_jobs(&world, 20);
        tools.signal(Signal::TERM).finish().ok();
        let _tools = serve_with(&world, ":", shim, options);
        assert_eq!(world.requests("tools", "--outcome interrupted").len(), 0);
        std::fs::remove_file(world.path("full")).unwrap();
        await_done(&world, 20);
        let order: Vec<u64> = world.read("order").lines().map(|it| it.parse().unwrap()).collect();
        assert!(order.len() >= 20 && order.is_sorted(), "{order:?}");
    }
}

/// A shim that runs the C statements `then` before each scan of all processes, once `armed` exists.
fn before_scans(then: &str) -> String {
    let shim = r#"
        #include <dlfcn.h>
        #include <signal.h>
        #include <stdio.h>
        #include <string.h>
        #include <unistd.h>
        void* opendir(const char* path) {
            if (!strcmp(path, "/proc") && access("armed", 0) == 0) { THEN }
            return ((void* (*)(const char*))dlsym(RTLD_NEXT, "opendir"))(path);
        }"#;
    shim.replace("THEN", then)
}

#[test]
fn commands_that_are_stopped_together_share_their_scans() {
    let world = trusting_world();
    // A scan takes as long as on a crowded machine.
    let count = r#"FILE* f = fopen("scans", "ae"); fputs("\n", f); fclose(f); usleep(300000);"#;
    let _tools = serve_with(&world, ":", &before_scans(count), SLEEPER);
    let _alice = world.serve("alice", "");
    send_jobs(&world, 24);
    await_lines(&world, "began", 24);
    world.write("armed", "");
    world.ok("-d tools trust remove alice");
    eventually(|| world.requests("tools", "--outcome cancelled").len() == 24);
    assert!(!world.read("began").lines().any(is_running));
    let scans = world.read("scans").lines().count();
    assert!((1..24).contains(&scans), "{scans}");
}

#[test]
fn what_cannot_be_killed_is_named_and_not_waited_for() {
    // Each SIGKILL fails with this error. With 0 it only has no effect, as on a process in disk sleep.
    let shim = r#"
        #include <errno.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <stddef.h>
        #include <stdlib.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
        __attribute__((constructor)) static void spare_all() {
            struct sock_filter steps[] = {
                LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_kill, 0, 3),
                LOAD(args[1]), BPF_JUMP(BPF_JMP | BPF_JEQ, 9, 0, 1),
                BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | RESULT),
                BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
            };
            struct sock_fprog filter = {6, steps};
            if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) abort();
            if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) abort();
        }"#;
    for (result, warning) in [("EPERM", "may not be signalled"), ("0", "have not ended")] {
        let world = trusting_world();
        let shim = shim.replace("RESULT", result);
        let options = "--exec 'job=sleep 120 >/dev/null 2>&1 & echo $! > left'";
        let tools = serve_with(&world, ":", &shim, options);
        world.ok("-d alice call tools job");
        let left = world.await_file("left").trim().to_owned();
        // Neither the watcher nor the next node waits for it, at its start or at its stop.
        drop(tools);
        let stderr = serve_with(&world, ":", &shim, options).signal(Signal::TERM).finish().stderr;
        assert!(is_running(&left));
        world.shell(&format!("kill {left}")).ok();
        let is_named = |line: &str| line.contains(warning) && line.contains(&left);
        assert!(stderr.lines().any(is_named), "{stderr}");
    }
}

#[test]
fn a_stop_leaves_a_stuck_scan_to_the_watcher() {
    for (second_signal, times_out) in [("", true), ("kill(getpid(), SIGTERM);", false)] {
        let world = trusting_world();
        let shim = before_scans(&format!("{second_signal} for (;;) pause();"));
        let options = "--exec 'job=setsid sleep 120 >/dev/null 2>&1 & echo $! > left'";
        let tools = serve_with(&world, ":", &shim, options);
        world.ok("-d alice call tools job");
        let left = world.await_file("left");
        world.write("armed", "");
        let ran = tools.signal(Signal::TERM).finish();
        assert_eq!(ran.stderr.contains("could not be listed in time"), times_out, "{ran:?}");
        ran.ok();
        eventually(|| !is_running(left.trim()));
    }
}
