//! Writing a structured value. ciborium's serializer does not sort maps, and serde_json's turns
//! NaN into null and keeps the last of two equal keys, so neither can stand in for this one.

use std::fmt::Display;
use std::ops::Range;

use ciborium_ll::Header;
use serde::ser::{self, Serialize, Serializer};

use super::{SERDE_JSON_PRIVATE, TOO_DEEP, ValueError, ValueRef, View, check, json, set};
use crate::cbor::{self, major};
use crate::limits::{VALUE_DEPTH_MAX, VALUE_ITEMS_MAX};

type Written = Result<(), ValueError>;

/// Encodes `value` as serde_json would map it, but with the items of a `HashSet` sorted. What
/// cannot be carried is an error that names the field.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, ValueError> {
    let mut encoder = Encoder::new();
    value.serialize(&mut encoder)?;
    encoder.finish()
}

pub(super) struct Encoder {
    out: Vec<u8>,
    /// The entries of every open map, innermost last.
    entries: Vec<Entry>,
    depth: usize,
}

/// Where a map's entry lies in the output.
struct Entry {
    key: Range<usize>,
    end: usize,
}

impl Encoder {
    pub(super) fn new() -> Self {
        Self { out: Vec::with_capacity(128), entries: Vec::new(), depth: 0 }
    }

    pub(super) fn finish(self) -> Result<Vec<u8>, ValueError> {
        // Every item takes a byte at least, so only a long value can have too many.
        if self.out.len() > VALUE_ITEMS_MAX {
            check(&self.out)?;
        }
        Ok(self.out)
    }

    /// Starts a list or map. `expected` is only a hint, which saves moving the contents later.
    #[inline]
    pub(super) fn open(&mut self, major: u8, expected: usize) -> Result<Open<'_>, ValueError> {
        if self.depth == VALUE_DEPTH_MAX {
            return Err(ValueError::new(format!("{} (over {VALUE_DEPTH_MAX})", TOO_DEEP.0)));
        }
        self.depth += 1;
        let start = self.out.len();
        cbor::put_head(&mut self.out, major, expected as u64);
        let head = start..self.out.len();
        let first_entry = self.entries.len();
        let role = Role::Plain;
        Ok(Open { encoder: self, major, head, expected, count: 0, first_entry, key: 0..0, role })
    }

    /// Starts `{"variant": ...}` around a list or map.
    fn open_variant(
        &mut self,
        variant: &'static str,
        major: u8,
        expected: usize,
    ) -> Result<Open<'_>, ValueError> {
        self.open(major::MAP, 1)?.key(variant)?;
        Ok(Open { role: Role::Variant(variant), ..self.open(major, expected)? })
    }

    fn key_text(&self, key: &Range<usize>) -> &str {
        ValueRef::new(&self.out[key.clone()]).text().unwrap_or_default()
    }

    /// Puts the entries from `first` on, which fill the output from `start` on, in canonical order.
    fn sort_entries(&mut self, first: usize, start: usize) -> Written {
        let out = &self.out;
        let entries = &mut self.entries[first..];
        let key = |entry: &Entry| &out[entry.key.clone()];
        if !entries.is_sorted_by(|a, b| key(a) < key(b)) {
            entries.sort_unstable_by_key(key);
            if let Some(pair) = entries.windows(2).find(|pair| key(&pair[0]) == key(&pair[1])) {
                let key = pair[0].key.clone();
                return Err(ValueError::new("the key appears twice").in_key(self.key_text(&key)));
            }
            let end = self.out.len();
            for entry in entries {
                self.out.extend_from_within(entry.key.start..entry.end);
            }
            self.out.drain(start..end);
        }
        self.entries.truncate(first);
        Ok(())
    }
}

/// A list or map that is being written.
pub(super) struct Open<'a> {
    encoder: &'a mut Encoder,
    major: u8,
    head: Range<usize>,
    expected: usize,
    count: usize,
    first_entry: usize,
    key: Range<usize>,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    Plain,
    Variant(&'static str),
    /// serde_json's `RawValue` or long `Number`: a struct whose one field is JSON text.
    JsonText,
}

impl Open<'_> {
    #[inline]
    pub(super) fn item(&mut self, write: impl FnOnce(&mut Encoder) -> Written) -> Written {
        write(self.encoder).map_err(|error| self.locate(error.in_item(self.count)))?;
        self.count += 1;
        Ok(())
    }

    #[inline]
    pub(super) fn key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        let start = self.encoder.out.len();
        key.serialize(&mut *self.encoder)?;
        let out = &mut self.encoder.out;
        if out[start] >> 5 != major::TEXT {
            let key = ValueRef::new(&out[start..]);
            let Some(View::Number(_) | View::Bool(_)) = key.view() else {
                return Err(ValueError::new("a map's key must be text, a number or a boolean"));
            };
            let text = key.to_string();
            out.truncate(start);
            cbor::put_string(out, major::TEXT, text.as_bytes());
        }
        self.key = start..out.len();
        Ok(())
    }

    #[inline]
    pub(super) fn value(&mut self, write: impl FnOnce(&mut Encoder) -> Written) -> Written {
        write(self.encoder)
            .map_err(|error| self.locate(error.in_key(self.encoder.key_text(&self.key))))?;
        self.encoder.entries.push(Entry { key: self.key.clone(), end: self.encoder.out.len() });
        self.count += 1;
        Ok(())
    }

    fn locate(&self, error: ValueError) -> ValueError {
        if let Role::Variant(variant) = self.role { error.in_key(variant) } else { error }
    }

    #[inline]
    pub(super) fn close(self) -> Written {
        if self.major == major::MAP {
            let sorted = self.encoder.sort_entries(self.first_entry, self.head.end);
            sorted.map_err(|error| self.locate(error))?;
        }
        match self.role {
            Role::Plain => self.encoder.depth -= 1,
            Role::Variant(_) => self.encoder.depth -= 2,
            Role::JsonText => return Ok(()),
        }
        let out = &mut self.encoder.out;
        if self.count != self.expected {
            if self.count.max(self.expected) < 24 {
                out[self.head.start] = self.major << 5 | self.count as u8;
            } else {
                let mut head = Vec::new();
                cbor::put_head(&mut head, self.major, self.count as u64);
                out.splice(self.head, head);
            }
        }
        Ok(())
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Written {
        if let Role::JsonText = self.role {
            let text = encode(value)?;
            return json::write(self.encoder, ValueRef::new(&text).text().unwrap_or_default());
        }
        self.key(name)?;
        self.value(|encoder| value.serialize(encoder))
    }
}

pub(super) fn out_of_range(integer: impl Display) -> ValueError {
    ValueError::new(format!("an integer must be from -2^63 to 2^64-1; send as text: {integer}"))
}

macro_rules! widen {
    ($($method:ident($type:ty) => $wide:ident),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Written {
            self.$wide(value.into())
        }
    )*};
}

impl<'a> Serializer for &'a mut Encoder {
    type Ok = ();
    type Error = ValueError;
    type SerializeSeq = Open<'a>;
    type SerializeTuple = Open<'a>;
    type SerializeTupleStruct = Open<'a>;
    type SerializeTupleVariant = Open<'a>;
    type SerializeMap = Open<'a>;
    type SerializeStruct = Open<'a>;
    type SerializeStructVariant = Open<'a>;

    widen!(serialize_u8(u8) => serialize_u64, serialize_i8(i8) => serialize_i64);
    widen!(serialize_u16(u16) => serialize_u64, serialize_i16(i16) => serialize_i64);
    widen!(serialize_u32(u32) => serialize_u64, serialize_i32(i32) => serialize_i64);
    widen!(serialize_f32(f32) => serialize_f64);

    #[inline]
    fn serialize_bool(self, value: bool) -> Written {
        cbor::Wire::put(&value, &mut self.out);
        Ok(())
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> Written {
        cbor::put_head(&mut self.out, major::UNSIGNED, value);
        Ok(())
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Written {
        let (major, argument) =
            if value < 0 { (major::NEGATIVE, !value) } else { (major::UNSIGNED, value) };
        cbor::put_head(&mut self.out, major, argument as u64);
        Ok(())
    }

    fn serialize_u128(self, value: u128) -> Written {
        self.serialize_u64(value.try_into().map_err(|_| out_of_range(value))?)
    }

    fn serialize_i128(self, value: i128) -> Written {
        match u128::try_from(value) {
            Ok(value) => self.serialize_u128(value),
            Err(_) => self.serialize_i64(value.try_into().map_err(|_| out_of_range(value))?),
        }
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Written {
        if !value.is_finite() {
            return Err(ValueError::new(format!("a float must be finite, and this is {value}")));
        }
        // ciborium-ll picks the shortest form that keeps the value.
        let mut encoder = ciborium_ll::Encoder::from(&mut self.out);
        encoder.push(Header::Float(value)).map_err(ValueError::new)
    }

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Written {
        cbor::put_string(&mut self.out, major::TEXT, value.as_bytes());
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Written {
        if self.depth == 0 {
            return self.collect_seq(value);
        }
        cbor::put_string(&mut self.out, major::BYTES, value);
        Ok(())
    }

    #[inline]
    fn serialize_unit(self) -> Written {
        self.out.push(cbor::NULL);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Written {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Written {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Written {
        let start = self.out.len();
        value.serialize(&mut *self)?;
        if name == set::MARK {
            set::sort(&mut self.out[start..]);
        }
        Ok(())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Written {
        self.collect_map([(variant, value)])
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Open<'a>, ValueError> {
        self.open(major::ARRAY, length.unwrap_or(0))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Written {
        let start = self.out.len();
        let items = items.into_iter();
        let mut list = self.open(major::ARRAY, items.size_hint().0)?;
        for item in items {
            list.item(|encoder| item.serialize(encoder))?;
        }
        list.close()?;
        if set::is_hash_set::<I>() {
            set::sort(&mut self.out[start..]);
        }
        Ok(())
    }

    fn serialize_tuple(self, length: usize) -> Result<Open<'a>, ValueError> {
        self.open(major::ARRAY, length)
    }

    fn serialize_tuple_struct(
        self,
        _: &'static str,
        length: usize,
    ) -> Result<Open<'a>, ValueError> {
        self.open(major::ARRAY, length)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Open<'a>, ValueError> {
        self.open_variant(variant, major::ARRAY, length)
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Open<'a>, ValueError> {
        self.open(major::MAP, length.unwrap_or(0))
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, length: usize) -> Result<Open<'a>, ValueError> {
        if name.starts_with(SERDE_JSON_PRIVATE) {
            let major = major::TEXT;
            let role = Role::JsonText;
            let head = 0..0;
            let key = 0..0;
            let expected = 0;
            let count = 0;
            let first_entry = 0;
            return Ok(Open {
                encoder: self,
                major,
                head,
                expected,
                count,
                first_entry,
                key,
                role,
            });
        }
        self.entries.reserve(length);
        self.open(major::MAP, length)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Open<'a>, ValueError> {
        self.open_variant(variant, major::MAP, length)
    }
}

macro_rules! compound {
    ($($trait:ident { $($methods:tt)* })*) => {$(
        impl ser::$trait for Open<'_> {
            type Ok = ();
            type Error = ValueError;
            compound!(@ $($methods)*);
            #[inline]
            fn end(self) -> Written {
                self.close()
            }
        }
    )*};
    (@ items $method:ident) => {
        fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
            self.item(|encoder| value.serialize(encoder))
        }
    };
    (@ fields) => {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Written {
            self.field(name, value)
        }
    };
    (@ entries) => {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
            self.key(key)
        }
        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
            self.value(|encoder| value.serialize(encoder))
        }
    };
}

compound! {
    SerializeSeq { items serialize_element }
    SerializeTuple { items serialize_element }
    SerializeTupleStruct { items serialize_field }
    SerializeTupleVariant { items serialize_field }
    SerializeStruct { fields }
    SerializeStructVariant { fields }
    SerializeMap { entries }
}
