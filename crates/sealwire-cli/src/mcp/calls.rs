//! `sealwire mcp calls`

use anyhow::Result;
use sealwire_mcp::descriptor::visible;
use sealwire_mcp::operator::{Question, Recent};

use super::attach::{Hello, ask};
use crate::{Setting, output};

/// List the latest calls, oldest first, with what was decided and how each ended
///
/// Results that the running gateway has marked are named on standard error.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d ~/sealwire mcp calls")]
pub struct Calls {
    /// Print one JSON object for each call
    #[arg(long)]
    json: bool,
}

impl Calls {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let Recent { mut calls, marks } = ask(setting, &Hello::Operator(Question::Calls))?;
        for (time, mark) in marks.iter().rev() {
            output::note(format_args!("at {time}, {mark}"));
        }
        calls.reverse();
        if self.json {
            return output::json(calls);
        }
        if calls.is_empty() {
            return output::line("there are no recent calls");
        }
        let rows = calls.into_iter().map(|call| {
            let principal = visible(&call.principal.unwrap_or_default());
            let outcome = call.outcome.map_or("-".into(), |outcome| outcome.to_string());
            [call.time.to_string(), call.name, principal, call.decision, outcome]
        });
        output::table(["TIME", "CALL", "FOR", "DECISION", "OUTCOME"], rows)
    }
}
