//! Keeping the log's record of where this identity's authority went, and passing revocations on by it.

use std::collections::BTreeSet;

use sealwire_log::internal::ReaderExt;
use sealwire_log::{LogError, Reader};
use sealwire_proto::grant::Chain;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::limits::CLOCK_TOLERANCE;
use sealwire_proto::record::{Issued, Part};
use sealwire_proto::revocation::{Revoked, Target};
use sealwire_proto::{Identity, Time};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use crate::engine::plan::Plan;
use crate::engine::{Command, Query};
use crate::issuer::spool::{Batch, Turn, sync_record};
use crate::model::limits::{FORWARD_RETRY, SPOOL_DELAY};
use crate::model::runtime::blocking;
use crate::{Directory, Error, Grant, Node, Peer, Result, Role};

impl Node {
    /// Moves all that has been issued from this node's directory to its log.
    pub(crate) async fn log_issued(&self) -> Result<()> {
        let _turn = self.core.spooling.lock().await;
        let spool = || self.core.builder.spool.clone();
        let asked = spool();
        let turn = blocking(move || Ok(asked.take_turn())).await?;
        match turn {
            Turn::Needless => {}
            // That member may be paused, and logging a grant twice changes nothing.
            Turn::Theirs => {
                let spool = spool();
                self.log_batches(blocking(move || spool.copy()).await?).await?;
            }
            // The first round may find only what an earlier one left.
            Turn::Ours(_) => {
                for _ in 0..2 {
                    let (peeked, settled) = (spool(), spool());
                    let Some(batches) = blocking(move || peeked.peek()).await? else { break };
                    // A crash before they are settled only has them looked at again.
                    self.log_batches(batches).await?;
                    blocking(move || settled.settle()).await?;
                }
            }
        }
        Ok(())
    }

    async fn log_batches(&self, mut batches: Vec<Batch>) -> Result<()> {
        // The settings may have changed since, and they decide where a peer is.
        let configured: BTreeSet<_> = self.configured_peers().iter().map(Peer::identity).collect();
        for batch in &mut batches {
            batch.addresses.retain(|(peer, _)| !configured.contains(peer));
            // The command may have issued them.
            for (_, chain) in batch.issued.chains() {
                self.issuer().standing().note(chain, self.identity());
            }
        }
        self.queue().command(Command::LogIssued(batches)).await
    }

    pub(crate) async fn log_issued_or_warn(&self) {
        match self.log_issued().await {
            // The node has said so once, and they stay where they are.
            Err(Error::Log(error)) if error.is_out_of_room() => {}
            Err(error) if self.queue().is_open() => {
                tracing::warn!(%error, "issued grants could not be moved to the log");
            }
            _ => {}
        }
    }

    /// For grants that leave with this node's envelope. That is the record of its own, but another
    /// identity may have issued one in this process.
    #[inline]
    pub(crate) fn sync_others_records<'a>(
        &self,
        grants: impl IntoIterator<Item = &'a Grant>,
    ) -> Result<()> {
        let own = self.identity();
        grants.into_iter().filter(|grant| grant.terms().issuer != own).try_for_each(sync_record)
    }

    fn configured_peers(&self) -> Vec<Peer> {
        let aliases = self.aliases();
        let peers = aliases.iter().map(|(_, peer)| peer);
        peers.filter(|peer| !peer.addresses().is_empty()).cloned().collect()
    }

    /// Whom `revoked` must reach, going by so many entries. `target` is the grant that it names.
    pub(super) async fn plan(
        &self,
        revoked: Revoked,
        target: Option<Grant>,
    ) -> Result<(Plan, u64)> {
        let is_own = revoked.signer == self.identity();
        match self.log_issued().await {
            // It must bind this node all the same. Those grants' holders are told once they are logged.
            Err(Error::Log(error)) if is_own && error.is_out_of_room() => {}
            logged => logged?,
        }
        let reader = self.reader().await?;
        let mut plan = Plan::new(revoked, self.identity(), self.issuer().now());
        let directory = self.core.builder.directory.clone();
        let mut known = self.configured_peers();
        known.extend(self.queue().query::<Vec<Peer>>(Query::PeersOfVersion1).await?);
        blocking(move || {
            let searched = reader.size();
            plan.search(&reader).map_err(LogError::from)?;
            match (target, directory) {
                (Some(grant), _) => plan.note_target(&grant),
                (None, Some(directory)) => note_version_1(&mut plan, &directory, is_own, known)?,
                (None, None) => {}
            }
            Ok((plan, searched))
        })
        .await
    }

    /// Logs again what a revocation may still need of `part`, which is about to be archived.
    pub(crate) async fn keep_outflows(&self, part: Part) -> Result<()> {
        let reader = self.reader().await?;
        let now = self.issuer().now();
        let chains = blocking(move || live_outflows(&reader, part, now)).await?;
        self.queue().command(Command::KeepIssued(Issued::split(chains))).await
    }
}

/// Version 1 kept only the audiences of its grants, so any of them may hold what is revoked. One
/// that it issued with no audience may be used at any of the `known` peers.
fn note_version_1(
    plan: &mut Plan,
    directory: &Directory,
    is_own: bool,
    known: Vec<Peer>,
) -> Result<()> {
    let mut is_concerned = is_own;
    for grant in directory.standing()? {
        is_concerned |= plan.knows_signer(grant.chain());
        plan.note_standing(grant.chain());
    }
    let mut peers = directory.audiences()?;
    let Revoked { target, signer } = plan.revoked();
    let was_granted = match target {
        Target::Task(task) if task.originator == signer => directory.has_task(task.uuid),
        _ => directory.has_grants_of_version_1()?,
    };
    if was_granted {
        peers.extend(known);
    }
    for peer in peers.iter().filter(|_| is_concerned) {
        if target != Target::Identity(peer.identity()) {
            plan.notify_until(peer, Time::NEVER);
        }
    }
    Ok(())
}

fn live_outflows(reader: &Reader, part: Part, now: Time) -> Result<Vec<(Identity, Chain)>> {
    let mut seen = BTreeSet::new();
    let mut chains = Vec::new();
    for entry in reader.scan(part.first).take((part.end - part.first) as usize) {
        entry?.1.each_outflow(|outflow| {
            let is_live = outflow.chain.expires() + CLOCK_TOLERANCE > now;
            if is_live && seen.insert((outflow.peer, outflow.chain.digest())) {
                chains.push((outflow.peer, outflow.chain.clone()));
            }
        });
    }
    Ok(chains)
}

/// Runs for as long as the node does. It waits a little, since most grants leave with a call. Other
/// processes issue from the same directory without a word, so it also looks unasked.
pub(crate) async fn keep_logging_issued(node: Node) {
    while node.queue().is_open() {
        // The process that has the log moves all that is issued in its directory.
        if node.role() != Some(Role::Local) {
            node.log_issued_or_warn().await;
        }
        let has_changed = timeout(SPOOL_DELAY, node.core.builder.spool.changed()).await.is_ok();
        if has_changed && node.queue().is_open() {
            sleep(SPOOL_DELAY).await;
        }
    }
}

/// Runs until the engine has stopped.
pub(crate) async fn keep_passing_on(node: Node, mut asked: UnboundedReceiver<Revoked>) {
    while let Some(revoked) = asked.recv().await {
        while let Err(error) = pass_on(&node, revoked).await {
            if !node.queue().is_open() || asked.is_closed() {
                return;
            }
            tracing::warn!(%error, "a revocation could not be passed on yet");
            sleep(FORWARD_RETRY).await;
        }
    }
}

async fn pass_on(node: &Node, revoked: Revoked) -> Result<()> {
    let (plan, searched) = node.plan(revoked, None).await?;
    node.queue().command(Command::Tell { plan, searched, notified: Vec::new() }).await
}
