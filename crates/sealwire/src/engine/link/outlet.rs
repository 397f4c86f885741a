//! What the engine has yet to say on one link.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use foldhash::HashSet;
use parking_lot::Mutex;
use sealwire_proto::Position;
use sealwire_proto::member::Name;
use tokio::sync::Notify;

use super::Down;
use crate::engine::outgoing::{Report, buffer_cost};
use crate::model::limits::{LINK_FRAME_BYTES, Load};

#[derive(Debug, Default)]
pub struct Outlet {
    state: Mutex<State>,
    filled: Notify,
    /// How many `Jobs` were sent, and how many its member has heard.
    jobs_sent: AtomicU64,
    jobs_heard: AtomicU64,
}

#[derive(Default)]
struct State {
    unsent: VecDeque<Down>,
    /// Of the replies among those.
    reply_bytes: usize,
    /// The engine raises it only once it has said where each call below it was logged.
    durable: Arc<AtomicU64>,
    is_closed: bool,
    /// The calls that are waited for.
    calls: HashSet<u64>,
    /// Of all that the engine still keeps, waited for or not.
    load: Load,
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} unsent", self.unsent.len())
    }
}

impl Outlet {
    /// For a member that has no link now.
    pub fn closed() -> Arc<Self> {
        let outlet = Arc::new(Self::default());
        outlet.close();
        outlet
    }

    pub fn follow(&self, durable: Arc<AtomicU64>) {
        self.state.lock().durable = durable;
    }

    pub fn push(&self, down: Down) {
        self.push_later(down);
        self.filled.notify_one();
    }

    /// It leaves with the next message or heartbeat.
    pub fn push_later(&self, down: Down) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.reply_bytes += reply_bytes(&down);
            state.unsent.push_back(down);
        }
    }

    /// Counts a `Jobs` that is about to be pushed, and gives its number.
    pub fn number_jobs(&self) -> u64 {
        self.jobs_sent.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn note_heard(&self, jobs: u64) {
        self.jobs_heard.store(jobs, Ordering::Relaxed);
    }

    pub fn has_heard(&self, jobs: u64) -> bool {
        self.jobs_heard.load(Ordering::Relaxed) >= jobs
    }

    /// What is here still leaves.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.durable = Arc::new(state.durable.load(Ordering::SeqCst).into());
        drop(state);
        self.filled.notify_one();
    }

    pub async fn filled(&self) {
        self.filled.notified().await;
    }

    /// What waits, and whether it is the last. Encoding copies replies, so it gives a frame of them
    /// at a time.
    pub fn take(&self) -> (Vec<Down>, bool) {
        let mut state = self.state.lock();
        let (mut taken, mut bytes) = (Vec::with_capacity(state.unsent.len() + 1), 0);
        while bytes < LINK_FRAME_BYTES
            && let Some(down) = state.unsent.pop_front()
        {
            bytes += reply_bytes(&down);
            taken.push(down);
        }
        state.reply_bytes -= bytes;
        if !state.unsent.is_empty() {
            self.filled.notify_one();
            return (taken, false);
        }
        taken.push(Down::Durable(state.durable.load(Ordering::SeqCst)));
        (taken, state.is_closed)
    }

    pub fn unsent(&self) -> usize {
        self.state.lock().unsent.len()
    }

    /// Its member's calls, with the replies that have yet to leave.
    pub fn calls(&self) -> Load {
        let state = self.state.lock();
        Load { bytes: state.load.bytes + state.reply_bytes, ..state.load }
    }

    pub fn forget(&self, id: u64) {
        self.state.lock().calls.remove(&id);
    }
}

fn reply_bytes(down: &Down) -> usize {
    match down {
        Down::Report {
            report: Report::Reply(logged) | Report::Refused { request: Some(logged), .. },
            ..
        } => buffer_cost(logged),
        _ => 0,
    }
}

/// A member's caller, as the engine's waiters see it.
pub struct Caller {
    outlet: Arc<Outlet>,
    id: u64,
    bytes: usize,
    pub member: Name,
    /// For a stream, what it has been sent. It watches again once its reader has taken all that.
    pub buffered: Option<AtomicUsize>,
}

impl Caller {
    pub fn new(outlet: Arc<Outlet>, id: u64, member: Name, is_stream: bool, bytes: usize) -> Self {
        let mut state = outlet.state.lock();
        state.calls.insert(id);
        state.load.add(1, bytes);
        drop(state);
        Self { outlet, id, bytes, member, buffered: is_stream.then(AtomicUsize::default) }
    }

    pub fn tell(&self, report: Report, is_last: bool) {
        self.outlet.push(Down::Report { id: self.id, report, is_last });
    }

    pub fn placing(&self, position: Position) -> (Arc<Outlet>, Down) {
        (self.outlet.clone(), Down::Placed { id: self.id, position })
    }

    pub fn is_gone(&self) -> bool {
        let state = self.outlet.state.lock();
        state.is_closed || !state.calls.contains(&self.id)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        let mut state = self.outlet.state.lock();
        state.calls.remove(&self.id);
        state.load.remove(1, self.bytes);
    }
}
