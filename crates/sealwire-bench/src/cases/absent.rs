//! Posting far more than fits in memory to a peer that is away, and its return.

use std::net::UdpSocket;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealwire::{Identity, Node, Payload, Peer};
use serde::{Deserialize, Serialize};

use super::Case;
use crate::harness::child::{Child, Parent, Role};
use crate::harness::load::{Load, Measured, nothing_left};
use crate::harness::receiver::{ECHO, Receiver, Setup};
use crate::harness::usage::{MIB, peak_memory_mib};
use crate::harness::workload::{PAYLOAD_BYTES, WINDOW};
use crate::harness::{Bench, Report};

pub const CASES: &[Case] = &[Case {
    name: "absent",
    about: "the memory that 10 GB of posts to an absent peer take, through a restart and its return",
    run: |bench| Box::pin(run(bench)),
    roles: &[POSTER],
}];

const POSTER: Role = Role { name: "poster", run: |parent| Box::pin(post(parent)) };

const LARGE_BYTES: usize = 1 << 20;
const LARGE_POSTS: usize = 10_000;
const LARGE_WINDOW: usize = 8;
const SMALL_POSTS: usize = 3_000_000;
/// The return has failed if no handler has run for this long.
const STALL: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
struct Order {
    peer: Peer,
    count: usize,
    bytes: usize,
    window: usize,
}

async fn run(bench: &Bench) -> Result<Report> {
    let directory = bench.path("poster");
    let poster = Child::start(&POSTER, &directory)?;
    let setup = Setup { root: poster.receive().await?, ..Setup::new(bench) };
    let Receiver { peer, process } = Receiver::start(&setup).await?;
    let setup = Setup { listen: peer.addresses()[0].clone(), ..setup };
    drop(process);
    // Nobody else gets its port meanwhile.
    let port = UdpSocket::bind(&setup.listen)?;

    let mut posted = 0;
    let mut post = async |count, bytes, window| {
        let count = bench.sized(count);
        poster.tell(&Order { peer: peer.clone(), count, bytes, window: count.min(window) })?;
        let (measured, count): (Measured, u64) = poster.receive().await?;
        posted += count;
        anyhow::Ok(measured)
    };
    let large = post(LARGE_POSTS, LARGE_BYTES, LARGE_WINDOW).await?;
    let small = post(SMALL_POSTS, PAYLOAD_BYTES, WINDOW).await?;
    let posting_mib = peak_memory_mib(poster.id())?;

    poster.kill()?;
    let start = Instant::now();
    let poster = Child::start(&POSTER, &directory)?;
    poster.receive::<Identity>().await?;
    let restart_ms = start.elapsed().as_secs_f64() * 1e3;
    let restarted_mib = peak_memory_mib(poster.id())?;

    drop(port);
    let start = Instant::now();
    wait_for_all(&Receiver::start(&setup).await?, posted).await?;
    let return_seconds = start.elapsed().as_secs_f64();
    let returning_mib = peak_memory_mib(poster.id())?;
    Ok(Report::from(large)
        .with("mib_per_second", large.per_second * LARGE_BYTES as f64 / MIB)
        .beside("small", small)
        .with("posts", posted)
        .with("restart_ms", restart_ms)
        .with("return_seconds", return_seconds)
        .with("peak_memory_mib", posting_mib.max(returning_mib))
        .with("posting_memory_mib", posting_mib)
        .with("restarted_memory_mib", restarted_mib)
        .with("returning_memory_mib", returning_mib))
}

async fn wait_for_all(receiver: &Receiver, posted: u64) -> Result<()> {
    let mut handled = 0;
    let mut last_run = Instant::now();
    while handled < posted {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let count: u64 = receiver.process.ask().await?;
        if count > handled {
            handled = count;
            last_run = Instant::now();
        }
        ensure!(last_run.elapsed() < STALL, "only {handled} of {posted} posts have run");
    }
    ensure!(handled == posted, "{posted} posts ran {handled} times");
    Ok(())
}

async fn post(mut parent: Parent) -> Result<()> {
    let directory: PathBuf = parent.receive().await?;
    let node = Node::builder(directory).start().await?;
    let task = node.task("backlog").allow(ECHO).open()?;
    parent.tell(&node.identity())?;
    loop {
        let Order { peer, count, bytes, window } = parent.receive().await?;
        let payload = Payload::bytes(vec![7; bytes]);
        let posted = std::cell::Cell::new(0_u64);
        let post = async |_| {
            task.post(&peer, ECHO, &payload).await?;
            posted.set(posted.get() + 1);
            Ok(())
        };
        let measured = Load::new(window, post, nothing_left).run_count(count).await?;
        parent.tell(&(measured, posted.get()))?;
    }
}
