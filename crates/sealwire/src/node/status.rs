//! How a node is doing.

use sealwire_log::Reader;
use sealwire_log::internal::ReaderExt;

use crate::engine::Query;
use crate::model::status::clock_reading;
use crate::{Node, Result, Status};

/// How far back a stopped node's receipts are looked for.
const RECENT_ENTRIES: u64 = 256;

impl Node {
    /// Its state, head, backlog and peers. It fails with the cause while the node's log has failed.
    pub async fn status(&self) -> Result<Status> {
        let mut status = *self.queue().query::<Box<Status>>(Query::Status).await?;
        status.address = self.address();
        status.monitor = self.monitor_address();
        status.name_peers(&self.aliases());
        for connection in self.connected_peers() {
            let peer = status.peer(connection.identity);
            peer.connected = Some(connection.address);
            peer.round_trip_seconds = Some(connection.round_trip.as_secs_f64());
        }
        Ok(status)
    }
}

impl Status {
    /// Fills in a stopped node's clock differences from the last receipts in its log. It blocks.
    pub(crate) fn read_clocks(&mut self, reader: &Reader) -> Result<()> {
        for entry in reader.scan(reader.size().saturating_sub(RECENT_ENTRIES)) {
            let (_, entry) = entry?;
            if let Some((peer, ahead)) = clock_reading(&entry) {
                self.peer(peer).clock_ahead_seconds = Some(ahead);
            }
        }
        Ok(())
    }
}
