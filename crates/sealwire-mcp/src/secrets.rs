//! The secrets that this process has given to servers, and masking them in what servers say.
//!
//! There is one set for all servers, since a file server can come upon another server's token.

pub mod shapes;

use std::borrow::Cow;
use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::rpc;

pub const MASK: &str = "[masked by Sealwire]";
/// A line of a longer secret, or a part of one in base64, is masked by itself from this length on.
const PART_BYTES_MIN: usize = 10;
const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

static KNOWN: RwLock<Secrets> = RwLock::new(Secrets::new());

/// Masks `secret` from now on, unless it is so short or plain that ordinary text has it too.
pub fn add(secret: &str) {
    KNOWN.write().add(secret);
}

pub fn mask(text: String) -> String {
    match KNOWN.read().mask(&text) {
        Cow::Owned(masked) => masked,
        Cow::Borrowed(_) => text,
    }
}

/// Masks within the strings of a JSON text, however they are escaped. All else stays as it is.
pub fn mask_json(text: String) -> String {
    KNOWN.read().mask_json(text)
}

struct Secrets {
    /// Each spelling, and what takes its place.
    spellings: BTreeMap<String, String>,
    finder: Option<(AhoCorasick, Vec<String>)>,
}

impl Secrets {
    const fn new() -> Self {
        Self { spellings: BTreeMap::new(), finder: None }
    }

    fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if !shapes::is_distinct(secret) || self.spellings.contains_key(secret) {
            return;
        }
        for part in in_base64(secret) {
            // Of the same length, so that a blob can still be decoded.
            self.spellings.insert(part.clone(), "A".repeat(part.len()));
        }
        let escaped = |text: &str| {
            let quoted = rpc::text(&text);
            quoted[1..quoted.len() - 1].to_owned()
        };
        let is_telling = |line: &&str| line.len() >= PART_BYTES_MIN && shapes::is_random(line);
        let lines = secret.lines().map(str::trim).filter(is_telling).map(String::from);
        let in_url = utf8_percent_encode(secret, ESCAPED_IN_URLS).to_string();
        let spellings = [secret.into(), escaped(secret), secret.replace('/', "\\/"), in_url];
        self.spellings.extend(spellings.into_iter().chain(lines).map(|one| (one, MASK.into())));
        let mut finder = AhoCorasick::builder();
        let finder = finder.match_kind(MatchKind::LeftmostLongest).build(self.spellings.keys());
        let finder = finder.expect("secrets are far smaller than its limit");
        self.finder = Some((finder, self.spellings.values().cloned().collect()));
    }

    fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.finder {
            Some((finder, masks)) if finder.is_match(text) => {
                finder.replace_all(text, masks).into()
            }
            _ => text.into(),
        }
    }

    fn mask_json(&self, text: String) -> String {
        if !self.finder.as_ref().is_some_and(|(all, _)| text.contains('\\') || all.is_match(&text))
        {
            return text;
        }
        let mut masked = String::with_capacity(text.len());
        let mut rest = text.as_str();
        while let Some((before, string, after)) = next_string(rest) {
            masked += before;
            match serde_json::from_str::<String>(string) {
                Ok(decoded) => match self.mask(&decoded) {
                    Cow::Owned(changed) => masked += &rpc::text(&changed),
                    Cow::Borrowed(_) => masked += string,
                },
                // Half a surrogate pair, which JavaScript writes and Rust cannot hold.
                Err(_) => masked += &self.mask(string),
            }
            rest = after;
        }
        masked + rest
    }
}

/// Splits JSON text around its first string, which keeps its quotation marks.
pub fn next_string(json: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = json.split_at(json.find('"')?);
    let mut end = 1;
    while *rest.as_bytes().get(end)? != b'"' {
        end += if rest.as_bytes()[end] == b'\\' { 2 } else { 1 };
    }
    let (string, after) = rest.split_at(end + 1);
    Some((before, string, after))
}

/// The characters that the secret alone decides, for each of the three places where it can begin.
fn in_base64(secret: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for skipped in 0..3 {
        let whole = &secret.as_bytes()[skipped..];
        let whole = &whole[..whole.len() / 3 * 3];
        parts.extend([BASE64_STANDARD_NO_PAD.encode(whole), BASE64_URL_SAFE_NO_PAD.encode(whole)]);
    }
    parts.retain(|part| part.len() >= PART_BYTES_MIN);
    parts
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use serde_json::{Value, json};

    use super::*;

    const SECRET: &str = "made/up \"tok\u{e9}n\"+5512";

    fn masked(json: &str) -> Value {
        let mut secrets = Secrets::new();
        ["postgres", "12345", SECRET].into_iter().for_each(|secret| secrets.add(secret));
        serde_json::from_str(&secrets.mask_json(json.into())).unwrap()
    }

    #[test]
    fn a_secret_is_masked_however_it_is_spelt() {
        for json in [
            rpc::text(&SECRET),
            r#""\u006dade\/up \"tok\u00E9n\"+5512""#.into(),
            r#""made%2Fup%20%22tok%C3%A9n%22%2B5512""#.into(),
        ] {
            assert_eq!(masked(&json), MASK, "{json}");
        }
        let nested = json!({SECRET: json!([SECRET]).to_string()}).to_string();
        assert_eq!(masked(&nested), json!({MASK: json!([MASK]).to_string()}));
    }

    #[test]
    fn a_blob_loses_the_secret_and_stays_base64() {
        for before in ["", "a", "ab"] {
            let blob = rpc::text(&BASE64_STANDARD.encode(format!("{before}{SECRET} end")));
            let decoded = BASE64_STANDARD.decode(masked(&blob).as_str().unwrap()).unwrap();
            let decoded = String::from_utf8_lossy(&decoded);
            assert!(decoded.ends_with(" end") && !decoded.contains("tok"), "{decoded}");
        }
    }

    #[test]
    fn plain_words_and_all_other_text_stay() {
        let json = r#"{"postgres": [12345, "12345", "\\", "a\"b"]}"#;
        assert_eq!(masked(json), serde_json::from_str::<Value>(json).unwrap());
    }

    #[test]
    fn any_text_is_split_into_its_own_parts() {
        let pieces = ["\"", "\\", "\u{e9}", "a"];
        for number in 0..4usize.pow(7) {
            let text = String::from_iter((0..7).map(|place| pieces[number >> (2 * place) & 3]));
            assert!(next_string(&text).is_none_or(|(a, b, c)| [a, b, c].concat() == text));
        }
    }
}
