//! Verified entries as rows of `entries`, `envelopes` and `task_names`.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use foldhash::HashMap;
use sealwire_log::internal::RowExt;
use sealwire_log::{LogError, Row};
use sealwire_proto::history::{Fact, History, HistoryError, Story};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Identity, Position, TaskId, Time};
use tokio_postgres::Transaction;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};

use super::collection::Result;

/// Entries are written once they take this much. What became of an envelope within them is written
/// with it, and only the rest needs an update.
const BATCH_BYTES: usize = 4 << 20;
/// Earlier entries that are read back at a time.
const READ_BACK_ENTRIES: usize = 64;

const ENVELOPE_COLUMNS: &str = "log, position, time, direction, kind, sender, receiver, originator, \
    principal, task, capability, sequence, root, grant_digest, cause, verdict, outcome, digest, \
    carrier, key, deadline, about, link, field, loss, payload, stopped_by, safe_to_retry";

/// Each array has an element for each envelope of one burst, whose first position is `$2`.
const UPDATE_BURST: &str = "UPDATE envelopes SET \
    verdict = coalesce(($4::text[])[position - $2 + 1], verdict), \
    link = coalesce(($5::bigint[])[position - $2 + 1], link), \
    field = coalesce(($6::text[])[position - $2 + 1], field), \
    outcome = coalesce(($7::text[])[position - $2 + 1], outcome), \
    loss = coalesce(($8::text[])[position - $2 + 1], loss), \
    stopped_by = CASE WHEN ($7::text[])[position - $2 + 1] IS NULL THEN stopped_by \
        ELSE ($9::text[])[position - $2 + 1] END, \
    safe_to_retry = coalesce(($10::boolean[])[position - $2 + 1], safe_to_retry) \
    WHERE log = $1 AND position BETWEEN $2 AND $3 \
    AND coalesce(($4::text[])[position - $2 + 1], ($7::text[])[position - $2 + 1], \
        ($8::text[])[position - $2 + 1]) IS NOT NULL";

/// Entries that follow each other in one log.
pub struct Batch {
    log: i32,
    with_payloads: bool,
    first: u64,
    entries: Vec<Arc<Entry>>,
    bytes: usize,
    followers: HashMap<Fact, Vec<u64>>,
    /// Entries from before `first` that these say more about.
    earlier: BTreeSet<u64>,
}

impl Batch {
    pub fn new(log: i32, first: u64, with_payloads: bool) -> Self {
        let (entries, bytes, followers, earlier) = Default::default();
        Self { log, with_payloads, first, entries, bytes, followers, earlier }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }

    pub fn push(&mut self, entry: Entry) {
        let number = self.first + self.entries.len() as u64;
        for followed in Story::followed_by(&entry) {
            self.followers.entry(Fact::follows(followed)).or_default().push(number);
            self.earlier.extend((followed < self.first).then_some(followed));
        }
        self.bytes += 256 + entry.bytes().len() + entry.payloads().len();
        self.entries.push(Arc::new(entry));
    }

    /// Leaves it empty, and ready for the entries that follow.
    pub async fn write(&mut self, to: &Transaction<'_>) -> Result<()> {
        if !self.entries.is_empty() {
            self.write_entries(to).await?;
            self.write_envelopes(to).await?;
            self.write_names(to).await?;
            self.update_earlier(to).await?;
        }
        *self = Self::new(self.log, self.first + self.entries.len() as u64, self.with_payloads);
        Ok(())
    }

    async fn write_entries(&self, to: &Transaction<'_>) -> Result<()> {
        let mut rows = pin!(copy(to, "entries", "log, entry, encoding, payloads").await?);
        for (number, entry) in (self.first as i64..).zip(&self.entries) {
            // A node may send what it was not asked for.
            let payloads = if self.with_payloads { entry.payloads() } else { Bytes::new() };
            rows.as_mut().write(&[&self.log, &number, &&entry.bytes()[..], &&payloads[..]]).await?;
        }
        Ok(rows.finish().await.map(drop)?)
    }

    async fn write_envelopes(&self, to: &Transaction<'_>) -> Result<()> {
        let mut rows = pin!(copy(to, "envelopes", ENVELOPE_COLUMNS).await?);
        // Spelling an identity takes longer than all the rest of a row.
        let mut spelt = HashMap::<Identity, Arc<str>>::default();
        for (number, entry) in (self.first..).zip(&self.entries) {
            for row in Row::of_entry(self, number, entry)? {
                let [sender, receiver, originator, root, carrier] =
                    [row.sender, row.receiver, row.originator, row.root, row.carrier].map(|it| {
                        it.map(|it| {
                            spelt.entry(it).or_insert_with(|| it.to_string().into()).clone()
                        })
                    });
                let burst = entry.burst().filter(|_| self.with_payloads);
                let payload = burst.and_then(|it| it.message(row.position.index())?.payload_ref());
                let values: [&(dyn ToSql + Sync); _] = [
                    &self.log,
                    &(row.position.0 as i64),
                    &instant(row.time),
                    &row.direction.as_str(),
                    &row.kind.map(|it| it.as_str()),
                    &sender.as_deref(),
                    &receiver.as_deref(),
                    &originator.as_deref(),
                    &row.principal.as_deref().map(storable),
                    &row.task,
                    &row.capability.as_ref().map(|it| it.as_str()),
                    &row.sequence.and_then(bigint),
                    &root.as_deref(),
                    &row.grant.as_ref().map(|it| &it.0[..]),
                    &row.cause.as_ref().map(|it| &it.0[..]),
                    &row.verdict.map(|it| it.as_str()),
                    &row.outcome.map(|it| it.as_str()),
                    &&row.digest.0[..],
                    &carrier.as_deref(),
                    &row.key.as_deref().map(storable),
                    &row.deadline.map(instant),
                    &row.about.and_then(|it| bigint(it.0)),
                    &row.link.map(|it| it as i64),
                    &row.field.as_deref().map(storable),
                    &row.loss.map(|it| it.as_str()),
                    &payload.map(|payload| payload.to_text()),
                    &row.stopped_by.map(|it| it.as_str()),
                    &row.safe_to_retry,
                ];
                rows.as_mut().write(&values).await?;
            }
        }
        Ok(rows.finish().await.map(drop)?)
    }

    async fn write_names(&self, to: &Transaction<'_>) -> Result<()> {
        // A UUID has one name, so no node can give it another.
        let mut names = BTreeMap::new();
        for entry in self.entries.iter().filter(|_| self.with_payloads) {
            let Event::Noted(notes) = entry.event() else { continue };
            let texts =
                notes.iter().filter_map(|(it, text)| Some((it, str::from_utf8(text?).ok()?)));
            let true_names = texts.filter(|(note, name)| TaskId::uuid_of(name) == note.task.uuid);
            names.extend(true_names.map(|(note, name)| (note.task.uuid, storable(name))));
        }
        if !names.is_empty() {
            let (tasks, names): (Vec<_>, Vec<_>) = names.into_iter().unzip();
            let add = "INSERT INTO task_names SELECT * FROM unnest($1::uuid[], $2::text[]) \
                ON CONFLICT DO NOTHING";
            to.execute(add, &[&tasks, &names]).await?;
        }
        Ok(())
    }

    async fn update_earlier(&self, to: &Transaction<'_>) -> Result<()> {
        let earlier: Vec<_> = self.earlier.iter().map(|&number| number as i64).collect();
        for numbers in earlier.chunks(READ_BACK_ENTRIES) {
            let update = to.prepare(UPDATE_BURST).await?;
            let read = "SELECT entry, encoding FROM entries WHERE log = $1 AND entry = ANY($2)";
            for stored in to.query(read, &[&self.log, &numbers]).await? {
                let number = stored.try_get::<_, i64>(0)? as u64;
                let entry = Entry::decode(stored.try_get::<_, Vec<u8>>(1)?.into(), Bytes::new());
                let unfit = |why: sealwire_proto::cbor::Malformed| LogError::InvalidEntry {
                    entry: number,
                    reason: why.to_string(),
                };
                let stories = Story::of_burst(self, number, &entry.map_err(unfit)?)?;
                if stories
                    .iter()
                    .all(|it| it.receipt.is_none() && it.ending.is_none() && it.loss.is_none())
                {
                    continue;
                }
                // A received envelope has had its verdict from the start.
                let verdicts = || stories.iter().map(|it| it.receipt.and(it.verdict.as_ref()));
                let values: [&(dyn ToSql + Sync); _] = [
                    &self.log,
                    &(Position::new(number, 0).0 as i64),
                    &(Position::new(number + 1, 0).0 as i64 - 1),
                    &Vec::from_iter(verdicts().map(|it| Some(it?.code.as_str()))),
                    &Vec::from_iter(verdicts().map(|it| Some(it?.link()? as i64))),
                    &Vec::from_iter(verdicts().map(|it| it?.field().map(storable))),
                    &Vec::from_iter(stories.iter().map(|it| Some(it.ending?.outcome.as_str()))),
                    &Vec::from_iter(stories.iter().map(|it| Some(it.loss?.as_str()))),
                    &Vec::from_iter(stories.iter().map(|it| Some(it.ending?.stopped_by?.as_str()))),
                    &Vec::from_iter(stories.iter().map(|it| Some(it.ending?.safe_to_retry))),
                ];
                to.execute(&update, &values).await?;
            }
        }
        Ok(())
    }
}

/// As much history as a [`Story`] needs to tell what these entries add to it.
impl History for Batch {
    fn entry(&self, number: u64) -> Result<Arc<Entry>, HistoryError> {
        let entry = number.checked_sub(self.first).and_then(|at| self.entries.get(at as usize));
        entry.cloned().ok_or_else(|| HistoryError(format!("entry {number} is not at hand")))
    }

    /// A story asks only which entries it may pass over.
    fn latest(&self, _: Fact) -> Result<Option<u64>, HistoryError> {
        Ok(None)
    }

    fn postings(&self, fact: Fact) -> Result<Vec<u64>, HistoryError> {
        Ok(self.followers.get(&fact).cloned().unwrap_or_default())
    }
}

async fn copy(to: &Transaction<'_>, table: &str, columns: &str) -> Result<BinaryCopyInWriter> {
    let shape = to.prepare(&format!("SELECT {columns} FROM {table}")).await?;
    let types: Vec<Type> = shape.columns().iter().map(|column| column.type_().clone()).collect();
    let sink = to.copy_in(&format!("COPY {table} ({columns}) FROM STDIN BINARY")).await?;
    Ok(BinaryCopyInWriter::new(sink, &types))
}

/// A sender may name any number or time, and none may keep its row out.
fn bigint(number: u64) -> Option<i64> {
    number.try_into().ok()
}

pub fn instant(time: Time) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(Time::from(jiff::Timestamp::from(time)).0)
}

/// PostgreSQL's text cannot hold NUL, and other controls would steer the terminal of whoever selects
/// them. Each is written as in `\u{0}`, as is a backslash before `u{`, so no two texts become one.
pub fn storable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) && !text.contains("\\u{") {
        return text.into();
    }
    let spell = |(at, c): (usize, char)| match c.is_control() || text[at..].starts_with("\\u{") {
        true => c.escape_unicode().to_string(),
        false => c.to_string(),
    };
    text.char_indices().map(spell).collect()
}
