//! The journal as rows. Each change is one fenced transaction. Unless it is large, that is one
//! statement and one round trip.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use sealwire_proto::Head;
use sealwire_proto::cbor::{Reader, Wire};
use sealwire_proto::record::Part;
use tokio_postgres::Row;

use super::lease::{Fence, Lease};
use super::pieces::{self, STATEMENT_BYTES, stored_bytes};
use super::place::Place;
use super::statement::{Parameters, Statement, durable, parameters};
use crate::error::{LogError, Result};
use crate::journal::{Journal, Locator, Record, Scan, Stored};

/// A scan asks for one entry, and then for ever more rows, up to this many.
const SCAN_PIECES_MAX: i64 = 512;
/// What one entry may weigh, for the time that reading it is given.
const ENTRY_BYTES: usize = 64 << 20;
/// How long appends leave the log's row alone, once its old versions have filled a page.
const CROWDED_TIME: Duration = Duration::from_secs(10);
/// A change misses the log's row only if something has moved it since the last look.
const ATTEMPTS_MAX: usize = 4;

/// The log's size. Its row holds a lower bound, by which the loss of the last entries shows.
macro_rules! size {
    () => {
        "greatest(size, (SELECT max(entry) + 1 FROM sealwire.pieces WHERE log = logs.log))"
    };
}

/// Holds the log's row against a successor, if the fence and the size are as expected. Going straight
/// to its address, `$9`, passes over its old versions, and locking it makes no new one.
macro_rules! lock_fence {
    () => {
        concat!(
            "WITH fence AS (
                SELECT ctid AS address FROM sealwire.logs
                WHERE ctid = $9::tid AND log = $1 AND fence = $2 AND ",
            size!(),
            " = $3 FOR NO KEY UPDATE)"
        )
    };
}

macro_rules! insert_pieces {
    () => {
        "INSERT INTO sealwire.pieces AS old (entry, log, piece, bytes)
        SELECT entry, $1, piece, substring($4 FROM start FOR length)
        FROM fence, unnest($5, $6, $7, $8) AS new (entry, piece, start, length)"
    };
}

/// Each change answers with the address of the log's row, unless it is fenced.
macro_rules! answer {
    () => {
        concat!(" SELECT address::text, ", durable!(), " FROM fence")
    };
}

macro_rules! update_row {
    ($($assignments:expr),*) => {
        concat!(
            "UPDATE sealwire.logs SET ", $($assignments,)*
            " WHERE log = $1 AND fence = $2 RETURNING ctid::text, size, ", durable!()
        )
    };
}

const STATE: &str = concat!(
    "SELECT log, ",
    size!(),
    ", head, is_backup, parts, part_bytes, ctid::text FROM sealwire.logs WHERE identity = $1"
);
const APPEND: &str = concat!(
    "WITH fence AS (
        UPDATE sealwire.logs SET size = $9, part_bytes = $10, parts = parts || $11
        WHERE log = $1 AND fence = $2 AND ",
    size!(),
    " = $3 RETURNING ctid AS address), added AS (",
    insert_pieces!(),
    ")",
    answer!()
);
/// Leaves the log's row as it is.
const ADD_PIECES: &str = concat!(lock_fence!(), ", added AS (", insert_pieces!(), ")", answer!());
const REPLACE: &str = concat!(
    lock_fence!(),
    ", replaced AS (",
    insert_pieces!(),
    " ON CONFLICT (log, entry, piece) DO UPDATE SET bytes = excluded.bytes
            WHERE old.bytes <> excluded.bytes
    ), surplus AS (
        DELETE FROM sealwire.pieces AS old USING fence,
            (SELECT entry, max(piece) AS last FROM unnest($5, $6) AS new (entry, piece) GROUP BY entry) AS new
        WHERE old.log = $1 AND old.entry BETWEEN $5[1] AND $5[cardinality($5)]
            AND old.entry = new.entry AND old.piece > new.last)",
    answer!()
);
/// A write, so that its commit also waits for the replicas to have an earlier one.
const CONFIRM: &str = update_row!("size = ", size!());
const KEEP_HEAD: &str = update_row!("head = $3, part_bytes = $4, size = ", size!());
const MARK_BACKUP: &str = update_row!("is_backup = $3");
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
    /// Its `ctid`: `(PAGE,ITEM)`.
    address: String,
    /// When it last had to leave its page.
    moved: Option<Instant>,
    /// Whether an append lacked room. An attempt before that may have committed and lost its answer.
    is_unsure: bool,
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
            address: row.get(6),
            moved: None,
            is_unsure: false,
        };
        Ok(place.find(STATE)?.map(parse).unwrap_or_default())
    }

    fn note_address(&mut self, address: String) {
        if address.split(',').next() != self.address.split(',').next() {
            self.moved = Some(Instant::now());
        }
        self.address = address;
    }

    /// Whether a long transaction elsewhere keeps the row's old versions. Each further one would then
    /// slow every look-up of it.
    fn is_crowded(&self) -> bool {
        self.moved.is_some_and(|moved| moved.elapsed() < CROWDED_TIME)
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
    /// the lease is let go for a node that may do better. One that only lacked room stops nothing.
    fn write<T>(&self, change: impl FnOnce(&Lease) -> Result<T>) -> Result<T> {
        let mut lease = self.lease.lock();
        let result = change(lease.as_ref().map_err(LogError::clone)?);
        if let Some(error) = result.as_ref().err().filter(|error| !error.is_out_of_room()) {
            *lease = Err(LogError::Stopped(Box::new(error.clone())));
        }
        result
    }

    /// The log's size in the database, once all that this writer has sent is durable or gone.
    fn confirm(&self, lease: &Lease) -> Result<u64> {
        let Fence { log, writer } = lease.fence;
        let row = lease.writes.query(CONFIRM, parameters![log, writer])?.pop();
        let row = row.ok_or(LogError::ActiveElsewhere)?;
        self.state.lock().note_address(row.get(0));
        Ok(row.get::<_, i64>(1) as u64)
    }

    /// How many entries the database has of an append of `entries`, which may repeat a failed one.
    fn stored_already(&self, lease: &Lease, entries: Range<u64>) -> Result<usize> {
        if !self.state.lock().is_unsure {
            return Ok(0);
        }
        let found = self.confirm(lease)?;
        if !(entries.start..=entries.end).contains(&found) {
            return Err(LogError::Diverged { expected: entries.start, size: found });
        }
        if found > entries.start {
            let State { parts, part_bytes, .. } = State::read(&self.place)?;
            let mut state = self.state.lock();
            state.parts = parts;
            state.part_bytes = part_bytes;
        }
        Ok((found - entries.start) as usize)
    }

    /// Adds `records` to a log that has `first` entries in the database.
    fn add(&self, lease: &Lease, first: u64, records: &[Record]) -> Result<()> {
        let size = first + records.len() as u64;
        let filled = self.state.lock().part_bytes;
        let ends_part = filled >= self.place.part_bytes;
        let added = records.iter().map(stored_bytes).sum::<usize>() as u64;
        let part_bytes = if ends_part { added } else { filled + added };
        let updates_row = ends_part || !self.state.lock().is_crowded();
        let part_ends = Vec::from_iter(ends_part.then_some(first as i64));
        self.store(lease, &stamped(lease, first, records), first..size, |share, address| {
            let mut parameters = pieces::write(lease.fence, share[0].entry, share);
            if updates_row && share[0].entry + share.len() as u64 == size {
                parameters.extend(parameters![size as i64, part_bytes as i64, part_ends.clone()]);
                Statement { sql: APPEND, parameters }
            } else {
                parameters.push(Box::new(address));
                Statement { sql: ADD_PIECES, parameters }
            }
        })?;
        let mut state = self.state.lock();
        state.part_bytes = part_bytes;
        if ends_part {
            state.parts.push(first);
        }
        Ok(())
    }

    /// Runs a statement that takes the fence and `value`.
    fn set(&self, sql: &'static str, value: Parameters) -> Result<()> {
        self.write(|Lease { fence, writes, .. }| {
            let mut parameters: Parameters = parameters![fence.log, fence.writer];
            parameters.extend(value);
            let row = writes.query(sql, parameters)?.pop().ok_or(LogError::ActiveElsewhere)?;
            self.state.lock().note_address(row.get(0));
            Ok(())
        })
    }

    /// Commits `records` and so takes the log from `sizes.start` entries to `sizes.end`. `statement`
    /// makes one for a share of them, given the address of the log's row.
    fn store(
        &self,
        lease: &Lease,
        records: &[Stored],
        sizes: Range<u64>,
        statement: impl Fn(&[Stored], String) -> Statement,
    ) -> Result<()> {
        let bytes = records.iter().map(|stored| stored_bytes(&stored.record)).sum();
        for _ in 0..ATTEMPTS_MAX {
            let address = self.state.lock().address.clone();
            let statements = pieces::split(records).map(|share| statement(share, address.clone()));
            if let Some(row) = lease.writes.commit(bytes, statements.collect())?.pop() {
                self.state.lock().note_address(row.get(0));
                return Ok(());
            }
            // An earlier attempt may have committed and lost its answer. Nobody else has this fence.
            match self.confirm(lease)? {
                found if found == sizes.start => {}
                found if found == sizes.end => return Ok(()),
                found => return Err(LogError::Diverged { expected: sizes.start, size: found }),
            }
        }
        let cause = "something else keeps changing this log's row in sealwire.logs".into();
        Err(self.place.side.database().failure(cause, false))
    }

    fn replace(&self, lease: &Lease, records: &[Stored]) -> Result<()> {
        let size = self.size();
        self.store(lease, records, size..size, |share, address| {
            let mut parameters = pieces::write(lease.fence, size, share);
            parameters.push(Box::new(address));
            Statement { sql: REPLACE, parameters }
        })
    }
}

/// A writer's number is the locator of all that it writes, which tells two histories apart.
fn stamped(lease: &Lease, first: u64, records: &[Record]) -> Vec<Stored> {
    let locator = lease.fence.writer as Locator;
    let stamp = |(entry, record): (u64, &Record)| Stored { entry, locator, record: record.clone() };
    (first..).zip(records).map(stamp).collect()
}

impl Journal for PostgresJournal {
    fn replaces_parts(&self) -> bool {
        true
    }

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
        self.write(Lease::check)
    }

    fn on_loss(&self, wake: Box<dyn FnOnce() + Send>) {
        if let Ok(lease) = &*self.lease.lock() {
            lease.on_loss(wake);
        }
    }

    fn head(&self) -> Option<Head> {
        self.state.lock().head
    }

    fn keep_head(&self, head: &Head) -> Result<()> {
        let part_bytes = self.state.lock().part_bytes;
        self.set(KEEP_HEAD, parameters![head.encode(), part_bytes as i64])?;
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
            let stored = self.stored_already(lease, first..size)?;
            self.state.lock().is_unsure = true;
            if stored < records.len() {
                self.add(lease, first + stored as u64, &records[stored..])?;
            }
            let mut state = self.state.lock();
            state.size = size;
            state.is_unsure = false;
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
                if bytes >= STATEMENT_BYTES {
                    self.replace(lease, &std::mem::take(&mut batch))?;
                    bytes = 0;
                }
            }
            if batch.is_empty() { Ok(()) } else { self.replace(lease, &batch) }
        })
    }

    fn parts(&self) -> Vec<Part> {
        let ends = &self.state.lock().parts;
        [0].iter().chain(ends).zip(ends).map(|(&first, &end)| Part { first, end }).collect()
    }

    fn replace_part(&self, part: Part, records: &[Record]) -> Result<()> {
        self.write(|lease| self.replace(lease, &stamped(lease, part.first, records)))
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
            let scan = Statement { sql: SCAN, parameters: wanted };
            self.rows = self.place.side.commit(ENTRY_BYTES, vec![scan])?.into();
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
