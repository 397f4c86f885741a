//! Idempotency keys belong to the task.

use sealwire::{Code, Task, hours};
use serde_json::{Value, json};

use crate::support::*;

async fn worker_in(w: &World, task: &Task) -> Outcome<Task> {
    let node = w.worker().start().await?;
    Ok(node.join(&task.grant(&node).allow("*").issue()?)?)
}

#[tokio::test]
async fn a_key_runs_once_whoever_sends_it() -> Outcome {
    let mut w = world().await?;
    let (first, second) = (worker_in(&w, &w.task).await?, worker_in(&w, &w.task).await?);
    let running = first.call::<u64>("tools", "hold", &()).key("step").start().await?;
    w.runs.reach(1).await;
    let joined = second.call::<u64>("tools", "hold", &()).key("step").start().await?;
    judged(second.node(), &joined).await;
    w.runs.release();
    assert_eq!((running.reply::<u64>().await?, joined.reply::<u64>().await?), (1, 1));

    w.restart_tools().await?;
    assert_eq!(w.task.call::<u64>(&w.tools, "hold", &()).key("step").await?, 1);
    let third = worker_in(&w, &w.task).await?;
    assert_eq!(refusal(third.call::<u64>("tools", "hold", &1).key("step").await), Code::Conflict);
    let elsewhere = w.alice.task("other").open()?;
    assert_eq!(elsewhere.call::<u64>(&w.tools, "hold", &()).key("step").await?, 2);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_repeat_needs_its_own_authority_and_the_same_principal() -> Outcome {
    let w = world().await?;
    let task_for = |user| w.alice.task("daily").principal(user).open();
    let step = |task: &Task| task.call::<u64>(&w.tools, "count", &()).key("step");
    let ada = task_for("ada")?;
    step(&ada).await?;
    assert_eq!(refusal(step(&task_for("bob")?).await), Code::Conflict, "by its own log");
    assert_eq!(refusal(step(&worker_in(&w, &task_for("bob")?).await?).await), Code::Conflict);
    assert_eq!(
        refusal(step(&worker_in(&w, &w.alice.task("daily").open()?).await?).await),
        Code::Conflict
    );

    let node = w.worker().start().await?;
    let narrow = node.join(&ada.grant(&node).allow("echo").issue()?)?;
    assert_eq!(refusal(step(&narrow).await), Code::NotGranted);
    assert_eq!(step(&worker_in(&w, &ada).await?).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_call_does_not_pass_for_a_repeat_of_a_send() -> Outcome {
    let w = world().await?;
    w.task.send(&w.tools, "count", &()).key("step").await?;
    let other = worker_in(&w, &w.task).await?;
    assert_eq!(
        refusal(other.call::<Value>("tools", "count", &()).key("step").await),
        Code::Conflict
    );
    Ok(())
}

#[tokio::test]
async fn equal_numbers_are_one_payload_to_a_key_an_exact_grant_and_an_approval() -> Outcome {
    let w = world().await?;
    let whole = json!({"cents": [100]});
    let float = json!({"cents": [100.0]});
    let worker = worker_in(&w, &w.task).await?;
    assert_eq!(w.task.call::<Value>(&w.tools, "echo", &float).key("k").await?, float);
    for task in [&w.task, &worker] {
        assert_eq!(task.call::<Value>(&w.tools, "echo", &whole).key("k").await?, float);
    }
    for (granted, sent) in [(&whole, &float), (&float, &whole)] {
        let call = |args: &Value| worker.call::<Value>("tools", "echo", args);
        let exact = w.task.grant(worker.node()).once(&w.tools, "echo", granted)?;
        assert_eq!(
            refusal(call(&json!({"cents": [100.5]})).grant(&exact).await),
            Code::ConstraintFailed
        );
        assert_eq!(&call(sent).grant(&exact).await?, sent);

        let watched = w.task.grant(worker.node()).approvers(1, [&w.alice]).issue()?;
        let asked = refused(call(granted).grant(&watched).await);
        let approval = w.alice.issuer().approve(asked.approval_request().unwrap())?;
        assert_eq!(&call(sent).grant(&watched).approval(approval).await?, sent);
    }
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn an_empty_name_and_a_key_in_a_task_with_no_name_are_errors() -> Outcome {
    let w = world().await?;
    let grant = || w.alice.grant(&w.tools).allow("*").ttl(hours(1));
    for blank in ["", " "] {
        assert_says(w.alice.task(blank).open().unwrap_err(), "is empty");
        assert_says(w.alice.task("t").principal(blank).open().unwrap_err(), "is empty");
        assert_says(grant().task(blank).issue().unwrap_err(), "is empty");
        assert_says(grant().key(blank).issue().unwrap_err(), "is empty");
        assert_says(w.task.send(&w.tools, "count", &()).key(blank).await.unwrap_err(), "is empty");
    }
    let unnamed = w.alice.new_task().open()?;
    assert_says(unnamed.post(&w.tools, "count", &()).key("k").await.unwrap_err(), "name the task");
    assert!(received(&w.tools).await.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_senders_own_log_answers_no_repeat_that_lacks_authority() -> Outcome {
    let w = world().await?;
    let work = worker_in(&w, &w.task).await?;
    work.call::<u64>("tools", "count", &()).key("step").await?;
    let narrow = work.node().join(&w.task.grant(work.node()).allow("echo").issue()?)?;
    let repeat = narrow.call::<u64>("tools", "count", &()).key("step");
    assert_eq!(refusal(repeat.await), Code::NotGranted);
    Ok(())
}

#[tokio::test]
async fn a_holder_with_no_rule_cannot_take_a_key_by_asking_what_it_may_call() -> Outcome {
    let w = world().await?;
    let node = w.worker().start().await?;
    let narrow = node.join(&w.task.grant(&node).allow("echo").issue()?)?;
    let asked = narrow.call::<Value>("tools", "sealwire.discover", &()).key("step");
    assert_eq!(refusal(asked.await), Code::NotGranted);
    assert_eq!(w.task.call::<u64>(&w.tools, "count", &()).key("step").await?, 1);
    Ok(())
}
