//! Queries and `log verify` at one million envelopes and at ten, and what auditing costs a live node.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealwire::internal::log::{Log, Storage, verify};
use sealwire::log::Filter;
use sealwire::{Digest, Position, TaskId, hours};

use super::Case;
use crate::harness::child::{Child, Parent, Role};
use crate::harness::load::{Latencies, Load, Measured};
use crate::harness::pair::Pair;
use crate::harness::receiver::{DISCARD, Setup};
use crate::harness::workload::{Authority, WINDOW};
use crate::harness::{Bench, Report, usage};

pub const CASES: &[Case] = &[
    Case {
        name: "audit",
        about: "queries and `log verify` on ten million envelopes against one million",
        run: |bench| Box::pin(run(bench)),
        roles: &[VERIFIER],
    },
    Case {
        name: "audit-live",
        about: "sends beside queries and `log verify`, against sends beside threads that only spin",
        run: |bench| Box::pin(run_live(bench)),
        roles: &[],
    },
];

/// A process of its own, so that its peak memory is that of verifying.
const VERIFIER: Role = Role { name: "verifier", run: |parent| Box::pin(verify_for(parent)) };

pub const MILLION: usize = 1_000_000;
/// The tasks that are asked for. Each has a grant and a principal of its own, and envelopes all through
/// the log. Only they call [`DISCARD`].
const PROBES: usize = 50;
const PROBE_ENVELOPES: usize = 20;

async fn run(bench: &Bench) -> Result<Report> {
    let small = fill(bench, bench.kept_path("one-million"), MILLION).await?;
    let large = fill(bench, bench.kept_path("ten-million"), 10 * MILLION).await?;
    let pair = Pair::start(bench).await?;
    let send = pair.measure(bench, WINDOW, async |number| pair.send(number).await).await?;
    drop(pair);

    let task = query(&large, By::Task)?;
    let mut report = Report::from(task).beside("send", send);
    for (prefix, log) in [("baseline_", &small), ("", &large)] {
        let verifier = Child::start(&VERIFIER, &log.path)?;
        let (per_second, memory_mib): (f64, f64) = verifier.receive().await?;
        report = report
            .beside(&format!("{prefix}task"), query(log, By::Task)?)
            .beside(&format!("{prefix}grant"), query(log, By::Grant)?)
            .beside(&format!("{prefix}principal"), query(log, By::Principal)?)
            .beside(&format!("{prefix}capability"), query(log, By::Capability)?)
            .with(&format!("{prefix}where_per_second"), scan(log)?)
            .with(&format!("{prefix}verify_per_second"), per_second)
            .with(&format!("{prefix}verify_memory_mib"), memory_mib);
    }
    Ok(report)
}

/// A receiver's log, with each probe's grant.
pub struct Filled {
    path: PathBuf,
    grants: Vec<Digest>,
}

pub async fn fill(bench: &Bench, directory: PathBuf, envelopes: usize) -> Result<Filled> {
    let (path, done) = (directory.join("log"), directory.join("grants.json"));
    if let Ok(grants) = std::fs::read(&done) {
        return Ok(Filled { path, grants: serde_json::from_slice(&grants)? });
    }
    let pair = Pair::start_with(bench, &Setup { directory, ..Setup::new(bench) }).await?;
    let sender = pair.task.node();
    let root = Authority::new(bench).root;
    let probes = (0..PROBES).map(|probe| {
        let grant = root.grant(sender.identity()).allow(DISCARD).ttl(hours(24));
        Ok(sender.join(&grant.task(&probe.to_string()).principal(probe.to_string()).issue()?)?)
    });
    let probes = probes.collect::<Result<Vec<_>>>()?;
    let spacing = bench.sized(envelopes).div_ceil(PROBES * PROBE_ENVELOPES);
    let send = async |number: u64| match (number as usize / spacing, number as usize % spacing) {
        (turn, 0) if turn < PROBES * PROBE_ENVELOPES => {
            let payload = pair.payloads.get(number);
            Ok(probes[turn % PROBES].send(&pair.receiver.peer, DISCARD, payload).await?)
        }
        _ => pair.send(number).await,
    };
    let probed = (PROBES * PROBE_ENVELOPES) as u64;
    let settle = async |count: u64| pair.receiver.has_handled(count.saturating_sub(probed)).await;
    Load::new(bench.sized(WINDOW), send, settle)
        .run_count(spacing * PROBES * PROBE_ENVELOPES)
        .await?;
    sender.shutdown().await?;
    std::fs::remove_dir_all(bench.path("sender"))?;
    let grants: Vec<_> = probes.iter().map(|task| task.grants()[0].digest()).collect();
    std::fs::write(done, serde_json::to_vec(&grants)?)?;
    Ok(Filled { path, grants })
}

#[derive(Clone, Copy)]
enum By {
    Task,
    Grant,
    Principal,
    /// It finds the envelopes of all the probes.
    Capability,
}

/// Opens the log anew, so that its own caches are cold, and asks once for each probe.
fn query(log: &Filled, by: By) -> Result<Measured> {
    let (opened, _) = Log::open(Storage::directory(&log.path))?;
    let (reader, mut latencies, start) = (opened.reader(), Latencies::default(), Instant::now());
    let (queries, expected) = match by {
        By::Capability => (5, PROBES * PROBE_ENVELOPES),
        _ => (PROBES, PROBE_ENVELOPES),
    };
    for (probe, grant) in log.grants.iter().enumerate().take(queries) {
        let mut filter = Filter::default();
        match by {
            By::Task => filter.task = Some(TaskId::uuid_of(&probe.to_string())),
            By::Grant => filter.grant = Some(*grant),
            By::Principal => filter.principal = Some(probe.to_string()),
            By::Capability => filter.capability = Some(DISCARD.parse()?),
        }
        let began = Instant::now();
        let rows = reader.query(&filter).collect::<Result<Vec<_>, _>>()?.len();
        latencies.record(began.elapsed());
        ensure!(rows == expected, "a query found {rows} of {expected} envelopes");
    }
    Ok(latencies.over(start.elapsed()))
}

/// The envelopes a second that are held to a condition, which one in a hundred meets.
fn scan(log: &Filled) -> Result<f64> {
    let (opened, _) = Log::open(Storage::directory(&log.path))?;
    let count =
        |filter| opened.reader().query(&filter).try_fold(0, |sum, row| row.map(|_| sum + 1));
    let start = Instant::now();
    let met = count(Filter { conditions: vec!["amount >= 990".parse()?], ..Filter::default() })?;
    let seconds = start.elapsed().as_secs_f64();
    let all = count(Filter::default())?;
    ensure!(met > 0 && met < all / 20, "{met} of {all} envelopes met the condition");
    Ok(f64::from(all) / seconds)
}

/// Returns the number of envelopes.
fn verify_all(log: &Path) -> Result<u64> {
    let report = verify(Storage::directory(log), |_, _| ());
    ensure!(
        report.is_sound() && report.unchecked_verdicts == 0,
        "the log is not sound: {report:?}"
    );
    Ok(report.envelopes)
}

async fn verify_for(mut parent: Parent) -> Result<()> {
    let (log, start): (PathBuf, _) = (parent.receive().await?, Instant::now());
    let per_second = verify_all(&log)? as f64 / start.elapsed().as_secs_f64();
    parent.tell(&(per_second, usage::peak_memory_mib(std::process::id())?))
}

async fn run_live(bench: &Bench) -> Result<Report> {
    let pair = Pair::start(bench).await?;
    let alone = beside(bench, &pair, 0, spin).await?;
    let (reader, log) = (pair.task.node().reader().await?, bench.path("receiver").join("log"));
    let mut after = None;
    // Page after page through the sender's own index, which its writer is using.
    let queries = move || {
        let page = reader.query(&Filter { after, limit: Some(10_000), ..Filter::default() });
        let last: Result<Option<Position>> = page.map(|row| Ok(row?.position)).last().transpose();
        last.map(|last| after = last)
    };
    let beside_queries = beside(bench, &pair, 1, queries).await?;
    let one_busy = beside(bench, &pair, 1, spin).await?;
    let beside_verify = beside(bench, &pair, 1, move || verify_all(&log).map(drop)).await?;
    let two_busy = beside(bench, &pair, 2, spin).await?;
    Ok(Report::from(beside_queries)
        .beside("baseline", one_busy)
        .beside("beside_verify", beside_verify)
        .beside("beside_two_busy", two_busy)
        .beside("alone", alone))
}

fn spin() -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(1) {}
    Ok(())
}

/// Measures sends while so many threads do `work` again and again.
async fn beside(
    bench: &Bench,
    pair: &Pair,
    threads: usize,
    work: impl FnMut() -> Result<()> + Clone + Send + 'static,
) -> Result<Measured> {
    let is_over = Arc::new(AtomicBool::new(false));
    let start = |_| {
        let (is_over, mut work) = (is_over.clone(), work.clone());
        tokio::task::spawn_blocking(move || {
            while !is_over.load(Ordering::Relaxed) {
                work()?;
            }
            anyhow::Ok(())
        })
    };
    let workers: Vec<_> = (0..threads).map(start).collect();
    let measured = pair.measure(bench, WINDOW, async |number| pair.send(number).await).await;
    is_over.store(true, Ordering::Relaxed);
    for worker in workers {
        worker.await??;
    }
    measured
}
