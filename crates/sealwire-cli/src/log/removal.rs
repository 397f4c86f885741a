//! `sealwire log erase` and `archive`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use sealwire::audit::{Remnant, RemnantKind};
use sealwire::internal::control;
use sealwire::log::Erasure;
use sealwire::{Directory, TaskId, Time};

use crate::progress::Bar;
use crate::{Setting, input, output};

/// Erase payloads for good. Headers, verdicts and proofs stay
///
/// It says what it had to leave, such as the values in grants' conditions. Backups, exports, archives
/// and peers keep their copies. To erase by age all the time, set `retention = "30d"` in sealwire.toml.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true), after_help = "\
Examples:
  sealwire -d tools log erase --task report
  sealwire -d tools log erase --before 30d")]
pub struct Erase {
    /// Those of a task, by its name or UUID
    #[arg(long, value_name = "NAME|UUID", group = "which", value_parser = input::Name::new())]
    task: Option<String>,
    /// Only this originator's. It is needed if several have a task of that name
    #[arg(long, value_name = "ID")]
    originator: Option<String>,
    /// Those logged before this time, or longer ago than this
    #[arg(long, value_name = "TIME", group = "which", value_parser = cutoff, visible_alias = "older-than")]
    before: Option<Time>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Erase {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let names = setting.explainer()?.names;
        let originator = self.originator.map(|name| names.resolve(&name)).transpose()?;
        let task = self.task.as_deref().map(TaskId::uuid_of);
        let originator = originator.map(|it| it.identity());
        let erasure = Erasure { task, originator, before: self.before };
        let bar = Bar::spinner("erasing");
        let directory = setting.directory()?;
        let mut erased = control::ask(&directory, control::Erase(erasure.clone())).await?;
        crate::mcp::kept::erase(&directory, erasure, &mut erased).await?;
        drop(bar);
        if self.json {
            output::json([&erased])?;
        } else {
            output::line(format_args!("payloads erased: {}", erased.payloads))?;
            erased.left.iter().map(describe).for_each(output::note);
        }
        ensure!(
            erased.in_use == 0,
            "{} more belong to requests that are open or have no receipt yet; let those end, or \
             revoke their task, and erase again",
            erased.in_use
        );
        Ok(())
    }
}

fn describe(remnant: &Remnant) -> String {
    let what = match remnant.kind {
        RemnantKind::Condition => format!(
            "envelopes whose grants have values in a condition on `{}`",
            remnant.field.as_deref().unwrap_or_default()
        ),
        RemnantKind::Principal => "envelopes whose grants name a principal".into(),
        RemnantKind::Key => "envelopes whose headers have an idempotency key".into(),
        RemnantKind::Query => {
            "auditors' queries whose conditions may quote it; `log query --capability \
            'sealwire.payloads.*' --kind request --payloads` lists them with their tasks"
                .into()
        }
        RemnantKind::Archived => "entries whose payloads were moved to archives".into(),
    };
    format!("left: {what}: {}", remnant.count)
}

/// Move out each full journal file in which every request has ended and is past its deadline
///
/// On a disk that is nearly full it does not wait for deadlines. To have a node do this by itself, set
/// `max_log_size` and `archive_to` in sealwire.toml.
///
/// The log keeps what it needs to refuse a repeat and to prove its heads. Give the `audit` commands
/// and `log verify` the directory as --archives to read those entries again.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d tools log archive /archives/tools --before 90d")]
pub struct Archive {
    /// Where they go, outside the node's directory
    #[arg(value_name = "DIR")]
    to: PathBuf,
    /// Only files in which all was logged before this time, or longer ago than this
    #[arg(long, value_name = "TIME", value_parser = cutoff, visible_alias = "older-than")]
    before: Option<Time>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Archive {
    pub async fn run(self, directory: &Directory) -> Result<()> {
        let to = std::path::absolute(self.to)?;
        let bar = Bar::spinner("archiving");
        let archived =
            control::ask(directory, control::Archive { to, before: self.before }).await?;
        drop(bar);
        if self.json {
            return output::json([archived]);
        }
        output::lines(archived.files.iter().map(|file| file.display()))?;
        output::line(match archived.entries {
            0 => "nothing to archive: no full journal file holds only what has ended and expired"
                .into(),
            entries => format!("entries archived: {entries}"),
        })
    }
}

fn cutoff(text: &str) -> Result<Time, sealwire::internal::proto::ParseError> {
    input::time(sealwire::internal::text::check_age(text)?)
}
