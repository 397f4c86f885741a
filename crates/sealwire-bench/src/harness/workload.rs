//! The standard workload: its payloads, and the chain of three grants that admits them.

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use rand::distr::{Alphanumeric, SampleString};
use sealwire::internal::proto::Version;
use sealwire::internal::proto::burst::{Burst, BurstBuilder, Route, Unsealed};
use sealwire::internal::proto::envelope::{Kind, Lane, Scope, Stream};
use sealwire::internal::proto::internal::{GrantExt, PayloadExt};
use sealwire::internal::proto::payload::Slot;
use sealwire::{Aliases, Grant, Identity, Issuer, Keypair, Payload, hours};
use serde::{Deserialize, Serialize};

use super::Bench;
use super::receiver::ECHO;

pub const PAYLOAD_BYTES: usize = 256;
/// How many messages may be in flight.
pub const WINDOW: usize = 4096;
/// What each link of the chain narrows `path` to.
pub const DIRECTORIES: [&str; 3] = ["/srv", "/srv/projects", "/srv/projects/report"];
const DISTINCT_PAYLOADS: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Arguments {
    pub path: String,
    pub amount: u64,
    pub text: String,
}

/// Arguments whose encoding is exactly `bytes` long.
pub fn arguments(random: &mut impl RngExt, bytes: usize) -> Result<Arguments> {
    let path = format!("{}/{}.txt", DIRECTORIES[2], Alphanumeric.sample_string(random, 12));
    let text = Alphanumeric.sample_string(random, bytes);
    let mut arguments = Arguments { path, amount: random.random_range(1..1000), text };
    let length = |arguments: &Arguments| Payload::value(arguments).map(|it| it.data().len());
    // The second pass makes up for a length prefix that the first has shortened.
    for _ in 0..2 {
        let wanted = arguments.text.len() + bytes - length(&arguments)?;
        arguments.text.truncate(wanted);
        arguments.text.extend(std::iter::repeat_n('.', wanted - arguments.text.len()));
    }
    ensure!(length(&arguments)? == bytes, "no arguments are {bytes} bytes long");
    Ok(arguments)
}

/// One payload of `bytes`, shrunk by `--size`.
pub fn large_payload(bench: &Bench, bytes: usize) -> Result<Payload> {
    let bytes = bench.sized(bytes).next_multiple_of(1024);
    Ok(Payload::value(&arguments(&mut bench.random("large payload"), bytes)?)?)
}

/// Encoded before the clock starts, for Sealwire and the baselines alike.
pub struct Payloads(Vec<Payload>);

impl Payloads {
    pub fn new(bench: &Bench) -> Result<Self> {
        let mut random = bench.random("payloads");
        let mut payload = || Ok(Payload::value(&arguments(&mut random, PAYLOAD_BYTES)?)?);
        (0..DISTINCT_PAYLOADS).map(|_| payload()).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, number: u64) -> &Payload {
        &self.0[number as usize % DISTINCT_PAYLOADS]
    }
}

/// The identities above a sender: root → originator → planner → sender.
pub struct Authority {
    pub root: Issuer,
    originator: Issuer,
    pub planner: Issuer,
}

impl Authority {
    pub fn new(bench: &Bench) -> Self {
        let issuer = |name| Issuer::new(bench.key(name), Aliases::default());
        Self { root: issuer("root"), originator: issuer("originator"), planner: issuer("planner") }
    }

    /// The first link, which is standing authority.
    pub fn standing(&self) -> Result<Grant> {
        let grant = self.root.grant(self.originator.identity()).allow("work.*").when(&under(0));
        Ok(grant.when("amount <= 1000").when("text any").ttl(hours(48)).depth(2).issue()?)
    }

    /// The second link, which names the task and has a budget that no run exhausts.
    pub fn planned(&self, standing: &Grant, task: &str, receiver: Identity) -> Result<Grant> {
        let grant = self.originator.grant(self.planner.identity()).from(standing).task(task);
        Ok(grant.when(&under(1)).at(receiver).budget("amount", 1 << 50).depth(1).issue()?)
    }

    /// The third link.
    pub fn delegated(&self, planned: &Grant, sender: Identity) -> Result<Grant> {
        Ok(self.planner.grant(sender).from(planned).when(&under(2)).issue()?)
    }

    /// All three, for a task of this name.
    pub fn chain(&self, task: &str, sender: Identity, receiver: Identity) -> Result<Grant> {
        self.delegated(&self.planned(&self.standing()?, task, receiver)?, sender)
    }
}

/// A burst of requests as a node with `key` would send it under `grant`.
pub fn seal<'a>(
    key: &Keypair,
    grant: &Grant,
    receiver: Identity,
    first_sequence: u64,
    payloads: impl IntoIterator<Item = &'a Payload>,
) -> Result<Burst> {
    let (task, time) =
        (grant.terms().task.context("the grant names no task")?, grant.terms().issued);
    let scope = Scope { task, capability: ECHO.parse()?, chain: Some(grant.chain().clone()) };
    let mut burst = BurstBuilder::default();
    for payload in payloads {
        let slot = Slot::new(payload.view(), &rand::random(), &[]);
        let kind = Kind::Request { wants_reply: false };
        burst.push(Unsealed::new(scope.clone(), kind, time + hours(24), slot));
    }
    let lane = Lane { run: [1; 16], stream: Stream::Requests };
    let route = Route { version: Version, sender: key.identity(), receiver, lane, time };
    Ok(burst.seal(key, route, first_sequence))
}

fn under(link: usize) -> String {
    format!("path under {}", DIRECTORIES[link])
}
