//! The state machine of one node's log.
//!
//! The `decide` methods change nothing and yield entries. [`Ledger::apply`] changes state and
//! decides nothing, so recovery runs the code that commits run. What an entry sets off waits in
//! [`Ledger::poll_effect`] until the entry is durable.

mod forgetting;
mod inbox;
mod members;
mod outbox;
mod recalls;
mod snapshot;
mod tellings;
mod unended;
mod unreceipted;

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

pub use forgetting::{Saved, SavedPeer};
use inbox::Inbox;
pub use inbox::{OpenRequest, Progress};
use members::Members;
use outbox::Outbox;
pub use outbox::{Call, Peer};
use tellings::Tellings;
pub use tellings::{Delivery, Origin, Stage, Telling};
pub use unended::Fate;
use unended::Unended;
pub use unreceipted::{Bursts, Total, Unreceipted};

use crate::admission::{EarlierKeys, Judge, JudgeError, Policy, refund_of};
use crate::burst::{Arrival, Opened};
use crate::clock::Clock;
use crate::envelope::Kind;
use crate::history::{Fact, History, HistoryError};
use crate::limits::CLOCK_TOLERANCE;
use crate::record::{Entry, Event, Judgement, Logged, Loss, Received};
use crate::revocation::{Revoked, Target, unknown_task};
use crate::{Code, Ending, Head, Identity, LogId, Pattern, Position, Time, Verdict};

/// Something to do, now that the entry behind it is durable.
#[derive(Debug)]
pub enum Effect {
    /// Tell the carrier of a `Received` or `Garbled` entry its verdicts.
    Answer(u64, Arc<Entry>),
    /// A `Sent` entry's burst may leave.
    Transmit(u64, Arc<Entry>),
    /// All that this peer has not receipted may leave, on the session that was just linked.
    Resend(Identity),
    /// These requests' handlers may start.
    Run(Vec<Position>),
    /// The handler of a request that had ended may start.
    Rerun(Position),
    /// A cancel, or a renewal, has come for a received request.
    Control(Position, Logged),
    /// News of a sent envelope.
    Tell(Position, News),
    /// The `count` envelopes of this entry's burst were given up.
    Lose { entry: u64, count: usize, loss: Loss },
    /// Sent requests that want no reply are over. It comes before any `Tell` of the same news.
    Settle(Fate),
}

#[derive(Clone, Debug)]
pub enum News {
    /// A refusal, or the acceptance of an envelope that wants no reply.
    Verdict(Verdict),
    Reply(Logged),
    /// Only of a request that wants no reply.
    Ended(Ending),
    Lost(Loss),
}

/// Whether a logged verdict follows from the entries before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recheck {
    Follows,
    /// The envelope at this index should have had another verdict, or charged other counts.
    Differs(usize),
    /// A payload that the verdicts rest on was erased, or an entry archived.
    Erased,
}

/// Effects in order, each with the number of the entry that must be durable first.
#[derive(Debug, Default)]
struct Effects {
    waiting: VecDeque<(u64, Effect)>,
    entry: u64,
}

impl Effects {
    fn push(&mut self, effect: Effect) {
        self.waiting.push_back((self.entry, effect));
    }
}

#[derive(Debug)]
pub struct Ledger {
    policy: Policy,
    log: LogId,
    /// Entries applied, which is the next one's number.
    size: u64,
    durable: u64,
    rolled_back: Option<Head>,
    inbox: Inbox,
    members: Members,
    outbox: Outbox,
    unended: Unended,
    tellings: Tellings,
    listed_roots: Vec<(Identity, Pattern)>,
    /// No two times are equal unless one entry gave them.
    trust_removals: BTreeMap<(Identity, Pattern), Time>,
    /// What the policy's `grants_since` was before the last restore.
    earlier_grants_since: Time,
    effects: Effects,
}

impl Ledger {
    /// The ledger after a log's first entry, which must be `Born`.
    pub fn new(first: &Arc<Entry>) -> Result<Self, HistoryError> {
        let &Event::Born { identity, log, .. } = first.event() else {
            return Err(HistoryError("the log does not begin with its birth".into()));
        };
        let mut ledger = Self::blank(identity, log);
        ledger.policy.clock = Clock::starting_at(first.time());
        ledger.replay(first);
        Ok(ledger)
    }

    fn blank(identity: Identity, log: LogId) -> Self {
        let mut policy = Policy::new(identity);
        // Until an entry says otherwise.
        policy.rules = 1;
        Self {
            policy,
            log,
            size: 0,
            durable: 0,
            rolled_back: None,
            inbox: Inbox::default(),
            members: Members::default(),
            outbox: Outbox::default(),
            unended: Unended::default(),
            tellings: Tellings::default(),
            listed_roots: Vec::new(),
            trust_removals: BTreeMap::new(),
            earlier_grants_since: Time::default(),
            effects: Effects::default(),
        }
    }

    pub fn identity(&self) -> Identity {
        self.policy.identity
    }

    pub fn log(&self) -> LogId {
        self.log
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The time of the last entry.
    pub fn time(&self) -> Time {
        self.policy.clock.latest()
    }

    /// The head that proved this log restored or cloned. Until it is recovered, nothing may be
    /// judged, run or sent.
    pub fn rolled_back(&self) -> Option<&Head> {
        self.rolled_back.as_ref()
    }

    /// The roots that came from a settings file.
    pub fn listed_roots(&self) -> &[(Identity, Pattern)] {
        &self.listed_roots
    }

    /// When a root last lost each pattern. A later removal has a later time, whatever the clock did.
    pub fn trust_removals(&self) -> &BTreeMap<(Identity, Pattern), Time> {
        &self.trust_removals
    }

    /// Whether the last restore refuses older grants, which a `Restored` entry could still keep.
    pub fn last_restore_refuses_grants(&self) -> bool {
        self.policy.grants_since != self.earlier_grants_since
    }

    /// The entry that gives back what was charged to requests that have ended safe to retry.
    pub fn decide_refund(&self, history: &impl History) -> Result<Option<Event>, HistoryError> {
        let due = &self.inbox.refundable;
        if due.is_empty() {
            return Ok(None);
        }
        let totals = refund_of(due.values(), history)?.totals;
        Ok(Some(Event::Refunded { requests: due.keys().copied().collect(), totals }))
    }

    fn recheck_refund(
        &self,
        requests: &[Position],
        totals: &[(Fact, u64)],
        history: &impl History,
    ) -> Result<Recheck, HistoryError> {
        let archived = history.archived()?;
        if requests.iter().any(|request| request.entry() < archived) {
            return Ok(Recheck::Erased);
        }
        let due: Option<Vec<_>> =
            requests.iter().map(|request| self.inbox.refundable.get(request)).collect();
        let Some(due) = due.filter(|_| requests.is_sorted_by(|a, b| a < b)) else {
            return Ok(Recheck::Differs(0));
        };
        let expected = refund_of(due, history)?;
        if expected.lacks_amount {
            // The payload may have been erased after the refund.
            Ok(Recheck::Erased)
        } else if expected.totals == totals {
            Ok(Recheck::Follows)
        } else {
            Ok(Recheck::Differs(0))
        }
    }

    /// The entry for bytes that `carrier`'s connection brought.
    pub fn decide_arrival(
        &self,
        carrier: Identity,
        arrival: Arrival,
        history: &impl History,
        now: Time,
    ) -> Result<Event, HistoryError> {
        let (judgement, burst) = match arrival.0 {
            Opened::Garbled { verdict, digest } => {
                return Ok(Event::Garbled { carrier, verdict, digest });
            }
            Opened::Forged(burst) => (Judgement::all(&burst, Code::BadSignature), burst),
            Opened::Authentic(burst) => match self.judge(history, now).judge(&carrier, &burst) {
                Ok(judgement) => (judgement, burst),
                Err(JudgeError::History(error)) => return Err(error),
                Err(JudgeError::PayloadErased) => unreachable!("an arrival has all its payloads"),
            },
        };
        let mut received = Received { carrier, burst: *burst, judgement };
        // Anyone can make a key, and a burst that is sent again has its payloads here already.
        if !received.judgement.shows_standing {
            received.burst.set_payloads(Bytes::new()).expect("no payloads fit any burst");
        }
        Ok(Event::Received(Box::new(received)))
    }

    fn judge<'a, H: History>(&'a self, history: &'a H, now: Time) -> Judge<'a, H> {
        Judge::new(self, history, now)
    }

    /// Judges a logged burst, refund, revival or saved peer again. `self` and `history` must end just
    /// before `entry`. Whether a `bad_signature` was deserved is not asked: the payloads that may have
    /// caused it were not kept.
    pub fn recheck(&self, entry: &Entry, history: &impl History) -> Result<Recheck, HistoryError> {
        let received = match entry.event() {
            Event::Received(received) => received,
            Event::Refunded { requests, totals } => {
                return self.recheck_refund(requests, totals, history);
            }
            Event::Revived { request, counts } => {
                return self.recheck_revival(*request, counts, history, entry.time());
            }
            Event::Forgotten(saved) => return self.recheck_forgotten(saved, history),
            Event::Recalled(saved) => return self.recheck_recalled(saved, history),
            _ => return Ok(Recheck::Follows),
        };
        let burst = &received.burst;
        // The remark rests on entries that may have been archived since, and decides nothing.
        let mut logged = Cow::Borrowed(&received.judgement);
        if logged.verdicts.iter().any(unknown_task::is_remarked) {
            logged.to_mut().verdicts =
                logged.verdicts.iter().map(unknown_task::unremarked).collect();
        }
        let expected = match logged.verdicts[0].code {
            Code::BadSignature => Ok(Judgement::all(burst, Code::BadSignature)),
            _ => self.judge(history, entry.time()).judge(&received.carrier, burst),
        };
        let rests_on_archive = || {
            let archived = history.archived()?;
            Ok(logged.about.iter().flatten().any(|about| about.entry() < archived))
        };
        Ok(match expected {
            Ok(expected) if expected == *logged => Recheck::Follows,
            Ok(_) if rests_on_archive()? => Recheck::Erased,
            Ok(expected) => {
                let differs = |index: &usize| expected.verdicts[*index] != logged.verdicts[*index];
                match (0..burst.count()).find(differs) {
                    Some(index) if expected.verdicts[index].code == Code::Erased => Recheck::Erased,
                    index => Recheck::Differs(index.unwrap_or(0)),
                }
            }
            Err(JudgeError::PayloadErased) => Recheck::Erased,
            Err(JudgeError::History(error)) => return Err(error),
        })
    }

    /// Applies an entry whose effects are in the past.
    pub fn replay(&mut self, entry: &Arc<Entry>) {
        self.apply(entry);
        self.durable = self.size;
        self.effects.waiting.clear();
    }

    pub fn apply(&mut self, entry: &Arc<Entry>) {
        let number = self.size;
        self.size += 1;
        self.effects.entry = number;
        let effects = &mut self.effects;
        match entry.event() {
            &Event::Born { log, with_key, .. } => self.begin(log, with_key, entry.time()),
            Event::Started { handlers } => {
                self.policy.set_handlers(handlers);
                self.inbox.orphan(|progress| progress == Progress::Claimed);
            }
            Event::Serves { handlers } => self.policy.set_handlers(handlers),
            Event::Joined(member) => self.join(member, entry.time()),
            Event::Left { member } => self.leave(*member, true, entry.time()),
            Event::Lent { loans } => self.lend(loans, entry.time()),
            Event::Assigned { member, requests } => {
                requests.iter().for_each(|&request| self.inbox.assign(request, member.id));
                effects.push(Effect::Run(requests.clone()));
            }
            Event::Trusted { roots } => self.trust(roots, entry.time()),
            Event::Listed { roots, removed } => {
                self.listed_roots.clone_from(roots);
                self.members.awaited_roots.retain(|root, _| !removed.contains(root));
                self.note_removals(removed.iter().cloned(), entry.time());
            }
            Event::ClockStepped { from } => self.policy.clock.step(*from, entry.time()),
            Event::Received(received) => self.receive(number, entry, received),
            Event::Garbled { .. } => effects.push(Effect::Answer(number, entry.clone())),
            Event::Sent(sent) => {
                self.inbox.note_replies(sent);
                let burst = Unreceipted::new(number, sent);
                self.tellings.note_sent(&sent.burst.route.receiver, &burst);
                self.outbox.add(burst, sent);
                effects.push(Effect::Transmit(number, entry.clone()));
            }
            Event::Addressed { peer, addresses } => self.outbox.address(*peer, addresses),
            Event::Linked { head } => {
                self.tellings.note_linked(&head.owner, self.outbox.is_new_log(head), entry.time());
                self.outbox.link(head);
                effects.push(Effect::Resend(head.owner));
            }
            Event::Receipted { receipt, settles } => {
                self.outbox.hold(&receipt.head);
                for (burst, &number) in receipt.bursts.iter().zip(settles) {
                    let peer = &receipt.head.owner;
                    let verdicts = &burst.leaf.verdicts;
                    self.receipt_unended(peer, number, burst);
                    let effects = &mut self.effects;
                    if let Some(sent) = self.outbox.settle(peer, number, verdicts, effects) {
                        self.tellings.note_settled(peer, &sent, Some(verdicts));
                    }
                }
            }
            Event::Claimed { requests } => {
                requests.iter().for_each(|&request| self.inbox.claim(request));
                effects.push(Effect::Run(requests.clone()));
            }
            Event::Finished { requests } => {
                requests.iter().for_each(|&(request, ending)| self.inbox.close(request, ending));
            }
            Event::Released { requests } => {
                requests.iter().for_each(|&request| self.inbox.release(request));
            }
            Event::Ended { endings, settles } => {
                for (sent, span) in settles {
                    let first = Position::new(*sent, span.first.into());
                    let news = News::Ended(span.ending);
                    self.close_unended(&endings.receiver, first, span.count.into(), &news);
                }
            }
            Event::Unheard { peer, requests } => {
                for &request in requests {
                    self.close_unended(peer, request, 1, &News::Lost(Loss::Unknown));
                    self.effects.push(Effect::Tell(request, News::Lost(Loss::Unknown)));
                }
            }
            Event::Abandoned { peer, bursts, calls } => {
                bursts.iter().for_each(|&(number, loss)| self.lose_unended(peer, number, loss));
                for sent in self.outbox.abandon(peer, bursts, calls, &mut self.effects) {
                    self.tellings.note_settled(peer, &sent, None);
                }
            }
            Event::Revoked { target, standing, notify } => {
                let revoked = Revoked { target: *target, signer: self.policy.identity };
                self.policy.revocations.insert(revoked.target, revoked.signer);
                self.tellings.add_version_1(number, revoked, standing.as_ref(), notify);
            }
            Event::Telling { revoked, recipients } => {
                if revoked.signer == self.policy.identity {
                    self.policy.revocations.insert(revoked.target, revoked.signer);
                    if let Target::Grant(grant) = &revoked.target {
                        self.members.loans.remove(grant);
                    }
                }
                self.tellings.add(number, *revoked, recipients, entry.time());
            }
            Event::PassedOn { peer, revoked } => self.tellings.note_passed_on(peer, revoked),
            &Event::Rules { version } => self.upgrade(number, version),
            Event::Restored { keeps_grants: false } => {
                self.earlier_grants_since = self.policy.grants_since;
                self.policy.grants_since = self.policy.grants_since.max(entry.time());
            }
            Event::Restored { keeps_grants: true } => {
                self.policy.grants_since = self.earlier_grants_since;
            }
            Event::Refunded { requests, .. } => {
                for request in requests {
                    self.inbox.refundable.remove(request);
                }
            }
            Event::RolledBack { head, .. } => self.rolled_back = Some(**head),
            // If the node stops during a rerun, the request simply stays `interrupted`.
            Event::Reopened { request } | Event::Revived { request, .. } => {
                effects.push(Effect::Rerun(*request));
            }
            Event::Summary(summary) => {
                if let Some(peer) = summary.peer {
                    self.outbox.know(peer);
                }
            }
            Event::Forked { .. } | Event::StrangersDropped { .. } => {}
            Event::Forgotten(saved) => self.forget(saved),
            Event::Recalled(saved) => self.recall(saved),
            Event::Archived { part, .. } => self.close_archived(part.end),
            Event::Erased { .. } | Event::Retained { .. } | Event::Called { .. } => {}
            Event::Noted(_) => {}
            Event::Set { .. } | Event::Issued(_) | Event::Skipped(_) => {}
        }
        if self.policy.rules == 1 {
            self.inbox.refundable.clear();
        }
        self.policy.clock.run_to(entry.time());
    }

    fn trust(&mut self, roots: &[(Identity, Pattern)], now: Time) {
        // Version 1 has no `Listed` entry, so whatever a root lost there counts as removed.
        if self.policy.rules == 1 {
            let mut lost = self.policy.roots();
            lost.retain(|(root, pattern)| {
                !roots.iter().any(|(kept, wider)| kept == root && wider.covers(pattern))
            });
            self.note_removals(lost, now);
        }
        self.policy.set_roots(roots);
    }

    fn note_removals(&mut self, removed: impl IntoIterator<Item = (Identity, Pattern)>, now: Time) {
        let last = self.trust_removals.values().max();
        let time = last.map_or(now, |last| now.max(Time(last.0.saturating_add(1))));
        self.trust_removals.extend(removed.into_iter().map(|trust| (trust, time)));
    }

    /// Nothing is open in a part when it is archived. But on a later replay, a `Recalled` entry there
    /// opens what only summarized entries had closed.
    fn close_archived(&mut self, end: u64) {
        self.unended.forget_before(end);
        for event in self.decide_losses_before(end) {
            if let Event::Abandoned { peer, bursts, calls } = event {
                for sent in self.outbox.abandon(&peer, &bursts, &calls, &mut Effects::default()) {
                    self.tellings.note_settled(&peer, &sent, None);
                }
            }
        }
    }

    /// Rules never go back.
    fn upgrade(&mut self, number: u64, version: u64) {
        if self.policy.rules == 1 && version > 1 {
            let mut senders: Vec<_> = self.peers().map(|(peer, _)| *peer).collect();
            senders.sort_unstable();
            self.policy.earlier_keys = EarlierKeys { until: number, senders };
        }
        self.policy.rules = self.policy.rules.max(version);
    }

    /// A new or recovered log runs and resends nothing inherited, but keeps its revocations.
    fn begin(&mut self, log: LogId, with_key: bool, now: Time) {
        self.log = log;
        self.rolled_back = None;
        self.inbox = Inbox::default();
        self.members = self.members.only_loans();
        self.outbox.clear();
        self.unended = Unended::default();
        self.tellings.note_outbox_cleared();
        if !with_key {
            self.policy.counts_since = now + CLOCK_TOLERANCE;
        }
    }

    fn receive(&mut self, number: u64, entry: &Arc<Entry>, received: &Received) {
        self.effects.push(Effect::Answer(number, entry.clone()));
        let route = &received.burst.route;
        if route.lane.stream.carries_requests() {
            if self.inbox.open(number, entry, received, self.policy.rules) {
                self.outbox.know(route.sender);
            }
            return;
        }
        for (message, about) in received.accepted() {
            let logged = Logged::new(Position::new(number, message.index), entry.clone());
            let logged = logged.expect("the index is the burst's own");
            match (&message.envelope.kind, about) {
                (Kind::Reply { request, ending, .. }, Some(call)) => {
                    let news = News::Reply(logged);
                    if message.envelope.extras().answers.is_some() {
                        self.close_unended(&route.sender, call, 1, &news);
                    } else {
                        self.outbox.note_reply(request, ending.is_some());
                    }
                    self.effects.push(Effect::Tell(call, news));
                }
                (Kind::Cancel(_) | Kind::Renew(_), Some(request)) => {
                    self.inbox.control(request, &logged);
                    self.effects.push(Effect::Control(request, logged));
                }
                (Kind::Revoke(_), _) => {
                    let revoked = message.revoked().expect("it is a revocation");
                    self.policy.revocations.insert(revoked.target, revoked.signer);
                    if let Some(notice) = &message.envelope.extras().notice
                        && notice.pass_on
                        && revoked.signer != self.policy.identity
                    {
                        self.tellings.note_asked(&logged, notice, entry.time());
                    }
                }
                _ => {}
            }
        }
    }

    /// Whether anything waits for a commit.
    pub fn has_effects(&self) -> bool {
        !self.effects.waiting.is_empty()
    }

    /// The first `size` entries are durable.
    pub fn handle_durable(&mut self, size: u64) {
        self.durable = size;
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        let ready = self.effects.waiting.pop_front_if(|(entry, _)| *entry < self.durable);
        ready.map(|(_, effect)| effect)
    }
}
