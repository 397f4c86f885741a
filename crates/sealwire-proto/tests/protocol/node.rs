//! A cast of identities, and a ledger over a history with no index. The fuzz targets share this file.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use ed25519_dalek::{Signer, SigningKey};
use sealwire_proto::burst::Arrival;
use sealwire_proto::history::{Fact, History, HistoryError, Row};
use sealwire_proto::ledger::{Ledger, Recheck};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::seal::Statements;
use sealwire_proto::{Digest, Identity, Keypair, LogId, Signature, Time, Verifier};

/// 2027-01-15T08:00:00Z.
pub const START: Time = Time(1_800_000_000_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Who {
    Alice = 1,
    Planner,
    Worker,
    Tools,
    Bob,
    Carol,
    Mallory,
}

static KEYS: LazyLock<[Keypair; 7]> =
    LazyLock::new(|| Who::ALL.map(|who| Keypair::from_seed(&[who as u8; 32])));

impl Who {
    pub const ALL: [Self; 7] = {
        use Who::*;
        [Alice, Planner, Worker, Tools, Bob, Carol, Mallory]
    };

    pub fn key(self) -> &'static Keypair {
        &KEYS[self as usize - 1]
    }

    pub fn id(self) -> Identity {
        self.key().identity()
    }

    /// Signs anything, as no [`Keypair`] will.
    pub fn sign(self, message: &[u8]) -> Signature {
        SigningKey::from_bytes(self.key().seed()).sign(message).to_bytes()
    }
}

/// What a seal signs, as `docs/protocol.md` gives it.
pub fn seal_message(statements: Statements, size: u32, root: Digest) -> Vec<u8> {
    let prefix = match statements {
        Statements::Envelopes => "sealwire envelopes 1\0",
        Statements::Grants => "sealwire grants 1\0",
    };
    [prefix.as_bytes(), &size.to_be_bytes(), &root.0].concat()
}

/// A burst and its payload section, as they travel.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub burst: Vec<u8>,
    pub payloads: Vec<u8>,
}

/// Answers every question by going through all rows.
#[derive(Default)]
pub struct NaiveHistory {
    pub entries: Vec<Arc<Entry>>,
    pub rows: Vec<(u64, Row)>,
}

impl NaiveHistory {
    fn push(&mut self, entry: Arc<Entry>) {
        let number = self.entries.len() as u64;
        entry.rows(number, |row| self.rows.push((number, row)));
        if let Event::Erased { payloads } = entry.event() {
            for (number, indices) in payloads {
                let Some(old) = self.entries.get_mut(*number as usize) else { continue };
                let erased = old.erase(|index| indices.contains(&(index as u16)));
                *old = Entry::decode(old.bytes().clone(), erased.into()).unwrap().into();
            }
        }
        self.entries.push(entry);
    }
}

impl History for NaiveHistory {
    fn entry(&self, number: u64) -> Result<Arc<Entry>, HistoryError> {
        let entry = self.entries.get(number as usize).cloned();
        entry.ok_or_else(|| HistoryError(format!("there is no entry {number}")))
    }

    fn latest(&self, fact: Fact) -> Result<Option<u64>, HistoryError> {
        let values = self.rows.iter().filter_map(|(_, row)| match *row {
            Row::Latest(of, value) if of == fact => Some(value),
            _ => None,
        });
        Ok(values.max())
    }

    fn postings(&self, fact: Fact) -> Result<Vec<u64>, HistoryError> {
        let posted = self.rows.iter().filter(|(_, row)| *row == Row::Posting(fact));
        let mut numbers: Vec<_> = posted.map(|(number, _)| *number).collect();
        numbers.dedup();
        Ok(numbers)
    }
}

pub struct Node {
    pub ledger: Ledger,
    pub history: NaiveHistory,
    pub verifier: Verifier,
    pub now: Time,
}

impl Node {
    /// It is born at [`START`], trusts Alice with `notes.*` and `work.*`, and serves `notes.*`,
    /// `pay.send` and `sealwire.discover`.
    pub fn new(who: Who) -> Self {
        let born = Event::Born { identity: who.id(), log: LogId([who as u8; 16]), with_key: true };
        let born = Arc::new(Entry::new(START, born));
        let ledger = Ledger::new(&born).unwrap();
        let mut history = NaiveHistory::default();
        history.push(born);
        let mut node = Self { ledger, history, verifier: Verifier::default(), now: START };
        let roots = ["notes.*", "work.*"].map(|text| (Who::Alice.id(), text.parse().unwrap()));
        let handlers = ["notes.*", "pay.send", "sealwire.discover"].map(|it| it.parse().unwrap());
        node.record(Event::Trusted { roots: roots.into() });
        node.record(Event::Started { handlers: handlers.into() });
        node
    }

    pub fn record(&mut self, event: Event) -> Arc<Entry> {
        self.apply(&Entry::new(self.now, event))
    }

    /// Applies what a reader of the journal would get, so that every test also checks the encoding.
    pub fn apply(&mut self, made: &Entry) -> Arc<Entry> {
        let entry = Arc::new(Entry::decode(made.bytes().clone(), made.payloads()).unwrap());
        assert_eq!(entry.leaf(), made.leaf());
        self.ledger.apply(&entry);
        self.history.push(entry.clone());
        entry
    }

    /// What the node would log for a frame. It changes nothing.
    pub fn decide(&self, carrier: Who, frame: &Frame) -> Event {
        self.try_decide(carrier, frame).unwrap()
    }

    pub fn try_decide(&self, carrier: Who, frame: &Frame) -> Result<Event, HistoryError> {
        let [burst, payloads] = [&frame.burst, &frame.payloads].map(|it| Bytes::from(it.clone()));
        let arrival = Arrival::open(&burst, payloads, &self.verifier);
        self.ledger.decide_arrival(carrier.id(), arrival, &self.history, self.now)
    }

    /// Decides and logs, and checks that an auditor would not object.
    pub fn receive(&mut self, carrier: Who, frame: &Frame) -> Arc<Entry> {
        let decided = Entry::new(self.now, self.decide(carrier, frame));
        let recheck = self.ledger.recheck(&decided, &self.history).unwrap();
        assert!(!matches!(recheck, Recheck::Differs(_)), "{decided:?}");
        self.apply(&decided)
    }

    /// The entry of the sent burst that has this root.
    pub fn sent(&self, root: &Digest) -> Option<u64> {
        let has_root = |entry: &Arc<Entry>| matches!(entry.event(), Event::Sent(sent) if sent.burst.seal().root == *root);
        self.history.entries.iter().rposition(has_root).map(|number| number as u64)
    }

    /// A ledger restored from this one's snapshot, which must give the same snapshot.
    pub fn restored(&self) -> Ledger {
        let snapshot = self.ledger.snapshot();
        let restored = Ledger::restore(&snapshot.clone().into(), &self.history).unwrap();
        assert_eq!(restored.snapshot(), snapshot);
        restored
    }
}
