//! One envelope as a query shows it.

use std::sync::Arc;

use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, HistoryError, Story};
use sealwire_proto::member::MemberId;
use sealwire_proto::record::{Entry, Event, Logged, Loss};
use sealwire_proto::{
    Capability, Code, Digest, Identity, Outcome, Position, StopCause, Time, Verdict, words,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

words!(
    /// Whether this node received an envelope or sent it.
    Direction, "a direction" {
    /// Received.
    0 => In "in",
    /// Sent.
    1 => Out "out",
});

words!(
    /// An envelope's kind, without what goes with it.
    EnvelopeKind, "a kind of envelope" {
    /// It asks a handler to run, and may want no reply.
    0 => Request "request",
    /// A request's last reply, or a part ahead of it.
    1 => Reply "reply",
    /// It stops a request.
    2 => Cancel "cancel",
    /// Fresh grants for a running call.
    3 => Renew "renew",
    /// It takes back a grant, a task or an identity's authority.
    4 => Revoke "revoke",
});

impl From<&Kind> for EnvelopeKind {
    fn from(kind: &Kind) -> Self {
        match kind {
            Kind::Request { .. } => Self::Request,
            Kind::Reply { .. } => Self::Reply,
            Kind::Cancel(_) => Self::Cancel,
            Kind::Renew(_) => Self::Renew,
            Kind::Revoke(_) => Self::Revoke,
        }
    }
}

/// An envelope, with its verdict and outcome. Bytes that were no burst get a row too, in which the
/// fields of the header are `None`. A refused envelope's fields are only what it claimed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// Its place in this log.
    pub position: Position,
    /// When it was logged, by this node's clock.
    pub time: Time,
    /// Received, or sent.
    pub direction: Direction,
    /// Request, reply and so on.
    pub kind: Option<EnvelopeKind>,
    /// Its signer.
    pub sender: Option<Identity>,
    /// To whom it is addressed.
    pub receiver: Option<Identity>,
    /// Who asked for its task.
    pub originator: Option<Identity>,
    /// With the originator, it names the task.
    pub task: Option<Uuid>,
    /// For a reply, cancel or renewal, that of the request.
    pub capability: Option<Capability>,
    /// Its number in its lane. Those of one task and sender rise within a run, with gaps.
    pub sequence: Option<u64>,
    /// The issuer of the chain's first link. Only requests and revocations have a chain.
    pub root: Option<Identity>,
    /// The chain's last link.
    pub grant: Option<Digest>,
    /// The digest of the envelope that caused this one.
    pub cause: Option<Digest>,
    /// For a sent envelope it is the receipt's, and `None` until that comes.
    pub verdict: Option<Code>,
    /// `None` unless it is a request that has ended.
    pub outcome: Option<Outcome>,

    /// The envelope's identity, which is the same in both parties' logs.
    pub digest: Digest,
    /// The user for whom the originator vouches.
    pub principal: Option<String>,
    /// Whose connection brought a received envelope.
    pub carrier: Option<Identity>,
    /// Its idempotency key.
    pub key: Option<String>,
    /// After this it is not admitted, and a request's handler is cancelled.
    pub deadline: Option<Time>,
    /// The logged envelope that it repeats, answers, cancels or renews, or that caused it.
    pub about: Option<Position>,
    /// The link, counted from 0 at the root, and the field that a refusal names.
    pub link: Option<usize>,
    /// The argument or header field that a refusal names.
    pub field: Option<String>,
    /// The entry that holds a sent envelope's receipt.
    pub receipt: Option<u64>,
    /// Set once the sender has given up on it.
    pub loss: Option<Loss>,
    /// `None` if the payload was erased or never stored.
    pub payload_bytes: Option<usize>,
    /// Why it was `cancelled`.
    pub stopped_by: Option<StopCause>,
    /// Whether it ended with no effect, as when it was dropped before its handler began.
    #[serde(default)]
    pub safe_to_retry: bool,
    /// The member that was last given a received request, or the remote one that had one sent.
    #[serde(default)]
    pub member: Option<MemberId>,
    /// That member's own key, if it is remote.
    #[serde(default)]
    pub member_key: Option<Identity>,
}

impl Row {
    pub(crate) fn new(logged: &Logged, story: &Story) -> Self {
        let message = logged.message();
        let index = logged.position().index();
        let route = &message.burst.route;
        let scope = message.scope;
        let extras = message.envelope.extras();
        let (carrier, about) = match logged.entry().event() {
            Event::Received(received) => (Some(received.carrier), received.judgement.about[index]),
            Event::Sent(sent) => (None, sent.about[index]),
            _ => (None, None),
        };
        let time = logged.entry().time();
        let verdict = story.verdict.as_ref();
        Self {
            kind: Some((&message.envelope.kind).into()),
            sender: Some(route.sender),
            receiver: Some(route.receiver),
            originator: Some(scope.task.originator),
            task: Some(scope.task.uuid),
            capability: Some(scope.capability.clone()),
            sequence: Some(message.sequence()),
            root: scope.chain.as_ref().map(|chain| chain.root()),
            grant: scope.chain_digest(),
            cause: extras.cause,
            outcome: story.ending.map(|ending| ending.outcome),
            principal: scope.chain.as_ref().and_then(|chain| chain.principal()).map(String::from),
            key: extras.key.clone(),
            deadline: Some(message.envelope.deadline),
            about,
            receipt: story.receipt,
            loss: story.loss,
            member: story.member.map(|member| member.id),
            member_key: story.member.and_then(|member| member.key),
            stopped_by: story.ending.and_then(|ending| ending.stopped_by),
            safe_to_retry: story.ending.is_some_and(|ending| ending.safe_to_retry),
            payload_bytes: message.payload_ref().map(|payload| payload.data.len()),
            ..Self::without_header(logged.position(), time, carrier, verdict, message.digest())
        }
    }

    /// All the rows of entry `number`, with what `history` says became of them.
    pub(crate) fn of_entry(
        history: &impl History,
        number: u64,
        entry: &Arc<Entry>,
    ) -> Result<Vec<Self>, HistoryError> {
        let stories = Story::of_burst(history, number, entry)?;
        let logged = (0..).map_while(|at| Logged::new(Position::new(number, at), entry.clone()));
        let rows = logged.zip(&stories).map(|(logged, story)| Self::new(&logged, story));
        Ok(rows.chain(Self::of_garbled(number, entry)).collect())
    }

    pub(super) fn of_garbled(number: u64, entry: &Entry) -> Option<Self> {
        let Event::Garbled { carrier, verdict, digest } = entry.event() else { return None };
        let first = Position::new(number, 0);
        Some(Self::without_header(first, entry.time(), Some(*carrier), Some(verdict), *digest))
    }

    fn without_header(
        position: Position,
        time: Time,
        carrier: Option<Identity>,
        verdict: Option<&Verdict>,
        digest: Digest,
    ) -> Self {
        Self {
            position,
            time,
            direction: if carrier.is_some() { Direction::In } else { Direction::Out },
            kind: None,
            sender: None,
            receiver: None,
            originator: None,
            task: None,
            capability: None,
            sequence: None,
            root: None,
            grant: None,
            cause: None,
            verdict: verdict.map(|verdict| verdict.code),
            outcome: None,
            digest,
            principal: None,
            carrier,
            key: None,
            deadline: None,
            about: None,
            link: verdict.and_then(Verdict::link),
            field: verdict.and_then(Verdict::field).map(String::from),
            receipt: None,
            loss: None,
            payload_bytes: None,
            stopped_by: None,
            safe_to_retry: false,
            member: None,
            member_key: None,
        }
    }
}
