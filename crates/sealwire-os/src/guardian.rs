//! Child processes that end with this one, however it ends, together with all that they started.
//!
//! Each child leads a process group, and has a mark in its environment that its descendants inherit.
//! So a descendant is found even if it leaves the group, as `timeout` does, or clears its environment.
//! One shell, the watcher, outlives this process to kill them all. It holds a lock until it has.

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
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};
use tokio::sync::{OnceCell, oneshot};
use tokio::time::sleep;

use crate::files::private_options;
use crate::process::{MARK_VARIABLE, shell};

const LOCK: &str = "processes.lock";
/// The first and the longest wait before something is looked at again.
const RETRY_FIRST: Duration = Duration::from_millis(1);
const RETRY_LONGEST: Duration = Duration::from_millis(100);

/// Starts the child processes of the node in one directory.
pub struct Guardian {
    directory: PathBuf,
    lock: OnceCell<Lock>,
    state: Mutex<State>,
    started: AtomicU64,
    /// Held by whoever is next to start a child, while it waits for the means.
    turn: tokio::sync::Mutex<()>,
}

struct Lock {
    file: File,
    /// How the marks begin of all who have held this file. Those of a copied directory differ.
    mark: String,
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

    /// Waits until no process is left of the node that ran here before.
    pub async fn take_over(&self) -> io::Result<()> {
        self.lock.get_or_try_init(|| Lock::acquire(self.directory.join(LOCK))).await.map(drop)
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

    /// Kills all that it started, and waits for their end. It starts nothing afterwards.
    pub async fn finish(&self) {
        let mut state = std::mem::replace(&mut *self.state(), State::finished());
        state.groups.iter().for_each(|group| signal_group(*group, Signal::KILL));
        if let Some(lock) = self.lock.get() {
            kill_all(&lock.mark, state.groups).await;
        }
        if let Some(watcher) = &mut state.watcher {
            watcher.kill().ok();
            watcher.wait().ok();
        }
        if let Some(lock) = self.lock.get() {
            lock.file.unlock().ok();
        }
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
    async fn acquire(path: PathBuf) -> io::Result<Self> {
        let file = private_options().append(true).create(true).open(path)?;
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
        // The last watcher may have been killed too.
        kill_all(&mark, BTreeSet::new()).await;
        Ok(Self { file, mark })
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

    /// Kills them all, and waits until none runs.
    pub async fn kill(&mut self) {
        signal_group(self.group, Signal::KILL);
        // It may have left both its group and its mark.
        self.leader.start_kill().ok();
        kill_all(&self.mark, BTreeSet::from([self.group])).await;
        self.guardian.unwatch(self.group);
        self.leader.wait().await.ok();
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

/// Kills the members of `groups`, each process whose mark begins so and the groups that those lead,
/// and waits until none runs.
async fn kill_all(mark: &str, mut groups: BTreeSet<u32>) {
    // A process that is ending loses its environment before it closes its files.
    let mut killed = BTreeSet::new();
    let mut pause = Pause::new();
    loop {
        // Looking fails only in a shortage, which passes.
        if let Ok(mut living) = look(format!("{MARK_VARIABLE}={mark}")).await {
            // This process has the mark too if a command of the last node started it.
            living.retain(|process| process.id != std::process::id());
            let leaders = living.iter().filter(|it| it.is_marked && it.id == it.group);
            groups.extend(leaders.map(|leader| leader.group));
            let is_doomed = |process: &&table::Process| {
                process.is_marked || groups.contains(&process.group) || killed.contains(&process.id)
            };
            killed = living.iter().filter(is_doomed).map(|process| process.id).collect();
            if killed.is_empty() {
                return;
            }
            for process in killed.iter().filter_map(|id| Pid::from_raw(id.cast_signed())) {
                kill_process(process, Signal::KILL).ok();
            }
        }
        pause.wait().await;
    }
}

/// Not on the runtime's own threads for blocking work, which panics if it can start none.
async fn look(mark: String) -> io::Result<Vec<table::Process>> {
    let (tell, living) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(tell.send(table::living(&mark))))?;
    living.await.map_err(io::Error::other)?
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
        sleep(self.0).await;
        self.0 = RETRY_LONGEST.min(self.0 * 2);
    }
}
