//! `sealwire audit`

mod collect;
pub mod proof;
pub mod query;
pub mod short;
pub mod show;
mod sources;
mod trace;
mod ui;
mod verify;

use anyhow::Result;
use tokio::runtime::Handle;

use crate::Setting;
pub use sources::{Archives, Opened};

/// Verify, query and trace many nodes' logs: directories, exports, a collector's database, or the nodes themselves
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  sealwire audit verify ./alice ./worker tools.export
  sealwire audit trace report ./alice ./worker tools.export")]
pub enum Audit {
    Verify(verify::Verify),
    Query(Box<query::Query>),
    Show(show::Show),
    Trace(trace::Trace),
    Evidence(trace::Evidence),
    Ui(ui::Ui),
    Collect(collect::Collect),
}

impl Audit {
    pub fn run(self, setting: &Setting) -> Result<()> {
        // Sources block, and remote ones use the runtime meanwhile.
        tokio::task::block_in_place(|| match self {
            Self::Verify(command) => command.run(setting),
            Self::Query(command) => command.run(setting),
            Self::Show(command) => command.run(setting),
            Self::Trace(command) => command.run(setting),
            Self::Evidence(command) => command.run(setting),
            Self::Ui(command) => command.run(setting),
            Self::Collect(command) => Handle::current().block_on(command.run(setting)),
        })
    }
}
