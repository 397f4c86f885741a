//! The calls that wait for this node's approval.

use sealwire_log::LogError;
use sealwire_proto::history::History;

use crate::engine::{Command, Query};
use crate::model::approval::{Answer, Ask};
use crate::model::runtime::blocking;
use crate::{ApprovalRequest, Error, Node, Payload, Position, Result, Time};

/// Of the digits that name what waits for a person: too many for a slip to name something else.
pub(crate) const ID_DIGITS: usize = 12;
/// A denial's reason may be shown to a model.
const REASON_BYTES_MAX: usize = 4096;

/// A call that waits for this node's answer. It stays through restarts, until it is answered, its
/// sender takes it back, or it expires.
#[derive(Clone, Debug)]
pub struct PendingApproval {
    node: Node,
    position: Position,
    id: String,
    asked: Time,
    expires: Time,
    request: ApprovalRequest,
}

impl Node {
    /// The calls that wait for this identity's approval, oldest first. A serving node takes them from
    /// anyone whose grant names it as an approver, and comes from a root that it trusts.
    pub async fn approvals(&self) -> Result<Vec<PendingApproval>> {
        let positions: Vec<Position> = self.queue().query(Query::Asks).await?;
        let (reader, node) = (self.reader().await?, self.borrowed());
        blocking(move || {
            let mut all = Vec::new();
            for position in positions {
                let logged = reader.logged(position).map_err(LogError::from)?;
                let message = logged.message();
                let Ok(Ask { request, .. }) = Ask::read(message) else { continue };
                all.push(PendingApproval {
                    node: node.clone(),
                    position,
                    id: message.digest().to_string()[..ID_DIGITS].into(),
                    asked: logged.entry().time(),
                    expires: message.envelope.deadline,
                    request,
                });
            }
            Ok(all)
        })
        .await
    }
}

impl PendingApproval {
    /// What `sealwire approvals` calls it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The call, with all its arguments, and who asks in whose name.
    pub fn request(&self) -> &ApprovalRequest {
        &self.request
    }

    /// When it came.
    pub fn asked(&self) -> Time {
        self.asked
    }

    /// When its sender stops waiting.
    pub fn expires(&self) -> Time {
        self.expires
    }

    /// Lets exactly this call through, once. It is an error if the call no longer waits.
    pub async fn approve(&self) -> Result<()> {
        let (issuer, request) = (self.node.issuer().clone(), self.request.clone());
        // Handing a grant over syncs its record.
        let sign = move || Ok(Payload::value(&Answer::Approval(issuer.approve(&request)?))?);
        self.answer(blocking(sign).await?, true).await
    }

    /// Stops the call for good, unless enough others have approved it already. Its sender is told `reason`.
    pub async fn deny(&self, reason: &str) -> Result<()> {
        if reason.len() > REASON_BYTES_MAX {
            return Err(Error::Invalid(format!("a reason has at most {REASON_BYTES_MAX} bytes")));
        }
        self.answer(Payload::value(&Answer::Denied(reason.trim().into()))?, false).await
    }

    async fn answer(&self, reply: Payload, is_yes: bool) -> Result<()> {
        let answer = Command::Answer { request: self.position, reply, is_yes };
        match self.node.queue().command(answer).await? {
            true => Ok(()),
            false => Err(Error::Invalid(
                "that call no longer waits: it was answered or taken back, or has expired".into(),
            )),
        }
    }
}
