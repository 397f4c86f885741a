//! `sealwire log head`, `prove` and `export`

use anyhow::{Context, Result};
use sealwire::audit::Evidence;
use sealwire::internal::DirectoryExt;
use sealwire::internal::EvidenceExt;
use sealwire::internal::control;
use sealwire::internal::proto::grant::encode_text;
use sealwire::{Directory, Position};
use serde_json::json;

use crate::audit::proof::{self, RECEIPT_LABEL};
use crate::progress::Bar;
use crate::{output, setting};

/// Print the log's size and root hash as a signed note, which tools for C2SP checkpoints verify
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d tools log head > tools.head")]
pub struct Head {
    /// Print a JSON object, with the note and the key that verifies it
    #[arg(long)]
    json: bool,
    /// Add the proof that it extends the head of this size
    #[arg(long, value_name = "SIZE", requires = "json")]
    extends: Option<u64>,
}

impl Head {
    pub async fn run(self, directory: &Directory) -> Result<()> {
        let (note, path) =
            control::ask(directory, control::ShowHead(self.extends.unwrap_or(0))).await?;
        let head = sealwire::Head::from_note(&note).context("run `sealwire log verify`")?;
        if !self.json {
            return output::bytes(note.as_bytes());
        }
        let mut facts = proof::head_json(&head);
        if let Some(size) = self.extends {
            facts["extends"] = json!({ "size": size, "path": proof::path_json(&path) });
        }
        output::json([facts])
    }
}

/// Print the proof that one envelope is in the log, which `sealwire inspect` verifies offline
///
/// It holds the envelope's header, seal and grants, its verdict or its receipt, and nothing of other
/// envelopes but their verdicts.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d tools log prove 17003 > 17003.proof")]
pub struct Prove {
    /// As `log query` shows it
    position: u64,
    /// Disclose its payload too
    #[arg(long, visible_alias = "payloads")]
    payload: bool,
    /// Print only the receiver's receipt for an envelope that this node sent
    #[arg(long, conflicts_with_all = ["payload", "json"])]
    receipt: bool,
    /// Print a JSON object, with the notes, leaves and paths that other tools take
    #[arg(long)]
    json: bool,
}

impl Prove {
    pub async fn run(self, directory: &Directory) -> Result<()> {
        let position = Position(self.position);
        let with_payload = self.payload;
        let text = control::ask(directory, control::Prove { position, with_payload }).await?;
        if self.receipt {
            let receipt = text.parse::<Evidence>()?.receipts().next();
            let receipt = receipt.context("this is not a sent envelope that has its receipt")?;
            output::line(encode_text(RECEIPT_LABEL, &receipt))
        } else if self.json {
            let mut facts = proof::evidence_json(&text.parse()?);
            facts["evidence"] = text.into();
            output::json([facts])
        } else {
            output::line(text)
        }
    }
}

/// Write the whole log to stdout as one file, which the `audit` commands read
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d tools log export > tools.export")]
pub struct Export {
    /// Include the payloads
    #[arg(long)]
    payloads: bool,
}

impl Export {
    pub async fn run(self, directory: &Directory) -> Result<()> {
        let taken = setting::now();
        let storage = directory.storage()?;
        anyhow::ensure!(storage.size()? > 0, "there is no log in {}", directory.path().display());
        control::ask(directory, control::Sign).await?;
        output::binary(|out| {
            let bar = Bar::new("exporting");
            storage.write_export(taken, self.payloads, out, |done, total| bar.show(done, total))?;
            Ok(())
        })
    }
}
