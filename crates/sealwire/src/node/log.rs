//! What an operator asks of a running node's log.

use std::time::Duration;

use sealwire_log::{Filter, Reader, Row};
use sealwire_proto::history::{History, Stories};
use sealwire_proto::{Head, Outcome, Position};

use super::Node;
use crate::engine::command::Command;
use crate::model::runtime::blocking;
use crate::{Error, Result};

impl Node {
    /// Reads what is durable from any thread, without holding the node up. Its methods block.
    pub async fn reader(&self) -> Result<Reader> {
        self.queue().ask(|writer| Ok(writer.log().reader())).await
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
        let (sender, head) = tokio::sync::oneshot::channel();
        // A head covers only what is durable, and some entries wait for the next commit.
        self.queue().push(Command::run(move |writer| {
            Ok(writer
                .after_commit(move |writer| Ok(_ = sender.send(writer.head_near(from, size)?))))
        }));
        head.await.map_err(|_| self.queue().why_stopped())
    }

    /// Whether a peer has shown that this log was restored or cloned. The node then admits, runs and
    /// sends nothing until [`recover`](Self::recover).
    pub async fn is_rolled_back(&self) -> Result<bool> {
        self.queue().ask(|writer| Ok(writer.ledger().rolled_back().is_some())).await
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
        self.queue().ask(move |writer| writer.recover(keeps_grants)).await?;
        self.head().await
    }

    /// Runs an `interrupted` request's handler again, and waits for its outcome. Its effects may
    /// happen twice, so this is for a person who has looked. The caller is not told.
    pub async fn rerun(&self, request: Position) -> Result<Outcome> {
        self.queue().ask(move |writer| writer.rerun(request)).await?.map_err(Error::Invalid)?;
        self.wait_until(Duration::MAX, move |writer| !writer.is_active(request)).await?;
        let ending = self.queue().ask(move |writer| {
            Ok(Stories::default().get(writer.log(), &writer.log().logged(request)?)?.ending)
        });
        Ok(ending.await?.map_or(Outcome::Interrupted, |ending| ending.outcome))
    }
}
