//! Copies nodes' logs into PostgreSQL as they grow, and holds each new head to the last.

mod collection;
mod intake;
mod reading;
mod tables;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::grant::Grant;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::remote::{FOLLOW_TERM, REACH_TIMEOUT, SILENCE_MAX, audit_task};
use super::serving::EXPORT;
use crate::model::runtime::blocking;
use crate::{Error, Node, Payload, Peer, Replies, Result, ToPeer, hours, seconds};
pub use collection::Collection;
use intake::{Aim, Intake, Taken};

/// Stretches that are verified and written at once, each on a thread and a connection.
const INTAKES_AT_ONCE: usize = 4;
/// Entries that one request asks for, and so what an interruption can undo.
const STRETCH_ENTRIES: u64 = 1024;
/// How often a wait for a node's answer makes sure that the node is still there.
const PRESENCE_INTERVAL: Duration = seconds(2);
/// The first and the longest rest after a failure.
const RETRY_FIRST: Duration = Duration::from_millis(250);
const RETRY_LONGEST: Duration = seconds(30);

/// Follows nodes under an audit grant. All that it remembers is in its [`Collection`], so it may be
/// stopped at any moment, and several may fill one.
///
/// ```no_run
/// # async fn run(node: sealwire::Node) -> sealwire::Result<()> {
/// use sealwire::audit::{Collection, Collector};
///
/// let collection = Collection::create("postgres://audit@db.internal/audit").await?;
/// Collector::new(&node, collection).follow("tools").await
/// # }
/// ```
#[derive(Clone)]
pub struct Collector {
    node: Node,
    collection: Collection,
    grant: Option<Grant>,
    with_payloads: bool,
    interval: Duration,
    intakes: Arc<Semaphore>,
}

impl Collector {
    /// Asks in `node`'s name. With no grant, each peer must trust `node` itself for `sealwire.audit.*`.
    pub fn new(node: &Node, collection: Collection) -> Self {
        let node = node.borrowed();
        let intakes = Arc::new(Semaphore::new(INTAKES_AT_ONCE));
        Self { node, collection, grant: None, with_payloads: false, interval: seconds(1), intakes }
    }

    /// Asks under this grant, which must allow `sealwire.audit.*`.
    pub fn under(self, grant: &Grant) -> Self {
        Self { grant: Some(grant.clone()), ..self }
    }

    /// Takes payloads too, which needs `sealwire.payloads.*`.
    pub fn with_payloads(self) -> Self {
        Self { with_payloads: true, ..self }
    }

    /// The least time between two requests to a node that it has caught up with: a second by default.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Collects all that `peer` has logged so far. It fails at an alarm too.
    pub async fn catch_up(&self, peer: impl ToPeer) -> Result<()> {
        let peer = self.node.resolve(peer)?;
        self.step(&peer, &self.intake(&peer), false).await
    }

    /// Keeps collecting `peer`'s log until this node stops. A failure or an alarm is noted in the
    /// collection, and it tries again.
    pub async fn follow(&self, peer: impl ToPeer) -> Result<()> {
        let peer = self.node.resolve(peer)?;
        let mut waits = false;
        let mut rest = RETRY_FIRST;
        let intake = self.intake(&peer);
        while self.node.queue().is_open() {
            let next = Instant::now() + self.interval;
            match self.step(&peer, &intake, waits).await {
                Ok(()) => (waits, rest) = (true, RETRY_FIRST),
                Err(error) => {
                    if rest == RETRY_FIRST && self.node.queue().is_open() {
                        tracing::warn!(node = %intake.node, name = intake.name, %error, "cannot collect; trying again");
                    }
                    sleep(rest).await;
                    waits = false;
                    rest = (2 * rest).min(RETRY_LONGEST);
                }
            }
            sleep_until(next).await;
        }
        Ok(())
    }

    fn intake(&self, peer: &Peer) -> Intake {
        let names = self.node.aliases();
        let name = names.iter().find(|(_, it)| it.identity() == peer.identity());
        Intake {
            collection: self.collection.clone(),
            node: peer.identity(),
            name: name.map(|(name, _)| name.into()),
            with_payloads: self.with_payloads,
        }
    }

    /// Takes all that is there. If it `waits`, the node answers once it has news.
    async fn step(&self, peer: &Peer, intake: &Intake, waits: bool) -> Result<()> {
        let Err(error) = self.take(peer, intake, waits).await else { return Ok(()) };
        // If that fails too, the first cause says more.
        let noted = intake::NodeError::of(&error);
        drop(self.in_turn(intake, move |intake| intake.note(&noted)).await);
        Err(error)
    }

    async fn take(&self, peer: &Peer, intake: &Intake, mut waits: bool) -> Result<()> {
        let mut aim = self.in_turn(intake, Intake::latest).await?;
        loop {
            let Some(export) = self.fetch(peer, aim, std::mem::take(&mut waits)).await? else {
                continue;
            };
            match self.in_turn(intake, move |intake| intake.take(export, aim)).await? {
                Taken::Stored(next) if next.entries - aim.entries < STRETCH_ENTRIES => {
                    return Ok(());
                }
                Taken::Stored(next) | Taken::Elsewhere(next) => aim = next,
                Taken::Alarm(text) => return Err(Error::Invalid(text)),
            }
        }
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        intake: &Intake,
        work: impl FnOnce(&Intake) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.intakes.acquire().await;
        let intake = intake.clone();
        blocking(move || work(&intake)).await
    }

    /// An export of the next entries that `aim` lacks, or `None` if it waited for some in vain.
    async fn fetch(&self, peer: &Peer, aim: Aim, waits: bool) -> Result<Option<File>> {
        self.node.connect(peer, REACH_TIMEOUT).await?;
        let task = audit_task(&self.node, self.grant.as_ref())?;
        let args =
            json!({ "from": aim.entries, "wait": waits, "log": aim.id, "limit": STRETCH_ENTRIES });
        let request = task.stream(peer, EXPORT[usize::from(self.with_payloads)], &args);
        let mut replies = request.timeout(if waits { FOLLOW_TERM } else { hours(24) }).await?;
        match self.spool(peer, &mut replies).await {
            Ok(export) => Ok(Some(export)),
            Err(Error::Cancelled | Error::Interrupted | Error::Unknown { .. }) if waits => Ok(None),
            Err(error) => {
                let call = replies.handle().clone();
                tokio::spawn(async move { drop(call.cancel().await) });
                Err(error)
            }
        }
    }

    async fn spool(&self, peer: &Peer, replies: &mut Replies<Payload>) -> Result<File> {
        let failed = || Error::io("keep an export in the temporary directory");
        let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(failed())?);
        let mut heard = Instant::now();
        loop {
            match timeout(PRESENCE_INTERVAL, replies.next()).await {
                Ok(Some(chunk)) => {
                    file.write_all(chunk?.data()).await.map_err(failed())?;
                    heard = Instant::now();
                }
                Ok(None) => break,
                Err(_) if heard.elapsed() > SILENCE_MAX => {
                    return Err(Error::Invalid("the node stopped answering".into()));
                }
                Err(_) => self.node.connect(peer, REACH_TIMEOUT).await?,
            }
        }
        file.flush().await.map_err(failed())?;
        Ok(file.into_std().await)
    }
}
