//! `sealwire audit trace` and `evidence`

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use sealwire::audit::{self, GrantLink, MemberName, Sighting, Step, Subject};
use sealwire::internal::text::printable;
use sealwire::log::{Direction, EnvelopeKind};
use sealwire::{Aliases, Code, Digest, Identity, Time};

use super::proof;
use super::sources::{Opened, Sources};
use crate::exit::{self, Exit};
use crate::{Setting, input, output};

#[derive(clap::Args)]
struct Which {
    /// The task's name or UUID
    #[arg(value_parser = input::Name::new())]
    task: String,
    #[command(flatten)]
    sources: Sources,
    /// Whose task, if several identities have one of that name
    #[arg(long, value_name = "ID")]
    originator: Option<String>,
}

impl Which {
    fn open(&self, setting: &Setting) -> Result<(Opened, Subject)> {
        let opened = self.sources.open(setting)?;
        let subject = opened.subject(&self.task, self.originator.as_deref())?;
        Ok((opened, subject))
    }
}

/// Show what caused what in a task, across nodes, with grants, verdicts and timings
#[derive(clap::Args)]
#[command(mut_arg("under", |arg| arg.visible_alias("grant")), after_help = "\
Example:
  sealwire audit trace report ./alice ./worker tools.export")]
pub struct Trace {
    #[command(flatten)]
    which: Which,
    /// Show arguments and results too, and why requests failed
    #[arg(long)]
    payloads: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Trace {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let (Opened { sources, names, .. }, task) = self.which.open(setting)?;
        let trace = if self.payloads { audit::trace_with_payloads } else { audit::trace };
        let trace = trace(&sources, &task);
        output::warn(&trace.warnings);
        let printed = match (trace.steps.is_empty(), self.json) {
            (true, _) => Err(anyhow!("no envelope of task {:?} was found", self.which.task)),
            (false, true) => output::json([&trace]),
            (false, false) => {
                output::lines(tree(&trace.steps, &names))?;
                output::line(format_args!("\n{}", totals(&trace.steps)))
            }
        };
        match trace.failures.iter().map(|failure| exit::status_of(failure.kind)).max() {
            Some(status) => {
                let unread = trace.failures.len();
                let all = sources.len();
                Err(Exit(status, format!("{unread} of {all} logs could not be read")).into())
            }
            None => printed,
        }
    }
}

/// Print a task's envelopes with their proofs, as one line that `sealwire inspect` verifies offline
///
/// What it discloses is listed on stderr.
#[derive(clap::Args)]
#[command(mut_arg("under", |arg| arg.visible_alias("grant")), after_help = "\
Example:
  sealwire audit evidence report ./alice ./worker ./tools > report.evidence")]
pub struct Evidence {
    #[command(flatten)]
    which: Which,
    /// Disclose the payloads too
    #[arg(long)]
    payloads: bool,
}

impl Evidence {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let (Opened { sources, .. }, task) = self.which.open(setting)?;
        let evidence = audit::Evidence::gather(&sources, &task, self.payloads)?;
        output::warn(&evidence.trace().warnings);
        output::note(proof::disclosure(&evidence).join("\n"));
        output::line(evidence)
    }
}

/// Lines that are safe to print. Names are short, so each identity is spelt out at the end.
pub fn tree(steps: &[Step], names: &Aliases) -> Vec<String> {
    let (start, _) = period(steps);
    let (named, shown) = Default::default();
    let mut tree = Tree { names, start, named, shown };
    let mut task = None;
    let mut lines =
        Vec::from_iter(steps.first().map(|_| format!("from {start}, by each node's own clock")));
    for step in steps {
        // Beyond this a line would be all indentation.
        let indent = "  ".repeat(step.depth.min(32));
        if task.replace((step.originator, step.task)) != Some((step.originator, step.task)) {
            let originator = tree.name(step.originator);
            let name = step.task_name.as_ref().map(|name| format!(", named {name:?}"));
            let name = name.unwrap_or_default();
            lines.push(format!("{:11} {indent}task {} of {originator}{name}", "", step.task));
        }
        lines.push(format!("{:>11} {indent}{}", offset(start, step.sent), tree.headline(step)));
        lines.extend(
            tree.details(step).iter().map(|detail| format!("{:11} {indent}  | {detail}", "")),
        );
    }
    lines.extend(tree.named.first().map(|_| String::new()));
    lines.extend(
        tree.named.iter().map(|identity| format!("{:>11} is {identity}", names.name(identity))),
    );
    lines.iter().map(|line| printable(line)).collect()
}

/// When the first envelope was sent, and when the last thing happened to any.
pub fn period(steps: &[Step]) -> (Time, Time) {
    let start = steps.iter().map(|step| step.sent).min().unwrap_or_default();
    let logged = steps.iter().flat_map(|step| &step.sightings).map(|it| it.time);
    let ended = steps.iter().filter_map(|step| step.ended);
    (start, logged.chain(ended).fold(start, Time::max))
}

/// The whole trace in numbers.
pub fn totals(steps: &[Step]) -> String {
    let requests = steps.iter().filter(|step| step.kind == EnvelopeKind::Request).count();
    let agents = BTreeSet::from_iter(steps.iter().flat_map(|it| [it.sender, it.receiver])).len();
    let sightings = steps.iter().flat_map(|step| &step.sightings);
    let refusals = sightings.filter(|it| it.verdict.is_some_and(Code::is_refusal)).count();
    let (start, end) = period(steps);
    let last = offset(start, end);
    format!("requests: {requests}, agents: {agents}, refusals: {refusals}, last event: {last}")
}

/// A step's verdict and its end. A duration runs from arrival to end, by the receiver's clock.
pub fn result(step: &Step) -> String {
    let mut facts =
        vec![step.verdict.map_or("no verdict in these logs".into(), |it| it.to_string())];
    facts.extend(step.loss.map(|loss| format!("given up as {loss}")));
    match (step.outcome, step.ended.zip(step.received)) {
        (Some(outcome), Some((ended, received))) => {
            facts.push(format!("{outcome} after {:.1?}", ended.since(received)));
        }
        (Some(outcome), None) => facts.push(outcome.to_string()),
        (None, _) if (step.kind, step.verdict) == (EnvelopeKind::Request, Some(Code::Admitted)) => {
            facts.push("no ending in these logs".into());
        }
        (None, _) => {}
    }
    facts.extend(step.stopped_by.map(|cause| format!("stopped by: {cause}")));
    facts.join(", ")
}

/// Whether there is more to say of it than its place.
pub fn is_notable(it: &Sighting) -> bool {
    !it.is_proven || (it.direction == Direction::In && it.verdict != Some(Code::Admitted))
}

/// What one log made of an envelope, and when, counted from `start`.
pub fn sighting(it: &Sighting, start: Time, names: &Aliases) -> String {
    let mut line = it.verdict.map_or("sent".into(), |code| code.to_string());
    line.extend(it.link.map(|link| format!(" at link {}", link + 1)));
    line.extend(it.field.as_ref().map(|field| format!(" in {field:?}")));
    line.extend(it.carrier.map(|carrier| format!(", carried by {}", names.name(&carrier))));
    let proof = if it.is_proven { "" } else { ", NOT PROVEN" };
    let (node, time) = (names.name(&it.node), offset(start, it.time));
    format!("{line}: logged at {node} {}, {time}{proof}", it.position)
}

pub fn offset(from: Time, to: Time) -> String {
    let (sign, span) = if to < from { ('-', from.since(to)) } else { ('+', to.since(from)) };
    if span.as_secs() < 1000 {
        format!("{sign}{span:.1?}")
    } else {
        format!("{sign}{}", sealwire::internal::text::span(span))
    }
}

struct Tree<'a> {
    names: &'a Aliases,
    start: Time,
    named: BTreeSet<Identity>,
    /// Grants whose terms have been printed.
    shown: BTreeSet<Digest>,
}

impl Tree<'_> {
    fn name(&mut self, identity: Identity) -> String {
        self.named.insert(identity);
        self.names.name(&identity)
    }

    fn headline(&mut self, step: &Step) -> String {
        let what = match step.kind {
            EnvelopeKind::Request => step.capability.to_string(),
            kind => kind.to_string(),
        };
        let forged = if step.is_authentic { "" } else { ", FORGED: its sender did not sign it" };
        format!(
            "{} -> {} {what}: {}{forged}",
            self.name(step.sender),
            self.name(step.receiver),
            result(step)
        )
    }

    fn details(&mut self, step: &Step) -> Vec<String> {
        let mut details = Vec::from_iter(step.principal.as_ref().map(|it| format!("for {it:?}")));
        details.extend(step.key.as_ref().map(|key| format!("key {key:?}")));
        details.extend(step.grants.iter().map(|link| self.link("under", link)));
        let delegated = step.delegated.iter().filter_map(|chain| chain.last());
        details.extend(delegated.map(|link| self.link("delegates", link)));
        details.extend(step.approvals.iter().map(|link| self.link("approved by", link)));
        details
            .extend(step.payload.iter().map(|it| format!("payload {}", audit::payload_text(it))));
        let traceback = step.traceback.iter().flat_map(|text| text.trim_end().lines());
        details.extend(traceback.map(|line| format!("traceback: {line}")));
        let (notable, plain): (Vec<_>, Vec<_>) =
            step.sightings.iter().partition(|it| is_notable(it));
        let places: Vec<_> =
            plain.iter().map(|it| format!("{} {}", self.name(it.node), it.position)).collect();
        let places = (!places.is_empty()).then(|| format!("logged at {}; ", places.join(", ")));
        details.push(format!(
            "{}payload commitment {:.16}",
            places.unwrap_or_default(),
            step.commitment
        ));
        details.extend(step.sightings.iter().filter_map(|sighting| self.members(sighting)));
        for sighting in notable {
            details.push(self.sighting(sighting));
            details.extend(step.explain(sighting, self.names).map(|it| format!("  {}", it.reason)));
        }
        details
    }

    fn link(&mut self, role: &str, link: &GrantLink) -> String {
        let issuer = self.name(link.issuer);
        let holder = self.name(link.holder);
        let line = format!("{role} {:.12} {issuer} -> {holder}", link.digest);
        if !self.shown.insert(link.digest) {
            return line;
        }
        format!("{line}: {}; {}", self.names.name_in(&link.rules.join("; ")), link.validity())
    }

    fn members(&mut self, at: &Sighting) -> Option<String> {
        let name = |member: &MemberName| match member.key {
            Some(key) => format!("{} (remote {})", member.id, self.name(key)),
            None => member.id.to_string(),
        };
        let names: Vec<_> = at.members.iter().map(name).collect();
        let role = if at.direction == Direction::In { "given to" } else { "sent for" };
        (!names.is_empty()).then(|| format!("{role} member {}", names.join(", then ")))
    }

    fn sighting(&mut self, it: &Sighting) -> String {
        self.named.extend(it.carrier.into_iter().chain([it.node]));
        sighting(it, self.start, self.names)
    }
}
