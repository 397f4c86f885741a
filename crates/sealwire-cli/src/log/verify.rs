//! `sealwire log verify`

use anyhow::{Result, bail};
use sealwire::Directory;
use sealwire::internal::DirectoryExt;
use sealwire::log::Report;

use crate::audit::Archives;
use crate::output;
use crate::progress::Bar;

/// Check every checksum, seal and receipt, hold the log to its signed head, and judge every envelope
/// again. It needs no key, and changes nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d tools log verify --archives /archives/tools")]
pub struct Verify {
    #[command(flatten)]
    archives: Archives,
    /// Print the report as a JSON object
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self, directory: &Directory) -> Result<()> {
        let storage = directory.storage()?.with_archives(self.archives.files()?);
        let bar = Bar::new("verifying");
        let report =
            sealwire::internal::log::verify(storage, move |done, total| bar.show(done, total));
        let printed = if self.json { output::json([&report]) } else { Ok(()) };
        if !report.is_sound() {
            let findings: String = report.findings.iter().map(|one| format!("\n  {one}")).collect();
            bail!("the log in {} does not verify{findings}", directory.path().display());
        }
        if self.json {
            return printed;
        }
        let Report { size, envelopes, receipts, .. } = report;
        output::line(format_args!(
            "ok: {size} entries, {envelopes} envelopes, {receipts} receipts"
        ))?;
        output::lines(report.root.map(|root| format!("root hash: {root}")))?;
        output::lines(limits(&report))
    }
}

/// The checks that could not be made.
pub fn limits(report: &Report) -> impl Iterator<Item = String> {
    let limits = [
        (report.size - report.signed, "entries under no signed head yet"),
        (report.absent_payloads, "payloads erased, left out or never stored, so not checked"),
        (
            report.unchecked_verdicts,
            "verdicts not judged again, for lack of a payload or an archived entry",
        ),
        (report.archived, "entries archived, of which only the hashes were checked"),
    ];
    limits
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{what}: {count}"))
}
