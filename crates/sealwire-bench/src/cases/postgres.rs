//! Logs in PostgreSQL, on the same disk and cores, with every commit synced.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use sealwire::{Directory, Peer};
use sealwire_test_postgres::Server;

use super::Case;
use crate::harness::child::Child;
use crate::harness::load::Measured;
use crate::harness::pair::Pair;
use crate::harness::receiver::{self, Setup};
use crate::harness::workload::WINDOW;
use crate::harness::{Bench, Report};

pub const CASES: &[Case] = &[Case {
    name: "postgres",
    about: "sends with both logs in PostgreSQL, and the time that a standby takes to serve",
    run: |bench| Box::pin(run(bench)),
    roles: &[],
}];

/// What `docs/postgres.md` advises for a busy log. None of them weakens a commit.
pub const SETTINGS: [&str; 3] = ["max_wal_size = 8GB", "wal_buffers = 16MB", "wal_init_zero = off"];
/// Sends between a standby's start and the blow, in which it finds the active node.
const SETTLING: Duration = Duration::from_secs(1);

async fn run(bench: &Bench) -> Result<Report> {
    let both = rate(&bench.again()?, &["sender", "receiver"]).await?;
    let one = rate(&bench.again()?, &["receiver"]).await?;
    Ok(Report::from(both)
        .beside("receiver_only", one)
        .with("failover_after_kill_ms", fail_over(&bench.again()?, Signal::KILL).await?)
        .with("failover_after_pause_ms", fail_over(&bench.again()?, Signal::STOP).await?))
}

/// A new server, which is to hold these nodes' logs.
fn serve(bench: &Bench, nodes: &[&str]) -> Result<Server> {
    let server = Server::start_in(&bench.path(""), &SETTINGS)?;
    ensure!(server.sql("SHOW fsync")? == "on", "the server does not sync");
    for node in nodes {
        let url = server.url().parse()?;
        Directory::new(bench.path(node)).configure(|config| {
            config.postgres = Some(url);
            Ok(())
        })?;
    }
    Ok(server)
}

async fn rate(bench: &Bench, nodes: &[&str]) -> Result<Measured> {
    let (_server, pair) = (serve(bench, nodes)?, Pair::start(bench).await?);
    let measured = pair.measure(bench, WINDOW, async |number| pair.send(number).await).await?;
    pair.task.node().shutdown().await?;
    Ok(measured)
}

/// From the signal to the receipt of a send that began just after it, with the default lease.
async fn fail_over(bench: &Bench, signal: Signal) -> Result<f64> {
    let _server = serve(bench, &["receiver", "standby"])?;
    let mut pair = Pair::start(bench).await?;
    std::fs::copy(bench.path("receiver/key.pem"), bench.path("standby/key.pem"))?;
    let listen = UdpSocket::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let active = &pair.receiver.peer;
    pair.receiver.peer = Peer::new(active.identity(), [&active.addresses()[0], &listen])?;
    let setup = Setup { directory: bench.path("standby"), listen, ..Setup::new(bench) };
    let standby = Child::start(&receiver::ROLE, &setup)?;
    let start = Instant::now();
    while start.elapsed() < SETTLING {
        pair.send(0).await?;
    }

    let active = Pid::from_raw(pair.receiver.process.id() as i32).expect("a child has an id");
    kill_process(active, signal)?;
    let start = Instant::now();
    let sent = pair.send(0).await.map(|()| start.elapsed());
    pair.receiver.process.kill()?;
    standby.receive::<Peer>().await?;
    Ok(sent?.as_secs_f64() * 1000.0)
}
