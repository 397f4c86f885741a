//! `sealwire log move`

use anyhow::{Context, Result};
use sealwire::internal::control::{self, MoveLog};
use sealwire::{Directory, PostgresUrl};

use crate::progress::Bar;
use crate::{output, setting};

/// Move the log of a stopped node to PostgreSQL, to another database, or back to files
///
/// The log is verified, copied, compared and only then removed, and keeps its id. No node can start
/// from the old place. If the move is interrupted, run it again.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d tools log move postgres://sealwire@db.example.com/fleet
  sealwire -d tools log move files")]
pub struct Move {
    /// A database's URL, which goes into sealwire.toml, or `files`. PGPASSWORD may hold the password
    #[arg(value_name = "URL|files")]
    to: String,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Move {
    pub async fn run(self, directory: &Directory) -> Result<()> {
        let is_url = !self.to.eq_ignore_ascii_case("files");
        let to = is_url.then(|| self.to.parse::<PostgresUrl>()).transpose();
        let to = to.context("a log moves to `files` or to a database")?;
        let bar = Bar::spinner("moving");
        let entries = control::ask(directory, MoveLog(to.clone())).await?;
        drop(bar);
        if setting::postgres()?.is_some_and(|named| Some(named) != to) {
            let variable = setting::POSTGRES_VARIABLE;
            output::note(format_args!("{variable} still names the old place; change or unset it"));
        }
        let place = to.map_or(directory.log_path().display().to_string(), |url| url.to_string());
        if self.json {
            return output::json([serde_json::json!({ "entries": entries, "to": place })]);
        }
        output::line(format_args!("moved {entries} entries to {place}"))
    }
}
