//! Finds envelopes, with what became of them. It reads the index, and the journal only for payloads
//! and notes.

mod candidates;
mod filter;
mod follow;
mod omissions;
mod row;

use std::collections::VecDeque;
use std::sync::Arc;

use sealwire_proto::cache::Cache;
use sealwire_proto::history::{Fact, History, Story};
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::record::{Entry, abridged};
use sealwire_proto::{Code, Outcome, Payload, Position};

use crate::error::{LogError, Result};
use crate::headers::{Content, EnvelopeKind, Envelopes, Headers};
use crate::notes::TaskNames;
use crate::reader::{Cursor, Reader};
use crate::topic::Topic;
use candidates::Candidates;
pub use filter::Filter;
pub use follow::Follower;
pub use omissions::{Omissions, Omitted};
pub use row::{Direction, Row};

/// The rows that meet a [`Filter`], oldest first. It ends after its first error.
pub struct Query {
    filter: Filter,
    reader: Reader,
    candidates: Result<Candidates>,
    /// Those of entries that follow others, since one may follow many.
    followers: Cache<u64, Arc<Headers>>,
    has_erasures: bool,
    journal: Cursor,
    names: TaskNames,
    /// The answers in the current entry.
    rows: VecDeque<Row>,
    /// Those in it that could not be judged. Each counts once it is passed, so pages count it once.
    unjudged: VecDeque<Position>,
    remaining: u64,
    pub(crate) omitted: Omitted,
    /// The entries before this one were archived when it began.
    first_kept: u64,
}

impl Reader {
    /// Looks among the envelopes that are durable now. Memory does not grow with their number.
    pub fn query(&self, filter: &Filter) -> Query {
        self.query_into(filter, Omitted::default())
    }

    pub(crate) fn query_into(&self, filter: &Filter, omitted: Omitted) -> Query {
        let first_kept = self.first_kept();
        let mut has_erasures = false;
        let mut begin = || {
            let candidates = self.candidates(filter)?;
            omitted.add(Omissions {
                archived: self.archived_matches(filter)?,
                ..Omissions::default()
            });
            has_erasures = self.first_posting(Topic::Erasure.fact())?.is_some();
            Ok(candidates)
        };
        Query {
            candidates: begin(),
            filter: filter.clone(),
            reader: self.clone(),
            followers: Cache::new(self.0.tuning().cached_entry_bytes),
            has_erasures,
            journal: Cursor::new(self.clone()),
            names: TaskNames::new(self.clone()),
            rows: VecDeque::new(),
            unjudged: VecDeque::new(),
            remaining: filter.limit.unwrap_or(u64::MAX),
            omitted,
            first_kept,
        }
    }
}

impl Query {
    /// Why the rows so far may not be all that meet the filter. Ask once they have all been taken.
    pub fn omissions(&self) -> Omissions {
        self.omitted.get()
    }

    /// Says whether there was another entry to look at.
    fn advance(&mut self) -> Result<bool> {
        let candidates = self.candidates.as_mut().map_err(|error| error.clone())?;
        let Some(number) = candidates.next()? else {
            // The node may have archived some of the entries before they were reached.
            if self.reader.first_kept() > self.first_kept {
                let archived = self.reader.archived_matches(&self.filter)?;
                self.omitted.add(Omissions { archived, ..Omissions::default() });
            }
            return Ok(false);
        };
        let headers = Headers::read(&self.reader.0.headers(number)?)?;
        if let Content::Burst(burst) = &headers.content {
            self.gather(number, &headers, burst)?;
        } else if let Some(row) = Row::of_garbled(number, &headers) {
            let is_met = self.filter.allows_row(&row) && self.filter.conditions.is_empty();
            self.rows.extend(is_met.then_some(row));
        }
        Ok(true)
    }

    fn gather(&mut self, number: u64, headers: &Headers, burst: &Envelopes) -> Result<()> {
        let mut chosen = self.filter.choose(number, burst);
        if chosen.is_empty() {
            return Ok(());
        }
        let mut stories = vec![Story::default(); burst.headers.len()];
        headers.updates.iter().for_each(|update| update.apply(number, number, &mut stories));
        let verdict = |story: &Story| story.verdict.as_ref().map(|verdict| verdict.code);
        // What follows costs reading other entries, so all that can be asked without it comes first.
        if burst.carrier.is_some() {
            chosen.retain(|&index| self.filter.allows_verdict(verdict(&stories[index])));
        }
        let mut entry = None;
        let mut unjudged = Vec::new();
        if !self.filter.conditions.is_empty() && !chosen.is_empty() {
            let read = entry.insert(self.journal.entry(number)?);
            let mut has_arguments = None;
            chosen.retain(|&index| {
                let payload = payload(read, index);
                let is_met = self.filter.allows_payload(payload.as_ref());
                if has_arguments != Some(true) {
                    has_arguments =
                        has_arguments.max(self.filter.finds_arguments(payload.as_ref()));
                }
                // No log stores its answers to auditors, and a retry's original is judged for it.
                let scope = &burst.scopes[burst.headers[index].scope as usize];
                let is_missed = is_met.is_none()
                    && !scope.capability.reads_log()
                    && verdict(&stories[index]) != Some(Code::Retry);
                unjudged.extend(is_missed.then_some(index));
                is_met == Some(true)
            });
            self.omitted.add_arguments(has_arguments);
        }
        if chosen.is_empty() && unjudged.is_empty() {
            return Ok(());
        }
        for later in self.reader.postings(Fact::follows(number))? {
            self.follower(later)?
                .updates
                .iter()
                .for_each(|it| it.apply(later, number, &mut stories));
        }
        let is_met = |&index: &usize| {
            let story = &stories[index];
            self.filter.allows_verdict(verdict(story))
                && self.filter.allows_outcome(story.ending.map(|ending| ending.outcome))
        };
        chosen.retain(is_met);
        let unjudged = unjudged.into_iter().filter(is_met);
        self.unjudged = unjudged.map(|index| Position::new(number, index)).collect();
        if chosen.is_empty() {
            return Ok(());
        }
        if self.filter.payloads && entry.is_none() {
            entry = Some(self.journal.entry(number)?);
        }
        let is_erased = self.erased(number, burst.headers.len())?;
        for index in chosen {
            let mut row = Row::new(Position::new(number, index), burst, &stories[index]);
            row.payload_bytes = row.payload_bytes.filter(|_| !is_erased[index]);
            if let Some(task) = row.task.filter(|_| !self.filter.without_names) {
                row.task_name = self.names.get(task)?;
            }
            if let Some(entry) = entry.as_ref().filter(|_| self.filter.payloads) {
                // A copy, so that a row does not keep its neighbours in memory.
                row.set_payload(payload(entry, index).map(|payload| payload.view().to_payload()));
                self.add_failure(&mut row, &stories[index])?;
            }
            self.rows.push_back(row);
        }
        Ok(())
    }

    fn follower(&mut self, number: u64) -> Result<Arc<Headers>> {
        if let Some(headers) = self.followers.get(&number) {
            return Ok(headers);
        }
        let bytes = self.reader.0.headers(number)?;
        let headers = Arc::new(Headers::read(&bytes)?);
        self.followers.insert(number, headers.clone(), 128 + 4 * bytes.len());
        Ok(headers)
    }

    /// For each of the `count` envelopes of entry `number`, whether its payload has been erased.
    fn erased(&mut self, number: u64, count: usize) -> Result<Vec<bool>> {
        let mut is_erased = vec![false; count];
        if !self.has_erasures {
            return Ok(is_erased);
        }
        for later in self.reader.postings(Topic::Erased(number).fact())? {
            let erasure = self.follower(later)?;
            let Content::Erased(runs) = &erasure.content else { continue };
            let runs = &runs[runs.partition_point(|(first, _)| first.entry() < number)..];
            for &(first, count) in runs.iter().take_while(|(first, _)| first.entry() == number) {
                is_erased
                    .iter_mut()
                    .skip(first.index())
                    .take(count.into())
                    .for_each(|it| *it = true);
            }
        }
        Ok(is_erased)
    }

    fn add_failure(&mut self, row: &mut Row, story: &Story) -> Result<()> {
        if (row.kind, row.outcome) != (Some(EnvelopeKind::Request), Some(Outcome::Failed)) {
            return Ok(());
        }
        if let Some(reply) = story.last_reply {
            let entry = self.journal.entry(reply.entry())?;
            let message = entry.burst().and_then(|burst| burst.message(reply.index()));
            row.error =
                message.and_then(|it| it.payload_ref()).map(|told| abridged(told.to_message()));
        }
        row.traceback = self.reader.traceback(row.position)?;
        Ok(())
    }
}

fn payload(entry: &Entry, index: usize) -> Option<Payload> {
    entry.burst()?.message(index)?.payload()
}

impl Iterator for Query {
    type Item = Result<Row, LogError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        loop {
            let next = self.rows.front().map(|row| row.position);
            let passed = self.unjudged.partition_point(|it| next.is_none_or(|next| *it < next));
            if passed > 0 {
                self.omitted.add_unjudged(self.unjudged.drain(..passed).len() as u64);
            }
            if let Some(row) = self.rows.pop_front() {
                return Some(Ok(row));
            }
            match self.advance() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => {
                    self.remaining = 0;
                    return Some(Err(error));
                }
            }
        }
    }
}
