//! `sealwire audit ui`: a read-only page over many logs.

mod api;
mod envelopes;
mod integrity;
mod logs;
mod refusals;

use anyhow::{Context, Result};
use serde_json::Value;

use super::sources::Sources;
use crate::Setting;
use crate::page::{Asset, Port, Site, assets};

/// Serve a read-only page with the logs' envelopes, traces, grants, refusals and integrity
///
/// It listens on this machine only, and prints the address to open. That holds a token, which is new
/// each time and lets whoever has it read the logs, without their payloads.
#[derive(clap::Args)]
#[command(mut_arg("under", |arg| arg.visible_alias("grant")), after_help = "\
Example:
  sealwire audit ui ./alice ./worker tools.export")]
pub struct Ui {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    port: Port,
}

impl Ui {
    pub fn run(self, setting: &Setting) -> Result<()> {
        // Threads may still be reading when it is stopped, so their indexes are removed from here.
        let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
        tempfile::env::override_temp_dir(scratch.path()).ok();
        let opened = self.sources.open(setting)?;
        tokio::runtime::Handle::current().block_on(self.port.serve(api::Api::start(opened)))
    }
}

impl Site for api::Api {
    const COMMAND: &str = "audit ui";
    const ASSETS: &[Asset] = assets!("ui/assets/":
        "index.html", "style.css", "main.js", "server.js", "elements.js", "words.js", "envelopes.js",
        "detail.js", "trace.js", "refusals.js", "integrity.js"
    );

    fn get(&self, path: &str, query: Option<&str>) -> Result<Option<Value>> {
        self.answer(path, &api::Parameters::of(query))
    }
}
