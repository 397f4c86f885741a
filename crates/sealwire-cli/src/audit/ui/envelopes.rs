//! One log's envelopes, newest first, in answers that each take little time.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use sealwire::log::{Filter, Row};
use sealwire::{Identity, Position};
use serde::Serialize;

use super::logs::{Log, SLICE};
use super::refusals::refusal;

const PAGE_ROWS: usize = 50;

pub struct Search {
    pub filter: Filter,
    /// Only what was refused, for whatever reason.
    pub is_refused: bool,
    pub carrier: Option<Identity>,
}

#[derive(Serialize)]
pub struct Page {
    rows: Vec<Row>,
    /// The `before` with which to go on, unless the log's start was reached.
    next: Option<Position>,
}

impl Search {
    /// Reads backwards until the page is full or its time is up.
    pub fn page(&self, log: &Log) -> Result<Page> {
        let is_remote = log.source.as_local().is_none();
        // A grant for one task does not allow asking for the size.
        if is_remote && self.filter.task.is_some() {
            return Ok(Page::of(self.last(log, &self.filter, PAGE_ROWS)?.collect(), 0));
        }
        let began = Instant::now();
        let size = log.size()?;
        let mut end = self.filter.before.map_or(size, |before| size.min(before.entry() + 1));
        let mut rows = Vec::new();
        let mut step = if is_remote { 256 } else { 1 };
        loop {
            let start = end.saturating_sub(step);
            let step_began = Instant::now();
            let filter = self.filter.within(Position::new(start, 0)..Position::new(end, 0));
            rows.extend(self.last(log, &filter, PAGE_ROWS - rows.len())?);
            if start == 0 || rows.len() == PAGE_ROWS || (!is_remote && began.elapsed() > SLICE) {
                return Ok(Page::of(rows, start));
            }
            if is_remote || step_began.elapsed() < SLICE / 4 {
                step *= 2;
            }
            end = start;
        }
    }

    /// The last `count` rows, newest first.
    fn last(
        &self,
        log: &Log,
        filter: &Filter,
        count: usize,
    ) -> Result<impl Iterator<Item = Row> + use<>> {
        let mut rows = VecDeque::new();
        for row in log.source.rows(filter)? {
            let row = row?;
            if (!self.is_refused || refusal(&row).is_some())
                && self.carrier.is_none_or(|carrier| row.carrier == Some(carrier))
            {
                rows.push_front(row);
                rows.truncate(count);
            }
        }
        Ok(rows.into_iter())
    }
}

impl Page {
    /// `unread` is how many entries at the log's start were not looked at.
    fn of(rows: Vec<Row>, unread: u64) -> Self {
        let last = rows.get(PAGE_ROWS - 1).map(|row| row.position);
        Self { next: last.or((unread > 0).then(|| Position::new(unread, 0))), rows }
    }
}
