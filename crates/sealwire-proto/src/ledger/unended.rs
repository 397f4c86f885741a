//! Sent requests that want no reply, until this node hears how they ended.
//!
//! Each leaves by a refusal, a loss, its receiver's [`Endings`](crate::endings::Endings), or the one
//! reply that carries a failure. An outbox can hold millions of bursts, so one comes here only with its
//! receipt, or with an ending that overtakes that.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Effect, Ledger, News, Unreceipted};
use crate::endings::{Span, VerifiedEndings};
use crate::history::{Fact, History, HistoryError};
use crate::limits::UNSETTLED_AGE_MAX;
use crate::receipt::Inclusion;
use crate::record::{Event, Loss};
use crate::{Identity, Position, Time, wire_struct};

/// What came of neighbours in one sent burst, all of which want no reply.
#[derive(Debug)]
pub struct Fate {
    pub first: Position,
    pub count: usize,
    pub news: News,
}

#[derive(Clone, Debug)]
pub(super) struct UnendedBurst {
    last_deadline: Time,
    /// The entry of the receiver's log that its receipt is for.
    received_as: Option<u64>,
    /// For each envelope, whether its ending is awaited.
    open: Vec<bool>,
}
wire_struct!(UnendedBurst { last_deadline, received_as, open });

/// By the entry that sent each.
type Bursts = BTreeMap<u64, UnendedBurst>;

/// No peer is here without a burst, and no receipted burst without an open request.
#[derive(Debug, Default)]
pub(super) struct Unended(HashMap<Identity, Bursts>);

impl UnendedBurst {
    /// `None` if all of it wants replies, or none of it is a request.
    fn of(burst: &Unreceipted) -> Option<Self> {
        if !burst.stream.carries_requests() || burst.calls().len() == burst.count() {
            return None;
        }
        let mut open = vec![true; burst.count()];
        for (index, _) in burst.calls() {
            *open.get_mut(usize::from(*index))? = false;
        }
        Some(Self { last_deadline: burst.last_deadline, received_as: None, open })
    }

    fn silent_at(&self) -> Time {
        self.last_deadline + UNSETTLED_AGE_MAX
    }
}

impl Unended {
    pub fn insert(&mut self, peer: Identity, number: u64, burst: UnendedBurst) {
        self.0.entry(peer).or_default().insert(number, burst);
    }

    /// In the order of their entries.
    pub fn of(&self, peer: &Identity) -> impl DoubleEndedIterator<Item = (&u64, &UnendedBurst)> {
        self.0.get(peer).into_iter().flatten()
    }

    fn get(&self, peer: &Identity, number: u64) -> Option<&UnendedBurst> {
        self.0.get(peer)?.get(&number)
    }

    fn remove(&mut self, peer: &Identity, number: u64) -> Option<UnendedBurst> {
        let bursts = self.0.get_mut(peer)?;
        let burst = bursts.remove(&number);
        if bursts.is_empty() {
            self.0.remove(peer);
        }
        burst
    }

    pub fn forget(&mut self, peer: &Identity) {
        self.0.remove(peer);
    }

    /// A ledger that is rebuilt from summaries would not know these either.
    pub fn forget_before(&mut self, end: u64) {
        self.0.retain(|_, bursts| {
            *bursts = bursts.split_off(&end);
            !bursts.is_empty()
        });
    }

    /// The first entry with a request that may still be queued or running.
    pub fn first_awaited(&self, now: Time) -> Option<u64> {
        let first = |bursts: &Bursts| {
            bursts.iter().find(|(_, burst)| burst.last_deadline > now).map(|(number, _)| *number)
        };
        self.0.values().filter_map(first).min()
    }

    /// Gives up on each peer's oldest bursts, for as long as `is_lost` holds.
    fn decide_losses(&self, is_lost: impl Fn(u64, &UnendedBurst) -> bool) -> Vec<Event> {
        let mut events = BTreeMap::new();
        for (peer, bursts) in &self.0 {
            let lost = bursts.iter().take_while(|(number, burst)| is_lost(**number, burst));
            events.extend(unheard(*peer, lost).map(|event| (*peer, event)));
        }
        events.into_values().collect()
    }
}

impl Ledger {
    /// What the outbox shows of a burst that has had no news.
    fn fresh_unended(&self, peer: &Identity, number: u64) -> Option<UnendedBurst> {
        // A receiver of version 1 tells of no ending.
        let peer = self.peer(peer).filter(|_| self.policy.rules >= 2)?;
        UnendedBurst::of(peer.unreceipted.get(number)?)
    }

    fn take_unended(&mut self, peer: &Identity, number: u64) -> Option<UnendedBurst> {
        self.unended.remove(peer, number).or_else(|| self.fresh_unended(peer, number))
    }

    fn keep_unended(&mut self, peer: &Identity, number: u64, burst: UnendedBurst) {
        if burst.received_as.is_none() || burst.open.contains(&true) {
            self.unended.insert(*peer, number, burst);
        }
    }

    /// Closes those of `count` requests from `first` on that are open.
    pub(super) fn close_unended(
        &mut self,
        peer: &Identity,
        first: Position,
        count: usize,
        news: &News,
    ) {
        if let Some(mut burst) = self.take_unended(peer, first.entry()) {
            self.close_in(&mut burst, first, count, news);
            self.keep_unended(peer, first.entry(), burst);
        }
    }

    fn close_in(&mut self, burst: &mut UnendedBurst, first: Position, count: usize, news: &News) {
        let end = first.index().saturating_add(count).min(burst.open.len());
        let mut index = first.index().min(end);
        let chosen = &mut burst.open[index..end];
        for alike in chosen.chunk_by(|a, b| a == b) {
            if alike[0] {
                let first = Position::new(first.entry(), index);
                let fate = Fate { first, count: alike.len(), news: news.clone() };
                self.effects.push(Effect::Settle(fate));
            }
            index += alike.len();
        }
        chosen.fill(false);
    }

    /// Call it while the burst is still in the outbox.
    pub(super) fn receipt_unended(&mut self, peer: &Identity, number: u64, receipt: &Inclusion) {
        let Some(mut burst) = self.take_unended(peer, number) else { return };
        burst.received_as = Some(receipt.entry);
        for (index, verdict) in receipt.leaf.verdicts.iter().enumerate() {
            if verdict.refusal().is_some() {
                let news = News::Verdict(verdict.clone());
                self.close_in(&mut burst, Position::new(number, index), 1, &news);
            }
        }
        self.keep_unended(peer, number, burst);
    }

    /// Call it while the burst is still in the outbox.
    pub(super) fn lose_unended(&mut self, peer: &Identity, number: u64, loss: Loss) {
        if let Some(mut burst) = self.take_unended(peer, number) {
            self.close_in(&mut burst, Position::new(number, 0), usize::MAX, &News::Lost(loss));
        }
    }

    /// For each envelope of the burst that entry `number` sent, whether its ending is awaited.
    fn open_in(&self, peer: &Identity, number: u64) -> Vec<bool> {
        let burst = self.unended.get(peer, number).cloned();
        burst.or_else(|| self.fresh_unended(peer, number)).map_or(Vec::new(), |burst| burst.open)
    }

    /// Whether the sent request at `position` wants no reply, and its ending is awaited.
    pub fn is_unended(&self, peer: &Identity, position: Position) -> bool {
        self.open_in(peer, position.entry()).get(position.index()) == Some(&true)
    }

    /// Whether the burst that entry `number` sent has such a request.
    pub fn has_unended(&self, peer: &Identity, number: u64) -> bool {
        self.open_in(peer, number).contains(&true)
    }

    /// The entries of `peer`'s log to ask it about, in rising order.
    pub fn unended_entries(&self, peer: &Identity) -> Vec<u64> {
        let mut entries: Vec<_> =
            self.unended.of(peer).filter_map(|(_, burst)| burst.received_as).collect();
        entries.sort_unstable();
        entries
    }

    /// Whether a request to `peer` that wants no reply may still be queued or running.
    pub fn awaits_endings(&self, peer: &Identity, now: Time) -> bool {
        self.unended.of(peer).rev().any(|(_, burst)| burst.last_deadline > now)
    }

    /// For each peer, how many admitted requests have no ending here.
    pub fn unended_counts(&self) -> impl Iterator<Item = (Identity, usize)> {
        self.unended.0.iter().map(|(peer, bursts)| {
            let receipted = bursts.values().filter(|burst| burst.received_as.is_some());
            (*peer, receipted.flat_map(|burst| &burst.open).filter(|open| **open).count())
        })
    }

    /// The entry for a peer's endings. If none is news there is none, or a peer could fill this log.
    pub fn decide_endings(
        &self,
        endings: VerifiedEndings,
        history: &impl History,
    ) -> Result<Option<Event>, HistoryError> {
        let endings = Box::new(endings.0);
        let mut open = BTreeMap::new();
        let mut settles = Vec::new();
        for said in &endings.bursts {
            let Some(number) = history.latest(Fact::one_way_burst(&said.root))? else { continue };
            let open =
                open.entry(number).or_insert_with(|| self.open_in(&endings.receiver, number));
            let mut spans = Vec::new();
            for span in &said.spans {
                for index in span.indices() {
                    if open.get_mut(index).is_some_and(std::mem::take) {
                        Span::push(&mut spans, index, span.ending);
                    }
                }
            }
            settles.extend(spans.into_iter().map(|span| (number, span)));
        }
        Ok((!settles.is_empty()).then_some(Event::Ended { endings, settles }))
    }

    /// Gives up on all that `peer` has receipted, once the log that held it is gone.
    pub(super) fn decide_unheard(&self, peer: &Identity) -> Option<Event> {
        unheard(*peer, self.unended.of(peer))
    }

    pub(super) fn decide_unheard_before(&self, end: u64) -> Vec<Event> {
        self.unended.decide_losses(|number, _| number < end)
    }

    /// Gives up on each peer's oldest bursts, if they have been silent for long.
    pub fn decide_silent(&self, now: Time) -> Vec<Event> {
        self.unended.decide_losses(|_, burst| burst.silent_at() <= now)
    }

    /// When [`decide_silent`](Self::decide_silent) next has something, or a peer stops being awaited.
    pub fn next_silence(&self, now: Time) -> Time {
        let times = |bursts: &Bursts| {
            let live = bursts.values().rev().find(|burst| burst.last_deadline > now);
            [live.map(|it| it.last_deadline), bursts.values().next().map(UnendedBurst::silent_at)]
        };
        let times = self.unended.0.values().flat_map(times).flatten();
        times.filter(|time| *time > now).min().unwrap_or(Time::NEVER)
    }
}

/// One that has no receipt is the outbox's to give up.
fn unheard<'a>(
    peer: Identity,
    bursts: impl Iterator<Item = (&'a u64, &'a UnendedBurst)>,
) -> Option<Event> {
    let mut requests = Vec::new();
    for (&number, burst) in bursts.filter(|(_, burst)| burst.received_as.is_some()) {
        let open = (0..burst.open.len()).filter(|index| burst.open[*index]);
        requests.extend(open.map(|index| Position::new(number, index)));
    }
    (!requests.is_empty()).then_some(Event::Unheard { peer, requests })
}
