//! The fields of an envelope's header. A burst stores those that its envelopes share once.

use crate::cbor::{Malformed, Wire, put_array};
use crate::endings::Place;
use crate::extension::{Extensions, Present};
use crate::grant::Chain;
use crate::limits::{ATTACHED_GRANTS_MAX, NAME_BYTES_MAX};
use crate::payload::PayloadType;
use crate::revocation::{Notice, Target};
use crate::{
    Capability, Digest, Ending, Identity, TaskId, Time, wire_enum, wire_extensible, wire_struct,
};

/// With its sender, a sequence in which numbers only rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    /// Random, and new at each start, so a sender restored from an old disk never meets its former self.
    pub run: [u8; 16],
    pub stream: Stream,
}
wire_struct!(Lane { run, stream });

/// The streams between two nodes. Each has its own room, so none waits behind another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    Requests,
    LargeRequests,
    Replies,
    LargeReplies,
    Control,
}
wire_enum!(Stream { 0 => Requests, 1 => LargeRequests, 2 => Replies, 3 => LargeReplies, 4 => Control });

impl Stream {
    pub const ALL: [Self; 5] =
        [Self::Requests, Self::LargeRequests, Self::Replies, Self::LargeReplies, Self::Control];

    pub fn carries_requests(self) -> bool {
        matches!(self, Self::Requests | Self::LargeRequests)
    }

    pub fn carries_replies(self) -> bool {
        matches!(self, Self::Replies | Self::LargeReplies)
    }

    /// A request on another stream would get past a full node's back-pressure.
    pub(crate) fn carries(self, kind: &Kind) -> bool {
        match kind {
            Kind::Request { .. } => self.carries_requests(),
            Kind::Reply { .. } => self.carries_replies(),
            _ => self == Self::Control,
        }
    }
}

/// What an envelope is about, and under whose authority.
#[derive(Clone, Debug)]
pub struct Scope {
    pub task: TaskId,
    pub capability: Capability,
    /// Replies, cancels and renewals rest on their request, and have none.
    pub chain: Option<Chain>,
}

impl Scope {
    pub fn chain_digest(&self) -> Option<Digest> {
        self.chain.as_ref().map(|chain| chain.digest())
    }

    /// The user for whom the originator says that it acts.
    pub fn principal(&self) -> Option<&str> {
        self.chain.as_ref()?.principal()
    }

    /// The same task and capability, for an envelope that follows a request.
    pub fn without_chain(&self) -> Self {
        Self { task: self.task, capability: self.capability.clone(), chain: None }
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        put_array(out, 3);
        self.task.put(out);
        self.capability.put(out);
        self.chain_digest().put(out);
    }
}

impl PartialEq for Scope {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.task == other.task
            && self.capability == other.capability
            && self.chain_digest() == other.chain_digest()
    }
}
impl Eq for Scope {}

impl std::hash::Hash for Scope {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.task.uuid, &self.capability, self.chain_digest()).hash(state);
    }
}

/// The part of a header that is an envelope's own.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub kind: Kind,
    pub deadline: Time,
    pub payload_type: PayloadType,
    pub commitment: Digest,
    pub extras: Option<Box<Extras>>,
}
wire_struct!(Envelope { kind, deadline, payload_type, commitment, extras });

impl Envelope {
    #[inline]
    pub fn extras(&self) -> &Extras {
        static NONE: Extras = Extras::NONE;
        self.extras.as_deref().unwrap_or(&NONE)
    }

    /// Each kind has only the fields that admission checks for it, so that the log never shows an
    /// unchecked claim as admitted.
    #[inline]
    pub(crate) fn check_fields(&self, scope: &Scope, sender: &Identity) -> Result<(), Malformed> {
        let Extras { key, cause, traceparent, grants, approvals, notice, started, answers, .. } =
            self.extras();
        let has_no_call_fields =
            key.is_none() && cause.is_none() && traceparent.is_none() && approvals.is_empty();
        let only_follows = has_no_call_fields && notice.is_none() && scope.chain.is_none();
        let is_valid = match &self.kind {
            Kind::Request { .. } => notice.is_none(),
            Kind::Reply { .. } | Kind::Cancel(_) => only_follows && grants.is_empty(),
            Kind::Renew(_) => only_follows && !grants.is_empty(),
            Kind::Revoke(target) => {
                has_no_call_fields
                    && grants.is_empty()
                    && *scope == target.scope(*sender, scope.chain.clone())
            }
        };
        let fits_extensions = (started.is_none() || (self.wants_reply() && cause.is_some()))
            && (answers.is_none() || self.kind.is_last_reply());
        if is_valid && fits_extensions {
            Ok(())
        } else {
            Err(Malformed("an envelope has a field that its kind lacks"))
        }
    }

    #[inline]
    pub fn wants_reply(&self) -> bool {
        matches!(self.kind, Kind::Request { wants_reply: true })
    }

    /// Whether it is a request that wants no reply.
    pub fn is_one_way(&self) -> bool {
        matches!(self.kind, Kind::Request { wants_reply: false })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Request {
        wants_reply: bool,
    },
    /// Parts count from 0, and more follow until one has an ending.
    Reply {
        request: Digest,
        part: u64,
        ending: Option<Ending>,
    },
    Cancel(Box<RequestId>),
    Renew(Box<RequestId>),
    Revoke(Box<Target>),
}
wire_enum!(Kind {
    0 => Request { wants_reply },
    1 => Reply { request, part, ending },
    2 => Cancel(request),
    3 => Renew(request),
    4 => Revoke(target),
});

impl Kind {
    #[inline]
    pub fn is_last_reply(&self) -> bool {
        matches!(self, Self::Reply { ending: Some(_), .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Request { .. } => "request",
            Self::Reply { .. } => "reply",
            Self::Cancel(_) => "cancel",
            Self::Renew(_) => "renew",
            Self::Revoke(_) => "revoke",
        }
    }
}

/// A request's digest, and the number by which its receiver finds it after it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId {
    pub digest: Digest,
    pub lane: Lane,
    pub sequence: u64,
}
wire_struct!(RequestId { digest, lane, sequence });

/// The optional fields of a header. With none of them set, the whole is `null`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    pub key: Option<String>,
    /// The envelope that caused this one.
    pub cause: Option<Digest>,
    pub traceparent: Option<String>,
    /// Chains delegated to the receiver.
    pub grants: Vec<Digest>,
    pub approvals: Vec<Digest>,
    /// Only on a revocation: whose it is, in a form that can be passed on.
    pub notice: Option<Box<Notice>>,
    /// On a request to pass a revocation on: its signer does not wait for this sender.
    pub is_late: Option<Present>,
    /// On a call that a handler started and does not wait for: whether it was given a deadline.
    pub started: Option<bool>,
    /// On the reply that carries the failure of a request that wants no reply.
    pub answers: Option<Place>,
    pub unknown: Extensions,
}
wire_extensible!(Extras {
    key, cause, traceparent, grants, approvals
} and { 1 => notice, 6 => is_late, 8 => started, 10 => answers } where Extras::check_present);

impl Extras {
    pub const NONE: Self = Self {
        key: None,
        cause: None,
        traceparent: None,
        grants: vec![],
        approvals: vec![],
        notice: None,
        is_late: None,
        started: None,
        answers: None,
        unknown: Extensions::NONE,
    };

    pub fn check_limits(&self) -> Result<(), Malformed> {
        if self.key.iter().chain(&self.traceparent).any(|text| text.len() > NAME_BYTES_MAX) {
            Err(Malformed("an idempotency key or traceparent is over 256 bytes"))
        } else if self.grants.len().max(self.approvals.len()) > ATTACHED_GRANTS_MAX {
            Err(Malformed("more than 64 grants or approvals are attached"))
        } else {
            Ok(())
        }
    }

    fn check_present(&self) -> Result<(), Malformed> {
        if *self == Self::NONE { Err(Malformed("empty extras")) } else { self.check_limits() }
    }
}
