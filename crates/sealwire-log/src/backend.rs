//! What a place must offer to hold a log.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{LogError, Result};
use crate::index::PageStore;
use crate::journal::Journal;
use crate::tuning::SPARE_DESCRIPTORS;

/// A place for a journal and its index. The two need not be on the same medium.
pub trait Backend: Send + Sync {
    /// Excludes every other writer (or fails with `Locked`), recovers, and creates what is absent.
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        Err(LogError::Closed)
    }
    /// Changes nothing and excludes nobody. An absent journal reads as an empty one.
    fn read_journal(&self) -> Result<Arc<dyn Journal>>;
    /// Called only by the journal's writer. With `empty`, all earlier pages are discarded.
    fn open_pages(&self, _empty: bool) -> Result<Arc<dyn PageStore>> {
        Err(LogError::Closed)
    }
    /// For a standby, which asks again and again: whether opening would meet `ActiveElsewhere`.
    fn is_active_elsewhere(&self) -> Result<bool> {
        Ok(false)
    }
    /// Tells the other processes of a pool where the writer listens. Called only by the writer.
    fn announce(&self, _address: SocketAddr) -> Result<()> {
        Ok(())
    }
    /// What the present writer has announced.
    fn announced(&self) -> Result<Option<SocketAddr>> {
        Ok(None)
    }
    /// `None` if it cannot tell. It then learns of a full disk only when a write fails.
    fn space(&self) -> Option<Space> {
        None
    }
    /// The bytes of disk that the index and the reserve take.
    fn occupied_beside_journal(&self) -> Result<u64> {
        Ok(0)
    }
    /// Makes the reserve this large. One that cannot grow that far stays as it was.
    fn set_reserve(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }
    /// Whether descriptors are free, beyond those that this keeps spare.
    fn has_descriptors(&self) -> bool {
        sealwire_os::spares::keep(SPARE_DESCRIPTORS)
    }
    /// What a move has left here.
    fn mark(&self) -> Result<Option<Mark>> {
        Ok(None)
    }
    /// Called only by the journal's writer. It is durable when it returns.
    fn set_mark(&self, _mark: Option<Mark>) -> Result<()> {
        Err(LogError::Closed)
    }
    /// Removes the journal and the index. Called only by the writer, which then writes no more.
    fn clear(&self) -> Result<()> {
        Err(LogError::Closed)
    }
}

/// The disk that a log is on, in bytes.
#[derive(Clone, Debug)]
pub struct Space {
    pub path: PathBuf,
    pub capacity: u64,
    /// What anyone can still write.
    pub free: u64,
    /// What the log holds back for itself. It is not among the free.
    pub reserve: u64,
}

impl Space {
    /// What the log could write if it gave up its reserve.
    pub fn usable(&self) -> u64 {
        self.free.saturating_add(self.reserve)
    }

    pub fn full(&self) -> LogError {
        LogError::Full { path: self.path.clone() }
    }
}

/// Keeps nodes and readers out of a place. The number ties the two ends of one move together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// A copy that is not the log yet.
    Arriving(u64),
    /// The log is at the move's other end, whole and verified.
    Left(u64),
}

impl Mark {
    /// What cannot be read still keeps everyone out.
    pub(crate) fn parse(text: &str) -> Self {
        let (word, number) = text.trim().split_once(' ').unwrap_or_default();
        let number = number.parse().unwrap_or(0);
        if word == "arriving" { Self::Arriving(number) } else { Self::Left(number) }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arriving(number) => write!(f, "arriving {number}"),
            Self::Left(number) => write!(f, "left {number}"),
        }
    }
}
