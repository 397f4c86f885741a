//! Which admitted requests run, and which wait.

use std::sync::mpsc;
use std::sync::{Arc, Mutex};

use sealwire::{Node, Outcome as Ended, Payload, Request};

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

#[tokio::test]
async fn a_stuck_tasks_backlog_from_an_absence_holds_up_no_other_task() -> Outcome {
    const POSTS: u64 = 30_000;
    let order = Arc::new(Mutex::new(Vec::new()));
    let w = world_with(|tools, runs| {
        let (runs, order) = (runs.clone(), order.clone());
        tools.handlers_per_task(2).handle("note", move |request: Request<u64>| {
            order.lock().unwrap().push(request.args);
            let runs = runs.clone();
            async move {
                runs.released().await;
                Ok(())
            }
        })
    })
    .await?;
    w.swarm.isolate(&w.tools, true);
    let posts = (0..POSTS).map(|number| w.task.post(&w.tools, "note", &number).into_future());
    let posts = futures_util::future::try_join_all(posts).await?;
    let other = w.alice.task("other").allow("*").open()?;
    let call = other.call::<u64>(&w.tools, "count", &()).start().await?;
    w.swarm.isolate(&w.tools, false);

    assert_eq!((call.reply::<u64>().await?, w.call(&other, "count").await?), (1, 2));
    assert!(backlog(&w.tools).await.0 < POSTS - 2, "the stuck task is still held back");
    w.runs.release();
    eventually(async || w.alice.status().await.unwrap().backlog == Default::default()).await;
    let mut sent = Vec::from_iter(0..POSTS);
    sent.sort_by_key(|number| posts[*number as usize].position());
    assert!(*order.lock().unwrap() == sent);
    Ok(())
}

#[tokio::test]
async fn callers_that_take_no_replies_in_hold_up_no_others_large_reply() -> Outcome {
    let make = |request: Request<usize>| async move { Ok(Payload::bytes(vec![0; request.args])) };
    let w = world_with(|tools, _| tools.handle("make", make)).await?;
    let mut full = Vec::new();
    for round in 1..=2 {
        let caller = w.worker().start().await?;
        let task = caller.join(&w.task.grant(&caller).issue()?)?;
        w.swarm.disk(&caller).set_capacity(32 << 20);
        for _ in 0..3 {
            task.call::<Payload>("tools", "make", &(45 << 20)).start().await?;
        }
        eventually(async || w.tools.status().await.unwrap().backlog.unreceipted == 3 * round).await;
        let call = w.task.call::<Payload>(&w.tools, "make", &(1 << 20)).start().await?;
        if round == 2 {
            w.swarm.advance(sealwire::minutes(1));
        }
        call.reply::<Payload>().await?;
        full.push(caller);
    }
    Ok(())
}
