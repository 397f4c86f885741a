//! Telling a directory that it is a copy, whether or not its node runs.

use super::control::{self, Recover};
use crate::{Directory, LogId, Result};

impl Directory {
    /// Says that this directory was restored or cloned, whether or not its node runs. Returns the
    /// log's new id. See [`Node::recover`](crate::Node::recover).
    pub async fn recover(&self) -> Result<LogId> {
        Ok(control::ask(self, Recover::Restored { keeps_grants: false }).await?)
    }

    /// Like [`recover`](Self::recover), but older grants hold. See
    /// [`Node::recover_keeping_grants`](crate::Node::recover_keeping_grants).
    pub async fn recover_keeping_grants(&self) -> Result<LogId> {
        Ok(control::ask(self, Recover::Restored { keeps_grants: true }).await?)
    }

    /// Says that this copy has all that the original ever logged, and that the original will never
    /// run again. Returns the log's id, which stays.
    pub async fn confirm_moved(&self) -> Result<LogId> {
        Ok(control::ask(self, Recover::Moved).await?)
    }
}
