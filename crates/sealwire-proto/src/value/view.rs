//! Reading a structured value in place.

use std::cmp::Ordering;

use ciborium_ll::{Decoder, Encoder, Header};
use serde::{Serialize, Serializer};

use super::{DOUBLE, HALF, SINGLE, check};
use crate::cbor::{self, Malformed, major};

/// A structured value, read in place. On bytes that [`check`] refuses it gives `None` or
/// meaningless answers, but never panics. It displays as JSON, and `==` compares numbers by value.
#[derive(Clone, Copy, Debug)]
pub struct ValueRef<'a> {
    // Starts at the value and may run on past it, so that a view costs no search for the end.
    bytes: &'a [u8],
}

/// The outermost layer of a value.
#[derive(Clone, Debug)]
pub enum View<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
    Bytes(&'a [u8]),
    List(Items<'a>),
    Map(Entries<'a>),
}

impl<'a> ValueRef<'a> {
    /// Views bytes that have passed [`check`].
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    #[inline]
    pub fn view(self) -> Option<View<'a>> {
        take_view(&mut { self.bytes }).ok()
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.bytes.first() == Some(&cbor::NULL)
    }

    /// An unsigned integer. A float is none, even if it is whole.
    #[inline]
    pub(crate) fn unsigned(self) -> Option<u64> {
        self.head(major::UNSIGNED).map(|(number, _)| number)
    }

    #[inline]
    pub fn number(self) -> Option<Number> {
        if let View::Number(number) = self.view()? { Some(number) } else { None }
    }

    #[inline]
    pub fn text(self) -> Option<&'a str> {
        let (length, mut rest) = self.head(major::TEXT)?;
        str::from_utf8(cbor::take_slice(&mut rest, length).ok()?).ok()
    }

    #[inline]
    pub fn items(self) -> Option<Items<'a>> {
        self.head(major::ARRAY).and_then(|(length, rest)| Items::new(rest, length).ok())
    }

    #[inline]
    pub fn entries(self) -> Option<Entries<'a>> {
        self.head(major::MAP).and_then(|(length, rest)| Entries::new(rest, length).ok())
    }

    /// The value under `key`, if this is a map that has it.
    #[inline]
    pub fn get(self, key: &str) -> Option<Self> {
        let mut entries = self.entries()?;
        loop {
            let (found, value) = entries.next_bytes()?;
            if is_key(found, key) {
                return Some(value);
            }
            // Shorter keys come first.
            if found.len() > key.len() {
                return None;
            }
        }
    }

    #[inline]
    fn head(self, expected: u8) -> Option<(u64, &'a [u8])> {
        let mut rest = self.bytes;
        let (major, argument) = cbor::take_head(&mut rest).ok()?;
        (major == expected).then_some((argument, rest))
    }

    /// Exactly this value's bytes.
    pub fn encoded(self) -> &'a [u8] {
        let mut rest = self.bytes;
        skip(&mut rest).map_or(&[], |()| &self.bytes[..self.bytes.len() - rest.len()])
    }
}

/// Keys are too short to repay the call to `memcmp` that `==` makes.
#[inline]
pub(crate) fn is_key(found: &[u8], key: &str) -> bool {
    found.len() == key.len() && found.iter().zip(key.as_bytes()).all(|(a, b)| a == b)
}

impl PartialEq for ValueRef<'_> {
    fn eq(&self, other: &Self) -> bool {
        // Equal values have the same layers in the same order, so no recursion is needed.
        let mut ours = self.bytes;
        let mut theirs = other.bytes;
        let mut pending = 1;
        while pending > 0 {
            let (our_start, their_start) = (ValueRef::new(ours), ValueRef::new(theirs));
            // Spares validating a long text only to find that its length differs.
            let text_length = |value: ValueRef| value.head(major::TEXT).map(|(length, _)| length);
            if text_length(our_start) != text_length(their_start) {
                return false;
            }
            pending += match (take_view(&mut ours), take_view(&mut theirs)) {
                (Ok(View::Null), Ok(View::Null)) => 0,
                (Ok(View::Bool(a)), Ok(View::Bool(b))) if a == b => 0,
                (Ok(View::Number(a)), Ok(View::Number(b))) if a == b => 0,
                (Ok(View::Text(a)), Ok(View::Text(b))) if a == b => 0,
                (Ok(View::Bytes(a)), Ok(View::Bytes(b))) if a == b => 0,
                (Ok(View::List(a)), Ok(View::List(b))) if a.left == b.left => a.left as u128,
                (Ok(View::Map(a)), Ok(View::Map(b))) if a.0.left == b.0.left => a.0.left as u128,
                _ => return false,
            };
            pending -= 1;
        }
        true
    }
}

impl Serialize for ValueRef<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Serializing recurses, so the depth must be known to be within the limit.
        if self.head(major::BYTES).is_none() {
            check(self.encoded()).map_err(serde::ser::Error::custom)?;
        }
        Checked(*self).serialize(serializer)
    }
}

struct Checked<'a>(ValueRef<'a>);

impl Serialize for Checked<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match take_view(&mut { self.0.bytes }).map_err(serde::ser::Error::custom)? {
            View::Null => serializer.serialize_unit(),
            View::Bool(value) => serializer.serialize_bool(value),
            View::Number(Number::Unsigned(number)) => serializer.serialize_u64(number),
            View::Number(Number::Negative(number)) => serializer.serialize_i64(number),
            View::Number(Number::Float(number)) => serializer.serialize_f64(number),
            View::Text(text) => serializer.serialize_str(text),
            View::Bytes(bytes) => serializer.serialize_bytes(bytes),
            View::List(items) => serializer.collect_seq(items.map(Checked)),
            View::Map(map) => serializer.collect_map(map.map(|(key, value)| (key, Checked(value)))),
        }
    }
}

/// A number. Integers and floats compare exactly, with no rounding of either.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Unsigned(u64),
    Negative(i64),
    Float(f64),
}

impl Number {
    /// The nearest float, then the whole part. Rounding keeps order, and where two numbers round
    /// to one float their whole parts tell them apart.
    fn rank(self) -> (f64, i128) {
        match self {
            Self::Unsigned(number) => (number as f64, number.into()),
            Self::Negative(number) => (number as f64, number.into()),
            Self::Float(number) => (number, number as i128),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank()
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.rank().partial_cmp(&other.rank())
    }
}

/// The items of a list.
#[derive(Clone, Debug)]
pub struct Items<'a> {
    rest: &'a [u8],
    left: usize,
    // An item is skipped only when the next is wanted, so the last one is never walked.
    started: bool,
}

impl<'a> Items<'a> {
    #[inline]
    fn new(rest: &'a [u8], length: u64) -> Result<Self, Malformed> {
        // Every item takes a byte at least.
        let left = cbor::take_slice(&mut { rest }, length)?.len();
        Ok(Self { rest, left, started: false })
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = ValueRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        if std::mem::replace(&mut self.started, true) {
            skip(&mut self.rest)?;
        }
        Some(ValueRef::new(self.rest))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Items<'_> {}

/// The keys and values of a map, shorter keys first.
#[derive(Clone, Debug)]
pub struct Entries<'a>(Items<'a>);

impl<'a> Entries<'a> {
    #[inline]
    fn new(rest: &'a [u8], length: u64) -> Result<Self, Malformed> {
        Items::new(rest, length.saturating_mul(2)).map(Self)
    }

    /// Like `next`, without the cost of validating the key again.
    #[inline]
    pub(crate) fn next_bytes(&mut self) -> Option<(&'a [u8], ValueRef<'a>)> {
        let (length, mut rest) = self.0.next()?.head(major::TEXT)?;
        let key = cbor::take_slice(&mut rest, length).ok()?;
        self.0.rest = rest;
        self.0.left = self.0.left.checked_sub(1)?;
        Some((key, ValueRef::new(rest)))
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (&'a str, ValueRef<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (key, value) = self.next_bytes()?;
        Some((str::from_utf8(key).ok()?, value))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.left / 2, Some(self.0.left / 2))
    }
}

impl ExactSizeIterator for Entries<'_> {}

/// Takes a scalar, or the head of a list or map, off the front of `rest`.
#[inline]
pub(super) fn take_view<'a>(rest: &mut &'a [u8]) -> Result<View<'a>, Malformed> {
    const UNCHECKED: Malformed = Malformed("not a structured value");
    if rest.first().is_some_and(|first| first >> 5 == major::SIMPLE) {
        return take_simple(rest);
    }
    Ok(match cbor::take_head(rest)? {
        (major::UNSIGNED, number) => View::Number(Number::Unsigned(number)),
        (major::NEGATIVE, number) => {
            View::Number(Number::Negative(!i64::try_from(number).map_err(|_| UNCHECKED)?))
        }
        (major::TEXT, length) => {
            View::Text(str::from_utf8(cbor::take_slice(rest, length)?).map_err(|_| UNCHECKED)?)
        }
        (major::BYTES, length) => View::Bytes(cbor::take_slice(rest, length)?),
        (major::ARRAY, length) => View::List(Items::new(rest, length)?),
        (major::MAP, length) => View::Map(Entries::new(rest, length)?),
        _ => return Err(UNCHECKED),
    })
}

/// Takes null, a boolean or a finite float in its shortest form off the front of `rest`.
#[inline]
pub(super) fn take_simple<'a>(rest: &mut &'a [u8]) -> Result<View<'a>, Malformed> {
    let encoded = cbor::take_slice(rest, rest.first().map_or(1, |&first| simple_width(first)))?;
    match encoded[0] {
        cbor::NULL => Ok(View::Null),
        cbor::TRUE => Ok(View::Bool(true)),
        cbor::FALSE => Ok(View::Bool(false)),
        _ => match Decoder::from(encoded).pull() {
            Ok(Header::Float(number)) if number.is_finite() => {
                let mut shortest = [0; 9];
                let written = Encoder::from(&mut shortest[..]).push(Header::Float(number));
                if written.is_err() || shortest[0] != encoded[0] {
                    return Err(Malformed("a float is not in its shortest form"));
                }
                Ok(View::Number(Number::Float(number)))
            }
            _ => Err(Malformed("NaN, infinity or a simple value has no JSON form")),
        },
    }
}

#[inline]
fn simple_width(first: u8) -> u64 {
    match first {
        HALF => 3,
        SINGLE => 5,
        DOUBLE => 9,
        _ => 1,
    }
}

#[inline]
pub(super) fn skip(rest: &mut &[u8]) -> Option<()> {
    let mut pending = 1_u64;
    while pending > 0 {
        pending -= 1;
        let first = *rest.first()?;
        if first >> 5 == major::SIMPLE {
            cbor::take_slice(rest, simple_width(first)).ok()?;
            continue;
        }
        match cbor::take_head(rest).ok()? {
            (major::TEXT | major::BYTES, length) => _ = cbor::take_slice(rest, length).ok()?,
            (major::ARRAY, length) => pending = pending.checked_add(length)?,
            (major::MAP, length) => pending = pending.checked_add(length.checked_mul(2)?)?,
            _ => {}
        }
    }
    Some(())
}
