//! A bounded room for connections that anybody can make. A newcomer always gets in, and the oldest of
//! the largest group makes way, so a flood mostly displaces itself.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct Crowd<G> {
    capacity: usize,
    room: Mutex<Room<G>>,
}

struct Room<G> {
    /// Each by its time of arrival. Dropping a sender evicts its connection.
    groups: HashMap<G, BTreeMap<u64, oneshot::Sender<()>>>,
    count: usize,
    arrivals: u64,
}

/// Dropping it leaves the room.
pub struct Place<'a, G: Copy + Eq + Hash> {
    crowd: &'a Crowd<G>,
    group: G,
    arrival: u64,
    eviction: oneshot::Receiver<()>,
}

impl<G: Copy + Eq + Hash> Crowd<G> {
    pub fn new(capacity: usize) -> Self {
        let room = Room { groups: HashMap::default(), count: 0, arrivals: 0 };
        Self { capacity, room: Mutex::new(room) }
    }

    pub fn enter(&self, group: G) -> Place<'_, G> {
        let mut room = self.room.lock();
        if room.count == self.capacity {
            room.evict();
        }
        let (sender, eviction) = oneshot::channel();
        room.arrivals += 1;
        room.count += 1;
        let arrival = room.arrivals;
        room.groups.entry(group).or_default().insert(arrival, sender);
        Place { crowd: self, group, arrival, eviction }
    }

    /// Evicts one, for a process that has run out of descriptors.
    pub fn make_room(&self) {
        self.room.lock().evict();
    }
}

impl<G: Copy + Eq + Hash> Room<G> {
    fn evict(&mut self) {
        let firsts = self.groups.iter().filter_map(|(group, all)| {
            Some((all.len(), std::cmp::Reverse(*all.keys().next()?), *group))
        });
        if let Some((_, oldest, group)) = firsts.max_by_key(|(size, oldest, _)| (*size, *oldest)) {
            self.remove(group, oldest.0);
        }
    }

    fn remove(&mut self, group: G, arrival: u64) {
        let Some(all) = self.groups.get_mut(&group) else { return };
        self.count -= usize::from(all.remove(&arrival).is_some());
        if all.is_empty() {
            self.groups.remove(&group);
        }
    }
}

impl<G: Copy + Eq + Hash> Place<'_, G> {
    /// Returns once it has had to make way.
    pub async fn evicted(mut self) {
        drop((&mut self.eviction).await);
    }
}

impl<G: Copy + Eq + Hash> Drop for Place<'_, G> {
    fn drop(&mut self) {
        self.crowd.room.lock().remove(self.group, self.arrival);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_flood_displaces_itself() {
        let crowd = Crowd::new(4);
        let quiet = crowd.enter("quiet");
        let flood: Vec<_> = (0..10).map(|_| crowd.enter("flood")).collect();
        assert_eq!(crowd.room.lock().count, 4);
        let is_evicted = |place: Place<'_, _>| place.evicted().now_or_never().is_some();
        let evicted: Vec<_> = flood.into_iter().map(is_evicted).collect();
        assert_eq!(evicted, [[true; 7].as_slice(), &[false; 3]].concat());
        assert!(!is_evicted(quiet));
        assert!(crowd.room.lock().groups.is_empty());
    }
}
