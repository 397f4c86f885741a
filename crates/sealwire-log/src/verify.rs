//! Checks a whole log from its journal alone.

mod removals;
#[warn(missing_docs)]
mod report;
mod stretch;

use std::sync::{Arc, mpsc};
use std::thread::Scope;

use sealwire_proto::endings::{Endings, Span};
use sealwire_proto::history::History;
use sealwire_proto::internal::HeadExt;
use sealwire_proto::ledger::{Ledger, Recheck};
use sealwire_proto::receipt::Receipt;
use sealwire_proto::record::{Entry, Event, Part};
use sealwire_proto::{Code, Head, Position, Verifier};

use crate::error::{LogError, Result};
use crate::journal::{Journal, Locator, Scan, Stored};
use crate::log::replay;
use crate::reader::{CachingReader, Reader};
use crate::scratch::Scratch;
use crate::storage::Storage;
use crate::tail::{decode, unindexed};
use removals::Removals;
pub use report::{Finding, Problem, Report};
pub use stretch::{Frontier, Stretch};

/// One fault can make all that follows differ.
const FINDINGS_MAX: usize = 100;
/// Entries pass from one thread to the next in groups of about this size.
const GROUP_BYTES: usize = 256 << 10;

/// Checks every checksum, seal, payload commitment, head and receipt, rebuilds the tree, holds it to
/// the log's kept head, and judges every received envelope again. It needs no private key, changes
/// nothing, ignores the node's index and may run beside the node. `progress` is told the entries done
/// and their total.
pub fn verify(storage: Storage, progress: impl FnMut(u64, u64)) -> Report {
    Verification::new(storage, progress, |_, _| ()).report
}

/// A log that has been verified, and whose new entries can be verified in turn.
pub struct Verification {
    pub report: Report,
    /// `None` if the journal could not be opened.
    checker: Option<Checker>,
    began_at: Option<(u64, Option<Head>)>,
    /// The reader may not open its files, which says nothing of the log.
    pub denial: Option<LogError>,
}

impl Verification {
    /// Like [`verify`]. It shows `observe` each entry.
    pub fn new(
        mut storage: Storage,
        mut progress: impl FnMut(u64, u64),
        mut observe: impl FnMut(u64, &Entry),
    ) -> Self {
        storage.tuning.answers_queries = false;
        let mut this =
            Self { report: Report::default(), checker: None, began_at: None, denial: None };
        let checked = storage.read_journal().and_then(|journal| {
            this.began_at = Some((journal.size(), journal.head()));
            let checker =
                this.checker.insert(Checker::new(Scratch::new(&storage, journal.clone())?));
            checker.check_rest(journal.scan(0, None), &mut this.report, &mut progress, &mut observe)
        });
        if let Err(LogError::Io { cause, .. }) = &checked
            && cause.kind() == std::io::ErrorKind::PermissionDenied
        {
            this.denial = checked.clone().err();
        }
        let size = this.report.size;
        let finding = match checked {
            Ok(()) => (size == 0).then_some((0, Problem::NoLog)),
            Err(LogError::Damaged(damage)) => Some((damage.entry, Problem::Damaged(damage))),
            Err(error) => Some((size, Problem::Unreadable(error.to_string()))),
        };
        this.report.findings.extend(finding.map(|(entry, problem)| Finding { entry, problem }));
        this
    }

    /// Of the entries that were checked. It answers no queries.
    pub fn reader(&self) -> Option<&Reader> {
        self.checker.as_ref().map(|checker| &checker.scratch.reader)
    }

    /// How many entries the log has now. `None` if that cannot be learnt from what is open.
    pub fn size_now(&self) -> Option<u64> {
        let journal = &self.checker.as_ref()?.scratch.shared.journal;
        journal.refresh().ok().map(|()| journal.size())
    }

    /// Whether the log in `storage` has the size and head that this began with.
    pub fn is_of(&self, storage: &Storage) -> bool {
        storage.read_journal().ok().map(|journal| (journal.size(), journal.head())) == self.began_at
    }

    /// Checks the entries that have been added. False if anything else has changed or is newly wrong.
    /// This is then of no further use, and a new one tells what happened.
    pub fn go_on(
        &mut self,
        mut progress: impl FnMut(u64, u64),
        mut observe: impl FnMut(u64, &Entry),
    ) -> bool {
        let Self { report, checker: Some(checker), .. } = self else { return false };
        let shared = checker.scratch.shared.clone();
        let before = report.findings.clone();
        report.findings.retain(|finding| !checker.last_findings.contains(finding));
        let mut has_archived = false;
        let mut observe = |number, entry: &Entry| {
            has_archived |= matches!(entry.event(), Event::Archived { .. });
            observe(number, entry);
        };
        let checked = shared.journal.refresh().and_then(|()| {
            let entries = shared.with_index(|index| Ok(unindexed(index, &*shared.journal)))??;
            let is_whole = shared.journal.parts().starts_with(&checker.parts);
            checker.check_rest(entries, report, &mut progress, &mut observe).map(|()| is_whole)
        });
        matches!(checked, Ok(true))
            && report.is_complete
            && report.findings == before
            && !has_archived
    }
}

/// An entry, and what is wrong with it whatever came before.
struct Examined {
    entry: Arc<Entry>,
    locator: Locator,
    problem: Option<Problem>,
}

/// Runs `producer` on a thread of its own, a little ahead of whoever takes its items.
fn prefetch<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    mut producer: impl Iterator<Item = T> + Send + 'scope,
) -> impl Iterator<Item = T> + Send + 'scope {
    let (sender, receiver) = mpsc::sync_channel(1);
    scope.spawn(move || producer.try_for_each(|item| sender.send(item)));
    receiver.into_iter()
}

fn read_groups(mut records: Scan) -> impl Iterator<Item = Vec<Result<Stored>>> + Send + use<> {
    std::iter::from_fn(move || {
        let mut group = Vec::new();
        let mut bytes = 0;
        while bytes < GROUP_BYTES
            && let Some(stored) = records.next()
        {
            bytes += stored.as_ref().map_or(GROUP_BYTES, |it| it.record.bytes());
            group.push(stored);
        }
        (!group.is_empty()).then_some(group)
    })
}

fn examine(stored: Result<Stored>, verifier: &Verifier) -> Result<Examined> {
    let Stored { entry, locator, record } = stored?;
    let entry = Arc::new(decode(entry, record)?);
    Ok(Examined { problem: check_signatures(&entry, verifier), entry, locator })
}

fn check_signatures(entry: &Entry, verifier: &Verifier) -> Option<Problem> {
    let (is_valid, problem) = match entry.event() {
        // What made it a forgery may have been a payload, and those were not kept.
        Event::Received(received) if received.judgement.verdicts[0].code == Code::BadSignature => {
            return None;
        }
        Event::Received(_) | Event::Sent(_) => {
            (entry.burst()?.is_authentic(verifier), Problem::NotAuthentic)
        }
        Event::Revoked { standing: Some(chain), .. } => {
            (verifier.are_sealed(chain.0.ancestry()), Problem::NotAuthentic)
        }
        Event::Telling { recipients, .. } => {
            let shown = recipients.iter().flat_map(|recipient| &recipient.standing);
            (verifier.are_sealed(shown.flat_map(|chain| chain.0.ancestry())), Problem::NotAuthentic)
        }
        Event::Noted(notes) => (notes.is_intact(), Problem::NotAuthentic),
        Event::Issued(issued) => (verifier.are_sealed(issued.links()), Problem::NotAuthentic),
        Event::Linked { head } | Event::Forked { head } | Event::RolledBack { head, .. } => {
            (head.is_signed_by(&head.owner, verifier), Problem::BadHead)
        }
        Event::Receipted { receipt, .. } => {
            (receipt.is_valid(&receipt.head.owner, verifier), Problem::BadReceipt)
        }
        Event::Ended { endings, .. } => (endings.is_valid(verifier), Problem::BadReceipt),
        _ => return None,
    };
    (!is_valid).then_some(problem)
}

/// The log as it was just before the next entry.
struct Checker {
    history: CachingReader,
    scratch: Scratch,
    ledger: Option<Ledger>,
    removals: Removals,
    /// The end of the last part in which a summary was seen.
    summarized: u64,
    /// The journal's parts, and what [`finish`](Self::finish) found, when it last got to the end.
    parts: Vec<Part>,
    last_findings: Vec<Finding>,
}

impl Checker {
    fn new(scratch: Scratch) -> Self {
        let history = CachingReader::new(scratch.reader.clone());
        let (removals, parts, last_findings) = Default::default();
        Self { history, scratch, ledger: None, removals, summarized: 0, parts, last_findings }
    }

    fn check_rest(
        &mut self,
        entries: Scan,
        report: &mut Report,
        progress: &mut dyn FnMut(u64, u64),
        observe: &mut dyn FnMut(u64, &Entry),
    ) -> Result<()> {
        let journal = self.scratch.shared.journal.clone();
        self.parts = journal.parts();
        let checked = self.check_all(&*journal, entries, report, progress, observe);
        report.root = self.scratch.tail.edge.root();
        report.is_complete = checked?;
        if report.is_complete && report.size > 0 {
            self.finish(&*journal, report)?;
        }
        Ok(())
    }

    /// Says whether it got to the end.
    fn check_all(
        &mut self,
        journal: &dyn Journal,
        entries: Scan,
        report: &mut Report,
        progress: &mut dyn FnMut(u64, u64),
        observe: &mut dyn FnMut(u64, &Entry),
    ) -> Result<bool> {
        let uses_threads = self.scratch.reader.0.tuning().uses_threads;
        let mut check = |groups: &mut dyn Iterator<Item = Vec<Result<Examined>>>| {
            for group in groups {
                for examined in group {
                    let examined = examined?;
                    observe(report.size, &examined.entry);
                    self.check(examined, journal.has_payloads(), report)?;
                    if report.findings.len() == FINDINGS_MAX {
                        return Ok(false);
                    }
                }
                progress(report.size, journal.size());
            }
            Ok(true)
        };
        let groups = read_groups(entries);
        let verifier = Verifier::default();
        let examine_all =
            |group: Vec<_>| group.into_iter().map(|stored| examine(stored, &verifier)).collect();
        if !uses_threads {
            return check(&mut groups.map(examine_all));
        }
        // The journal is not in the page cache, so reading it mostly waits.
        std::thread::scope(|scope| {
            check(&mut prefetch(scope, prefetch(scope, groups).map(examine_all)))
        })
    }

    fn check(&mut self, examined: Examined, has_payloads: bool, report: &mut Report) -> Result<()> {
        let Examined { entry, locator, mut problem } = examined;
        let number = report.size;
        if let (None, Some(ledger)) = (&problem, &self.ledger) {
            problem = self.check_against(ledger, &entry, report)?;
        }
        report.findings.extend(problem.map(|problem| Finding { entry: number, problem }));
        if let Some(burst) = entry.burst() {
            let absent = burst.messages().filter(|it| it.payload_ref().is_none()).count();
            report.absent_payloads += absent as u64;
            report.envelopes += burst.count() as u64;
            self.removals.miss_payloads(number, &entry, if has_payloads { absent } else { 0 });
        }
        match entry.event() {
            Event::Receipted { .. } => report.receipts += 1,
            Event::Noted(notes) if has_payloads => {
                let absent = notes.iter().filter(|(_, text)| text.is_none()).count();
                self.removals.miss_payloads(number, &entry, absent);
            }
            Event::Summary(summary) => {
                self.summarized = summary.part.end;
                report.archived += 1;
                self.removals.miss_entry(summary.part, &entry);
            }
            _ => self.removals.account(&entry),
        }

        let ledger = replay(&mut self.ledger, &entry)?;
        report.identity = Some(ledger.identity());
        report.log = Some(ledger.log());
        self.scratch.add(&entry, locator)?;
        self.history.keep_newest(number, entry);
        report.size += 1;
        Ok(())
    }

    /// The checks that need the whole log.
    fn finish(&mut self, journal: &dyn Journal, report: &mut Report) -> Result<()> {
        let finding = self.check_head(journal.head(), report)?;
        self.removals.excuse_mixed_parts(journal)?;
        let mut removals = self.removals.clone();
        if !removals.is_settled() {
            // A running node may have removed something, and said so, since the reading began.
            journal.refresh()?;
            for stored in journal.scan(report.size, None) {
                let Stored { entry, record, .. } = stored?;
                removals.account(&decode(entry, record)?);
            }
            removals.excuse_mixed_parts(journal)?;
        }
        self.last_findings = removals.findings().take(FINDINGS_MAX).chain(finding).collect();
        report.findings.extend(self.last_findings.clone());
        report.findings.sort_by_key(|finding| finding.entry);
        report.findings.truncate(FINDINGS_MAX);
        Ok(())
    }

    fn check_head(&self, head: Option<Head>, report: &mut Report) -> Result<Option<Finding>> {
        let is_signed = |head: &Head| {
            report.identity.is_some_and(|owner| head.is_signed_by(&owner, &Verifier::default()))
        };
        let (entry, problem) = match head {
            // A log has its first head before it has a second entry.
            None if report.size == 1 => return Ok(None),
            None => (report.size - 1, Problem::NoHead),
            Some(head) if head.size == 0 || !is_signed(&head) => {
                (report.size - 1, Problem::ForgedHead)
            }
            Some(head) if head.size > report.size => (report.size, Problem::Cut(head.size)),
            Some(head) if self.scratch.reader.root(head.size)? != head.root => {
                (head.size - 1, Problem::Rewritten)
            }
            Some(head) => {
                report.signed = head.size;
                return Ok(None);
            }
        };
        Ok(Some(Finding { entry, problem }))
    }

    fn check_against(
        &self,
        ledger: &Ledger,
        entry: &Entry,
        report: &mut Report,
    ) -> Result<Option<Problem>> {
        let own = |identity| (identity != ledger.identity()).then_some(Problem::WrongIdentity);
        Ok(match entry.event() {
            Event::Born { identity, .. } => own(*identity),
            Event::Sent(sent) => own(sent.burst.route.sender),
            Event::RolledBack { head, .. } => own(head.owner),
            Event::Receipted { receipt, settles } => {
                self.check_receipt(ledger, receipt, settles)?
            }
            Event::Ended { endings, settles } => self.check_endings(ledger, endings, settles)?,
            Event::Received(_)
            | Event::Refunded { .. }
            | Event::Revived { .. }
            | Event::Forgotten(_)
            | Event::Recalled(_) => match ledger.recheck(entry, &self.history)? {
                Recheck::Follows => None,
                Recheck::Differs(index) => {
                    Some(Problem::VerdictDiffers(Position::new(ledger.size(), index)))
                }
                Recheck::Erased => {
                    report.unchecked_verdicts +=
                        entry.burst().map_or(0, |burst| burst.count() as u64);
                    None
                }
            },
            _ => None,
        })
    }

    fn check_endings(
        &self,
        ledger: &Ledger,
        endings: &Endings,
        settles: &[(u64, Span)],
    ) -> Result<Option<Problem>> {
        for spans in settles.chunk_by(|a, b| a.0 == b.0) {
            let number = spans[0].0;
            if number >= ledger.size() {
                return Ok(Some(Problem::WrongBurst));
            }
            let root = match self.history.entry(number)?.event() {
                Event::Sent(sent) if sent.burst.route.receiver == endings.receiver => {
                    Some(sent.burst.seal().root)
                }
                Event::Summary(summary) => summary.leaf.burst,
                _ => None,
            };
            if !root.is_some_and(|root| spans.iter().all(|(_, span)| endings.shows(&root, span))) {
                return Ok(Some(Problem::WrongBurst));
            }
        }
        Ok(None)
    }

    fn check_receipt(
        &self,
        ledger: &Ledger,
        receipt: &Receipt,
        settles: &[u64],
    ) -> Result<Option<Problem>> {
        let head = &receipt.head;
        let held = ledger.peer(&head.owner).and_then(|peer| peer.head);
        // Within an archived part, the head before this one may be gone.
        let is_archived = ledger.size() < self.summarized;
        if !is_archived && !held.is_some_and(|held| head.extends(&held, &receipt.consistency)) {
            return Ok(Some(Problem::HeadDoesNotExtend));
        }
        if settles.len() != receipt.bursts.len() || settles.iter().any(|&at| at >= ledger.size()) {
            return Ok(Some(Problem::WrongBurst));
        }
        for (proven, &number) in receipt.bursts.iter().zip(settles) {
            let fits = match self.history.entry(number)?.event() {
                Event::Sent(sent) => {
                    sent.burst.route.receiver == head.owner
                        && proven.leaf.burst == Some(sent.burst.seal().root)
                        && proven.leaf.verdicts.len() == sent.burst.count()
                }
                Event::Summary(summary) => proven.leaf.burst == summary.leaf.burst,
                _ => false,
            };
            if !fits {
                return Ok(Some(Problem::WrongBurst));
            }
        }
        Ok(None)
    }
}
