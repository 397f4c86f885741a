//! Which envelopes a query asks for.

use std::ops::Range;

use sealwire_proto::constraint::Condition;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::{Code, Digest, Identity, Outcome, Pattern, Payload, Position, Time};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::row::{Direction, Row};
use crate::headers::{EnvelopeKind, Envelopes};

/// An envelope must meet every condition that is set. More may come, so end a literal with
/// `..Filter::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// The task's UUID. [`TaskId::uuid_of`](sealwire_proto::TaskId::uuid_of) gives that of a name.
    pub task: Option<Uuid>,
    /// Who asked for the task.
    pub originator: Option<Identity>,
    /// The user for whom the originator vouches.
    pub principal: Option<String>,
    /// The signer, whoever brought it.
    pub sender: Option<Identity>,
    /// To whom it is addressed.
    pub receiver: Option<Identity>,
    /// Any capability that this matches.
    pub capability: Option<Pattern>,
    /// Any link of its chain, of a chain that it delegates, or of an approval.
    pub grant: Option<Digest>,
    /// Received, or sent.
    pub direction: Option<Direction>,
    /// Requests, replies and so on.
    pub kind: Option<EnvelopeKind>,
    /// A sent envelope has none until its receipt comes.
    pub verdict: Option<Code>,
    /// Only requests that have ended have one.
    pub outcome: Option<Outcome>,
    /// Logged at or after this time.
    pub since: Option<Time>,
    /// Logged before this time.
    pub until: Option<Time>,
    /// For paging: the last position already seen.
    pub after: Option<Position>,
    /// For paging backwards: only envelopes at earlier positions.
    pub before: Option<Position>,
    /// At most this many rows, from the oldest.
    pub limit: Option<u64>,
    /// Whose connection brought it. Only received envelopes have one.
    pub carrier: Option<Identity>,
    /// Only the replies to the request at this position.
    pub answers: Option<Position>,
    /// Only those with a verdict other than `admitted` and `retry`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
    /// Conditions on its payload, in the words of a grant's: `"cents > 10000".parse()?`. Other
    /// arguments make no difference.
    #[serde(rename = "where", skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// Gives each row its `payload`, and a failed request its `error` and `traceback`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub payloads: bool,
    /// Leaves `task_name` out, which saves a read for each task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_names: bool,
}

fn allows<T: PartialEq>(wanted: Option<T>, actual: T) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
}

impl Filter {
    /// This filter, for only these positions.
    pub fn within(&self, positions: Range<Position>) -> Self {
        let after = self.after.max(positions.start.0.checked_sub(1).map(Position));
        let before = self.before.map_or(positions.end, |before| before.min(positions.end));
        Self { after, before: Some(before), ..self.clone() }
    }

    /// Whether answering it discloses anything of payloads.
    pub fn reads_payloads(&self) -> bool {
        self.payloads || !self.conditions.is_empty()
    }

    /// Whether `payload` meets the conditions. `None` if that cannot be told, as when it is erased.
    pub fn allows_payload(&self, payload: Option<&Payload>) -> Option<bool> {
        let mut verdict = Some(true);
        for condition in &self.conditions {
            match payload?.view().as_value().map_or(Some(false), |args| condition.is_met_by(args)) {
                Some(false) => return Some(false),
                Some(true) => {}
                None => verdict = None,
            }
        }
        verdict
    }

    /// Whether `payload` has each argument that the conditions name. `None` if it is gone, or there
    /// are no conditions.
    pub fn finds_arguments(&self, payload: Option<&Payload>) -> Option<bool> {
        let args = payload.filter(|_| !self.conditions.is_empty())?.view().as_value();
        Some(args.is_some_and(|args| self.conditions.iter().all(|it| it.finds_argument(args))))
    }

    /// Whether a row that a wider filter found meets this one too. `limit` and `conditions` are
    /// not asked, and `grant` is compared only with the last link of a row's chain.
    pub fn allows_row(&self, row: &Row) -> bool {
        fn has<T: PartialEq>(wanted: &Option<T>, actual: &Option<T>) -> bool {
            wanted.is_none() || wanted == actual
        }
        let covers = |pattern: &Pattern| row.capability.iter().any(|name| pattern.matches(name));
        self.allows_time(row.time)
            && self.allows_position(row.position)
            && allows(self.direction, row.direction)
            && self.capability.as_ref().is_none_or(covers)
            && has(&self.task, &row.task)
            && has(&self.originator, &row.originator)
            && has(&self.principal, &row.principal)
            && has(&self.sender, &row.sender)
            && has(&self.receiver, &row.receiver)
            && has(&self.grant, &row.grant)
            && has(&self.kind, &row.kind)
            && has(&self.carrier, &row.carrier)
            && self.allows_reference(row.kind, row.about)
            && self.allows_verdict(row.verdict)
            && has(&self.outcome, &row.outcome)
    }

    fn allows_time(&self, time: Time) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    fn allows_reference(&self, kind: Option<EnvelopeKind>, about: Option<Position>) -> bool {
        self.answers.is_none() || (kind, about) == (Some(EnvelopeKind::Reply), self.answers)
    }

    fn allows_position(&self, position: Position) -> bool {
        self.after < Some(position) && self.before.is_none_or(|before| position < before)
    }

    /// The indices of the envelopes of entry `number` that meet all that a header can decide.
    pub(super) fn choose(&self, number: u64, burst: &Envelopes) -> Vec<usize> {
        let carrier = burst.carrier.map(|place| burst.identity(place));
        let direction = if carrier.is_some() { Direction::In } else { Direction::Out };
        if !(self.allows_time(burst.time)
            && allows(self.direction, direction)
            && allows(self.carrier.map(Some), carrier)
            && allows(self.sender, burst.identity(burst.sender))
            && allows(self.receiver, burst.identity(burst.receiver)))
        {
            return Vec::new();
        }
        let mut is_under_grant = Vec::with_capacity(burst.grants.len());
        for grant in &burst.grants {
            let is_below = grant.parent.is_some_and(|parent| is_under_grant[parent as usize]);
            is_under_grant.push(is_below || self.grant == Some(grant.digest));
        }
        let scopes = Vec::from_iter(burst.scopes.iter().map(|scope| {
            let principal = burst.grant_of(scope).and_then(|grant| grant.principal.as_deref());
            allows(self.task, scope.task)
                && allows(self.originator, burst.identity(scope.originator))
                && allows(self.principal.as_deref().map(Some), principal)
                && self.capability.as_ref().is_none_or(|it| it.matches(&scope.capability))
        }));
        let is_allowed = |&index: &usize| {
            let header = &burst.headers[index];
            let carries_grant = || {
                let attached = header.extras.iter().flat_map(|extras| &extras.attached);
                let own = &burst.scopes[header.scope as usize].grant;
                own.iter().chain(attached).any(|&place| is_under_grant[place as usize])
            };
            scopes[header.scope as usize]
                && self.allows_position(Position::new(number, index))
                && allows(self.kind, header.kind)
                && self.allows_reference(Some(header.kind), header.about)
                && (self.grant.is_none() || carries_grant())
        };
        (0..burst.headers.len()).filter(is_allowed).collect()
    }

    pub(super) fn allows_verdict(&self, verdict: Option<Code>) -> bool {
        allows(self.verdict.map(Some), verdict)
            && (!self.refused || verdict.is_some_and(Code::is_refusal))
    }

    pub(super) fn allows_outcome(&self, outcome: Option<Outcome>) -> bool {
        allows(self.outcome.map(Some), outcome)
    }
}
