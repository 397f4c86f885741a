//! Which entries may hold an answer, by the index alone.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use sealwire_proto::history::{Fact, History};
use sealwire_proto::{Code, Outcome, Position, Time};

use super::Filter;
use crate::error::Result;
use crate::headers::Headers;
use crate::reader::Reader;
use crate::tail::{LAST_SUMMARY, OUT_OF_ORDER};
use crate::topic::Topic;

/// Postings fetched at a time.
const POSTINGS_BATCH: usize = 256;

/// With more postings a topic is not rare, and each page of a query would read them all.
const RARE_POSTINGS_MAX: usize = 4096;

/// The numbers, in rising order, of the entries in a range that are in every one of some lists.
pub(crate) struct Candidates {
    reader: Reader,
    range: Range<u64>,
    lists: Vec<List>,
}

struct List {
    batch: VecDeque<u64>,
    /// Where more are posted, unless `batch` has the last.
    fact: Option<Fact>,
}

impl List {
    fn of(fact: Fact) -> Self {
        Self { batch: VecDeque::new(), fact: Some(fact) }
    }

    fn first_from(&mut self, reader: &Reader, from: u64) -> Result<Option<u64>> {
        self.batch.drain(..self.batch.partition_point(|&number| number < from));
        if let Some(fact) = self.fact.filter(|_| self.batch.is_empty()) {
            self.batch = reader.postings_from(fact, from, POSTINGS_BATCH)?.into();
            self.fact = (self.batch.len() == POSTINGS_BATCH).then_some(fact);
        }
        Ok(self.batch.front().copied())
    }
}

impl Candidates {
    pub fn next(&mut self) -> Result<Option<u64>> {
        'search: while !self.range.is_empty() {
            for list in &mut self.lists {
                let next = list.first_from(&self.reader, self.range.start)?;
                let next = next.unwrap_or(self.range.end);
                if std::mem::replace(&mut self.range.start, next) != next {
                    continue 'search;
                }
            }
            return Ok(self.range.next());
        }
        Ok(None)
    }
}

/// The facts that every matching entry has, and keeps once it is archived.
fn lasting_facts(filter: &Filter) -> impl Iterator<Item = Fact> {
    let facts = [
        filter.task.as_ref().map(Fact::task),
        filter.grant.as_ref().map(Fact::grant),
        filter.answers.map(|request| Fact::follows(request.entry())),
    ];
    facts.into_iter().flatten()
}

impl Reader {
    pub(crate) fn candidates(&self, filter: &Filter) -> Result<Candidates> {
        let range = self.range_of(filter)?;
        let range = range.start.max(self.first_kept())..range.end;
        let topics = [
            filter.principal.as_deref().map(Topic::Principal),
            filter.capability.as_ref().and_then(Topic::of_pattern),
            filter.sender.map(Topic::Party),
            filter.receiver.map(Topic::Party),
        ];
        let facts = lasting_facts(filter).chain(topics.into_iter().flatten().map(Topic::fact));
        let mut lists = Vec::from_iter(facts.map(List::of));
        if filter.task.is_none() && filter.grant.is_none() {
            let changed = self.with_rare_change(filter, &range)?;
            lists.extend(changed.map(|all| List { batch: all.into_iter().collect(), fact: None }));
        }
        Ok(Candidates { reader: self.clone(), range, lists })
    }

    /// The entries that lie within the filter's positions and times.
    fn range_of(&self, filter: &Filter) -> Result<Range<u64>> {
        let after = filter.after.max(filter.answers);
        let first = after.map_or(0, |after| Position(after.0.saturating_add(1)).entry());
        let mut entries = first..self.size();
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
        Ok(entries)
    }

    /// If archived entries may meet the filter, a time that none of them is later than.
    pub(super) fn archived_matches(&self, filter: &Filter) -> Result<Option<Time>> {
        let summaries = self.latest(LAST_SUMMARY)?.map_or(0, |last| last + 1);
        let kept = self.first_kept();
        let end = kept.max(summaries);
        if end == 0 {
            return Ok(None);
        }
        let range = self.range_of(filter)?;
        let range = range.start..range.end.min(end);
        let mut lists = Vec::from_iter(lasting_facts(filter).map(List::of));
        lists.extend((summaries > kept).then(|| List::of(Topic::Summary.fact())));
        let mut archived = Candidates { reader: self.clone(), range: range.clone(), lists };
        archived.next()?.map(|_| self.0.latest_time(range.end - 1).map(Time)).transpose()
    }

    /// The entries whose envelopes got the first of `filter`'s verdicts and outcomes that is rare.
    fn with_rare_change(
        &self,
        filter: &Filter,
        entries: &Range<u64>,
    ) -> Result<Option<BTreeSet<u64>>> {
        // Postings run to the log's end, so a short stretch is cheaper to read whole.
        let most = RARE_POSTINGS_MAX.min(entries.end.saturating_sub(entries.start) as usize);
        let verdict = filter.verdict.filter(|code| *code != Code::Admitted).map(Topic::Verdict);
        let outcome = filter.outcome.filter(|it| *it != Outcome::Done).map(Topic::Outcome);
        for topic in
            [verdict, outcome, filter.refused.then_some(Topic::Refused)].into_iter().flatten()
        {
            let posted = self.postings_from(topic.fact(), entries.start, most)?;
            if posted.len() == most {
                continue;
            }
            let mut numbers = BTreeSet::new();
            for number in posted {
                let updates = Headers::read(&self.0.headers(number)?)?.updates.into_iter();
                let fitting =
                    updates.filter(|it| Topic::of_change(&it.change).contains(&Some(topic)));
                numbers.extend(fitting.map(|update| update.first.entry()));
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
}
