//! Every task in the logs, the most lately active first.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use sealwire::log::{EnvelopeKind, Filter};
use sealwire::{Time, audit};
use serde_json::{Value, json};

use super::api::{Api, Readable};
use super::asked::Asked;

const PAGE_TASKS: usize = 50;

impl Api {
    pub fn tasks(&self, asked: &Asked) -> Result<Value> {
        // Later parts keep to the time of the first, or a task that goes on would move among them.
        let from = asked.parsed("from")?.unwrap_or(0);
        let until = asked.parsed("as_of")?.filter(|_| from > 0).map(Time);
        let requests = Filter { kind: Some(EnvelopeKind::Request), until, ..Filter::default() };
        let Readable { sources, warnings } = self.readable(&requests)?;
        let mut found =
            audit::query(&sources, &Filter { without_names: true, ..requests.clone() })?;
        let mut latest = HashMap::new();
        for found in &mut found {
            let row = found?.row;
            latest.insert((row.task, row.originator), row.time);
        }
        let mut tasks = Vec::from_iter(latest);
        tasks.sort_unstable_by_key(|&(task, time)| Reverse((time, task)));
        let as_of = tasks.first().map(|(_, time)| (time.0 + 1).to_string());
        let mut rows = Vec::new();
        for &((task, originator), time) in tasks.iter().skip(from).take(PAGE_TASKS) {
            let since = Some(time);
            let last = Filter { task, originator, since, limit: Some(1), ..requests.clone() };
            let last = audit::query(&sources, &last)?.next().transpose()?;
            rows.extend(last.map(|last| self.row(last.node, &last.row)));
        }
        Ok(json!({
            "rows": rows,
            "part": { "from": from, "size": PAGE_TASKS, "total": tasks.len(), "as_of": as_of },
            "warnings": ([warnings, found.warnings()].concat()),
            "command": self.commands.line(&["query"], &["--count-by=task,originator".into()]),
        }))
    }
}
