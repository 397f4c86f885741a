//! The logs behind the page, kept indexed as they grow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use sealwire::audit::{Local, Source};
use sealwire::log::Filter;
use serde::Serialize;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

pub struct Log {
    pub source: Arc<dyn Source>,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Default, Serialize)]
pub struct State {
    name: String,
    /// False until it has first been indexed, or has failed to be.
    is_ready: bool,
    indexed: u64,
    size: u64,
    error: Option<String>,
}

impl Log {
    /// A node is never polled, because it logs each read.
    pub fn watch(source: &Arc<dyn Source>) -> Self {
        let is_ready = source.as_local().is_none();
        let state = Arc::new(Mutex::new(State { name: source.name(), is_ready, ..<_>::default() }));
        let Some(local) = source.as_local().cloned() else {
            return Self { source: source.clone(), state };
        };
        let shown = state.clone();
        let local = local.with_progress(Arc::new(move |indexed, size| {
            let mut state = shown.lock();
            state.indexed = indexed;
            state.size = size;
        }));
        let log = Self { source: local.clone().shared(), state: state.clone() };
        std::thread::spawn(move || keep_up(&local, &state));
        log
    }

    /// Fails if it cannot answer `filter` now.
    pub fn check(&self, filter: &Filter) -> Result<()> {
        if let Some(error) = self.state().error {
            bail!(error);
        }
        if self.source.as_local().is_none() {
            self.source.rows(&Filter { limit: Some(1), ..filter.clone() })?.next().transpose()?;
        }
        Ok(())
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }
}

fn keep_up(local: &Local, state: &Mutex<State>) -> ! {
    loop {
        let began = Instant::now();
        let size = local.reader().map(|reader| reader.size());
        // After a failure, each try reads the whole log again.
        let rest = if size.is_err() { 10 * began.elapsed() } else { Duration::ZERO };
        let mut state = state.lock();
        state.is_ready = true;
        state.error = size.as_ref().err().map(ToString::to_string);
        state.size = size.unwrap_or(0);
        drop(state);
        std::thread::sleep(WATCH_INTERVAL + rest);
    }
}
