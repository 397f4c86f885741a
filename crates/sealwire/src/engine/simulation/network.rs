//! Sessions with QUIC's one promise: order within a stream, until the connection breaks.

use std::collections::BTreeSet;

use sealwire_proto::Verifier;
use sealwire_proto::burst::Arrival;
use sealwire_proto::envelope::Stream;
use sealwire_proto::record::Entry;
use sealwire_proto::session::Answer;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{oneshot, watch};

use super::World;
use crate::engine::{
    Arrived, Command, Gate, Greeting, Input, Permit, SessionError, SessionEvent, SessionId,
    SessionRequest,
};

#[derive(Default)]
pub struct Network {
    sessions: Vec<Session>,
    dialling: Vec<(End, SessionRequest)>,
    isolated: BTreeSet<usize>,
    /// All that has been delivered, for duplicates and replays.
    captured: Vec<std::sync::Arc<Entry>>,
}

/// A member, in one of its lives.
type End = (usize, u32);

struct Session {
    from: End,
    to: End,
    request: SessionRequest,
    receiving: SessionId,
    answers: UnboundedReceiver<(Answer, Vec<Permit>)>,
    gate: watch::Receiver<Gate>,
    last_question: Option<u64>,
    /// The sender has given it up, but what it had written may still arrive, late.
    is_broken: bool,
}

/// Something that a session can carry now.
#[derive(Clone, Copy)]
enum Carriage {
    Burst(Stream),
    Question,
    Answer,
}

thread_local! {
    static VERIFIER: Verifier = Verifier::default();
}

impl Network {
    pub fn heal(&mut self) {
        self.isolated.clear();
    }

    fn is_cut(&self, a: usize, b: usize) -> bool {
        self.isolated.contains(&a) || self.isolated.contains(&b)
    }
}

fn is_dropped(request: &mut SessionRequest) -> bool {
    request.ended.try_recv() == Err(oneshot::error::TryRecvError::Closed)
}

impl World {
    pub(super) fn toggle_partition(&mut self, member: usize) {
        if !self.network.isolated.remove(&member) {
            self.network.isolated.insert(member);
        }
    }

    fn tell(&mut self, (member, life): End, input: Input) {
        if self.members[member].is_alive(life) {
            self.members[member].push(input);
        }
    }

    /// Moves one thing, chosen at random. False if nothing can move.
    pub(super) fn carry(&mut self) -> bool {
        self.notice_deaths();
        self.connect();
        let mut ready = Vec::new();
        for (index, session) in self.network.sessions.iter().enumerate() {
            if self.network.is_cut(session.from.0, session.to.0) {
                continue;
            }
            let gate = *session.gate.borrow();
            let streams = Stream::ALL.into_iter().filter(|stream| {
                let is_read = gate.is_open && (gate.takes_requests || !stream.carries_requests());
                is_read && !session.request.bursts[*stream as usize].is_empty()
            });
            ready.extend(streams.map(|stream| (index, Carriage::Burst(stream))));
            if gate.is_open && !session.request.questions.is_empty() {
                ready.push((index, Carriage::Question));
            }
            ready.extend(
                (!session.is_broken && !session.answers.is_empty())
                    .then_some((index, Carriage::Answer)),
            );
        }
        if ready.is_empty() {
            return false;
        }
        let (index, carriage) = ready[self.pick(ready.len())];
        let session = &mut self.network.sessions[index];
        match carriage {
            Carriage::Burst(stream) => {
                let entry = session.request.bursts[stream as usize].try_recv().unwrap();
                self.model.note_departure(&entry);
                self.arrive(index, &entry);
                self.network.captured.push(entry);
            }
            Carriage::Question => {
                let entry = session.request.questions.try_recv().unwrap();
                let is_rising = session.last_question.replace(entry) < Some(entry);
                assert!(is_rising, "a real session would take no more questions");
                let question = Command::TellEndings { session: session.receiving, entry };
                let to = session.to.0;
                self.members[to].command(question);
                self.model.count("asked for endings");
            }
            Carriage::Answer => {
                let from = session.from;
                let peer = session.request.peer;
                let id = session.request.session;
                let news = match session.answers.try_recv().unwrap().0 {
                    Answer::Receipt(receipt) => {
                        self.model.note_receipt(&receipt);
                        let verified = VERIFIER.with(|verifier| receipt.verify(&peer, verifier));
                        SessionEvent::Receipt(Box::new(
                            verified.expect("an honest receipt verifies"),
                        ))
                    }
                    Answer::Endings(endings) => {
                        let verified = VERIFIER.with(|verifier| endings.verify(&peer, verifier));
                        SessionEvent::Endings(Box::new(verified.expect("honest endings verify")))
                    }
                    Answer::Pause(task) => SessionEvent::Pause(task),
                    Answer::Resume(task) => SessionEvent::Resume(task),
                    Answer::PassedOn(revoked) => SessionEvent::PassedOn(revoked),
                    Answer::Skipped(_) => unreachable!("this release sends none"),
                    Answer::Rejected(verdict) => {
                        assert_eq!(verdict.code, sealwire_proto::Code::Replay);
                        return true;
                    }
                    Answer::RolledBack => panic!("a crash was taken for a rollback"),
                };
                self.tell(from, Input::Session(peer, id, news));
            }
        }
        true
    }

    fn arrive(&mut self, session: usize, entry: &Entry) {
        let burst = entry.burst().unwrap();
        let session = &self.network.sessions[session];
        let arrival =
            VERIFIER.with(|verifier| Arrival::open(burst.bytes(), entry.payloads(), verifier));
        self.tell(
            session.to,
            Input::Arrival(Arrived {
                session: session.receiving,
                arrival,
                permit: None,
                memory: None,
            }),
        );
    }

    /// Delivers an old burst again, on its signer's session or on someone else's.
    pub(super) fn duplicate(&mut self) {
        let sessions = self.network.sessions.len();
        let captured = self.network.captured.len();
        if sessions == 0 || captured == 0 {
            return;
        }
        let session = self.pick(sessions);
        let entry = self.pick(captured);
        let entry = self.network.captured[entry].clone();
        let route = entry.burst().unwrap().route;
        let Session { from, to, .. } = self.network.sessions[session];
        // Its signer repeats only what the receiver has logged: anything else would be out of order.
        let is_honest = self.index(&route.sender) != from.0 || self.model.is_receipted(&entry);
        if self.index(&route.receiver) == to.0 && is_honest {
            self.arrive(session, &entry);
        }
    }

    pub(super) fn break_session(&mut self) {
        if !self.network.sessions.is_empty() {
            let index = self.pick(self.network.sessions.len());
            self.end(index);
            if self.pick(2) == 0 {
                let session = self.network.sessions.remove(index);
                self.tell(session.to, Input::Goodbye(session.receiving));
            }
        }
    }

    fn end(&mut self, index: usize) {
        let session = &mut self.network.sessions[index];
        if !std::mem::replace(&mut session.is_broken, true) {
            session.request.bursts.iter_mut().for_each(UnboundedReceiver::close);
            let ended = SessionEvent::Ended(Some(SessionError::passing("the connection was lost")));
            let from = session.from;
            let ended = Input::Session(session.request.peer, session.request.session, ended);
            self.tell(from, ended);
        }
    }

    fn notice_deaths(&mut self) {
        for index in (0..self.network.sessions.len()).rev() {
            let session = &mut self.network.sessions[index];
            let is_heard =
                self.members[session.to.0].is_alive(session.to.1) && !session.answers.is_closed();
            if !is_heard || is_dropped(&mut session.request) {
                self.end(index);
            }
            if !is_heard {
                self.network.sessions.remove(index);
            }
        }
    }

    fn connect(&mut self) {
        for (index, member) in self.members.iter_mut().enumerate() {
            while let Some(request) =
                member.process.as_mut().and_then(|process| process.sessions.try_recv().ok())
            {
                self.network.dialling.push(((index, member.life), request));
            }
        }
        for (from, mut request) in std::mem::take(&mut self.network.dialling) {
            let to = self.index(&request.peer);
            if is_dropped(&mut request) {
                continue;
            }
            if self.members[to].process.is_none() || self.network.is_cut(from.0, to) {
                match request.persists {
                    true => self.network.dialling.push((from, request)),
                    false => self.tell(
                        from,
                        Input::Session(request.peer, request.session, SessionEvent::Ended(None)),
                    ),
                }
                continue;
            }
            let (answer, answers) = unbounded_channel();
            let (open, gate) = watch::channel(Gate::default());
            let peer = self.members[from.0].identity();
            let receiving = SessionId::next();
            let greeting = Greeting {
                peer,
                session: receiving,
                held: request.held,
                answers: answer,
                gate: open,
            };
            self.members[to].push(Input::Hello(Box::new(greeting)));
            if request.persists {
                self.members[to].push(Input::Connected(peer));
            }
            let to = (to, self.members[to].life);
            self.network.sessions.push(Session {
                from,
                to,
                request,
                receiving,
                answers,
                gate,
                last_question: None,
                is_broken: false,
            });
        }
    }

    /// Nobody dials only to settle what is past its deadline; that waits for the next meeting. This
    /// is that meeting. False if all were connected already.
    pub(super) fn reconnect(&mut self) -> bool {
        let mut met = false;
        for from in 0..self.members.len() {
            for to in (0..self.members.len()).filter(|to| *to != from) {
                let is_live = |s: &Session| !s.is_broken && (s.from.0, s.to.0) == (from, to);
                if !self.network.sessions.iter().any(is_live) {
                    let peer = self.members[to].identity();
                    let is_overdue = |engine: &crate::engine::Engine| {
                        let mut owed = engine
                            .core
                            .ledger
                            .peer(&peer)
                            .into_iter()
                            .flat_map(|p| p.unreceipted.iter());
                        owed.all(|burst| burst.wanted_until() <= engine.core.now)
                            && !engine.core.ledger.awaits_endings(&peer, engine.core.now)
                    };
                    assert!(
                        self.members[from].process.as_ref().is_some_and(|p| is_overdue(&p.engine)),
                        "member {from} stopped dialling {to}"
                    );
                    self.members[from].command(Command::Connect(peer.into()));
                    met = true;
                }
            }
        }
        met
    }
}
