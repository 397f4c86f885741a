//! Questions to the person at the terminal.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};

use crate::output;

#[derive(clap::Args)]
pub struct Asking {
    /// Ask even if stdin is not a terminal
    #[arg(long)]
    ask: bool,
}

impl Asking {
    pub fn is_possible(&self) -> bool {
        self.ask || io::stdin().is_terminal()
    }
}

/// The answer in lower case, or `None` once there are no more.
pub fn prompt(question: &str) -> Result<Option<String>> {
    output::bytes(question.as_bytes())?;
    let line = io::stdin().lines().next().transpose().context("cannot read the answer")?;
    if !io::stdin().is_terminal() {
        output::line("")?;
    }
    Ok(line.map(|line| line.trim_start_matches('\u{feff}').trim().to_lowercase()))
}
