//! Tells a sender's record of an envelope from a second envelope, so that each is counted once.

use std::collections::HashSet;
use std::sync::Arc;

use sealwire_log::internal::ReaderExt;
use sealwire_log::{Direction, Filter};
use sealwire_proto::cache::Cache;
use sealwire_proto::limits::CLOCK_TOLERANCE;
use sealwire_proto::record::Event;
use sealwire_proto::{Code, Digest, Identity, Position, Time};

use super::{Found, Source};
use crate::Result;

/// How many of a receiver's rows are searched for an envelope that has no receipt to place it.
const SEARCHED_ROWS_MAX: u64 = 20_000;
/// How many digests are remembered, since one search answers for a whole burst.
const CACHED_DIGESTS_MAX: usize = 200_000;

/// Finds sent envelopes in their receivers' logs.
pub struct Arrivals<'a> {
    sources: &'a [Arc<dyn Source>],
    filter: &'a Filter,
    /// By the sender's entry: its log's owner, its number and its time.
    found: Cache<(Option<Identity>, u64, Time), Arc<HashSet<Digest>>>,
}

impl<'a> Arrivals<'a> {
    /// For the rows that `filter` finds in `sources`.
    pub fn new(sources: &'a [Arc<dyn Source>], filter: &'a Filter) -> Self {
        Self { sources, filter, found: Cache::new(CACHED_DIGESTS_MAX) }
    }

    /// Whether `found` is a sender's row, and the filter finds the receiver's row of it too. The
    /// receiver's log is asked, since it may be an old copy, or have lost the envelope.
    pub fn is_repeat(&mut self, found: &Found) -> Result<bool> {
        let row = &found.row;
        let mut logs = self.sources.iter().filter(|log| log.owner() == row.receiver).peekable();
        if row.direction == Direction::In
            || self.filter.direction.is_some()
            || logs.peek().is_none()
        {
            return Ok(false);
        }
        let key = (found.node, row.position.entry(), row.time);
        if let Some(digests) = self.found.get(&key) {
            return Ok(digests.contains(&row.digest));
        }
        let search = self.search_for(found);
        let mut digests = HashSet::new();
        for log in logs {
            for arrived in log.rows(&search)? {
                let arrived = arrived?;
                // A copy that another brought says nothing of the sender's own.
                if !matches!(arrived.verdict, Some(Code::Replay | Code::BadSignature)) {
                    digests.insert(arrived.digest);
                }
            }
        }
        let is_repeat = digests.contains(&row.digest);
        let weight = digests.len() + 1;
        self.found.insert(key, Arc::new(digests), weight);
        Ok(is_repeat)
    }

    fn search_for(&self, sent: &Found) -> Filter {
        let search = Filter {
            direction: Some(Direction::In),
            sender: sent.row.sender,
            payloads: false,
            without_names: true,
            ..self.filter.clone()
        };
        let mut own = self.sources.iter().filter(|log| log.owner() == sent.node);
        if let Some((first, last)) = own.find_map(|log| receipted_entries(&**log, sent)) {
            return search.within(Position::new(first, 0)..Position::new(last + 1, 0));
        }
        let earliest = Time(sent.row.time.0.saturating_sub(CLOCK_TOLERANCE.as_micros() as u64));
        Filter { since: search.since.max(Some(earliest)), limit: Some(SEARCHED_ROWS_MAX), ..search }
    }
}

/// The first and the last of the receiver's entries that the receipt of `sent` covers.
fn receipted_entries(log: &dyn Source, sent: &Found) -> Option<(u64, u64)> {
    let reader = log.as_local()?.reader().ok()?;
    let entry = reader.entry(sent.row.receipt.filter(|number| *number < reader.size())?).ok()?;
    let Event::Receipted { receipt, .. } = entry.event() else { return None };
    let entries = receipt.bursts.iter().map(|burst| burst.entry);
    entries.clone().min().zip(entries.max())
}
