//! Writes a log with every refusal into a directory, and prints their codes, for the page's tests.
//! Its verdicts are set and not judged, since some take a forged chain or a restored log to come by.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sealwire::internal::log::{Log, Storage};
use sealwire::internal::proto::burst::{Arrival, BurstBuilder, Route, Unsealed};
use sealwire::internal::proto::envelope::{Kind, Lane, Scope, Stream};
use sealwire::internal::proto::internal::{GrantExt, HeadExt, PayloadExt};
use sealwire::internal::proto::ledger::Ledger;
use sealwire::internal::proto::payload::Slot;
use sealwire::internal::proto::record::{Entry, Event};
use sealwire::internal::proto::{Head, LogId, Verifier, Version};
use sealwire::{Aliases, Code, Digest, Issuer, Keypair, Payload, hours};

fn main() -> Result<()> {
    let directory = std::env::args().nth(1).context("name a directory")?;
    let [alice, tools] = [1, 2].map(|seed| Keypair::from_seed(&[seed; 32]));
    let (sender, receiver) = (alice.identity(), tools.identity());
    let issuer = Issuer::new(alice.clone(), Aliases::default());
    let grant = issuer.grant(sender).task("all").allow("pay.*").ttl(hours(1)).issue()?;
    let (task, chain) = (grant.task().context("it has a task")?, Some(grant.chain().clone()));
    let scope = Scope { task, capability: "pay.send".parse()?, chain };
    let time = issuer.now();

    let (mut log, _) = Log::open(Storage::directory(directory))?;
    let born = Event::Born { identity: receiver, log: LogId([1; 16]), with_key: true };
    let born = Arc::new(Entry::new(time, born));
    let mut ledger = Ledger::new(&born).context("it is a first entry")?;
    log.push(born);
    let refusals = Code::ALL.iter().filter(|code| !matches!(code, Code::Admitted | Code::Retry));
    for (number, &code) in (1..).zip(refusals) {
        let event = if matches!(code, Code::Malformed | Code::TooLarge | Code::UnsupportedVersion) {
            Event::Garbled { carrier: sender, verdict: code.into(), digest: Digest([number; 32]) }
        } else {
            let slot = Slot::new(Payload::bytes("5").view(), &[0; 16], &[]);
            let kind = Kind::Request { wants_reply: false };
            let mut builder = BurstBuilder::default();
            builder.push(Unsealed::new(scope.clone(), kind, time + hours(1), slot));
            let lane = Lane { run: [number; 16], stream: Stream::Requests };
            let burst =
                builder.seal(&alice, Route { version: Version, sender, receiver, lane, time }, 1);
            let payloads = burst.payloads().bytes().clone();
            let arrival = Arrival::open(burst.bytes(), payloads, &Verifier::default());
            let Ok(Event::Received(mut received)) =
                ledger.decide_arrival(sender, arrival, &log, time)
            else {
                bail!("the burst was not judged");
            };
            received.judgement.verdicts = vec![code.into()];
            Event::Received(received)
        };
        let entry = Arc::new(Entry::new(time, event));
        ledger.replay(&entry);
        log.push(entry);
        println!("{code}");
    }
    log.commit(&ledger)?;
    log.keep_head(&Head::sign(&tools, ledger.log(), log.size(), log.root(log.size())?))?;
    Ok(log.close(&ledger)?)
}
