//! Requests for approval. They take no slot, and stay open until a person answers or they expire.

use sealwire_proto::capability::APPROVE;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::{Ending, Outcome, Payload, Position, StopCause};

use super::ending::slot;
use super::{Scheduler, State};
use crate::engine::core::Core;
use crate::model::approval::Ask;

impl Scheduler {
    /// Ends an ask that nobody should be troubled with.
    pub(super) fn screen_ask(&mut self, core: &mut Core, request: Position) {
        let Some(active) = self.active.get(&request) else { return };
        let message = active.request.message();
        let is_trusted = |ask: &Ask| {
            let (policy, root) = (core.ledger.policy(), ask.request.grant().chain().root());
            let either = [ask.request.capability(), &message.scope.capability];
            either.into_iter().any(|capability| policy.trusts(&root, Some(capability)))
        };
        let problem = match Ask::read(message) {
            _ if !message.envelope.wants_reply() => "it does not wait for an answer".into(),
            Err(problem) => format!("it is no request for approval: {problem}"),
            Ok(ask) => match ask.request.obstacle(core.ledger.identity(), core.now) {
                Some(obstacle) => obstacle.into(),
                None if !is_trusted(&ask) => format!(
                    "its grant's root is trusted here for neither {} nor {APPROVE}",
                    ask.request.capability()
                ),
                None if !ask.is_within_grant() => "its grant does not allow this call".into(),
                None => return,
            },
        };
        let words = Payload::value(&problem).unwrap_or(Payload::null());
        self.end(core, request, Ending::failed(true), Some(slot(&words)));
    }

    /// Whether the ask was still open. Of several answers the first counts.
    pub fn answer(
        &mut self,
        core: &mut Core,
        request: Position,
        reply: &Payload,
        is_yes: bool,
    ) -> bool {
        let Some(active) = self.active.get(&request).filter(|it| matches!(it.state, State::Asking))
        else {
            return false;
        };
        if active.request.message().envelope.deadline <= core.now {
            self.stop(core, request, StopCause::Deadline);
            return false;
        }
        let ending = if is_yes { Outcome::Done.into() } else { Ending::failed(false) };
        self.end(core, request, ending, Some(slot(reply)));
        true
    }
}
