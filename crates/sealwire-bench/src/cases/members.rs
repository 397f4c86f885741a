//! Calls that are served outside the process which has the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use sealwire::{Keypair, Node, Payload, Peer, Request, hours};

use super::Case;
use crate::harness::child::{Child, Parent, Role};
use crate::harness::load::{Load, Measured, wait_for_count};
use crate::harness::pair::Pair;
use crate::harness::receiver::Setup;
use crate::harness::workload::WINDOW;
use crate::harness::{Bench, Report, usage};

pub const CASES: &[Case] = &[Case {
    name: "members",
    about: "calls served by a local member, beside the log's own process, and by 1,000 remote ones",
    run: |bench| Box::pin(run(bench)),
    roles: &[HOLDER, WORKERS],
}];

/// Has the log, and no handler.
const HOLDER: Role = Role { name: "holder", run: |parent| Box::pin(hold(parent)) };
/// All the remote members, each with a key, a socket and a connection of its own.
const WORKERS: Role = Role { name: "workers", run: |parent| Box::pin(work(parent)) };

const REMOTE_MEMBERS: usize = 1000;
const JOINING_AT_ONCE: usize = 32;
/// What the remote members serve. It waits, as a call to a model does, and replies with its payload.
const JOB: &str = "work.job";
const JOB_TIME: Duration = Duration::from_millis(50);

async fn run(bench: &Bench) -> Result<Report> {
    let other = bench.again()?;
    let alone = Pair::start(&other).await?;
    let setup = Setup::new(bench);
    let holder = Child::start(&HOLDER, &setup)?;
    let service: Peer = holder.receive().await?;
    let joined = Pair::start_with(bench, &setup).await?;

    let calls =
        async |pair: &Pair, window| pair.measure(bench, window, async |n| pair.call(n).await).await;
    let (lone_baseline, lone) = (calls(&alone, 1).await?, calls(&joined, 1).await?);
    let (baseline, local) = (calls(&alone, WINDOW).await?, calls(&joined, WINDOW).await?);
    let (remote, handled) = remotely(bench, &joined, &setup, &service).await?;

    let mean = handled.iter().sum::<u64>() as f64 / handled.len() as f64;
    let share = |count: Option<&u64>| count.map(|&count| count as f64 / mean);
    Ok(Report::from(local)
        .beside("baseline", baseline)
        .with("lone_added_us", lone.p50_us - lone_baseline.p50_us)
        .beside("lone", lone)
        .beside("lone_baseline", lone_baseline)
        .beside("remote", remote)
        .with("remote_members", handled.len())
        .with("remote_mean_calls", mean)
        .with("remote_least_share", share(handled.iter().min()))
        .with("remote_greatest_share", share(handled.iter().max()))
        .with("holder_peak_memory_mib", usage::peak_memory_mib(holder.id())?))
}

/// Also gives the number of calls that each member has served.
async fn remotely(
    bench: &Bench,
    pair: &Pair,
    setup: &Setup,
    service: &Peer,
) -> Result<(Measured, Vec<u64>)> {
    let workers = Child::start(&WORKERS, &(setup, service, bench.sized(REMOTE_MEMBERS)))?;
    workers.receive::<()>().await?;
    let call = async |number| {
        pair.task.call::<Payload>(service, JOB, pair.payloads.get(number)).await?;
        Ok(())
    };
    let total = async || Ok(workers.ask::<Vec<u64>>().await?.iter().sum());
    let settle = async |count| wait_for_count(count, total).await;
    let measured = Load::new(bench.sized(WINDOW), call, settle).measure(bench).await?;
    Ok((measured, workers.ask().await?))
}

async fn hold(mut parent: Parent) -> Result<()> {
    let setup: Setup = parent.receive().await?;
    let node = Node::builder(setup.directory).listen(setup.listen).trust(setup.root, "work.*");
    let node = node.start().await?;
    parent.tell(&node.peer())?;
    parent.answer(|| ()).await
}

async fn work(mut parent: Parent) -> Result<()> {
    let (setup, service, count): (Setup, Peer, usize) = parent.receive().await?;
    let issuer = sealwire::Directory::new(&setup.directory).issuer()?;
    let join = async |_| {
        let (key, handled) = (Keypair::from_seed(&rand::random()), Arc::new(AtomicU64::new(0)));
        let grant = issuer.grant(key.identity()).member(JOB).ttl(hours(1)).issue()?;
        let counter = handled.clone();
        let job = move |request: Request<Payload>| {
            counter.fetch_add(1, Ordering::Relaxed);
            async {
                tokio::time::sleep(JOB_TIME).await;
                Ok(request.args)
            }
        };
        let node = Node::builder(setup.directory.with_file_name("worker")).key(key);
        anyhow::Ok((node.member_of(&service, &grant).handle(JOB, job).start().await?, handled))
    };
    let joining = stream::iter(0..count).map(join).buffer_unordered(JOINING_AT_ONCE);
    let members: Vec<_> = joining.try_collect().await?;
    parent.tell(&())?;
    parent.answer(|| Vec::from_iter(members.iter().map(|it| it.1.load(Ordering::Relaxed)))).await
}
