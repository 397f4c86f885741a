//! `sealwire discover`

use std::time::Duration;

use anyhow::Result;
use sealwire::internal::control;
use sealwire::internal::text::{parse_span, printable};
use sealwire::tools::Offer;
use serde_json::{Value, json};

use crate::call::Authority;
use crate::{Setting, output};

/// List the capabilities at a peer that a grant covers, or that this identity is a root for
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d worker discover tools --grant step.grant")]
pub struct Discover {
    /// A peer's name, or ID@HOST:PORT
    peer: String,
    #[command(flatten)]
    authority: Authority,
    /// How long to wait
    #[arg(long, value_name = "SPAN", default_value = "30s", value_parser = parse_span)]
    timeout: Duration,
    /// Also give each one's description, schemas and conditions
    #[arg(long)]
    describe: bool,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Discover {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let Self { peer, authority, timeout, describe, json } = self;
        let discover = control::Discover { origin: authority.origin()?, peer, timeout };
        if describe {
            let offers = control::ask(&setting.directory()?, control::Describe(discover)).await?;
            return if json {
                output::json([Vec::from_iter(offers.iter().map(fields))])
            } else {
                output::lines(offers.iter().map(words))
            };
        }
        let found = control::ask(&setting.directory()?, discover).await?;
        if json { output::json([found]) } else { output::lines(found) }
    }
}

/// Without the text that is withheld, since a model may read this.
fn fields(offer: &Offer) -> Value {
    let mut fields = json!(offer);
    fields["withheld"] = json!(offer.withheld.as_ref().map(|it| json!({"id": it.id})));
    fields
}

fn words(offer: &Offer) -> String {
    let about = &offer.description;
    let mut lines = Vec::from_iter(about.text.lines().map(String::from));
    if let Some(withheld) = &offer.withheld {
        lines.push(format!("its description waits as {} in `sealwire approvals`", withheld.id));
    }
    lines.extend(about.input_schema.iter().map(|schema| format!("input: {schema}")));
    lines.extend(about.output_schema.iter().map(|schema| format!("output: {schema}")));
    lines.extend(offer.conditions.iter().map(|condition| format!("limit: {condition}")));
    let lines = lines.iter().map(|line| format!("\n  {}", printable(line)));
    format!("{}{}", offer.pattern, lines.collect::<String>())
}
