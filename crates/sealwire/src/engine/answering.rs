//! The writer's side of receiving sessions: verdicts, receipts, rollback and strangers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use sealwire_proto::envelope::Kind;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::internal::HeadExt;
use sealwire_proto::receipt::{Inclusion, Leaf, Receipt};
use sealwire_proto::record::{Entry, Event, Received};
use sealwire_proto::session::Answer;
use sealwire_proto::{Head, Identity, TaskId, Time};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::command::{Arrived, Gate, Greeting, Room, SessionId};
use super::passing_on::asked_to_pass_on;
use super::strangers::Strangers;
use super::{Result, Writer};
use crate::model::limits::{NODE_BACKLOG, PEER_BACKLOG, PEER_CREDIT, RECEIPT_BURSTS_MAX};

pub const OWN_ROLLBACK: &str = "this node's log was restored or cloned: a peer holds a head that it \
    lacks. Make sure that no other copy is running, then run `sealwire log recover`";

pub struct Answering {
    sessions: BTreeMap<SessionId, Session>,
    by_peer: BTreeSet<(Identity, SessionId)>,
    /// For each `Received` or `Garbled` entry that is not answered yet, in order.
    unanswered: VecDeque<(SessionId, Option<Room>)>,
    /// Verdicts that are durable, and wait for the head of their commit.
    receipts: BTreeMap<SessionId, Vec<(u64, Leaf, Option<Room>)>>,
    head: Option<Head>,
    /// Sessions whose gate may have to change. Those that are shut stay here.
    unsettled: BTreeSet<SessionId>,
    strangers: Strangers,
}

struct Session {
    peer: Identity,
    /// The size of the last head that the peer was shown.
    shown: u64,
    answers: UnboundedSender<(Answer, Vec<Room>)>,
    gate: watch::Sender<Gate>,
}

impl Answering {
    pub fn new(now: Time) -> Self {
        let strangers = Strangers::new(now);
        let (sessions, by_peer, unanswered, receipts, head, unsettled) = Default::default();
        Self { sessions, by_peer, unanswered, receipts, head, unsettled, strangers }
    }

    pub fn end_session(&mut self, id: SessionId) {
        if let Some(session) = self.sessions.remove(&id) {
            self.by_peer.remove(&(session.peer, id));
        }
    }

    fn sessions_of(&self, peer: Identity) -> impl Iterator<Item = SessionId> {
        self.by_peer
            .range((peer, SessionId::FIRST)..)
            .map_while(move |&(of, id)| (of == peer).then_some(id))
    }

    pub fn has_session(&self, id: SessionId) -> bool {
        self.sessions.contains_key(&id)
    }

    pub fn say(&self, id: SessionId, answer: Answer, rooms: Vec<Room>) {
        if let Some(session) = self.sessions.get(&id) {
            drop(session.answers.send((answer, rooms)));
        }
    }

    pub fn pause(&self, peer: Identity, task: TaskId) {
        self.sessions_of(peer).for_each(|id| self.say(id, Answer::Pause(task), Vec::new()));
    }

    pub fn resume(&self, peer: Identity, task: TaskId) {
        self.sessions_of(peer).for_each(|id| self.say(id, Answer::Resume(task), Vec::new()));
    }

    pub fn recheck(&mut self, peer: Identity) {
        self.unsettled.extend(self.sessions_of(peer).collect::<Vec<_>>());
    }

    pub fn recheck_all(&mut self) {
        self.unsettled.extend(self.sessions.keys());
    }
}

/// Whether a burst brought a revocation that was accepted.
pub fn revokes(received: &Received) -> bool {
    !received.burst.route.lane.stream.carries_requests()
        && received.accepted().any(|(message, _)| matches!(message.envelope.kind, Kind::Revoke(_)))
}

impl Writer {
    /// Whether `peer` is a root, or has had business with this node that was not revoked.
    pub fn knows(&self, peer: &Identity) -> bool {
        let policy = self.ledger.policy();
        policy.trusts(peer, None) || (self.ledger.peer(peer).is_some() && !policy.has_revoked(peer))
    }

    /// The signed head of all that is durable.
    pub fn head(&mut self) -> Result<Head> {
        let size = self.log.durable_size();
        Ok(match self.answering.head.filter(|head| head.size == size) {
            Some(head) => head,
            None => {
                let head =
                    Head::sign(&self.setup.key, self.ledger.log(), size, self.log.root(size)?);
                *self.answering.head.insert(head)
            }
        })
    }

    /// The signed head of the first `size` entries, or of the fewest more that verify by themselves
    /// for a reader who has those before `from`.
    pub fn head_near(&mut self, from: u64, size: u64) -> Result<Head> {
        let whole = self.keep_head()?;
        // What accounts for summaries lies near the end.
        if size >= whole.size || from < self.log.archived()? {
            return Ok(whole);
        }
        // A head names the id of the last birth under it, and an earlier id is signed for no more.
        let size = self.log.latest(Fact::born())?.map_or(whole.size, |born| size.max(born + 1));
        let size = size.min(whole.size);
        Ok(Head::sign(&self.setup.key, self.ledger.log(), size, self.log.root(size)?))
    }

    pub(super) fn greet(&mut self, greeting: Greeting) -> Result {
        let Greeting { peer, session: id, held, answers, gate } = greeting;
        let held = held.filter(|held| held.log == self.ledger.log());
        if let Some(held) = held.filter(|_| !self.is_halted())
            && !self.has_in_log(&held)?
        {
            self.note_rollback(peer, held);
        }
        if self.is_halted() {
            self.after_commit(move |_| Ok(drop(answers.send((Answer::RolledBack, Vec::new())))));
            return Ok(());
        }
        let shown = held.map_or(0, |held| held.size);
        self.answering.sessions.insert(id, Session { peer, shown, answers, gate });
        self.answering.by_peer.insert((peer, id));
        self.answering.unsettled.insert(id);
        self.send_receipt(id, Vec::new(), Vec::new())?;
        self.serving
            .paused_tasks(peer)
            .for_each(|task| self.answering.say(id, Answer::Pause(task), Vec::new()));
        Ok(())
    }

    pub(super) fn note_rollback(&mut self, witness: Identity, head: Head) {
        tracing::error!(%witness, "{OWN_ROLLBACK}");
        self.record(Event::RolledBack { witness, head: Box::new(head) });
        self.halt();
    }

    /// Admits, runs and sends nothing more.
    pub(super) fn halt(&mut self) {
        self.serving.abandon();
        self.links.end_sessions();
        self.answering.sessions.clear();
        self.answering.by_peer.clear();
    }

    pub(super) fn receive(&mut self, arrived: Arrived) -> Result {
        let Arrived { session, arrival, room, memory: _memory } = arrived;
        let Some(carrier) = self.answering.sessions.get(&session).map(|session| session.peer)
        else {
            return Ok(());
        };
        let event = self.ledger.decide_arrival(carrier, arrival, &self.log, self.now)?;
        let received = if let Event::Received(received) = &event { Some(received) } else { None };
        let was_known = self.knows(&carrier);
        if !self.answering.strangers.allows(
            was_known.then_some(carrier),
            received.map(|r| &**r),
            self.now,
        ) {
            self.answering.end_session(session);
            return self.sweep_strangers();
        }
        let revokes = received.is_some_and(|received| revokes(received));
        let asked = received.map(|received| asked_to_pass_on(received)).unwrap_or_default();
        let number = self.record(event);
        self.note_asked(session, asked);
        self.answering.unanswered.push_back((session, room));
        self.answering.unsettled.insert(session);
        self.schedule_from(number)?;
        if !was_known {
            self.note_connection(carrier)?;
        }
        if revokes { self.enforce_revocations() } else { Ok(()) }
    }

    pub(super) fn answer(&mut self, number: u64, entry: &Entry) {
        let Some((id, room)) = self.answering.unanswered.pop_front() else { return };
        let verdict = match entry.event() {
            Event::Received(received) if received.earns_receipt() => {
                return self.answering.receipts.entry(id).or_default().push((
                    number,
                    entry.leaf(),
                    room,
                ));
            }
            Event::Received(received) => &received.judgement.verdicts[0],
            Event::Garbled { verdict, .. } => verdict,
            _ => return,
        };
        self.answering.say(id, Answer::Rejected(verdict.clone()), Vec::from_iter(room));
    }

    pub(super) fn send_receipts(&mut self) -> Result {
        let size = self.log.durable_size();
        for (id, mut due) in std::mem::take(&mut self.answering.receipts) {
            while !due.is_empty() {
                let (mut bursts, mut rooms) = (Vec::new(), Vec::new());
                for (entry, leaf, room) in due.drain(..due.len().min(RECEIPT_BURSTS_MAX)) {
                    bursts.push(Inclusion {
                        entry,
                        leaf,
                        path: self.log.prove_inclusion(entry, size)?,
                    });
                    rooms.extend(room);
                }
                self.send_receipt(id, bursts, rooms)?;
            }
        }
        Ok(())
    }

    fn send_receipt(&mut self, id: SessionId, bursts: Vec<Inclusion>, rooms: Vec<Room>) -> Result {
        let head = self.head()?;
        let Some(session) = self.answering.sessions.get_mut(&id) else { return Ok(()) };
        let consistency = match std::mem::replace(&mut session.shown, head.size) {
            0 => Vec::new(),
            shown => self.log.prove_consistency(shown, head.size)?,
        };
        let receipt = Box::new(Receipt { head, consistency, bursts });
        Ok(self.answering.say(id, Answer::Receipt(receipt), rooms))
    }

    /// Load is never a refusal: a full node stops reading requests, and goes on reading the rest.
    pub(super) fn update_gates(&mut self) {
        let has_room = self.is_serving()
            && !self.setup.is_draining
            && !self.serving.load().reaches(NODE_BACKLOG);
        let mut unsettled = std::mem::take(&mut self.answering.unsettled);
        unsettled.retain(|id| {
            let Some(session) = self.answering.sessions.get(id) else { return false };
            let replies = self.links.peers.get(&session.peer).map(|link| link.flows.replies);
            let takes_requests = has_room
                && !self.serving.peer_load(&session.peer).reaches(PEER_BACKLOG)
                && !replies.is_some_and(|unreceipted| unreceipted.reaches(PEER_CREDIT));
            let gate = Gate { is_open: true, takes_requests, is_known: self.knows(&session.peer) };
            session.gate.send_if_modified(|current| std::mem::replace(current, gate) != gate);
            !takes_requests
        });
        self.answering.unsettled = unsettled;
    }

    pub(super) fn sweep_strangers(&mut self) -> Result {
        match self.answering.strangers.next_summary() {
            due if due <= self.now => Ok(self.summarize_strangers()),
            due => Ok(self.sweep_at(due)),
        }
    }

    pub(super) fn summarize_strangers(&mut self) {
        if let Some(bursts) = self.answering.strangers.summarize(self.now) {
            tracing::warn!(
                bursts,
                "senders without standing have used up their share of the log, and were dropped"
            );
            self.record(Event::StrangersDropped { bursts });
        }
    }
}
