//! `sealwire trust`

use anyhow::Result;
use sealwire::Pattern;
use sealwire::internal::control::{self, ChangeTrust, Roots};
use serde_json::json;

use crate::{Setting, output};

/// Choose the roots whose grants this node honours. Changes hold at once, and are logged
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  sealwire -d tools trust add alice 'notes.*'
  sealwire -d tools trust list")]
pub enum Trust {
    /// Trust an identity to grant what the patterns cover
    #[command(
        after_help = "Example:\n  sealwire -d tools trust add did:key:z6Mk… 'notes.*' search"
    )]
    Add {
        /// An identity, or a peer's name
        id: String,
        /// A capability, 'notes.*' or '*'
        #[arg(required = true, value_name = "PATTERN")]
        patterns: Vec<Pattern>,
    },
    /// Stop trusting a root for some patterns, or for all. What runs on its authority is cancelled
    #[command(after_help = "Example:\n  sealwire -d tools trust remove alice 'notes.*'")]
    Remove {
        /// An identity, or a peer's name
        id: String,
        /// As `trust list` shows it [default: all]
        #[arg(value_name = "PATTERN")]
        patterns: Vec<Pattern>,
    },
    /// List the roots and their patterns
    #[command(after_help = "Example:\n  sealwire -d tools trust list --json")]
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Move all of a root's patterns to a new identity, in one step
    #[command(after_help = "Example:\n  sealwire -d tools trust rotate alice did:key:z6Mk…")]
    Rotate {
        /// The root until now: an identity, or a peer's name
        old: String,
        /// The root from now on
        new: String,
    },
}

impl Trust {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let change = match self {
            Self::Add { id, patterns } => ChangeTrust::Add(id, patterns),
            Self::Remove { id, patterns } => ChangeTrust::Remove(id, patterns),
            Self::Rotate { old, new } => ChangeTrust::Rotate(old, new),
            Self::List { json } => return list(setting, json).await,
        };
        Ok(control::ask(&setting.directory()?, change).await?)
    }
}

async fn list(setting: &Setting, as_json: bool) -> Result<()> {
    let roots = control::ask(&setting.directory()?, Roots).await?;
    if as_json {
        return output::json(
            roots.iter().map(|(root, all)| json!({ "root": root, "pattern": all })),
        );
    }
    let names = setting.explainer()?;
    let rows = roots.iter().map(|(root, pattern)| [names.name(root), pattern.to_string()]);
    output::table(["ROOT", "MAY GRANT"], rows)
}
