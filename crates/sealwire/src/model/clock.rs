//! Where a node gets the time.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use sealwire_proto::Time;

/// So that a timer which was never set is long overdue.
const PACE_ORIGIN: Duration = Duration::from_hours(1);

/// The wall clock, and a monotonic one by which its steps are noticed.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub wall: Time,
    pub monotonic: Duration,
}

#[derive(Clone, Debug)]
pub enum Clock {
    System(Instant),
    /// One that a test moves. With an `Instant`, its [pace](Self::pace) also follows real time.
    Fake(Arc<Mutex<Reading>>, Option<Instant>),
}

impl Clock {
    pub fn system() -> Self {
        Self::System(Instant::now())
    }

    pub fn now(&self) -> Time {
        match self {
            Self::System(_) => Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            Self::Fake(reading, _) => reading.lock().wall,
        }
    }

    pub fn read(&self) -> Reading {
        match self {
            Self::System(start) => Reading { wall: self.now(), monotonic: start.elapsed() },
            Self::Fake(reading, _) => *reading.lock(),
        }
    }

    /// For timers that only batch work. It never steps, and goes on while a test holds the time still.
    pub fn pace(&self, reading: &Reading) -> Time {
        let real = match self {
            Self::Fake(_, Some(start)) => start.elapsed(),
            _ => Duration::ZERO,
        };
        Time(0) + PACE_ORIGIN + reading.monotonic + real
    }
}
