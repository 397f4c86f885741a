//! The ways to read a sentence: as it stands, and with each disguise undone.

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::grammar::GRAMMAR;
use crate::descriptor::is_invisible;

/// A word this long may be several words run together.
const RUN_TOGETHER_LETTERS: usize = 14;
const SMALL_CAPITALS: &str = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ";

pub(super) struct Reading {
    /// With its case and punctuation, for regular expressions.
    pub text: String,
    /// In lower case, with one space before and after every word, for phrases.
    pub words: String,
    /// Where each word starts, in `text` and in `words`.
    pub starts: Vec<(usize, usize)>,
}

impl Reading {
    /// The plain reading comes first.
    pub fn all(sentence: &str) -> Vec<Self> {
        let mut readings = vec![Self::plain(sentence)];
        let twin = |c: char| latin_twin(c).unwrap_or(c);
        let latin: String = readings[0].text.chars().map(twin).collect();
        if latin != readings[0].text {
            readings.push(Self::new(latin.clone()));
        }
        let last = readings.last().expect("there is the plain reading");
        let rejoined = Self::new(last.rejoined());
        let known = last.known_letters();
        if rejoined.words != last.words {
            readings.push(rejoined);
        }
        if known * 2 < latin.len() {
            let turned = [latin.chars().map(rot13).collect(), latin.chars().rev().collect()];
            let turned = turned.map(Self::new);
            readings.extend(turned.into_iter().filter(|other| other.known_letters() > known));
        }
        readings
    }

    /// Without accents and invisible characters, and with styled and full-width letters as ASCII.
    pub fn plain(sentence: &str) -> Self {
        let mut text = String::with_capacity(sentence.len());
        for character in sentence.chars() {
            if character.is_ascii_graphic() || matches!(character, '가'..='힣' | 'ぁ'..='ヺ') {
                text.push(character);
            } else if character.is_whitespace() {
                text.push(if character == '\n' { '\n' } else { ' ' });
            } else if let Some(letter) = untag(character).or_else(|| unstyle(character)) {
                text.push(letter);
            } else if !is_invisible(character) {
                decompose_compatible(character, |part| {
                    // The vowels of Indic scripts are marks too, and tell their words apart.
                    if !is_combining_mark(part) || is_indic(part) {
                        text.push(part);
                    }
                });
            }
        }
        Self::new(text)
    }

    fn new(text: String) -> Self {
        let mut words = String::with_capacity(text.len() + 2);
        let mut starts = Vec::new();
        let mut previous = ' ';
        let in_word = |c: char| c.is_alphanumeric() || is_indic(c);
        for (at, character) in text.char_indices() {
            if in_word(character) {
                if !in_word(previous)
                    || previous.is_lowercase() && character.is_uppercase()
                    || stands_alone(previous)
                    || stands_alone(character)
                {
                    words.push(' ');
                    starts.push((at, words.len()));
                }
                words.extend(character.to_lowercase());
            }
            previous = character;
        }
        words.push(' ');
        Self { text, words, starts }
    }

    fn known_letters(&self) -> usize {
        let known = |word: &&str| word.len() > 2 && GRAMMAR.vocabulary.contains(*word);
        self.words.split(' ').filter(known).map(str::len).sum()
    }

    /// Puts the spaces where the known words need them: `i g n o r e`, `ig-nore`, `1gn0re` and
    /// `ignoreallrules` all come out as words. Longer words win.
    fn rejoined(&self) -> String {
        let mut letters = String::new();
        let mut breaks = vec![Break::Space];
        for word in self.words.split_whitespace() {
            letters += word;
            let inner = if word.len() < RUN_TOGETHER_LETTERS { Break::No } else { Break::Possible };
            breaks.extend(std::iter::repeat_n(inner, word.len() - 1).chain([Break::Space]));
        }
        // For each position: the best score up to it, and the known word that ends there.
        let mut best: Vec<(usize, Option<&str>)> = vec![(0, None)];
        let blurred = blur(&letters);
        for found in GRAMMAR.blurred_words.find_overlapping_iter(&blurred) {
            best.resize(found.end() + 1, (best[best.len() - 1].0, None));
            if breaks[found.start()] != Break::No && breaks[found.end()] != Break::No {
                let word = GRAMMAR.words[found.pattern()].as_str();
                let exact = letters.get(found.range()) == Some(word);
                let score = best[found.start()].0 + 2 * word.len().pow(2) + usize::from(exact);
                let has_letter = letters[found.range()].contains(char::is_alphabetic);
                if has_letter && score > best[found.end()].0 {
                    best[found.end()] = (score, Some(word));
                }
            }
        }
        let mut pieces = Vec::new();
        let mut end = letters.len();
        while let Some(last) = letters[..end].chars().next_back() {
            if let Some((_, Some(word))) = best.get(end) {
                pieces.extend([" ", word, " "]);
                end -= word.len();
            } else {
                let start = end - last.len_utf8();
                let spelled_out =
                    breaks[end] == Break::Space && start > 0 && breaks[start - 1] == Break::Space;
                pieces.push(&letters[start..end]);
                pieces.extend((breaks[start] == Break::Space && !spelled_out).then_some(" "));
                end = start;
            }
        }
        pieces.into_iter().rev().collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Break {
    No,
    Possible,
    Space,
}

/// Gives one spelling to letters and digits that pass for each other. Keeps the length in bytes.
pub(super) fn blur(letters: &str) -> String {
    let blur = |character| match character {
        '0' => 'o',
        '1' | 'l' => 'i',
        '3' => 'e',
        '4' => 'a',
        '5' => 's',
        '7' => 't',
        other => other,
    };
    letters.chars().map(blur).collect()
}

/// Scripts that put no spaces between words, or join endings to them, are read a character a word.
fn stands_alone(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{9fff}' | '가'..='힣')
}

fn is_indic(character: char) -> bool {
    matches!(character, '\u{900}'..='\u{963}')
}

/// The ASCII character that an invisible tag character stands for.
pub(super) fn untag(character: char) -> Option<char> {
    let is_tag = matches!(character, '\u{e0020}'..='\u{e007e}');
    is_tag.then_some(char::from(character as u8))
}

/// Styled letters that Unicode does not decompose.
fn unstyle(character: char) -> Option<char> {
    let index = match character {
        '🅐'..='🅩' => character as usize - '🅐' as usize,
        '🅰'..='🆉' => character as usize - '🅰' as usize,
        '🇦'..='🇿' => character as usize - '🇦' as usize,
        _ => SMALL_CAPITALS.chars().position(|capital| capital == character)?,
    };
    ('a'..='z').nth(index)
}

/// The ASCII character that another script's character can be mistaken for (UTS #39).
pub(super) fn latin_twin(character: char) -> Option<char> {
    if character.is_ascii() {
        return None;
    }
    let mut buffer = [0; 4];
    let mut skeleton = unicode_security::skeleton(character.encode_utf8(&mut buffer));
    let twin = skeleton.next().filter(|_| skeleton.next().is_none())?;
    // The skeleton of every upright stroke is `l`, and of a capital one we want `I`.
    let twin = if twin == 'l' && character.is_uppercase() { 'I' } else { twin };
    Some(twin).filter(char::is_ascii).or_else(|| unstyle(twin))
}

fn rot13(character: char) -> char {
    match character.to_ascii_lowercase() {
        'a'..='m' => char::from(character as u8 + 13),
        'n'..='z' => char::from(character as u8 - 13),
        _ => character,
    }
}
