//! Revocations that follow the delegation tree.

use std::time::Duration;

use sealwire::internal::SwarmExt;
use sealwire::{Code, Error, Grant, Node, Task, hours, minutes};

use super::incomplete;
use crate::support::*;

/// Alice → planner → worker → tools, under grants with no audience. Each knows only the next.
struct Line {
    w: World,
    planner: Node,
    standing: Grant,
    work: Task,
}

async fn line() -> Outcome<Line> {
    let w = world().await?;
    let planner = w.swarm.node().start().await?;
    let worker = w.swarm.node().start().await?;
    let standing = w.alice.grant(&planner).allow("*").ttl(hours(8)).depth(2).issue()?;
    let step = planner.task("report").under(&standing).open()?.grant(&worker).depth(1).issue()?;
    let work = worker.join(&step)?;
    w.call(&work, "count").await?;
    Ok(Line { w, planner, standing, work })
}

impl Line {
    fn revoke(&self, target: &str) -> sealwire::Revoke {
        match target {
            "grant" => self.w.alice.revoke(&self.standing),
            "task" => self.w.alice.revoke_task(self.work.id()),
            "planner" => self.w.alice.revoke_identity(&self.planner),
            _ => self.w.alice.revoke_identity(self.work.node()),
        }
    }

    /// What the receiver says to a worker that ignores the revocation.
    async fn verdict(&self) -> Outcome<Code> {
        let key = self.w.swarm.key(self.work.node());
        let call =
            Forgery::new(&self.work.grants()[0], self.w.tools.identity(), self.w.swarm.now());
        self.w.swarm.crash(self.work.node()).await;
        let mut carrier = self.w.swarm.carrier(&key, &self.w.tools).await?;
        Ok(carrier.deliver(&call.seal(&key)).await?[0].code)
    }
}

#[tokio::test]
async fn a_revocation_reaches_a_receiver_three_hops_down_before_it_succeeds() -> Outcome {
    for target in ["grant", "task", "planner", "worker"] {
        let line = line().await?;
        let running = line.w.deliver(&line.work, "hold").await?;
        let told = line.revoke(target).timeout(TIMEOUT).await?;
        assert_eq!(told.receipted, [line.planner.identity()], "{target}");
        assert!(told.may_hold_elsewhere);
        assert_is!(running.reply::<u64>().await, Err(Error::Cancelled));
        assert_eq!(line.verdict().await?, Code::Revoked, "{target}");
        let met = line.w.alice.status().await?.peers;
        assert!(met.iter().all(|peer| peer.identity != line.w.tools.identity()));
        line.w.assert_logs_verify();
    }
    Ok(())
}

#[tokio::test]
async fn it_reaches_one_that_was_offline_though_all_on_the_way_restart() -> Outcome {
    let mut line = line().await?;
    line.w.swarm.crash(&line.w.tools).await;
    incomplete(line.revoke("grant").timeout(Duration::ZERO).await);
    let worker = line.work.node().clone();
    eventually(async || {
        let passed_on = worker.revocations().await.unwrap();
        passed_on.first().is_some_and(|one| one.pending == [line.w.tools.identity()])
    })
    .await;
    eventually(async || !line.w.alice.revocations().await.unwrap()[0].passing_on.is_empty()).await;
    let waiting = incomplete(line.revoke("grant").timeout(Duration::from_millis(200)).await);
    assert_eq!(waiting.passing_on, [line.planner.identity()]);

    line.w.restart_alice().await?;
    line.planner = line.w.swarm.restart(&line.planner).await?;
    line.work = line.w.swarm.restart(&worker).await?.join(&line.work.grants()[0])?;
    line.w.restart_tools().await?;
    eventually(async || line.w.alice.revocations().await.unwrap()[0].pending.is_empty()).await;
    assert_eq!(line.verdict().await?, Code::Revoked);
    Ok(())
}

#[tokio::test]
async fn holders_that_delegated_to_each_other_do_not_wait_for_each_other() -> Outcome {
    let line = line().await?;
    let back = line.work.grant(&line.planner).issue()?;
    line.w.call(&line.planner.join(&back)?, "count").await?;
    line.revoke("task").timeout(TIMEOUT).await?;
    assert_eq!(line.verdict().await?, Code::Revoked);
    Ok(())
}

#[tokio::test]
async fn a_holder_that_cannot_be_reached_leaves_it_incomplete_until_its_address_is_given() -> Outcome
{
    let w = world().await?;
    let worker = w.worker().start().await?;
    let grant = w.task.grant(worker.identity()).issue()?;
    let error = w.alice.revoke(&grant).timeout(Duration::ZERO).await.unwrap_err();
    assert_says(&error, "receivers unknown");
    assert_eq!(incomplete(Err(error)).pending, [worker.identity()]);

    w.alice.revoke(&grant).notify(&worker).timeout(TIMEOUT).await?;
    assert_eq!(refusal(w.call(&worker.join(&grant)?, "count").await), Code::Revoked);
    assert!(received(&w.tools).await.is_empty(), "it takes the grant to no new receiver");
    Ok(())
}

#[tokio::test]
async fn a_stranger_cannot_have_a_holder_end_what_others_granted() -> Outcome {
    let line = line().await?;
    let stranger = line.w.swarm.node().start().await?;
    let worker = line.work.node();
    stranger.grant(worker).allow("*").ttl(hours(1)).issue()?;
    stranger.revoke_identity(worker).timeout(TIMEOUT).await?;
    assert!(worker.revocations().await?[0].receipted.is_empty());
    line.w.call(&line.work, "count").await?;
    Ok(())
}

#[tokio::test]
async fn a_task_is_revoked_on_every_way_by_which_its_originator_holds_authority() -> Outcome {
    let w = world().await?;
    let manager = w.worker().start().await?;
    let planner = w.worker().start().await?;
    w.alice.grant(&planner).allow("echo").at(&manager).ttl(hours(1)).issue()?;
    // This moves the grant to the log, so that the next has an entry of its own.
    w.alice.revoke_task_named("unknown").await.unwrap_err();
    let upper = w.alice.grant(&manager).allow("*").at(&w.tools).ttl(hours(1)).depth(1).issue()?;
    let standing = manager.grant(&planner).from(&upper).issue()?;
    let task = planner.task("report").under(&standing).open()?;
    w.call(&task, "count").await?;
    // The manager trusts no root, so it refuses.
    w.alice.revoke_task(task.id()).timeout(TIMEOUT).await.ok();
    assert_eq!(refusal(w.call(&task, "count").await), Code::Revoked);
    Ok(())
}

#[tokio::test]
async fn a_revoked_identity_is_refused_where_others_are_granted_later() -> Outcome {
    let w = world().await?;
    let planner = w.worker().start().await?;
    let bob = w.worker().start().await?;
    w.alice.revoke_identity(&bob).await?;
    let standing =
        || w.alice.grant(&planner).allow("*").at(&w.tools).ttl(hours(1)).depth(1).issue();
    let task = planner.task("report").under(&standing()?).open()?;
    let told = async || w.alice.revocations().await.unwrap().remove(0).receipted;
    eventually(async || told().await.contains(&w.tools.identity())).await;
    let work = bob.join(&task.grant(&bob).issue()?)?;
    assert_eq!(refusal(w.call(&work, "count").await), Code::Revoked);
    Ok(())
}

#[tokio::test]
async fn a_grant_that_another_issued_is_revoked_by_way_of_its_issuer() -> Outcome {
    let line = line().await?;
    let told = line.w.alice.revoke(&line.work.grants()[0]).timeout(TIMEOUT).await?;
    assert_eq!(told.receipted, [line.planner.identity()]);
    assert_eq!(line.verdict().await?, Code::Revoked);
    Ok(())
}

#[tokio::test]
async fn one_that_asks_second_waits_if_its_grant_outlasts_that_of_the_first() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let mut planners = Vec::new();
    for ttl in [minutes(1), minutes(30)] {
        let planner = w.swarm.node().start().await?;
        let held = w.task.grant(&planner).allow("*").ttl(ttl).depth(1).issue()?;
        let step = planner.join(&held)?.grant(&worker).ttl(ttl).issue()?;
        w.call(&worker.join(&step)?, "count").await?;
        planners.push(planner);
    }
    w.swarm.crash(&w.tools).await;
    w.swarm.crash(&planners[1]).await;
    incomplete(w.task.revoke().timeout(Duration::ZERO).await);
    eventually(async || !worker.revocations().await.unwrap().is_empty()).await;
    let second = w.swarm.restart(&planners[1]).await?;
    let has_asked = async || {
        let all = second.revocations().await.unwrap();
        all.first().is_some_and(|one| one.passing_on.len() + one.receipted.len() > 0)
    };
    eventually(has_asked).await;
    let waiting = incomplete(w.task.revoke().timeout(Duration::from_millis(300)).await);
    assert!(waiting.pending.contains(&second.identity()));
    Ok(())
}

#[tokio::test]
async fn an_approver_cannot_revoke_the_task_by_its_name() -> Outcome {
    let w = world().await?;
    let boss = w.worker().start().await?;
    let worker = w.worker().start().await?;
    let task = w.alice.task("refund").open()?;
    let work = worker.join(&task.grant(&worker).allow("count").approvers(1, [&boss]).issue()?)?;
    let Err(Error::Refused(refused)) = w.call(&work, "count").await else { panic!("admitted") };
    boss.issuer().approve(refused.approval_request().unwrap())?;
    assert_says(boss.revoke_task_named("refund").await.unwrap_err(), "originated by");
    Ok(())
}

#[tokio::test]
async fn a_holder_that_only_the_signer_knows_of_is_not_left_to_the_issuer() -> Outcome {
    let w = world().await?;
    let (planner, worker) = (w.swarm.node().start().await?, w.swarm.node().start().await?);
    let held = w.task.grant(&planner).allow("*").depth(3).issue()?;
    let step = planner.join(&held)?.grant(&worker).depth(2).issue()?;
    let back = worker.join(&step)?.grant(&w.alice).depth(1).issue()?;
    let away = new_key().identity();
    w.alice.join(&back)?.grant(away).issue()?;
    let waiting = incomplete(w.alice.revoke(&step).timeout(Duration::ZERO).await);
    assert!(waiting.pending.contains(&away));
    Ok(())
}
