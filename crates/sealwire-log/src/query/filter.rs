//! Which envelopes a query asks for.

use std::ops::Range;

use sealwire_proto::burst::Message;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Code, Digest, Identity, Outcome, Pattern, Position, Time};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::row::{Direction, EnvelopeKind, Row};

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

    pub(crate) fn allows_entry(&self, entry: &Entry) -> bool {
        let direction = match entry.event() {
            Event::Received(_) | Event::Garbled { .. } => Direction::In,
            Event::Sent(_) => Direction::Out,
            _ => return false,
        };
        allows(self.direction, direction) && self.allows_time(entry.time())
    }

    /// Whether a row that a wider filter found meets this one too. `limit` is not asked, and `grant`
    /// is compared only with the last link of a row's chain.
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
            && has(&self.verdict, &row.verdict)
            && has(&self.outcome, &row.outcome)
    }

    fn allows_time(&self, time: Time) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    pub(super) fn allows_position(&self, position: Position) -> bool {
        self.after < Some(position) && self.before.is_none_or(|before| position < before)
    }

    pub(crate) fn allows_header(&self, message: Message<'_>) -> bool {
        let (route, scope) = (&message.burst.route, message.scope);
        let principal = || scope.chain.as_ref().and_then(|chain| chain.principal());
        let carries = |grant| {
            let chains = scope.chain.iter().chain(message.delegated()).chain(message.approvals());
            chains.flat_map(|chain| chain.ancestry()).any(|link| link.digest() == grant)
        };
        allows(self.task, scope.task.uuid)
            && allows(self.originator, scope.task.originator)
            && allows(self.sender, route.sender)
            && allows(self.receiver, route.receiver)
            && allows(self.kind, (&message.envelope.kind).into())
            && self.capability.as_ref().is_none_or(|pattern| pattern.matches(&scope.capability))
            && self.principal.as_deref().is_none_or(|wanted| principal() == Some(wanted))
            && self.grant.is_none_or(carries)
    }

    /// Whether bytes that have no header can be among the answers.
    pub(super) fn allows_no_header(&self) -> bool {
        let Self { direction, verdict, since, until, after, before, limit, .. } = *self;
        *self == Self { direction, verdict, since, until, after, before, limit, ..Self::default() }
    }

    pub(super) fn allows_verdict(&self, verdict: Option<Code>) -> bool {
        allows(self.verdict.map(Some), verdict)
    }

    pub(super) fn allows_outcome(&self, outcome: Option<Outcome>) -> bool {
        allows(self.outcome.map(Some), outcome)
    }
}
