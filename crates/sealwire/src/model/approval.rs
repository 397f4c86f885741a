//! A call that waits for people's approval.

mod ask;

use std::{fmt, str::FromStr};

use sealwire_proto::burst::Message;
use sealwire_proto::cbor::{Malformed, Wire};
use sealwire_proto::extension::Extensions;
use sealwire_proto::grant::{Approvers, CountName, Grant, Rule, decode_text, encode_text};
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::payload::Salt;
use sealwire_proto::{
    Capability, Digest, Identity, ParseError, Payload, TaskId, Time, UNSUPPORTED_VERSION,
    wire_extensible,
};

pub(crate) use ask::{APPROVAL_TTL, Answer, Ask};

const LABEL: &str = "sealwire-approval-request";

/// One exact call that was refused as `approval_required`. Its text form is one line that can be
/// saved or sent to an approver, and it holds the arguments.
#[derive(Clone, Debug)]
pub struct ApprovalRequest {
    receiver: Identity,
    capability: Capability,
    payload: Payload,
    /// Every approval of this call commits to the payload with this salt, and so must the call.
    pub(crate) salt: Salt,
    grant: Grant,
    /// The refused envelope. A grant for an exact payload fixes the salt, and its calls would
    /// otherwise all make the same request.
    refused: Option<Digest>,
    unknown: Extensions,
}
wire_extensible!(ApprovalRequest {
    receiver, capability, payload, salt, grant
} and { 0 => refused } where ApprovalRequest::check);

impl ApprovalRequest {
    pub(crate) fn of(message: Message<'_>) -> Option<Self> {
        Some(Self {
            receiver: message.burst.route.receiver,
            capability: message.scope.capability.clone(),
            payload: message.payload()?,
            salt: message.burst.payloads().slot(message.index)?.0[0],
            grant: Grant::new(message.scope.chain.clone()?, Vec::new()),
            refused: Some(message.digest()),
            unknown: Extensions::NONE,
        })
    }

    fn check(&self) -> Result<(), Malformed> {
        if self.unknown.has_critical() { Err(UNSUPPORTED_VERSION) } else { Ok(()) }
    }

    /// All approvals of one request share one use.
    pub(crate) fn count_name(&self) -> CountName {
        let parts: [&[u8]; 3] = [b"sealwire approval\0", &self.salt, &self.refused.encode()];
        Digest::of(&parts).0.as_chunks().0[0]
    }

    /// Who wants to make the call.
    pub fn sender(&self) -> Identity {
        self.grant.holder()
    }

    /// The one node at which an approval holds.
    pub fn receiver(&self) -> Identity {
        self.receiver
    }

    /// The task of its grant. Without one, it cannot be approved.
    pub fn task(&self) -> Option<TaskId> {
        self.grant.task()
    }

    /// What the sender wants to call.
    pub fn capability(&self) -> &Capability {
        &self.capability
    }

    /// The arguments. An approval holds for these and no others.
    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// The chain under which the call is made.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// What each link that asks for approval needs.
    pub fn approvers(&self) -> Vec<&Approvers> {
        approvers_of(&self.grant, &self.capability, &self.payload)
    }

    /// Each of [`approvers`](Self::approvers) once, without the sender.
    pub(crate) fn whom_to_ask(&self) -> Vec<Identity> {
        let among = self.approvers().into_iter().flat_map(|approvers| &approvers.among);
        let mut all = Vec::from_iter(among.copied().filter(|one| *one != self.sender()));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Whether the approvals of those for whom `says_yes` would let the call through.
    pub(crate) fn is_met_by(&self, says_yes: impl Fn(&Identity) -> bool) -> bool {
        self.approvers().iter().all(|approvers| {
            approvers.among.iter().filter(|one| says_yes(one)).count() >= approvers.needed.into()
        })
    }

    /// Why an approval from `approver` would be of no use.
    pub(crate) fn obstacle(&self, approver: Identity, now: Time) -> Option<&'static str> {
        Some(if approver == self.sender() {
            "a sender cannot approve its own call"
        } else if !self.whom_to_ask().contains(&approver) {
            "this identity is not among the grant's approvers"
        } else if self.grant.chain().check_links().is_err() || self.task().is_none() {
            "its grant is not a valid chain for a task"
        } else if self.grant.expires() <= now {
            "its grant has expired"
        } else {
            return None;
        })
    }
}

/// What each link of `grant` that asks for approval of this call needs.
pub(crate) fn approvers_of<'a>(
    grant: &'a Grant,
    capability: &Capability,
    payload: &Payload,
) -> Vec<&'a Approvers> {
    let rules = grant.chain().links().filter_map(|link| link.terms().rule_for(capability));
    let mut all = Vec::from_iter(rules.filter_map(|(_, rule)| rule.approvers_for(payload.view())));
    all.dedup();
    all
}

/// Words to follow those that name a rule's approvers. They are empty if every call needs them.
pub(crate) fn unless_waived(rule: &Rule) -> String {
    let Some(waiver) = &rule.waiver else { return String::new() };
    let conditions = Vec::from_iter(waiver.conditions.iter().map(ToString::to_string));
    format!(", unless {}", conditions.join(" and "))
}

/// Why a call that waited for approval did not get it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unapproved {
    /// An approver said no. A call with the same key and arguments gets the same answer.
    Denied {
        /// Who did.
        approver: Identity,
        /// Their own words, which may be empty.
        reason: String,
    },
    /// Too few answered in time. Repeating the call asks them again.
    Expired,
}

impl fmt::Display for ApprovalRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encode_text(LABEL, self))
    }
}

impl FromStr for ApprovalRequest {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let request: Self = decode_text(LABEL, text)?;
        request.grant.check_seals().map(|()| request)
    }
}
