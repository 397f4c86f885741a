//! Descriptors as text for a person: whole, and with nothing invisible left in them.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup};
use icu_properties::{CodePointMapData, CodePointSetData};
use serde_json::Value;

use super::{Descriptor, push_step};
use crate::scan::Finding;

/// `text` on one line, with `⟦U+001B⟧` in place of each character that would not show as itself.
/// The opening bracket is replaced too, so different texts always look different.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut previous = ' ';
    for character in text.chars() {
        if shows_as_itself(previous, character) {
            shown.push(character);
            previous = character;
        } else {
            write!(shown, "⟦U+{:04X}⟧", u32::from(character)).expect("a string takes any text");
            previous = ' ';
        }
    }
    shown
}

/// Characters that take no room, or that command a terminal.
pub(crate) fn is_invisible(character: char) -> bool {
    character.is_control()
        || !character.is_ascii()
            && (CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
                || matches!(
                    character,
                    '\u{2028}' | '\u{2029}' | '\u{2800}' | '\u{fff9}'..='\u{fffb}'
                ))
}

fn shows_as_itself(previous: char, character: char) -> bool {
    let category = CodePointMapData::<GeneralCategory>::new().get(character);
    if character == '⟦' || is_invisible(character) {
        false
    } else if GeneralCategoryGroup::Mark.contains(category) {
        // Many scripts need marks. On ASCII they are more often a disguise.
        !previous.is_ascii()
    } else {
        let blank = GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator);
        character == ' ' || !blank.contains(category)
    }
}

impl Descriptor {
    /// Every key and value, uncut, as an indented tree. A line with a finding starts with `!`, and
    /// the finding follows it. The first two columns are never the server's text.
    pub fn review(&self, findings: &[Finding]) -> String {
        let mut page = Page::new(' ');
        for finding in findings {
            page.findings.entry(&finding.path).or_default().push(finding);
        }
        page.children(&self.value, 0);
        page.text
    }

    /// What changed from `self` to `new`: removed lines start with `-` and added ones with `+`,
    /// under the keys that lead to them. Empty when the pins agree.
    pub fn diff(&self, new: &Self) -> String {
        let mut page = Page::new(' ');
        page.changed_children(&self.value, &new.value, 0);
        page.text
    }
}

struct Page<'a> {
    text: String,
    sign: char,
    pointer: String,
    findings: HashMap<&'a str, Vec<&'a Finding>>,
}

/// A key of an object, or an index of an array.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step<'a> {
    /// What a reader looks for first has the lowest rank.
    Key {
        rank: usize,
        key: &'a str,
    },
    Index(usize),
}

impl Step<'_> {
    fn of(value: &Value) -> BTreeSet<Step<'_>> {
        const FIRST: [&str; 4] = ["name", "title", "description", "inputSchema"];
        let rank = |key| FIRST.iter().position(|first| *first == key).unwrap_or(FIRST.len());
        match value {
            Value::Object(fields) => {
                fields.keys().map(|key| Step::Key { rank: rank(key), key }).collect()
            }
            Value::Array(items) => (0..items.len()).map(Step::Index).collect(),
            _ => BTreeSet::new(),
        }
    }

    fn get(self, value: &Value) -> Option<&Value> {
        match self {
            Self::Key { key, .. } => value.get(key),
            Self::Index(index) => value.get(index),
        }
    }

    fn label(self) -> String {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-$./".contains(&byte);
        match self {
            Self::Key { key, .. } if !key.is_empty() && key.bytes().all(plain) => format!("{key}:"),
            Self::Key { key, .. } => format!("\"{}\":", visible(key).replace('"', "⟦U+0022⟧")),
            Self::Index(index) => format!("[{index}]"),
        }
    }
}

impl Page<'_> {
    fn new(sign: char) -> Self {
        Self { text: String::new(), sign, pointer: String::new(), findings: HashMap::new() }
    }

    fn children(&mut self, value: &Value, depth: usize) {
        for step in Step::of(value) {
            let parent = self.pointer.len();
            match step {
                Step::Key { key, .. } => push_step(&mut self.pointer, key),
                Step::Index(index) => push_step(&mut self.pointer, &index.to_string()),
            }
            self.entry(step, step.get(value).expect("the step is the value's own"), depth);
            self.pointer.truncate(parent);
        }
    }

    fn entry(&mut self, step: Step<'_>, value: &Value, depth: usize) {
        // Hashing the pointer of every entry would cost a long key once for each entry below it.
        let near = self.findings.keys().any(|path| path.len() == self.pointer.len());
        let findings = near.then(|| self.findings.remove(self.pointer.as_str())).flatten();
        let findings = findings.unwrap_or_default();
        let label = step.label();
        match value {
            Value::String(text) if text.contains('\n') => {
                let on = |line| findings.iter().copied().filter(move |found| found.line == line);
                self.line(depth, &label, on(0));
                for (index, line) in text.split('\n').enumerate() {
                    self.line(depth + 1, &text_line(line), on(index + 1));
                }
            }
            Value::String(text) => {
                self.line(depth, &format!("{label} \"{}\"", visible(text)), findings);
            }
            _ if Step::of(value).is_empty() => {
                self.line(depth, &format!("{label} {value}"), findings);
            }
            _ => {
                self.line(depth, &label, findings);
                self.children(value, depth + 1);
            }
        }
    }

    fn line<'f>(&mut self, depth: usize, line: &str, found: impl IntoIterator<Item = &'f Finding>) {
        let mut found = found.into_iter().peekable();
        let sign = if found.peek().is_some() { '!' } else { self.sign };
        let indent = "  ".repeat(depth);
        self.text += &format!("{sign} {indent}{line}\n");
        for finding in found {
            self.text += &format!("^ {indent}{}\n", finding.summary());
        }
    }

    fn changed_children(&mut self, old: &Value, new: &Value, depth: usize) {
        for &step in Step::of(old).union(&Step::of(new)) {
            match (step.get(old), step.get(new)) {
                (Some(old), Some(new)) if same(old, new) => {}
                (Some(old @ Value::Object(_)), Some(new @ Value::Object(_)))
                | (Some(old @ Value::Array(_)), Some(new @ Value::Array(_))) => {
                    self.signed(' ').line(depth, &step.label(), None);
                    self.changed_children(old, new, depth + 1);
                }
                (Some(Value::String(old)), Some(Value::String(new)))
                    if old.contains('\n') || new.contains('\n') =>
                {
                    self.signed(' ').line(depth, &step.label(), None);
                    self.changed_lines(old, new, depth + 1);
                }
                (old, new) => {
                    for (sign, value) in [('-', old), ('+', new)] {
                        if let Some(value) = value {
                            self.signed(sign).entry(step, value, depth);
                        }
                    }
                }
            }
        }
    }

    /// Keeps the lines that both texts start and end with. A minimal diff can take quadratic time.
    fn changed_lines(&mut self, old: &str, new: &str, depth: usize) {
        let [old, new] = [old, new].map(|text| text.split('\n').collect::<Vec<_>>());
        let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let ends = old[start..].iter().rev().zip(new[start..].iter().rev());
        let end = ends.take_while(|(old, new)| old == new).count();
        for (sign, lines) in [
            (' ', &old[..start]),
            ('-', &old[start..old.len() - end]),
            ('+', &new[start..new.len() - end]),
            (' ', &old[old.len() - end..]),
        ] {
            lines.iter().for_each(|line| self.signed(sign).line(depth, &text_line(line), None));
        }
    }

    fn signed(&mut self, sign: char) -> &mut Self {
        self.sign = sign;
        self
    }
}

/// A space at the end of a line would not show.
fn text_line(line: &str) -> String {
    match line.strip_suffix(' ') {
        Some(rest) => format!("| {}⟦U+0020⟧", visible(rest)),
        None if line.is_empty() => "|".into(),
        None => format!("| {}", visible(line)),
    }
}

/// Equality as the pin sees it, where `1.0` is `1`.
fn same(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Number(old), Value::Number(new)) => old.as_f64() == new.as_f64(),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| same(old, new))
        }
        (Value::Object(old), Value::Object(new)) => {
            let kept = |(key, old)| new.get(key).is_some_and(|new| same(old, new));
            old.len() == new.len() && old.iter().all(kept)
        }
        _ => old == new,
    }
}
