//! The commands of `sealwire` with no node running, on a new log and on ten million envelopes.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealwire::Directory;
use tokio::process::Command;

use super::Case;
use super::audit::{MILLION, fill};
use crate::harness::load::{Latencies, Measured, median};
use crate::harness::receiver::{Receiver, Setup};
use crate::harness::{Bench, Report, sealwire_command};

pub const CASES: &[Case] = &[Case {
    name: "commands",
    about: "each command on a log of ten million envelopes, against a new log",
    run: |bench| Box::pin(run(bench)),
    roles: &[],
}];

/// Each is timed this often, unless it reads the whole log.
const REPEATS: usize = 5;

/// These need not grow with the log. They run in order, and `PEER` is a node that serves.
const QUICK: &[&str] = &[
    "id",
    "status",
    "peer add tools PEER",
    "peer list",
    "trust add tools work.*",
    "trust list",
    "call tools work.echo 1 --task report",
    "discover tools",
    "grant --to tools --allow work.echo --ttl 5m --task other",
    "revocations",
    "log head",
    "log prove 1000",
    "log interrupted",
    "log query --limit 10",
    "log query --task report",
    "log query --since 1s --limit 10",
    "log query --verdict expired",
    "log query --outcome failed",
    "log query --sender tools",
    "log query --capability absent",
    "log query --principal 7",
    "log erase --task report",
];

/// These read the whole log, or a whole file of it. `audit query` finds the index of `audit trace`.
const THOROUGH: &[&str] = &[
    "log query --where amount>1000",
    "log verify",
    "log export",
    "log backup backup",
    "log archive archive",
    "audit verify --partial",
    "audit trace report",
    "audit query --principal 7",
    "log recover",
];

async fn run(bench: &Bench) -> Result<Report> {
    let (new, large) = (bench.path("new"), bench.path("large"));
    fill(bench, large.clone(), 10 * MILLION).await?;
    time(&new, "init").await?;
    let on_new = time_all(bench, &new).await?;
    let on_large = time_all(bench, &large).await?;

    let mut report = Report::from(over(&on_large)).beside("baseline", over(&on_new));
    for (index, command) in QUICK.iter().chain(THOROUGH).enumerate() {
        report = report
            .with(&format!("{command}: new log, ms"), on_new[index] * 1e3)
            .with(&format!("{command}: large log, ms"), on_large[index] * 1e3);
    }
    Ok(report)
}

/// Of the quick commands.
fn over(seconds: &[f64]) -> Measured {
    let (quick, mut latencies) = (&seconds[..QUICK.len()], Latencies::default());
    quick.iter().for_each(|&took| latencies.record(Duration::from_secs_f64(took)));
    latencies.over(Duration::from_secs_f64(quick.iter().sum()))
}

/// Each command's median time in seconds.
async fn time_all(bench: &Bench, directory: &Path) -> Result<Vec<f64>> {
    let (scratch, root) = (bench.again()?, Directory::new(directory).key()?.identity());
    let tools = Receiver::start(&Setup { root, ..Setup::new(&scratch) }).await?;
    let mut medians = Vec::new();
    for (commands, repeats) in [(QUICK, REPEATS), (THOROUGH, 1)] {
        for command in commands {
            let (command, mut times) = (command.replace("PEER", &tools.peer.to_string()), vec![]);
            for _ in 0..repeats {
                times.push(time(directory, &command).await?);
            }
            medians.extend(median(&mut times));
        }
    }
    Ok(medians)
}

/// What it writes goes into a folder beside `directory`.
async fn time(directory: &Path, words: &str) -> Result<f64> {
    let folder = directory.with_extension("output");
    std::fs::create_dir_all(&folder)?;
    let mut command = Command::new(sealwire_command()?);
    command.current_dir(folder).arg("-d").arg(std::path::absolute(directory)?);
    command.env("XDG_CACHE_HOME", std::path::absolute(directory.with_extension("cache"))?);
    command.args(words.split(' ')).stdin(Stdio::null()).stdout(Stdio::null());
    let start = Instant::now();
    let ran = command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?.wait_with_output().await?;
    ensure!(ran.status.success(), "{words}: {}", String::from_utf8_lossy(&ran.stderr));
    Ok(start.elapsed().as_secs_f64())
}
