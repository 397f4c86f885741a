//! The logs behind the page, kept indexed as they grow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use sealwire::audit::{Local, Source};
use serde::Serialize;

use super::refusals::Tally;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// How long one answer reads a log on this machine before it reports how far it got.
pub const SLICE: Duration = Duration::from_millis(250);

pub struct Log {
    pub source: Arc<dyn Source>,
    pub refusals: Mutex<Tally>,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Default, Serialize)]
pub struct State {
    /// False until it has first been indexed, or has failed to be.
    is_ready: bool,
    indexed: u64,
    size: u64,
    error: Option<String>,
}

impl Log {
    /// A node is never polled, because it logs each read.
    pub fn watch(source: Arc<dyn Source>) -> Arc<Self> {
        let state = Arc::new(Mutex::new(State::default()));
        let Some(local) = source.as_local().cloned() else {
            state.lock().is_ready = true;
            return Arc::new(Self { source, refusals: Mutex::default(), state });
        };
        let shown = state.clone();
        let local = local.with_progress(Arc::new(move |indexed, size| {
            let mut state = shown.lock();
            state.indexed = indexed;
            state.size = size;
        }));
        let source = local.clone().shared();
        let log = Arc::new(Self { source, refusals: Mutex::default(), state });
        let watched = log.clone();
        std::thread::spawn(move || watched.keep_up(&local));
        log
    }

    fn keep_up(&self, local: &Local) -> ! {
        loop {
            let began = Instant::now();
            let error = local.reader().err().map(|error| error.to_string());
            // After a failure, each try reads the whole log again.
            let rest = error.as_ref().map_or(Duration::ZERO, |_| 10 * began.elapsed());
            let mut state = self.state.lock();
            state.is_ready = true;
            state.error = error;
            drop(state);
            std::thread::sleep(WATCH_INTERVAL + rest);
        }
    }

    /// How many entries can be queried.
    pub fn size(&self) -> Result<u64> {
        match (self.state().error, self.source.as_local()) {
            (Some(error), _) => bail!(error),
            (None, Some(local)) => Ok(local.reader()?.size()),
            (None, None) => Ok(self.source.size()?),
        }
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }
}
