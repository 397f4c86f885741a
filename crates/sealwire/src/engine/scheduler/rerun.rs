//! An operator's run of a request that was interrupted, or dropped before its handler began.
//!
//! It waits for a slot like any other. Its deadline and its grant's expiry have mostly passed by then,
//! so only trust and revocation are checked, and for a dropped one its key and its counts.

use sealwire_proto::record::{Event, Logged};
use sealwire_proto::{Capability, Code, Ending, Outcome, Position, StopCause};

use super::{Active, Scheduler, Seat, State};
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::output::{Output, Responder};

/// Whether an operator may have a request that ended so run again. Its sender's cancel stands.
pub fn may_run_again(ending: Ending) -> bool {
    match ending.outcome {
        Outcome::Interrupted => true,
        Outcome::Cancelled => ending.safe_to_retry && ending.stopped_by != Some(StopCause::Cancel),
        Outcome::Done | Outcome::Failed => false,
    }
}

fn refuse(operator: Responder, request: Position, why: &str) {
    let reason = format!("the request at position {request} cannot run again: {why}");
    operator.send(Output::Invalid(reason));
}

/// The entry that lets `request` run again, or why there is none.
fn decide(core: &mut Core, request: &Logged) -> Result<std::result::Result<Event, String>> {
    let Some(ending) = core.story(request)?.ending.filter(|ending| may_run_again(*ending)) else {
        let why =
            "it was not interrupted, nor dropped by its deadline or an expiry before it began";
        return Ok(Err(why.into()));
    };
    decide_after(core, request, ending.outcome)
}

fn decide_after(
    core: &Core,
    request: &Logged,
    outcome: Outcome,
) -> Result<std::result::Result<Event, String>> {
    let message = request.message();
    if message.payload_ref().is_none() {
        return Ok(Err("its payload was erased".into()));
    }
    if let Err(verdict) = core.ledger.policy().check_authority(message, &core.log)? {
        return Ok(Err(format!("its grant no longer holds ({})", verdict.code)));
    }
    if outcome == Outcome::Interrupted {
        return Ok(Ok(Event::Reopened { request: request.position() }));
    }
    Ok(match core.ledger.decide_revival(request, &core.log, core.now)? {
        Ok(counts) => Ok(Event::Revived { request: request.position(), counts }),
        Err(verdict) if verdict.code == Code::Conflict => {
            Err("a later request has taken its key".into())
        }
        Err(verdict) => Err(format!("its counts or approvals do not allow it ({})", verdict.code)),
    })
}

fn unserved(capability: &Capability) -> String {
    format!("no handler is serving {capability}; start the node with it")
}

impl Scheduler {
    /// Why a request that ended with `outcome` would not run again now. It logs nothing.
    pub fn rerun_obstacle(
        &self,
        core: &Core,
        position: Position,
        outcome: Outcome,
        is_serving: bool,
    ) -> Result<Option<String>> {
        let Some(request) = core.kept(position)? else { return Ok(Some("it was archived".into())) };
        let capability = &request.message().scope.capability;
        let is_served = is_serving && self.roster.route(capability).is_some();
        let obstacle = decide_after(core, &request, outcome)?.err();
        Ok(obstacle.or_else(|| (!is_served).then(|| unserved(capability))))
    }

    /// Queues the request at `position`. `operator` is told its outcome, or why it does not run.
    pub fn rerun(
        &mut self,
        core: &mut Core,
        position: Position,
        is_serving: bool,
        operator: Responder,
    ) -> Result {
        let request = core.kept(position)?.filter(|logged| match logged.entry().event() {
            Event::Received(received) => received.judgement.about[position.index()].is_none(),
            _ => false,
        });
        let Some(request) = request else {
            let reason = format!("no request was admitted at position {position}");
            operator.send(Output::Invalid(reason));
            return Ok(());
        };
        let scope = request.message().scope;
        self.review_routes(core);
        let route = self.roster.route(&scope.capability).filter(|_| is_serving);
        let why = if self.active.contains_key(&position) {
            "it is queued or running".into()
        } else if let Err(why) = decide(core, &request)? {
            why
        } else if let Some((pool, options)) = route {
            let task = scope.task;
            let load = self.tasks.entry(task).or_default();
            load.others += 1;
            load.queue.push_back(position);
            self.make_ready(task);
            let active = Active {
                request,
                options,
                pool: Some(pool),
                state: State::Queued,
                may_have_run: true,
                parts: 0,
                parts_sent_before: 0,
                rerun: Some(operator),
            };
            self.active.insert(position, active);
            return Ok(());
        } else {
            unserved(&scope.capability)
        };
        refuse(operator, position, &why);
        Ok(())
    }

    /// Much may have changed while it was queued, so it is decided again.
    pub(super) fn claim_rerun(
        &mut self,
        core: &mut Core,
        position: Position,
        place: usize,
    ) -> Result {
        if self.active.get(&position).is_none_or(|active| active.rerun.is_none()) {
            return Ok(());
        }
        // Its payload may have been erased, or its entry archived.
        let decided = match core.kept(position)? {
            Some(request) => decide(core, &request)?,
            None => Err("it was archived".into()),
        };

        match decided {
            Ok(event) => {
                core.record(event);
                self.seat(position, place, self.new_signal(position, place, None), Seat::Own);
            }
            Err(why) => self.refuse_rerun(position, &why),
        }
        Ok(())
    }

    pub(super) fn refuse_rerun(&mut self, request: Position, why: &str) {
        if let Some(operator) = self.retire(request).and_then(|active| active.rerun) {
            refuse(operator, request, why);
        }
    }
}
