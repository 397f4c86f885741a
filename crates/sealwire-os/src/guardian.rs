//! Child processes that end with this one, however it ends, together with all that they started.
//!
//! Each child leads a process group, and has a mark in its environment that its descendants inherit.
//! So a descendant is found even if it leaves the group, as `timeout` does, or clears its environment.
//! One shell, the watcher, outlives this process to kill them all. It holds a lock until it has.

mod killer;
mod table;

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::files::private_options;
use crate::process::{MARK_VARIABLE, shell};
use killer::Killer;

/// The first and the longest wait before something is looked at again.
const RETRY_FIRST: Duration = Duration::from_millis(1);
const RETRY_LONGEST: Duration = Duration::from_millis(100);
/// How long a killed process is waited for. One in disk sleep may never end, but runs no more code.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// The same when this process is stopping, and its own supervisor waits.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
/// Added to each of those, since reading about a stuck process can get stuck too.
const SCAN_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts the child processes of one of the processes in a directory. Each of those takes the first
/// place there that is free, and first ends what its last holder has left.
pub struct Guardian {
    directory: PathBuf,
    lock: OnceCell<Lock>,
    state: Mutex<State>,
    started: AtomicU64,
    /// Held by whoever is next to start a child, while it waits for the means.
    turn: tokio::sync::Mutex<()>,
}

struct Lock {
    /// How the names of its place's files begin.
    place: String,
    /// Unlike `file`, it is free as soon as this process has died.
    _owner: crate::lock::Lock,
    file: File,
    /// How the marks begin of all who have held this file. Those of a copied directory differ.
    mark: String,
    killer: Killer,
}

#[derive(Default)]
struct State {
    watcher: Option<std::process::Child>,
    groups: BTreeSet<u32>,
    is_finished: bool,
}

/// A child and all that it starts. Dropping it kills the child's group, and does not wait.
pub struct Family {
    /// The child itself.
    pub leader: Child,
    group: u32,
    mark: String,
    guardian: Arc<Guardian>,
}

impl Guardian {
    /// Nothing happens until it is used.
    pub fn new(directory: &Path) -> Arc<Self> {
        Arc::new(Self {
            directory: directory.into(),
            lock: OnceCell::new(),
            state: Mutex::default(),
            started: AtomicU64::new(0),
            turn: tokio::sync::Mutex::default(),
        })
    }

    /// The node's directory.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Kills what is left of the node that ran here before, and waits for its end as
    /// [`Family::kill`] does.
    pub async fn take_over(&self) -> io::Result<()> {
        self.lock.get_or_try_init(|| Lock::acquire(&self.directory)).await.map(drop)
    }

    /// A name for files of this process's own, once it has taken over.
    pub fn place(&self) -> Option<&str> {
        self.lock.get().map(|lock| &*lock.place)
    }

    /// Takes over, and runs `start`. While that fails for lack of descriptors, processes or memory,
    /// it is tried again, and later callers wait behind it. Dropping the future gives up the turn.
    pub async fn in_turn<T>(&self, mut start: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let _turn = self.turn.lock().await;
        let mut pause = Pause::new();
        loop {
            match self.take_over().await.and_then(|()| start()) {
                Err(error) if is_shortage(&error) => pause.wait().await,
                started => return started,
            }
        }
    }

    /// It must have taken over.
    pub fn spawn(self: &Arc<Self>, command: &mut Command) -> io::Result<Family> {
        let lock = self.lock.get().ok_or_else(|| io::Error::other("its guardian is not ready"))?;
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        // The last dot keeps one mark from being the start of another.
        let mark = format!("{}{number}.", lock.mark);
        let mut state = self.state();
        state.keep_watcher(lock)?;
        // If this process dies before the watcher has heard of the group, the mark is enough.
        let leader = command.env(MARK_VARIABLE, &mark).process_group(0).spawn()?;
        let group = leader.id().expect("it has not been waited for");
        state.groups.insert(group);
        state.tell('+', group);
        Ok(Family { leader, group, mark, guardian: self.clone() })
    }

    /// Kills all that it started, and waits a short time for their end. It starts nothing afterwards.
    /// Dropping the future leaves the rest of the work, and the lock, to the watcher.
    pub async fn finish(&self) {
        let mut state = std::mem::replace(&mut *self.state(), State::finished());
        state.groups.iter().for_each(|group| signal_group(*group, Signal::KILL));
        let Some(lock) = self.lock.get() else { return };
        let killed = lock.killer.kill(&lock.mark, state.groups, FINISH_TIMEOUT);
        if timeout(FINISH_TIMEOUT + SCAN_TIMEOUT, killed).await.is_err() {
            tracing::warn!(
                "child processes could not be listed in time, and are killed in the background"
            );
            return;
        }
        if let Some(watcher) = &mut state.watcher {
            watcher.kill().ok();
            watcher.wait().ok();
        }
        lock.file.unlock().ok();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it was watched until now.
    fn unwatch(&self, group: u32) -> bool {
        let mut state = self.state();
        let was_watched = state.groups.remove(&group);
        if was_watched {
            state.tell('-', group);
        }
        was_watched
    }
}

impl Lock {
    async fn acquire(directory: &Path) -> io::Result<Self> {
        let open = |name| private_options().append(true).create(true).open(directory.join(name));
        let mut number = 0;
        let (place, owner) = loop {
            let place =
                if number == 0 { "processes".into() } else { format!("processes-{number}") };
            match crate::lock::Lock::try_acquire(open(format!("{place}.owner"))?)? {
                Some(owner) => break (place, owner),
                None => number += 1,
            }
        };
        let file = open(format!("{place}.lock"))?;
        let mut pause = Pause::new();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => pause.wait().await,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        let metadata = file.metadata()?;
        let mark = format!("{}.{}.", metadata.dev(), metadata.ino());
        let killer = loop {
            match Killer::start() {
                Err(error) if is_shortage(&error) => pause.wait().await,
                started => break started?,
            }
        };
        // The last watcher may have been killed too.
        killer.kill(&mark, BTreeSet::new(), KILL_TIMEOUT).await;
        Ok(Self { place, _owner: owner, file, mark, killer })
    }
}

impl State {
    fn finished() -> Self {
        Self { is_finished: true, ..Self::default() }
    }

    /// Starts a watcher, unless one is running.
    fn keep_watcher(&mut self, lock: &Lock) -> io::Result<()> {
        if self.is_finished {
            return Err(io::Error::other("the node is stopping"));
        }
        if self.watcher.as_mut().is_some_and(|watcher| matches!(watcher.try_wait(), Ok(None))) {
            return Ok(());
        }
        let mut watcher = shell(include_str!("guardian/watcher.sh"));
        watcher.args(["watcher", MARK_VARIABLE, &lock.mark]);
        // With no mark and a group of its own, it survives whatever ends this process's family.
        watcher.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        watcher.process_group(0).current_dir("/");
        watcher.stdin(Stdio::piped()).stdout(lock.file.try_clone()?).stderr(Stdio::null());
        self.watcher = Some(watcher.spawn()?);
        for group in self.groups.clone() {
            self.tell('+', group);
        }
        Ok(())
    }

    /// A watcher that has gone is replaced at the next start, and is then told everything.
    fn tell(&mut self, change: char, group: u32) {
        if let Some(input) = self.watcher.as_mut().and_then(|watcher| watcher.stdin.as_mut()) {
            input.write_all(format!("{change} {group}\n").as_bytes()).ok();
        }
    }
}

impl Family {
    /// Asks each process of the leader's group to end.
    pub fn terminate(&self) {
        signal_group(self.group, Signal::TERM);
    }

    /// Kills them all, and waits until none runs. It warns of those that it may not signal or that
    /// do not end in time, and returns without them.
    pub async fn kill(&mut self) {
        signal_group(self.group, Signal::KILL);
        // It may have left both its group and its mark.
        self.leader.start_kill().ok();
        let killer = &self.guardian.lock.get().expect("it has started a child").killer;
        let ended = async {
            let have_ended = killer.kill(&self.mark, [self.group].into(), KILL_TIMEOUT).await;
            self.guardian.unwatch(self.group);
            if have_ended {
                self.leader.wait().await.ok();
            }
        };
        timeout(KILL_TIMEOUT + SCAN_TIMEOUT, ended).await.ok();
    }

    /// Lets what the leader has left behind run on, for as long as this process does.
    pub fn release(self) {
        // The group's number may be another's later, so from now on only the mark finds them.
        self.guardian.unwatch(self.group);
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        if self.guardian.unwatch(self.group) {
            signal_group(self.group, Signal::KILL);
        }
    }
}

/// The group may be gone already.
fn signal_group(group: u32, signal: Signal) {
    if let Some(group) = Pid::from_raw(group.cast_signed()) {
        kill_process_group(group, signal).ok();
    }
}

fn is_shortage(error: &io::Error) -> bool {
    let number = Errno::from_io_error(error);
    matches!(number, Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM))
}

/// Each wait is twice as long as the last.
struct Pause(Duration);

impl Pause {
    fn new() -> Self {
        Self(RETRY_FIRST)
    }

    async fn wait(&mut self) {
        sleep(self.advance()).await;
    }

    fn advance(&mut self) -> Duration {
        let length = self.0;
        self.0 = RETRY_LONGEST.min(length * 2);
        length
    }
}
