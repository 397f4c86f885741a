//! The same two nodes with one million envelopes in their logs, and with ten million.

use std::time::Instant;

use anyhow::Result;

use super::Case;
use crate::harness::load::{Measured, median};
use crate::harness::pair::Pair;
use crate::harness::receiver::{Receiver, Setup};
use crate::harness::workload::{PAYLOAD_BYTES, WINDOW};
use crate::harness::{Bench, Report, usage};

pub const CASES: &[Case] = &[Case {
    name: "scale",
    about: "the tenth million sends against the first, with restarts, memory and disk",
    run: |bench| Box::pin(run(bench)),
    roles: &[],
}];

const MILLION: usize = 1_000_000;
/// A restart takes longer the further the log is past its last snapshot and into its last file, so
/// several are spread over those cycles.
const RESTARTS: usize = 9;
const SENDS_BETWEEN_RESTARTS: usize = 20_000;

/// What has been seen over all of the receiver's lives.
#[derive(Default)]
struct Tally {
    envelopes: u64,
    receiver_peak_mib: f64,
}

async fn run(bench: &Bench) -> Result<Report> {
    let (pair, mut tally) = (Pair::start(bench).await?, Tally::default());
    send(bench, &pair, SENDS_BETWEEN_RESTARTS).await?;
    let first = send(bench, &pair, MILLION).await?;
    let (pair, first_restart_ms) = restarts(bench, pair, &mut tally).await?;
    let between = send(bench, &pair, 8 * MILLION).await?;
    let last = send(bench, &pair, MILLION).await?;
    let (pair, restart_ms) = restarts(bench, pair, &mut tally).await?;
    tally.add(&pair.receiver).await?;

    let sender_peak_mib = usage::peak_memory_mib(std::process::id())?;
    let overhead = |node| -> Result<f64> {
        let bytes = usage::disk_bytes(&bench.path(node))? as f64;
        Ok(bytes / tally.envelopes as f64 - PAYLOAD_BYTES as f64)
    };
    let (sender_overhead, receiver_overhead) = (overhead("sender")?, overhead("receiver")?);
    Ok(Report::from(last)
        .beside("baseline", first)
        .beside("between", between)
        .with("envelopes", tally.envelopes)
        .with("restart_ms", restart_ms)
        .with("baseline_restart_ms", first_restart_ms)
        .with("peak_memory_mib", sender_peak_mib.max(tally.receiver_peak_mib))
        .with("sender_peak_memory_mib", sender_peak_mib)
        .with("receiver_peak_memory_mib", tally.receiver_peak_mib)
        .with("overhead_bytes", sender_overhead.max(receiver_overhead))
        .with("sender_overhead_bytes", sender_overhead)
        .with("receiver_overhead_bytes", receiver_overhead))
}

async fn send(bench: &Bench, pair: &Pair, count: usize) -> Result<Measured> {
    let load = pair.load(bench.sized(WINDOW), async |number| pair.send(number).await).await?;
    load.run_count(bench.sized(count)).await
}

/// Kills the receiver several times. Returns the median time until a new process was listening.
async fn restarts(bench: &Bench, mut pair: Pair, tally: &mut Tally) -> Result<(Pair, Option<f64>)> {
    let setup = Setup { listen: pair.receiver.peer.addresses()[0].clone(), ..Setup::new(bench) };
    let mut milliseconds = [0.0; RESTARTS];
    for took in &mut milliseconds {
        tally.add(&pair.receiver).await?;
        pair.receiver.process.kill()?;
        let start = Instant::now();
        pair.receiver = Receiver::start(&setup).await?;
        *took = start.elapsed().as_secs_f64() * 1e3;
        send(bench, &pair, SENDS_BETWEEN_RESTARTS).await?;
    }
    Ok((pair, median(&mut milliseconds)))
}

impl Tally {
    async fn add(&mut self, receiver: &Receiver) -> Result<()> {
        self.envelopes += receiver.process.ask::<u64>().await?;
        let peak_mib = usage::peak_memory_mib(receiver.process.id())?;
        self.receiver_peak_mib = self.receiver_peak_mib.max(peak_mib);
        Ok(())
    }
}
