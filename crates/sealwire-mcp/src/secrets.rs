//! The secrets that this process has given to servers, and masking them in what servers say.
//!
//! There is one set for all servers, since a file server can come upon another server's token.

pub mod shapes;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::rpc;

pub const MASK: &str = "[masked by Sealwire]";
/// A line of a longer secret, or a part of one in base64, is masked by itself from this length on.
const PART_BYTES_MIN: usize = 10;
/// Access tokens are renewed for as long as the gateway runs, so only the newest are kept.
const TOKENS_MAX: usize = 128;
const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

static KNOWN: RwLock<Secrets> = RwLock::new(Secrets::new());

/// Masks `secret` from now on, unless it is so short or plain that ordinary text has it too.
pub fn add(secret: &str) {
    KNOWN.write().add(secret);
}

/// The same for a node's key as a backup writes it, however the node itself was given it.
pub fn add_key(key: &sealwire::Keypair) {
    const PKCS8_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    add(&BASE64_STANDARD_NO_PAD.encode([PKCS8_HEAD, key.seed()].concat()));
}

/// The same for a token that will be replaced. Give it again whenever it is used.
pub fn add_token(token: &str) {
    if !KNOWN.read().tokens.iter().any(|known| known == token) {
        KNOWN.write().add_token(token);
    }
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
    lasting: BTreeSet<String>,
    /// The newest is the last.
    tokens: VecDeque<String>,
    /// It finds each spelling, and has what takes its place.
    finder: Option<(AhoCorasick, Vec<String>)>,
}

impl Secrets {
    const fn new() -> Self {
        Self { lasting: BTreeSet::new(), tokens: VecDeque::new(), finder: None }
    }

    fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if shapes::is_distinct(secret) && self.lasting.insert(secret.into()) {
            self.build_finder();
        }
    }

    fn add_token(&mut self, token: &str) {
        if shapes::is_distinct(token) {
            self.tokens.drain(..self.tokens.len().saturating_sub(TOKENS_MAX - 1));
            self.tokens.push_back(token.into());
            self.build_finder();
        }
    }

    fn build_finder(&mut self) {
        let secrets = self.lasting.iter().chain(&self.tokens);
        let spellings = BTreeMap::from_iter(secrets.flat_map(|secret| spellings(secret)));
        let mut finder = AhoCorasick::builder();
        let finder = finder.match_kind(MatchKind::LeftmostLongest).build(spellings.keys());
        let finder = finder.expect("secrets are far smaller than its limit");
        self.finder = Some((finder, spellings.into_values().collect()));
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

/// Each spelling of `secret`, and what takes its place.
fn spellings(secret: &str) -> impl Iterator<Item = (String, String)> {
    // Of the same length, so that a blob can still be decoded.
    let in_base64 =
        in_base64(secret).into_iter().map(|part| (part.clone(), "A".repeat(part.len())));
    let quoted = rpc::text(&secret);
    let escaped = quoted[1..quoted.len() - 1].to_owned();
    let is_telling = |line: &&str| line.len() >= PART_BYTES_MIN && shapes::is_random(line);
    let lines = secret.lines().map(str::trim).filter(is_telling).map(String::from);
    let in_url = utf8_percent_encode(secret, ESCAPED_IN_URLS).to_string();
    let plain = [secret.into(), escaped, secret.replace('/', "\\/"), in_url];
    in_base64.chain(plain.into_iter().chain(lines).map(|one| (one, MASK.into())))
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
    fn only_the_newest_tokens_are_kept_and_they_displace_no_other_secret() {
        let mut secrets = Secrets::new();
        secrets.add(SECRET);
        let token = |number| format!("made-up-{number}-token");
        (0..=TOKENS_MAX).for_each(|number| secrets.add_token(&token(number)));
        assert_eq!(secrets.mask(&token(0)), token(0));
        for secret in [&token(1), &token(TOKENS_MAX), SECRET] {
            assert_eq!(secrets.mask(secret), MASK);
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
