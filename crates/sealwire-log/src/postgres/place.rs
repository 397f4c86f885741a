//! The tables that hold logs, and finding one identity's log in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sealwire_proto::Identity;
use tokio_postgres::Row;

use super::Schema;
use super::session::Session;
use super::statement::parameters;
use crate::error::Result;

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

pub(super) const FIND: &str = "SELECT log, move FROM sealwire.logs WHERE identity = $1";
const CREATE: &str = "
    WITH new AS (INSERT INTO sealwire.logs (identity) VALUES ($1) ON CONFLICT DO NOTHING RETURNING log)
    INSERT INTO sealwire.leases (log) SELECT log FROM new";

/// Where a log is, and the connection for reads, the index and the lease's renewal.
pub(super) struct Place {
    pub side: Arc<Session>,
    pub identity: String,
    pub part_bytes: u64,
    has_schema: AtomicBool,
}

impl Place {
    pub fn new(side: Arc<Session>, identity: Identity, part_bytes: u64) -> Self {
        Self {
            side,
            identity: identity.to_string(),
            part_bytes,
            has_schema: AtomicBool::new(false),
        }
    }

    /// What `sql` says of this identity, unless it has no log or the database no schema.
    pub fn find(&self, sql: &'static str) -> Result<Option<Row>> {
        if !self.has_schema.load(Ordering::Relaxed) && !self.look_for_schema()? {
            return Ok(None);
        }
        Ok(self.side.query(sql, parameters![self.identity.clone()])?.pop())
    }

    fn look_for_schema(&self) -> Result<bool> {
        let version = self.side.run(0, |driver, client| async move {
            SCHEMA.version(&driver.database, &client.connection).await
        })?;
        self.has_schema.store(version > 0, Ordering::Relaxed);
        Ok(version > 0)
    }

    /// The log's number.
    pub fn create(&self) -> Result<i32> {
        self.side.run(0, |driver, client| async move {
            SCHEMA.install(&driver.database, &client.connection).await
        })?;
        loop {
            match self.find(FIND)? {
                Some(row) => return Ok(row.get(0)),
                None => self.side.query(CREATE, parameters![self.identity.clone()])?,
            };
        }
    }
}
