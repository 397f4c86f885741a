//! `sealwire approve`

use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sealwire::ApprovalRequest;

use crate::{Setting, exit, input, output};

/// Show a call that needs approval, and print an approval of exactly that call, once
///
/// The call is shown on stderr. You are asked on the terminal, and without one it needs --yes.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d manager approve payment.request > approval")]
pub struct Approve {
    /// The approval request that `sealwire call` saved
    file: PathBuf,
    /// Approve without being asked
    #[arg(short, long)]
    yes: bool,
}

impl Approve {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let issuer = setting.directory()?.issuer()?;
        let request: ApprovalRequest = input::parse(&self.file, str::parse)?;
        output::note(setting.explainer()?.approval_request(&request));
        // Nobody is asked about a call that they cannot approve.
        issuer.check_approvable(&request)?;
        if !self.yes {
            let mut terminal = terminal()?;
            output::note("Approve this call? [y/N]");
            let mut answer = String::new();
            terminal.read_line(&mut answer)?;
            ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "not approved");
        }
        output::line(issuer.approve(&request)?.to_text()?)
    }
}

/// Where a person answers, also one who has piped the request in.
fn terminal() -> Result<Box<dyn BufRead>> {
    if io::stdin().is_terminal() {
        return Ok(Box::new(io::stdin().lock()));
    }
    if io::stderr().is_terminal()
        && let Ok(terminal) = sealwire_os::terminal::open()
    {
        return Ok(Box::new(BufReader::new(terminal)));
    }
    Err(exit::usage(
        "not approved: there is no terminal to ask on; run this on one, or add --yes to approve the \
         call as shown",
    ))
}
