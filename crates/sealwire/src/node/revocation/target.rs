//! Revoking what an operator names, which may be several things.

use std::time::Duration;

use sealwire_proto::check_name;
use serde::{Deserialize, Serialize};

use crate::{Error, Grant, Node, Result, Revocation, TaskId};

/// What a command to revoke names. Identities may be aliases.
#[derive(Debug, Serialize, Deserialize)]
pub enum RevokeTarget {
    /// Each is revoked by itself.
    Grants(Vec<Grant>),
    /// A task's name or UUID, and its originator if the name alone does not say.
    Task(String, Option<String>),
    /// A key.
    Identity(String),
}

impl RevokeTarget {
    /// Revokes all together, so that a peer that is away is waited for once, and one mistake stops
    /// no other.
    pub(crate) async fn revoke(
        &self,
        node: &Node,
        notify: &[String],
        timeout: Duration,
    ) -> Result<Vec<Result<Revocation>>> {
        let revokes = match self {
            Self::Grants(grants) => grants.iter().map(|grant| node.revoke(grant)).collect(),
            Self::Identity(name) => vec![node.revoke_identity(name)],
            Self::Task(name, None) => vec![node.revoke_task_named(name)],
            Self::Task(name, Some(originator)) => {
                let originator = node.resolve(originator)?.identity();
                let name = check_name("a task's name", name)?;
                vec![node.revoke_task(TaskId::named(originator, name))]
            }
        };
        let mut running = Vec::new();
        for mut revoke in revokes {
            for peer in notify {
                revoke = revoke.notify(peer);
            }
            running.push(revoke.timeout(timeout).into_future());
        }
        Ok(futures_util::future::join_all(running).await)
    }
}

/// The error to report: a mistake first, then a peer that is away, then one that refused.
pub fn gravest(errors: Vec<Error>) -> Option<Error> {
    errors.into_iter().min_by_key(|error| match error {
        Error::RevocationIncomplete { revocation, .. } if revocation.pending.is_empty() => 2,
        Error::RevocationIncomplete { .. } => 1,
        _ => 0,
    })
}
