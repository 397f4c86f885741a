//! Holding a sender to so many bytes a second.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How much of its rate a sender may spend at once.
const BURST: Duration = Duration::from_secs(1);

/// The instant at which all bytes so far are paid for.
pub struct Rate(Mutex<Instant>);

impl Rate {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    /// Counts `bytes`, and returns how long they must wait.
    pub fn charge(&self, bytes: usize, per_second: u64) -> Duration {
        let now = Instant::now();
        let mut paid = self.0.lock();
        *paid = now.max(*paid) + Duration::from_secs_f64(bytes as f64 / per_second as f64);
        paid.saturating_duration_since(now + BURST)
    }

    /// Whether a further sender would wait long. Senders that come and go must not be charged then,
    /// or their debt would outlast them.
    pub fn is_overdrawn(&self) -> bool {
        *self.0.lock() > Instant::now() + 2 * BURST
    }
}
