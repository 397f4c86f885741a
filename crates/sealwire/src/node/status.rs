//! How a running node is doing.

use crate::{Node, Result, Status};

impl Node {
    /// Its state, head, backlog and peers. It fails with the cause while the node's log has failed.
    pub async fn status(&self) -> Result<Status> {
        let mut status = self.queue().ask(|writer| Ok(writer.status())).await?;
        (status.address, status.monitor) = (self.address(), self.monitor_address());
        status.name_peers(&self.aliases());
        for connection in self.connected_peers() {
            let peer = status.peer(connection.identity);
            peer.connected = Some(connection.address);
            peer.round_trip_seconds = Some(connection.round_trip.as_secs_f64());
        }
        Ok(status)
    }
}
