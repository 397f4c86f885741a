//! What the page can ask. Each answer blocks.

use std::sync::Arc;

use anyhow::Result;
use sealwire::audit::Source;
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{Code, Identity, Outcome};
use serde_json::{Value, json};

use super::asked::Asked;
use super::command::Commands;
use super::integrity::Integrity;
use super::logs::Log;
use super::newcomers::Newcomers;
use crate::audit::sources::Opened;

pub struct Api {
    pub opened: Opened,
    pub commands: Commands,
    pub has_payloads: bool,
    logs: Vec<Log>,
    integrity: Integrity,
    pub newcomers: Newcomers,
}

/// The logs that can answer a question, and why the others cannot.
pub struct Readable {
    pub sources: Vec<Arc<dyn Source>>,
    pub warnings: Vec<String>,
}

impl Api {
    pub fn start(mut opened: Opened, commands: Commands, has_payloads: bool) -> Arc<Self> {
        let logs = Vec::from_iter(opened.sources.iter().map(Log::watch));
        opened.sources = logs.iter().map(|log| log.source.clone()).collect();
        let integrity = Integrity::start(&opened.sources);
        let newcomers = Newcomers::watch(std::mem::take(&mut opened.collections));
        Arc::new(Self { opened, commands, has_payloads, logs, integrity, newcomers })
    }

    /// `None` if there is no such question.
    pub fn answer(&self, path: &str, asked: &Asked) -> Result<Option<Value>> {
        Ok(Some(match path {
            "api/setting" => self.setting(),
            "api/state" => json!({
                "logs": Vec::from_iter(self.logs.iter().map(Log::state)),
                "integrity": self.integrity.state(self),
            }),
            "api/verify" => {
                self.integrity.verify_anew();
                Value::Null
            }
            "api/envelopes" => self.envelopes(asked)?,
            "api/newer" => self.newer(asked)?,
            "api/list" => self.list(asked)?,
            "api/envelope" => self.detail(asked)?,
            "api/tasks" => self.tasks(asked)?,
            "api/trace" => self.trace(asked)?,
            "api/evidence" => self.evidence(asked)?,
            "api/refusals" => self.refusals(asked)?,
            _ => return Ok(None),
        }))
    }

    /// What does not change while the page is served.
    fn setting(&self) -> Value {
        json!({
            "names": Vec::from_iter(self.opened.names.iter().map(|(name, _)| name)),
            "is_live": self.opened.sources.iter().all(|source| source.as_local().is_some()),
            "has_payloads": self.has_payloads,
            "choices": {
                "verdict": Code::ALL,
                "outcome": Outcome::ALL,
                "kind": EnvelopeKind::ALL,
                "direction": Direction::ALL,
            },
        })
    }

    /// An identity, with what the command calls it.
    pub fn party(&self, identity: impl Into<Option<Identity>>) -> Value {
        json!(identity.into().map(|id| json!({ "id": id, "name": self.opened.names.name(&id) })))
    }

    /// `options`, and `--payloads` if the page shows those.
    pub fn with_payloads(&self, mut options: Vec<String>) -> Vec<String> {
        options.extend(self.has_payloads.then(|| "--payloads".into()));
        options
    }

    /// One log that fails does not hide the others. It is an error if all do.
    pub fn readable(&self, filter: &Filter) -> Result<Readable> {
        let (mut sources, mut warnings) = (Vec::new(), Vec::new());
        for log in &self.logs {
            match log.check(filter) {
                Ok(()) => sources.push(log.source.clone()),
                Err(error) => warnings.push(format!(
                    "{} cannot be read, and is missing from this answer: {error:#}",
                    log.source.name()
                )),
            }
        }
        anyhow::ensure!(!sources.is_empty() || warnings.is_empty(), warnings.join("; "));
        warnings.extend(self.newcomers.warning());
        Ok(Readable { sources, warnings })
    }
}
