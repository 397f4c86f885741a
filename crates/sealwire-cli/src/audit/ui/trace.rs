//! A task's timeline in the words of `audit trace`, and its evidence.

use std::collections::BTreeSet;

use anyhow::Result;
use sealwire::audit::{self, Evidence, Sighting, Step, Subject};
use sealwire::log::{Direction, EnvelopeKind};
use sealwire::{Code, Time};
use serde_json::{Value, json};

use super::api::Api;
use super::asked::Asked;
use super::envelopes::link;
use crate::audit::{proof, short, trace};

const PAGE_STEPS: usize = 500;

impl Api {
    fn subject(&self, asked: &Asked) -> Result<Subject> {
        self.opened.subject(asked.required("task")?, asked.text("originator"))
    }

    pub fn trace(&self, asked: &Asked) -> Result<Value> {
        let task = self.subject(asked)?;
        let found = audit::trace(&self.opened.sources, &task);
        let (start, end) = trace::period(&found.steps);
        let own = Vec::from_iter(found.steps.iter().filter(|step| step.task == task.uuid));
        let originators = BTreeSet::from_iter(own.iter().map(|step| step.originator));
        let admitted = own.iter().filter(|step| step.verdict == Some(Code::Admitted));
        let principals = BTreeSet::from_iter(admitted.filter_map(|step| step.principal.as_ref()));
        let is_shown = |step: &&Step| asked.text("replies").is_some() || !is_plain_reply(step);
        let shown = Vec::from_iter(found.steps.iter().filter(is_shown));
        let from = asked.parsed("from")?.unwrap_or(0);
        let steps = shown.iter().skip(from).take(PAGE_STEPS).map(|step| self.step(step, start));
        let options = Vec::from_iter(task.originator.map(|it| format!("--originator={it}")));
        let options = self.with_payloads(options);
        Ok(json!({
            "task": task.uuid,
            "name": own.iter().find_map(|step| step.task_name.as_ref()),
            "originators": Vec::from_iter(originators.into_iter().map(|it| self.party(it))),
            "principals": principals,
            "start": start,
            "micros": end.0 - start.0,
            "end": trace::offset(start, end),
            "totals": trace::totals(&found.steps),
            "steps": Vec::from_iter(steps),
            "hidden_replies": found.steps.len() - shown.len(),
            "part": { "from": from, "size": PAGE_STEPS, "total": shown.len() },
            "read": format!("{:.0}", crate::setting::now()),
            "warnings": found.warnings,
            "command": self.commands.line(&["trace", &task.uuid.to_string()], &options),
        }))
    }

    /// What `audit evidence` prints. It discloses payloads only if that is asked for too.
    pub fn evidence(&self, asked: &Asked) -> Result<Value> {
        let with_payloads = self.has_payloads && asked.text("payloads").is_some();
        let evidence =
            Evidence::gather(&self.opened.sources, &self.subject(asked)?, with_payloads)?;
        let notes = [evidence.trace().warnings.clone(), proof::disclosure(&evidence)].concat();
        Ok(json!({ "text": format!("{evidence}\n"), "notes": notes }))
    }

    fn step(&self, step: &Step, start: Time) -> Value {
        let micros = |time: Time| time.0.saturating_sub(start.0);
        // A receipt shows a place in a log that may not be here.
        let is_here = |it: &&Sighting| {
            self.opened.sources.iter().any(|source| source.owner() == Some(it.node))
        };
        let open = |it: &Sighting| link(Some(it.node), it.position, step.digest);
        let is_judged =
            |it: &&Sighting| it.direction == Direction::In && it.verdict == step.verdict;
        let mut here = step.sightings.iter().filter(is_here);
        let main = here.clone().find(is_judged).or(here.next());
        let note = |it: &Sighting| {
            json!({
                "text": trace::sighting(it, start, &self.opened.names),
                "open": Some(it).filter(is_here).map(open),
                "at": micros(it.time),
                "is_refused": it.verdict.is_some_and(Code::is_refusal),
            })
        };
        let notes = step.sightings.iter().filter(|it| trace::is_notable(it)).map(note);
        json!({
            "open": main.map(open),
            "depth": step.depth,
            "kind": step.kind,
            "task": step.task,
            "task_label": step.task_name.clone().unwrap_or_else(|| short::of_task(step.task)),
            "sender": self.party(step.sender),
            "receiver": self.party(step.receiver),
            "capability": step.capability,
            "offset": trace::offset(start, step.sent),
            "result": trace::result(step),
            "verdict": step.verdict,
            "outcome": step.outcome,
            "is_refused": step.verdict.is_some_and(Code::is_refusal),
            "is_forged": !step.is_authentic,
            "sent": micros(step.sent),
            "received": step.received.map(micros),
            "ended": step.ended.map(micros),
            "notes": Vec::from_iter(notes),
        })
    }
}

/// Its request's line says all that there is to say of it.
fn is_plain_reply(step: &Step) -> bool {
    (step.kind, step.verdict) == (EnvelopeKind::Reply, Some(Code::Admitted))
        && step.depth > 0
        && !step.sightings.iter().any(trace::is_notable)
}
