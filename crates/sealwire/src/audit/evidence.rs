//! Proofs for an outsider, who needs no log, key or network to check them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, str::FromStr};

use sealwire_log::Reader;
use sealwire_proto::grant::{decode_text, encode_text};
use sealwire_proto::receipt::{Inclusion, Receipt};
use sealwire_proto::record::Entry;
use sealwire_proto::{
    Capability, Digest, Head, Identity, Position, Verifier, Version, wire_struct,
};
use serde::Serialize;
use uuid::Uuid;

use super::excerpt::{self, Proofs};
use super::opening::Opener;
use super::{Source, Subject, Trace};
use crate::{Error, Result};
use crate::{ErrorKind, Failure};

/// Envelopes with their seals and grants, and proof of where they are in signed logs. Its text form
/// is one line. Every value of this type has been verified, since parsing does that.
///
/// It shows that these things happened, not that nothing else did.
#[derive(Clone)]
pub struct Evidence {
    file: File,
    trace: Trace,
}

#[derive(Clone)]
struct File {
    version: Version,
    logs: Vec<Proofs>,
}
wire_struct!(File { version, logs });

/// What a reader of some evidence learns, beyond times, sizes and digests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Disclosure {
    /// Those whose headers it shows.
    pub envelopes: usize,
    /// Those whose payloads it shows too.
    pub payloads: usize,
    /// Their tasks.
    pub tasks: BTreeSet<Uuid>,
    /// Everyone who is named, in an envelope, in a grant or as a remote member.
    pub identities: BTreeSet<Identity>,
    /// What was called.
    pub capabilities: BTreeSet<Capability>,
    /// The users for whom tasks were done.
    pub principals: BTreeSet<String>,
    /// Idempotency keys.
    pub keys: BTreeSet<String>,
    /// The names of the fields that verdicts find fault with, also those on other envelopes.
    pub fields: BTreeSet<String>,
    /// With all their terms, among them the values in their constraints.
    pub grants: BTreeSet<Digest>,
    /// Verdicts on other envelopes under the same seals. Nothing else of those is shown.
    pub other_verdicts: usize,
    /// Entries that are shown whole, such as those that end requests which want no reply.
    pub entries: usize,
}

impl Evidence {
    /// The start of its text form.
    pub const LABEL: &str = "sealwire-evidence";

    /// All that `sources` hold of a task. It fails if any of them cannot be read or proven.
    pub fn gather(
        sources: &[Arc<dyn Source>],
        task: &Subject,
        with_payloads: bool,
    ) -> Result<Self> {
        let mut logs = Vec::new();
        let mut warnings = Vec::new();
        for source in sources {
            let excerpt = source.excerpt(task, with_payloads).map_err(|it| named(&**source, it))?;
            warnings.extend((excerpt.archived > 0).then(|| {
                format!("{}: {} entries of the task are archived", source.name(), excerpt.archived)
            }));
            let is_empty = excerpt.proofs.bursts.is_empty();
            logs.extend((!is_empty).then(|| (source.name(), excerpt.proofs)));
        }
        if logs.is_empty() {
            warnings.insert(0, format!("no envelope of task {} is in these logs", task.uuid));
            return Err(Error::Invalid(warnings.join("; ")));
        }
        let mut evidence = Self::of(logs)?;
        // A remote node chooses what it sends, and must not make the auditor disclose more.
        let is_asked = |step: &super::Step| {
            task.covers(&crate::TaskId { originator: step.originator, uuid: step.task })
                && (with_payloads || step.payload.is_none())
        };
        if !evidence.trace.steps.iter().all(is_asked) {
            return Err(Error::Invalid("a node answered with more than it was asked for".into()));
        }
        evidence.trace.warnings.extend(warnings);
        if with_payloads {
            evidence.trace.warn_of_missing_payloads();
        }
        Ok(evidence)
    }

    /// The proof that the envelope or entry at `position` is under the reader's kept head.
    pub fn prove(reader: &Reader, position: Position, with_payload: bool) -> Result<Self> {
        Self::of(vec![("this log".into(), excerpt::prove(reader, position, with_payload)?)])
    }

    fn of(logs: Vec<(String, Proofs)>) -> Result<Self> {
        let verifier = Verifier::default();
        let mut envelopes = Vec::new();
        for (name, proofs) in &logs {
            let opener = Opener::open(proofs, &verifier);
            if let Some(flaw) = opener.flaw {
                return Err(Error::Invalid(format!("the proof from {name} does not hold: {flaw}")));
            }
            envelopes.extend(opener.envelopes);
        }
        let logs = logs.into_iter().map(|(_, proofs)| proofs).collect();
        Ok(Self { file: File { version: Version, logs }, trace: Trace::of(envelopes, |_| true) })
    }

    /// What it proves, as a tree.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// What its reader learns. Look before handing it over.
    pub fn disclosure(&self) -> Disclosure {
        let mut all = Disclosure { entries: self.entries().count(), ..Disclosure::default() };
        for step in &self.trace.steps {
            all.envelopes += 1;
            all.payloads += usize::from(step.payload.is_some());
            all.tasks.insert(step.task);
            all.identities.extend([step.sender, step.receiver, step.originator]);
            let members = step.sightings.iter().flat_map(|sighting| &sighting.members);
            all.identities.extend(members.filter_map(|member| member.key));
            all.capabilities.insert(step.capability.clone());
            all.keys.extend(step.key.clone());
            for link in
                step.grants.iter().chain(step.delegated.iter().flatten()).chain(&step.approvals)
            {
                all.grants.insert(link.digest);
                all.identities.extend([link.issuer, link.holder]);
                all.principals.extend(link.principal.clone());
            }
        }
        all.identities.extend(self.inclusions().map(|(head, _)| head.owner));
        let verdicts = self.inclusions().flat_map(|(_, inclusion)| &inclusion.leaf.verdicts);
        all.fields.extend(verdicts.filter_map(|verdict| verdict.field()).map(String::from));
        let leaves =
            self.inclusions().map(|(head, it)| (head.owner, it.entry, it.leaf.verdicts.len()));
        let verdicts: usize = BTreeSet::from_iter(leaves).iter().map(|(.., count)| count).sum();
        let sightings = self.trace.steps.iter().flat_map(|step| &step.sightings);
        let own = sightings.filter(|sighting| sighting.verdict.is_some()).count();
        Disclosure { other_verdicts: verdicts.saturating_sub(own), ..all }
    }
}

/// The parts of some [`Evidence`], in the protocol's own types.
pub trait EvidenceExt {
    /// Each leaf that it proves, with the head that it is under. Receipts are among them.
    fn inclusions(&self) -> impl Iterator<Item = (&Head, &Inclusion)>;

    /// The entries that it shows whole, each with its log's owner and its number.
    fn entries(&self) -> impl Iterator<Item = (Identity, u64, Entry)>;

    /// The receipts in it, each of which is a receiver's own proof of its verdicts.
    fn receipts(&self) -> impl Iterator<Item = Receipt>;
}

impl EvidenceExt for Evidence {
    fn inclusions(&self) -> impl Iterator<Item = (&Head, &Inclusion)> {
        self.file.logs.iter().flat_map(|log| {
            let bursts = log.bursts.iter().flat_map(|burst| {
                let receipt = burst.receipt.iter().map(|(head, inclusion)| (head, inclusion));
                [(&log.head, &burst.inclusion)].into_iter().chain(receipt)
            });
            bursts.chain(log.entries.iter().map(|(inclusion, _)| (&log.head, inclusion)))
        })
    }

    fn entries(&self) -> impl Iterator<Item = (Identity, u64, Entry)> {
        self.file.logs.iter().flat_map(|log| {
            log.entries.iter().filter_map(|(inclusion, encoding)| {
                let entry = Entry::decode(encoding.clone()?, Default::default()).ok()?;
                Some((log.head.owner, inclusion.entry, entry))
            })
        })
    }

    fn receipts(&self) -> impl Iterator<Item = Receipt> {
        let bursts = self.file.logs.iter().flat_map(|log| &log.bursts);
        bursts.filter_map(|burst| burst.receipt.clone()).map(|(head, inclusion)| Receipt {
            head,
            consistency: Vec::new(),
            bursts: vec![inclusion],
        })
    }
}

/// Says which source failed, and keeps the kind of its failure.
fn named(source: &dyn Source, error: Error) -> Error {
    if matches!(error, Error::Refused(_) | Error::Undelivered { .. }) {
        return error;
    }
    let mut failure = Failure::from(error);
    failure.message = format!("{}: {}", source.name(), failure.message);
    match failure.kind {
        // These would speak of this node's own log, files and state.
        ErrorKind::Invalid
        | ErrorKind::Log
        | ErrorKind::Io
        | ErrorKind::Stopped
        | ErrorKind::Value => Error::Invalid(failure.message),
        _ => failure.into(),
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encode_text(Self::LABEL, &self.file))
    }
}

impl FromStr for Evidence {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let File { logs, .. } = decode_text(Self::LABEL, text)?;
        let is_empty = |log: &Proofs| log.bursts.is_empty() && log.entries.is_empty();
        if logs.is_empty() || logs.iter().any(is_empty) {
            return Err(Error::Invalid("this evidence is empty, and proves nothing".into()));
        }
        Self::of(logs.into_iter().map(|log| (log.head.owner.to_string(), log)).collect())
    }
}
