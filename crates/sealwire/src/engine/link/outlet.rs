//! What the engine has yet to say on one link.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use sealwire_proto::Position;
use sealwire_proto::member::Name;
use tokio::sync::Notify;

use super::Down;
use crate::engine::outgoing::Report;
use crate::model::limits::Load;

#[derive(Debug, Default)]
pub struct Outlet {
    state: Mutex<State>,
    filled: Notify,
}

#[derive(Default)]
struct State {
    unsent: Vec<Down>,
    /// The engine raises it only once it has said where each call below it was logged.
    durable: Arc<AtomicU64>,
    is_closed: bool,
    /// The calls that are waited for, each with its size.
    calls: HashMap<u64, usize>,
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
            state.unsent.push(down);
        }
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

    /// All that waits, and whether it is the last.
    pub fn take(&self) -> (Vec<Down>, bool) {
        let mut state = self.state.lock();
        let durable = state.durable.load(Ordering::SeqCst);
        state.unsent.push(Down::Durable(durable));
        (std::mem::take(&mut state.unsent), state.is_closed)
    }

    pub fn unsent(&self) -> usize {
        self.state.lock().unsent.len()
    }

    pub fn calls(&self) -> Load {
        self.state.lock().load
    }

    pub fn forget(&self, id: u64) {
        let mut state = self.state.lock();
        if let Some(bytes) = state.calls.remove(&id) {
            state.load.remove(1, bytes);
        }
    }
}

/// A member's caller, as the engine's waiters see it.
pub struct Caller {
    outlet: Arc<Outlet>,
    id: u64,
    pub member: Name,
    /// For a stream, what it has been sent. It watches again once its reader has taken all that.
    pub buffered: Option<AtomicUsize>,
}

impl Caller {
    pub fn new(outlet: Arc<Outlet>, id: u64, member: Name, is_stream: bool, bytes: usize) -> Self {
        let mut state = outlet.state.lock();
        // An id that is used twice counts twice, and for good.
        state.calls.insert(id, bytes);
        state.load.add(1, bytes);
        drop(state);
        Self { outlet, id, member, buffered: is_stream.then(AtomicUsize::default) }
    }

    pub fn tell(&self, report: Report, is_last: bool) {
        self.outlet.push(Down::Report { id: self.id, report, is_last });
    }

    pub fn placing(&self, position: Position) -> (Arc<Outlet>, Down) {
        (self.outlet.clone(), Down::Placed { id: self.id, position })
    }

    pub fn is_gone(&self) -> bool {
        let state = self.outlet.state.lock();
        state.is_closed || !state.calls.contains_key(&self.id)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.outlet.forget(self.id);
    }
}
