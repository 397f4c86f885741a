//! Bytes that no honest node would send, for the demo's own tool server.

use anyhow::{Context, Result};
use sealwire::internal::DirectoryExt;
use sealwire::internal::log::Log;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::proto::Version;
use sealwire::internal::proto::burst::{BurstBuilder, Route, Unsealed};
use sealwire::internal::proto::envelope::{Kind, Lane, Scope, Stream};
use sealwire::internal::proto::internal::{GrantExt, PayloadExt};
use sealwire::internal::proto::payload::Slot;
use sealwire::internal::{Captured, Carrier};
use sealwire::log::Filter;
use sealwire::{Directory, Grant, Keypair, Payload, Peer, minutes};
use serde_json::Value;

/// A request that is right in every way, except that `key` is not its sender's.
pub fn forge(key: &Keypair, grant: &Grant, to: &Peer, arguments: &Value) -> Result<Captured> {
    let terms = grant.terms();
    let time = crate::setting::now();
    let task = terms.task.context("the grant has no task")?;
    let scope =
        Scope { task, capability: "files.read".parse()?, chain: Some(grant.chain().clone()) };
    let slot = Slot::new(Payload::value(arguments)?.view(), &rand::random(), &[]);
    let mut burst = BurstBuilder::default();
    burst.push(Unsealed::new(scope, Kind::Request { wants_reply: true }, time + minutes(1), slot));
    let lane = Lane { run: rand::random(), stream: Stream::Requests };
    let route =
        Route { version: Version, sender: terms.holder, receiver: to.identity(), lane, time };
    Ok(Captured::from(&burst.seal(key, route, 1)))
}

/// The first request for `capability` in a stopped node's log, as it went over the wire.
pub fn capture(directory: &Directory, capability: &str) -> Result<Captured> {
    let (log, ledger) = Log::open(directory.storage()?)?;
    let filter = Filter { capability: Some(capability.parse()?), ..Filter::default() };
    let row = log.reader().query(&filter).next().context("no such request was logged")??;
    let entry = log.reader().entry(row.position.entry())?;
    log.close(&ledger.context("the log is empty")?)?;
    Ok(entry.burst().context("the entry has no burst")?.into())
}

pub async fn deliver(key: &Keypair, to: &Peer, bytes: &Captured) -> Result<()> {
    Ok(Carrier::connect(key, to).await?.deliver(bytes).await.map(drop)?)
}
