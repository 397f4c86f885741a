//! A ledger and its log, driven by hand.

use std::sync::Arc;
use std::time::Duration;

use sealwire_log::internal::ReaderExt;
use sealwire_log::{Filter, Log, LogError, MemoryDisk, Row, Storage, verify};
use sealwire_proto::burst::{Arrival, Burst, BurstBuilder, Route, Unsealed};
use sealwire_proto::envelope::{Kind, Lane, Scope, Stream};
use sealwire_proto::grant::{Draft, RuleDraft, issue};
use sealwire_proto::history::History;
use sealwire_proto::internal::{GrantExt, HeadExt, PayloadExt};
use sealwire_proto::ledger::Ledger;
use sealwire_proto::payload::Slot;
use sealwire_proto::receipt::{Inclusion, Receipt};
use sealwire_proto::record::{Entry, Event, Sent};
use sealwire_proto::{
    Code, Head, Identity, Keypair, LogId, Payload, TaskId, Time, Verifier, Version,
};

pub const START: Time = Time(1_800_000_000_000_000);
const HOUR: Duration = Duration::from_secs(3600);

pub fn key(name: u8) -> Keypair {
    Keypair::from_seed(&[name; 32])
}

pub const ALICE: u8 = 1;
pub const TOOLS: u8 = 2;

/// Alice's own grant for one of her tasks.
pub fn scope(task: &str, capability: &str) -> Scope {
    let alice = key(ALICE);
    let mut draft = Draft::new(alice.identity());
    draft.task = Some(TaskId::named(alice.identity(), task));
    (draft.ttl, draft.principal) = (Some(HOUR), Some(format!("user of {task}")));
    draft.rules.push(RuleDraft::new("notes.*".parse().unwrap()));
    let grant = issue(&alice, [draft.clone()], START, &mut || [7; 16]).unwrap().remove(0);
    let (task, capability) = (draft.task.unwrap(), capability.parse().unwrap());
    Scope { task, capability, chain: Some(grant.chain().clone()) }
}

pub fn payload_text(sequence: u64) -> String {
    format!("secret number {sequence:06}")
}

/// Requests from Alice to the tools, each with an idempotency key.
pub fn requests(scope: &Scope, first_sequence: u64, keys: std::ops::Range<u64>) -> Burst {
    let mut builder = BurstBuilder::default();
    for step in keys {
        let slot = Slot::new(Payload::bytes(payload_text(step)).view(), &[9; 16], &[]);
        let kind = Kind::Request { wants_reply: false };
        let mut request = Unsealed::new(scope.clone(), kind, START + HOUR, slot);
        request.extras_mut().key = Some(format!("step-{step}"));
        builder.push(request);
    }
    let (sender, receiver) = (key(ALICE).identity(), key(TOOLS).identity());
    let lane = Lane { run: [1; 16], stream: Stream::Requests };
    let route = Route { version: Version, sender, receiver, lane, time: START };
    builder.seal(&key(ALICE), route, first_sequence)
}

/// The `number`th of a series of bursts of three.
pub fn burst(number: u64) -> Burst {
    let first = 3 * number + 1;
    requests(&scope(&format!("task-{}", number % 4), "notes.add"), first, first..first + 3)
}

pub struct Node {
    pub key: Keypair,
    pub storage: Storage,
    pub log: Log,
    pub ledger: Ledger,
    pub now: Time,
}

impl Node {
    pub fn in_memory(name: u8) -> Self {
        Self::open(name, &Storage::memory(MemoryDisk::default())).unwrap()
    }

    /// A new log is born trusting Alice, and with a handler for `notes.*`.
    pub fn open(name: u8, storage: &Storage) -> Result<Self, LogError> {
        let (key, storage) = (key(name), storage.clone());
        let (mut log, ledger) = Log::open(storage.clone())?;
        let ledger = match ledger {
            Some(ledger) if ledger.size() > 1 => {
                return Ok(Self { key, storage, log, now: ledger.time(), ledger });
            }
            Some(ledger) => ledger,
            None => {
                let (identity, id) = (key.identity(), LogId([name; 16]));
                let born = Event::Born { identity, log: id, with_key: true };
                let born = Arc::new(Entry::new(START, born));
                log.push(born.clone());
                Ledger::new(&born).unwrap()
            }
        };
        log.commit(&ledger)?;
        log.keep_head(&Head::sign(&key, ledger.log(), 1, log.root(1)?))?;
        let mut node = Self { key, storage, log, ledger, now: START };
        let notes = || "notes.*".parse().unwrap();
        node.push(Event::Trusted { roots: vec![(self::key(ALICE).identity(), notes())] });
        node.push(Event::Started { handlers: vec![notes()] });
        node.commit()?;
        Ok(node)
    }

    pub fn push(&mut self, event: Event) -> u64 {
        self.now = self.now + Duration::from_secs(1);
        let entry = Arc::new(Entry::new(self.now, event));
        self.ledger.replay(&entry);
        self.log.push(entry);
        self.log.size() - 1
    }

    pub fn commit(&mut self) -> Result<(), LogError> {
        self.log.commit(&self.ledger)
    }

    pub fn close(self) -> Result<(), LogError> {
        self.log.close(&self.ledger)
    }

    pub fn decide(&self, carrier: Identity, burst: &Burst) -> Event {
        let payloads = burst.payloads().bytes().clone();
        let arrival = Arrival::open(burst.bytes(), payloads, &Verifier::default());
        self.ledger.decide_arrival(carrier, arrival, &self.log, self.now).unwrap()
    }

    /// The verdicts that `burst` would get.
    pub fn verdicts(&self, burst: &Burst) -> Vec<Code> {
        let Event::Received(received) = self.decide(burst.route.sender, burst) else { panic!() };
        received.judgement.verdicts.iter().map(|verdict| verdict.code).collect()
    }

    pub fn receive(&mut self, burst: &Burst) -> u64 {
        self.push(self.decide(burst.route.sender, burst))
    }

    /// Receives the series' bursts, one commit each.
    pub fn receive_all(&mut self, bursts: std::ops::Range<u64>) {
        for number in bursts {
            self.receive(&burst(number));
            self.commit().unwrap();
        }
    }

    pub fn send(&mut self, burst: Burst) -> u64 {
        let about = vec![None; burst.count()];
        self.push(Event::Sent(Box::new(Sent { burst, offered: true, about })))
    }

    /// A receipt for `entries`, for a peer that holds a head of size `held`.
    pub fn receipt(&self, held: u64, entries: &[u64]) -> Receipt {
        let (log, size) = (&self.log, self.log.size());
        let include = |&entry: &u64| {
            let path = log.prove_inclusion(entry, size).unwrap();
            Inclusion { entry, leaf: log.entry(entry).unwrap().leaf(), path }
        };
        Receipt {
            head: Head::sign(&self.key, self.ledger.log(), size, log.root(size).unwrap()),
            consistency: log.prove_consistency(held, size).unwrap(),
            bursts: entries.iter().map(include).collect(),
        }
    }

    pub fn link(&mut self, peer: &Self) {
        self.push(Event::Linked { head: Box::new(peer.receipt(0, &[]).head) });
    }

    /// Sends `burst` to `peer` and decides on its receipt, which is not logged yet.
    pub fn deliver(&mut self, peer: &mut Self, burst: Burst) -> Event {
        let (held, identity) = (peer.log.size(), peer.key.identity());
        let held = self.ledger.peer(&identity).and_then(|it| it.head).map_or(held, |it| it.size);
        let received = peer.receive(&burst);
        self.send(burst);
        let sent = self.log.size() - 1;
        peer.commit().unwrap();
        let receipt = peer.receipt(held, &[received]).verify(&identity, &Verifier::default());
        self.ledger.decide_receipt(receipt.unwrap(), |_| Some(sent)).unwrap()
    }

    pub fn rows(&self, filter: &Filter) -> Vec<Row> {
        self.log.reader().query(filter).collect::<Result<_, _>>().unwrap()
    }

    /// The journal verifies, and the tree is the one that the verifier builds from it.
    #[track_caller]
    pub fn assert_sound(&self) {
        let report = verify(self.storage.clone(), |_, _| ());
        assert_eq!(report.findings, []);
        assert_eq!(report.size, self.log.size());
        assert_eq!(report.root, Some(self.log.reader().root(report.size).unwrap()));
    }

    /// The series' first `bursts` are known by number and by key, and the next one is not.
    #[track_caller]
    pub fn assert_remembers(&self, bursts: u64) {
        for number in 0..bursts {
            let (seen, first) = (burst(number), 3 * number + 1);
            assert_eq!(self.verdicts(&seen), [Code::Retry; 3]);
            let renumbered = requests(&seen.scopes()[0], 1 << 20, first..first + 3);
            assert_eq!(self.verdicts(&renumbered), [Code::Retry; 3]);
        }
        assert_eq!(self.verdicts(&burst(bursts)), [Code::Admitted; 3]);
    }
}
