//! Order, large payloads, full queues and many peers.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{try_join, try_join_all};
use sealwire::internal::SwarmExt;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{Error, Handler, Node, Payload, Request, Task, minutes};

use crate::support::*;

const PAYLOAD_BYTES_MAX: usize = 64 << 20;

#[tokio::test(flavor = "multi_thread")]
async fn many_calls_and_sends_each_run_once_and_start_in_order() -> Outcome {
    let w = world().await?;
    // The runtime's budget would otherwise hand them to the node out of order.
    let calls = try_join_all((0..12_000).map(|_| w.call(&w.task, "count")));
    assert_eq!(tokio::task::unconstrained(calls).await?, Vec::from_iter(1..=12_000));
    try_join_all((0..12_000).map(|_| w.task.send(&w.tools, "count", &()).into_future())).await?;
    w.runs.reach(24_000).await;
    w.tools.shutdown().await?;
    assert_eq!(w.runs.count(), 24_000);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payload_of_64_mib_goes_both_ways_and_one_byte_more_does_not() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let runs = Runs::default();
    let alice = Node::builder(scratch.path().join("alice")).start().await?;
    let zeros = |size| Payload::bytes(vec![0; size]);
    let make = move |request: Request<usize>| async move { Ok(zeros(request.args)) };
    let tools = serving(Node::builder(scratch.path().join("tools")), &alice, &runs);
    let tools = tools.handle("make", make).listen("127.0.0.1:0").start().await?;
    let task = alice.new_task().open()?;

    let largest = Payload::bytes(b"sealwire".repeat(PAYLOAD_BYTES_MAX / 8));
    assert!(task.call::<Payload>(&tools, "echo", &largest).await? == largest);
    let over = PAYLOAD_BYTES_MAX + 1;
    assert_says(task.send(&tools, "count", &zeros(over)).await.unwrap_err(), "too_large");
    let reply = task.call::<()>(&tools, "make", &over).await;
    assert_is!(reply, Err(Error::Failed(error)) if error.message().contains("too_large"));
    assert_eq!(task.call::<u64>(&tools, "count", &()).await?, 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_keeps_its_order_across_small_and_large_payloads_and_restarts() -> Outcome {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let note = move |request: Request<Payload>| {
        noted.lock().unwrap().push(request.args.data()[0]);
        async { Ok(()) }
    };
    let mut w = world_with(|tools, _| tools.handle("note", note)).await?;
    for number in 0..24 {
        w.swarm.isolate(&w.tools, (11..18).contains(&number));
        if number == 11 || number == 15 {
            w.restart_alice().await?;
        }
        let size = if number % 3 == 0 { 1 << 20 } else { 1 };
        w.task.post(&w.tools, "note", &Payload::bytes(vec![number; size])).await?;
    }
    w.call(&w.task, "count").await?;
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..24));
    Ok(())
}

#[tokio::test]
async fn serial_handlers_run_one_at_a_time_in_each_task() -> Outcome {
    let w = world_with(|tools, runs| tools.handler("serial", runs.held().serial())).await?;
    let other = w.alice.new_task().open()?;
    let mut calls = Vec::new();
    for task in [&w.task, &w.task, &w.task, &other] {
        calls.push(w.deliver(task, "serial").await?);
    }
    w.runs.reach(2).await;
    assert_eq!(w.call(&other, "count").await?, 3, "only one of each task has started");
    w.runs.release();
    let numbers = try_join_all(calls.iter().map(|call| call.reply::<u64>())).await?;
    assert_eq!(numbers[1..3], [4, 5]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_task_is_held_back_without_refusals_and_leaves_others_flowing() -> Outcome {
    const SENDS: usize = 30_000;
    let w = world().await?;
    let sends = (0..SENDS).map(|_| w.task.send(&w.tools, "hold", &()).deadline(minutes(60)));
    let flood = tokio::spawn(try_join_all(sends.map(IntoFuture::into_future)));
    w.runs.reach(2048).await;

    let other = w.alice.new_task().open()?;
    for number in 0..200 {
        assert_eq!(other.call::<u64>(&w.tools, "echo", &number).await?, number);
    }
    assert!(!flood.is_finished() && received(&w.tools).await.len() < SENDS);
    assert_eq!(w.runs.count(), 2048, "one task gets half of the handlers");
    w.runs.release();
    flood.await??;
    w.runs.reach_ended(SENDS as u64).await;
    Ok(())
}

/// Passes a call on along the names in its arguments.
fn relay() -> Handler {
    Handler::new(|request: Request<Vec<String>>| async move {
        let Some((next, rest)) = request.args.split_first() else { return Ok(0) };
        let mut call = request.task().call::<u64>(next, "relay", rest);
        if !rest.is_empty() {
            call = call.delegate(request.task().grant(next).depth(rest.len() as u8 - 1).issue()?);
        }
        Ok(call.await? + 1)
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_back_into_a_full_node_does_not_deadlock() -> Outcome {
    let w = world().await?;
    for (handler, routes) in [
        (relay(), &[&["b", "a"][..], &["b", "c", "a"], &["b", "a", "b", "a"]][..]),
        (relay().serial(), &[&["b", "a"][..], &["b", "a", "b", "a"]]),
    ] {
        let node = || w.worker().trust(&w.alice, "*").handler("relay", handler.clone());
        let nodes = try_join_all((0..3).map(|_| node().handlers_at_once(1).start())).await?;
        for node in &nodes {
            for (name, peer) in ["a", "b", "c"].into_iter().zip(&nodes) {
                node.add_peer(name, peer).await?;
            }
        }
        for &route in routes {
            let call = async |task: Task| {
                let grant = task.grant(&nodes[0]).depth(route.len() as u8).issue()?;
                task.call::<usize>(&nodes[0], "relay", route).delegate(grant).await
            };
            let tasks = [w.task.clone(), w.task.clone(), w.alice.new_task().allow("*").open()?];
            assert_eq!(try_join_all(tasks.map(call)).await?, [route.len(); 3]);
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn two_nodes_that_dial_and_call_each_other_at_once_never_deadlock() -> Outcome {
    for (calls, size) in [(1, 1); 8].into_iter().chain([(10_000, 256), (400, 100_000)]) {
        let w = world().await?;
        let peer = serving(w.swarm.node(), &w.tools, &w.runs).start().await?;
        w.tools.trust(&peer, "*").await?;
        let payload = Payload::bytes(vec![1; size]);
        let flood = |from: &Node, to: &Node| {
            let task = from.new_task().open().unwrap();
            let call = |_| task.call::<Payload>(to, "echo", &payload).into_future();
            tokio::spawn(try_join_all((0..calls).map(call))).map(Result::unwrap)
        };
        let (there, back) = try_join(flood(&peer, &w.tools), flood(&w.tools, &peer)).await?;
        assert!(there.iter().chain(&back).all(|reply| *reply == payload));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_peers_call_one_node_at_once() -> Outcome {
    let w = world().await?;
    let workers = try_join_all((0..200).map(|_| w.worker().start())).await?;
    let call = async |worker| {
        let task = Node::join(worker, &w.task.grant(worker).issue()?)?;
        w.call(&task, "hold").await
    };
    let all_in = async {
        w.runs.reach(200).await;
        assert_eq!(w.tools.connected_peers().len(), 200);
        w.runs.release();
    };
    let (numbers, ()) = tokio::join!(try_join_all(workers.iter().map(call)), all_in);
    assert_eq!(numbers?.iter().sum::<u64>(), 200 * 201 / 2);
    Ok(())
}

#[tokio::test]
async fn a_stuck_task_leaves_one_of_a_few_handlers_to_others() -> Outcome {
    let w = world_with(|tools, _| tools.handlers_at_once(8)).await?;
    for _ in 0..9 {
        w.deliver(&w.task, "hold").await?;
    }
    w.runs.reach(7).await;
    w.tools.head().await?;
    assert_eq!(w.runs.count(), 7);
    assert_eq!(w.call(&w.alice.new_task().open()?, "count").await?, 8);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_of_a_reply_for_a_repeated_key_wait_for_credit() -> Outcome {
    let make = |_: Request<()>| async { Ok(Payload::bytes(vec![0; 16 << 20])) };
    let w = world_with(|tools, _| tools.handle("make", make)).await?;
    let key = new_key();
    let grant = w.task.grant(key.identity()).issue()?;
    let mut forgery = Forgery::new(&grant, w.tools.identity(), w.swarm.now());
    forgery.scope.capability = "make".parse()?;
    forgery.envelopes = 20;
    forgery.key = Some("step".into());
    // A carrier receipts nothing, so the 32 MiB that may wait for it are never taken.
    let mut carrier = w.swarm.carrier(&key, &w.tools).await?;
    carrier.deliver(&forgery.seal(&key)).await?;
    let kind = Some(EnvelopeKind::Reply);
    let replies = Filter { kind, receiver: Some(key.identity()), ..requests(Direction::Out) };
    let count = async || w.tools.query(replies.clone()).await.unwrap().len();
    eventually(async || count().await >= 2).await;
    for _ in 0..20 {
        w.call(&w.task, "count").await?;
    }
    assert_eq!(count().await, 2);
    Ok(())
}

#[tokio::test]
async fn a_bursts_size_counts_its_grants_as_rebuilt() -> Outcome {
    let w = world().await?;
    let condition = format!("n = {}", "x".repeat(9000));
    let call = w.task.call::<u64>(&w.tools, "count", &());
    call.delegate(w.task.grant(&w.tools).when(&condition).issue()?).await?;
    let entry = w.tools.reader().await?.entry(received(&w.tools).await[0].position.entry())?;
    let burst = entry.burst().unwrap();
    assert!(burst.size() >= burst.bytes().len() + condition.len());
    Ok(())
}
