//! What a new user does first.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Running, World, walk};

#[test]
fn a_refusal_says_how_to_get_past_it() {
    let world = World::new(&["alice", "tools"]);
    let _tools = world.serve("tools", "--exec echo=cat");
    let refusal = world.fails("-d alice call tools echo 1", 3, "untrusted_root");
    let remedy = refusal.split('`').nth(1).unwrap();
    world.shell(&format!("export SEALWIRE_DIR=tools; {remedy}")).ok();
    assert_eq!(world.ok("-d alice call tools echo 1"), "1");
}

#[test]
fn the_demo_runs_twice_and_its_query_shows_each_verdict() {
    let world = World::new(&[]);
    for folder in ["sealwire-demo/", "sealwire-demo-2/"] {
        let printed = world.ok("demo");
        let query = printed.lines().last().unwrap();
        assert!(query.contains(folder), "{query}");
        let rows = world.shell(query).ok();
        for verdict in
            ["admitted", "bad_signature", "constraint_failed", "expired", "replay", "retry"]
        {
            assert!(
                printed.contains(verdict) && rows.contains(verdict),
                "{verdict}\n{printed}\n{rows}"
            );
        }
        for node in ["user", "planner", "worker", "tools"] {
            world.ok(&format!("-d {folder}{node} log verify"));
        }
    }
}

#[test]
fn mistakes_name_their_remedy_and_make_nothing() {
    let world = World::new(&["alice"]);
    world.fails("id", 2, "-d DIR");
    world.fails("-d alice call", 2, "<PEER>");
    world.fails("-d alice grant --to alice --allow a --ttl soon", 2, "5m");
    world.fails("-d alice log query --since 01/02/2027", 2, "year first");
    world.fails("-d alice log query --verdict replays", 2, "replay,");
    world.fails("-d alice serve --exec a=cat --serial b", 2, "covers no handler");
    world.fails("-d alice call alise a", 1, "did you mean alice");
    world.fails("-d alice call alice a hello", 1, "quote JSON");
    world.fails("-d typo init --listen 7401", 1, "host:port");
    for command in
        ["id", "serve", "call alice a", "trust list", "peer list", "log query", "log recover"]
    {
        world.fails(&format!("-d typo {command}"), 1, "init");
    }
    assert!(!world.path("typo").exists());
    world.write("alice/sealwire.toml", "\u{feff}lisen = '127.0.0.1:1'\r\n");
    world.fails("-d alice serve", 1, "did you mean \"listen\"");
}

#[test]
fn every_file_is_private_whatever_the_umask() {
    let world = World::new(&[]);
    world.shell("umask 0; sealwire -d node init; sealwire -d node log backup copy --with-key").ok();
    let mut node =
        Running::start(world.program("sh").args(["-c", "umask 0; exec sealwire -d node serve"]));
    node.address();
    let files = [walk(&world.path("node")), walk(&world.path("copy"))].concat();
    assert!(files.contains(&world.path("node/control.sock")));
    for path in files {
        let mode = path.metadata().unwrap().permissions().mode();
        assert!(mode & 0o077 == 0, "{} has mode {mode:o}", path.display());
    }
}

#[test]
fn keys_come_from_openssl_and_ssh_keygen() {
    let (world, _tools) = World::with_tools(&[], "--exec echo=cat");
    world
        .shell(
            "openssl genpkey -algorithm ed25519 -out pkcs8; ssh-keygen -q -t ed25519 -N '' -f ssh",
        )
        .ok();
    let tools = world.json("-d alice peer list --json").pop().unwrap();
    let tools = format!("{}@{}", tools["identity"], tools["addresses"][0]);
    for key in ["pkcs8", "ssh"] {
        let identity = world.ok(&format!("-d {key}.d init --key-file {key}"));
        assert!(!world.path(&format!("{key}.d/key.pem")).exists());
        world.ok(&format!("-d tools trust add {identity} echo"));
        let pasted = format!("\u{feff} {}", world.read(key).replace('\n', " \r\n  "));
        let mut call = world.command(&format!("-d {key}.d call {tools} echo 7"));
        assert_eq!(Running::start(call.env("SEALWIRE_KEY", pasted)).finish().ok(), "7");
        world.write("one-line", world.read(key).replace('\n', " ") + "ED25519 Private-Key:");
        assert_eq!(world.ok(&format!("-d {key}.d id --key-file one-line")), identity);
        world.fails(&format!("-d {key}.d id"), 1, "--key-file");
        world.fails(&format!("-d alice id --key-file {key}"), 1, "belongs to");
        world.fails(
            &format!("-d tools trust add alice a --key-file {key}"),
            1,
            "the node that runs here",
        );
        world.fails(&format!("-d empty-{key} serve --key-file {key}"), 1, "--new-log");
        world.start(&format!("-d empty-{key} serve --key-file {key} --new-log")).address();
    }
    world.shell("ssh-keygen -q -t ed25519 -a 1 -N secret -f locked").ok();
    world.shell("openssl pkey -in pkcs8 -aes256 -passout pass:secret -out locked.pem").ok();
    world.shell("openssl pkey -in pkcs8 -pubout -out public.pem").ok();
    for (key, cause) in [
        ("locked", "passphrase"),
        ("locked.pem", "passphrase"),
        ("ssh.pub", "a public key"),
        ("public.pem", "a public key"),
    ] {
        world.fails(&format!("-d other init --key-file {key}"), 1, cause);
    }
}
