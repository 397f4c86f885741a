//! Approving a call.

use sealwire_proto::grant::{Draft, Grant, RuleDraft};
use sealwire_proto::internal::GrantExt;

use super::counts::Naming;
use crate::{ApprovalRequest, Error, Issuer, Result};

/// Long enough to gather several approvals, and short enough that a forgotten one lapses.
const APPROVAL_TTL: std::time::Duration = crate::hours(24);

impl Issuer {
    /// Approves exactly this call. One request is one call, however many approve it and however often.
    /// The approval lasts a day, or until the call's grant expires.
    pub fn approve(&self, request: &ApprovalRequest) -> Result<Grant> {
        self.check_approvable(request)?;
        let rule = RuleDraft {
            audience: Some(request.receiver()),
            uses: Some(1),
            count: Some(request.count_name()),
            payload: Some((request.payload().clone(), Some(request.salt))),
            ..RuleDraft::new(request.capability().clone().into())
        };
        let draft = Draft {
            task: request.task(),
            principal: request.grant().chain().principal().map(Into::into),
            ttl: Some(APPROVAL_TTL.min(request.grant().expires().since(self.now()))),
            is_approval: true,
            rules: vec![rule],
            ..Draft::new(request.sender())
        };
        self.issue_one(draft, Naming::default())
    }

    /// Fails if [`approve`](Self::approve) would, so that nobody is asked in vain. It signs nothing.
    pub fn check_approvable(&self, request: &ApprovalRequest) -> Result<()> {
        let approver = self.identity();
        let problem = if approver == request.sender() {
            "a sender cannot approve its own call"
        } else if !request.approvers().iter().any(|approvers| approvers.among.contains(&approver)) {
            "this identity is not among the grant's approvers"
        } else if request.grant().chain().check_links().is_err() || request.task().is_none() {
            "its grant is not a valid chain for a task"
        } else if request.grant().expires() <= self.now() {
            "its grant has expired"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("cannot approve this call: {problem}")))
    }
}
