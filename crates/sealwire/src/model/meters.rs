//! What a node counts, and its exposition for Prometheus. Every label's values are a fixed list, so no
//! peer can add a series.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use sealwire_proto::envelope::Kind;
use sealwire_proto::record::{Entry, Event, Received};
use sealwire_proto::{Code, Identity, Outcome};

use crate::model::status::clock_reading;
use crate::{MemberState, Role, State, Status};

/// The media types of a health check's answer, and of an exposition.
pub const TEXT: &str = "text/plain; charset=utf-8";
pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Label = [(&'static str, &'static str); 1];

/// It outlives an engine whose log is opened again.
pub struct Meters {
    counts: Mutex<Counts>,
    commits: Histogram,
}

#[derive(Default)]
struct Counts {
    received: [u64; Code::ALL.len()],
    receipted: [u64; Code::ALL.len()],
    ended: [u64; Outcome::ALL.len()],
    sent: u64,
    abandoned: u64,
    strangers_dropped: u64,
    forks: u64,
    log_failures: u64,
    clocks: HashMap<Identity, f64>,
}

impl Default for Meters {
    fn default() -> Self {
        // From 50 µs to 3 s.
        let commits = Histogram::new(exponential_buckets(50e-6, 2.0, 17));
        Self { counts: Mutex::default(), commits }
    }
}

impl Meters {
    /// Takes one lock, which only a scrape contends for, however many envelopes `entry` has.
    pub fn note(&self, entry: &Entry) {
        let counts = &mut *self.counts.lock();
        match entry.event() {
            Event::Received(received) => {
                let mut first = 0;
                for alike in received.judgement.verdicts.chunk_by(|a, b| a.code == b.code) {
                    counts.received[alike[0].code as usize] += alike.len() as u64;
                    if alike[0].code != Code::Admitted {
                        tell_of(received, first, alike.len());
                    }
                    first += alike.len();
                }
            }
            Event::Garbled { carrier, verdict, .. } => {
                counts.received[verdict.code as usize] += 1;
                tracing::info!(verdict = %verdict.code, %carrier, "not admitted");
            }
            Event::Sent(sent) => {
                counts.sent += sent.burst.count() as u64;
                if sent.burst.route.lane.stream.carries_replies() {
                    for message in sent.burst.messages() {
                        if let Kind::Reply { ending: Some(ending), .. } = &message.envelope.kind {
                            counts.ended[ending.outcome as usize] += 1;
                        }
                    }
                }
            }
            Event::Finished { requests } => {
                for alike in requests.chunk_by(|a, b| a.1.outcome == b.1.outcome) {
                    counts.ended[alike[0].1.outcome as usize] += alike.len() as u64;
                }
            }
            Event::Receipted { receipt, .. } => {
                counts.clocks.extend(clock_reading(entry));
                for burst in &receipt.bursts {
                    for alike in burst.leaf.verdicts.chunk_by(|a, b| a.code == b.code) {
                        counts.receipted[alike[0].code as usize] += alike.len() as u64;
                    }
                }
            }
            Event::Abandoned { bursts, .. } => counts.abandoned += bursts.len() as u64,
            Event::StrangersDropped { bursts } => counts.strangers_dropped += bursts,
            Event::Forked { .. } => counts.forks += 1,
            Event::Forgotten(saved) => {
                for peer in &saved.peers {
                    counts.clocks.remove(&peer.identity);
                }
            }
            _ => {}
        }
    }

    pub fn note_commit(&self, took: Duration) {
        self.commits.observe(took.as_secs_f64());
    }

    pub fn note_log_failure(&self) {
        self.counts.lock().log_failures += 1;
    }

    pub fn clock_ahead(&self, peer: &Identity) -> Option<f64> {
        self.counts.lock().clocks.get(peer).copied()
    }

    /// In the OpenMetrics text format. With no `status`, what only the engine knows is left out.
    pub fn exposition(&self, state: State, status: Option<&Status>) -> String {
        let mut registry = Registry::with_prefix("sealwire");
        let states = Family::<Label, Gauge>::default();
        for &each in State::ALL {
            states.get_or_create(&[("state", each.as_str())]).set((each == state).into());
        }
        registry.register("state", "1 for the state that the node is in", states);
        let ready = ConstGauge::new(i64::from(state.is_ready()));
        registry.register("ready", "Whether the node takes work", ready);
        registry.register("commit_seconds", "Time to make a commit durable", self.commits.clone());
        self.counts.lock().register(&mut registry);
        status.into_iter().for_each(|status| register_status(status, &mut registry));
        let mut text = String::new();
        encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

/// Names no key, principal or field, since those are the sender's free text.
#[cold]
fn tell_of(received: &Received, first: usize, envelopes: usize) {
    let Some(message) = received.burst.message(first) else { return };
    tracing::info!(
        verdict = %received.judgement.verdicts[first].code,
        envelopes,
        carrier = %received.carrier,
        capability = %message.scope.capability,
        task = %message.scope.task.uuid,
        "not admitted"
    );
}

impl Counts {
    fn register(&self, registry: &mut Registry) {
        let mut family = |name, help, label, words: Vec<&'static str>, counts: &[u64]| {
            let family = Family::<Label, Counter>::default();
            for (word, count) in words.into_iter().zip(counts) {
                family.get_or_create(&[(label, word)]).inc_by(*count);
            }
            registry.register(name, help, family);
        };
        let codes = || Code::ALL.iter().map(|it| it.as_str()).collect();
        let outcomes = Outcome::ALL.iter().map(|it| it.as_str()).collect();
        family("received", "Envelopes judged here", "verdict", codes(), &self.received);
        family("receipted", "Sent envelopes with a receipt", "verdict", codes(), &self.receipted);
        family("requests_ended", "Received requests that ended", "outcome", outcomes, &self.ended);
        for (name, help, count) in [
            ("sent", "Envelopes sealed", self.sent),
            ("abandoned_bursts", "Sent bursts given up with no receipt", self.abandoned),
            ("dropped_bursts", "Strangers' bursts that got no verdict", self.strangers_dropped),
            ("peer_forks", "Peers' heads that did not extend their last", self.forks),
            ("log_failures", "Times that the log failed", self.log_failures),
        ] {
            registry.register(name, help, ConstCounter::new(count));
        }
    }
}

fn register_status(status: &Status, registry: &mut Registry) {
    let Status { entries, backlog, peers, disk, standing_grants, relays, .. } = status;
    let ending = standing_grants.iter().filter(|grant| grant.needs_renewal).count();
    let connected = peers.iter().filter(|peer| peer.connected.is_some()).count();
    let unreachable = peers.iter().filter(|peer| peer.trouble.is_some()).count();
    let relayed = peers.iter().filter(|peer| peer.relay.is_some()).count();
    let lost_relays = relays.iter().filter(|relay| !relay.is_connected).count();
    for (name, help, value) in [
        ("log_entries", "Entries in the log", *entries),
        ("requests_queued", "Admitted requests whose handlers have not started", backlog.queued),
        ("requests_running", "Requests whose handlers run", backlog.running),
        ("unreceipted", "Sent envelopes that have no receipt", backlog.unreceipted),
        ("calls_open", "Sent requests that wait for their last reply", backlog.calls),
        ("posts_open", "Admitted sends and posts that have no ending yet", backlog.unended),
        ("revocations_pending", "Receipts owed for this node's revocations", backlog.revocations),
        ("peers_connected", "Peers with a connection", connected as u64),
        ("peers_relayed", "Those of them whose traffic takes a relay", relayed as u64),
        ("relays_unreachable", "Its own relays at which it cannot be reached", lost_relays as u64),
        (
            "peers_unreachable",
            "Peers that it cannot reach, or that take no requests",
            unreachable as u64,
        ),
        ("standing_grants_to_renew", "Standing grants in use that near their end", ending as u64),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let members = Family::<[(&'static str, &'static str); 2], Gauge>::default();
    for &role in Role::ALL {
        for &state in MemberState::ALL {
            let alike = status.members.iter().filter(|it| (it.role, it.state) == (role, state));
            let labels = [("role", role.as_str()), ("state", state.as_str())];
            members.get_or_create(&labels).set(alike.count() as i64);
        }
    }
    registry.register("members", "The processes that serve or call as this node", members);
    if let Some(disk) = disk {
        for (name, help, value) in [
            ("log_bytes", "What the log takes of its disk", disk.log_bytes),
            ("log_max_bytes", "The setting max_log_size", disk.max_log_bytes),
        ] {
            if let Some(value) = value {
                registry.register(name, help, ConstGauge::new(value));
            }
        }
        for (name, help, value) in [
            ("disk_capacity_bytes", "The size of the log's disk", disk.capacity_bytes),
            ("disk_free_bytes", "What is free on it", disk.free_bytes),
            ("disk_reserve_bytes", "What the node holds back on it", disk.reserve_bytes),
            ("disk_low", "Whether it is nearly full", disk.is_low.into()),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
    if let Some(first) = standing_grants.first() {
        let help = "Time until the first standing grant in use expires";
        registry.register("standing_grant_left_seconds", help, ConstGauge::new(first.seconds_left));
    }
    let present = peers.iter().filter(|peer| peer.connected.is_some());
    let widest = present.filter_map(|it| it.clock_ahead_seconds).map(f64::abs).fold(0.0, f64::max);
    let help = "The greatest difference from a connected peer's clock";
    registry.register("clock_difference_seconds", help, ConstGauge::new(widest));
}
