//! What callers, handlers and links say to the writer, and what it gives them back.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use sealwire_proto::burst::{Arrival, Unsealed};
use sealwire_proto::envelope::Stream;
use sealwire_proto::payload::Slot;
use sealwire_proto::receipt::VerifiedReceipt;
use sealwire_proto::record::{Entry, Logged};
use sealwire_proto::revocation::Revoked;
use sealwire_proto::session::{Answer, Witnessed};
use sealwire_proto::{Ending, Head, Identity, Position, TaskId, Time, Verdict};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot, watch};

use super::{Result, Writer};
use crate::Peer;
use crate::issuer::counts::Places;
use crate::model::limits::EMIT_AHEAD_UNITS;

#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Command {
    Submit(Peer, Outgoing),
    Emit(Emitted),
    Hello(Box<Greeting>),
    Arrival(Arrived),
    Goodbye(SessionId),
    Link(Identity, SessionId, LinkNews),
    /// A connection to this identity now exists, whoever dialled.
    Connected(Identity),
    /// Anything too rare to deserve a variant.
    Run(Box<dyn FnOnce(&mut Writer) -> Result + Send>),
}

impl Command {
    /// Whether it brings an envelope to send.
    pub fn is_outgoing(&self) -> bool {
        matches!(self, Self::Submit(..) | Self::Emit(Emitted { slot: Some(_), .. }))
    }

    pub fn run(run: impl FnOnce(&mut Writer) -> Result + Send + 'static) -> Self {
        Self::Run(Box::new(run))
    }
}

/// An envelope on its way to a number.
pub struct Outgoing {
    pub unsealed: Unsealed,
    /// See `Sent::about`.
    pub about: Option<Position>,
    pub then: Then,
}

impl Outgoing {
    pub fn key(&self) -> Option<&str> {
        self.unsealed.extras.as_ref()?.key.as_deref()
    }

    /// Ends an envelope that never gets a number.
    pub fn finish(self, report: Report) {
        self.then.finish(report);
    }
}

/// What happens once an envelope has its number.
pub enum Then {
    Nothing,
    Wait(Waiter),
    /// A streaming handler gets back these units of its room.
    Release(Arc<Signal>, u32),
}

impl Then {
    pub fn finish(self, report: Report) {
        if let Self::Wait(waiter) = self {
            waiter.finish(report);
        }
    }
}

pub struct Waiter {
    pub listener: Listener,
    /// Whether the envelope's being in this node's log is all that is wanted.
    pub wants_only_logged: bool,
    pub until: Time,
    /// For one that joined an earlier envelope by its key: what to send if that one is refused.
    pub fallback: Option<Box<(Identity, Outgoing)>>,
}

pub enum Listener {
    Once(oneshot::Sender<Report>),
    /// With the bytes that its reader has not taken yet.
    Stream(UnboundedSender<Report>, Arc<AtomicUsize>),
}

#[derive(Debug)]
pub enum Report {
    Logged(Position),
    Accepted,
    /// With the envelope, unless this node's own log refused it.
    Refused(Verdict, Option<Logged>),
    Reply(Logged),
    /// Replies were held back. The reader finds them in the log, and then watches again.
    Behind,
    /// With the last thing that went wrong in reaching the peer.
    Undelivered(Option<String>),
    Unknown(Position, Option<String>),
    Invalid(String),
}

impl Waiter {
    pub fn new(listener: Listener, until: Time) -> Self {
        Self { listener, wants_only_logged: false, until, fallback: None }
    }

    pub fn once(until: Time) -> (Self, oneshot::Receiver<Report>) {
        let (sender, receiver) = oneshot::channel();
        (Self::new(Listener::Once(sender), until), receiver)
    }

    /// The last word. Whoever has stopped waiting does not need it.
    pub fn finish(self, report: Report) {
        match self.listener {
            Listener::Once(sender) => drop(sender.send(report)),
            Listener::Stream(sender, _) => drop(sender.send(report)),
        }
    }

    pub fn is_gone(&self) -> bool {
        match &self.listener {
            Listener::Once(sender) => sender.is_closed(),
            Listener::Stream(sender, _) => sender.is_closed(),
        }
    }
}

/// How a handler was declared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Manner {
    pub idempotent: bool,
    pub serial: bool,
    pub inline: bool,
}

/// A request whose claim is durable.
pub struct Job {
    pub request: Logged,
    pub signal: Arc<Signal>,
}

/// What the writer and one run of a handler share.
#[derive(Debug)]
pub struct Signal {
    stopped: AtomicBool,
    changed: Notify,
    /// Whether the handler has asked to be told, and so gets time to tidy up.
    pub is_watched: AtomicBool,
    pub renewal: Mutex<Option<Logged>>,
    pub room: Semaphore,
    /// Of the grants that this run has issued in its caller's task.
    pub places: OnceLock<Arc<Places>>,
}

impl Signal {
    pub fn new(renewal: Option<Logged>) -> Self {
        Self {
            stopped: AtomicBool::new(false),
            changed: Notify::new(),
            is_watched: AtomicBool::new(false),
            renewal: Mutex::new(renewal),
            room: Semaphore::new(EMIT_AHEAD_UNITS as usize),
            places: OnceLock::new(),
        }
    }

    /// Whether it was running until now.
    pub fn stop(&self) -> bool {
        let was_stopped = self.stopped.swap(true, Ordering::SeqCst);
        self.changed.notify_waiters();
        self.room.close();
        !was_stopped
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    pub async fn stopped(&self) {
        // A `Notified` hears `notify_waiters` from its creation on, so no stop falls in between.
        let changed = self.changed.notified();
        if !self.is_stopped() {
            changed.await;
        }
    }
}

/// A handler's reply, or with no slot the end of a request that wants none.
pub struct Emitted {
    pub request: Position,
    /// Tells this run from one that began before the log was reopened.
    pub signal: Arc<Signal>,
    pub slot: Option<Slot>,
    pub step: Step,
}

pub enum Step {
    /// More follows. It holds these units of the handler's room.
    Part(u32),
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(u64);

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
    pub answers: UnboundedSender<(Answer, Vec<Room>)>,
    pub gate: watch::Sender<Gate>,
}

/// What a session's streams may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub is_open: bool,
    pub takes_requests: bool,
    pub is_known: bool,
}

/// A frame's share of its stream's room. It is held until the frame's answer is written, so a peer
/// that reads no answers soon gets to send nothing.
pub type Room = OwnedSemaphorePermit;

pub struct Arrived {
    pub session: SessionId,
    pub arrival: Arrival,
    pub room: Option<Room>,
    /// A large frame's share of the node's memory, held until it is judged.
    pub memory: Option<Room>,
}

/// The writer wants a session to send on. It ends when the writer drops the other end of `ended`.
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
    pub ended: oneshot::Receiver<()>,
}

pub enum LinkNews {
    /// The first of a session links it.
    Receipt(Box<VerifiedReceipt>),
    Pause(TaskId),
    Resume(TaskId),
    PassedOn(Revoked),
    /// Its heads bear this node's signature.
    Witnessed(Witnessed),
    /// An attempt failed, and the session tries again.
    Trouble(Trouble),
    Ended(Option<Trouble>),
}

pub const PEER_FORKED: &str =
    "it signed a head that contradicts an earlier one, so its log was rewritten";
pub const PEER_ROLLED_BACK: &str = "its log was restored or cloned, so it admits nothing until its \
    operator runs `sealwire log recover`";

#[derive(Clone, Debug)]
pub struct Trouble {
    pub cause: String,
    /// Someone must act before trying again can help, so callers are not kept waiting.
    pub is_lasting: bool,
}

impl Trouble {
    pub fn passing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_lasting: false }
    }

    pub fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_lasting: true }
    }
}
