//! Callers that wait for news of a sent envelope.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use sealwire_log::LogError;
use sealwire_proto::history::{History, replies_after};
use sealwire_proto::ledger::{Fate, News};
use sealwire_proto::member::Name;
use sealwire_proto::record::{Event, Logged, Loss};
use sealwire_proto::{Code, Identity, Position, Time, Verdict};
use smallvec::SmallVec;

use super::Result;
use super::core::Core;
use super::link::{Down, Outlet};
use super::outgoing::{Listener, Outgoing, Report, Then, Waiter, buffer_cost};
use super::warnings::Warning;
use crate::model::limits::{CATCH_UP_REPLIES, DEADLINE_SPREAD, STREAM_BUFFER_BYTES};

#[derive(Default)]
pub struct Waiters {
    waiters: HashMap<Position, (Identity, SmallVec<[Waiter; 1]>)>,
    awaited: Awaited,
    /// Those who are told their position as soon as it is durable.
    unlogged: Vec<(Position, Identity, Waiter)>,
    /// The same for members, who would otherwise have to say their calls again.
    unplaced: Vec<(Arc<Outlet>, Down)>,
    /// Those that the log does not attribute yet.
    remote_calls: BTreeMap<Name, Vec<Position>>,
    events: VecDeque<WaiterEvent>,
}

/// How many of each peer's envelopes have waiters.
#[derive(Default)]
struct Awaited(HashMap<Identity, usize>);

impl Awaited {
    fn add(&mut self, peer: Identity) {
        *self.0.entry(peer).or_default() += 1;
    }

    fn remove(&mut self, peer: Identity) {
        if let Entry::Occupied(mut count) = self.0.entry(peer) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[expect(clippy::large_enum_variant, reason = "all are rare")]
pub enum WaiterEvent {
    /// The envelope that this one had joined came to nothing, so its key is free.
    Resubmit(Identity, Outgoing),
    /// All who sent this entry's burst have stopped waiting, and it never left.
    Withdraw(Identity, u64),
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
        self.awaited.0.keys().copied().chain(unlogged)
    }

    pub fn awaits(&self, peer: &Identity) -> bool {
        self.awaited.0.contains_key(peer) || self.unlogged.iter().any(|(_, it, _)| it == peer)
    }
}

impl Waiter {
    /// Passes on a reply, and returns the waiter if it waits for more.
    fn pass_on(self, reply: &Logged) -> Option<Self> {
        match self.listener.buffered() {
            _ if reply.message().envelope.kind.is_last_reply() => {
                self.finish(Report::Reply(reply.clone()))
            }
            None => return Some(self),
            Some(buffered) if buffered.load(Ordering::Relaxed) > STREAM_BUFFER_BYTES => {
                self.finish(Report::Behind);
            }
            Some(buffered) => {
                buffered.fetch_add(buffer_cost(reply), Ordering::Relaxed);
                self.listener.pass(Report::Reply(reply.clone()));
                return (!self.is_gone()).then_some(self);
            }
        }
        None
    }
}

impl Waiters {
    #[inline]
    pub fn add(&mut self, core: &mut Core, position: Position, peer: Identity, waiter: Waiter) {
        if let Listener::Member(caller) = &waiter.listener {
            self.note_caller(&waiter, position);
            self.unplaced.push(caller.placing(position));
        }
        if waiter.wants_only_logged || waiter.listener.is_stream() {
            self.unlogged.push((position, peer, waiter));
        } else {
            self.await_news(core, position, peer, waiter);
        }
    }

    fn note_caller(&mut self, waiter: &Waiter, position: Position) {
        if let Listener::Member(caller) = &waiter.listener
            && caller.member.key.is_some()
        {
            self.remote_calls.entry(caller.member).or_default().push(position);
        }
    }

    /// It shares a commit with those calls, so that their member can ask about them after any crash.
    #[inline]
    pub fn record_callers(&mut self, core: &mut Core) {
        while let Some((member, requests)) = self.remote_calls.pop_first() {
            core.record(Event::Called { member, requests });
        }
    }

    #[inline]
    fn await_news(&mut self, core: &mut Core, position: Position, peer: Identity, waiter: Waiter) {
        core.sweep_at(waiter.until);
        let (_, waiters) = self.waiters.entry(position).or_insert_with(|| {
            self.awaited.add(peer);
            (peer, SmallVec::new())
        });
        waiters.retain(|waiter| !waiter.is_gone());
        waiters.push(waiter);
    }

    /// Their commit has had no room until their time ran out. It may yet succeed.
    pub fn expire_unlogged(&mut self, core: &Core, error: &LogError) {
        for (.., waiter) in self.unlogged.extract_if(.., |(.., waiter)| waiter.until <= core.now) {
            waiter.finish(Report::NoRoom(error.clone()));
        }
    }

    pub fn tell_logged(&mut self, core: &mut Core) {
        self.unplaced.drain(..).for_each(|(outlet, placed)| outlet.push_later(placed));
        for (position, peer, waiter) in std::mem::take(&mut self.unlogged) {
            if waiter.listener.is_stream() {
                waiter.listener.pass(Report::Logged(position));
                self.await_news(core, position, peer, waiter);
            } else {
                waiter.finish(Report::Logged(position));
            }
        }
    }

    #[inline]
    pub fn tell(&mut self, core: &mut Core, position: Position, news: News) -> Result {
        let Some((peer, waiters)) = self.waiters.remove(&position) else { return Ok(()) };
        self.awaited.remove(peer);
        // An ending may overtake its request's receipt, and each waiter wants only one of the two.
        let is_ending = match &news {
            News::Ended(_) => Some(true),
            News::Reply(reply) => reply.message().envelope.extras().answers.map(|_| true),
            News::Verdict(verdict) => verdict.refusal().is_none().then_some(false),
            News::Lost(_) => None,
        };
        for waiter in waiters {
            if is_ending.is_none_or(|is_ending| is_ending == waiter.wants_ending) {
                self.tell_one(core, position, peer, waiter, &news)?;
            } else {
                self.await_news(core, position, peer, waiter);
            }
        }
        Ok(())
    }

    /// Tells those who wait for requests that want no reply, or else the operator.
    pub fn settle(&mut self, core: &mut Core, Fate { first, count, news }: Fate) -> Result {
        let mut unwatched = 0;
        for position in (first.0..).take(count).map(Position) {
            let waiters = self.waiters.get(&position).into_iter().flat_map(|(_, waiters)| waiters);
            let is_admitted = matches!(news, News::Ended(_) | News::Reply(_));
            let hears =
                |waiter: &Waiter| !waiter.is_gone() && (waiter.wants_ending || !is_admitted);
            if !waiters.into_iter().any(hears) {
                unwatched += 1;
            } else if let News::Ended(_) = news {
                self.tell(core, position, news.clone())?;
            }
        }
        if unwatched > 0 {
            Warning::note_news(core, first, unwatched, &news);
        }
        Ok(())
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
            News::Ended(ending) => Report::Ended(*ending),
            News::Verdict(verdict) if verdict.refusal().is_none() => Report::Accepted,
            News::Verdict(verdict)
                if verdict.code == Code::Erased && verdict.field() != Some("key") =>
            {
                Report::Unknown {
                    position,
                    cause: Some("it has archived what it knew of this request".into()),
                }
            }
            News::Verdict(verdict) => Report::Refused {
                verdict: verdict.clone(),
                request: Some(core.log.logged(position)?),
            },
            News::Lost(Loss::Undelivered) => Report::Undelivered(None),
            News::Lost(Loss::Unknown) => {
                let why = "its log was replaced, or it stayed away for long past the deadline";
                Report::Unknown { position, cause: Some(why.into()) }
            }
        };
        // The earlier envelope came to nothing, so the key is free for the one that joined it.
        let is_free = matches!(report, Report::Refused { .. } | Report::Undelivered(_));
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
        self.note_caller(&waiter, first);
        if waiter.wants_only_logged {
            waiter.finish(Report::Logged(first));
            return Ok(());
        }
        if waiter.listener.is_stream() {
            waiter.listener.pass(Report::Logged(first));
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
        mut after: Position,
        mut waiter: Waiter,
    ) -> Result {
        let Some(request) = core.sent_request(position)? else {
            waiter.finish(Report::not_sent(position));
            return Ok(());
        };
        let message = request.message();
        let peer = request.message().burst.route.receiver;
        core.recall_peer(&peer);
        while waiter.listener.is_stream() {
            let replies = replies_after(&core.log, position, after, CATCH_UP_REPLIES)?;
            let Some(last) = replies.last() else { break };
            after = last.position();
            for reply in replies {
                let Some(waiting) = waiter.pass_on(&reply) else { return Ok(()) };
                waiter = waiting;
            }
        }
        let story = core.story(&request)?.clone();
        let is_open = match message.envelope.wants_reply() {
            true => core.ledger.call(&message.digest()).is_some(),
            false if waiter.wants_ending => core.ledger.is_unended(&peer, position),
            false => story.ending.is_none() && core.ledger.unreceipted(&peer, position).is_some(),
        };
        if is_open {
            self.await_news(core, position, peer, waiter);
            self.events.push_back(WaiterEvent::Watching(peer));
            return Ok(());
        }
        let is_answer = |verdict: &Verdict| {
            verdict.refusal().is_some()
                || !(message.envelope.wants_reply() || waiter.wants_ending || story.loss.is_some())
        };
        let news = match (story.last_reply, story.ending, story.verdict.clone().filter(is_answer)) {
            (Some(reply), ..) => News::Reply(core.log.logged(reply)?),
            (_, Some(ending), _) => News::Ended(ending),
            (.., Some(verdict)) => News::Verdict(verdict),
            // With no loss recorded, this log was recovered while the request was open.
            _ => News::Lost(story.loss.unwrap_or(Loss::Unknown)),
        };
        self.tell_one(core, position, peer, waiter, &news)
    }

    /// A burst is given up whole, so those in it wait a moment for each other.
    fn withdraw_overdue(&mut self, core: &mut Core) {
        let is_overdue = |waiter: &Waiter| waiter.withdraws && waiter.until <= core.now;
        let overdue =
            self.waiters.iter().filter(|(_, (_, waiters))| waiters.iter().any(is_overdue));
        let bursts: BTreeSet<_> = overdue.map(|(at, (peer, _))| (at.entry(), *peer)).collect();
        for (entry, peer) in bursts {
            let burst = core.ledger.unreceipted(&peer, Position::new(entry, 0));
            let Some(burst) = burst.filter(|burst| !burst.offered) else { continue };
            let positions = (0..burst.count()).map(|at| Position::new(entry, at));
            let gives_up = |it: &Waiter| it.withdraws && it.until <= core.now + 2 * DEADLINE_SPREAD;
            let is_given_up =
                |at| self.waiters.get(&at).is_some_and(|(_, waiters)| waiters.iter().all(gives_up));
            if !positions.clone().all(is_given_up) {
                continue;
            }
            for position in positions {
                let waiters = self.waiters.get_mut(&position).into_iter();
                waiters.flat_map(|(_, waiters)| waiters).for_each(|it| it.until = Time::NEVER);
            }
            self.events.push_back(WaiterEvent::Withdraw(peer, entry));
        }
    }

    pub fn sweep(&mut self, core: &mut Core) {
        // That would take a commit.
        if core.room.gone().is_none() {
            self.withdraw_overdue(core);
        }
        let now = core.now;
        let ledger = &core.ledger;
        let mut next = Time::NEVER;
        self.waiters.retain(|&position, (peer, waiters)| {
            for mut waiter in std::mem::take(waiters).into_iter().filter(|waiter| !waiter.is_gone())
            {
                if waiter.until <= now {
                    // A position that is not durable may name another request after a restart.
                    let is_unlogged = position.entry() >= core.log.durable_size();
                    if let Some(error) = core.room.gone().filter(|_| is_unlogged) {
                        waiter.finish(Report::NoRoom(error.clone()));
                        continue;
                    }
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
            if waiters.is_empty() {
                self.awaited.remove(*peer);
            }
            !waiters.is_empty()
        });
        core.sweep_at(next);
    }
}
