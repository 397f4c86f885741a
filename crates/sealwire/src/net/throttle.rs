//! A share of one core, for work that anybody can ask of a node.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::limits::STRANGER_CPU_SHARE;

/// How much of its share may be spent at once, so that a swarm that starts together is not slowed.
const BURST: Duration = Duration::from_secs(1);
/// What a frame costs besides its opening: the engine's sync and signature.
const FRAME_CPU: Duration = Duration::from_micros(200);

pub struct Throttle {
    /// The instant at which all work so far is paid for.
    paid: Mutex<Instant>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Throttle {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { paid: Mutex::new(Instant::now()), turn: Arc::default() })
    }

    /// How long new work would have to wait.
    pub fn backlog(&self) -> Duration {
        self.paid.lock().saturating_duration_since(Instant::now() + BURST)
    }

    /// Counts `cpu`, and returns how long its spender must wait.
    pub fn charge(&self, cpu: Duration) -> Duration {
        let mut paid = self.paid.lock();
        *paid = Instant::now().max(*paid) + cpu * STRANGER_CPU_SHARE;
        drop(paid);
        self.backlog()
    }

    /// Opens one frame at a time, in order of arrival, once those before it are paid for.
    pub async fn open<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let turn = self.turn.clone().lock_owned().await;
        let throttle = self.clone();
        let backlog = self.backlog();
        if !backlog.is_zero() {
            tokio::time::sleep(backlog).await;
        }
        // The work holds the turn and pays, since a sender that hangs up drops this future.
        let paying = move || {
            let _turn = turn;
            let start = Instant::now();
            let done = work();
            throttle.charge(start.elapsed() + FRAME_CPU);
            done
        };
        Ok(tokio::task::spawn_blocking(paying).await?)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_is_paid_for_even_if_its_sender_hangs_up() {
        let (throttle, (finish, finished)) = (Throttle::new(), std::sync::mpsc::channel::<()>());
        let before = *throttle.paid.lock();
        assert!(throttle.open(move || finished.recv()).now_or_never().is_none());
        assert!(throttle.turn.try_lock().is_err(), "it keeps its turn");
        drop(finish);
        drop(throttle.turn.lock().await);
        assert!(*throttle.paid.lock() > before);
    }
}
