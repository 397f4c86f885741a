//! Nodes that run out of disk or descriptors.

use sealwire::log::{Filter, LogError};
use sealwire::{Code, Error, Node, Payload, Request, State};

use crate::support::*;

const CAPACITY: u64 = 64 << 20;

fn large() -> Payload {
    Payload::bytes(vec![7; 3 << 20])
}

async fn becomes(node: &Node, state: State) {
    eventually(async || node.status().await.unwrap().state == state).await;
}

/// The tool server has a disk that it sees fill, and its reserve. It runs two handlers at once.
async fn measured_world() -> Outcome<World> {
    let w = world_with(|tools, runs| {
        let runs = runs.clone();
        tools.handlers_at_once(2).handle("large", move |_: Request<()>| {
            let held = runs.hold();
            async {
                held.await;
                Ok(large())
            }
        })
    })
    .await?;
    w.swarm.disk(&w.tools).set_capacity(CAPACITY);
    assert!(w.tools.status().await?.disk.unwrap().reserve_bytes > 0);
    Ok(w)
}

#[tokio::test]
async fn a_full_disk_stops_admission_and_what_was_admitted_ends_from_the_reserve() -> Outcome {
    let w = measured_world().await?;
    let mut admitted = Vec::new();
    for _ in 0..5 {
        admitted.push(w.deliver(&w.task, "hold").await?);
    }
    let cancelled = w.deliver(&w.task, "hold").await?;
    w.swarm.disk(&w.tools).leave_free(0);
    becomes(&w.tools, State::OutOfRoom).await;
    assert_says(w.tools.status().await?.shortage.unwrap(), "no room left");
    let waiting = w.task.call::<u64>(&w.tools, "count", &()).start().await?;

    cancelled.cancel().await?;
    assert_is!(cancelled.reply::<u64>().await, Err(Error::Cancelled));
    w.runs.release();
    for call in admitted {
        call.reply::<u64>().await?;
    }
    w.task.revoke().await.map(drop)?;
    assert_eq!(w.tools.status().await?.state, State::OutOfRoom);
    assert_eq!(count_verdicts(&w.tools, Code::Admitted).await, 8, "six, a cancel and a revocation");

    w.swarm.disk(&w.tools).heal();
    assert_eq!(refusal(waiting.reply::<u64>().await), Code::Revoked);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_reply_that_is_larger_than_the_reserve_waits_and_holds_up_no_other() -> Outcome {
    let w = measured_world().await?;
    let big = w.deliver(&w.task, "large").await?;
    let small = w.deliver(&w.task, "hold").await?;
    w.swarm.disk(&w.tools).leave_free(0);
    becomes(&w.tools, State::OutOfRoom).await;
    w.runs.release();
    small.reply::<u64>().await?;
    w.runs.reach_ended(2).await;
    w.tools.trust(&w.alice, "more").await?;

    w.swarm.disk(&w.tools).heal();
    assert_eq!(big.reply::<Payload>().await?, large());
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_commit_with_no_room_is_kept_with_its_handlers_and_callers() -> Outcome {
    let w = measured_world().await?;
    let mut calls = Vec::new();
    for capability in ["large", "hold", "hold"] {
        calls.push(w.deliver(&w.task, capability).await?);
    }
    w.swarm.disk(&w.tools).set_full(true);
    w.runs.release();
    becomes(&w.tools, State::OutOfRoom).await;
    w.tools.head().await?;
    assert_eq!(
        w.tools.query(Filter::default()).await?.first().unwrap().verdict,
        Some(Code::Admitted)
    );

    w.swarm.disk(&w.tools).set_full(false);
    for call in calls {
        call.reply::<Payload>().await?;
    }
    assert_eq!(w.runs.count(), 3);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_node_stops_and_starts_with_no_room_at_all() -> Outcome {
    let mut w = world().await?;
    w.call(&w.task, "count").await?;
    w.swarm.disk(&w.tools).set_full(true);
    let call = w.task.call::<u64>(&w.tools, "count", &large()).start().await?;
    becomes(&w.tools, State::OutOfRoom).await;
    assert_eq!(w.runs.count(), 1, "nothing runs that is not logged");
    assert_is!(
        w.tools.shutdown_within(Default::default()).await,
        Err(Error::Log(LogError::Full { .. }))
    );

    w.restart_tools().await?;
    assert_eq!(w.tools.status().await?.state, State::OutOfRoom);
    assert_eq!(count_verdicts(&w.tools, Code::Admitted).await, 1);
    w.swarm.disk(&w.tools).set_full(false);
    assert_eq!(call.reply::<u64>().await?, 2);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_full_disk_refuses_new_calls_by_name_and_takes_the_replies_to_earlier_ones() -> Outcome {
    let w = world().await?;
    w.swarm.disk(&w.alice).set_capacity(CAPACITY);
    w.alice.status().await?;
    let earlier = w.deliver(&w.task, "hold").await?;
    w.swarm.disk(&w.alice).leave_free(0);
    becomes(&w.alice, State::OutOfRoom).await;
    let error = w.task.post(&w.tools, "count", &()).await.unwrap_err();
    assert_is!(&error, Error::Log(LogError::Full { .. }));
    assert_says(error, "no room left");
    w.runs.release();
    assert_eq!(earlier.reply::<u64>().await?, 1);

    w.swarm.disk(&w.alice).heal();
    becomes(&w.alice, State::Serving).await;
    assert_eq!(w.call(&w.task, "count").await?, 2);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_request_that_is_too_large_for_what_is_left_waits_unlogged() -> Outcome {
    let w = measured_world().await?;
    // The reserve grows once the journal has a second file.
    while w.tools.status().await?.disk.unwrap().reserve_bytes < CAPACITY / 8 {
        w.call(&w.task, "count").await?;
    }
    let before = w.call(&w.task, "count").await?;
    w.swarm.disk(&w.tools).leave_free(9 << 19);
    assert_eq!(w.tools.status().await?.state, State::Serving);
    let big = w.task.call::<u64>(&w.tools, "count", &large()).start().await?;
    let other = w.alice.task("other").allow("*").open()?;
    for number in before + 1..=before + 50 {
        assert_eq!(w.call(&other, "count").await?, number);
    }
    w.swarm.disk(&w.tools).heal();
    assert_eq!(big.reply::<u64>().await?, before + 51);
    Ok(())
}

#[tokio::test]
async fn with_no_descriptors_nothing_is_admitted_or_started_and_what_runs_ends() -> Outcome {
    let w = measured_world().await?;
    let mut calls = Vec::new();
    for _ in 0..3 {
        calls.push(w.deliver(&w.task, "hold").await?);
    }
    w.swarm.disk(&w.tools).set_lacks_descriptors(true);
    assert_says(w.tools.status().await?.shortage.unwrap(), "ulimit -n");
    let queued = calls.pop().unwrap();
    w.runs.release();
    for call in calls {
        call.reply::<u64>().await?;
    }
    assert_eq!(w.tools.status().await?.backlog.queued, 1);
    w.swarm.disk(&w.tools).heal();
    assert_eq!(queued.reply::<u64>().await?, 3);
    Ok(())
}

#[tokio::test]
async fn an_endless_stream_leaves_the_reserve_to_endings() -> Outcome {
    let talk = Runs::default();
    let w = world_with(|tools, _| {
        let runs = talk.clone();
        tools.handle("talk", move |request: Request<()>| {
            let runs = runs.clone();
            async move {
                runs.hold().await;
                while request.emit(&Payload::bytes(vec![7; 4000])).await.is_ok() {}
                Ok(())
            }
        })
    })
    .await?;
    w.swarm.disk(&w.tools).set_capacity(CAPACITY);
    w.tools.status().await?;
    let held = w.deliver(&w.task, "hold").await?;
    w.deliver(&w.task, "talk").await?;
    talk.reach(1).await;
    w.swarm.disk(&w.tools).leave_free(0);
    becomes(&w.tools, State::OutOfRoom).await;
    talk.release();
    let mut sizes = Vec::new();
    while sizes.len() < 20 || sizes[sizes.len() - 20] != sizes[sizes.len() - 1] {
        sizes.push(w.tools.status().await?.entries);
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert!(w.tools.status().await?.disk.unwrap().reserve_bytes > 0);
    w.runs.release();
    assert_eq!(held.reply::<u64>().await?, 1);
    Ok(())
}

#[tokio::test]
async fn an_onward_call_that_waits_for_room_is_not_sent_after_a_cancel() -> Outcome {
    let w = world().await?;
    let steps = Runs::default();
    let counted = steps.clone();
    let worker = w.worker().trust(&w.alice, "*").handle("pay", move |request: Request<()>| {
        let steps = counted.clone();
        async move {
            steps.hold().await;
            // As from a thread, which no cancel can stop.
            tokio::spawn(request.task().post("tools", "count", &large()).into_future());
            steps.add();
            std::future::pending::<()>().await;
            Ok(())
        }
    });
    let worker = worker.start().await?;
    w.swarm.disk(&worker).set_capacity(CAPACITY);
    assert!(worker.status().await?.disk.unwrap().reserve_bytes > 0);
    let grant = w.task.grant(&worker).allow("count").issue()?;
    let call = w.task.call::<()>(&worker, "pay", &()).delegate(grant).start().await?;
    steps.reach(1).await;
    w.swarm.disk(&worker).leave_free(0);
    becomes(&worker, State::OutOfRoom).await;
    steps.release();
    steps.reach(2).await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    call.cancel().await?;
    assert_is!(call.reply::<()>().await, Err(Error::Cancelled));

    w.swarm.disk(&worker).heal();
    becomes(&worker, State::Serving).await;
    assert_eq!(worker.query(requests(sealwire::log::Direction::Out)).await?, []);
    Ok(())
}

#[tokio::test]
async fn while_a_commit_has_no_room_a_revocation_binds_and_nobody_waits_past_their_time() -> Outcome
{
    let w = world().await?;
    let held = w.deliver(&w.task, "hold").await?;
    w.runs.reach(1).await;
    w.swarm.disk(&w.tools).set_full(true);
    let own = w.tools.task("own").allow("*").open()?;
    let post = own.post(&w.alice, "note", &large()).timeout(sealwire::seconds(5));
    let post = tokio::spawn(post.into_future());
    becomes(&w.tools, State::OutOfRoom).await;
    w.swarm.advance(sealwire::seconds(6));
    assert_is!(post.await?, Err(Error::Log(LogError::Full { .. })));

    own.grant(new_key().identity()).issue()?;
    let revoked = w.tools.revoke_identity(w.alice.identity()).await;
    assert_is!(revoked, Err(Error::Log(LogError::Full { .. })));
    w.runs.reach_ended(1).await;
    w.swarm.disk(&w.tools).set_full(false);
    assert_eq!(held.ending().await?.stopped_by, Some(sealwire::StopCause::Revocation));
    Ok(())
}
