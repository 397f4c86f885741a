//! Commands that change the log.

use std::path::PathBuf;

use futures_util::StreamExt;
use sealwire_log::Erasure;
use sealwire_log::Filter;
use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::audit::{Archived, Erased};
use crate::model::runtime::blocking;
use crate::node::builder::Recovery;
use crate::{Error, Failure, LogId, Outcome, Position, Result, Time};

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
    if host.running().is_some() {
        return Err(Error::Invalid("a node is running in this directory; stop it first".into()));
    }
    let stamp = directory.stamp_if_in_files()?;
    host.read_as_it_is(move |log, ledger| Ok(directory.accept_move(stamp, log, ledger))).await?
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

/// Runs requests again, and yields what came of each. See [`Node::rerun`](crate::Node::rerun).
#[derive(Debug, Serialize, Deserialize)]
pub enum Rerun {
    One(Position),
    Matching(Filter),
    /// Yields those that would run with no result, and the others with their refusal.
    DryRun(Filter),
}

impl Command for Rerun {
    const NAME: &str = "rerun";
    type Item = (Position, Option<Result<Outcome, Failure>>);

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let idle = || {
            crate::Error::Invalid(
                "only a running node has the handler; start it, then ask again".into(),
            )
        };
        let node = host.running().ok_or_else(idle)?;
        match self {
            Self::One(request) => {
                output.send((request, Some(Ok(node.rerun(request).await?)))).await?
            }
            Self::Matching(filter) => {
                let mut results = std::pin::pin!(node.rerun_matching(filter).await?);
                while let Some((request, result)) = results.next().await {
                    output.send((request, Some(result.map_err(Failure::from)))).await?;
                }
            }
            Self::DryRun(filter) => {
                for (request, outcome) in node.rerunnable(filter).await? {
                    let refusal = match node.check_rerun(request, outcome).await {
                        Err(refusal @ crate::Error::Invalid(_)) => Some(Err(refusal.into())),
                        checked => checked.map(|()| None)?,
                    };
                    output.send((request, refusal)).await?;
                }
            }
        }
        Ok(())
    }
}

/// See [`Node::erase`](crate::Node::erase).
#[derive(Debug, Serialize, Deserialize)]
pub struct Erase(pub Erasure);

impl Command for Erase {
    const NAME: &str = "erase";
    const IS_SLOW: bool = true;
    type Item = Erased;

    async fn run(self, host: &mut Host, output: Output<Erased>) -> Result<()> {
        output.send(host.node().await?.erase(self.0).await?).await
    }
}

/// See [`Node::archive`](crate::Node::archive). The node's process reads the path.
#[derive(Debug, Serialize, Deserialize)]
pub struct Archive {
    pub to: PathBuf,
    pub before: Option<Time>,
}

impl Command for Archive {
    const NAME: &str = "archive";
    const IS_SLOW: bool = true;
    type Item = Archived;

    async fn run(self, host: &mut Host, output: Output<Archived>) -> Result<()> {
        let before = self.before.unwrap_or(Time::NEVER);
        output.send(host.node().await?.archive(self.to, before).await?).await
    }
}
