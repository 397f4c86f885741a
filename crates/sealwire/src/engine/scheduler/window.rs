//! How far claims may run ahead of one dispatcher's handlers.
//!
//! A claim must be durable before its handler begins, so a busy node claims many in one commit. But a
//! kill leaves every claim `interrupted`. So the window follows the rate at which handlers do begin,
//! and claims that have waited for a whole period are taken back.

use std::collections::VecDeque;
use std::sync::Arc;

use sealwire_proto::{Position, TaskId, Time};

use crate::engine::job::Signal;
use crate::model::limits::{CLAIMS_AHEAD_MIN, CLAIMS_PERIOD};

pub struct Window {
    size: usize,
    /// Oldest first. Some may have begun.
    claims: VecDeque<(Position, Arc<Signal>)>,
    /// How many of them, from the first, were already there at the last review.
    old: usize,
    begun: usize,
    is_full: bool,
    reviewed: Time,
    /// Tasks whose next request waits for room here.
    pub parked: VecDeque<TaskId>,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: CLAIMS_AHEAD_MIN,
            claims: VecDeque::new(),
            old: 0,
            begun: 0,
            is_full: false,
            reviewed: Time::default(),
            parked: VecDeque::new(),
        }
    }
}

impl Window {
    /// Once full, it stays so until half have begun, so that claims share their commits.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        if !self.is_full && self.claims.len() < self.size {
            return true;
        }
        while self.claims.pop_front_if(|(_, signal)| !signal.await_begin()).is_some() {
            self.begun += 1;
            self.old = self.old.saturating_sub(1);
        }
        let has_room = self.claims.len() <= self.size / 2;
        if has_room && self.is_full && self.old == 0 {
            self.size = self.size.saturating_mul(4);
        }
        self.is_full = !has_room;
        has_room
    }

    #[inline]
    pub fn add(&mut self, request: Position, signal: Arc<Signal>) {
        self.claims.push_back((request, signal));
    }

    pub fn next_review(&self) -> Time {
        let is_idle = self.size == CLAIMS_AHEAD_MIN && self.parked.is_empty();
        if is_idle { Time::NEVER } else { self.reviewed + CLAIMS_PERIOD }
    }

    /// Whether a review could change anything.
    pub fn is_busy(&self) -> bool {
        self.size > CLAIMS_AHEAD_MIN || !self.claims.is_empty()
    }

    #[inline]
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.reviewed + CLAIMS_PERIOD
    }

    /// Oldest first.
    pub fn unbegun(&self) -> impl Iterator<Item = &(Position, Arc<Signal>)> {
        self.claims.iter().filter(|(_, signal)| signal.is_unbegun())
    }

    /// A claim that was there at the last review, and has not begun.
    pub fn late(&self) -> Option<Position> {
        let mut old = self.claims.iter().take(self.old);
        old.find(|(_, signal)| signal.is_unbegun()).map(|(request, _)| *request)
    }

    /// Sets the size anew, when that [is due](Self::is_due). Returns the claims to take back, newest first.
    pub fn review(&mut self, now: Time, gives_up_all: bool) -> Vec<Position> {
        self.reviewed = now;
        let is_late = self.late().is_some();
        let before = self.claims.len();
        self.claims.retain(|(_, signal)| signal.is_unbegun());
        let begun = std::mem::take(&mut self.begun) + before - self.claims.len();
        // What was claimed just now has had no time to show how fast it goes.
        let shown = if is_late { begun } else { begun + self.claims.len() };
        self.size = self.size.min(shown).max(CLAIMS_AHEAD_MIN);
        let kept = if gives_up_all { 0 } else { self.size.min(self.claims.len()) };
        let surplus = self.claims.split_off(kept);
        self.old = self.claims.len();
        surplus.into_iter().rev().map(|(request, _)| request).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Claims all that there is room for.
    fn fill(window: &mut Window) -> Vec<Arc<Signal>> {
        let mut signals = Vec::new();
        while window.has_room() {
            signals.push(Arc::new(Signal::new(None)));
            window.add(Position(signals.len() as u64), signals[signals.len() - 1].clone());
        }
        signals
    }

    fn begin(signals: &[Arc<Signal>]) {
        assert!(signals.iter().all(|signal| signal.begin(|| ())));
    }

    fn period(number: u32) -> Time {
        Time::default() + number * CLAIMS_PERIOD
    }

    #[test]
    fn claims_follow_the_rate_at_which_handlers_begin() {
        let mut window = Window::default();
        for expected in [16, 64, 256] {
            let claimed = fill(&mut window);
            assert_eq!(claimed.len(), expected);
            begin(&claimed);
        }
        let claimed = fill(&mut window);
        assert_eq!(window.review(period(1), false), [], "they have only just been claimed");
        begin(&claimed[..3]);
        let taken_back = window.review(period(2), false);
        assert_eq!(taken_back, Vec::from_iter((20..=1024).rev().map(Position)));

        begin(&claimed[3..11]);
        assert_eq!(fill(&mut window).len(), 8, "a window that lags does not grow");
    }

    #[test]
    fn a_full_window_has_the_engine_woken() {
        let claimed = fill(&mut Window::default());
        let mut is_woken = false;
        assert!(claimed[0].begin(|| is_woken = true));
        assert!(is_woken);
    }
}
