//! Commands about revocations.

use std::time::Duration;

use sealwire_proto::check_name;
use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::model::clock::Clock;
use crate::{Error, Grant, Result, Revocation, TaskId};

/// What a [`Revoke`] names. Identities may be aliases.
#[derive(Debug, Serialize, Deserialize)]
pub enum RevokeTarget {
    Grants(Vec<Grant>),
    /// A task's name or UUID, and its originator if the name alone does not say.
    Task(String, Option<String>),
    Identity(String),
}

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
        let revokes = match &self.target {
            RevokeTarget::Grants(grants) => grants.iter().map(|grant| node.revoke(grant)).collect(),
            RevokeTarget::Identity(name) => vec![node.revoke_identity(name)],
            RevokeTarget::Task(name, None) => vec![node.revoke_task_named(name)],
            RevokeTarget::Task(name, Some(originator)) => {
                let originator = node.resolve(originator)?.identity();
                vec![
                    node.revoke_task(TaskId::named(originator, check_name("a task's name", name)?)),
                ]
            }
        };
        // Together, so that a peer that is away is waited for once, and one mistake stops no other.
        let revokes = revokes.into_iter().map(|revoke| {
            self.notify
                .iter()
                .fold(revoke, crate::Revoke::notify)
                .timeout(self.timeout)
                .into_future()
        });
        let mut errors = Vec::new();
        for result in futures_util::future::join_all(revokes).await {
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
        // A mistake matters most, and then a peer that is away.
        let rank = |error: &Error| match error {
            Error::RevocationIncomplete { revocation, .. } => {
                1 + u8::from(revocation.pending.is_empty())
            }
            _ => 0,
        };
        errors.into_iter().min_by_key(rank).map_or(Ok(()), Err)
    }
}

/// Yields this node's revocations, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Revocations;

impl Command for Revocations {
    const NAME: &str = "revocations";
    type Item = Vec<Revocation>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let now = Clock::system().now();
        output.send(host.read(move |_, ledger| Ok(Revocation::all(ledger, now))).await?).await
    }
}
