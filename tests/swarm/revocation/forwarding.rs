//! Revocations that follow the delegation tree.

use std::time::Duration;

use sealwire::{Code, Error, Grant, Node, Task, hours};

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
        let told = line.revoke(target).timeout(PATIENCE).await?;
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
    line.revoke("task").timeout(PATIENCE).await?;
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

    w.alice.revoke(&grant).notify(&worker).timeout(PATIENCE).await?;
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
    stranger.revoke_identity(worker).timeout(PATIENCE).await?;
    assert!(worker.revocations().await?[0].receipted.is_empty());
    line.w.call(&line.work, "count").await?;
    Ok(())
}
