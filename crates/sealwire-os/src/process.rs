//! The shell, and process groups, by which a child is ended with all that it started.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};

/// A command that has the system's shell run `script`.
pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]);
    shell
}

/// Makes the child lead a new group, which has the child's id. Signals to ours then pass it by.
pub fn lead_new_group(command: &mut Command) {
    command.process_group(0);
}

/// Asks each process of a group to end. The group may be gone already.
pub fn terminate_group(group: u32) {
    signal_group(group, Signal::TERM);
}

/// Ends each process of a group at once. The group may be gone already.
pub fn kill_group(group: u32) {
    signal_group(group, Signal::KILL);
}

fn signal_group(group: u32, signal: Signal) {
    if let Some(group) = Pid::from_raw(group.cast_signed()) {
        kill_process_group(group, signal).ok();
    }
}
