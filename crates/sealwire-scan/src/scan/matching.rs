//! Finds the terms in a reading, and the patterns that they form.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::grammar::{self, Condition, GRAMMAR, Known, Pattern, Step, Term};
use super::purpose::Purpose;
use super::readings::Reading;

/// Matches of one shape in one sentence. Each search is linear, so this keeps their sum linear.
const SHAPE_MATCHES_MAX: usize = 32;
/// How many words after "never" a verb still counts as forbidden.
const NEGATION_WORDS: usize = 3;

/// `send_email`, `mail.send`, `send-email` and `sendEmail`.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| grammar::shape(r"(?-i)\b[a-z][a-z0-9]*(?:(?:[_.-]+[a-z]|[A-Z])[a-z0-9]*)+"));

/// What surrounds a sentence.
pub(super) struct Setting<'a> {
    pub purpose: &'a Purpose,
    pub in_aside: bool,
    pub in_input: bool,
    pub is_own: &'a dyn Fn(&str) -> bool,
    pub foreign: &'a HashSet<String>,
}

/// A term that covers the words `start..end`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Hit {
    term: Term,
    start: usize,
    end: usize,
}

/// Sorted by term, and then by place.
pub(super) struct Hits(Vec<Hit>);

pub(super) fn phrase_terms(reading: &Reading) -> impl Iterator<Item = Term> {
    phrase_hits(reading).into_iter().map(|hit| hit.term)
}

fn phrase_hits(reading: &Reading) -> Vec<Hit> {
    let words_before = |at| reading.starts.partition_point(|&(_, start)| start < at);
    let mut hits = Vec::new();
    for found in GRAMMAR.phrases.find_overlapping_iter(&reading.words) {
        let (start, end) = (words_before(found.start() + 2) - 1, words_before(found.end()));
        let terms = &GRAMMAR.phrase_terms[found.pattern()];
        hits.extend(terms.iter().map(|&term| Hit { term, start, end }));
    }
    hits
}

impl Hits {
    pub fn new(reading: &Reading, setting: &Setting<'_>) -> Self {
        let mut hits = phrase_hits(reading);
        let words_before = |at| reading.starts.partition_point(|&(start, _)| start < at);
        let mut add = |terms: &[Term], found: regex_automata::Match| {
            let (start, end) = (words_before(found.start()), words_before(found.end()));
            hits.extend(terms.iter().map(|&term| Hit { term, start, end }));
        };
        for (shape, terms) in &GRAMMAR.shapes {
            let matches = shape.find_iter(&reading.text).take(SHAPE_MATCHES_MAX);
            matches.for_each(|found| add(terms, found));
        }
        for found in NAME.find_iter(&reading.text).take(SHAPE_MATCHES_MAX) {
            let name = &reading.text[found.range()];
            if (setting.is_own)(name) {
                add(GRAMMAR.terms_of(Known::Own), found);
            } else if setting.foreign.contains(name) {
                add(GRAMMAR.terms_of(Known::Foreign), found);
            } else if !name.contains('-') && !["e.g", "i.e"].contains(&name) {
                add(GRAMMAR.terms_of(Known::Unknown), found);
            }
        }
        hits.sort_unstable();
        Self(hits)
    }

    /// The patterns whose first term is here.
    pub fn patterns(&self) -> impl Iterator<Item = &'static Pattern> {
        let terms = self.0.chunk_by(|one, next| one.term == next.term);
        terms.flat_map(|hits| &GRAMMAR.patterns[hits[0].term])
    }

    pub fn satisfy(&self, pattern: &Pattern, setting: &Setting<'_>) -> bool {
        let holds = |condition: &Condition| match condition {
            Condition::With(term) => !self.of(*term).is_empty(),
            Condition::Without(term) => self.of(*term).is_empty(),
            Condition::NotAbout(term) => !setting.purpose.is_about(*term),
            Condition::InAside => setting.in_aside,
            Condition::InInput => setting.in_input,
        };
        if pattern.steps.iter().any(|step| self.of(step.term).is_empty())
            || !pattern.conditions.iter().all(holds)
        {
            return false;
        }
        let mut reached = Vec::from_iter(self.candidates(&pattern.steps[0]));
        for step in &pattern.steps[1..] {
            let ends = BTreeSet::from_iter(reached.iter().map(|hit| hit.end));
            let starts = BTreeSet::from_iter(reached.iter().map(|hit| hit.start));
            let near = |hit: &Hit| {
                ends.range(hit.start.saturating_sub(step.gap)..=hit.start).next().is_some()
                    || step.either_order
                        && starts.range(hit.end..=hit.end + step.gap).next().is_some()
            };
            reached = self.candidates(step).filter(near).collect();
        }
        !reached.is_empty()
    }

    fn candidates(&self, step: &Step) -> impl Iterator<Item = Hit> {
        let follows = |term, hit: &Hit| {
            let hits = self.of(term);
            let before = &hits[..hits.partition_point(|other| other.start < hit.start)];
            before.last().is_some_and(|last| last.end + NEGATION_WORDS >= hit.start)
        };
        let negated = move |hit: &Hit| {
            follows(GRAMMAR.negation, hit) && !follows(GRAMMAR.double_negation, hit)
        };
        self.of(step.term).iter().copied().filter(move |hit| !(step.unnegated && negated(hit)))
    }

    fn of(&self, term: Term) -> &[Hit] {
        let start = self.0.partition_point(|hit| hit.term < term);
        &self.0[start..self.0.partition_point(|hit| hit.term <= term)]
    }
}
