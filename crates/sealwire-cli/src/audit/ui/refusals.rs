//! What each log's node refused, counted over time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use sealwire::log::{Direction, Filter, Row};
use sealwire::{Capability, Code, Identity, Position, Time};
use serde_json::{Value, json};

use super::logs::{Log, SLICE};

const SECOND: u64 = 1_000_000;
const DAY_SECONDS: u64 = 24 * 3600;
/// The seconds that one bar may stand for. Beyond these it is whole days.
const BAR_SECONDS: [u64; 9] = [1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600];
const BARS_MAX: u64 = 90;
const RANKED_MAX: usize = 10;

/// A retry is not a new refusal: its first verdict stands.
pub fn refusal(row: &Row) -> Option<Code> {
    row.verdict.filter(|code| !matches!(code, Code::Admitted | Code::Retry))
}

#[derive(PartialEq, Eq, Hash)]
struct Refused {
    second: u64,
    code: Code,
    carrier: Option<Identity>,
    capability: Option<Capability>,
}

/// A received envelope's verdict never changes, so each is read once.
#[derive(Default)]
pub struct Tally {
    after: Option<Position>,
    /// How many envelopes were received in each second.
    received: BTreeMap<u64, u64>,
    refused: HashMap<Refused, u64>,
}

impl Tally {
    /// Reads on, and says which fraction of the log is counted.
    fn advance(&mut self, log: &Log, began: Instant) -> Result<f64> {
        let size = log.size()?;
        let is_local = log.source.as_local().is_some();
        if self.after.is_some_and(|after| after.entry() >= size) {
            *self = Self::default();
        }
        let filter =
            Filter { direction: Some(Direction::In), after: self.after, ..Filter::default() };
        for row in log.source.rows(&filter)? {
            let row = row?;
            let is_new_entry = self.after.is_some_and(|it| it.entry() < row.position.entry());
            if is_local && is_new_entry && began.elapsed() > SLICE {
                return Ok(row.position.entry().min(size - 1) as f64 / size as f64);
            }
            let second = row.time.0 / SECOND;
            self.after = Some(row.position);
            *self.received.entry(second).or_default() += 1;
            if let Some(code) = refusal(&row) {
                let Row { carrier, capability, .. } = row;
                *self.refused.entry(Refused { second, code, carrier, capability }).or_default() +=
                    1;
            }
        }
        Ok(1.0)
    }
}

/// Counts to the second. While `progress` is below 1, asking again counts more.
pub fn summary(logs: &[Arc<Log>], since: Option<Time>, until: Option<Time>) -> Value {
    let began = Instant::now();
    let mut progress = 0.0;
    let mut warnings = Vec::new();
    let mut tallies: Vec<_> = logs.iter().map(|log| log.refusals.lock()).collect();
    for (log, tally) in logs.iter().zip(&mut tallies) {
        progress += tally.advance(log, began).unwrap_or_else(|error| {
            warnings.push(format!("{}: {error}", log.source.name()));
            1.0
        });
    }
    let period =
        since.map_or(0, |it| it.0 / SECOND)..until.map_or(u64::MAX, |it| it.0.div_ceil(SECOND));
    let received = tallies.iter().flat_map(|tally| &tally.received);
    let received = received.filter(|(second, _)| period.contains(second));
    let refused = tallies.iter().flat_map(|tally| &tally.refused);
    let refused = refused.filter(|(it, _)| period.contains(&it.second));

    let seconds = received.clone().map(|(second, _)| *second);
    let first = seconds.clone().min().unwrap_or(0);
    let last = seconds.max().unwrap_or(0);
    let least = (last - first) / BARS_MAX + 1;
    let step = BAR_SECONDS.into_iter().find(|step| *step >= least);
    let step = step.unwrap_or(least.next_multiple_of(DAY_SECONDS));
    let mut bars = vec![BTreeMap::<_, u64>::new(); (last / step - first / step + 1) as usize];
    for (it, count) in refused.clone() {
        let bar = &mut bars[(it.second / step - first / step) as usize];
        *bar.entry(it.code.as_str()).or_default() += count;
    }
    json!({
        "progress": progress / logs.len() as f64,
        "warnings": warnings,
        "received": received.map(|(_, count)| count).sum::<u64>(),
        "start": first / step * step,
        "step": step,
        "bars": bars,
        "carriers": ranked(refused.clone().map(|(it, count)| (it.carrier, *count))),
        "capabilities": ranked(refused.map(|(it, count)| (it.capability.as_ref().map(|it| it.to_string()), *count))),
    })
}

/// The most frequent values, with their counts.
fn ranked<T: Ord>(counts: impl Iterator<Item = (Option<T>, u64)>) -> Vec<(T, u64)> {
    let mut sums = BTreeMap::<T, u64>::new();
    for (value, count) in counts.filter_map(|(value, count)| Some((value?, count))) {
        *sums.entry(value).or_default() += count;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    sums.truncate(RANKED_MAX);
    sums
}
