//! The index's pages as rows, so that a node on an empty disk starts from the last snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_proto::cache::Cache;

use super::lease::Fence;
use super::session::Session;
use super::statement::{parameters, unsynced};
use crate::error::{LogError, Result};
use crate::index::{PageId, PageStore};

/// Pages are written this many at a time.
const PENDING_PAGES: usize = 128;
/// Rows that one statement deletes, so that none holds up the lease's renewal.
pub(super) const DELETED_ROWS: i64 = 2048;
/// A start and a merge read whole objects, so the second of each so many pages brings the rest.
const AHEAD_PAGES: u32 = 32;
const AHEAD_BYTES: usize = 4 << 20;

const GET: &str = "
    SELECT number, page FROM sealwire.pages WHERE log = $1 AND object = $2 AND number BETWEEN $3 AND $4";
const FIRST_FROM: &str = "
    SELECT object, number FROM sealwire.pages WHERE log = $1 AND (object, number) >= ($2, $3)
    ORDER BY object, number LIMIT 1";
const PUT: &str = concat!(
    "INSERT INTO sealwire.pages (log, object, number, page)
    SELECT log, new.* FROM sealwire.logs, unnest($3::bigint[], $4::bigint[], $5::bytea[]) AS new
    WHERE log = $1 AND fence = $2
    ON CONFLICT (log, object, number) DO UPDATE SET page = excluded.page RETURNING ",
    unsynced!()
);
/// No row if it is fenced, and otherwise whether any page was removed.
const REMOVE: &str = concat!(
    "WITH fence AS (SELECT FROM sealwire.logs WHERE log = $1 AND fence = $2), gone AS (
        DELETE FROM sealwire.pages USING fence WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM sealwire.pages WHERE log = $1
                AND object BETWEEN $3 AND $5 AND number BETWEEN $4 AND $6
            ORDER BY object, number LIMIT $7))
        RETURNING 1)
    SELECT EXISTS (SELECT FROM gone), ",
    unsynced!(),
    " FROM fence"
);

pub(super) struct PostgresPages {
    session: Arc<Session>,
    fence: Fence,
    pending: Mutex<BTreeMap<PageId, Vec<u8>>>,
    ahead: Mutex<Cache<PageId, Vec<u8>>>,
}

/// Keeps the order of ids in a signed column.
fn signed(object: u64) -> i64 {
    object.cast_signed() ^ i64::MIN
}

impl PostgresPages {
    pub fn new(session: Arc<Session>, fence: Fence) -> Self {
        Self { session, fence, pending: Mutex::default(), ahead: Cache::new(AHEAD_BYTES).into() }
    }

    /// The root page goes first, so an interruption leaves no index rather than a damaged one.
    pub fn remove_all(&self) -> Result<()> {
        let last = PageId { object: u64::MAX, number: u32::MAX };
        while self.remove_between(PageId { object: 0, number: 0 }, last)? {}
        Ok(())
    }

    fn remove_between(&self, first: PageId, last: PageId) -> Result<bool> {
        self.sync()?;
        self.ahead.lock().clear();
        let Fence { log, writer } = self.fence;
        let [(a, b), (c, d)] = [first, last].map(|id| (signed(id.object), i64::from(id.number)));
        let row = self.session.query(REMOVE, parameters![log, writer, a, b, c, d, DELETED_ROWS])?;
        Ok(row.first().ok_or(LogError::ActiveElsewhere)?.get(0))
    }
}

impl PageStore for PostgresPages {
    fn get(&self, id: PageId) -> Result<Option<Vec<u8>>> {
        if let Some(page) = self.pending.lock().get(&id) {
            return Ok(Some(page.clone()));
        }
        if let Some(page) = self.ahead.lock().get(&id) {
            return Ok(Some(page));
        }
        let more = if id.number % AHEAD_PAGES == 1 { AHEAD_PAGES - 1 } else { 0 };
        let (first, mut found) = (i64::from(id.number), None);
        let wanted = parameters![self.fence.log, signed(id.object), first, first + i64::from(more)];
        for row in self.session.query(GET, wanted)? {
            let (number, page): (i64, Vec<u8>) = (row.get(0), row.get(1));
            let (other, weight) = (PageId { number: number as u32, ..id }, page.len());
            if other == id {
                found = Some(page);
            } else {
                self.ahead.lock().insert(other, page, weight);
            }
        }
        Ok(found)
    }

    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()> {
        let mut pending = self.pending.lock();
        pending.insert(id, page);
        let is_full = pending.len() >= PENDING_PAGES;
        drop(pending);
        if is_full { self.sync() } else { Ok(()) }
    }

    fn remove(&self, id: PageId) -> Result<()> {
        self.remove_between(id, id).map(drop)
    }

    fn remove_some(&self, object: u64) -> Result<bool> {
        self.remove_between(PageId { object, number: 0 }, PageId { object, number: u32::MAX })
    }

    fn first_from(&self, id: PageId) -> Result<Option<PageId>> {
        // Only garbage is looked for in this way, and what is missed is found at the next start.
        self.sync().or_else(|error| if error.is_out_of_room() { Ok(()) } else { Err(error) })?;
        let from = parameters![self.fence.log, signed(id.object), i64::from(id.number)];
        Ok(self.session.query(FIRST_FROM, from)?.pop().map(|row| PageId {
            object: (row.get::<_, i64>(0) ^ i64::MIN).cast_unsigned(),
            number: row.get::<_, i64>(1) as u32,
        }))
    }

    /// It does not wait for the server's disk. A crash there loses only the latest statements, which
    /// leaves an earlier index whole.
    fn sync(&self) -> Result<()> {
        // They stay pending meanwhile, for readers to find. Only one thread writes.
        let pending = self.pending.lock().clone();
        if pending.is_empty() {
            return Ok(());
        }
        let (objects, numbers): (Vec<_>, Vec<_>) =
            pending.keys().map(|id| (signed(id.object), i64::from(id.number))).unzip();
        let (Fence { log, writer }, pages) = (self.fence, Vec::from_iter(pending.into_values()));
        if self.session.query(PUT, parameters![log, writer, objects, numbers, pages])?.is_empty() {
            return Err(LogError::ActiveElsewhere);
        }
        // What was read ahead may be what these replace.
        let (mut pending, mut ahead) = (self.pending.lock(), self.ahead.lock());
        if pending.keys().any(|id| ahead.get(id).is_some()) {
            ahead.clear();
        }
        pending.clear();
        Ok(())
    }
}
