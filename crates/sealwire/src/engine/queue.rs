//! The one way to the engine, from any thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use sealwire_log::LogError;
use sealwire_proto::grant::Chain;
use sealwire_proto::grant::bundle::LoneChain;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Notify;

use super::output::{FromOutput, Output, Responder};
use super::{Command, Input, Query};
use crate::Error;
use crate::model::limits::{BURST_WORTHWHILE, WAVE_GAP, WAVE_MAX};

/// It has no bound of its own: every input stands for a waiting caller, a running handler or a
/// share of a stream's room.
#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    /// For a proxy, which cannot block.
    ready: Notify,
}

#[derive(Default)]
struct State {
    inputs: Vec<Input>,
    is_closed: bool,
    /// Whether there is no engine to take inputs. One that is starting counts as there.
    is_refusing: bool,
    failure: Option<LogError>,
    /// Whether a proxy takes the inputs, and no engine.
    is_proxied: bool,
}

impl Queue {
    /// While the engine is stopped, the input is dropped, and with it whatever waits on it.
    #[inline]
    pub fn push(&self, input: Input) {
        let mut state = self.state.lock();
        if !state.is_closed && !state.is_refusing {
            state.inputs.push(input);
            if state.inputs.len() == 1 {
                let is_proxied = state.is_proxied;
                drop(state);
                if is_proxied {
                    self.ready.notify_one();
                } else {
                    self.filled.notify_one();
                }
            }
        }
    }

    /// Answers once all that the command did is durable.
    pub async fn command<T: FromOutput>(&self, command: Command) -> Result<T, Error> {
        self.ask(|responder| Input::Command(Box::new(command), responder)).await
    }

    pub async fn query<T: FromOutput>(&self, query: Query) -> Result<T, Error> {
        self.ask(|responder| Input::Query(Box::new(query), responder)).await
    }

    /// See [`Command::Sign`].
    pub async fn sign(&self, chains: Vec<Chain>) -> Result<Vec<Chain>, Error> {
        let sign = Command::Sign(chains.into_iter().map(LoneChain).collect());
        let signed: Vec<LoneChain> = self.command(sign).await?;
        Ok(signed.into_iter().map(|chain| chain.0).collect())
    }

    /// For code that cannot wait in any other way. The engine and a proxy each have a thread of
    /// their own, so it may be called on any other.
    pub fn block_on<T>(asking: impl Future<Output = T>) -> T {
        let wait = || pollster::block_on(tokio::task::coop::unconstrained(asking));
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            // The worker's other tasks move to another thread.
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
            _ => wait(),
        }
    }

    async fn ask<T: FromOutput>(&self, input: impl FnOnce(Responder) -> Input) -> Result<T, Error> {
        let (responder, output) = Responder::new();
        self.push(input(responder));
        match output.await.map_err(|_| self.why_stopped())? {
            Output::Invalid(reason) => Err(Error::Invalid(reason)),
            Output::NoRoom(error) => Err(Error::Log(error)),
            output => Ok(T::from_output(output).expect("each input has one type of output")),
        }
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
        self.ready.notify_one();
    }

    /// Closes it, so that all who ask learn `failure`.
    pub fn close_for(&self, failure: LogError) {
        self.fail(failure);
        self.close();
    }

    /// Waits for the inputs of a member that does not have the log, and swaps them in. False once
    /// the queue is closed. It is safe to cancel.
    pub async fn take_for_proxy(&self, inputs: &mut Vec<Input>) -> bool {
        loop {
            {
                let mut state = self.state.lock();
                state.is_proxied = true;
                if !state.inputs.is_empty() || state.is_closed {
                    std::mem::swap(inputs, &mut state.inputs);
                    return !state.is_closed;
                }
            }
            self.ready.notified().await;
        }
    }

    /// Has an engine take over from a proxy, beginning with what that had kept.
    pub fn give_to_engine(&self, mut kept: Vec<Input>) {
        let mut state = self.state.lock();
        state.is_proxied = false;
        kept.append(&mut state.inputs);
        state.inputs = kept;
    }

    /// Returns when there is an input, or after `timeout`. It lets other threads have the core.
    pub(super) fn linger(&self, timeout: Duration) {
        let start = Instant::now();
        while self.state.lock().inputs.is_empty() && start.elapsed() < timeout {
            std::thread::yield_now();
        }
    }

    /// Callers and handlers that were woken together come back together, microseconds apart. Once the
    /// first of `woken` has, this takes the others for as long as they keep coming, so that they share
    /// a signature and a sync. Returns how many have not come.
    pub(super) fn take_wave(&self, inputs: &mut Vec<Input>, woken: usize) -> usize {
        let count = |inputs: &[Input]| inputs.iter().map(Input::outgoing).sum::<usize>();
        let start = Instant::now();
        let mut came = count(inputs);
        while (1..woken.min(BURST_WORTHWHILE)).contains(&came) && start.elapsed() < WAVE_MAX {
            self.linger(WAVE_GAP);
            let more = &mut self.state.lock().inputs;
            if more.is_empty() {
                return 0;
            }
            came += count(more);
            inputs.append(more);
        }
        woken.saturating_sub(came)
    }

    /// Swaps in all that is waiting. False once the queue is closed.
    pub(super) fn take(&self, inputs: &mut Vec<Input>, timeout: Option<Duration>) -> bool {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut state = self.state.lock();
        let is_idle = |state: &mut State| state.inputs.is_empty() && !state.is_closed;
        match deadline {
            Some(deadline) => drop(self.filled.wait_while_until(&mut state, is_idle, deadline)),
            None => self.filled.wait_while(&mut state, is_idle),
        }
        std::mem::swap(inputs, &mut state.inputs);
        !state.is_closed
    }

    pub fn accept_again(&self) {
        self.state.lock().is_refusing = false;
    }

    pub fn forget_failure(&self) {
        self.state.lock().failure = None;
    }

    pub(super) fn fail(&self, failure: LogError) {
        let mut state = self.state.lock();
        state.failure = Some(failure);
        state.is_refusing = true;
        let refused = std::mem::take(&mut state.inputs);
        drop(state);
        drop(refused);
    }
}

/// Closes the queue even if the engine panics, so that no caller waits for ever.
pub struct Closing(pub Option<Arc<Queue>>);

impl Drop for Closing {
    fn drop(&mut self) {
        if let Some(queue) = &self.0 {
            queue.close();
            let refused = std::mem::take(&mut queue.state.lock().inputs);
            drop(refused);
        }
    }
}
