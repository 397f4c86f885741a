//! Constraints on a call's arguments. `docs/constraints.md` gives their words and exact meaning.

mod arguments;
mod field;
mod issue;
mod network;
mod path;
mod pattern;
#[cfg(test)]
mod tests;
mod words;

use std::fmt;
use std::sync::OnceLock;

use crate::cbor::{self, Malformed, Reader, Wire, major};
use crate::limits::CONSTRAINT_STEPS_MAX;
use crate::value::{self, Number, Quoted, ValueError, ValueRef, View};
use crate::{wire_enum, wire_struct};

pub use arguments::{Arguments, Violation};
pub use field::Field;
pub use network::{Network, UrlPrefix};
pub use pattern::{Glob, Regex};

/// A mistake in a condition, with its remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConstraintError(String);

/// A constraint on one field. It parses from, and displays as, plain words: `amount <= 500`.
#[derive(Clone, PartialEq, Eq)]
pub struct Condition {
    pub field: Field,
    pub constraint: Constraint,
}
wire_struct!(Condition { field, constraint } where Condition::check_form);
crate::serde_as_text!(Condition);

impl Condition {
    /// For a threshold such as `cents > 5000`, the other side of it: `cents <= 5000`.
    pub fn other_side(&self) -> Option<Self> {
        let flip = |bound: &Bound| Some(Bound { inclusive: !bound.inclusive, ..bound.clone() });
        let constraint = match &self.constraint {
            Constraint::Range { min: Some(min), max: None } => {
                Constraint::Range { min: None, max: flip(min) }
            }
            Constraint::Range { min: None, max: Some(max) } => {
                Constraint::Range { min: flip(max), max: None }
            }
            _ => return None,
        };
        Some(Self { field: self.field.clone(), constraint })
    }

    /// Refuses what plain words could not say.
    fn check_form(&self) -> Result<(), Malformed> {
        let sound = match &self.constraint {
            Constraint::Range { min, max } => {
                let mut bounds = min.iter().chain(max).peekable();
                bounds.peek().is_some() && bounds.all(|bound| bound.number().is_some())
            }
            Constraint::PathUnder(directories) => !directories.is_empty(),
            Constraint::Url(prefixes) => !prefixes.is_empty(),
            Constraint::Cidr(networks) => !networks.is_empty(),
            _ => true,
        };
        if sound { Ok(()) } else { Err(Malformed("a constraint lacks its number or its list")) }
    }
}

/// What a field's value must be. A value of another type fails: nothing is converted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Constraint {
    /// Anything, or absent.
    Any,
    Equals(Literal),
    OneOf(Vec<Literal>),
    /// A number within the bounds.
    Range {
        min: Option<Bound>,
        max: Option<Bound>,
    },
    /// Characters of a text, bytes, items of a list or entries of a map. Both ends count as inside.
    Length {
        min: u64,
        max: Option<u64>,
    },
    /// A list whose every item is one of these.
    Subset(Vec<Literal>),
    /// An absolute path at or below one of these directories.
    PathUnder(Vec<String>),
    /// A URL at or below one of these.
    Url(Vec<Lazy<UrlPrefix>>),
    /// An IP address in one of these networks.
    Cidr(Vec<Lazy<Network>>),
    Glob(Lazy<Glob>),
    /// Text that matches as a whole.
    Regex(Lazy<Regex>),
}
wire_enum!(Constraint {
    0 => Any,
    1 => Equals(literal),
    2 => OneOf(literals),
    3 => Range { min, max },
    4 => Length { min, max },
    5 => Subset(literals),
    6 => PathUnder(directories),
    7 => Url(prefixes),
    8 => Cidr(networks),
    9 => Glob(glob),
    10 => Regex(regex),
});

impl Constraint {
    fn admits(&self, value: ValueRef, steps: &mut Steps) -> bool {
        match self {
            Self::Any => true,
            Self::Equals(literal) => is_among(value, std::slice::from_ref(literal), steps),
            Self::OneOf(literals) => is_among(value, literals, steps),
            Self::Range { min, max } => value.number().is_some_and(|number| {
                min.as_ref().is_none_or(|min| min.is_below(number))
                    && max.as_ref().is_none_or(|max| max.is_above(number))
            }),
            Self::Length { min, max } => {
                let length = match value.view() {
                    Some(View::Text(text)) => text.chars().count(),
                    Some(View::Bytes(bytes)) => bytes.len(),
                    Some(View::List(items)) => items.len(),
                    Some(View::Map(entries)) => entries.len(),
                    _ => return false,
                };
                (*min..=max.unwrap_or(u64::MAX)).contains(&(length as u64))
            }
            Self::Subset(literals) => value
                .items()
                .is_some_and(|mut items| items.all(|item| is_among(item, literals, steps))),
            Self::PathUnder(directories) => {
                steps.read(value, directories.len()).is_some_and(|text| {
                    directories.iter().any(|directory| path::is_under(text, directory))
                        && path::is_plain(text)
                })
            }
            Self::Url(prefixes) => steps
                .read(value, prefixes.len())
                .and_then(|text| UrlPrefix::of_url(text).ok())
                .is_some_and(|url| compiled(prefixes).any(|prefix| prefix.covers(&url))),
            Self::Cidr(networks) => steps
                .read(value, networks.len())
                .and_then(Network::of_address)
                .is_some_and(|address| compiled(networks).any(|network| network.covers(&address))),
            Self::Glob(glob) => glob.get().is_ok_and(|glob| glob.admits(value, steps)),
            Self::Regex(regex) => regex.get().is_ok_and(|regex| regex.admits(value, steps)),
        }
    }
}

fn is_among(value: ValueRef, literals: &[Literal], steps: &mut Steps) -> bool {
    literals.iter().any(|literal| steps.spend(literal.0.len()) && literal.value() == value)
}

fn compiled<T: Compile>(sources: &[Lazy<T>]) -> impl Iterator<Item = &T> {
    sources.iter().filter_map(|source| source.get().ok())
}

/// The work that one rule may still spend on one message. Running out fails the condition.
struct Steps {
    left: usize,
    has_run_out: bool,
}

impl Steps {
    fn new() -> Self {
        Self { left: CONSTRAINT_STEPS_MAX, has_run_out: false }
    }

    fn spend(&mut self, steps: usize) -> bool {
        let Some(left) = self.left.checked_sub(steps) else {
            self.has_run_out = true;
            return false;
        };
        self.left = left;
        true
    }

    /// The value's text, if there are steps left to read it `times` times.
    fn read<'a>(&mut self, value: ValueRef<'a>, times: usize) -> Option<&'a str> {
        value.text().filter(|text| self.spend(times.saturating_mul(text.len() + 1)))
    }
}

/// A structured value inside a constraint.
#[derive(Clone, PartialEq, Eq)]
pub struct Literal(Box<[u8]>);

impl Literal {
    pub fn new<T: serde::Serialize + ?Sized>(value: &T) -> Result<Self, ValueError> {
        value::encode(value).map(|bytes| Self(bytes.into()))
    }

    pub fn value(&self) -> ValueRef<'_> {
        ValueRef::new(&self.0)
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.value())
    }
}

impl Wire for Literal {
    fn put(&self, out: &mut Vec<u8>) {
        cbor::put_string(out, major::BYTES, &self.0);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let bytes = reader.bytes()?;
        value::check_json(bytes).map(|()| Self(bytes.into()))
    }
}

/// One end of a range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bound {
    pub limit: Literal,
    pub inclusive: bool,
}
wire_struct!(Bound { limit, inclusive });

impl Bound {
    fn number(&self) -> Option<Number> {
        self.limit.value().number()
    }

    fn is_below(&self, number: Number) -> bool {
        self.number().is_some_and(|limit| limit < number || self.inclusive && limit == number)
    }

    fn is_above(&self, number: Number) -> bool {
        self.number().is_some_and(|limit| limit > number || self.inclusive && limit == number)
    }
}

/// What a [`Lazy`] text compiles to.
pub trait Compile: Sized {
    /// The error says what is wrong and what to write instead.
    fn compile(source: &str) -> Result<Self, String>;
}

/// Text that is compiled once, on first use. Strangers send grants, so decoding one compiles
/// nothing. Text that does not compile admits no value.
#[derive(Clone)]
pub struct Lazy<T> {
    source: String,
    compiled: OnceLock<Box<Result<T, String>>>,
}

impl<T> Lazy<T> {
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), compiled: OnceLock::new() }
    }
}

impl<T: Compile> Lazy<T> {
    fn get(&self) -> Result<&T, &String> {
        self.compiled.get_or_init(|| Box::new(T::compile(&self.source))).as_ref().as_ref()
    }
}

impl<T> AsRef<str> for Lazy<T> {
    fn as_ref(&self) -> &str {
        &self.source
    }
}

impl<T> PartialEq for Lazy<T> {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl<T> Eq for Lazy<T> {}

impl<T> fmt::Debug for Lazy<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Quoted(&self.source))
    }
}

impl<T> Wire for Lazy<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.source.put(out);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.text().map(Self::new)
    }
}
