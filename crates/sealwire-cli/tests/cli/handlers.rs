//! Shell commands as handlers.

use rustix::process::Signal;

use crate::support::{Running, World, eventually};

#[test]
fn replies_lose_nothing() {
    let (world, _tools) = World::with_tools(&[], "--exec echo=cat --exec 'file=cat reply'");
    let exact = r#"{"big":18446744073709551615,"low":-9223372036854775808,"text":"é\n"}"#;
    assert_eq!(
        world.start("-d alice call tools echo -").feed(format!("\u{feff}{exact}\r\n")).ok(),
        exact
    );
    assert_eq!(world.ok("-d alice call tools echo -5"), "-5");
    let own = world.ok("-d tools id");
    assert_eq!(world.ok(&format!("-d tools call {own} echo 0.1")), "0.1");
    for (stdout, printed) in [
        ("", "null"),
        ("[1, 2]\n", "[1,2]"),
        ("two words\n", r#""two words\n""#),
        ("123456789012345678901234567890", r#""123456789012345678901234567890""#),
        (r#"{"a":1,"a":2}"#, r#""{\"a\":1,\"a\":2}""#),
        ("\u{1b}[2J\u{202e}", r#""\u001b[2J\u202e""#),
    ] {
        world.write("reply", stdout);
        assert_eq!(world.ok("-d alice call tools file"), printed);
    }
    world.write("reply", "as it is\n\n");
    assert_eq!(world.run("-d alice call tools file --raw").stdout, b"as it is\n\n");

    let _alice = world.serve("alice", "");
    for bytes in [b" 12 ".to_vec(), (0..=255).cycle().take(1 << 20).collect()] {
        assert!(world.start("-d alice call tools echo --bytes -").feed(&bytes).stdout == bytes);
    }
    // A command that ignores its input.
    assert_eq!(
        world.start("-d alice call tools file --bytes -").feed(vec![0; 1 << 20]).ok(),
        "as it is"
    );
}

#[test]
fn output_is_json_only_if_no_number_changes() {
    let (world, _tools) = World::with_tools(&[], "--exec 'file=cat reply'");
    let reply = |stdout: &str| {
        world.write("reply", format!("{stdout}\n"));
        world.json("-d alice call tools file").remove(0)
    };
    for number in ["8412e17", "12345678901234567.89", "007", "-0", "1e-400", "1e999"] {
        for text in [number.into(), format!(r#"{{"a\"": [1, {number}]}}"#)] {
            assert_eq!(reply(&text), format!("{text}\n"));
        }
    }
    for lone in ["1e5", "3.10"] {
        assert_eq!(reply(lone), format!("{lone}\n"));
    }
    let floats = "[0.1,1.0,12.50,100.00,-2.5,1e-07,1.5E+20,1.0E10,0.0000001]";
    for json in ["2", "  -7", "0.25", "true", r#"{"v": "3.10 \" 007", "n": 0}"#, floats] {
        assert_eq!(reply(json), serde_json::from_str::<serde_json::Value>(json).unwrap());
    }
}

#[test]
fn stderr_goes_to_the_operator_and_only_a_chosen_message_to_the_caller() {
    let world = World::new(&["alice", "tools"]);
    world.ok("-d tools trust add alice '*'");
    let mut serve = world.command(
        r#"-d tools serve --exec 'fail=echo secret; printf "\033[2Jsecret" >&2; exit 3'
        --exec 'tell=echo secret >&2; echo no such note > "$SEALWIRE_ERROR_FILE"; exit 1'
        --exec 'absent=./secret.sh' --exec 'fine=echo careful >&2'"#,
    );
    let events = std::fs::File::create(world.path("events")).unwrap();
    let mut tools = Running::start(serve.stderr(events));
    world.introduce("tools", &format!("{}@{}", world.ok("-d tools id"), tools.address()));
    for (name, told) in
        [("fail", "its command failed"), ("absent", "its command failed"), ("tell", "no such note")]
    {
        assert!(!world.fails(&format!("-d alice call tools {name}"), 1, told).contains("secret"));
    }
    world.ok("-d alice call tools fine");
    world.shell("! grep -rq secret alice").ok();
    let failed = &world.requests("tools", "--outcome failed --payloads")[0];
    assert_eq!(failed["traceback"], "the command failed: exit status: 3\n\u{1b}[2Jsecret");
    let shown = world.ok(&format!("-d tools log show {}", failed["position"]));
    assert!(
        shown.contains("| \\u{1b}[2Jsecret") && shown.contains("its handler failed"),
        "{shown}"
    );
    eventually(|| world.read("events").contains("careful"));
    let events = world.read("events");
    assert!(["[2Jsecret", "exit status: 3", "secret.sh"].iter().all(|it| events.contains(it)));
    assert!(!events.contains('\u{1b}'));
}

#[test]
fn commands_fail_cleanly_while_nobody_reads_stderr() {
    let fail = "--exec 'fail=seq 100000 >&2; exit 1'";
    let busy = "--exec 'busy=[ -e tried ] || { touch tried; exit 75; }'";
    let (world, _tools) = World::with_tools(&[], &format!("{fail} {busy} --exec flood=yes"));
    world.fails("-d alice call tools fail", 1, "its command failed");
    world.fails("-d alice call tools flood", 1, "64 MiB");
    world.fails("-d alice call tools busy --key k", 1, "75");
    world.ok("-d alice call tools busy --key k");
}

#[test]
fn the_request_is_in_the_environment_and_the_key_is_not() {
    let world = World::new(&["alice", "bob", "tools"]);
    world.ok("-d tools trust add alice env");
    let mut serve = world.command("-d tools serve --exec env=env");
    let mut tools = Running::start(serve.env("SEALWIRE_KEY", world.read("tools/key.pem")));
    world.introduce("tools", &format!("{}@{}", world.ok("-d tools id"), tools.address()));
    world.save(
        "g",
        "-d alice grant --to bob --allow env --ttl 5m --task t --principal '$(touch oops)'",
    );
    let seen = world.ok("-d bob call tools env --grant g --key step --raw");
    for line in [
        format!("SEALWIRE_SENDER={}", world.ok("-d bob id")),
        format!("SEALWIRE_ORIGINATOR={}", world.ok("-d alice id")),
        format!("SEALWIRE_TASK={}", sealwire::TaskId::uuid_of("t")),
        "SEALWIRE_PRINCIPAL=$(touch oops)".into(),
        "SEALWIRE_IDEMPOTENCY_KEY=step".into(),
    ] {
        assert!(seen.lines().any(|own| own == line), "no {line}");
    }
    assert!(!seen.contains("PRIVATE KEY") && !world.path("oops").exists());
}

#[test]
fn a_handlers_calls_have_only_what_was_delegated() {
    let (world, _tools) = World::with_tools(&["worker"], "--exec read=cat");
    world.ok("-d tools trust add worker '*'");
    world.ok("-d worker trust add alice '*'");
    let options = "--exec 'relay=sealwire call tools read - 2>$SEALWIRE_ERROR_FILE' --exec 'own=sealwire call tools read - --task mine'";
    let _worker = world.serve("worker", options);
    world.fails("-d alice call worker relay 1", 1, "not_granted");
    world
        .save("g", "-d alice grant --to worker --task t --ttl 5m --allow read --at tools --once 1");
    world.fails("-d alice call worker relay 2 --delegate g", 1, "constraint_failed");
    assert_eq!(world.ok("-d alice call worker relay 1 --delegate g"), "1");
    assert_eq!(world.ok("-d alice call worker own 3"), "3");

    let (reads, asked) =
        (world.requests("tools", "--verdict admitted"), world.requests("worker", ""));
    assert_eq!(reads[0]["originator"], world.ok("-d alice id"));
    assert_eq!(reads[1]["originator"], world.ok("-d worker id"));
    assert_eq!(
        [&reads[0]["cause"], &reads[1]["cause"]],
        [&asked[2]["digest"], &asked[3]["digest"]]
    );
}

#[test]
fn serial_handlers_and_the_job_limit_keep_commands_apart() {
    let alone = "--exec 'alone=mkdir busy && sleep 0.05 && rmdir busy'";
    for (options, task) in [("--serial alone", "--task t"), ("--jobs 1", "")] {
        let (world, _tools) = World::with_tools(&[], &format!("{alone} {options}"));
        let _alice = world.serve("alice", "");
        let calls = [(); 6].map(|()| world.start(&format!("-d alice call tools alone {task}")));
        assert_eq!(calls.map(|call| call.finish().ok()), ["null"; 6]);
    }
}

#[test]
fn an_idempotent_handler_runs_again_after_a_kill_and_finishes_before_a_stop() {
    let options = "--idempotent job --exec 'job=echo >> runs; until [ -e go ] || ! [ -e runs ]; do sleep 0.02; done; echo 7'";
    let (world, tools) = World::with_tools(&[], options);
    let call = world.start("-d alice call tools job --timeout 2m");
    world.await_file("runs");
    drop(tools);
    let tools = world.serve("tools", options);
    eventually(|| world.read("runs").len() == 2);
    let tools = tools.signal(Signal::TERM);
    world.write("go", "");
    tools.finish().ok();
    assert_eq!(world.requests("tools", "")[0]["outcome"], "done");
    let _tools = world.serve("tools", options);
    assert_eq!(call.finish().ok(), "7");
}

#[test]
fn what_a_command_leaves_running_holds_up_no_reply_and_may_go_on_writing() {
    let (world, tools) = World::with_tools(&[], "--exec 'job=. ./job'");
    // The child holds all three pipes, and nobody reads the input.
    world.write(
        "job",
        "exec 3<&0
        (until [ -e go ]; do sleep 0.05; done; echo late; echo heard >&2; echo yes > lived) <&3 &
        head -c 1000000 /dev/zero | tee copy",
    );
    let ran = world.start("-d alice call tools job --bytes -").feed(vec![1; 1 << 20]);
    assert!(ran.stdout == vec![0; 1_000_000], "{}", ran.stderr);
    world.write("job", "sleep 200 & exit 3");
    world.fails("-d alice call tools job", 1, "its command failed");
    world.write("go", "");
    world.await_file("lived");
    world.fails("-d alice call tools job", 1, "its command failed");
    let stderr = tools.signal(Signal::TERM).finish().stderr;
    assert!(stderr.contains("stderr: heard"), "{stderr}");
}
