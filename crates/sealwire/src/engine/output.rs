//! The engine's answers to commands and queries.

use sealwire_log::{LogError, Reader};
use sealwire_proto::admission::Remaining;
use sealwire_proto::{Head, Identity, Outcome, Pattern, Position};
use tokio::sync::oneshot;

use crate::model::config::LoggedTrust;
use crate::{Peer, Revocation, State, Status, Swap};

/// It is dropped unanswered if the log fails or the engine stops.
pub type Responder = oneshot::Sender<Output>;

/// A type that an [`Output`] holds.
pub trait FromOutput: Sized {
    fn from_output(output: Output) -> Option<Self>;
}

macro_rules! outputs {
    ($($(#[$doc:meta])* $variant:ident($type:ty),)+) => {
        pub enum Output {
            /// Nothing was done, for this reason.
            Invalid(String),
            /// Nothing was done, for lack of disk or descriptors.
            NoRoom(LogError),
            $($(#[$doc])* $variant($type),)+
        }
        $(
            impl From<$type> for Output {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl FromOutput for $type {
                fn from_output(output: Output) -> Option<Self> {
                    if let Output::$variant(value) = output { Some(value) } else { None }
                }
            }
        )+
    };
}

outputs! {
    Done(()),
    Flag(bool),
    Number(u64),
    Text(Option<String>),
    /// Whether a session is open, or else what went wrong last.
    Session(Result<(), Option<String>>),
    /// How many payloads go, and the envelopes that are still in use.
    Erased((u64, Vec<Position>)),
    Alarm(oneshot::Receiver<()>),
    Head(Head),
    Outcome(Outcome),
    Patterns(Vec<Pattern>),
    Peers(Vec<Peer>),
    Reader(Reader),
    Remaining(Vec<Remaining>),
    Revocation(Option<Revocation>),
    Revocations(Vec<Revocation>),
    Roots(Vec<(Identity, Pattern)>),
    State(State),
    Status(Box<Status>),
    Swap(Swap),
    Trust(LoggedTrust),
}
