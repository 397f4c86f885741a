//! Holds many logs against each other. Peers are the witnesses: each keeps the heads, receipts and
//! sealed bursts that the others gave it.

mod report;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use sealwire_log::internal::ReaderExt;
use sealwire_log::{Problem, Reader, Report, Verification};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Code, Digest, Identity, LogId, Time};

use super::Source;
pub use report::{Finding, Kind, LogReport, Severity, SwarmReport};
use witness::{Testimony, Weighed};

/// One log that has been verified by itself.
struct Audited {
    source: String,
    verification: Verification,
    /// Only the entries before this one testify. They were logged before any log was read, so that
    /// running nodes cannot seem to lack what has happened since.
    testifying: u64,
    /// When it was copied, unless it was read live.
    taken: Option<Time>,
    notes: Notes,
}

/// What a log says that concerns other logs.
#[derive(Default)]
struct Notes {
    births: Vec<Birth>,
    /// The entries that hold a head.
    heads: Vec<u64>,
    /// The seals' roots.
    sent: HashSet<[u8; 16]>,
    /// Authentic bursts by their sender: entry, the sender's time, and the seal's root.
    received: BTreeMap<Identity, Vec<(u64, Time, [u8; 16])>>,
    /// Those with whom it did business. Strangers and auditors are not among them.
    parties: BTreeSet<Identity>,
}

#[derive(Clone, Copy)]
struct Birth {
    entry: u64,
    log: LogId,
    time: Time,
    with_key: bool,
}

fn half(root: &Digest) -> [u8; 16] {
    *root.0.first_chunk().expect("a digest is longer")
}

impl Notes {
    fn take(&mut self, number: u64, entry: &Entry) {
        let is_business = |it: &sealwire_proto::burst::Message<'_>| {
            !it.scope.capability.reads_log() && !it.scope.capability.needs_no_rule()
        };
        match entry.event() {
            &Event::Born { log, with_key, .. } => {
                self.births.push(Birth { entry: number, log, time: entry.time(), with_key });
            }
            Event::Sent(sent) => {
                self.sent.insert(half(&sent.burst.seal().root));
                let is_party = sent.burst.messages().any(|it| is_business(&it));
                self.parties.extend(is_party.then_some(sent.burst.route.receiver));
            }
            Event::Summary(summary) => self.sent.extend(summary.leaf.burst.as_ref().map(half)),
            Event::Received(it) if it.judgement.verdicts[0].code != Code::BadSignature => {
                let route = &it.burst.route;
                let root = half(&it.burst.seal().root);
                self.received.entry(route.sender).or_default().push((number, route.time, root));
                let is_party = it.accepted().any(|(message, _)| is_business(&message));
                self.parties.extend(is_party.then_some(route.sender));
            }
            Event::Linked { .. } | Event::Receipted { .. } => self.heads.push(number),
            Event::Forked { .. } | Event::RolledBack { .. } => self.heads.push(number),
            _ => {}
        }
    }
}

impl Audited {
    fn report(&self) -> &Report {
        &self.verification.report
    }

    fn reader(&self) -> Option<&Reader> {
        self.verification.reader()
    }

    fn identity(&self) -> Option<Identity> {
        self.report().identity
    }

    /// Whether checking got to its end.
    fn is_read_whole(&self) -> bool {
        self.report().is_complete
    }

    fn finding(&self, kind: Kind, entry: Option<u64>, text: String) -> Finding {
        let node = self.identity();
        let source = Some(self.source.clone());
        Finding { severity: kind.severity(), kind, node, source, entry, witness: None, text }
    }
}

/// Verifies each log, and then matches each head, receipt and sealed burst that one holds to the log
/// that it came from. `progress` is told a source's index, its entries done and their total.
pub fn verify(sources: &[Arc<dyn Source>], progress: impl FnMut(usize, u64, u64)) -> SwarmReport {
    Audit::new(sources).verify(progress)
}

/// Verifies the same logs again and again as they grow. It also finds that one has lost entries
/// since it was last read.
pub struct Audit {
    sources: Vec<Arc<dyn Source>>,
    /// For each source that could be read.
    logs: BTreeMap<usize, Audited>,
    weighed: Weighed,
    /// Each source's owner, size and root, when it was last read.
    seen: BTreeMap<usize, (Option<Identity>, u64, Digest)>,
    /// The first loss of each source, which no later reading takes back.
    losses: BTreeMap<usize, Finding>,
}

impl Audit {
    /// It reads nothing yet.
    pub fn new(sources: &[Arc<dyn Source>]) -> Self {
        let (logs, weighed, seen, losses) = Default::default();
        Self { sources: sources.into(), logs, weighed, seen, losses }
    }

    /// Reads every log from its start, as [`verify`] does.
    pub fn verify(&mut self, progress: impl FnMut(usize, u64, u64)) -> SwarmReport {
        self.logs.clear();
        self.weighed = Weighed::default();
        self.verify_news(progress)
    }

    /// Reads only what the logs have gained, and so does not see a change to a file that it has read.
    /// A log is read from its start if it was cut, replaced or archived, or is a node that is asked.
    pub fn verify_news(&mut self, mut progress: impl FnMut(usize, u64, u64)) -> SwarmReport {
        let size = |(index, source): (usize, &Arc<dyn Source>)| {
            let open = self.logs.get(&index).filter(|_| source.as_local().is_some());
            let size = open.and_then(|log| log.verification.size_now());
            size.unwrap_or_else(|| source.size().unwrap_or(u64::MAX))
        };
        let sizes = Vec::from_iter(self.sources.iter().enumerate().map(size));
        let mut findings = Vec::new();
        for (index, size) in sizes.into_iter().enumerate() {
            let source = self.sources[index].clone();
            let read = source.findings().and_then(|known| {
                findings.extend(
                    known.into_iter().map(|it| Finding { source: Some(source.name()), ..it }),
                );
                self.read(index, size, &mut |done, total| progress(index, done, total))
            });
            if let Err(error) = read {
                if self.logs.remove(&index).is_some() {
                    self.weighed = Weighed::default();
                }
                let finding = Finding::about(Kind::Unreadable, None, error.to_string());
                findings.push(Finding { source: Some(source.name()), ..finding });
                continue;
            }
            let log = &self.logs[&index];
            findings.extend(log.report().findings.iter().map(|it| {
                let kind = match it.problem {
                    Problem::Cut(_) => Kind::Cut,
                    Problem::Rewritten => Kind::Rewritten,
                    _ => Kind::Unsound,
                };
                log.finding(kind, Some(it.entry), it.to_string())
            }));
        }
        findings.extend(self.losses.values().cloned());

        let logs = Vec::from_iter(self.logs.values());
        let mut testimony = Testimony::new(&logs, &mut self.weighed);
        for step in [Testimony::reconsider, Testimony::read_log] {
            for (index, log) in logs.iter().enumerate() {
                if let Err(error) = step(&mut testimony, index) {
                    findings.push(log.finding(Kind::Unreadable, None, error.to_string()));
                }
            }
        }
        let logs = testimony.conclude(&mut findings);
        findings.sort_by_key(|finding| finding.severity);
        SwarmReport { logs, findings }
    }

    fn read(
        &mut self,
        index: usize,
        size: u64,
        progress: &mut dyn FnMut(u64, u64),
    ) -> crate::Result<()> {
        let source = &self.sources[index];
        let whole = source.whole(false)?;
        let is_current = |log: &mut Audited| {
            let births = log.notes.births.len();
            let is_damaged =
                log.report().findings.iter().any(|it| matches!(it.problem, Problem::Damaged(_)));
            // Until it changes, reading it again would only come to the same place.
            if is_damaged || (!log.is_read_whole() && log.report().findings.len() > 1) {
                return source.as_local().is_some() && log.verification.is_of(&whole.storage);
            }
            let notes = &mut log.notes;
            source.as_local().is_some()
                && log.verification.go_on(&mut *progress, |number, entry| notes.take(number, entry))
                && notes.births.len() == births
        };
        if !self.logs.get_mut(&index).is_some_and(is_current) {
            self.logs.remove(&index);
            self.weighed = Weighed::default();
            let mut notes = Notes::default();
            let verification = Verification::new(whole.storage, progress, |number, entry| {
                notes.take(number, entry)
            });
            if let Some(denial) = verification.denial {
                return Err(denial.into());
            }
            let log =
                Audited { source: source.name(), verification, testifying: 0, taken: None, notes };
            self.note_loss(index, &log);
            self.logs.insert(index, log);
        }
        let log = self.logs.get_mut(&index).expect("it was read");
        (log.testifying, log.taken) = (size, whole.taken);
        if let Some(root) = log.report().root.filter(|_| log.is_read_whole()) {
            self.seen.insert(index, (log.identity(), log.report().size, root));
        }
        Ok(())
    }

    fn note_loss(&mut self, index: usize, log: &Audited) {
        let Some(&(node, size, root)) = self.seen.get(&index) else { return };
        let now = log.report().size;
        let (kind, what) = match log.reader() {
            // Its own finding says why it could not be read to its end.
            _ if !log.is_read_whole() && now < size => return,
            _ if now < size => (Kind::Cut, format!("it has {now} now")),
            Some(reader) if reader.root(size).is_ok_and(|now| now != root) => {
                (Kind::Rewritten, "it has others now".into())
            }
            _ => return,
        };
        let text = format!("this audit had read {size} entries of it, and {what}");
        self.losses
            .entry(index)
            .or_insert(Finding { node, ..log.finding(kind, Some(now.min(size)), text) });
    }
}
