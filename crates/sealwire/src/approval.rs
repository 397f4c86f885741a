//! A call that waits for people's approval.

use std::{fmt, str::FromStr};

use sealwire_proto::burst::Message;
use sealwire_proto::grant::{Approvers, Draft, Grant, RuleDraft, decode_text, encode_text};
use sealwire_proto::payload::Salt;
use sealwire_proto::{Capability, Identity, ParseError, Payload, TaskId, wire_struct};

use crate::{Error, Issuer, Result};

const LABEL: &str = "sealwire-approval-request";

/// Long enough to gather several approvals, and short enough that a forgotten one lapses.
const APPROVAL_TTL: std::time::Duration = crate::hours(24);

/// One exact call that was refused as `approval_required`. Its text form is one line that can be
/// saved or sent to an approver, and it holds the arguments.
#[derive(Clone, Debug)]
pub struct ApprovalRequest {
    receiver: Identity,
    capability: Capability,
    payload: Payload,
    /// Every approval of this call commits to the payload with this salt, and so must the call.
    salt: Salt,
    grant: Grant,
}
wire_struct!(ApprovalRequest { receiver, capability, payload, salt, grant });

impl ApprovalRequest {
    pub(crate) fn of(message: Message<'_>) -> Option<Self> {
        Some(Self {
            receiver: message.burst.route.receiver,
            capability: message.scope.capability.clone(),
            payload: message.payload()?,
            salt: message.burst.payloads().slot(message.index)?.0[0],
            grant: Grant::new(message.scope.chain.clone()?, Vec::new()),
        })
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

impl Issuer {
    /// Approves exactly this call, once. The approval lasts a day, or until the call's grant expires.
    pub fn approve(&self, request: &ApprovalRequest) -> Result<Grant> {
        let approver = self.identity();
        let remaining = request.grant.expires().since(self.now());
        let problem = if approver == request.sender() {
            "a sender cannot approve its own call"
        } else if !request.approvers().iter().any(|approvers| approvers.among.contains(&approver)) {
            "this identity is not among the grant's approvers"
        } else if request.grant.chain().check_links().is_err() || request.task().is_none() {
            "its grant is not a valid chain for a task"
        } else if remaining.is_zero() {
            "its grant has expired"
        } else {
            let rule = RuleDraft {
                audience: Some(request.receiver),
                uses: Some(1),
                payload: Some((request.payload.clone(), Some(request.salt))),
                ..RuleDraft::new(request.capability.clone().into())
            };
            return self.issue_one(Draft {
                task: request.task(),
                ttl: Some(APPROVAL_TTL.min(remaining)),
                is_approval: true,
                rules: vec![rule],
                ..Draft::new(request.sender())
            });
        };
        Err(Error::Invalid(format!("cannot approve this call: {problem}")))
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
