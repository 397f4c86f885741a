//! Assembling a node: its built-in handlers, its control socket, its monitor and its upkeep.

use futures_util::FutureExt;

use super::control::Server;
use super::monitor::{self, Monitor};
use crate::directory::lock::{REPLICA, try_lock};
use crate::directory::socket::{REPLICA_SOCKET, SOCKET};
use crate::model::limits::LINK_BEAT;
use crate::node::built_in;
use crate::node::membership::Upkeep;
use crate::{Directory, Node, NodeBuilder, Result, Role, audit};

impl NodeBuilder {
    /// Opens the log and starts serving. On first use it makes the directory, the key and the log.
    /// It waits for a command that is using the directory. If another node runs there, this one
    /// joins it as a member, and takes the log when that stops.
    ///
    /// If a node elsewhere has the log in PostgreSQL, this one stands by, and returns when it takes
    /// over. In a [`pool`](Self::pool) it joins that node.
    pub async fn start(self) -> Result<Node> {
        start_or_give_up(self, std::future::pending()).await
    }
}

/// Like [`NodeBuilder::start`], but one that is waiting fails as `Stopped` once `give_up` completes.
pub async fn start_or_give_up(
    builder: NodeBuilder,
    give_up: impl Future<Output = ()>,
) -> Result<Node> {
    let handlers = built_in::handlers().into_iter().chain(audit::handlers());
    let prepared = builder.prepare(handlers).await?;
    let (wanted, meters) = (prepared.monitor.clone(), prepared.meters.clone());
    let monitor = match &wanted {
        Some(_) if prepared.is_joining() => None,
        Some(address) => match Monitor::start(address, meters.clone()).await {
            Err(_) if prepared.is_pooled => None,
            started => Some(started?),
        },
        None => None,
    };
    let is_pooled = prepared.is_pooled && !builder.is_command;
    let node = builder.launch(prepared, begin_duties, give_up).await?;
    // The newest start says whom a pool trusts, as it does for one process.
    if node.role() == Some(Role::Replica) && node.core.builder.options.serves() {
        node.reload().await?;
    }
    if let Some(directory) = node.core.builder.directory.clone().filter(|_| is_pooled) {
        answer_commands_as_replica(&node, directory)?;
    }
    match (monitor, wanted) {
        (Some(monitor), _) => monitor.watch(&node),
        (None, Some(address)) => monitor::start_when_free(&node, address, meters).await?,
        (None, None) => {}
    }
    if node.core.builder.options.serves() {
        let address = node.address().map(tracing::field::display);
        tracing::info!(identity = %node.identity(), address, "serving");
    }
    Ok(node)
}

/// One process of a directory does, and another takes its place when it goes.
fn answer_commands_as_replica(node: &Node, directory: Directory) -> Result<()> {
    let node = node.borrowed();
    let try_answer = move |node: &Node| -> Result<bool> {
        let Some(lock) = try_lock(&directory, REPLICA)? else { return Ok(false) };
        node.hold((Server::start(&directory, REPLICA_SOCKET, node)?, lock));
        Ok(true)
    };
    if !try_answer(&node)? {
        tokio::spawn(async move {
            while node.queue().is_open() && !try_answer(&node).unwrap_or(false) {
                tokio::time::sleep(LINK_BEAT).await;
            }
        });
    }
    Ok(())
}

fn begin_duties(node: &Node) -> Result<(Box<dyn Send>, Upkeep)> {
    let builder = &node.core.builder;
    // A command's node is served by the command, which waits for what it has accepted.
    let directory = builder.directory.as_ref().filter(|_| !builder.is_command);
    let server = directory.map(|directory| Server::start(directory, SOCKET, node)).transpose()?;
    let node = node.borrowed();
    let upkeep = async move {
        audit::start_retention(&node).await;
        audit::start_trimming(&node);
    };
    Ok((Box::new(server), upkeep.boxed()))
}
