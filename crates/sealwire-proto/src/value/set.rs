//! The one order in which a set's items are encoded, so that equal sets are equal payloads.

use std::cmp::Ordering;

use serde::{Serialize, Serializer};

use super::{ValueRef, View};

/// The name by which the encoder knows a [`Set`].
pub(super) const MARK: &str = "$sealwire::Set";

/// A list whose order means nothing. It is encoded sorted, as a `HashSet` is.
#[derive(Clone, Copy, Debug)]
pub struct Set<'a, T>(pub &'a [T]);

impl<T: Serialize> Serialize for Set<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(MARK, self.0)
    }
}

/// serde has no sets, so only the type's name tells one from a list.
#[inline]
pub(super) fn is_hash_set<I: IntoIterator>() -> bool {
    let name = std::any::type_name::<I::IntoIter>();
    name.starts_with("std::collections::hash::set::") || name.starts_with("hashbrown::set::")
}

/// Sorts the items of the list that fills `encoded`.
pub(super) fn sort(encoded: &mut [u8]) {
    let Some(items) = ValueRef::new(encoded).items() else { return };
    let mut items: Vec<_> = items.map(ValueRef::encoded).collect();
    // The bytes settle a tie, such as that of 1 and 1.0.
    items.sort_unstable_by(|a, b| compare(ValueRef::new(a), ValueRef::new(b)).then(a.cmp(b)));
    let sorted = items.concat();
    let start = encoded.len() - sorted.len();
    encoded[start..].copy_from_slice(&sorted);
}

fn compare(a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    let (Some(a), Some(b)) = (a.view(), b.view()) else { return Ordering::Equal };
    match (a, b) {
        (View::Bool(a), View::Bool(b)) => a.cmp(&b),
        // No value holds a NaN.
        (View::Number(a), View::Number(b)) => a.partial_cmp(&b).unwrap_or(Ordering::Equal),
        (View::Text(a), View::Text(b)) => a.cmp(b),
        (View::Bytes(a), View::Bytes(b)) => a.cmp(b),
        (View::List(a), View::List(b)) => compare_in_turn(a, b, compare),
        (View::Map(a), View::Map(b)) => {
            compare_in_turn(a, b, |a, b| a.0.cmp(b.0).then_with(|| compare(a.1, b.1)))
        }
        (a, b) => rank(&a).cmp(&rank(&b)),
    }
}

/// The first difference decides, and else the shorter comes first.
fn compare_in_turn<T>(
    mut a: impl Iterator<Item = T>,
    mut b: impl Iterator<Item = T>,
    compare: impl Fn(T, T) -> Ordering,
) -> Ordering {
    loop {
        let order = match (a.next(), b.next()) {
            (Some(a), Some(b)) => compare(a, b),
            (a, b) => return a.is_some().cmp(&b.is_some()),
        };
        if order.is_ne() {
            return order;
        }
    }
}

fn rank(view: &View<'_>) -> u8 {
    match view {
        View::Null => 0,
        View::Bool(_) => 1,
        View::Number(_) => 2,
        View::Text(_) => 3,
        View::List(_) => 4,
        View::Map(_) => 5,
        View::Bytes(_) => 6,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashSet};
    use std::hash::Hash;

    use serde_json::json;

    use super::*;
    use crate::value::encode;

    #[track_caller]
    fn assert_encoded_in_order<T: Serialize + Ord + Hash>(items: impl Iterator<Item = T>) {
        let hashed: HashSet<T> = items.collect();
        let sorted: BTreeSet<&T> = hashed.iter().collect();
        assert_eq!(encode(&("before", &hashed, 1)), encode(&("before", &sorted, 1)));
    }

    #[test]
    fn a_hash_set_is_encoded_as_a_btree_set_is() {
        assert_encoded_in_order((-300..300).chain([i64::MIN, i64::MAX, i64::MAX - 1]));
        let texts = ["", "b", "aa", "Z", "é", "\u{ffff}", "\u{10000}", "10", "9"];
        assert_encoded_in_order(texts.into_iter());
        assert_encoded_in_order((0..60).map(|n| (n % 2 == 0, (n % 3 > 0).then_some(-n))));
        assert_encoded_in_order((0..60).map(|n| vec![n % 5; n / 5]));
        assert_encoded_in_order(0..0);
    }

    #[test]
    fn sets_within_other_values_are_sorted_and_lists_are_not() {
        let set: HashSet<u8> = (0..30).collect();
        let sorted: Vec<u8> = (0..30).collect();
        let nested = vec![Some(set.clone()), None, Some(set)];
        assert_eq!(encode(&nested), encode(&json!([sorted, null, sorted])));
        assert_eq!(encode(&vec![2, 1]).unwrap(), [0x82, 2, 1]);
    }

    #[test]
    fn values_of_every_kind_have_one_order() {
        let sorted = json!([
            null, false, true, -1.5, 1, 1.0, 2, "1", [], [1, 2], [2], {}, {"a": 2}, {"a": 10}, {"b": 0}
        ]);
        let mut items = sorted.as_array().unwrap().clone();
        for _ in 0..items.len() {
            items.rotate_left(1);
            assert_eq!(encode(&Set(&items)), encode(&sorted));
        }
    }
}
