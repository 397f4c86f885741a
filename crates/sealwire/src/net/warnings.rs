//! Warnings about peers, without a flood.

use std::time::{Duration, Instant};

use sealwire_proto::Identity;

/// A peer is not named again within this, and only so many are named in it. Anyone can make a key.
const INTERVAL: Duration = Duration::from_secs(60);
const WARNINGS_MAX: usize = 16;

/// The peers that the operator has lately been warned of.
pub struct Warnings {
    /// How soon a trouble that goes on is mentioned again.
    reminder: Duration,
    given: Vec<Warning>,
}

struct Warning {
    peer: Identity,
    given: Instant,
    is_over: bool,
}

impl Warnings {
    pub fn new(reminder: Duration) -> Self {
        Self { reminder, given: Vec::new() }
    }

    /// Whether a warning of `peer` would be given now.
    pub fn has_room(&mut self, peer: Identity, now: Instant) -> bool {
        let is_recent = |warning: &Warning| now - warning.given < INTERVAL;
        let reminder = self.reminder;
        self.given.retain(|it| is_recent(it) || (!it.is_over && now - it.given < reminder));
        self.given.iter().all(|warning| warning.peer != peer)
            && self.given.iter().filter(|warning| is_recent(warning)).count() < WARNINGS_MAX
    }

    /// Whether to warn of `peer` now. If so, it counts as done.
    pub fn is_news(&mut self, peer: Identity, now: Instant) -> bool {
        let is_news = self.has_room(peer, now);
        if is_news {
            self.given.push(Warning { peer, given: now, is_over: false });
        }
        is_news
    }

    /// Its next trouble is a new one.
    pub fn note_recovery(&mut self, peer: Identity) {
        if let Some(warning) = self.given.iter_mut().find(|warning| warning.peer == peer) {
            warning.is_over = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_bounded_for_each_peer_and_for_all() {
        let mut warnings = Warnings::new(10 * INTERVAL);
        let start = Instant::now();
        let peer = |number| Identity([number; 32]);
        assert!(warnings.is_news(peer(0), start));
        assert!(!warnings.is_news(peer(0), start));
        let others = (1..100).filter(|&number| warnings.is_news(peer(number), start));
        assert_eq!(others.count(), WARNINGS_MAX - 1);

        warnings.note_recovery(peer(1));
        assert!(!warnings.is_news(peer(1), start), "one that comes and goes is no flood");
        assert!(warnings.is_news(peer(1), start + INTERVAL));
        assert!(warnings.is_news(peer(99), start + INTERVAL));
        assert!(!warnings.is_news(peer(0), start + INTERVAL));
        assert!(warnings.is_news(peer(0), start + 10 * INTERVAL));
    }
}
