//! The engine's answers to commands and queries.

use std::sync::Arc;

use bytes::Bytes;
use sealwire_log::{LogError, Reader};
use sealwire_proto::admission::Remaining;
use sealwire_proto::cbor::{self, Malformed, Wire};
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::{Head, Identity, Outcome, Pattern, Position};
use tokio::sync::oneshot;

use super::link::{Down, Outlet};
use crate::model::config::LoggedTrust;
use crate::{Peer, Revocation, State, Status, Swap};

/// It is dropped unanswered if the log fails or the engine stops.
pub enum Responder {
    Here(oneshot::Sender<Output>),
    /// With the member's number for what it asked.
    Member(Arc<Outlet>, u64),
}

impl Responder {
    pub fn new() -> (Self, oneshot::Receiver<Output>) {
        let (sender, receiver) = oneshot::channel();
        (Self::Here(sender), receiver)
    }

    pub fn send(self, output: Output) {
        match self {
            Self::Here(sender) => drop(sender.send(output)),
            Self::Member(outlet, id) => outlet.push(Down::Output { id, output }),
        }
    }
}

/// A type that an [`Output`] holds.
pub trait FromOutput: Sized {
    fn from_output(output: Output) -> Option<Self>;
}

/// Each names the module that encodes it for a member.
macro_rules! outputs {
    ($($(#[$doc:meta])* $tag:literal => $variant:ident($type:ty) as $codec:ident,)+) => {
        pub enum Output {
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

        impl Wire for Output {
            fn put(&self, out: &mut Vec<u8>) {
                let (tag, bytes): (u64, _) = match self {
                    $(Self::$variant(value) => ($tag, $codec::encode(value)),)+
                };
                (tag, Bytes::from(bytes)).put(out);
            }

            fn take(reader: &mut cbor::Reader<'_>) -> Result<Self, Malformed> {
                let (tag, bytes): (u64, Bytes) = reader.read()?;
                let output = match tag {
                    $($tag => $codec::decode(&bytes).map(Self::$variant),)+
                    _ => None,
                };
                output.ok_or(Malformed("an unknown answer"))
            }
        }
    };
}

outputs! {
    /// Nothing was done, for this reason.
    0 => Invalid(String) as wire,
    /// Nothing was done, for lack of room or because the log did not answer.
    1 => NoRoom(LogError) as wire,
    2 => Done(()) as derived,
    3 => Flag(bool) as wire,
    4 => Number(u64) as wire,
    5 => Text(Option<String>) as wire,
    /// Whether a session is open, or else what went wrong last.
    6 => Session(Result<(), Option<String>>) as derived,
    /// How many payloads go, and the envelopes that are still in use.
    7 => Erased((u64, Vec<Position>)) as wire,
    8 => Alarm(oneshot::Receiver<()>) as unshared,
    9 => Head(Head) as wire,
    10 => Outcome(Outcome) as wire,
    11 => Patterns(Vec<Pattern>) as wire,
    12 => Peers(Vec<Peer>) as wire,
    /// `None` in a member, which looks things up one by one.
    13 => Reader(Option<Reader>) as absent,
    14 => Remaining(Vec<Remaining>) as derived,
    15 => Revocation(Option<Revocation>) as derived,
    16 => Revocations(Vec<Revocation>) as derived,
    17 => Roots(Vec<(Identity, Pattern)>) as wire,
    18 => State(State) as wire,
    19 => Status(Box<Status>) as derived,
    20 => Swap(Swap) as derived,
    21 => Trust(LoggedTrust) as wire,
    22 => Found(Bytes) as wire,
    23 => Chains(Vec<LoneChain>) as wire,
    24 => Positions(Vec<Position>) as wire,
    /// Each with its description, as JSON.
    25 => Described(Vec<(Pattern, Option<String>)>) as wire,
}

mod wire {
    use super::{Bytes, Wire};

    pub fn encode(value: &impl Wire) -> Vec<u8> {
        value.encode()
    }

    pub fn decode<T: Wire>(bytes: &Bytes) -> Option<T> {
        T::decode(bytes).ok()
    }
}

pub mod derived {
    pub fn encode(value: &impl serde::Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes).expect("plain data can be encoded");
        bytes
    }

    pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Option<T> {
        ciborium::from_reader(bytes).ok()
    }
}

/// What cannot leave its process, and no member asks for.
mod unshared {
    pub fn encode<T>(_: &T) -> Vec<u8> {
        Vec::new()
    }

    pub fn decode<T>(_: &[u8]) -> Option<T> {
        None
    }
}

/// What cannot leave its process, and a member does without.
mod absent {
    pub use super::unshared::encode;

    pub fn decode<T>(_: &[u8]) -> Option<Option<T>> {
        Some(None)
    }
}
