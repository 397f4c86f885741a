//! Reading a structured value into a Rust type. Going by way of `serde_json::Value` measured four
//! times as slow, and ciborium's deserializer is not human-readable, so a UUID would not be text.

use serde::de::value::{MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::view::{skip, take_view};
use super::{Number, SERDE_JSON_PRIVATE, ValueError, ValueRef, View, check};

/// Reads a structured value as serde_json would read its JSON.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ValueError> {
    check(bytes)?;
    T::deserialize(&mut Decoder { rest: bytes })
}

struct Decoder<'de> {
    rest: &'de [u8],
}

impl<'de> Decoder<'de> {
    fn peek(&self) -> ValueRef<'de> {
        ValueRef::new(self.rest)
    }

    /// Lets `visit` read the `length` items or entries that follow, and insists that it reads all.
    #[inline]
    fn contents<T>(
        &mut self,
        length: usize,
        visit: impl FnOnce(&mut Contents<'_, 'de>) -> Result<T, ValueError>,
    ) -> Result<T, ValueError> {
        let mut contents = Contents { decoder: self, length, read: 0, key: "" };
        let value = visit(&mut contents)?;
        match contents.read {
            read if read == length => Ok(value),
            read => Err(de::Error::invalid_length(length, &&*format!("a length of {read}"))),
        }
    }
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = ValueError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        match take_view(&mut self.rest)? {
            View::Null => visitor.visit_unit(),
            View::Bool(value) => visitor.visit_bool(value),
            View::Number(Number::Unsigned(number)) => visitor.visit_u64(number),
            View::Number(Number::Negative(number)) => visitor.visit_i64(number),
            View::Number(Number::Float(number)) => visitor.visit_f64(number),
            View::Text(text) => visitor.visit_borrowed_str(text),
            // As JSON has them, which a `Vec<u8>` and a `serde_json::Value` can both take.
            View::Bytes(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            View::List(items) => self.contents(items.len(), |items| visitor.visit_seq(items)),
            View::Map(entries) => self.contents(entries.len(), |map| visitor.visit_map(map)),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let Some(View::Bytes(bytes)) = self.peek().view() else {
            return self.deserialize_any(visitor);
        };
        skip(&mut self.rest);
        visitor.visit_borrowed_bytes(bytes)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        if !self.peek().is_null() {
            return visitor.visit_some(self);
        }
        skip(&mut self.rest);
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        if !name.starts_with(SERDE_JSON_PRIVATE) {
            return visitor.visit_newtype_struct(self);
        }
        // A `RawValue`, which only serde_json can fill.
        let json = serde_json::to_vec(&self.peek()).map_err(ValueError::new)?;
        skip(&mut self.rest);
        let mut json = serde_json::Deserializer::from_reader(&json[..]);
        json.deserialize_newtype_struct(name, visitor).map_err(ValueError::new)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        match take_view(&mut self.rest)? {
            View::Text(variant) => visitor.visit_enum(StrDeserializer::new(variant)),
            View::Map(entries) if entries.len() == 1 => {
                self.contents(1, |entry| visitor.visit_enum(MapAccessDeserializer::new(entry)))
            }
            _ => Err(ValueError::new("expected a variant's name, or a map with that one key")),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        skip(&mut self.rest);
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string unit
        unit_struct seq tuple tuple_struct map struct identifier
    }
}

struct Contents<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    length: usize,
    read: usize,
    key: &'de str,
}

impl<'de> de::SeqAccess<'de> for Contents<'_, 'de> {
    type Error = ValueError;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, ValueError> {
        if self.read == self.length {
            return Ok(None);
        }
        let item = seed.deserialize(&mut *self.decoder).map_err(|it| it.in_item(self.read))?;
        self.read += 1;
        Ok(Some(item))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.length - self.read)
    }
}

impl<'de> de::MapAccess<'de> for Contents<'_, 'de> {
    type Error = ValueError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, ValueError> {
        if self.read == self.length {
            return Ok(None);
        }
        self.key = de::Deserialize::deserialize(&mut *self.decoder)?;
        // A `serde_json::Value` would become the JSON in the text, which no constraint has seen.
        if self.key.starts_with(SERDE_JSON_PRIVATE) {
            return Err(ValueError::new("serde_json reserves this key").in_key(self.key));
        }
        seed.deserialize(MapKey(self.key)).map(Some).map_err(|error| error.in_key(self.key))
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, ValueError> {
        self.read += 1;
        seed.deserialize(&mut *self.decoder).map_err(|error| error.in_key(self.key))
    }
}

/// A key, which is text even where the Rust map's keys are numbers or booleans.
struct MapKey<'de>(&'de str);

impl MapKey<'_> {
    /// Takes only the spelling that `encode` writes, so that `"01"` cannot overwrite `"1"`.
    fn scalar<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let bytes = super::from_json(self.0).unwrap_or_default();
        let value = ValueRef::new(&bytes);
        match value.view().filter(|_| value.to_string() == self.0) {
            Some(View::Bool(value)) => visitor.visit_bool(value),
            Some(View::Number(Number::Unsigned(number))) => visitor.visit_u64(number),
            Some(View::Number(Number::Negative(number))) => visitor.visit_i64(number),
            Some(View::Number(Number::Float(number))) => visitor.visit_f64(number),
            _ => visitor.visit_str(self.0),
        }
    }
}

macro_rules! scalar_keys {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
            self.scalar(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for MapKey<'de> {
    type Error = ValueError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        visitor.visit_enum(StrDeserializer::new(self.0))
    }

    scalar_keys! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier
        ignored_any
    }
}
