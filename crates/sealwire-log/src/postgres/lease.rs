//! Decides when a log may be taken from its writer. Safety rests not on this but on the fence: each
//! change names its writer, and the database refuses it once another has taken over.
//!
//! No clocks are compared. A writer counts up in `leases`, and another watches the count stand still.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::session::{RETRY_INTERVAL, RETRY_TIMEOUT, Session, parameters};
use crate::error::{LogError, Result};

const BEATS_PER_LEASE: u32 = 4;
/// How long a writer whose connection has closed gets to make another. A killed one never does.
const RECONNECT_TIME: Duration = Duration::from_millis(500);
/// After a longer gap between two looks, the first says nothing about the writer now.
const LOOK_GAP_MAX: Duration = Duration::from_secs(1);

/// A writer's connection holds the advisory lock of its number.
const LOOK: &str = "
    SELECT beat, writer IS NULL, milliseconds, pg_try_advisory_xact_lock(coalesce(writer, 0)),
        pg_backend_pid()
    FROM sealwire.leases JOIN sealwire.logs USING (log) WHERE identity = $1";
/// A client that was paused within a statement may hold row locks.
const EVICT: &str = "
    SELECT pg_terminate_backend(pid) FROM sealwire.leases, pg_stat_activity
    WHERE log = $1 AND beat = $2 AND writer IS NOT NULL AND application_name = client
        AND usename = current_user AND xact_start IS NOT NULL AND pid <> pg_backend_pid()";
const TAKE: &str = "
    WITH lease AS (
        UPDATE sealwire.leases SET writer = $2, beat = beat + 1, client = $4, milliseconds = $5
        WHERE log = $1 AND (beat = $3 OR writer = $2) RETURNING 1)
    UPDATE sealwire.logs SET fence = $2 FROM lease WHERE log = $1 RETURNING 1";
const BEAT: &str =
    "UPDATE sealwire.leases SET beat = beat + 1 WHERE log = $1 AND writer = $2 RETURNING 1";
const RELEASE: &str = "UPDATE sealwire.leases SET writer = NULL WHERE log = $1 AND writer = $2";

/// One writer's right to change one log.
#[derive(Clone, Copy)]
pub(super) struct Fence {
    pub log: i32,
    /// Drawn at random each time that the log is opened.
    pub writer: i64,
}

/// What a look at a lease showed.
pub(super) enum LeaseState {
    /// It may be taken, while its count is this.
    Free(i64),
    Renewed,
    Undecided,
}

/// Watches another's lease.
#[derive(Default)]
pub(super) struct Watch(Mutex<Option<Seen>>);

#[derive(Clone, Copy)]
struct Seen {
    beat: i64,
    /// Time in which this side had no connection does not count, as the writer may have had none.
    connection: i32,
    since: Instant,
    absent_since: Option<Instant>,
    last: Instant,
}

impl Watch {
    pub fn look(&self, session: &Arc<Session>, identity: &str) -> Result<LeaseState> {
        let Some(row) = session.query(LOOK, parameters![identity.to_owned()])?.pop() else {
            return Ok(LeaseState::Free(0));
        };
        let beat = row.get(0);
        let is_released = row.get(1);
        let lease = Duration::from_millis(row.get::<_, i32>(2) as u64);
        let is_absent: bool = row.get(3);
        let connection = row.get(4);
        let now = Instant::now();
        let mut slot = self.0.lock();
        let before = slot.filter(|it| it.connection == connection && now - it.last < LOOK_GAP_MAX);
        let same = before.filter(|before| before.beat == beat);
        let since = same.map_or(now, |same| same.since);
        let absent_since = is_absent.then(|| same.and_then(|it| it.absent_since).unwrap_or(now));
        *slot = Some(Seen { beat, connection, since, absent_since, last: now });
        let is_gone = absent_since.is_some_and(|since| now - since >= RECONNECT_TIME);
        Ok(if is_released || is_gone || now - since >= lease {
            LeaseState::Free(beat)
        } else if before.is_some() && same.is_none() && !is_absent {
            LeaseState::Renewed
        } else {
            LeaseState::Undecided
        })
    }

    /// Looks until the lease is renewed or runs out.
    pub fn await_free(&self, session: &Arc<Session>, identity: &str) -> Result<i64> {
        loop {
            match self.look(session, identity)? {
                LeaseState::Free(beat) => return Ok(beat),
                LeaseState::Renewed => return Err(LogError::ActiveElsewhere),
                LeaseState::Undecided => std::thread::sleep(RETRY_INTERVAL),
            }
        }
    }
}

/// Why a lease cannot be renewed: for good once it is taken, or for as long as an outage lasts.
type RenewalFailure = Arc<Mutex<Option<LogError>>>;

/// Dropping it closes the writer's connection, as a crash would.
pub(super) struct Lease {
    pub fence: Fence,
    /// For all that must be durable.
    pub writes: Arc<Session>,
    pub failure: RenewalFailure,
    heartbeat: JoinHandle<()>,
}

impl Lease {
    /// Takes a lease that was seen to be free at `beat`, and keeps it alive through `side`.
    pub fn take(side: &Arc<Session>, log: i32, beat: i64) -> Result<Self> {
        let driver = &side.driver;
        let writer = rand::random_range(1..i64::MAX);
        let present = format!("SELECT pg_advisory_lock_shared({writer})");
        let writes = Session::new(driver.clone(), &present);
        writes.query(EVICT, parameters![log, beat])?;
        let milliseconds = driver.database.lease.as_millis() as i32;
        let taking = parameters![log, writer, beat, driver.name.clone(), milliseconds];
        if writes.query(TAKE, taking)?.is_empty() {
            return Err(LogError::ActiveElsewhere);
        }
        let fence = Fence { log, writer };
        let failure = RenewalFailure::default();
        let heartbeat = driver.spawn(renew(fence, writes.clone(), side.clone(), failure.clone()));
        Ok(Self { fence, writes, failure, heartbeat })
    }

    pub fn release(self) -> Result<()> {
        self.writes.query(RELEASE, parameters![self.fence.log, self.fence.writer]).map(drop)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.heartbeat.abort();
    }
}

async fn renew(fence: Fence, writes: Arc<Session>, side: Arc<Session>, failure: RenewalFailure) {
    let interval = side.database().lease / BEATS_PER_LEASE;
    let mut failing_since = None;
    loop {
        let beat = async {
            let connection = writes.connection().await?;
            let rows = side.try_query(BEAT, parameters![fence.log, fence.writer]).await?;
            Ok::<_, LogError>((!rows.is_empty()).then_some(connection))
        };
        match beat.await {
            Ok(Some(connection)) => {
                failing_since = None;
                *failure.lock() = None;
                drop(timeout(interval, connection.ended()).await);
            }
            Ok(None) => {
                *failure.lock() = Some(LogError::ActiveElsewhere);
                return;
            }
            Err(error) => {
                // An idle node would otherwise go on saying that it is ready, perhaps beside its successor.
                if failing_since.get_or_insert_with(Instant::now).elapsed() >= RETRY_TIMEOUT {
                    *failure.lock() = Some(error);
                }
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}
