//! What caused what in a task, across nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sealwire_log::{Direction, EnvelopeKind, Filter};
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::{Chain, Link};
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::member::MemberId;
use sealwire_proto::record::Loss;
use sealwire_proto::{
    Capability, Code, Digest, Identity, LogId, Outcome, Payload, Position, StopCause, TaskId, Time,
    Verdict, Verifier,
};
use serde::{Serialize, Serializer};
use uuid::Uuid;

use super::opening::{Opened, Opener};
use super::{Source, Subject, words};
use crate::Failure;

/// The tasks that a trace follows beyond the one that was asked for.
const RELATED_TASKS_MAX: usize = 64;

/// A task's envelopes as a tree: each request with its replies and the requests that it caused.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// Depth first, and each step's children in the order of their sending.
    pub steps: Vec<Step>,
    /// Logs that could not be read or proven, and parts that are missing. They may quote a peer.
    pub warnings: Vec<String>,
    /// Why logs gave nothing of the task that was asked for. Each is among the warnings too.
    #[serde(skip)]
    pub failures: Vec<Failure>,
}

/// One envelope, with all that the logs say of it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// The envelope's identity, which is the same in every log.
    pub digest: Digest,
    /// The request that it answers, cancels or renews, or that its sender names as its cause.
    pub parent: Option<Digest>,
    /// How many of its ancestors are in the trace.
    pub depth: usize,
    /// Request, reply and so on.
    pub kind: EnvelopeKind,
    /// With the originator, it names the task.
    pub task: Uuid,
    /// Who asked for that task.
    pub originator: Identity,
    /// The user for whom the originator vouches.
    pub principal: Option<String>,
    /// Its signer.
    pub sender: Identity,
    /// To whom it is addressed.
    pub receiver: Identity,
    /// For a reply, cancel or renewal, that of the request.
    pub capability: Capability,
    /// Its idempotency key.
    pub key: Option<String>,
    /// The salted digest of its payload.
    pub commitment: Digest,
    /// When it was sealed, by the sender's clock.
    pub sent: Time,
    /// After this it is not admitted, and a request's handler is cancelled.
    pub deadline: Time,
    /// False for a forgery, whose fields are only what it claimed.
    pub is_authentic: bool,
    /// The receiver's first. `None` if no log here shows that it arrived.
    pub verdict: Option<Code>,
    /// When it got that verdict, by the receiver's clock.
    pub received: Option<Time>,
    /// For a request, how it ended. For a last reply, how it ends its request.
    pub outcome: Option<Outcome>,
    /// Why it was `cancelled`.
    pub stopped_by: Option<StopCause>,
    /// Set if its sender gave up on it, by that node's word. Evidence has none.
    #[serde(skip)]
    pub loss: Option<Loss>,
    /// When a request ended, by the receiver's clock.
    pub ended: Option<Time>,
    /// From the root down to the sender.
    pub grants: Vec<GrantLink>,
    /// The chains that it hands to the receiver, each from its root down.
    pub delegated: Vec<Vec<GrantLink>>,
    /// Those that came with it.
    pub approvals: Vec<GrantLink>,
    /// Each time that a log took it in: also as a `retry`, a `replay` or a forgery.
    pub sightings: Vec<Sighting>,
    /// Only in a trace with payloads, and in evidence that discloses it.
    #[serde(serialize_with = "payload_as_text", skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
    /// Its task's name, if the originator's log was read and has it. Evidence has none.
    pub task_name: Option<String>,
    /// See [`Row::traceback`](crate::log::Row::traceback). Only a trace with payloads has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceback: Option<String>,
    #[serde(skip)]
    pub(super) chain: Option<Chain>,
}

/// An envelope at one place in one log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sighting {
    /// Whose log it is.
    pub node: Identity,
    /// Which of that node's logs.
    pub log: LogId,
    /// Its place there.
    pub position: Position,
    /// When it was logged, by that node's clock.
    pub time: Time,
    /// Whether that node received it or sent it.
    pub direction: Direction,
    /// For a sent envelope it is the receipt's, and `None` without one.
    pub verdict: Option<Code>,
    /// The link, counted from 0 at the root, and the field that a refusal names.
    pub link: Option<usize>,
    /// The argument or header field that a refusal names.
    pub field: Option<String>,
    /// Whether it is under a head that the node signed.
    pub is_proven: bool,
    /// That node's members which were given the request, in turn. For one that it sent, the remote
    /// members that had it sent.
    pub members: Vec<MemberName>,
    /// Whose connection brought a replay or a forgery, by that node's word. Evidence has none.
    pub carrier: Option<Identity>,
    #[serde(skip)]
    pub(super) whole_verdict: Option<Verdict>,
}

/// One process of a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MemberName {
    /// Of one run of that process.
    pub id: MemberId,
    /// Its own key, if it is remote.
    pub key: Option<Identity>,
}

/// One grant of a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GrantLink {
    /// What names it in queries and revocations.
    pub digest: Digest,
    /// Who signed it.
    pub issuer: Identity,
    /// Who may use it.
    pub holder: Identity,
    /// By its issuer's clock.
    pub issued: Time,
    /// When it begins to hold.
    pub not_before: Time,
    /// Its own expiry. A link above it may end sooner.
    pub expires: Time,
    /// How many more times it may be delegated.
    pub depth: u8,
    /// With none, it is standing authority.
    pub task: Option<Uuid>,
    /// Only on the link that first names the task.
    pub principal: Option<String>,
    /// Each in plain words: `pay.send where amount <= 500, 3 uses, at did:key:…`.
    pub rules: Vec<String>,
}

impl GrantLink {
    /// When it holds, in words. Its start is given only if that is after its issue.
    pub fn validity(&self) -> String {
        match self.not_before > self.issued {
            true => format!("from {:.0} until {:.0}", self.not_before, self.expires),
            false => format!("until {:.0}", self.expires),
        }
    }

    fn of(link: &Link) -> Self {
        let terms = link.terms();
        Self {
            digest: link.digest(),
            issuer: terms.issuer,
            holder: terms.holder,
            issued: terms.issued,
            not_before: terms.not_before,
            expires: terms.expires,
            depth: terms.depth,
            task: terms.task.map(|task| task.uuid),
            principal: terms.principal.clone(),
            rules: terms.rules.iter().map(words::rule).collect(),
        }
    }
}

fn payload_as_text<S: Serializer>(payload: &Option<Payload>, out: S) -> Result<S::Ok, S::Error> {
    payload.as_ref().map(|payload| payload.view().to_text()).serialize(out)
}

/// Traces a task through all `sources`, with the requests of other tasks that caused it or that it
/// caused. A source that fails is a warning.
pub fn trace(sources: &[Arc<dyn Source>], task: &Subject) -> Trace {
    gather(sources, task, false)
}

/// Like [`trace`], with each envelope's payload and each failure's traceback.
pub fn trace_with_payloads(sources: &[Arc<dyn Source>], task: &Subject) -> Trace {
    gather(sources, task, true)
}

fn gather(sources: &[Arc<dyn Source>], task: &Subject, with_payloads: bool) -> Trace {
    let verifier = Verifier::default();
    let mut warnings = BTreeSet::new();
    let mut envelopes = Vec::new();
    let mut tasks = vec![*task];
    let mut done = 0;
    let mut failures = Vec::new();
    while let Some(&task) = tasks.get(done) {
        for source in sources {
            let mut warn = |text: String| _ = warnings.insert(format!("{}: {text}", source.name()));
            let excerpt = source.excerpt(&task, with_payloads).map_err(Failure::from);
            failures.extend(excerpt.as_ref().err().filter(|_| done == 0).cloned());
            let found = excerpt.map_err(crate::Error::from).and_then(|excerpt| {
                let opener = Opener::open(&excerpt.proofs, &verifier);
                opener.flaw.into_iter().for_each(&mut warn);
                if excerpt.archived > 0 {
                    warn(format!(
                        "{} entries of task {} are archived; name the directory of the archives (`--archives DIR`)",
                        excerpt.archived, task.uuid
                    ));
                }
                let is_of_task = |it: &Opened| task.covers(&it.header.scope.task);
                envelopes.extend(opener.envelopes.into_iter().filter(is_of_task));
                source.related_tasks(&task)
            });
            for related in found.map_err(|error| warn(error.to_string())).unwrap_or_default() {
                match related.into() {
                    known if tasks.contains(&known) => {}
                    _ if tasks.len() > RELATED_TASKS_MAX => {
                        warn(format!("only {RELATED_TASKS_MAX} related tasks were followed"));
                    }
                    related => tasks.push(related),
                }
            }
        }
        done += 1;
    }
    let mut trace = Trace::of(envelopes, |it| task.covers(it));
    for source in sources {
        if let Err(error) = annotate(&mut trace.steps, &**source, with_payloads) {
            warnings.insert(format!("{}: {error}", source.name()));
        }
    }
    trace.warnings.splice(..0, warnings);
    if with_payloads {
        trace.warn_of_missing_payloads();
    }
    Trace { failures, ..trace }
}

impl Trace {
    pub(super) fn warn_of_missing_payloads(&mut self) {
        let is_missing = |step: &&Step| step.payload.is_none() && !step.capability.reads_log();
        let count = self.steps.iter().filter(is_missing).count();
        self.warnings.extend((count > 0).then(|| {
            format!(
                "envelopes whose payloads are in none of these logs: {count}. They are erased, left \
                 out of a copy or were never stored"
            )
        }));
    }
}

/// Adds what no proof holds: tasks' names, the carriers of copies, losses and tracebacks.
fn annotate(steps: &mut [Step], source: &dyn Source, with_payloads: bool) -> crate::Result<()> {
    let Some(owner) = source.owner() else { return Ok(()) };
    let mut tasks = BTreeMap::<_, BTreeMap<_, _>>::new();
    for step in steps {
        tasks.entry((step.originator, step.task)).or_default().insert(step.digest, step);
    }
    for ((originator, task), mut steps) in tasks {
        let (task, originator) = (Some(task), Some(originator));
        let all = Filter { task, originator, without_names: true, ..Filter::default() };
        let name = match source.as_local().zip(task) {
            _ if originator != Some(owner) => None,
            Some((local, task)) => local.task_name(task)?,
            None if with_payloads => {
                let first = Filter { payloads: true, limit: Some(1), ..all.clone() };
                source.rows(&first)?.next().transpose()?.and_then(|row| row.task_name)
            }
            None => None,
        };
        for step in steps.values_mut().filter(|step| step.task_name.is_none()) {
            step.task_name = name.clone();
        }

        if steps.values().any(|step| step.sender == owner && step.verdict.is_none()) {
            for row in source.rows(&Filter { direction: Some(Direction::Out), ..all.clone() })? {
                let row = row?;
                if let Some(step) = steps.get_mut(&row.digest) {
                    step.loss = row.loss;
                }
            }
        }

        let received = Filter { direction: Some(Direction::In), ..all };
        let is_carried = |it: &Sighting| {
            it.node == owner
                && matches!(
                    it.verdict,
                    Some(Code::Replay | Code::BadSignature | Code::WrongReceiver)
                )
        };
        if steps.values().flat_map(|step| &step.sightings).any(is_carried) {
            for row in source.rows(&Filter { refused: true, ..received.clone() })? {
                let row = row?;
                let sightings = steps.get_mut(&row.digest).map(|step| &mut step.sightings);
                let mut sightings = sightings.into_iter().flatten();
                if let Some(it) = sightings.find(|it| is_carried(it) && it.position == row.position)
                {
                    it.carrier = row.carrier;
                }
            }
        }
        let outcome = Some(Outcome::Failed);
        if with_payloads && steps.values().any(|it| it.receiver == owner && it.outcome == outcome) {
            for row in source.rows(&Filter { outcome, payloads: true, ..received })? {
                let row = row?;
                if let Some(step) = steps.get_mut(&row.digest).filter(|_| row.traceback.is_some()) {
                    step.traceback = row.traceback;
                }
            }
        }
    }
    Ok(())
}

impl Trace {
    /// Keeps the wanted tasks' steps, with their ancestors and their descendants.
    pub(super) fn of(envelopes: Vec<Opened>, is_wanted: impl Fn(&TaskId) -> bool) -> Self {
        let mut steps = BTreeMap::<Digest, Step>::new();
        for opened in envelopes {
            let step = Step::new(opened);
            match steps.remove(&step.digest) {
                Some(known) => steps.insert(step.digest, known.merge(step)),
                None => steps.insert(step.digest, step),
            };
        }
        steps.values_mut().for_each(Step::settle);
        // Anyone can name any digest, so a parent counts only if the right party names it.
        let parent = |step: &Step| {
            let parent = steps.get(&step.parent?)?;
            let is_callers = matches!(step.kind, EnvelopeKind::Cancel | EnvelopeKind::Renew);
            let party = if is_callers { parent.sender } else { parent.receiver };
            (step.sender == party).then_some(parent.digest)
        };
        let parents: BTreeMap<_, _> = steps.values().map(|it| (it.digest, parent(it))).collect();
        let mut children = BTreeMap::<Option<Digest>, Vec<_>>::new();
        for step in steps.values() {
            let place = step.sightings.iter().find(|it| it.direction == Direction::Out);
            let order = (step.sent, place.map(|it| it.position), step.digest);
            children.entry(parents[&step.digest]).or_default().push(order);
        }
        children.values_mut().for_each(|siblings| siblings.sort_unstable());

        let is_own = |it: &Step| is_wanted(&TaskId { originator: it.originator, uuid: it.task });
        let mut above = BTreeSet::new();
        for step in steps.values().filter(|step| is_own(step)) {
            let mut ancestors = std::iter::successors(parents[&step.digest], |it| parents[it]);
            while ancestors.next().is_some_and(|ancestor| above.insert(ancestor)) {}
        }
        let below = |parent, depth, is_inside| {
            let children = children.get(&parent).into_iter().flatten().rev();
            children.map(move |&(_, _, child)| (child, depth, is_inside))
        };
        let mut trace = Self::default();
        let mut places = BTreeMap::new();
        let mut stack: Vec<_> = below(None, 0, false).collect();
        while let Some((digest, depth, is_inside)) = stack.pop() {
            let step = steps.remove(&digest).expect("each step has one parent");
            let is_inside = is_inside || is_own(&step);
            if let Some(&request) = parents[&digest].and_then(|parent| places.get(&parent)) {
                Step::add_child(&mut trace.steps[request], &step);
            }
            if is_inside || above.contains(&digest) {
                stack.extend(below(Some(digest), depth + 1, is_inside));
                places.insert(digest, trace.steps.len());
                trace.steps.push(Step { depth, ..step });
            }
        }
        let is_orphan = |step: &&Step| step.depth == 0 && step.parent.is_some();
        let orphans = trace.steps.iter().filter(is_orphan).count();
        trace.warnings.extend((orphans > 0).then(|| {
            format!("{orphans} of these envelopes name a cause or a request that is not shown here")
        }));
        trace
    }
}

impl Step {
    fn new(opened: Opened) -> Self {
        let Opened { digest, header, is_authentic, chain, payload, sightings, ending, .. } = opened;
        let route = header.route;
        let scope = header.scope;
        let extras = header.envelope.extras();
        let (parent, end) = match &header.envelope.kind {
            Kind::Reply { request, ending, .. } => (Some(*request), *ending),
            Kind::Cancel(request) | Kind::Renew(request) => (Some(request.digest), None),
            _ => (extras.cause, ending.map(|(ending, _)| ending)),
        };
        let links = |chain: &Chain| chain.links().map(GrantLink::of).collect::<Vec<_>>();
        Self {
            digest,
            parent,
            depth: 0,
            kind: (&header.envelope.kind).into(),
            task: scope.task.uuid,
            originator: scope.task.originator,
            principal: chain.as_ref().and_then(|chain| chain.principal()).map(String::from),
            sender: route.sender,
            receiver: route.receiver,
            capability: scope.capability,
            key: extras.key.clone(),
            commitment: header.envelope.commitment,
            sent: route.time,
            deadline: header.envelope.deadline,
            is_authentic,
            verdict: None,
            received: None,
            outcome: end.map(|it| it.outcome),
            stopped_by: end.and_then(|it| it.stopped_by),
            loss: None,
            ended: ending.map(|(_, time)| time),
            grants: chain.iter().flat_map(links).collect(),
            delegated: opened.delegated.iter().map(links).collect(),
            approvals: opened.approvals.iter().flat_map(links).collect(),
            sightings,
            payload,
            task_name: None,
            traceback: None,
            chain,
        }
    }

    /// Joins two logs' accounts of one envelope.
    fn merge(self, other: Self) -> Self {
        let (mut best, other) = if self.is_authentic { (self, other) } else { (other, self) };
        best.sightings.extend(other.sightings);
        best.payload = best.payload.or(other.payload);
        if other.ended.is_some() {
            best.outcome = other.outcome;
            best.stopped_by = other.stopped_by;
            best.ended = other.ended;
        }
        best
    }

    fn settle(&mut self) {
        let place = |it: &Sighting| (it.direction == Direction::In, it.time, it.node, it.position);
        self.sightings.sort_by_key(|it| (place(it), !it.is_proven, it.members.is_empty()));
        self.sightings.dedup_by_key(|it| (place(it), it.verdict));
        // Whoever copies or forges an envelope may get there first, and does not decide its verdict.
        let is_others = |code| matches!(code, Code::Replay | Code::BadSignature);
        let judged = self.sightings.iter().filter(|it| it.node == self.receiver);
        let first =
            judged.filter_map(|it| Some((it.verdict?, it.time))).min_by_key(|it| is_others(it.0));
        (self.verdict, self.received) = first.unzip();
    }

    /// Ends a request by its last reply.
    fn add_child(&mut self, child: &Self) {
        let is_answer = child.kind == EnvelopeKind::Reply && child.is_authentic;
        if is_answer && child.outcome.is_some() && self.ended.is_none() {
            self.outcome = child.outcome;
            self.stopped_by = child.stopped_by;
            self.ended = Some(child.sent);
        }
    }
}
