//! Capabilities, and the patterns that cover them.

use std::{fmt, str::FromStr, sync::Arc};

use foldhash::HashMap;

use crate::ParseError;
use crate::cbor::{Malformed, Reader, Wire, major, put_string};
use crate::limits::NAME_BYTES_MAX;

/// Lists the capabilities that the caller's grant covers.
pub const DISCOVER: &str = "sealwire.discover";
/// Tells what is left of a grant's uses and budgets.
pub const REMAINING: &str = "sealwire.remaining";
/// Asks an approver to approve a call under the same grant.
pub const APPROVE: &str = "sealwire.approve";
/// Stands in the header of a revocation, which is not about any one capability.
pub const REVOKE: &str = "sealwire.revoke";

/// A dotted verb such as `notes.export`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability(Arc<str>);

/// A capability, `notes.*` (whole segments) or `*`, which never covers the `sealwire.` ones.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern(Arc<str>);

fn is_capability(text: &str) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    let is_segment = |segment: &[u8]| !segment.is_empty() && segment.iter().all(is_plain);
    text.len() <= NAME_BYTES_MAX && text.as_bytes().split(|&byte| byte == b'.').all(is_segment)
}

fn is_pattern(text: &str) -> bool {
    text == "*" || is_capability(text.strip_suffix(".*").unwrap_or(text))
}

impl Capability {
    /// Whether any holder of a valid chain may call it. These concern only the caller's own grant.
    pub fn needs_no_rule(&self) -> bool {
        matches!(self.as_str(), DISCOVER | REMAINING | APPROVE)
    }

    /// Whether it asks an approver, which a person answers and no handler.
    #[inline]
    pub fn is_ask(&self) -> bool {
        self.as_str() == APPROVE
    }

    /// Whether it is one of those by which an auditor reads a node's log.
    #[inline]
    pub fn reads_log(&self) -> bool {
        let built_in = self.as_str().strip_prefix("sealwire.");
        built_in.is_some_and(|name| name.starts_with("audit.") || name.starts_with("payloads."))
    }
}

impl Pattern {
    /// Whether `capability` is this one, or under this wildcard.
    #[inline]
    pub fn matches(&self, capability: &Capability) -> bool {
        self.covers_text(&capability.0)
    }

    /// Whether everything that `other` matches is matched by this.
    pub fn covers(&self, other: &Self) -> bool {
        self.covers_text(&other.0)
    }

    #[inline]
    fn covers_text(&self, text: &str) -> bool {
        match self.0.strip_suffix('*') {
            None => *self.0 == *text,
            Some("") => !text.starts_with("sealwire."),
            Some(prefix) => text.starts_with(prefix),
        }
    }

    /// Whether it covers only capabilities of Sealwire's own.
    pub fn is_built_in(&self) -> bool {
        self.0.starts_with("sealwire.")
    }

    /// A capability that stands for it: itself, or one under it that no narrower rule names.
    pub fn sample(&self) -> Option<Capability> {
        self.0.replace('*', "-").parse().ok()
    }

    /// Orders the patterns that cover one capability: the greatest is the most specific.
    #[inline]
    pub fn specificity(&self) -> usize {
        if self.0.ends_with('*') { self.0.len() } else { usize::MAX }
    }
}

impl From<Capability> for Pattern {
    fn from(capability: Capability) -> Self {
        Self(capability.0)
    }
}

/// Values by pattern, of which the most specific match wins.
#[derive(Clone, Debug)]
pub struct PatternMap<V> {
    exact: HashMap<Arc<str>, V>,
    /// The most specific first.
    wildcards: Vec<(Pattern, V)>,
}

impl<V> PatternMap<V> {
    /// The value of the most specific pattern that matches.
    #[inline]
    pub fn get(&self, capability: &Capability) -> Option<&V> {
        let wildcard = || self.wildcards.iter().find(|(pattern, _)| pattern.matches(capability));
        self.exact.get(&capability.0).or_else(|| wildcard().map(|(_, value)| value))
    }

    /// In alphabetical order.
    pub fn patterns(&self) -> Vec<Pattern> {
        let wildcards = self.wildcards.iter().map(|(pattern, _)| pattern.clone());
        let mut all: Vec<_> = self.exact.keys().cloned().map(Pattern).chain(wildcards).collect();
        all.sort_unstable();
        all
    }
}

impl<V> FromIterator<(Pattern, V)> for PatternMap<V> {
    fn from_iter<I: IntoIterator<Item = (Pattern, V)>>(items: I) -> Self {
        let (mut wildcards, exact): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|(pattern, _)| pattern.0.ends_with('*'));
        wildcards.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.specificity()));
        Self { exact: exact.into_iter().map(|(name, value)| (name.0, value)).collect(), wildcards }
    }
}

macro_rules! checked_name {
    ($name:ident, $is_valid:path, $what:literal, $form:literal) => {
        impl $name {
            /// As it is written.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
        impl FromStr for $name {
            type Err = ParseError;
            fn from_str(text: &str) -> Result<Self, ParseError> {
                if $is_valid(text) {
                    return Ok(Self(text.into()));
                }
                Err(ParseError(format!(
                    "{text:?} is not {}: write {}, in at most {NAME_BYTES_MAX} bytes",
                    $what, $form
                )))
            }
        }
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                put_string(out, major::TEXT, self.0.as_bytes());
            }
            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                let text = Some(reader.text()?).filter(|text| $is_valid(text));
                text.map(|text| Self(text.into())).ok_or(Malformed(concat!("not ", $what)))
            }
        }
        crate::serde_as_text!($name);
    };
}
checked_name!(
    Capability,
    is_capability,
    "a capability",
    "words of ASCII letters, digits, `_` and `-` joined by dots, such as notes.export"
);
checked_name!(Pattern, is_pattern, "a pattern", "a capability such as notes.export, notes.* or *");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_segments_and_star_spares_the_built_ins() {
        for (pattern, capability, expected) in [
            ("notes.export", "notes.export", true),
            ("notes.export", "notes.exports", false),
            ("notes.*", "notes.a.b", true),
            ("notes.*", "notes", false),
            ("notes.*", "notesx.a", false),
            ("*", "pay.send", true),
            ("*", "sealwire.audit", false),
            ("sealwire.*", "sealwire.audit", true),
        ] {
            let matches = pattern.parse::<Pattern>().unwrap().matches(&capability.parse().unwrap());
            assert_eq!(matches, expected, "{pattern} on {capability}");
        }
    }

    #[test]
    fn partial_wildcards_and_empty_segments_are_not_patterns() {
        for text in ["", "notes*", "*.a", "a..b", ".a", "a.", "a b", "é", ".*"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
