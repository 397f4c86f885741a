//! A query that goes on as the log grows.

use sealwire_proto::Position;
use sealwire_proto::history::Story;
use sealwire_proto::record::{Entry, Event};

use super::{Filter, Omitted, Row};
use crate::error::{LogError, Result};
use crate::reader::Reader;

/// Yields each envelope when it comes to meet the filter. For a sent one's verdict that is when the
/// receipt is logged, and for an outcome when the request ends.
pub struct Follower {
    filter: Filter,
    /// The first entry that has not been looked at.
    pub next: u64,
    /// Of all the polls.
    pub omitted: Omitted,
}

impl Follower {
    /// Starts at entry number `next`.
    pub fn new(filter: Filter, next: u64) -> Self {
        Self { filter: Filter { limit: None, ..filter }, next, omitted: Omitted::default() }
    }

    /// The rows that have come since the last call.
    pub fn poll(
        &mut self,
        reader: &Reader,
    ) -> Box<dyn Iterator<Item = Result<Row, LogError>> + Send> {
        let first = self.next;
        let end = reader.size().max(first);
        self.next = end;
        let filter = self.filter.clone();
        let reader = reader.clone();
        let omitted = self.omitted.clone();
        let (start, stop) = (Position::new(first, 0), Position::new(end, 0));
        let is_late =
            first > 0 && (filter.outcome.is_some() || filter.verdict.is_some() || filter.refused);
        if !is_late {
            return Box::new(reader.query_into(&filter.within(start..stop), omitted));
        }
        let entries = reader.scan(first).take((end - first) as usize);
        Box::new(entries.flat_map(move |entry| {
            let (number, entry) = match entry {
                Ok(entry) => entry,
                Err(error) => return vec![Err(error)],
            };
            let mut decided = match filter.outcome {
                Some(_) => ended(&entry),
                None => judged(number, &entry),
            };
            decided.sort_unstable();
            let is_decided = |row: &Row| decided.binary_search(&row.position).is_ok();
            let bursts = decided.chunk_by(|a, b| a.entry() == b.entry());
            let rows = bursts.flat_map(|burst| {
                let within = filter.within(burst[0]..Position(burst[burst.len() - 1].0 + 1));
                reader.query_into(&within, omitted.clone())
            });
            rows.filter(|row| row.as_ref().map_or(true, is_decided)).collect()
        }))
    }
}

/// The envelopes whose verdicts `entry` holds.
fn judged(number: u64, entry: &Entry) -> Vec<Position> {
    let burst = |entry, count| (0..count).map(move |index| Position::new(entry, index));
    match entry.event() {
        Event::Received(received) => burst(number, received.burst.count()).collect(),
        Event::Garbled { .. } => burst(number, 1).collect(),
        Event::Receipted { receipt, settles } => (settles.iter().zip(&receipt.bursts))
            .flat_map(|(&sent, proven)| burst(sent, proven.leaf.verdicts.len()))
            .collect(),
        _ => Vec::new(),
    }
}

/// The requests that `entry` ends.
fn ended(entry: &Entry) -> Vec<Position> {
    let mut requests = Vec::new();
    Story::each_ending(entry, |request, _| requests.push(request));
    requests
}
