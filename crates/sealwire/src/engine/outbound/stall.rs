//! When a peer that has a session takes no requests.
//!
//! One that is out of room, stopping or full says nothing, and only stops reading them. So it is known
//! by the receipts that do not come.

use sealwire_proto::Time;

use crate::model::limits::REQUESTS_STALL;
use crate::model::text::span;

#[derive(Default)]
pub struct Stall {
    /// Bursts of requests that are on their way.
    unreceipted: usize,
    /// Since when there have been some, and none was receipted.
    since: Option<Time>,
}

impl Stall {
    pub fn note_sent(&mut self, now: Time) {
        self.unreceipted += 1;
        self.since.get_or_insert(now);
    }

    pub fn note_settled(&mut self, now: Time) {
        self.unreceipted -= 1;
        self.since = (self.unreceipted > 0).then_some(now);
    }

    pub fn has_begun(&self, now: Time) -> bool {
        self.since.is_some_and(|since| since + REQUESTS_STALL <= now)
    }

    /// No stall that has yet to begin does so before this.
    pub fn next_look(&self, now: Time) -> Time {
        self.since.filter(|_| !self.has_begun(now)).unwrap_or(now) + REQUESTS_STALL
    }

    pub fn describe(&self, now: Time) -> Option<String> {
        let lasted = span(now.since(self.since.filter(|_| self.has_begun(now))?));
        Some(format!(
            "it is connected, but has taken no requests for {lasted}; see its `sealwire status`"
        ))
    }
}
