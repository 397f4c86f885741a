//! One envelope as a query shows it.

use sealwire_proto::history::{Change, History, HistoryError, Story};
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::member::MemberId;
use sealwire_proto::payload::PayloadType;
use sealwire_proto::record::{Entry, Loss};
use sealwire_proto::{
    Capability, Code, Digest, Identity, Outcome, Payload, Position, StopCause, Time, Verdict, words,
};
use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use crate::headers::{Content, EnvelopeKind, Envelopes, Headers};

words!(
    /// Whether this node received an envelope or sent it.
    Direction, "a direction" {
    /// Received.
    0 => In "in",
    /// Sent.
    1 => Out "out",
});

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
    /// Its task's name, if a log that was read has it. Only the originator's does.
    #[serde(default)]
    pub task_name: Option<String>,

    /// Its arguments, result or part, if [`Filter::payloads`](super::Filter::payloads) asked and it
    /// is still there. It is serialized as its value, or as `hex:` and the digits of opaque bytes.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none", serialize_with = "shown")]
    pub payload: Option<Payload>,
    /// Whether `payload` is opaque bytes.
    #[serde(skip_deserializing, skip_serializing_if = "std::ops::Not::not")]
    pub is_opaque: bool,
    /// What the caller of a failed request was told. It comes only with payloads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What its handler kept from the caller: a traceback, an error's causes, or the end of a
    /// command's stderr. It comes only with payloads, from the receiver's log, and never over the
    /// network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceback: Option<String>,
}

fn shown<S: Serializer>(payload: &Option<Payload>, out: S) -> Result<S::Ok, S::Error> {
    let Some(payload) = payload else { return out.serialize_none() };
    match payload.view().as_value() {
        Some(value) => value.serialize(out),
        None => out.serialize_str(&payload.view().to_text()),
    }
}

impl Row {
    pub(super) fn new(position: Position, burst: &Envelopes, story: &Story) -> Self {
        let header = &burst.headers[position.index()];
        let scope = &burst.scopes[header.scope as usize];
        let grant = burst.grant_of(scope);
        let extras = header.extras.as_deref();
        let carrier = burst.carrier.map(|place| burst.identity(place));
        Self {
            kind: Some(header.kind),
            sender: Some(burst.identity(burst.sender)),
            receiver: Some(burst.identity(burst.receiver)),
            originator: Some(burst.identity(scope.originator)),
            task: Some(scope.task),
            capability: Some(scope.capability.clone()),
            sequence: Some(burst.first_sequence + position.index() as u64),
            root: grant.map(|grant| burst.identity(grant.root)),
            grant: grant.map(|grant| grant.digest),
            cause: extras.and_then(|extras| extras.cause),
            outcome: story.ending.map(|ending| ending.outcome),
            principal: grant.and_then(|grant| grant.principal.clone()),
            key: extras.and_then(|extras| extras.key.clone()),
            deadline: Some(burst.deadline(header)),
            about: header.about,
            receipt: story.receipt,
            loss: story.loss,
            member: story.member.map(|member| member.id),
            member_key: story.member.and_then(|member| member.key),
            stopped_by: story.ending.and_then(|ending| ending.stopped_by),
            safe_to_retry: story.ending.is_some_and(|ending| ending.safe_to_retry),
            payload_bytes: header.payload_bytes.map(|bytes| bytes as usize),
            ..Self::without_header(
                position,
                burst.time,
                carrier,
                story.verdict.as_ref(),
                header.digest,
            )
        }
    }

    /// All the rows of entry `number`, with what `history` says became of them.
    pub(crate) fn of_entry(
        history: &impl History,
        number: u64,
        entry: &Entry,
    ) -> Result<Vec<Self>, HistoryError> {
        let headers = Headers::of(number, entry);
        let Content::Burst(burst) = &headers.content else {
            return Ok(Vec::from_iter(Self::of_garbled(number, &headers)));
        };
        let stories = Story::of_burst(history, number, entry)?;
        let row = |(index, story)| Self::new(Position::new(number, index), burst, story);
        Ok(stories.iter().enumerate().map(row).collect())
    }

    pub(super) fn of_garbled(number: u64, headers: &Headers) -> Option<Self> {
        let Content::Garbled { time, carrier, digest } = headers.content else { return None };
        let Change::Judged(verdict) = &headers.updates.first()?.change else { return None };
        let first = Position::new(number, 0);
        Some(Self::without_header(first, time, Some(carrier), Some(verdict), digest))
    }

    pub(crate) fn set_payload(&mut self, payload: Option<Payload>) {
        self.is_opaque = payload.as_ref().is_some_and(|it| it.kind() == PayloadType::Bytes);
        self.payload = payload;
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
            task_name: None,
            payload: None,
            is_opaque: false,
            error: None,
            traceback: None,
        }
    }
}
