//! Saying that a peer cannot be reached, long before the requests that wait for it time out.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sealwire_proto::Identity;
use tokio::sync::broadcast::{self, error::RecvError};

use super::Network;
use super::warnings::Warnings;
use crate::engine::Query;

/// A peer that is back within this, as after a restart, is not worth a word.
pub const QUIET_OUTAGE: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_secs(3600);
/// A listener that falls further behind hears of its peer's next failure.
const FAILURES_KEPT: usize = 64;

pub struct Outages {
    warnings: Mutex<Warnings>,
    failures: broadcast::Sender<(Identity, String)>,
}

impl Outages {
    pub fn new() -> Self {
        let failures = broadcast::Sender::new(FAILURES_KEPT);
        Self { warnings: Mutex::new(Warnings::new(REMINDER)), failures }
    }

    pub fn note_recovery(&self, peer: Identity) {
        self.warnings.lock().note_recovery(peer);
    }
}

impl Network {
    /// Warns once, if a request waits. A caller that has left before its reply is no trouble.
    pub(super) async fn report_outage(&self, peer: Identity, cause: &str) {
        let Outages { warnings, failures } = &self.outages;
        drop(failures.send((peer, cause.into())));
        let has_room = warnings.lock().has_room(peer, Instant::now());
        if has_room
            && self.queue.query(Query::HasRequestsFor(peer)).await.unwrap_or(false)
            && warnings.lock().is_news(peer, Instant::now())
        {
            tracing::warn!(%peer, cause, "cannot reach a peer, and keeps trying");
        }
    }

    /// The cause of the next failure to reach `peer` that is worth a warning.
    pub async fn next_outage(&self, peer: Identity) -> String {
        let mut failures = self.outages.failures.subscribe();
        loop {
            match failures.recv().await {
                Ok((of, cause)) if of == peer => return cause,
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => unreachable!("the network has the sender"),
            }
        }
    }
}
