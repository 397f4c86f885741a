//! Coming back to a peer that took this node's session and then turned it away.
//!
//! Each session is logged, so one that is redialled at the usual pace would fill the log.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use sealwire_proto::Identity;
use tokio::time::{sleep, timeout};

use super::Network;
use crate::engine::Query;

/// The first and the longest wait before dialling again.
const PAUSE_FIRST: Duration = Duration::from_secs(1);
const PAUSE_LONGEST: Duration = Duration::from_secs(60);
/// How long the next session must last before it is logged with nothing to send.
const TRIAL: Duration = Duration::from_secs(10);
/// How often the engine is asked whether it has something to send.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10 * 60);

/// The last rebuff of each peer, and the pause that it asks for.
#[derive(Default)]
pub struct Rebuffs(Mutex<HashMap<Identity, (Instant, Duration)>>);

impl Rebuffs {
    /// Returns whether it is one of a series.
    pub fn note(&self, peer: Identity, now: Instant) -> bool {
        let mut all = self.0.lock();
        all.retain(|_, (last, _)| now - *last < FORGOTTEN_AFTER);
        let pause = all.get(&peer).map_or(PAUSE_FIRST, |(_, pause)| PAUSE_LONGEST.min(*pause * 2));
        all.insert(peer, (now, pause)).is_some()
    }

    pub fn forget(&self, peer: &Identity) {
        self.0.lock().remove(peer);
    }

    /// What is left of the pause. `None` if there has been no rebuff of late.
    fn pause(&self, peer: &Identity, now: Instant) -> Option<Duration> {
        let (last, pause) = *self.0.lock().get(peer)?;
        (now - last < FORGOTTEN_AFTER).then(|| pause.saturating_sub(now - last))
    }
}

impl Network {
    /// Waits out the pause, or until there is something new to send.
    pub(super) async fn pause_after_rebuff(&self, peer: Identity) {
        let Some(pause) = self.rebuffs.pause(&peer, Instant::now()) else { return };
        let newest = self.newest_unreceipted(peer).await;
        let uneven = pause.mul_f32(rand::random_range(0.75..1.0));
        drop(timeout(uneven, self.await_burst(peer, newest)).await);
    }

    /// After a rebuff, waits until a new session has lasted or has something to carry.
    pub(super) async fn await_trial(&self, peer: Identity) {
        if self.rebuffs.pause(&peer, Instant::now()).is_some() {
            drop(timeout(TRIAL, self.await_burst(peer, 0)).await);
        }
    }

    async fn await_burst(&self, peer: Identity, after: u64) {
        while self.newest_unreceipted(peer).await <= after {
            sleep(LOOK_INTERVAL).await;
        }
    }

    async fn newest_unreceipted(&self, peer: Identity) -> u64 {
        self.queue.query(Query::NewestUnreceipted(peer)).await.unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::{TURNED_AWAY, close_with};
    use crate::testing::Swarm;
    use crate::{Code, Node};

    #[test]
    fn the_pause_doubles_up_to_its_limit_and_is_forgotten() {
        let rebuffs = Rebuffs::default();
        let peer = Identity([1; 32]);
        let now = Instant::now();
        let pauses = [(); 8].map(|()| {
            rebuffs.note(peer, now);
            rebuffs.pause(&peer, now).unwrap().as_secs()
        });
        assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 60, 60]);
        assert_eq!(rebuffs.pause(&peer, now + FORGOTTEN_AFTER), None);
        assert!(!rebuffs.note(peer, now + FORGOTTEN_AFTER));
    }

    /// Turns away all of the node's peers, as a flood of strangers would.
    fn turn_away(node: &Node) {
        for (connection, _) in node.network().unwrap().connections.lock().by_peer.values() {
            close_with(connection, TURNED_AWAY, "too many strangers");
        }
    }

    async fn eventually(holds: impl AsyncFn() -> bool) {
        let wait = async {
            while !holds().await {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(Duration::from_secs(120), wait).await.expect("it never happened");
    }

    #[tokio::test]
    async fn a_worker_that_is_turned_away_says_why_logs_no_session_and_can_still_call() {
        let swarm = Swarm::new();
        let worker = swarm.node().start().await.unwrap();
        let planner = swarm.node().start().await.unwrap();
        worker.connect(&planner, Duration::from_secs(120)).await.unwrap();
        let entries = async || worker.status().await.unwrap().entries;
        let before = entries().await;
        let queue = worker.queue();
        let session = async || {
            queue.query::<Result<(), Option<String>>>(Query::Session(planner.identity())).await
        };
        let told = Err(Some("it closed the connection: too many strangers".into()));
        for _ in 0..2 {
            turn_away(&planner);
            eventually(async || worker.connected_peers().is_empty()).await;
            eventually(async || session().await.unwrap() == told).await;
            eventually(async || !worker.connected_peers().is_empty()).await;
            // Long enough for its first receipt, as a rule. The test holds either way.
            sleep(LOOK_INTERVAL).await;
        }
        assert_eq!(entries().await, before);

        let task = worker.new_task().open().unwrap();
        let refused = task.call::<()>(&planner, "job", &()).await.unwrap_err();
        assert_eq!(refused.code(), Some(Code::UntrustedRoot));
        assert_eq!(
            worker.network().unwrap().rebuffs.pause(&planner.identity(), Instant::now()),
            None
        );
    }
}
