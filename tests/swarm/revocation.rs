//! Taking authority back.

mod forwarding;
mod record;

use std::time::Duration;

use sealwire::{Code, Error, Request, Revocation, Task, hours, seconds};

use crate::support::*;

#[track_caller]
fn incomplete(result: sealwire::Result<Revocation>) -> Revocation {
    match result {
        Err(Error::RevocationIncomplete { revocation, .. }) => *revocation,
        other => panic!("not an incomplete revocation: {other:?}"),
    }
}

#[tokio::test]
async fn revoking_a_grant_task_or_identity_stops_queued_running_and_onward_calls() -> Outcome {
    for target in ["grant", "task", "identity"] {
        let w = world().await?;
        let relay = |request: Request<()>| async move {
            Ok(request.task().call::<u64>("tools", "hold", &()).await?)
        };
        let deputy = w.worker().trust(&w.alice, "relay").handle("relay", relay);
        let deputy = deputy.handlers_at_once(1).start().await?;
        let worker = w.worker().start().await?;
        let grant = w.task.grant(&worker).allow("relay").at(&deputy).and().allow("hold").depth(1);
        let task = worker.join(&grant.issue()?)?;
        let onward = task.grant(&deputy).allow("hold").issue()?;
        let call = || task.call::<u64>(&deputy, "relay", &()).delegate(&onward);
        let running = call().start().await?;
        let queued = call().start().await?;
        w.runs.reach(1).await;
        judged(&worker, &queued).await;

        let revoke = match target {
            "grant" => w.alice.revoke(&task.grants()[0]),
            "task" => w.task.revoke(),
            _ => w.alice.revoke_identity(&worker),
        };
        let told = revoke.timeout(TIMEOUT).await?;
        assert!(told.receipted.contains(&deputy.identity()) && told.pending.is_empty());
        for call in [running, queued] {
            assert_is!(call.reply::<u64>().await, Err(Error::Cancelled));
        }
        w.runs.reach_ended(1).await;
        assert_eq!(refusal(call().await), Code::Revoked);
        assert_eq!(w.runs.count(), 1, "the queued one never ran");
        assert_eq!(w.call(&w.alice.new_task().open()?, "count").await?, 2, "the rest goes on");
    }
    Ok(())
}

#[tokio::test]
async fn a_worker_cannot_revoke_upward_or_sideways() -> Outcome {
    let w = world().await?;
    let member = async |under: &Task, depth| -> Outcome<Task> {
        let node = w.worker().start().await?;
        Ok(node.join(&under.grant(&node).depth(depth).issue()?)?)
    };
    let worker = member(&w.task, 1).await?;
    let sibling = member(&w.task, 0).await?;
    let helper = member(&worker, 0).await?;
    let node = worker.node();

    for revoke in
        [worker.revoke(), node.revoke(&w.task.grants()[0]), node.revoke(&sibling.grants()[0])]
    {
        assert_says(revoke.await.unwrap_err(), "can revoke it");
    }
    // From a node of its own, since a signer's revocations bind the signer.
    let rogue = member(&w.task, 0).await?;
    let node = rogue.node();
    let own = &rogue.grants()[0];
    let unfounded = incomplete(node.revoke_task(w.task.id()).notify("tools").await);
    assert_eq!(unfounded.refused, [(w.tools.identity(), Code::UntrustedRoot)]);
    w.call(&w.task, "count").await?;
    let sideways = node.revoke_task(w.task.id()).notify("tools").standing(own).await;
    assert_says(sideways.unwrap_err(), "no log that was asked knows");
    for revoke in [node.revoke_identity(&w.alice), node.revoke_identity(sibling.node())] {
        assert!(
            revoke.notify("tools").standing(own).await?.receipted.contains(&w.tools.identity())
        );
    }
    for task in [&w.task, &sibling, &worker, &helper] {
        w.call(task, "count").await?;
    }
    worker.node().revoke(&helper.grants()[0]).await?;
    assert_eq!(refusal(w.call(&helper, "count").await), Code::Revoked, "downward it can");
    Ok(())
}

#[tokio::test]
async fn a_revocation_reaches_a_receiver_that_was_away_and_one_with_a_new_log() -> Outcome {
    let mut w = world().await?;
    let worker = w.worker().start().await?;
    // With no address it hears nothing, so the refusals below are the receiver's.
    let grant = w.task.grant(worker.identity()).at(&w.tools).issue()?;
    let task = worker.join(&grant)?;
    w.swarm.crash(&w.tools).await;
    let told = incomplete(w.alice.revoke(&grant).timeout(Duration::ZERO).await);
    assert_eq!((told.receipted, told.pending), (vec![], vec![w.tools.identity()]));

    w.swarm.advance(hours(1));
    w.restart_alice().await?;
    w.restart_tools().await?;
    eventually(async || w.alice.revocations().await.unwrap()[0].pending.is_empty()).await;
    w.restart_tools().await?;
    assert_eq!(refusal(w.call(&task, "count").await), Code::Revoked);

    // Alice has nothing more to say to it, and must notice by herself.
    w.tools = w.swarm.restart_on(&w.tools, Default::default()).await?;
    eventually(async || count_verdicts(&w.tools, Code::Admitted).await == 1).await;
    assert_eq!(refusal(w.call(&task, "count").await), Code::Revoked);
    assert_eq!(w.runs.count(), 0);
    Ok(())
}

#[tokio::test]
async fn revoking_a_task_tells_audiences_that_its_originator_never_called() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let task = worker.join(&w.task.grant(worker.identity()).at(&w.tools).issue()?)?;
    assert_eq!(w.task.revoke().timeout(TIMEOUT).await?.receipted, [w.tools.identity()]);
    assert_eq!(refusal(w.call(&task, "count").await), Code::Revoked);
    Ok(())
}

#[tokio::test]
async fn a_nodes_own_revocation_binds_all_that_it_receives() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let task = worker.join(&w.task.grant(&worker).issue()?)?;
    let running = w.deliver(&task, "hold").await?;
    w.tools.revoke_identity(&worker).timeout(seconds(0)).await?;
    assert_is!(running.reply::<u64>().await, Err(Error::Cancelled));
    assert_eq!(refusal(w.call(&task, "count").await), Code::Revoked);
    w.call(&w.task, "count").await?;
    Ok(())
}

#[tokio::test]
async fn a_name_that_matches_no_task_or_two_revokes_nothing() -> Outcome {
    let w = world().await?;
    let planner = w.worker().start().await?;
    let standing = w.alice.grant(&planner).allow("*").at(&w.tools).ttl(hours(1)).issue()?;
    let theirs = planner.task("report").under(&standing).open()?;
    w.call(&theirs, "count").await?;
    assert_says(w.alice.revoke_task_named("report").await.unwrap_err(), "no task named");
    assert_says(w.alice.revoke_task_named(" ").await.unwrap_err(), "is empty");
    let nobodys = sealwire::TaskId::named(w.tools.identity(), "report");
    assert_says(w.alice.revoke_task(nobodys).await.unwrap_err(), "nothing that was granted");
    assert_says(w.tools.revoke_task_named("report").await.unwrap_err(), "originated by");

    let own = w.alice.task("report").open()?;
    w.call(&own, "count").await?;
    assert_says(w.tools.revoke_task_named("report").await.unwrap_err(), "several have");
    assert!(w.alice.revocations().await?.is_empty() && w.tools.revocations().await?.is_empty());

    w.alice.revoke_task_named("report").await?;
    assert_eq!(refusal(w.call(&own, "count").await), Code::Revoked);
    w.call(&theirs, "count").await?;
    w.alice.revoke_task(theirs.id()).await?;
    assert_eq!(refusal(w.call(&theirs, "count").await), Code::Revoked);
    Ok(())
}

#[tokio::test]
async fn a_revocation_goes_only_where_it_is_needed_and_shows_no_terms() -> Outcome {
    let w = world().await?;
    let bystander = serving(w.swarm.node(), &w.alice, &w.runs).start().await?;
    w.alice.task("other").open()?.call::<u64>(&bystander, "count", &()).await?;
    let heard = bystander.query(Default::default()).await?.len();
    let planner = w.worker().start().await?;
    let worker = new_key().identity();
    let standing = w.alice.grant(&planner).allow("count").ttl(hours(1)).depth(1).issue()?;
    let task = planner.task("cuts").under(&standing).principal("made-up-ada").open()?;
    let grant = task.grant(worker).at(&w.tools).when("name = made-up-bob").issue()?;

    assert_eq!(planner.revoke(&grant).await?.receipted, [w.tools.identity()]);
    assert_eq!(w.alice.revoke(&grant).notify(&w.tools).await?.receipted, [w.tools.identity()]);
    w.task.revoke().await?;
    let files = w.swarm.disk(&w.tools).files();
    let has =
        |text: &[u8]| files.values().any(|file| file.windows(text.len()).any(|it| it == text));
    assert!(has(&grant.digest().0) && !has(b"made-up-"));
    assert_eq!(bystander.query(Default::default()).await?.len(), heard);
    Ok(())
}

#[tokio::test]
async fn a_time_out_of_zero_still_waits_for_a_receiver_that_is_connected() -> Outcome {
    let w = world().await?;
    for _ in 0..10 {
        let task = w.alice.new_task().open()?;
        w.call(&task, "count").await?;
        assert_eq!(task.revoke().timeout(Duration::ZERO).await?.receipted, [w.tools.identity()]);
    }
    Ok(())
}

#[tokio::test]
async fn telling_stops_when_all_that_it_could_end_has_expired() -> Outcome {
    let w = world().await?;
    let grant = w.task.grant(new_key().identity()).at(&w.tools).ttl(hours(1)).issue()?;
    w.swarm.crash(&w.tools).await;
    incomplete(w.alice.revoke(&grant).timeout(Duration::ZERO).await);
    w.swarm.advance(hours(2));
    assert!(w.alice.revocations().await?[0].pending.is_empty());
    let backlog = w.alice.status().await?.backlog;
    assert_eq!((backlog.revocations, backlog.unreceipted), (0, 0));
    w.task.revoke().timeout(Duration::ZERO).await?;
    Ok(())
}

#[tokio::test]
async fn a_revoked_task_stays_revoked_at_receivers_that_it_first_meets_later() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    assert!(w.task.revoke().await?.receipted.is_empty());
    let again = w.alice.task("job").allow("*").open()?;
    assert_eq!(refusal(w.call(&again, "count").await), Code::Revoked);

    let late = worker.join(&again.grant(worker.identity()).at(&w.tools).issue()?)?;
    eventually(async || w.alice.revocations().await.unwrap()[0].receipted.len() == 1).await;
    assert_eq!(refusal(w.call(&late, "count").await), Code::Revoked);
    assert_eq!(w.runs.count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_post_that_never_left_is_given_up_with_its_task() -> Outcome {
    let mut w = world().await?;
    w.swarm.crash(&w.tools).await;
    let post = w.task.post(&w.tools, "count", &()).await?;
    w.task.revoke().timeout(Duration::ZERO).await.ok();
    assert_is!(post.reply::<()>().await, Err(Error::Undelivered { .. }));
    w.restart_tools().await?;
    assert_eq!(w.call(&w.alice.new_task().open()?, "count").await?, 1);
    Ok(())
}

#[tokio::test]
async fn archiving_keeps_the_record_of_where_a_task_went() -> Outcome {
    let w = world().await?;
    let to = tempfile::tempdir()?;
    let worker = w.worker().start().await?;
    let long = w.alice.task("long").allow("*").ttl(hours(100)).open()?;
    let task = worker.join(&long.grant(worker.identity()).at(&w.tools).issue()?)?;
    // Looking a name up moves what was issued to the log.
    w.alice.revoke_task_named("none").await.unwrap_err();
    let issued_by = w.alice.head().await?.size;
    for _ in 0..40 {
        w.task.call::<String>(&w.tools, "echo", &"filler".repeat(200)).await?;
    }
    eventually(async || w.alice.status().await.unwrap().backlog.unreceipted == 0).await;
    w.swarm.advance(hours(25));
    assert!(w.alice.archive(to.path(), sealwire::Time::NEVER).await?.entries > issued_by);

    assert_eq!(w.alice.revoke_task_named("long").await?.receipted, [w.tools.identity()]);
    assert_eq!(refusal(w.call(&task, "count").await), Code::Revoked);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_root_learns_from_those_it_tells_whether_its_planners_task_exists() -> Outcome {
    let w = world().await?;
    let planner = w.worker().start().await?;
    let standing = w.alice.grant(&planner).allow("*").ttl(hours(1)).issue()?;
    let open = |name| planner.task(name).under(&standing).open();
    let report = open("report")?;
    w.call(&report, "count").await?;
    let typo = sealwire::TaskId::named(planner.identity(), "Report");
    let error = w.alice.revoke_task(typo).notify(&w.tools).timeout(TIMEOUT).await.unwrap_err();
    assert_says(error, "no log that was asked knows");
    assert_eq!(refusal(w.call(&open("Report")?, "count").await), Code::Revoked);
    w.call(&report, "count").await?;
    w.alice.revoke_task(report.id()).timeout(TIMEOUT).await?;
    assert_eq!(refusal(w.call(&report, "count").await), Code::Revoked);
    w.assert_logs_verify();
    Ok(())
}
