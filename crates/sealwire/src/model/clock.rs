//! Where a node gets the time.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use sealwire_proto::Time;

/// The wall clock, and a monotonic one by which its steps are noticed.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub wall: Time,
    pub monotonic: Duration,
}

#[derive(Clone, Debug)]
pub enum Clock {
    System(Instant),
    Fake(Arc<Mutex<Reading>>),
}

impl Clock {
    pub fn system() -> Self {
        Self::System(Instant::now())
    }

    pub fn now(&self) -> Time {
        match self {
            Self::System(_) => Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            Self::Fake(reading) => reading.lock().wall,
        }
    }

    pub fn read(&self) -> Reading {
        match self {
            Self::System(start) => Reading { wall: self.now(), monotonic: start.elapsed() },
            Self::Fake(reading) => *reading.lock(),
        }
    }
}
