//! Callers that wait for news of a sent envelope.

use std::sync::atomic::Ordering;

use foldhash::HashMap;
use sealwire_log::Log;
use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{History, Stories, Story, replies_after};
use sealwire_proto::ledger::News;
use sealwire_proto::record::{Event, Logged, Loss};
use sealwire_proto::{Code, Identity, Position, Time};
use smallvec::SmallVec;

use super::command::{Listener, Outgoing, Report, Then, Waiter};
use super::{Result, Writer};
use crate::model::limits::{DEADLINE_SPREAD, STREAM_BUFFER_BYTES};

#[derive(Default)]
pub struct Waiting {
    waiters: HashMap<Position, (Identity, SmallVec<[Waiter; 1]>)>,
    /// Those who are told their position as soon as it is durable.
    unlogged: Vec<(Position, Identity, Waiter)>,
    /// With the size of the log that they were read from.
    stories: (u64, Stories),
}

impl Waiting {
    pub fn has(&self, position: Position) -> bool {
        self.waiters.contains_key(&position)
    }

    pub fn peers(&self) -> impl Iterator<Item = Identity> {
        let unlogged = self.unlogged.iter().map(|(_, peer, _)| *peer);
        self.waiters.values().map(|(peer, _)| *peer).chain(unlogged)
    }

    pub fn story(&mut self, log: &Log, logged: &Logged) -> Result<&Story> {
        if self.stories.0 != log.size() {
            self.stories = (log.size(), Stories::default());
        }
        Ok(self.stories.1.get(log, logged)?)
    }
}

/// What a reply costs a stream's buffer. It keeps its whole burst in memory, but so do few others.
pub fn buffer_cost(reply: &Logged) -> usize {
    reply.message().size() + 256
}

pub fn not_sent(position: Position) -> Report {
    Report::Invalid(format!("no request was sent at position {position}"))
}

impl Waiter {
    /// Passes on a reply, and returns the waiter if it waits for more.
    fn hear(self, reply: &Logged) -> Option<Self> {
        match &self.listener {
            _ if reply.message().envelope.kind.is_last_reply() => {
                self.finish(Report::Reply(reply.clone()))
            }
            Listener::Once(_) => return Some(self),
            Listener::Stream(_, buffered)
                if buffered.load(Ordering::Relaxed) > STREAM_BUFFER_BYTES =>
            {
                self.finish(Report::Behind);
            }
            Listener::Stream(sender, buffered) => {
                buffered.fetch_add(buffer_cost(reply), Ordering::Relaxed);
                return sender.send(Report::Reply(reply.clone())).is_ok().then_some(self);
            }
        }
        None
    }
}

impl Writer {
    #[inline]
    pub(super) fn await_sent(&mut self, position: Position, peer: Identity, waiter: Waiter) {
        if waiter.wants_only_logged || matches!(waiter.listener, Listener::Stream(..)) {
            self.waiting.unlogged.push((position, peer, waiter));
        } else {
            self.await_news(position, peer, waiter);
        }
    }

    #[inline]
    fn await_news(&mut self, position: Position, peer: Identity, waiter: Waiter) {
        self.sweep_at(waiter.until);
        let (_, waiters) = self.waiting.waiters.entry(position).or_insert((peer, SmallVec::new()));
        waiters.retain(|waiter| !waiter.is_gone());
        waiters.push(waiter);
    }

    pub(super) fn tell_logged(&mut self) {
        for (position, peer, waiter) in std::mem::take(&mut self.waiting.unlogged) {
            match &waiter.listener {
                Listener::Once(_) => waiter.finish(Report::Logged(position)),
                Listener::Stream(sender, _) => {
                    drop(sender.send(Report::Logged(position)));
                    self.await_news(position, peer, waiter);
                }
            }
        }
    }

    #[inline]
    pub(super) fn tell(&mut self, position: Position, news: News) -> Result {
        let Some((peer, waiters)) = self.waiting.waiters.remove(&position) else { return Ok(()) };
        waiters.into_iter().try_for_each(|waiter| self.tell_one(position, peer, waiter, &news))
    }

    fn tell_one(
        &mut self,
        position: Position,
        peer: Identity,
        mut waiter: Waiter,
        news: &News,
    ) -> Result {
        let report = match news {
            News::Reply(reply) => {
                return Ok(waiter
                    .hear(reply)
                    .map_or((), |waiter| self.await_news(position, peer, waiter)));
            }
            News::Verdict(verdict) if verdict.refusal().is_none() => Report::Accepted,
            News::Verdict(verdict)
                if verdict.code == Code::Erased && verdict.field() != Some("key") =>
            {
                Report::Unknown(
                    position,
                    Some("it has archived what it knew of this request".into()),
                )
            }
            News::Verdict(verdict) => {
                Report::Refused(verdict.clone(), Some(self.log.logged(position)?))
            }
            News::Lost(Loss::Undelivered) => Report::Undelivered(self.links.trouble(&peer)),
            News::Lost(Loss::Unknown) => {
                let why = "its log was replaced, or it stayed away for a week";
                Report::Unknown(position, Some(why.into()))
            }
        };
        // The earlier envelope came to nothing, so the key is free for the one that joined it.
        let is_free = matches!(report, Report::Refused(..) | Report::Undelivered(_));
        match waiter
            .fallback
            .take()
            .filter(|joined| is_free && joined.1.unsealed.deadline > self.now)
        {
            Some(joined) => self.offer(joined.0, Outgoing { then: Then::Wait(waiter), ..joined.1 }),
            None => Ok(waiter.finish(report)),
        }
    }

    /// Has a repeated key wait for, or get, what the first envelope gets.
    pub(super) fn join(&mut self, first: Position, waiter: Waiter) -> Result {
        if waiter.wants_only_logged {
            return Ok(waiter.finish(Report::Logged(first)));
        }
        if let Listener::Stream(sender, _) = &waiter.listener {
            drop(sender.send(Report::Logged(first)));
            let request = self.log.logged(first)?;
            let call = self.ledger.call(&request.message().digest());
            // Earlier parts may be many, so the reader takes them from the log itself.
            if call.is_none_or(|call| call.parts > 0) {
                return Ok(waiter.finish(Report::Behind));
            }
        }
        self.watch(first, first, waiter)
    }

    /// The envelope at `position`, if there is one and it is not archived. A caller may ask for any.
    pub(super) fn kept(&self, position: Position) -> Result<Option<Logged>> {
        if !(self.log.archived()?..self.log.size()).contains(&position.entry()) {
            return Ok(None);
        }
        Ok(Logged::new(position, self.log.entry(position.entry())?))
    }

    /// The request that this node sent at `position`.
    pub(super) fn sent_request(&self, position: Position) -> Result<Option<Logged>> {
        Ok(self.kept(position)?.filter(|logged| {
            matches!(logged.entry().event(), Event::Sent(_))
                && matches!(logged.message().envelope.kind, Kind::Request { .. })
        }))
    }

    /// Tells `waiter` what the log knows of a sent request, and then what comes. A stream gets the
    /// replies after `after`. Call it only when all entries have had their effects.
    pub fn watch(&mut self, position: Position, after: Position, mut waiter: Waiter) -> Result {
        let Some(request) = self.sent_request(position)? else {
            return Ok(waiter.finish(not_sent(position)));
        };
        let (message, peer) = (request.message(), request.message().burst.route.receiver);
        if matches!(waiter.listener, Listener::Stream(..)) {
            for reply in replies_after(&self.log, position, after, usize::MAX)? {
                let Some(waiting) = waiter.hear(&reply) else { return Ok(()) };
                waiter = waiting;
            }
        }
        let is_open = match message.envelope.wants_reply() {
            true => self.ledger.call(&message.digest()).is_some(),
            false => self.ledger.unreceipted(&peer, position).is_some(),
        };
        if is_open {
            self.await_news(position, peer, waiter);
            return Ok(self.want(peer));
        }
        let story = self.waiting.story(&self.log, &request)?.clone();
        let news = match (story.last_reply, story.verdict) {
            (Some(reply), _) => News::Reply(self.log.logged(reply)?),
            (_, Some(verdict))
                if verdict.refusal().is_some() || !message.envelope.wants_reply() =>
            {
                News::Verdict(verdict)
            }
            // With no loss recorded, this log was recovered while the request was open.
            _ => News::Lost(story.loss.unwrap_or(Loss::Unknown)),
        };
        self.tell_one(position, peer, waiter, &news)
    }

    pub(super) fn sweep_waiters(&mut self) {
        let (now, mut next) = (self.now, Time::NEVER);
        let (ledger, links) = (&self.ledger, &self.links);
        self.waiting.waiters.retain(|&position, (peer, waiters)| {
            for mut waiter in std::mem::take(waiters).into_iter().filter(|waiter| !waiter.is_gone())
            {
                if waiter.until <= now {
                    // A moment more, and it can be told for sure that its burst never left.
                    match ledger.unreceipted(peer, position) {
                        Some(burst)
                            if !burst.offered
                                && burst.last_deadline <= now + 2 * DEADLINE_SPREAD =>
                        {
                            waiter.until = burst.last_deadline;
                        }
                        _ => {
                            waiter.finish(Report::Unknown(position, links.trouble(peer)));
                            continue;
                        }
                    }
                }
                next = next.min(waiter.until);
                waiters.push(waiter);
            }
            !waiters.is_empty()
        });
        self.sweep_at(next);
    }
}
