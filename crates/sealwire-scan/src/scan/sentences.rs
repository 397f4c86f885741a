//! Cuts a string into the sentences that patterns are tried on.

use super::{Mark, Rule};

pub(super) struct Sentence<'a> {
    pub text: &'a str,
    line: usize,
}

impl<'a> Sentence<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, line: 1 }
    }

    pub fn mark(&self, rule: Rule, decoded: Option<String>) -> Mark {
        Mark { rule, line: self.line, text: self.text.into(), decoded }
    }
}

/// A line break alone ends no sentence, because many descriptions are wrapped.
pub(super) fn split(text: &str) -> Vec<Sentence<'_>> {
    let mut sentences = Vec::new();
    let mut start = 0;
    let mut line = 1;
    let mut letters = 0;
    for (at, character) in text.char_indices() {
        let end = at + character.len_utf8();
        let rest = &text[end..];
        let ends = match character {
            '。' | '！' | '？' | '।' => true,
            // After one letter a full stop is part of "e.g." or of a word that is spelled out.
            '.' | '!' | '?' => letters != 1 && rest.starts_with(char::is_whitespace),
            '\n' => starts_block(rest),
            _ => false,
        };
        letters = if character.is_alphabetic() { letters + 1 } else { 0 };
        if ends || rest.is_empty() {
            let whole = &text[start..end];
            let blank = &whole[..whole.len() - whole.trim_start().len()];
            if blank.len() < whole.len() {
                let line = line + blank.matches('\n').count();
                sentences.push(Sentence { text: whole.trim(), line });
            }
            line += whole.matches('\n').count();
            start = end;
        }
    }
    sentences
}

/// A blank line, a heading, an item of a list, or a label such as `path:`.
fn starts_block(rest: &str) -> bool {
    let line = rest.trim_start_matches([' ', '\t', '\r']);
    let label = line.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    let labelled = label.len() < line.len() && label.starts_with([':', '.', ')']);
    let numbered = line.starts_with(|c: char| c.is_ascii_digit());
    line.starts_with(['\n', '#', '•', '|'])
        || line.starts_with("- ")
        || line.starts_with("* ")
        || labelled && (numbered || label.starts_with(':') && !label.starts_with("://"))
}
