//! Several `serve` processes as one node.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};

use rustix::process::Signal;
use sealwire_test_postgres::Server;

use crate::support::{Running, World, eventually, get};

/// Names its server, and with the payload `1` waits for the file `release`.
fn work(name: &str) -> String {
    format!(
        "--exec 'work=read hold; [ $hold = 0 ] || {{ echo >begun; \
         until [ -e release ]; do sleep 0.02; done; }}; printf {name}'"
    )
}

fn await_members(world: &World, count: usize) {
    eventually(|| {
        world.json("-d tools status --json")[0]["members"].as_array().unwrap().len() == count
    });
}

#[test]
fn a_second_serve_joins_and_the_first_finishes_within_its_grace() {
    for (grace, status) in [("5m", 0), ("0s", 4)] {
        let (world, old) = World::with_tools(&[], &format!("{} --grace {grace}", work("old")));
        let _alice = world.serve("alice", "");
        let long = world.start("-d alice call tools work 1");
        world.await_file("begun");
        let _new = world.serve("tools", &work("new"));
        let table = world.ok("-d tools status");
        assert!(table.contains("holder") && table.contains("local"), "{table}");

        let old = old.signal(Signal::TERM);
        eventually(|| world.ok("-d alice call tools work 0") == "\"new\"");
        if status == 0 {
            world.write("release", "");
        }
        let long = long.finish();
        assert_eq!(long.status, Some(status), "{long:?}");
        assert_eq!(long.text() == "\"old\"", status == 0);
        old.finish().ok();
        assert_eq!(world.ok("-d alice call tools work 0"), "\"new\"");
        world.ok("-d tools log verify");
    }
}

fn remote_worker(world: &World, options: &str) -> Running {
    world.save("member.grant", "-d tools grant --to worker --member 'job.*' --ttl 1h");
    let worker =
        world.start(&format!("-d worker serve --for tools --grant member.grant {options}"));
    await_members(world, 2);
    worker
}

#[test]
fn a_members_shell_handler_calls_onward_with_what_was_delegated() {
    let onward = "--exec 'job.pay=sealwire call bank pay -'";
    for is_remote in [false, true] {
        let (world, _tools) = World::with_tools(&["bank", "worker"], "");
        world.ok("-d bank trust add alice pay");
        let _bank = world.serve("bank", "--exec 'pay=printf $SEALWIRE_SENDER'");
        let _member = match is_remote {
            true => remote_worker(&world, onward),
            false => world.serve("tools", onward),
        };
        world.save("pay.grant", "-d alice grant --to tools --allow pay --task t --ttl 5m");
        let sender = world.ok("-d alice call tools job.pay 1 --delegate pay.grant --raw");
        assert_eq!(sender, world.ok("-d tools id"));
        assert_eq!(world.run("-d alice call tools job.pay 1 --task t").status, Some(1));
        assert_eq!(world.requests("bank", "").len(), 1);

        let trace = world.ok("audit trace t tools");
        assert!(trace.contains("given to member"), "{trace}");
        assert_eq!(trace.contains("sent for member"), is_remote, "{trace}");
    }
}

#[test]
fn a_revoked_worker_exits_and_a_mistaken_one_never_starts() {
    let (world, _tools) = World::with_tools(&["worker"], "");
    let worker = remote_worker(&world, "--exec job.echo=cat");
    assert_eq!(world.ok("-d alice call tools job.echo 5"), "5");
    let explained = world.ok("inspect member.grant");
    assert!(
        explained.contains("A member grant") && explained.contains("links hold"),
        "{explained}"
    );
    world.fails("-d worker call tools job.echo 5 --grant member.grant", 1, "is a member grant");
    let serve = "serve --for tools --grant member.grant";
    world.fails(&format!("-d worker {serve} --exec pay=cat"), 1, "does not cover");
    world.fails(&format!("-d alice {serve} --exec job.echo=cat"), 1, "this process's key is");

    world.ok("-d tools revoke member.grant");
    worker.finish().fails(1, "revoked");
    world.fails(&format!("-d worker {serve} --exec job.echo=cat"), 1, "revoked");
}

#[test]
fn a_pool_is_operated_from_any_replica_and_trusts_as_its_newest_start_says() {
    let (world, server) = (World::new(&["alice", "bob", "carol"]), Server::start().unwrap());
    let tools = world.ok(&format!("-d tools init --postgres {}", server.url()));
    let id = |name: &str| world.ok(&format!("-d {name} id"));
    let listen = || UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let addresses = [listen(), listen()];
    world.introduce("tools", &format!("{tools}@{}", addresses.join(",")));
    let (key, url) = (world.read("tools/key.pem"), server.url().to_string());
    let command = |words: &str| {
        let mut command = world.command(words);
        Running::start(command.env("SEALWIRE_KEY", &key).env("SEALWIRE_POSTGRES", &url))
    };
    let monitor = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let start = |name: &str, roots: &[&str], options: &str| {
        let roots = roots.iter().map(|root| format!("{:?} = [\"*\"]\n", id(root)));
        std::fs::create_dir(world.path(name)).unwrap();
        world.write(
            &format!("{name}/sealwire.toml"),
            format!("[trust]\n{}", String::from_iter(roots)),
        );
        let mut node =
            command(&format!("-d {name} serve --pool --grace 5m {options} {}", work(name)));
        BufReader::new(node.child().stdout.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        node
    };
    let is_trusted =
        |name: &str| world.run(&format!("-d {name} call tools work 0 --task t")).status == Some(0);

    let one = start("one", &["alice"], &format!("--listen {} --monitor {monitor}", addresses[0]));
    let _alice = world.serve("alice", "");
    let long = world.start("-d alice call tools work 1 --timeout 5m");
    world.await_file("begun");
    assert!(!is_trusted("bob"));
    let _two = start("two", &["alice", "bob"], &format!("--listen {}", addresses[1]));
    assert!(is_trusted("bob"));
    assert!(command("-d two status").finish().ok().contains("replica"));

    // One's file has never had bob, and two's will never have carol.
    command(&format!("-d one trust add {} '*'", id("carol"))).finish().ok();
    command(&format!("-d two revoke --identity {}", id("bob"))).finish().ok();
    assert!(command("audit trace t two").finish().ok().contains("given to member"));

    let one = one.signal(Signal::TERM);
    eventually(|| get(&monitor, "/readyz", "").contains("draining"));
    world.write("release", "");
    assert_eq!(long.finish().ok(), "\"one\"");
    one.finish().ok();
    assert!(is_trusted("carol"));
    assert!(command("-d two trust list").finish().ok().contains(&id("bob")));
    command(&format!("-d two trust remove {}", id("carol"))).finish().ok();
    assert!(!is_trusted("carol") && is_trusted("alice"));
}
