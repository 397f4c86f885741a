//! The thread that kills families. In each round, one scan of all processes serves all of them.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::oneshot;

use super::Pause;
use super::table::{self, Table};

/// Its thread ends with it. That is started beforehand, so that killing works when none can be.
pub struct Killer(Sender<Target>);

struct Target {
    mark: String,
    groups: BTreeSet<u32>,
    /// Remembered, since a process that is ending loses its environment before it closes its files.
    killed: BTreeSet<u32>,
    /// Those that this process may not signal.
    denied: BTreeSet<u32>,
    timeout: Duration,
    first_round: Option<Instant>,
    done: oneshot::Sender<bool>,
}

impl Killer {
    pub fn start() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().name("killer".into()).spawn(move || run(&receiver))?;
        Ok(Self(sender))
    }

    /// Kills the members of `groups`, each process whose mark begins so and the groups that those
    /// lead. Returns whether they all ended within `timeout`. Dropping the future stops nothing.
    pub async fn kill(&self, mark: &str, groups: BTreeSet<u32>, timeout: Duration) -> bool {
        let (done, have_ended) = oneshot::channel();
        let target = Target {
            mark: mark.into(),
            groups,
            killed: BTreeSet::new(),
            denied: BTreeSet::new(),
            timeout,
            first_round: None,
            done,
        };
        self.0.send(target).is_ok() && have_ended.await == Ok(true)
    }
}

fn run(incoming: &Receiver<Target>) {
    let mut targets = Vec::new();
    let mut pause = Pause::new();
    loop {
        let wait = if targets.is_empty() { Duration::MAX } else { pause.advance() };
        match incoming.recv_timeout(wait) {
            Ok(target) => {
                targets.push(target);
                targets.extend(incoming.try_iter());
                pause = Pause::new();
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        // A scan fails only in a shortage, which passes.
        let Ok(table) = table::scan() else { continue };
        let mut survivors = Vec::new();
        for target in targets.extract_if(.., |target| target.kill(&table)) {
            if target.killed.is_empty() && target.denied.is_empty() {
                target.done.send(true).ok();
            } else {
                survivors.push(target);
            }
        }
        if !survivors.is_empty() {
            // A stderr that nobody reads must not hold up the next round.
            thread::Builder::new().spawn(|| survivors.into_iter().for_each(Target::give_up)).ok();
        }
    }
}

impl Target {
    /// Signals those that `table` shows. Returns whether there is nothing more to wait for.
    fn kill(&mut self, table: &Table) -> bool {
        let mut found: BTreeSet<_> = table.marked(&self.mark).collect();
        self.groups.extend(found.iter().filter(|id| table.is_leader(**id)));
        found.extend(self.groups.iter().flat_map(|group| table.members(*group)));
        found.extend(self.killed.iter().filter(|id| table.has(**id)));
        let (denied, killed): (BTreeSet<_>, _) = found.into_iter().partition(|id| {
            let process = Pid::from_raw(id.cast_signed());
            process.is_some_and(|process| kill_process(process, Signal::KILL) == Err(Errno::PERM))
        });
        // One that had no signal before this scan may have forked since.
        let has_new = !killed.is_subset(&self.killed);
        self.killed = killed;
        self.denied = denied;
        let is_late = self.first_round.get_or_insert_with(Instant::now).elapsed() >= self.timeout;
        self.killed.is_empty() || (is_late && !has_new)
    }

    fn give_up(self) {
        if !self.denied.is_empty() {
            tracing::warn!(pids = ?self.denied, "child processes may not be signalled, and run on");
        }
        if !self.killed.is_empty() {
            tracing::warn!(pids = ?self.killed, "child processes were killed, but have not ended");
        }
        self.done.send(false).ok();
    }
}
