//! The planner, the service and the workers. The planner gives each worker one task, which takes a
//! call to the service, and then revokes that task.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use sealwire::internal::node_in_memory;
use sealwire::{
    Error, Identity, Node, NodeBuilder, Payload, Peer, Request, Task, Time, call::Call,
};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::harness::child::{Parent, Role};

pub const PLANNER: Role = Role { name: "planner", run: |parent| Box::pin(plan(parent)) };
pub const SERVICE: Role = Role { name: "service", run: |parent| Box::pin(serve(parent)) };
/// Workers that are killed.
pub const DOOMED: Role = Role { name: "doomed", run: |parent| Box::pin(work_until_killed(parent)) };

/// Of a task's grants, and the deadline of its calls.
pub const TASK_TTL: Duration = Duration::from_secs(30);
const PAYLOAD_BYTES: usize = 4096;

const JOB: &str = "job.run";
const ECHO: &str = "work.echo";
/// Emits its arguments, and never ends.
const BEGIN: &str = "work.begin";

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub directory: PathBuf,
    pub listen: String,
    pub root: Option<Identity>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Answered once the tasks of `workers` are done and revoked.
    Run { service: Peer, workers: Vec<Peer>, doomed: Vec<Peer> },
    /// The `doomed` have been killed, so their tasks are revoked too.
    GiveUp,
    /// Answered once all of those revocations have stopped waiting for the dead.
    Settle,
    /// Answered with the share of the log's entries that went to this directory.
    Archive(PathBuf),
}

fn node(setup: Setup) -> NodeBuilder {
    let node = Node::builder(setup.directory).listen(setup.listen);
    match setup.root {
        Some(root) => node.trust(root, "work.*"),
        None => node,
    }
}

async fn serve(mut parent: Parent) -> Result<()> {
    let service = node(parent.receive().await?)
        .handle(ECHO, async |request: Request<Payload>| Ok(request.args))
        .handle(BEGIN, async |request: Request<Payload>| {
            request.emit(&request.args).await?;
            std::future::pending::<Result<(), _>>().await
        });
    obey(service.start().await?, parent).await
}

async fn plan(mut parent: Parent) -> Result<()> {
    obey(node(parent.receive().await?).start().await?, parent).await
}

async fn obey(node: Node, mut parent: Parent) -> Result<()> {
    let mut unfinished = Vec::new();
    let mut revoking = JoinSet::new();
    parent.tell(&node.peer())?;
    loop {
        match parent.receive().await? {
            Order::Run { service, workers, doomed } => {
                let begun = doomed.iter().map(|worker| begin_task(&node, &service, worker));
                unfinished = try_join_all(begun).await?;
                try_join_all(workers.iter().map(|worker| run_task(&node, &service, worker)))
                    .await?;
                parent.tell(&())?;
            }
            Order::GiveUp => {
                for task in unfinished.drain(..) {
                    revoking.spawn(give_up(task));
                }
                std::iter::from_fn(|| revoking.try_join_next()).try_for_each(|done| done?)?;
            }
            Order::Settle => {
                while let Some(done) = revoking.join_next().await {
                    done??;
                }
                parent.tell(&())?;
            }
            Order::Archive(to) => {
                let archived = node.archive(to, Time::NEVER).await?;
                parent.tell(&(archived.entries as f64 / node.head().await?.size as f64))?;
            }
        }
    }
}

fn job(task: &Task, service: &Peer, worker: &Peer) -> Result<Call<Payload>> {
    let grant = task.grant(worker).allow("work.*").at(service).issue()?;
    let call = task.call(worker, JOB, &Payload::bytes(vec![7; PAYLOAD_BYTES]));
    Ok(call.delegate(grant).deadline(TASK_TTL))
}

async fn run_task(planner: &Node, service: &Peer, worker: &Peer) -> Result<()> {
    let task = planner.new_task().ttl(TASK_TTL).open()?;
    let reply = job(&task, service, worker)?.await?;
    ensure!(reply.data().len() == PAYLOAD_BYTES, "a worker's reply is wrong");
    task.revoke().timeout(TASK_TTL).await?;
    Ok(())
}

async fn begin_task(planner: &Node, service: &Peer, worker: &Peer) -> Result<Task> {
    let task = planner.new_task().ttl(TASK_TTL).open()?;
    job(&task, service, worker)?.start().await?;
    Ok(task)
}

/// Its worker will never give a receipt.
async fn give_up(task: Task) -> Result<()> {
    match task.revoke().timeout(Duration::ZERO).await {
        Ok(_) | Err(Error::RevocationIncomplete { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// A node with a new key, that is connected to the planner. With `in_call` its job never ends, and
/// says there when it is under way.
pub async fn start_worker(
    planner: &Peer,
    service: &Peer,
    in_call: Option<UnboundedSender<()>>,
) -> Result<Node> {
    let service = service.clone();
    let job = move |request: Request<Payload>| {
        let service = service.clone();
        let in_call = in_call.clone();
        async move {
            let task = request.task();
            let Some(in_call) = in_call else {
                return Ok(task.call::<Payload>(&service, ECHO, &request.args).await?);
            };
            let mut replies = task.stream::<Payload>(&service, BEGIN, &request.args).await?;
            replies.next().await.transpose()?;
            in_call.send(()).ok();
            std::future::pending().await
        }
    };
    let worker = node_in_memory().trust(planner, JOB).handle(JOB, job).start().await?;
    worker.connect(planner, TASK_TTL).await?;
    Ok(worker)
}

async fn work_until_killed(mut parent: Parent) -> Result<()> {
    let (planner, service, count): (Peer, Peer, usize) = parent.receive().await?;
    let (in_call, mut calls) = unbounded_channel();
    let workers = (0..count).map(|_| start_worker(&planner, &service, Some(in_call.clone())));
    let workers = try_join_all(workers).await?;
    parent.tell(&Vec::from_iter(workers.iter().map(Node::identity)))?;
    for _ in 0..count {
        tokio::time::timeout(TASK_TTL, calls.recv()).await.context("a worker got no job")?;
    }
    parent.tell(&())?;
    std::future::pending().await
}
