//! `sealwire log rerun`

use anyhow::{Result, bail};
use sealwire::internal::control;
use sealwire::log::Filter;
use sealwire::{Outcome, Position};
use serde_json::json;

use super::query::Conditions;
use crate::exit::{self, Exit};
use crate::{Setting, output};

/// Have the running node run requests that were interrupted, or dropped before they began
///
/// Give one position, or conditions as for `log query`. The effects of an interrupted request may
/// happen twice. A dropped one runs only if its key is still free and its counts allow it, and never
/// if its sender cancelled it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d tools log rerun 17003
  sealwire -d tools log rerun --task batch --outcome cancelled --dry-run")]
pub struct Rerun {
    /// As `log interrupted` or `log query` shows it
    #[arg(conflicts_with_all = ["Conditions", "dry_run"])]
    position: Option<u64>,
    #[command(flatten)]
    conditions: Conditions,
    /// Only print the positions of those that would run. Stderr says why others would not
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Rerun {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let filter = self.conditions.filter(&setting.explainer()?.names)?;
        let command = match self.position {
            Some(position) => control::Rerun::One(Position(position)),
            None if self.dry_run => control::Rerun::DryRun(filter),
            None if filter == Filter::default() => {
                bail!("give a position, or conditions such as --task NAME or --outcome interrupted")
            }
            None => control::Rerun::Matching(filter),
        };
        let mut results = Vec::new();
        let mut has_refusals = false;
        let each = |(position, result): <control::Rerun as control::Command>::Item| {
            let outcome = result.as_ref().and_then(|result| result.as_ref().ok().copied());
            let error = result.and_then(Result::err).map(|failure| failure.message);
            if let Some(error) = error.as_ref().filter(|_| self.dry_run) {
                output::note(format_args!("{position} would not run: {error}"));
                has_refusals = true;
                return Ok(());
            }
            results.push(outcome);
            match (outcome, error) {
                (outcome, error) if self.json => output::json([
                    json!({ "position": position, "outcome": outcome, "error": error }),
                ]),
                (Some(Outcome::Done), _) if self.position.is_some() => output::line(Outcome::Done),
                _ if self.position.is_some() => Ok(()),
                (Some(outcome), _) => output::line(format_args!("{position} {outcome}")),
                (_, Some(error)) => output::line(format_args!("{position} not run: {error}")),
                (None, None) => output::line(position),
            }
        };
        control::run(&setting.directory()?, command, each).await?;

        let undone = results.iter().filter(|outcome| **outcome != Some(Outcome::Done)).count();
        let problem = match results[..] {
            [] if has_refusals => "no request that meets these conditions would run".into(),
            [] => "no request that meets these conditions was interrupted or dropped".into(),
            _ if undone == 0 || self.dry_run => return Ok(()),
            [Some(outcome)] => format!("it ran again, with the outcome `{outcome}`"),
            _ => format!("{undone} of {} requests did not end `done`", results.len()),
        };
        let is_unsettled = results.contains(&Some(Outcome::Interrupted));
        Err(Exit(if is_unsettled { exit::UNSETTLED } else { exit::ERROR }, problem).into())
    }
}
