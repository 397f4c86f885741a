//! Some envelopes of one log, with the proof that they are in it and nothing of their neighbours.
//! `docs/evidence.md` specifies the encoding.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use sealwire_log::internal::ReaderExt;
use sealwire_log::{LogError, Reader};
use sealwire_proto::burst::{Burst, Message};
use sealwire_proto::cbor::{self, Malformed, Wire};
use sealwire_proto::grant::bundle::Bundle;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::merkle::Tree;
use sealwire_proto::payload::Salt;
use sealwire_proto::receipt::Inclusion;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Code, Digest, Head, Identity, Position, Signature, TaskId, wire_struct};
use uuid::Uuid;

use crate::{Error, Result};

/// An excerpt is held in memory whole, also by a node that serves it.
const ENVELOPES_MAX: usize = 200_000;
const PAYLOAD_BYTES_MAX: usize = 256 << 20;

/// The task that an auditor asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Subject {
    /// With an originator, it names one task.
    pub uuid: Uuid,
    /// With none, it is every originator's task of that name.
    pub originator: Option<Identity>,
}

impl Subject {
    /// By its name or UUID.
    pub fn named(name: &str) -> Self {
        TaskId::uuid_of(name).into()
    }

    /// Whether `task` is meant.
    pub fn covers(&self, task: &TaskId) -> bool {
        self.uuid == task.uuid && self.originator.is_none_or(|it| it == task.originator)
    }
}

impl From<Uuid> for Subject {
    fn from(uuid: Uuid) -> Self {
        Self { uuid, originator: None }
    }
}

impl From<TaskId> for Subject {
    fn from(task: TaskId) -> Self {
        Self { uuid: task.uuid, originator: Some(task.originator) }
    }
}

/// What one log holds of a task. Nothing in it has been checked.
pub struct Excerpt {
    pub(super) proofs: Proofs,
    /// The task's entries that were archived, and are left out.
    pub archived: u64,
}
wire_struct!(Excerpt { proofs, archived });

impl Excerpt {
    pub(super) fn empty(head: Head) -> Self {
        Self { proofs: Proofs { head, bursts: Vec::new(), entries: Vec::new() }, archived: 0 }
    }
}

#[derive(Clone)]
pub(super) struct Proofs {
    /// Its signature is zeros if the log has signed no head that reaches far enough.
    pub head: Head,
    pub bursts: Vec<Extract>,
    /// Entries without envelopes, each with its encoding unless it was archived.
    pub entries: Vec<(Inclusion, Option<Bytes>)>,
}
wire_struct!(Proofs { head, bursts, entries });

/// Part of one logged burst.
#[derive(Clone)]
pub(super) struct Extract {
    pub inclusion: Inclusion,
    pub size: u32,
    /// `None` for a forgery, of which only the claims are shown.
    pub signature: Option<Signature>,
    pub envelopes: Vec<Shown>,
    pub proof: Vec<Digest>,
    pub grants: Grants,
    /// For a sent burst, its place in the receiver's log.
    pub receipt: Option<(Head, Inclusion)>,
}
wire_struct!(Extract { inclusion, size, signature, envelopes, proof, grants, receipt });

#[derive(Clone)]
pub(super) struct Shown {
    pub index: u32,
    pub header: Bytes,
    pub payload: Option<(Salt, Bytes)>,
}
wire_struct!(Shown { index, header, payload });

#[derive(Clone)]
pub(super) struct Grants(pub Bundle);

impl Wire for Grants {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }

    fn take(reader: &mut cbor::Reader<'_>) -> Result<Self, Malformed> {
        Bundle::take(reader, None).map(Self)
    }
}

/// Gathers proofs under one head.
struct Prover<'a> {
    reader: &'a Reader,
    proofs: Proofs,
    with_payloads: bool,
    /// The entries that end a shown request, or name its member.
    sequels: BTreeSet<u64>,
    /// Envelopes and payload bytes so far.
    weight: (usize, usize),
}

/// What the first `size` entries hold of `task`.
pub(super) fn of_task(
    reader: &Reader,
    task: &Subject,
    with_payloads: bool,
    size: u64,
) -> Result<Excerpt> {
    let mut numbers = postings(reader, Fact::task(&task.uuid))?;
    numbers.retain(|&number| number < size);
    let mut prover = Prover::new(reader, numbers.last(), with_payloads)?;
    let mut archived = 0;
    for number in numbers {
        let entry = kept(reader, number)?;
        match entry.as_ref().and_then(|entry| Some((entry, entry.burst()?))) {
            Some((entry, burst)) => {
                let shown = burst.messages().filter(|it| task.covers(&it.scope.task));
                prover.add_burst(number, entry, burst, &shown.collect::<Vec<_>>())?;
            }
            // A grant for the task was issued here.
            None if entry.as_ref().is_some_and(|it| !matches!(it.event(), Event::Summary(_))) => {}
            None => archived += 1,
        }
    }
    Ok(Excerpt { proofs: prover.finish()?, archived })
}

pub(super) fn prove(reader: &Reader, position: Position, with_payload: bool) -> Result<Proofs> {
    let number = position.entry();
    let absent = || Error::Invalid(format!("the log has nothing at position {position}"));
    let (_, entry) = reader.scan(number).next().ok_or_else(absent)??;
    let mut prover = Prover::new(reader, Some(&number), with_payload)?;
    match (entry.event(), entry.burst()) {
        (_, Some(burst)) => {
            let message = burst.message(position.index()).ok_or_else(absent)?;
            prover.add_burst(number, &entry, burst, &[message])?;
        }
        (Event::Summary(_), _) => prover.add_entry(number, &entry, None)?,
        _ if position.index() > 0 => return Err(absent()),
        _ => prover.add_entry(number, &entry, Some(entry.bytes().clone()))?,
    }
    prover.finish()
}

fn kept(reader: &Reader, number: u64) -> Result<Option<Arc<Entry>>> {
    Ok((number >= reader.first_kept()).then(|| ReaderExt::entry(reader, number)).transpose()?)
}

fn postings(reader: &Reader, fact: Fact) -> Result<Vec<u64>> {
    Ok(reader.postings(fact).map_err(LogError::from)?)
}

impl<'a> Prover<'a> {
    /// `last` is the last entry that must be under the head.
    fn new(reader: &'a Reader, last: Option<&u64>, with_payloads: bool) -> Result<Self> {
        let unsigned =
            || Error::Invalid("the log has no signed head; run `sealwire log verify`".into());
        let mut head = reader.head().ok_or_else(unsigned)?;
        if head.size > reader.size() || last.is_some_and(|&last| last >= head.size) {
            let root = reader.root(reader.size()).map_err(LogError::from)?;
            head = Head { size: reader.size(), root, signature: [0; 64], ..head };
        }
        let proofs = Proofs { head, bursts: Vec::new(), entries: Vec::new() };
        Ok(Self { reader, proofs, with_payloads, sequels: BTreeSet::new(), weight: (0, 0) })
    }

    fn include(&self, number: u64, entry: &Entry) -> Result<Inclusion> {
        let path = self.reader.prove_inclusion(number, self.proofs.head.size);
        Ok(Inclusion { entry: number, leaf: entry.leaf(), path: path.map_err(LogError::from)? })
    }

    fn add_entry(&mut self, number: u64, entry: &Entry, shown: Option<Bytes>) -> Result<()> {
        let inclusion = self.include(number, entry)?;
        self.proofs.entries.push((inclusion, shown));
        Ok(())
    }

    fn add_burst(
        &mut self,
        number: u64,
        entry: &Entry,
        burst: &Burst,
        messages: &[Message<'_>],
    ) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let inclusion = self.include(number, entry)?;
        let is_forged = inclusion.leaf.verdicts.iter().any(|it| it.code == Code::BadSignature);
        let mut grants = Bundle::default();
        let mut envelopes = Vec::new();
        for &message in messages {
            let chains = message.scope.chain.iter().chain(message.delegated());
            let chains = chains.chain(message.approvals()).filter(|_| !is_forged);
            chains.for_each(|chain| grants.add(chain));
            let slot = burst.payloads().slot(message.index).filter(|_| self.with_payloads);
            let payload = slot.map(|(salts, data)| (salts[0], Bytes::copy_from_slice(data)));
            self.weigh(slot.map_or(0, |(_, data)| data.len()))?;
            let index = message.index as u32;
            let header = message.header().into();
            envelopes.push(Shown { index, header, payload });
        }
        let seal = burst.seal();
        let leaves = Vec::from_iter((0..).zip(burst.digests().to_vec()));
        let tree = Tree::new(seal.size, &leaves, &[]).expect("it has all its leaves");
        let proof = tree.prove(&envelopes.iter().map(|it| it.index).collect::<Vec<_>>());
        let size = seal.size;
        let signature = Some(seal.signature).filter(|_| !is_forged);
        let receipt = self.follow(number, &envelopes)?;
        let grants = Grants(grants);
        let extract = Extract { inclusion, size, signature, envelopes, proof, grants, receipt };
        self.proofs.bursts.push(extract);
        Ok(())
    }

    fn weigh(&mut self, payload_bytes: usize) -> Result<()> {
        self.weight = (self.weight.0 + 1, self.weight.1 + payload_bytes);
        if self.weight.0 > ENVELOPES_MAX || self.weight.1 > PAYLOAD_BYTES_MAX {
            return Err(Error::Invalid(format!(
                "the task has over {ENVELOPES_MAX} envelopes or 256 MiB of payloads in one log; use \
                 `log query --task`, and `log prove` for those that matter"
            )));
        }
        Ok(())
    }

    /// Notes the sequels of the shown envelopes of entry `number`, and finds its receipt.
    fn follow(&mut self, number: u64, shown: &[Shown]) -> Result<Option<(Head, Inclusion)>> {
        let is_shown = |at: Position| {
            at.entry() == number
                && shown.binary_search_by_key(&at.index(), |it| it.index as _).is_ok()
        };
        let mut found = None;
        for later in postings(self.reader, Fact::follows(number))? {
            let is_sequel = match ReaderExt::entry(self.reader, later)?.event() {
                Event::Receipted { receipt, settles } => {
                    let mut bursts = settles.iter().zip(&receipt.bursts);
                    let burst = bursts.find(|(sent, _)| **sent == number);
                    found = burst.map(|(_, inclusion)| (receipt.head, inclusion.clone()));
                    false
                }
                Event::Finished { requests } => requests.iter().any(|(at, _)| is_shown(*at)),
                Event::Assigned { requests, .. } | Event::Called { requests, .. } => {
                    requests.iter().any(|at| is_shown(*at))
                }
                _ => false,
            };
            self.sequels.extend((is_sequel && later < self.proofs.head.size).then_some(later));
        }
        Ok(found)
    }

    fn finish(mut self) -> Result<Proofs> {
        for number in std::mem::take(&mut self.sequels) {
            let entry = ReaderExt::entry(self.reader, number)?;
            self.add_entry(number, &entry, Some(entry.bytes().clone()))?;
        }
        Ok(self.proofs)
    }
}

/// A handler that acts on its own authority begins a new task, and names the request as its cause.
pub(super) fn related_tasks(reader: &Reader, task: &Subject) -> Result<Vec<Uuid>> {
    let mut entries = BTreeSet::new();
    for number in
        reader.postings_from(Fact::task(&task.uuid), reader.first_kept(), ENVELOPES_MAX)?
    {
        entries.insert(number);
        entries.extend(postings(reader, Fact::echoes(number))?);
    }
    let mut related = BTreeSet::new();
    for number in entries {
        let entry = ReaderExt::entry(reader, number)?;
        let Event::Sent(sent) = entry.event() else { continue };
        let mut causes: Option<(u64, Option<Arc<Entry>>)> = None;
        for (effect, about) in
            sent.messages().filter(|(it, _)| it.envelope.extras().cause.is_some())
        {
            let Some(about) = about else { continue };
            if causes.as_ref().is_none_or(|(at, _)| *at != about.entry()) {
                causes = Some((about.entry(), kept(reader, about.entry())?));
            }
            let burst = causes.as_ref().and_then(|(_, entry)| entry.as_ref()?.burst());
            let Some(cause) = burst.and_then(|burst| burst.message(about.index())) else {
                continue;
            };
            let pair = [cause.scope.task, effect.scope.task];
            if pair.iter().any(|it| task.covers(it)) {
                related.extend(pair.iter().filter(|it| !task.covers(it)).map(|it| it.uuid));
            }
        }
    }
    Ok(related.into_iter().collect())
}
