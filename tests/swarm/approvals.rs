//! Approvals from end to end: thresholds, asking, answers, expiry and restarts.

use sealwire::log::Direction;
use sealwire::{
    Code, Error, GrantBuilder, Node, Outcome as Ended, Payload, PendingApproval, Task, Unapproved,
    hours, minutes,
};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::support::*;

pub async fn approver(world: &World) -> Outcome<Node> {
    Ok(world.swarm.node().trust(&world.alice, "sealwire.approve").start().await?)
}

/// Alice's task, in which amounts over 50 need `needed` of `among`.
fn task(world: &World, needed: u8, among: &[&Node]) -> Outcome<Task> {
    let limit =
        |rule: GrantBuilder| rule.approvers(needed, among.to_vec()).approve_when("cents > 50");
    let task = world.alice.task("ticket").allow("count").at(&world.tools).budget("cents", 1000);
    Ok(task.limit(limit).principal("ada").open()?)
}

fn pay(world: &World, task: &Task, cents: u64, key: &str) -> JoinHandle<sealwire::Result<u64>> {
    let call = task.call(&world.tools, "count", &json!({"cents": cents}));
    tokio::spawn(call.key(key).wait_for_approval(hours(1)).into_future())
}

pub async fn waiting(approver: &Node, count: usize) -> Vec<PendingApproval> {
    eventually(async || approver.approvals().await.unwrap().len() == count).await;
    approver.approvals().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_call_past_the_threshold_waits_and_its_approver_sees_all_of_it() -> Outcome {
    let world = world().await?;
    let carol = approver(&world).await?;
    let task = task(&world, 1, &[&carol])?;
    assert_eq!(pay(&world, &task, 50, "small").await??, 1);
    assert_eq!(refusal(pay(&world, &task, 1001, "over").await?), Code::Exhausted);
    let unasked = task.call::<u64>(&world.tools, "count", &json!({"cents": 51})).await;
    assert!(refused(unasked).reason().ends_with("unless cents <= 50"));

    let (large, again) = (pay(&world, &task, 51, "large"), pay(&world, &task, 51, "large"));
    let [pending] = &waiting(&carol, 1).await[..] else { unreachable!() };
    let request = pending.request();
    assert_eq!(request.payload(), &Payload::value(&json!({"cents": 51}))?);
    assert_eq!(
        (request.sender(), request.receiver()),
        (world.alice.identity(), world.tools.identity())
    );
    assert_eq!(world.runs.count(), 1);
    pending.approve().await?;
    assert_eq!((large.await??, again.await??), (2, 2));
    assert_says(pending.deny("too late").await.unwrap_err(), "no longer waits");
    assert_eq!(pay(&world, &task, 51, "large").await??, 2);
    assert_eq!(count_verdicts(&carol, Code::Admitted).await, 1);
    world.assert_logs_verify();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_threshold_is_checked_when_it_is_issued() -> Outcome {
    let world = world().await?;
    let carol = new_key().identity();
    let grant = || world.alice.grant(&world.tools).ttl(hours(1)).allow("pay.*");
    let asking = || grant().approvers(1, [carol]);
    assert_says(asking().approve_when("to = bob").issue().unwrap_err(), "is no threshold");
    assert_says(grant().approve_when("cents > 5").issue().unwrap_err(), "name its approvers");
    let looser = asking().and().allow("pay.send").approvers(1, [carol]).approve_when("cents > 5");
    assert_says(looser.issue().unwrap_err(), "threshold for approval");

    // A child's own threshold loosens nothing.
    let worker = world.worker().start().await?;
    let task = task(&world, 1, &[&approver(&world).await?])?;
    let child = worker.join(&task.grant(&worker).approve_when("cents > 900").issue()?)?;
    let call = child.call::<u64>(&world.tools, "count", &json!({"cents": 60})).await;
    assert_eq!(refusal(call), Code::ApprovalRequired);

    let task = world.alice.new_task().allow("count");
    let task = task.limit(|it| it.approvers(1, [carol]).approve_when("cents > 50")).open()?;
    for (args, cause) in [(json!({"cents": "5"}), "as text"), (json!({"cnets": 5}), "no such")] {
        assert_says(refused(task.call::<u64>(&world.tools, "count", &args).await).reason(), cause);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn one_denial_is_final_and_takes_the_question_from_the_others() -> Outcome {
    let world = world().await?;
    let (carol, dan) = (approver(&world).await?, approver(&world).await?);
    let task = task(&world, 1, &[&carol, &dan])?;
    let call = pay(&world, &task, 60, "step");
    waiting(&dan, 1).await;
    waiting(&carol, 1).await[0].deny("never paid").await?;
    let denied = Unapproved::Denied { approver: carol.identity(), reason: "never paid".into() };
    assert_eq!(refused(call.await?).unapproved(), Some(&denied));
    waiting(&dan, 0).await;
    assert_eq!(refused(pay(&world, &task, 60, "step").await?).unapproved(), Some(&denied));
    assert_eq!((received(&carol).await[0].outcome, world.runs.count()), (Some(Ended::Failed), 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn approvers_who_were_away_are_asked_when_they_return() -> Outcome {
    let world = world().await?;
    let (carol, dan, eve) =
        (approver(&world).await?, approver(&world).await?, approver(&world).await?);
    let task = task(&world, 2, &[&carol, &dan, &eve])?;
    world.swarm.crash(&dan).await;
    let call = pay(&world, &task, 60, "step");
    waiting(&carol, 1).await;
    world.swarm.crash(&carol).await;
    let (carol, dan) = (world.swarm.restart(&carol).await?, world.swarm.restart(&dan).await?);
    waiting(&carol, 1).await[0].approve().await?;
    let last = waiting(&dan, 1).await;
    assert_eq!((waiting(&eve, 1).await.len(), world.runs.count()), (1, 0));
    last[0].approve().await?;
    assert_eq!(call.await??, 1);
    waiting(&eve, 0).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approved_call_goes_on_by_itself_after_its_caller_restarts() -> Outcome {
    for is_down_meanwhile in [false, true] {
        let mut world = world().await?;
        let carol = approver(&world).await?;
        let call = pay(&world, &task(&world, 1, &[&carol])?, 60, "step");
        let pending = waiting(&carol, 1).await;
        world.swarm.crash(&world.alice).await;
        assert!(call.await?.is_err());
        if is_down_meanwhile {
            pending[0].approve().await?;
            world.restart_alice().await?;
        } else {
            world.restart_alice().await?;
            pending[0].approve().await?;
        }
        world.runs.reach(1).await;
        world.restart_alice().await?;
        assert_eq!(pay(&world, &task(&world, 1, &[&carol])?, 60, "step").await??, 1);
        assert_eq!((count_verdicts(&carol, Code::Admitted).await, world.runs.count()), (1, 1));
        world.assert_logs_verify();
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_step_joins_its_wait_under_a_new_grant() -> Outcome {
    let mut world = world().await?;
    let carol = approver(&world).await?;
    drop(pay(&world, &task(&world, 1, &[&carol])?, 60, "step"));
    let pending = waiting(&carol, 1).await;
    world.restart_alice().await?;
    let again = pay(&world, &task(&world, 1, &[&carol])?, 60, "step");
    eventually(async || count_verdicts(&world.tools, Code::ApprovalRequired).await == 2).await;
    pending[0].approve().await?;
    assert_eq!((again.await??, count_verdicts(&carol, Code::Admitted).await), (1, 1));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approved_call_goes_on_though_a_repeat_of_it_was_not_delivered() -> Outcome {
    let mut world = world().await?;
    let carol = approver(&world).await?;
    let task = task(&world, 1, &[&carol])?;
    let first = pay(&world, &task, 60, "step");
    let pending = waiting(&carol, 1).await;
    first.abort();
    world.swarm.crash(&world.tools).await;
    let again = task.call::<u64>(&world.tools, "count", &json!({"cents": 60}));
    let again = again.key("step").deadline(minutes(1)).start().await?;
    world.swarm.advance(minutes(5));
    pending[0].approve().await?;
    eventually(async || world.alice.query(requests(Direction::Out)).await.unwrap().len() == 4)
        .await;
    world.restart_tools().await?;
    assert!(again.reply::<u64>().await.is_err());
    world.runs.reach(1).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn giving_up_a_wait_that_has_no_key_takes_its_ask_back() -> Outcome {
    let world = world().await?;
    let carol = approver(&world).await?;
    let call =
        task(&world, 1, &[&carol])?.call::<u64>(&world.tools, "count", &json!({"cents": 60}));
    let call = tokio::spawn(call.wait_for_approval(hours(1)).into_future());
    waiting(&carol, 1).await;
    call.abort();
    waiting(&carol, 0).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_root_that_is_trusted_for_other_things_cannot_ask() -> Outcome {
    let world = world().await?;
    let carol = world.swarm.node().trust(&world.alice, "weather.read").start().await?;
    let asked = pay(&world, &task(&world, 1, &[&carol])?, 60, "step").await?;
    assert_says(asked.unwrap_err(), "neither count nor sealwire.approve");
    assert!(carol.approvals().await?.is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_question_that_nobody_answers_expires_and_can_be_asked_again() -> Outcome {
    let world = world().await?;
    let carol = approver(&world).await?;
    let task = task(&world, 1, &[&carol])?;
    let call = pay(&world, &task, 60, "step");
    let late = waiting(&carol, 1).await;
    world.swarm.advance(minutes(61));
    assert_eq!(refused(call.await?).unapproved(), Some(&Unapproved::Expired));
    assert_says(late[0].approve().await.unwrap_err(), "no longer waits");
    let asks = async || world.alice.query(requests(Direction::Out)).await.unwrap();
    eventually(async || asks().await.iter().any(|row| row.outcome == Some(Ended::Cancelled))).await;

    let call = pay(&world, &task, 60, "step");
    waiting(&carol, 1).await[0].approve().await?;
    assert_eq!(call.await??, 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_way_to_call_can_wait_with_no_key_or_name() -> Outcome {
    let world = world().await?;
    let (carol, tools) = (approver(&world).await?, world.tools.peer());
    let task =
        world.alice.new_task().allow("count").limit(|it| it.approvers(1, [&carol])).open()?;
    let opaque = Payload::bytes(&b"\xff"[..]);
    let calls = async {
        let within = hours(1);
        task.send(&tools, "count", &()).wait_for_approval(within).await?;
        task.post(&tools, "count", &[1]).wait_for_approval(within).await?.ending().await?;
        let call = task.call::<u64>(&tools, "count", &opaque).wait_for_approval(within);
        call.start().await?.reply::<u64>().await?;
        task.stream::<u64>(&tools, "count", "x")
            .wait_for_approval(within)
            .await?
            .next()
            .await
            .unwrap()
    };
    let answers = async {
        for _ in 0..4 {
            waiting(&carol, 1).await[0].approve().await?;
        }
        Ok::<_, Error>(())
    };
    tokio::try_join!(calls, answers)?;
    world.runs.reach(4).await;
    assert_eq!(world.runs.count(), 4);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_is_troubled_by_a_stranger_or_with_a_call_that_is_not_theirs_to_approve() -> Outcome
{
    let world = world().await?;
    let (carol, distant) = (approver(&world).await?, world.swarm.node().start().await?);
    let untrusted = pay(&world, &task(&world, 1, &[&distant])?, 60, "step").await?;
    assert_eq!(refusal(untrusted), Code::UntrustedRoot);

    let ask = |capability: &str| {
        json!({
            "receiver": world.tools.identity(), "capability": capability, "arguments": {"cents": 60},
            "salt": vec![0; 16], "call": sealwire::Digest::default(), "resumes": null,
        })
    };
    let limited = world.alice.task("t").allow("count").at(&world.tools);
    let limited = limited.limit(|it| it.approvers(1, [&carol]).when("cents <= 5")).open()?;
    for (task, payload, problem) in [
        (&world.task, ask("count"), "not among the grant's approvers"),
        (&limited, ask("count"), "does not allow this call"),
        (&limited, Value::Null, "no request for approval"),
    ] {
        assert_says(
            task.call::<()>(&carol, "sealwire.approve", &payload).await.unwrap_err(),
            problem,
        );
    }
    assert!(carol.approvals().await?.is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn revoking_the_task_takes_its_question_back() -> Outcome {
    let world = world().await?;
    let carol = approver(&world).await?;
    let task = task(&world, 1, &[&carol])?;
    let call = pay(&world, &task, 60, "step");
    waiting(&carol, 1).await;
    task.revoke().await?;
    waiting(&carol, 0).await;
    assert_says(refused(call.await?).reason(), "revoked");
    Ok(())
}
