//! What a receiver promised under 1.0.0 still holds, and its log goes on in version 2.

mod outbox;

use std::fs;

use rustix::process::Signal;
use sealwire_test_postgres::Server;

use crate::formats::copy_of;
use crate::support::*;

const HANDLERS: &str = "--exec 'pay.send=echo >> ran; echo 2' --exec 'notes.*=echo 2'";

fn in_files() -> World {
    copy_of("v1-more/files")
}

fn on_postgres() -> (World, Server) {
    let (world, server) = (copy_of("v1-more/postgres"), Server::start().unwrap());
    server.sql(&format!("\\i '{}'", world.path("dump.sql").display())).unwrap();
    for name in ["bank", "shop", "planner", "depot"] {
        let file = format!("{name}/sealwire.toml");
        world.write(&file, format!("postgres = {:?}\n{}", server.url(), world.read(&file)));
    }
    (world, server)
}

fn assert_whole(world: &World) {
    for (name, entries) in [("bank", 32), ("shop", 15), ("planner", 14), ("depot", 14)] {
        let report = world.ok(&format!("-d {name} log verify --archives archives"));
        assert!(report.starts_with(&format!("ok: {entries} entries")), "{report}");
    }
    assert!(world.ok("-d bank log verify").contains("entries archived"));
    world.ok("audit verify alice first second bank shop planner depot --archives archives");
}

/// `at` is `bank`, where all this is archived, or `shop`.
fn assert_promises_hold(world: &World, at: &str) {
    let receiver = world.serve(at, HANDLERS);
    let pay = |worker: &str, amount: u32| {
        let grant = format!("{at}-{worker}.grant");
        format!(r#"-d {worker} call {at} pay.send '{{"amount": {amount}}}' --grant {grant}"#)
    };
    // Now only the receiver's log knows the key.
    fs::remove_dir_all(world.path("first/log")).unwrap();
    world.ok("-d first init --new-log");
    for worker in ["first", "second"] {
        let again = pay(worker, 50) + " --key step-1";
        if at == "bank" {
            world.fails(&again, 3, "erased");
        } else {
            assert_eq!(world.ok(&again), "1");
        }
    }
    world.fails(&format!("-d first call {at} notes.read --grant {at}-revoked.grant"), 3, "revoked");
    world.fails(&pay("first", 51), 3, "exhausted");
    assert_eq!(world.read("ran"), "");

    assert_eq!(world.ok(&pay("first", 50)), "2");
    world.fails(&pay("first", 1), 3, "exhausted");
    assert_eq!(world.ok(&pay("second", 100)), "2");
    assert_eq!(world.read("ran"), "\n\n");
    receiver.signal(Signal::TERM).finish().ok();
    world.ok(&format!("-d {at} log verify"));
    world.ok(&format!("-d {at} log verify --archives archives"));
}

#[test]
fn logs_open_whole() {
    assert_whole(&in_files());
    let (world, _server) = on_postgres();
    assert_whole(&world);
}

#[test]
fn a_key_a_budget_and_a_revocation_hold_in_files() {
    for at in ["bank", "shop"] {
        assert_promises_hold(&in_files(), at);
    }
}

#[test]
fn a_key_a_budget_and_a_revocation_hold_on_postgres() {
    for at in ["bank", "shop"] {
        for has_index in [true, false] {
            let (world, server) = on_postgres();
            if !has_index {
                server.sql("TRUNCATE sealwire.pages").unwrap();
            }
            assert_promises_hold(&world, at);
        }
    }
}

/// The version in each journal file's header.
fn versions(world: &World, name: &str) -> Vec<u8> {
    let mut files = walk(&world.path(name).join("log/journal"));
    files.retain(|path| path.extension().is_some_and(|it| it == "journal"));
    files.iter().map(|path| fs::read(path).unwrap()[16]).collect()
}

#[test]
fn a_log_of_both_versions_is_erased_copied_archived_and_moved() {
    let (world, server) = (in_files(), Server::start().unwrap());
    world.ok("-d shop log query");
    world.ok("-d shop log verify");
    world.shell("sealwire -d shop log export > shop.export").ok();
    assert!(fs::read(world.path("shop.export")).unwrap().starts_with(b"sealwire export 2\n"));
    assert_eq!(versions(&world, "shop"), [1]);

    let task = world.requests("shop", "")[0]["task"].as_str().unwrap().to_owned();
    world.ok(&format!("-d shop log erase --task {task}"));
    assert_eq!(versions(&world, "shop"), [1, 2]);
    world.ok("-d shop log verify");

    world.ok("-d shop log backup copy");
    assert_eq!(versions(&world, "copy"), [2]);
    world.ok("-d copy log verify");

    world.ok("-d shop log archive more");
    assert_eq!(versions(&world, "shop"), [2, 2]);
    assert!(fs::read(&walk(&world.path("more"))[1]).unwrap().starts_with(b"sealwire export 2\n"));
    world.ok("-d shop log verify --archives more");

    world.serve("bank", "").signal(Signal::TERM).finish().ok();
    assert_eq!(versions(&world, "bank"), [1, 1, 2]);
    world.ok(&format!("-d bank log move {}", server.url()));
    world.ok("-d bank log move files");
    assert_eq!(versions(&world, "bank"), [2]);
    assert_promises_hold(&world, "bank");
}
