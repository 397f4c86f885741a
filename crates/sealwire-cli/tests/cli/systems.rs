//! Systems that lack something which Linux and its own file systems have.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Running, World, walk};

/// Has the C functions of `source` stand in for the system's.
pub fn with_shim<'a>(world: &World, command: &'a mut Command, source: &str) -> &'a mut Command {
    world.write("shim.c", source);
    world.shell("cc -w -D_GNU_SOURCE -shared -fPIC -o shim.so shim.c -ldl").ok();
    command.env("LD_PRELOAD", world.path("shim.so"))
}

fn mode(world: &World, name: &str) -> u32 {
    world.path(name).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_node_starts_where_chmod_fails_unless_its_files_are_open_to_others() {
    for error in ["EINVAL", "EPERM"] {
        let world = World::new(&["tools"]);
        let shim = format!("#include <errno.h>\nint chmod() {{ errno = {error}; return -1; }}");
        let serve = || {
            let mut serve = world.program("sh");
            serve.args(["-c", "umask 0; exec sealwire -d tools serve --exec echo=cat"]);
            Running::start(with_shim(&world, &mut serve, &shim))
        };
        let mut tools = serve();
        tools.address();
        let own = world.ok("-d tools id");
        assert_eq!(world.ok(&format!("-d tools call {own} echo 7")), "7");
        assert_eq!(mode(&world, "tools/control.sock"), 0o600);
        drop(tools);

        for path in walk(&world.path("")) {
            if path.is_dir() || path.parent().unwrap().ends_with("sled") {
                std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
            }
        }
        let is_open =
            |above: &std::path::Path| above.metadata().unwrap().permissions().mode() & 1 == 1;
        assert!(
            world.path("").ancestors().all(is_open),
            "this test needs a TMPDIR that all can enter"
        );
        let mut refused = serve();
        let mut line = [0];
        let said = std::io::Read::read(refused.child().stdout.as_mut().unwrap(), &mut line);
        assert_eq!(said.unwrap(), 0, "it must not listen");
        assert!(refused.finish().stderr.contains("other users can reach it"));
    }
}

#[test]
fn a_deep_directory_has_a_socket_without_proc() {
    let world = World::new(&[]);
    let deep = "deep/".repeat(30);
    world.ok(&format!("-d {deep} init"));
    std::fs::create_dir(world.path("scratch")).unwrap();
    let without_proc = |words: &str| {
        let script = format!("mount -t tmpfs none /proc && exec sealwire -d {deep} {words}");
        let mut command = world.program("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script]);
        Running::start(command.env("TMPDIR", world.path("scratch")))
    };
    let mut node = without_proc("serve --exec echo=cat");
    node.address();
    let own = world.ok(&format!("-d {deep} id"));
    assert_eq!(without_proc(&format!("call {own} echo 7")).finish().ok(), "7");
    assert!(walk(&world.path("scratch")).iter().all(|path| !path.is_symlink()));
}
