//! `sealwire log`

mod moving;
mod proof;
pub mod query;
mod removal;
mod rerun;
pub mod rows;
mod show;
pub mod verify;

use std::path::PathBuf;

use anyhow::Result;
use sealwire::internal::control::{self, Recover, Seen, ShowStatus};
use sealwire::log::{Direction, Filter};
use sealwire::{Directory, Outcome, State};
use serde_json::json;

use crate::{Setting, output};

/// Query, verify and look after the log
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  sealwire -d tools log query --since 1h
  sealwire -d tools log verify")]
pub enum Log {
    Query(Box<query::Query>),
    Show(show::Show),
    Verify(verify::Verify),
    Head(proof::Head),
    Prove(proof::Prove),
    Export(proof::Export),
    Erase(removal::Erase),
    Archive(removal::Archive),
    /// Copy the log and the settings to a new directory, also while the node runs
    ///
    /// The copy is marked, so that a node that starts from it goes on under a new log id. It can be
    /// queried and verified as it is.
    #[command(
        after_help = "Example:\n  sealwire -d tools log backup /backups/tools-monday --with-key"
    )]
    Backup {
        /// Where the copy goes
        #[arg(value_name = "DIR")]
        to: PathBuf,
        /// Copy the key too. A node can start from the copy only with its key
        #[arg(long)]
        with_key: bool,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    Move(moving::Move),
    /// Go on after the directory was restored, cloned or moved
    ///
    /// A restored log gets a new id, and nothing that was open is run or resent. It may have lost
    /// revocations, so all grants from before are refused as `log_reset`.
    #[command(after_help = "\
Examples:
  sealwire -d tools log recover
  sealwire -d tools log recover --moved")]
    Recover {
        /// This copy has all that the original logged, and the original will never run again. The
        /// log's id, its grants and its open work stay
        #[arg(long)]
        moved: bool,
        /// Honour older grants unless they are counted, even those whose revocation was lost
        #[arg(long)]
        keep_grants: bool,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// List the requests whose handlers were running when this node stopped
    ///
    /// They end as `interrupted` at its next start. Until then they are only counted, on stderr.
    #[command(after_help = "Example:\n  sealwire -d tools log interrupted")]
    Interrupted {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    Rerun(Box<rerun::Rerun>),
}

impl Log {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let directory = setting.directory()?;
        crate::mcp::kept::apply_retention(&directory).await;
        match self {
            Self::Query(command) => command.run(setting).await,
            Self::Show(command) => command.run(setting).await,
            Self::Verify(command) => command.run(&directory),
            Self::Head(command) => command.run(&directory).await,
            Self::Prove(command) => command.run(&directory).await,
            Self::Export(command) => command.run(&directory).await,
            Self::Erase(command) => command.run(setting).await,
            Self::Archive(command) => command.run(&directory).await,
            Self::Backup { to, with_key, json } => {
                let spinner = crate::progress::Bar::spinner("copying");
                let entries = directory.back_up(&Directory::new(&to), with_key)?;
                crate::mcp::kept::back_up(&directory, &to, with_key)?;
                drop(spinner);
                if json {
                    return output::json([
                        json!({ "entries": entries, "to": to.to_string_lossy(), "with_key": with_key }),
                    ]);
                }
                let key = if with_key { "with" } else { "without" };
                output::line(format_args!(
                    "copied {entries} entries to {}, {key} the key",
                    to.display()
                ))
            }
            Self::Move(command) => command.run(&directory).await,
            Self::Recover { moved, keep_grants, json } => {
                let restored = Recover::Restored { keeps_grants: keep_grants };
                let how = if moved { Recover::Moved } else { restored };
                let log = control::ask(&directory, how).await?;
                crate::mcp::kept::recover(&directory, how).await?;
                if json {
                    return output::json([json!({ "log": log.to_string() })]);
                }
                if moved {
                    return output::line(format_args!("moved; the log's id is still {log}"));
                }
                let refused = if keep_grants { "counted grants" } else { "grants" };
                output::line(format_args!(
                    "recovered; {refused} from before are refused, and the log's id is now {log}"
                ))
            }
            Self::Interrupted { json } => {
                let direction = Some(Direction::In);
                let outcome = Some(Outcome::Interrupted);
                let format = if json { rows::Format::Json } else { rows::Format::Table };
                let mut printer = rows::Printer::new(format, setting.explainer()?.names);
                let filter = Filter { direction, outcome, ..Filter::default() };
                query::print(&directory, filter, &mut printer).await?;
                note_cut_short(&directory).await;
                Ok(())
            }
            Self::Rerun(command) => command.run(setting).await,
        }
    }
}

/// A node that was killed has not yet logged an ending for what it was running.
async fn note_cut_short(directory: &Directory) {
    if let Ok(Seen::Here(status)) = control::ask(directory, ShowStatus).await
        && matches!(status.state, State::Stopped | State::Copied)
        && status.backlog.running > 0
    {
        output::note(format_args!(
            "not listed: {} cut short when the node stopped. At its next start each ends as \
             `interrupted`, or runs again if its handler is idempotent",
            status.backlog.running
        ));
    }
}
