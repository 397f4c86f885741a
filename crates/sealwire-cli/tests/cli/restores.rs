//! What was taken back stays so, through old settings, backups, copies and snapshots.

use rustix::process::Signal;
use sealwire_test_postgres::Server;

use crate::support::*;

const ECHO: &str = "--exec echo=cat";
const CALL: &str = "-d alice call tools echo 1";

fn stop(node: Running) -> String {
    let ran = node.signal(Signal::TERM).finish();
    assert_eq!(ran.status, Some(0), "{ran:?}");
    ran.stderr
}

fn status(world: &World, name: &str, field: &str) -> serde_json::Value {
    world.json(&format!("-d {name} status --json"))[0][field].clone()
}

fn patterns(world: &World, name: &str) -> Vec<String> {
    let roots = world.json(&format!("-d {name} trust list --json"));
    roots.iter().map(|root| root["pattern"].as_str().unwrap().into()).collect()
}

/// `tools` must refuse to start, where `serve` would otherwise run for ever.
#[track_caller]
fn assert_is_copy(world: &World, says: &str) {
    assert_eq!(status(world, "tools", "state"), "copied");
    world.fails("-d tools serve", 1, says);
}

#[test]
fn an_old_settings_file_does_not_bring_a_removed_root_back() {
    for removal in ["trust remove alice", "trust rotate alice bob", "by hand"] {
        let (world, tools) = World::with_tools(&["bob"], ECHO);
        stop(tools);
        let old = world.read("tools/sealwire.toml");
        if removal == "by hand" {
            world.write("tools/sealwire.toml", old.split("[trust]").next().unwrap());
            stop(world.serve("tools", ECHO));
        } else {
            world.ok(&format!("-d tools {removal}"));
        }
        world.write("tools/sealwire.toml", &old);
        assert!(patterns(&world, "tools").is_empty(), "{removal}");
        let tools = world.serve("tools", ECHO);
        world.fails(CALL, 3, "untrusted_root");
        assert!(stop(tools).contains("sealwire trust add did:key:"));

        // The file was mended, so an edit of it counts.
        let mended = world.read("tools/sealwire.toml");
        world.write("tools/sealwire.toml", mended + "alice = \"echo\"\n");
        let _tools = world.serve("tools", ECHO);
        world.ok(CALL);
    }
}

#[test]
fn a_removal_is_logged_even_if_no_node_has_served_with_that_root() {
    let world = World::new(&["alice", "tools"]);
    let old = world.read("tools/sealwire.toml") + "[trust]\nalice = [\"a\", \"b\"]\n";
    world.write("tools/sealwire.toml", &old);
    world.ok("-d tools trust remove alice a");
    world.write("tools/sealwire.toml", &old);
    assert_eq!(patterns(&world, "tools"), ["b"]);
    world.ok("-d tools trust add alice a");
    assert_eq!(patterns(&world, "tools"), ["a", "b"]);
}

#[test]
fn settings_behind_a_link_are_overruled_and_left_alone() {
    let (world, tools) = World::with_tools(&[], ECHO);
    world.shell("cp tools/sealwire.toml managed.toml; sealwire -d tools trust remove alice").ok();
    stop(tools);
    world.shell("ln -sf ../managed.toml tools/sealwire.toml").ok();
    let mut tools = world.start("-d tools serve");
    tools.address();
    assert!(patterns(&world, "tools").is_empty());
    assert!(world.path("tools/sealwire.toml").is_symlink());
}

#[test]
fn a_standby_does_not_trust_a_removed_root_and_is_no_copy() {
    let (world, server) = (World::new(&["alice"]), Server::start().unwrap());
    let alice = world.ok("-d alice id");
    world.ok(&format!("-d tools init --postgres {}", server.url()));
    world.ok(&format!("-d tools trust add {alice} echo extra"));
    world.shell("cp -r tools twin").ok();
    let tools = world.serve("tools", ECHO);
    world.ok(&format!("-d tools trust remove {alice}"));
    assert!(patterns(&world, "twin").is_empty());
    world.ok(&format!("-d twin trust add {alice} extra"));
    stop(tools);
    let _twin = world.serve("twin", ECHO);
    world.fails("-d alice call twin echo 1", 3, "untrusted_root");
    assert_eq!(patterns(&world, "twin"), ["extra"]);
}

#[test]
fn a_missing_settings_file_is_an_error_and_removes_nothing() {
    let (world, tools) = World::with_tools(&[], ECHO);
    stop(tools);
    let settings = world.read("tools/sealwire.toml");
    world.shell("rm tools/sealwire.toml").ok();
    let alice = world.ok("-d alice id");
    for command in ["serve", &format!("trust add {alice} a"), &format!("peer add a {alice}")] {
        world.fails(&format!("-d tools {command}"), 1, "sealwire.toml is missing");
    }
    world.write("tools/sealwire.toml", &settings);
    let _tools = world.serve("tools", ECHO);
    world.ok(CALL);
    assert!(!world.read("tools/sealwire.toml").contains("trust_as_of"));
}

#[test]
fn a_standby_removes_only_roots_that_its_own_file_had() {
    let (world, server) = (World::new(&["alice"]), Server::start().unwrap());
    let alice = world.ok("-d alice id");
    world.ok(&format!("-d tools init --postgres {}", server.url()));
    world.ok(&format!("-d tools trust add {alice} both"));
    world.shell("cp -r tools twin").ok();
    world.ok(&format!("-d tools trust add {alice} echo"));
    let settings = world.read("tools/sealwire.toml");

    let twin = world.serve("twin", ECHO);
    assert_eq!(patterns(&world, "twin"), ["both"]);
    stop(twin);
    stop(world.serve("tools", ECHO));
    assert_eq!(patterns(&world, "tools"), ["both", "echo"]);

    world.write("twin/sealwire.toml", settings.split("[trust]").next().unwrap());
    stop(world.serve("twin", ECHO));
    let _tools = world.serve("tools", ECHO);
    assert_eq!(patterns(&world, "tools"), ["echo"]);
}

#[test]
fn a_template_may_widen_trust_and_loses_only_what_was_removed() {
    let world = World::new(&["alice", "tools"]);
    let template = world.read("tools/sealwire.toml");
    let deploy = |trust: &str| {
        world
            .write("tools/sealwire.toml", format!("{template}[trust]\n# Ours.\nalice = {trust}\n"));
        stop(world.serve("tools", ECHO));
        patterns(&world, "tools")
    };
    assert_eq!(deploy("['text.upper']"), ["text.upper"]);
    assert_eq!(deploy("['text.*']"), ["text.*"]);
    assert_eq!(deploy("['img.*', 'text.*']"), ["img.*", "text.*"]);
    assert!(!world.read("tools/sealwire.toml").contains("trust_as_of"));

    assert_eq!(deploy("['img.*']"), ["img.*"]);
    assert_eq!(deploy("['img.*', 'pdf.*',\n  'text.upper']"), ["img.*", "pdf.*"]);
    let corrected = world.read("tools/sealwire.toml");
    assert!(corrected.contains("[trust]\n# Ours.\n"), "{corrected}");
    assert!(corrected.contains("# alice = ['img.*', 'pdf.*',\n#   'text.upper']\n"), "{corrected}");
    assert_eq!(deploy("'*'"), ["img.*", "pdf.*"]);
}

#[test]
fn keeping_grants_revives_none_that_an_earlier_restore_refused() {
    let (world, tools) = World::with_tools(&["worker"], ECHO);
    stop(tools);
    let grant = "-d alice grant --to worker --allow echo --at tools --task t --ttl 1h";
    let copy = "mv tools old; cp -a old tools; rm -r old";
    world.save("first.grant", grant);
    world.shell(copy).ok();
    world.ok("-d tools log recover");
    // This is also how a later snapshot of the whole disk would look.
    world.fails("-d tools log recover --keep-grants", 1, "start the node and run this again");
    world.save("second.grant", grant);
    world.shell(copy).ok();
    world.ok("-d tools log recover --keep-grants");

    let _tools = world.serve("tools", ECHO);
    let call = "-d worker call tools echo 1 --grant";
    world.fails(&format!("{call} first.grant"), 3, "log_reset");
    world.ok("-d tools log recover --keep-grants");
    world.fails(&format!("{call} first.grant"), 3, "log_reset");
    world.ok(&format!("{call} second.grant"));
    world.ok("-d tools log verify");
}

#[test]
fn a_backup_refuses_older_grants_unless_they_are_kept() {
    for keeps_before_start in [false, true] {
        let (world, tools) = World::with_tools(&["worker"], ECHO);
        let grant = "-d alice grant --to worker --allow echo --at tools --task t --ttl 1h";
        world.save("plain.grant", grant);
        world.save("counted.grant", &format!("{grant} --uses 5"));
        world.ok("-d tools log backup backup --with-key");
        stop(tools);
        world.shell("rm -r tools; cp -a backup tools; rm -r backup").ok();
        world.fails("-d tools log recover --moved", 1, "restored and not moved");

        let call = "-d worker call tools echo 1 --grant";
        if keeps_before_start {
            world.ok("-d tools log recover --keep-grants");
        }
        let _tools = world.serve("tools", ECHO);
        if !keeps_before_start {
            world.fails(&format!("{call} plain.grant"), 3, "--keep-grants");
            world.ok("-d tools log recover --keep-grants");
        }
        world.ok(&format!("{call} plain.grant"));
        world.fails(&format!("{call} counted.grant"), 3, "log_reset");
        world.ok("-d tools log verify");
    }
}

#[test]
fn a_copy_can_be_read_and_does_nothing_else_until_it_is_said_to_have_moved() {
    for copy in ["cp -r old tools", "cp -a old tools", "mkdir tools; tar cC old . | tar xC tools"] {
        let (world, tools) = World::with_tools(&[], ECHO);
        world.ok(&format!("{CALL} --task job"));
        drop(tools);
        let (log, entries) = (status(&world, "tools", "log"), status(&world, "tools", "entries"));
        world.shell(&format!("mv tools old; {copy}; rm -r old")).ok();

        assert_is_copy(&world, "`sealwire -d tools log recover --moved`");
        for command in ["call alice echo 1", "trust remove alice", "serve --new-log"] {
            world.fails(&format!("-d tools {command}"), 1, "is a copy");
        }
        for command in ["log verify", "log head", "log export", "trust list", "audit query tools"] {
            world.ok(&format!("-d tools {command}"));
        }
        assert_eq!(world.requests("tools", "").len(), 1);
        assert_eq!(status(&world, "tools", "entries"), entries);

        world.ok("-d tools log recover --moved");
        let _tools = world.serve("tools", ECHO);
        world.ok(CALL);
        assert_eq!(status(&world, "tools", "log"), log);
    }
}

#[test]
fn an_old_copy_that_is_put_back_in_place_is_noticed() {
    for put_back in ["cp -a old/. tools", "cp -a old/log/journal/. tools/log/journal"] {
        let (world, tools) = World::with_tools(&[], ECHO);
        let tools = tools.signal(Signal::STOP);
        world.shell("mkdir old; cp -a tools/log old").ok();
        let tools = tools.signal(Signal::CONT);
        world.ok("-d tools trust remove alice");
        // The head that this asks for is kept, with no restart or clean end in between.
        world.ok("-d tools log head");
        drop(tools);
        world.shell(put_back).ok();

        assert_is_copy(&world, "`sealwire -d tools log recover`");
        world.fails("-d tools log recover --moved", 1, "restored and not moved");
        world.ok("-d tools log recover");
        stop(world.serve("tools", ECHO));
    }
}

#[test]
fn a_log_that_was_copied_without_its_stamp_is_noticed() {
    let (world, tools) = World::with_tools(&[], ECHO);
    stop(tools);
    world.shell("rm -r tools/log/stamp").ok();
    assert_is_copy(&world, "is a copy");
}

#[test]
fn a_crash_a_rename_and_new_modes_or_times_make_no_copy() {
    let (world, tools) = World::with_tools(&[], ECHO);
    drop(tools);
    let changes = "chmod -R g+r tools; chown -R $(id -u) tools; find tools -exec touch {} +";
    world.shell(&format!("{changes}; mv tools renamed")).ok();
    let _tools = world.serve("renamed", ECHO);
    world.ok("-d alice call renamed echo 1");
}

#[test]
fn a_witness_hears_of_a_removal_at_a_stopped_node_and_is_waited_for() {
    let (world, tools) = World::with_tools(&["witness"], ECHO);
    stop(tools);
    let witness = world.serve("witness", "");
    let settings = world.read("tools/sealwire.toml");
    world.write("tools/sealwire.toml", format!("witnesses = [\"witness\"]\n{settings}"));
    world.shell("cp -a tools snapshot; sealwire -d tools trust remove alice").ok();
    drop(witness);

    // As with a snapshot of the whole disk, nothing here shows that it is a copy.
    world.shell("rm -r tools; mv snapshot tools; sealwire -d tools log recover --moved").ok();
    let _tools = world.serve("tools", ECHO);
    assert_eq!(status(&world, "tools", "state"), "awaiting_witnesses");
    assert!(world.ok("-d tools status").contains("waits for witness"));
    let _witness = world.serve("witness", "");
    eventually(|| status(&world, "tools", "state") != "awaiting_witnesses");
    assert_eq!(status(&world, "tools", "state"), "rolled_back");
}
