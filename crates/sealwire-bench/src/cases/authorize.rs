//! Opening and admitting an envelope, on one thread and with no I/O, against Tenuo.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use sealwire::internal::log::{Log, Storage};
use sealwire::internal::proto::burst::{Arrival, Burst};
use sealwire::internal::proto::ledger::Ledger;
use sealwire::internal::proto::record::{Entry, Event};
use sealwire::internal::proto::{LogId, Verifier};
use sealwire::{Code, Identity, Issuer, hours};
use tenuo::wire::{self, WarrantStack};
use tenuo::{
    Authorizer, ConstraintSet, ConstraintValue, Range, SigningKey, Subpath, Warrant, Wildcard,
};

use super::Case;
use crate::harness::load::{Measured, repeat_prepared};
use crate::harness::receiver::ECHO;
use crate::harness::workload::{Authority, DIRECTORIES, PAYLOAD_BYTES, Payloads, arguments, seal};
use crate::harness::{Bench, Report};

pub const CASES: &[Case] = &[Case {
    name: "authorize",
    about: "opening and admitting an envelope whose chain is new, against Tenuo",
    run: |bench| Box::pin(run(bench)),
    roles: &[],
}];

const BURST_ENVELOPES: u64 = 256;

async fn run(bench: &Bench) -> Result<Report> {
    let (authority, payloads) = (Authority::new(bench), Payloads::new(bench)?);
    let (sender, receiver) = (bench.key("sender"), bench.key("receiver").identity());
    let (mut judge, duration) = (Judge::new(bench, &authority, receiver)?, bench.duration() / 4);
    let new_chain = || authority.chain("main", sender.identity(), receiver);

    // With this burst in the log, its lane, its chain and that chain's budget are known.
    let (known_chain, verifier) = (new_chain()?, Verifier::default());
    let first = seal(&sender, &known_chain, receiver, 1, [payloads.get(0)])?;
    judge.record(judge.admit(&first, &verifier)?)?;

    let lone = || seal(&sender, &new_chain()?, receiver, 2, [payloads.get(1)]);
    let known_keys =
        repeat_prepared(duration, lone, |burst| judge.admit(burst, &verifier).map(drop))?;
    let unknown = || Ok((lone()?, Verifier::default()));
    let new_keys = repeat_prepared(duration, unknown, |(burst, verifier)| {
        judge.admit(burst, verifier).map(drop)
    })?;

    let full =
        || seal(&sender, &known_chain, receiver, 2, (0..BURST_ENVELOPES).map(|n| payloads.get(n)));
    let bursts = repeat_prepared(duration, full, |burst| judge.admit(burst, &verifier).map(drop))?;
    let count = BURST_ENVELOPES as f64;
    let in_bursts = Measured {
        per_second: bursts.per_second * count,
        p50_us: bursts.p50_us / count,
        p99_us: bursts.p99_us / count,
    };

    Ok(Report::from(known_keys)
        .with("keys_already_known", true)
        .beside("new_keys", new_keys)
        .beside("in_bursts", in_bursts)
        .with("in_bursts_of", BURST_ENVELOPES)
        .beside("baseline", tenuo(bench)?))
}

/// A receiver's ledger and log, without its node.
struct Judge {
    ledger: Ledger,
    log: Log,
    clock: Issuer,
}

impl Judge {
    fn new(bench: &Bench, authority: &Authority, identity: Identity) -> Result<Self> {
        let (mut log, _) = Log::open(Storage::directory(bench.path("log")))?;
        let born = Event::Born { identity, log: LogId([1; 16]), with_key: true };
        let born = Arc::new(Entry::new(authority.root.now(), born));
        log.push(born.clone());
        let mut judge = Self { ledger: Ledger::new(&born)?, log, clock: authority.root.clone() };
        judge.record(Event::Trusted {
            roots: vec![(authority.root.identity(), "work.*".parse()?)],
        })?;
        judge.record(Event::Started { handlers: vec![ECHO.parse()?] })?;
        Ok(judge)
    }

    fn record(&mut self, event: Event) -> Result<()> {
        let entry = Arc::new(Entry::new(self.clock.now(), event));
        self.ledger.replay(&entry);
        self.log.push(entry);
        Ok(self.log.commit(&self.ledger)?)
    }

    /// From the bytes as they travel to the verdicts.
    fn admit(&self, burst: &Burst, verifier: &Verifier) -> Result<Event> {
        let arrival = Arrival::open(burst.bytes(), burst.payloads().bytes().clone(), verifier);
        let event =
            self.ledger.decide_arrival(burst.route.sender, arrival, &self.log, self.clock.now())?;
        let is_admitted = matches!(&event, Event::Received(received)
            if received.judgement.verdicts.iter().all(|verdict| verdict.code == Code::Admitted));
        ensure!(is_admitted, "an envelope was not admitted");
        Ok(event)
    }
}

/// The same identities, constraints and arguments. It has no budgets, and remembers nothing.
fn tenuo(bench: &Bench) -> Result<Measured> {
    let [root, originator, planner, sender] = ["root", "originator", "planner", "sender"]
        .map(|name| SigningKey::from_bytes(bench.key(name).seed()));
    let constraints = |link: usize| -> Result<ConstraintSet> {
        let mut constraints = ConstraintSet::new();
        constraints.insert("path", Subpath::new(DIRECTORIES[link])?);
        constraints.insert("amount", Range::max(1000.0)?);
        constraints.insert("text", Wildcard::new());
        Ok(constraints)
    };
    let first = Warrant::builder().capability(ECHO, constraints(0)?).ttl(hours(48));
    let first = first.holder(originator.public_key()).build(&root)?;
    let second = first.attenuate().capability(ECHO, constraints(1)?);
    let second = second.holder(planner.public_key()).build(&originator)?;
    let third = second.attenuate().capability(ECHO, constraints(2)?);
    let third = third.holder(sender.public_key()).build(&planner)?;
    let chain = wire::encode_stack(&WarrantStack::new(vec![first, second, third.clone()]))?;

    let authorizer = Authorizer::new().with_trusted_root(root.public_key());
    let mut random = bench.random("payloads");
    let signed_call = || {
        let arguments = arguments(&mut random, PAYLOAD_BYTES)?;
        let arguments = HashMap::from([
            ("path".into(), ConstraintValue::String(arguments.path)),
            ("amount".into(), ConstraintValue::Integer(arguments.amount as i64)),
            ("text".into(), ConstraintValue::String(arguments.text)),
        ]);
        Ok((third.sign(&sender, ECHO, &arguments)?, arguments))
    };
    repeat_prepared(bench.duration() / 4, signed_call, |(proof, arguments)| {
        let chain = wire::decode_stack(&chain)?;
        authorizer.check_chain(&chain.0, ECHO, arguments, Some(proof), &[])?;
        Ok(())
    })
}
