//! Structured values: canonical CBOR (RFC 8949 §4.2.1) that holds what JSON can hold, and bytes.
//!
//! `docs/constraints.md` specifies the encoding and its mapping to JSON.

mod decode;
mod encode;
mod json;
mod normal;
mod set;
#[cfg(test)]
mod tests;
mod view;

use std::fmt::{self, Display};

use crate::cbor::{self, Malformed, major};
use crate::limits::{NAME_BYTES_MAX, VALUE_DEPTH_MAX, VALUE_ITEMS_MAX};

pub use decode::decode;
pub use encode::encode;
pub use json::from_json;
pub(crate) use json::{Key, Quoted, is_bare_in_key, json_length};
pub use normal::normalize;
pub use set::Set;
pub(crate) use view::is_key;
pub use view::{Entries, Items, Number, ValueRef, View};

const HALF: u8 = 0xf9;
const SINGLE: u8 = 0xfa;
const DOUBLE: u8 = 0xfb;

const TOO_DEEP: Malformed = Malformed("a value is nested too deeply");

/// serde_json gives names with this prefix a meaning: the text under them is JSON to be parsed.
const SERDE_JSON_PRIVATE: &str = "$serde_json::private::";

/// Checks that `bytes` are the one encoding of one structured value, within the limits.
pub fn check(bytes: &[u8]) -> Result<(), Malformed> {
    check_whole::<true>(bytes)
}

/// Like [`check`], for a value that words must be able to say, and so has no byte string.
pub(crate) fn check_json(bytes: &[u8]) -> Result<(), Malformed> {
    check_whole::<false>(bytes)
}

fn check_whole<const BYTES: bool>(mut bytes: &[u8]) -> Result<(), Malformed> {
    check_item::<BYTES>(&mut bytes, VALUE_DEPTH_MAX, &mut (VALUE_ITEMS_MAX as u64 - 1))?;
    if bytes.is_empty() { Ok(()) } else { Err(Malformed("bytes follow the last item")) }
}

#[inline(always)]
fn check_item<const BYTES: bool>(
    rest: &mut &[u8],
    depth_left: usize,
    items_left: &mut u64,
) -> Result<(), Malformed> {
    if rest.first().is_some_and(|first| first >> 5 == major::SIMPLE) {
        return view::take_simple(rest).map(drop);
    }
    match cbor::take_head(rest)? {
        (major::UNSIGNED, _) => Ok(()),
        (major::NEGATIVE, ..0x8000_0000_0000_0000) => Ok(()),
        (major::NEGATIVE, _) => Err(Malformed("an integer is below -2^63")),
        (major::TEXT, length) => check_text(rest, length).map(drop),
        // Bytes that are the whole payload are an opaque one.
        (major::BYTES, length) if BYTES && depth_left < VALUE_DEPTH_MAX => {
            cbor::take_slice(rest, length).map(drop)
        }
        (kind @ (major::ARRAY | major::MAP), length) => {
            check_contents::<BYTES>(rest, kind == major::MAP, length, depth_left, items_left)
        }
        _ => Err(Malformed("a tag, or a byte string in this place, is no value")),
    }
}

fn check_contents<const BYTES: bool>(
    rest: &mut &[u8],
    keyed: bool,
    length: u64,
    depth_left: usize,
    items_left: &mut u64,
) -> Result<(), Malformed> {
    let depth_left = depth_left.checked_sub(1).ok_or(TOO_DEEP)?;
    *items_left = items_left
        .checked_sub(length.saturating_mul(1 + u64::from(keyed)))
        .ok_or(Malformed("a value has too many items"))?;
    let mut previous = None;
    for _ in 0..length {
        if keyed {
            let (major::TEXT, length) = cbor::take_head(rest)? else {
                return Err(Malformed("a key that is not text has no JSON form"));
            };
            let key = Some((length, check_text(rest, length)?));
            if key <= previous {
                return Err(Malformed("a map's keys are repeated or out of order"));
            }
            previous = key;
        }
        check_item::<BYTES>(rest, depth_left, items_left)?;
    }
    Ok(())
}

#[inline]
fn check_text<'a>(rest: &mut &'a [u8], length: u64) -> Result<&'a [u8], Malformed> {
    let text = cbor::take_slice(rest, length)?;
    // Most text is short ASCII, for which the full validator is slow to start.
    let valid = text.is_ascii() || str::from_utf8(text).is_ok();
    if valid { Ok(text) } else { Err(Malformed("invalid UTF-8")) }
}

/// A value that cannot be carried, or does not fit the type asked for. The message may quote the
/// value; [`ValueError::field`] never does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueError(Box<Fault>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Fault {
    field: String,
    reason: String,
}

impl ValueError {
    /// Where the fault is, such as `items[2].price`. Empty for the value as a whole.
    pub fn field(&self) -> &str {
        self.0.field.strip_prefix('.').unwrap_or(&self.0.field)
    }

    #[cold]
    fn new(reason: impl Display) -> Self {
        // serde repeats a peer's text in its messages, at any length and sometimes unescaped.
        let reason = json::Visible(shorten(&reason.to_string(), 4 * NAME_BYTES_MAX)).to_string();
        Self(Box::new(Fault { field: String::new(), reason }))
    }

    #[cold]
    fn in_key(mut self, key: &str) -> Self {
        self.0.field.insert_str(0, &format!(".{}", Key(shorten(key, NAME_BYTES_MAX))));
        self
    }

    #[cold]
    fn in_item(mut self, index: usize) -> Self {
        self.0.field.insert_str(0, &format!("[{index}]"));
        self
    }
}

impl Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field() {
            "" => f.write_str(&self.0.reason),
            field => write!(f, "field `{field}`: {}", self.0.reason),
        }
    }
}

impl std::error::Error for ValueError {}

impl serde::ser::Error for ValueError {
    fn custom<T: Display>(reason: T) -> Self {
        Self::new(reason)
    }
}

impl serde::de::Error for ValueError {
    fn custom<T: Display>(reason: T) -> Self {
        Self::new(reason)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new("it is missing").in_key(field)
    }
}

impl From<Malformed> for ValueError {
    fn from(malformed: Malformed) -> Self {
        Self::new(malformed.0)
    }
}

pub(crate) fn shorten(text: &str, bytes_max: usize) -> &str {
    &text[..text.floor_char_boundary(bytes_max)]
}
