//! `sealwire mcp status`

use anyhow::{Result, ensure};
use sealwire_mcp::Kind;
use sealwire_mcp::descriptor::visible;
use sealwire_mcp::survey::{Item, ServerReport, Standing};

use super::attach;
use crate::{Setting, output};

/// Report on each server and tool: what is withheld and why, findings, and confirmed calls
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d ~/sealwire mcp status")]
pub struct Status {
    /// Print one JSON object for each server
    #[arg(long)]
    json: bool,
}

impl Status {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let servers = attach::survey(setting, true)?;
        if self.json {
            output::json(&servers)?;
            return check_limits(&servers);
        }
        for server in &servers {
            output::line(heading(server))?;
            for item in &server.items {
                output::line(format_args!("  {}: {}", visible(&item.name), standing(item)))?;
                let calls = item.confirmed_calls;
                let hidden = item.confirmed_with_hidden_arguments;
                let confirmed = (calls > 0)
                    .then(|| format!("{calls} calls confirmed, {hidden} with hidden arguments"));
                let findings = item.findings.iter().map(|finding| format!("finding: {finding}"));
                let loosened = item.loosened.clone();
                let details = findings
                    .chain(loosened)
                    .chain(confirmed)
                    .chain(item.diff.lines().map(Into::into));
                output::lines(details.map(|line| format!("    {line}")))?;
            }
        }
        check_limits(&servers)
    }
}

/// Fails if a rule or a quota matches nothing.
pub fn check_limits(servers: &[ServerReport]) -> Result<()> {
    let errors = Vec::from_iter(servers.iter().flat_map(|server| server.errors.clone()));
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

pub fn heading(server: &ServerReport) -> String {
    let Some(publisher) = &server.publisher else {
        return format!("{} is down: {}", server.name, server.down.as_deref().unwrap_or_default());
    };
    let version = if publisher.version_pinned { "version pinned" } else { "version not pinned" };
    let source = visible(&publisher.source);
    let claims = visible(&publisher.claims);
    let unreadable: String = server
        .unreadable
        .iter()
        .map(|why| format!("\n  a descriptor is withheld: {why}"))
        .collect();
    format!("{} ({source}; {version}; calls itself {claims:?}){unreadable}", server.name)
}

pub fn standing(item: &Item) -> String {
    match &item.standing {
        Standing::Approved if item.differs_from_review => {
            "approved, but what is served is not the text that was reviewed".into()
        }
        Standing::Approved => {
            let labels = match item.labels {
                _ if item.kind == Kind::Instructions => String::new(),
                None => ", with no labels, so every call needs confirmation".into(),
                Some(labels) => format!(", labelled {labels}"),
            };
            format!(
                "approved{labels}{}",
                if item.confirm { ", marked for confirmation" } else { "" }
            )
        }
        Standing::Unpinned => "withheld: new, with no pin".into(),
        Standing::Changed => "withheld: changed since it was approved".into(),
        Standing::Absent => "approved, but not offered now".into(),
        Standing::Collides(other) => {
            format!("withheld: its name collides with {}; `hide` one in mcp.toml", visible(other))
        }
        Standing::Invalid(why) => format!("unusable: {why}"),
    }
}
