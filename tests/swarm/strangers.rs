//! What someone with a fresh key and no grant can cost a node.

use futures_util::{StreamExt, stream};
use sealwire::internal::SwarmExt;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::proto::envelope::Stream;
use sealwire::internal::proto::record::Event;
use sealwire::internal::{Captured, Carrier};
use sealwire::{Aliases, Code, Issuer, Keypair, Node, Payload, hours, minutes, seconds};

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
    let mut w = world().await?;
    let named = new_key();
    w.tools.add_peer("named", named.identity()).await?;
    let holder = new_key();
    w.tools.grant(holder.identity()).allow("count").ttl(hours(1)).issue()?;
    // This moves the grant to its log.
    w.tools.shutdown().await?;
    w.restart_tools().await?;
    w.call(&w.task, "count").await?;
    let mut expected = Vec::new();
    for key in [&named, &holder] {
        let mut carrier = w.swarm.carrier(key, &w.tools).await?;
        carrier.write_raw(Stream::Requests, &[0]).await?;
        expected.push(carrier);
    }
    let (waiter, _waiting) = stranger(&w).await.unwrap();

    let linger = async |number| {
        let (_, mut carrier) = stranger(&w).await?;
        // The start of a frame, or of one of 64 MiB that never comes.
        let start: &[u8] =
            if number < CONNECTIONS_MAX + 50 { &[0] } else { &[0, 2, 0, 0, 4, 0, 0, 0] };
        carrier.write_raw(Stream::LargeRequests, start).await.ok();
        Some(carrier)
    };
    let crowd = stream::iter(0..CONNECTIONS_MAX + 100).map(linger).buffer_unordered(16);
    let crowd: Vec<_> = crowd.collect().await;
    assert!(crowd.iter().flatten().count() > CONNECTIONS_MAX);
    eventually(async || w.tools.connected_peers().len() <= CONNECTIONS_MAX + 4).await;
    for kept in [w.alice.identity(), named.identity(), holder.identity(), waiter.identity()] {
        assert!(w.tools.connected_peers().iter().any(|peer| peer.identity == kept));
    }
    newcomers_are_served(&w).await
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_that_wait_to_be_called_stay_connected_and_log_nothing() -> Outcome {
    let w = world().await?;
    let worker = serving(w.worker(), &w.alice, &w.runs).start().await?;
    worker.connect(&w.alice, TIMEOUT).await?;
    let join = async |_| w.swarm.carrier(&new_key(), &w.alice).await.unwrap();
    let crowd = stream::iter(0..CONNECTIONS_MAX + 30).map(join).buffer_unordered(16);
    let crowd: Vec<_> = crowd.collect().await;
    assert_eq!(w.alice.connected_peers().len(), crowd.len() + 1);
    assert_eq!(w.task.call::<u64>(worker.identity(), "count", &()).await?, 1);
    assert_eq!(sessions_logged(&worker).await, 1);
    Ok(())
}

async fn sessions_logged(node: &Node) -> usize {
    let reader = node.reader().await.unwrap();
    let entries = reader.scan(0).map(|entry| entry.unwrap().1);
    entries.filter(|entry| matches!(entry.event(), Event::Linked { .. })).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_that_comes_slowly_is_not_cut_off() -> Outcome {
    let w = world().await?;
    let key = new_key();
    w.tools.trust(key.identity(), "count").await?;
    let frame = [&[0, 0, 0, 0, 0, 0x50, 0, 0][..], &vec![0; 5 << 20]].concat();
    let mut known = w.swarm.carrier(&key, &w.tools).await?;
    let (_, mut unknown) = stranger(&w).await.unwrap();
    let (slow, rest) = frame.split_at(12 << 10);
    for piece in slow.chunks(1 << 10) {
        known.write_raw(Stream::LargeRequests, piece).await?;
        unknown.write_raw(Stream::LargeRequests, piece).await?;
        tokio::time::sleep(seconds(1)).await;
    }
    known.write_raw(Stream::LargeRequests, rest).await?;
    unknown.write_raw(Stream::LargeRequests, rest).await?;
    eventually(async || count_verdicts(&w.tools, Code::Malformed).await == 2).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_frames_make_way_for_one_that_waits_for_their_memory() -> Outcome {
    let w = world().await?;
    w.call(&w.task, "count").await?;
    let mut stallers = Vec::new();
    for _ in 0..4 {
        let key = new_key();
        w.tools.trust(key.identity(), "count").await?;
        let mut staller = w.swarm.carrier(&key, &w.tools).await?;
        // More than a stream's window, so the frame has its memory once this is written.
        let start = [&[0, 0, 0, 0, 4, 0, 0, 0], &vec![0; 5 << 20][..]].concat();
        staller.write_raw(Stream::LargeRequests, &start).await?;
        stallers.push(staller);
    }
    w.task.call::<u64>(&w.tools, "count", &Payload::bytes(vec![0; 5 << 20])).await?;
    Ok(())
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
        staller
            .write_raw(*stream, &[&[0, 0, 0, 0, 4, 0, 0, 0], &vec![0; 3 << 20][..]].concat())
            .await?;
    }
    staller.deliver(&empty).await?;
    w.task.call::<u64>(&w.tools, "count", &Payload::bytes(vec![0; 5 << 20])).await?;
    assert!(staller.deliver(&empty).await.is_ok(), "the call did not wait for its end");
    Ok(())
}
