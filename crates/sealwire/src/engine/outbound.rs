//! All that this node sends.
//!
//! An envelope waits for credit (`sending`, `flows`), is gathered into a burst and sealed (`sealing`),
//! and leaves once that is durable. It stays in the ledger's outbox until it is receipted (`receipts`)
//! or given up (`abandoning`). Only a `window` of those is in memory, and the rest are read back
//! (`resending`). A peer is dialled for as long as it is wanted (`sessions`, `resting`), and then leaves
//! memory (`forgetting`).

mod abandoning;
mod approved;
mod flows;
mod following;
mod forgetting;
mod large_replies;
mod late_grants;
mod pace;
mod receipts;
mod resending;
mod resting;
mod sealing;
mod sending;
mod sessions;
mod stall;
mod telling;
mod window;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use sealwire_proto::envelope::Stream;
use sealwire_proto::record::Entry;
use sealwire_proto::{Head, Identity, Position, TaskId, Time};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{oneshot, watch};

use super::Result;
use super::core::Core;
use super::outgoing::Waiter;
use super::session::SessionId;
use flows::Flows;
use forgetting::Census;
use large_replies::LargeReplies;
use late_grants::LateGrants;
pub use resending::has_reply_credit;
use resting::Absence;
use sealing::{Gathering, Numbering};
use window::{Window, sent_of};

pub struct Outbound {
    peers: BTreeMap<Identity, Box<Channel>>,
    /// Peers whose stored bursts may be able to leave.
    resending: BTreeSet<Identity>,
    large_replies: LargeReplies,
    /// About how many peers are dialled in vain.
    away: usize,
    census: Census,
    late_grants: LateGrants,
    /// When a long outbox was last looked through for deadlines, and when it is next.
    outbox_rest: std::ops::Range<Time>,
    /// Peers that have envelopes waiting for a seal.
    unsealed: Vec<Identity>,
    /// When the first of those that wait for a receipt stops waiting.
    held_until: Time,
    /// Received requests whose handlers were told to stop, and so may make no more calls.
    stopping: BTreeSet<Position>,
    events: VecDeque<OutboundEvent>,
}

pub enum OutboundEvent {
    /// These callers' envelopes have their places in the log.
    Sealed(Identity, Vec<(Position, Waiter)>),
    /// The peer may have credit again.
    Settled(Identity),
}

/// All that concerns sending to one peer.
#[derive(Default)]
struct Channel {
    flows: Flows,
    gathering: Gathering,
    session: Option<Box<Session>>,
    /// That of stored bursts.
    numbering: Numbering,
    /// Whether stored requests of several tasks may share a lane: from an empty outbox until a long one.
    shares_lane: bool,
    /// Unreceipted answers to an auditor, whose payloads the log does not keep.
    unstored: BTreeMap<u64, Arc<Entry>>,
    absence: Option<Absence>,
    /// Those given in this run, which win over the log's.
    addresses: Vec<String>,
    /// Stay connected with nothing to send, so that the peer can call back.
    is_pinned: bool,
    /// A connection appeared while the last session was still ending.
    has_new_connection: bool,
    failures: u32,
    last_error: Option<String>,
    /// This node's heads, if the peer is its witness.
    offers: Option<watch::Sender<Option<Head>>>,
}

struct Session {
    id: SessionId,
    persists: bool,
    stage: Stage,
    /// That of live bursts.
    numbering: Numbering,
    window: Window,
    bursts: [UnboundedSender<Arc<Entry>>; Stream::ALL.len()],
    /// Entries of the peer's log whose endings to ask for.
    questions: UnboundedSender<u64>,
    _ended: oneshot::Sender<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    /// Its `Linked` entry is not durable yet.
    Linked,
    Sending,
}

impl Outbound {
    pub fn new() -> Self {
        Self {
            peers: BTreeMap::new(),
            resending: BTreeSet::new(),
            large_replies: LargeReplies::default(),
            away: 0,
            census: Census::default(),
            late_grants: LateGrants::default(),
            outbox_rest: Time::NEVER..Time::NEVER,
            unsealed: Vec::new(),
            held_until: Time::NEVER,
            stopping: BTreeSet::new(),
            events: VecDeque::new(),
        }
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<OutboundEvent> {
        self.events.pop_front()
    }

    #[inline]
    fn get(&mut self, peer: Identity) -> &mut Channel {
        self.peers.entry(peer).or_default()
    }

    pub fn held_until(&self) -> Time {
        self.held_until
    }

    /// The last thing that went wrong in reaching `peer`, or that it takes no requests.
    pub fn trouble(&self, peer: &Identity, now: Time) -> Option<String> {
        self.peers.get(peer)?.trouble(now)
    }

    pub fn set_offers(&mut self, peer: Identity, offers: Option<watch::Sender<Option<Head>>>) {
        self.get(peer).offers = offers;
    }

    /// What a reopened log does not know: each peer's addresses, and whether it is pinned.
    pub fn peers_to_keep(&self) -> Vec<(Identity, Vec<String>, bool)> {
        self.peers
            .iter()
            .map(|(peer, channel)| (*peer, channel.addresses.clone(), channel.is_pinned))
            .collect()
    }

    pub fn pause(&mut self, peer: Identity, task: TaskId) {
        self.get(peer).flows.pause(task);
    }

    pub fn resume(&mut self, core: &mut Core, peer: Identity, task: &TaskId) -> Result {
        let channel = self.get(peer);
        channel.flows.resume(task);
        if let Some(session) = &mut channel.session {
            session.window.resume(task);
        }
        self.resending.insert(peer);
        self.unblock(core, peer)
    }

    pub fn transmit(&self, number: u64, entry: &Arc<Entry>) {
        let channel = self.peers.get(&sent_of(entry).burst.route.receiver);
        let session = channel.and_then(|channel| channel.session.as_ref());
        if let Some(session) = session.filter(|session| session.window.is_live(number)) {
            session.send(entry);
        }
    }

    pub fn end_sessions(&mut self) {
        for channel in self.peers.values_mut() {
            channel.session = None;
            channel.flows.end_session();
        }
        self.large_replies = LargeReplies::default();
    }
}

impl Channel {
    pub fn is_linked(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.stage != Stage::Opening)
    }

    fn trouble(&self, now: Time) -> Option<String> {
        self.last_error.clone().or_else(|| self.flows.stall.describe(now))
    }
}

impl Session {
    fn send(&self, entry: &Arc<Entry>) {
        let stream = sent_of(entry).burst.route.lane.stream;
        // If the session has just ended, the next one resends.
        drop(self.bursts[stream as usize].send(entry.clone()));
    }
}
