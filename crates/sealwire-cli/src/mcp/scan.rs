//! `sealwire mcp scan`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use sealwire_mcp::descriptor::visible;
use sealwire_mcp::scan::{ToolFinding, scan_listing};

use crate::exit::{self, Exit};
use crate::{input, output};

/// Look for poisoned text in a saved `tools/list` result
///
/// It starts nothing and needs no directory. The exit status is 1 if there is a finding, or if
/// something could not be scanned. A scan is evidence, not proof of safety.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire mcp scan tools.json --json")]
pub struct Scan {
    /// The result, bare or inside its JSON-RPC response, or - for stdin
    file: PathBuf,
    /// Print one JSON object a line for each finding
    #[arg(long)]
    json: bool,
}

impl Scan {
    pub fn run(self) -> Result<()> {
        let report = input::parse(&self.file, scan_listing)?;
        let printed = match self.json {
            true => output::json(&report.findings),
            false => output::lines(report.findings.iter().map(describe)),
        };
        for (place, error) in &report.refused {
            output::note(format_args!("descriptor {place} was not scanned: {error}"));
        }
        let findings = report.findings.len();
        let scanned = report.descriptors - report.refused.len();
        output::note(format_args!("descriptors scanned: {scanned}, findings: {findings}"));
        // A reader that stops early, as `head` does, must not turn findings into success.
        let failed = findings > 0 || !report.refused.is_empty();
        printed.or_else(|error| if error.is::<Exit>() { Ok(()) } else { Err(error) })?;
        ensure!(!failed, Exit(exit::ERROR, String::new()));
        Ok(())
    }
}

fn describe(ToolFinding { tool, finding }: &ToolFinding) -> String {
    let place = match finding.line {
        0 => "in the key".into(),
        line => format!("line {line}"),
    };
    format!("{} {}, {place}\n  {}", visible(tool), visible(&finding.path), finding.summary())
}
