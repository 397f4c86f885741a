//! Takes one export into the collection, in one transaction: all of it with its head, or none.

use std::fs::File;

use sealwire_log::{Finding, Frontier, LogError, Problem, Stretch};
use sealwire_proto::cbor::Wire;
use sealwire_proto::record::{Event, abridged};
use sealwire_proto::{Head, Identity, LogId, Position};
use tokio_postgres::{Row, Transaction};

use super::collection::{Collection, Result};
use super::tables::{Batch, instant, storable};
use crate::Error;
use crate::audit::Kind;
use crate::engine::{PEER_FORKED, PEER_ROLLED_BACK};

/// What is done for one node. Its methods block.
#[derive(Clone)]
pub struct Intake {
    pub collection: Collection,
    pub node: Identity,
    pub name: Option<String>,
    pub with_payloads: bool,
}

/// The row of `logs` that an export is meant to go on with, if any, and how far that had got.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Aim {
    log: Option<i32>,
    pub id: Option<LogId>,
    pub entries: u64,
}

pub enum Taken {
    /// With how far the log has got now.
    Stored(Aim),
    /// Another collector was first, or the node has another log now. Ask again.
    Elsewhere(Aim),
    Alarm(String),
}

/// Why a node could not be collected.
pub struct NodeError {
    text: String,
    alarm: Option<Kind>,
}

/// A row of `logs`.
#[derive(Default)]
struct Held {
    aim: Aim,
    frontier: Frontier,
    head: Option<String>,
}

/// What a finding rests on.
#[derive(Clone, Copy)]
struct Heads<'a> {
    held: Option<&'a str>,
    shown: Option<&'a Head>,
}

impl NodeError {
    /// The collector's node is a witness too, and may find a fault before any export comes.
    pub fn of(error: &Error) -> Self {
        let text = abridged(error.to_string());
        let says = |cause| matches!(error, Error::Undelivered { .. }) && text.contains(cause);
        let causes = [(PEER_FORKED, Kind::Forked), (PEER_ROLLED_BACK, Kind::Cut)];
        Self { alarm: causes.into_iter().find(|(cause, _)| says(*cause)).map(|it| it.1), text }
    }
}

impl Held {
    /// The latest of a node's logs that meets `condition`.
    async fn find(
        client: &Transaction<'_>,
        node: &str,
        condition: &str,
        value: &(dyn tokio_postgres::types::ToSql + Sync),
    ) -> Result<Option<Self>> {
        let select = format!(
            "SELECT log, frontier, head FROM logs WHERE node = $1 AND {condition} \
             ORDER BY collected_at DESC LIMIT 1"
        );
        client.query_opt(&select, &[&node, value]).await?.map(Self::read).transpose()
    }

    fn read(row: Row) -> Result<Self> {
        let frontier = Frontier::decode(&row.try_get::<_, Vec<u8>>(1)?.into());
        let frontier = frontier.map_err(|why| LogError::InvalidEntry {
            entry: 0,
            reason: format!("its row in sealwire_audit.logs was changed: {why}"),
        })?;
        let aim = Aim { log: row.try_get(0)?, id: frontier.log(), entries: frontier.size() };
        Ok(Self { aim, frontier, head: row.try_get(2)? })
    }
}

impl Intake {
    /// Where the node's log that was collected last ends. A node that is new to the collection gets
    /// its row, so that it is missed from now on.
    pub fn latest(&self) -> crate::Result<Aim> {
        let node = self.node.to_string();
        Ok(self.collection.run(async |client| {
            let add = "INSERT INTO nodes (node, name) SELECT $1, $2 \
                WHERE NOT EXISTS (SELECT FROM nodes WHERE node = $1) ON CONFLICT DO NOTHING";
            client.execute(add, &[&node, &self.name]).await?;
            Ok(Held::find(client, &node, "$2", &true).await?.unwrap_or_default().aim)
        })?)
    }

    /// Counts `bytes` that the node has sent, and gives all that it has sent today, in UTC.
    pub fn charge(&self, bytes: u64) -> crate::Result<u64> {
        let node = self.node.to_string();
        Ok(self.collection.run(async |client| {
            let update = "UPDATE nodes SET day = today, \
                    day_bytes = CASE WHEN day = today THEN day_bytes ELSE 0 END + $2 \
                FROM (SELECT (now() AT TIME ZONE 'UTC')::date) AS clock (today) \
                WHERE node = $1 RETURNING day_bytes";
            let row = client.query_one(update, &[&node, &(bytes as i64)]).await?;
            Ok(row.try_get::<_, i64>(0)? as u64)
        })?)
    }

    pub fn note(&self, error: &NodeError) -> crate::Result<()> {
        let node = self.node.to_string();
        Ok(self.collection.run(async |client| {
            let update = "UPDATE nodes SET trouble = $2 WHERE node = $1";
            client.execute(update, &[&node, &storable(&error.text)]).await?;
            let Some(kind) = error.alarm else { return Ok(()) };
            let held = Held::find(client, &node, "$2", &true).await?.unwrap_or_default();
            let heads = Heads { held: held.head.as_deref(), shown: None };
            let text = match kind {
                Kind::Forked => PEER_FORKED,
                _ => "it halted because its log lacks a head that it signed, as after a restore",
            };
            self.find(client, kind, held.aim.entries, text, heads).await
        })?)
    }

    /// `export` is what the node gave for `aim`.
    pub fn take(&self, export: File, aim: Aim) -> crate::Result<Taken> {
        let node = self.node.to_string();
        let opened = Stretch::open(export, &self.node, aim.entries);
        Ok(self.collection.run(async |client| {
            let mut stretch = match opened {
                Ok(stretch) => stretch,
                Err(finding) => {
                    return self.raise(client, finding, Heads { held: None, shown: None }).await;
                }
            };
            let transaction = client.savepoint("export").await?;
            // Collectors take turns at a node, so what is read from here on stays true.
            let lock = "UPDATE nodes SET name = coalesce($2, name), trouble = NULL, \
                collected_at = clock_timestamp() WHERE node = $1";
            transaction.execute(lock, &[&node, &self.name]).await?;
            let id = stretch.head.log.to_string();
            let known = Held::find(&transaction, &node, "$2 = ANY(log_ids)", &id).await?;
            let is_known = known.is_some();
            let mut held = match known {
                Some(known) => known,
                // A log that is recovered where it lies goes on under a new id.
                None => {
                    Held::find(&transaction, &node, "log = $2", &aim.log).await?.unwrap_or_default()
                }
            };
            if held.aim != aim {
                return Ok(Taken::Elsewhere(held.aim));
            }
            let finding = match self.store(&transaction, &mut stretch, &mut held).await? {
                Ok(()) => {
                    return Ok(transaction.commit().await.map(|()| Taken::Stored(held.aim))?);
                }
                Err(finding) => transaction.rollback().await.map(|()| finding)?,
            };
            match finding.problem {
                Problem::Cut(_) | Problem::Rewritten if !is_known && aim.log.is_some() => {
                    Ok(Taken::Elsewhere(Aim::default()))
                }
                _ => {
                    let heads = Heads { held: held.head.as_deref(), shown: Some(&stretch.head) };
                    self.raise(client, finding, heads).await
                }
            }
        })?)
    }

    /// After a finding the transaction must be undone.
    async fn store(
        &self,
        to: &Transaction<'_>,
        stretch: &mut Stretch,
        held: &mut Held,
    ) -> Result<Result<(), Finding>> {
        let head = stretch.head;
        let first = held.aim.entries;
        let heads = Heads { held: held.head.as_deref(), shown: Some(&head) };
        let log: i32 = match held.aim.log {
            Some(log) => log,
            None => {
                let add = "INSERT INTO logs (node) VALUES ($1) RETURNING log";
                to.query_one(add, &[&self.node.to_string()]).await?.try_get(0)?
            }
        };
        let mut batch = Batch::new(log, first, self.with_payloads);
        let mut summaries = Vec::new();
        loop {
            let entry = match stretch.next(&mut held.frontier) {
                Ok(Some(entry)) => entry,
                Ok(None) => break,
                Err(finding) => return Ok(Err(finding)),
            };
            if let Event::Summary(_) = entry.event() {
                summaries.truncate(1);
                summaries.push(held.frontier.size() - 1);
            }
            batch.push(entry);
            if batch.is_full() {
                batch.write(to).await?;
            }
        }
        batch.write(to).await?;
        if let (Some(&from), Some(to_entry)) = (summaries.first(), summaries.last()) {
            let text = format!(
                "among entries {from} to {to_entry} are some that it archived before they were \
                 collected, so their envelopes are only in its archives"
            );
            self.find(to, Kind::Archived, from, &text, heads).await?;
        }
        if held.aim.log.is_none() {
            self.leave_out_inherited(to, log, &head).await?;
        }
        let keep = "WITH kept AS (\
                UPDATE logs SET entries = $2, head = $3, frontier = $4, taken_at = $5, \
                    collected_at = clock_timestamp(), log_ids = array_remove(log_ids, $6) || $6::text \
                WHERE log = $1 RETURNING log, entries, head, collected_at\
            ) INSERT INTO heads SELECT * FROM kept ON CONFLICT DO NOTHING";
        let entries = head.size as i64;
        let frontier = held.frontier.encode();
        let taken = instant(stretch.taken);
        let id = head.log.to_string();
        to.execute(keep, &[&log, &entries, &head.note(), &frontier, &taken, &id]).await?;
        held.aim = Aim { log: Some(log), id: Some(head.log), entries: head.size };
        Ok(Ok(()))
    }

    /// A log that was restored from a backup begins as its former self did. Those envelopes have
    /// their rows already.
    async fn leave_out_inherited(&self, to: &Transaction<'_>, log: i32, head: &Head) -> Result<()> {
        let closest = "SELECT former.entries, former.head, coalesce((\
                SELECT old.entry FROM entries old \
                WHERE old.log = former.log AND old.encoding IS DISTINCT FROM \
                    (SELECT encoding FROM entries WHERE log = $2 AND entry = old.entry) \
                ORDER BY old.entry LIMIT 1), former.entries) AS shared \
            FROM logs former WHERE node = $1 AND log <> $2 \
            ORDER BY shared DESC, collected_at DESC LIMIT 1";
        let Some(former) = to.query_opt(closest, &[&self.node.to_string(), &log]).await? else {
            return Ok(());
        };
        let (size, shared): (i64, i64) = (former.try_get(0)?, former.try_get(2)?);
        let delete = "DELETE FROM envelopes WHERE log = $1 AND position < $2";
        to.execute(delete, &[&log, &(Position::new(shared as u64, 0).0 as i64)]).await?;
        let text = format!(
            "it began the log {}, which has the first {shared} of the {size} entries that were \
             collected of its former one",
            head.log
        );
        let heads = Heads { held: former.try_get(1)?, shown: Some(head) };
        self.find(to, Kind::Recovered, shared as u64, &text, heads).await
    }

    async fn raise(
        &self,
        client: &Transaction<'_>,
        Finding { entry, problem }: Finding,
        heads: Heads<'_>,
    ) -> Result<Taken> {
        let (kind, text) = match problem {
            Problem::Unreadable(why) => {
                return Err(sealwire_proto::history::HistoryError(why).into());
            }
            Problem::Cut(held) => (
                Kind::Cut,
                format!("it has {entry} entries, and the collector holds a signed head of {held}"),
            ),
            Problem::Rewritten => (
                Kind::Rewritten,
                format!(
                    "its signed head of {entry} entries does not cover those that were collected \
                     and those that it gave now"
                ),
            ),
            problem => (Kind::Unsound, Finding { entry, problem }.to_string()),
        };
        self.find(client, kind, entry, &text, heads).await?;
        Ok(Taken::Alarm(format!("alarm, {kind}: {text}")))
    }

    /// Keeps a finding, and tells of it the first time.
    async fn find(
        &self,
        client: &Transaction<'_>,
        kind: Kind,
        entry: u64,
        text: &str,
        heads: Heads<'_>,
    ) -> Result<()> {
        let add = "INSERT INTO findings (node, severity, kind, entry, text, held_head, shown_head) \
            VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING";
        let node = self.node.to_string();
        let severity = kind.severity();
        let shown = heads.shown.map(Head::note);
        let values: [&(dyn tokio_postgres::types::ToSql + Sync); _] = [
            &node,
            &severity.as_str(),
            &kind.as_str(),
            &(entry as i64),
            &storable(text),
            &heads.held,
            &shown,
        ];
        match (client.execute(add, &values).await?, severity) {
            (0, _) => {}
            (_, crate::audit::Severity::Alarm) => tracing::error!(node, %kind, "alarm: {text}"),
            _ => tracing::warn!(node, %kind, "{text}"),
        }
        Ok(())
    }
}
