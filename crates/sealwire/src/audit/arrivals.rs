//! Tells a sender's record of an envelope from a second envelope, so that each is counted once.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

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
    is_unsure: bool,
}

impl<'a> Arrivals<'a> {
    /// For the rows that `filter` finds in `sources`.
    pub fn new(sources: &'a [Arc<dyn Source>], filter: &'a Filter) -> Self {
        Self { sources, filter, found: Cache::new(CACHED_DIGESTS_MAX), is_unsure: false }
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
        let mut digests = HashSet::new();
        let mut was_cut = false;
        for search in self.searches_for(found) {
            for log in logs.clone() {
                for (count, arrived) in (1..).zip(log.rows(&search)?) {
                    let arrived = arrived?;
                    was_cut |= count == SEARCHED_ROWS_MAX;
                    // A copy that another brought says nothing of the sender's own.
                    if !matches!(arrived.verdict, Some(Code::Replay | Code::BadSignature)) {
                        digests.insert(arrived.digest);
                    }
                }
            }
            if digests.contains(&row.digest) {
                break;
            }
        }
        let is_repeat = digests.contains(&row.digest);
        self.is_unsure |= was_cut && !is_repeat;
        let weight = digests.len() + 1;
        self.found.insert(key, Arc::new(digests), weight);
        Ok(is_repeat)
    }

    /// Says so, if an envelope may have been taken for two.
    pub fn warning(&self) -> Option<String> {
        let text = "a sent envelope has no receipt here, and too many arrived near it to find it \
                    among them, so it may count twice; filter by `direction`";
        self.is_unsure.then(|| text.into())
    }

    /// The likeliest first.
    fn searches_for(&self, sent: &Found) -> Vec<Filter> {
        let search = Filter {
            direction: Some(Direction::In),
            sender: sent.row.sender,
            payloads: false,
            without_names: true,
            ..self.filter.clone()
        };
        let mut own = self.sources.iter().filter(|log| log.owner() == sent.node);
        if let Some((first, last)) = own.find_map(|log| receipted_entries(&**log, sent)) {
            return vec![search.within(Position::new(first, 0)..Position::new(last + 1, 0))];
        }
        // The receiver's clock may be behind.
        let lags = [0, 1, 10, 100, 1000].map(|per_mille| CLOCK_TOLERANCE * per_mille / 1000);
        let since = |lag: Duration| {
            let earliest = Time(sent.row.time.0.saturating_sub(lag.as_micros() as u64));
            let since = search.since.max(Some(earliest));
            Filter { since, limit: Some(SEARCHED_ROWS_MAX), ..search.clone() }
        };
        lags.map(since).into()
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
