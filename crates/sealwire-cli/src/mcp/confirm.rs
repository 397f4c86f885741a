//! `sealwire mcp confirm`

use anyhow::Result;
use sealwire_mcp::descriptor::visible;
use sealwire_mcp::operator::{Activity, Confirmation, Question};

use super::attach::{Hello, ask};
use super::prompt::{Asking, prompt};
use crate::{Setting, output};

/// Show the calls that wait for a person because their client has no forms, and ask about each
///
/// After a yes, the same conversation can make exactly that call once.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d ~/sealwire mcp confirm
  sealwire -d ~/sealwire mcp confirm 3f9c1a7be042 --decline")]
pub struct Confirm {
    /// Say yes to the call that was shown with this id, without being asked
    id: Option<String>,
    /// Say no instead
    #[arg(long, requires = "id")]
    decline: bool,
    /// Print one JSON object for each waiting call
    #[arg(long, conflicts_with_all = ["id", "ask"])]
    json: bool,
    #[command(flatten)]
    asking: Asking,
}

impl Confirm {
    pub fn run(self, setting: &Setting) -> Result<()> {
        if let Some(id) = self.id {
            return answer(setting, id, !self.decline);
        }
        let activity: Activity = ask(setting, &Hello::Operator(Question::Activity))?;
        let mut waiting = activity.confirmations;
        waiting.retain(|call| call.answer.is_none());
        if self.json {
            return output::json(waiting);
        }
        if waiting.is_empty() {
            return output::line("no call is waiting");
        }
        for Confirmation { id, name, principal, conversation, reason, arguments, .. } in waiting {
            let from = activity.conversations.iter().find(|one| one.id == conversation);
            let client = from.map_or("a client", |one| &one.client);
            let principal = visible(&principal);
            output::line(format_args!("-- {id}: {name} for {principal}, from {client}\n{reason}"))?;
            output::lines(arguments.iter().map(|line| format!("  {line}")))?;
            if self.asking.is_possible() {
                match prompt("Let it run once? [y]es, [n]o, or Enter to leave it: ")?.as_deref() {
                    Some("y" | "yes") => answer(setting, id, true)?,
                    Some("n" | "no") => answer(setting, id, false)?,
                    _ => {}
                }
            }
        }
        if !self.asking.is_possible() {
            output::line("answer with `sealwire mcp confirm ID`, and --decline for no")?;
        }
        Ok(())
    }
}

fn answer(setting: &Setting, id: String, is_yes: bool) -> Result<()> {
    let call: Confirmation = ask(setting, &Hello::Operator(Question::Answer { id, is_yes }))?;
    output::line(match is_yes {
        true => format!("confirmed {}; it runs when the model makes the call again", call.name),
        false => format!("declined {}", call.name),
    })
}
