//! What a relay counts. Every label's values are a fixed list, and none names a key or an address.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Label = [(&'static str, &'static str); 1];

/// What a connection is.
#[derive(Clone, Copy)]
pub enum Kind {
    Greeting,
    Allowed,
    Holder,
    Caller,
    Guest,
}
const KINDS: [&str; 5] = ["greeting", "allowed", "holder", "caller", "guest"];

/// Why the relay has refused or ended one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    BadProof,
    NotAllowed,
    BadGrant,
    NoHost,
    OverLimit,
    Crowded,
    Stalled,
    Malformed,
    Replaced,
    Released,
}
const CAUSES: [&str; 10] = [
    "bad_proof",
    "not_allowed",
    "bad_grant",
    "no_host",
    "over_limit",
    "crowded",
    "stalled",
    "malformed",
    "replaced",
    "released",
];

pub struct Meters {
    registry: Registry,
    connections: [Gauge; KINDS.len()],
    refusals: [Counter; CAUSES.len()],
    pub forwarded_bytes: Counter,
    pub dropped_bytes: Counter,
    pub throttled_frames: Counter,
}

/// One connection, counted until this is dropped.
pub struct Counted<'a>(&'a Gauge);

impl Meters {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("sealwire_relay");
        let family = Family::<Label, Gauge>::default();
        let connections = KINDS.map(|kind| family.get_or_create(&[("kind", kind)]).clone());
        registry.register("connections", "Open connections", family);
        let family = Family::<Label, Counter>::default();
        let refusals = CAUSES.map(|cause| family.get_or_create(&[("cause", cause)]).clone());
        registry.register("refusals", "Connections that it has refused or ended", family);
        let [forwarded_bytes, dropped_bytes, throttled_frames] = [
            ("forwarded_bytes", "Of datagrams that it has queued for their receiver"),
            ("dropped_bytes", "Of datagrams whose receiver was gone or had no room"),
            ("throttled_frames", "Frames that have waited for their sender's rate"),
        ]
        .map(|(name, help)| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        });
        Self { registry, connections, refusals, forwarded_bytes, dropped_bytes, throttled_frames }
    }

    pub fn count(&self, kind: Kind) -> Counted<'_> {
        let gauge = &self.connections[kind as usize];
        gauge.inc();
        Counted(gauge)
    }

    pub fn note_refusal(&self, cause: Cause) {
        self.refusals[cause as usize].inc();
    }

    pub fn exposition(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
