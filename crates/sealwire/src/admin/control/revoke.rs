//! Commands about revocations.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::model::clock::Clock;
use crate::node::revocation::target::{RevokeTarget, gravest};
use crate::{Error, Result, Revocation};

/// Revokes, waits for the receipts, and yields how far each revocation has got, also if it fails.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub target: RevokeTarget,
    /// Peers to tell besides those who can hold what it ends.
    pub notify: Vec<String>,
    pub timeout: Duration,
}

impl Command for Revoke {
    const NAME: &str = "revoke";
    type Item = Revocation;

    async fn run(self, host: &mut Host, output: Output<Revocation>) -> Result<()> {
        let node = host.node().await?;
        let results = self.target.revoke(&node, &self.notify, self.timeout).await?;
        let mut errors = Vec::new();
        for result in results {
            match result {
                Ok(revocation) => output.send(revocation).await?,
                Err(error) => {
                    if let Error::RevocationIncomplete { revocation, .. } = &error {
                        output.send((**revocation).clone()).await?;
                    }
                    errors.push(error);
                }
            }
        }
        gravest(errors).map_or(Ok(()), Err)
    }
}

/// Yields this node's revocations, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Revocations;

impl Command for Revocations {
    const NAME: &str = "revocations";
    type Item = Vec<Revocation>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        if let Some(node) = host.running() {
            return output.send(node.revocations().await?).await;
        }
        let now = Clock::system().now();
        output.send(host.read(move |_, ledger| Ok(Revocation::all(ledger, now))).await?).await
    }
}
