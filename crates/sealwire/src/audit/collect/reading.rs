//! Collected logs as sources, which verify, trace and query as exports do.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use sealwire_log::{Backend, Damage, Journal, Locator, LogError, Record, Scan, Storage, Stored};
use sealwire_proto::{Head, Identity, Time};

use super::collection::{Collection, Result};
use crate::Error;
use crate::audit::source::Keeper;
use crate::audit::{Finding, Local, Subject};

/// Entries are read this many at a time, or as many as begin within about this many bytes.
const PAGE_ENTRIES: u64 = 512;
const PAGE: &str = "SELECT entry, encoding, payloads FROM (\
        SELECT *, sum(octet_length(encoding) + octet_length(payloads)) \
            OVER (ORDER BY entry ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before \
        FROM entries WHERE log = $1 AND entry >= $2 AND entry < $3\
    ) page WHERE coalesce(before, 0) < 4000000 ORDER BY entry";

/// One row of `logs`, or a node that has none.
#[derive(Clone)]
struct Collected {
    collection: Collection,
    node: Identity,
    log: Option<i32>,
    /// The latest of a node's logs answers for its findings.
    is_latest: bool,
}

impl Collection {
    /// Each log, named as its collector names its node. A node's earlier logs have their number after
    /// that name, and a node that was never collected has an empty one. It blocks.
    pub fn logs(&self) -> crate::Result<Vec<Local>> {
        let list = "SELECT node, name, log, \
                row_number() OVER (PARTITION BY node ORDER BY logs.collected_at DESC) = 1 \
            FROM nodes LEFT JOIN logs USING (node) ORDER BY name, node, log";
        let rows: Vec<(String, Option<String>, Option<i32>, bool)> = self.run(async |client| {
            let read = |it: tokio_postgres::Row| {
                Ok((it.try_get(0)?, it.try_get(1)?, it.try_get(2)?, it.try_get(3)?))
            };
            client.query(list, &[]).await?.into_iter().map(read).collect()
        })?;
        if rows.is_empty() {
            return Err(Error::Invalid(format!("{self} holds no collected logs yet")));
        }
        let source = |(node, name, log, is_latest): (String, Option<String>, Option<i32>, bool)| {
            let node = node.parse()?;
            let mut name = name.unwrap_or_else(|| crate::model::text::short(&node));
            name.extend(log.filter(|_| !is_latest).map(|log| format!("#{log}")));
            let collected = Collected { collection: self.clone(), node, log, is_latest };
            let cache_name = Some(format!("{self} {log:?}").into_bytes());
            let source = Local::in_storage(name, Storage::custom(collected.clone()));
            Ok(source.cached_as(cache_name).kept_by(collected))
        };
        rows.into_iter().map(source).collect()
    }
}

impl Keeper for Collected {
    fn taken(&self) -> crate::Result<Time> {
        let select = "SELECT (SELECT taken_at FROM logs WHERE log = $2), trouble \
            FROM nodes WHERE node = $1";
        let (taken, error): (Option<SystemTime>, Option<String>) =
            self.collection.run(async |client| {
                let row = client.query_one(select, &[&self.node.to_string(), &self.log]).await?;
                Ok((row.try_get(0)?, row.try_get(1)?))
            })?;
        let never = || {
            let why = error.map(|error| format!(": {error}")).unwrap_or_default();
            Error::Invalid(format!("nothing of it has been collected{why}"))
        };
        Ok(Time(0) + taken.ok_or_else(never)?.duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    fn has(&self, task: &Subject) -> crate::Result<bool> {
        let select = "SELECT EXISTS (SELECT FROM envelopes WHERE task = $1 AND log = $2) \
            OR EXISTS (SELECT FROM findings WHERE node = $3 AND kind = 'archived')";
        Ok(self.collection.run(async |client| {
            let node = self.node.to_string();
            Ok(client.query_one(select, &[&task.uuid, &self.log, &node]).await?.try_get(0)?)
        })?)
    }

    fn findings(&self) -> crate::Result<Vec<Finding>> {
        let select =
            "SELECT kind, entry, text FROM findings WHERE node = $1 AND $2 ORDER BY found_at";
        let rows: Vec<(String, i64, String)> = self.collection.run(async |client| {
            let rows = client.query(select, &[&self.node.to_string(), &self.is_latest]).await?;
            rows.into_iter()
                .map(|it| Ok((it.try_get(0)?, it.try_get(1)?, it.try_get(2)?)))
                .collect()
        })?;
        let finding = |(kind, entry, text): (String, i64, String)| {
            let text = format!("the collector found that {text}");
            let finding = Finding::about(kind.parse()?, Some(self.node), text);
            Ok(Finding { entry: entry.try_into().ok(), ..finding })
        };
        rows.into_iter().map(finding).collect()
    }
}

impl Backend for Collected {
    fn read_journal(&self) -> Result<Arc<dyn Journal>, LogError> {
        let journal = Entries { of: self.clone(), end: Mutex::default() };
        journal.refresh().map(|()| Arc::new(journal) as _)
    }
}

impl Collected {
    /// At least the entry `from`, and then those that follow it without a gap, up to `end`.
    fn page(&self, from: u64, end: u64) -> Result<Vec<Stored>, LogError> {
        let page: Vec<_> = self.collection.run(async |client| {
            let range = [from, end.min(from + PAGE_ENTRIES)].map(|number| number as i64);
            let rows = client.query(PAGE, &[&self.log, &range[0], &range[1]]).await?;
            let read = |row: tokio_postgres::Row| {
                let part = |column| row.try_get::<_, Vec<u8>>(column).map(Into::into);
                let record = Record { encoding: part(1)?, payloads: part(2)? };
                let entry = row.try_get::<_, i64>(0)? as u64;
                Ok(Stored { entry, locator: entry, record })
            };
            rows.into_iter().map(read).collect()
        })?;
        let whole = page.into_iter().zip(from..).take_while(|(it, number)| it.entry == *number);
        let whole: Vec<_> = whole.map(|(stored, _)| stored).collect();
        let gone = || {
            let file = "sealwire_audit.entries".into();
            let reason = "its row is gone".into();
            LogError::Damaged(Damage { file, offset: 0, entry: from, reason })
        };
        if whole.is_empty() { Err(gone()) } else { Ok(whole) }
    }
}

struct Entries {
    of: Collected,
    end: Mutex<End>,
}

/// How far the copy reached at the last refresh.
#[derive(Default)]
struct End {
    size: u64,
    head: Option<Head>,
}

impl Journal for Entries {
    fn size(&self) -> u64 {
        self.end.lock().size
    }

    fn refresh(&self) -> Result<(), LogError> {
        let Collected { collection, node, log, .. } = &self.of;
        let end = collection.run(async |client| {
            let select = "SELECT entries, head FROM logs WHERE log = $1";
            let Some(row) = client.query_opt(select, &[log]).await? else {
                return Ok(End::default());
            };
            let head = row.try_get::<_, Option<&str>>(1)?.and_then(|it| Head::from_note(it).ok());
            let size = row.try_get::<_, i64>(0)? as u64;
            Ok(End { size, head: head.filter(|head| head.owner == *node) })
        })?;
        *self.end.lock() = end;
        Ok(())
    }

    fn head(&self) -> Option<Head> {
        self.end.lock().head
    }

    fn has_payloads(&self) -> bool {
        false
    }

    fn scan(&self, mut from: u64, _: Option<Locator>) -> Scan {
        let log = self.of.clone();
        let end = self.size();
        let pages = std::iter::from_fn(move || {
            let page = (from < end).then(|| log.page(from, end))?;
            from = page.as_ref().map_or(end, |page| from + page.len() as u64);
            Some(page.map_or_else(|error| vec![Err(error)], |it| it.into_iter().map(Ok).collect()))
        });
        Box::new(pages.flatten())
    }

    fn read(&self, entry: u64, _: Locator) -> Result<Record, LogError> {
        Ok(self.of.page(entry, entry + 1)?.remove(0).record)
    }
}
