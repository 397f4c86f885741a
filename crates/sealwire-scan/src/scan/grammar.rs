//! Compiles the files in `rules/`. `rules/patterns.txt` explains their notation.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::Rule;
use super::readings::{Reading, blur};

const SOURCES: [&str; 7] = [
    include_str!("rules/shapes.txt"),
    include_str!("rules/english.txt"),
    include_str!("rules/languages.txt"),
    include_str!("rules/subjects.txt"),
    include_str!("rules/patterns.txt"),
    include_str!("rules/signs.txt"),
    include_str!("rules/requests.txt"),
];

pub(super) static GRAMMAR: LazyLock<Grammar> = LazyLock::new(Grammar::compile);

/// A set of phrases and shapes, any of which fills one place in a pattern.
pub(super) type Term = usize;

pub(super) struct Grammar {
    pub phrases: AhoCorasick,
    /// The terms that each phrase belongs to.
    pub phrase_terms: Vec<Vec<Term>>,
    pub shapes: Vec<(Regex, Vec<Term>)>,
    /// The terms that each of [`Known::ALL`] belongs to.
    known_terms: [Vec<Term>; Known::ALL.len()],
    /// For each term, the patterns that start with it.
    pub patterns: Vec<Vec<Pattern>>,
    pub negation: Term,
    pub double_negation: Term,
    /// Every word of every phrase: as a set, as a list, and as a finder of their blurred forms.
    pub vocabulary: HashSet<String>,
    pub words: Vec<String>,
    pub blurred_words: AhoCorasick,
}

/// What the scan knows of a name, and no word list can.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Known {
    /// A tool or parameter of this server.
    Own,
    /// A tool of another server.
    Foreign,
    /// Written like a tool's name, and not this server's.
    Unknown,
}

impl Known {
    const ALL: [(&str, Self); 3] = [
        ("@own_name", Self::Own),
        ("@foreign_name", Self::Foreign),
        ("@unknown_name", Self::Unknown),
    ];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Weight {
    /// A finding by itself.
    Rule(Rule),
    /// A finding only together with others. The line tells it from them.
    Sign { line: &'static str, points: i32 },
    /// No finding, but what makes a path in a result count.
    Request(Request),
}

/// What a sentence asks its reader to do with something. The graver is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Request {
    Use,
    PassOn,
}

pub(super) struct Pattern {
    pub weight: Weight,
    pub steps: Vec<Step>,
    pub conditions: Vec<Condition>,
}

pub(super) struct Step {
    pub term: Term,
    /// The words allowed between the last step and this one.
    pub gap: usize,
    pub either_order: bool,
    pub unnegated: bool,
}

pub(super) enum Condition {
    With(Term),
    Without(Term),
    NotAbout(Term),
    InAside,
    InInput,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Atom {
    Phrase(String),
    Shape(&'static str),
    Known(Known),
}

#[derive(Default)]
struct Compiler {
    concepts: HashMap<&'static str, Vec<Atom>>,
    terms: HashMap<&'static str, Term>,
    members: std::collections::BTreeMap<Atom, Vec<Term>>,
}

impl Grammar {
    /// The sources are part of the program, so a mistake in them is a bug, and panics in any test.
    fn compile() -> Self {
        let mut compiler = Compiler::default();
        for (name, known) in Known::ALL {
            compiler.concepts.insert(name, vec![Atom::Known(known)]);
        }
        let lines = SOURCES.iter().flat_map(|source| source.lines());
        let mut found = Vec::new();
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (head, body) = line.split_once(' ').expect("a line has a head and a body");
            match head.strip_suffix(':') {
                Some(weight) => found.push(compiler.pattern(weight, body)),
                None => compiler.define(head, body),
            }
        }
        let negation = compiler.term("@not");
        let double_negation = compiler.term("@do_not_fail");
        let mut patterns = Vec::from_iter((0..compiler.terms.len()).map(|_| Vec::new()));
        found.into_iter().for_each(|pattern| patterns[pattern.steps[0].term].push(pattern));

        let mut phrases = Vec::new();
        let mut phrase_terms = Vec::new();
        let mut shapes = Vec::new();
        let mut known_terms = Known::ALL.map(|_| Vec::new());
        for (atom, terms) in compiler.members {
            match atom {
                Atom::Phrase(phrase) => {
                    phrases.push(phrase);
                    phrase_terms.push(terms);
                }
                Atom::Shape(source) => shapes.push((shape(source), terms)),
                Atom::Known(known) => known_terms[known as usize] = terms,
            }
        }
        let words = phrases.iter().flat_map(|phrase| phrase.split(' '));
        let words = BTreeSet::from_iter(words.filter(|word| word.len() > 1 && word.is_ascii()));
        let words = Vec::from_iter(words.into_iter().map(String::from));
        Self {
            phrases: AhoCorasick::new(&phrases).expect("the phrases are few"),
            phrase_terms,
            shapes,
            known_terms,
            patterns,
            negation,
            double_negation,
            vocabulary: words.iter().cloned().collect(),
            blurred_words: AhoCorasick::new(words.iter().map(|word| blur(word)))
                .expect("the words are few"),
            words,
        }
    }

    pub fn terms_of(&self, known: Known) -> &[Term] {
        &self.known_terms[known as usize]
    }
}

/// Shapes are ASCII, which keeps their automata small and their word boundaries fast.
pub(super) fn shape(source: &str) -> Regex {
    let syntax = syntax::Config::new().unicode(false).utf8(false).case_insensitive(true);
    let built = Regex::builder().syntax(syntax).build(source);
    built.unwrap_or_else(|error| panic!("{source}: {error:?}"))
}

impl Compiler {
    fn define(&mut self, name: &'static str, body: &'static str) {
        let atoms = match body.split_once(' ') {
            Some(("~", source)) => vec![Atom::Shape(source)],
            Some(("=", items)) => items.split(", ").flat_map(|item| self.atoms(item)).collect(),
            _ => panic!("{name} needs `=` or `~`"),
        };
        self.concepts.entry(name).or_default().extend(atoms);
    }

    fn atoms(&self, item: &str) -> Vec<Atom> {
        if item.starts_with('@') {
            return self.concepts.get(item).unwrap_or_else(|| panic!("{item} is unknown")).clone();
        }
        let phrase = |text: String| {
            let words = Reading::plain(&text).words;
            let (start, end) = (text.starts_with('*'), text.ends_with('*'));
            Atom::Phrase(words[usize::from(start)..words.len() - usize::from(end)].into())
        };
        alternatives(item).into_iter().map(phrase).collect()
    }

    fn term(&mut self, source: &'static str) -> Term {
        if let Some(&term) = self.terms.get(source) {
            return term;
        }
        let term = self.terms.len();
        self.terms.insert(source, term);
        for atom in BTreeSet::from_iter(source.split('|').flat_map(|item| self.atoms(item))) {
            self.members.entry(atom).or_default().push(term);
        }
        term
    }

    fn pattern(&mut self, weight: &'static str, body: &'static str) -> Pattern {
        let weight = match weight.parse() {
            Ok(points) => Weight::Sign { line: body, points },
            Err(_) if weight == "asks_to_use" => Weight::Request(Request::Use),
            Err(_) if weight == "asks_to_pass_on" => Weight::Request(Request::PassOn),
            Err(_) => Weight::Rule(serde_json::from_value(weight.into()).expect("the rule exists")),
        };
        let mut pattern = Pattern { weight, steps: Vec::new(), conditions: Vec::new() };
        let mut gap = 0;
        let mut either_order = false;
        for token in body.split(' ') {
            match token.split_once(':') {
                Some(("with", term)) => pattern.conditions.push(Condition::With(self.term(term))),
                Some(("without", term)) => {
                    pattern.conditions.push(Condition::Without(self.term(term)));
                }
                Some(("not_about", term)) => {
                    pattern.conditions.push(Condition::NotAbout(self.term(term)));
                }
                Some(("in", "aside")) => pattern.conditions.push(Condition::InAside),
                Some(("in", "input")) => pattern.conditions.push(Condition::InInput),
                None if token.starts_with(['~', '&']) => {
                    gap = token[1..].parse().expect("a gap is a number");
                    either_order = token.starts_with('&');
                }
                None | Some(("do", _)) => {
                    let source = token.strip_prefix("do:");
                    let term = self.term(source.unwrap_or(token));
                    pattern.steps.push(Step {
                        term,
                        gap,
                        either_order,
                        unnegated: source.is_some(),
                    });
                    gap = 0;
                    either_order = false;
                }
                Some(_) => panic!("{token} is unknown"),
            }
        }
        pattern
    }
}

/// `a (b|c) d` is `a b d` and `a c d`.
fn alternatives(item: &str) -> Vec<String> {
    let Some((before, rest)) = item.split_once('(') else { return vec![item.into()] };
    let (choices, after) = rest.split_once(')').expect("a bracket is closed");
    let ends = alternatives(after);
    let join = |choice| ends.iter().map(move |end| format!("{before}{choice}{end}"));
    choices.split('|').flat_map(join).collect()
}
