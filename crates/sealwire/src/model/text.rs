//! Text for people: spans of time, and other parties' words made safe to print.

mod parse;

use std::time::Duration;

use sealwire_proto::Identity;

pub use parse::{check_age, check_keys, parse_grants, parse_size, parse_span, parse_time};

/// `text`, with controls and invisible characters written as escapes, so that it stays text in a
/// terminal.
pub fn printable(text: &str) -> String {
    let is_plain = |c: char| matches!(c, '"' | '\'' | '\\') || c.escape_debug().len() == 1;
    text.chars()
        .map(|c| if is_plain(c) { c.to_string() } else { c.escape_unicode().to_string() })
        .collect()
}

/// Whether `text` is a W3C `traceparent`: a version, a trace, a span and flags, in lower-case hex.
pub fn is_traceparent(text: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    let is_set = |id: &str| id.bytes().any(|digit| digit != b'0');
    let fields: Vec<_> = text.split('-').collect();
    let [version, trace, span, flags, later @ ..] = &fields[..] else { return false };
    [version, trace, span, flags].map(|field| field.len()) == [2, 32, 16, 2]
        && fields.iter().all(|field| is_hex(field))
        && is_set(trace)
        && is_set(span)
        // Only later versions may have more fields.
        && *version != "ff"
        && (*version != "00" || later.is_empty())
}

/// Enough of an identity to tell it from its neighbours in a message. Not for decisions.
pub fn short(identity: &Identity) -> String {
    let text = identity.to_string();
    format!("…{}", &text[text.len() - 8..])
}

/// Such as `2h 5m` or `350ms`.
pub fn span(span: Duration) -> String {
    let rounded = match span.as_secs() {
        0 => Duration::from_millis(span.as_millis() as u64),
        seconds => Duration::from_secs(seconds),
    };
    format!("{:#}", jiff::SignedDuration::try_from(rounded).unwrap_or(jiff::SignedDuration::MAX))
}

/// So many seconds.
pub const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// So many minutes.
pub const fn minutes(minutes: u64) -> Duration {
    Duration::from_mins(minutes)
}

/// So many hours.
pub const fn hours(hours: u64) -> Duration {
    Duration::from_hours(hours)
}
