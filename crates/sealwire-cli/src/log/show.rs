//! `sealwire log show`

use anyhow::Result;
use sealwire::Position;
use sealwire::internal::control;

use crate::audit::{Archives, Opened, show};
use crate::{Setting, output};

/// Show one envelope with its arguments, grants, approvals, replies and error
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d tools log show 17003")]
pub struct Show {
    /// As `log query` shows it
    position: u64,
    #[command(flatten)]
    archives: Archives,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Show {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let position = Position(self.position);
        if !self.archives.are_given() {
            let show = control::Show { position, as_json: self.json };
            let text = control::ask(&setting.directory()?, show).await? + "\n";
            return output::bytes(&if self.json { output::json_bytes(text) } else { text.into() });
        }
        tokio::task::block_in_place(|| {
            let opened = Opened::own(setting, &self.archives)?;
            let filter = sealwire::log::Filter { payloads: true, ..Default::default() };
            show::print(&opened, &opened.sources[0], position, &filter, self.json)
        })
    }
}
