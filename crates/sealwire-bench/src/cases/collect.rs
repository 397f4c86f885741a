//! One collector behind twenty nodes, with its own PostgreSQL.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use sealwire::audit::{Collection, Collector};
use sealwire::internal::log::postgres::Database;
use sealwire::{Grant, Node, Payload, Peer, Request, hours};
use sealwire_test_postgres::Server;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::Case;
use crate::harness::child::{Child, Parent, Role};
use crate::harness::load::{Latencies, Load, nothing_left};
use crate::harness::receiver::{DISCARD, ECHO};
use crate::harness::workload::{Authority, Payloads};
use crate::harness::{Bench, Report, usage};

pub const CASES: &[Case] = &[Case {
    name: "collect",
    about: "one collector and PostgreSQL behind 20 nodes that each send 500 messages a second",
    run: |bench| Box::pin(collect(bench)),
    roles: &[ROLE],
}];

const ROLE: Role = Role { name: "collector", run: |parent| Box::pin(follow(parent)) };

const NODES: usize = 20;
/// At each tick, each node sends this many to the next.
const BURST: usize = 50;
const TICK: Duration = Duration::from_millis(100);
/// The load lasts this many times `--seconds`, since the collector asks each node once a second.
const LENGTH: u32 = 4;
/// What each node has sent before the collector starts.
const BACKLOG: usize = 10_000;
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(300);

type Setup = (std::path::PathBuf, String, String, Vec<Peer>);

async fn follow(mut parent: Parent) -> Result<()> {
    let (directory, url, grant, peers): Setup = parent.receive().await?;
    let (node, grant) = (Node::builder(directory).start().await?, grant.parse::<Grant>()?);
    let collector = Collector::new(&node, Collection::create(&url).await?).under(&grant);
    Ok(try_join_all(peers.iter().map(|peer| collector.follow(peer))).await.map(drop)?)
}

async fn collect(bench: &Bench) -> Result<Report> {
    let (authority, payloads) = (Authority::new(bench), Payloads::new(bench)?);
    let server = Server::start_in(&bench.path(""), &super::postgres::SETTINGS)?;
    let start = |number| {
        let node = Node::builder(bench.path(&format!("node-{number}"))).listen("127.0.0.1:0");
        let root = authority.root.identity();
        let node = node.trust(root, "work.*").trust(root, "sealwire.audit.*");
        node.handle("work.*", async |_: Request<Payload>| Ok(())).start()
    };
    let nodes = try_join_all((0..bench.sized(NODES).max(2)).map(start)).await?;
    let mut routes = Vec::new();
    for (number, (node, next)) in nodes.iter().zip(nodes.iter().cycle().skip(1)).enumerate() {
        let chain = authority.chain(&format!("task-{number}"), node.identity(), next.identity())?;
        routes.push((node.join(&chain)?, next.peer()));
    }
    let sent = Cell::new(0);
    let send = async |number: u64| {
        let (task, peer) = &routes[number as usize / BURST % routes.len()];
        task.send(peer, ECHO, payloads.get(number)).await?;
        sent.set(sent.get() + 1);
        Ok(())
    };
    let round = (nodes.len() * BURST) as u64;
    let load = Load::new(round as usize, send, nothing_left);
    load.run_count(nodes.len() * bench.sized(BACKLOG)).await?;

    Collection::create(&server.url()).await?;
    let client = server.url().parse::<Database>()?.connect().await?;
    // Returns once the database has all that the logs have now.
    let caught_up = async || {
        let heads = try_join_all(nodes.iter().map(Node::head)).await?;
        let (owners, sizes): (Vec<_>, Vec<_>) =
            heads.iter().map(|head| (head.owner.to_string(), head.size as i64)).unzip();
        let behind = "SELECT count(*) FROM unnest($1::text[], $2::bigint[]) AS it (node, size) \
            LEFT JOIN sealwire_audit.logs USING (node) WHERE coalesce(entries, 0) < size";
        let began = Instant::now();
        // A log may end in the collector's own last read, which it fetches only with further news.
        let news = routes.iter().map(|(task, peer)| task.send(peer, DISCARD, payloads.get(0)));
        try_join_all(news.map(IntoFuture::into_future)).await?;
        while client.query_one(behind, &[&owners, &sizes]).await?.get::<_, i64>(0) > 0 {
            ensure!(began.elapsed() < TIMEOUT, "the collector never caught up");
            sleep(LOOK_INTERVAL).await;
        }
        Ok(began.elapsed())
    };
    let directory = bench.path("collector");
    let collector = Node::builder(&directory).issuer()?.identity();
    let grant = authority.root.grant(collector).allow("sealwire.audit.*").ttl(hours(24)).issue()?;
    let setup: Setup = (
        directory.clone(),
        server.url(),
        grant.to_string(),
        nodes.iter().map(Node::peer).collect(),
    );
    let collector = Child::start(&ROLE, &setup)?;
    // Each message is an envelope in two logs.
    let backlog = 2 * sent.get();
    let catch_up_per_second = backlog as f64 / caught_up().await?.as_secs_f64();

    let (lags, is_loaded) = (RefCell::new(Latencies::default()), Cell::new(true));
    let (cpu, began) = (usage::CpuMeter::start(collector.id())?, Instant::now());
    let paced = async {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while began.elapsed() < LENGTH * bench.duration() {
            ticks.tick().await;
            try_join_all((0..round).map(send)).await?;
        }
        is_loaded.set(false);
        anyhow::Ok(began.elapsed())
    };
    let watch = async {
        while is_loaded.get() {
            let lag = caught_up().await?;
            lags.borrow_mut().record(lag);
            sleep(TICK).await;
        }
        anyhow::Ok(())
    };
    let (loaded, ()) = tokio::try_join!(paced, watch)?;
    let count = "SELECT count(*) FROM sealwire_audit.envelopes WHERE capability = $1";
    // The last look may have begun before the last burst.
    caught_up().await?;
    let (collected, cpu_percent) = (began.elapsed(), cpu.percent()?);
    let rows = client.query_one(count, &[&ECHO]).await?.get::<_, i64>(0) as u64;
    ensure!(rows == 2 * sent.get(), "{} messages were sent, and there are {rows} rows", sent.get());
    let size = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class \
        WHERE relnamespace = 'sealwire_audit'::regnamespace AND relkind = 'r'";
    let database_bytes = client.query_one(size, &[]).await?.get::<_, i64>(0) as f64;

    let rate = |span: Duration| (rows - backlog) as f64 / span.as_secs_f64();
    let mut measured = lags.borrow().over(loaded);
    measured.per_second = rate(collected);
    Ok(Report::from(measured)
        .with("nodes", nodes.len())
        .with("nodes_per_second", rate(loaded))
        .with("catch_up_per_second", catch_up_per_second)
        .with("collector_cpu_percent", cpu_percent)
        .with("collector_memory_mib", usage::peak_memory_mib(collector.id())?)
        .with("collector_log_bytes", usage::disk_bytes(&directory)? as f64 / rows as f64)
        .with("database_bytes", database_bytes / rows as f64))
}
