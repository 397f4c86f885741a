//! What `git add -A` takes from a node's directory.

use crate::support::World;

fn staged(world: &World) -> Vec<String> {
    let listed = world.shell("git init -q; git -c core.excludesFile= add -A; git ls-files").ok();
    listed.lines().map(Into::into).collect()
}

#[test]
fn every_new_directory_keeps_itself_out_of_git() {
    let world = World::new(&["alice"]);
    world.ok("-d alice log backup copy --with-key");
    world.shell("sealwire -d moved init; mv moved/key.pem alice/other.pem; rm -r moved").ok();
    world.ok("-d keyless --key-file alice/other.pem init");
    world.ok("demo");
    let staged = staged(&world);
    for name in ["alice", "copy", "keyless", "sealwire-demo/tools"] {
        let own: Vec<_> = staged.iter().filter(|it| it.starts_with(&format!("{name}/"))).collect();
        assert_eq!(own, [&format!("{name}/.gitignore")]);
    }
}

#[test]
fn a_directory_without_a_gitignore_gets_one_at_its_next_use() {
    for command in ["id", "log query", "status", "peer list"] {
        let world = World::new(&["alice"]);
        std::fs::remove_file(world.path("alice/.gitignore")).unwrap();
        world.ok(&format!("-d alice {command}"));
        assert_eq!(staged(&world), ["alice/.gitignore"], "{command}");
    }
}

#[test]
fn a_projects_own_files_and_gitignore_stay() {
    let (world, _tools) = World::with_tools(&["carol"], "--exec pay=cat");
    world.write(".gitignore", "/alice\n/carol\n/tools\n*.grant");
    world.write("client.json", r#"{"mcpServers": {"notes": {"command": "true"}}}"#);
    world.shell("mkdir log mcp tasks; touch log/log.go mcp/server.py tasks/build.py").ok();
    let own = world.ok("-d . init");
    let ignored = world.read(".gitignore");
    assert!(ignored.starts_with("/alice\n/carol\n/tools\n*.grant\n"));

    // Everything that leaves a file.
    world.write("sealwire.toml", world.read("alice/sealwire.toml"));
    world.save("root.grant", &format!("-d alice grant --to {own} --allow pay --ttl 1h --depth 2"));
    world.ok("-d . grant --to tools --allow pay --ttl 5m");
    let terms = "--allow pay --at tools --approver carol --task t --ttl 5m --from root.grant";
    world.save("pay.grant", &format!("-d . grant --to {own} {terms}"));
    world.fails("-d . call tools pay 1 --grant pay.grant", 3, "approval_required");
    world.ok("-d . mcp import client.json");
    world.run("-d . mcp review");

    let project = [".gitignore", "client.json", "log/log.go", "mcp/server.py", "tasks/build.py"];
    let mut staged = staged(&world);
    // The gateway's own node has a directory of its own.
    staged.retain(|name| name != "mcp/host/.gitignore");
    assert_eq!(staged, project);
    assert_eq!(world.read(".gitignore"), ignored);
}

#[test]
fn no_key_is_made_where_git_cannot_be_told_to_ignore_it() {
    let world = World::new(&[]);
    world.shell("touch shared; ln -s shared .gitignore").ok();
    world.fails("-d . init", 1, ".gitignore");
    assert!(!world.path("key.pem").exists());
}
