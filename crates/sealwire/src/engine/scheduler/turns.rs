//! How one task's requests go round its members, and still start in order.
//!
//! A member starts its own in order, so another gets the next only once the last has begun. Each
//! change of member therefore costs a commit and a round trip. Turns grow for as long as a member
//! begins a whole one in about that time, and are one request for handlers that keep it busy.

use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::Time;

use crate::engine::job::Signal;

/// What a turn may take beyond twice the quickest, and still be quick.
const SLACK: Duration = Duration::from_millis(1);
/// A member that happens to be idle begins even a slow handler at once, so one quick turn shows nothing.
const QUICK_TURNS_TO_GROW: u32 = 3;

pub struct Turns {
    /// The task's last claim, with its member's place.
    pub lead: Option<(usize, Arc<Signal>)>,
    /// How many more may follow it there.
    pub left: usize,
    /// Whether the next request has had to wait for it.
    pub is_awaited: bool,
    size: usize,
    began: Time,
    quickest: Duration,
    quick_turns: u32,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            lead: None,
            left: 0,
            is_awaited: false,
            size: 1,
            began: Time::default(),
            quickest: Duration::MAX,
            quick_turns: 0,
        }
    }
}

impl Turns {
    /// Begins a turn of at most `share` requests, and takes the first.
    pub fn begin(&mut self, now: Time, share: usize) {
        if std::mem::take(&mut self.is_awaited) {
            let took = now.since(self.began);
            self.quickest = self.quickest.min(took);
            let is_quick = took <= 2 * self.quickest + SLACK;
            self.quick_turns = if is_quick { self.quick_turns.saturating_add(1) } else { 0 };
            if !is_quick {
                self.size = (self.size / 2).max(1);
            } else if self.quick_turns >= QUICK_TURNS_TO_GROW || self.size > 2 {
                self.size = (self.size * 2).min(self.size.max(share));
            }
        }
        self.began = now;
        self.left = self.size.min(share).saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of the turn after turns that took so many microseconds.
    fn size_after(spans: impl IntoIterator<Item = u64>) -> usize {
        let (mut turns, mut now) = (Turns::default(), Time::default());
        for span in spans {
            now = now + Duration::from_micros(span);
            turns.is_awaited = true;
            turns.begin(now, 1000);
        }
        turns.left + 1
    }

    #[test]
    fn turns_grow_only_while_members_begin_them_at_once() {
        assert_eq!(size_after([400; 20]), 1000);
        assert_eq!(size_after([30_000; 20]), 1000, "a distant member is not a slow one");
        assert_eq!(size_after([400, 10_000].repeat(10)), 1);
    }
}
