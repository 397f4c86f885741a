//! `sealwire audit query`

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use anyhow::Result;
use sealwire::Identity;
use sealwire::audit::{self, Group, Names, Source};
use sealwire::internal::RowsExt;
use sealwire::log::{Filter, Omissions, Row};
use serde::Serialize;

use super::sources::{Opened, Sources};
use crate::Setting;
use crate::log::query::Conditions;
use crate::log::rows::{Printer, Shape};
use crate::output::warn;

const PAGE_BYTES: usize = 4 << 20;
const FOLLOWED_ROWS: usize = 256;

/// Like `log query`, over many logs, in the order of their clocks
///
/// An envelope is listed once for each node that logged it; `--direction in` leaves the receivers'.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire audit query exports/*.export --verdict replay --since 2027-01-02
  sealwire audit query front bank --capability pay.refund --where 'cents > 10000' --payloads
  sealwire -d auditor audit query tools --under audit.grant --follow")]
pub struct Query {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    shape: Shape,
}

impl Query {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let opened = self.sources.open(setting)?;
        let filter = self.shape.asking(self.conditions.filter_in(&opened)?);
        let Opened { sources, names, .. } = opened;
        if filter.after.or(filter.before).is_some() && sources.len() > 1 {
            return Err(crate::exit::usage(
                "a position is one log's; page through several with --since",
            ));
        }
        let mut printer = self.shape.printer(names);
        printer.has_nodes = true;
        print(&sources, filter, &self.shape, printer)
    }
}

pub fn print(
    sources: &[Arc<dyn Source>],
    filter: Filter,
    shape: &Shape,
    mut printer: Printer,
) -> Result<()> {
    if shape.follow {
        return follow(sources, &filter, printer);
    }
    let groups = shape.groups();
    let filter = groups.iter().fold(filter, |filter, by| Group::narrow(filter, by));
    let mut found = audit::query(sources, &filter)?;
    if let Some(by) = groups {
        let counts = audit::count(found.by_ref().map(|found| Ok(found?.row)), &by)?;
        printer.counts(&by, counts.into_iter().collect())?;
    } else {
        let mut lines = String::new();
        for found in &mut found {
            let found = found?;
            lines += &line(printer.has_nodes.then_some(found.node), &found.row)?;
            if lines.len() >= PAGE_BYTES {
                printer.rows(std::mem::take(&mut lines))?;
            }
        }
        printer.rows(lines)?;
    }
    warn(found.warnings());
    Ok(())
}

pub fn line(node: Option<Option<Identity>>, row: &Row) -> Result<String> {
    #[derive(Serialize)]
    struct Line<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        node: Option<Option<Identity>>,
        #[serde(flatten)]
        row: &'a Row,
    }
    Ok(serde_json::to_string(&Line { node, row })? + "\n")
}

fn follow(sources: &[Arc<dyn Source>], filter: &Filter, mut printer: Printer) -> Result<()> {
    let (sender, found) = sync_channel(FOLLOWED_ROWS);
    let mut watched = Vec::new();
    for source in sources {
        let (node, sender, mut rows) = (source.owner(), sender.clone(), source.follow(filter)?);
        watched.push((source.name(), rows.omitted(), Omissions::default()));
        std::thread::spawn(move || rows.all(|row| sender.send((node, row)).is_ok()));
    }
    drop(sender);
    let has_copies = |node| sources.iter().filter(|source| source.owner() == node).count() > 1;
    let mut printed = HashSet::new();
    loop {
        let first = match found.recv_timeout(Duration::from_secs(1)) {
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            first => first.ok(),
        };
        // Each time anew, since the logs gain names.
        let mut names = Names::new(sources);
        let mut lines = String::new();
        for (node, row) in first.into_iter().chain(found.try_iter().take(FOLLOWED_ROWS)) {
            let mut row = row?;
            if has_copies(node) && !printed.insert((node, row.position, row.digest)) {
                continue;
            }
            names.fill(&mut row)?;
            lines += &line(printer.has_nodes.then_some(node), &row)?;
        }
        printer.rows(lines)?;
        for (name, omitted, told) in &mut watched {
            let now = omitted.get();
            if std::mem::replace(told, now) != now {
                warn(now.warnings().iter().map(|warning| format!("{name}: {warning}")));
            }
        }
    }
}
