//! What an operator asks of a running node's log.

use futures_util::{Stream, StreamExt, stream};
use sealwire_log::lookup::reader_through;
use sealwire_log::{Direction, Filter, LogError, Reader, Row};
use sealwire_proto::{Ending, Head, Outcome, Position};

use super::Node;
use crate::engine::queue::Queue;
use crate::engine::{Command, Query, may_run_again};
use crate::model::runtime::blocking;
use crate::{Error, Result};

/// Each that waits keeps its burst in memory.
const RERUNS_AT_ONCE: usize = 64;

impl Node {
    /// Reads what is durable from any thread, without holding the node up. Its methods block.
    pub async fn reader(&self) -> Result<Reader> {
        if let Some(reader) = self.queue().command(Command::Read).await? {
            return Ok(reader);
        }
        let queue = self.core.queue.clone();
        let ask = move |lookup| {
            Queue::block_on(queue.query(Query::Look(lookup))).map_err(|error| match error {
                Error::Log(error) => error,
                _ => LogError::Closed,
            })
        };
        blocking(move || Ok(reader_through(ask)?)).await
    }

    /// The logged envelopes that meet `filter`, oldest first. If some may be missing, as after
    /// archiving, it warns through `tracing`. For those [omissions](crate::log::Query::omissions) as
    /// data, or for more rows than fit in memory, use [`reader`](Self::reader).
    pub async fn query(&self, filter: Filter) -> Result<Vec<Row>> {
        let reader = self.reader().await?;
        blocking(move || {
            let mut query = reader.query(&filter);
            let rows = query.by_ref().collect::<Result<_, _>>()?;
            query.omissions().warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
            Ok(rows)
        })
        .await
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

    /// Runs the handler of a request that was `interrupted`, or dropped before it began, and waits for
    /// its outcome. The effects of an interrupted one may happen twice, so this is for a person who has
    /// looked. A dropped one runs only if its key is still free and its counts allow it. The caller is
    /// not told.
    pub async fn rerun(&self, request: Position) -> Result<Outcome> {
        self.queue().command(Command::Rerun(request)).await
    }

    /// Like [`rerun`](Self::rerun), for each such request that meets `filter`, oldest first. They take
    /// their turns as new requests would.
    pub async fn rerun_matching(
        &self,
        filter: Filter,
    ) -> Result<impl Stream<Item = (Position, Result<Outcome>)> + Send + use<>> {
        let requests = self.rerunnable(filter).await?;
        let node = self.clone();
        let rerun = move |(request, _)| {
            let node = node.clone();
            async move { (request, node.rerun(request).await) }
        };
        Ok(stream::iter(requests).map(rerun).buffered(RERUNS_AT_ONCE))
    }

    /// Fails as [`rerun`](Self::rerun) would now, for one that [`rerunnable`](Self::rerunnable) gave.
    pub(crate) async fn check_rerun(&self, request: Position, outcome: Outcome) -> Result<()> {
        let obstacle: Option<String> =
            self.queue().query(Query::RerunObstacle { request, outcome }).await?;
        obstacle.map_or(Ok(()), |why| Err(Error::Invalid(why)))
    }

    /// The requests whose endings allow another run, with their outcomes.
    pub(crate) async fn rerunnable(&self, filter: Filter) -> Result<Vec<(Position, Outcome)>> {
        let reader = self.reader().await?;
        let limit = filter.limit.map_or(usize::MAX, |limit| limit as usize);
        let filter = Filter { limit: None, payloads: false, without_names: true, ..filter };
        let may_run = |row: &Row| {
            let Row { safe_to_retry, stopped_by, .. } = *row;
            let ending = row.outcome.map(|outcome| Ending { outcome, safe_to_retry, stopped_by });
            row.direction == Direction::In
                && row.about.is_none()
                && ending.is_some_and(may_run_again)
        };
        blocking(move || {
            let rows = reader.query(&filter).filter(|row| row.as_ref().map_or(true, may_run));
            let ended = |row: Row| (row.position, row.outcome.expect("it has an ending"));
            Ok(rows.take(limit).map(|row| row.map(ended)).collect::<Result<_, _>>()?)
        })
        .await
    }
}
