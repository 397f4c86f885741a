//! `sealwire approvals`

pub mod ui;

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use sealwire::Node;
use sealwire::internal::control::{self, Decide, Decided, ListWaiting, Waiting};
use sealwire::internal::explain::Explainer;
use sealwire::internal::text::span;
use serde_json::{Value, json};

use crate::{Setting, output};

/// A caller that waits dials again within this time.
const ARRIVAL_WAIT: Duration = Duration::from_millis(2500);
const NEEDS_PROGRAM: &str = "the program that serves in this directory is not running, and calls can \
    be received and answered only while it is";

/// List the calls and the descriptions of tools that wait for you, and answer them
///
/// Callers send their requests to this node, and keep trying while it is away. If no node is running,
/// this runs one for as long as it takes.
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "\
Examples:
  sealwire -d manager approvals
  sealwire -d manager approvals allow 3f9c2a7be041"
)]
pub struct Approvals {
    /// Print each as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Let exactly that call through once, or let models see that description
    #[command(after_help = "Example:\n  sealwire -d manager approvals allow 3f9c2a7be041")]
    Allow {
        /// As the list gives it
        id: String,
    },
    /// Stop that call for good, or take that description off the list and keep withholding it
    #[command(after_help = "\
Example:
  sealwire -d manager approvals deny 3f9c2a7be041 --reason 'The order was never paid'")]
    Deny {
        /// As the list gives it
        id: String,
        /// What the caller is told, and its model
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
    Ui(ui::Ui),
}

impl Approvals {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let decision = match self.action {
            Some(Action::Ui(page)) => return page.run(setting).await,
            Some(Action::Allow { id }) => Some(Decide { id, reason: None }),
            Some(Action::Deny { id, reason }) => Some(Decide { id, reason: Some(reason) }),
            None => None,
        };
        let node = serve_unless_served(setting).await?;
        let done = match decision {
            Some(decision) => decide(setting, decision).await,
            None => list(setting, node.as_ref(), self.json).await,
        };
        if let Some(node) = node {
            node.shutdown().await?;
        }
        done
    }
}

/// Starts a node that only takes requests for approval, unless one runs or a program serves here.
async fn serve_unless_served(setting: &Setting) -> Result<Option<Node>> {
    let directory = setting.directory()?;
    let waiting = control::ask(&directory, ListWaiting).await?;
    if waiting.is_serving || waiting.has_program {
        return Ok(None);
    }
    let node = directory.node().key(directory.key()?).start().await?;
    // So that callers reach an approver who has no address. It keeps trying.
    let peers = node.aliases();
    let dialled = peers.iter().filter(|(_, peer)| !peer.addresses().is_empty());
    join_all(dialled.map(|(_, peer)| node.connect(peer, Duration::ZERO))).await;
    Ok(Some(node))
}

async fn decide(setting: &Setting, decision: Decide) -> Result<()> {
    let is_yes = decision.reason.is_none();
    output::line(match (control::ask(&setting.directory()?, decision).await?, is_yes) {
        (Decided::Description, true) => "approved: models get this description from now on",
        (Decided::Description, false) => "dismissed: this description stays withheld",
        (Decided::Delivered, true) => "approved, and the caller has been told",
        (Decided::Delivered, false) => "denied, and the caller has been told",
        (Decided::Logged, true) => "approved; the caller is away, and is told when both next run",
        (Decided::Logged, false) => "denied; the caller is away, and is told when both next run",
    })
}

async fn list(setting: &Setting, started: Option<&Node>, is_json: bool) -> Result<()> {
    let has_callers = |node: &&Node| {
        node.address().is_some()
            || !node.relays().is_empty()
            || node.aliases().iter().next().is_some()
    };
    if started.filter(has_callers).is_some() {
        tokio::time::sleep(ARRIVAL_WAIT).await;
    }
    let waiting = control::ask(&setting.directory()?, ListWaiting).await?;
    let explainer = setting.explainer()?;
    match is_json {
        true => output::json(items(&waiting, &explainer)?)?,
        false => print(&waiting, &explainer)?,
    }
    match waiting.is_serving {
        true => Ok(()),
        false if waiting.calls.is_empty() => {
            output::note(NEEDS_PROGRAM);
            Ok(())
        }
        false => bail!(NEEDS_PROGRAM),
    }
}

fn print(waiting: &Waiting, explainer: &Explainer) -> Result<()> {
    for call in &waiting.calls {
        let left = span(call.expires.since(explainer.now));
        let words = explainer.approval_request(&call.request()?);
        output::line(format_args!("{}  open for {left} more\n{words}\n", call.id))?;
    }
    for tool in &waiting.descriptions {
        let (id, peer) = (&tool.id, explainer.name(&tool.peer));
        output::line(format_args!(
            "{id}  withheld\nThe description of {} at {peer}",
            tool.pattern
        ))?;
        if !tool.diff.is_empty() {
            output::line(format_args!("What has changed:\n{}", tool.diff))?;
        }
        output::line(format_args!("What a model would get:\n{}", tool.review))?;
    }
    output::note(match waiting.calls.len() + waiting.descriptions.len() {
        0 => "nothing waits for you",
        _ => {
            "answer with `sealwire approvals allow ID`, or `sealwire approvals deny ID --reason TEXT`"
        }
    });
    Ok(())
}

/// For `--json` and the page.
fn items(waiting: &Waiting, explainer: &Explainer) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for call in &waiting.calls {
        let mut item = explainer.approval_request_json(&call.request()?);
        item["kind"] = "call".into();
        item["id"] = json!(call.id);
        item["asked"] = json!(call.asked);
        item["expires"] = json!(call.expires);
        all.push(item);
    }
    all.extend(waiting.descriptions.iter().map(|tool| {
        json!({
            "kind": "description",
            "id": tool.id,
            "peer": explainer.name(&tool.peer),
            "capability": tool.pattern,
            "findings": tool.findings,
            "diff": tool.diff,
            "review": tool.review,
        })
    }));
    Ok(all)
}
