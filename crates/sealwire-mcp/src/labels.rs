//! The rule of two: untrusted input, sensitive data and the outside never meet unconfirmed.

pub(crate) mod advice;

use std::fmt;
use std::str::FromStr;

use sealwire::internal::proto::ParseError;

use crate::lock::Approval;

const NAMES: [&str; 3] = ["untrusted", "sensitive", "external"];

/// What a tool, prompt or resource does, or what a conversation has done. Written `untrusted,sensitive,external` or `none`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Labels(u8);

impl Labels {
    pub const NONE: Self = Self(0);
    pub const UNTRUSTED: Self = Self(0b001);
    pub const SENSITIVE: Self = Self(0b010);
    pub const EXTERNAL: Self = Self(0b100);
    pub const ALL: Self = Self(0b111);

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether a call with these labels acts on the outside, and joins all three with what is `done`.
    /// What only reads can leak nothing, whatever came before it.
    pub fn joins_all(self, done: Self) -> bool {
        self.with(Self::EXTERNAL) == self && self.with(done) == Self::ALL
    }
}

/// What the operator said about all that one call may reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Caution {
    /// `None` if any of it has no labels.
    pub given: Option<Labels>,
    pub confirm: bool,
}

impl Caution {
    pub fn of(approval: Option<&Approval>) -> Self {
        let given = approval.and_then(|approval| approval.labels);
        Self { given, confirm: approval.is_some_and(|approval| approval.confirm) }
    }

    pub fn with(self, other: Self) -> Self {
        let given = self.given.zip(other.given).map(|(own, other)| own.with(other));
        Self { given, confirm: self.confirm || other.confirm }
    }

    pub fn labels(self) -> Labels {
        self.given.unwrap_or(Labels::ALL)
    }

    pub fn needs_confirmation(self, done: Labels) -> bool {
        self.confirm || self.labels().joins_all(done)
    }
}

impl fmt::Display for Caution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.labels(), if self.confirm { " confirm" } else { "" })
    }
}

impl FromStr for Labels {
    type Err = ParseError;

    /// First letters do too.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().to_lowercase();
        match text.as_str() {
            "none" => return Ok(Self::NONE),
            "all" => return Ok(Self::ALL),
            _ => {}
        }
        let words = text.split([',', ' ']).filter(|word| !word.is_empty());
        let bit = |word| NAMES.iter().position(|name| word == *name || word == &name[..1]);
        let bits = words.map(bit).try_fold(0, |bits, bit| Some(bits | 1 << bit?));
        bits.filter(|bits| *bits != 0).map(Self).ok_or_else(|| {
            ParseError(format!(
                "{text:?} is not labels: write any of {}, or none",
                NAMES.join(", ")
            ))
        })
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = (0..3).filter(|bit| self.0 & 1 << bit != 0).map(|n| NAMES[n]).collect();
        f.write_str(&if names.is_empty() { "none".into() } else { names.join(",") })
    }
}

sealwire::internal::proto::serde_as_text!(Labels);
