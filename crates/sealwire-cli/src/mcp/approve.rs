//! `sealwire mcp approve` and `withdraw`, and what they share with `review`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use sealwire::Digest;
use sealwire_mcp::descriptor::visible;
use sealwire_mcp::survey::{Item, ServerReport, Standing};
use sealwire_mcp::{Files, Labels};

use super::attach;
use super::status::{heading, standing};
use crate::{Setting, output};

/// Approve what `review` has shown, or change its labels, without being asked
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d ~/sealwire mcp approve git --as-proposed
  sealwire -d ~/sealwire mcp approve 'notes.*' --labels sensitive
  sealwire -d ~/sealwire mcp approve mail.send --labels external --confirm")]
pub struct Approve {
    /// Servers, qualified names, or their beginnings with `*`
    #[arg(required = true)]
    names: Vec<String>,
    /// Any of untrusted, sensitive and external, with commas, or none, or all
    #[arg(long)]
    labels: Option<Labels>,
    /// Take the labels that `review` proposed
    #[arg(long, conflicts_with = "labels")]
    as_proposed: bool,
    /// Have a person confirm every call. `--confirm=false` ends that
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    confirm: Option<bool>,
    /// Approve also what the scan has findings about
    #[arg(long)]
    despite_findings: bool,
}

/// Take approvals out of the lock file, so that those tools are withheld
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d ~/sealwire mcp withdraw 'notes*'")]
pub struct Withdraw {
    /// Servers, qualified names, or their beginnings with `*`
    #[arg(required = true)]
    names: Vec<String>,
}

/// The texts and proposals that `review` has shown. A server may say something else to `approve`.
pub struct Shown(BTreeSet<String>);

impl Shown {
    const FILE: &str = "shown";

    pub fn read(files: &Files) -> Result<Self> {
        let text = std::fs::read_to_string(files.private(Self::FILE)?).unwrap_or_default();
        Ok(Self(text.lines().map(Into::into).collect()))
    }

    pub fn add(&mut self, item: &Item) {
        self.0.extend([item.served, item.shown].map(|digest| digest.to_string()));
    }

    fn has(&self, digest: Digest) -> bool {
        self.0.contains(&digest.to_string())
    }

    pub fn save(self, files: &Files) -> Result<()> {
        Ok(std::fs::write(files.private(Self::FILE)?, Vec::from_iter(self.0).join("\n"))?)
    }
}

/// A server's name stands for all of it, and a tool also goes by the name that clients see.
fn names(pattern: &str, qualified: &str) -> bool {
    let (server, own) = qualified.split_once('.').unwrap_or_default();
    let fits = |name: &str| {
        pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
    };
    pattern == server || fits(qualified) || fits(&format!("{server}__{own}"))
}

/// Every server, with only the items that `patterns` name, if there are any.
pub fn survey(setting: &Setting, patterns: &[String]) -> Result<Vec<ServerReport>> {
    let mut servers = attach::survey(setting, false)?;
    for server in servers.iter().filter(|server| server.down.is_some()) {
        output::note(heading(server));
    }
    for pattern in patterns {
        let mut items = servers.iter().flat_map(|server| &server.items);
        ensure!(
            items.any(|item| names(pattern, &item.name)),
            "nothing is named {pattern}; see `sealwire mcp status`"
        );
    }
    for server in &mut servers {
        let is_named =
            |item: &Item| patterns.is_empty() || patterns.iter().any(|one| names(one, &item.name));
        server.items.retain(|item| item.standing != Standing::Absent && is_named(item));
    }
    Ok(servers)
}

pub fn summarize(files: &Files, approved: usize) -> Result<()> {
    let lock = files.lock_path(&files.config()?);
    output::line(format_args!("approved {approved}; commit {}", lock.display()))
}

impl Approve {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let files = super::files(setting)?;
        let servers = survey(setting, &self.names)?;
        let shown = Shown::read(&files)?;
        let mut approved = Vec::new();
        let mut held = 0;
        for server in &servers {
            for item in &server.items {
                let approval = self.terms(item, &shown).and_then(|(labels, confirm)| {
                    let remedy = |error| format!("{error}; add --labels or --as-proposed");
                    item.approval(server, labels, confirm).map_err(remedy)
                });
                match approval {
                    Ok(approval) => approved.push(approval),
                    Err(problem) => {
                        output::note(format_args!("held {}: {problem}", visible(&item.name)));
                        held += 1;
                    }
                }
            }
        }
        if !approved.is_empty() {
            files.approve(&approved)?;
            summarize(&files, approved.len())?;
        }
        ensure!(
            held == 0 && !approved.is_empty(),
            "{held} were held, and {} approved",
            approved.len()
        );
        Ok(())
    }

    /// Its labels and whether it is marked for confirmation, or why it is held.
    fn terms(&self, item: &Item, shown: &Shown) -> Result<(Option<Labels>, bool), String> {
        if !item.can_approve() {
            return Err(standing(item));
        }
        if !item.is_reviewed() && !shown.has(item.served) {
            return Err("`sealwire mcp review` has not shown this text yet".into());
        }
        if !item.is_reviewed() && !item.findings.is_empty() && !self.despite_findings {
            let findings = item.findings.join("; ");
            return Err(format!("{findings}; if that is harmless, add --despite-findings"));
        }
        if !self.as_proposed {
            let confirm = self.confirm.unwrap_or(item.confirm);
            // Every call of it will ask, as with all three.
            let implied = confirm.then_some(Labels::ALL);
            return Ok((self.labels.or(item.labels).or(implied), confirm));
        }
        let proposal = &item.proposal;
        let is_as_it_stands = item.is_reviewed()
            && proposal.labels == item.labels
            && proposal.confirm == item.confirm;
        if !is_as_it_stands && !shown.has(item.shown) {
            return Err("`sealwire mcp review` has not shown this proposal yet".into());
        }
        Ok((proposal.labels, self.confirm.unwrap_or(proposal.confirm)))
    }
}

impl Withdraw {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let is_named = |name: &str| self.names.iter().any(|one| names(one, name));
        let withdrawn = super::files(setting)?.withdraw(is_named)?;
        ensure!(!withdrawn.is_empty(), "the lock file has nothing of that name");
        output::lines(withdrawn.iter().map(|name| format!("withdrew {}", visible(name))))
    }
}
