//! The command that asks how a node is doing.

use sealwire_log::LogError;
use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::model::clock::Clock;
use crate::model::runtime::blocking;
use crate::{Error, Result, State, Status};

/// Yields the running node's status, or else what its log shows.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShowStatus;

#[derive(Debug, Serialize, Deserialize)]
pub enum Seen {
    Here(Box<Status>),
    /// A node in another directory is active on the log. This is the last head that it kept, as a note.
    Elsewhere(String),
}

impl Command for ShowStatus {
    const NAME: &str = "status";
    type Item = Seen;

    async fn run(self, host: &mut Host, output: Output<Seen>) -> Result<()> {
        let seen = match Self::look(host).await {
            Err(Error::Log(LogError::ActiveElsewhere)) => {
                let storage = match host.running() {
                    Some(node) => node.core.builder.storage.clone(),
                    None => host.directory().storage()?,
                };
                let head = blocking(move || Ok(storage.head()?)).await?;
                Seen::Elsewhere(head.ok_or(LogError::ActiveElsewhere)?.note())
            }
            status => Seen::Here(status?.into()),
        };
        output.send(seen).await
    }
}

impl ShowStatus {
    async fn look(host: &mut Host) -> Result<Status> {
        if let Some(node) = host.running() {
            return node.status().await;
        }
        let mut status =
            host.read(|log, ledger| Ok(Status::of(log, ledger, Clock::system().now()))).await?;
        if host.is_copy() {
            status.state = State::Copied;
        }
        status.name_peers(&host.directory().config()?.peers);
        let reader = host.reader().await?;
        blocking(move || {
            status.read_recent(&reader, Clock::system().now())?;
            Ok(status)
        })
        .await
    }
}
