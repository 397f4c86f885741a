//! `sealwire audit verify`

use anyhow::{Result, bail};
use sealwire::audit::{self, Finding, Kind, LogReport, Severity};
use sealwire::internal::explain::Explainer;
use sealwire::internal::text::printable;

use super::sources::{Opened, Sources};
use crate::log::verify::limits;
use crate::progress::Bar;
use crate::{Setting, output};

/// Verify each log, and hold it against the heads, receipts and envelopes in the others
///
/// It names a rewritten, cut or forked log and any missing node, and says how far each log is
/// witnessed. The exit status is 1 after an alarm or a gap.
#[derive(clap::Args)]
#[command(mut_arg("under", |arg| arg.visible_alias("grant")), after_help = "\
Examples:
  sealwire audit verify exports/*.export
  sealwire -d auditor audit verify planner worker tools --under audit.grant")]
pub struct Verify {
    #[command(flatten)]
    sources: Sources,
    /// Accept gaps: missing nodes, and exports that are out of date
    #[arg(long)]
    partial: bool,
    /// Print the report as a JSON object
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let Opened { sources, names, .. } = self.sources.open(setting)?;
        let bars: Vec<_> =
            sources.iter().map(|it| Bar::new(format!("verifying {}", it.name()))).collect();
        let report =
            audit::verify(&sources, move |index, done, total| bars[index].show(done, total));
        let explainer = Explainer { names, ..setting.explainer()? };
        let printed = if self.json { output::json([&report]) } else { print(&report, &explainer) };
        let count = |severity| report.findings.iter().filter(|it| it.severity == severity).count();
        match (count(Severity::Alarm), count(Severity::Gap)) {
            (0, gaps) if gaps == 0 || (self.partial && !report.logs.is_empty()) => printed,
            (0, _) => {
                bail!("no alarm, but not everything could be checked; --partial accepts that")
            }
            (alarms, _) => bail!("the logs are not whole; alarms: {alarms}"),
        }
    }
}

fn print(report: &audit::SwarmReport, explainer: &Explainer) -> Result<()> {
    let name = |identity: Option<_>| identity.map_or("-".into(), |it| explainer.names.name(&it));
    let row = |log: &LogReport| {
        [
            printable(&log.source),
            log.report.identity.map_or("-".into(), |identity| identity.to_string()),
            state_of(report, &log.source).into(),
            log.report.size.to_string(),
            log.report.envelopes.to_string(),
            log.receipts_matched.to_string(),
            log.witnessed_position().map_or("-".into(), |position| position.to_string()),
            name(log.witness),
        ]
    };
    let heading =
        ["LOG", "NODE", "STATE", "ENTRIES", "ENVELOPES", "RECEIPTS MATCHED", "WITNESSED TO", "BY"];
    output::table(heading, report.logs.iter().map(row))?;
    for log in report.logs.iter().filter(|log| log.report.is_sound()) {
        output::lines(
            limits(&log.report).map(|limit| printable(&format!("{}: {limit}", log.source))),
        )?;
    }
    for Finding { severity, kind, node, source, witness, text, .. } in &report.findings {
        let whose = node.map(|node| explainer.name(&node)).or(source.clone()).unwrap_or_default();
        // An error has lines of its own. They are indented further, so that none passes for ours.
        let text = match kind {
            Kind::Unreadable => Vec::from_iter(text.lines().map(printable)).join("\n    "),
            _ => printable(text),
        };
        output::line(format_args!("\n{severity}, {kind}: {}\n  {text}", printable(&whose)))?;
        output::lines(witness.map(|witness| format!("  witness: {}", explainer.name(&witness))))?;
    }
    output::line(format_args!("\n{}", report.headline()))
}

/// One word for the source of this name.
pub fn state_of(report: &audit::SwarmReport, source: &str) -> &'static str {
    report.fault_of(source).map_or("ok", |finding| finding.kind.as_str())
}
