//! How a node is doing: its state, its log, what waits, and its peers.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use sealwire_log::{Log, Space};
use sealwire_proto::Time;
use sealwire_proto::ledger::{Ledger, Progress, Telling};
use sealwire_proto::member::{Member, MemberId, Role};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Digest, Identity, LogId, Pattern, words};
use serde::{Deserialize, Serialize};

use crate::{Aliases, StandingGrant};

words!(
    /// What a node is doing. It is ready only while `serving` or `calling`.
    #[non_exhaustive]
    State, "a node's state" {
    /// It opens its log, or waits for its turn at it as a standby does.
    0 => Starting "starting",
    /// It takes requests and runs handlers.
    1 => Serving "serving",
    /// It was started to call out only.
    2 => Calling "calling",
    /// It is shutting down, and takes no more requests.
    3 => Draining "draining",
    /// Its log was restored or cloned, so it does nothing until it is recovered.
    4 => RolledBack "rolled_back",
    /// Its log failed, and it keeps trying to open it again.
    5 => LogFailed "log_failed",
    /// It has not finished a commit for some seconds.
    6 => Stalled "stalled",
    /// It has shut down, or no node runs in the directory.
    7 => Stopped "stopped",
    /// It serves no request until its witnesses have shown the heads that they hold.
    8 => AwaitingWitnesses "awaiting_witnesses",
    /// Its directory is a copy, and no node starts there until told whether it was moved or restored.
    9 => Copied "copied",
    /// It lacks disk or descriptors. It admits nothing and keeps all that it has, until there is room.
    10 => OutOfRoom "out_of_room",
});

impl State {
    /// What `/readyz` answers.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Serving | Self::Calling)
    }
}

/// How a node is doing at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Whose status it is.
    pub identity: Identity,
    /// What it is doing.
    pub state: State,
    /// The witnesses that it waits for before it serves.
    pub awaited_witnesses: Vec<Identity>,
    /// Where it listens for peers.
    pub address: Option<SocketAddr>,
    /// The relays at which it is to be reachable.
    pub relays: Vec<RelayStatus>,
    /// Where it answers HTTP for metrics, health and readiness.
    pub monitor: Option<SocketAddr>,
    /// Its log's id, which changes at a recovery.
    pub log: LogId,
    /// The size of its log.
    pub entries: u64,
    /// The size and root hash of the last head that it kept.
    pub head_size: u64,
    /// `None` if it has kept no head.
    pub head_root: Option<Digest>,
    /// What it lacks, while it is `out_of_room`.
    pub shortage: Option<String>,
    /// The disk that holds its log. `None` for a log in PostgreSQL, and for a node that is stopped.
    pub disk: Option<DiskStatus>,
    /// Over all peers.
    pub backlog: Backlog,
    /// Those that it works under, the first to expire first. One that was renewed is left out.
    pub standing_grants: Vec<StandingGrant>,
    /// Those that have a name or a connection, or that this node has dealt with and not forgotten.
    pub peers: Vec<PeerStatus>,
    /// The processes that serve or call as this node. A node that is stopped lists none.
    pub members: Vec<MemberStatus>,
}

/// How a node stands with one of its own relays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RelayStatus {
    /// Peers reach the node as `ID@URL`.
    pub url: String,
    /// Whether they can just now.
    pub is_connected: bool,
    /// Why not, once an attempt has failed. It may quote the relay.
    pub trouble: Option<String>,
}

words!(
    /// Which way this node's traffic to a peer goes.
    #[non_exhaustive]
    PathKind, "a kind of path" {
    /// Over UDP to the peer itself.
    0 => Direct "direct",
    /// Through a relay.
    1 => Relay "relay",
});

words!(
    /// What one member of a service is doing.
    #[non_exhaustive]
    MemberState, "a member's state" {
    /// It takes requests.
    0 => Serving "serving",
    /// It has no handlers.
    1 => Calling "calling",
    /// It finishes what it has, and takes no more.
    2 => Draining "draining",
    /// It has not been heard from lately, and keeps its requests for now.
    3 => Away "away",
});

/// One process of a service.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemberStatus {
    /// By which the log's rows name it.
    pub id: MemberId,
    /// How it reaches the log.
    pub role: Role,
    /// What it is doing.
    pub state: MemberState,
    /// Its host and process id, by its own word.
    pub process: String,
    /// The own key of a remote one.
    pub key: Option<Identity>,
    /// When a remote one's member grant ends.
    pub expires: Option<Time>,
    /// What it serves, besides Sealwire's own capabilities.
    pub handlers: Vec<Pattern>,
    /// The requests that it has now.
    pub running: u64,
    /// Those that have ended in it since the log last changed hands.
    pub handled: u64,
}

impl MemberStatus {
    pub(crate) fn of(member: &Member) -> Self {
        let patterns = member.handlers.iter().map(|offer| offer.pattern.clone());
        Self {
            id: member.id,
            role: member.role,
            state: MemberState::Calling,
            process: member.process.clone(),
            key: member.name().key,
            expires: member.grant.as_ref().map(|_| member.expires()),
            handlers: patterns.filter(|pattern| !pattern.is_built_in()).collect(),
            running: 0,
            handled: 0,
        }
    }
}

/// The disk that holds a node's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiskStatus {
    /// Used and free together.
    pub capacity_bytes: u64,
    /// What anyone can still write.
    pub free_bytes: u64,
    /// What the node holds back for endings and for archiving.
    pub reserve_bytes: u64,
    /// Whether less is free than both a fifth of the disk and 5 GiB, or the log is near
    /// `max_log_size` and cannot be trimmed.
    pub is_low: bool,
    /// What the log takes of it. Only a node with `max_log_size` measures that.
    pub log_bytes: Option<u64>,
    /// That setting.
    pub max_log_bytes: Option<u64>,
}

impl DiskStatus {
    pub(crate) fn new(space: &Space, is_low: bool) -> Self {
        let &Space { capacity, free, reserve, .. } = space;
        Self {
            capacity_bytes: capacity,
            free_bytes: free,
            reserve_bytes: reserve,
            is_low,
            log_bytes: None,
            max_log_bytes: None,
        }
    }
}

/// Work that has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backlog {
    /// Admitted requests whose handlers have not started.
    pub queued: u64,
    /// Those whose handlers have. At a node that is stopped, they were cut short.
    pub running: u64,
    /// Sent envelopes that have no receipt.
    pub unreceipted: u64,
    /// Sent requests that wait for their last reply.
    pub calls: u64,
    /// Sent requests that want no reply, and that were admitted but have not been heard to end.
    pub unended: u64,
    /// This node's revocations, once for each peer that has yet to receipt one.
    pub revocations: u64,
}

/// How a node stands with one peer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerStatus {
    /// The peer's.
    pub identity: Identity,
    /// Its alias here.
    pub name: Option<String>,
    /// The other end of its connection, if it has one.
    pub connected: Option<SocketAddr>,
    /// Which way its traffic goes, while it is connected.
    pub path: Option<PathKind>,
    /// The relay's URL, while that is the way. `connected` is then the relay, or the proxy before it.
    pub relay: Option<String>,
    /// QUIC's estimate, while it is connected.
    pub round_trip_seconds: Option<f64>,
    /// How far its clock was ahead at its last receipt, less the time that the receipt took to come.
    pub clock_ahead_seconds: Option<f64>,
    /// The size of the last head of its log that this node holds.
    pub head_size: Option<u64>,
    /// For a witness that has answered, the size of the last head of this node's log that it holds.
    pub witnessed_size: Option<u64>,
    /// The part of the backlog that is from it or for it.
    pub backlog: Backlog,
    /// Why it cannot be reached, or that it takes no requests, while this node tries. It may quote the peer.
    pub trouble: Option<String>,
}

/// The peer whose receipt `entry` holds, and how many seconds its clock was ahead. A burst's own time
/// would not do, since a burst may have waited for a day.
pub(crate) fn clock_reading(entry: &Entry) -> Option<(Identity, f64)> {
    let Event::Receipted { receipt, .. } = entry.event() else { return None };
    let theirs = receipt.bursts.last()?.leaf.time;
    let ours = entry.time();
    let ahead = theirs.since(ours).as_secs_f64() - ours.since(theirs).as_secs_f64();
    Some((receipt.head.owner, ahead))
}

impl PeerStatus {
    fn new(identity: Identity) -> Self {
        Self {
            identity,
            name: None,
            connected: None,
            path: None,
            relay: None,
            round_trip_seconds: None,
            clock_ahead_seconds: None,
            head_size: None,
            witnessed_size: None,
            backlog: Backlog::default(),
            trouble: None,
        }
    }
}

impl Status {
    /// What the log shows by itself.
    pub(crate) fn of(log: &Log, ledger: &Ledger, now: Time) -> Self {
        let mut peers = BTreeMap::new();
        let mut backlog = Backlog::default();
        for (&identity, peer) in ledger.peers() {
            let head_size = peer.head.map(|head| head.size);
            peers.insert(identity, PeerStatus { head_size, ..PeerStatus::new(identity) });
        }
        let mut add = |peer: Identity, field: fn(&mut Backlog) -> &mut u64, count: usize| {
            let peer = peers.entry(peer).or_insert_with(|| PeerStatus::new(peer));
            *field(&mut peer.backlog) += count as u64;
            *field(&mut backlog) += count as u64;
        };
        for (&identity, peer) in ledger.peers() {
            let envelopes = peer.unreceipted.total(|_| true).count;
            add(identity, |it| &mut it.unreceipted, envelopes);
        }
        for (_, message, open) in ledger.open_requests(0) {
            let sender = message.burst.route.sender;
            match open.progress {
                Progress::Claimed | Progress::Assigned { .. } | Progress::Orphaned => {
                    add(sender, |it| &mut it.running, 1)
                }
                Progress::Queued | Progress::Joined(_) => add(sender, |it| &mut it.queued, 1),
            }
        }
        ledger.calls().for_each(|(_, call)| add(call.peer, |it| &mut it.calls, 1));
        ledger.unended_counts().for_each(|(peer, count)| add(peer, |it| &mut it.unended, count));
        for delivery in ledger.tellings().values().flat_map(Telling::deliveries) {
            if delivery.is_missing(now) && delivery.refusal().is_none() {
                add(delivery.recipient.peer, |it| &mut it.revocations, 1);
            }
        }
        Self {
            identity: ledger.identity(),
            state: ledger.rolled_back().map_or(State::Stopped, |_| State::RolledBack),
            awaited_witnesses: Vec::new(),
            address: None,
            relays: Vec::new(),
            monitor: None,
            log: ledger.log(),
            entries: log.size(),
            head_size: log.head().map_or(0, |head| head.size),
            head_root: log.head().map(|head| head.root),
            shortage: None,
            disk: None,
            backlog,
            standing_grants: Vec::new(),
            peers: peers.into_values().collect(),
            members: Vec::new(),
        }
    }

    /// `peers` are kept in the order of their identities.
    pub(crate) fn peer(&mut self, identity: Identity) -> &mut PeerStatus {
        let place = self.peers.binary_search_by_key(&identity, |peer| peer.identity);
        let place = place.unwrap_or_else(|place| {
            self.peers.insert(place, PeerStatus::new(identity));
            place
        });
        &mut self.peers[place]
    }

    pub(crate) fn name_peers(&mut self, names: &Aliases) {
        let own = self.identity;
        for (name, peer) in names.iter().filter(|(_, peer)| peer.identity() != own) {
            self.peer(peer.identity()).name.get_or_insert(name.into());
        }
    }
}
