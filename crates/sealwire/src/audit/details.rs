//! One envelope, with its arguments, replies and error.

mod text;

use std::sync::Arc;

use sealwire_log::internal::RowExt;
use sealwire_log::{Direction, EnvelopeKind, Filter, Row};
use sealwire_proto::Verifier;
use sealwire_proto::admission::{Attempt, UNLISTED, check_rules};
use sealwire_proto::envelope::Scope;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::limits::RULES;
use serde::Serialize;

use super::logs::Names;
use super::opening::Opener;
use super::{Sighting, Source, Step, Trace, excerpt, words};
use crate::model::clock::Clock;
use crate::{Aliases, Error, Identity, Outcome, Position, Refusal, Result, TaskId};

/// A longer stream is shown by its first parts and its last.
const REPLIES_MAX: usize = 100;
/// The first parts end sooner if they would come to more than this.
const REPLY_BYTES_MAX: usize = 16 << 20;

/// All that one log says of one envelope.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Details {
    /// Whose log it is.
    pub node: Option<Identity>,
    /// The envelope, with its `payload`, `error` and `traceback` if payloads were asked for.
    #[serde(flatten)]
    pub row: Row,
    /// What became of it, in a sentence or two.
    pub summary: String,
    /// Why it was refused.
    pub refusal: Option<Explanation>,
    /// Its grants and approvals, and whether it is proven. `None` for bytes that were no envelope.
    pub step: Option<Step>,
    /// For a request: the first hundred, or as many as make 16 MiB, and the last.
    pub replies: Vec<Row>,
    /// How many lie between those.
    pub replies_left_out: u64,
    /// What could not be read or proven. They may quote a peer.
    pub warnings: Vec<String>,
}

/// A refusal in the words that its caller got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// What failed.
    pub reason: String,
    /// What its sender could do about it.
    pub hint: String,
    /// The failing one of the step's `grants`, counted from 0.
    pub link: Option<usize>,
    /// The failing limits, as they stand in that link's `rules`.
    pub failing: Vec<String>,
}

impl Step {
    /// Why it was refused at `sighting`, which is one of its own. With its payload, this can name an
    /// argument that the grant does not list.
    pub fn explain(&self, sighting: &Sighting, names: &Aliases) -> Option<Explanation> {
        let mut verdict = sighting.whole_verdict.clone().filter(|it| it.refusal().is_some())?;
        let payload = self.payload.as_ref().map(|payload| payload.view());
        let (receiver, capability) = (&self.receiver, &self.capability);
        if let (Some(UNLISTED), Some(chain), Some(payload)) =
            (verdict.field(), &self.chain, payload)
        {
            let attempt = Attempt {
                receiver,
                capability,
                payload,
                commitment: None,
                salt: None,
                rules: RULES,
            };
            let named = check_rules(chain, attempt).err();
            verdict = named.filter(|it| it.link() == verdict.link()).unwrap_or(verdict);
        }
        let link = verdict.link().filter(|_| match verdict.field() {
            Some("grants" | "approvals") => {
                verdict.refusal() == Some(crate::Code::ApprovalRequired)
            }
            _ => true,
        });
        let failed = self.chain.as_ref().zip(link).and_then(|(chain, at)| chain.links().nth(at));
        let rule = failed.and_then(|link| link.terms().rule_for(capability));
        let failing = rule.map(|(_, rule)| words::failing(rule, &verdict)).unwrap_or_default();
        let task = TaskId { originator: self.originator, uuid: self.task };
        let scope = Scope { task, capability: capability.clone(), chain: self.chain.clone() };
        // The reader is not the sender, so nobody is called "you".
        let refusal =
            Refusal::explain(verdict, Identity([0; 32]), *receiver, &scope, payload, names);
        Some(Explanation {
            reason: refusal.reason().into(),
            hint: refusal.hint().into(),
            link,
            failing,
        })
    }
}

/// The envelope at `position` of `source`. Its task is named from any of `others` too. Under a grant
/// for one task, `within` must name that task; its `payloads` says whether to read those.
pub fn show(
    source: &Arc<dyn Source>,
    position: Position,
    within: &Filter,
    others: &[Arc<dyn Source>],
    names: &Aliases,
) -> Result<Details> {
    let mut rows = source.rows(&within.within(position..Position(position.0.saturating_add(1))))?;
    let Some(mut row) = rows.by_ref().last().transpose()? else {
        return Err(Error::Invalid(match rows.omissions().archived {
            Some(_) => format!(
                "position {position} is archived; name the directory of the archives (`--archives DIR`)"
            ),
            None if rows.omissions().is_narrowed => format!(
                "position {position} is not in the part of {}'s log that the audit grant allows",
                source.name()
            ),
            None => format!("{} has no envelope at position {position}", source.name()),
        }));
    };
    let mut task_names = Names::new(others);
    task_names.fill(&mut row)?;
    let mut warnings = Vec::new();
    if within.payloads {
        complete(&mut row, source, others, &mut warnings);
    }
    if within.payloads && row.kind.is_some() && row.payload.is_none() {
        warnings.push("its payload is not in this log: it was erased, or never stored here".into());
    }
    let mut step = step_of(source, &row, &mut warnings);
    let refusal = step.as_mut().and_then(|step| {
        step.task_name = row.task_name.clone();
        let step = Step { payload: row.payload.clone(), ..step.clone() };
        let is_this = |it: &&Sighting| match row.direction {
            Direction::In => it.direction == Direction::In && it.position == position,
            Direction::Out => it.direction == Direction::In && it.verdict == row.verdict,
        };
        step.explain(step.sightings.iter().find(is_this)?, names)
    });

    let (mut replies, replies_left_out) = match row.kind {
        Some(EnvelopeKind::Request) => {
            replies(source, &Filter { answers: Some(position), ..within.clone() })?
        }
        _ => Default::default(),
    };
    replies.iter_mut().for_each(|reply| reply.task_name = row.task_name.clone());
    let summary = words::fate(&row, Clock::system().now());
    let node = source.owner();
    Ok(Details { node, row, summary, refusal, step, replies, replies_left_out, warnings })
}

/// Takes a payload or a traceback that `row` lacks from another log that has its envelope.
fn complete(
    row: &mut Row,
    source: &Arc<dyn Source>,
    others: &[Arc<dyn Source>],
    warnings: &mut Vec<String>,
) {
    let (task, originator, sender, kind) = (row.task, row.originator, row.sender, row.kind);
    let alike = Filter { task, originator, sender, kind, without_names: true, ..Filter::default() };
    let has_failed = kind == Some(EnvelopeKind::Request) && row.outcome == Some(Outcome::Failed);
    let (mut has_receiver, digest) = (false, row.digest);
    for log in others.iter().filter(|log| log.as_local().is_some() && task.is_some()) {
        let is_receiver = log.owner() == row.receiver;
        has_receiver |= is_receiver;
        let is_needed =
            row.payload.is_none() || (has_failed && is_receiver && row.traceback.is_none());
        if !is_needed || Arc::ptr_eq(log, source) || !(is_receiver || log.owner() == sender) {
            continue;
        }
        let copy = || {
            let at = log
                .rows(&alike)
                .ok()?
                .map_while(Result::ok)
                .find(|it| it.digest == digest)?
                .position;
            let there = Filter { payloads: true, ..alike.within(at..Position(at.0 + 1)) };
            log.rows(&there).ok()?.next()?.ok()
        };
        let Some(copy) = copy() else { continue };
        row.traceback = row.traceback.take().or(copy.traceback);
        if row.payload.is_none() && copy.payload.is_some() {
            row.set_payload(copy.payload);
            warnings.push(format!("its payload is not in this log, and is from {}", log.name()));
        }
    }
    if has_failed && row.traceback.is_none() && !has_receiver {
        warnings.push("a handler's traceback is only in its own node's directory".into());
    }
}

/// The first replies and the last, with how many lie between. It reads no payload of those.
fn replies(source: &Arc<dyn Source>, all: &Filter) -> Result<(Vec<Row>, u64)> {
    let (mut replies, mut left_out, mut bytes) = (Vec::new(), 0, 0);
    for reply in source.rows(&Filter { payloads: false, ..all.clone() })? {
        let reply = reply?;
        if replies.len() > REPLIES_MAX || (replies.len() > 1 && bytes > REPLY_BYTES_MAX) {
            replies.pop();
            left_out += 1;
        }
        bytes += reply.payload_bytes.filter(|_| all.payloads).unwrap_or(0);
        replies.push(reply);
    }
    if all.payloads {
        let listed = std::mem::take(&mut replies);
        let (first, last) = listed.split_at(listed.len() - usize::from(left_out > 0));
        for (from, to) in [first, last].into_iter().filter_map(|run| run.first().zip(run.last())) {
            let run = all.within(from.position..Position(to.position.0 + 1));
            replies.extend(source.rows(&run)?.collect::<Result<Vec<_>>>()?);
        }
    }
    Ok((replies, left_out))
}

fn step_of(source: &Arc<dyn Source>, row: &Row, warnings: &mut Vec<String>) -> Option<Step> {
    let task = TaskId { originator: row.originator?, uuid: row.task? };
    if let Some(proof) = source.as_local().and_then(|local| local.prove(row.position, false).ok()) {
        return proof.trace().steps.first().cloned();
    }
    // As after a crash, when no head covers it yet.
    if let Some(reader) = source.as_local().and_then(|local| local.reader().ok())
        && let Ok(proofs) = excerpt::prove(&reader, row.position, false)
    {
        let verifier = Verifier::default();
        let opener = Opener::open(&proofs, &verifier);
        warnings.extend(opener.flaw);
        return Trace::of(opener.envelopes, |_| true).steps.pop();
    }
    // A node that is asked proves only whole tasks.
    let trace = super::trace(std::slice::from_ref(source), &task.into());
    warnings.extend(trace.warnings);
    trace.steps.into_iter().find(|step| step.digest == row.digest)
}
