//! Admission against a naive model, over random chains and calls. `MODEL_SEEDS` sets how many worlds.
//! A third keep the rules of version 1, a third begin with those of version 2, and the rest change.

mod dice;
mod naive;
mod sign;

use std::collections::BTreeMap;

use sealwire_proto::record::Event;
use sealwire_proto::{Code, Ending, LogId, Position};

use crate::forge::{at, together, verdicts};
use crate::node::Who::{self, *};
use crate::node::{Frame, Node};
use dice::Dice;
use naive::{Body, Envelope, Model, Request};
use sign::Signer;

struct World {
    seed: u64,
    dice: Dice,
    signer: Signer,
    node: Node,
    model: Model,
    /// Where the node logged each envelope that the model has seen.
    positions: Vec<Position>,
    tally: BTreeMap<Code, usize>,
    refunds: usize,
}

fn worlds(seeds: u64) -> impl Iterator<Item = World> {
    let seeds = std::env::var("MODEL_SEEDS").map_or(seeds, |seeds| seeds.parse().unwrap());
    (0..seeds).map(|seed| {
        let (signer, model, positions, tally) = Default::default();
        let dice = Dice::new(seed);
        let node = Node::new(Tools);
        let mut world = World { seed, dice, signer, node, model, positions, tally, refunds: 0 };
        (0..4).for_each(|_| drop(world.dice.grow()));
        if seed % 3 == 1 {
            world.upgrade();
        }
        world
    })
}

impl World {
    fn upgrade(&mut self) {
        self.model.has_version_2 = true;
        self.node.record(Event::Rules { version: 2 });
    }

    fn recover(&mut self) {
        self.model.recover();
        self.node.record(Event::Born {
            identity: Tools.id(),
            log: LogId([9; 16]),
            with_key: false,
        });
        if self.model.has_version_2 {
            let keeps_grants = self.dice.one_in(2);
            self.model.restores.push((!keeps_grants).then_some(self.dice.now));
            self.node.record(Event::Restored { keeps_grants });
        }
    }

    fn fail_safely(&mut self, place: usize) {
        self.model.fail_safely(place);
        let ending = Ending::failed(true);
        self.node.record(Event::Finished { requests: vec![(self.positions[place], ending)] });
        if let Some(refund) = self.node.ledger.decide_refund(&self.node.history).unwrap() {
            self.node.record(refund);
            self.refunds += 1;
        }
    }

    fn step(&mut self) {
        if self.seed % 3 == 2 && !self.model.has_version_2 && self.dice.one_in(25) {
            self.upgrade();
        }
        match self.dice.below(100) {
            0..7 => drop(self.dice.grow()),
            7..10 => self.dice.reissue(),
            10..16 => {
                self.dice.now += self.dice.pick(&[1, 29, 30, 99]);
                self.model.now = self.dice.now;
                self.node.now = at(self.dice.now);
            }
            16..22 => self.revoke(),
            22 if self.dice.one_in(2) => self.recover(),
            22..25 => self.damage(),
            25..55 if !self.model.seen.is_empty() => self.follow_up(),
            _ => {
                let burst = self.requests();
                let carrier = self.dice.mostly(burst[0].sender, 50, &[Mallory]);
                self.deliver(carrier, &burst);
            }
        }
    }

    /// One to four requests of one sender.
    fn requests(&mut self) -> Vec<Envelope> {
        let chain = self.dice.chain();
        let sender = self.dice.mostly(chain.last().unwrap().holder, 40, &[Mallory]);
        let request = Body::Request(self.dice.request(sender, chain.clone()));
        let mut burst = vec![self.dice.envelope(sender, request)];
        for index in 1..=self.dice.below(4) {
            let body = match self.dice.one_in(3) {
                true => burst[0].body.clone(),
                false => Body::Request(self.dice.request(sender, chain.clone())),
            };
            burst.push(Envelope { sequence: burst[0].sequence + index, body, ..burst[0].clone() });
        }
        burst
    }

    fn revoke(&mut self) {
        let target = self.dice.target();
        let mut standing = self.dice.chain();
        if let naive::Target::Grant(nonce) = target {
            let chain = self.dice.chain_of(nonce);
            self.signer.grant(&chain);
        }
        if self.dice.one_in(6) {
            self.model.revocations.push((Tools, target));
            let target = self.signer.target(target);
            return drop(self.node.record(Event::Revoked {
                target,
                standing: None,
                notify: Vec::new(),
            }));
        }
        let signer = self.dice.mostly(standing.last().unwrap().issuer, 2, &Who::ALL);
        if self.dice.one_in(4) {
            standing.push(naive::Link { holder: Tools, ..self.dice.link(&standing) });
        }
        let standing = self.dice.mostly(standing, 8, &[Vec::new()]);
        let notice = self.dice.one_in(2).then_some(signer);
        let sender = if notice.is_some() { self.dice.pick(&Who::ALL) } else { signer };
        let envelope = self.dice.envelope(sender, Body::Revoke { target, standing, notice });
        self.deliver(sender, &[envelope]);
    }

    /// Something about an earlier envelope.
    fn follow_up(&mut self) {
        let place = self.dice.below(self.model.seen.len() as u64) as usize;
        let seen = &mut self.model.seen[place];
        let position = self.positions[place];
        let earlier = seen.envelope.clone();
        let is_admitted = seen.code == Code::Admitted;
        let is_joined = seen.code == Code::Retry;
        let envelope = match (self.dice.below(10), earlier.request()) {
            (0, _) => earlier,
            (1, _) => Envelope { time: earlier.time + 1, ..earlier },
            (2, Some(_)) => {
                let sender = self.dice.mostly(earlier.sender, 4, &[Planner]);
                self.dice.envelope(sender, Body::Cancel(earlier.into()))
            }
            (3, Some(_)) if is_admitted => {
                seen.is_erased = true;
                let payloads = vec![(position.entry(), vec![position.index() as u16])];
                self.node.record(Event::Erased { payloads });
                self.dice.envelope(earlier.sender, earlier.body)
            }
            (4..7, Some(_)) if is_admitted || is_joined => {
                self.fail_safely(place);
                self.dice.envelope(earlier.sender, earlier.body)
            }
            // The same step under another chain, and perhaps in other words.
            (7 | 8, Some(request)) => {
                let chain = self.dice.chain();
                let sender = chain.last().unwrap().holder;
                let is_float = request.args.amount.is_some() && self.dice.one_in(2);
                let args = naive::Args { is_float, ..request.args };
                let again = Request { chain, args, ..request.clone() };
                self.dice.envelope(sender, Body::Request(again))
            }
            _ => self.dice.envelope(earlier.sender, earlier.body),
        };
        self.deliver(envelope.sender, &[envelope]);
    }

    /// The model knows nothing of bytes, and so only expects that nothing changes.
    fn damage(&mut self) {
        let burst = self.requests();
        let mut frame = self.frame(&burst);
        let codes = [Code::Malformed, Code::TooLarge, Code::UnsupportedVersion, Code::BadSignature];
        let code = self.dice.pick(&codes);
        match code {
            Code::Malformed => frame.burst.push(0),
            Code::TooLarge => frame.burst = vec![0; (4 << 20) + 1],
            Code::UnsupportedVersion => frame.burst[2] = 2,
            _ => frame.payloads[6] ^= 1,
        }
        let entry = self.node.receive(burst[0].sender, &frame);
        assert!(verdicts(entry.event()).iter().all(|verdict| verdict.code == code));
        *self.tally.entry(code).or_default() += 1;
        self.deliver(burst[0].sender, &burst);
    }

    fn frame(&mut self, burst: &[Envelope]) -> Frame {
        Frame::of(&together(&Vec::from_iter(burst.iter().map(|it| self.signer.letter(it)))))
    }

    fn deliver(&mut self, carrier: Who, burst: &[Envelope]) {
        let frame = self.frame(burst);
        let number = self.node.ledger.size();
        let entry = self.node.receive(carrier, &frame);
        assert_eq!(verdicts(entry.event()).len(), burst.len());
        for (index, (envelope, verdict)) in burst.iter().zip(verdicts(entry.event())).enumerate() {
            let link = verdict.link().filter(|_| verdict.code != Code::Retry);
            let expected = self.model.receive(carrier, number, envelope);
            assert_eq!((verdict.code, link), expected, "seed {}: {envelope:#?}", self.seed);
            self.positions.resize(self.model.seen.len(), Position::new(number, index));
            *self.tally.entry(verdict.code).or_default() += 1;
        }
    }

    /// The verdict on a request that is sent now, which changes nothing.
    fn probe(&mut self, sender: Who, request: Request) -> Code {
        let sequence = self.dice.next();
        let time = self.dice.now;
        let body = Body::Request(request);
        let envelope = Envelope { sender, receiver: Tools, sequence, time, extension: None, body };
        let frame = self.frame(&[envelope]);
        verdicts(&self.node.decide(sender, &frame))[0].code
    }
}

#[test]
fn admission_agrees_with_a_naive_model() {
    let mut tally = BTreeMap::<Code, usize>::new();
    let mut refunds = 0;
    for mut world in worlds(300) {
        (0..60).for_each(|_| world.step());
        world.node.restored();
        refunds += world.refunds;
        world.tally.iter().for_each(|(code, count)| *tally.entry(*code).or_default() += count);
    }
    println!("{tally:?}, and {refunds} refunds");
    assert!(refunds >= 20, "the generator seldom reaches a refund");
    for code in Code::ALL {
        assert!(tally.get(code) >= Some(&5), "the generator seldom reaches {code}: {tally:?}");
    }
}

/// The holder of the shorter chain makes the very call that the holder of the longer one makes.
#[test]
fn adding_a_link_never_admits_a_call_that_the_shorter_chain_refuses() {
    let mut admitted = 0;
    let mut refused = 0;
    for mut world in worlds(50) {
        for _ in 0..40 {
            world.step();
            let short = world.dice.chain();
            let parent = short.last().unwrap().clone();
            let added = world.dice.link(&short);
            let mut request = world
                .dice
                .request(added.holder, [&short[..], std::slice::from_ref(&added)].concat());
            request.key = None;
            request.delegated = None;
            // An approval is for one sender.
            request.approvals.retain(|_| added.holder == parent.holder);
            let by_longer = world.probe(added.holder, request.clone());

            // Standing authority admits nothing until it is bound, so it is compared at its widest.
            request.chain = short;
            if parent.task.is_none() {
                let rules = ["*", "sealwire.*"]
                    .map(|pattern| naive::Rule { pattern, ..Default::default() });
                request.chain.push(naive::Link {
                    nonce: world.dice.next(),
                    issuer: parent.holder,
                    task: Some(request.task),
                    principal: None,
                    rules: rules.into(),
                    ..parent.clone()
                });
            }
            let by_shorter = world.probe(parent.holder, request);
            assert!(
                by_longer != Code::Admitted || by_shorter == Code::Admitted,
                "seed {}",
                world.seed
            );
            admitted += usize::from(by_longer == Code::Admitted);
            refused += usize::from(by_shorter != Code::Admitted);
        }
    }
    assert!(admitted > 100 && refused > 100, "{admitted} admitted, {refused} refused");
}
