//! All that peers send to this node: their sessions, verdicts and receipts.
//!
//! A burst is judged and logged as it arrives, and answered once that is durable. Answers leave in the
//! order of the log.

mod endings;
mod passing_on;
mod strangers;
mod witnessing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use sealwire_log::internal::Topic;
use sealwire_proto::envelope::Stream;
use sealwire_proto::history::History;
use sealwire_proto::receipt::{Inclusion, Leaf, Receipt};
use sealwire_proto::record::{Entry, Event, Received};
use sealwire_proto::revocation::{Target, unknown_task};
use sealwire_proto::session::Answer;
use sealwire_proto::{Identity, TaskId, Time};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::Result;
use super::core::Core;
use super::session::{Arrived, Gate, Greeting, Permit, SessionId};
use crate::model::limits::RECEIPT_BURSTS_MAX;
use endings::Untold;
use passing_on::{Askers, asked_to_pass_on};
use strangers::Strangers;
pub use witnessing::Witnessing;

pub struct Inbound {
    sessions: BTreeMap<SessionId, Session>,
    by_peer: BTreeSet<(Identity, SessionId)>,
    /// For each `Received` or `Garbled` entry that is not answered yet, in order.
    unanswered: VecDeque<(SessionId, Option<Permit>)>,
    /// Verdicts that are durable, and wait for the head of their commit.
    receipts: BTreeMap<SessionId, Vec<(u64, Leaf, Option<Permit>)>>,
    /// Sessions whose gate may have to change. Those that are shut stay here.
    unsettled: BTreeSet<SessionId>,
    strangers: Strangers,
    askers: Askers,
    untold: Untold,
}

/// A burst that has its verdicts and its entry.
pub struct Judged {
    pub entry: u64,
    /// Its carrier, if that was a stranger until now.
    pub newcomer: Option<Identity>,
    /// What its accepted revocations name.
    pub revoked: Vec<Target>,
}

struct Session {
    peer: Identity,
    /// The size of the last head that the peer was shown.
    shown: u64,
    /// Whether the peer is in a chain that has left this node.
    was_granted: bool,
    answers: UnboundedSender<(Answer, Vec<Permit>)>,
    gate: watch::Sender<Gate>,
}

impl Inbound {
    pub fn new(now: Time) -> Self {
        Self {
            sessions: BTreeMap::new(),
            by_peer: BTreeSet::new(),
            unanswered: VecDeque::new(),
            receipts: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            strangers: Strangers::new(now),
            askers: Askers::default(),
            untold: Untold::default(),
        }
    }

    pub fn end_sessions(&mut self) {
        self.sessions.clear();
        self.by_peer.clear();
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

    pub fn has_sessions_of(&self, peer: Identity) -> bool {
        self.sessions_of(peer).next().is_some()
    }

    pub fn has_session(&self, id: SessionId) -> bool {
        self.sessions.contains_key(&id)
    }

    pub fn say(&self, id: SessionId, answer: Answer, permits: Vec<Permit>) {
        if let Some(session) = self.sessions.get(&id) {
            drop(session.answers.send((answer, permits)));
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

    /// The log must have the head that the peer holds.
    pub fn open_session(&mut self, core: &mut Core, greeting: Greeting) -> Result {
        let Greeting { peer, session: id, held, answers, gate } = greeting;
        // Or a revoked peer could make this log grow by coming and going.
        if !core.has_revoked(&peer) {
            core.recall_peer(&peer);
        }
        let shown = held.map_or(0, |held| held.size);
        let was_granted =
            !core.knows(&peer) && core.log.first_posting(Topic::InChain(peer).fact())?.is_some();
        self.sessions.insert(id, Session { peer, shown, was_granted, answers, gate });
        self.by_peer.insert((peer, id));
        self.unsettled.insert(id);
        self.send_receipt(core, id, Vec::new(), Vec::new())
    }

    /// `None` if it is dropped with no verdict.
    pub fn receive(&mut self, core: &mut Core, arrived: Arrived) -> Result<Option<Judged>> {
        let Arrived { session, arrival, permit, memory: _memory } = arrived;
        let Some(carrier) = self.sessions.get(&session).map(|session| session.peer) else {
            return Ok(None);
        };
        let mut event = core.ledger.decide_arrival(carrier, arrival, &core.log, core.now)?;
        let received =
            if let Event::Received(received) = &event { Some(&**received) } else { None };
        let was_known = core.knows(&carrier);
        if !self.strangers.allows(was_known.then_some(carrier), received, core.now) {
            self.end_session(session);
            self.sweep_strangers(core);
            return Ok(None);
        }
        let controls = received.filter(|it| it.burst.route.lane.stream == Stream::Control);
        let accepted = controls.into_iter().flat_map(Received::accepted);
        let revoked: Vec<_> = accepted.filter_map(|(it, _)| Some(it.revoked()?.target)).collect();
        let asked = received.map(asked_to_pass_on).unwrap_or_default();
        if !revoked.is_empty()
            && let Event::Received(received) = &mut event
        {
            let own = core.ledger.identity();
            unknown_task::remark(received, &core.log, |revoked, task| {
                task.originator == own && core.setup.spool.has_any(|chain| revoked.ends(chain))
            })?;
        }
        asked.iter().try_for_each(|asked| core.recall_telling(&asked.revoked))?;
        let entry = core.record(event);
        self.note_asked(core, session, asked);
        self.unanswered.push_back((session, permit));
        self.unsettled.insert(session);
        Ok(Some(Judged { entry, newcomer: (!was_known).then_some(carrier), revoked }))
    }

    pub fn answer(&mut self, number: u64, entry: &Entry) {
        let Some((id, permit)) = self.unanswered.pop_front() else { return };
        let verdict = match entry.event() {
            Event::Received(received) if received.earns_receipt() => {
                return self.receipts.entry(id).or_default().push((number, entry.leaf(), permit));
            }
            Event::Received(received) => &received.judgement.verdicts[0],
            Event::Garbled { verdict, .. } => verdict,
            _ => return,
        };
        self.say(id, Answer::Rejected(verdict.clone()), Vec::from_iter(permit));
    }

    pub fn send_receipts(&mut self, core: &mut Core) -> Result {
        let size = core.log.durable_size();
        for (id, mut due) in std::mem::take(&mut self.receipts) {
            while !due.is_empty() {
                let mut bursts = Vec::new();
                let mut permits = Vec::new();
                for (entry, leaf, permit) in due.drain(..due.len().min(RECEIPT_BURSTS_MAX)) {
                    bursts.push(Inclusion {
                        entry,
                        leaf,
                        path: core.log.prove_inclusion(entry, size)?,
                    });
                    permits.extend(permit);
                }
                self.send_receipt(core, id, bursts, permits)?;
            }
        }
        Ok(())
    }

    fn send_receipt(
        &mut self,
        core: &mut Core,
        id: SessionId,
        bursts: Vec<Inclusion>,
        permits: Vec<Permit>,
    ) -> Result {
        let head = core.head()?;
        let Some(session) = self.sessions.get_mut(&id) else { return Ok(()) };
        let consistency = match std::mem::replace(&mut session.shown, head.size) {
            0 => Vec::new(),
            shown => core.log.prove_consistency(shown, head.size)?,
        };
        let receipt = Box::new(Receipt { head, consistency, bursts });
        self.say(id, Answer::Receipt(receipt), permits);
        Ok(())
    }

    /// Tells each session whose gate may have changed what it may read.
    pub fn update_gates(&mut self, core: &Core, has_room_for: impl Fn(&Identity) -> bool) {
        self.unsettled.retain(|id| {
            let Some(session) = self.sessions.get(id) else { return false };
            let takes_requests = has_room_for(&session.peer);
            let is_known = core.knows(&session.peer);
            let is_expected = !is_known
                && (session.was_granted || core.setup.witnessing.named.contains(&session.peer))
                && !core.has_revoked(&session.peer);
            let gate = Gate { is_open: true, takes_requests, is_known, is_expected };
            session.gate.send_if_modified(|current| std::mem::replace(current, gate) != gate);
            !takes_requests
        });
    }

    pub fn sweep(&mut self, core: &mut Core) {
        self.askers.look_again();
        self.sweep_strangers(core);
    }

    fn sweep_strangers(&mut self, core: &mut Core) {
        match self.strangers.next_summary() {
            due if due <= core.now => self.summarize_strangers(core),
            due => core.sweep_at(due),
        }
    }

    pub fn summarize_strangers(&mut self, core: &mut Core) {
        if let Some(bursts) = self.strangers.summarize(core.now) {
            tracing::warn!(
                bursts,
                "senders without standing have used up their share of the log, and were dropped"
            );
            core.record(Event::StrangersDropped { bursts });
        }
    }
}
