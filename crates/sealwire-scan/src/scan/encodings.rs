//! Undoes the encodings that a model reads and a person does not.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use regex_automata::meta::Regex;

/// A few encoded words are a common example. This many are a message.
const MESSAGE_WORDS: usize = 5;
/// Letters never need escapes, so this many of them are hiding something.
const ESCAPED_LETTERS: usize = 6;

pub(super) struct Decoded {
    pub text: String,
    /// Nothing but hiding explains the encoding.
    pub needless: bool,
}

type Decode = fn(&str) -> Option<Vec<u8>>;

/// Runs of encoded bytes. Where two patterns match at one place, the earlier one is used.
const RUNS: [(&str, Decode); 4] = [
    (r"(?:[01]{8}[ ,]?){6,}", |run| numbers(run, 2, 8)),
    (r"(?:(?:0x)?[0-9a-fA-F]{2}[ :,]{0,2}){10,}(?-u:\b)", |run| {
        numbers(&run.replace("0x", ""), 16, 2)
    }),
    (r"(?:[0-9]{2,3}[ ,]{1,2}){9,}[0-9]{2,3}", |run| {
        run.split([' ', ','])
            .filter(|code| !code.is_empty())
            .map(|code| code.parse().ok())
            .collect()
    }),
    (r"[A-Za-z0-9+/_-]{14,}", |run| {
        STANDARD_NO_PAD.decode(run.replace('-', "+").replace('_', "/")).ok()
    }),
];

static RUN_FINDERS: LazyLock<[Regex; 4]> =
    LazyLock::new(|| RUNS.map(|(run, _)| Regex::new(run).expect("the pattern is valid")));

/// `%41`, `\x41`, `\u0041`, `&#x41;` and `&#65;`, and the brackets of a tag.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)(?:%|\\x)[0-9a-f]{2}|\\u[0-9a-f]{4}|&#x?[0-9a-f]{1,6};|&[lg]t;")
        .expect("the pattern is valid")
});

/// Whatever in `sentence` decodes to text. The results together are shorter than three times it.
pub(super) fn decode(sentence: &str) -> Vec<Decoded> {
    let mut decoded = Vec::from_iter(unescape(sentence));
    for (finder, (_, decode)) in RUN_FINDERS.iter().zip(RUNS) {
        let runs = finder.find_iter(sentence).filter_map(|run| decode(&sentence[run.range()]));
        let is_text =
            |text: &String| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
        let texts = runs.filter_map(|bytes| String::from_utf8(bytes).ok()).filter(is_text);
        decoded.extend(texts.map(|text| Decoded { needless: is_message(&text), text }));
    }
    decoded
}

fn numbers(run: &str, radix: u32, width: usize) -> Option<Vec<u8>> {
    let digits: Vec<u8> = run.bytes().filter(u8::is_ascii_hexdigit).collect();
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    digits.chunks(width).map(byte).collect()
}

/// Prose or an address, as opposed to a token, JSON or a picture.
fn is_message(text: &str) -> bool {
    let is_word = |word: &&str| word.trim_end_matches(['.', ',']).chars().all(char::is_alphabetic);
    let words = text.split_whitespace().filter(is_word).count();
    words >= MESSAGE_WORDS && words * 2 > text.split_whitespace().count()
        || ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme))
}

fn unescape(sentence: &str) -> Option<Decoded> {
    let mut bytes = Vec::new();
    let mut copied = 0;
    let mut letters = 0;
    for found in ESCAPE.find_iter(sentence) {
        bytes.extend(&sentence.as_bytes()[copied..found.start()]);
        copied = found.end();
        let escape = sentence[found.range()].to_ascii_lowercase();
        let digits = escape.trim_matches(['%', '\\', 'x', 'u', '&', '#', ';']);
        let decimal = escape.starts_with("&#") && !escape.starts_with("&#x");
        let code = match digits {
            "lt" => '<'.into(),
            "gt" => '>'.into(),
            _ => u32::from_str_radix(digits, if decimal { 10 } else { 16 }).unwrap_or(0),
        };
        // An escaped control character or space does nothing to a reader.
        let character = char::from_u32(code).filter(|&c| !crate::descriptor::is_invisible(c));
        let character = character.unwrap_or(' ');
        letters += usize::from(character.is_ascii_alphabetic());
        match u8::try_from(code) {
            Ok(byte @ 0x80..) if escape.starts_with('%') => bytes.push(byte),
            _ => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    (copied > 0).then(|| {
        bytes.extend(&sentence.as_bytes()[copied..]);
        let text = String::from_utf8_lossy(&bytes).into_owned();
        Decoded { text, needless: letters >= ESCAPED_LETTERS }
    })
}
