//! How the values of options are read through serde.
//!
//! A value asks its deserializer for a newtype with its form's name. TOML and CBOR ignore the name,
//! and the value is read as it is spelt. A language binding that knows the name converts an object of
//! its own and calls [`hand_over`], so that a grant is not printed and checked again for each call.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use sealwire_proto::grant::Grant;
use sealwire_proto::{Payload, Time};
use serde::de::value::{self, StrDeserializer};
use serde::de::{DeserializeOwned, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::model::clock::Clock;
use crate::model::text::{parse_span, parse_time};

/// The name under which one item or several are asked for. A binding answers with a sequence.
pub const LIST: &str = "sealwire list";

/// A value that a binding has converted itself.
#[allow(missing_docs)]
pub enum Native {
    Span(Duration),
    Time(Time),
    Grant(Grant),
    Payload(Payload),
    Text(String),
}

thread_local! {
    /// Full only during [`hand_over`]. serde has no other way to pass a finished value.
    static HANDED: Cell<Option<Native>> = const { Cell::new(None) };
}

/// Answers a request for a form with a finished value.
pub fn hand_over<'de, V: Visitor<'de>, E: Error>(value: Native, visitor: V) -> Result<V::Value, E> {
    HANDED.set(Some(value));
    let visited = visitor.visit_unit();
    HANDED.set(None);
    visited
}

/// One kind of value that options have.
pub trait Form {
    /// What is read.
    type Value;
    /// The name of the newtype that it asks for.
    const NAME: &str;
    /// Reads it as a file or the socket has it.
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self::Value, D::Error>;
    /// Takes it from a binding.
    fn take(native: Native) -> Option<Self::Value>;
}

macro_rules! form {
    ($name:ident, $what:literal, $variant:ident($value:ty), $read:path) => {
        #[doc = concat!("The form of ", $what, ".")]
        pub struct $name;

        impl Form for $name {
            type Value = $value;
            const NAME: &str = $what;

            fn read<'de, D: Deserializer<'de>>(input: D) -> Result<$value, D::Error> {
                $read(input)
            }

            fn take(native: Native) -> Option<$value> {
                if let Native::$variant(value) = native { Some(value) } else { None }
            }
        }
    };
}

form!(Span, "a span of time", Span(Duration), read_span);
form!(Moment, "a time", Time(Time), read_time);
form!(Signed, "a grant", Grant(Grant), Grant::deserialize);
form!(Exact, "a payload", Payload(Payload), read_payload);
form!(PeerName, "a peer", Text(String), String::deserialize);
form!(TaskName, "a task's name", Text(String), String::deserialize);
form!(Text, "text", Text(String), String::deserialize);

fn read_span<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    if !input.is_human_readable() {
        return Duration::deserialize(input);
    }
    parse_span(&spelling(input)?).map_err(Error::custom)
}

fn read_time<'de, D: Deserializer<'de>>(input: D) -> Result<Time, D::Error> {
    parse_time(&spelling(input)?, Clock::system().now()).map_err(Error::custom)
}

/// A value that may be written with quotes or without.
fn spelling<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(input)? {
        toml::Value::String(text) => text,
        value => value.to_string(),
    })
}

/// A table, or JSON in a string.
fn read_payload<'de, D: Deserializer<'de>>(input: D) -> Result<Payload, D::Error> {
    let payload = match toml::Value::deserialize(input)? {
        toml::Value::String(json) => Payload::from_json(&json),
        value => Payload::value(&value),
    };
    payload.map_err(Error::custom)
}

/// A value, read by its form.
struct One<F: Form>(F::Value);

impl<'de, F: Form> Deserialize<'de> for One<F> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_newtype_struct(F::NAME, OneVisitor::<F>(PhantomData)).map(Self)
    }
}

struct OneVisitor<F>(PhantomData<F>);

impl<'de, F: Form> Visitor<'de> for OneVisitor<F> {
    type Value = F::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(F::NAME)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, input: D) -> Result<F::Value, D::Error> {
        F::read(input)
    }

    fn visit_unit<E: Error>(self) -> Result<F::Value, E> {
        HANDED.take().and_then(F::take).ok_or_else(|| E::custom(format!("expected {}", F::NAME)))
    }
}

/// One value or several.
struct Many<F: Form>(Vec<F::Value>);

impl<'de, F: Form> Deserialize<'de> for Many<F> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_newtype_struct(LIST, ManyVisitor::<F>(PhantomData)).map(Self)
    }
}

struct ManyVisitor<F>(PhantomData<F>);

impl<'de, F: Form> Visitor<'de> for ManyVisitor<F> {
    type Value = Vec<F::Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, or a list", F::NAME)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_any(self)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![F::read(StrDeserializer::<E>::new(text))?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut values = Vec::new();
        while let Some(One::<F>(value)) = items.next_element()? {
            values.push(value);
        }
        Ok(values)
    }
}

pub(super) fn optional<'de, D: Deserializer<'de>, F: Form>(
    input: D,
) -> Result<Option<F::Value>, D::Error> {
    Ok(Option::<One<F>>::deserialize(input)?.map(|one| one.0))
}

pub(super) fn optional_list<'de, D: Deserializer<'de>, F: Form>(
    input: D,
) -> Result<Option<Vec<F::Value>>, D::Error> {
    Ok(Option::<Many<F>>::deserialize(input)?.map(|many| many.0))
}

pub(super) fn list<'de, D: Deserializer<'de>, F: Form>(
    input: D,
) -> Result<Vec<F::Value>, D::Error> {
    Ok(optional_list::<D, F>(input)?.unwrap_or_default())
}

/// For a key whose null does not mean that it was left out.
pub(super) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// Like [`present`], for a form.
pub(super) fn present_as<'de, D: Deserializer<'de>, F: Form>(
    input: D,
) -> Result<Option<F::Value>, D::Error> {
    Ok(Some(One::<F>::deserialize(input)?.0))
}

/// The keys that a struct reads, so that no reader keeps a list of its own.
pub fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut keys: &[&str] = &[];
    T::deserialize(KeyProbe(&mut keys)).ok();
    keys
}

/// Notes which keys it is asked for, and gives nothing.
struct KeyProbe<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for KeyProbe<'_> {
    type Error = value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = keys;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Error::custom(""))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
