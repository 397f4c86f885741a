//! Runs the indexer: on a thread of its own, or in the caller where threads are unwanted.
//!
//! The thread starts at the first savepoint, runs, and stops once, after writing those that wait. A
//! failure is final, and is given to everyone who waits from then on.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::Contents;
use super::indexer::Indexer;
use crate::error::{At, LogError, Result};

/// A full disk can hang sled for ever. A step that takes this long is taken for that.
const STEP_TIME_MAX: Duration = Duration::from_secs(30);
/// Steps allowed after the last savepoint when closing, so that short-lived processes tidy up too.
const CLOSING_STEPS: u32 = 16;

pub(super) struct Worker {
    shared: Arc<Shared>,
}

struct Shared {
    contents: Arc<Contents>,
    control: Mutex<Control>,
    changed: Condvar,
}

#[derive(Default)]
struct Control {
    /// Here until the thread takes it, which is at the first savepoint.
    indexer: Option<Indexer>,
    thread: Option<JoinHandle<()>>,
    has_work: bool,
    is_stopping: bool,
    is_running: bool,
    failure: Option<LogError>,
}

impl Worker {
    pub fn new(contents: Arc<Contents>, indexer: Indexer) -> Self {
        let control = Mutex::new(Control { indexer: Some(indexer), ..Control::default() });
        Self { shared: Arc::new(Shared { contents, control, changed: Condvar::new() }) }
    }

    /// Says that a savepoint waits. A failure to write it shows in `wait_for_backlog`.
    pub fn wake(&self) {
        let Shared { contents, control, changed } = &*self.shared;
        let control = &mut *control.lock();
        if control.failure.is_some() {
            return;
        }
        control.has_work = true;
        changed.notify_all();
        if !contents.tuning.uses_threads {
            let Some(indexer) = &mut control.indexer else { return };
            control.failure = loop {
                match indexer.step(contents) {
                    Ok(true) => {}
                    Ok(false) => break None,
                    Err(error) => break Some(error),
                }
            };
        } else if let Some(indexer) = control.indexer.take() {
            let shared = self.shared.clone();
            let thread = std::thread::Builder::new().name("sealwire-index".into());
            match thread.spawn(move || shared.run(indexer)).at("the indexer's thread".as_ref()) {
                Ok(thread) => {
                    control.thread = Some(thread);
                    control.is_running = true;
                }
                Err(error) => control.failure = Some(error),
            }
        }
    }

    /// Waits until at most `savepoints` are unwritten.
    pub fn wait_for_backlog(&self, savepoints: usize) -> Result<()> {
        self.wait_until(|_| self.shared.contents.backlog() <= savepoints)
    }

    /// Lets the thread write the savepoints that wait, and ends it.
    pub fn stop(&self) -> Result<()> {
        self.shared.control.lock().is_stopping = true;
        self.shared.changed.notify_all();
        let result = self.wait_until(|control| !control.is_running);
        let mut control = self.shared.control.lock();
        if let Some(thread) = control.thread.take().filter(|_| !control.is_running) {
            drop(control);
            let _ = thread.join();
        }
        result
    }

    fn wait_until(&self, is_done: impl Fn(&Control) -> bool) -> Result<()> {
        let mut control = self.shared.control.lock();
        // Several short waits, so that a paused process does not mistake its pause for a stall.
        let mut silent_waits = 0;
        while control.failure.is_none() && !is_done(&control) {
            let wait = self.shared.changed.wait_for(&mut control, STEP_TIME_MAX / 10);
            silent_waits = if wait.timed_out() { silent_waits + 1 } else { 0 };
            if silent_waits == 10 {
                control.failure = Some(LogError::IndexStalled);
            }
        }
        control.failure.clone().map_or(Ok(()), Err)
    }
}

impl Shared {
    fn run(&self, mut indexer: Indexer) {
        let mut closing_steps = 0;
        let mut control = self.control.lock();
        while control.failure.is_none() && closing_steps < CLOSING_STEPS {
            if std::mem::take(&mut control.has_work) {
                drop(control);
                let step = indexer.step(&self.contents);
                control = self.control.lock();
                match step {
                    Ok(did_work) => control.has_work |= did_work,
                    Err(error) => control.failure = Some(error),
                }
                closing_steps += u32::from(control.is_stopping && self.contents.backlog() == 0);
                self.changed.notify_all();
            } else if control.is_stopping {
                break;
            } else {
                self.changed.wait(&mut control);
            }
        }
        control.is_running = false;
        self.changed.notify_all();
    }
}
