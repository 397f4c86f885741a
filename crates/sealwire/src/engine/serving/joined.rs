//! Requests that repeat an idempotency key, and get the replies of the one that they joined.

use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, replies_after};
use sealwire_proto::{Outcome, Payload, Position};

use super::ending::slot;
use crate::engine::command::Then;
use crate::engine::{Result, Writer};
use crate::model::limits::PEER_CREDIT;

impl Writer {
    /// Whether the sender of a joined request has credit for replies. A repeated key costs it nothing,
    /// so without this one burst could ask for a thousand copies of a large reply at once.
    fn takes_copies(&self, request: &Position) -> bool {
        let sender =
            self.serving.active.get(request).map(|a| a.request.message().burst.route.sender);
        let link = sender.and_then(|sender| self.links.peers.get(&sender));
        link.is_none_or(|link| !link.flows.replies.reaches(PEER_CREDIT))
    }

    /// Gives each request that joined one that has ended a copy of its replies.
    pub(in crate::engine) fn answer_joined(&mut self) -> Result {
        let has_ended = |first: &Position, _: &mut _| self.ledger.open_request(*first).is_none();
        let ended: Vec<_> = self.serving.joined.extract_if(.., has_ended).collect();
        let has_any = !ended.is_empty();
        for (first, mut joined) in ended {
            joined.retain(|request| self.serving.active.contains_key(request));
            if !joined.iter().any(|request| self.takes_copies(request)) {
                if !joined.is_empty() {
                    self.serving.joined.insert(first, joined);
                }
                continue;
            }
            let story = self.waiting.story(&self.log, &self.log.logged(first)?)?.clone();
            let mut parts = Some(Vec::new());
            let mut last = Some(Payload::null());
            for reply in replies_after(&self.log, first, first, usize::MAX)? {
                let payload = reply.message().payload();
                if Some(reply.position()) == story.last_reply {
                    last = payload;
                } else if matches!(reply.message().envelope.kind, Kind::Reply { ending: None, .. })
                {
                    parts = parts.zip(payload).map(|(mut parts, part)| (parts.push(part), parts).1);
                }
            }
            // With no ending, the log was recovered while it was open. With a reply erased since,
            // its result is lost just the same.
            let (parts, last, ending) = match (parts, last, story.ending) {
                (Some(parts), Some(last), Some(ending)) => (parts, last, ending),
                _ => (Vec::new(), Payload::null(), Outcome::Interrupted.into()),
            };
            for request in joined {
                if !self.takes_copies(&request) {
                    self.serving.joined.entry(first).or_default().push(request);
                    continue;
                }
                let Some(active) = self.serving.active.get_mut(&request) else { continue };
                active.parts = parts.len() as u64;
                let (logged, sent) = (active.request.clone(), active.parts_sent_before as usize);
                for (part, payload) in parts.iter().enumerate().skip(sent) {
                    self.reply(&logged, part as u64, None, slot(payload), Then::Nothing)?;
                }
                self.end(request, ending, Some(slot(&last)))?;
            }
        }
        if has_any {
            self.seal_all();
        }
        Ok(())
    }
}
