//! Workers with new keys come and go, and a planner and a service outlive them all.

mod roles;

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use sealwire::{Identity, Node, Peer};
use tokio::time::sleep;

use super::Case;
use crate::harness::child::{Child, Role};
use crate::harness::load::{Latencies, Measured, median};
use crate::harness::usage::{self, CpuMeter, MIB};
use crate::harness::{Bench, Report};
use roles::{DOOMED, Order, PLANNER, SERVICE, Setup, TASK_TTL, start_worker};

pub const CASES: &[Case] = &[Case {
    name: "churn",
    about: "a planner and a service after 100,000 workers have come and gone, against 10,000",
    run: |bench| Box::pin(run(bench)),
    roles: &[PLANNER, SERVICE, DOOMED],
}];

const WORKERS: usize = 100_000;
/// Workers that are there at once. A tenth of them is killed.
const WAVE: usize = 100;
/// A restart takes longer the further the log is past its last snapshot, so several are a wave apart.
const RESTARTS: usize = 9;
/// A revocation is told for 30 s after its task's grant has expired.
const LAST_DEADLINE: Duration = TASK_TTL.saturating_add(Duration::from_secs(35));
/// A small run does not wait that long.
const WAIT_PER_WORKER: Duration = Duration::from_millis(10);

/// One of the two that stay.
struct Survivor {
    role: &'static Role,
    setup: Setup,
    peer: Peer,
    process: Child,
}

struct Churn<'a> {
    bench: &'a Bench,
    planner: Survivor,
    service: Survivor,
    /// Every worker's address. Workers connect by themselves, so only dials to the dead come here.
    grave: UdpSocket,
    workers: usize,
}

async fn run(bench: &Bench) -> Result<Report> {
    let mut churn = Churn::start(bench).await?;
    let all = bench.sized(WORKERS);
    let first = churn.run_until(all / 10).await?;
    let mut figures = Vec::new();
    churn = churn.measure("baseline_", &mut figures).await?;
    let last = churn.run_until(all).await?;
    churn = churn.measure("", &mut figures).await?;

    churn.outlast_deadlines().await;
    for Survivor { role, setup, process, .. } in [&churn.planner, &churn.service] {
        let journal = setup.directory.join("log/journal");
        let before = usage::disk_bytes(&journal)? as f64 / MIB;
        process.tell(&Order::Archive(bench.path(&format!("{}-archives", role.name))))?;
        figures.push((format!("{}_archived_share", role.name), process.receive().await?));
        let after = usage::disk_bytes(&journal)? as f64 / MIB;
        figures.push((format!("{}_journal_mib", role.name), before));
        figures.push((format!("{}_archived_journal_mib", role.name), after));
    }
    let mut report = Report::from(last).beside("baseline", first).with("workers", churn.workers);
    for (name, value) in figures {
        report = report.with(&name, value);
    }
    Ok(report)
}

impl Survivor {
    async fn start(role: &'static Role, mut setup: Setup) -> Result<Self> {
        let process = Child::start(role, &setup)?;
        let peer: Peer = process.receive().await?;
        setup.listen.clone_from(&peer.addresses()[0]);
        Ok(Self { role, setup, peer, process })
    }

    /// Kills it, and adds how long it takes until a new process listens to `milliseconds`.
    async fn restart(self, milliseconds: &mut Vec<f64>) -> Result<Self> {
        self.process.kill()?;
        let start = Instant::now();
        let restarted = Self::start(self.role, self.setup).await?;
        milliseconds.push(start.elapsed().as_secs_f64() * 1e3);
        Ok(restarted)
    }
}

impl<'a> Churn<'a> {
    async fn start(bench: &'a Bench) -> Result<Self> {
        let setup =
            |name, root| Setup { directory: bench.path(name), listen: "127.0.0.1:0".into(), root };
        let planner = Survivor::start(&PLANNER, setup("planner", None)).await?;
        let root = Some(planner.peer.identity());
        let service = Survivor::start(&SERVICE, setup("service", root)).await?;
        let grave = UdpSocket::bind("127.0.0.1:0")?;
        grave.set_nonblocking(true)?;
        Ok(Self { bench, planner, service, grave, workers: 0 })
    }

    /// The rate is of workers, and the latencies are of their waves.
    async fn run_until(&mut self, workers: usize) -> Result<Measured> {
        let mut latencies = Latencies::default();
        let start = Instant::now();
        let before = self.workers;
        loop {
            let began = Instant::now();
            self.wave(WAVE.min(workers.saturating_sub(self.workers))).await?;
            latencies.record(began.elapsed());
            if self.workers >= workers {
                self.settle().await?;
                let per_second = (self.workers - before) as f64 / start.elapsed().as_secs_f64();
                return Ok(Measured { per_second, ..latencies.over(start.elapsed()) });
            }
        }
    }

    async fn wave(&mut self, size: usize) -> Result<()> {
        let size = size.max(2);
        let planner = &self.planner.peer;
        let service = &self.service.peer;
        let doomed_count = size.div_ceil(10);
        let doomed = Child::start(&DOOMED, &(planner, service, doomed_count))?;
        let workers = (doomed_count..size).map(|_| start_worker(planner, service, None));
        let workers = try_join_all(workers).await?;

        let address = self.grave.local_addr()?.to_string();
        let at_grave = |worker| Peer::new(worker, [&address]);
        let identities: Vec<Identity> = doomed.receive().await?;
        self.planner.process.tell(&Order::Run {
            service: service.clone(),
            workers: workers.iter().map(Node::identity).map(at_grave).collect::<Result<_, _>>()?,
            doomed: identities.into_iter().map(at_grave).collect::<Result<_, _>>()?,
        })?;
        // By then each of them is in the middle of its call to the service.
        doomed.receive::<()>().await?;
        doomed.kill()?;
        self.planner.process.receive::<()>().await?;
        self.planner.process.tell(&Order::GiveUp)?;
        try_join_all(workers.iter().map(Node::shutdown)).await?;
        self.workers += size;
        Ok(())
    }

    async fn measure(mut self, prefix: &str, figures: &mut Vec<(String, f64)>) -> Result<Self> {
        let mut note =
            |role: &str, name: &str, value| figures.push((format!("{prefix}{role}_{name}"), value));
        self.outlast_deadlines().await;
        self.count_dials();
        let survivors = [&self.planner, &self.service];
        let meters = survivors.map(|survivor| CpuMeter::start(survivor.process.id()));
        let idle = 4 * self.bench.duration();
        sleep(idle).await;
        for (Survivor { role, process, .. }, meter) in survivors.into_iter().zip(meters) {
            note(role.name, "cpu_percent", meter?.percent()?);
            note(role.name, "memory_mib", usage::memory_mib(process.id())?);
            note(role.name, "private_memory_mib", usage::private_memory_mib(process.id())?);
        }
        note("planner", "dials_per_second", self.count_dials() as f64 / idle.as_secs_f64());

        let mut planner_ms = Vec::new();
        let mut service_ms = Vec::new();
        for _ in 0..self.bench.sized(RESTARTS) {
            self.planner = self.planner.restart(&mut planner_ms).await?;
            self.service = self.service.restart(&mut service_ms).await?;
            self.wave(self.bench.sized(WAVE)).await?;
            self.settle().await?;
        }
        note("planner", "restart_ms", median(&mut planner_ms).context("no restart")?);
        note("service", "restart_ms", median(&mut service_ms).context("no restart")?);
        Ok(self)
    }

    async fn settle(&self) -> Result<()> {
        self.planner.process.tell(&Order::Settle)?;
        self.planner.process.receive().await
    }

    async fn outlast_deadlines(&self) {
        sleep(LAST_DEADLINE.min(WAIT_PER_WORKER * self.workers as u32)).await;
    }

    /// The datagrams that have come for the dead since the last count.
    fn count_dials(&self) -> usize {
        std::iter::from_fn(|| self.grave.recv(&mut [0; 2048]).ok()).count()
    }
}
