//! Another node's log, read over the network under a grant.

pub(crate) mod caller;
mod pages;

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sealwire_log::{Filter, Storage};
use sealwire_proto::cbor::Wire;
use sealwire_proto::constraint::Constraint;
use sealwire_proto::grant::Grant;
use sealwire_proto::internal::{GrantExt, HeadExt};
use sealwire_proto::payload::FromPayload;
use sealwire_proto::{Capability, Head, Identity, Payload, TaskId, Verifier};
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;
use uuid::Uuid;

use super::excerpt::Excerpt;
use super::serving::{EXPORT, FOLLOW, HEAD, QUERY, RELATED, TASK};
use super::source::{SourceExt, Whole};
use super::{Rows, Source, Subject};
use crate::node::call::decode;
use crate::{Error, Node, Peer, Result, Task, ToPeer, hours, minutes, seconds};
use crate::{ErrorKind, Failure};
use caller::Caller;
use pages::{pages, rows_of};

/// How long a node may take over a short answer.
const ANSWER_TIMEOUT: Duration = seconds(30);
/// A follower asks anew this often, in case its node has lost an answer.
pub(super) const FOLLOW_TERM: Duration = minutes(5);
/// How long a node may take to be reached.
pub(crate) const REACH_TIMEOUT: Duration = seconds(10);
/// How long it may be silent within an answer. Answers that a crash loses are never sent again.
pub(crate) const SILENCE_MAX: Duration = minutes(10);
const EXCERPT_BYTES_MAX: usize = 1 << 30;

/// Each read is a request, which both logs record. What is read stays in the auditor's own log.
#[derive(Clone)]
pub struct Remote {
    caller: Arc<dyn Caller>,
    peer: Peer,
    name: String,
    /// Set once the node has answered.
    reached: Arc<OnceLock<()>>,
    runtime: Handle,
}

impl Remote {
    /// Reads `peer`'s log from `node`. With no grant, `peer` must trust `node` itself for
    /// `sealwire.audit.*`. Call it within a runtime.
    pub fn new(node: &Node, peer: impl ToPeer, grant: Option<&Grant>) -> Result<Self> {
        let task = audit_task(node, grant)?;
        Ok(Self::by(Arc::new(task), node.resolve(peer)?, &node.aliases()))
    }

    pub(crate) fn by(caller: Arc<dyn Caller>, peer: Peer, names: &crate::Aliases) -> Self {
        let name = names.name(&peer.identity());
        Self { caller, peer, name, reached: Arc::default(), runtime: Handle::current() }
    }

    /// In the form that [`verify`](super::verify) and [`trace`](super::trace) take.
    pub fn shared(self) -> Arc<dyn Source> {
        Arc::new(self)
    }

    /// The log's signed size and root hash.
    pub fn head(&self) -> Result<Head> {
        let head = Head::decode(self.call::<Payload>(HEAD, &Value::Null)?.data()).ok();
        let is_its_own =
            |head: &Head| head.is_signed_by(&self.peer.identity(), &Verifier::default());
        head.filter(is_its_own).ok_or_else(|| self.nonsense())
    }

    /// Writes an export of the entries from `from` on. With `wait`, it first waits up to five minutes
    /// for one that auditing did not cause, and then fails as cancelled or unknown.
    pub fn export(
        &self,
        from: u64,
        wait: bool,
        with_payloads: bool,
        out: &mut dyn Write,
    ) -> Result<()> {
        let (args, term) = match (from, wait) {
            (0, false) => (Value::Null, hours(24)),
            _ => {
                (json!({ "from": from, "wait": wait }), if wait { FOLLOW_TERM } else { hours(24) })
            }
        };
        for chunk in self.stream::<Payload>(EXPORT[usize::from(with_payloads)], &args, term)? {
            out.write_all(chunk?.data()).map_err(Error::io("write the export"))?;
        }
        out.flush().map_err(Error::io("write the export"))
    }

    fn nonsense(&self) -> Error {
        Error::Invalid(format!("{} answered with something that is not from its log", self.name()))
    }

    fn call<R: FromPayload>(&self, capability: &str, args: &Value) -> Result<R> {
        let answers =
            self.stream(capability, args, ANSWER_TIMEOUT)?.take(2).collect::<Result<Vec<_>>>()?;
        answers.into_iter().next().ok_or_else(|| self.nonsense())
    }

    fn stream<R: FromPayload>(
        &self,
        capability: &str,
        args: &Value,
        term: Duration,
    ) -> Result<impl Iterator<Item = Result<R>> + Send + use<R>> {
        if self.reached.get().is_none() {
            self.caller.reach(&self.runtime, &self.peer)?;
            self.reached.get_or_init(|| ());
        }
        let args = Payload::value(args)?;
        let answers = self.caller.ask(&self.runtime, &self.peer, capability, args, term)?;
        Ok(answers.map(|answer| decode(answer?)))
    }

    /// The conditions that the grant puts on a capability's arguments, and whether it allows others.
    fn conditions(&self, capability: &str) -> (Vec<(String, &Constraint)>, bool) {
        let capability: Capability = capability.parse().expect("it is built in");
        let links = self.caller.grants().iter().flat_map(|grant| grant.chain().ancestry());
        let all: Vec<_> =
            links.filter_map(|it| it.terms().rule_for(&capability)?.1.arguments.as_ref()).collect();
        let conditions = all.iter().flat_map(|arguments| &arguments.conditions);
        let conditions = conditions.map(|it| (it.field.to_string(), &it.constraint)).collect();
        (conditions, all.iter().all(|arguments| arguments.open))
    }

    /// Fits arguments to the grant: a task is spelt as the grant spells it, what the grant fixes is
    /// filled in, and what it does not list is left out, to be applied here.
    fn fit(&self, capability: &str, mut args: Map<String, Value>) -> Map<String, Value> {
        let (conditions, is_open) = self.conditions(capability);
        args.retain(|name, value| {
            !value.is_null() && (is_open || conditions.iter().any(|(listed, _)| listed == name))
        });
        let uuid = |task: &Value| task.as_str().map(TaskId::uuid_of);
        for (name, constraint) in conditions {
            let literals = match constraint {
                Constraint::Equals(literal) => std::slice::from_ref(literal),
                Constraint::OneOf(literals) => literals,
                _ => continue,
            };
            let mut values =
                literals.iter().filter_map(|it| serde_json::from_str(&it.value().to_string()).ok());
            let fitting = match args.get(&name) {
                Some(asked) if name == "task" => values.find(|it| uuid(it) == uuid(asked)),
                None if literals.len() == 1 => values.next(),
                _ => None,
            };
            args.extend(fitting.map(|value| (name, value)));
        }
        args
    }

    /// The arguments for a query, and what is left of its filter to apply here.
    fn split(&self, capability: &str, filter: &Filter) -> Result<(Map<String, Value>, Filter)> {
        // The capability says whether rows come with payloads and names.
        let asked = Filter { payloads: false, without_names: false, ..filter.clone() };
        let Ok(Value::Object(all)) = serde_json::to_value(asked) else {
            unreachable!("it is a map")
        };
        let mut args = self.fit(capability, all.clone());
        let is_whole = all.iter().all(|(name, value)| value.is_null() || args.contains_key(name));
        if !is_whole {
            args.remove("limit");
        }
        if filter.grant.is_some() && !args.contains_key("grant") {
            return Err(Error::Invalid("the audit grant does not allow a query by grant".into()));
        }
        let mut rest = Filter { grant: None, ..filter.clone() };
        rest.conditions.retain(|_| !args.contains_key("where"));
        Ok((args, rest))
    }
}

/// Whether a grant has filled in `args` that `filter` left open. A task's originator only says whose
/// task is meant.
fn is_narrower(args: &Map<String, Value>, filter: &Filter) -> bool {
    let asked = json!(filter);
    args.keys()
        .any(|name| asked[name].is_null() && !(name == "originator" && filter.task.is_some()))
}

/// The task in which `node` reads others' logs.
pub(super) fn audit_task(node: &Node, grant: Option<&Grant>) -> Result<Task> {
    match grant {
        Some(grant) if grant.terms().task.is_some() => node.join(grant),
        Some(grant) => node.new_task().under(grant).open(),
        None => {
            let task = node.new_task().allow("sealwire.audit.*").allow("sealwire.payloads.*");
            task.ttl(hours(24 * 30)).open()
        }
    }
}

impl Source for Remote {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn owner(&self) -> Option<Identity> {
        Some(self.peer.identity())
    }

    fn size(&self) -> Result<u64> {
        Ok(self.head()?.size)
    }

    fn rows(&self, filter: &Filter) -> Result<Rows> {
        let capability = QUERY[usize::from(filter.reads_payloads())];
        let (args, rest) = self.split(capability, filter)?;
        let is_narrowed = is_narrower(&args, filter);
        let rows = rows_of(pages(self.clone(), capability, args, hours(24))?, rest);
        if is_narrowed {
            rows.omitted.narrow();
        }
        Ok(rows)
    }

    fn follow(&self, filter: &Filter) -> Result<Rows> {
        let capability = FOLLOW[usize::from(filter.reads_payloads())];
        let (mut args, rest) = self.split(capability, filter)?;
        let is_narrowed = is_narrower(&args, filter);
        let remote = self.clone();
        let late = [
            (filter.outcome.is_some(), "outcome"),
            (filter.verdict.is_some(), "verdict"),
            (filter.refused, "refused"),
        ];
        if late.into_iter().any(|(is_set, name)| is_set && !args.contains_key(name)) {
            let why = "to follow by verdict or outcome, the audit grant must allow other arguments";
            return Err(Error::Invalid(why.into()));
        }
        let ask =
            move |args: &Map<_, _>| pages(remote.clone(), capability, args.clone(), FOLLOW_TERM);
        let mut pages = ask(&args)?;
        // The rows that asking anew would bring again.
        let can_resume = self.conditions(capability).1;
        let mut seen = BTreeSet::new();
        let pages = std::iter::from_fn(move || {
            loop {
                let failure = match pages.next()? {
                    Ok(mut page) => {
                        page.rows.retain(|row| seen.insert(row.position));
                        if let Some(from) = page.from.filter(|_| can_resume) {
                            args.insert("from".into(), from.into());
                            seen.clear();
                        }
                        return Some(Ok(page));
                    }
                    Err(error) => Failure::from(error),
                };
                let (ErrorKind::Cancelled | ErrorKind::Interrupted | ErrorKind::Unknown) =
                    failure.kind
                else {
                    return Some(Err(failure.into()));
                };
                match ask(&args) {
                    Ok(anew) => pages = anew,
                    Err(error) => return Some(Err(error)),
                }
            }
        });
        let rows = rows_of(pages, rest);
        if is_narrowed {
            rows.omitted.narrow();
        }
        Ok(rows)
    }
}

impl SourceExt for Remote {
    fn excerpt(&self, task: &Subject, with_payloads: bool) -> Result<Excerpt> {
        let capability = TASK[usize::from(with_payloads)];
        let args = [("task", json!(task.uuid)), ("originator", json!(task.originator))];
        let mut args = self.fit(capability, args.into_iter().map(|(k, v)| (k.into(), v)).collect());
        args.entry("task").or_insert(json!(task.uuid));
        let mut bytes = Vec::new();
        for chunk in self.stream::<Payload>(capability, &args.into(), hours(1))? {
            bytes.extend_from_slice(chunk?.data());
            (bytes.len() <= EXCERPT_BYTES_MAX).then_some(()).ok_or_else(|| self.nonsense())?;
        }
        let is_its_own = |excerpt: &Excerpt| excerpt.proofs.head.owner == self.peer.identity();
        Excerpt::decode(&bytes.into()).ok().filter(is_its_own).ok_or_else(|| self.nonsense())
    }

    fn related_tasks(&self, task: &Subject) -> Result<Vec<Uuid>> {
        let related: Capability = RELATED.parse().expect("it is built in");
        let mut links = self.caller.grants().iter().flat_map(|grant| grant.chain().ancestry());
        let is_free = links
            .all(|it| it.terms().rule_for(&related).is_some_and(|it| it.1.arguments.is_none()));
        if is_free { self.call(RELATED, &json!({ "to": task.uuid })) } else { Ok(Vec::new()) }
    }

    fn whole(&self, with_payloads: bool) -> Result<Whole> {
        let mut file =
            tempfile::NamedTempFile::new().map_err(Error::io("make a temporary file"))?;
        self.export(0, false, with_payloads, &mut file)?;
        let head = sealwire_log::ExportHeader::read(file.path())?.head;
        head.filter(|head| head.owner == self.peer.identity()).ok_or_else(|| self.nonsense())?;
        Ok(Whole { storage: Storage::export(file.into_temp_path()), taken: None })
    }
}
