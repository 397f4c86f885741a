//! How much memory a set of open requests holds.

use std::collections::VecDeque;

use sealwire_proto::Position;

use crate::model::limits::Load;

/// One open request keeps its whole burst in memory, so each burst counts once and in full.
#[derive(Default)]
pub struct Backlog {
    load: Load,
    /// By entry: how many of its requests are open, and its size.
    bursts: VecDeque<(u64, usize, usize)>,
}

impl Backlog {
    #[inline]
    pub fn load(&self) -> Load {
        self.load
    }

    /// Requests come in the order of their positions.
    #[inline]
    pub fn add(&mut self, request: Position, burst_bytes: usize) {
        match self.bursts.back_mut() {
            Some((entry, open, _)) if *entry == request.entry() => {
                *open += 1;
                self.load.add(1, 0);
            }
            _ => {
                self.bursts.push_back((request.entry(), 1, burst_bytes));
                self.load.add(1, burst_bytes);
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, request: Position) {
        let Ok(place) = self.bursts.binary_search_by_key(&request.entry(), |burst| burst.0) else {
            return;
        };
        self.bursts[place].1 -= 1;
        let freed = if self.bursts[place].1 == 0 { self.bursts.remove(place) } else { None };
        self.load.remove(1, freed.map_or(0, |burst| burst.2));
    }
}
