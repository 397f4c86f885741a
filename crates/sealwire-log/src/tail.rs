//! Turns entries into what the index holds of them. Commits, recovery and repair all go through it.

use sealwire_proto::UNSUPPORTED_VERSION;
use sealwire_proto::history::{Fact, Row};
use sealwire_proto::record::Entry;

use crate::error::{LogError, Result};
use crate::index::{Batch, Index};
use crate::journal::{Locator, Record};
use crate::topic::Topic;
use crate::tree::{Edge, Tree};

/// Latest: an entry with an earlier time than one before it. After the last, times only rise.
pub(crate) const OUT_OF_ORDER: Fact = Fact(*b"clock went back.");

/// The entries that the index has not been given yet.
pub(crate) struct Tail {
    pub edge: Edge,
    pub batch: Batch,
    latest_time: u64,
}

impl Tail {
    pub fn after(index: &Index) -> Result<Self> {
        let edge = Tree::new(index.size(), |number| index.hash(number)).edge()?;
        let latest_time = match index.size().checked_sub(1) {
            Some(last) => index.latest_time(last)?,
            None => 0,
        };
        Ok(Self { edge, batch: Batch::default(), latest_time })
    }

    pub fn push(&mut self, entry: &Entry) {
        let number = self.edge.size;
        let Batch { facts, hashes, latest_times, bytes } = &mut self.batch;
        entry.rows(number, |row| match row {
            Row::Latest(fact, value) => facts.insert_latest(fact.0.into(), value),
            Row::Posting(fact) => facts.insert_posting(fact.0.into(), number),
        });
        Topic::each_in(number, entry, |topic, _| {
            facts.insert_posting(topic.fact().0.into(), number)
        });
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

pub(crate) fn stored_bytes(entry: &Entry) -> usize {
    entry.bytes().len() + entry.burst().map_or(0, |burst| burst.payloads().bytes().len())
}

pub(crate) fn decode(entry: u64, record: Record) -> Result<Entry> {
    Entry::decode(record.encoding, record.payloads).map_err(|why| match why {
        UNSUPPORTED_VERSION => {
            LogError::invalid(entry, format_args!("{}; upgrade Sealwire", why.0))
        }
        why => LogError::invalid(entry, why),
    })
}
