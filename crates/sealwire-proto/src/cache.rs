//! A cache bounded by weight, which keeps what was used lately.

use std::hash::Hash;

use foldhash::HashMap;

/// Two generations: when the young one is full, the old one is dropped whole. So whatever is new
/// stays a while, which the usual scan-resistant caches do not promise.
pub struct Cache<K, V> {
    young: HashMap<K, (V, usize)>,
    old: HashMap<K, (V, usize)>,
    young_weight: usize,
    generation_weight: usize,
}

impl<K: Copy + Eq + Hash, V: Clone> Cache<K, V> {
    /// One that holds at most `weight` in all.
    pub fn new(weight: usize) -> Self {
        let (young, old) = Default::default();
        Self { young, old, young_weight: 0, generation_weight: weight / 2 }
    }

    #[inline]
    pub fn get(&mut self, key: &K) -> Option<V> {
        if let Some((value, _)) = self.young.get(key) {
            return Some(value.clone());
        }
        let (value, weight) = self.old.remove(key)?;
        self.insert(*key, value.clone(), weight);
        Some(value)
    }

    /// It ignores what is heavier than half of the cache.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        if weight > self.generation_weight {
            return;
        }
        if self.young_weight + weight > self.generation_weight {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_weight = 0;
        }
        let replaced = self.young.insert(key, (value, weight));
        self.young_weight += weight;
        self.young_weight -= replaced.map_or(0, |(_, weight)| weight);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let young = self.young.remove(key).inspect(|(_, weight)| self.young_weight -= weight);
        young.or(self.old.remove(key)).map(|(value, _)| value)
    }

    /// Drops what has not been used since the last call, with the room that it took.
    pub fn age(&mut self) {
        self.old = std::mem::take(&mut self.young);
        self.young_weight = 0;
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.generation_weight * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_used_between_two_agings_goes() {
        let mut cache = Cache::new(8);
        cache.insert("used", (), 1);
        cache.insert("unused", (), 1);
        cache.age();
        cache.get(&"used");
        cache.age();
        assert_eq!([cache.get(&"used"), cache.get(&"unused")], [Some(()), None]);
    }

    #[test]
    fn a_replaced_value_never_comes_back() {
        let mut cache = Cache::new(8);
        let mut newest = [None; 7];
        for step in 0..1000usize {
            let key = step * step % 7;
            let asked = step * 5 % 7;
            cache.insert(key, step, 1);
            newest[key] = Some(step);
            assert_eq!(cache.get(&key), Some(step));
            assert!(cache.get(&asked).is_none_or(|value| Some(value) == newest[asked]));
        }
    }
}
