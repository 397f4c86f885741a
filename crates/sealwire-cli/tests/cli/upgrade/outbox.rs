//! What 1.0.0 left in an outbox is delivered. Its deadlines have long passed, so the nodes run in
//! this process, on a clock of their own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealwire::internal::DirectoryExt;
use sealwire::internal::NodeBuilderExt;
use sealwire::testing::Swarm;
use sealwire::{Code, Directory, Grant, Node, NodeBuilder, Request};
use tokio::time::{sleep, timeout};

use super::{in_files, on_postgres};
use crate::support::*;

/// A day after the posts were made, and four weeks before their deadline.
const NOW: &str = "2020-02-04T12:00:00Z";
/// Where the planner's log says that the depot is. A swarm's network is in memory.
const DEPOT: &str = "127.0.0.1:47403";
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(90);

type Shipped = Arc<Mutex<Vec<String>>>;

fn node(swarm: &Swarm, world: &World, name: &str) -> NodeBuilder {
    let directory = Directory::new(world.path(name));
    swarm.node().key(directory.key().unwrap()).storage(directory.storage().unwrap())
}

async fn start_depot(depot: NodeBuilder, shipped: Shipped) -> sealwire::Result<Node> {
    let depot = depot.listen(DEPOT).handle("stock.count", |_: Request<()>| async { Ok(()) });
    let ship = move |request: Request<String>| {
        shipped.lock().unwrap().push(request.args);
        async { Ok(()) }
    };
    depot.handle("stock.ship", ship).start().await
}

/// Runs the nodes until the depot has had all that the outbox holds.
async fn deliver(world: &World, shipped: &Shipped) -> sealwire::Result<()> {
    let swarm = Swarm::new();
    swarm.step_clock(NOW.parse().unwrap());
    let planner = node(&swarm, world, "planner").start().await?;
    let depot = node(&swarm, world, "depot").trust(&planner, "*");
    let depot = start_depot(depot, shipped.clone()).await?;
    while shipped.lock().unwrap().len() < 3
        || planner.revocations().await?[0].receipted != [depot.identity()]
    {
        sleep(Duration::from_millis(10)).await;
    }

    let holder = node(&swarm, world, "first").start().await?;
    let revoked: Grant = world.read("depot-revoked.grant").parse().unwrap();
    let call = holder.join(&revoked)?.call::<()>(&depot, "stock.count", &()).await;
    assert_eq!(call.unwrap_err().code(), Some(Code::Revoked));
    // It follows whatever the outbox still holds.
    planner.new_task().open()?.call::<()>(&depot, "stock.count", &()).await?;
    holder.shutdown().await?;
    planner.shutdown().await?;
    depot.shutdown().await
}

fn assert_delivered_once(world: &World) {
    let (runtime, shipped) = (tokio::runtime::Runtime::new().unwrap(), Shipped::default());
    // The second start must find nothing left to run.
    for _ in 0..2 {
        let delivery = async { timeout(PATIENCE, deliver(world, &shipped)).await };
        runtime.block_on(delivery).expect("it never happened").unwrap();
    }
    let mut shipped = shipped.lock().unwrap();
    shipped.sort();
    assert_eq!(*shipped, ["first", "second", "third"]);
    world.ok("audit verify planner depot first --partial");
}

#[test]
fn it_is_delivered_from_files_and_runs_once() {
    assert_delivered_once(&in_files());
}

#[test]
fn it_is_delivered_from_postgres_and_runs_once() {
    let (world, _server) = on_postgres();
    assert_delivered_once(&world);
}
