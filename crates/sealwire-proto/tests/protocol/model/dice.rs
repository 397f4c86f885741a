//! Random chains and envelopes: mostly honest, so that the last steps are reached, with every kind of
//! fault now and then.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::naive::{Args, Body, Envelope, Link, Request, Rule, Target, Task};
use crate::node::Who::{self, *};

const CAPABILITIES: [&str; 6] =
    ["notes.list", "notes.a.b", "notes", "work.export", "pay.send", "sealwire.discover"];
/// In the order of their bytes, as a grant needs them.
const PATTERNS: [&str; 6] = ["*", "notes.*", "notes.a.*", "notes.add", "notes.list", "work.*"];

pub struct Dice {
    random: Xoshiro256PlusPlus,
    pub now: u64,
    counter: u64,
    /// Every chain so far, and so every start of one.
    chains: Vec<Vec<Link>>,
    approvals: Vec<Link>,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let chains = Vec::new();
        let approvals = Vec::new();
        Self { random, now: 0, counter: 0, chains, approvals }
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.random.random_ratio(1, times)
    }

    pub fn below(&mut self, end: u64) -> u64 {
        self.random.random_range(..end)
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u64) as usize].clone()
    }

    /// `usual`, or once in `times` any of `odd`.
    pub fn mostly<T: Clone>(&mut self, usual: T, times: u32, odd: &[T]) -> T {
        if self.one_in(times) { self.pick(odd) } else { usual }
    }

    /// Rises, with gaps.
    pub fn next(&mut self) -> u64 {
        self.counter += 10;
        self.counter
    }

    fn any_task(&mut self) -> Task {
        (self.pick(&[Alice, Planner]), self.below(2) as u8)
    }

    fn args(&mut self) -> Args {
        let amount = self.below(4) as i64;
        let amount = self.mostly(Some(amount), 12, &[None, Some(-1)]);
        let is_float = amount.is_some() && self.one_in(6);
        Args { amount, is_float, other: self.mostly(None, 8, &[Some("note"), Some("Amount")]) }
    }

    fn extension(&mut self) -> Option<u64> {
        self.mostly(None, 30, &[Some(100), Some(100), Some(101)])
    }

    fn rule(&mut self, pattern: &'static str) -> Rule {
        let uses = self.one_in(4).then(|| self.below(5));
        let budget = self.one_in(4).then(|| self.below(9));
        let has_audience = uses.or(budget).is_some() || self.one_in(4);
        let approvers =
            (1 + self.below(2) as u8, self.mostly(vec![Bob, Carol], 3, &[vec![Bob, Worker]]));
        Rule {
            pattern,
            audience: has_audience.then(|| self.mostly(Tools, 16, &[Bob])),
            uses,
            budget,
            at_most: self.one_in(6).then(|| (1 + self.below(3) as i64, self.one_in(2))),
            exact: self.one_in(30).then(|| self.args()),
            approvers: self.one_in(8).then_some(approvers),
            count: uses.or(budget).and(self.pick(&[None, Some(0), Some(0), Some(1)])),
        }
    }

    /// A link that mostly follows from `chain`.
    pub fn link(&mut self, chain: &[Link]) -> Link {
        let parent = chain.last();
        let now = self.now;
        let issuer = parent.map_or_else(|| self.mostly(Alice, 6, &[Tools]), |parent| parent.holder);
        let issuer = self.mostly(issuer, 40, &[Mallory, Planner]);
        let fresh = (!self.one_in(4)).then(|| (issuer, self.below(2) as u8));
        let odd_task = self.any_task();
        let task = parent.and_then(|parent| parent.task).or(fresh);
        let depth = parent.map_or(3, |parent| parent.depth.saturating_sub(1));
        let broad = self.pick(&["*", "notes.*"]);
        let broad = self.mostly(broad, 12, &PATTERNS);
        let other = self.pick(&PATTERNS);
        let other = self.mostly(broad, 2, &[other]);
        let patterns = PATTERNS.into_iter().filter(|pattern| [broad, other].contains(pattern));
        let principal_odds = if parent.is_none() { 6 } else { 60 };
        Link {
            nonce: self.next(),
            issuer,
            holder: self.mostly(Worker, 2, &[Planner, Planner, Bob, issuer]),
            issued: now,
            starts: self.mostly(now, 20, &[now + 30, now + 31, now + 99]),
            ends: self.mostly(now + 9999, 12, &[now, now + 1, now + 99]),
            depth: self.mostly(depth, 10, &[0, depth + 1]),
            task: self.mostly(task, 30, &[None, Some(odd_task)]),
            principal: self.mostly(None, principal_odds, &[Some("ada"), Some("eve")]),
            extension: self.extension(),
            is_approval: self.one_in(80),
            rules: patterns.map(|pattern| self.rule(pattern)).collect(),
        }
    }

    /// Starts a chain, or adds a link to one.
    pub fn grow(&mut self) -> Vec<Link> {
        let is_root = self.chains.is_empty() || self.one_in(3);
        let mut chain = if is_root { Vec::new() } else { self.chain() };
        chain.push(self.link(&chain));
        self.chains.push(chain.clone());
        chain
    }

    /// Issues a chain's last link again, for the same holder or another.
    pub fn reissue(&mut self) {
        let mut chain = self.chain();
        let last = chain.last_mut().unwrap();
        last.nonce = self.next();
        last.issued = self.now;
        last.holder = self.mostly(last.holder, 2, &[Planner, Worker, Bob]);
        self.chains.push(chain);
    }

    pub fn chain(&mut self) -> Vec<Link> {
        let place = self.below(self.chains.len() as u64);
        self.chains[place as usize].clone()
    }

    /// The chain or approval that ends in the link with this nonce.
    pub fn chain_of(&self, nonce: u64) -> Vec<Link> {
        let mut all = self.chains.iter().map(Vec::as_slice).chain(self.approvals.chunks(1));
        all.find(|chain| chain.last().unwrap().nonce == nonce).unwrap().into()
    }

    fn approval(&mut self, sender: Who, request: &Request, approver: Who) -> Link {
        let rule = Rule {
            pattern: self.mostly(request.capability, 20, &["notes.list"]),
            audience: Some(self.mostly(Tools, 20, &[Bob])),
            uses: Some(self.mostly(1, 20, &[2])),
            exact: if self.one_in(20) { Some(self.args()) } else { Some(request.args) },
            count: self.pick(&[None, None, Some(0), Some(1)]),
            ..Rule::default()
        };
        let approval = Link {
            issuer: self.mostly(approver, 10, &[Bob, Worker, Mallory]),
            holder: self.mostly(sender, 20, &[Planner]),
            task: self.mostly(Some(request.task), 20, &[None, Some((Alice, 0))]),
            is_approval: !self.one_in(20),
            rules: vec![rule],
            ..self.link(&[])
        };
        self.approvals.push(approval.clone());
        approval
    }

    pub fn request(&mut self, sender: Who, chain: Vec<Link>) -> Request {
        let now = self.now;
        let any_task = self.any_task();
        let task = chain.last().and_then(|link| link.task).unwrap_or(any_task);
        let mut request = Request {
            task: self.mostly(task, 40, &[any_task]),
            capability: self.mostly("notes.add", 3, &CAPABILITIES),
            deadline: self.mostly(now + 300, 20, &[now, now + 1, now + 2_592_000, now + 2_592_001]),
            wants_reply: !self.one_in(4),
            args: self.args(),
            key: self.mostly(None, 3, &[Some("a"), Some("b")]),
            delegated: self.one_in(10).then(|| {
                let above = if self.one_in(4) { self.chain() } else { chain.clone() };
                let last = Link { holder: self.mostly(Tools, 8, &[Bob]), ..self.link(&above) };
                [above, vec![last]].concat()
            }),
            chain: self.mostly(chain, 100, &[Vec::new()]),
            approvals: Vec::new(),
        };
        let mut rules = request.chain.iter().flat_map(|link| &link.rules);
        if rules.any(|rule| rule.approvers.is_some()) {
            for approver in [Bob, Carol] {
                let approval = self.approval(sender, &request, approver);
                request.approvals.extend((!self.one_in(5)).then_some(approval));
            }
        }
        request
    }

    pub fn target(&mut self) -> Target {
        let chain = self.chain();
        let link = if self.one_in(3) { self.approvals.last() } else { None };
        let link = link.unwrap_or(chain.last().unwrap()).clone();
        let task = link.task.unwrap_or((Alice, 0));
        let who = self.pick(&Who::ALL);
        self.pick(&[
            Target::Grant(link.nonce),
            Target::Grant(link.nonce),
            Target::Task(task),
            Target::Identity(who),
        ])
    }

    pub fn envelope(&mut self, sender: Who, body: Body) -> Envelope {
        let now = self.now;
        let time = self.mostly(now, 30, &[now + 30, now + 31]);
        Envelope {
            sender,
            receiver: self.mostly(Tools, 60, &[Bob]),
            sequence: self.next(),
            time,
            extension: self.extension(),
            body,
        }
    }
}
