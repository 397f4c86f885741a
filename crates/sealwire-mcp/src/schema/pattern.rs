//! Regular expressions as JavaScript reads them without the flag `u` (Annex B of ECMA-262).

use serde_json::{Map, Value};

/// Rewrites the patterns of one schema that do not compile as they are.
pub fn translate_all(keywords: &mut Map<String, Value>, compiles: impl Fn(&str) -> bool) {
    let fit = |pattern: String| if compiles(&pattern) { pattern } else { translate(&pattern) };
    if let Some(Value::String(pattern)) = keywords.get_mut("pattern") {
        *pattern = fit(std::mem::take(pattern));
    }
    if let Some(Value::Object(named)) = keywords.get_mut("patternProperties") {
        *named = std::mem::take(named).into_iter().map(|(key, one)| (fit(key), one)).collect();
    }
}

/// Escapes what Annex B takes literally, and drops the backslashes that it ignores.
fn translate(pattern: &str) -> String {
    let is_class = |text: &str| {
        text.strip_prefix('\\').is_some_and(|rest| rest.starts_with(['d', 'D', 's', 'S', 'w', 'W']))
    };
    let pattern = pattern.replace("[^]", r"[\s\S]");
    let mut rest = pattern.as_str();
    let mut translated = String::new();
    let mut is_in_set = false;
    let mut is_after_class = false;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => escape_length(rest),
            '{' if !is_in_set => quantifier_length(rest).unwrap_or(1),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        let is_literal = match token {
            "-" => is_in_set && (is_after_class || is_class(rest)),
            "[" => std::mem::replace(&mut is_in_set, true),
            "]" => !std::mem::replace(&mut is_in_set, false),
            "{" | "}" => true,
            _ => false,
        };
        let is_needless = |c: char| !c.is_ascii_alphanumeric() && !r"^$\.*+?()[]{}|-".contains(c);
        match token.strip_prefix('\\') {
            Some(plain) if plain.starts_with(is_needless) => translated.push_str(plain),
            _ if is_literal => translated.extend(["\\", token]),
            _ => translated.push_str(token),
        }
        is_after_class = is_class(token);
    }
    translated
}

/// `\p{L}` is one escape.
fn escape_length(text: &str) -> usize {
    let has_braces = ["\\p{", "\\P{", "\\u{"].iter().any(|start| text.starts_with(start));
    let braced = text.find('}').filter(|_| has_braces).map(|end| end + 1);
    braced.unwrap_or_else(|| text.chars().take(2).map(char::len_utf8).sum())
}

/// Of `{2}`, `{2,}` or `{2,5}`.
fn quantifier_length(text: &str) -> Option<usize> {
    let (bounds, _) = text[1..].split_once('}')?;
    let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    (is_number(least) && (most.is_empty() || is_number(most))).then_some(bounds.len() + 2)
}
