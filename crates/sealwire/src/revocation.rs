//! Taking authority back, and learning who has been told.

pub(crate) mod audiences;
pub(crate) mod standing;

use std::collections::BTreeSet;
use std::future::IntoFuture;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sealwire_proto::grant::{Chain, Grant};
use sealwire_proto::ledger::{Delivery, Ledger};
use sealwire_proto::revocation::Target;
use sealwire_proto::{Code, Identity, TaskId};
use serde::{Deserialize, Serialize};

use crate::runtime::blocking;
use crate::{Error, Node, Peer, Result, Task, ToPeer};
use standing::Seen;

const DEFAULT_WAIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A revocation that is about to be made. Awaiting it logs it, and waits for its receipts.
///
/// It binds this node at once. Each peer that must know is told again and again until it gives a
/// receipt, also after restarts, and once more if its log is ever replaced.
#[must_use = "nothing is revoked until this is awaited"]
pub struct Revoke {
    node: Node,
    plan: Result<Plan>,
    timeout: Duration,
}

struct Plan {
    target: Target,
    /// For a task or an identity, `None` has it searched for.
    standing: Option<Chain>,
    /// `None` for all known peers: those in the log, those with a name, and its grants' audiences.
    audiences: Option<Vec<Identity>>,
    also: Vec<Peer>,
}

/// How far a revocation has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Revocation {
    /// Its entry in this node's log: the first, if it was made under several grants.
    pub entry: u64,
    /// What it names: `grant DIGEST`, `task UUID` or `identity ID`.
    pub target: String,
    /// Peers that have logged it.
    pub receipted: Vec<Identity>,
    /// Peers that have not answered yet, and may still admit what it names.
    pub pending: Vec<Identity>,
    /// Peers that saw no standing for it, such as a root that they trust.
    pub refused: Vec<(Identity, Code)>,
}

impl Node {
    /// Revokes a grant that this identity issued, or that was delegated from one, with all below it.
    /// Its audiences are told, or if a rule has none, all known peers.
    pub fn revoke(&self, grant: &Grant) -> Revoke {
        let chain = grant.chain();
        let audiences = grant.terms().rules.iter().map(|rule| rule.audience).collect();
        let plan = Plan {
            target: Target::Grant(grant.digest()),
            standing: Some(chain.clone()),
            audiences,
            also: vec![],
        };
        let is_above = chain.ancestry().any(|link| link.terms().issuer == self.identity());
        let is_audience =
            plan.audiences.as_ref().is_some_and(|all: &Vec<_>| all.contains(&self.identity()));
        self.plan(match (is_above, is_audience) {
            (true, _) => Ok(plan),
            // A node's own revocations bind all that it receives, and nobody else.
            (false, true) => Ok(Plan { standing: None, audiences: Some(Vec::new()), ..plan }),
            (false, false) => Err(Error::Invalid(
                "only a grant's issuer, an issuer above it or its audience can revoke it, and this identity is none of them".into(),
            )),
        })
    }

    /// Revokes a task wherever this identity originated it or stands above its originator.
    pub fn revoke_task(&self, task: TaskId) -> Revoke {
        self.plan(Ok(Plan {
            target: Target::Task(task),
            standing: None,
            audiences: None,
            also: vec![],
        }))
    }

    /// Revokes all that an identity holds from this one, directly or not, now and in future.
    pub fn revoke_identity(&self, identity: impl ToPeer) -> Revoke {
        self.plan(self.resolve(identity).map(|peer| Plan {
            target: Target::Identity(peer.identity()),
            standing: None,
            audiences: None,
            also: vec![],
        }))
    }

    fn plan(&self, plan: Result<Plan>) -> Revoke {
        Revoke { node: self.clone(), plan, timeout: DEFAULT_WAIT }
    }

    /// This node's revocations, oldest first, each with the peers that have yet to receipt it.
    pub async fn revocations(&self) -> Result<Vec<Revocation>> {
        self.revocations_in(0..=u64::MAX).await
    }

    async fn revocations_in(&self, entries: RangeInclusive<u64>) -> Result<Vec<Revocation>> {
        self.queue().ask(move |writer| Ok(Revocation::all_in(writer.ledger(), entries))).await
    }
}

impl Revocation {
    pub(crate) fn all_in(ledger: &Ledger, entries: RangeInclusive<u64>) -> Vec<Self> {
        let describe = |(&entry, own): (&u64, &sealwire_proto::ledger::OwnRevocation)| {
            let target = match own.target {
                Target::Grant(digest) => format!("grant {digest}"),
                Target::Task(task) => format!("task {}", task.uuid),
                Target::Identity(identity) => format!("identity {identity}"),
            };
            let mut all =
                Revocation { entry, target, receipted: vec![], pending: vec![], refused: vec![] };
            for (peer, delivery) in &own.deliveries {
                match delivery {
                    Delivery::Receipted(verdict) => match verdict.refusal() {
                        None => all.receipted.push(*peer),
                        Some(code) => all.refused.push((*peer, code)),
                    },
                    _ => all.pending.push(*peer),
                }
            }
            all
        };
        ledger.own_revocations().range(entries).map(describe).collect()
    }

    /// A peer that took the revocation under one grant need not honour the others.
    fn merge(mut self, other: Self) -> Self {
        let union = |a: Vec<Identity>, b| Vec::from_iter(BTreeSet::from_iter([a, b].concat()));
        self.receipted = union(self.receipted, other.receipted);
        self.pending = union(self.pending, other.pending);
        self.pending.retain(|peer| !self.receipted.contains(peer));
        self.refused
            .retain(|(peer, _)| !self.receipted.contains(peer) && !self.pending.contains(peer));
        self
    }
}

impl Task {
    /// Revokes this whole task, which only its originator or an issuer above can do.
    pub fn revoke(&self) -> Revoke {
        let own = self.node().identity();
        let stands_above = |grant: &&Grant| {
            grant.chain().ancestry().any(|link| {
                link.terms().issuer == own && (link.terms().task.is_none() || link.binds_task())
            })
        };
        match self.grants().iter().find(stands_above) {
            Some(grant) => self.node().revoke_task(self.id()).standing(grant),
            None => self.node().plan(Err(Error::Invalid(
                "only a task's originator, or an issuer above it, can revoke it".into(),
            ))),
        }
    }
}

impl Revoke {
    /// Tells this peer too.
    pub fn notify(mut self, peer: impl ToPeer) -> Self {
        self.plan =
            self.plan.and_then(|mut plan| Ok((plan.also.push(self.node.resolve(peer)?), plan).1));
        self
    }

    /// Shows receivers a grant that this identity holds. They ask for one from anybody who is not a
    /// root of theirs. By default they see the latest that this node has delegated from or logged.
    pub fn standing(mut self, grant: &Grant) -> Self {
        if let Ok(plan) = &mut self.plan {
            plan.standing = Some(grant.chain().clone());
        }
        self
    }

    /// How long to wait for receipts: ten seconds by default. The telling goes on regardless.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn run(self) -> Result<Revocation> {
        let (Plan { target, standing, audiences, also }, node) = (self.plan?, self.node);
        let task = if let Target::Task(task) = target { Some(task.uuid) } else { None };
        let found = match (&standing, target) {
            (Some(_), _) | (_, Target::Grant(_)) => Vec::new(),
            _ => Seen::search(&node, task).await?.held.for_target(&target),
        };
        let shown =
            if found.is_empty() { vec![standing] } else { found.into_iter().map(Some).collect() };
        let kept = node.issuer().audiences().clone();
        let mut named = blocking(move || kept.all()).await?;
        named.extend(node.aliases().iter().map(|(_, peer)| peer.clone()));
        let entries = node.queue().ask(move |writer| {
            let logged = writer.ledger().peers().map(|(peer, _)| *peer);
            let known = logged.chain(named.iter().map(Peer::identity));
            let mut notify: Vec<_> = audiences.unwrap_or_else(|| known.collect());
            // Where it was last dialled wins over where a grant said that it is.
            named.retain(|peer| {
                let logged = writer.ledger().peer(&peer.identity());
                logged.is_none_or(|logged| logged.addresses.is_empty())
            });
            named.iter().for_each(|peer| writer.address(peer.identity(), peer.addresses()));
            notify.retain(|peer| target != Target::Identity(*peer));
            for peer in also {
                writer.address(peer.identity(), peer.addresses());
                notify.push(peer.identity());
            }
            let revoke = |standing| writer.revoke(target, standing, notify.clone());
            shown.into_iter().map(revoke).collect::<crate::writer::Result<Vec<_>>>()
        });
        let (entries, start) = (entries.await?, tokio::time::Instant::now());
        loop {
            let all =
                node.revocations_in(entries[0]..=entries[entries.len() - 1]).await?.into_iter();
            let revocation = all.reduce(Revocation::merge).ok_or(Error::Stopped)?;
            if revocation.pending.is_empty() || start.elapsed() >= self.timeout {
                return Ok(revocation);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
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
