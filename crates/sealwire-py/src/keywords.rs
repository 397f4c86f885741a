//! Keyword arguments, read into the library's options through serde.

use std::fmt;

use pyo3::prelude::*;
use pyo3::types::iter::BoundDictIterator;
use pyo3::types::{PyDict, PyString};
use sealwire::internal::options::RuleOptions;
use sealwire::internal::options::form::{self, Form, Native, hand_over, keys_of};
use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use crate::convert::{Many, Moment, Number, PeerText, Span, TaskName, expected, unexpected};
use crate::error::invalid;
use crate::grant::AnyGrant;
use crate::value::Value;

/// `class` names the class in `sealwire._options` that lists the keywords.
pub fn read<T: DeserializeOwned>(keywords: &Bound<'_, PyDict>, class: &'static str) -> PyResult<T> {
    read_part(keywords, class, &[])
}

/// For options that have a rule's keywords among their own.
pub fn read_with_rule<T: DeserializeOwned>(
    keywords: &Bound<'_, PyDict>,
    class: &'static str,
) -> PyResult<(T, RuleOptions)> {
    let options = read_part(keywords, class, keys_of::<RuleOptions>())?;
    Ok((options, read_part(keywords, class, keys_of::<T>())?))
}

fn read_part<T: DeserializeOwned>(
    keywords: &Bound<'_, PyDict>,
    class: &'static str,
    skipped: &'static [&'static str],
) -> PyResult<T> {
    let object = keywords.clone().into_any();
    T::deserialize(Argument { object, class, skipped }).map_err(|error| error.0)
}

#[derive(Debug)]
struct Error(PyErr);

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self(invalid(problem))
    }
}

struct Argument<'py> {
    object: Bound<'py, PyAny>,
    /// If it is a dict of keywords: the class that lists them, and those that another pass reads.
    class: &'static str,
    skipped: &'static [&'static str],
}

impl<'py> Argument<'py> {
    /// Rules are the only keywords within keywords.
    fn inner(object: Bound<'py, PyAny>) -> Self {
        Self { object, class: "Rule", skipped: &[] }
    }

    fn dict(&self) -> PyResult<&Bound<'py, PyDict>> {
        self.object.cast().map_err(|_| expected("a dict", &self.object))
    }
}

impl IntoDeserializer<'_, Error> for Argument<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn visit_items<'de, V: Visitor<'de>>(
    items: Vec<Bound<'_, PyAny>>,
    visitor: V,
) -> Result<V::Value, Error> {
    visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(Argument::inner)))
}

impl<'de> Deserializer<'de> for Argument<'_> {
    type Error = Error;

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let object = &self.object;
        let native = match name {
            form::LIST => return visit_items(object.extract::<Many<_>>()?.0, visitor),
            form::Span::NAME => Native::Span(object.extract::<Span>()?.0),
            form::Moment::NAME => Native::Time(object.extract::<Moment>()?.0),
            form::Signed::NAME => Native::Grant(object.extract::<AnyGrant>()?.0),
            form::Exact::NAME => Native::Payload(object.extract::<Value>()?.0),
            form::TaskName::NAME => Native::Text(object.extract::<TaskName>()?.0),
            form::PeerName::NAME => {
                Native::Text(sealwire::ToPeer::to_text(&object.extract::<PeerText>()?))
            }
            _ => return visitor.visit_newtype_struct(self),
        };
        hand_over(native, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let class = self.class;
        let skipped = self.skipped;
        visitor.visit_map(Keywords {
            items: self.dict()?.iter(),
            known,
            class,
            skipped,
            next: None,
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.object.is_none() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visit_items(self.object.extract()?, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.dict()?.iter().map(|(key, value)| (Self::inner(key), Self::inner(value)));
        visitor.visit_map(MapDeserializer::new(items))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.object.extract::<Option<bool>>()?.unwrap_or(false))
    }

    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u8(self.object.extract::<Number<u8>>()?.0)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(self.object.extract::<Number<u64>>()?.0)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.object.extract()?)
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u16 u32 f32 f64 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct enum identifier ignored_any
    }
}

struct Keywords<'py> {
    items: BoundDictIterator<'py>,
    known: &'static [&'static str],
    class: &'static str,
    skipped: &'static [&'static str],
    /// The keyword that was just read, and its value.
    next: Option<(&'static str, Bound<'py, PyAny>)>,
}

impl<'de> MapAccess<'de> for Keywords<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        for (name, value) in &mut self.items {
            let name = name.cast::<PyString>().map_err(PyErr::from)?.to_str()?;
            if let Some(&name) = self.known.iter().find(|known| **known == name) {
                self.next = Some((name, value));
                return seed.deserialize(StrDeserializer::new(name)).map(Some);
            }
            if !self.skipped.contains(&name) {
                return Err(unexpected(name, self.class).into());
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, value) = self.next.take().expect("serde reads a key before its value");
        let py = value.py();
        seed.deserialize(Argument::inner(value)).inspect_err(|error| {
            drop(error.0.value(py).call_method1("add_note", (format!("in `{name}`"),)));
        })
    }
}
