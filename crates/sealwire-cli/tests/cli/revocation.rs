//! Taking authority back.

use crate::support::{World, eventually};

const ECHO: &str = "--exec echo=cat";

#[test]
fn a_planner_that_is_no_root_revokes_a_grant_a_task_and_an_identity() {
    let (world, _tools) = World::with_tools(&["planner", "worker"], ECHO);
    world.save("standing", "-d alice grant --to planner --allow echo --ttl 1h --depth 2");
    world.ok("-d planner peer remove alice");
    let worker = world.ok("-d worker id");
    world.ok("-d planner peer remove worker");
    for (task, target) in [("a", "g"), ("b", "--task b"), ("c", &format!("--identity {worker}"))] {
        world.save(
            "g",
            &format!("-d planner grant --from standing --to {worker} --task {task} --at tools"),
        );
        world.ok("-d worker call tools echo --grant g");
        world.fails("-d worker revoke g", 1, "only a grant's issuer");
        world.fails(&format!("-d worker revoke --task {task}"), 1, "originated by");
        world.ok("-d worker call tools echo --grant g");
        assert!(world.ok(&format!("-d planner revoke {target}")).contains("receipted: tools"));
        world.fails("-d worker call tools echo --grant g", 3, "revoked");
    }
}

#[test]
fn standing_is_found_in_the_log_and_a_stranger_has_none() {
    let (world, _tools) = World::with_tools(&["bob"], ECHO);
    world.ok("-d bob peer remove alice");
    world.fails("-d bob revoke --task other --originator bob --notify tools", 3, "untrusted_root");
    world.save("standing", "-d alice grant --to bob --allow echo --ttl 1h");
    world.ok("-d bob call tools echo --grant standing --task t");
    world.ok("-d bob revoke --task t");
    world.fails("-d bob call tools echo --grant standing --task t", 3, "revoked");
    world.fails("-d bob revoke --task T", 1, "no task named");
}

#[test]
fn a_planner_whose_standing_was_revoked_and_granted_anew_can_revoke() {
    let (world, _tools) = World::with_tools(&["planner", "worker"], ECHO);
    world.ok("-d planner peer remove alice");
    world.ok("-d planner peer remove worker");
    let worker = world.ok("-d worker id");
    for task in ["before", "after"] {
        world.save(
            "standing",
            "-d alice grant --to planner --allow echo --at tools --ttl 1h --depth 1",
        );
        world.save("g", &format!("-d planner grant --from standing --to {worker} --task {task}"));
        world.ok(&format!("-d planner revoke --task {task}"));
        world.fails("-d worker call tools echo --grant g", 3, "revoked");
        world.ok("-d alice revoke standing");
    }
}

#[tokio::test]
async fn a_program_that_is_no_root_shows_its_standing_unasked() -> sealwire::Result<()> {
    let (world, _tools) = World::with_tools(&["planner", "worker"], ECHO);
    let standing = world.ok("-d alice grant --to planner --allow echo --ttl 1h --depth 1");
    let standing = standing.parse()?;
    world.ok("-d planner peer remove alice");
    world.ok("-d planner peer remove worker");
    let planner = sealwire::Node::builder(world.path("planner")).start().await?;
    let (tools, worker) = (planner.resolve("tools")?.identity(), world.ok("-d worker id"));
    for target in ["task", "identity"] {
        let task = planner.task(target).under(&standing).open()?;
        world.write("g", task.grant(&worker).at("tools").issue()?.to_string());
        world.ok("-d worker call tools echo --grant g");
        let revoke = match target {
            "task" => planner.revoke_task(task.id()),
            _ => planner.revoke_identity(&worker),
        };
        assert_eq!(revoke.await?.receipted, [tools]);
        world.fails("-d worker call tools echo --grant g", 3, "revoked");
    }
    Ok(())
}

#[test]
fn a_receiver_that_was_offline_is_told_later() {
    let (world, tools) = World::with_tools(&["bob"], ECHO);
    world.save("g", "-d alice grant --to bob --allow echo --at tools --task t --ttl 1h");
    drop(tools);
    world.fails("-d alice revoke g --timeout 200ms", 4, "not delivered to tools");
    assert!(world.ok("-d alice revocations --pending").contains("pending: tools"));
    let _tools = world.serve("tools", ECHO);
    let _alice = world.serve("alice", "");
    eventually(|| world.ok("-d alice revocations").contains("receipted: tools"));
    world.fails("-d bob call tools echo --grant g", 3, "revoked");
}

#[test]
fn a_revocation_stops_the_call_that_holds_the_directory() {
    let (world, _tools) = World::with_tools(&[], "--exec 'hang=echo > began; sleep 200'");
    let call = world.start("-d alice call tools hang --task t --timeout 100s");
    world.await_file("began");
    world.ok("-d alice revoke --task t");
    call.finish().fails(1, "cancelled");
}

#[test]
fn a_root_revokes_its_planners_task_at_an_audience_that_it_only_named() {
    let (world, _tools) = World::with_tools(&["planner", "other"], ECHO);
    let peers = world.ok("-d alice peer list");
    let tools = peers.split_whitespace().find(|word| word.contains('@')).unwrap();
    world.ok("-d alice peer remove tools");
    world.save(
        "standing",
        &format!("-d alice grant --to planner --allow echo --at {tools} --ttl 1h"),
    );
    world.ok("-d planner call tools echo --grant standing --task t");
    world.fails("-d alice revoke --task t", 1, "name its originator");
    world.fails("-d alice revoke --task t --originator other", 1, "nothing that was granted");
    for _ in 0..2 {
        world.fails(
            "-d alice revoke --task T --originator planner",
            1,
            "no log that was asked knows",
        );
    }
    world.ok("-d tools log verify");
    world.ok("-d planner call tools echo --grant standing --task t");
    world.ok("-d alice revoke --task t --originator planner");
    world.fails("-d planner call tools echo --grant standing --task t", 3, "revoked");
}

#[test]
fn each_grant_in_a_file_is_revoked_even_beside_one_that_cannot_be() {
    let (world, _tools) = World::with_tools(&["bob"], ECHO);
    world.write("payloads", (0..200).map(|number| format!("{number}\n")).collect::<String>());
    let terms = "--to bob --allow echo --task t --ttl 1h";
    for file in ["own", "more"] {
        world.save(file, &format!("-d alice grant {terms} --at tools --once-each payloads"));
    }
    assert_eq!(world.ok("-d alice revoke own").matches("receipted: tools").count(), 200);
    let anothers = world.ok(&format!("-d bob grant {terms}"));
    world.write("mixed", format!("{anothers}\n{}", world.read("more")));
    world.fails("-d alice revoke mixed", 1, "only a grant's issuer");
    for (file, number) in [("own", 0), ("own", 199), ("more", 199)] {
        world.fails(&format!("-d bob call tools echo {number} --grant {file}"), 3, "revoked");
    }
}

#[tokio::test]
async fn a_program_remembers_its_grants_audiences_after_a_restart_and_in_a_backup()
-> sealwire::Result<()> {
    let (world, _tools) = World::with_tools(&["worker"], ECHO);
    let tools = sealwire::Directory::new(world.path("alice")).config()?.peers.resolve("tools")?;
    let worker = world.ok("-d worker id");
    world.write("alice/sealwire.toml", "");
    let start = |name| sealwire::Node::builder(world.path(name)).start();
    let alice = start("alice").await?;
    for name in ["alice", "copy"] {
        let grant = alice.task(name).open()?.grant(&worker).allow("echo").at(&tools).issue()?;
        world.write(&format!("{name}.grant"), grant.to_string());
    }
    alice.shutdown().await?;
    world.ok("-d alice log backup copy --with-key");
    for name in ["alice", "copy"] {
        let (node, call) =
            (start(name).await?, format!("-d worker call tools echo --grant {name}.grant"));
        world.ok(&call);
        assert_eq!(node.task(name).open()?.revoke().await?.receipted, [tools.identity()]);
        world.fails(&call, 3, "revoked");
        node.shutdown().await?;
    }
    Ok(())
}

#[test]
fn no_grant_is_issued_whose_audience_cannot_be_remembered() {
    let world = World::new(&["alice", "tools", "bob"]);
    std::fs::create_dir(world.path("alice/issued")).unwrap();
    let issuer = sealwire::Node::builder(world.path("alice")).issuer().unwrap();
    let grant = issuer.grant("bob").allow("echo").at("tools").ttl(sealwire::hours(1)).issue();
    assert!(grant.is_err_and(|error| error.to_string().contains("alice/issued")));
}

#[test]
fn a_revocation_follows_grants_with_no_audience_to_a_receiver_that_was_offline() {
    let (world, tools) = World::with_tools(&["planner", "worker"], ECHO);
    let _holders = ["planner", "worker"].map(|name| world.serve(name, ""));
    world.ok("-d alice peer remove tools");
    world.ok("-d alice peer remove worker");
    world.save("standing", "-d alice grant --to planner --allow echo --ttl 1h --depth 1");
    world.save("step", "-d planner grant --from standing --to worker --task report");
    world.ok("-d worker call tools echo --grant step");
    drop(tools);

    world.fails("-d alice revoke standing --timeout 200ms", 4, "receivers unknown");
    eventually(|| world.ok("-d worker revocations --pending").contains("pending: tools"));
    let _tools = world.serve("tools", ECHO);
    let revoked = world.run("-d alice revoke standing --timeout 80s");
    assert!(revoked.stderr.contains("receivers unknown"), "{revoked:?}");
    assert!(revoked.ok().contains("receipted: planner"));
    assert_eq!(world.json("-d tools log query --kind revoke --verdict admitted --json").len(), 1);
    world.fails("-d worker call tools echo --grant step", 3, "revoked");
}

#[test]
fn a_receiver_that_shuts_an_identity_out_waits_for_no_past_caller() {
    let (world, _tools) = World::with_tools(&["bob"], ECHO);
    world.ok("-d alice call tools echo");
    world.save("g", "-d alice grant --to bob --allow echo --task t --ttl 1h");
    world.ok("-d tools revoke --identity bob");
    world.fails("-d bob call tools echo --grant g", 3, "revoked");
}

#[test]
fn a_record_of_grants_that_a_crash_cut_short_loses_only_that_grant() {
    let (world, _tools) = World::with_tools(&["bob"], ECHO);
    let grant =
        |task| format!("-d alice grant --to bob --allow echo --at tools --task {task} --ttl 1h");
    world.ok(&grant("cut"));
    let spooled = world.read("alice/issued");
    world.write("alice/issued", &spooled[..spooled.len() / 2]);
    world.save("g", &grant("whole"));
    world.ok("-d alice revoke --task whole");
    world.fails("-d bob call tools echo --grant g", 3, "revoked");
}

#[test]
fn a_serving_planner_tells_of_a_revocation_where_the_command_grants_later() {
    let (world, _tools) = World::with_tools(&["planner", "worker"], ECHO);
    let _planner = world.serve("planner", "");
    world.save("standing", "-d alice grant --to planner --allow echo --ttl 1h --depth 1");
    world.ok("-d alice revoke standing");
    world.save("g", "-d planner grant --from standing --to worker --task t --at tools");
    eventually(|| world.ok("-d planner revocations").contains("receipted: tools"));
    world.fails("-d worker call tools echo --grant g", 3, "revoked");
}

#[test]
fn a_receiver_that_has_moved_since_the_grant_is_told_where_it_is_now() {
    let (world, _tools) = World::with_tools(&["bob"], ECHO);
    let peers = world.ok("-d alice peer list");
    let id = world.ok("-d tools id");
    let tools = peers.split_whitespace().find(|word| word.starts_with(&id)).unwrap();
    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    world.ok(&format!("-d alice peer add tools {id}@{}", silent.local_addr().unwrap()));
    world.save("g", "-d alice grant --to bob --allow echo --at tools --task t --ttl 1h");
    world.ok(&format!("-d alice peer add tools {tools}"));
    assert!(world.ok("-d alice revoke g").contains("receipted: tools"));
}

#[test]
fn no_grant_is_printed_whose_record_cannot_be_synced() {
    let world = World::new(&["alice", "bob"]);
    std::fs::create_dir(world.path("alice/issued.taken")).unwrap();
    let ran = world.run("-d alice grant --to bob --allow echo --task t --ttl 1h");
    assert!(ran.stdout.is_empty());
    ran.fails(1, "cannot be synced");
}
