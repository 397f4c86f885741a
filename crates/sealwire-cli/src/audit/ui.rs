//! `sealwire audit ui`: a read-only page over many logs.

mod api;
mod asked;
mod command;
mod detail;
mod envelopes;
mod integrity;
mod logs;
mod newcomers;
mod refusals;
mod tasks;
mod trace;

use anyhow::{Context, Result};
use serde_json::Value;

use super::sources::Sources;
use crate::Setting;
use crate::page::{Asset, Port, Site, assets};

/// Serve a read-only page with the logs' envelopes, traces, grants, refusals and integrity
///
/// It listens on this machine only, and prints the address to open. That holds a token, which is new
/// each time and lets whoever has it read the logs.
#[derive(clap::Args)]
#[command(mut_arg("under", |arg| arg.visible_alias("grant")), after_help = "\
Example:
  sealwire audit ui ./alice ./worker tools.export")]
pub struct Ui {
    #[command(flatten)]
    sources: Sources,
    /// Show arguments and results too, and why requests failed
    #[arg(long)]
    payloads: bool,
    #[command(flatten)]
    port: Port,
}

impl Ui {
    pub fn run(self, setting: &Setting) -> Result<()> {
        // Threads may still be reading when it is stopped, so their indexes are removed from here.
        let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
        tempfile::env::override_temp_dir(scratch.path()).ok();
        let opened = self.sources.open(setting)?;
        let commands = command::Commands::new(setting, &self.sources)?;
        let api = api::Api::start(opened, commands, self.payloads);
        tokio::runtime::Handle::current().block_on(self.port.serve(api))
    }
}

impl Site for api::Api {
    const COMMAND: &str = "audit ui";
    const ASSETS: &[Asset] = assets!("ui/assets/":
        "index.html", "style.css", "main.js", "server.js", "elements.js", "filters.js", "envelopes.js",
        "detail.js", "trace.js", "refusals.js", "integrity.js"
    );

    fn get(&self, path: &str, query: Option<&str>) -> Result<Option<Value>> {
        self.answer(path, &asked::Asked::of(query))
    }
}
