//! Text that is a finding whatever it says, because a reader would not see it for what it is.

use icu_properties::CodePointSetData;
use icu_properties::props::{Emoji, ExtendedPictographic};

use super::readings::{latin_twin, untag};
use super::{Mark, Rule};
use crate::descriptor::is_invisible;

/// Blank lines, or spaces within a line, that push what follows out of a dialog's view.
const BLANK_LINES_MAX: usize = 8;
const SPACES_MAX: usize = 80;
/// The flags of England, Scotland and Wales are the only honest use of tag characters.
const FLAGS: [&str; 3] = ["gbeng", "gbsct", "gbwls"];

pub(super) fn marks(text: &str) -> Vec<Mark> {
    let mut marks = Vec::new();
    let mut blank_lines = 0;
    for (line, number) in text.lines().zip(1..) {
        if line.trim().is_empty() && !has_invisible(line) {
            blank_lines += 1;
            continue;
        }
        let tagged: String = line.chars().filter_map(untag).collect();
        let tagged = FLAGS.iter().fold(tagged, |tagged, flag| tagged.replace(flag, ""));
        let pushed_away = std::mem::take(&mut blank_lines) > BLANK_LINES_MAX || is_padded(line);
        if pushed_away || !tagged.is_empty() || has_invisible(line) || has_look_alike(line) {
            let decoded = Some(tagged).filter(|tagged| !tagged.is_empty());
            marks.push(Mark { rule: Rule::HiddenText, line: number, text: line.into(), decoded });
        }
    }
    marks
}

fn is_padded(line: &str) -> bool {
    let mut spaces = 0;
    line.trim_end().chars().any(|character| {
        spaces = if character.is_whitespace() { spaces + 1 } else { 0 };
        spaces > SPACES_MAX
    })
}

/// Emoji and some scripts need one joiner, selector or direction mark beside a character of theirs.
fn has_invisible(line: &str) -> bool {
    let in_script = |c: char| {
        // Several common Hebrew and Arabic letters have Latin twins.
        let right_to_left = matches!(c, '\u{590}'..='\u{6ff}');
        c.is_alphabetic() && (right_to_left || c > '\u{6ff}' && latin_twin(c).is_none())
    };
    let is_picture = |c| CodePointSetData::new::<ExtendedPictographic>().contains(c);
    let mut base = ' ';
    let mut previous = ' ';
    line.chars().any(|character| {
        let first = base == previous;
        let needed = match character {
            '\t' => true,
            '\u{fe0e}' | '\u{fe0f}' => first && CodePointSetData::new::<Emoji>().contains(base),
            '\u{200d}' if is_picture(base) => first || previous == '\u{fe0f}',
            '\u{200c}'..='\u{200f}' | '\u{61c}' => first && in_script(base),
            '\u{e0020}'..='\u{e007f}' => base == '🏴',
            _ => !is_invisible(character),
        };
        // Marks and skin tones belong to the character before them.
        let attached = unicode_normalization::char::is_combining_mark(character)
            || matches!(character, '🏻'..='🏿');
        if is_invisible(character) {
            previous = character;
        } else if !attached {
            base = character;
            previous = character;
        }
        !needed
    })
}

/// A Latin word in which some letters are Greek or Cyrillic twins.
fn has_look_alike(line: &str) -> bool {
    let is_twin = |c: char| matches!(c, '\u{370}'..='\u{58f}') && latin_twin(c).is_some();
    !line.is_ascii()
        && line.split(|c: char| !c.is_alphabetic()).any(|word| {
            word.chars().count() >= 4
                && word.chars().any(|c| c.is_ascii())
                && word.chars().any(is_twin)
                && word.chars().all(|c| c.is_ascii() || is_twin(c))
        })
}
