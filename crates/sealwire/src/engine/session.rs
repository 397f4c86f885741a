//! What passes between the engine and the network's sessions.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sealwire_proto::burst::Arrival;
use sealwire_proto::endings::VerifiedEndings;
use sealwire_proto::envelope::Stream;
use sealwire_proto::receipt::VerifiedReceipt;
use sealwire_proto::record::Entry;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::session::{Answer, Witnessed};
use sealwire_proto::{Head, Identity, TaskId, wire_struct};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(u64);
wire_struct!(SessionId);

impl SessionId {
    pub const FIRST: Self = Self(0);

    pub fn next() -> Self {
        static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A peer opens a session to send to this node. Dropping `answers` ends it.
pub struct Greeting {
    pub peer: Identity,
    pub session: SessionId,
    /// Its signature has been checked.
    pub held: Option<Head>,
    pub answers: UnboundedSender<(Answer, Vec<Permit>)>,
    pub gate: watch::Sender<Gate>,
}

/// What a session's streams may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub is_open: bool,
    pub takes_requests: bool,
    pub is_known: bool,
    /// The settings name its peer, or this node has given that a grant. So it makes way for nobody.
    pub is_expected: bool,
}

/// A frame's share of its stream's room. It is held until the frame's answer is written, so a peer
/// that reads no answers soon gets to send nothing.
pub type Permit = OwnedSemaphorePermit;

pub struct Arrived {
    pub session: SessionId,
    pub arrival: Arrival,
    pub permit: Option<Permit>,
    /// A large frame's share of the node's memory, held until it is judged.
    pub memory: Option<Permit>,
}

/// The engine wants a session to send on. It ends when the engine drops the other end of `ended`.
pub struct SessionRequest {
    pub peer: Identity,
    pub session: SessionId,
    pub addresses: Vec<String>,
    /// Whether to keep dialling, or only use a connection that exists.
    pub persists: bool,
    /// Sessions in a row that ended with nothing receipted.
    pub failures: u32,
    pub held: Option<Head>,
    /// This node's heads, if the peer is its witness.
    pub offers: Option<watch::Receiver<Option<Head>>>,
    pub bursts: [UnboundedReceiver<Arc<Entry>>; Stream::ALL.len()],
    /// See `Question::Endings`.
    pub questions: UnboundedReceiver<u64>,
    pub ended: oneshot::Receiver<()>,
}

pub enum SessionEvent {
    /// The first of a session links it.
    Receipt(Box<VerifiedReceipt>),
    Endings(Box<VerifiedEndings>),
    Pause(TaskId),
    Resume(TaskId),
    PassedOn(Revoked),
    /// Its heads bear this node's signature.
    Witnessed(Witnessed),
    /// An attempt failed, and the session tries again.
    Failed(SessionError),
    Ended(Option<SessionError>),
}

pub const PEER_FORKED: &str =
    "it signed a head that contradicts an earlier one, so its log was rewritten";
pub const PEER_ROLLED_BACK: &str = "its log was restored or cloned, so it admits nothing until its \
    operator runs `sealwire log recover`";

#[derive(Clone, Debug)]
pub struct SessionError {
    pub cause: String,
    /// Someone must act before trying again can help, so callers are not kept waiting.
    pub is_lasting: bool,
}

impl SessionError {
    pub fn passing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_lasting: false }
    }

    pub fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_lasting: true }
    }
}
