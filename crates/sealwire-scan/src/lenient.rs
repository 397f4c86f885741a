//! JSON as real servers write it, and as JavaScript's or Python's parser takes it.

use std::borrow::Cow;

/// Replaces half of a surrogate pair with U+FFFD, and `NaN` and `Infinity` with `null`.
pub fn mend(json: &str) -> Cow<'_, str> {
    rewrite(json, |token| match token {
        "NaN" | "Infinity" | "-Infinity" => Some("null".into()),
        _ if token.starts_with('"') && may_have_surrogates(token) => Some(mend_string(token)),
        _ => None,
    })
}

/// Writes each integer beyond 64 bits as a double, which is how JavaScript reads it.
pub fn widen_integers(json: &str) -> Cow<'_, str> {
    rewrite(json, |token| {
        let digits = token.strip_prefix('-').unwrap_or(token);
        let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        let is_wide = is_integer && token.parse::<i64>().is_err() && token.parse::<u64>().is_err();
        is_wide.then(|| format!("{token}.0"))
    })
}

pub fn may_have_surrogates(json: &str) -> bool {
    json.contains("\\ud") || json.contains("\\uD")
}

/// Offers `replace` each string, with its quotes, and each number or word.
fn rewrite(json: &str, replace: impl Fn(&str) -> Option<String>) -> Cow<'_, str> {
    let bytes = json.as_bytes();
    let is_separator = |byte: u8| b"{}[],: \t\r\n".contains(&byte);
    let mut rewritten = String::new();
    let mut copied = 0;
    let mut end = 0;
    while end < bytes.len() {
        let start = end;
        end += 1;
        if is_separator(bytes[start]) {
            continue;
        } else if bytes[start] == b'"' {
            while end < bytes.len() && bytes[end] != b'"' {
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            end = bytes.len().min(end + 1);
        } else {
            while end < bytes.len() && !is_separator(bytes[end]) {
                end += 1;
            }
        }
        if let Some(new) = replace(&json[start..end]) {
            rewritten.extend([&json[copied..start], &new]);
            copied = end;
        }
    }
    match copied {
        0 => json.into(),
        _ => (rewritten + &json[copied..]).into(),
    }
}

fn mend_string(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(rest.len());
    while let Some(start) = rest.find('\\') {
        mended.push_str(&rest[..start]);
        rest = &rest[start..];
        let (length, is_lone) = match unit(rest) {
            Some(0xd800..0xdc00) if matches!(unit(&rest[6..]), Some(0xdc00..0xe000)) => (12, false),
            Some(0xd800..0xe000) => (6, true),
            _ if rest.starts_with("\\\\") => (2, false),
            _ => (1, false),
        };
        mended.push_str(if is_lone { "\\ufffd" } else { &rest[..length] });
        rest = &rest[length..];
    }
    mended + rest
}
