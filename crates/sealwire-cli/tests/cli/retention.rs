//! Retention in a directory where no node runs.

use std::time::{Duration, SystemTime};

use crate::support::{World, eventually};

fn retain(world: &World, name: &str, age: &str) {
    let path = format!("{name}/sealwire.toml");
    world.write(&path, format!("retention = '{age}'\n{}", world.read(&path)));
}

fn holds_secret(world: &World, name: &str) -> bool {
    world.shell(&format!("grep -rq secret {name}")).status == Some(0)
}

#[test]
fn commands_erase_old_payloads_but_leave_a_backup_alone() {
    for command in ["call tools echo 1", "log query"] {
        let (world, _tools) = World::with_tools(&[], "--exec echo=cat");
        world.ok(r#"-d alice call tools echo '"secret"'"#);
        retain(&world, "alice", "1s");
        world.ok("-d alice log backup copy --with-key");
        eventually(|| {
            world.ok(&format!("-d alice {command}"));
            !holds_secret(&world, "alice")
        });
        world.ok("-d alice log verify");
        world.ok("-d copy log query");
        assert!(holds_secret(&world, "copy"));
    }
}

#[test]
fn saved_approval_requests_go_at_their_age_and_nothing_else_is_touched() {
    let (world, _tools) = World::with_tools(&["carol"], "--exec pay=cat");
    retain(&world, "alice", "1d");
    let terms = "--allow pay --at tools --approver carol --task t --ttl 1h";
    world.save("grant", &format!("-d alice grant --to alice {terms}"));
    world.fails(r#"-d alice call tools pay '"secret"' --grant grant"#, 3, "approval_required");
    let saved = world.path("alice/approval-requests").read_dir().unwrap().next().unwrap();
    let saved = saved.unwrap().path();
    let head = world.ok("-d alice log head");
    world.ok("-d alice status");
    assert!(saved.exists());
    assert_eq!(world.ok("-d alice log head"), head);

    let long_ago = SystemTime::now() - Duration::from_secs(2 * 24 * 3600);
    std::fs::File::open(&saved).unwrap().set_modified(long_ago).unwrap();
    world.ok("-d alice status");
    assert!(!saved.exists() && holds_secret(&world, "alice"));
}
