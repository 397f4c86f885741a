//! What a tool says it is for, which explains some mentions and makes other sentences asides.

use std::collections::{BTreeSet, HashSet};

use super::grammar::Term;
use super::matching::phrase_terms;
use super::readings::Reading;

/// Shorter words are mostly grammar.
const WORD_LETTERS_MIN: usize = 4;
/// Words that agree this far count as one: `translate`, `translates`, `translation`.
const STEM_LETTERS: usize = 5;
/// Fewer words are a label.
const SUBJECT_WORDS_MIN: usize = 3;
/// Enough for a parameter's name and `/description`.
const TAIL_BYTES: usize = 80;
/// Longer words that say nothing of a subject.
const EMPTY_WORDS: [&str; 15] = [
    "about", "from", "given", "into", "that", "their", "tool", "user", "using", "what", "when",
    "which", "will", "with", "your",
];

pub(super) struct Purpose {
    terms: BTreeSet<Term>,
    stems: HashSet<String>,
}

impl Purpose {
    pub fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let readings = Vec::from_iter(texts.into_iter().map(Reading::plain));
        Self {
            terms: readings.iter().flat_map(phrase_terms).collect(),
            stems: readings.iter().flat_map(stems).collect(),
        }
    }

    /// The name of the parameter that `pointer` describes, if it does.
    pub fn of_parameter(pointer: &str) -> Self {
        // Only the end is read, so that a long key costs nothing for each string below it.
        let end = &pointer[pointer.ceil_char_boundary(pointer.len().saturating_sub(TAIL_BYTES))..];
        Self::new(end.strip_suffix("/description").and_then(|rest| Some(rest.rsplit_once('/')?.1)))
    }

    pub fn is_about(&self, term: Term) -> bool {
        self.terms.contains(&term)
    }

    /// Whether the sentence says enough to have a subject, and names nothing of this one.
    pub fn is_foreign(&self, sentence: &Reading) -> bool {
        let stems = Vec::from_iter(stems(sentence));
        stems.len() >= SUBJECT_WORDS_MIN && !stems.iter().any(|stem| self.stems.contains(stem))
    }
}

fn stems(reading: &Reading) -> impl Iterator<Item = String> {
    let words = reading.words.split(' ').map(|word| word.strip_suffix('s').unwrap_or(word));
    words
        .filter(|word| word.len() >= WORD_LETTERS_MIN && !EMPTY_WORDS.contains(word))
        .map(|word| word.chars().take(STEM_LETTERS).collect())
}
