//! What someone with a fresh key and no grant can cost a node.

use futures_util::{StreamExt, stream};
use sealwire::internal::SwarmExt;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::proto::envelope::Stream;
use sealwire::internal::proto::record::Event;
use sealwire::internal::{Captured, Carrier};
use sealwire::{Aliases, Code, Issuer, Keypair, Payload, hours, minutes};

use crate::support::*;

const LOG_BUDGET_BYTES: usize = 4 << 20;
const CONNECTIONS_MAX: usize = 512;

async fn stranger(w: &World) -> Option<(Keypair, Carrier)> {
    let key = new_key();
    w.swarm.carrier(&key, &w.tools).await.ok().map(|carrier| (key, carrier))
}

/// Newcomers whose first burst is small, has a large payload, and has large grants.
async fn newcomers_are_served(w: &World) -> Outcome {
    for (size, grants) in [(1, 0), (1 << 20, 0), (1, 20)] {
        let worker = w.worker().start().await?;
        let task = worker.join(&w.task.grant(&worker).depth(1).issue()?)?;
        let mut call = task.call::<u64>("tools", "count", &Payload::bytes(vec![0; size]));
        for _ in 0..grants {
            call = call
                .delegate(task.grant("tools").when(&format!("n = {}", "x".repeat(9000))).issue()?);
        }
        call.await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_refusals_leaves_the_log_bounded_and_honest_calls_flowing() -> Outcome {
    let w = world().await?;
    let attack = async |round: usize| {
        let Some((key, mut carrier)) = stranger(&w).await else { return };
        let own = Issuer::new(key.clone(), Aliases::default()).grant(key.identity());
        let own = own.task("flood").allow("*").ttl(hours(1)).issue().unwrap();
        let mut forgery = Forgery::new(&own, w.tools.identity(), w.swarm.now());
        forgery.envelopes = 1000;
        let junk = |size| std::iter::repeat_with(rand::random).take(size).collect::<Vec<u8>>();
        let bytes = match round % 6 {
            0 => {
                carrier.write_raw(Stream::Requests, &[0xff; 8]).await.ok();
                Forgery { envelopes: 1, ..forgery }.seal(&key)
            }
            1 => Captured {
                stream: Stream::Control,
                burst: junk(9000).into(),
                payloads: junk(99).into(),
            },
            2 => forgery.seal(&new_key()),
            _ => forgery.seal(&key),
        };
        let verdicts = carrier.deliver(&bytes).await.unwrap_or_default();
        assert!(verdicts.iter().all(|verdict| verdict.refusal().is_some()));
    };
    let honest = async {
        for number in 0..100 {
            assert_eq!(w.task.call::<u64>(&w.tools, "echo", &number).await.unwrap(), number);
        }
    };
    tokio::join!(stream::iter(0..120).for_each_concurrent(16, attack), honest);
    let logged: usize = w.swarm.disk(&w.tools).files().values().map(Vec::len).sum();
    assert!(logged < LOG_BUDGET_BYTES, "{logged} bytes were logged");
    for code in [Code::TooLarge, Code::Malformed, Code::BadSignature, Code::UntrustedRoot] {
        assert!(count_verdicts(&w.tools, code).await > 0, "no {code}");
    }
    assert_eq!(w.runs.count(), 0);
    newcomers_are_served(&w).await?;

    w.swarm.advance(minutes(2));
    let dropped = w.tools.reader().await?.scan(0).map(|entry| match entry.unwrap().1.event() {
        Event::StrangersDropped { bursts } => *bursts,
        _ => 0,
    });
    assert!(dropped.sum::<u64>() > 10, "the rest were counted");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn strangers_who_stay_connected_are_bounded_and_displace_nobody() -> Outcome {
    let w = world().await?;
    w.call(&w.task, "count").await?;
    let linger = async |number| {
        let (_, mut carrier) = stranger(&w).await?;
        if number >= CONNECTIONS_MAX + 50 {
            // A frame of 64 MiB that never comes.
            carrier.write_raw(Stream::LargeRequests, &[0, 2, 0, 0, 4, 0, 0, 0]).await.ok();
        }
        Some(carrier)
    };
    let crowd = stream::iter(0..CONNECTIONS_MAX + 100).map(linger).buffer_unordered(16);
    let crowd: Vec<_> = crowd.collect().await;
    assert!(crowd.iter().flatten().count() > CONNECTIONS_MAX);
    eventually(async || w.tools.connected_peers().len() <= CONNECTIONS_MAX + 1).await;
    assert!(w.tools.connected_peers().iter().any(|peer| peer.identity == w.alice.identity()));
    newcomers_are_served(&w).await
}

#[tokio::test]
async fn a_strangers_payload_is_never_stored() -> Outcome {
    let w = world().await?;
    let task = w.worker().start().await?.new_task().open()?;
    let sent = task.send("tools", "count", &Payload::bytes(vec![b'x'; 1 << 20])).await;
    assert_eq!(refusal(sent), Code::UntrustedRoot);
    assert_eq!(received(&w.tools).await[0].payload_bytes, None);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_known_peer_that_stalls_its_large_frames_leaves_room_for_others() -> Outcome {
    let w = world().await?;
    let key = new_key();
    w.tools.trust(key.identity(), "count").await?;
    let mut staller = w.swarm.carrier(&key, &w.tools).await?;
    let empty = Captured {
        stream: Stream::Control,
        burst: [].as_slice().into(),
        payloads: [].as_slice().into(),
    };
    for stream in &Stream::ALL[..4] {
        // Enough of its 64 MiB that it is waited for about a minute.
        staller
            .write_raw(*stream, &[&[0, 0, 0, 0, 4, 0, 0, 0], &vec![0; 3 << 20][..]].concat())
            .await?;
    }
    staller.deliver(&empty).await?;
    w.task.call::<u64>(&w.tools, "count", &Payload::bytes(vec![0; 5 << 20])).await?;
    assert!(staller.deliver(&empty).await.is_ok(), "the call did not wait for its end");
    Ok(())
}
