//! All that can be said to the engine.
//!
//! An input is a message and the way to answer it. The messages of callers, handlers and operators
//! ([`Call`], [`Emitted`], [`Command`] and [`Query`]) have an encoding, so that another process can
//! send them. The rest come from this process's own network.

use std::sync::Arc;

use sealwire_proto::burst::Unsealed;
use sealwire_proto::grant::Grant;
use sealwire_proto::{Identity, Position, wire_enum};

use super::command::Command;
use super::job::{Emitted, Signal};
use super::link::{LinkEvent, Mark, Up};
use super::members::Carried;
use super::outgoing::Waiter;
use super::output::Responder;
use super::query::Query;
use super::session::{Arrived, Greeting, SessionEvent, SessionId};
use crate::Peer;

#[expect(
    clippy::large_enum_variant,
    reason = "calls are the commonest, and a box each would cost more"
)]
pub enum Input {
    Call(Call, Waiter),
    /// The signal tells this run of a handler from one that began before the log was reopened.
    Emit(Emitted, Arc<Signal>),
    Command(Box<Command>, Responder),
    Query(Box<Query>, Responder),
    /// Only starts a turn.
    Wake,
    /// Of a member in another process.
    Link(SessionId, LinkEvent),
    /// The first that a member gives the engine that it has started.
    Resume(Box<Carried>),
    Hello(Box<Greeting>),
    Arrival(Arrived),
    Goodbye(SessionId),
    /// Of a session on which this node sends.
    Session(Identity, SessionId, SessionEvent),
    /// A connection to this identity now exists, whoever dialled.
    Connected(Identity),
    #[cfg(test)]
    FailLog,
}

/// What a caller asks about a request. Its waiter gets the reports.
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Call {
    /// `cause` is the received request whose handler makes this one.
    Submit {
        peer: Peer,
        unsealed: Unsealed,
        cause: Option<Position>,
        task_name: Option<Arc<str>>,
    },
    /// A stream gets the replies that come after `after`.
    Watch {
        request: Position,
        after: Position,
    },
    Cancel(Position),
    Renew {
        request: Position,
        grants: Vec<Grant>,
    },
}
wire_enum!(Call {
    0 => Submit { peer, unsealed, cause, task_name },
    1 => Watch { request, after },
    2 => Cancel(request),
    3 => Renew { request, grants },
});

impl Call {
    /// `None` unless it sends a new request.
    pub fn mark(&self) -> Option<Mark> {
        let Self::Submit { unsealed, .. } = self else { return None };
        Some((unsealed.slot.commitment, unsealed.deadline))
    }
}

impl Input {
    /// How many envelopes it brings to send.
    pub fn outgoing(&self) -> usize {
        match self {
            Self::Call(Call::Submit { .. }, _) | Self::Emit(Emitted { slot: Some(_), .. }, _) => 1,
            Self::Link(_, LinkEvent::Said(all, _)) => {
                all.iter().filter(|up| matches!(up, Up::Call { .. } | Up::Emit(_))).count()
            }
            _ => 0,
        }
    }
}
