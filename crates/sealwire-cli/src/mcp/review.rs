//! `sealwire mcp review`, `approve` and `withdraw`

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use sealwire_mcp::descriptor::visible;
use sealwire_mcp::survey::{Item, ServerReport, Standing};
use sealwire_mcp::{Files, Kind, Labels};

use super::attach;
use super::status::{heading, standing};
use crate::{Setting, output};

/// The texts that `review` has shown, by pin. A server may say something else to `approve`.
const SHOWN: &str = "shown";

const LABELS_HELP: &str = "\
Labels say what using it does: u (reads untrusted input), s (touches sensitive data), e (acts on
the outside), or none. A call that joins all three, with what its task has done, needs confirmation.
Add `confirm` to be asked every time.";

/// Show each new or changed tool as the model would see it, and ask whether to approve it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sealwire -d ~/sealwire mcp review\n  sealwire -d ~/sealwire mcp review 'git.*'"
)]
pub struct Review {
    /// Servers, qualified names, or their beginnings with `*`. These are shown even if they are approved
    names: Vec<String>,
    /// Ask even if stdin is not a terminal
    #[arg(long)]
    ask: bool,
}

/// Approve what `review` has shown, or change its labels, without being asked
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d ~/sealwire mcp approve 'git.*' --labels sensitive
  sealwire -d ~/sealwire mcp approve mail.send --labels external --confirm")]
pub struct Approve {
    /// Servers, qualified names, or their beginnings with `*`
    #[arg(required = true)]
    names: Vec<String>,
    /// Any of untrusted, sensitive and external, with commas, or none. Without any, it has all three
    #[arg(long)]
    labels: Option<Labels>,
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

/// A server's name stands for all of it, and a tool also goes by the name that clients see.
fn names(pattern: &str, qualified: &str) -> bool {
    let (server, own) = qualified.split_once('.').unwrap_or_default();
    let fits = |name: &str| {
        pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
    };
    pattern == server || fits(qualified) || fits(&format!("{server}__{own}"))
}

/// Every server, with only the items that `patterns` name, if there are any.
fn survey(setting: &Setting, patterns: &[String]) -> Result<Vec<ServerReport>> {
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

fn is_settled(item: &Item) -> bool {
    item.standing == Standing::Approved && !item.differs_from_review
}

fn can_approve(item: &Item) -> bool {
    matches!(item.standing, Standing::Approved | Standing::Unpinned | Standing::Changed)
}

fn shown(files: &Files) -> Result<BTreeSet<String>> {
    Ok(std::fs::read_to_string(files.private(SHOWN)?)
        .unwrap_or_default()
        .lines()
        .map(Into::into)
        .collect())
}

fn approve(files: &Files, approved: &[(&ServerReport, &Item, Option<Labels>, bool)]) -> Result<()> {
    let entries = approved.iter().map(|&(server, item, labels, confirm)| {
        (
            item.name.clone(),
            item.approval(server.publisher.clone().unwrap_or_default(), labels, confirm),
        )
    });
    Ok(files.edit_lock(|lock| lock.extend(entries)).map(drop)?)
}

fn summarize(files: &Files, approved: usize) -> Result<()> {
    let lock = files.lock_path(&files.config()?);
    output::line(format_args!("approved {approved}; commit {}", lock.display()))
}

impl Review {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let files = super::files(setting)?;
        let servers = survey(setting, &self.names)?;
        let (mut is_asking, mut shown) = (self.ask || io::stdin().is_terminal(), shown(&files)?);
        let mut approved = 0;
        let mut waiting = 0;
        for server in servers.iter().filter(|server| server.down.is_none()) {
            output::line(format_args!("== {}", heading(server)))?;
            for item in
                server.items.iter().filter(|item| !self.names.is_empty() || !is_settled(item))
            {
                output::line(format_args!(
                    "\n-- {}: {}\n{}",
                    visible(&item.name),
                    standing(item),
                    item.review.trim_end()
                ))?;
                if !item.diff.is_empty() {
                    output::line(format_args!("-- what has changed:\n{}", item.diff.trim_end()))?;
                }
                shown.insert(item.served.to_string());
                let answer = if is_asking && can_approve(item) {
                    decide(item, approved == 0)?
                } else {
                    Answer::No
                };
                match answer {
                    Answer::Yes(labels, confirm) => {
                        approve(&files, &[(server, item, labels, confirm)])?;
                        approved += 1;
                    }
                    Answer::No => waiting += usize::from(!is_settled(item)),
                    Answer::Quit => (is_asking, waiting) = (false, waiting + 1),
                }
            }
            output::line("")?;
        }
        std::fs::write(files.private(SHOWN)?, Vec::from_iter(shown).join("\n"))?;
        if approved > 0 {
            summarize(&files, approved)?;
        }
        if waiting > 0 {
            output::line(format_args!(
                "{waiting} not approved; approve many at once with `sealwire mcp approve 'SERVER.*' --labels LABELS`"
            ))?;
        } else if approved == 0 {
            output::line("nothing is waiting for review")?;
        }
        let down = servers.iter().filter(|server| server.down.is_some()).count();
        ensure!(down == 0, "{down} of {} servers could not be reviewed", servers.len());
        Ok(())
    }
}

enum Answer {
    Yes(Option<Labels>, bool),
    No,
    Quit,
}

fn prompt(question: &str) -> Result<Option<String>> {
    output::bytes(question.as_bytes())?;
    let line = io::stdin().lines().next().transpose().context("cannot read the answer")?;
    Ok(line.map(|line| line.trim().to_lowercase()))
}

fn decide(item: &Item, is_first: bool) -> Result<Answer> {
    let findings = if item.findings.is_empty() { "" } else { ", despite the findings marked `!`" };
    match prompt(&format!("Approve it{findings}? [y]es, [N]o, [q]uit asking: "))?.as_deref() {
        None | Some("q" | "quit") => return Ok(Answer::Quit),
        Some("y" | "yes") if item.kind != Kind::Instructions => {}
        Some("y" | "yes") => return Ok(Answer::Yes(item.labels, item.confirm)),
        Some(_) => return Ok(Answer::No),
    }
    if is_first {
        output::line(LABELS_HELP)?;
    }
    let kept = format!(
        "{}{}",
        item.labels.unwrap_or(Labels::ALL),
        if item.confirm { " confirm" } else { "" }
    );
    loop {
        let Some(answer) = prompt(&format!("Labels [{kept}]: "))? else { return Ok(Answer::Quit) };
        let labels = answer.replace("confirm", "");
        let confirm = answer.contains("confirm");
        match labels.trim_matches([' ', ',']) {
            "" => return Ok(Answer::Yes(item.labels, item.confirm || confirm)),
            labels => match labels.parse() {
                Ok(labels) => return Ok(Answer::Yes(Some(labels), confirm)),
                Err(error) => output::note(error),
            },
        }
    }
}

impl Approve {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let files = super::files(setting)?;
        let servers = survey(setting, &self.names)?;
        let shown = shown(&files)?;
        let mut approved = Vec::new();
        let mut held = 0;
        for (server, item) in
            servers.iter().flat_map(|server| server.items.iter().map(move |item| (server, item)))
        {
            let problem = if !can_approve(item) {
                standing(item)
            } else if !is_settled(item) && !shown.contains(&item.served.to_string()) {
                "`sealwire mcp review` has not shown this text yet".into()
            } else if !is_settled(item) && !item.findings.is_empty() && !self.despite_findings {
                format!("{}; if that is harmless, add --despite-findings", item.findings.join("; "))
            } else {
                approved.push((
                    server,
                    item,
                    self.labels.or(item.labels),
                    self.confirm.unwrap_or(item.confirm),
                ));
                continue;
            };
            output::note(format_args!("held {}: {problem}", visible(&item.name)));
            held += 1;
        }
        if !approved.is_empty() {
            approve(&files, &approved)?;
            summarize(&files, approved.len())?;
        }
        ensure!(
            held == 0 && !approved.is_empty(),
            "{held} were held, and {} approved",
            approved.len()
        );
        Ok(())
    }
}

impl Withdraw {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let mut withdrawn = Vec::new();
        super::files(setting)?.edit_lock(|lock| {
            let is_named = |name: &String, _: &mut _| self.names.iter().any(|one| names(one, name));
            withdrawn.extend(
                lock.extract_if(.., is_named)
                    .map(|(name, _)| format!("withdrew {}", visible(&name))),
            );
        })?;
        ensure!(!withdrawn.is_empty(), "the lock file has nothing of that name");
        output::lines(withdrawn)
    }
}
