//! Nodes on a real disk that is full.

use crate::support::{Running, World};

/// Waits for a command to succeed. The limit only turns a hang into a failure.
const PRELUDE: &str = r#"
    until_true() { for _ in $(seq 900); do if "$@" >/dev/null 2>&1; then return; fi; sleep 0.1; done; echo "never: $*" >&2; exit 1; }
    says() { sealwire -d disk/tools status | grep -q "$1"; }
    serve() {
        : > listening
        sealwire -d disk/tools serve --listen "${address:-127.0.0.1:0}" "$@" > listening 2>> events & node=$!
        until_true grep -q listening listening
        address=$(sed -n 's/^listening on //p' listening)
        sealwire -d alice peer add tools "$(sealwire -d disk/tools id)@$address"
    }
    fill() { cat /dev/zero >> disk/other 2>/dev/null || true; }
    post() {
        head -c 1000000 /dev/zero | tr '\0' x > bulk
        for _ in $(seq $1); do sealwire -d alice call tools put --bytes bulk --no-reply; done
    }
    trap 'kill -9 $node 2>/dev/null || true' EXIT
    sealwire -d disk/tools init >/dev/null
    sealwire -d disk/tools trust add "$(sealwire -d alice id)" '*'
"#;

/// Runs `script` with the directory `disk/tools` on a file system of its own, of this size. That
/// needs unprivileged user namespaces.
#[track_caller]
fn on_small_disk(size: &str, script: &str) -> World {
    let world = World::new(&["alice"]);
    let script = format!("mkdir disk; mount -t tmpfs -o size={size} none disk\n{PRELUDE}{script}");
    let words = ["--map-root-user", "--mount", "sh", "-ec", &script];
    let ran = Running::start(world.program("unshare").args(words)).finish();
    assert_eq!(ran.status, Some(0), "{}\n{}", ran.stderr, world.read("events"));
    world
}

#[test]
fn a_disk_that_another_program_fills_costs_no_request_even_across_a_kill() {
    let world = on_small_disk(
        "40m",
        r#"
        job='job=until [ -e go ]; do sleep 0.05; done; echo >> done'
        serve --exec "$job"
        for n in 1 2 3; do sealwire -d alice call tools job --no-reply; done
        until_true says '3 running'
        fill
        until_true says out_of_room
        sealwire -d alice call tools job --no-reply --timeout 5m & sender=$!
        touch go
        until_true says 'backlog   none'
        fill
        sealwire -d disk/tools trust add "$(sealwire -d disk/tools id)" more
        [ $(wc -l < done) = 3 ]
        kill -9 $node; wait $node || true
        fill
        [ $(sealwire -d disk/tools log query --outcome done --kind request --json | wc -l) = 3 ]
        fill
        serve --exec "$job"
        says 'no room left'
        rm disk/other
        wait $sender
        until_true sh -c '[ $(wc -l < done) = 4 ]'
        kill $node; wait $node
        sealwire -d disk/tools log verify
        "#,
    );
    let events = world.read("events");
    assert_eq!(events.matches("out of room").count(), 2, "once in each run: {events}");
    assert_eq!(events.matches("nearly full").count(), 2, "{events}");
    assert!(!events.contains("the log failed"), "{events}");
}

#[test]
fn on_a_tight_disk_erasing_and_archiving_are_refused_or_succeed_and_leave_nothing() {
    on_small_disk(
        "100m",
        r#"
        serve --exec put=true
        sealwire -d alice call tools put '"secret"' --task private
        post 75
        until_true says 'backlog   none'
        if sealwire -d disk/tools log erase --task private 2> refused; then exit 1; fi
        grep -q 'no room left to erase' refused
        if sealwire -d disk/tools log archive disk/archives 2> refused; then exit 1; fi
        grep -qi 'disk/archives.*no .*space' refused
        [ -z "$(ls -A disk/archives)" ]
        [ ! -e disk/tools/log/journal/scratch ]
        sealwire -d alice call tools put 1

        # The deadlines are a day away, and the disk cannot wait for them.
        fill
        sealwire -d disk/tools log archive archives | grep -q 'entries archived'
        until_true says serving
        sealwire -d alice call tools put '"private too"' --task later
        sealwire -d disk/tools log erase --task later
        if grep -rq 'secret\|private too' disk/tools/log/journal; then exit 1; fi
        kill $node; wait $node
        sealwire -d disk/tools log verify --archives archives
        "#,
    );
}

#[test]
fn a_node_that_is_killed_while_it_trims_loses_no_entry_and_leaves_only_archives() {
    on_small_disk(
        "48m",
        r#"
        bounded() { serve --exec 'put=echo >> done' --idempotent put --max-log-size 32MB --archive-to archives; }
        bounded
        post 100 & sender=$!
        while kill -0 $sender 2>/dev/null; do
            # Each kill comes as soon as an archive is being written.
            until ls -l /proc/$node/fd 2>/dev/null | grep -q /archives/ || ! kill -0 $sender 2>/dev/null; do :; done
            kill -9 $node; wait $node || true
            if ls -A archives | grep -v '[.]archive$\|[.]partial$'; then exit 1; fi
            bounded
            echo >> kills
            [ $(wc -l < kills) -lt 4 ] || break
        done
        wait $sender
        until_true says 'the log takes'
        kill $node; wait $node
        [ $(du -sB1 disk/tools/log | cut -f1) -le 32000000 ]
        sealwire -d disk/tools log verify --archives archives
        [ $(sealwire audit query disk/tools --archives archives --kind request --verdict admitted --json | wc -l) -ge 100 ]
        "#,
    );
}

#[test]
fn commands_keep_a_log_within_the_size_in_its_settings() {
    let world = on_small_disk(
        "100m",
        r#"
        serve --exec put=true
        sed -i '1i max_log_size = "32MB"' alice/sealwire.toml
        post 50
        [ $(du -sB1 alice/log | cut -f1) -le 32000000 ]
        "#,
    );
    world.ok("-d alice log verify");
    world.fails("-d alice serve --max-log-size 10", 1, "at least 32MB");
}
