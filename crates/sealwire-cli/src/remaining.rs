//! `sealwire remaining`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sealwire::internal::control::{self, Left};
use sealwire::internal::proto::internal::GrantExt;
use sealwire::internal::text::{parse_span, printable};
use serde_json::json;

use crate::{Setting, input, output};

/// Ask what is left of a grant's uses and budgets, as its holder or an issuer above it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d planner remaining step.grant")]
pub struct Remaining {
    /// The grant
    file: PathBuf,
    /// Whom to ask [default: each receiver that keeps a count for it]
    #[arg(long, value_name = "PEER")]
    at: Vec<String>,
    /// How long to wait
    #[arg(long, value_name = "SPAN", default_value = "30s", value_parser = parse_span)]
    timeout: Duration,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Remaining {
    pub async fn run(mut self, setting: &Setting) -> Result<()> {
        let directory = setting.directory()?;
        let grant = input::grant(&self.file)?;
        if self.at.is_empty() {
            let rules = grant.chain().links().flat_map(|link| &link.terms().rules);
            let counters: BTreeSet<_> =
                rules.filter_map(|rule| rule.audience.filter(|_| rule.is_counted())).collect();
            self.at.extend(counters.iter().map(ToString::to_string));
        }
        let names = setting.explainer()?.names;
        let mut counts = Vec::new();
        for peer in self.at {
            let receiver = names.resolve(&peer)?.identity();
            let left = Left { grant: grant.clone(), peer, timeout: self.timeout };
            counts.extend(
                control::ask(&directory, left).await?.into_iter().map(|one| (receiver, one)),
            );
        }
        if counts.is_empty() {
            output::note("no uses or budgets are counted for this grant there");
        }
        if self.json {
            return output::json(counts.iter().map(|(receiver, left)| {
                let budget = left.budget.as_ref().map(|(field, amount)| json!({ field: amount }));
                json!({ "at": receiver, "link": left.link, "allow": left.pattern, "uses": left.uses, "budget": budget })
            }));
        }
        let rows = counts.into_iter().map(|(receiver, left)| {
            [
                names.name(&receiver),
                format!("{} of {}", left.link + 1, grant.chain().index() + 1),
                left.pattern.to_string(),
                left.uses.map_or("-".into(), |uses| uses.to_string()),
                left.budget
                    .map_or("-".into(), |(field, amount)| printable(&format!("{field}={amount}"))),
            ]
        });
        output::table(["AT", "LINK", "ALLOWS", "USES LEFT", "BUDGET LEFT"], rows)
    }
}
