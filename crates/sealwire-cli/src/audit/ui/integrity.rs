//! `audit verify`, again and again in the background.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sealwire::Time;
use sealwire::audit::{Audit, Finding, LogReport, Source, SwarmReport};
use serde_json::{Value, json};

use super::api::Api;
use crate::audit::verify::state_of;
use crate::log::verify::limits;
use crate::setting::now;

const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A recheck waits this many times as long as the last took, to leave the machine to its nodes.
const REST_FACTOR: u32 = 4;
const REST_MAX: Duration = Duration::from_secs(10);

pub struct Integrity {
    /// The logs on this machine, which are rechecked as they grow.
    local: Verifier,
    /// All the logs, if some are nodes. Those log each read, so this runs only when asked.
    all: Option<Verifier>,
}

struct Verifier {
    state: Arc<Mutex<State>>,
    anew: SyncSender<()>,
}

#[derive(Clone, Default)]
struct State {
    /// While the logs are read from their start: the fraction that is done.
    progress: Option<f64>,
    /// What the last run found, and when it began.
    result: Option<(Time, Arc<SwarmReport>)>,
}

impl Verifier {
    fn start(sources: Vec<Arc<dyn Source>>, is_polled: bool) -> Self {
        let (anew, requests) = sync_channel(1);
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || run(&sources, is_polled, &requests, &shared));
        Self { state, anew }
    }

    fn verify_anew(&self) {
        self.state.lock().progress.get_or_insert(0.0);
        // If one request waits already, that will do.
        self.anew.try_send(()).ok();
    }
}

fn run(sources: &[Arc<dyn Source>], is_polled: bool, anew: &Receiver<()>, state: &Mutex<State>) {
    let mut audit = Audit::new(sources);
    let mut rest = Duration::MAX;
    loop {
        let request = anew.recv_timeout(rest);
        let (began, clock) = (now(), Instant::now());
        let report = match request {
            Ok(()) => audit.verify(|index, done, total| {
                let logs_done = index as f64 + done as f64 / total.max(1) as f64;
                state.lock().progress = Some(logs_done / sources.len() as f64);
            }),
            Err(RecvTimeoutError::Timeout) => audit.verify_news(|_, _, _| ()),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let mut state = state.lock();
        state.result = Some((began, report.into()));
        if request.is_ok() {
            state.progress = None;
        }
        if is_polled {
            rest = (REST_FACTOR * clock.elapsed()).clamp(RECHECK_INTERVAL, REST_MAX);
        }
    }
}

impl Integrity {
    pub fn start(sources: &[Arc<dyn Source>]) -> Self {
        let local = Vec::from_iter(sources.iter().filter(|it| it.as_local().is_some()).cloned());
        let all = (local.len() < sources.len()).then(|| Verifier::start(sources.into(), false));
        let local = Verifier::start(local, true);
        local.verify_anew();
        Self { local, all }
    }

    /// Reads every log from its start.
    pub fn verify_anew(&self) {
        self.all.iter().chain([&self.local]).for_each(Verifier::verify_anew);
    }

    pub fn state(&self, api: &Api) -> Value {
        let local = self.local.state.lock().clone();
        let all = self.all.as_ref().map(|all| all.state.lock().clone());
        // An older run over all the logs must not hide what has happened here since.
        let State { progress, result } = match (all, &local.result) {
            (Some(State { progress, result: Some((began, mut report)) }), Some((_, later))) => {
                Arc::make_mut(&mut report).add_faults(later);
                State { progress, result: Some((began, report)) }
            }
            (Some(_), Some((_, report))) if report.faults().next().is_some() => local,
            (all, _) => all.unwrap_or(local),
        };
        json!({
            "progress": progress,
            "checked": result.as_ref().map(|(began, _)| format!("{began:.0}")),
            "report": result.map(|(_, report)| describe(&report, api)),
            "command": api.commands.line(&["verify"], &[]),
        })
    }
}

fn describe(report: &SwarmReport, api: &Api) -> Value {
    let log = |log: &LogReport| {
        json!({
            "source": log.source,
            "node": api.party(log.report.identity),
            "state": state_of(report, &log.source),
            "severity": report.fault_of(&log.source).map(|finding| finding.severity),
            "entries": log.report.size,
            "envelopes": log.report.envelopes,
            "root": log.report.root,
            "receipts_matched": log.receipts_matched,
            "witnessed": log.witnessed,
            "witness": api.party(log.witness),
            "limits": Vec::from_iter(limits(&log.report)),
        })
    };
    let finding = |Finding { severity, kind, node, source, witness, text, .. }: &Finding| {
        let (node, witness) = (api.party(*node), api.party(*witness));
        json!({
            "severity": severity, "kind": kind, "node": node, "source": source,
            "witness": witness, "text": text,
        })
    };
    let unread = api.newcomers.warning();
    let (tone, label) = match report {
        _ if !report.is_sound() => ("bad", "Alarm"),
        _ if report.has_losses() => ("warn", "Entries lost"),
        _ if !report.is_complete() || report.logs.is_empty() || unread.is_some() => {
            ("warn", "Not all checked")
        }
        _ => ("good", "Verified"),
    };
    json!({
        "tone": tone,
        "label": label,
        "headline": Vec::from_iter(unread.into_iter().chain([report.headline()])).join(" "),
        "logs": Vec::from_iter(report.logs.iter().map(log)),
        "findings": Vec::from_iter(report.findings.iter().map(finding)),
    })
}
