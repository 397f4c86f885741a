//! Approving a call.

use sealwire_proto::grant::{Draft, Grant, RuleDraft};
use sealwire_proto::internal::GrantExt;

use super::counts::Naming;
use crate::model::approval::APPROVAL_TTL;
use crate::{ApprovalRequest, Error, Issuer, Result};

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
        let obstacle = request.obstacle(self.identity(), self.now());
        obstacle.map_or(Ok(()), |it| Err(Error::Invalid(format!("cannot approve this call: {it}"))))
    }
}
