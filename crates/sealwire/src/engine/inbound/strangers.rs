//! How much of the log goes to bursts that show no standing. Anyone can make a key, so strangers share
//! one budget. A known peer has its own, which its retries and expired envelopes draw on.

use foldhash::HashMap;
use sealwire_proto::record::Received;
use sealwire_proto::{Identity, Time};

use crate::model::limits::{
    PEER_REFUSAL_BYTES, STRANGER_LOG_BYTES, STRANGER_LOG_BYTES_PER_SECOND,
    STRANGER_SUMMARY_INTERVAL,
};

pub struct Strangers {
    /// Those that are not full. `None` is the strangers' own.
    budgets: HashMap<Option<Identity>, Budget>,
    dropped: u64,
    summarized: Time,
}

struct Budget {
    spent: u64,
    refilled: Time,
}

impl Strangers {
    pub fn new(now: Time) -> Self {
        Self {
            budgets: HashMap::default(),
            dropped: 0,
            summarized: now - STRANGER_SUMMARY_INTERVAL,
        }
    }

    /// Whether a burst, or with `None` garbage, may be logged. If not, it is counted as dropped.
    pub fn allows(
        &mut self,
        known: Option<Identity>,
        received: Option<&Received>,
        now: Time,
    ) -> bool {
        if received.is_some_and(|received| received.judgement.shows_standing) {
            if known.is_some() {
                self.budgets.remove(&known);
            }
            return true;
        }
        // With room for the verdicts, the entry's own framing and its rows in the index.
        let burst = received.map(|received| &received.burst);
        let bytes = 1024 + burst.map_or(0, |burst| 2 * burst.bytes().len() + 32 * burst.count());
        let budget = self.budgets.entry(known).or_insert(Budget { spent: 0, refilled: now });
        let seconds = now.since(budget.refilled).as_secs();
        if seconds > 0 || now < budget.refilled {
            let refill = seconds.saturating_mul(STRANGER_LOG_BYTES_PER_SECOND);
            *budget = Budget { spent: budget.spent.saturating_sub(refill), refilled: now };
        }
        let limit = if known.is_some() { PEER_REFUSAL_BYTES } else { STRANGER_LOG_BYTES };
        let is_allowed = budget.spent + bytes as u64 <= limit;
        if is_allowed {
            budget.spent += bytes as u64;
        } else {
            self.dropped += 1;
        }
        is_allowed
    }

    pub fn next_summary(&self) -> Time {
        if self.dropped == 0 { Time::NEVER } else { self.summarized + STRANGER_SUMMARY_INTERVAL }
    }

    /// The bursts dropped since the last summary, if any were.
    pub fn summarize(&mut self, now: Time) -> Option<u64> {
        self.summarized = now;
        Some(std::mem::take(&mut self.dropped)).filter(|dropped| *dropped > 0)
    }
}
