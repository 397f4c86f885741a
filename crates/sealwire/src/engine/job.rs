//! A request that is given to its handler, and what the handler gives back.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use sealwire_proto::payload::Slot;
use sealwire_proto::record::Logged;
use sealwire_proto::{Ending, Position, TaskId, wire_enum, wire_struct};
use tokio::sync::{Notify, Semaphore};

use super::link::{Down, Outlet};
use crate::issuer::counts::Places;
use crate::model::limits::EMIT_AHEAD_UNITS;

/// How a handler was declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HandlerOptions {
    pub idempotent: bool,
    pub serial: bool,
    pub inline: bool,
}

impl HandlerOptions {
    /// Which of `count` dispatchers starts it. A task keeps to one, and inline handlers have the last.
    #[inline]
    pub fn dispatcher(self, task: &TaskId, count: usize) -> usize {
        let (high, low) = task.uuid.as_u64_pair();
        let last = count - 1;
        if self.inline || last == 0 { last } else { (high ^ low) as usize % last }
    }
}

/// A request whose claim is durable.
pub struct Job {
    pub request: Logged,
    pub signal: Arc<Signal>,
}

/// Of [`Signal::start`]. The handler and the engine each try to move it on, and one of them wins.
const CLAIMED: u8 = 0;
/// Claimed, and the engine is to be woken when it begins.
const AWAITED: u8 = 1;
const BEGUN: u8 = 2;
const WITHDRAWN: u8 = 3;

/// In [`Signal::holds`]: the request has ended, and the engine waits for its slot.
const OUTLIVED: usize = 1 << (usize::BITS - 1);

/// What the engine and one run of a handler share.
#[derive(Debug)]
pub struct Signal {
    start: AtomicU8,
    /// How many threads are in code of the handler that cannot be stopped.
    holds: AtomicUsize,
    stopped: AtomicBool,
    changed: Notify,
    /// Whether the handler has asked to be told, and so gets time to tidy up.
    pub is_watched: AtomicBool,
    pub renewal: Mutex<Option<Logged>>,
    pub room: Semaphore,
    /// Of the grants that this run has issued in its caller's task.
    pub places: OnceLock<Arc<Places>>,
    mirror: Option<Box<Mirror>>,
}

/// The handler is in another process, and has a signal of its own there.
#[derive(Debug)]
struct Mirror {
    request: Position,
    outlet: Arc<Outlet>,
    /// From then on, only its member can say that it has not begun.
    is_sent: AtomicBool,
    /// The number of the `Jobs` that it left in.
    jobs: AtomicU64,
    is_recalled: AtomicBool,
}

impl Signal {
    pub fn new(renewal: Option<Logged>) -> Self {
        Self {
            start: AtomicU8::new(CLAIMED),
            holds: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
            changed: Notify::new(),
            is_watched: AtomicBool::new(false),
            renewal: Mutex::new(renewal),
            room: Semaphore::new(EMIT_AHEAD_UNITS as usize),
            places: OnceLock::new(),
            mirror: None,
        }
    }

    /// For a run in the member at the other end of `outlet`.
    pub fn mirrored(request: Position, outlet: Arc<Outlet>, renewal: Option<Logged>) -> Self {
        let (is_sent, jobs, is_recalled) = Default::default();
        let mirror = Box::new(Mirror { request, outlet, is_sent, jobs, is_recalled });
        Self { mirror: Some(mirror), ..Self::new(renewal) }
    }

    /// The same, for one that has begun there, or may have.
    pub fn begun_at(request: Position, outlet: Arc<Outlet>) -> Self {
        let signal = Self::mirrored(request, outlet, None);
        signal.mark_sent();
        signal.begin(|| ());
        signal
    }

    /// Whether it is mirrored, and was not sent before.
    pub fn mark_sent(&self) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| !mirror.is_sent.swap(true, Ordering::Relaxed))
    }

    pub fn note_jobs(&self, number: u64) {
        self.mirror.as_ref().inspect(|mirror| mirror.jobs.store(number, Ordering::Relaxed));
    }

    /// Whether its member knows of this run, and so means it when it names the request.
    #[inline]
    pub fn is_known(&self) -> bool {
        self.sent().is_some_and(|it| it.outlet.has_heard(it.jobs.load(Ordering::Relaxed)))
    }

    #[inline]
    fn sent(&self) -> Option<&Mirror> {
        self.mirror.as_deref().filter(|mirror| mirror.is_sent.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_mirrored(&self) -> bool {
        self.mirror.is_some()
    }

    /// Asks its member to hand it back.
    pub fn recall(&self) {
        if let Some(mirror) = self.sent().filter(|_| self.is_unbegun())
            && !mirror.is_recalled.swap(true, Ordering::Relaxed)
        {
            mirror.outlet.push(Down::Recall(mirror.request));
        }
    }

    pub fn is_recalled(&self) -> bool {
        self.sent().is_some_and(|mirror| mirror.is_recalled.load(Ordering::Relaxed))
    }

    pub fn renew(&self, renewal: Logged) {
        if let Some(Mirror { request, outlet, .. }) = self.sent() {
            outlet.push(Down::Renewed { request: *request, renewal: renewal.clone() });
        }
        *self.renewal.lock() = Some(renewal);
    }

    /// Gives back the room of a part. A member then drops its copy, so the part must be durable.
    pub fn release(&self, units: u32) {
        self.room.add_permits(units as usize);
        if let Some(mirror) = self.sent() {
            mirror.outlet.push(Down::Released(mirror.request));
        }
    }

    fn leave_claim(&self, to: u8) -> Option<u8> {
        let leave = |start| matches!(start, CLAIMED | AWAITED).then_some(to);
        self.start.fetch_update(Ordering::SeqCst, Ordering::SeqCst, leave).ok()
    }

    /// Whether the handler may begin. It calls `wake` if the engine waits for that.
    pub fn begin(&self, wake: impl FnOnce()) -> bool {
        let before = self.leave_claim(BEGUN);
        if before == Some(AWAITED) {
            wake();
        }
        before.is_some()
    }

    /// Takes the claim back, unless the handler has begun or may have.
    pub fn withdraw(&self) -> bool {
        let is_withdrawn = self.sent().is_none() && self.leave_claim(WITHDRAWN).is_some();
        if is_withdrawn {
            self.stop();
        }
        is_withdrawn
    }

    pub fn is_unbegun(&self) -> bool {
        matches!(self.start.load(Ordering::SeqCst), CLAIMED | AWAITED)
    }

    /// Like [`is_unbegun`](Self::is_unbegun), and asks to be woken when it does begin.
    pub fn await_begin(&self) -> bool {
        self.leave_claim(AWAITED).is_some()
    }

    pub fn hold(&self) {
        self.holds.fetch_add(1, Ordering::SeqCst);
    }

    /// It calls `wake` if the engine waits for that.
    pub fn let_go(&self, wake: impl FnOnce()) {
        if self.holds.fetch_sub(1, Ordering::SeqCst) == OUTLIVED + 1 {
            wake();
        }
    }

    /// Whether the handler's code still runs, though its request has ended.
    pub fn outlives_request(&self) -> bool {
        self.holds.fetch_or(OUTLIVED, Ordering::SeqCst) & !OUTLIVED > 0
    }

    /// Whether it was running until now.
    pub fn stop(&self) -> bool {
        let was_stopped = self.stopped.swap(true, Ordering::SeqCst);
        self.changed.notify_waiters();
        if self.mirror.is_none() {
            self.room.close();
        } else if let Some(mirror) = self.sent().filter(|_| !was_stopped) {
            mirror.outlet.push(Down::Stop(mirror.request));
        }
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
    pub slot: Option<Slot>,
    pub step: Step,
    /// What a failed handler keeps from its caller.
    pub traceback: Option<String>,
}
wire_struct!(Emitted { request, slot, step, traceback });

pub enum Step {
    /// More follows. It holds these units of the handler's room.
    Part(u32),
    End(Ending),
}
wire_enum!(Step { 0 => Part(units), 1 => End(ending) });

/// What a part takes of its handler's room.
pub fn units_of(slot: &Slot) -> u32 {
    const UNIT_BYTES: usize = 16 << 10;
    slot.size().div_ceil(UNIT_BYTES).min(EMIT_AHEAD_UNITS as usize) as u32
}
