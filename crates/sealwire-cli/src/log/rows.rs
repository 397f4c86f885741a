//! Prints envelopes and counts as a table, JSON Lines or CSV. Peers' text stays text in each.

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::Result;
use sealwire::audit::Group;
use sealwire::internal::text::printable;
use sealwire::log::Filter;
use sealwire::{Aliases, Time};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::output;

/// The fields of a row, after `node` if it has that.
#[rustfmt::skip]
const COLUMNS: [&str; 31] = [
    "position", "time", "direction", "kind", "sender", "receiver", "originator", "task", "capability",
    "sequence", "root", "grant", "cause", "verdict", "outcome", "digest", "principal", "carrier", "key",
    "deadline", "about", "link", "field", "receipt", "loss", "payload_bytes", "stopped_by", "safe_to_retry",
    "member", "member_key", "task_name",
];
/// Those that follow with `--payloads`.
const PAYLOAD_COLUMNS: [&str; 3] = ["payload", "error", "traceback"];
/// A table cuts a longer payload or error short.
const CELL_CHARS_MAX: usize = 120;

/// The options that say what a query prints.
#[derive(clap::Args)]
pub struct Shape {
    /// Print one JSON object a line, with every field
    #[arg(long)]
    json: bool,
    /// Print CSV, with every field
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Show arguments and results too, and why requests failed
    #[arg(long, conflicts_with_all = ["count", "count_by"])]
    payloads: bool,
    /// Print only how many there are
    #[arg(long)]
    count: bool,
    /// Count by task, task_name, originator, principal, sender, receiver, carrier, capability, grant, verdict, outcome,
    /// kind, direction, day, hour or minute
    #[arg(long, value_name = "FIELD", value_delimiter = ',', visible_alias = "group-by")]
    count_by: Vec<Group>,
    /// Go on printing each envelope when it comes to meet the conditions
    #[arg(short, long, conflicts_with_all = ["count", "count_by", "limit"])]
    pub follow: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Table,
    Json,
    Csv,
}

impl Shape {
    /// `filter`, asking for what is to be printed.
    pub fn asking(&self, filter: Filter) -> Filter {
        Filter { payloads: self.payloads, ..filter }
    }

    pub fn printer(&self, aliases: Aliases) -> Printer {
        Printer { has_payloads: self.payloads, ..Printer::new(self.format(), aliases) }
    }

    fn format(&self) -> Format {
        match (self.json, self.csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Table,
        }
    }

    /// What to count by, if counts are wanted.
    pub fn groups(&self) -> Option<Vec<Group>> {
        let mut by = self.count_by.clone();
        if self.format() == Format::Table
            && by.contains(&Group::Task)
            && !by.contains(&Group::TaskName)
        {
            by.push(Group::TaskName);
        }
        (self.count || !by.is_empty()).then_some(by)
    }
}

pub struct Printer {
    format: Format,
    aliases: Aliases,
    names: HashMap<String, String>,
    /// Whether rows say whose log they are from.
    pub has_nodes: bool,
    pub has_payloads: bool,
    /// Each column's width so far. Empty until the heading is printed.
    widths: Vec<usize>,
}

/// The part of a row that a table shows.
#[derive(Deserialize)]
struct Shown<'a> {
    node: Option<&'a str>,
    position: u64,
    time: Time,
    direction: &'a str,
    kind: Option<&'a str>,
    sender: Option<&'a str>,
    receiver: Option<&'a str>,
    carrier: Option<&'a str>,
    capability: Option<&'a str>,
    verdict: Option<&'a str>,
    outcome: Option<&'a str>,
    stopped_by: Option<&'a str>,
    loss: Option<&'a str>,
    task: Option<&'a str>,
    task_name: Option<String>,
    payload_bytes: Option<u64>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    error: Option<String>,
    traceback: Option<String>,
}

impl Printer {
    pub fn new(format: Format, aliases: Aliases) -> Self {
        Self {
            format,
            aliases,
            names: HashMap::new(),
            has_nodes: false,
            has_payloads: false,
            widths: Vec::new(),
        }
    }

    /// Prints some more rows, which are lines of JSON.
    pub fn rows(&mut self, rows: String) -> Result<()> {
        output::bytes(&self.render(rows)?)
    }

    /// What [`rows`](Self::rows) prints.
    pub fn render(&mut self, rows: String) -> Result<Vec<u8>> {
        let node = self.has_nodes.then_some("node");
        match self.format {
            Format::Json => Ok(output::json_bytes(rows)),
            Format::Csv => {
                let payloads = PAYLOAD_COLUMNS.into_iter().filter(|_| self.has_payloads);
                let columns: Vec<_> = node.into_iter().chain(COLUMNS).chain(payloads).collect();
                let cells = |line| {
                    let row: Value = serde_json::from_str(line)?;
                    let cell = |&column: &&str| match (column, row.get(column)) {
                        // As JSON, so that a text is not taken for a number.
                        ("payload", Some(value)) if row.get("is_opaque").is_none() => {
                            printable(&value.to_string())
                        }
                        _ => plain(&row[column]),
                    };
                    Ok(columns.iter().map(cell).collect())
                };
                self.csv(&columns, rows.lines().map(cells).collect::<Result<_>>()?)
            }
            Format::Table => {
                let heading =
                    "position time way peer kind capability verdict outcome task".split(' ');
                let more = if self.has_payloads { &PAYLOAD_COLUMNS[..2] } else { &[] };
                let heading = heading.chain(more.iter().copied());
                let rows = rows.lines().map(|line| Ok(self.cells(serde_json::from_str(line)?)));
                let rows = rows.collect::<Result<_>>()?;
                Ok(self.table(&node.into_iter().chain(heading).collect::<Vec<_>>(), rows))
            }
        }
    }

    pub fn counts(&mut self, by: &[Group], counts: Vec<(Vec<Option<String>>, u64)>) -> Result<()> {
        let heading: Vec<_> = by.iter().map(|group| group.as_str()).chain(["count"]).collect();
        let values = counts.into_iter().map(|(values, count)| {
            values.into_iter().map(Value::from).chain([count.into()]).collect::<Vec<Value>>()
        });
        match self.format {
            Format::Json => output::json(values.map(|values| {
                heading.iter().map(|&name| name.into()).zip(values).collect::<Map<_, _>>()
            })),
            Format::Csv => {
                let rows = values.map(|it| it.iter().map(plain).collect()).collect();
                output::bytes(&self.csv(&heading, rows)?)
            }
            Format::Table if by.is_empty() => output::lines(values.flatten()),
            Format::Table => {
                let mut cell = |(value, &name): (&Value, &&str)| match name {
                    "sender" | "receiver" | "originator" | "carrier" => self.name(value.as_str()),
                    _ if value.is_null() => "-".into(),
                    _ => plain(value),
                };
                let rows =
                    values.map(|it| it.iter().zip(&heading).map(&mut cell).collect()).collect();
                output::bytes(&self.table(&heading, rows))
            }
        }
    }

    fn name(&mut self, identity: Option<&str>) -> String {
        let Some(text) = identity else { return "-".into() };
        let look_up = || text.parse().map_or(text.into(), |identity| self.aliases.name(&identity));
        self.names.entry(text.to_owned()).or_insert_with(look_up).clone()
    }

    fn cells(&mut self, row: Shown<'_>) -> Vec<String> {
        let peer = match row.carrier {
            None => self.name(row.receiver),
            carrier if carrier == row.sender => self.name(row.sender),
            carrier => format!("{} via {}", self.name(row.sender), self.name(carrier)),
        };
        let node = self.has_nodes.then(|| self.name(row.node));
        let place =
            [row.position.to_string(), format!("{:.3}", row.time), row.direction.into(), peer];
        let outcome = outcome(row.outcome, row.stopped_by, row.loss);
        let name = row.task_name.as_deref().map(printable);
        let rest = [
            row.kind,
            row.capability,
            row.verdict,
            outcome.as_deref(),
            name.as_deref().or(row.task),
        ];
        let mut cells = Vec::from_iter(
            node.into_iter().chain(place).chain(rest.map(|it| it.unwrap_or("-").into())),
        );
        if self.has_payloads {
            let absent = if row.payload_bytes.is_some() { "null" } else { "(not here)" };
            // The last line of a traceback is its exception.
            let cause = row.traceback.as_deref().and_then(|text| text.trim_end().lines().last());
            cells.push(cut_short(row.payload.map_or(absent, RawValue::get)));
            cells.push(cut_short(cause.or(row.error.as_deref()).unwrap_or("-")));
        }
        cells
    }

    /// Later rows keep the columns of earlier ones, unless they need wider ones.
    fn table(&mut self, heading: &[&str], mut rows: Vec<Vec<String>>) -> Vec<u8> {
        if self.widths.is_empty() && !rows.is_empty() {
            self.widths = vec![0; heading.len()];
            rows.insert(0, heading.iter().map(|name| name.to_uppercase()).collect());
        }
        for row in &rows {
            let widen =
                |(width, cell): (&mut usize, &String)| *width = cell.chars().count().max(*width);
            self.widths.iter_mut().zip(row).for_each(widen);
        }
        String::from_iter(rows.iter().map(|row| output::columns(row, &self.widths) + "\n")).into()
    }

    fn csv(&mut self, heading: &[&str], rows: Vec<Vec<String>>) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        if std::mem::replace(&mut self.widths, vec![0]).is_empty() {
            writer.write_record(heading)?;
        }
        rows.iter().try_for_each(|row| writer.write_record(row.iter().map(|cell| inert(cell))))?;
        Ok(writer.into_inner()?)
    }
}

/// How a request ended, or that its sender gave up, in a word.
pub fn outcome(
    outcome: Option<impl ToString>,
    stopped_by: Option<impl Display>,
    loss: Option<impl ToString>,
) -> Option<String> {
    let stopped = stopped_by.map(|cause| format!("cancelled:{cause}"));
    stopped.or(outcome.map(|it| it.to_string())).or(loss.map(|it| it.to_string()))
}

pub fn cut_short(text: &str) -> String {
    match text.char_indices().nth(CELL_CHARS_MAX) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.bytes().all(|byte| byte.is_ascii_graphic()) => text.clone(),
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}

/// Puts an apostrophe where a spreadsheet could start a formula: at the start of the cell, and after
/// a semicolon, at which some split cells.
fn inert(cell: &str) -> String {
    let is_formula = |part: &str| {
        let part = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        part.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    cell.split_inclusive(';')
        .flat_map(|part| [if is_formula(part) { "'" } else { "" }, part])
        .collect()
}
