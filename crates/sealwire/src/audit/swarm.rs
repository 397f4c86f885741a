//! Holds many logs against each other. Peers are the witnesses: each keeps the heads, receipts and
//! sealed bursts that the others gave it.

mod report;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use sealwire_log::{Problem, Reader, verify_with};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Code, Digest, Identity, LogId, Time};

use super::Source;
pub use report::{Finding, Kind, LogReport, Severity, SwarmReport};
use witness::Testimony;

/// One log that has been verified by itself.
struct Audited {
    summary: LogReport,
    reader: Option<Reader>,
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
    /// Only what was logged before any log was read testifies, so that running nodes cannot seem to
    /// lack what has happened since.
    fn take(&mut self, number: u64, entry: &Entry, testifies: bool) {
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
            _ if !testifies => {}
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
    fn identity(&self) -> Option<Identity> {
        self.summary.report.identity
    }

    /// Whether checking got to its end.
    fn is_read_whole(&self) -> bool {
        self.summary.report.is_complete
    }

    fn finding(&self, kind: Kind, entry: Option<u64>, text: String) -> Finding {
        let node = self.identity();
        let source = Some(self.summary.source.clone());
        Finding { severity: kind.severity(), kind, node, source, entry, witness: None, text }
    }
}

/// Verifies each log, and then matches each head, receipt and sealed burst that one holds to the log
/// that it came from. `progress` is told a source's index, its entries done and their total.
pub fn verify(
    sources: &[Arc<dyn Source>],
    mut progress: impl FnMut(usize, u64, u64),
) -> SwarmReport {
    let sizes: Vec<_> = sources.iter().map(|source| source.size().unwrap_or(u64::MAX)).collect();
    let mut logs = Vec::new();
    let mut findings = Vec::new();
    for (index, (source, size)) in sources.iter().zip(sizes).enumerate() {
        let whole = source.findings().and_then(|known| {
            let source_name = || Some(source.name());
            findings.extend(known.into_iter().map(|it| Finding { source: source_name(), ..it }));
            source.whole(false)
        });
        let whole = match whole {
            Ok(whole) => whole,
            Err(error) => {
                let finding = Finding::about(Kind::Unreadable, None, error.to_string());
                findings.push(Finding { source: Some(source.name()), ..finding });
                continue;
            }
        };
        let mut notes = Notes::default();
        let (report, reader) = verify_with(
            whole.storage,
            |done, total| progress(index, done, total),
            |number, entry| notes.take(number, entry, number < size),
        );
        let summary = LogReport { source: source.name(), report, ..LogReport::default() };
        let log = Audited { summary, reader, taken: whole.taken, notes };
        findings.extend(log.summary.report.findings.iter().map(|it| {
            let kind = match it.problem {
                Problem::Cut(_) => Kind::Cut,
                Problem::Rewritten => Kind::Rewritten,
                _ => Kind::Unsound,
            };
            log.finding(kind, Some(it.entry), it.to_string())
        }));
        logs.push(log);
    }

    let mut testimony = Testimony::new(&logs);
    for log in &logs {
        if let Err(error) = testimony.read_log(log) {
            findings.push(log.finding(Kind::Unreadable, None, error.to_string()));
        }
    }
    let logs = testimony.conclude(&mut findings);
    findings.sort_by_key(|finding| finding.severity);
    SwarmReport { logs, findings }
}
