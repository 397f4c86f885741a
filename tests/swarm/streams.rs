//! Streamed replies: in order, with no gap or repeat.

use std::ops::Range;

use sealwire::internal::SwarmExt;
use sealwire::log::{EnvelopeKind, Filter};
use sealwire::{Error, Handler, Replies, Request};

use crate::support::*;

const PARTS: u64 = 2000;

/// `parts` emits half of its parts, waits for the test, and emits the rest. So does `again`, which is
/// idempotent. Together the parts are several times what a reader's buffer holds.
async fn streaming() -> Outcome<World> {
    world_with(|tools, runs| {
        let runs = runs.clone();
        let handler = Handler::new(move |request: Request<()>| {
            let mut held = Some(runs.hold());
            async move {
                for part in 0..PARTS {
                    if let Some(held) = held.take_if(|_| part == PARTS / 2) {
                        held.await;
                    }
                    // Now and then one is large enough to take another stream.
                    let padding = if part % 500 == 499 { 300_000 } else { 2000 };
                    request.emit(&(part, "x".repeat(padding))).await?;
                }
                Ok(())
            }
        });
        tools.handler("parts", handler.clone()).handler("again", handler.idempotent())
    })
    .await
}

async fn expect(replies: &mut Replies<(u64, String)>, parts: Range<u64>) -> Outcome {
    let is_all = parts.end == PARTS;
    for part in parts {
        assert_eq!(replies.next().await.expect("it ended early")?.0, part);
    }
    assert!(!is_all || replies.next().await.is_none());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_reader_holds_nobody_up_and_misses_nothing() -> Outcome {
    let w = streaming().await?;
    w.runs.release();
    let mut replies = w.task.stream(&w.tools, "parts", &()).await?;
    replies.handle().reply::<()>().await?;
    expect(&mut replies, 0..PARTS).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_resumes_after_a_disconnection() -> Outcome {
    let w = streaming().await?;
    let mut replies = w.task.stream(&w.tools, "parts", &()).await?;
    w.runs.release();
    for parts in [0..10, 10..600, 600..1300] {
        expect(&mut replies, parts).await?;
        // A newer connection under Alice's key takes the place of hers.
        w.swarm.carrier(&w.swarm.key(&w.alice), &w.tools).await.ok();
    }
    expect(&mut replies, 1300..PARTS).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_found_again_by_its_key_after_its_reader_restarts() -> Outcome {
    let mut w = streaming().await?;
    let open = |w: &World| w.task.stream(&w.tools, "parts", &()).key("step");
    expect(&mut open(&w).await?, 0..10).await?;
    w.restart_alice().await?;
    w.runs.release();
    expect(&mut open(&w).await?, 0..PARTS).await?;

    w.alice = w.swarm.restart_on(&w.alice, Default::default()).await?;
    w.task = w.alice.task("job").allow("*").open()?;
    expect(&mut open(&w).await?, 0..PARTS).await?;
    assert_eq!(w.runs.count(), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn after_its_handlers_crash_a_stream_goes_on_only_if_idempotent() -> Outcome {
    let mut w = streaming().await?;
    let open = |capability| w.task.stream(&w.tools, capability, &());
    let mut once = open("parts").await?;
    let mut again = open("again").await?;
    expect(&mut once, 0..PARTS / 2).await?;
    expect(&mut again, 0..10).await?;
    w.restart_tools().await?;
    w.runs.release();
    assert_is!(once.next().await, Some(Err(Error::Interrupted)));
    expect(&mut again, 10..PARTS).await?;
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_ends_a_stream_that_would_never_end() -> Outcome {
    let endless = |request: Request<()>| async move {
        for part in 0u64.. {
            request.emit(&part).await?;
        }
        Ok(())
    };
    let w = world_with(|tools, _| tools.handle("endless", endless)).await?;
    let mut replies = w.task.stream::<u64>(&w.tools, "endless", &()).await?;
    for part in 0.. {
        match replies.next().await.unwrap() {
            Err(Error::Cancelled) => break,
            reply => assert_eq!(reply?, part),
        }
        if part == 100 {
            replies.handle().cancel().await?;
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_does_not_pass_over_an_answer_that_was_streamed() -> Outcome {
    let answer = |request: Request<Option<u8>>| async move {
        request.emit(&1).await?;
        Ok(request.args)
    };
    let w = world_with(|tools, _| tools.handle("answer", answer)).await?;
    assert_eq!(w.task.call::<u8>(&w.tools, "answer", &2).await?, 2);
    let error = w.task.call::<()>(&w.tools, "answer", &()).key("step").await.unwrap_err();
    assert!(error.to_string().contains("in 1 part; use `stream`"), "{error}");
    let mut replies = w.task.stream::<u8>(&w.tools, "answer", &()).key("step").await?;
    assert_eq!(replies.next().await.transpose()?, Some(1));
    Ok(())
}

#[tokio::test]
async fn closing_a_stream_stops_its_handler() -> Outcome {
    let w = streaming().await?;
    let open = || w.task.stream(&w.tools, "parts", &());
    let mut replies = open().await?;
    expect(&mut replies, 0..1).await?;
    replies.close();
    assert!(replies.next().await.is_none());
    assert_is!(replies.handle().reply::<()>().await, Err(Error::Cancelled));

    let mut replies = open().await?.close_on_drop();
    expect(&mut replies, 0..1).await?;
    let handle = replies.handle().clone();
    drop(replies.into_stream());
    assert_is!(handle.reply::<()>().await, Err(Error::Cancelled));
    w.runs.reach_ended(2).await;
    Ok(())
}

#[tokio::test]
async fn a_stream_that_can_be_read_again_outlives_its_reader() -> Outcome {
    let w = streaming().await?;
    let open = || w.task.stream::<(u64, String)>(&w.tools, "parts", &());
    let mut keyed = open().key("step").await?;
    expect(&mut keyed, 0..1).await?;
    keyed.close();
    let handle = open().await?.handle().clone();
    let mut resumed = handle.replies();
    expect(&mut resumed, 0..1).await?;
    resumed.close();
    let cancels = Filter { kind: Some(EnvelopeKind::Cancel), ..Filter::default() };
    w.call(&w.task, "count").await?;
    assert!(w.alice.query(cancels).await?.is_empty());

    w.runs.release();
    expect(&mut open().key("step").await?, 0..PARTS).await?;
    expect(&mut handle.replies(), 0..PARTS).await
}
