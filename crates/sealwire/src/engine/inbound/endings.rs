//! Telling senders how their requests that want no reply have ended.
//!
//! Only a sender with a session is told. One that was away asks when it is back, and is answered from
//! the log, so nothing is kept here for a sender that has gone.

use std::collections::BTreeMap;

use sealwire_log::internal::Topic;
use sealwire_proto::endings::{BurstEndings, Endings, Place, Span};
use sealwire_proto::history::Story;
use sealwire_proto::limits::ENDINGS_BURSTS_MAX;
use sealwire_proto::record::{Event, Logged};
use sealwire_proto::session::Answer;
use sealwire_proto::{Digest, Ending, Identity, Position, Time};

use super::Inbound;
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::session::SessionId;
use crate::model::limits::{ENDINGS_INTERVAL, ENDINGS_INTERVAL_PER_SIGNATURE};

#[derive(Default)]
pub struct Untold {
    /// By sender and burst. Spans come in any order, and may repeat each other.
    bursts: BTreeMap<Identity, BTreeMap<Digest, Vec<Span>>>,
    /// How many entries must be durable before they are told.
    rests_on: u64,
    next_round: Time,
}

/// In rising order, with no index twice.
fn in_order(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_unstable_by_key(|span| span.first);
    let mut ordered: Vec<Span> = Vec::new();
    for span in spans {
        let told = ordered.last().map_or(0, |last| last.indices().end);
        for index in told.max(span.indices().start)..span.indices().end {
            Span::push(&mut ordered, index, span.ending);
        }
    }
    ordered
}

impl Inbound {
    /// The log has these endings.
    pub fn note_endings(&mut self, core: &Core, endings: &[(Identity, Place, Ending)]) {
        for alike in endings.chunk_by(|a, b| a.1.root == b.1.root) {
            let (sender, Place { root, .. }, _) = alike[0];
            if !self.has_sessions_of(sender) {
                continue;
            }
            let spans = self.untold.bursts.entry(sender).or_default().entry(root).or_default();
            for (_, place, ending) in alike {
                Span::push(spans, place.index.into(), *ending);
            }
            self.untold.rests_on = core.log.size();
        }
    }

    /// A sender asks what has ended in the burst that it has a receipt for.
    pub fn look_up_endings(&mut self, core: &mut Core, session: SessionId, entry: u64) -> Result {
        let Some(peer) = self.sessions.get(&session).map(|session| session.peer) else {
            return Ok(());
        };
        // An entry can be large, so the index is asked first whose it is.
        if core.log.postings_from(Topic::Party(peer).fact(), entry, 1)? != [entry] {
            return Ok(());
        }
        let Some(mut first) = core.kept(Position::new(entry, 0))? else { return Ok(()) };
        let Event::Received(received) = first.entry().event() else {
            self.end_session(session);
            return Ok(());
        };
        if received.carrier != peer || received.burst.route.sender != peer {
            self.end_session(session);
            return Ok(());
        }
        // A burst that came again has its endings where it first came.
        if received.judgement.stale > 0 {
            let original = received.judgement.about[0].map(|at| core.kept(at)).transpose()?;
            let Some(original) = original.flatten() else { return Ok(()) };
            first = original;
        }
        let endings = endings_in(core, peer, &first)?;
        self.note_endings(core, &endings);
        Ok(())
    }

    pub fn has_untold_endings(&self) -> bool {
        !self.untold.bursts.is_empty()
    }

    /// What is not durable yet wakes the engine by itself.
    pub fn next_endings(&self, core: &Core) -> Time {
        let is_ready = self.has_untold_endings() && self.untold.rests_on <= core.log.durable_size();
        if is_ready { self.untold.next_round } else { Time::NEVER }
    }

    pub fn send_endings(&mut self, core: &Core) {
        if core.pace < self.next_endings(core) {
            return;
        }
        let mut signatures = 0;
        for (peer, bursts) in std::mem::take(&mut self.untold.bursts) {
            let mut bursts = bursts
                .into_iter()
                .map(|(root, spans)| BurstEndings { root, spans: in_order(spans) })
                .peekable();
            while bursts.peek().is_some() {
                let some = bursts.by_ref().take(ENDINGS_BURSTS_MAX).collect();
                let answer = Answer::Endings(Box::new(Endings::sign(&core.setup.key, some)));
                self.sessions_of(peer).for_each(|id| self.say(id, answer.clone(), Vec::new()));
                signatures += 1;
            }
        }
        let pause = ENDINGS_INTERVAL.max(signatures * ENDINGS_INTERVAL_PER_SIGNATURE);
        self.untold.next_round = core.pace + pause;
    }
}

/// Of the burst that holds `request`.
fn endings_in(
    core: &Core,
    peer: Identity,
    request: &Logged,
) -> Result<Vec<(Identity, Place, Ending)>> {
    let burst = request.message().burst;
    let stories = Story::of_burst(&core.log, request.position().entry(), request.entry())?;
    let mut endings = Vec::new();
    for (message, story) in burst.messages().zip(stories) {
        // A failure's text would be refused if it came after the ending.
        let is_on_its_way =
            story.last_reply.is_some_and(|reply| core.ledger.unreceipted(&peer, reply).is_some());
        let is_one_way = message.envelope.is_one_way();
        if let Some(ending) = story.ending.filter(|_| is_one_way && !is_on_its_way) {
            let place = Place { root: burst.seal().root, index: message.index as u16 };
            endings.push((peer, place, ending));
        }
    }
    Ok(endings)
}
