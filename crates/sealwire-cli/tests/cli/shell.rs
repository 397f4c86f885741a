//! The command in scripts, pipes and shells.

use crate::support::{Running, World};

#[test]
fn a_closed_pipe_is_no_error() {
    let world = World::new(&["alice", "tools"]);
    let unread = |words: &str| {
        let (_, writer) = std::io::pipe().unwrap();
        Running::start(world.command(words).stdout(writer))
    };
    let port = std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    world.introduce("tools", &format!("{}@127.0.0.1:{port}", world.ok("-d tools id")));
    world.ok("-d tools trust add alice '*'");
    let _tools = unread(&format!("-d tools serve --listen 127.0.0.1:{port} --exec echo=cat"));
    let grant = "grant --to alice --task t --allow echo --at tools --uses 9 --ttl 1h";
    world.save("g", &format!("-d alice {grant}"));
    world.ok("-d alice call tools echo 1 --task t");
    let prove = format!("log prove {}", world.json("-d alice log query --json")[0]["position"]);
    let commands = "--help, --version, completions zsh, demo, init, id, status, peer list, \
        call tools echo 1, discover tools, remaining g, inspect g, log query, log query --follow, \
        log verify, log head, log export, log erase --before 30d, log archive old, log backup copy, \
        audit verify alice tools --partial, audit query --csv, audit trace t, audit evidence t, \
        audit ui, revoke g, revocations, log recover";
    for command in commands.split(", ").chain([grant, &prove]) {
        let ran = unread(&format!("-d alice {command}")).finish();
        assert!(ran.status == Some(0) && !ran.stderr.contains("error"), "{command}: {ran:?}");
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let world = World::new(&[]);
    for (typed, offered) in
        [("tru", "trust"), ("-d tools log qu", "query"), ("serve --idem", "--idempotent")]
    {
        let script = format!(
            "source <(sealwire completions bash); COMP_WORDS=(sealwire {typed})
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); read -ra spec < <(complete -p sealwire)
             ${{spec[-2]}} sealwire ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
        );
        assert_eq!(
            Running::start(world.program("bash").args(["-c", &script])).finish().ok(),
            offered
        );
    }
}

#[test]
fn a_backup_and_a_recovery_report_in_json() {
    let world = World::new(&["alice"]);
    let copied = &world.json("-d alice log backup copy --json")[0];
    assert_eq!(copied["entries"], world.json("-d alice log verify --json")[0]["size"]);
    let recovered = &world.json("-d alice log recover --json")[0];
    assert!(world.ok("-d alice log head").contains(recovered["log"].as_str().unwrap()));
}

#[test]
fn a_tilde_that_no_shell_expanded_is_the_home_directory() {
    let world = World::new(&[]);
    let mut init = world.command("-d ~/node init");
    let identity = Running::start(init.env("HOME", world.path("home"))).finish().ok();
    assert_eq!(world.ok("-d home/node id"), identity);
}
