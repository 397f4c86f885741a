//! The shell and TOML snippets of the README and the guides, run as they are written.

use crate::support::{Running, World, blocks};

const README: &str = include_str!("../../../../README.md");
const AUDITING: &str = include_str!("../../../../docs/auditing.md");
const SERVICES: &str = include_str!("../../../../docs/services.md");
const CLI: &str = include_str!("../../../../docs/cli.md");

/// Runs a script on a free port, and returns what it prints. The page is stopped once it is up.
fn follow(world: &World, script: &str) -> String {
    let port = std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let script = script.replace("7401", &port.to_string());
    let script = script.replace("sealwire audit ui", "first_line sealwire audit ui");
    let preamble = r#"
        trap 'jobs -p | xargs -r kill' EXIT
        first_line() { read -r line < <(exec "$@"); kill $!; echo "$line"; }
    "#;
    Running::start(world.program("bash").args(["-ec", &(preamble.to_owned() + &script)]))
        .finish()
        .ok()
}

fn block<'a>(page: &'a str, language: &str, with: &str) -> &'a str {
    blocks(page, language).into_iter().find(|block| block.contains(with)).unwrap()
}

#[test]
fn the_readme_leads_to_a_first_call() {
    let printed = follow(&World::new(&[]), block(README, "sh", "serve --exec"));
    for expected in ["listening on 127.0.0.1:", "\"HELLO\"", "admitted"] {
        assert!(printed.contains(expected), "{printed}");
    }
}

#[test]
fn the_auditing_guide_runs_from_top_to_bottom() {
    let world = World::new(&[]);
    let printed = follow(&world, &blocks(AUDITING, "sh").concat());
    for expected in ["WITNESSED TO", "http://127.0.0.1:", "payloads erased: "] {
        assert!(printed.contains(expected), "{expected}\n{printed}");
    }
    let reads = "--capability sealwire.audit.task --verdict admitted";
    assert!(!world.requests("sealwire-demo/tools", reads).is_empty());
}

#[test]
fn the_guide_to_services_deploys_and_adds_a_remote_worker() {
    let steps = ["old=$!", "--member"].map(|with| block(SERVICES, "sh", with));
    let printed = follow(&World::new(&[]), &steps.concat());
    for expected in ["\"HELLO\"", "\"olleh\"", "remote worker", "(remote "] {
        assert!(printed.contains(expected), "{expected}\n{printed}");
    }
}

#[test]
fn the_manuals_payment_is_refused_approved_and_made() {
    let world = World::new(&["alice", "worker", "tools", "bank", "carol", "dan"]);
    world.ok("-d bank trust add alice 'pay.*'");
    let _bank = world.serve("bank", "--exec pay.send=cat");
    world.write("step.toml", block(CLI, "toml", "[[rule]]"));
    let [steps] = blocks(CLI, "sh")[..] else { panic!("a snippet has no test") };
    let ran: Vec<_> = steps.trim().lines().map(|line| world.shell(line)).collect();
    let statuses: Vec<_> = ran.iter().filter_map(|ran| ran.status).collect();
    assert_eq!(statuses, [0, 0, 3, 0, 0], "{ran:?}");
    assert_eq!(ran[4].text(), r#"{"to":"acme","amount":120}"#);
}

#[test]
fn the_manuals_settings_mean_what_they_say() {
    let identity = sealwire::Keypair::from_seed(&[1; 32]).identity();
    let settings = block(CLI, "toml", "[peers]").replace("did:key:z6Mk…", &identity.to_string());
    let config: sealwire::Config = settings.parse().unwrap();
    assert_eq!((config.trust.len(), config.retention), (2, Some(sealwire::hours(30 * 24))));
    assert!(config.listen.is_some() && config.monitor.is_some() && config.postgres.is_some());
}
