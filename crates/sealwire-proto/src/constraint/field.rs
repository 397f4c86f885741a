//! The way from a call's arguments down to one of them.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::{ConstraintError, words};
use crate::cbor::{self, Malformed, Reader, Wire};
use crate::limits::FIELD_SEGMENTS_MAX;
use crate::value::{Key, Number, Quoted, ValueRef, is_bare_in_key};

/// An argument, perhaps nested: `options.mode`. A key that is not a plain word is quoted
/// (`labels."app.kind"`), and `[]` stands for every item of a list (`files[].path`).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field(pub(super) Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Segment {
    Key(String),
    EveryItem,
}

impl Field {
    /// The one value here. A field with `[]` has none.
    pub fn get<'a>(&self, args: ValueRef<'a>) -> Option<ValueRef<'a>> {
        self.0.iter().try_fold(args, |value, segment| match segment {
            Segment::Key(key) => value.get(key),
            Segment::EveryItem => None,
        })
    }

    /// The whole number here, 0 or more, to charge to a budget.
    pub fn amount(&self, args: ValueRef) -> Option<u64> {
        match self.get(args)?.number()?.normal() {
            Number::Unsigned(amount) => Some(amount),
            _ => None,
        }
    }

    /// Whether the field has no `[]`, which a budget's field must not have.
    pub(crate) fn is_single(&self) -> bool {
        !self.0.contains(&Segment::EveryItem)
    }

    /// Takes a field off the front of `rest`.
    pub(super) fn take_words(rest: &mut &str) -> Result<Self, String> {
        let mut segments = Vec::new();
        loop {
            segments.push(Segment::Key(match words::take_quoted(rest)? {
                Some(key) => key,
                None => match words::take_while(rest, is_bare_in_key) {
                    "" => return Err("a field's name is missing, as in `options.mode`".into()),
                    key => key.into(),
                },
            }));
            while words::eat(rest, "[]") {
                segments.push(Segment::EveryItem);
            }
            if rest.starts_with('[') {
                return Err("a list is entered with `[]`, which means every item".into());
            }
            if segments.len() > FIELD_SEGMENTS_MAX {
                return Err(format!("a field has at most {FIELD_SEGMENTS_MAX} segments"));
            }
            if !words::eat(rest, ".") {
                return Ok(Self(segments));
            }
        }
    }
}

impl FromStr for Field {
    type Err = ConstraintError;

    fn from_str(text: &str) -> Result<Self, ConstraintError> {
        let mut rest = words::trim(text);
        let reason = match Self::take_words(&mut rest) {
            Ok(field) if rest.is_empty() => return Ok(field),
            Ok(_) => "put a key that is not a plain word in double quotes".into(),
            Err(reason) => reason,
        };
        Err(ConstraintError(format!("cannot read the field {}: {reason}", Quoted(text))))
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, segment)| match segment {
            Segment::Key(key) if index == 0 => Key(key).fmt(f),
            Segment::Key(key) => write!(f, ".{}", Key(key)),
            Segment::EveryItem => f.write_str("[]"),
        })
    }
}

impl Wire for Field {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let segments = reader.list(FIELD_SEGMENTS_MAX)?;
        match segments.first() {
            Some(Segment::Key(_)) => Ok(Self(segments)),
            _ => Err(Malformed("a field does not start with a key")),
        }
    }
}

impl Wire for Segment {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Key(key) => key.put(out),
            Self::EveryItem => out.push(cbor::NULL),
        }
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(reader.read::<Option<String>>()?.map_or(Self::EveryItem, Self::Key))
    }
}
