//! `sealwire discover`

use std::time::Duration;

use anyhow::Result;
use sealwire::internal::control;
use sealwire::internal::text::parse_span;

use crate::call::Authority;
use crate::{Setting, output};

/// List the capabilities at a peer that a grant covers, or that this identity is a root for
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d worker discover tools --grant step.grant")]
pub struct Discover {
    /// A peer's name, or ID@HOST:PORT
    peer: String,
    #[command(flatten)]
    authority: Authority,
    /// How long to wait
    #[arg(long, value_name = "SPAN", default_value = "30s", value_parser = parse_span)]
    timeout: Duration,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Discover {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let Self { peer, authority, timeout, json } = self;
        let discover = control::Discover { origin: authority.origin()?, peer, timeout };
        let found = control::ask(&setting.directory()?, discover).await?;
        if json { output::json([found]) } else { output::lines(found) }
    }
}
