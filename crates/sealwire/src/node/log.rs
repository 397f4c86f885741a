//! What an operator asks of a running node's log.

use std::time::Duration;

use sealwire_log::{Filter, Reader, Row};

use sealwire_proto::{Head, Outcome, Position};

use super::Node;
use crate::Result;
use crate::engine::{Command, Query};
use crate::model::runtime::blocking;

impl Node {
    /// Reads what is durable from any thread, without holding the node up. Its methods block.
    pub async fn reader(&self) -> Result<Reader> {
        self.queue().command(Command::Read).await
    }

    /// The logged envelopes that meet `filter`, oldest first. For more than fit in memory, use
    /// [`reader`](Self::reader).
    pub async fn query(&self, filter: Filter) -> Result<Vec<Row>> {
        let reader = self.reader().await?;
        blocking(move || Ok(reader.query(&filter).collect::<Result<_, _>>()?)).await
    }

    /// The log's signed size and root hash.
    pub async fn head(&self) -> Result<Head> {
        self.head_near(0, u64::MAX).await
    }

    /// Of about the first `size` entries, for a reader who has those before `from`.
    pub(crate) async fn head_near(&self, from: u64, size: u64) -> Result<Head> {
        self.queue().command(Command::Head { from, size }).await
    }

    /// Whether a peer has shown that this log was restored or cloned. The node then admits, runs and
    /// sends nothing until [`recover`](Self::recover).
    pub async fn is_rolled_back(&self) -> Result<bool> {
        self.queue().query(Query::IsRolledBack).await
    }

    /// Goes on under a new log id. Nothing that was open is run or resent. The log may have lost
    /// revocations, so all grants from before are refused as `log_reset`. Where a node does not
    /// start because its directory is a copy, use [`Directory::recover`](crate::Directory::recover).
    pub async fn recover(&self) -> Result<Head> {
        self.recover_with(false).await
    }

    /// Like [`recover`](Self::recover), but older grants hold unless they are counted. So does any
    /// whose revocation the log has lost. Those that an earlier restore refused stay refused.
    pub async fn recover_keeping_grants(&self) -> Result<Head> {
        self.recover_with(true).await
    }

    pub(crate) async fn recover_with(&self, keeps_grants: bool) -> Result<Head> {
        self.queue().command::<()>(Command::Recover { keeps_grants }).await?;
        self.head().await
    }

    /// Runs an `interrupted` request's handler again, and waits for its outcome. Its effects may
    /// happen twice, so this is for a person who has looked. The caller is not told.
    pub async fn rerun(&self, request: Position) -> Result<Outcome> {
        self.queue().command::<()>(Command::Rerun(request)).await?;
        self.wait_while(Duration::MAX, || self.queue().query(Query::IsActive(request))).await?;
        self.queue().command::<()>(Command::Sync).await?;
        let outcome: Option<Outcome> = self.queue().query(Query::Outcome(request)).await?;
        Ok(outcome.unwrap_or(Outcome::Interrupted))
    }
}
