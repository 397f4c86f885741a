//! Assembling a node: its built-in handlers, its control socket, its monitor and its upkeep.

use super::control::Server;
use super::monitor::Monitor;
use crate::node::built_in;
use crate::{Node, NodeBuilder, Result, audit};

impl NodeBuilder {
    /// Opens the log and starts serving. On first use it makes the directory, the key and the log.
    /// It waits for a command that is using the directory, and fails if another node is.
    ///
    /// If another node has the log in PostgreSQL, this one stands by, and returns when it takes over.
    pub async fn start(self) -> Result<Node> {
        start_or_give_up(self, std::future::pending()).await
    }
}

/// Like [`NodeBuilder::start`], but a standby fails as `Stopped` once `give_up` completes.
pub async fn start_or_give_up(
    builder: NodeBuilder,
    give_up: impl Future<Output = ()>,
) -> Result<Node> {
    let handlers = built_in::handlers().into_iter().chain(audit::handlers());
    let prepared = builder.prepare(handlers).await?;
    let monitor = match &prepared.monitor {
        Some(address) => Some(Monitor::start(address, prepared.meters.clone()).await?),
        None => None,
    };
    let node = builder.launch(prepared, give_up).await?;
    let builder = &node.core.builder;
    // A command's node is served by the command, which waits for what it has accepted.
    if let Some(directory) = builder.directory.as_ref().filter(|_| !builder.is_command) {
        node.hold(Server::start(directory, &node)?);
    }
    if let Some(monitor) = monitor {
        *node.core.monitor_address.lock() = Some(monitor.address);
        node.hold(monitor.watching(&node));
    }
    if builder.options.serves() {
        let address = node.address().map(tracing::field::display);
        tracing::info!(identity = %node.identity(), address, "serving");
    }
    audit::start_retention(&node).await;
    audit::start_trimming(&node);
    Ok(node)
}
