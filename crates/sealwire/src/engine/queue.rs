//! The one way to the writer, from any thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use sealwire_log::LogError;
use tokio::sync::oneshot;

use super::command::Command;
use super::{Result, Writer};
use crate::Error;
use crate::model::limits::{BURST_WORTHWHILE, WAVE_GAP, WAVE_MAX};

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

    /// Returns when there is a command, or after `patience`. It lets other threads have the core.
    pub(super) fn linger(&self, patience: Duration) {
        let start = Instant::now();
        while self.state.lock().commands.is_empty() && start.elapsed() < patience {
            std::thread::yield_now();
        }
    }

    /// Callers and handlers that were woken together come back together, microseconds apart. Once the
    /// first of `woken` has, this takes the others for as long as they keep coming, so that they share
    /// a signature and a sync. Returns how many have not come.
    pub(super) fn take_wave(&self, commands: &mut Vec<Command>, woken: usize) -> usize {
        let count = |commands: &[Command]| commands.iter().filter(|it| it.is_outgoing()).count();
        let (mut came, start) = (count(commands), Instant::now());
        while (1..woken.min(BURST_WORTHWHILE)).contains(&came) && start.elapsed() < WAVE_MAX {
            self.linger(WAVE_GAP);
            let more = &mut self.state.lock().commands;
            if more.is_empty() {
                return 0;
            }
            came += count(more);
            commands.append(more);
        }
        woken.saturating_sub(came)
    }

    /// Swaps in all that is waiting. False once the queue is closed.
    pub(super) fn take(&self, commands: &mut Vec<Command>, patience: Option<Duration>) -> bool {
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

    pub(super) fn accept_again(&self) {
        self.state.lock().is_refusing = false;
    }

    pub(super) fn forget_failure(&self) {
        self.state.lock().failure = None;
    }

    pub(super) fn fail(&self, failure: LogError) {
        let mut state = self.state.lock();
        (state.failure, state.is_refusing) = (Some(failure), true);
        let refused = std::mem::take(&mut state.commands);
        drop(state);
        drop(refused);
    }
}

/// Closes the queue even if the writer panics, so that no caller waits for ever.
pub(super) struct Closing(pub Arc<Queue>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
        let refused = std::mem::take(&mut self.0.state.lock().commands);
        drop(refused);
    }
}
