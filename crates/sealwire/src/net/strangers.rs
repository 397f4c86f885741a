//! Which strangers keep their connections.
//!
//! Each newcomer gets one of a few places in which it may send, and the oldest there makes way. If that
//! one has only said hello, as a worker that waits to be called has, it moves to a far larger room. It
//! costs little there, and nobody takes its place.

use std::collections::VecDeque;

use foldhash::HashSet;

use crate::model::limits::{STRANGER_CONNECTIONS_MAX, WAITING_STRANGERS_MAX};

/// Each connection is known by a number.
pub struct Strangers<C> {
    /// Oldest first.
    recent: VecDeque<Recent<C>>,
    waiting: HashSet<usize>,
}

struct Recent<C> {
    id: usize,
    connection: C,
    is_idle: bool,
}

impl<C> Default for Strangers<C> {
    fn default() -> Self {
        Self { recent: VecDeque::new(), waiting: HashSet::default() }
    }
}

impl<C> Strangers<C> {
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Returns the connection that must make way, if any must.
    pub fn add(&mut self, id: usize, connection: C) -> Option<C> {
        self.recent.push_back(Recent { id, connection, is_idle: false });
        if self.recent.len() <= STRANGER_CONNECTIONS_MAX {
            return None;
        }
        let oldest = self.recent.pop_front()?;
        if oldest.is_idle && self.waiting.len() < WAITING_STRANGERS_MAX {
            self.waiting.insert(oldest.id);
            return None;
        }
        Some(oldest.connection)
    }

    /// It has said hello, and nothing else.
    pub fn note_idle(&mut self, id: usize) {
        if let Some(recent) = self.recent.iter_mut().rfind(|recent| recent.id == id) {
            recent.is_idle = true;
        }
    }

    /// Whether it was here.
    pub fn remove(&mut self, id: usize) -> bool {
        let place = self.recent.iter().rposition(|recent| recent.id == id);
        place.and_then(|place| self.recent.remove(place)).is_some() || self.waiting.remove(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_strangers_are_bounded_and_keep_their_places_in_a_flood() {
        let mut strangers = Strangers::default();
        let mut evicted = Vec::new();
        let count = WAITING_STRANGERS_MAX + STRANGER_CONNECTIONS_MAX + 3;
        for id in 0..count {
            evicted.extend(strangers.add(id, id));
            strangers.note_idle(id);
        }
        assert_eq!(evicted, Vec::from_iter(WAITING_STRANGERS_MAX..WAITING_STRANGERS_MAX + 3));

        // There is room again, but not for one that has not said hello.
        assert!(strangers.remove(0) && strangers.remove(1) && !strangers.remove(1));
        let flood = (count..count + 2 * STRANGER_CONNECTIONS_MAX).map(|id| strangers.add(id, id));
        assert_eq!(flood.flatten().count(), 2 * STRANGER_CONNECTIONS_MAX - 2);
        assert!(strangers.remove(2));
        assert!(strangers.add(0, 0).is_some());
    }
}
