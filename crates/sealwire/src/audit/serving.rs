//! The capabilities by which every serving node lets an auditor read its log. They are requests like
//! any other, so each needs a grant and is logged. The answers' payloads are not stored.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use bytes::Bytes;
use sealwire_log::internal::ReaderExt;
use sealwire_log::{EnvelopeKind, ExportHeader, Filter, Omissions, Reader, Row};
use sealwire_proto::cbor::Wire;
use sealwire_proto::constraint::Constraint;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Identity, LogId, Payload, check_name};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::runtime::Handle;

use super::requests::{Follow, LogRequest, Matches, Query, RelatedTasks, ShowTask, Snapshot};
use super::source::FOLLOW_INTERVAL;
use super::{Rows, Subject};
use crate::model::runtime::blocking;
use crate::{Context, Error, Handler, HandlerError, Request, Result, ToPayload, minutes};

pub const HEAD: &str = "sealwire.audit.head";
pub const RELATED: &str = "sealwire.audit.related";
/// Each without payloads, and with. `sealwire.audit.*` does not cover the second.
pub const QUERY: [&str; 2] = ["sealwire.audit.query", "sealwire.payloads.query"];
pub const FOLLOW: [&str; 2] = ["sealwire.audit.follow", "sealwire.payloads.follow"];
pub const TASK: [&str; 2] = ["sealwire.audit.task", "sealwire.payloads.task"];
pub const EXPORT: [&str; 2] = ["sealwire.audit.export", "sealwire.payloads.export"];

/// Below the size at which a payload travels on a stream of its own.
const CHUNK_BYTES: usize = 192 << 10;
const CHUNK_ROWS: usize = 256;

/// An auditor that has gone holds a thread for this long.
const AUDITOR_TIMEOUT: Duration = minutes(2);

type Answer<T = ()> = Result<T, HandlerError>;

/// Every handler refuses an argument that it does not obey. So a grant that constrains `task` can
/// read nothing beyond that task, whatever capabilities it covers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OfTask {
    task: String,
    originator: Option<Identity>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Stretch {
    from: u64,
    /// Answer only once there is an entry from `from` on that auditing did not cause.
    wait: bool,
    /// The log that `from` counts in. If this is another, that is news.
    log: Option<LogId>,
    /// Give only about so many entries, under a head of their own.
    limit: Option<u64>,
}

/// One reply to a query. Its rows' payloads follow as opaque replies, since one may be too large to
/// share a reply with anything.
#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    pub rows: Vec<Row>,
    /// For each row that has a payload, its place in `rows` and the length of the payload's encoding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub payloads: Vec<(usize, usize)>,
    /// Of the whole answer. Only its last page has any.
    #[serde(default)]
    pub omissions: Omissions,
    /// For a follower: all before this entry has been looked at, and it may go on from there.
    pub from: Option<u64>,
}

pub fn handlers() -> [(&'static str, Handler); 10] {
    [
        (HEAD, Handler::new(head)),
        (QUERY[0], Handler::new(|request| query(request, false))),
        (QUERY[1], Handler::new(|request| query(request, true))),
        (FOLLOW[0], Handler::new(|request| follow(request, false))),
        (FOLLOW[1], Handler::new(|request| follow(request, true))),
        (RELATED, Handler::new(related)),
        (TASK[0], Handler::new(|request| task(request, false))),
        (TASK[1], Handler::new(|request| task(request, true))),
        (EXPORT[0], Handler::new(|request| export(request, false))),
        (EXPORT[1], Handler::new(|request| export(request, true))),
    ]
}

/// Not the head that the log keeps, which stays behind once the log is known to be rolled back.
async fn head(request: Request<Option<Nothing>>) -> Answer<Payload> {
    Ok(Payload::bytes(request.node().head().await?.encode()))
}

/// A task is an originator and a UUID, and anybody may choose any UUID. So a link that limits which
/// task is read must also limit whose, unless a link above it has. One below cannot make up for it,
/// since its issuer could then choose.
fn check_originator_is_limited(context: &Context, task: &Subject) -> Answer {
    let grant = context.grant();
    // What the auditor allows itself keeps it from nothing.
    let links = grant.chain().links().filter(|link| link.terms().issuer != context.sender());
    for (_, rule) in links.filter_map(|link| link.terms().rule_for(context.capability())) {
        let limits = |name: &str| {
            let mut conditions = rule.arguments.iter().flat_map(|it| &it.conditions);
            rule.payload.is_some()
                || conditions
                    .any(|it| it.constraint != Constraint::Any && it.field.to_string() == name)
        };
        if limits("originator") && task.originator.is_some() {
            break;
        } else if limits("task") {
            return Err(
                "the audit grant names a task and not its originator, and others may have a \
                        task of that name; have it issued with the condition `originator = ID` too"
                    .into(),
            );
        }
    }
    Ok(())
}

/// A filter whose `task` may be a name.
fn filter(context: &Context, mut args: Map<String, Value>, with_payloads: bool) -> Answer<Filter> {
    if let Some(Value::String(task)) = args.get_mut("task") {
        *task = subject(task, None)?.uuid.to_string();
    }
    if let Some(Value::String(principal)) = args.get("principal") {
        check_name("a principal", principal).map_err(HandlerError::new)?;
    }
    // To a constraint null is a value, and to a filter it would be no condition.
    if let Some((name, _)) = args.iter().find(|(_, value)| value.is_null()) {
        return Err(format!("the argument {name:?} is null; leave it out").into());
    }
    let filter: Filter = serde_json::from_value(args.into()).map_err(HandlerError::new)?;
    if let Some(uuid) = filter.task {
        check_originator_is_limited(context, &Subject { uuid, originator: filter.originator })?;
    }
    // Conditions would disclose payloads bit by bit.
    if filter.reads_payloads() && !with_payloads {
        return Err("only `sealwire.payloads.*` gives payloads, or takes conditions on them".into());
    }
    Ok(Filter { payloads: with_payloads, without_names: !with_payloads, ..filter })
}

async fn query(request: Request<Option<Map<String, Value>>>, with_payloads: bool) -> Answer {
    let filter = filter(&request.context, request.args.unwrap_or_default(), with_payloads)?;
    let Matches { rows, .. } = Query::new(filter).ask(request.context.node()).await?;
    let mut emitter = Emitter::new(&request.context);
    Ok(blocking(move || emitter.rows(rows, None)).await?)
}

async fn follow(request: Request<Option<Map<String, Value>>>, with_payloads: bool) -> Answer {
    let mut args = request.args.unwrap_or_default();
    let from = args.remove("from").map(serde_json::from_value).transpose();
    let from = from.map_err(|error| format!("the argument \"from\" does not fit: {error}"))?;
    let mut from = from.unwrap_or(0);
    let filter = filter(&request.context, args, with_payloads)?;
    let reader = request.context.node().reader().await?;
    loop {
        let follow = Follow { filter: filter.clone(), from: Some(from) };
        let log = Snapshot::new(reader.clone());
        let mut emitter = Emitter::new(&request.context);
        from = blocking(move || {
            let Matches { rows, end } = follow.answer(&log)?;
            // Showing an answer would take another answer, without end.
            let omitted = rows.omitted.clone();
            let rows = rows.filter(|row| !row.as_ref().is_ok_and(is_answer));
            emitter.rows(Rows::new(rows, omitted), Some(end))?;
            Ok(end)
        })
        .await?;
        grow(&reader, from).await;
    }
}

fn is_answer(row: &Row) -> bool {
    row.kind == Some(EnvelopeKind::Reply) && row.capability.iter().any(|it| it.reads_log())
}

async fn grow(reader: &Reader, size: u64) {
    tokio::time::sleep(FOLLOW_INTERVAL).await;
    while reader.size() <= size {
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

fn subject(name: &str, originator: Option<Identity>) -> Answer<Subject> {
    let name = check_name("a task's name", name).map_err(HandlerError::new)?;
    Ok(Subject { originator, ..Subject::named(name) })
}

async fn task(request: Request<OfTask>, with_payloads: bool) -> Answer {
    let task = subject(&request.args.task, request.args.originator)?;
    check_originator_is_limited(&request.context, &task)?;
    let log = Snapshot::of_node(request.node(), ShowTask::NEEDS_HEAD).await?;
    let mut out = Emitter::new(&request.context);
    let sent = blocking(move || {
        let excerpt = ShowTask { task, with_payloads }.answer(&log)?;
        out.write_all(&excerpt.encode()).map_err(|_| Error::Cancelled)
    });
    match sent.await {
        // Such as a task that is too large, which the auditor can ask for in another way.
        Err(Error::Invalid(problem)) => Err(HandlerError::new(problem)),
        sent => Ok(sent?),
    }
}

/// Its argument is not called `task`, since it tells of other tasks.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Related {
    to: uuid::Uuid,
}

async fn related(request: Request<Related>) -> Answer<Vec<uuid::Uuid>> {
    Ok(RelatedTasks(request.args.to.into()).ask(request.node()).await?)
}

async fn export(request: Request<Option<Stretch>>, has_payloads: bool) -> Answer {
    let Stretch { from, wait, log, limit } = request.args.unwrap_or_default();
    let context = request.context;
    let node = context.node();
    let reader = node.reader().await?;
    let now = node.head().await?;
    if wait && from <= now.size && log.is_none_or(|log| log == now.log) {
        await_news(&reader, from).await?;
    }
    let size = from.saturating_add(limit.unwrap_or(u64::MAX));
    let now = node.issuer().now();
    let head = node.head_near(from, size).await?;
    let first = from.min(head.size);
    let end = head.size;
    let mut out = BufWriter::with_capacity(CHUNK_BYTES, Emitter::new(&context));
    Ok(blocking(move || {
        // Or a witness of the entries that are left out would show them as cut.
        let taken = if end < reader.size() { now.min(reader.entry(end)?.time()) } else { now };
        let header = ExportHeader { head: Some(head), taken, first, end, has_payloads };
        Ok(reader.export_to_peer(&header, &mut out)?)
    })
    .await?)
}

async fn await_news(reader: &Reader, mut from: u64) -> Result<()> {
    loop {
        let size = reader.size();
        let entries = reader.scan(from);
        let log = reader.clone();
        let mut news =
            entries.filter(move |it| it.as_ref().map_or(true, |it| is_news(&log, &it.1)));
        if blocking(move || Ok(news.next().transpose()?)).await?.is_some() {
            return Ok(());
        }
        from = from.max(size);
        grow(reader, from).await;
    }
}

/// Reading a log adds entries to it. Those must not wake a reader, or it would never rest.
fn is_news(reader: &Reader, entry: &Entry) -> bool {
    let is_business = |it: &Entry| {
        it.burst().is_none_or(|it| it.scopes().iter().any(|it| !it.capability.reads_log()))
    };
    let was_business = |number: u64| reader.entry(number).map_or(true, |it| is_business(&it));
    match entry.event() {
        Event::Claimed { .. } | Event::Assigned { .. } | Event::Released { .. } => false,
        Event::Linked { .. } | Event::Addressed { .. } => false,
        Event::Receipted { settles, .. } => settles.iter().copied().any(was_business),
        Event::Abandoned { bursts, calls, .. } => bursts
            .iter()
            .map(|it| it.0)
            .chain(calls.iter().map(|it| it.0.entry()))
            .any(was_business),
        // Reads have payloads too, which retention erases.
        Event::Erased { .. } | Event::Retained { .. } => false,
        _ => is_business(entry),
    }
}

/// Emits replies from a thread that may block. It waits while the auditor is behind.
struct Emitter(Context, Handle);

impl Emitter {
    fn new(context: &Context) -> Self {
        Self(context.clone(), Handle::current())
    }

    fn emit(&self, part: &impl ToPayload) -> Result<()> {
        let emitted = async { tokio::time::timeout(AUDITOR_TIMEOUT, self.0.emit(part)).await };
        self.1
            .block_on(emitted)
            .map_err(|_| Error::Invalid("the auditor stopped reading".into()))?
    }

    fn rows(&mut self, rows: Rows, from: Option<u64>) -> Result<()> {
        let omitted = rows.omitted.clone();
        let mut rows = rows.peekable();
        loop {
            let mut page = Page::default();
            let mut payloads = Vec::new();
            while page.rows.len() < CHUNK_ROWS
                && payloads.len() < CHUNK_BYTES
                && let Some(mut row) = rows.next().transpose()?
            {
                if let Some(payload) = row.payload.take() {
                    let start = payloads.len();
                    payload.put(&mut payloads);
                    page.payloads.push((page.rows.len(), payloads.len() - start));
                }
                // It can hold the host's own secrets.
                row.traceback = None;
                page.rows.push(row);
            }
            let is_last = rows.peek().is_none();
            if is_last {
                (page.from, page.omissions) = (from, omitted.get());
            }
            if !page.rows.is_empty() || page.omissions != Omissions::default() {
                self.emit(&page)?;
                self.write_all(&payloads).map_err(|_| Error::Cancelled)?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

impl Write for Emitter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = Payload::bytes(Bytes::copy_from_slice(&bytes[..bytes.len().min(CHUNK_BYTES)]));
        self.emit(&chunk).map_err(io::Error::other)?;
        Ok(chunk.data().len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
