//! The command that asks how a node is doing.

use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::runtime::blocking;
use crate::status::clock_reading;
use crate::{Result, Status};

/// A stopped node's clock differences are from the receipts among this many last entries.
const RECENT_ENTRIES: u64 = 256;

/// Yields the running node's status, or else what its log shows.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShowStatus;

impl Command for ShowStatus {
    const NAME: &str = "status";
    type Item = Status;

    async fn run(self, host: &mut Host, output: Output<Status>) -> Result<()> {
        if let Some(node) = host.running() {
            return output.send(node.status().await?).await;
        }
        let mut status = host.read(|log, ledger| Ok(Status::of(log, ledger))).await?;
        status.name_peers(&host.directory().config()?.peers);
        let reader = host.reader().await?;
        let status = blocking(move || {
            for entry in reader.scan(reader.size().saturating_sub(RECENT_ENTRIES)) {
                if let Some((peer, ahead)) = clock_reading(&entry?.1) {
                    status.peer(peer).clock_ahead_seconds = Some(ahead);
                }
            }
            Ok(status)
        });
        output.send(status.await?).await
    }
}
