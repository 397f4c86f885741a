//! Finds envelopes, with what became of them.

mod filter;
mod follow;
mod row;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use sealwire_proto::history::{Fact, History, Stories};
use sealwire_proto::record::{Entry, Event, Logged};
use sealwire_proto::{Code, Outcome, Position, Time};

use crate::error::{LogError, Result};
use crate::reader::{CachingReader, Reader};
use crate::tail::OUT_OF_ORDER;
use crate::topic::Topic;
pub use filter::Filter;
pub use follow::Follower;
pub use row::{Direction, EnvelopeKind, Row};

/// Postings fetched at a time.
const POSTINGS_BATCH: usize = 1024;

/// With more postings a topic is not rare, and each page of a query would read them all.
const RARE_POSTINGS_MAX: usize = 4096;

type Entries = Box<dyn Iterator<Item = Result<(u64, Arc<Entry>)>> + Send>;

/// The rows that meet a [`Filter`], oldest first. It ends after its first error.
pub struct Query {
    filter: Filter,
    history: CachingReader,
    /// The entries that may hold an answer.
    candidates: Entries,
    /// The answers in the current entry.
    rows: VecDeque<Row>,
    remaining: u64,
}

impl Reader {
    /// Looks among the envelopes that are durable now. Memory does not grow with their number.
    pub fn query(&self, filter: &Filter) -> Query {
        Query {
            filter: filter.clone(),
            history: CachingReader::new(self.clone()),
            candidates: self
                .candidates(filter)
                .unwrap_or_else(|error| Box::new([Err(error)].into_iter())),
            rows: VecDeque::new(),
            remaining: filter.limit.unwrap_or(u64::MAX),
        }
    }

    pub(crate) fn candidates(&self, filter: &Filter) -> Result<Entries> {
        let first = filter.after.map_or(0, |after| Position(after.0.saturating_add(1)).entry());
        let mut entries = first.max(self.first_kept())..self.size();
        if let Some(before) = filter.before {
            entries.end = entries.end.min(before.entry() + u64::from(before.index() > 0));
        }
        if let Some(since) = filter.since {
            entries.start = entries.start.max(self.first_to_reach(since, entries.end)?);
        }
        if let Some(until) = filter.until {
            let in_order_from = self.latest(OUT_OF_ORDER)?.map_or(0, |last| last + 1);
            entries.end =
                entries.end.min(self.first_to_reach(until, entries.end)?.max(in_order_from));
        }

        let reader = self.clone();
        let read = move |number: Result<u64>| number.and_then(|at| Ok((at, reader.entry(at)?)));
        let grant = filter.grant.as_ref().map(Fact::grant);
        Ok(if let Some(fact) = filter.task.as_ref().map(Fact::task).or(grant) {
            let posted = self.posted(fact, entries.start);
            Box::new(
                posted.take_while(move |at| !matches!(at, Ok(at) if *at >= entries.end)).map(read),
            )
        } else if let Some(numbers) = self.about_rare_topic(filter, &entries)? {
            Box::new(numbers.into_iter().filter(move |at| entries.contains(at)).map(Ok).map(read))
        } else {
            Box::new(
                self.scan(entries.start).take(entries.end.saturating_sub(entries.start) as usize),
            )
        })
    }

    /// The entries whose envelopes have to do with the first of `filter`'s topics that is rare.
    fn about_rare_topic(
        &self,
        filter: &Filter,
        entries: &Range<u64>,
    ) -> Result<Option<BTreeSet<u64>>> {
        // Postings run to the log's end, so a short stretch is cheaper to read whole.
        let most = RARE_POSTINGS_MAX.min(entries.end.saturating_sub(entries.start) as usize);
        let verdict = filter.verdict.filter(|code| *code != Code::Admitted).map(Topic::Verdict);
        let outcome = filter.outcome.filter(|it| *it != Outcome::Done).map(Topic::Outcome);
        let parties = [filter.sender, filter.receiver].map(|party| party.map(Topic::Party));
        for topic in [verdict, outcome].into_iter().chain(parties).flatten() {
            let posted = self.postings_from(topic.fact(), entries.start, most)?;
            if posted.len() == most {
                continue;
            } else if let Topic::Party(_) = topic {
                return Ok(Some(posted.into_iter().collect()));
            }
            let mut numbers = BTreeSet::new();
            for number in posted {
                Topic::each_in(number, &*self.entry(number)?, |found, about| {
                    if found == topic {
                        numbers.insert(about);
                    }
                });
            }
            return Ok(Some(numbers));
        }
        Ok(None)
    }

    /// The first entry below `end` that was logged at or after `time`, or else `end`.
    fn first_to_reach(&self, time: Time, end: u64) -> Result<u64> {
        let (mut low, mut high) = (0, end);
        while low < high {
            let middle = low.midpoint(high);
            if self.0.latest_time(middle)? < time.0 {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    fn posted(&self, fact: Fact, from: u64) -> impl Iterator<Item = Result<u64>> + Send + use<> {
        let reader = self.clone();
        let mut from = Some(from);
        let batches = std::iter::from_fn(move || {
            Some(match reader.postings_from(fact, from.take()?, POSTINGS_BATCH) {
                Ok(batch) => {
                    from = batch.get(POSTINGS_BATCH - 1).map(|last| last + 1);
                    batch.into_iter().map(Ok).collect()
                }
                Err(error) => vec![Err(error)],
            })
        });
        batches.flatten()
    }
}

impl Query {
    fn gather(&mut self, number: u64, entry: &Arc<Entry>) -> Result<()> {
        let filter = &self.filter;
        if !filter.allows_entry(entry) {
            return Ok(());
        }
        if let Some(row) = Row::of_garbled(number, entry)
            && filter.allows_no_header()
            && filter.allows_position(row.position)
            && filter.allows_verdict(row.verdict)
        {
            self.rows.push_back(row);
        }
        let mut stories = Stories::default();
        for message in entry.burst().into_iter().flat_map(|burst| burst.messages()) {
            let position = Position::new(number, message.index);
            // A story costs reading other entries, so all that can be asked without it comes first.
            let is_candidate = filter.allows_position(position)
                && filter.allows_header(message)
                && !matches!(entry.event(), Event::Received(received)
                    if !filter.allows_verdict(Some(received.judgement.verdicts[message.index].code)));
            if !is_candidate {
                continue;
            }
            let Some(logged) = Logged::new(position, entry.clone()) else { continue };
            let story = stories.get(&self.history, &logged)?;
            if filter.allows_verdict(story.verdict.as_ref().map(|verdict| verdict.code))
                && filter.allows_outcome(story.ending.map(|ending| ending.outcome))
            {
                self.rows.push_back(Row::new(&logged, story));
            }
        }
        Ok(())
    }
}

impl Iterator for Query {
    type Item = Result<Row, LogError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        while self.rows.is_empty() {
            let candidate = self.candidates.next()?;
            if let Err(error) = candidate.and_then(|(number, entry)| self.gather(number, &entry)) {
                self.remaining = 0;
                return Some(Err(error));
            }
        }
        self.rows.pop_front().map(Ok)
    }
}
