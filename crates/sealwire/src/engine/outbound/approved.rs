//! Making a call once its approvers have said yes, whether or not anyone still waits for it.

use sealwire_log::internal::Topic;
use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::{Extras, Kind};
use sealwire_proto::grant::Grant;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::payload::Slot;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Code, Identity, Position, TaskId};

use super::Outbound;
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::outgoing::{Outgoing, Then};
use crate::model::approval::{APPROVAL_TTL, Answer, Ask};

impl Outbound {
    /// For a crash between the commit of an answer and that of its call.
    pub fn resume_approved(&mut self, core: &mut Core) -> Result {
        for number in core.log.postings(Topic::Answered.fact())?.into_iter().rev() {
            let Some(first) = core.kept(Position::new(number, 0))? else { break };
            let Event::Received(received) = first.entry().event() else { continue };
            if first.entry().time() + APPROVAL_TTL < core.now {
                break;
            }
            for (answer, ask) in received.accepted() {
                if let Some(ask) = ask.filter(|_| answer.scope.capability.is_ask()) {
                    self.follow_answer(core, ask, Position::new(number, answer.index))?;
                }
            }
        }
        Ok(())
    }

    /// Follows the answer at `answer` to the ask that was sent at `ask`.
    pub fn follow_answer(&mut self, core: &mut Core, ask: Position, answer: Position) -> Result {
        let Some(sent) = core.sent_request(ask)?.filter(|_| !core.is_halted()) else {
            return Ok(());
        };
        let (task, ask_key) = (sent.message().scope.task, &sent.message().envelope.extras().key);
        let (Ok(ask), Some(ask_key)) = (Ask::read(sent.message()), ask_key) else { return Ok(()) };
        let (mut approvals, mut open, mut is_denied) = (Vec::new(), Vec::new(), false);
        for approver in ask.request.whom_to_ask() {
            let Some(asked) = last_sent(core, &approver, &task, ask_key)? else { continue };
            let Some(reply) = core.story(&asked)?.last_reply else {
                open.push(asked.position());
                continue;
            };
            let reply = core.log.logged(reply)?;
            // After that its waiter has been told that no approval came.
            let is_in_time = reply.entry().time() < asked.message().envelope.deadline;
            match reply.message().payload().and_then(|payload| payload.decode()) {
                Some(Ok(Answer::Denied(_))) => is_denied = true,
                Some(Ok(Answer::Approval(it)))
                    if is_in_time
                        && it.expires() > core.now
                        && ask.is_approved_by(&approver, &it) =>
                {
                    approvals.push(it);
                }
                _ => {}
            }
        }
        let is_met =
            ask.request.is_met_by(|one| approvals.iter().any(|it| it.terms().issuer == *one));
        if is_met || is_denied {
            open.into_iter().try_for_each(|it| self.follow_up(core, it, None, Then::Nothing))?;
        }
        if is_met
            && !is_denied
            && let Some(key) = &ask.resumes
            && let Some(attempt) = last_sent(core, &ask.request.receiver(), &task, key)?
            && attempt.position() < answer
            && lacked_approval(core, &attempt)?
            && let Some(call) = approved(core, &attempt, &ask, &approvals)
        {
            self.offer(core, ask.request.receiver(), call)?;
        }
        Ok(())
    }
}

fn last_sent(core: &Core, peer: &Identity, task: &TaskId, key: &str) -> Result<Option<Logged>> {
    let position = core.log.latest(Fact::sent_key(peer, task, key))?;
    position.map_or(Ok(None), |position| core.sent_request(Position(position)))
}

/// A step that was repeated while its receiver was away has no verdict.
fn lacked_approval(core: &mut Core, attempt: &Logged) -> Result<bool> {
    Ok(match &core.story(attempt)?.verdict {
        Some(verdict) => verdict.refusal() == Some(Code::ApprovalRequired),
        None => attempt.message().envelope.extras().approvals.is_empty(),
    })
}

/// The `refused` call again, with its approvals. `None` if its key has since been used for another.
fn approved(core: &Core, refused: &Logged, ask: &Ask, approvals: &[Grant]) -> Option<Outgoing> {
    let message = refused.message();
    let payload = ask.request.payload().view();
    let is_same = message.scope.capability == *ask.request.capability()
        && message.scope.principal() == ask.request.grant().chain().principal()
        && message.payload_ref()?.equals(payload);
    let (Event::Sent(sent), Kind::Request { wants_reply }, true) =
        (refused.entry().event(), &message.envelope.kind, is_same)
    else {
        return None;
    };
    let delegated = Vec::from_iter(message.delegated_grants());
    let slot = Slot::new(payload, &ask.request.salt, &Grant::salts_of(&delegated).ok()?);
    let deadline = core.now + message.envelope.deadline.since(message.burst.route.time);
    let kind = Kind::Request { wants_reply: *wants_reply };
    let mut call = Unsealed::new(message.scope.clone(), kind, deadline, slot);
    let extras = message.envelope.extras().clone();
    *call.extras_mut() = Extras { grants: Vec::new(), approvals: Vec::new(), ..extras };
    delegated.iter().for_each(|grant| call.delegate(grant.chain()));
    approvals.iter().for_each(|approval| call.attach_approval(approval.chain()));
    Some(Outgoing::new(call, sent.about[message.index], Then::Nothing))
}
