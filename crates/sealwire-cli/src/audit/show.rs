//! `sealwire audit show`

use std::sync::Arc;

use anyhow::Result;
use sealwire::Position;
use sealwire::audit::{self, Source};
use sealwire::log::Filter;

use super::sources::{Opened, Sources};
use crate::{Setting, exit, input, output};

/// Like `log show`, for an envelope in one of many logs, which name its task and its parties
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sealwire audit show tools:17003 ./alice ./worker ./tools")]
pub struct Show {
    /// As `audit query` shows them. With one source, the position will do
    #[arg(value_name = "NODE:POSITION")]
    envelope: String,
    #[command(flatten)]
    sources: Sources,
    /// Its task, which a grant for one task needs
    #[arg(long, value_name = "NAME|UUID", value_parser = input::Name::new())]
    task: Option<String>,
    /// Leave out arguments, results and errors, as a grant for `sealwire.audit.*` needs
    #[arg(long)]
    no_payloads: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Show {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let (node, position) = self.envelope.rsplit_once(':').unwrap_or(("", &self.envelope));
        let unfit =
            |_| exit::usage(format!("{:?} is not NODE:POSITION, as in tools:17003", self.envelope));
        let position = Position(position.trim().parse().map_err(unfit)?);
        let opened = self.sources.open(setting)?;
        let task = self.task.map(|task| opened.subject(&task, None)).transpose()?.map(|it| it.uuid);
        let filter = Filter { task, payloads: !self.no_payloads, ..Filter::default() };
        let source = opened.holding(node, position, &filter)?;
        print(&opened, source, position, &filter, self.json)
    }
}

pub fn print(
    Opened { sources, names, .. }: &Opened,
    source: &Arc<dyn Source>,
    position: Position,
    filter: &Filter,
    as_json: bool,
) -> Result<()> {
    let details = audit::show(source, position, filter, sources, names)?;
    if as_json { output::json([details]) } else { output::line(details.to_text(names)) }
}
