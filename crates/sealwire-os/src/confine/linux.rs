//! The steps by which a child confines itself on Linux.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{WaitOptions, getegid, geteuid, wait};
use rustix::thread::{
    CapabilitySet, CapabilitySets, UnshareFlags, capabilities, configure_capability_in_ambient_set,
    set_capabilities, set_no_new_privs,
};
use tokio::signal::unix::{SignalKind, signal};

use super::{FLAG, Order, mounts, rules};

/// The step of the first process in a new table.
const INIT: &str = "Init";

/// What root keeps: its rights over files and users, and none over mounts, devices or the kernel.
const ROOTS_OWN: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SYS_CHROOT);

/// Says what was being done.
pub fn doing<E: Into<io::Error>>(what: &str) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("cannot {what}: {}", error.into()))
}

impl Order {
    pub(super) fn run(self, launcher: &[OsString], arguments: &[OsString]) -> io::Result<u8> {
        match self.step.as_str() {
            "Namespaces" => {
                // In a user namespace, root would lose its rights over other users' files.
                let is_able = capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN);
                separate(!is_able, UnshareFlags::NEWNS | UnshareFlags::NEWPID)?;
                mounts::hide(&self.bounds.hidden)?;
                start_init(launcher, &arguments[1..])
            }
            INIT => {
                mounts::own_processes()?;
                self.restrict(false)?;
                let child = self.program.command().spawn().map_err(|error| self.failed(error))?;
                outlive(child.id())
            }
            "Mounts" => {
                // The user namespace is what closes other processes' memory and environment.
                separate(true, UnshareFlags::NEWNS)?;
                mounts::hide(&self.bounds.hidden)?;
                self.restrict(false)?;
                Err(self.failed(self.program.command().exec()))
            }
            "Landlock" => {
                self.restrict(true)?;
                Err(self.failed(self.program.command().exec()))
            }
            _ => Err(io::Error::other("unknown arguments")),
        }
    }

    fn restrict(&self, must_hide: bool) -> io::Result<()> {
        set_no_new_privs(true)?;
        rules::limit_files(&self.bounds, must_hide)?;
        rules::limit_sockets(&self.bounds)?;
        let kept = if geteuid().is_root() { ROOTS_OWN } else { CapabilitySet::empty() };
        let kept = kept & capabilities(None)?.permitted;
        let inheritable = CapabilitySet::empty();
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
        set_capabilities(None, sets).map_err(doing("drop capabilities"))
    }

    fn failed(&self, error: io::Error) -> io::Error {
        let program = self.program.words[0].display();
        doing(&format!("start {program} in {}", self.program.folder.display()))(error)
    }
}

/// The user and the group stay what they are.
fn separate(with_users: bool, mut kinds: UnshareFlags) -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    kinds.set(UnshareFlags::NEWUSER, with_users);
    #[expect(deprecated, reason = "it is unsound only for the table of descriptors")]
    rustix::thread::unshare(kinds).map_err(doing("make namespaces"))?;
    if with_users {
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
            .map_err(doing("use a user namespace"))?;
    }
    Ok(())
}

/// Only a child is in the new table of processes, and only one that is in it can mount its `/proc`.
fn start_init(launcher: &[OsString], arguments: &[OsString]) -> io::Result<u8> {
    let sets = capabilities(None)?;
    set_capabilities(None, CapabilitySets { inheritable: CapabilitySet::SYS_ADMIN, ..sets })?;
    configure_capability_in_ambient_set(CapabilitySet::SYS_ADMIN, true)?;
    // The command is in this group, so it gets the signal too, and this must wait for its end.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _ignored = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    let mut init = Command::new(&launcher[0]);
    outlive(init.args(&launcher[1..]).args([FLAG, INIT]).args(arguments).spawn()?.id())
}

/// Waits for `child`, and reaps orphans meanwhile. Returns its status as a shell would.
fn outlive(child: u32) -> io::Result<u8> {
    // Or nobody could tell when the command closes its own.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    loop {
        let ended = rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))?;
        if let Some((_, status)) = ended.filter(|(id, _)| id.as_raw_pid() == child.cast_signed()) {
            let by_signal = status.terminating_signal().map(|signal| 128 + signal);
            return Ok(status.exit_status().or(by_signal).unwrap_or(1) as u8);
        }
    }
}
