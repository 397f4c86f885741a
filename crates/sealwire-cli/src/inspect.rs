//! `sealwire inspect`

use std::path::PathBuf;

use anyhow::{Result, bail};
use sealwire::internal::explain::Explainer;
use sealwire::internal::proto::internal::PayloadExt;
use sealwire::internal::text::parse_grants;
use sealwire::{ApprovalRequest, Capability, Grant};
use serde_json::json;

use crate::audit::proof::Proof;
use crate::exit::{self, Exit};
use crate::{Setting, input, output};

/// Verify a grant, an approval, an approval request, a head, a receipt, a proof or evidence, and explain it in plain words
///
/// It needs no directory, but takes peers' names from one. With --call, the exit status is 3 if the
/// call would be refused.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire inspect step.grant
  sealwire inspect step.grant --call notes.read --payload '{\"path\": \"/srv/b/x\"}'")]
pub struct Inspect {
    /// A file, - for stdin, or the text itself
    file: PathBuf,
    /// Say whether the grant's holder could make this call, and which link stops it
    #[arg(long, value_name = "CAPABILITY")]
    call: Option<Capability>,
    /// The call's arguments: JSON, @FILE or - [default: null]
    #[arg(long, value_name = "JSON", requires = "call", allow_negative_numbers = true)]
    payload: Option<String>,
    /// The call's receiver [default: the one that the grant names]
    #[arg(long, value_name = "ID", requires = "call")]
    at: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// What a file may hold.
enum Subject {
    Grants(Vec<Grant>),
    ApprovalRequest(Box<ApprovalRequest>),
    Proof(Box<Proof>),
}

impl Subject {
    fn recognize(text: &str) -> Result<Self> {
        Ok(match input::label(text).as_deref() {
            Some("sealwire-grant") => Self::Grants(parse_grants(text)?),
            Some("sealwire-approval-request") => Self::ApprovalRequest(Box::new(text.parse()?)),
            Some(label) if let Some(proof) = Proof::parse(label, text) => {
                Self::Proof(proof?.into())
            }
            _ => bail!(
                "this is not a grant, an approval, an approval request, a head, a receipt or evidence"
            ),
        })
    }
}

impl Inspect {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let explainer = setting.explainer()?;
        match input::parse(&self.file, Subject::recognize)? {
            Subject::Grants(grants) => self.grants(&grants, &explainer),
            _ if self.call.is_some() => Err(exit::usage("--call needs a grant")),
            Subject::Proof(proof) => proof.print(&explainer, self.json),
            Subject::ApprovalRequest(request) if self.json => output::json([json!({
                "kind": "approval_request",
                "sender": request.sender(),
                "receiver": request.receiver(),
                "capability": request.capability(),
                "payload": request.payload().view().as_value(),
                "grant": explainer.grant_json(request.grant()),
            })]),
            Subject::ApprovalRequest(request) => output::line(explainer.approval_request(&request)),
        }
    }

    fn grants(&self, grants: &[Grant], explainer: &Explainer) -> Result<()> {
        let payload = input::json(self.payload.as_deref().unwrap_or("null"))?;
        let receiver = self.at.as_ref().map(|peer| explainer.names.resolve(peer)).transpose()?;
        let receiver = receiver.map(|peer| peer.identity());
        let mut refusals = Vec::new();
        for grant in grants {
            let check =
                |capability| explainer.check_call(grant, receiver, capability, &payload).err();
            let verdict = self.call.as_ref().map(check);
            if self.json {
                let mut facts = explainer.grant_json(grant);
                facts["call"] = json!(verdict.as_ref().map(|refusal| match refusal {
                    None => json!({ "verdict": "admitted" }),
                    Some(refusal) => json!({
                        "verdict": refusal.code(),
                        "link": refusal.verdict().link(),
                        "field": refusal.verdict().field(),
                        "reason": refusal.reason(),
                    }),
                }));
                output::json([facts])?;
            } else {
                output::line(explainer.grant(grant))?;
                output::lines(verdict.as_ref().map(|refusal| match refusal {
                    None => "\nThe call would pass, if the receiver trusts the root, nothing is revoked and \
                             no count is used up."
                        .into(),
                    Some(refusal) => format!("\nThe call would be refused: {}.", refusal.reason()),
                }))?;
            }
            refusals.extend(verdict.flatten());
        }
        match refusals.first().filter(|_| refusals.len() == grants.len()) {
            Some(refusal) => {
                let message = format!("{}\n  hint: {}", refusal.code(), refusal.hint());
                Err(Exit(exit::REFUSED, message).into())
            }
            None => Ok(()),
        }
    }
}
