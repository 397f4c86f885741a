//! An envelope that is to be sent, and how its caller hears what came of it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use sealwire_log::LogError;
use sealwire_proto::burst::Unsealed;
use sealwire_proto::record::Logged;
use sealwire_proto::{Ending, Identity, Position, Time, Verdict, wire_enum};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::job::Signal;
use super::link::Caller;

/// An envelope on its way to a number.
pub struct Outgoing {
    pub unsealed: Unsealed,
    /// See `Sent::about`.
    pub about: Option<Position>,
    pub then: Then,
    /// It repeats the key of a request that its receiver admitted, so it must reach no other log.
    pub is_repeat: bool,
}

impl Outgoing {
    #[inline]
    pub fn new(unsealed: Unsealed, about: Option<Position>, then: Then) -> Self {
        Self { unsealed, about, then, is_repeat: false }
    }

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
    /// For a request that wants no reply: whether its admission is not enough.
    pub wants_ending: bool,
    /// Whether a request that has not left by `until` is given up, though its deadline is later.
    pub withdraws: bool,
    pub until: Time,
    /// For one that joined an earlier envelope by its key: what to send if that one is refused.
    pub fallback: Option<Box<(Identity, Outgoing)>>,
}

pub enum Listener {
    Once(oneshot::Sender<Report>),
    /// With the bytes that its reader has not taken yet.
    Stream(UnboundedSender<Report>, Arc<AtomicUsize>),
    Member(Box<Caller>),
}

impl Listener {
    /// For a stream, the bytes that its reader has not taken yet.
    pub fn buffered(&self) -> Option<&AtomicUsize> {
        match self {
            Self::Once(_) => None,
            Self::Stream(_, buffered) => Some(buffered),
            Self::Member(caller) => caller.buffered.as_ref(),
        }
    }

    #[inline]
    pub fn is_stream(&self) -> bool {
        self.buffered().is_some()
    }

    /// Tells a stream something that more follows.
    pub fn pass(&self, report: Report) {
        match self {
            Self::Once(_) => {}
            Self::Stream(sender, _) => drop(sender.send(report)),
            Self::Member(caller) => caller.tell(report, false),
        }
    }
}

#[derive(Debug)]
pub enum Report {
    Logged(Position),
    Accepted,
    /// With the envelope, unless this node's own log refused it.
    Refused {
        verdict: Verdict,
        request: Option<Logged>,
    },
    Reply(Logged),
    /// Of a request that wants no reply.
    Ended(Ending),
    /// Replies were held back. The reader finds them in the log, and then watches again.
    Behind,
    /// With the last thing that went wrong in reaching the peer.
    Undelivered(Option<String>),
    Unknown {
        position: Position,
        cause: Option<String>,
    },
    Invalid(String),
    /// It was not logged for lack of disk, or a member cannot tell whether it was.
    NoRoom(LogError),
}

wire_enum!(Report {
    0 => Logged(position),
    1 => Accepted,
    2 => Refused { verdict, request },
    3 => Reply(reply),
    4 => Ended(ending),
    5 => Behind,
    6 => Undelivered(cause),
    7 => Unknown { position, cause },
    8 => Invalid(problem),
    9 => NoRoom(error),
});

impl Waiter {
    pub fn new(listener: Listener, until: Time) -> Self {
        Self {
            listener,
            wants_only_logged: false,
            wants_ending: false,
            withdraws: false,
            until,
            fallback: None,
        }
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
            Listener::Member(caller) => caller.tell(report, true),
        }
    }

    pub fn is_gone(&self) -> bool {
        match &self.listener {
            Listener::Once(sender) => sender.is_closed(),
            Listener::Stream(sender, _) => sender.is_closed(),
            Listener::Member(caller) => caller.is_gone(),
        }
    }
}

impl Report {
    pub fn not_sent(position: Position) -> Self {
        Self::Invalid(format!("no request was sent at position {position}"))
    }
}

/// What a reply costs a stream's buffer. It keeps its whole burst in memory, but so do few others.
pub fn buffer_cost(reply: &Logged) -> usize {
    reply.message().size() + 256
}
