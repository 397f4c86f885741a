//! A relay with its own TLS, in a third process: what it adds to a call, what it leaves of `send`,
//! and what idle nodes cost it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealwire::internal::relay::{IdleHosts, Relay, RelayOptions};
use sealwire::{Directory, Identity, Node, PathKind, Peer};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::Case;
use crate::harness::child::{Child, Parent, Role};
use crate::harness::load::{Load, Measured, median, nothing_left};
use crate::harness::pair::{Pair, join};
use crate::harness::receiver::{Receiver, Setup, through_relays};
use crate::harness::usage::{CpuMeter, memory_mib};
use crate::harness::workload::{Payloads, WINDOW};
use crate::harness::{Bench, Report};

const TURNS: u32 = 15;
const IDLE_NODES: usize = 5000;
/// About what a lone call has on the wire.
const ECHO_BYTES: usize = 1024;
/// Beside one for each idle node.
const SPARE_DESCRIPTORS: u64 = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(90);
/// Idle nodes ping once in five seconds, so a full run watches them for longer.
const IDLE_DURATIONS: u32 = 4;

const RELAY: Role = Role { name: "relay", run: |parent| Box::pin(relay(parent)) };
const ECHO: Role = Role { name: "tcp-echo", run: |parent| Box::pin(echo(parent)) };

pub const CASES: &[Case] = &[Case {
    name: "relay",
    about: "sends and lone calls through a relay with TLS, and 5,000 idle nodes at one",
    run: |bench| Box::pin(run(bench)),
    roles: &[RELAY, ECHO],
}];

#[derive(Serialize, Deserialize)]
struct RelaySetup {
    allow: Vec<Identity>,
    tls: (PathBuf, PathBuf),
}

async fn run(bench: &Bench) -> Result<Report> {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let tls = (bench.path("relay.pem"), bench.path("relay.key"));
    std::fs::write(&tls.0, issued.cert.pem())?;
    std::fs::write(&tls.1, issued.signing_key.serialize_pem())?;

    let (direct_call, call, added, direct_send, send) = {
        let beside = bench.again()?;
        let direct = Pair::start(bench).await?;
        let (_relay, relayed) = start_relayed(&beside, &tls).await?;
        let (direct_call, call, added) = lone_calls(bench, [&direct, &relayed]).await?;
        let send = async |pair: &Pair| {
            pair.measure(bench, WINDOW, async |number| pair.send(number).await).await
        };
        let sends = (send(&direct).await?, send(&relayed).await?);
        let peers = relayed.task.node().status().await?.peers;
        ensure!(peers.iter().any(|it| it.path == Some(PathKind::Relay)), "it has left the relay");
        (direct_call, call, added, sends.0, sends.1)
    };
    let tcp = tcp_round_trip(bench).await?;
    let (memory, cpu) = idle(bench, &tls).await?;
    Ok(Report::from(send)
        .beside("baseline", direct_send)
        .with("lone_p50_us", call)
        .with("lone_direct_p50_us", direct_call)
        .with("lone_added_us", added)
        .with("tcp_round_trip_us", tcp.p50_us)
        .with("allowed_added_us", 2.0 * tcp.p50_us + 200.0)
        .with("idle_memory_mib", memory)
        .with("idle_cpu_percent", cpu))
}

/// The p50 of each pair, and what the second adds. They take turns, since a disk's pace drifts by more
/// than that, and each figure is the median over the turns.
async fn lone_calls(bench: &Bench, pairs: [&Pair; 2]) -> Result<(f64, f64, f64)> {
    let mut p50s = [Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        for (pair, p50s) in pairs.iter().zip(&mut p50s) {
            let load = pair.load(1, async |number| pair.call(number).await).await?;
            p50s.push(load.measure_for(bench.duration() / TURNS).await?.p50_us);
        }
    }
    let added = p50s[0].iter().zip(&p50s[1]).map(|(first, second)| second - first).collect();
    let [first, second] = p50s;
    let [first, second, added] =
        [first, second, added].map(|mut all| median(&mut all).expect("there were turns"));
    Ok((first, second, added))
}

async fn start_relay(allow: Vec<Identity>, tls: &(PathBuf, PathBuf)) -> Result<(Child, String)> {
    let relay = Child::start(&RELAY, &RelaySetup { allow, tls: tls.clone() })?;
    let url = relay.receive().await?;
    Ok((relay, url))
}

async fn start_relayed(bench: &Bench, tls: &(PathBuf, PathBuf)) -> Result<(Child, Pair)> {
    let setup = Setup::new(bench);
    let identity = Directory::new(&setup.directory).init()?.identity();
    let (relay, url) = start_relay(vec![identity], tls).await?;
    let mut receiver =
        Receiver::start(&Setup { relay: Some((url.clone(), tls.0.clone())), ..setup }).await?;
    receiver.peer = Peer::new(identity, [url])?;
    let sender = through_relays(Node::builder(bench.path("sender")), &tls.0).start().await?;
    let task = join(bench, &sender, &receiver, "main")?;
    Ok((relay, Pair { task, receiver, payloads: Payloads::new(bench)? }))
}

async fn tcp_round_trip(bench: &Bench) -> Result<Measured> {
    let echo = Child::start(&ECHO, &())?;
    let stream = TcpStream::connect(echo.receive::<String>().await?).await?;
    stream.set_nodelay(true)?;
    let stream = Mutex::new(stream);
    let exchange = async |_| {
        let (mut stream, mut bytes) = (stream.lock().await, [0; ECHO_BYTES]);
        stream.write_all(&bytes).await?;
        stream.read_exact(&mut bytes).await?;
        Ok(())
    };
    Load::new(1, exchange, nothing_left).measure(bench).await
}

/// The relay's resident memory, and its share of a core.
async fn idle(bench: &Bench, tls: &(PathBuf, PathBuf)) -> Result<(f64, f64)> {
    let count = bench.sized(IDLE_NODES);
    sealwire_os::descriptor::raise_limit();
    let needed = count as u64 + SPARE_DESCRIPTORS;
    let has_room = sealwire_os::descriptor::limit().is_none_or(|limit| limit >= needed);
    ensure!(has_room, "this case needs {needed} descriptors; raise `ulimit -Hn`");
    let keys: Vec<_> = (0..count).map(|number| bench.key(&format!("idle {number}"))).collect();
    let (relay, url) = start_relay(keys.iter().map(|key| key.identity()).collect(), tls).await?;
    let hosts = IdleHosts::start(&url, &tls.0, &keys)?;
    let start = Instant::now();
    while hosts.connected() < count {
        ensure!(
            start.elapsed() < CONNECT_TIMEOUT,
            "only {} nodes have connected",
            hosts.connected()
        );
        sleep(Duration::from_millis(20)).await;
    }
    let meter = CpuMeter::start(relay.id())?;
    sleep(bench.duration() * IDLE_DURATIONS).await;
    ensure!(hosts.connected() == count, "the relay has lost idle nodes");
    Ok((memory_mib(relay.id())?, meter.percent()?))
}

async fn relay(mut parent: Parent) -> Result<()> {
    let RelaySetup { allow, tls } = parent.receive().await?;
    let listen = "127.0.0.1:0".into();
    let options = RelayOptions { listen, allow, tls: Some(tls), ..RelayOptions::default() };
    let relay = Relay::start(options).await?;
    parent.tell(&relay.url())?;
    parent.answer(|| ()).await
}

async fn echo(parent: Parent) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    parent.tell(&listener.local_addr()?)?;
    let (mut stream, _) = listener.accept().await?;
    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = stream.split();
    tokio::io::copy(&mut reader, &mut writer).await?;
    Ok(())
}
