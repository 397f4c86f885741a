//! Turns entries into what the index holds of them. Commits, recovery and repair all go through it.

use sealwire_proto::UNSUPPORTED_VERSION;
use sealwire_proto::history::{Fact, Row};
use sealwire_proto::record::{Entry, Event};

use crate::error::{LogError, Result};
use crate::headers::Headers;
use crate::index::{Batch, Index};
use crate::journal::{Journal, Locator, Record, Scan};
use crate::topic::Topic;
use crate::tree::{Edge, Tree};

/// Latest: an entry with an earlier time than one before it. After the last, times only rise.
pub(crate) const OUT_OF_ORDER: Fact = Fact(*b"clock went back.");

/// Latest: the last entry that is only a summary.
pub(crate) const LAST_SUMMARY: Fact = Fact(*b"last summary is:");

/// The entries that the index has not been given yet.
pub(crate) struct Tail {
    pub edge: Edge,
    pub batch: Batch,
    latest_time: u64,
    answers_queries: bool,
}

impl Tail {
    pub fn after(index: &Index) -> Result<Self> {
        let edge = Tree::new(index.size(), |number| index.hash(number)).edge()?;
        let latest_time = match index.size().checked_sub(1) {
            Some(last) => index.latest_time(last)?,
            None => 0,
        };
        Ok(Self {
            edge,
            batch: Batch::default(),
            latest_time,
            answers_queries: index.tuning().answers_queries,
        })
    }

    pub fn push(&mut self, entry: &Entry) {
        let number = self.edge.size;
        let Batch { facts, hashes, latest_times, headers, header_ends, bytes } = &mut self.batch;
        entry.rows(number, |row| match row {
            Row::Latest(fact, value) => facts.insert_latest(fact.0.into(), value),
            Row::Posting(fact) => facts.insert_posting(fact.0.into(), number),
        });
        if self.answers_queries {
            let of_entry = Headers::of(number, entry);
            of_entry.write(headers);
            Topic::each_in(entry, &of_entry.updates, |topic| {
                facts.insert_posting(topic.fact().0.into(), number)
            });
            if let Event::Summary(_) = entry.event() {
                facts.insert_latest(LAST_SUMMARY.0.into(), number);
            }
        }
        header_ends.push(headers.len());
        if entry.time().0 < self.latest_time {
            facts.insert_latest(OUT_OF_ORDER.0.into(), number);
        }
        self.latest_time = self.latest_time.max(entry.time().0);
        latest_times.push(self.latest_time);
        *bytes += stored_bytes(entry) as u64;
        self.edge.push(entry.leaf().hash(), hashes);
    }

    /// Indexes an entry that was read from the journal.
    pub fn replay(
        &mut self,
        index: &Index,
        entry: &Entry,
        locator: Locator,
        snapshot: impl FnOnce() -> Option<Vec<u8>>,
    ) {
        self.push(entry);
        index.extend(&[locator], &mut self.batch);
        if index.has_tail(1) {
            index.savepoint(snapshot());
        }
    }
}

/// The entries that `index` lacks. It fails unless the journal has the index's last entry, at the
/// same place.
pub(crate) fn unindexed(index: &Index, journal: &dyn Journal) -> Result<Scan> {
    let Some(last) = index.size().checked_sub(1) else { return Ok(journal.scan(0, None)) };
    let mut entries = journal.scan(last, Some(index.locator(last)?));
    let leaf = Tree::new(index.size(), |number| index.hash(number)).leaf(last)?;
    let logged = match entries.next() {
        Some(Err(shortage)) if shortage.is_out_of_room() => return Err(shortage),
        // If it is the journal that is damaged there, the rebuild will say so.
        stored => stored.and_then(|stored| decode(last, stored.ok()?.record).ok()),
    };
    if logged.is_none_or(|entry| entry.leaf().hash() != leaf) {
        return Err(LogError::IndexDamaged("it does not match the journal".into()));
    }
    Ok(entries)
}

pub(crate) fn stored_bytes(entry: &Entry) -> usize {
    entry.bytes().len() + entry.event().section().map_or(0, |section| section.bytes().len())
}

pub(crate) fn decode(entry: u64, record: Record) -> Result<Entry> {
    Entry::decode(record.encoding, record.payloads).map_err(|why| match why {
        UNSUPPORTED_VERSION => {
            LogError::invalid(entry, format_args!("{}; upgrade Sealwire", why.0))
        }
        why => LogError::invalid(entry, why),
    })
}
