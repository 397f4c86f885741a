//! A request that is given to its handler, and what the handler gives back.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use sealwire_proto::payload::Slot;
use sealwire_proto::record::Logged;
use sealwire_proto::{Ending, Position, wire_enum, wire_struct};
use tokio::sync::{Notify, Semaphore};

use crate::issuer::counts::Places;
use crate::model::limits::EMIT_AHEAD_UNITS;

/// How a handler was declared.
#[derive(Clone, Copy, Debug, Default)]
pub struct HandlerOptions {
    pub idempotent: bool,
    pub serial: bool,
    pub inline: bool,
}

/// A request whose claim is durable.
pub struct Job {
    pub request: Logged,
    pub signal: Arc<Signal>,
}

/// What the engine and one run of a handler share.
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
    pub slot: Option<Slot>,
    pub step: Step,
}
wire_struct!(Emitted { request, slot, step });

pub enum Step {
    /// More follows. It holds these units of the handler's room.
    Part(u32),
    End(Ending),
}
wire_enum!(Step { 0 => Part(units), 1 => End(ending) });
