//! The strict CBOR codec (RFC 8949 §4.2.1) under every wire and disk format.
//!
//! ciborium's decoder accepts many encodings of one value and copies every string, so formats are
//! read by [`Reader`], which accepts one encoding and shares the input's bytes. A record is an
//! array of exactly its fields, and some may end in [extensions](crate::extension).

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

/// Bytes that are not the one encoding of what was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed: {0}")]
pub struct Malformed(pub &'static str);

/// CBOR's major types.
pub mod major {
    pub const UNSIGNED: u8 = 0;
    pub const NEGATIVE: u8 = 1;
    pub const BYTES: u8 = 2;
    pub const TEXT: u8 = 3;
    pub const ARRAY: u8 = 4;
    pub const MAP: u8 = 5;
    pub const SIMPLE: u8 = 7;
}

pub const FALSE: u8 = 0xf4;
pub const TRUE: u8 = 0xf5;
pub const NULL: u8 = 0xf6;

const TRUNCATED: Malformed = Malformed("the data ends inside an item");

/// A type with exactly one encoding.
pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        self.put(&mut out);
        out
    }

    /// Reads one value that fills `bytes`.
    fn decode(bytes: &Bytes) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let value = Self::take(&mut reader)?;
        reader.finish()?;
        Ok(value)
    }
}

#[inline]
pub(crate) fn put_head(out: &mut Vec<u8>, major: u8, argument: u64) {
    let major = major << 5;
    match argument {
        0..24 => out.push(major | argument as u8),
        24..0x100 => out.extend_from_slice(&[major | 24, argument as u8]),
        0x100..0x1_0000 => {
            out.push(major | 25);
            out.extend_from_slice(&(argument as u16).to_be_bytes());
        }
        0x1_0000..0x1_0000_0000 => {
            out.push(major | 26);
            out.extend_from_slice(&(argument as u32).to_be_bytes());
        }
        _ => {
            out.push(major | 27);
            out.extend_from_slice(&argument.to_be_bytes());
        }
    }
}

#[inline]
pub fn put_array(out: &mut Vec<u8>, length: usize) {
    put_head(out, major::ARRAY, length as u64);
}

#[inline]
pub(crate) fn put_string(out: &mut Vec<u8>, major: u8, content: &[u8]) {
    put_head(out, major, content.len() as u64);
    out.extend_from_slice(content);
}

/// Takes the major type and argument off the front of `rest`. Not for floats.
#[inline]
pub(crate) fn take_head(rest: &mut &[u8]) -> Result<(u8, u64), Malformed> {
    let first = take_slice(rest, 1)?[0];
    let (width, least) = match first & 31 {
        small @ 0..24 => return Ok((first >> 5, small.into())),
        24 => (1, 24),
        25 => (2, 0x100),
        26 => (4, 0x1_0000),
        27 => (8, 0x1_0000_0000),
        _ => return Err(Malformed("an indefinite or reserved length")),
    };
    let argument = take_slice(rest, width)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    if argument < least {
        return Err(Malformed("a number or length is not in its shortest form"));
    }
    Ok((first >> 5, argument))
}

#[inline]
pub(crate) fn take_slice<'a>(rest: &mut &'a [u8], length: u64) -> Result<&'a [u8], Malformed> {
    rest.split_off(..usize::try_from(length).map_err(|_| TRUNCATED)?).ok_or(TRUNCATED)
}

/// A cursor over encoded bytes.
pub struct Reader<'a> {
    source: &'a Bytes,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Bytes) -> Self {
        Self { source, rest: source }
    }

    #[inline]
    pub fn read<T: Wire>(&mut self) -> Result<T, Malformed> {
        T::take(self)
    }

    #[inline]
    fn argument(&mut self, expected: u8) -> Result<u64, Malformed> {
        match take_head(&mut self.rest)? {
            (major, argument) if major == expected => Ok(argument),
            _ => Err(Malformed("a field has the wrong type")),
        }
    }

    /// Reads an array's length, which the remaining bytes could hold.
    #[inline]
    pub fn array(&mut self) -> Result<usize, Malformed> {
        let length = self.argument(major::ARRAY)?;
        usize::try_from(length).ok().filter(|&length| length <= self.rest.len()).ok_or(TRUNCATED)
    }

    /// Reads the head of a record of exactly `count` fields.
    #[inline]
    pub fn fields(&mut self, count: usize) -> Result<(), Malformed> {
        if self.array()? == count { Ok(()) } else { Err(Malformed("a missing or unknown field")) }
    }

    /// Like [`Self::fields`], and says whether extensions follow them.
    #[inline]
    pub fn extensible_fields(&mut self, count: usize) -> Result<bool, Malformed> {
        match self.array()?.checked_sub(count) {
            Some(0) => Ok(false),
            Some(1) => Ok(true),
            _ => Err(Malformed("a missing or unknown field")),
        }
    }

    /// Reads a variant's tag and how many fields follow: a bare tag has none.
    #[inline]
    pub fn variant(&mut self) -> Result<(u64, usize), Malformed> {
        match take_head(&mut self.rest)? {
            (major::UNSIGNED, tag) => Ok((tag, 0)),
            (major::ARRAY, length @ 2..24) => Ok((self.read()?, length as usize - 1)),
            _ => Err(Malformed("a field has the wrong type")),
        }
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.argument(major::BYTES)?;
        take_slice(&mut self.rest, length)
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        let length = self.argument(major::TEXT)?;
        str::from_utf8(take_slice(&mut self.rest, length)?).map_err(|_| Malformed("invalid UTF-8"))
    }

    /// Reads a list of at most `most` items.
    pub fn list<T: Wire>(&mut self, most: usize) -> Result<Vec<T>, Malformed> {
        let length = self.array()?;
        if length > most {
            return Err(Malformed("a list is longer than its limit"));
        }
        // The length is the sender's claim, so it reserves only so much.
        let mut items = Vec::with_capacity(length.min(1024));
        for _ in 0..length {
            items.push(self.read()?);
        }
        Ok(items)
    }

    /// Runs `read`, and also returns the bytes that it consumed.
    pub(crate) fn spanned<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<(T, Bytes), Malformed> {
        let before = self.rest;
        let value = read(self)?;
        Ok((value, self.source.slice_ref(&before[..before.len() - self.rest.len()])))
    }

    #[inline]
    fn skip_if(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn finish(self) -> Result<(), Malformed> {
        if self.rest.is_empty() { Ok(()) } else { Err(Malformed("bytes follow the last item")) }
    }
}

macro_rules! wire_unsigned {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                put_head(out, major::UNSIGNED, (*self).into());
            }
            #[inline]
            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                let number = reader.argument(major::UNSIGNED)?;
                number.try_into().map_err(|_| Malformed("a number is out of range"))
            }
        }
    )*};
}
wire_unsigned!(u8, u16, u32, u64);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(if *self { TRUE } else { FALSE });
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match take_slice(&mut reader.rest, 1)?[0] {
            TRUE => Ok(true),
            FALSE => Ok(false),
            _ => Err(Malformed("a field has the wrong type")),
        }
    }
}

impl<const N: usize> Wire for [u8; N] {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        put_string(out, major::BYTES, self);
    }
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.bytes()?.try_into().map_err(|_| Malformed("a byte string has the wrong length"))
    }
}

impl Wire for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        put_string(out, major::BYTES, self);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(reader.source.slice_ref(reader.bytes()?))
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_string(out, major::TEXT, self.as_bytes());
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.text().map(Into::into)
    }
}

impl Wire for Arc<str> {
    fn put(&self, out: &mut Vec<u8>) {
        put_string(out, major::TEXT, self.as_bytes());
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.text().map(Into::into)
    }
}

impl<T: Wire> Wire for Option<T> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.put(out),
            None => out.push(NULL),
        }
    }
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        if reader.skip_if(NULL) { Ok(None) } else { reader.read().map(Some) }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_array(out, self.len());
        self.iter().for_each(|item| item.put(out));
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.list(usize::MAX)
    }
}

impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        put_array(out, self.len());
        for (key, value) in self {
            put_array(out, 2);
            key.put(out);
            value.put(out);
        }
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let pairs: Vec<(K, V)> = reader.read()?;
        if !pairs.is_sorted_by(|a, b| a.0 < b.0) {
            return Err(Malformed("keys are out of order"));
        }
        Ok(pairs.into_iter().collect())
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        put_array(out, 2);
        self.0.put(out);
        self.1.put(out);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fields(2)?;
        Ok((reader.read()?, reader.read()?))
    }
}

macro_rules! wire_pointer {
    ($($pointer:ident),*) => {$(
        impl<T: Wire> Wire for $pointer<T> {
            fn put(&self, out: &mut Vec<u8>) {
                (**self).put(out);
            }
            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                reader.read().map($pointer::new)
            }
        }
    )*};
}
wire_pointer!(Box, Arc);

/// Encodes a struct as the array of the named fields, or a newtype as what it wraps.
/// `where check` names a `fn(&Self) -> Result<(), Malformed>` that runs after decoding.
#[macro_export]
macro_rules! wire_struct {
    ($name:ident) => {
        impl $crate::cbor::Wire for $name {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                $crate::cbor::Wire::put(&self.0, out);
            }
            #[inline]
            fn take(reader: &mut $crate::cbor::Reader<'_>) -> ::core::result::Result<Self, $crate::cbor::Malformed> {
                reader.read().map(Self)
            }
        }
    };
    ($name:ident { $($field:ident),+ $(,)? } $(where $check:path)?) => {
        impl $crate::cbor::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $crate::cbor::put_array(out, [$(stringify!($field)),+].len());
                $($crate::cbor::Wire::put(&self.$field, out);)+
            }
            fn take(reader: &mut $crate::cbor::Reader<'_>) -> ::core::result::Result<Self, $crate::cbor::Malformed> {
                reader.fields([$(stringify!($field)),+].len())?;
                let value = Self { $($field: reader.read()?),+ };
                $($check(&value)?;)?
                Ok(value)
            }
        }
    };
}

/// Encodes an enum: a variant without fields as its tag, any other as `[tag, fields...]`.
#[macro_export]
macro_rules! wire_enum {
    ($name:ident {
        $($tag:literal => $variant:ident $({ $($field:ident),+ })? $(($inner:ident))?),+ $(,)?
    }) => {
        impl $crate::cbor::Wire for $name {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $({ $($field),+ })? $(($inner))? => {
                        let fields: &[&str] = &[$($(stringify!($field)),+)? $(stringify!($inner))?];
                        if !fields.is_empty() {
                            $crate::cbor::put_array(out, 1 + fields.len());
                        }
                        <u64 as $crate::cbor::Wire>::put(&$tag, out);
                        $($($crate::cbor::Wire::put($field, out);)+)?
                        $($crate::cbor::Wire::put($inner, out);)?
                    }
                )+}
            }
            #[inline]
            fn take(reader: &mut $crate::cbor::Reader<'_>) -> ::core::result::Result<Self, $crate::cbor::Malformed> {
                let (tag, count) = reader.variant()?;
                $(
                    let fields: &[&str] = &[$($(stringify!($field)),+)? $(stringify!($inner))?];
                    if tag == $tag && count == fields.len() {
                        $($(let $field = reader.read()?;)+)?
                        $(let $inner = reader.read()?;)?
                        return Ok(Self::$variant $({ $($field),+ })? $(($inner))?);
                    }
                )+
                Err($crate::cbor::Malformed(concat!("an unknown ", stringify!($name))))
            }
        }
    };
}
