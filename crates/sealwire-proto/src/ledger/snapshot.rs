//! The ledger as bytes, so that start-up need not replay all history. It names entries and does not
//! copy them. A snapshot that does not decode is rebuilt from the journal.

use bytes::Bytes;

use super::{Ledger, Members, OpenRequest, SavedPeer, Telling};
use crate::admission::EarlierKeys;
use crate::cbor::Wire;
use crate::clock::Clock;
use crate::history::{History, HistoryError};
use crate::revocation::Revocations;
use crate::{Head, Identity, LogId, Pattern, Position, Time, Version, wire_struct};

struct Snapshot {
    version: Version,
    identity: Identity,
    log: LogId,
    size: u64,
    rolled_back: Option<Head>,
    roots: Vec<(Identity, Pattern)>,
    handlers: Vec<Pattern>,
    revocations: Revocations,
    tellings: Vec<(Position, Telling)>,
    listed_roots: Vec<(Identity, Pattern)>,
    trust_removals: Vec<((Identity, Pattern), Time)>,
    rules: u64,
    earlier_keys: EarlierKeys,
    grants_since: Time,
    earlier_grants_since: Time,
    refundable: Vec<Position>,
    clock: Clock,
    counts_since: Time,
    inbox: Vec<(u64, Vec<Option<OpenRequest>>)>,
    peers: Vec<SavedPeer>,
    members: Members,
}
wire_struct!(Snapshot {
    version,
    identity,
    log,
    size,
    rolled_back,
    roots,
    handlers,
    revocations,
    tellings,
    listed_roots,
    trust_removals,
    rules,
    earlier_keys,
    grants_since,
    earlier_grants_since,
    refundable,
    clock,
    counts_since,
    inbox,
    peers,
    members
});

impl Ledger {
    /// Equal ledgers give equal bytes.
    pub fn snapshot(&self) -> Vec<u8> {
        let snapshot = Snapshot {
            version: Version,
            identity: self.identity(),
            log: self.log,
            size: self.size,
            rolled_back: self.rolled_back,
            roots: self.policy.roots(),
            handlers: self.policy.handlers.patterns(),
            revocations: self.policy.revocations.clone(),
            tellings: self.tellings.all.clone().into_iter().collect(),
            listed_roots: self.listed_roots.clone(),
            trust_removals: self.trust_removals.clone().into_iter().collect(),
            rules: self.policy.rules,
            earlier_keys: self.policy.earlier_keys.clone(),
            grants_since: self.policy.grants_since,
            earlier_grants_since: self.earlier_grants_since,
            refundable: self.inbox.refundable.keys().copied().collect(),
            clock: self.policy.clock.clone(),
            counts_since: self.policy.counts_since,
            inbox: self.inbox.bursts(),
            peers: self.save_peers(|_| true),
            members: self.members.clone(),
        };
        snapshot.encode()
    }

    /// It reads only [`History::entry`], and only entries before the snapshot.
    pub fn restore(snapshot: &Bytes, history: &impl History) -> Result<Self, HistoryError> {
        let unusable = |why: &str| HistoryError(format!("the snapshot is unusable: {why}"));
        let snapshot = Snapshot::decode(snapshot).map_err(|malformed| unusable(malformed.0))?;
        let mut ledger = Self::blank(snapshot.identity, snapshot.log);
        ledger.size = snapshot.size;
        ledger.members = snapshot.members;
        ledger.durable = snapshot.size;
        ledger.rolled_back = snapshot.rolled_back;
        ledger.listed_roots = snapshot.listed_roots;
        ledger.earlier_grants_since = snapshot.earlier_grants_since;
        ledger.trust_removals = snapshot.trust_removals.into_iter().collect();
        for (place, telling) in snapshot.tellings {
            ledger.tellings.insert(place, telling);
        }
        for request in snapshot.refundable {
            ledger.inbox.refundable.insert(request, history.logged(request)?);
        }
        let policy = &mut ledger.policy;
        policy.set_roots(&snapshot.roots);
        policy.set_handlers(&snapshot.handlers);
        policy.revocations = snapshot.revocations;
        policy.clock = snapshot.clock;
        policy.counts_since = snapshot.counts_since;
        policy.grants_since = snapshot.grants_since;
        policy.rules = snapshot.rules;
        policy.earlier_keys = snapshot.earlier_keys;

        for (number, requests) in snapshot.inbox {
            ledger.inbox.insert(number, history.entry(number)?, requests);
        }
        snapshot.peers.into_iter().for_each(|peer| ledger.restore_peer(peer));
        Ok(ledger)
    }
}
