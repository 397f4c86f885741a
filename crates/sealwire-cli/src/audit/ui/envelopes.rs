//! The table of envelopes, and the same list as a file.

use anyhow::{Result, bail, ensure};
use sealwire::audit::{self, Cursor, Found, Start};
use sealwire::log::{Filter, Row};
use sealwire::{Code, Digest, Identity, Position};
use serde_json::{Value, json};

use super::api::{Api, Readable};
use super::asked::Asked;
use crate::audit::{query, short};
use crate::log::rows::{self, Format, Printer};

const PAGE_ROWS: usize = 50;
/// A saved list is held in memory, here and in the browser. The command streams longer ones.
const LIST_BYTES_MAX: usize = 32 << 20;

/// What a link says of an envelope. The digest keeps it from opening another in that place.
pub fn link(node: Option<Identity>, position: Position, digest: Digest) -> String {
    format!("{}_{position}_{digest:.16}", node.map(|it| it.to_string()).unwrap_or_default())
}

/// What the page calls a row's task.
pub fn task_label(row: &Row) -> Option<String> {
    row.task_name.clone().or(row.task.map(short::of_task))
}

impl Api {
    fn filter(&self, asked: &Asked) -> Result<Filter> {
        Ok(Filter { payloads: self.has_payloads, ..asked.filter(&self.opened, self.has_payloads)? })
    }

    pub fn envelopes(&self, asked: &Asked) -> Result<Value> {
        let filter = self.filter(asked)?;
        let Readable { sources, warnings } = self.readable(&filter)?;
        let start = asked.parsed("before")?.map_or(Start::Newest, Start::Before);
        let page = audit::page(&sources, &filter, start, PAGE_ROWS)?;
        let older = page.next.and(page.rows.last()).map(|last| Cursor::from(last).to_string());
        let rows = page.rows.iter().map(|Found { node, row, .. }| self.row(*node, row));
        Ok(json!({
            "rows": Vec::from_iter(rows),
            "older": older,
            "warnings": ([warnings, page.warnings].concat()),
            "command": self.commands.line(&["query"], &self.with_payloads(asked.options())),
        }))
    }

    /// The `before` of the next newer page. The newest has none.
    pub fn newer(&self, asked: &Asked) -> Result<Value> {
        let filter = Filter { payloads: false, ..self.filter(asked)? };
        let start = Start::From(asked.required("before")?.parse()?);
        let page = audit::page(&self.readable(&filter)?.sources, &filter, start, PAGE_ROWS)?;
        Ok(json!(page.next.map(|cursor| cursor.to_string())))
    }

    /// What `audit query` prints with `--csv` or `--json`.
    pub fn list(&self, asked: &Asked) -> Result<Value> {
        let format = match asked.required("format")? {
            "csv" => Format::Csv,
            "jsonl" => Format::Json,
            _ => bail!("format: it is csv or jsonl"),
        };
        let mut found = audit::query(&self.opened.sources, &self.filter(asked)?)?;
        let mut lines = String::new();
        for found in &mut found {
            let found = found?;
            lines += &query::line(Some(found.node), &found.row)?;
            ensure!(
                lines.len() <= LIST_BYTES_MAX,
                "this list is too long to save here; narrow it, or add --csv or --json to the command"
            );
        }
        let mut printer = Printer::new(format, self.opened.names.clone());
        printer.has_nodes = true;
        printer.has_payloads = self.has_payloads;
        Ok(json!({ "text": String::from_utf8(printer.render(lines)?)?, "notes": found.warnings() }))
    }

    /// One line of the table, which also heads the panel.
    pub fn row(&self, node: Option<Identity>, row: &Row) -> Value {
        let payload = row.payload.as_ref().map(audit::payload_text);
        json!({
            "open": link(node, row.position, row.digest),
            "node": self.party(node),
            "position": row.position,
            "time": format!("{:.3}", row.time),
            "direction": row.direction,
            "kind": row.kind,
            "sender": self.party(row.sender),
            "receiver": self.party(row.receiver),
            "carrier": self.party(row.carrier.filter(|_| row.carrier != row.sender)),
            "originator": self.party(row.originator),
            "principal": row.principal,
            "capability": row.capability,
            "verdict": row.verdict,
            "is_refused": row.verdict.is_some_and(Code::is_refusal),
            "is_forged": row.verdict == Some(Code::BadSignature),
            "outcome": rows::outcome(row.outcome, row.stopped_by, row.loss),
            "task": row.task,
            "task_label": task_label(row),
            "payload": payload.as_deref().map(rows::cut_short),
        })
    }
}
