//! What waits in the journal for a peer, and is read back as credit allows.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use sealwire::internal::SwarmExt;
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{Error, Payload, Request, State, seconds};
use tokio::task::unconstrained;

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

#[tokio::test(flavor = "multi_thread")]
async fn posts_to_a_peer_that_takes_no_requests_need_no_credit_and_arrive_in_order() -> Outcome {
    // Over a task's credit.
    const POSTS: u32 = 9000;
    for is_linked_first in [false, true] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let noted = seen.clone();
        let note = move |request: Request<(u32, String)>| {
            noted.lock().unwrap().push(request.args.0);
            async { Ok(()) }
        };
        let w = world_with(|tools, _| tools.handle("note", note)).await?;
        w.swarm.disk(&w.tools).set_capacity(64 << 20);
        w.tools.status().await?;
        if is_linked_first {
            w.call(&w.task, "count").await?;
        }
        w.swarm.disk(&w.tools).leave_free(0);
        eventually(async || w.tools.status().await.unwrap().state == State::OutOfRoom).await;
        let post = |number: u32| {
            let padding = "x".repeat(if number == POSTS - 9 { 1 << 20 } else { 0 });
            w.task.post(&w.tools, "note", &(number, padding)).into_future()
        };
        let mut handles = vec![post(0).await?];
        w.alice.connect(&w.tools, TIMEOUT).await?;
        let trouble = async || w.alice.status().await.unwrap().peers.remove(0).trouble;
        let stall = eventually(async || {
            w.swarm.advance(seconds(1));
            trouble().await.is_some()
        });
        let posts = unconstrained(try_join_all((1..POSTS).map(post)));
        handles.extend(tokio::join!(biased; posts, stall).0?);

        assert_says(trouble().await.unwrap(), "taken no requests");
        let call = || w.task.call::<u64>(&w.tools, "count", &());
        let mut brief = pin!(call().timeout(seconds(1)).into_future());
        assert!(unconstrained(brief.as_mut()).now_or_never().is_none());
        w.alice.status().await?;
        w.swarm.advance(seconds(2));
        let error = brief.await.unwrap_err();
        assert_is!(&error, Error::Undelivered { .. });
        assert_says(error, "taken no requests");
        let mut ahead = pin!(call().into_future());
        assert!(unconstrained(ahead.as_mut()).now_or_never().is_none());
        handles.push(post(POSTS).await?);

        w.swarm.disk(&w.tools).heal();
        ahead.await?;
        call().await?;
        let mut logged = Vec::from_iter(0..=POSTS);
        logged.sort_by_key(|number| handles[*number as usize].position());
        assert!(*seen.lock().unwrap() == logged, "they ran in another order than the log's");
        assert_eq!(trouble().await, None);
    }
    Ok(())
}
