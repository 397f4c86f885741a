//! Commands about the log.

use sealwire_log::{Filter, Log, Reader};
use sealwire_proto::ledger::Ledger;
use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::directory::stamp::Provenance;
use crate::model::runtime::blocking;
use crate::node::builder::Recovery;
use crate::{LogId, Outcome, Position, Result};

/// Large enough that opening the log again for each page costs little beside it.
const PAGE_BYTES: usize = 8 << 20;

/// Yields one page of the envelopes that meet a filter. The log is free between pages, so a reader
/// that is slow, or that runs a command for each row, holds nobody up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    filter: Filter,
    /// The log's size at the first page. What is logged later is left out.
    size: Option<u64>,
}

/// Some of a query's rows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    /// Each [`Row`](sealwire_log::Row) as a line of JSON. Reading one back checks its identities
    /// again, which costs far more than the query.
    pub rows: String,
    /// Asks for the rest.
    pub next: Option<Query>,
}

impl Query {
    pub fn new(filter: Filter) -> Self {
        Self { filter, size: None }
    }

    fn page(self, reader: &Reader) -> Result<Page> {
        let (size, mut rows) = (self.size.unwrap_or(reader.size()), String::new());
        for (count, row) in (1..).zip(reader.query(&self.filter)) {
            let row = row?;
            if row.position.entry() >= size {
                break;
            }
            rows += &serde_json::to_string(&row).expect("a row is JSON");
            rows.push('\n');
            if rows.len() >= PAGE_BYTES {
                let limit = self.filter.limit.map(|limit| limit - count);
                let filter = Filter { after: Some(row.position), limit, ..self.filter };
                return Ok(Page { rows, next: Some(Self { filter, size: Some(size) }) });
            }
        }
        Ok(Page { rows, next: None })
    }
}

impl Command for Query {
    const NAME: &str = "query";
    type Item = Page;

    async fn run(self, host: &mut Host, output: Output<Page>) -> Result<()> {
        let reader = host.reader().await?;
        output.send(blocking(move || self.page(&reader)).await?).await
    }
}

/// Says what happened to a directory, and yields the id that its log goes on under.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Recover {
    /// See [`Directory::confirm_moved`](crate::Directory::confirm_moved).
    Moved,
    /// See [`Node::recover`](crate::Node::recover).
    Restored { keeps_grants: bool },
}

impl Command for Recover {
    const NAME: &str = "recover";
    type Item = LogId;

    async fn run(self, host: &mut Host, output: Output<LogId>) -> Result<()> {
        let log = match (self, host.running()) {
            (Self::Moved, _) => confirm_moved(host).await?,
            (Self::Restored { keeps_grants }, Some(node)) => {
                node.recover_with(keeps_grants).await?.log
            }
            (Self::Restored { keeps_grants }, None) => {
                host.start_node(Some(Recovery { keeps_grants })).await?.head().await?.log
            }
        };
        output.send(log).await
    }
}

async fn confirm_moved(host: &mut Host) -> Result<LogId> {
    let directory = host.directory().clone();
    let stamp = directory.stamp_if_in_files()?;
    let confirm = move |log: &Log, ledger: &Ledger| {
        let provenance = stamp.as_ref().map(|stamp| stamp.inspect(log, ledger)).transpose()?;
        if log.is_backup()
            || ledger.rolled_back().is_some()
            || provenance == Some(Provenance::Behind)
        {
            return Err(directory.stamp().behind());
        }
        if provenance == Some(Provenance::Copied) {
            directory.stamp().renew(log)?;
        }
        Ok(ledger.log())
    };
    host.read_as_it_is(move |log, ledger| Ok(confirm(log, ledger))).await?
}

/// Moves the log to a database, or with none to the directory, and has `sealwire.toml` say so. Yields
/// the number of entries. See [`Storage::move_to`](sealwire_log::Storage::move_to).
#[derive(Debug, Serialize, Deserialize)]
pub struct MoveLog(pub Option<crate::PostgresUrl>);

impl Command for MoveLog {
    const NAME: &str = "move-log";
    const IS_SLOW: bool = true;
    type Item = u64;

    async fn run(self, host: &mut Host, output: Output<u64>) -> Result<()> {
        if host.running().is_some() {
            return Err(crate::Error::Invalid("stop the node before moving its log".into()));
        }
        let directory = host.directory().clone();
        output.send(blocking(move || directory.move_log(self.0)).await?).await
    }
}

/// Runs an interrupted request again. See [`Node::rerun`](crate::Node::rerun).
#[derive(Debug, Serialize, Deserialize)]
pub struct Rerun(pub Position);

impl Command for Rerun {
    const NAME: &str = "rerun";
    type Item = Outcome;

    async fn run(self, host: &mut Host, output: Output<Outcome>) -> Result<()> {
        let idle = || {
            crate::Error::Invalid(
                "only a running node has the handler; start it, then ask again".into(),
            )
        };
        output.send(host.running().ok_or_else(idle)?.rerun(self.0).await?).await
    }
}
