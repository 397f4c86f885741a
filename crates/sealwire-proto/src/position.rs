//! Where an envelope is in a log.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::limits::BURST_ENVELOPES_MAX;
use crate::wire_struct;

/// An envelope's place in a log: its entry's number times 1000, plus its index in the burst.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Position(pub u64);
wire_struct!(Position);

impl Position {
    /// Of envelope number `index` in the burst of `entry`.
    #[inline]
    pub fn new(entry: u64, index: usize) -> Self {
        // A forged log may name any entry, and must not wrap round to a real one.
        Self(entry.saturating_mul(BURST_ENVELOPES_MAX as u64).saturating_add(index as u64))
    }

    /// The number of the log's entry, from 0.
    #[inline]
    pub fn entry(self) -> u64 {
        self.0 / BURST_ENVELOPES_MAX as u64
    }

    /// The envelope's place in that entry's burst, from 0.
    #[inline]
    pub fn index(self) -> usize {
        (self.0 % BURST_ENVELOPES_MAX as u64) as usize
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
