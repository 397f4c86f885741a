//! Pages of many logs' envelopes, with each envelope once.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use sealwire_log::{Filter, Omissions};

use super::logs::{notable, warnings};
use super::{Arrivals, Found, Source, query};
use crate::{Error, Identity, Position, Result, Time};

/// The entries of each log that are read first. Each further stretch is four times as long.
const FIRST_STRETCH_ENTRIES: u64 = 16;
/// The rows that are kept of one stretch.
const KEPT_ROWS_MAX: usize = 1024;

/// A row's place in the order of the clocks. It does not change as logs grow, or with their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    time: Time,
    node: Option<Identity>,
    position: Position,
}

impl From<&Found> for Cursor {
    fn from(found: &Found) -> Self {
        Self { time: found.row.time, node: found.node, position: found.row.position }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = self.node.map(|node| node.to_string()).unwrap_or_default();
        write!(f, "{}_{node}_{}", self.time.0, self.position)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [time, node, position] = Vec::from_iter(text.split('_'))[..] else { return None };
            let node = if node.is_empty() { None } else { Some(node.parse().ok()?) };
            let position = Position(position.parse().ok()?);
            Some(Self { time: Time(time.parse().ok()?), node, position })
        };
        parse().ok_or_else(|| Error::Invalid(format!("{text:?} is not the place of a page")))
    }
}

/// Where a page begins, and which way it goes.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// From the latest envelope backwards.
    Newest,
    /// Backwards from the envelope before this one.
    Before(Cursor),
    /// Forwards from this envelope.
    From(Cursor),
}

/// Some neighbouring envelopes.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// The nearest to the start comes first.
    pub rows: Vec<Found>,
    /// The first envelope beyond them.
    pub next: Option<Cursor>,
    /// Why envelopes may be missing.
    pub warnings: Vec<String>,
}

/// The next `count` envelopes that meet `filter`. One that both its ends logged is given as its
/// receiver's row. The time that it takes grows with the stretch that the page covers.
pub fn page(
    sources: &[Arc<dyn Source>],
    filter: &Filter,
    start: Start,
    count: usize,
) -> Result<Page> {
    let is_forwards = matches!(start, Start::From(_));
    let mut arrivals = Arrivals::new(sources, filter);
    let mut omissions = BTreeMap::<String, Omissions>::new();
    let mut page = Page::default();
    let at = |time| Cursor { time, node: None, position: Position(0) };
    // Stretches grow while they are empty, so one from outside the filter's times would overshoot.
    let mut start = match (start, filter.since.map(at), filter.until.map(at)) {
        (Start::From(start), Some(since), _) => Start::From(start.max(since)),
        (Start::Before(start), _, Some(until)) => Start::Before(start.min(until)),
        (Start::Newest, _, Some(until)) => Start::Before(until),
        _ => start,
    };
    let mut entries = FIRST_STRETCH_ENTRIES;
    loop {
        let end = start.stretch_end(sources, filter, entries)?;
        let mut rows = query(sources, &start.stretch(filter, end))?;
        let mut nearest = BTreeMap::new();
        let mut dropped = None;
        for found in &mut rows {
            let found = found?;
            let cursor = Cursor::from(&found);
            if start.covers(cursor) {
                nearest.insert(cursor, found);
            }
            if nearest.len() > KEPT_ROWS_MAX {
                dropped = if is_forwards { nearest.pop_last() } else { nearest.pop_first() };
            }
        }
        for (name, more) in rows.all_omissions() {
            omissions.entry(name).or_default().add(more);
        }
        let mut nearest = Vec::from_iter(nearest);
        if !is_forwards {
            nearest.reverse();
        }
        let farthest = nearest.last().map(|(cursor, _)| *cursor).filter(|_| dropped.is_some());
        for (cursor, found) in nearest {
            if arrivals.is_repeat(&found)? {
                continue;
            }
            if page.rows.len() == count {
                page.next = Some(cursor);
                break;
            }
            page.rows.push(found);
        }
        start = match (farthest, end) {
            _ if page.next.is_some() => break,
            (Some(last), _) if is_forwards => {
                Start::From(Cursor { position: Position(last.position.0 + 1), ..last })
            }
            (Some(last), _) => Start::Before(last),
            (None, Some(end)) if is_forwards => Start::From(at(end)),
            (None, Some(end)) => Start::Before(at(end)),
            (None, None) => break,
        };
        entries =
            if farthest.is_some() { FIRST_STRETCH_ENTRIES } else { entries.saturating_mul(4) };
    }
    // The first page must tell of archives too, though they lie beyond the last.
    let any = Filter { conditions: Vec::new(), limit: Some(1), ..filter.clone() };
    for source in sources {
        let mut rows = source.rows(&any)?;
        rows.by_ref().try_for_each(|row| row.map(drop))?;
        omissions.entry(source.name()).or_default().add(rows.omissions());
    }
    page.warnings = warnings(notable(omissions.into_iter().collect()));
    page.warnings.extend(arrivals.warning());
    Ok(page)
}

impl Start {
    fn covers(self, cursor: Cursor) -> bool {
        match self {
            Self::Newest => true,
            Self::Before(start) => cursor < start,
            Self::From(start) => cursor >= start,
        }
    }

    /// `filter`, for the times between here and `end`.
    fn stretch(self, filter: &Filter, end: Option<Time>) -> Filter {
        let (since, until) = match self {
            Self::Newest => (end, None),
            // A stretch that ended at this time has had its rows, and counted their omissions.
            Self::Before(Cursor { time, node: None, position: Position(0) }) => (end, Some(time)),
            Self::Before(start) => (end, Some(Time(start.time.0.saturating_add(1)))),
            Self::From(start) => (Some(start.time), end),
        };
        let until = filter.until.into_iter().chain(until).min();
        Filter { since: filter.since.max(since), until, ..filter.clone() }
    }

    /// The nearest time that is so many entries away in some log. `None` if each ends sooner.
    fn stretch_end(
        self,
        sources: &[Arc<dyn Source>],
        filter: &Filter,
        entries: u64,
    ) -> Result<Option<Time>> {
        let time = match self {
            Self::Newest => None,
            Self::Before(start) | Self::From(start) => Some(start.time),
        };
        let mut ends = Vec::new();
        for source in sources {
            let size = match source.as_local() {
                Some(local) => local.reader()?.size(),
                // A grant for one task does not allow asking for anything else.
                None if filter.task.is_some() => continue,
                None => source.size()?,
            };
            let first = |since, entry| {
                let first = Filter { since, limit: Some(1), without_names: true, ..<_>::default() };
                let rest = Position::new(entry, 0)..Position::new(size, 0);
                source.rows(&first.within(rest))?.next().transpose()
            };
            let here = if time.is_some() { first(time, 0)? } else { None };
            let here = here.map_or(size, |row| row.position.entry());
            let there = match self {
                Self::From(_) => here.checked_add(entries).filter(|entry| *entry < size),
                _ => here.checked_sub(entries),
            };
            if let Some(entry) = there {
                // With no envelope in between, the stretch is empty and the next is longer.
                ends.push(first(None, entry)?.map(|row| row.time));
            }
        }
        Ok(match self {
            Self::From(start) => ends
                .into_iter()
                .flatten()
                .min()
                .map(|end| end.max(Time(start.time.0.saturating_add(1)))),
            _ => {
                let latest = time.unwrap_or(Time::NEVER);
                ends.into_iter().map(|end| end.map_or(latest, |end| end.min(latest))).max()
            }
        })
    }
}
