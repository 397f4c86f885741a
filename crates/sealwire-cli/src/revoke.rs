//! `sealwire revoke` and `sealwire revocations`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sealwire::Failure;
use sealwire::Revocation;
use sealwire::internal::control::{self, Revocations, RevokeTarget};
use sealwire::internal::explain::Explainer;
use sealwire::internal::text::parse_span;

use crate::{Setting, input, output};

/// Take back a grant, a task or all that an identity holds, and wait for the receipts
///
/// It goes to the audiences and holders of what it ends, and holders pass it on. Running handlers are
/// stopped. The exit status is 4 while any peer that must have it does not, and 3 if one refused.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("target").required(true),
    after_help = "\
Examples:
  sealwire -d planner revoke step.grant
  sealwire -d planner revoke --task report --notify tools"
)]
pub struct Revoke {
    /// Grants that this identity issued, or that were delegated from those, one a line
    #[arg(group = "target")]
    file: Option<PathBuf>,
    /// The name or UUID of a task that this node has granted, sent or received
    #[arg(long, group = "target", value_name = "NAME", value_parser = input::Name::new())]
    task: Option<String>,
    /// Whose task it is, such as a planner's that holds a standing grant from this identity
    #[arg(long, value_name = "ID", conflicts_with_all = ["file", "identity"])]
    originator: Option<String>,
    /// All that this identity or peer holds from this node, now and in future
    #[arg(long, group = "target", value_name = "ID")]
    identity: Option<String>,
    /// Tell this peer too: a name, or ID@HOST:PORT
    #[arg(long, value_name = "PEER")]
    notify: Vec<String>,
    /// How long to wait for receipts
    #[arg(long, value_name = "SPAN", default_value = "10s", value_parser = parse_span)]
    timeout: Duration,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Revoke {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let target = match (self.file, self.task) {
            (Some(path), _) => RevokeTarget::Grants(input::grants([path])?),
            (None, Some(task)) => RevokeTarget::Task(task, self.originator),
            (None, None) => RevokeTarget::Identity(self.identity.unwrap_or_default()),
        };
        let revoke = control::Revoke { target, notify: self.notify, timeout: self.timeout };
        let mut revocations = Vec::new();
        let keep = |revocation| {
            revocations.push(revocation);
            Ok::<_, Failure>(())
        };
        let ran = control::run(&setting.directory()?, revoke, keep).await;
        let names = setting.explainer()?;
        let printed = print(&revocations, &names, self.json);
        ran?;
        note_reach(&revocations);
        printed
    }
}

fn note_reach(revocations: &[Revocation]) {
    if revocations.iter().any(|one| one.receipted.is_empty()) {
        output::note(
            "no peer holds anything that it ends, as far as this node knows; name others with --notify",
        );
    }
    if revocations.iter().any(|one| one.may_hold_elsewhere) {
        output::note(
            "a grant with no audience may hold at receivers unknown: its holders have told those that they know of",
        );
    }
}

fn print(revocations: &[Revocation], names: &Explainer, as_json: bool) -> Result<()> {
    if as_json {
        return output::json(revocations);
    }
    output::lines(revocations.iter().flat_map(|one| {
        let receipted = one.receipted.iter().map(|peer| (peer, "receipted".into()));
        let pending = one.pending.iter().map(|peer| {
            (peer, if one.passing_on.contains(peer) { "passing it on" } else { "pending" }.into())
        });
        let refused = one.refused.iter().map(|(peer, code)| (peer, format!("refused as {code}")));
        let peers = receipted.chain(pending).chain(refused);
        let peers =
            peers.map(|(peer, state): (_, String)| format!("  {state}: {}", names.name(peer)));
        [format!("revoked {}", one.target)].into_iter().chain(peers)
    }))
}

/// List this node's revocations and those that it passes on, with who has receipted each and who has not
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d planner revocations --pending")]
pub struct List {
    /// Only those that some peer has yet to answer
    #[arg(long)]
    pending: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl List {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let mut revocations = control::ask(&setting.directory()?, Revocations).await?;
        revocations.retain(|revocation| !self.pending || !revocation.pending.is_empty());
        print(&revocations, &setting.explainer()?, self.json)
    }
}
