//! `sealwire approve`

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sealwire::ApprovalRequest;

use crate::{Setting, input, output};

/// Show a call that needs approval, and print an approval of exactly that call, once
///
/// The call is shown on stderr. On a terminal, you are asked first.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d manager approve payment.request > approval")]
pub struct Approve {
    /// The approval request that `sealwire call` saved
    file: PathBuf,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Approve {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let issuer = setting.directory()?.issuer()?;
        let request: ApprovalRequest = input::parse(&self.file, str::parse)?;
        output::note(setting.explainer()?.approval_request(&request));
        // Nobody is asked about a call that they cannot approve.
        let approval = issuer.approve(&request)?;
        if !self.yes
            && let Some(mut terminal) = terminal()?
        {
            output::note("Approve this call? [y/N]");
            let mut answer = String::new();
            terminal.read_line(&mut answer)?;
            ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "not approved");
        }
        output::line(approval)
    }
}

/// Where a person answers, also one who has piped the request in.
fn terminal() -> Result<Option<Box<dyn BufRead>>> {
    Ok(if io::stdin().is_terminal() {
        Some(Box::new(io::stdin().lock()))
    } else if io::stderr().is_terminal() {
        let terminal = File::open("/dev/tty").context("cannot ask; --yes approves unasked")?;
        Some(Box::new(BufReader::new(terminal)))
    } else {
        None
    })
}
