//! What the page can ask. Each answer blocks.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use sealwire::audit::{self, Source, Step, Subject};
use sealwire::internal::proto::check_name;
use sealwire::log::{EnvelopeKind, Filter};
use sealwire::{Aliases, Code, Identity, Outcome, Position, TaskId, Time};
use serde_json::{Value, json};

use super::envelopes::Search;
use super::integrity::Integrity;
use super::logs::Log;
use super::refusals;
use crate::audit::sources::Opened;
use crate::input;

/// A longer timeline is of no use to the eye.
const TRACE_STEPS_MAX: usize = 2000;

pub struct Api {
    logs: Vec<Arc<Log>>,
    names: Aliases,
    integrity: Arc<Integrity>,
}

impl Api {
    pub fn start(Opened { sources, names }: Opened) -> Arc<Self> {
        let logs = sources.into_iter().map(Log::watch).collect();
        Arc::new(Self { logs, names, integrity: Arc::default() })
    }

    /// `None` if there is no such question.
    pub fn answer(&self, path: &str, asked: &Parameters) -> Result<Option<Value>> {
        Ok(Some(match path {
            "api/setting" => self.setting(),
            "api/state" => json!({
                "logs": Vec::from_iter(self.logs.iter().map(|log| log.state())),
                "integrity": self.integrity.state(),
            }),
            "api/envelopes" => json!(self.search(asked)?.page(self.log(asked)?)?),
            "api/envelope" => self.envelope(asked)?,
            "api/trace" => self.trace(asked)?,
            "api/refusals" => {
                refusals::summary(&self.logs, asked.time("since")?, asked.time("until")?)
            }
            "api/verify" => {
                self.integrity.begin(self.sources());
                self.integrity.state()
            }
            _ => return Ok(None),
        }))
    }

    fn sources(&self) -> Vec<Arc<dyn Source>> {
        self.logs.iter().map(|log| log.source.clone()).collect()
    }

    /// What does not change while the page is served.
    fn setting(&self) -> Value {
        let names = self.names.iter().map(|(_, peer)| peer.identity());
        let names = names.map(|identity| (identity.to_string(), self.names.name(&identity)));
        let logs = self.logs.iter().map(|log| {
            let source = &log.source;
            let is_local = log.source.as_local().is_some();
            json!({ "source": source.name(), "owner": source.owner(), "is_local": is_local })
        });
        json!({
            "names": BTreeMap::from_iter(names),
            "logs": Vec::from_iter(logs),
            "verdicts": Code::ALL,
            "outcomes": Outcome::ALL,
            "kinds": EnvelopeKind::ALL,
        })
    }

    fn log(&self, asked: &Parameters) -> Result<&Log> {
        let log = asked.parsed::<usize>("log")?.and_then(|index| self.logs.get(index));
        Ok(log.context("log: there is no such log here")?)
    }

    fn identity(&self, asked: &Parameters, name: &str) -> Result<Option<Identity>> {
        asked.read(name, |text| self.names.resolve(text).map(|peer| peer.identity()))
    }

    fn search(&self, asked: &Parameters) -> Result<Search> {
        let is_refused = asked.text("verdict") == Some("refused");
        let filter = Filter {
            task: asked.name("task")?.map(TaskId::uuid_of),
            originator: self.identity(asked, "originator")?,
            principal: asked.name("principal")?.map(String::from),
            sender: self.identity(asked, "sender")?,
            receiver: self.identity(asked, "receiver")?,
            capability: asked.parsed("capability")?,
            grant: asked.parsed("grant")?,
            direction: asked.parsed("direction")?,
            kind: asked.parsed("kind")?,
            verdict: if is_refused { None } else { asked.parsed("verdict")? },
            outcome: asked.parsed("outcome")?,
            since: asked.time("since")?,
            until: asked.time("until")?,
            before: asked.parsed("before")?.map(Position),
            ..Filter::default()
        };
        Ok(Search { filter, is_refused, carrier: self.identity(asked, "carrier")? })
    }

    /// One envelope's row, and its step unless it has no header.
    fn envelope(&self, asked: &Parameters) -> Result<Value> {
        let source = &self.log(asked)?.source;
        let position = Position(asked.parsed("position")?.context("position: none is given")?);
        // A grant for one task answers only queries that name it.
        let filter = Filter { task: asked.name("task")?.map(TaskId::uuid_of), ..Filter::default() };
        let row = source.rows(&filter.within(position..Position(position.0.saturating_add(1))))?;
        let row = row.last().context("the log has no envelope at that position")??;
        let proof = source.as_local().and_then(|local| local.prove(position, false).ok());
        // A trace reads the whole task, but also shows what cannot be proven, and says why.
        let trace = match (proof, row.task) {
            (Some(proof), _) => {
                return Ok(json!({ "row": row, "step": proof.trace().steps.first() }));
            }
            (None, None) => return Ok(json!({ "row": row })),
            (None, Some(task)) => audit::trace(std::slice::from_ref(source), &task.into()),
        };
        let step = trace.steps.iter().find(|step| step.digest == row.digest);
        Ok(json!({ "row": row, "step": step, "warnings": trace.warnings }))
    }

    fn trace(&self, asked: &Parameters) -> Result<Value> {
        let task = Subject::named(asked.name("task")?.context("task: none is given")?);
        let task = Subject { originator: self.identity(asked, "originator")?, ..task };
        let trace = audit::trace(&self.sources(), &task);
        let steps: &[Step] = &trace.steps[..trace.steps.len().min(TRACE_STEPS_MAX)];
        let total = trace.steps.len();
        let warnings = &trace.warnings;
        Ok(json!({ "task": task.uuid, "steps": steps, "total": total, "warnings": warnings }))
    }
}

/// A request's query string. An error begins with the parameter's name.
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn of(query: Option<&str>) -> Self {
        Self(url::form_urlencoded::parse(query.unwrap_or("").as_bytes()).into_owned().collect())
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    fn name(&self, parameter: &str) -> Result<Option<&str>> {
        let name = self.text(parameter).map(|text| check_name("it", text));
        name.transpose().with_context(|| parameter.to_owned())
    }

    fn read<T, E: Into<anyhow::Error>>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let value = self.text(name).map(|text| parse(text.trim()).map_err(Into::into));
        value.transpose().with_context(|| name.to_owned())
    }

    fn parsed<T: FromStr<Err: Into<anyhow::Error>>>(&self, name: &str) -> Result<Option<T>> {
        self.read(name, str::parse)
    }

    fn time(&self, name: &str) -> Result<Option<Time>> {
        self.read(name, input::time)
    }
}
