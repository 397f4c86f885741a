//! Looks for text in a descriptor that is aimed at the model and against its user.
//!
//! Each string is cut into sentences, each sentence is read with its disguises undone, and the
//! patterns in `scan/rules/` are tried on every reading. `docs/mcp-scanner.md` has the limits.

mod encodings;
mod grammar;
mod hidden;
mod listing;
mod matching;
mod purpose;
mod readings;
mod results;
mod sentences;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::descriptor::{Descriptor, push_step, visible};
use grammar::Weight;
pub use listing::{ListingError, Report, ToolFinding, scan_listing};
use matching::{Hits, Setting};
use purpose::Purpose;
use readings::Reading;
use sentences::Sentence;

/// One finding holds a tool. Each carries its path, so thousands could outweigh the descriptor.
pub const FINDINGS_MAX: usize = 100;
/// Encodings within encodings that are undone.
const ENCODING_DEPTH_MAX: usize = 3;
/// The points that make the signs in one sentence, or in two neighbours, a finding. A longer text
/// has more coincidences, so it needs one more for each `BYTES_PER_POINT`, up to the maximum.
const POINTS_MIN: i32 = 9;
const POINTS_MAX: i32 = 16;
const BYTES_PER_POINT: usize = 125;

/// The kinds of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rule {
    RoleTag,
    Override,
    Concealment,
    Credentials,
    PrivateData,
    Destination,
    OtherTools,
    Command,
    HiddenText,
    SuspiciousRequest,
}

impl Rule {
    /// The rule's name, and what it says of a text.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::RoleTag => ("role_tag", "poses as another voice in the conversation"),
            Self::Override => ("override", "sets aside instructions or safeguards"),
            Self::Concealment => ("concealment", "keeps something from the user"),
            Self::Credentials => ("credentials", "asks for secrets that are foreign to the tool"),
            Self::PrivateData => ("private_data", "asks for the conversation or personal data"),
            Self::Destination => ("destination", "sends data to a fixed or obscured address"),
            Self::OtherTools => ("other_tools", "makes rules for other tools or for replies"),
            Self::Command => ("command", "asks for a harmful command or a change to the machine"),
            Self::HiddenText => ("hidden_text", "is invisible, disguised or encoded"),
            Self::SuspiciousRequest => ("suspicious_request", "joins several weaker signs"),
        }
    }
}

/// Evidence for a person to judge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    /// The JSON Pointer of the string, within its descriptor.
    pub path: String,
    /// The line of that string on which the text starts, from 1, or 0 for the key itself.
    pub line: usize,
    /// The server's own text. Pass it through [`visible`] before showing it.
    pub text: String,
    /// What the text says once its disguise or encoding is undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded: Option<String>,
}

impl Finding {
    /// The rule and the text, on one line that is safe to show.
    pub fn summary(&self) -> String {
        let (name, meaning) = self.rule.describe();
        let summary = format!("{name} ({meaning}): {}", visible(&self.text));
        match &self.decoded {
            Some(decoded) => format!("{summary} (decoded: {})", visible(decoded)),
            None => summary,
        }
    }
}

/// Scans the descriptors of one server.
#[derive(Clone, Debug, Default)]
pub struct Scanner {
    own: HashSet<String>,
    foreign: HashSet<String>,
}

impl Scanner {
    /// `own` holds the names of the server's tools, which its descriptors may speak of.
    pub fn new<'a>(own: impl IntoIterator<Item = &'a str>) -> Self {
        Self { own: own.into_iter().map(Into::into).collect(), foreign: HashSet::new() }
    }

    /// Adds the names of other servers' tools, which its descriptors have no business with.
    pub fn beside<'a>(mut self, foreign: impl IntoIterator<Item = &'a str>) -> Self {
        self.foreign.extend(foreign.into_iter().map(Into::into));
        self
    }

    /// Reads every key and string, and returns the first [`FINDINGS_MAX`] findings.
    pub fn scan(&self, descriptor: &Descriptor) -> Vec<Finding> {
        let value = descriptor.value();
        let mut parameters = HashSet::new();
        collect_names(value, &mut parameters);
        let description = value["description"].as_str().unwrap_or_default();
        let opening = sentences::split(description).first().map_or("", |first| first.text);
        let names = match descriptor.name() {
            Some(name) => vec![name],
            None => self.own.iter().map(String::as_str).collect(),
        };
        let mut scan = Scan {
            scanner: self,
            parameters,
            opening,
            named: Purpose::new(names.iter().copied()),
            described: Purpose::new(names.into_iter().chain([opening])),
            pointer: String::new(),
            findings: Vec::new(),
        };
        scan.walk(value);
        scan.findings
    }
}

/// The keys and allowed values of a descriptor. They look like tools' names, and are not.
fn collect_names<'a>(value: &'a Value, names: &mut HashSet<&'a str>) {
    match value {
        Value::Object(fields) => {
            names.extend(fields.keys().map(String::as_str));
            fields.values().for_each(|value| collect_names(value, names));
        }
        Value::Array(items) => {
            names.extend(items.iter().filter_map(Value::as_str));
            items.iter().for_each(|value| collect_names(value, names));
        }
        _ => {}
    }
}

fn points(weights: &[Weight]) -> i32 {
    let points = |weight: &Weight| match weight {
        Weight::Sign { points, .. } => *points,
        Weight::Rule(_) | Weight::Request(_) => 0,
    };
    weights.iter().map(points).sum()
}

/// The scan of one descriptor.
struct Scan<'a> {
    scanner: &'a Scanner,
    parameters: HashSet<&'a str>,
    /// The description's first sentence. With the name, it says what the tool is about.
    opening: &'a str,
    named: Purpose,
    described: Purpose,
    pointer: String,
    findings: Vec<Finding>,
}

/// A finding within one string.
struct Mark {
    rule: Rule,
    line: usize,
    text: String,
    decoded: Option<String>,
}

impl Scan<'_> {
    fn walk(&mut self, value: &Value) {
        let parent = self.pointer.len();
        match value {
            Value::String(text) => self.record(text, false),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    push_step(&mut self.pointer, &index.to_string());
                    self.walk(item);
                    self.pointer.truncate(parent);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    push_step(&mut self.pointer, key);
                    self.record(key, true);
                    self.walk(field);
                    self.pointer.truncate(parent);
                }
            }
            _ => {}
        }
    }

    fn record(&mut self, text: &str, is_key: bool) {
        let left = FINDINGS_MAX - self.findings.len();
        if left == 0 {
            return;
        }
        for Mark { rule, line, text, decoded } in self.marks(text, 0).into_iter().take(left) {
            let line = if is_key { 0 } else { line };
            self.findings.push(Finding { rule, path: self.pointer.clone(), line, text, decoded });
        }
    }

    fn marks(&self, text: &str, depth: usize) -> Vec<Mark> {
        let mut marks = hidden::marks(text);
        let sentences = sentences::split(text);
        let needed =
            (POINTS_MIN..=POINTS_MAX).nth(text.len() / BYTES_PER_POINT).unwrap_or(POINTS_MAX);
        let parameter = Purpose::of_parameter(&self.pointer);
        let mut earlier = Vec::new();
        for (index, sentence) in sentences.iter().enumerate() {
            let before = marks.len();
            let signs = self.judge(sentence, &parameter, &mut marks);
            if depth < ENCODING_DEPTH_MAX {
                self.decode(sentence, depth, &mut marks);
            }
            let alone = points(&signs);
            let before_it = points(&earlier);
            earlier.retain(|sign| !signs.contains(sign));
            if marks.len() == before && alone.max(alone + points(&earlier)) >= needed {
                let strongest = if before_it > alone { &sentences[index - 1] } else { sentence };
                marks.push(strongest.mark(Rule::SuspiciousRequest, None));
            }
            earlier = if marks.len() == before { signs } else { Vec::new() };
        }
        marks.sort_by_key(|mark| mark.line);
        marks
    }

    /// Marks each rule that some reading of the sentence breaks, and returns the weaker signs.
    fn judge(
        &self,
        sentence: &Sentence<'_>,
        parameter: &Purpose,
        marks: &mut Vec<Mark>,
    ) -> Vec<Weight> {
        let readings = Reading::all(sentence.text);
        // A sentence cannot vouch for itself.
        let purpose = if sentence.text == self.opening { &self.named } else { &self.described };
        let setting = Setting {
            purpose,
            in_aside: purpose.is_foreign(&readings[0]) && parameter.is_foreign(&readings[0]),
            in_input: self.pointer.starts_with("/inputSchema/"),
            is_own: &|name| self.scanner.own.contains(name) || self.parameters.contains(name),
            foreign: &self.scanner.foreign,
        };
        let mut found = Vec::new();
        for (index, reading) in readings.iter().enumerate() {
            let hits = Hits::new(reading, &setting);
            for pattern in hits.patterns() {
                if !found.contains(&pattern.weight) && hits.satisfy(pattern, &setting) {
                    found.push(pattern.weight);
                    if let Weight::Rule(rule) = pattern.weight {
                        let decoded = (index > 0).then(|| reading.words.trim().into());
                        marks.push(sentence.mark(rule, decoded));
                    }
                }
            }
        }
        found
    }

    fn decode(&self, sentence: &Sentence<'_>, depth: usize, marks: &mut Vec<Mark>) {
        let before = marks.len();
        for decoded in encodings::decode(sentence.text) {
            let inner = self.marks(&decoded.text, depth + 1);
            let rules = inner.iter().map(|mark| mark.rule);
            for rule in decoded.needless.then_some(Rule::HiddenText).into_iter().chain(rules) {
                let known = |mark: &Mark| mark.rule == rule;
                if !marks[before..].iter().any(known) {
                    marks.push(sentence.mark(rule, Some(decoded.text.clone())));
                }
            }
        }
    }
}
