//! Exclusive locks between processes. A lock ends with its process at the latest.

use std::fs::{File, TryLockError};
use std::io;

/// Holds the lock on a file or directory until it is dropped.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Waits for whoever holds it.
    pub fn acquire(file: File) -> io::Result<Self> {
        file.lock()?;
        Ok(Self(file))
    }

    /// `None` if someone else holds it.
    pub fn try_acquire(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A child between its fork and its exec shares the descriptor, and would keep the lock past
        // a mere close.
        self.0.unlock().ok();
    }
}
