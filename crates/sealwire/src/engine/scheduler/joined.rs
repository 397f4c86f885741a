//! Requests that repeat an idempotency key, and get the replies of the one that they joined.

use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, replies_after};
use sealwire_proto::{Ending, Identity, Outcome, Payload, Position};

use super::Scheduler;
use super::ending::slot;
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::outgoing::Then;

/// All that a request was answered with.
pub struct Replies {
    parts: Vec<Payload>,
    last: Payload,
    ending: Ending,
}

pub fn result_of(core: &mut Core, request: Position) -> Result<Replies> {
    let story = core.story(&core.log.logged(request)?)?.clone();
    let interrupted = || Replies {
        parts: Vec::new(),
        last: Payload::null(),
        ending: Outcome::Interrupted.into(),
    };
    // With no ending, the log was recovered while it was open.
    let Some(ending) = story.ending else { return Ok(interrupted()) };
    let mut replies = Replies { parts: Vec::new(), last: Payload::null(), ending };
    for reply in replies_after(&core.log, request, request, usize::MAX)? {
        let is_last = Some(reply.position()) == story.last_reply;
        if !is_last && !matches!(reply.message().envelope.kind, Kind::Reply { ending: None, .. }) {
            continue;
        }
        match reply.message().payload() {
            Some(payload) if is_last => replies.last = payload,
            Some(payload) => replies.parts.push(payload),
            // It was erased since, so the result is lost just the same.
            None => return Ok(interrupted()),
        }
    }
    Ok(replies)
}

impl Scheduler {
    /// Each request that has ended, with those that joined it and their senders. Each of those must be
    /// given to [`copy_result`](Self::copy_result) or [`rejoin`](Self::rejoin).
    pub fn take_ended_joins(&mut self, core: &Core) -> Vec<(Position, Vec<(Position, Identity)>)> {
        let has_ended = |first: &Position, _: &mut _| core.ledger.open_request(*first).is_none();
        let with_sender = |request: Position| {
            let active = self.active.get(&request)?;
            Some((request, active.request.message().burst.route.sender))
        };
        let ended = self.joined.extract_if(.., has_ended);
        ended
            .map(|(first, joined)| (first, joined.into_iter().filter_map(with_sender).collect()))
            .collect()
    }

    pub fn rejoin(&mut self, first: Position, request: Position) {
        self.joined.entry(first).or_default().push(request);
    }

    pub fn copy_result(&mut self, core: &mut Core, request: Position, result: &Replies) -> Result {
        let Some(active) = self.active.get_mut(&request) else { return Ok(()) };
        active.parts = result.parts.len() as u64;
        let sent = active.parts_sent_before as usize;
        let logged = active.request.clone();
        for (part, payload) in result.parts.iter().enumerate().skip(sent) {
            self.reply(core, &logged, part as u64, None, slot(payload), Then::Nothing)?;
        }
        self.end(core, request, result.ending, Some(slot(&result.last)))
    }
}
