//! The journal as rows. Each change is one fenced statement, and so one round trip and one commit.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use sealwire_proto::Head;
use sealwire_proto::cbor::{Reader, Wire};
use sealwire_proto::record::Part;
use tokio_postgres::Row;

use super::lease::{Fence, Lease};
use super::pieces::{self, stored_bytes};
use super::place::Place;
use super::session::{Parameters, parameters};
use crate::error::{LogError, Result};
use crate::journal::{Journal, Locator, Record, Scan, Stored};

/// The server takes no message of 1 GiB.
const STATEMENT_BYTES_MAX: usize = 1000 << 20;
/// An erasure is written in statements of about this size.
const REPLACEMENT_BYTES: usize = 8 << 20;
/// A scan asks for one entry, and then for ever more rows, up to this many.
const SCAN_PIECES_MAX: i64 = 512;
/// What one entry may weigh, for the time that reading it is given.
const ENTRY_BYTES: usize = 64 << 20;

const STATE: &str =
    "SELECT log, size, head, is_backup, parts, part_bytes FROM sealwire.logs WHERE identity = $1";
const APPEND: &str = "
    WITH fence AS (
        UPDATE sealwire.logs SET size = $9, part_bytes = $10,
            parts = CASE WHEN $11 THEN parts || size ELSE parts END
        WHERE log = $1 AND fence = $2 AND size = $3 RETURNING 1
    ), added AS (
        INSERT INTO sealwire.pieces (entry, log, piece, bytes)
        SELECT entry, $1, piece, substring($4::bytea FROM start FOR length) FROM fence,
            unnest($5::bigint[], $6::integer[], $7::integer[], $8::integer[])
                AS new (entry, piece, start, length))
    SELECT FROM fence";
/// A write, so that its commit also waits for the replicas to have an earlier one.
const CONFIRM: &str =
    "UPDATE sealwire.logs SET size = size WHERE log = $1 AND fence = $2 RETURNING size";
const REPLACE: &str = "
    WITH fence AS (
        UPDATE sealwire.logs SET size = size WHERE log = $1 AND fence = $2 AND size = $3 RETURNING 1
    ), replaced AS (
        INSERT INTO sealwire.pieces AS old (entry, log, piece, bytes)
        SELECT entry, $1, piece, substring($4::bytea FROM start FOR length) FROM fence,
            unnest($5::bigint[], $6::integer[], $7::integer[], $8::integer[])
                AS new (entry, piece, start, length)
        ON CONFLICT (log, entry, piece) DO UPDATE SET bytes = excluded.bytes
            WHERE old.bytes <> excluded.bytes
    ), surplus AS (
        DELETE FROM sealwire.pieces AS old USING fence,
            (SELECT entry, max(piece) AS last FROM unnest($5, $6) AS new (entry, piece) GROUP BY entry) AS new
        WHERE old.log = $1 AND old.entry BETWEEN $5[1] AND $5[cardinality($5)]
            AND old.entry = new.entry AND old.piece > new.last)
    SELECT FROM fence";
const KEEP_HEAD: &str =
    "UPDATE sealwire.logs SET head = $3 WHERE log = $1 AND fence = $2 RETURNING 1";
const MARK_BACKUP: &str =
    "UPDATE sealwire.logs SET is_backup = $3 WHERE log = $1 AND fence = $2 RETURNING 1";
/// Whole entries only, so that an erasure cannot come between two pieces of one.
const SCAN: &str = "
    SELECT entry, bytes FROM sealwire.pieces WHERE log = $1 AND entry BETWEEN $2 AND (
        SELECT max(entry) FROM (
            SELECT entry FROM sealwire.pieces WHERE log = $1 AND entry >= $2 AND entry < $3
            ORDER BY entry, piece LIMIT $4) AS wanted)
    ORDER BY entry, piece";

pub(super) struct PostgresJournal {
    place: Arc<Place>,
    state: Mutex<State>,
    /// Or why nothing is accepted.
    lease: Mutex<Result<Lease>>,
}

/// The log's row.
#[derive(Default)]
struct State {
    log: i32,
    size: u64,
    head: Option<Head>,
    is_backup: bool,
    /// Where each part ends, and what has been written since the last.
    parts: Vec<u64>,
    part_bytes: u64,
}

impl State {
    fn read(place: &Place) -> Result<Self> {
        let parse = |row: Row| Self {
            log: row.get(0),
            size: row.get::<_, i64>(1) as u64,
            head: Reader::new(&Bytes::copy_from_slice(row.get(2))).read().ok(),
            is_backup: row.get(3),
            parts: row.get::<_, Vec<i64>>(4).into_iter().map(|end| end as u64).collect(),
            part_bytes: row.get::<_, i64>(5) as u64,
        };
        Ok(place.find(STATE)?.map(parse).unwrap_or_default())
    }
}

impl PostgresJournal {
    /// With no lease it can only be read.
    pub fn new(place: Arc<Place>, lease: Option<Lease>) -> Result<Self> {
        let state = Mutex::new(State::read(&place)?);
        let lease = Mutex::new(lease.ok_or(LogError::Closed));
        Ok(Self { place, state, lease })
    }

    /// Runs a change. After a failed one nobody knows what the database holds, so none follows, and
    /// the lease is let go for a node that may do better.
    fn write<T>(&self, change: impl FnOnce(&Lease) -> Result<T>) -> Result<T> {
        let mut lease = self.lease.lock();
        change(lease.as_ref().map_err(LogError::clone)?)
            .inspect_err(|error| *lease = Err(LogError::Stopped(Box::new(error.clone()))))
    }

    /// Runs a statement that takes the fence and `value`.
    fn set(&self, sql: &'static str, value: Parameters) -> Result<()> {
        self.write(|Lease { fence, writes, .. }| {
            let mut parameters: Parameters = parameters![fence.log, fence.writer];
            parameters.extend(value);
            writes.query(sql, parameters)?.pop().map(drop).ok_or(LogError::ActiveElsewhere)
        })
    }

    /// Writes `records` to a log of the present size, and leaves it with `size` entries.
    fn store(
        &self,
        lease: &Lease,
        sql: &'static str,
        records: Vec<Stored>,
        more: Parameters,
        size: u64,
    ) -> Result<()> {
        let bytes = records.iter().map(|stored| stored_bytes(&stored.record)).sum();
        if bytes > STATEMENT_BYTES_MAX {
            let cause = format!("one commit of {bytes} bytes is more than it takes");
            return Err(self.place.side.database().failure(cause, false));
        }
        let Fence { log, writer } = lease.fence;
        let before = self.size();
        let mut parameters = pieces::write(lease.fence, before, records);
        parameters.extend(more);
        if !lease.writes.query_moving(bytes, sql, parameters)?.is_empty() {
            return Ok(());
        }
        // An earlier attempt may have committed and lost its answer. Nobody else has this fence.
        let row = lease.writes.query(CONFIRM, parameters![log, writer])?.pop();
        match row.ok_or(LogError::ActiveElsewhere)?.get::<_, i64>(0) as u64 {
            found if found == size && size > before => Ok(()),
            found => Err(LogError::Diverged { expected: before, size: found }),
        }
    }

    fn replace(&self, lease: &Lease, records: Vec<Stored>) -> Result<()> {
        self.store(lease, REPLACE, records, Vec::new(), self.size())
    }
}

/// A writer's number is the locator of all that it writes, which tells two histories apart.
fn stamped(lease: &Lease, first: u64, records: &[Record]) -> Vec<Stored> {
    let locator = lease.fence.writer as Locator;
    let stamp = |(entry, record): (u64, &Record)| Stored { entry, locator, record: record.clone() };
    (first..).zip(records).map(stamp).collect()
}

impl Journal for PostgresJournal {
    fn size(&self) -> u64 {
        self.state.lock().size
    }

    fn refresh(&self) -> Result<()> {
        if self.lease.lock().is_err() {
            let state = State::read(&self.place)?;
            *self.state.lock() = state;
        }
        Ok(())
    }

    fn check_writer(&self) -> Result<()> {
        self.write(|lease| lease.failure.lock().clone().map_or(Ok(()), Err))
    }

    fn head(&self) -> Option<Head> {
        self.state.lock().head
    }

    fn keep_head(&self, head: &Head) -> Result<()> {
        self.set(KEEP_HEAD, parameters![head.encode()])?;
        self.state.lock().head = Some(*head);
        Ok(())
    }

    fn append(&self, first: u64, records: &[Record]) -> Result<Vec<Locator>> {
        self.write(|lease| {
            if first != self.size() {
                return Err(LogError::Diverged { expected: first, size: self.size() });
            }
            if records.is_empty() {
                return Ok(Vec::new());
            }
            let size = first + records.len() as u64;
            let filled = self.state.lock().part_bytes;
            let ends_part = filled >= self.place.part_bytes;
            let added = records.iter().map(stored_bytes).sum::<usize>() as u64;
            let part_bytes = if ends_part { added } else { filled + added };
            let more = parameters![size as i64, part_bytes as i64, ends_part];
            self.store(lease, APPEND, stamped(lease, first, records), more, size)?;
            let mut state = self.state.lock();
            state.size = size;
            state.part_bytes = part_bytes;
            if ends_part {
                state.parts.push(first);
            }
            Ok(vec![lease.fence.writer as Locator; records.len()])
        })
    }

    fn scan(&self, entry: u64, locator: Option<Locator>) -> Scan {
        let (place, state) = (self.place.clone(), self.state.lock());
        let (log, entries) = (state.log, entry..state.size);
        Box::new(RowScan { place, log, entries, locator, rows: VecDeque::new(), pieces: 1 })
    }

    fn replace_payloads(
        &self,
        replacements: &mut dyn Iterator<Item = Result<Stored>>,
    ) -> Result<()> {
        self.write(|lease| {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            for stored in replacements {
                let stored = stored?;
                bytes += stored_bytes(&stored.record);
                batch.push(stored);
                if bytes >= REPLACEMENT_BYTES {
                    self.replace(lease, std::mem::take(&mut batch))?;
                    bytes = 0;
                }
            }
            if batch.is_empty() { Ok(()) } else { self.replace(lease, batch) }
        })
    }

    fn parts(&self) -> Vec<Part> {
        let ends = &self.state.lock().parts;
        [0].iter().chain(ends).zip(ends).map(|(&first, &end)| Part { first, end }).collect()
    }

    fn replace_part(&self, part: Part, records: &[Record]) -> Result<()> {
        self.write(|lease| self.replace(lease, stamped(lease, part.first, records)))
    }

    fn is_backup(&self) -> bool {
        self.state.lock().is_backup
    }

    fn set_backup_mark(&self, marked: bool) -> Result<()> {
        self.set(MARK_BACKUP, parameters![marked])?;
        self.state.lock().is_backup = marked;
        Ok(())
    }

    fn close(&self) -> Result<()> {
        let lease = std::mem::replace(&mut *self.lease.lock(), Err(LogError::Closed));
        lease?.release()
    }

    fn abandon(&self) {
        *self.lease.lock() = Err(LogError::Closed);
    }
}

struct RowScan {
    place: Arc<Place>,
    log: i32,
    entries: Range<u64>,
    /// That of the first entry, until it has been read.
    locator: Option<Locator>,
    rows: VecDeque<Row>,
    /// How many rows to ask for next.
    pieces: i64,
}

impl RowScan {
    fn read(&mut self, entry: u64) -> Result<Stored> {
        if self.rows.is_empty() {
            let wanted = parameters![self.log, entry as i64, self.entries.end as i64, self.pieces];
            self.rows = self.place.side.query_moving(ENTRY_BYTES, SCAN, wanted)?.into();
            self.pieces = SCAN_PIECES_MAX.min(self.pieces * 8);
        }
        let count = self.rows.iter().take_while(|row| row.get::<_, i64>(0) == entry as i64).count();
        let rows: Vec<_> = self.rows.drain(..count).collect();
        let damaged = |reason| {
            let place = self.place.side.database().to_string();
            LogError::damaged(place.as_ref(), 0, entry, reason)
        };
        let (locator, record) = pieces::read(entry, &rows).map_err(damaged)?;
        if self.locator.take().is_some_and(|expected| expected != locator) {
            return Err(damaged("another writer's record is here"));
        }
        Ok(Stored { entry, locator, record })
    }
}

impl Iterator for RowScan {
    type Item = Result<Stored>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = self.entries.next()?;
        Some(self.read(entry).inspect_err(|_| self.entries = 0..0))
    }
}
