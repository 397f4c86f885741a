//! What the ledger asks of the log. Lanes, keys and counts never lapse, so they are not held in
//! memory: each entry implies facts, and the log indexes them.

mod story;
mod update;

use std::sync::Arc;

pub use story::{Stories, Story, replies_after, replies_in};
pub use update::{Change, Update};

use crate::burst::Burst;
use crate::cbor::Wire;
use crate::envelope::{Kind, Lane};
use crate::grant::{CountName, Link};
use crate::record::{Entry, Event, Logged, Received};
use crate::revocation::{Revoked, Target};
use crate::{Code, Digest, Identity, Position, TaskId, wire_struct};

/// The log could not answer. Never to be taken for "not seen".
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct HistoryError(pub String);

/// All entries so far, durable or not, and their facts.
pub trait History {
    fn entry(&self, number: u64) -> Result<Arc<Entry>, HistoryError>;

    /// The greatest value of a [`Row::Latest`] with this fact.
    fn latest(&self, fact: Fact) -> Result<Option<u64>, HistoryError>;

    /// The entries that had a [`Row::Posting`] with this fact, in rising order and each once.
    fn postings(&self, fact: Fact) -> Result<Vec<u64>, HistoryError>;

    /// The first of those.
    fn first_posting(&self, fact: Fact) -> Result<Option<u64>, HistoryError> {
        Ok(self.postings(fact)?.first().copied())
    }

    /// How many entries, from the first, are archived. Their facts stay, but they cannot be read.
    fn archived(&self) -> Result<u64, HistoryError> {
        Ok(self.latest(Fact::archived())?.unwrap_or(0))
    }

    fn logged(&self, position: Position) -> Result<Logged, HistoryError> {
        Logged::new(position, self.entry(position.entry())?)
            .ok_or_else(|| HistoryError(format!("no envelope is at position {position}")))
    }
}

/// The key of something that the log indexes. Its bits are uniformly random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fact(pub [u8; 16]);
wire_struct!(Fact);

/// What an entry adds to the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row {
    Latest(Fact, u64),
    /// The entry's own number is the value. One entry may yield the same posting twice.
    Posting(Fact),
}

/// Sequence numbers that share one posting.
const NUMBERS_PER_POSTING: u64 = 4096;

impl Fact {
    fn of(parts: &[&[u8]]) -> Self {
        Self(Digest::of(parts).first_half())
    }

    /// A grant's digest is random already, so its facts cost no further hash.
    fn of_grant(grant: &Digest, tag: u8, rule: usize) -> Self {
        let mut key = grant.first_half();
        key[0] ^= tag;
        key[1] ^= rule as u8;
        Self(key)
    }

    /// Latest: a lane's last sequence number.
    pub fn lane(sender: &Identity, lane: Lane) -> Self {
        Self::of(&[b"L", &sender.0, &lane.run, &[lane.stream as u8]])
    }

    /// Posting: entries that first saw numbers of a lane near `sequence`.
    fn numbers(sender: &Identity, lane: Lane, sequence: u64) -> Self {
        let block = (sequence / NUMBERS_PER_POSTING).to_be_bytes();
        Self::of(&[b"N", &sender.0, &lane.run, &[lane.stream as u8], &block])
    }

    /// Latest: the position of the last received request that bound this key.
    pub fn task_key(task: &TaskId, key: &str) -> Self {
        Self::of(&[b"K", &task.originator.0, task.uuid.as_bytes(), key.as_bytes()])
    }

    /// Latest: the same under the rules of version 1, by which each sender had keys of its own.
    pub fn received_key(sender: &Identity, task: &TaskId, key: &str) -> Self {
        Self::of(&[b"I", &sender.0, &task.originator.0, task.uuid.as_bytes(), key.as_bytes()])
    }

    /// Latest: the position of the last request sent to `receiver` with this key.
    pub fn sent_key(receiver: &Identity, task: &TaskId, key: &str) -> Self {
        Self::of(&[b"O", &receiver.0, &task.originator.0, task.uuid.as_bytes(), key.as_bytes()])
    }

    /// Latest: the uses charged to a link's rule.
    pub fn uses(link: &Link, rule: usize) -> Self {
        match &link.terms().rules[rule].count {
            Some(name) => Self::of_count(b"U", link, name, &[]),
            None => Self::of_grant(&link.digest(), 1, rule),
        }
    }

    /// Latest: the amount charged to the budget of a link's rule.
    pub fn spent(link: &Link, rule: usize) -> Self {
        let terms = &link.terms().rules[rule];
        match terms.count.as_ref().zip(terms.budget_field()) {
            Some((name, field)) => Self::of_count(b"S", link, name, &field.encode()),
            None => Self::of_grant(&link.digest(), 2, rule),
        }
    }

    /// A name is its issuer's, so nobody can spend another's count. An approval's is its holder's,
    /// so that all approvals of one request share it.
    fn of_count(tag: &[u8], link: &Link, name: &CountName, field: &[u8]) -> Self {
        let terms = link.terms();
        let owner = if terms.is_approval { &terms.holder } else { &terms.issuer };
        Self::of(&[tag, &[terms.is_approval.into()], &owner.0, name, &terms.task.encode(), field])
    }

    /// Latest: all that a count has been given back. Its own total only ever rises.
    pub fn refunded(count: Self) -> Self {
        Self::of(&[b"B", &count.0])
    }

    /// Latest: the entry that last set the register of this name.
    pub fn register(name: &str) -> Self {
        Self::of(&[b"R", name.as_bytes()])
    }

    /// Posting: entries whose bursts carry this grant.
    pub fn grant(grant: &Digest) -> Self {
        Self::of_grant(grant, 0, 0)
    }

    /// Posting: entries with envelopes of a task that has this UUID.
    pub fn task(uuid: &uuid::Uuid) -> Self {
        Self::of(&[b"T", uuid.as_bytes()])
    }

    /// Posting: entries that receipt, claim, answer, end or abandon an envelope of `entry`.
    pub fn follows(entry: u64) -> Self {
        Self::of(&[b"F", &entry.to_be_bytes()])
    }

    /// Posting: entries with a request that an envelope of `entry` caused, or that repeats one.
    pub fn echoes(entry: u64) -> Self {
        Self::of(&[b"E", &entry.to_be_bytes()])
    }

    /// Latest: all that `entry` says of earlier ones is parts of streams, none of them the last.
    pub fn only_parts(entry: u64) -> Self {
        Self::of(&[b"P", &entry.to_be_bytes()])
    }

    /// Latest: the entry that sent the burst with this root, if a request in it wants no reply.
    pub fn one_way_burst(root: &Digest) -> Self {
        Self::of(&[b"Y", &root.0])
    }

    /// Latest: an entry by which somebody revoked this.
    pub fn revoked(target: &Target) -> Self {
        Self::of(&[b"V", &target.encode()])
    }

    /// Latest: an entry by which `signer` revoked this. Version 1 named no signer in a node's own.
    pub fn revoked_by(target: &Target, signer: Option<Identity>) -> Self {
        Self::of(&[b"W", &(*target, signer).encode()])
    }

    /// Latest: the entry that last forgot this peer.
    pub fn forgotten_peer(peer: &Identity) -> Self {
        Self::of(&[b"G", &peer.0])
    }

    /// Latest: the same, if the peer had an address.
    pub fn forgotten_address(peer: &Identity) -> Self {
        Self::of(&[b"A", &peer.0])
    }

    /// Latest: the entry that last forgot the telling of this revocation.
    pub fn forgotten_telling(revoked: &Revoked) -> Self {
        Self::of(&[b"H", &revoked.encode()])
    }

    /// Posting: entries that forget tellings.
    pub fn forgotten_tellings() -> Self {
        Self(*b"tellings forgot.")
    }

    /// Posting: entries that forget a telling which [bears on any grant](Revoked::bears_on_any_grant).
    pub fn forgotten_broad_tellings() -> Self {
        Self(*b"broad forgotten.")
    }

    /// Posting: entries that forget a telling which could still end something at this peer.
    pub fn told(peer: &Identity) -> Self {
        Self::of(&[b"D", &peer.0])
    }

    /// Latest: the entry that began the present log id.
    pub fn born() -> Self {
        Self(*b"log id begins at")
    }

    /// Latest: the end of the last archived part.
    pub fn archived() -> Self {
        Self(*b"archived entries")
    }

    /// Latest: the first entry that may still have a payload.
    pub fn retained() -> Self {
        Self(*b"payloads kept at")
    }
}

impl Entry {
    /// The new totals of the counts that it charges.
    #[inline]
    pub fn charges(&self) -> &[(Fact, u64)] {
        match self.event() {
            Event::Received(received) => &received.judgement.counts,
            Event::Revived { counts, .. } => counts,
            _ => &[],
        }
    }

    /// Yields the rows that this entry adds to the index, as entry `number`.
    /// Their order is part of a summary, and so of the digest that an `Archived` entry has.
    pub fn rows(&self, number: u64, mut add: impl FnMut(Row)) {
        if let Some(burst) = self.burst() {
            let tasks = burst.scopes().chunk_by(|a, b| a.task.uuid == b.task.uuid);
            tasks.for_each(|scopes| add(Row::Posting(Fact::task(&scopes[0].task.uuid))));
            burst.grants().for_each(|link| add(Row::Posting(Fact::grant(&link.digest()))));
        }
        match self.event() {
            Event::Received(received) => received.rows(number, &mut add),
            Event::Set { name, .. } => add(Row::Latest(Fact::register(name), number)),
            Event::Sent(sent) => {
                echoes(&sent.burst, &sent.about, &mut add);
                if sent.burst.messages().any(|message| message.envelope.is_one_way()) {
                    add(Row::Latest(Fact::one_way_burst(&sent.burst.seal().root), number));
                }
                for message in sent.burst.messages() {
                    if let (Kind::Request { .. }, Some(key)) =
                        (&message.envelope.kind, &message.envelope.extras().key)
                    {
                        let fact =
                            Fact::sent_key(&sent.burst.route.receiver, &message.scope.task, key);
                        add(Row::Latest(fact, Position::new(number, message.index).0));
                    }
                }
            }
            Event::Refunded { totals, .. } => {
                for &(count, total) in totals {
                    add(Row::Latest(Fact::refunded(count), total));
                }
            }
            Event::Revived { counts, .. } => {
                counts.iter().for_each(|&(count, total)| add(Row::Latest(count, total)));
            }
            Event::Issued(issued) => {
                for link in issued.links() {
                    add(Row::Posting(Fact::grant(&link.digest())));
                    if let Some(task) = link.terms().task.filter(|_| link.binds_task()) {
                        add(Row::Posting(Fact::task(&task.uuid)));
                    }
                }
            }
            Event::Revoked { target, .. } => revocation(target, None, number, &mut add),
            Event::Telling { revoked, .. } => {
                revocation(&revoked.target, Some(revoked.signer), number, &mut add);
            }
            Event::Forgotten(saved) => saved.rows(number, self.time(), &mut add),
            Event::Born { .. } => add(Row::Latest(Fact::born(), number)),
            Event::Retained { from } => add(Row::Latest(Fact::retained(), *from)),
            Event::Archived { part, .. } => add(Row::Latest(Fact::archived(), part.end)),
            Event::Summary(summary) => {
                add(Row::Latest(Fact::archived(), summary.part.end));
                summary.latest.iter().for_each(|&(fact, value)| add(Row::Latest(fact, value)));
                summary.postings.iter().for_each(|&fact| add(Row::Posting(fact)));
            }
            _ => {}
        }
        story::rows(self, number, add);
    }
}

fn revocation(target: &Target, signer: Option<Identity>, number: u64, mut add: impl FnMut(Row)) {
    add(Row::Latest(Fact::revoked(target), number));
    add(Row::Latest(Fact::revoked_by(target, signer), number));
}

fn echoes(burst: &Burst, about: &[Option<Position>], mut add: impl FnMut(Row)) {
    if burst.route.lane.stream.carries_requests() {
        let mut last = None;
        let entries = about.iter().flatten().map(|earlier| earlier.entry());
        let distinct = entries.filter(|&entry| last.replace(entry) != Some(entry));
        distinct.for_each(|entry| add(Row::Posting(Fact::echoes(entry))));
    }
}

impl Received {
    fn rows(&self, number: u64, mut add: impl FnMut(Row)) {
        let burst = &self.burst;
        let route = &self.burst.route;
        if let Some(first) = burst.message(self.judgement.stale.into()) {
            add(Row::Latest(Fact::lane(&route.sender, route.lane), burst.last_sequence()));
            for sequence in [first.sequence(), burst.last_sequence()] {
                add(Row::Posting(Fact::numbers(&route.sender, route.lane, sequence)));
            }
        }
        echoes(burst, &self.judgement.about, &mut add);
        self.judgement.counts.iter().for_each(|&(fact, total)| add(Row::Latest(fact, total)));
        for (message, _) in self.accepted() {
            if let Some(Revoked { target, signer }) = message.revoked() {
                revocation(&target, Some(signer), number, &mut add);
            }
            if let (Kind::Request { .. }, Some(key), Code::Admitted) = (
                &message.envelope.kind,
                &message.envelope.extras().key,
                self.judgement.verdicts[message.index].code,
            ) {
                let fact = match self.judgement.binds_task_keys {
                    Some(_) => Fact::task_key(&message.scope.task, key),
                    None => Fact::received_key(&route.sender, &message.scope.task, key),
                };
                add(Row::Latest(fact, Position::new(number, message.index).0));
            }
        }
    }
}

/// Finds the envelope that first had a number in a lane. It remembers the last entry that it found,
/// since a burst that is sent again asks for the same one throughout.
pub(crate) struct Numbers<'a, H> {
    history: &'a H,
    last: Option<(u64, Arc<Entry>)>,
}

impl<'a, H: History> Numbers<'a, H> {
    pub fn new(history: &'a H) -> Self {
        Self { history, last: None }
    }

    pub fn find(
        &mut self,
        sender: &Identity,
        lane: Lane,
        sequence: u64,
    ) -> Result<Option<(Logged, crate::Verdict)>, HistoryError> {
        let look = |number: u64, entry: &Arc<Entry>| {
            let Event::Received(received) = entry.event() else { return None };
            let route = &received.burst.route;
            let index =
                usize::try_from(sequence.checked_sub(received.burst.first_sequence)?).ok()?;
            let is_first = index >= received.judgement.stale.into()
                && (route.sender, route.lane) == (*sender, lane);
            let verdict = received.judgement.verdicts.get(index).filter(|_| is_first)?;
            Some((Logged::new(Position::new(number, index), entry.clone())?, verdict.clone()))
        };
        if let Some(found) = self.last.as_ref().and_then(|(number, entry)| look(*number, entry)) {
            return Ok(Some(found));
        }
        let entries = self.history.postings(Fact::numbers(sender, lane, sequence))?;
        let archived = self.history.archived()?;
        let mut candidates = &entries[entries.partition_point(|&entry| entry < archived)..];
        while let Some(&number) = candidates.get(candidates.len() / 2) {
            let entry = self.history.entry(number)?;
            if let Some(found) = look(number, &entry) {
                self.last = Some((number, entry));
                return Ok(Some(found));
            }
            let (earlier, later) = candidates.split_at(candidates.len() / 2);
            let is_later = entry.burst().is_some_and(|burst| burst.last_sequence() < sequence);
            candidates = if is_later { &later[1..] } else { earlier };
        }
        Ok(None)
    }

    /// Whether an archived entry may have had a number that [`Self::find`] did not find.
    pub(crate) fn may_be_archived(
        &self,
        sender: &Identity,
        lane: Lane,
        sequence: u64,
    ) -> Result<bool, HistoryError> {
        let entries = self.history.postings(Fact::numbers(sender, lane, sequence))?;
        let archived = self.history.archived()?;
        Ok(entries.first().is_some_and(|&entry| entry < archived))
    }
}
