//! `sealwire mcp ui`: the page on which a person reviews and confirms.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sealwire::Digest;
use sealwire_mcp::Labels;
use sealwire_mcp::operator::Question;
use serde::Deserialize;
use serde_json::{Value, from_value, json};

use super::attach::{self, Hello};
use crate::page::{Action, Asset, Port, Site, assets};
use crate::{Setting, approvals};

/// Serve a page with reviews, diffs, waiting confirmations, approvals and recent calls, where you can answer
///
/// It listens on this machine only, and prints the address to open. That holds a token, which is new
/// each time and lets whoever has it approve tools and confirm calls, so never show it to a model.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d ~/sealwire mcp ui")]
pub struct Ui {
    #[command(flatten)]
    port: Port,
}

/// The page has a process of its own, so the gateway and its servers never hold the token.
struct Page(Setting);

/// A yes to one descriptor, as the page showed it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Yes {
    shown: Digest,
    labels: Option<Labels>,
    confirm: bool,
}

impl Ui {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        serve(setting, &self.port).await
    }
}

pub async fn serve(setting: &Setting, port: &Port) -> Result<()> {
    let (mut gateway, ()) = attach::attach(setting, &Hello::Stay)?;
    let ended = tokio::task::spawn_blocking(move || gateway.read_to_end(&mut Vec::new()));
    tokio::select! {
        stopped = port.serve(Arc::new(Page(setting.clone()))) => stopped,
        _ = ended => bail!("the gateway has ended"),
    }
}

impl Site for Page {
    const COMMAND: &str = "mcp ui";
    const ASSETS: &[Asset] =
        assets!("ui/": "style.css", "main.js", "labels.js", "review.js", "activity.js");
    const POST: Option<Action<Self>> = Some(Self::post);

    fn get(&self, path: &str, query: Option<&str>) -> Result<Option<Value>> {
        Ok(Some(match path {
            "api/activity" => self.ask(Question::Activity)?,
            "api/calls" => self.ask(Question::Calls)?,
            "api/review" => json!(attach::survey(&self.0, false)?),
            _ => return self.approvals().get(path, query),
        }))
    }
}

impl Page {
    fn approvals(&self) -> approvals::ui::Page {
        approvals::ui::Page(self.0.clone())
    }

    fn ask(&self, question: Question) -> Result<Value> {
        attach::ask(&self.0, &Hello::Operator(question))
    }

    fn post(&self, path: &str, body: Value) -> Result<Option<Value>> {
        Ok(Some(match path {
            "api/confirm" => self.ask(Question::Answer { id: from_value(body)?, is_yes: true })?,
            "api/decline" => self.ask(Question::Answer { id: from_value(body)?, is_yes: false })?,
            "api/reset" => self.ask(Question::ResetConversation { id: from_value(body)? })?,
            "api/forget" => self.ask(Question::ResetEnded { principal: from_value(body)? })?,
            "api/approve" => json!(self.approve(from_value(body)?)?),
            "api/withdraw" => {
                let withdrawn: String = from_value(body)?;
                json!(super::files(&self.0)?.withdraw(|name| name == withdrawn)?)
            }
            _ => return self.approvals().post(path, body),
        }))
    }

    /// Approves all of them or none. Returns how many.
    fn approve(&self, answers: Vec<Yes>) -> Result<usize> {
        let servers = attach::survey(&self.0, false)?;
        let items =
            servers.iter().flat_map(|server| server.items.iter().map(move |it| (server, it)));
        let mut approvals = Vec::new();
        for Yes { shown, labels, confirm } in answers {
            let found = items.clone().find(|(_, item)| item.shown == shown && item.can_approve());
            let (server, item) = found.context(
                "Nothing was approved, since it has changed since it was shown. Look again.",
            )?;
            approvals.push(item.approval(server, labels, confirm)?);
        }
        super::files(&self.0)?.approve(&approvals)?;
        Ok(approvals.len())
    }
}
