//! Which admitted requests run, and which wait.

use std::sync::mpsc;
use std::sync::{Arc, Mutex};

use sealwire::{Node, Outcome as Ended, Request};

use crate::support::*;

async fn backlog(node: &Node) -> (u64, u64) {
    let backlog = node.status().await.unwrap().backlog;
    (backlog.queued, backlog.running)
}

#[tokio::test]
async fn a_cancelled_handler_keeps_its_slot_until_its_thread_returns() -> Outcome {
    let (release, released) = mpsc::channel::<()>();
    let released = Arc::new(Mutex::new(released));
    let w = world_with(|tools, runs| {
        let runs = runs.clone();
        tools.handlers_at_once(1).handle("block", move |request: Request<()>| {
            let runs = runs.clone();
            let released = released.clone();
            let work = request.blocking(move || {
                runs.add();
                released.lock().unwrap().recv().ok()
            });
            async { Ok(work.await?) }
        })
    })
    .await?;
    let blocked = w.deliver(&w.task, "block").await?;
    w.runs.reach(1).await;
    let next = w.deliver(&w.task, "count").await?;
    blocked.cancel().await?;
    assert_eq!(blocked.ending().await?.outcome, Ended::Cancelled);
    assert_eq!((backlog(&w.tools).await, w.runs.count()), ((1, 1), 1));

    drop(release);
    assert_eq!(next.reply::<u64>().await?, 2);
    Ok(())
}

#[tokio::test]
async fn several_stuck_tasks_leave_a_slot_for_another() -> Outcome {
    let w = world_with(|tools, _| tools.handlers_at_once(64)).await?;
    for name in ["first", "second", "third"] {
        let stuck = w.alice.task(name).allow("*").open()?;
        for _ in 0..40 {
            stuck.send(&w.tools, "hold", &()).await?;
        }
    }
    w.runs.reach(61).await;
    assert_eq!(w.call(&w.task, "count").await?, 62);
    Ok(())
}
