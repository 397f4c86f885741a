//! An operator's second run of an interrupted request.

use std::sync::Arc;

use sealwire_proto::record::Event;
use sealwire_proto::{Outcome, Position};

use super::{Active, Scheduler, Seat, State};
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::job::Signal;

impl Scheduler {
    /// Runs an interrupted request again, as its operator asks. Its deadline and its grant's expiry
    /// have mostly passed by then, so only trust and revocation are checked. Returns why not, if it cannot.
    pub fn rerun(
        &mut self,
        core: &mut Core,
        position: Position,
        is_serving: bool,
    ) -> Result<Option<String>> {
        let Some(request) = core.kept(position)?.filter(|logged| match logged.entry().event() {
            Event::Received(received) => received.judgement.about[position.index()].is_none(),
            _ => false,
        }) else {
            return Ok(Some(format!("no request was admitted at position {position}")));
        };
        let ending = core.story(&request)?.ending;
        let message = request.message();
        let service = core.setup.service.as_ref().filter(|_| is_serving);
        let refusal = if ending.is_none_or(|ending| ending.outcome != Outcome::Interrupted) {
            "it was not interrupted".into()
        } else if self.is_active(position) {
            "it is running".into()
        } else if service
            .is_none_or(|service| service.handlers.get(&message.scope.capability).is_none())
        {
            format!("no handler is serving {}; start the node with it", message.scope.capability)
        } else if message.payload_ref().is_none() {
            "its payload was erased".into()
        } else if let Err(verdict) = core.ledger.policy().check_authority(message, &core.log)? {
            format!("its grant no longer holds ({})", verdict.code)
        } else {
            let state = State::Running(Arc::new(Signal::new(None)), Seat::Rerun);
            let options = Default::default();
            let active = Active {
                request,
                options,
                state,
                may_have_run: true,
                parts: 0,
                parts_sent_before: 0,
            };
            self.active.insert(position, active);
            core.record(Event::Reopened { request: position });
            return Ok(None);
        };
        Ok(Some(format!("the request at position {position} cannot run again: {refusal}")))
    }

    pub fn is_active(&self, request: Position) -> bool {
        self.active.contains_key(&request)
    }
}
