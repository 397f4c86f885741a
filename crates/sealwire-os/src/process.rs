//! The shell, and children that are to outlive this process.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// By this a guardian finds the descendants of its children.
pub(crate) const MARK_VARIABLE: &str = "SEALWIRE_FAMILY";

/// A command that has the system's shell run `script`.
pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]);
    shell
}

/// Takes the child out of this process's group and family, so that what ends those passes it by.
pub fn detach(command: &mut Command) {
    command.process_group(0).env_remove(MARK_VARIABLE);
}

/// This process as people look for it: `host:pid`.
pub fn name() -> String {
    format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
