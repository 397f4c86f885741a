//! The ways to send, and each way that a call can end.

use sealwire::{Code, Error, HandlerError, Node, Payload, Request, hours, minutes, seconds};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_call_crosses_ipv4_ipv6_and_a_dns_name() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let alice = Node::builder(scratch.path().join("alice")).start().await?;
    let tools = Node::builder(scratch.path().join("tools")).listen("[::]:0").trust(&alice, "echo");
    let tools = tools.handle("echo", |request: Request<Payload>| async { Ok(request.args) });
    let tools = tools.start().await?;
    let port = tools.address().unwrap().port();
    alice.shutdown().await?;

    for host in ["127.0.0.1", "[::1]", "localhost"] {
        let alice = Node::builder(scratch.path().join("alice")).start().await?;
        let peer = format!("{}@{host}:{port}", tools.identity());
        let reply: String = alice.new_task().open()?.call(&peer, "echo", host).await?;
        assert_eq!(reply, host);
        assert_eq!(alice.connected_peers()[0].address.is_ipv6(), host == "[::1]");
        alice.shutdown().await?;
    }
    assert_eq!(
        count_verdicts(&tools, Code::Retry).await,
        0,
        "a clean exit leaves nothing to resend"
    );
    Ok(())
}

#[tokio::test]
async fn only_a_failure_marked_safe_frees_its_key() -> Outcome {
    let runs = Runs::default();
    let fail = move |request: Request<bool>| {
        let error = HandlerError::new(runs.add());
        async move { Err::<(), _>(if request.args { error.safe_to_retry() } else { error }) }
    };
    let w = world_with(|tools, _| tools.handle("fail", fail)).await?;
    for (is_safe, expected) in [(false, "1"), (false, "1"), (true, "2"), (true, "3")] {
        let result = w.task.call::<()>(&w.tools, "fail", &is_safe).key(is_safe.to_string()).await;
        assert_is!(result, Err(Error::Failed(error)) if error.message() == expected);
    }
    let step = |capability| w.task.call::<u64>(&w.tools, capability, &()).key("step");
    assert_eq!(refusal(step("absent").await), Code::NoHandler);
    assert_eq!(step("count").await?, 1, "a refusal binds no key");
    Ok(())
}

#[tokio::test]
async fn a_time_out_leaves_a_handle_to_ask_again() -> Outcome {
    let mut w = world().await?;
    let call = w.task.call::<u64>(&w.tools, "hold", &()).timeout(seconds(5)).deadline(hours(1));
    let (result, ()) = tokio::join!(call.into_future(), async {
        w.runs.reach(1).await;
        w.swarm.advance(seconds(6));
    });
    let Err(Error::Unknown { call, .. }) = result else { panic!("{result:?}") };
    w.runs.release();
    assert_eq!(call.reply::<u64>().await?, 1);
    w.restart_alice().await?;
    assert_eq!(w.alice.call_at(call.position()).reply::<u64>().await?, 1);
    for nowhere in [0, 999, u64::MAX] {
        let call = w.alice.call_at(sealwire::Position(nowhere));
        assert_is!(call.reply::<u64>().await, Err(Error::Invalid(_)));
        assert_is!(call.replies::<u64>().next().await, Some(Err(Error::Invalid(_))));
        assert_is!(call.cancel().await, Err(Error::Invalid(_)));
    }
    Ok(())
}

#[tokio::test]
async fn undelivered_never_runs_and_unknown_may() -> Outcome {
    let w = world().await?;
    let timed_out = async |task: &sealwire::Task, deadline| {
        let call = task.call::<u64>(&w.tools, "count", &()).timeout(seconds(5)).deadline(deadline);
        let (result, ()) = tokio::join!(biased; call.into_future(), async {
            task.node().head().await.unwrap();
            w.swarm.advance(seconds(6));
        });
        result
    };
    w.swarm.isolate(&w.tools, true);
    assert_is!(timed_out(&w.task, seconds(5)).await, Err(Error::Undelivered { .. }));
    w.swarm.isolate(&w.tools, false);
    assert_eq!(w.call(&w.task, "count").await?, 1);

    w.swarm.isolate(&w.tools, true);
    let results = [timed_out(&w.task, seconds(5)).await, timed_out(&w.task, hours(1)).await];
    let [Err(Error::Unknown { call: late, .. }), Err(Error::Unknown { call, .. })] = results else {
        panic!("{results:?}")
    };
    w.swarm.isolate(&w.tools, false);
    assert_eq!(refusal(late.reply::<u64>().await), Code::Expired);
    assert_eq!(call.reply::<u64>().await?, 2);
    Ok(())
}

#[tokio::test]
async fn another_key_at_the_address_is_named_at_once_and_told_nothing() -> Outcome {
    let w = world().await?;
    let peer = format!("{}@{}", new_key().identity(), w.tools.address().unwrap());
    let error = w.task.call::<u64>(&peer, "count", &()).await.unwrap_err();
    assert_is!(&error, Error::Undelivered { .. });
    assert_says(error, &format!("is {}", w.tools.identity()));
    assert_eq!(received(&w.tools).await, []);
    Ok(())
}

#[tokio::test]
async fn a_cancel_and_the_deadline_reach_the_handler() -> Outcome {
    let w = world_with(|tools, runs| {
        let runs = runs.clone();
        tools.handlers_at_once(2).handle("tidy", move |request: Request<()>| {
            let (cancelled, _) = (request.cancelled(), runs.add());
            async move {
                cancelled.await;
                tokio::task::yield_now().await;
                Ok(request.is_cancelled())
            }
        })
    })
    .await?;
    for (round, by_deadline) in [(1, false), (2, true)] {
        let dropped = w.deliver(&w.task, "hold").await?;
        let tidy = w.deliver(&w.task, "tidy").await?;
        let queued = w.deliver(&w.task, "count").await?;
        w.runs.reach(2 * round).await;
        if by_deadline {
            w.swarm.advance(sealwire::hours(24) + minutes(1));
        } else {
            for call in [&queued, &dropped, &tidy] {
                call.cancel().await?;
            }
        }
        assert!(tidy.reply::<bool>().await?, "one that asked to be told gets to finish");
        assert_is!(dropped.reply::<u64>().await, Err(Error::Cancelled));
        assert_is!(queued.reply::<u64>().await, Err(Error::Cancelled));
        w.runs.reach_ended(round).await;
        assert_eq!(w.runs.count(), 2 * round);
    }
    Ok(())
}

#[tokio::test]
async fn dropping_a_call_only_stops_the_waiting() -> Outcome {
    let w = world().await?;
    let call = || w.task.call::<u64>(&w.tools, "hold", &()).key("step").into_future();
    tokio::select! {
        result = call() => panic!("{result:?}"),
        () = w.runs.reach(1) => w.runs.release(),
    }
    assert_eq!(call().await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_panic_or_unfit_arguments_end_only_their_own_request() -> Outcome {
    let panics = |request: Request<bool>| {
        assert!(request.args, "a secret");
        async move {
            tokio::task::yield_now().await;
            assert!(!request.args, "a secret");
            Ok(())
        }
    };
    let w = world_with(|tools, _| tools.handle("panic", panics)).await?;
    let held = w.deliver(&w.task, "hold").await?;
    for is_late in [false, true] {
        let result = w.task.call::<()>(&w.tools, "panic", &is_late).await;
        assert_is!(result, Err(Error::Failed(error)) if error.message() == "it panicked");
    }
    for unfit in [Payload::value("text")?, Payload::bytes("bytes")] {
        assert_says(w.task.call::<()>(&w.tools, "panic", &unfit).await.unwrap_err(), "do not fit");
    }
    w.runs.release();
    assert_eq!(held.reply::<u64>().await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_handler_that_panics_as_it_is_stopped_still_ends() -> Outcome {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("it was dropped");
        }
    }
    let w = world_with(|tools, runs| {
        let runs = runs.clone();
        tools.handle("bomb", move |_: Request<()>| {
            let held = runs.hold();
            async {
                let _bomb = Bomb;
                Ok(held.await)
            }
        })
    })
    .await?;
    let call = w.deliver(&w.task, "bomb").await?;
    w.runs.reach(1).await;
    call.cancel().await?;
    assert_is!(call.reply::<u64>().await, Err(Error::Cancelled));
    Ok(())
}

#[tokio::test]
async fn a_peers_words_stay_text_in_an_error() -> Outcome {
    #[derive(Debug, serde::Deserialize)]
    enum Answer {
        Yes,
    }
    let fail = |request: Request<String>| async { Err::<(), _>(HandlerError::new(request.args)) };
    let w = world_with(|tools, _| tools.handle("fail", fail)).await?;
    for capability in ["echo", "fail"] {
        let error = w.task.call::<Answer>(&w.tools, capability, "\u{1b}[2J").await.unwrap_err();
        let report = format!("{:#}", anyhow::Error::from(error));
        assert!(report.contains("[2J") && !report.contains('\u{1b}'), "{report:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_worker_with_no_address_dials_out_and_is_called_back() -> Outcome {
    let mut w = world().await?;
    let early = w.task.call::<u64>(w.tools.identity(), "count", &()).start().await?;
    w.tools.connect(&w.alice, TIMEOUT).await?;
    assert_eq!(early.reply::<u64>().await?, 1);
    assert_eq!(w.alice.connected_peers()[0].identity, w.tools.identity());
    w.restart_alice().await?;
    assert_eq!(w.task.call::<u64>(w.tools.identity(), "count", &()).await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_node_calls_itself() -> Outcome {
    let w = world().await?;
    assert_eq!(w.call(&w.tools.new_task().open()?, "count").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_shutdown_lets_running_handlers_finish_and_keeps_the_queue() -> Outcome {
    let mut w = world_with(|tools, _| tools.handlers_at_once(1)).await?;
    let running = w.deliver(&w.task, "hold").await?;
    let queued = w.deliver(&w.task, "count").await?;
    let (stopped, ()) = tokio::join!(biased; w.tools.shutdown(), async { w.runs.release() });
    stopped?;
    assert_eq!((running.reply::<u64>().await?, w.runs.count()), (1, 1));
    assert_is!(w.tools.head().await, Err(Error::Stopped));
    w.restart_tools().await?;
    assert_eq!(queued.reply::<u64>().await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_stopped_handlers_repeated_key_gets_its_first_outcome() -> Outcome {
    for is_revoked in [false, true] {
        let w = world().await?;
        let (tasks, mut handed) = tokio::sync::mpsc::unbounded_channel();
        let runs = w.runs.clone();
        let linger = move |request: Request<()>| {
            tasks.send((request.task(), request.cancelled())).ok();
            let runs = runs.clone();
            async move {
                runs.released().await;
                Ok(())
            }
        };
        let worker = w.worker().trust(&w.alice, "linger").handle("linger", linger).start().await?;
        let onward = w.task.grant(&worker).issue()?;
        let call = w.task.call::<()>(&worker, "linger", &()).delegate(onward).start().await?;
        let (task, cancelled) = handed.recv().await.unwrap();
        let step = |key| task.call::<u64>("tools", "count", &()).key(key);
        assert_eq!(step("first").await?, 1);

        match is_revoked {
            true => drop(w.task.revoke().timeout(TIMEOUT).await?),
            false => call.cancel().await?,
        }
        cancelled.await;
        assert_eq!(step("first").await?, 1);
        match is_revoked {
            true => assert_eq!(refusal(step("second").await), Code::Revoked),
            false => assert_is!(step("second").await, Err(Error::Undelivered { .. })),
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_head_covers_the_entries_that_were_waiting_for_a_commit() -> Outcome {
    let w = world().await?;
    // The end of a request that wants no reply is not worth a sync of its own.
    w.task.send(&w.tools, "count", &()).await?;
    w.runs.reach(1).await;
    assert_eq!(w.tools.head().await?.size, w.tools.reader().await?.size());
    Ok(())
}

#[tokio::test]
async fn a_repeated_key_that_times_out_in_the_queue_is_not_undelivered_once_its_first_is_logged()
-> Outcome {
    /// A task's credit.
    const FILLING: usize = 8192;
    let w = world().await?;
    w.swarm.isolate(&w.tools, true);
    let fill = |deadline| {
        for _ in 0..FILLING {
            tokio::spawn(w.task.post(&w.tools, "echo", &()).deadline(deadline).into_future());
        }
    };
    let step = |timeout| {
        tokio::spawn(
            w.task.call::<u64>(&w.tools, "count", &()).key("step").timeout(timeout).into_future(),
        )
    };
    fill(seconds(5));
    let _first = step(hours(1));
    fill(hours(1));
    let repeat = step(seconds(60));
    // Tasks start in order, and the writer takes commands in order.
    tokio::spawn(async {}).await?;
    for span in [seconds(10), seconds(60), seconds(10)] {
        w.alice.head().await?;
        w.swarm.advance(span);
    }
    assert_is!(repeat.await?, Err(Error::Unknown { .. }));
    Ok(())
}
