//! How a node is doing.

use std::sync::Arc;

use sealwire_log::Reader;
use sealwire_log::internal::ReaderExt;

use crate::engine::Query;
use crate::engine::queue::Queue;
use crate::issuer::standing::Standing;
use crate::model::limits::RENEWAL_CHECK_INTERVAL;
use crate::model::status::clock_reading;
use crate::{Issuer, Node, PathKind, RelayStatus, Result, Status, Time};

/// How far back a stopped node's receipts and standing grants are looked for.
const RECENT_ENTRIES: u64 = 256;

impl Node {
    /// Its state, head, backlog and peers. It fails with the cause while the node's log has failed.
    pub async fn status(&self) -> Result<Status> {
        let mut status = *self.queue().query::<Box<Status>>(Query::Status).await?;
        status.address = self.address();
        status.relays = self.relays();
        status.monitor = self.monitor_address();
        status.standing_grants = self.issuer().standing().list(self.issuer().now());
        status.name_peers(&self.aliases());
        for connection in self.connected_peers() {
            let peer = status.peer(connection.identity);
            peer.connected = Some(connection.address);
            peer.path =
                Some(if connection.relay.is_some() { PathKind::Relay } else { PathKind::Direct });
            peer.relay = connection.relay;
            peer.round_trip_seconds = Some(connection.round_trip.as_secs_f64());
        }
        Ok(status)
    }

    /// The relays at which it is to be reachable. Among members, the one that has the log is there
    /// for all.
    pub fn relays(&self) -> Vec<RelayStatus> {
        let place = self.core.place.lock();
        place.network.as_ref().map_or_else(|| place.relays.clone(), |network| network.relays())
    }
}

impl Status {
    /// Fills in a stopped node's clock differences and standing grants from the end of its log. It blocks.
    pub(crate) fn read_recent(&mut self, reader: &Reader, now: Time) -> Result<()> {
        let standing = Standing::default();
        for entry in reader.scan(reader.size().saturating_sub(RECENT_ENTRIES)) {
            let (_, entry) = entry?;
            entry.each_outflow(|outflow| {
                standing.note(outflow.chain, self.identity);
            });
            if let Some((peer, ahead)) = clock_reading(&entry) {
                self.peer(peer).clock_ahead_seconds = Some(ahead);
            }
        }
        self.standing_grants = standing.list(now);
        Ok(())
    }
}

/// Runs for as long as the node does, which may open no task while its standing grant runs out.
pub(crate) async fn keep_watching_standing(issuer: Issuer, queue: Arc<Queue>) {
    while queue.is_open() {
        issuer.warn_of_standing();
        tokio::time::sleep(RENEWAL_CHECK_INTERVAL).await;
    }
}
