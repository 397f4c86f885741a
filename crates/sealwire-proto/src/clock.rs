//! Expiry that a stepping clock cannot undo.
//!
//! A plain high-water mark would lock a node for ever after one jump ahead. So the ledger remembers
//! the spans that its clock has really run through, and each step back.

use crate::{Time, wire_struct};

/// Spans and steps kept. Those that reach furthest stay.
const REMEMBERED_MAX: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// The span that the clock is running through, up to the last entry.
    current: (Time, Time),
    earlier: Vec<(Time, Time)>,
    /// Where each step back landed, and where it came from.
    steps_back: Vec<(Time, Time)>,
    /// The end of the furthest earlier span. Beyond it, the present alone decides.
    peak: Time,
}
wire_struct!(Clock { current, earlier, steps_back, peak });

impl Clock {
    pub fn starting_at(now: Time) -> Self {
        Self { current: (now, now), ..Self::default() }
    }

    /// The time of the last entry.
    pub fn latest(&self) -> Time {
        self.current.1
    }

    pub fn run_to(&mut self, now: Time) {
        self.current.1 = self.current.1.max(now);
    }

    /// The clock ran until `from`, and then read `to`.
    pub fn step(&mut self, from: Time, to: Time) {
        self.run_to(from);
        let from = self.latest();
        self.peak = self.peak.max(from);
        remember(&mut self.earlier, std::mem::replace(&mut self.current, (to, to)));
        if to < from {
            remember(&mut self.steps_back, (to, from));
        }
    }

    /// Whether `time` is no earlier than where the last step landed.
    pub fn is_since_last_step(&self, time: Time) -> bool {
        time >= self.current.0
    }

    /// Whether `expiry` has come, now or before a step back, for something made at `made`.
    #[inline]
    pub fn has_passed(&self, made: Time, expiry: Time, now: Time) -> bool {
        expiry <= now
            || expiry <= self.peak
                && (self.earlier.iter().any(|&(start, end)| (start..=end).contains(&expiry))
                    || self.steps_back.iter().any(|&(to, from)| made < to && expiry <= from))
    }
}

fn remember(spans: &mut Vec<(Time, Time)>, span: (Time, Time)) {
    spans.push(span);
    spans.sort_unstable_by_key(|&(_, end)| std::cmp::Reverse(end));
    spans.truncate(REMEMBERED_MAX);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_back_revives_nothing() {
        let mut clock = Clock::starting_at(Time(100));
        clock.step(Time(200), Time(50));
        assert!(clock.has_passed(Time(120), Time(150), Time(130)), "it ran through the expiry");
        assert!(clock.has_passed(Time(10), Time(90), Time(60)), "it expired before the node began");
        assert!(!clock.has_passed(Time(10), Time(300), Time(60)));
    }

    #[test]
    fn a_jump_ahead_leaves_new_grants_usable_once_corrected() {
        let mut clock = Clock::starting_at(Time(100));
        clock.step(Time(110), Time(9000));
        clock.step(Time(9010), Time(120));
        assert!(!clock.has_passed(Time(120), Time(400), Time(125)));
        assert!(clock.has_passed(Time(105), Time(400), Time(125)), "it had expired in the jump");
    }
}
