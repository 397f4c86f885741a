//! Requests that repeat an idempotency key, and get the replies of the one that they joined.

use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{Fact, History, replies_in};
use sealwire_proto::{Identity, Outcome, Payload, Position};

use super::Scheduler;
use super::ending::slot;
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::outgoing::Then;

impl Scheduler {
    /// Each request that has ended, with those that joined it and their senders. Each of those must be
    /// given to [`rejoin`](Self::rejoin).
    pub fn take_ended_joins(&mut self, core: &Core) -> Vec<(Position, Vec<(Position, Identity)>)> {
        let has_ended = |first: &Position, _: &mut _| {
            core.ledger.open_request(*first).is_none() && !self.active.contains_key(first)
        };
        let with_sender = |request: Position| {
            let active = self.active.get(&request)?;
            Some((request, active.request.message().burst.route.sender))
        };
        if !self.copied.is_empty() {
            self.copied.retain(|request, _| self.active.contains_key(request));
        }
        let ended = self.joined.extract_if(.., has_ended);
        ended
            .map(|(first, joined)| (first, joined.into_iter().filter_map(with_sender).collect()))
            .collect()
    }

    /// Has `request` wait for the rest of its copy, unless it has ended.
    pub fn rejoin(&mut self, first: Position, request: Position) {
        if self.active.contains_key(&request) {
            self.joined.entry(first).or_default().push(request);
        }
    }

    /// Gives `request` the parts in the next entry that follows `first`, or else its ending. Returns the
    /// bytes that it has read, or `None` once it has ended.
    pub fn copy_more(
        &mut self,
        core: &mut Core,
        first: Position,
        request: Position,
    ) -> Result<Option<usize>> {
        let from = self.copied.get(&request).copied().unwrap_or(0);
        let next = core.log.postings_from(Fact::follows(first.entry()), from, 1)?;
        let Some(&number) = next.first() else {
            self.copy_ending(core, first, request)?;
            return Ok(None);
        };
        self.copied.insert(request, number + 1);
        let entry = core.log.entry(number)?;
        for reply in replies_in(number, &entry, first) {
            let message = reply.message();
            let Kind::Reply { ending: None, .. } = message.envelope.kind else { continue };
            let Some(active) = self.active.get_mut(&request) else { return Ok(None) };
            let Some(payload) = message.payload() else {
                // It was erased since, so the result is lost just the same.
                self.end(core, request, Outcome::Interrupted.into(), None);
                return Ok(None);
            };
            active.parts += 1;
            if active.has_caller() && active.parts > active.parts_sent_before {
                let logged = active.request.clone();
                let part = active.parts - 1;
                self.reply(core, &logged, part, None, slot(&payload), Then::Nothing);
            }
        }
        Ok(Some(entry.burst().map_or(0, |burst| burst.size())))
    }

    fn copy_ending(&mut self, core: &mut Core, first: Position, request: Position) -> Result {
        let first = core.log.logged(first)?;
        let story = core.story(&first)?.clone();
        let reply = story.last_reply.map(|reply| core.log.logged(reply)).transpose()?;
        // A rerun's ending has no reply of its own.
        let reply = reply.filter(|reply| {
            matches!(reply.message().envelope.kind, Kind::Reply { ending, .. } if ending == story.ending)
        });
        let last = match reply {
            Some(reply) => reply.message().payload(),
            None => first.message().envelope.is_one_way().then(Payload::null),
        };
        match story.ending.zip(last) {
            Some((ending, last)) => self.end(core, request, ending, Some(slot(&last))),
            // The log was recovered while it was open, or its result was erased or never kept.
            None => self.end(core, request, Outcome::Interrupted.into(), None),
        }
        Ok(())
    }
}
