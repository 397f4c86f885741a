//! A call that waits for people's approval.

use std::{fmt, str::FromStr};

use sealwire_proto::burst::Message;
use sealwire_proto::cbor::{Malformed, Wire};
use sealwire_proto::extension::Extensions;
use sealwire_proto::grant::{Approvers, CountName, Grant, decode_text, encode_text};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::payload::Salt;
use sealwire_proto::{
    Capability, Digest, Identity, ParseError, Payload, TaskId, UNSUPPORTED_VERSION, wire_extensible,
};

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
        let rules =
            self.grant.chain().links().filter_map(|link| link.terms().rule_for(&self.capability));
        let mut all: Vec<_> = rules.filter_map(|(_, rule)| rule.approvers.as_ref()).collect();
        all.dedup();
        all
    }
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
