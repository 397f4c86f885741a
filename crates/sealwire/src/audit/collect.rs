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
/// What one node may send in a day by default: about ten million envelopes of 1 KB.
const DAILY_BYTES: u64 = 10 << 30;
/// How much of an answer is taken before it is counted, so that a kill cannot leave more uncounted.
const UNCOUNTED_BYTES_MAX: u64 = 16 << 20;
/// What a reply takes of the collector's own log, however empty it is.
const REPLY_OVERHEAD_BYTES: u64 = 1024;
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
    daily_bytes: u64,
    intakes: Arc<Semaphore>,
}

/// The bytes of one answer.
struct Meter {
    /// Of the node's share for today, when that was last counted.
    left: u64,
    uncounted: u64,
}

impl Collector {
    /// Asks in `node`'s name. With no grant, each peer must trust `node` itself for `sealwire.audit.*`.
    pub fn new(node: &Node, collection: Collection) -> Self {
        let node = node.borrowed();
        let intakes = Arc::new(Semaphore::new(INTAKES_AT_ONCE));
        Self {
            node,
            collection,
            grant: None,
            with_payloads: false,
            interval: seconds(1),
            daily_bytes: DAILY_BYTES,
            intakes,
        }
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

    /// The most that it takes from one node in a day of UTC, with the answers that it has to drop:
    /// 10 GiB by default. The rest waits for the next day.
    pub fn max_per_day(self, bytes: u64) -> Self {
        Self { daily_bytes: bytes, ..self }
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
            let Some(export) = self.fetch(peer, intake, aim, std::mem::take(&mut waits)).await?
            else {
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
    async fn fetch(
        &self,
        peer: &Peer,
        intake: &Intake,
        aim: Aim,
        waits: bool,
    ) -> Result<Option<File>> {
        let left = self.charge(intake, 0).await?;
        self.node.connect(peer, REACH_TIMEOUT).await?;
        let task = audit_task(&self.node, self.grant.as_ref())?;
        let args =
            json!({ "from": aim.entries, "wait": waits, "log": aim.id, "limit": STRETCH_ENTRIES });
        let request = task.stream(peer, EXPORT[usize::from(self.with_payloads)], &args);
        let mut replies = request.timeout(if waits { FOLLOW_TERM } else { hours(24) }).await?;
        let mut meter = Meter { left, uncounted: 0 };
        let spooled = self.spool(peer, intake, &mut replies, &mut meter).await;
        let uncounted = meter.uncounted;
        let counted = self.in_turn(intake, move |intake| intake.charge(uncounted)).await;
        match spooled.and_then(|export| counted.map(|_| export)) {
            Ok(export) => Ok(Some(export)),
            Err(Error::Cancelled | Error::Interrupted | Error::Unknown { .. }) if waits => Ok(None),
            Err(error) => {
                let call = replies.handle().clone();
                tokio::spawn(async move { drop(call.cancel().await) });
                Err(error)
            }
        }
    }

    /// Counts `bytes`, and gives how many more the node may send today. It fails if that is none.
    async fn charge(&self, intake: &Intake, bytes: u64) -> Result<u64> {
        let today = self.in_turn(intake, move |intake| intake.charge(bytes)).await?;
        let left = self.daily_bytes.saturating_sub(today);
        if left == 0 {
            return Err(Error::Invalid(format!(
                "it has sent its {} for today, so the rest waits until midnight UTC; to take more, \
                 raise the collector's limit for a day",
                bytesize::ByteSize(self.daily_bytes)
            )));
        }
        Ok(left)
    }

    async fn spool(
        &self,
        peer: &Peer,
        intake: &Intake,
        replies: &mut Replies<Payload>,
        meter: &mut Meter,
    ) -> Result<File> {
        let failed = || Error::io("keep an export in the temporary directory");
        let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(failed())?);
        let mut heard = Instant::now();
        loop {
            match timeout(PRESENCE_INTERVAL, replies.next()).await {
                Ok(Some(chunk)) => {
                    // A failure is stored in the collector's own log as any reply is.
                    let bytes = match &chunk {
                        Ok(chunk) => chunk.data().len(),
                        Err(Error::Failed(failure)) => failure.payload().data().len(),
                        Err(_) => 0,
                    };
                    meter.uncounted += REPLY_OVERHEAD_BYTES + bytes as u64;
                    let chunk = chunk?;
                    if meter.uncounted > meter.left.min(UNCOUNTED_BYTES_MAX) {
                        meter.left =
                            self.charge(intake, std::mem::take(&mut meter.uncounted)).await?;
                    }
                    file.write_all(chunk.data()).await.map_err(failed())?;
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
