//! Prints envelopes and counts as a table, JSON Lines or CSV. Peers' text stays text in each.

use std::collections::HashMap;

use anyhow::Result;
use sealwire::audit::Group;
use sealwire::internal::text::printable;
use sealwire::{Aliases, Time};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::output;

/// The fields of a row, after `node` if it has that.
#[rustfmt::skip]
const COLUMNS: [&str; 30] = [
    "position", "time", "direction", "kind", "sender", "receiver", "originator", "task", "capability",
    "sequence", "root", "grant", "cause", "verdict", "outcome", "digest", "principal", "carrier", "key",
    "deadline", "about", "link", "field", "receipt", "loss", "payload_bytes", "stopped_by", "safe_to_retry",
    "member", "member_key",
];

/// The options that say what a query prints.
#[derive(clap::Args)]
pub struct Shape {
    /// Print one JSON object a line, with every field
    #[arg(long)]
    json: bool,
    /// Print CSV, with every field
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print only how many there are
    #[arg(long)]
    count: bool,
    /// Count by task, originator, principal, sender, receiver, capability, grant, verdict, outcome,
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
    pub fn format(&self) -> Format {
        match (self.json, self.csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Table,
        }
    }

    /// What to count by, if counts are wanted.
    pub fn groups(&self) -> Option<Vec<Group>> {
        (self.count || !self.count_by.is_empty()).then(|| self.count_by.clone())
    }
}

pub struct Printer {
    format: Format,
    aliases: Aliases,
    names: HashMap<String, String>,
    /// Whether rows say whose log they are from.
    pub has_nodes: bool,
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
}

impl Printer {
    pub fn new(format: Format, aliases: Aliases) -> Self {
        Self { format, aliases, names: HashMap::new(), has_nodes: false, widths: Vec::new() }
    }

    /// Prints some more rows, which are lines of JSON.
    pub fn rows(&mut self, rows: String) -> Result<()> {
        let node = self.has_nodes.then_some("node");
        match self.format {
            Format::Json => output::bytes(&output::json_bytes(rows)),
            Format::Csv => {
                let columns: Vec<_> = node.into_iter().chain(COLUMNS).collect();
                let cells = |line| {
                    let row: Value = serde_json::from_str(line)?;
                    Ok(columns.iter().map(|&column| plain(&row[column])).collect())
                };
                self.csv(&columns, rows.lines().map(cells).collect::<Result<_>>()?)
            }
            Format::Table => {
                let heading =
                    "position time way peer kind capability verdict outcome task".split(' ');
                let rows = rows.lines().map(|line| Ok(self.cells(serde_json::from_str(line)?)));
                let rows = rows.collect::<Result<_>>()?;
                self.table(&node.into_iter().chain(heading).collect::<Vec<_>>(), rows)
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
                self.csv(&heading, values.map(|it| it.iter().map(plain).collect()).collect())
            }
            Format::Table if by.is_empty() => output::lines(values.flatten()),
            Format::Table => {
                let mut cell = |(value, &name): (&Value, &&str)| match name {
                    "sender" | "receiver" | "originator" => self.name(value.as_str()),
                    _ if value.is_null() => "-".into(),
                    _ => plain(value),
                };
                let rows =
                    values.map(|it| it.iter().zip(&heading).map(&mut cell).collect()).collect();
                self.table(&heading, rows)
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
        let stopped = row.stopped_by.map(|cause| format!("cancelled:{cause}"));
        let outcome = stopped.as_deref().or(row.outcome).or(row.loss);
        let rest = [row.kind, row.capability, row.verdict, outcome, row.task];
        node.into_iter().chain(place).chain(rest.map(|it| it.unwrap_or("-").into())).collect()
    }

    /// Later rows keep the columns of earlier ones, unless they need wider ones.
    fn table(&mut self, heading: &[&str], mut rows: Vec<Vec<String>>) -> Result<()> {
        if self.widths.is_empty() && !rows.is_empty() {
            self.widths = vec![0; heading.len()];
            rows.insert(0, heading.iter().map(|name| name.to_uppercase()).collect());
        }
        for row in &rows {
            let widen =
                |(width, cell): (&mut usize, &String)| *width = cell.chars().count().max(*width);
            self.widths.iter_mut().zip(row).for_each(widen);
        }
        output::lines(rows.iter().map(|row| output::columns(row, &self.widths)))
    }

    fn csv(&mut self, heading: &[&str], rows: Vec<Vec<String>>) -> Result<()> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        if std::mem::replace(&mut self.widths, vec![0]).is_empty() {
            writer.write_record(heading)?;
        }
        rows.iter().try_for_each(|row| writer.write_record(row.iter().map(|cell| inert(cell))))?;
        output::bytes(&writer.into_inner()?)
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
