//! Chooses the payloads that an erasure removes.

mod remnants;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::ledger::{Ledger, Progress};
use sealwire_proto::record::{Entry, Event, Part};
use sealwire_proto::{Identity, Position, TaskId, Time};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::disk::BLOCK_BYTES;
use crate::error::Result;
use crate::headers::EnvelopeKind;
use crate::query::Filter;
use crate::reader::{Cursor, Reader};
use crate::topic::Topic;
pub use remnants::{Remnant, RemnantKind, Remnants};

/// Envelopes chosen at a time, which bounds memory and the size of an `Erased` entry.
pub const BATCH_ENVELOPES: usize = 200_000;

/// How many entries are read to learn whether retention is due, which every command asks.
pub const RETENTION_SCAN_ENTRIES: u64 = 1024;

/// The payloads to erase: those that meet every condition that is set. More may come, so end a
/// literal with `..Erasure::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Erasure {
    /// The task's UUID.
    pub task: Option<Uuid>,
    /// Who asked for the task.
    pub originator: Option<Identity>,
    /// Logged before this time. Later requests that repeat one go with it, as do their replies.
    pub before: Option<Time>,
}

/// One batch of an erasure.
#[derive(Debug, Default)]
pub struct Chosen {
    /// Each envelope, with the request that it belongs to.
    pub envelopes: BTreeMap<Position, Option<Position>>,
    /// Each name of a task, and each reason for a failure.
    pub notes: BTreeSet<Position>,
    /// The entry at which the next batch starts, if there may be one.
    pub next: Option<u64>,
    /// For an erasure by age: the first entry that is not old enough, or was not looked at.
    pub end: u64,
    /// What stays in the headers of the named envelopes.
    pub left: Remnants,
}

impl Reader {
    /// The next payloads that `erasure` names, from entry `from` on. They lie in about one file.
    pub(crate) fn choose(&self, erasure: &Erasure, from: u64) -> Result<Chosen> {
        let Erasure { task, originator, before: until } = *erasure;
        let filter = Filter { task, originator, until, ..Filter::default() };
        let filter = filter.within(Position::new(from, 0)..Position::new(self.size(), 0));
        let mut chosen = Chosen { end: from, ..Chosen::default() };
        let mut file_end = None;
        let parts = self.0.parts();
        let is_named = |of: &TaskId| {
            task.is_none_or(|uuid| uuid == of.uuid)
                && originator.is_none_or(|it| it == of.originator)
        };
        let is_old = |entry: &Entry| until.is_none_or(|until| entry.time() < until);
        let mut candidates = self.candidates(&filter)?;
        let mut journal = Cursor::new(self.clone());
        while let Some(number) = candidates.next()? {
            if chosen.envelopes.len() + chosen.notes.len() >= BATCH_ENVELOPES
                || file_end.is_some_and(|end| number >= end)
            {
                chosen.next = Some(number);
                break;
            }
            let entry = journal.entry(number)?;
            // After the clock has gone back, entries that are too new lie among the old ones.
            if !is_old(&entry) {
                continue;
            }
            chosen.end += u64::from(chosen.end == number);
            chosen.add_notes(number, &entry, is_named);
            let before = chosen.envelopes.len();
            let messages = entry.burst().into_iter().flat_map(|burst| burst.messages());
            for message in messages.filter(|it| is_named(&it.scope.task)) {
                chosen.add(number, &entry, message.index);
                chosen.left.add_header(message);
            }
            if chosen.envelopes.len() > before {
                file_end = parts.iter().map(|part| part.end).find(|&end| end > number);
                self.choose_copies(number, &mut chosen)?;
            }
        }
        if let Some(task) = task.filter(|_| chosen.next.is_none()) {
            for number in self.noted(Topic::Name(task))?.chain(self.noted(Topic::Failure(task))?) {
                let entry = self.entry(number)?;
                if is_old(&entry) {
                    chosen.add_notes(number, &entry, is_named);
                }
            }
            // Whoever looked for this task may have named what is in it.
            let capability = Some("sealwire.payloads.*".parse().expect("it is a pattern"));
            let kind = Some(EnvelopeKind::Request);
            for row in self.query(&Filter { capability, kind, payloads: true, ..Filter::default() })
            {
                let row = row?;
                let args = row.payload.as_ref().and_then(|payload| payload.view().as_value());
                if row.task != Some(task) && args.is_some_and(|args| args.get("where").is_some()) {
                    chosen.left.add_query();
                }
            }
        }
        Ok(chosen)
    }

    /// The payloads of `part` that are sure to span a whole block, and the requests of the replies
    /// among them. A request that kept its payload would promise its replies to a repeat of its key.
    pub(crate) fn choose_large(&self, part: Part) -> Result<Chosen> {
        let mut chosen = Chosen::default();
        for found in self.scan(part.first).take((part.end - part.first) as usize) {
            let (number, entry) = found?;
            for message in entry.burst().into_iter().flat_map(|burst| burst.messages()) {
                if message.payload_ref().is_some_and(|it| it.data.len() >= 2 * BLOCK_BYTES) {
                    chosen.add(number, &entry, message.index);
                }
            }
        }
        let requests = BTreeSet::from_iter(chosen.envelopes.values().flatten().copied());
        for alike in Vec::from_iter(requests).chunk_by(|a, b| a.entry() == b.entry()) {
            let number = alike[0].entry();
            if number >= self.first_kept() {
                let entry = self.entry(number)?;
                alike.iter().for_each(|request| chosen.add(number, &entry, request.index()));
            }
        }
        Ok(chosen)
    }

    /// A request that repeats a chosen one has the same payload, and is sent the same replies.
    fn choose_copies(&self, number: u64, chosen: &mut Chosen) -> Result<()> {
        for later in self.postings(Fact::echoes(number))? {
            let entry = self.entry(later)?;
            let Event::Received(received) = entry.event() else { continue };
            let mut copies = BTreeSet::new();
            for (index, about) in received.judgement.about.iter().enumerate() {
                if about.is_some_and(|first| chosen.envelopes.contains_key(&first)) {
                    chosen.add(later, &entry, index);
                    copies.insert(Position::new(later, index));
                }
            }
            for last in self.postings(Fact::follows(later))? {
                let entry = self.entry(last)?;
                let Event::Sent(sent) = entry.event() else { continue };
                let replies = sent.messages().filter(|(reply, about)| {
                    matches!(reply.envelope.kind, Kind::Reply { .. })
                        && about.is_some_and(|request| copies.contains(&request))
                });
                for (reply, _) in replies {
                    chosen.add(last, &entry, reply.index);
                }
            }
        }
        Ok(())
    }

    /// The first entry that erasure by age has not finished with.
    pub(crate) fn first_retained(&self) -> Result<u64> {
        Ok(self.latest(Fact::retained())?.unwrap_or(0).max(self.first_kept()))
    }

    /// When the oldest payload was logged. After a long run of entries with none it gives the time
    /// that it got to, and the erasure that is due then moves the search past them.
    pub(crate) fn oldest_retained(&self) -> Result<Option<Time>> {
        let from = self.first_retained()?;
        for found in self.scan(from) {
            let (number, entry) = found?;
            if entry.event().section().is_some_and(|section| section.has_any())
                || number - from >= RETENTION_SCAN_ENTRIES
            {
                return Ok(Some(entry.time()));
            }
        }
        Ok(None)
    }

    /// How many entries of the tasks with this UUID lie before entry `end`.
    pub(crate) fn task_entries_before(&self, task: &Uuid, end: u64) -> Result<u64> {
        let entries = self.postings(Fact::task(task))?;
        Ok(entries.partition_point(|&entry| entry < end) as u64)
    }
}

impl Chosen {
    fn add(&mut self, number: u64, entry: &Arc<Entry>, index: usize) {
        let message = entry.burst().and_then(|burst| burst.message(index));
        let Some(message) = message.filter(|message| message.payload_ref().is_some()) else {
            return;
        };
        let about = match entry.event() {
            _ if matches!(message.envelope.kind, Kind::Request { .. }) => None,
            Event::Received(received) => received.judgement.about[index],
            Event::Sent(sent) => sent.about[index],
            _ => None,
        };
        self.envelopes.insert(Position::new(number, index), about);
    }

    fn add_notes(&mut self, number: u64, entry: &Entry, is_named: impl Fn(&TaskId) -> bool) {
        let Event::Noted(notes) = entry.event() else { return };
        for (index, (note, text)) in notes.iter().enumerate() {
            if text.is_some() && is_named(&note.task) {
                self.notes.insert(Position::new(number, index));
            }
        }
    }

    /// Whether this batch has nothing to erase.
    pub fn is_empty(&self) -> bool {
        self.envelopes.is_empty() && self.notes.is_empty()
    }

    /// Splits it into what can be erased now, as an `Erased` entry names it, and what must stay: a
    /// burst that is still wanted at `now`, and an open request with all that belongs to it.
    pub fn decide(self, ledger: &Ledger, now: Time) -> (Vec<(u64, Vec<u16>)>, Vec<Position>) {
        let calls = ledger.calls().filter(|(_, call)| call.deadline > now);
        let mut open = BTreeSet::from_iter(calls.map(|(_, call)| call.position));
        for (position, _, request) in ledger.open_requests(0) {
            open.insert(position);
            if let Progress::Joined(first) = request.progress {
                open.insert(first);
            }
        }
        let bursts = ledger.peers().flat_map(|(_, peer)| peer.unreceipted.iter());
        let unreceipted: BTreeSet<_> =
            bursts.filter(|burst| burst.is_needed(now)).map(|burst| burst.entry).collect();
        let mut erased = BTreeMap::<u64, Vec<u16>>::new();
        let mut kept = Vec::new();
        let notes = self.notes.into_iter().map(|note| (note, None));
        for (position, request) in self.envelopes.into_iter().chain(notes) {
            if unreceipted.contains(&position.entry())
                || open.contains(&request.unwrap_or(position))
            {
                kept.push(position);
            } else {
                erased.entry(position.entry()).or_default().push(position.index() as u16);
            }
        }
        (erased.into_iter().collect(), kept)
    }
}
