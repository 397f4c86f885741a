//! An operator's second run of an interrupted request.

use std::sync::Arc;

use sealwire_proto::record::Event;
use sealwire_proto::{Outcome, Position};

use super::{Active, Seat, State};
use crate::engine::command::Signal;
use crate::engine::{Result, Writer};

impl Writer {
    /// Runs an interrupted request again, as its operator asks. Its deadline and its grant's expiry
    /// have mostly passed by then, so only trust and revocation are checked.
    pub fn rerun(&mut self, position: Position) -> Result<std::result::Result<(), String>> {
        let Some(request) = self.kept(position)?.filter(|logged| match logged.entry().event() {
            Event::Received(received) => received.judgement.about[position.index()].is_none(),
            _ => false,
        }) else {
            return Ok(Err(format!("no request was admitted at position {position}")));
        };
        let ending = self.waiting.story(&self.log, &request)?.ending;
        let message = request.message();
        let service = self.setup.service.as_ref().filter(|_| self.is_serving());
        let refusal = if ending.is_none_or(|ending| ending.outcome != Outcome::Interrupted) {
            "it was not interrupted".into()
        } else if self.serving.active.contains_key(&position) {
            "it is running".into()
        } else if service
            .is_none_or(|service| service.handlers.get(&message.scope.capability).is_none())
        {
            format!("no handler is serving {}; start the node with it", message.scope.capability)
        } else if message.payload_ref().is_none() {
            "its payload was erased".into()
        } else if let Err(verdict) = self.ledger.policy().check_authority(message) {
            format!("its grant no longer holds ({})", verdict.code)
        } else {
            let state = State::Running(Arc::new(Signal::new(None)), Seat::Rerun);
            let manner = Default::default();
            let active = Active {
                request,
                manner,
                state,
                may_have_run: true,
                parts: 0,
                parts_sent_before: 0,
            };
            self.serving.active.insert(position, active);
            self.record(Event::Reopened { request: position });
            return Ok(Ok(()));
        };
        Ok(Err(format!("the request at position {position} cannot run again: {refusal}")))
    }

    pub fn is_active(&self, request: Position) -> bool {
        self.serving.active.contains_key(&request)
    }
}
