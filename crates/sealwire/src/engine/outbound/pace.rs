//! When a small burst should wait for the receipt of the one before it.
//!
//! Each burst costs two signature checks and two syncs. If many senders each seal whatever they
//! have, a busy receiver spends its time on those, falls further behind, and never gets larger
//! bursts. So while receipts come late, a sender gathers until the next one comes. A request that
//! has none ahead of it never waits, and neither do any on a link that is merely long.

use std::time::Duration;

use sealwire_proto::Time;

use crate::model::limits::RECEIPT_JITTER;

/// How one peer has been receipting the stream of small requests.
#[derive(Default)]
pub struct Pace {
    unreceipted: usize,
    /// The quickest receipt of this session, and the last one.
    receipts: Option<(Duration, Duration)>,
}

impl Pace {
    pub fn note_sent(&mut self) {
        self.unreceipted += 1;
    }

    pub fn note_settled(&mut self, sealed: Time, now: Time) {
        let took = now.since(sealed);
        self.unreceipted -= 1;
        self.receipts = Some((self.receipts.map_or(took, |(least, _)| least.min(took)), took));
    }

    /// Whether a new burst would only queue behind those that have no receipt yet.
    pub fn is_congested(&self) -> bool {
        self.unreceipted > 0
            && self.receipts.is_some_and(|(least, last)| last > 2 * least + RECEIPT_JITTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_receipts_that_have_become_slow_hold_a_burst_back() {
        let after = |receipts_ms: &[u64], unreceipted: usize| {
            let mut pace = Pace::default();
            (0..receipts_ms.len() + unreceipted).for_each(|_| pace.note_sent());
            receipts_ms.iter().for_each(|ms| pace.note_settled(Time(0), Time(ms * 1000)));
            pace.is_congested()
        };
        assert!(after(&[1, 30], 1));
        assert!(!after(&[1, 30], 0), "nothing is ahead");
        assert!(!after(&[100, 150], 1), "the link is only long");
        assert!(!after(&[1, 30, 1], 1), "it has caught up");
    }
}
