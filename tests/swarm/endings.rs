//! What a sender learns of work that it does not wait for.

use sealwire::log::{Direction, Filter, Loss};
use sealwire::testing::MemoryDisk;
use sealwire::{
    CallHandle, Error, HandlerError, Node, Outcome as Ended, Request, StopCause, hours, minutes,
    seconds,
};

use crate::support::*;

type Shown = (Option<Ended>, Option<StopCause>, bool);

const DONE: Shown = (Some(Ended::Done), None, false);

fn dropped(cause: StopCause) -> Shown {
    (Some(Ended::Cancelled), Some(cause), true)
}

async fn shown(node: &Node, direction: Direction) -> Vec<Shown> {
    let rows = node.query(requests(direction)).await.unwrap();
    rows.iter().map(|row| (row.outcome, row.stopped_by, row.safe_to_retry)).collect()
}

async fn assert_both_logs_show(w: &World, expected: &[Shown]) {
    eventually(async || w.alice.status().await.unwrap().backlog == Default::default()).await;
    assert_eq!(shown(&w.alice, Direction::Out).await, expected);
    assert_eq!(shown(&w.tools, Direction::In).await, expected);
    w.assert_logs_verify();
}

/// Its tool server runs one handler at a time, and `fail` fails once the test releases it.
async fn narrow_world() -> Outcome<World> {
    world_with(|tools, runs| {
        let runs = runs.clone();
        tools.handlers_at_once(1).handle("fail", move |_: Request<()>| {
            let held = runs.hold();
            async {
                held.await;
                Err::<(), _>(HandlerError::new("no such mailbox"))
            }
        })
    })
    .await
}

async fn post(w: &World, capability: &str) -> Outcome<CallHandle> {
    let post = w.task.post(&w.tools, capability, &()).await?;
    post.reply::<()>().await?;
    Ok(post)
}

#[tokio::test]
async fn a_posts_handle_and_its_senders_log_learn_how_it_ended() -> Outcome {
    let w = narrow_world().await?;
    let failing = post(&w, "fail").await?;
    let fine = post(&w, "count").await?;
    assert_eq!(w.alice.status().await?.backlog.unended, 2);
    w.runs.release();

    assert_eq!(fine.ending().await?.outcome, Ended::Done);
    assert_says(failing.ending().await?.failure.unwrap(), "no such mailbox");
    assert_says(failing.reply::<()>().await.unwrap_err(), "no such mailbox");
    assert_both_logs_show(&w, &[(Some(Ended::Failed), None, false), DONE]).await;
    Ok(())
}

#[tokio::test]
async fn a_sender_that_was_away_hears_of_endings_when_it_is_back() -> Outcome {
    let mut w = narrow_world().await?;
    let failing = post(&w, "fail").await?.position();
    post(&w, "count").await?;
    w.swarm.crash(&w.alice).await;
    w.runs.release();
    let done = Filter { outcome: Some(Ended::Done), ..requests(Direction::In) };
    eventually(async || !w.tools.query(done.clone()).await.unwrap().is_empty()).await;
    w.restart_tools().await?;
    w.restart_alice().await?;

    assert_says(w.alice.call_at(failing).ending().await?.failure.unwrap(), "no such mailbox");
    assert_both_logs_show(&w, &[(Some(Ended::Failed), None, false), DONE]).await;
    Ok(())
}

#[tokio::test]
async fn each_ending_names_its_cause_in_both_logs() -> Outcome {
    let w = narrow_world().await?;
    let running = w.task.post(&w.tools, "hold", &()).deadline(hours(1)).await?;
    w.runs.reach(1).await;
    let cancelled = post(&w, "count").await?;
    w.task.send(&w.tools, "count", &()).deadline(minutes(1)).await?;
    let brief = w.task.grant(&w.alice).allow("count").ttl(minutes(10)).issue()?;
    w.task.send(&w.tools, "count", &()).grant(brief).await?;
    let other = w.alice.task("other").allow("*").open()?;
    other.send(&w.tools, "count", &()).await?;

    cancelled.cancel().await?;
    other.revoke().await?;
    w.swarm.advance(hours(2));
    assert_eq!(running.ending().await?.stopped_by, Some(StopCause::Deadline));
    let expected = [
        (Some(Ended::Cancelled), Some(StopCause::Deadline), false),
        dropped(StopCause::Cancel),
        dropped(StopCause::Deadline),
        dropped(StopCause::Expiry),
        dropped(StopCause::Revocation),
    ];
    assert_both_logs_show(&w, &expected).await;
    assert_eq!(w.runs.count(), 1);
    Ok(())
}

#[tokio::test]
async fn work_that_nobody_waits_for_outlasts_the_default_time_out() -> Outcome {
    let w = narrow_world().await?;
    w.task.send(&w.tools, "hold", &()).await?;
    w.task.send(&w.tools, "count", &()).await?;
    post(&w, "count").await?;
    let started = w.deliver(&w.task, "count").await?;
    w.swarm.advance(hours(23));
    w.runs.release();
    assert_eq!(started.reply::<u64>().await?, 4);
    assert_both_logs_show(&w, &[DONE; 4]).await;
    Ok(())
}

#[tokio::test]
async fn a_send_that_times_out_before_it_leaves_never_runs() -> Outcome {
    let w = world().await?;
    w.swarm.isolate(&w.tools, true);
    let send = tokio::spawn(w.task.send(&w.tools, "count", &()).into_future());
    eventually(async || w.alice.status().await.unwrap().backlog.unreceipted == 1).await;
    w.swarm.advance(minutes(6));
    assert_is!(send.await?, Err(Error::Undelivered { .. }));
    w.swarm.isolate(&w.tools, false);
    assert_eq!(w.call(&w.task, "count").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_dropped_send_runs_when_its_key_is_sent_again_and_a_queued_one_runs_once() -> Outcome {
    let mut w = narrow_world().await?;
    w.task.send(&w.tools, "hold", &()).await?;
    w.task.send(&w.tools, "count", &()).key("dropped").deadline(seconds(5)).await?;
    w.task.send(&w.tools, "count", &()).key("queued").await?;
    w.swarm.crash(&w.alice).await;
    w.swarm.advance(minutes(1));
    eventually(async || w.tools.status().await.unwrap().backlog.queued == 1).await;
    w.restart_alice().await?;

    let mut again = Vec::new();
    for key in ["dropped", "queued"] {
        again.push(w.task.post(&w.tools, "count", &()).key(key).await?);
        again[again.len() - 1].reply::<()>().await?;
    }
    w.runs.release();
    for post in again {
        assert_eq!(post.ending().await?.outcome, Ended::Done);
    }
    assert_eq!(w.runs.count(), 3);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_post_whose_receiver_lost_its_log_is_unknown_and_its_key_does_not_run_again() -> Outcome {
    let mut w = world_with(|tools, _| tools.new_log_if_missing()).await?;
    let lost = w.task.post(&w.tools, "hold", &()).key("once").await?;
    lost.reply::<()>().await?;
    w.runs.reach(1).await;
    w.tools = w.swarm.restart_on(&w.tools, MemoryDisk::default()).await?;

    assert_is!(lost.ending().await, Err(Error::Unknown { .. }));
    assert_eq!(w.alice.query(requests(Direction::Out)).await?[0].loss, Some(Loss::Unknown));
    assert_is!(w.task.send(&w.tools, "hold", &()).key("once").await, Err(Error::Unknown { .. }));
    assert_eq!(w.runs.count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_started_job_outlives_the_handler_that_started_it() -> Outcome {
    let w = world().await?;
    let starts = Runs::default();
    let counted = starts.clone();
    let worker = w.worker().trust(&w.alice, "*").handle("begin", move |request: Request<()>| {
        let starts = counted.clone();
        async move {
            request.task().call::<u64>("tools", "hold", &()).deadline(hours(6)).start().await?;
            Ok(starts.hold().await)
        }
    });
    let worker = worker.start().await?;
    let begin = || -> Outcome<_> {
        let grant = w.task.grant(&worker).allow("hold").ttl(hours(12)).issue()?;
        Ok(w.task.call::<u64>(&worker, "begin", &()).delegate(grant))
    };
    let timed_out = begin()?.deadline(minutes(1)).start().await?;
    let cancelled = begin()?.start().await?;
    starts.reach(2).await;
    w.runs.reach(2).await;

    cancelled.cancel().await?;
    w.swarm.advance(hours(1));
    for call in [timed_out, cancelled] {
        assert_eq!(call.ending().await?.outcome, Ended::Cancelled);
    }
    w.runs.release();
    eventually(async || worker.status().await.unwrap().backlog == Default::default()).await;
    assert_eq!(shown(&w.tools, Direction::In).await, [DONE; 2]);
    Ok(())
}

#[tokio::test]
async fn a_dropped_send_runs_when_it_is_sent_again_to_a_peer_that_was_forgotten() -> Outcome {
    let mut w = narrow_world().await?;
    w.task.send(&w.tools, "hold", &()).deadline(seconds(10)).await?;
    w.task.send(&w.tools, "count", &()).key("step").deadline(seconds(5)).await?;
    w.swarm.crash(&w.tools).await;
    w.swarm.advance(minutes(1));
    w.restart_alice().await?;
    for _ in 0..300 {
        w.task.post(new_key().identity(), "count", &()).deadline(seconds(1)).await?;
    }
    w.swarm.advance(minutes(1));
    eventually(async || w.alice.status().await.unwrap().peers.is_empty()).await;

    let again = w.task.post(&w.tools, "count", &()).key("step").await?;
    w.restart_tools().await?;
    assert_eq!(again.ending().await?.outcome, Ended::Done);
    Ok(())
}
