//! Grants and bursts made with no checks. By default Alice lets the planner, who lets the worker,
//! call `notes.add` at the tools.

use std::time::Duration;

use ciborium::Value;
use sealwire_proto::burst::{Burst, BurstBuilder, Route, Unsealed};
use sealwire_proto::capability::REVOKE;
use sealwire_proto::cbor::Wire;
use sealwire_proto::constraint::Arguments;
use sealwire_proto::endings::Place;
use sealwire_proto::envelope::{Kind, Lane, RequestId, Scope, Stream};
use sealwire_proto::extension::Extensions;
use sealwire_proto::grant::{Approvers, Budget, Grant, Rule, Terms};
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::payload::{Salt, Slot};
use sealwire_proto::record::Event;
use sealwire_proto::revocation::{Notice, Target};
use sealwire_proto::seal::Statements;
use sealwire_proto::{Digest, Ending, Payload, TaskId, Time, Verdict, Version};

use crate::node::Who::{self, *};
use crate::node::{Frame, START, seal_message};

pub const SALT: Salt = [0x5a; 16];
pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 3600;
pub const DAY: u64 = 24 * HOUR;

/// So many seconds after the node's birth.
pub fn at(seconds: u64) -> Time {
    START + Duration::from_secs(seconds)
}

pub fn before(seconds: u64) -> Time {
    START - Duration::from_secs(seconds)
}

pub fn task(originator: Who) -> TaskId {
    TaskId::named(originator.id(), "report-42")
}

pub fn other_task() -> TaskId {
    TaskId::named(Alice.id(), "report-43")
}

pub fn json(text: &str) -> Payload {
    Payload::from_json(text).unwrap()
}

pub fn rule(pattern: &str) -> Rule {
    let (arguments, audience, uses, budget, payload, approvers) = Default::default();
    Rule {
        pattern: pattern.parse().unwrap(),
        arguments,
        audience,
        uses,
        budget,
        payload,
        approvers,
        count: None,
        waiver: None,
        unknown: Default::default(),
    }
}

pub fn conditions(words: &[&str]) -> Option<Arguments> {
    let conditions = words.iter().map(|words| words.parse().unwrap()).collect();
    Some(Arguments { conditions, open: false })
}

pub fn budget(field: &str, limit: u64) -> Option<Budget> {
    Some(Budget { field: field.parse().unwrap(), limit })
}

pub fn approvers(needed: u8, among: &[Who]) -> Option<Approvers> {
    Some(Approvers { needed, among: among.iter().map(|who| who.id()).collect() })
}

/// Extensions with these numbers, each of which holds the number 7.
pub fn extensions(numbers: impl IntoIterator<Item = u64>) -> Extensions {
    let mut all = Extensions::NONE;
    for number in numbers {
        all.insert(number, &7_u64);
    }
    all
}

/// A link that is valid from a minute before the node's birth to an hour after it, until changed.
pub fn link(
    issuer: Who,
    holder: Who,
    parent: Option<&Grant>,
    change: impl FnOnce(&mut Terms),
) -> Grant {
    let mut terms = Terms {
        member: None,
        version: Version,
        nonce: [0x6e; 16],
        issuer: issuer.id(),
        holder: holder.id(),
        parent: parent.map(Grant::digest),
        issued: before(MINUTE),
        not_before: before(MINUTE),
        expires: at(HOUR),
        depth: parent.map_or(2, |parent| parent.terms().depth.saturating_sub(1)),
        task: Some(task(Alice)),
        principal: None,
        is_approval: false,
        rules: vec![rule("notes.*")],
        unknown: Default::default(),
    };
    change(&mut terms);
    Grant::forge(issuer.key(), terms, parent.cloned())
}

pub fn keep<T>(_: &mut T) {}

/// Alice's grant to the planner, then the planner's to the worker.
pub fn chain(first: impl FnOnce(&mut Terms), second: impl FnOnce(&mut Terms)) -> Grant {
    link(Planner, Worker, Some(&link(Alice, Planner, None, first)), second)
}

/// Changes a link's one rule, and names the tools as its audience.
pub fn at_tools(change: impl FnOnce(&mut Rule)) -> impl FnOnce(&mut Terms) {
    |terms| {
        terms.rules[0].audience = Some(Tools.id());
        change(&mut terms.rules[0]);
    }
}

pub fn uses(uses: u64) -> impl FnOnce(&mut Terms) {
    at_tools(move |it| it.uses = Some(uses))
}

pub fn amounts(letter: &Letter, amounts: &[&str]) -> Vec<Letter> {
    amounts.iter().map(|amount| letter.carrying(&format!(r#"{{"amount":{amount}}}"#))).collect()
}

/// An approval of exactly `letter`, until changed.
pub fn approval(approver: Who, letter: &Letter, change: impl FnOnce(&mut Terms)) -> Grant {
    link(approver, letter.sender, None, |terms| {
        terms.is_approval = true;
        terms.depth = 0;
        terms.task = Some(letter.task);
        terms.rules = vec![Rule {
            audience: Some(letter.receiver.id()),
            uses: Some(1),
            payload: Some(letter.commitment()),
            ..rule(letter.capability)
        }];
        change(terms);
    })
}

/// All that goes into one envelope.
#[derive(Clone, Debug)]
pub struct Letter {
    pub sender: Who,
    pub receiver: Who,
    pub run: u8,
    pub sequence: u64,
    pub time: Time,
    pub deadline: Time,
    pub kind: Kind,
    pub task: TaskId,
    pub capability: &'static str,
    pub grant: Option<Grant>,
    pub payload: Payload,
    pub salt: Salt,
    pub key: Option<&'static str>,
    pub delegated: Vec<Grant>,
    pub approvals: Vec<Grant>,
    pub notice: Option<Notice>,
    pub cause: Option<Digest>,
    pub started: Option<bool>,
    pub answers: Option<Place>,
    pub unknown: Extensions,
}

impl Letter {
    /// The first request of the grant's holder.
    pub fn request(grant: &Grant) -> Self {
        let holder = Who::ALL.into_iter().find(|who| who.id() == grant.terms().holder);
        Self {
            sender: holder.unwrap_or(Mallory),
            receiver: Tools,
            run: 1,
            sequence: 0,
            time: START,
            deadline: at(5 * MINUTE),
            kind: Kind::Request { wants_reply: true },
            task: task(Alice),
            capability: "notes.add",
            grant: Some(grant.clone()),
            payload: json(r#"{"amount":5}"#),
            salt: SALT,
            key: None,
            delegated: Vec::new(),
            approvals: Vec::new(),
            notice: None,
            cause: None,
            started: None,
            answers: None,
            unknown: Extensions::NONE,
        }
    }

    /// A request that a new node admits.
    pub fn plain() -> Self {
        Self::request(&chain(keep, keep))
    }

    pub fn revocation(sender: Who, target: Target, standing: Option<&Grant>) -> Self {
        Self::plain().following(Kind::Revoke(target.into())).with(|letter| {
            letter.sender = sender;
            letter.grant = standing.cloned();
            letter.capability = REVOKE;
            letter.deadline = Time::NEVER;
            letter.task = target.scope(sender.id(), standing.map(|it| it.chain().clone())).task;
        })
    }

    /// The revocation of `signer`, as `sender` passes it on.
    pub fn notice(sender: Who, signer: Who, target: Target, standing: Option<&Grant>) -> Self {
        let notice = Some(Notice::sign(signer.key(), &target, false));
        Self { notice, ..Self::revocation(sender, target, standing) }
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut letter = self.clone();
        change(&mut letter);
        letter
    }

    pub fn numbered(&self, sequence: u64) -> Self {
        self.with(|letter| letter.sequence = sequence)
    }

    pub fn carrying(&self, text: &str) -> Self {
        self.with(|letter| letter.payload = json(text))
    }

    pub fn calling(&self, capability: &'static str) -> Self {
        self.with(|letter| letter.capability = capability)
    }

    pub fn approved(&self, approvals: &[&Grant]) -> Self {
        self.with(|letter| letter.approvals = approvals.iter().copied().cloned().collect())
    }

    fn following(&self, kind: Kind) -> Self {
        let (grant, key, delegated, approvals) = Default::default();
        Self { kind, payload: Payload::null(), grant, key, delegated, approvals, ..self.clone() }
    }

    pub fn cancel(&self) -> Self {
        self.following(Kind::Cancel(self.id().into()))
    }

    pub fn renewal(&self, grant: &Grant) -> Self {
        let renewal = self.following(Kind::Renew(self.id().into()));
        Self { delegated: vec![grant.clone()], ..renewal }
    }

    /// A part of the reply, numbered like the part.
    pub fn reply(&self, part: u64, ending: Option<Ending>) -> Self {
        let reply = self.following(Kind::Reply { request: self.id().digest, part, ending });
        Self { sender: self.receiver, receiver: self.sender, sequence: part, ..reply }
    }

    pub fn commitment(&self) -> Digest {
        self.payload.view().commitment(&self.salt)
    }

    pub fn id(&self) -> RequestId {
        self.burst().message(0).unwrap().request_id()
    }

    pub fn route(&self) -> Route {
        let stream = match self.kind {
            Kind::Request { .. } => Stream::Requests,
            Kind::Reply { .. } => Stream::Replies,
            _ => Stream::Control,
        };
        let sender = self.sender.id();
        let receiver = self.receiver.id();
        let lane = Lane { run: [self.run; 16], stream };
        Route { version: Version, sender, receiver, lane, time: self.time }
    }

    pub fn unsealed(&self) -> Unsealed {
        let chain = self.grant.as_ref().map(|grant| grant.chain().clone());
        let scope = Scope { task: self.task, capability: self.capability.parse().unwrap(), chain };
        let slot = Slot::new(self.payload.view(), &self.salt, &[]);
        let mut unsealed = Unsealed::new(scope, self.kind.clone(), self.deadline, slot);
        if let Some(key) = self.key {
            unsealed.extras_mut().key = Some(key.into());
        }
        if let Some(notice) = self.notice {
            unsealed.extras_mut().notice = Some(notice.into());
        }
        if self.cause.is_some() || self.started.is_some() || self.answers.is_some() {
            let extras = unsealed.extras_mut();
            extras.cause = self.cause;
            extras.started = self.started;
            extras.answers = self.answers;
        }
        if !self.unknown.is_empty() {
            unsealed.extras_mut().unknown = self.unknown.clone();
        }
        self.delegated.iter().for_each(|grant| unsealed.delegate(grant.chain()));
        self.approvals.iter().for_each(|grant| unsealed.attach_approval(grant.chain()));
        unsealed
    }

    /// Seals envelopes with this one's route, from its number on.
    pub fn seal(&self, envelopes: impl IntoIterator<Item = Unsealed>) -> Burst {
        let mut builder = BurstBuilder::default();
        envelopes.into_iter().for_each(|unsealed| builder.push(unsealed));
        builder.seal(self.sender.key(), self.route(), self.sequence)
    }

    pub fn burst(&self) -> Burst {
        self.seal([self.unsealed()])
    }

    pub fn frame(&self) -> Frame {
        Frame::of(&self.burst())
    }
}

/// One burst, with the route and number of the first.
pub fn together(letters: &[Letter]) -> Burst {
    letters[0].seal(letters.iter().map(Letter::unsealed))
}

/// The fields of a burst, for [`Frame::edited`].
pub mod field {
    pub const ROUTE: usize = 0;
    pub const FIRST_SEQUENCE: usize = 1;
    pub const GRANTS: usize = 2;
    pub const SCOPES: usize = 3;
    pub const ENVELOPES: usize = 4;
    pub const SIGNATURE: usize = 5;
}

impl Frame {
    pub fn of(burst: &Burst) -> Self {
        Self { burst: burst.bytes().to_vec(), payloads: burst.payloads().bytes().to_vec() }
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut frame = self.clone();
        change(&mut frame);
        frame
    }

    /// Changes the item that `path` leads to through the burst's arrays, with another CBOR codec.
    pub fn edited(&self, path: &[usize], change: impl FnOnce(&mut Value)) -> Self {
        let mut burst: Value = ciborium::from_reader(&self.burst[..]).unwrap();
        change(path.iter().fold(&mut burst, |item, &index| &mut list(item)[index]));
        let mut bytes = Vec::new();
        ciborium::into_writer(&burst, &mut bytes).unwrap();
        Self { burst: bytes, payloads: self.payloads.clone() }
    }

    pub fn set(&self, path: &[usize], value: impl Into<Value>) -> Self {
        self.edited(path, |item| *item = value.into())
    }

    pub fn decoded(&self) -> Burst {
        Burst::decode(&self.burst.clone().into()).unwrap()
    }

    /// What the burst's seal must sign.
    pub fn message(&self) -> Vec<u8> {
        let burst = self.decoded();
        seal_message(Statements::Envelopes, burst.seal().size, burst.seal().root)
    }

    pub fn signed(&self, signature: &[u8]) -> Self {
        self.set(&[field::SIGNATURE], signature)
    }
}

pub fn list(item: &mut Value) -> &mut Vec<Value> {
    item.as_array_mut().unwrap()
}

pub fn verdicts(event: &Event) -> &[Verdict] {
    match event {
        Event::Received(received) => &received.judgement.verdicts,
        Event::Garbled { verdict, .. } => std::slice::from_ref(verdict),
        other => panic!("no verdicts in {other:?}"),
    }
}
