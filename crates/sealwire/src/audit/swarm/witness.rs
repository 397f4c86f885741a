//! Matches what each log holds of the others to those logs, and says what the differences mean.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_log::internal::ReaderExt;
use sealwire_log::{LogError, Reader};
use sealwire_proto::internal::HeadExt;
use sealwire_proto::limits::CLOCK_TOLERANCE;
use sealwire_proto::receipt::Inclusion;
use sealwire_proto::record::Event;
use sealwire_proto::{Head, Identity, LogId, Position, Time, Verifier};

use super::{Audited, Finding, Kind, LogReport};

type Result<T = ()> = std::result::Result<T, LogError>;

pub(super) struct Testimony<'a> {
    logs: &'a [&'a Audited],
    verifier: Verifier,
    weighed: &'a mut Weighed,
}

/// What the heads that have been read show. It holds for the same logs as they grow.
#[derive(Default)]
pub(super) struct Weighed {
    /// For each log.
    cases: Vec<Case>,
    /// Log ids that no source has, each with the largest head and its holder.
    absent: BTreeMap<(Identity, [u8; 16]), (u64, Identity)>,
    /// The first `Forked` entry about each log that is not here, with its witness.
    forks: BTreeMap<Identity, (Identity, u64)>,
}

/// All that is held against one log.
#[derive(Default)]
struct Case {
    /// The heads that it has, by size, each with its holder.
    agreed: BTreeMap<u64, Identity>,
    receipts_matched: u64,
    /// By the index of the birth of their log id.
    disputes: BTreeMap<usize, Dispute>,
    /// The entries of those heads, each after its witness's index. A copy may come to have them.
    disputed: Vec<(usize, u64)>,
    /// Its size, and when it was copied, as those were weighed.
    extent: (u64, Option<Time>),
    /// How many of the heads that it holds of others have been weighed.
    heads_read: usize,
}

/// The smallest head that a log lacks.
struct Dispute {
    size: u64,
    witness: Identity,
    /// Whether it existed when the log was copied.
    is_overdue: bool,
    /// The first entry that differs from a receipt, and the envelope whose verdict does.
    changed: Option<(u64, Option<usize>)>,
    /// Whether the log has something there that cannot have come after a restore.
    is_backdated: bool,
}

/// A head in a witness's log.
struct Claim<'a> {
    witness: Identity,
    head: &'a Head,
    bursts: &'a [Inclusion],
    /// When the witness logged it.
    time: Time,
    /// The index of that log, and the entry. Its own kept head is in none.
    at: (usize, Option<u64>),
}

impl<'a> Testimony<'a> {
    pub fn new(logs: &'a [&'a Audited], weighed: &'a mut Weighed) -> Self {
        weighed.cases.resize_with(logs.len(), Case::default);
        Self { logs, verifier: Verifier::default(), weighed }
    }

    /// A log that has grown may have come to agree with the heads that it lacked.
    pub fn reconsider(&mut self, index: usize) -> Result {
        let log = self.logs[index];
        let case = &mut self.weighed.cases[index];
        let extent = (log.report().size, log.taken);
        if std::mem::replace(&mut case.extent, extent) != extent {
            case.disputes.clear();
            for (witness, number) in std::mem::take(&mut case.disputed) {
                self.read_head(witness, number, Some(index))?;
            }
        }
        Ok(())
    }

    /// Weighs the heads that the log at `index` has gained.
    pub fn read_log(&mut self, index: usize) -> Result {
        let log = self.logs[index];
        let Some(reader) = log.reader() else { return Ok(()) };
        let end = log.testifying.min(reader.size());
        let unread = &log.notes.heads[self.weighed.cases[index].heads_read..];
        for &number in unread.iter().take_while(|&&number| number < end) {
            self.read_head(index, number, None)?;
            self.weighed.cases[index].heads_read += 1;
        }
        self.read_own_head(index)
    }

    /// Two copies of one log witness each other.
    fn read_own_head(&mut self, index: usize) -> Result {
        let log = self.logs[index];
        let head = log.reader().and_then(Reader::head).filter(|_| log.report().signed > 0);
        let (Some(head), Some(witness)) = (head, log.identity()) else { return Ok(()) };
        let time = log.taken.unwrap_or(Time::NEVER);
        self.weigh(&Claim { witness, head: &head, bursts: &[], time, at: (index, None) }, None)
            .map(drop)
    }

    /// Weighs the head in entry `number` of the log at `index`, against `only` one log or all.
    fn read_head(&mut self, index: usize, number: u64, only: Option<usize>) -> Result {
        let log = self.logs[index];
        let (Some(reader), Some(witness)) = (log.reader(), log.identity()) else { return Ok(()) };
        let entry = reader.entry(number)?;
        let (head, bursts, witness) = match entry.event() {
            Event::Receipted { receipt, .. } => (&receipt.head, &receipt.bursts[..], witness),
            Event::Linked { head } | Event::Forked { head } => (&**head, &[][..], witness),
            Event::RolledBack { head, witness } => (&**head, &[][..], *witness),
            _ => return Ok(()),
        };
        let claim = Claim { witness, head, bursts, time: entry.time(), at: (index, Some(number)) };
        if !self.weigh(&claim, only)? && matches!(entry.event(), Event::Forked { .. }) {
            self.weighed.forks.entry(head.owner).or_insert((witness, number));
        }
        Ok(())
    }

    /// Holds a head against each log that has its id, and says whether there is any.
    fn weigh(&mut self, claim: &Claim<'_>, only: Option<usize>) -> Result<bool> {
        let head = claim.head;
        let (holder, entry) = claim.at;
        let mut is_known = entry.is_none();
        for (index, (log, case)) in self.logs.iter().zip(&mut self.weighed.cases).enumerate() {
            let birth = log.notes.births.iter().position(|birth| birth.log == head.log);
            let is_meant = log.identity() == Some(head.owner)
                && only.is_none_or(|only| only == index)
                && (entry.is_some() || index != holder);
            let (true, Some(birth), Some(reader)) = (is_meant, birth, log.reader()) else {
                continue;
            };
            is_known = true;
            let is_within = head.size <= reader.size();
            if is_within && reader.root(head.size)? == head.root {
                case.receipts_matched += claim.bursts.len() as u64;
                case.agreed
                    .extend((claim.witness != head.owner).then_some((head.size, claim.witness)));
            } else if (is_within || (log.is_read_whole() && entry.is_some()))
                // Only the owner's own signature counts against it.
                && head.is_signed_by(&head.owner, &self.verifier)
            {
                let dispute = Dispute::new(claim, log, reader)?;
                let earlier = case.disputes.remove(&birth);
                case.disputes.insert(birth, earlier.into_iter().fold(dispute, Dispute::join));
                case.disputed.extend(entry.map(|entry| (holder, entry)));
            }
        }
        if !is_known {
            let largest =
                self.weighed.absent.entry((head.owner, head.log.0)).or_insert((0, claim.witness));
            *largest = (head.size, claim.witness).max(*largest);
        }
        Ok(is_known)
    }

    pub fn conclude(self, findings: &mut Vec<Finding>) -> Vec<LogReport> {
        let mut reports = Vec::new();
        for (log, case) in self.logs.iter().zip(&self.weighed.cases) {
            findings.extend(case.findings(log));
            let (witnessed, witness) = case.agreed.last_key_value().map(|(a, b)| (*a, *b)).unzip();
            let witnessed = witnessed.unwrap_or(0);
            let receipts_matched = case.receipts_matched;
            let (source, report) = (log.source.clone(), log.report().clone());
            reports.push(LogReport { source, report, witnessed, witness, receipts_matched });
        }
        let present: BTreeSet<_> = self.logs.iter().filter_map(|log| log.identity()).collect();
        for &node in &present {
            findings.extend(self.absent_logs(node).chain(self.unlogged(node)));
        }
        let mut missing = BTreeMap::new();
        for log in self.logs {
            // An address that never answered is no node.
            let has_answered = |party: &&Identity| {
                log.notes.received.contains_key(party) || self.absent_of(**party).next().is_some()
            };
            let parties = log.notes.parties.difference(&present).filter(has_answered);
            missing.extend(parties.map(|party| (*party, log.identity())));
        }
        findings.extend(missing.into_iter().map(|(node, witness)| {
            let text = "it did business with the witness, and its log is not among the sources";
            Finding { witness, ..Finding::about(Kind::Missing, Some(node), text.into()) }
        }));
        // A bad proof is enough for such an entry, so only the log itself can show a fork.
        let unexplained = self.weighed.forks.iter().filter(|(node, _)| !present.contains(node));
        findings.extend(unexplained.map(|(&node, &(witness, entry))| {
            let text = format!(
                "it showed a head that did not extend its last, which the witness logged at its own \
                 entry {entry}; add its log to see whether it forked"
            );
            Finding { witness: Some(witness), ..Finding::about(Kind::Missing, Some(node), text) }
        }));
        reports
    }

    fn logs_of(&self, node: Identity) -> impl Iterator<Item = &Audited> + Clone {
        self.logs.iter().copied().filter(move |log| log.identity() == Some(node))
    }

    fn absent_of(&self, node: Identity) -> impl Iterator<Item = (LogId, u64, Identity)> {
        let ids = self.weighed.absent.range((node, [0; 16])..=(node, [u8::MAX; 16]));
        ids.map(|((_, id), &(size, witness))| (LogId(*id), size, witness))
    }

    /// The other logs of a node that is here.
    fn absent_logs(&self, node: Identity) -> impl Iterator<Item = Finding> {
        let births = self.logs_of(node).flat_map(|log| &log.notes.births);
        let is_declared = births.clone().any(|birth| !birth.with_key);
        let is_read = self.logs_of(node).all(Audited::is_read_whole);
        self.absent_of(node).filter(move |_| is_read).map(move |(id, size, witness)| {
            let (kind, what) = match is_declared {
                true => (Kind::Recovered, "it has begun a log anew"),
                false => (Kind::Missing, "this log says that it is the identity's first"),
            };
            let text = format!(
                "the witness holds a head of {size} entries of another of its logs, {id}, which is \
                 not among the sources; {what}"
            );
            Finding { witness: Some(witness), ..Finding::about(kind, Some(node), text) }
        })
    }

    /// The first burst of each kind that `node` sealed and its log lacks.
    fn unlogged(&self, node: Identity) -> impl Iterator<Item = Finding> {
        let own = self.logs_of(node);
        let births = own.clone().flat_map(|log| &log.notes.births);
        let reborn = births.filter(|birth| !birth.with_key).map(|birth| birth.time).max();
        let taken = own.clone().map(|log| log.taken.unwrap_or(Time::NEVER)).max();
        let has_other_log = self.absent_of(node).next().is_some();
        let mut found = BTreeMap::new();
        for witness in self.logs.iter().filter(|_| own.clone().all(Audited::is_read_whole)) {
            let report = witness.report();
            let is_sound = |entry| {
                entry < report.size.min(witness.testifying)
                    && report.findings.iter().all(|it| it.entry != entry)
            };
            for &(entry, time, root) in witness.notes.received.get(&node).into_iter().flatten() {
                if own.clone().any(|log| log.notes.sent.contains(&root)) || !is_sound(entry) {
                    continue;
                }
                let (kind, why) = match time {
                    time if Some(time) <= reborn => {
                        (Kind::Recovered, ", from before its new log id")
                    }
                    time if Some(time) >= taken => (Kind::Behind, "; export it again"),
                    _ if has_other_log => (Kind::Missing, "; it may be in its other log"),
                    _ => (Kind::Unlogged, ""),
                };
                found.entry(kind).or_insert_with(|| {
                    let text = format!(
                        "its log lacks a burst that it sealed at {time}, which the witness has at \
                         its own position {}{why}",
                        Position::new(entry, 0)
                    );
                    let log = own.clone().next().expect("the node is here");
                    Finding { witness: witness.identity(), ..log.finding(kind, None, text) }
                });
            }
        }
        found.into_values()
    }
}

impl Dispute {
    fn new(claim: &Claim<'_>, log: &Audited, reader: &Reader) -> Result<Self> {
        let Claim { witness, head, bursts, time, .. } = *claim;
        // The witness's clock may be behind the owner's, so only a leaf's time is exact.
        let mut existed = time + CLOCK_TOLERANCE;
        let mut changed = None;
        let mut is_backdated = false;
        for Inclusion { entry, leaf, path } in bursts {
            if !head.includes(*entry, leaf.hash(), path) {
                continue;
            }
            if *entry >= reader.size() {
                existed = existed.min(leaf.time);
                continue;
            }
            let own = reader.entry(*entry)?.leaf();
            if own != *leaf {
                let is_same_burst = (own.burst, own.time) == (leaf.burst, leaf.time);
                let verdict = own.verdicts.iter().zip(&leaf.verdicts).position(|(a, b)| a != b);
                let verdict = verdict.filter(|_| is_same_burst);
                is_backdated |= own.time < leaf.time || verdict.is_some();
                changed.get_or_insert((*entry, verdict));
            }
        }
        let is_overdue = log.taken.is_none_or(|taken| existed < taken);
        Ok(Self { size: head.size, witness, is_overdue, changed, is_backdated })
    }

    fn join(self, other: Self) -> Self {
        Self {
            is_overdue: self.is_overdue || other.is_overdue,
            is_backdated: self.is_backdated || other.is_backdated,
            changed: self.changed.into_iter().chain(other.changed).min(),
            ..if self.size < other.size { self } else { other }
        }
    }
}

impl Case {
    fn findings(&self, log: &Audited) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (index, birth) in log.notes.births.iter().enumerate() {
            let next = log.notes.births.get(index + 1);
            match (self.disputes.get(&index), next) {
                (Some(dispute), _) => {
                    let (kind, entry, text) = self.judge(dispute, log, next.map(|it| it.entry));
                    let finding = log.finding(kind, Some(entry), text);
                    findings.push(Finding { witness: Some(dispute.witness), ..finding });
                }
                (None, Some(next)) => {
                    let text = format!(
                        "log {} went on as {}; no witness shows a loss",
                        birth.log, next.log
                    );
                    findings.push(log.finding(Kind::Recovered, Some(next.entry), text));
                }
                (None, None) => {}
            }
        }
        findings
    }

    /// `reborn` is the entry at which the disputed log id was given up.
    fn judge(&self, dispute: &Dispute, log: &Audited, reborn: Option<u64>) -> (Kind, u64, String) {
        let held = dispute.size;
        let size = log.report().size;
        let agreed = self.agreed.range(..held).next_back().map_or(0, |(size, _)| *size);
        if let (Some(reborn), false) = (reborn, dispute.is_backdated) {
            let text = format!(
                "it began a new log id at entry {reborn}, and has lost entries: the witness holds a \
                 head of {held} that it lacks. The first {} are as they were",
                agreed.min(reborn)
            );
            return (Kind::Recovered, agreed.min(reborn), text);
        }
        if held > size && dispute.changed.is_none() {
            let text =
                format!("it has {size} entries, and the witness holds a signed head of {held}");
            return match dispute.is_overdue {
                true => (Kind::Cut, size, format!("{text}: its tail was cut")),
                false => (
                    Kind::Behind,
                    size,
                    format!("{text}: export it again, to tell growth from a cut"),
                ),
            };
        }
        let (entry, what) = match dispute.changed {
            Some((entry, Some(index))) => {
                let position = Position::new(entry, index);
                (entry, format!("the verdict at position {position} is not that of its receipt"))
            }
            Some((entry, None)) if entry < held => {
                (agreed.min(entry), format!("entry {entry} is not what its receipt proves"))
            }
            _ => {
                (agreed, format!("its first {held} entries are not those of a head that it signed"))
            }
        };
        let text = format!(
            "{what}, which the witness holds; the first change is among entries {agreed} to {}",
            held.min(size) - 1
        );
        let is_forked = self.agreed.range(held..).next().is_some() && reborn.is_none();
        match is_forked || dispute.witness == log.identity().unwrap_or(dispute.witness) {
            true => (Kind::Forked, entry, format!("{text}. It has signed both histories")),
            false => (Kind::Rewritten, entry, text),
        }
    }
}
