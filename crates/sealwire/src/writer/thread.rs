//! The writer's thread and its queue. When the log fails, it opens it again as a restart would.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use sealwire_log::{Log, LogError};
use tokio::sync::oneshot;

use super::command::Command;
use super::{Result, Setup, Writer};
use crate::Error;
use crate::limits::{LINGER, REOPEN_INTERVAL};

/// It has no bound of its own: every command stands for a waiting caller, a running handler or a
/// share of a stream's room.
#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
}

#[derive(Default)]
struct State {
    commands: Vec<Command>,
    is_closed: bool,
    /// Whether there is no writer to take commands. One that is starting counts as there.
    is_refusing: bool,
    failure: Option<LogError>,
}

impl Queue {
    /// While the writer is stopped, the command is dropped, and with it whatever waits on it.
    #[inline]
    pub fn push(&self, command: Command) {
        let mut state = self.state.lock();
        if !state.is_closed && !state.is_refusing {
            state.commands.push(command);
            if state.commands.len() == 1 {
                drop(state);
                self.filled.notify_one();
            }
        }
    }

    /// Says that a command is about to come, so that the writer wakes while it is being prepared.
    pub fn rouse(&self) {
        self.push(Command::run(|_| Ok(())));
    }

    /// Runs `ask` on the writer, and answers once all that it did is durable.
    pub async fn ask<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, Error> {
        let (sender, receiver) = oneshot::channel();
        self.push(Command::run(|writer| {
            let answer = ask(writer)?;
            writer.after_commit(|_| Ok(drop(sender.send(answer))));
            Ok(())
        }));
        receiver.await.map_err(|_| self.why_stopped())
    }

    pub fn why_stopped(&self) -> Error {
        self.state.lock().failure.clone().map_or(Error::Stopped, Error::Log)
    }

    pub fn is_open(&self) -> bool {
        !self.state.lock().is_closed
    }

    /// Whether the log has failed, or has been taken over, and is not open again yet.
    pub fn is_refusing(&self) -> bool {
        self.state.lock().is_refusing
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.filled.notify_one();
    }

    /// Returns when there is a command, or after [`LINGER`]. It lets other threads have the core.
    fn linger(&self) {
        let start = Instant::now();
        while self.state.lock().commands.is_empty() && start.elapsed() < LINGER {
            std::thread::yield_now();
        }
    }

    /// Swaps in all that is waiting. False once the queue is closed.
    fn take(&self, commands: &mut Vec<Command>, patience: Option<Duration>) -> bool {
        let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
        let mut state = self.state.lock();
        let is_idle = |state: &mut State| state.commands.is_empty() && !state.is_closed;
        match deadline {
            Some(deadline) => drop(self.filled.wait_while_until(&mut state, is_idle, deadline)),
            None => self.filled.wait_while(&mut state, is_idle),
        }
        std::mem::swap(commands, &mut state.commands);
        !state.is_closed
    }

    fn fail(&self, failure: LogError) {
        let mut state = self.state.lock();
        (state.failure, state.is_refusing) = (Some(failure), true);
        let refused = std::mem::take(&mut state.commands);
        drop(state);
        drop(refused);
    }
}

/// Closes the queue even if the writer panics, so that no caller waits for ever.
struct Closing(Arc<Queue>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
        let refused = std::mem::take(&mut self.0.state.lock().commands);
        drop(refused);
    }
}

pub fn spawn(writer: Writer, queue: Arc<Queue>) -> std::io::Result<JoinHandle<Result>> {
    let thread = std::thread::Builder::new().name("sealwire-writer".into());
    thread.spawn(move || run(writer, &Closing(queue).0))
}

fn run(mut writer: Writer, queue: &Queue) -> Result {
    let mut commands = Vec::new();
    loop {
        queue.linger();
        let is_open = queue.take(&mut commands, writer.patience());
        // Commands that an error leaves unread are dropped only once it can be asked for.
        let mut unread = commands.drain(..);
        let turn = writer.turn(&mut unread);
        if turn.is_ok() && !is_open {
            return writer.close();
        }
        if turn.is_ok() && !writer.is_spent {
            continue;
        }
        if let Err(error) = &turn {
            tracing::error!(%error, "the log failed; nothing is admitted until it opens again");
            writer.setup.meters.note_log_failure();
            queue.fail(error.clone());
        }
        drop(unread);
        let (setup, peers) = (writer.setup.clone(), writer.links.peers_to_keep());
        writer.serving.abandon();
        drop(writer);
        writer = reopen(&setup, queue, turn.err())?;
        writer.keep_peers(peers);
    }
}

fn reopen(setup: &Setup, queue: &Queue, mut failure: Option<LogError>) -> Result<Writer> {
    loop {
        if let Some(error) = failure.clone() {
            queue.fail(error.clone());
            if !queue.take(&mut Vec::new(), Some(REOPEN_INTERVAL)) {
                return Err(error);
            }
        }
        let opened = Log::open(setup.storage.clone());
        match opened.and_then(|(log, ledger)| {
            // A start opens sessions and runs handlers, and each of them reports only once.
            queue.state.lock().is_refusing = false;
            Writer::start(setup.clone(), log, ledger.ok_or(LogError::Closed)?, None)
        }) {
            Ok(writer) => {
                queue.state.lock().failure = None;
                return Ok(writer);
            }
            Err(error) => failure = Some(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use sealwire_log::{MemoryDisk, Storage};
    use sealwire_proto::{Keypair, Time};

    use super::*;
    use crate::clock::{Clock, Reading};
    use crate::writer::begin_log;

    #[test]
    fn what_is_said_to_a_writer_that_is_starting_again_reaches_it() {
        let (key, wall) = (Keypair::from_seed(&[1; 32]), Time(1_800_000_000_000_000));
        let storage = Storage::memory(MemoryDisk::default());
        let (mut log, _) = Log::open(storage.clone()).unwrap();
        begin_log(&mut log, None, key.identity(), true, wall).unwrap();
        drop(log);
        let reading = Arc::new(Mutex::new(Reading { wall, monotonic: Duration::ZERO }));
        let (clock, (sessions, _)) =
            (Clock::Fake(reading.clone()), tokio::sync::mpsc::unbounded_channel());
        let (meters, dispatchers) = Default::default();
        let setup = Setup { key, storage, clock, meters, service: None, sessions, dispatchers };
        let queue = Queue::default();
        queue.fail(LogError::Closed);
        std::thread::scope(|scope| {
            // The start reads the clock first, and so waits here.
            let held = reading.lock();
            scope.spawn(|| drop(reopen(&setup, &queue, Some(LogError::Closed)).unwrap()));
            let start = Instant::now();
            while queue.state.lock().commands.is_empty() {
                assert!(start.elapsed() < 60 * REOPEN_INTERVAL, "every command was dropped");
                std::thread::sleep(Duration::from_millis(5));
                queue.push(Command::run(|_| Ok(())));
            }
            drop(held);
        });
        assert_eq!(queue.state.lock().commands.len(), 1);
    }
}
