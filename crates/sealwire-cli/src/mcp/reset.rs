//! `sealwire mcp reset`

use anyhow::{Context, Result, bail};
use sealwire_mcp::config::LOCAL;
use sealwire_mcp::operator::{self, ConversationReport, Question};

use super::attach::{Hello, ask};
use super::prompt::{Asking, prompt};
use crate::{Setting, output};

/// Say that a conversation is new, so that the rule of two forgets what came before it
///
/// It resets the one conversation that is open, and asks which if there are several. With none open,
/// it does as --ended does.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d ~/sealwire mcp reset
  sealwire -d gateway mcp reset alice --ended")]
pub struct Reset {
    #[arg(default_value = LOCAL)]
    principal: String,
    /// The open conversation to reset
    #[arg(long, value_name = "ID", conflicts_with_all = ["principal", "ended"])]
    conversation: Option<String>,
    /// Forget the conversations that have ended, which new connections inherit from
    #[arg(long)]
    ended: bool,
    #[command(flatten)]
    asking: Asking,
}

impl Reset {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let principal = self.principal;
        let mut question = match self.conversation {
            Some(id) => Question::ResetConversation { id },
            None if self.ended => Question::ResetEnded { principal },
            None => Question::Reset { principal },
        };
        let (task, note, whose) = loop {
            match ask(setting, &Hello::Operator(question))? {
                operator::Reset::Conversation(task) => {
                    break (task, "reset one conversation", "its next");
                }
                operator::Reset::Ended(task) => {
                    break (task, "forgot the ended conversations", "new ones'");
                }
                operator::Reset::Which(open) => {
                    question = Question::ResetConversation { id: choose(&open, &self.asking)? };
                }
            }
        };
        output::line(format_args!("{note}; {whose} calls are logged under the task {task}"))
    }
}

fn choose(open: &[ConversationReport], asking: &Asking) -> Result<String> {
    let lines = open.iter().zip(1..).map(|(one, number): (_, usize)| {
        let last = match &one.last_call {
            Some((time, name)) => format!("last called {name} at {time}"),
            None => "no calls yet".into(),
        };
        let ConversationReport { id, client, began, done, .. } = one;
        format!("  {number}. {id}  {client}, since {began}; has done {done}; {last}")
    });
    let list =
        format!("{} conversations are open:\n{}", open.len(), Vec::from_iter(lines).join("\n"));
    if !asking.is_possible() {
        bail!("{list}\nsay which is new, with --conversation ID");
    }
    output::line(list)?;
    let answer = prompt("Which is new? ")?.unwrap_or_default();
    let numbered = answer.parse::<usize>().ok().and_then(|number| open.get(number.checked_sub(1)?));
    let chosen = numbered.or(open.iter().find(|one| one.id == answer));
    Ok(chosen.context("that is none of them, so nothing was reset")?.id.clone())
}
