//! What passes between the engine and a member in another process, on a local socket or over QUIC.
//!
//! A member keeps all that it has said until it hears that it is durable. After a new `Welcome` it
//! says the rest again, so nothing is lost with a link, or with the process that had the log.

mod outlet;

use std::sync::Arc;

use bytes::Bytes;
use sealwire_proto::cbor::{Malformed, Reader, Wire};
use sealwire_proto::member::Member;
use sealwire_proto::record::{Copies, Logged};
use sealwire_proto::{Digest, LogId, Pattern, Position, Time, wire_enum, wire_struct};

pub use outlet::{Caller, Outlet};

use super::input::Call;
use super::job::Emitted;
use super::outgoing::Report;
use super::output::Output;
use super::session::Permit;
use super::{Command, Query};
use crate::model::limits::LINK_FRAME_BYTES;
use crate::model::relay::RelaySettings;

/// Of all in this file. Members of different versions do not join.
pub const VERSION: u64 = 1;

/// A member's first words, after [`VERSION`].
#[derive(Clone)]
pub struct Hello {
    pub member: Member,
    /// It may serve and have no handler of its own.
    pub serves: bool,
    pub at_once: u64,
    pub per_task: u64,
    /// Where it would have the service listen, and whether it would rather not join than have it
    /// listen elsewhere.
    pub listen: Option<(String, bool)>,
    /// What it adds to the service's settings for relays, if it is in the same directory.
    pub relays: Option<RelaySettings>,
}
wire_struct!(Hello { member, serves, at_once, per_task, listen, relays });

/// What the engine hears of a link.
pub enum LinkEvent {
    /// Its role, and the holder of its grant, are those that the transport has proven.
    Hello(Box<Hello>, Arc<Outlet>),
    Said(Vec<Up>, Option<Permit>),
    /// It has said nothing for a while.
    Quiet,
    /// The link has ended, and its member may come back on another.
    Closed,
    /// It has said nothing for its whole lease.
    Dead,
}

/// What tells a request from all others before it has a position: its commitment and its deadline.
pub type Mark = (Digest, Time);

/// From a member.
pub enum Up {
    /// All the requests whose handlers it has begun, each with the number of its parts that are
    /// durable. The calls `unsure` may have been logged, from entry `from` on.
    Resume {
        holding: Vec<(Position, u64)>,
        unsure: Vec<(u64, Mark)>,
        from: u64,
    },
    /// It has said again all that it had kept, and takes work.
    Resumed,
    Begun(Position),
    /// Its handler never began, and never will.
    HandedBack(Position),
    Emit(Emitted),
    /// The handler's code goes on after the ending that follows, until `Returned`.
    Outlives(Position),
    Returned(Position),
    Call {
        id: u64,
        call: Box<Call>,
        wait: Wait,
    },
    /// Nobody waits for this call any more.
    Forget(u64),
    Command {
        id: u64,
        command: Box<Command>,
    },
    Query {
        id: u64,
        query: Box<Query>,
    },
    /// It takes no more work.
    Retire,
    /// Its last words. It has begun no handler but these.
    Leave(Vec<Position>),
    /// It has had this many `Jobs` on this link. What it said of them before was of earlier runs.
    Heard(u64),
    /// The description of one of its handlers, as JSON.
    Describe {
        pattern: Pattern,
        json: String,
    },
}
wire_enum!(Up {
    0 => Resume { holding, unsure, from },
    1 => Resumed,
    2 => Begun(request),
    3 => HandedBack(request),
    4 => Emit(emitted),
    5 => Outlives(request),
    6 => Returned(request),
    7 => Call { id, call, wait },
    8 => Forget(id),
    9 => Command { id, command },
    10 => Query { id, query },
    11 => Retire,
    12 => Leave(holding),
    13 => Heard(jobs),
    14 => Describe { pattern, json },
});

/// A `Waiter` without its listener.
#[derive(Clone, Copy)]
pub struct Wait {
    pub is_stream: bool,
    pub wants_only_logged: bool,
    pub wants_ending: bool,
    pub withdraws: bool,
    pub until: Time,
}
wire_struct!(Wait { is_stream, wants_only_logged, wants_ending, withdraws, until });

/// To a member.
pub enum Down {
    /// `count_secret` names the counts of the service's grants.
    Welcome {
        log: LogId,
        count_secret: Digest,
    },
    /// It is no member, and asking again will not help.
    Dismissed(String),
    /// It has heard of each of its calls in this many entries.
    Durable(u64),
    Jobs {
        requests: Copies,
        renewals: Vec<(Position, Logged)>,
    },
    Renewed {
        request: Position,
        renewal: Logged,
    },
    Stop(Position),
    /// Asks for a request back, unless its handler has begun.
    Recall(Position),
    /// The oldest part that it keeps of this request is durable.
    Released(Position),
    /// The log no longer has this request as the member's.
    Settled(Position),
    /// Where a call was logged, for a waiter that is not told that.
    Placed {
        id: u64,
        position: Position,
    },
    Report {
        id: u64,
        report: Report,
        is_last: bool,
    },
    Output {
        id: u64,
        output: Output,
    },
    /// The settings have changed.
    Configured,
    /// Where the service listens, and its connections. It is for the node, and the engine never sends it.
    Network(Bytes),
}
wire_enum!(Down {
    0 => Welcome { log, count_secret },
    1 => Dismissed(reason),
    2 => Durable(entries),
    3 => Jobs { requests, renewals },
    4 => Renewed { request, renewal },
    5 => Stop(request),
    6 => Recall(request),
    7 => Released(request),
    8 => Settled(request),
    9 => Placed { id, position },
    10 => Report { id, report, is_last },
    11 => Output { id, output },
    12 => Configured,
    13 => Network(view),
});

/// Messages, encoded one after another. Each frame begins with its length, in four bytes.
#[derive(Default)]
pub struct Frames(Vec<Vec<u8>>);

const LENGTH_BYTES: usize = size_of::<u32>();

impl Frames {
    pub fn push(&mut self, message: &impl Wire) {
        if self.0.last().is_none_or(|frame| frame.len() >= LINK_FRAME_BYTES) {
            self.begin();
        }
        message.put(self.0.last_mut().expect("one was begun"));
    }

    /// An empty frame is a heartbeat.
    pub fn begin(&mut self) {
        let mut frame = Vec::with_capacity(1024);
        frame.resize(LENGTH_BYTES, 0);
        self.0.push(frame);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self) -> Vec<Vec<u8>> {
        for frame in &mut self.0 {
            let length = (frame.len() - LENGTH_BYTES) as u32;
            frame[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
        }
        std::mem::take(&mut self.0)
    }

    /// Reads a frame without its length.
    pub fn read<T: Wire>(frame: &Bytes) -> Result<Vec<T>, Malformed> {
        let mut reader = Reader::new(frame);
        std::iter::from_fn(|| (!reader.is_empty()).then(|| reader.read())).collect()
    }
}
