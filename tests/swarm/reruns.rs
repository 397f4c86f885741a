//! An operator runs requests that were dropped before they began.

use futures_util::StreamExt;
use sealwire::log::Filter;
use sealwire::{Code, Outcome as Ended, minutes, seconds};

use crate::support::*;

/// Its tool server's only slot is taken.
async fn busy_world() -> Outcome<World> {
    let w = world_with(|tools, _| tools.handlers_at_once(1)).await?;
    w.deliver(&w.task, "hold").await?;
    Ok(w)
}

async fn drop_queue(w: &World) {
    w.swarm.advance(minutes(1));
    eventually(async || w.alice.status().await.unwrap().backlog.unended == 0).await;
    w.runs.release();
}

/// Each outcome, or why there is none.
async fn rerun_all(w: &World) -> Outcome<Vec<String>> {
    let results = w.tools.rerun_matching(Filter::default()).await?;
    let words = results.map(|(_, it)| it.map_or_else(|e| e.to_string(), |it| it.to_string()));
    Ok(words.collect().await)
}

#[tokio::test]
async fn dropped_requests_run_once_unless_their_sender_cancelled_them_or_sent_them_again() -> Outcome
{
    let w = busy_world().await?;
    for key in ["a", "b"] {
        w.task.send(&w.tools, "count", &()).key(key).deadline(seconds(5)).await?;
    }
    let cancelled = w.task.post(&w.tools, "count", &()).await?;
    cancelled.reply::<()>().await?;
    cancelled.cancel().await?;
    drop_queue(&w).await;
    w.task.post(&w.tools, "count", &()).key("b").await?.ending().await?;

    let results = rerun_all(&w).await?;
    assert_eq!((results.len(), results[0].as_str()), (2, "done"));
    assert_says(&results[1], "a later request has taken its key");
    assert_eq!(rerun_all(&w).await?.len(), 1, "what is done is not run again");
    let repeat = w.task.post(&w.tools, "count", &()).key("a").await?;
    assert_eq!((repeat.ending().await?.outcome, w.runs.count()), (Ended::Done, 3));
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_rerun_is_charged_again_and_never_overspends() -> Outcome {
    let w = busy_world().await?;
    let twice = w.task.grant(&w.alice).allow("count").at(&w.tools).uses(2).issue()?;
    let send = || w.task.send(&w.tools, "count", &()).grant(twice.clone());
    for _ in 0..2 {
        send().deadline(seconds(5)).await?;
    }
    drop_queue(&w).await;
    send().await?;

    let results = rerun_all(&w).await?;
    assert_eq!(results[0], "done");
    assert_says(&results[1], "exhausted");
    assert_eq!((refusal(send().await), w.runs.count()), (Code::Exhausted, 3));
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn what_was_revoked_is_not_run_again() -> Outcome {
    let w = busy_world().await?;
    let other = w.alice.task("other").allow("*").open()?;
    other.send(&w.tools, "count", &()).await?;
    other.revoke().await?;
    drop_queue(&w).await;
    assert_says(&rerun_all(&w).await?[0], "no longer holds (revoked)");
    assert_eq!(w.runs.count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_repeat_of_a_call_that_was_run_again_gets_no_false_reply() -> Outcome {
    let w = busy_world().await?;
    let call = || w.task.call::<Option<u64>>(&w.tools, "count", &()).key("step");
    let dropped = call().deadline(seconds(5)).start().await?;
    judged(&w.alice, &dropped).await;
    w.swarm.advance(minutes(1));
    dropped.ending().await?;
    w.runs.release();
    assert_eq!(rerun_all(&w).await?, ["done"]);
    assert_is!(call().await, Err(sealwire::Error::Interrupted));
    assert_eq!(w.runs.count(), 2);
    Ok(())
}
