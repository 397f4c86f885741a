//! What waits in the journal for a peer, and is read back as credit allows.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use sealwire::internal::SwarmExt;
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{Payload, Request};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn posts_to_an_absent_peer_need_no_credit_and_arrive_in_order() -> Outcome {
    // Over twice a task's credit, in envelopes and in bytes.
    const POSTS: u32 = 20_000;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let note = move |request: Request<Payload>| {
        noted.lock().unwrap().push(u32::from_be_bytes(*request.args.data().first_chunk().unwrap()));
        async { Ok(()) }
    };
    let mut w = world_with(|tools, _| tools.handle("note", note)).await?;
    w.tools.shutdown().await?;
    let post = async |w: &World, numbers: std::ops::Range<u32>| {
        let post = |number: u32| {
            let mut bytes = number.to_be_bytes().to_vec();
            bytes.resize(if number % 280 == 7 { 1 << 20 } else { 4 }, 0);
            w.task.post(&w.tools, "note", &Payload::bytes(bytes)).into_future()
        };
        let handles = try_join_all(numbers.clone().map(post)).await?;
        anyhow::Ok(Vec::from_iter(handles.iter().map(|it| it.position()).zip(numbers)))
    };
    let mut logged = post(&w, 0..POSTS / 2).await?;
    w.restart_alice().await?;
    logged.extend(post(&w, POSTS / 2..POSTS).await?);
    assert_eq!(w.alice.status().await?.backlog.unreceipted, u64::from(POSTS));

    w.restart_tools().await?;
    w.alice.connect(&w.tools, TIMEOUT).await?;
    // These come while the backlog is worked off, and must not overtake it.
    logged.extend(post(&w, POSTS..POSTS + 1000).await?);
    w.call(&w.task, "count").await?;
    logged.sort_unstable();
    let seen = seen.lock().unwrap();
    assert_eq!(seen.len(), logged.len());
    assert_eq!(seen.iter().zip(logged).find(|(seen, (_, logged))| *seen != logged), None);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_stream_is_copied_only_as_its_caller_takes_it() -> Outcome {
    const PARTS: usize = 48;
    let export = |request: Request<()>| async move {
        for _ in 0..PARTS {
            request.emit(&Payload::bytes(vec![0; 1 << 20])).await?;
        }
        Ok(())
    };
    let w = world_with(|tools, _| tools.handle("export", export)).await?;
    let first = w.task.stream::<Payload>(&w.tools, "export", &()).key("step").await?;
    assert_eq!(first.into_stream().count().await, PARTS);

    let key = new_key();
    let grant = w.task.grant(key.identity()).issue()?;
    let mut forgery = Forgery::new(&grant, w.tools.identity(), w.swarm.now());
    forgery.scope.capability = "export".parse()?;
    forgery.key = Some("step".into());
    // A carrier receipts nothing, so it gets one stream's credit of 32 MiB.
    w.swarm.carrier(&key, &w.tools).await?.deliver(&forgery.seal(&key)).await?;
    let kind = Some(EnvelopeKind::Reply);
    let copies = Filter { kind, receiver: Some(key.identity()), ..requests(Direction::Out) };
    let count = async || w.tools.query(copies.clone()).await.unwrap().len();
    eventually(async || count().await >= 32).await;
    for _ in 0..20 {
        w.call(&w.task, "count").await?;
    }
    assert_eq!(count().await, 32);
    Ok(())
}
