//! Honest calls while a client in a third process floods the receiver that this run has started.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use sealwire::internal::proto::envelope::Stream;
use sealwire::internal::{Captured, Carrier};
use sealwire::{Aliases, Issuer, Keypair, Payload, Peer, hours};
use serde::{Deserialize, Serialize};
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;
use tokio::time::{interval, sleep, timeout};

use super::Case;
use crate::harness::bare_quic::on_one_thread;
use crate::harness::child::{Child, Parent, Role};
use crate::harness::pair::Pair;
use crate::harness::receiver::{self, Receiver};
use crate::harness::usage::{self, MIB};
use crate::harness::workload::{WINDOW, seal};
use crate::harness::{Bench, Report};

pub const CASES: &[Case] = &[Case {
    name: "flood",
    about: "calls during a flood of garbage, oversized frames and fresh keys",
    run: |bench| Box::pin(run(bench)),
    roles: &[FLOODER],
}];

const FLOODER: Role = Role { name: "flooder", run: |parent| Box::pin(flood(parent)) };

/// The flooder shares the machine, so it is paced.
const TICK: Duration = Duration::from_millis(2);
const DATAGRAMS_PER_TICK: usize = 20;
/// A new key costs the flooder milliseconds, which beside honest calls would be taken from them.
const TICKS_PER_KEY_BESIDE_CALLS: usize = 10;
/// Each has a socket, and a process may be allowed only 1,024.
const CONNECTIONS_MAX: usize = 512;
const CONNECTION_LIFE: Duration = Duration::from_secs(2);
const FRAMES_PER_CONNECTION: u64 = 32;
const FRAME_BYTES: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
struct Setup {
    receiver: Peer,
    seed: u64,
    datagrams_per_tick: usize,
    ticks_per_key: usize,
    connections_max: usize,
}

/// How much of each kind has been sent.
#[derive(Default, Serialize, Deserialize)]
struct Sent {
    datagrams: AtomicU64,
    keys: AtomicU64,
    connections: AtomicU64,
    frames: AtomicU64,
}

async fn run(bench: &Bench) -> Result<Report> {
    let pair = Pair::start(bench).await?;
    let load = pair.load(bench.sized(WINDOW), async |number| pair.call(number).await).await?;
    let alone = load.measure(bench).await?;
    let peak_alone = usage::peak_memory_mib(pair.receiver.process.id())?;

    let start = Instant::now();
    let flooder = start_flooder(bench, &pair.receiver, TICKS_PER_KEY_BESIDE_CALLS).await?;
    let cpu = usage::CpuMeter::start(flooder.id())?;
    let flooded = load.measure(bench).await?;
    let (sent, cpu_percent): (Sent, _) = (flooder.ask().await?, cpu.percent()?);
    let seconds = start.elapsed().as_secs_f64();
    let rate = |count: AtomicU64| count.into_inner() as f64 / seconds;
    drop(flooder);
    let report = Report::from(flooded)
        .with("peak_memory_mib", usage::peak_memory_mib(pair.receiver.process.id())?)
        .beside("baseline", alone)
        .with("baseline_peak_memory_mib", peak_alone)
        .with("flooder_datagrams_per_second", rate(sent.datagrams))
        .with("flooder_keys_per_second", rate(sent.keys))
        .with("flooder_connections_per_second", rate(sent.connections))
        .with("flooder_frames_per_second", rate(sent.frames))
        .with("flooder_cpu_percent", cpu_percent);

    // Honest calls fill the disk too, so what the flood costs shows only at a node without them.
    let bench = bench.again()?;
    let setup = receiver::Setup::new(&bench);
    let receiver = Receiver::start(&setup).await?;
    let before = usage::disk_bytes(&setup.directory)?;
    let _flooder = start_flooder(&bench, &receiver, 1).await?;
    sleep(bench.duration()).await;
    let growth = usage::disk_bytes(&setup.directory)?.saturating_sub(before);
    receiver.has_handled(0).await?;
    Ok(report
        .with("flood_only_peak_memory_mib", usage::peak_memory_mib(receiver.process.id())?)
        .with("flood_only_disk_growth_mib", growth as f64 / MIB))
}

/// Returns once it has reached the receiver.
async fn start_flooder(bench: &Bench, receiver: &Receiver, ticks_per_key: usize) -> Result<Child> {
    let setup = Setup {
        receiver: receiver.peer.clone(),
        seed: bench.random("flood").random(),
        datagrams_per_tick: bench.sized(DATAGRAMS_PER_TICK),
        ticks_per_key,
        connections_max: bench.sized(CONNECTIONS_MAX),
    };
    let flooder = Child::start(&FLOODER, &setup)?;
    flooder.receive::<()>().await?;
    Ok(flooder)
}

async fn flood(mut parent: Parent) -> Result<()> {
    let setup: Setup = parent.receive().await?;
    on_one_thread(async move || {
        let sent = Arc::<Sent>::default();
        // The first must work, or the flood would be of nothing.
        misbehave(&setup.receiver, Mischief::UntrustedGrant, setup.seed, &sent).await?;
        parent.tell(&())?;
        tokio::select! {
            ended = parent.answer(|| &*sent) => ended,
            ended = keep_flooding(&setup, &sent) => ended,
        }
    })
    .await
}

#[derive(Clone, Copy)]
enum Mischief {
    GarbageFrames,
    OversizedFrame,
    UntrustedGrant,
}

async fn keep_flooding(setup: &Setup, sent: &Arc<Sent>) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(!setup.seed);
    let socket = UdpSocket::bind("127.0.0.1:0").await?;
    socket.connect(&setup.receiver.addresses()[0]).await?;
    let (mut ticks, places) = (interval(TICK), Arc::new(Semaphore::new(setup.connections_max)));
    let kinds = [Mischief::GarbageFrames, Mischief::OversizedFrame, Mischief::UntrustedGrant];
    for tick in 0.. {
        ticks.tick().await;
        for _ in 0..setup.datagrams_per_tick {
            let mut datagram = [0; 1200];
            random.fill(&mut datagram);
            if random.random() {
                // The header of a QUIC Initial packet, so that the receiver tries to decrypt it.
                datagram[..6].copy_from_slice(&[0xc0, 0, 0, 0, 1, 8]);
                datagram[14..18].copy_from_slice(&[0, 0, 0x44, 0x9e]);
            }
            socket.send(&datagram).await?;
            sent.datagrams.fetch_add(1, Ordering::Relaxed);
        }
        if tick % setup.ticks_per_key == 0
            && let Ok(place) = places.clone().try_acquire_owned()
        {
            let mischief = kinds[tick / setup.ticks_per_key % kinds.len()];
            let (receiver, seed, sent) = (setup.receiver.clone(), random.random(), sent.clone());
            tokio::spawn(async move {
                // Being kept waiting or cut off is what it should expect.
                drop(timeout(CONNECTION_LIFE, misbehave(&receiver, mischief, seed, &sent)).await);
                drop(place);
            });
        }
    }
    Ok(())
}

/// One connection, under a key that the receiver has never seen.
async fn misbehave(receiver: &Peer, mischief: Mischief, seed: u64, sent: &Sent) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(seed);
    let key = Keypair::from_seed(&random.random());
    sent.keys.fetch_add(1, Ordering::Relaxed);
    let mut carrier = Carrier::connect(&key, receiver).await?;
    sent.connections.fetch_add(1, Ordering::Relaxed);

    let mut garbage = vec![0; FRAME_BYTES];
    random.fill(&mut garbage[..]);
    let (garbage, stream) = (Bytes::from(garbage), Stream::Requests);
    let frame = match mischief {
        Mischief::OversizedFrame => {
            sent.frames.fetch_add(1, Ordering::Relaxed);
            carrier.write_raw(stream, &[0x7f; 8]).await?;
            loop {
                carrier.write_raw(stream, &garbage).await?;
            }
        }
        Mischief::GarbageFrames => Captured { stream, burst: garbage, payloads: Bytes::new() },
        Mischief::UntrustedGrant => {
            let issuer = Issuer::new(key.clone(), Aliases::default());
            let grant =
                issuer.grant(key.identity()).task("flood").allow("*").ttl(hours(48)).issue()?;
            Captured::from(&seal(&key, &grant, receiver.identity(), 1, [&Payload::bytes(garbage)])?)
        }
    };
    for _ in 0..FRAMES_PER_CONNECTION {
        sent.frames.fetch_add(1, Ordering::Relaxed);
        carrier.deliver(&frame).await?;
    }
    Ok(())
}
