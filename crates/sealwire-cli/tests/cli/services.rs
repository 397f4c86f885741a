//! Several `serve` processes as one node.

use rustix::process::Signal;

use crate::support::{Running, World, eventually};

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
    let serve = "serve --for tools --grant member.grant";
    world.fails(&format!("-d worker {serve} --exec pay=cat"), 1, "does not cover");
    world.fails(&format!("-d alice {serve} --exec job.echo=cat"), 1, "this process's key is");

    world.ok("-d tools revoke member.grant");
    worker.finish().fails(1, "revoked");
    world.fails(&format!("-d worker {serve} --exec job.echo=cat"), 1, "revoked");
}
