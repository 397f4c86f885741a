//! A writer's hold on a log: taking it, renewing it, and knowing when it may be lost.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::client::{Client, DRIVER_LOCKS};
use super::session::{Loss, RETRY_INTERVAL, RETRY_TIMEOUT, Session};
use super::statement::{Statement, durable, parameters, unsynced};
use crate::error::{LogError, Result};

const BEATS_PER_LEASE: u32 = 4;

/// The column `client` says whether the writer has a connection whose end would show its death. In a
/// pool, a space and the writer's address follow.
const ATTACHED: &str = "attached";
pub(super) const DETACHED: &str = "detached";

/// A client that was paused within a transaction may hold row locks.
const EVICT: &str = "
    SELECT pg_terminate_backend(pid) FROM sealwire.leases, pg_locks JOIN pg_stat_activity USING (pid)
    WHERE log = $1 AND beat = $2 AND locktype = 'advisory' AND objsubid = 2
        AND classid::bigint = $3 AND objid::bigint = writer >> 32
        AND usename = current_user AND xact_start IS NOT NULL AND pid <> pg_backend_pid()";
const TAKE: &str = concat!(
    "WITH lease AS (
        UPDATE sealwire.leases SET writer = $2, beat = beat + 1, client = $4, milliseconds = $5
        WHERE log = $1 AND (beat = $3 OR writer = $2) RETURNING 1)
    UPDATE sealwire.logs SET fence = $2 FROM lease WHERE log = $1 RETURNING ",
    durable!()
);
/// A slow disk must not cost the lease.
const BEAT: &str = concat!(
    "UPDATE sealwire.leases SET beat = beat + 1, client = $3 || coalesce(substring(client FROM ' .*'), '')
    WHERE log = $1 AND writer = $2 RETURNING ",
    unsynced!()
);
const RELEASE: &str = concat!(
    "UPDATE sealwire.leases SET writer = NULL WHERE log = $1 AND writer = $2 RETURNING ",
    durable!()
);

/// One writer's right to change one log.
#[derive(Clone, Copy)]
pub(super) struct Fence {
    pub log: i32,
    /// Its driver's id, and 32 bits that are drawn each time that the log is opened.
    pub writer: i64,
}

/// Dropping it closes the writer's connection, as a crash would.
pub(super) struct Lease {
    pub fence: Fence,
    /// For all that must be durable.
    pub writes: Arc<Session>,
    loss: Loss,
    heartbeat: JoinHandle<()>,
}

impl Lease {
    /// Takes a lease that was seen to be free at `beat`, and keeps it alive through `side`.
    pub fn take(side: &Arc<Session>, log: i32, beat: i64) -> Result<Self> {
        let driver = &side.driver;
        let writer = (i64::from(driver.id) << 32) | i64::from(rand::random::<u32>());
        let writes = Session::new(driver.clone(), Some(writer));
        // Tried again as a pair, since another of the old writer's transactions may hang next.
        let taken = writes.run(0, move |driver, client| async move {
            let database = &driver.database;
            let evict = Statement { sql: EVICT, parameters: parameters![log, beat, DRIVER_LOCKS] };
            client.query(&evict).await.map_err(|error| database.error(&error))?;
            let milliseconds = database.lease.as_millis() as i32;
            let parameters = parameters![log, writer, beat, attachment(&client), milliseconds];
            let take = Statement { sql: TAKE, parameters };
            client.query(&take).await.map_err(|error| database.error(&error))
        })?;
        if taken.is_empty() {
            return Err(LogError::ActiveElsewhere);
        }
        let fence = Fence { log, writer };
        let (lost, loss) = watch::channel(None);
        *driver.loss.lock() = Some(loss.clone());
        let heartbeat = Heartbeat { fence, writes: writes.clone(), side: side.clone() };
        let heartbeat = driver.spawn(async move {
            let cause = tokio::select! {
                cause = heartbeat.run() => cause,
                never = heartbeat.stay_attached() => match never {},
            };
            lost.send_replace(Some(cause));
        });
        Ok(Self { fence, writes, loss, heartbeat })
    }

    /// Fails for good once another writer has the log, or may have it.
    pub fn check(&self) -> Result<()> {
        self.loss.borrow().clone().map_or(Ok(()), Err)
    }

    /// Calls `wake` when `check` begins to fail.
    pub fn on_loss(&self, wake: Box<dyn FnOnce() + Send>) {
        let mut loss = self.loss.clone();
        self.writes.driver.spawn(async move {
            if loss.wait_for(Option::is_some).await.is_ok() {
                wake();
            }
        });
    }

    pub fn release(self) -> Result<()> {
        // Or a beat could find the lease gone, and take that for its loss.
        self.heartbeat.abort();
        match self.writes.query(RELEASE, parameters![self.fence.log, self.fence.writer]) {
            // It then runs out by itself.
            Err(error) if error.is_out_of_room() => Ok(()),
            released => released.map(drop),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.heartbeat.abort();
        self.writes.driver.loss.lock().take_if(|loss| loss.same_channel(&self.loss));
    }
}

fn attachment(client: &Client) -> &'static str {
    if client.connection.is_direct { ATTACHED } else { DETACHED }
}

struct Heartbeat {
    fence: Fence,
    writes: Arc<Session>,
    side: Arc<Session>,
}

impl Heartbeat {
    /// Renews the lease for as long as it can, and returns why it no longer can.
    async fn run(&self) -> LogError {
        let mut renewed = Instant::now();
        loop {
            sleep_until(renewed + self.interval()).await;
            match self.renew(renewed).await {
                Ok(time) => renewed = time,
                Err(cause) => return cause,
            }
        }
    }

    fn interval(&self) -> std::time::Duration {
        self.side.database().lease / BEATS_PER_LEASE
    }

    /// Tries until a standby could take over. Returns when the beat that counted was sent.
    async fn renew(&self, renewed: Instant) -> Result<Instant> {
        let database = self.side.database();
        // A process that was paused may ask once whether it has been replaced.
        let expiry = (renewed + database.lease).max(Instant::now() + self.interval());
        let mut cause = database.silence();
        loop {
            // Nobody can take the log from a server that is restarting.
            let shutdown =
                database.shutdown.lock().filter(|at| *at > renewed && cause.is_passing());
            let deadline = shutdown.map_or(expiry, |at| expiry.max(at + RETRY_TIMEOUT));
            let sent = Instant::now();
            if sent >= deadline {
                return Err(cause);
            }
            match timeout_at(deadline, self.beat()).await {
                Ok(Ok(true)) => return Ok(sent),
                Ok(Ok(false)) => return Err(LogError::ActiveElsewhere),
                // Only a beat that found its row needs room, so the lease was still this writer's.
                // Nobody can take it before there is room, and the next beat would tell.
                Ok(Err(LogError::Full { .. })) => return Ok(sent),
                Ok(Err(error)) => {
                    // A lost lease must not read as a lack of room, which ends by itself.
                    cause = match error {
                        LogError::NoDescriptors => {
                            database.failure("no file descriptor is left to reach it".into(), true)
                        }
                        error => error,
                    };
                    sleep(RETRY_INTERVAL).await;
                }
                Err(_) => {}
            }
        }
    }

    /// Whether the lease is still this writer's.
    async fn beat(&self) -> Result<bool> {
        let Fence { log, writer } = self.fence;
        let client = self.writes.open_client().map_or(DETACHED, |client| attachment(&client));
        let beat = Statement { sql: BEAT, parameters: parameters![log, writer, client] };
        // A long read or a dead connection must not cost the lease.
        let on_spare = async {
            sleep(self.interval()).await;
            Session::new(self.side.driver.clone(), None).try_query(&beat).await
        };
        let rows = tokio::select! {
            rows = self.side.try_query(&beat) => rows?,
            Ok(rows) = on_spare => rows,
        };
        Ok(!rows.is_empty())
    }

    /// Connects again at once, before a standby takes the closed connection for a death.
    async fn stay_attached(&self) -> Infallible {
        loop {
            match self.writes.client().await {
                Ok(client) => client.connection.ended().await,
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }
}
