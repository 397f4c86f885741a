//! What was refused, counted over time, by verdict, by who brought it and by capability.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use sealwire::audit::{self, Arrivals};
use sealwire::internal::text::span;
use sealwire::log::{Filter, Row};
use sealwire::{Capability, Code, Identity, Time};
use serde_json::{Value, json};

use super::api::{Api, Readable};
use super::asked::Asked;

const SECOND: u64 = 1_000_000;
const DAY_SECONDS: u64 = 24 * 3600;
/// The seconds that one bar may stand for. Beyond these it is whole days.
const BAR_SECONDS: [u64; 9] = [1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600];
const BARS_MIN: u64 = 24;
const BARS_MAX: u64 = 90;
/// Strangers choose these values, so there may be any number. The page says how many it leaves out.
const RANKED_MAX: usize = 500;

#[derive(Default)]
struct Tally {
    seconds: BTreeMap<(u64, Code), u64>,
    verdicts: HashMap<Code, u64>,
    bringers: HashMap<Bringer, u64>,
    capabilities: HashMap<Capability, u64>,
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Bringer {
    Carrier(Identity),
    /// Only the sender's receipt is here.
    Sender {
        sender: Option<Identity>,
        receiver: Option<Identity>,
    },
}

impl Api {
    pub fn refusals(&self, asked: &Asked) -> Result<Value> {
        let filter = asked.filter(&self.opened, self.has_payloads)?;
        let filter = Filter { refused: true, without_names: true, ..filter };
        let Readable { sources, warnings } = self.readable(&filter)?;
        let mut rows = audit::query(&sources, &filter)?;
        let mut arrivals = Arrivals::new(&sources, &filter);
        let mut tally = Tally::default();
        for found in &mut rows {
            let found = found?;
            if !arrivals.is_repeat(&found)? {
                tally.add(found.row);
            }
        }
        let bringer = |bringer| match bringer {
            Bringer::Carrier(carrier) => json!({ "carrier": self.party(carrier) }),
            Bringer::Sender { sender, receiver } => {
                json!({ "sender": self.party(sender), "receiver": self.party(receiver) })
            }
        };
        let mut options = asked.options();
        options.extend(["--refused".into(), "--count-by=direction,verdict,carrier".into()]);
        Ok(json!({
            "total": tally.verdicts.values().sum::<u64>(),
            "chart": tally.chart(),
            "verdicts": ranked(tally.verdicts, |code| json!(code)),
            "bringers": ranked(tally.bringers, bringer),
            "capabilities": ranked(tally.capabilities, |capability| json!(capability)),
            "warnings": ([warnings, rows.warnings(), Vec::from_iter(arrivals.warning())].concat()),
            "command": self.commands.line(&["query"], &options),
        }))
    }
}

impl Tally {
    fn add(&mut self, Row { time, verdict, carrier, sender, receiver, capability, .. }: Row) {
        let Some(code) = verdict else { return };
        *self.seconds.entry((time.0 / SECOND, code)).or_default() += 1;
        *self.verdicts.entry(code).or_default() += 1;
        let bringer = carrier.map_or(Bringer::Sender { sender, receiver }, Bringer::Carrier);
        *self.bringers.entry(bringer).or_default() += 1;
        if let Some(capability) = capability {
            *self.capabilities.entry(capability).or_default() += 1;
        }
    }

    /// Each bar's counts by verdict, and the times at which bars meet.
    fn chart(&self) -> Option<Value> {
        let (first, _) = *self.seconds.first_key_value()?.0;
        let (last, _) = *self.seconds.last_key_value()?.0;
        let least = (last - first) / BARS_MAX + 1;
        let step = BAR_SECONDS.into_iter().find(|step| *step >= least);
        let step = step.unwrap_or(least.next_multiple_of(DAY_SECONDS));
        let first = first / step;
        let count = BARS_MIN.max(last / step - first + 1);
        let mut bars = vec![BTreeMap::<_, u64>::new(); count as usize];
        for ((second, code), refusals) in &self.seconds {
            *bars[(second / step - first) as usize].entry(code.as_str()).or_default() += refusals;
        }
        let edges = (first..=first + count).map(|bar| format!("{:.0}", Time(bar * step * SECOND)));
        let step = span(std::time::Duration::from_secs(step));
        Some(json!({ "bars": bars, "edges": Vec::from_iter(edges), "step": step }))
    }
}

/// The most frequent values with their counts, and how many others there are.
fn ranked<T: Ord>(counts: HashMap<T, u64>, show: impl Fn(T) -> Value) -> Value {
    let mut counts =
        Vec::from_iter(counts.into_iter().map(|(value, count)| (Reverse(count), value)));
    counts.sort_unstable();
    let more = counts.len().saturating_sub(RANKED_MAX);
    let top = counts.into_iter().take(RANKED_MAX).map(|(count, value)| (show(value), count.0));
    json!({ "top": Vec::from_iter(top), "more": more })
}
