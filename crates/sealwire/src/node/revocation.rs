//! Taking authority back. Every interface revokes through [`Revoke`].

pub(crate) mod record;

pub(crate) mod target;
mod tasks;

use std::future::IntoFuture;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sealwire_proto::grant::Grant;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::revocation::{Revoked, Target};
use sealwire_proto::{Identity, TaskId, check_name};
use tokio::time::{Instant, sleep};

use crate::engine::plan::{Plan, Reach};
use crate::engine::{Command, Query};
use crate::model::runtime::blocking;
use crate::{Error, Node, Peer, Result, Revocation, Task, ToPeer};

const DEFAULT_WAIT: Duration = Duration::from_secs(10);
/// No receipt can come in no time, so a shorter time-out would fail even where all is well.
const CONNECTED_WAIT_MIN: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A revocation that is about to be made. Awaiting it logs it, and waits until all who must have it
/// do. Otherwise it fails as [`Error::RevocationIncomplete`].
///
/// It binds this node at once. It goes to the audiences and holders of what it ends, and to the peers
/// where this node used that, and holders pass it on. Each is told again and again, also after
/// restarts, until it gives a receipt or all that the revocation could end there has expired.
#[must_use = "nothing is revoked until this is awaited"]
pub struct Revoke {
    node: Node,
    subject: Result<Subject>,
    standing: Option<Grant>,
    also: Vec<Peer>,
    timeout: Duration,
}

enum Subject {
    Grant(Grant),
    /// With a grant of it, if the caller has the task in hand.
    Task(TaskId, Option<Grant>),
    TaskNamed(String),
    Identity(Identity),
}

impl Node {
    /// Revokes a grant that this identity issued, or that was delegated from one, with all below it.
    /// Its audience may revoke it too, which binds only that node.
    pub fn revoke(&self, grant: &Grant) -> Revoke {
        let own = self.identity();
        let is_audience = grant.terms().rules.iter().any(|rule| rule.audience == Some(own));
        if grant.chain().is_under(&own) || is_audience {
            return self.revoking(Ok(Subject::Grant(grant.clone())));
        }
        self.revoking(Err(Error::Invalid(
            "only a grant's issuer, an issuer above it or its audience can revoke it, and this \
             identity is none of them"
                .into(),
        )))
    }

    /// Revokes a task for good, wherever this identity originated it or stands above its originator.
    ///
    /// It is an error if neither this node nor any that is told knows the task. Those that were told
    /// refuse it from then on all the same.
    pub fn revoke_task(&self, task: TaskId) -> Revoke {
        self.revoking(Ok(Subject::Task(task, None)))
    }

    /// Like [`revoke_task`](Self::revoke_task), for the one task of this name or UUID that this node
    /// has granted, sent or received. It is an error if there is none, or if there are two.
    pub fn revoke_task_named(&self, name: &str) -> Revoke {
        let name = check_name("a task's name", name).map_err(Error::from);
        self.revoking(name.map(|name| Subject::TaskNamed(name.into())))
    }

    /// Revokes all that an identity holds from this one, directly or not, now and in future.
    pub fn revoke_identity(&self, identity: impl ToPeer) -> Revoke {
        self.revoking(self.resolve(identity).map(|peer| Subject::Identity(peer.identity())))
    }

    fn revoking(&self, subject: Result<Subject>) -> Revoke {
        Revoke {
            node: self.clone(),
            subject,
            standing: None,
            also: Vec::new(),
            timeout: DEFAULT_WAIT,
        }
    }

    /// This node's revocations and those that it passes on, oldest first, with how far each has got.
    pub async fn revocations(&self) -> Result<Vec<Revocation>> {
        // Asked first, since one may be forgotten in between.
        let held: Vec<Revocation> = self.queue().query(Query::Revocations).await?;
        let reader = self.reader().await?;
        let now = self.issuer().now();
        blocking(move || Revocation::with_forgotten(held, &reader, now)).await
    }
}

impl Task {
    /// Revokes this whole task for good, which only its originator or an issuer above can do.
    pub fn revoke(&self) -> Revoke {
        let revoked = Revoked { target: Target::Task(self.id()), signer: self.node().identity() };
        self.node().revoking(match self.grants().iter().find(|grant| revoked.ends(grant.chain())) {
            Some(grant) => Ok(Subject::Task(self.id(), Some(grant.clone()))),
            None => Err(Error::Invalid(
                "only a task's originator, or an issuer above it, can revoke it".into(),
            )),
        })
    }
}

impl Revoke {
    /// Tells this peer too, or gives the address of one that is told anyway.
    pub fn notify(mut self, peer: impl ToPeer) -> Self {
        match self.node.resolve(peer) {
            Ok(peer) => self.also.push(peer),
            Err(error) => self.subject = self.subject.and(Err(error)),
        }
        self
    }

    /// Shows receivers a grant that this identity holds. They ask for one from anybody who is not a
    /// root of theirs. By default each sees the one that the revoked authority came from.
    pub fn standing(self, grant: &Grant) -> Self {
        Self { standing: Some(grant.clone()), ..self }
    }

    /// How long to wait for receipts: ten seconds by default. A peer that is connected gets at least one
    /// second, so zero skips only those that are away. The telling goes on regardless.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn run(self) -> Result<Revocation> {
        let Self { node, subject, standing, also, timeout } = self;
        let subject = subject?;
        let unseen = match subject {
            Subject::Task(task, None) if !node.has_seen(task).await? => Some(task),
            _ => None,
        };
        let (mut plan, searched) = plan_for(&node, subject).await?;
        // Revoking a task that nothing here leads to would look like success, and stop nothing.
        if let Some(task) = unseen.filter(|_| plan.reach() == Reach::Nothing && also.is_empty()) {
            return Err(Error::Invalid(format!(
                "nothing that was granted, sent or received here leads to the task {} of {}; check its \
                 name and its originator, or name the peers to notify",
                task.uuid, task.originator
            )));
        }
        also.iter().for_each(|peer| plan.notify(peer));
        if let Some(standing) = standing {
            plan.set_standing(standing.chain());
        }
        let revoked = plan.revoked();
        node.queue().command::<()>(Command::Tell { plan, searched, notified: also }).await?;
        // The plan may have been made when there was no room for them.
        node.log_issued().await?;
        let start = Instant::now();
        loop {
            let report: Option<Revocation> = node.queue().query(Query::Revocation(revoked)).await?;
            let revocation = report.ok_or(Error::Stopped)?;
            let waited = start.elapsed();
            let is_awaited = |peer: &Identity| {
                waited < timeout || (waited < CONNECTED_WAIT_MIN && node.is_connected(peer))
            };
            if !revocation.pending.iter().any(is_awaited) {
                // Or a command that reads the directory next could find a receipt missing.
                node.queue().command::<()>(Command::Sync).await?;
                let revocation = revocation.check(&node.aliases())?;
                if let Some(task) = unseen {
                    node.check_peers_know(task, timeout.saturating_sub(start.elapsed())).await?;
                }
                return Ok(revocation);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

async fn plan_for(node: &Node, subject: Subject) -> Result<(Plan, u64)> {
    let of = |target| Revoked { target, signer: node.identity() };
    match subject {
        Subject::Grant(grant) => node.plan(of(Target::Grant(grant.digest())), Some(grant)).await,
        Subject::Identity(identity) => node.plan(of(Target::Identity(identity)), None).await,
        Subject::Task(task, Some(grant)) => {
            let (mut plan, searched) = node.plan(of(Target::Task(task)), None).await?;
            plan.note_standing(grant.chain());
            Ok((plan, searched))
        }
        Subject::Task(task, None) => node.plan(of(Target::Task(task)), None).await,
        Subject::TaskNamed(name) => {
            let task = node.task_named(&name).await?;
            let (plan, searched) = node.plan(of(Target::Task(task)), None).await?;
            if plan.reach() == Reach::Certain || task.originator == node.identity() {
                return Ok((plan, searched));
            }
            Err(Error::Invalid(format!(
                "the task {name:?} that is known here was originated by {}, and only its originator or an \
                 issuer above can revoke it elsewhere. Revoke a grant that you issued in it, or name its \
                 originator to refuse it at this node alone",
                task.originator
            )))
        }
    }
}

impl IntoFuture for Revoke {
    type Output = Result<Revocation>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
