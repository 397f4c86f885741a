//! One identity's log, among any number in a database.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use sealwire_proto::Identity;
use tokio_postgres::Row;

use super::journal::PostgresJournal;
use super::lease::{Fence, Lease, Sight, Watch};
use super::pages::{DELETED_ROWS, PostgresPages};
use super::session::{Driver, Session, parameters};
use super::{Database, Schema};
use crate::error::{LogError, Result};
use crate::index::PageStore;
use crate::journal::Journal;
use crate::moving::Mark;
use crate::storage::{Backend, Storage};
use crate::tuning::Tuning;

/// There are no foreign keys, which would cost a lookup for each row. The two small tables are
/// updated all the time, and keep room for that in their pages.
const SCHEMA: Schema = Schema {
    name: "sealwire",
    steps: &[
        "
        CREATE TABLE sealwire.logs (
            log integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            identity text NOT NULL UNIQUE,
            fence bigint,
            size bigint NOT NULL DEFAULT 0,
            head bytea NOT NULL DEFAULT '',
            is_backup boolean NOT NULL DEFAULT false,
            move text,
            parts bigint[] NOT NULL DEFAULT '{}',
            part_bytes bigint NOT NULL DEFAULT 0
        ) WITH (fillfactor = 10);
        CREATE TABLE sealwire.leases (
            log integer PRIMARY KEY,
            writer bigint,
            client text,
            beat bigint NOT NULL DEFAULT 0,
            milliseconds integer NOT NULL DEFAULT 0
        ) WITH (fillfactor = 10);
        CREATE TABLE sealwire.pieces (
            entry bigint, log integer, piece integer, bytes bytea NOT NULL,
            PRIMARY KEY (log, entry, piece));
        CREATE TABLE sealwire.pages (
            object bigint, number bigint, log integer, page bytea NOT NULL,
            PRIMARY KEY (log, object, number));
        ALTER TABLE sealwire.pieces ALTER bytes SET STORAGE PLAIN, ALTER bytes SET STATISTICS 0;
        ALTER TABLE sealwire.pages ALTER page SET STORAGE PLAIN, ALTER page SET STATISTICS 0;",
        Schema::NEW_ENTRIES,
    ],
};

const FIND: &str = "SELECT log, move FROM sealwire.logs WHERE identity = $1";
const CREATE: &str = "
    WITH new AS (INSERT INTO sealwire.logs (identity) VALUES ($1) ON CONFLICT DO NOTHING RETURNING log)
    INSERT INTO sealwire.leases (log) SELECT log FROM new";
/// It sets the session's own setting aside for this one commit.
const MARK: &str = "
    UPDATE sealwire.logs SET move = $3 WHERE log = $1 AND fence = $2
    RETURNING set_config('synchronous_commit', 'on', true)";
const CLEAR: &str = "
    WITH fence AS (
        UPDATE sealwire.logs SET size = 0, head = '', is_backup = false, parts = '{}', part_bytes = 0
        WHERE log = $1 AND fence = $2 RETURNING 1
    ), gone AS (
        DELETE FROM sealwire.pieces USING fence WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM sealwire.pieces WHERE log = $1 ORDER BY entry, piece LIMIT $3))
        RETURNING 1)
    SELECT EXISTS (SELECT FROM gone) FROM fence";

/// Where a log is, and the connection for reads, the index and the lease's renewal.
pub(super) struct Place {
    pub side: Arc<Session>,
    identity: String,
    pub part_bytes: u64,
    has_schema: AtomicBool,
}

impl Place {
    /// What `sql` says of this identity, unless it has no log or the database no schema.
    pub fn find(&self, sql: &'static str) -> Result<Option<Row>> {
        if !self.has_schema.load(Ordering::Relaxed) && !self.look_for_schema()? {
            return Ok(None);
        }
        Ok(self.side.query(sql, parameters![self.identity.clone()])?.pop())
    }

    fn look_for_schema(&self) -> Result<bool> {
        let version = self.side.run(0, |driver, link| async move {
            SCHEMA.version(&driver.database, &link.client).await
        })?;
        self.has_schema.store(version > 0, Ordering::Relaxed);
        Ok(version > 0)
    }

    /// The log's number.
    fn create(&self) -> Result<i32> {
        self.side.run(0, |driver, link| async move {
            SCHEMA.install(&driver.database, &link.client).await
        })?;
        loop {
            match self.find(FIND)? {
                Some(row) => return Ok(row.get(0)),
                None => self.side.query(CREATE, parameters![self.identity.clone()])?,
            };
        }
    }
}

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
        // Nothing that it writes is needed after a crash, and a slow disk must not cost the lease.
        let side = Session::new(Driver::new(database.clone())?, "SET synchronous_commit = off");
        let (identity, has_schema) = (identity.to_string(), AtomicBool::new(false));
        let place = Arc::new(Place { side, identity, part_bytes, has_schema });
        Ok(Self { place, watch: Watch::default(), fence: Mutex::default() })
    }

    fn fence(&self) -> Result<Fence> {
        self.fence.lock().ok_or(LogError::Closed)
    }
}

impl Backend for Postgres {
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        let (Place { side, identity, .. }, log) = (&*self.place, self.place.create()?);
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
        Ok(!matches!(self.watch.look(&self.place.side, &self.place.identity)?, Sight::Free(_)))
    }

    fn mark(&self) -> Result<Option<Mark>> {
        let text = self.place.find(FIND)?.and_then(|row| row.get::<_, Option<String>>(1));
        Ok(text.as_deref().map(Mark::parse))
    }

    fn set_mark(&self, mark: Option<Mark>) -> Result<()> {
        let (Fence { log, writer }, text) = (self.fence()?, mark.map(|mark| mark.to_string()));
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
