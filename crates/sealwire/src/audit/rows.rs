//! The rows of one log: taking them, paging backwards, and counting.

use std::collections::{BTreeMap, VecDeque};

use sealwire_log::internal::Omitted;
use sealwire_log::{Filter, Omissions, Row};
use sealwire_proto::{Position, words};

use super::Source;
use crate::Result;

/// Oldest first. Taking the next one blocks.
pub struct Rows {
    rows: Box<dyn Iterator<Item = Result<Row>> + Send>,
    pub(crate) omitted: Omitted,
}

impl Rows {
    pub(crate) fn new(
        rows: impl Iterator<Item = Result<Row>> + Send + 'static,
        omitted: Omitted,
    ) -> Self {
        Self { rows: Box::new(rows), omitted }
    }

    /// The first so many as `filter` asks for.
    pub(super) fn limited(self, filter: &Filter) -> Self {
        let limit = filter.limit.map_or(usize::MAX, |limit| limit as usize);
        Self::new(self.rows.take(limit), self.omitted)
    }

    /// Why the rows so far may not be all that meet the filter. Ask once they have all been taken.
    pub fn omissions(&self) -> Omissions {
        self.omitted.get()
    }
}

/// What the command needs of [`Rows`].
pub trait RowsExt {
    /// Its omissions, for another thread than the one that takes its rows.
    fn omitted(&self) -> Omitted;
}

impl RowsExt for Rows {
    fn omitted(&self) -> Omitted {
        self.omitted.clone()
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rows.next()
    }
}

words!(
    /// What rows can be counted by. Times are in UTC.
    #[non_exhaustive]
    #[allow(missing_docs, reason = "each is a field of a row, or a part of its time")]
    Group, "a field to count by" {
    0 => Task "task",
    1 => Originator "originator",
    2 => Principal "principal",
    3 => Sender "sender",
    4 => Receiver "receiver",
    5 => Capability "capability",
    6 => Grant "grant",
    7 => Verdict "verdict",
    8 => Outcome "outcome",
    9 => Kind "kind",
    10 => Direction "direction",
    11 => Day "day",
    12 => Hour "hour",
    13 => Minute "minute",
    14 => Carrier "carrier",
    15 => TaskName "task_name",
});

/// A row's value, cheap to compare. It becomes text only once for each group.
#[derive(PartialEq, Eq, Hash)]
enum Value {
    Absent,
    Bytes([u8; 32]),
    Number(u128),
    Word(&'static str),
    Text(String),
}

impl Group {
    /// `filter`, without asking for what counting by `groups` has no use for.
    pub fn narrow(filter: Filter, groups: &[Self]) -> Filter {
        Filter { payloads: false, without_names: !groups.contains(&Self::TaskName), ..filter }
    }

    fn value(self, row: &Row) -> Value {
        let identity = |it: Option<crate::Identity>| it.map(|it| Value::Bytes(it.0));
        let period = |seconds: u64| Some(Value::Number((row.time.0 / 1_000_000 / seconds).into()));
        let value = match self {
            Self::Task => row.task.map(|it| Value::Number(it.as_u128())),
            Self::Originator => identity(row.originator),
            Self::Sender => identity(row.sender),
            Self::Receiver => identity(row.receiver),
            Self::Carrier => identity(row.carrier),
            Self::Grant => row.grant.map(|it| Value::Bytes(it.0)),
            Self::Principal | Self::Capability | Self::TaskName => self.of(row).map(Value::Text),
            Self::Verdict => row.verdict.map(|it| Value::Word(it.as_str())),
            Self::Outcome => row.outcome.map(|it| Value::Word(it.as_str())),
            Self::Kind => row.kind.map(|it| Value::Word(it.as_str())),
            Self::Direction => Some(Value::Word(row.direction.as_str())),
            Self::Day => period(24 * 3600),
            Self::Hour => period(3600),
            Self::Minute => period(60),
        };
        value.unwrap_or(Value::Absent)
    }

    /// The group that `row` falls into.
    pub fn of(self, row: &Row) -> Option<String> {
        fn text(value: &Option<impl ToString>) -> Option<String> {
            value.as_ref().map(ToString::to_string)
        }
        let time = |format| Some(jiff::Timestamp::from(row.time).strftime(format).to_string());
        match self {
            Self::Task => text(&row.task),
            Self::Originator => text(&row.originator),
            Self::Principal => text(&row.principal),
            Self::Sender => text(&row.sender),
            Self::Receiver => text(&row.receiver),
            Self::Carrier => text(&row.carrier),
            Self::TaskName => row.task_name.clone(),
            Self::Capability => text(&row.capability),
            Self::Grant => text(&row.grant),
            Self::Verdict => text(&row.verdict),
            Self::Outcome => text(&row.outcome),
            Self::Kind => text(&row.kind),
            Self::Direction => Some(row.direction.to_string()),
            Self::Day => time("%F"),
            Self::Hour => time("%FT%H:00Z"),
            Self::Minute => time("%FT%H:%MZ"),
        }
    }
}

/// How many rows there are for each combination of values. With no groups there is one count.
pub fn count(
    rows: impl IntoIterator<Item = Result<Row>>,
    by: &[Group],
) -> Result<BTreeMap<Vec<Option<String>>, u64>> {
    let mut counts = foldhash::HashMap::default();
    counts.extend(by.is_empty().then(|| (Vec::new(), (Vec::new(), 0))));
    for row in rows {
        let row = row?;
        let group = counts.entry(by.iter().map(|group| group.value(&row)).collect::<Vec<_>>());
        group.or_insert_with(|| (by.iter().map(|group| group.of(&row)).collect(), 0)).1 += 1;
    }
    Ok(counts.into_values().collect())
}

/// The last `count` rows that meet `filter`, oldest first. It reads from the end, in growing steps.
pub fn newest(source: &dyn Source, filter: &Filter, count: usize) -> Result<Vec<Row>> {
    let mut end = match (filter.task, filter.grant, filter.before) {
        // Postings are few, and a grant for one task does not allow asking for the size.
        (Some(_), ..) | (_, Some(_), _) => None,
        (.., Some(before)) => Some(before.entry().saturating_add(1).min(source.size()?)),
        _ => Some(source.size()?),
    };
    let mut found = VecDeque::new();
    let mut step = 16;
    loop {
        let start = end.map_or(0, |end| end.saturating_sub(step));
        let within = |end| filter.within(Position::new(start, 0)..Position::new(end, 0));
        let mut earlier = VecDeque::new();
        for row in source.rows(&Filter { limit: None, ..end.map_or(filter.clone(), within) })? {
            earlier.push_back(row?);
            if earlier.len() + found.len() > count {
                earlier.pop_front();
            }
        }
        earlier.append(&mut found);
        if start == 0 || earlier.len() == count {
            return Ok(earlier.into());
        }
        found = earlier;
        end = Some(start);
        step *= 4;
    }
}
