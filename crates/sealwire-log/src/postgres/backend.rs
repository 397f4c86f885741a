//! One identity's log, among any number in a database.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_proto::Identity;

use super::Database;
use super::journal::PostgresJournal;
use super::lease::{Fence, Lease};
use super::pages::{DELETED_ROWS, PostgresPages};
use super::place::{FIND, Place};
use super::session::{Driver, Session};
use super::statement::{durable, parameters, unsynced};
use super::watch::{LeaseState, Watch};
use crate::backend::{Backend, Mark};
use crate::error::{LogError, Result};
use crate::index::PageStore;
use crate::journal::Journal;
use crate::storage::Storage;
use crate::tuning::Tuning;

const MARK: &str = concat!(
    "UPDATE sealwire.logs SET move = $3 WHERE log = $1 AND fence = $2 RETURNING ",
    durable!()
);
const ANNOUNCE: &str = concat!(
    "UPDATE sealwire.leases SET client = split_part(client, ' ', 1) || ' ' || $3
    WHERE log = $1 AND writer = $2 RETURNING ",
    unsynced!()
);
const ANNOUNCED: &str = "
    SELECT split_part(client, ' ', 2) FROM sealwire.leases JOIN sealwire.logs USING (log)
    WHERE identity = $1 AND writer IS NOT NULL";
/// Whole entries only, so that an interruption leaves the last one as it was.
const CLEAR: &str = concat!(
    "WITH fence AS (
        UPDATE sealwire.logs SET size = 0, head = '', is_backup = false, parts = '{}', part_bytes = 0
        WHERE log = $1 AND fence = $2 RETURNING 1
    ), gone AS (
        DELETE FROM sealwire.pieces USING fence WHERE log = $1 AND entry <= (
            SELECT max(entry) FROM (
                SELECT entry FROM sealwire.pieces WHERE log = $1 ORDER BY entry, piece LIMIT $3) AS oldest)
        RETURNING 1)
    SELECT EXISTS (SELECT FROM gone), ",
    unsynced!(),
    " FROM fence"
);

pub(super) struct Postgres {
    place: Arc<Place>,
    watch: Watch,
    /// That of the journal that was last opened for writing.
    fence: Mutex<Option<Fence>>,
}

impl Storage {
    /// The log of `identity` in `database`, with its index. It connects when it is first used.
    pub fn postgres(database: &Database, identity: Identity) -> Result<Self, LogError> {
        Postgres::new(database, identity, Tuning::DISK.file_bytes).map(Self::custom)
    }
}

impl Postgres {
    pub fn new(database: &Database, identity: Identity, part_bytes: u64) -> Result<Self> {
        let side = Session::new(Driver::new(database.clone())?, None);
        let place = Arc::new(Place::new(side, identity, part_bytes));
        Ok(Self { place, watch: Watch::default(), fence: Mutex::default() })
    }

    fn fence(&self) -> Result<Fence> {
        self.fence.lock().ok_or(LogError::Closed)
    }
}

impl Backend for Postgres {
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        let Place { side, identity, .. } = &*self.place;
        let log = self.place.create()?;
        let lease = Lease::take(side, log, self.watch.await_free(side, identity)?)?;
        *self.fence.lock() = Some(lease.fence);
        Ok(Arc::new(PostgresJournal::new(self.place.clone(), Some(lease))?))
    }

    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(PostgresJournal::new(self.place.clone(), None)?))
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>> {
        let pages = PostgresPages::new(self.place.side.clone(), self.fence()?);
        if empty {
            pages.remove_all()?;
        }
        Ok(Arc::new(pages))
    }

    fn is_active_elsewhere(&self) -> Result<bool> {
        Ok(!matches!(self.watch.look(&self.place.side, &self.place.identity)?, LeaseState::Free(_)))
    }

    fn announce(&self, mut address: SocketAddr) -> Result<()> {
        let Fence { log, writer } = self.fence()?;
        let side = &self.place.side;
        if address.ip().is_unspecified() {
            address.set_ip(side.database().own_address()?);
        }
        let rows = side.query(ANNOUNCE, parameters![log, writer, address.to_string()])?;
        if rows.is_empty() { Err(LogError::ActiveElsewhere) } else { Ok(()) }
    }

    fn announced(&self) -> Result<Option<SocketAddr>> {
        let row = self.place.find(ANNOUNCED)?;
        Ok(row.and_then(|row| row.get::<_, Option<String>>(0)?.parse().ok()))
    }

    fn mark(&self) -> Result<Option<Mark>> {
        let text = self.place.find(FIND)?.and_then(|row| row.get::<_, Option<String>>(1));
        Ok(text.as_deref().map(Mark::parse))
    }

    fn set_mark(&self, mark: Option<Mark>) -> Result<()> {
        let Fence { log, writer } = self.fence()?;
        let text = mark.map(|mark| mark.to_string());
        let rows = self.place.side.query(MARK, parameters![log, writer, text])?;
        if rows.is_empty() { Err(LogError::ActiveElsewhere) } else { Ok(()) }
    }

    fn clear(&self) -> Result<()> {
        let Fence { log, writer } = self.fence()?;
        self.open_pages(true)?;
        loop {
            let rows = self.place.side.query(CLEAR, parameters![log, writer, DELETED_ROWS])?;
            if !rows.first().ok_or(LogError::ActiveElsewhere)?.get::<_, bool>(0) {
                return Ok(());
            }
        }
    }
}
