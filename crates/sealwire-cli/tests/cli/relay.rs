//! `sealwire relay`, and nodes that are reached through it.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use crate::support::*;

/// For a command that dials a relay, which must not take this machine's proxy.
fn start(world: &World, words: &str) -> Running {
    unproxied(world.command(words))
}

fn unproxied(mut command: Command) -> Running {
    for name in ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    Running::start(&mut command)
}

fn next_line(process: &mut Running) -> String {
    // A byte at a time, so that no later line is taken along.
    let mut output = BufReader::with_capacity(1, process.child().stdout.as_mut().unwrap());
    let mut line = String::new();
    output.read_line(&mut line).unwrap();
    line.trim().into()
}

#[test]
fn a_node_is_called_through_a_relay_and_status_shows_the_path() {
    let world = World::new(&["alice", "tools", "worker"]);
    let [tools, worker] = ["tools", "worker"].map(|name| world.ok(&format!("-d {name} id")));
    let other = sealwire::Keypair::from_seed(&[1; 32]).identity();
    world.write(
        "keys.txt",
        format!("\u{feff}# ours\r\r\n  {other}@h:1,{tools} the tools # {worker}\r\n"),
    );
    let mut relay = world.start("relay --listen 127.0.0.1:0 --allow-file keys.txt");
    let url = relay.address();
    let address = url.strip_prefix("http://").unwrap();
    assert!(get(address, "/healthz", "").contains("200 OK"));

    world.ok("-d tools trust add alice '*'");
    let typed = format!("'{}/ '", url.to_uppercase());
    let mut serving = start(
        &world,
        &format!("-d tools serve --relay {typed} --relay-only --exec 'upper=tr a-z A-Z'"),
    );
    assert!(next_line(&mut serving).starts_with("listening on "));
    assert_eq!(next_line(&mut serving), format!("reachable as {tools}@{url}"));
    let call = |peer: &str, more| {
        start(&world, &format!("-d alice call {peer}@{url} upper {more}")).finish()
    };
    assert_eq!(call(&tools, "'\"hi\"'").ok(), "\"HI\"");
    call(&worker, "1 --timeout 2s").fails(4, "the peer is not connected here");

    world.save("pass.grant", "-d tools grant --to worker --allow relay.use --ttl 1h");
    let options = format!("--relay {url} --relay-grant pass.grant --connect {tools}@{url}");
    let _working = start(&world, &format!("-d worker serve {options}"));
    let status = || world.run("-d worker status").text();
    eventually(|| status().contains(&format!("relay     {url}, connected")));
    let row = ["tools", "relay", &url];
    eventually(|| status().lines().any(|line| line.split_whitespace().take(3).eq(row)));
    let json = &world.json("-d worker status --json")[0];
    let peer =
        json["peers"].as_array().unwrap().iter().find(|peer| peer["name"] == "tools").unwrap();
    assert_eq!((peer["path"].as_str(), peer["relay"].as_str()), (Some("relay"), Some(&*url)));
    assert!(get(address, "/metrics", "").contains("sealwire_relay_connections{kind=\"holder\"} 1"));
}

#[test]
fn the_guide_to_relays_leads_to_a_call() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let script = blocks(include_str!("../../../../docs/relay.md"), "sh").concat();
    let script = format!(
        "trap 'jobs -p | xargs -r kill' EXIT\n{}",
        script.replace("7480", &port.to_string())
    );
    let world = World::new(&[]);
    let mut shell = world.program("bash");
    shell.args(["-ec", &script]);
    assert!(unproxied(shell).finish().ok().contains("\"HELLO\""));
}

#[test]
fn floods_of_guests_and_of_silent_connections_keep_no_caller_out() {
    let world = World::new(&["alice", "tools"]);
    let tools = world.ok("-d tools id");
    // Each kind of stranger gets a quarter of the descriptors.
    let script = format!("ulimit -n 40; exec sealwire relay --listen 127.0.0.1:0 --allow {tools}");
    let mut relay = Running::start(world.program("sh").args(["-c", &script]));
    let url = relay.address();
    let address = url.strip_prefix("http://").unwrap();
    let metric = |name: &str| -> u64 {
        let metrics = get(address, "/metrics", "");
        metrics.lines().find_map(|line| line.split_once(name)).unwrap().1.trim().parse().unwrap()
    };
    world.ok("-d tools trust add alice '*'");
    let _tools =
        start(&world, &format!("-d tools serve --relay {url} --relay-only --exec echo=cat"));
    let _guests = Vec::from_iter((0..12).map(|number| {
        world.ok(&format!("-d guest{number} init"));
        start(&world, &format!("-d guest{number} serve --connect {tools}@{url}"))
    }));
    eventually(|| metric("{cause=\"crowded\"}") > 0);

    let _silent = Vec::from_iter((0..200).map(|_| TcpStream::connect(address).unwrap()));
    assert_eq!(start(&world, &format!("-d alice call {tools}@{url} echo 1")).finish().ok(), "1");
    eventually(|| metric("{kind=\"guest\"}") <= 10 && metric("{kind=\"greeting\"}") <= 10);
    assert!(metric("{cause=\"crowded\"}") > 150);
}

#[test]
fn with_a_monitor_the_public_port_shows_no_metrics() {
    let world = World::new(&["tools"]);
    let mut relay =
        world.start("-d tools relay --listen 127.0.0.1:0 --allow tools --monitor 127.0.0.1:0");
    let [public, monitor] =
        [(); 2].map(|()| next_line(&mut relay).split('/').nth(2).unwrap().to_owned());
    assert!(get(&public, "/metrics", "").contains("404 Not Found"));
    assert!(get(&monitor, "/metrics", "").contains("sealwire_relay_forwarded_bytes_total 0"));
}

#[test]
fn mistakes_in_a_relays_or_a_nodes_settings_name_their_cause() {
    let world = World::new(&["tools"]);
    let relay = "-d tools relay --listen 127.0.0.1:0";
    world.write("empty.txt", "# nobody\n");
    world.write("cut.txt", "\ndid:key:z6Mk\n");
    world.fails(relay, 2, "--allow");
    world.fails(&format!("{relay} --allow-file empty.txt"), 1, "allow one");
    world.fails(&format!("{relay} --allow-file cut.txt"), 1, "line 2");
    world.fails(&format!("{relay} --allow tools --deny tools"), 1, "both allowed and denied");
    world.fails(&format!("{relay} --allow tools --rate 5"), 2, "at least 16kB");
    let tls = "--tls-cert empty.txt --tls-key empty.txt";
    world.fails(&format!("{relay} --allow tools {tls}"), 1, "holds no certificate in PEM");
    world.fails("-d tools serve --relay relay.test", 1, "starts with https://");
    for (settings, cause) in [
        ("[peers]\nrelay = 'https://relay.test'", "\"relay\" belongs above the first [section]"),
        ("[trust]\nrelay_only = true", "\"relay_only\" belongs above the first [section]"),
        ("relay_ca = 'root.pem'", "not an absolute path"),
        ("relay_ca = '/no/such/root.pem'", "read /no/such/root.pem"),
    ] {
        world.write("tools/sealwire.toml", settings);
        world.fails("-d tools serve", 1, cause);
    }
}

#[test]
fn an_approver_with_a_relay_and_no_node_gets_a_call_that_waits() {
    let (world, _tools) = World::with_tools(&["carol"], "--exec echo=cat");
    let carol = world.ok("-d carol id");
    let mut relay = world.start(&format!("relay --listen 127.0.0.1:0 --allow {carol}"));
    let url = relay.address();
    let alice = world.ok("-d alice id");
    world.write("carol/sealwire.toml", format!("relay = \"{url}\"\n"));
    world.ok(&format!("-d carol trust add {alice} sealwire.approve"));
    world.ok(&format!("-d alice peer add boss {carol}@{url}"));
    world.save(
        "g",
        &format!("-d alice grant --task t --ttl 1h --to {alice} --allow echo --approver boss"),
    );
    let _call = start(&world, "-d alice call tools echo 1 --grant g --wait-for-approval 1h");
    eventually(|| start(&world, "-d carol approvals --json").finish().ok().contains("echo"));
}

#[test]
fn a_grant_that_the_relay_refuses_does_not_displace_one_that_it_takes() {
    let world = World::new(&["planner", "alice", "tools"]);
    let [planner, tools] = ["planner", "tools"].map(|name| world.ok(&format!("-d {name} id")));
    let mut relay = world.start(&format!("relay --listen 127.0.0.1:0 --allow {planner}"));
    let url = relay.address();
    let members = [("alice", "9h"), ("planner", "1h")].map(|(issuer, ttl)| {
        let file = format!("{issuer}.grant");
        world.save(&file, &format!("-d {issuer} grant --to {tools} --allow relay.use --ttl {ttl}"));
        let mut member =
            start(&world, &format!("-d tools serve --relay {url} --relay-grant {file}"));
        next_line(&mut member);
        member
    });
    eventually(|| world.ok("-d tools status").contains(&format!("{url}, connected")));
    drop(members);
}
