//! Callers that wait for news of a sent envelope.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use sealwire_proto::history::{History, replies_after};
use sealwire_proto::ledger::News;
use sealwire_proto::record::{Logged, Loss};
use sealwire_proto::{Code, Identity, Position, Time};
use smallvec::SmallVec;

use super::Result;
use super::core::Core;
use super::outgoing::{Listener, Outgoing, Report, Then, Waiter, buffer_cost};
use crate::model::limits::{DEADLINE_SPREAD, STREAM_BUFFER_BYTES};

#[derive(Default)]
pub struct Waiters {
    waiters: HashMap<Position, (Identity, SmallVec<[Waiter; 1]>)>,
    /// Those who are told their position as soon as it is durable.
    unlogged: Vec<(Position, Identity, Waiter)>,
    events: VecDeque<WaiterEvent>,
}

#[expect(clippy::large_enum_variant, reason = "all are rare")]
pub enum WaiterEvent {
    /// The envelope that this one had joined came to nothing, so its key is free.
    Resubmit(Identity, Outgoing),
    /// Someone waits for this peer, who may need dialling.
    Watching(Identity),
    /// These two are to be told, with what went wrong in reaching the peer.
    Undelivered(Identity, Waiter),
    TimedOut(Identity, Position, Waiter),
}

impl Waiters {
    #[inline]
    pub fn poll_event(&mut self) -> Option<WaiterEvent> {
        self.events.pop_front()
    }

    pub fn has(&self, position: Position) -> bool {
        self.waiters.contains_key(&position)
    }

    pub fn peers(&self) -> impl Iterator<Item = Identity> {
        let unlogged = self.unlogged.iter().map(|(_, peer, _)| *peer);
        self.waiters.values().map(|(peer, _)| *peer).chain(unlogged)
    }
}

impl Waiter {
    /// Passes on a reply, and returns the waiter if it waits for more.
    fn pass_on(self, reply: &Logged) -> Option<Self> {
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

impl Waiters {
    #[inline]
    pub fn add(&mut self, core: &mut Core, position: Position, peer: Identity, waiter: Waiter) {
        if waiter.wants_only_logged || matches!(waiter.listener, Listener::Stream(..)) {
            self.unlogged.push((position, peer, waiter));
        } else {
            self.await_news(core, position, peer, waiter);
        }
    }

    #[inline]
    fn await_news(&mut self, core: &mut Core, position: Position, peer: Identity, waiter: Waiter) {
        core.sweep_at(waiter.until);
        let (_, waiters) = self.waiters.entry(position).or_insert((peer, SmallVec::new()));
        waiters.retain(|waiter| !waiter.is_gone());
        waiters.push(waiter);
    }

    pub fn tell_logged(&mut self, core: &mut Core) {
        for (position, peer, waiter) in std::mem::take(&mut self.unlogged) {
            match &waiter.listener {
                Listener::Once(_) => waiter.finish(Report::Logged(position)),
                Listener::Stream(sender, _) => {
                    drop(sender.send(Report::Logged(position)));
                    self.await_news(core, position, peer, waiter);
                }
            }
        }
    }

    #[inline]
    pub fn tell(&mut self, core: &mut Core, position: Position, news: News) -> Result {
        let Some((peer, waiters)) = self.waiters.remove(&position) else { return Ok(()) };
        waiters
            .into_iter()
            .try_for_each(|waiter| self.tell_one(core, position, peer, waiter, &news))
    }

    fn tell_one(
        &mut self,
        core: &mut Core,
        position: Position,
        peer: Identity,
        mut waiter: Waiter,
        news: &News,
    ) -> Result {
        let report = match news {
            News::Reply(reply) => {
                if let Some(waiter) = waiter.pass_on(reply) {
                    self.await_news(core, position, peer, waiter);
                }
                return Ok(());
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
                Report::Refused(verdict.clone(), Some(core.log.logged(position)?))
            }
            News::Lost(Loss::Undelivered) => Report::Undelivered(None),
            News::Lost(Loss::Unknown) => {
                let why = "its log was replaced, or it stayed away for long past the deadline";
                Report::Unknown(position, Some(why.into()))
            }
        };
        // The earlier envelope came to nothing, so the key is free for the one that joined it.
        let is_free = matches!(report, Report::Refused(..) | Report::Undelivered(_));
        let fallback = waiter.fallback.take();
        if let Some(joined) =
            fallback.filter(|joined| is_free && joined.1.unsealed.deadline > core.now)
        {
            let request = Outgoing { then: Then::Wait(waiter), ..joined.1 };
            self.events.push_back(WaiterEvent::Resubmit(joined.0, request));
        } else if matches!(report, Report::Undelivered(_)) {
            self.events.push_back(WaiterEvent::Undelivered(peer, waiter));
        } else {
            waiter.finish(report);
        }
        Ok(())
    }

    /// Has a repeated key wait for, or get, what the first envelope gets.
    pub fn join(&mut self, core: &mut Core, first: Position, waiter: Waiter) -> Result {
        if waiter.wants_only_logged {
            waiter.finish(Report::Logged(first));
            return Ok(());
        }
        if let Listener::Stream(sender, _) = &waiter.listener {
            drop(sender.send(Report::Logged(first)));
            let request = core.log.logged(first)?;
            let call = core.ledger.call(&request.message().digest());
            // Earlier parts may be many, so the reader takes them from the log itself.
            if call.is_none_or(|call| call.parts > 0) {
                waiter.finish(Report::Behind);
                return Ok(());
            }
        }
        self.watch(core, first, first, waiter)
    }

    /// Tells `waiter` what the log knows of a sent request, and then what comes. A stream gets the
    /// replies after `after`. Call it only when all entries have had their effects.
    pub fn watch(
        &mut self,
        core: &mut Core,
        position: Position,
        after: Position,
        mut waiter: Waiter,
    ) -> Result {
        let Some(request) = core.sent_request(position)? else {
            waiter.finish(Report::not_sent(position));
            return Ok(());
        };
        let message = request.message();
        let peer = request.message().burst.route.receiver;
        core.recall_peer(&peer);
        if matches!(waiter.listener, Listener::Stream(..)) {
            for reply in replies_after(&core.log, position, after, usize::MAX)? {
                let Some(waiting) = waiter.pass_on(&reply) else { return Ok(()) };
                waiter = waiting;
            }
        }
        let is_open = match message.envelope.wants_reply() {
            true => core.ledger.call(&message.digest()).is_some(),
            false => core.ledger.unreceipted(&peer, position).is_some(),
        };
        if is_open {
            self.await_news(core, position, peer, waiter);
            self.events.push_back(WaiterEvent::Watching(peer));
            return Ok(());
        }
        let story = core.story(&request)?.clone();
        let news = match (story.last_reply, story.verdict) {
            (Some(reply), _) => News::Reply(core.log.logged(reply)?),
            (_, Some(verdict))
                if verdict.refusal().is_some() || !message.envelope.wants_reply() =>
            {
                News::Verdict(verdict)
            }
            // With no loss recorded, this log was recovered while the request was open.
            _ => News::Lost(story.loss.unwrap_or(Loss::Unknown)),
        };
        self.tell_one(core, position, peer, waiter, &news)
    }

    pub fn sweep(&mut self, core: &mut Core) {
        let now = core.now;
        let ledger = &core.ledger;
        let mut next = Time::NEVER;
        self.waiters.retain(|&position, (peer, waiters)| {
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
                            self.events.push_back(WaiterEvent::TimedOut(*peer, position, waiter));
                            continue;
                        }
                    }
                }
                next = next.min(waiter.until);
                waiters.push(waiter);
            }
            !waiters.is_empty()
        });
        core.sweep_at(next);
    }
}
