//! Heads, receipts and evidence, as `inspect` verifies and explains them.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealwire::audit::Evidence;
use sealwire::internal::EvidenceExt;
use sealwire::internal::explain::Explainer;
use sealwire::internal::proto::Verifier;
use sealwire::internal::proto::cbor::Wire;
use sealwire::internal::proto::grant::decode_text;
use sealwire::internal::proto::receipt::{Inclusion, Receipt};
use sealwire::internal::text::printable;
use sealwire::{Digest, Head, Position};
use serde_json::{Value, json};

use crate::output;

pub const RECEIPT_LABEL: &str = "sealwire-receipt";

/// Something that has been verified.
pub enum Proof {
    Head(Head),
    Receipt(Receipt),
    Evidence(Evidence),
}

impl Proof {
    /// `None` if `label` is not that of a proof.
    pub fn parse(label: &str, text: &str) -> Option<Result<Self>> {
        let receipt = || {
            let receipt: Receipt = decode_text(RECEIPT_LABEL, text)?;
            let holds = receipt.is_valid(&receipt.head.owner, &Verifier::default());
            ensure!(holds, "this receipt does not hold: it was changed after it was signed");
            Ok(Self::Receipt(receipt))
        };
        match label {
            Evidence::LABEL => Some(text.parse().map(Self::Evidence).map_err(Into::into)),
            RECEIPT_LABEL => Some(receipt()),
            "sealwire/did" => Some(Head::from_note(text).map(Self::Head).map_err(Into::into)),
            _ => None,
        }
    }

    pub fn print(&self, explainer: &Explainer, as_json: bool) -> Result<()> {
        if as_json {
            return output::json([self.json()]);
        }
        let signed = |head: &Head| {
            let Head { owner, log, size, root, .. } = head;
            format!(
                "  {} signed log {log} at {size} entries, with root {root}",
                explainer.name(owner)
            )
        };
        let lines = match self {
            Self::Head(head) => vec!["A head, verified".into(), signed(head)],
            Self::Receipt(receipt) => {
                let mut lines = vec!["A receipt, verified".into(), signed(&receipt.head)];
                lines.extend(receipt.bursts.iter().flat_map(verdicts));
                lines
            }
            Self::Evidence(evidence) => {
                let mut lines =
                    vec!["Evidence, verified: every seal, grant, head and proof holds".into()];
                let heads = evidence
                    .inclusions()
                    .map(|(head, _)| ((head.owner, head.log.0, head.size), head));
                let heads: std::collections::BTreeMap<_, _> = heads.collect();
                let latest = heads.into_iter().map(|((owner, log, _), head)| ((owner, log), head));
                lines.extend(
                    std::collections::BTreeMap::from_iter(latest).into_values().map(signed),
                );
                lines.push(String::new());
                lines.extend(super::trace::tree(&evidence.trace().steps, &explainer.names));
                if evidence.trace().steps.is_empty() {
                    lines.extend(
                        evidence
                            .entries()
                            .map(|(_, at, it)| format!("entry {at}: {:?}", it.event())),
                    );
                    lines.extend(
                        evidence.inclusions().flat_map(|(_, inclusion)| verdicts(inclusion)),
                    );
                }
                lines.push(String::new());
                lines.extend(disclosure(evidence));
                lines
            }
        };
        output::lines(lines.iter().map(|line| printable(line)))
    }

    fn json(&self) -> Value {
        match self {
            Self::Head(head) => head_json(head),
            Self::Receipt(it) => {
                let inclusions = it.bursts.iter().map(|burst| inclusion_json((&it.head, burst)));
                json!({ "kind": "receipt", "inclusions": inclusions.collect::<Vec<_>>() })
            }
            Self::Evidence(evidence) => evidence_json(evidence),
        }
    }
}

fn verdicts(Inclusion { entry, leaf, .. }: &Inclusion) -> Vec<String> {
    let burst = leaf.burst.map(|root| format!(", with the burst whose seal has root {root}"));
    let first = entry.saturating_mul(Position::new(1, 0).0);
    let verdicts = (first..=u64::MAX)
        .zip(&leaf.verdicts)
        .map(|(at, it)| format!("    position {at}: {}", it.code));
    let entry = format!("  entry {entry} was logged at {}{}", leaf.time, burst.unwrap_or_default());
    [entry].into_iter().chain(verdicts).collect()
}

pub fn disclosure(evidence: &Evidence) -> Vec<String> {
    fn listed(what: &str, all: impl IntoIterator<Item = impl ToString>) -> Option<String> {
        let all: Vec<_> = all.into_iter().map(|it| format!("{:?}", it.to_string())).collect();
        (!all.is_empty()).then(|| format!("  {what}: {}", all.join(", ")))
    }
    let all = evidence.disclosure();
    let counted = |what: &str, count: usize| (count > 0).then(|| format!("  {what}: {count}"));
    let lines = [
        Some("It discloses:".into()),
        Some(format!(
            "  payloads: {}",
            if all.payloads > 0 { all.payloads.to_string() } else { "none".into() }
        )),
        counted("envelopes' headers, with their times and verdicts", all.envelopes),
        counted("grants, with all their terms and constraints", all.grants.len()),
        listed("tasks", &all.tasks),
        listed("identities", &all.identities),
        listed("capabilities", &all.capabilities),
        listed("principals", &all.principals),
        listed("idempotency keys", &all.keys),
        listed("fields that verdicts name", &all.fields),
        counted("verdicts on other envelopes under the same seals", all.other_verdicts),
        counted(
            "whole entries, which may give other requests' positions and outcomes",
            all.entries,
        ),
    ];
    lines.into_iter().flatten().collect()
}

pub fn head_json(head: &Head) -> Value {
    json!({
        "kind": "head",
        "identity": head.owner,
        "log": head.log,
        "size": head.size,
        "root": head.root,
        "note": head.note(),
        "verifier_key": head.verifier_key(),
    })
}

/// In base64, as Go's `tlog` reads hashes.
pub fn path_json(path: &[Digest]) -> Value {
    path.iter().map(|hash| STANDARD.encode(hash.0)).collect()
}

fn inclusion_json((head, inclusion): (&Head, &Inclusion)) -> Value {
    json!({
        "head": head_json(head),
        "entry": inclusion.entry,
        "leaf": STANDARD.encode(inclusion.leaf.encode()),
        "verdicts": inclusion.leaf.verdicts.iter().map(|verdict| verdict.code).collect::<Vec<_>>(),
        "path": path_json(&inclusion.path),
    })
}

pub fn evidence_json(evidence: &Evidence) -> Value {
    json!({
        "kind": "evidence",
        "steps": evidence.trace().steps,
        "discloses": evidence.disclosure(),
        "inclusions": evidence.inclusions().map(inclusion_json).collect::<Vec<_>>(),
    })
}
