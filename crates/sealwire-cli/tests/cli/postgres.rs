//! Logs in PostgreSQL, and moving them there and back.

use rustix::process::Signal;
use sealwire_test_postgres::{PASSWORD, Pooler, Server};

use crate::support::*;

const ECHO: &str = "--exec echo=cat";

fn rows_holding(server: &Server, text: &str) -> String {
    let holds = |table, column| {
        format!("SELECT FROM sealwire.{table} WHERE position('{text}'::bytea IN {column}) > 0")
    };
    let (pieces, pages) = (holds("pieces", "bytes"), holds("pages", "page"));
    server.sql(&format!("SELECT count(*) FROM ({pieces} UNION ALL {pages}) AS found")).unwrap()
}

#[test]
fn every_log_command_uses_the_database() {
    let (world, server) = (World::new(&[]), Server::start().unwrap());
    for name in ["alice", "tools"] {
        world.ok(&format!("-d {name} init --postgres {}", server.url()));
    }
    world.ok(&format!("-d tools trust add {} '*'", world.ok("-d alice id")));
    let tools = world.serve("tools", ECHO);
    world.ok(r#"-d alice call tools echo '"a secret"' --task report"#);
    assert_eq!(server.sql("SELECT count(*) FROM sealwire.logs").unwrap(), "2");

    // The standby's directory shows the log of a node that runs elsewhere.
    world.shell("mkdir twin; cp tools/key.pem tools/sealwire.toml twin").ok();
    let check = |name: &str| {
        let position = &world.requests(name, "--task report")[0]["position"];
        eventually(|| world.run(&format!("-d {name} log prove {position}")).status == Some(0));
        assert!(world.ok(&format!("-d {name} log verify")).starts_with("ok: "));
        world.ok(&format!("-d {name} log head"));
        world.shell(&format!("sealwire -d {name} log export > tools.export")).ok();
        world.ok(&format!("-d {name} audit verify --partial"));
        assert!(world.ok(&format!("audit trace report alice {name}")).contains("echo"));
    };
    ["tools", "twin"].into_iter().for_each(check);
    world.fails("-d twin log erase --task report", 1, "another node with this identity is active");
    world.fails("-d twin trust remove alice", 1, "another node with this identity is active");
    let added = world.run(&format!("-d twin trust add {} extra", world.ok("-d twin id")));
    assert!(added.stderr.contains("once this one takes over"), "{added:?}");
    assert!(world.read("twin/sealwire.toml").contains("extra"));
    world.fails("-d tools log move files", 1, "stop the node");
    tools.signal(Signal::TERM).finish().ok();
    check("tools");

    world.ok("-d tools log backup copy --with-key");
    assert!(!world.read("copy/sealwire.toml").contains("postgres"));
    assert_eq!(world.requests("copy", "").len(), 1);

    assert_ne!(rows_holding(&server, "a secret"), "0");
    for name in ["alice", "tools"] {
        world.ok(&format!("-d {name} log erase --task report"));
    }
    assert_eq!(rows_holding(&server, "a secret"), "0");
    world.ok("audit verify alice tools");
    world.ok("-d tools log recover");
    world.ok("-d tools log verify");
    assert!(["alice", "tools", "twin"].iter().all(|name| !world.path(name).join("log").exists()));
}

#[test]
fn archiving_moves_old_rows_out_of_the_database() {
    let (world, server) = (World::new(&["alice"]), Server::start().unwrap());
    world.ok(&format!("-d tools init --postgres {}", server.url()));
    world.ok(&format!("-d tools trust add {} '*'", world.ok("-d alice id")));
    let _tools = world.serve("tools", "--exec 'size=wc -c'");
    world.write("large", vec![b'x'; 34 << 20]);
    // The deadline must pass before the request can be archived, and may pass before it arrives.
    let bytes = || server.sql("SELECT sum(length(bytes)) FROM sealwire.pieces").unwrap();
    let bytes = || bytes().parse::<u64>().unwrap();
    while bytes() < 64 << 20 {
        world.shell("sealwire -d alice call tools size --bytes large --no-reply --deadline 8s");
    }
    world.ok("-d tools log recover");
    eventually(|| world.ok("-d tools log archive old").contains("entries archived"));
    assert!(bytes() < 1 << 20);
    assert!(world.ok("-d tools log verify").contains("entries archived"));
    assert!(!world.ok("-d tools log verify --archives old").contains("entries archived"));
}

#[test]
fn a_log_moves_there_and_back_with_its_id_and_leaves_no_second_writer() {
    let (server, (world, tools)) = (Server::start().unwrap(), World::with_tools(&[], ECHO));
    let url = server.url();
    world.ok("-d alice call tools echo 1");
    tools.signal(Signal::TERM).finish().ok();
    let head = || world.ok("-d tools log head");
    world.fails(&format!("-d tools init --postgres {url}"), 1, "sealwire log move");
    world.fails("-d tools log move files", 1, "has its log in files");
    world.shell("cp -a tools clone").ok();

    for (to, calls) in [(url.as_str(), 2), ("files", 3), (url.as_str(), 4)] {
        let (before, settings) = (head(), world.read("tools/sealwire.toml"));
        assert!(!world.ok(&format!("-d tools log move {to}")).contains(PASSWORD));
        assert_eq!(head(), before);
        assert_eq!(rows_holding(&server, "echo") == "0", to == "files");
        assert_eq!(world.path("tools/log/journal").exists(), to == "files");

        // As after a crash just before the settings were written, or on a forgotten standby.
        world.write("tools/sealwire.toml", settings);
        world.shell("mkdir -p twin; cp tools/key.pem tools/sealwire.toml twin").ok();
        let stale = if to == "files" { "twin" } else { "tools" };
        for command in ["serve --new-log", "log verify", "log query"] {
            world.fails(&format!("-d {stale} {command}"), 1, "was moved");
        }
        world.ok(&format!("-d tools log move {to}"));

        let tools = world.serve("tools", ECHO);
        world.ok("-d alice call tools echo 2");
        tools.signal(Signal::TERM).finish().ok();
        assert_eq!(world.requests("tools", "").len(), calls);
        world.ok("audit verify alice tools");
    }
    world.fails(&format!("-d clone log move {url}"), 1, "is a copy");
    world.ok("-d clone log recover --moved");
    world.fails(&format!("-d clone log move {url}"), 1, "there is a log there");
    world.ok("-d clone log verify");
}

#[test]
fn a_move_that_fails_at_any_step_loses_nothing_and_can_be_finished() {
    let (server, world) = (Server::start().unwrap(), World::new(&["a", "b", "c", "d"]));
    let url = server.url();
    world.ok(&format!("-d other init --postgres {url}"));
    let harms = [
        ("a", "INSERT ON sealwire.pieces", "RAISE 'no room'", "no room", true),
        ("b", "INSERT ON sealwire.pieces", "NEW.bytes = NEW.bytes || 'x'", "damaged", true),
        ("c", "UPDATE OF move ON sealwire.logs", "ASSERT NEW.move IS NOT NULL", "assertion", false),
    ];
    for (name, event, harm, says, stays) in harms {
        let before = world.ok(&format!("-d {name} log head"));
        let trigger = format!(
            "CREATE FUNCTION harm() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {harm}; RETURN NEW; END $$;
             CREATE TRIGGER harm BEFORE {event} FOR EACH ROW EXECUTE FUNCTION harm()"
        );
        server.sql(&trigger).unwrap();
        world.fails(&format!("-d {name} log move {url}"), 1, says);
        server.sql("DROP FUNCTION harm CASCADE").unwrap();
        assert_eq!(world.run(&format!("-d {name} log verify")).status == Some(0), stays);
        // The original is still here, wherever the move stopped.
        world.shell(&format!("cp -a {name}/log/journal {name}.journal")).ok();
        let elsewhere =
            format!("SEALWIRE_POSTGRES={url} sealwire -d empty --key-file {name}/key.pem");
        world.shell(&format!("{elsewhere} serve --new-log")).fails(1, "being moved");

        let settings = world.shell(&format!("cat {name}/sealwire.toml")).ok();
        world.ok(&format!("-d {name} log move {url}"));
        assert_eq!(world.ok(&format!("-d {name} log head")), before);

        // As after a crash just before the original was removed.
        world.shell(&format!("mv {name}.journal {name}/log/journal")).ok();
        world.write(&format!("{name}/sealwire.toml"), settings);
        world.ok(&format!("-d {name} log move {url}"));
        assert!(!world.path(&format!("{name}/log/journal")).exists());
    }
    let file = "d/log/journal/00000000000000000000.journal";
    let mut bytes = std::fs::read(world.path(file)).unwrap();
    bytes[100] ^= 1;
    world.write(file, bytes);
    world.fails(&format!("-d d log move {url}"), 1, "does not verify");
}

#[test]
fn a_password_can_come_from_the_environment_and_is_never_shown() {
    let (world, server) = (World::new(&[]), Server::start().unwrap());
    let (url, bare) = (server.url(), server.url().replace(&format!(":{PASSWORD}"), ""));
    let id = world.shell(&format!("SEALWIRE_POSTGRES={url} sealwire -d a init")).ok();
    world.shell(&format!("PGPASSWORD={PASSWORD} sealwire -d b init --postgres {bare}")).ok();
    world.shell(&format!("SEALWIRE_POSTGRES={url} sealwire audit verify a b")).ok();
    world.shell(&format!("SEALWIRE_POSTGRES='{url}?identity={id}' sealwire -d . log verify")).ok();
    assert!(!world.shell(&format!("grep -r {PASSWORD} a b")).text().contains(PASSWORD));
    for (name, variable, value) in
        [("a", "SEALWIRE_POSTGRES", &*url), ("b", "PGPASSWORD", PASSWORD)]
    {
        let mut serve = world.command(&format!("-d {name} serve --exec env=env"));
        let mut node = Running::start(serve.env(variable, value));
        let (address, id) = (node.address(), world.ok(&format!("-d {name} id")));
        let seen = world.ok(&format!("-d {name} call {id}@{address} env"));
        assert!(seen.contains("SEALWIRE_SENDER") && !seen.contains(PASSWORD), "{variable}");
    }
    world.fails("-d a serve", 1, "has no log here");
    // Whoever wrote a directory's settings does not get the auditor's password.
    world.shell(&format!("PGPASSWORD={PASSWORD} sealwire audit verify b")).fails(1, "password");

    let wrong = url.replace(PASSWORD, &format!("{PASSWORD}x"));
    let mut said = vec![
        world.fails(&format!("-d c init --postgres {wrong}"), 1, "password authentication failed"),
        world.fails(&format!("-d c init --postgres {url}?sslmode=prefer"), 1, "verify-full"),
        world.fails(&format!("-d c init {url}"), 2, "unexpected argument"),
        world.fails(&format!("-d a log move {}", &url[1..]), 1, "not valid"),
    ];
    for settings in [
        format!("postgres = {url}"),
        format!("postgres = \"{url}"),
        format!("postgres = [{url:?}]"),
        format!("postgress = {url:?}"),
        format!("listen = {url:?}"),
        format!("[peers]\npostgres = {url:?}"),
        format!("[peers]\ndatabase = {url:?}"),
    ] {
        world.write("b/sealwire.toml", settings);
        said.push(world.fails("-d b log verify", 1, "sealwire.toml"));
    }
    said.iter().for_each(|said| assert!(!said.contains(PASSWORD), "{said}"));
}

#[test]
fn through_a_pooler_only_the_end_of_a_node_gives_its_log_to_another() {
    let world = World::new(&["alice"]);
    let forgetful = ["shared_buffers = 16MB", "synchronous_commit = off", "wal_writer_delay = 10s"];
    let mut server = Server::start_in(&std::env::temp_dir(), &forgetful).unwrap();
    let pooler = Pooler::start(&server).unwrap();
    world.ok("-d tools init");
    world.ok(&format!("-d tools log move {}", pooler.url()));
    world.ok(&format!("-d tools trust add {} '*'", world.ok("-d alice id")));
    let tools = world.serve("tools", ECHO);
    let writer = |server: &Server| server.sql("SELECT fence FROM sealwire.logs").unwrap();
    let first = writer(&server);

    world.shell("for twin in reader standby; do mkdir $twin; cp tools/key.pem tools/sealwire.toml $twin; done").ok();
    let standby = world.start("-d standby serve --listen 127.0.0.1:0");
    world.ok("-d reader log head");
    world.ok("-d reader log verify");
    for _ in 0..7 {
        world.ok("-d alice call tools echo 1");
    }
    assert_eq!(writer(&server), first);
    pooler.check_sessions_are_clean().unwrap();

    tools.signal(Signal::KILL).finish();
    server.crash().and_then(|()| server.resume()).unwrap();
    eventually(|| writer(&server) != first);
    assert_eq!(world.requests("standby", "--capability echo").len(), 7);
    world.ok("-d standby log verify");
    drop(standby);
}
