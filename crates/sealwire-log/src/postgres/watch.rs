//! Decides when a log may be taken from its writer. Safety rests not on this but on the fence: each
//! change names its writer, and the database refuses it once another has taken over.
//!
//! No clocks are compared. A writer counts up in `leases`, and any number of others watch the count
//! stand still. Watching writes nothing.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::client::Client;
use super::lease::DETACHED;
use super::session::{RETRY_INTERVAL, Session};
use super::statement::parameters;
use crate::error::{LogError, Result};

/// How long a writer whose connection has closed gets to make another. A killed one never does.
const RECONNECT_TIME: Duration = Duration::from_millis(500);
/// After a longer gap between two looks, the first says nothing about the writer now.
const LOOK_GAP_MAX: Duration = Duration::from_secs(1);

/// A writer's direct connection holds the advisory lock of its number. Of any other writer, only the
/// count tells.
const LOOK: &str = "
    SELECT beat, writer IS NULL, milliseconds,
        CASE WHEN writer IS NULL OR split_part(client, ' ', 1) = $2 THEN false
            ELSE pg_try_advisory_xact_lock(writer) END
    FROM sealwire.leases JOIN sealwire.logs USING (log) WHERE identity = $1";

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

struct Seen {
    beat: i64,
    /// Time in which this side had no connection does not count, as the writer may have had none.
    client: Weak<Client>,
    since: Instant,
    absent_since: Option<Instant>,
    last: Instant,
}

impl Watch {
    pub fn look(&self, session: &Arc<Session>, identity: &str) -> Result<LeaseState> {
        let Some(row) = session.query(LOOK, parameters![identity.to_owned(), DETACHED])?.pop()
        else {
            return Ok(LeaseState::Free(0));
        };
        let beat = row.get(0);
        let is_released = row.get(1);
        let lease = Duration::from_millis(row.get::<_, i32>(2) as u64);
        let is_absent: bool = row.get(3);
        let client = session.open_client().as_ref().map(Arc::downgrade).unwrap_or_default();
        let now = Instant::now();
        let mut slot = self.0.lock();
        let before =
            slot.take().filter(|it| it.client.ptr_eq(&client) && now - it.last < LOOK_GAP_MAX);
        let same = before.as_ref().filter(|before| before.beat == beat);
        let since = same.map_or(now, |same| same.since);
        let absent_since = is_absent.then(|| same.and_then(|it| it.absent_since).unwrap_or(now));
        *slot = Some(Seen { beat, client, since, absent_since, last: now });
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
                LeaseState::Free(beat) => {
                    // Or the next look would take this side's own taking for a renewal.
                    *self.0.lock() = None;
                    return Ok(beat);
                }
                LeaseState::Renewed => return Err(LogError::ActiveElsewhere),
                LeaseState::Undecided => std::thread::sleep(RETRY_INTERVAL),
            }
        }
    }
}
