//! `audit verify`, in the background.

use std::sync::Arc;

use parking_lot::Mutex;
use sealwire::audit::{self, Source};
use serde::Serialize;
use serde_json::{Value, json};

use crate::log::verify::limits;
use crate::setting::now;

#[derive(Default)]
pub struct Integrity(Mutex<State>);

#[derive(Default, Serialize)]
struct State {
    /// While it runs: each log's entries done, and their total.
    progress: Option<Vec<(u64, u64)>>,
    /// What the last whole run found.
    result: Option<Value>,
}

impl Integrity {
    /// Does nothing if it is running already.
    pub fn begin(self: &Arc<Self>, sources: Vec<Arc<dyn Source>>) {
        let mut state = self.0.lock();
        let this = self.clone();
        if state.progress.is_none() {
            state.progress = Some(vec![(0, 0); sources.len()]);
            std::thread::spawn(move || this.run(&sources));
        }
    }

    fn run(&self, sources: &[Arc<dyn Source>]) {
        let began = now();
        let report = audit::verify(sources, |index, done, total| {
            if let Some(progress) = &mut self.0.lock().progress {
                progress[index] = (done, total);
            }
        });
        let logs = report.logs.iter().map(|log| {
            let mut shown = json!(log);
            shown["limits"] = limits(&log.report).collect();
            shown
        });
        let logs: Value = logs.collect();
        let result = json!({ "began": began, "logs": logs, "findings": report.findings });
        *self.0.lock() = State { progress: None, result: Some(result) };
    }

    pub fn state(&self) -> Value {
        json!(*self.0.lock())
    }
}
