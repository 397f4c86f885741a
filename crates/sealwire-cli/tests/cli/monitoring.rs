//! `status`, the monitoring port, what is logged on stderr, and trace contexts.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

fn status(world: &World, name: &str) -> Value {
    world.json(&format!("-d {name} status --json")).remove(0)
}

#[test]
fn status_works_whether_or_not_the_node_runs() {
    let (world, tools) = World::with_tools(&[], "--exec echo=cat --exec 'slow=sleep 600'");
    world.ok("-d alice call tools echo 1");
    world.ok("-d alice call tools slow --no-reply --deadline 10m");
    eventually(|| status(&world, "tools")["backlog"]["running"] == 1);
    let running = status(&world, "tools");
    assert_eq!((&running["state"], &running["monitor"]), (&"serving".into(), &Value::Null));

    eventually(|| status(&world, "tools")["peers"][0]["connected"].is_null());
    assert_eq!(status(&world, "tools")["peers"][0]["trouble"], Value::Null, "alice has only left");

    let entries = status(&world, "alice")["entries"].clone();
    let stopped = status(&world, "alice");
    assert_eq!((&stopped["state"], &stopped["entries"]), (&"stopped".into(), &entries));
    let [peer] = &stopped["peers"].as_array().unwrap()[..] else { panic!("{stopped}") };
    assert!(peer["name"] == "tools" && peer["clock_ahead_seconds"].is_f64(), "{peer}");
    let text = world.ok("-d tools status");
    assert!(text.contains("state     serving") && text.contains("backlog   1 running"), "{text}");
    assert!(text.lines().last().unwrap().starts_with("alice "), "{text}");
    world.fails("-d nowhere status", 1, "there is no nowhere");
    // A second signal ends the handler too.
    tools.signal(Signal::TERM).signal(Signal::INT).finish().ok();
    assert_eq!(status(&world, "tools")["backlog"]["running"], 1);
}

#[test]
fn the_monitoring_port_is_set_in_the_file_or_by_an_option() {
    let world = World::new(&["tools"]);
    let readiness = || get(status(&world, "tools")["monitor"].as_str().unwrap(), "/readyz", "");
    let node = world.serve("tools", "--monitor 127.0.0.1:0");
    assert!(readiness().ends_with("\r\n\r\nserving\n"));
    drop(node);
    world.write("tools/sealwire.toml", "\u{feff}monitor = ' 127.0.0.1:0'\r\n");
    let node = world.serve("tools", "");
    assert!(readiness().ends_with("\r\n\r\nserving\n"));
    drop(node);
    world.write("tools/sealwire.toml", "monitor = 'http://127.0.0.1:9401'");
    world.fails("-d tools serve", 1, "monitor: \"http://127.0.0.1:9401\" is not an address");
    world.write("tools/sealwire.toml", "[peers]\nmonitor = '127.0.0.1:9401'");
    world.fails("-d tools serve", 1, "\"monitor\" belongs above");
}

#[test]
fn a_standby_is_alive_and_not_ready_until_it_takes_over() {
    let (world, server) = (World::new(&[]), sealwire_test_postgres::Server::start().unwrap());
    world.ok(&format!("-d tools init --postgres {}", server.url()));
    let active = world.serve("tools", "");
    world.shell("mkdir twin; cp tools/key.pem tools/sealwire.toml twin").ok();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let _standby = world.start(&format!("-d twin serve --monitor {address}"));
    let probe = |path| get(&address.to_string(), path, "");
    eventually(|| std::net::TcpStream::connect(address).is_ok());
    let (there, here) = (status(&world, "tools"), status(&world, "twin"));
    assert_eq!((&here["state"], &here["log"]), (&"active_elsewhere".into(), &there["log"]));
    assert!(probe("/healthz").contains(" 200 ") && probe("/readyz").contains(" 503 "));
    drop(active);
    eventually(|| probe("/readyz").ends_with("serving\n"));
}

#[test]
fn events_hold_no_payload_secret_or_control_character_at_any_level() {
    for format in ["text", "json"] {
        let world = World::new(&["alice", "tools"]);
        world.ok("-d tools trust add alice 'echo' 'fail'");
        // The one way for outside text to reach an event is a path in an error or a wait.
        let odd = "in/odd\u{1b}[2J\n\u{7f}\u{9b}\u{202e}";
        std::fs::create_dir(world.path("in")).unwrap();
        std::os::unix::fs::symlink("../tools", world.path(odd)).unwrap();
        let key = world.read("tools/key.pem");
        let start = |words: &str| {
            let mut command = world.command(words);
            command.env("RUST_LOG", "trace").env("SEALWIRE_LOG_FORMAT", format);
            let stderr = std::fs::File::options().append(true).create(true).open(world.path("log"));
            Running::start(command.env("SEALWIRE_KEY", &key).stderr(stderr.unwrap()))
        };
        let turn = std::fs::File::create(world.path("tools/turn.lock")).unwrap();
        turn.lock().unwrap();
        let handlers = "--exec echo=cat --exec 'fail=cat >$SEALWIRE_ERROR_FILE; exit 1'";
        let mut tools = start(&format!("-d '{odd}' serve {handlers}"));
        eventually(|| world.read("log").contains("waiting for a command"));
        drop(turn);
        world.introduce("tools", &format!("{}@{}", world.ok("-d tools id"), tools.address()));
        let secrets = "'\"PAYLOAD\\u001b\"' --key IDEMPOTENCY";
        world.ok(&format!("-d alice call tools echo {secrets}"));
        world.fails(&format!("-d alice call tools fail {secrets}2"), 1, "PAYLOAD");
        world.fails(&format!("-d alice call tools other {secrets}3"), 3, "untrusted_root");
        tools.signal(Signal::TERM).finish().ok();

        let log = world.read("log");
        for said in ["serving", "not admitted", "untrusted_root", "odd\\", "[2J"] {
            assert!(log.contains(said), "{said:?} is not in: {log}");
        }
        for secret in ["PAYLOAD", "IDEMPOTENCY", key.lines().nth(1).unwrap(), "quinn"] {
            assert!(!log.contains(secret), "{secret:?} is in: {log}");
        }
        for line in log.lines() {
            assert!(line.chars().all(|c| c == ' ' || c.is_ascii_graphic()), "{line:?}");
            match format {
                "json" => {
                    assert!(serde_json::from_str::<Value>(line).unwrap()["level"].is_string())
                }
                _ => assert!(line.starts_with("20"), "{line:?} is not an event"),
            }
        }
    }
}

#[test]
fn a_trace_context_passes_through_shell_handlers() {
    let trace = |span| format!("00-4bf92f3577b34da6a3ce929d0e0e4736-{span}f067aa0ba902b7-01");
    let (world, _tools) = World::with_tools(&["worker"], "--exec 'tell=echo $TRACEPARENT'");
    world.ok("-d worker trust add alice '*'");
    world.ok("-d tools trust add worker '*'");
    let onward = "sealwire call tools tell --task own";
    let own = format!("TRACEPARENT={} {onward}", trace(22));
    let _worker = world.serve("worker", &format!("--exec 'plain={onward}' --exec 'own={own}'"));
    let call = |what: &str, context: &str| {
        let mut command = world.command(&format!("-d alice call {what} --raw"));
        Running::start(command.env("TRACEPARENT", context)).finish().ok()
    };
    assert_eq!(call("worker plain", &trace(11)), trace(11));
    assert_eq!(call("worker own", &trace(11)), trace(22));
    assert_eq!(call("tools tell", "nonsense"), "");
    world.fails("-d alice call tools tell --traceparent nonsense", 1, "not a W3C traceparent");
}

#[test]
fn a_standing_grant_that_nears_its_end_is_warned_of_and_shown() {
    let (world, _tools) = World::with_tools(&["planner", "worker"], "--exec echo=cat");
    let issuer = sealwire::Directory::new(world.path("alice")).issuer().unwrap();
    let start = sealwire::Time(issuer.now().0 - sealwire::hours(29 * 24).as_micros() as u64);
    let standing = issuer.grant("planner").allow("echo").depth(1).not_before(start);
    world.write("standing", standing.ttl(sealwire::hours(30 * 24)).issue().unwrap().to_string());
    let delegate = "-d planner grant --from standing --to worker --task t --ttl 60d";
    for command in ["-d planner call tools echo --grant standing", delegate] {
        world.fails(command, 0, "the standing grant from alice expires in 23h");
    }
    let is_shown = || {
        let status = world.ok("-d planner status");
        status.contains("standing  echo from alice") && status.contains("ask for a new one")
    };
    assert!(is_shown());
    let _planner = world.serve("planner", "");
    world.ok(delegate);
    crate::support::eventually(is_shown);
}
