//! Commands about revocations.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::revocation::standing::Seen;
use crate::runtime::blocking;
use crate::{Error, Grant, Identity, Node, Result, Revocation, TaskId};

/// What a [`Revoke`] names. Identities may be aliases.
#[derive(Debug, Serialize, Deserialize)]
pub enum RevokeTarget {
    Grants(Vec<Grant>),
    /// A task's name or UUID, and its originator unless that is this identity.
    Task(String, Option<String>),
    Identity(String),
}

/// Revokes, waits for the receipts, and yields how far each revocation has got.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub target: RevokeTarget,
    /// Peers to tell besides the audiences, or the known peers.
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
            RevokeTarget::Task(name, originator) => {
                let originator = match originator {
                    Some(originator) => node.resolve(originator)?.identity(),
                    None => own_unless_anothers(&node, name).await?,
                };
                vec![node.revoke_task(TaskId::named(originator, name))]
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
        let mut mistake = Ok(());
        for revocation in futures_util::future::join_all(revokes).await {
            match revocation {
                Ok(revocation) => output.send(revocation).await?,
                Err(error) => mistake = mistake.and(Err(error)),
            }
        }
        mistake
    }
}

/// Revoking its own task of another's name would look like success, and stop nothing.
async fn own_unless_anothers(node: &Node, name: &str) -> Result<Identity> {
    let (task, own) = (TaskId::uuid_of(name), node.identity());
    let originators = Seen::search(node, Some(task)).await?.originators;
    if let (true, Some(directory)) = (originators.is_empty(), node.core.builder.directory.clone()) {
        return match blocking(move || directory.possible_originators(task, own)).await?[..] {
            [] => Ok(own),
            [only] => Ok(only),
            _ => Err(Error::Invalid(format!(
                "this identity has begun no task {name:?}, and several hold standing grants from it; \
                 say whose task you mean with `--originator`"
            ))),
        };
    }
    match originators.first().filter(|_| !originators.contains(&node.identity())) {
        None => Ok(node.identity()),
        Some(other) => Err(Error::Invalid(format!(
            "the task {name:?} that is known here was originated by {other}, and only its \
             originator or an issuer above can revoke it elsewhere. Revoke a grant that you issued \
             in it, or say whose task you mean with `--originator`"
        ))),
    }
}

/// Yields this node's revocations, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Revocations;

impl Command for Revocations {
    const NAME: &str = "revocations";
    type Item = Vec<Revocation>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        output
            .send(host.read(|_, ledger| Ok(Revocation::all_in(ledger, 0..=u64::MAX))).await?)
            .await
    }
}
