//! Members under a grant, and all that they must not do.

use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use sealwire::internal::proto::internal::GrantExt;
use sealwire::log::{Direction, Filter};
use sealwire::{
    Code, Error, Grant, GrantBuilder, Handler, Node, NodeBuilder, Request, Task, hours, minutes,
    seconds,
};
use serde_json::json;

use crate::support::*;

/// A node with a new key, and a grant by which it serves `job.*` for the tool server.
fn worker_with(
    world: &World,
    more: fn(GrantBuilder) -> GrantBuilder,
) -> Outcome<(NodeBuilder, Grant)> {
    let key = new_key();
    let grant = more(world.tools.grant(key.identity()).member("job.*").ttl(hours(1))).issue()?;
    Ok((world.swarm.member(key, &world.tools, &grant), grant))
}

fn worker(world: &World) -> NodeBuilder {
    worker_with(world, |grant| grant).unwrap().0
}

async fn bank(world: &World, paid: &Runs) -> Outcome<Node> {
    Ok(serving(world.swarm.node(), &world.alice, paid).trust(&world.tools, "*").start().await?)
}

#[track_caller]
fn assert_not_delegated<T: std::fmt::Debug>(result: sealwire::Result<T>) {
    assert_says(result.unwrap_err(), "acts only with the grants of requests that it is handling");
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_with_one_key_or_many_share_the_work_and_the_log_names_them() -> Outcome {
    let (world, runs) = (world().await?, Runs::default());
    let twin = worker(&world).handler("job.hold", runs.held());
    let other = worker(&world).handler("job.hold", runs.held());
    let workers = try_join_all([twin.clone().start(), twin.start(), other.start()]).await?;
    assert_eq!(workers[0].identity(), world.tools.identity());
    let calls = try_join_all((0..30).map(|_| world.deliver(&world.task, "job.hold"))).await?;
    runs.reach(30).await;
    let status = world.tools.status().await?;
    let remote = status.members.iter().filter(|member| member.key.is_some());
    assert_eq!(Vec::from_iter(remote.map(|member| member.running > 0)), [true; 3]);
    runs.release();
    try_join_all(calls.iter().map(|call| call.reply::<u64>())).await?;
    assert!(received(&world.tools).await.iter().all(|row| row.member_key.is_some()));
    world.assert_logs_verify();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_serves_only_its_patterns_and_its_grant_allows_no_call() -> Outcome {
    let world = world().await?;
    for pattern in ["count", "*"] {
        let start = worker(&world).handler(pattern, world.runs.counter()).start().await;
        assert_says(start.unwrap_err(), &format!("does not cover its handler of {pattern}"));
    }
    assert_says(
        worker(&world).trust(&world.alice, "*").start().await.unwrap_err(),
        "whom it trusts",
    );

    let thief = world.worker().start().await?;
    let grant = world.tools.grant(&thief).member("count").ttl(hours(1)).issue()?;
    assert_says(thief.task("theft").under(&grant).open().unwrap_err(), "is a member grant");
    let mut terms = thief.task("theft").allow("count").open()?.grants()[0].terms().clone();
    (terms.parent, terms.depth) = (Some(grant.digest()), 0);
    let forged = Grant::forge(&world.swarm.key(&thief), terms, Some(grant.clone()));
    assert_eq!(refusal(world.call(&thief.join(&forged)?, "count").await), Code::BrokenChain);

    // Nor is any other grant a member's, or one that the service never signed.
    let key = new_key();
    let plain = world.tools.grant(key.identity()).allow("job.*").ttl(hours(1)).issue()?;
    assert_says(
        world.swarm.member(key.clone(), &world.tools, &plain).start().await.unwrap_err(),
        "no member grant",
    );
    let terms =
        sealwire::internal::proto::grant::Terms { holder: key.identity(), ..grant.terms().clone() };
    let forged = Grant::forge(&key, terms, None);
    assert_says(
        world.swarm.member(key, &world.tools, &forged).start().await.unwrap_err(),
        "no member grant",
    );
    assert_eq!(world.runs.count(), 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_reads_nothing_but_its_own_requests() -> Outcome {
    let world = world().await?;
    let paid = Runs::default();
    let bank = bank(&world, &paid).await?;
    let own = world.tools.task("own").open()?.call::<u64>(&bank, "count", &()).start().await?;
    own.reply::<u64>().await?;
    let (worker, _) = worker_with(&world, GrantBuilder::begin_tasks)?;
    let worker = worker.start().await?;
    let refused = "can only serve and call";
    assert_says(worker.query(Filter::default()).await.unwrap_err(), refused);
    assert_says(worker.status().await.unwrap_err(), refused);
    assert_says(worker.register("any").await.unwrap_err(), refused);
    assert_says(worker.trust(&bank, "*").await.unwrap_err(), refused);
    assert_says(worker.revoke_identity(&bank).await.unwrap_err(), refused);
    assert_not_delegated(worker.call_at(own.position()).reply::<u64>().await);
    assert_not_delegated(worker.call_at(own.position()).cancel().await);
    assert_not_delegated(worker.task("spy").allow("sealwire.audit.*").open());
    assert_says(
        worker.grant(new_key().identity()).member("job.*").ttl(hours(9)).issue().unwrap_err(),
        "bound to a task",
    );

    let mine = worker.task("mine").open()?.call::<u64>(&bank, "count", &()).start().await?;
    assert_eq!(worker.call_at(mine.position()).reply::<u64>().await?, 2);
    let sent = world.tools.query(requests(Direction::Out)).await?;
    assert_eq!(Vec::from_iter(sent.iter().map(|row| row.member_key.is_some())), [false, true]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_uses_a_requests_grants_only_until_that_has_ended() -> Outcome {
    let world = world().await?;
    let paid = Runs::default();
    let bank = bank(&world, &paid).await?;
    let (kept, peer) = (Arc::new(Mutex::new(None::<(Task, Grant)>)), bank.peer());
    let keeper = kept.clone();
    let pay = Handler::new(move |request: Request<()>| {
        let (keeper, peer) = (keeper.clone(), peer.clone());
        async move {
            assert_not_delegated(request.own_task("own").open());
            let narrower = request.task().grant(request.node()).allow("count").issue()?;
            *keeper.lock().unwrap() = Some((request.task(), narrower.clone()));
            Ok(request.task().call::<u64>(&peer, "count", &()).grant(&narrower).await?)
        }
    });
    let worker = worker(&world).handler("job.pay", pay).start().await?;
    let lent = world.task.grant(&world.tools).allow("count").at(&bank).depth(1).issue()?;
    assert_eq!(world.task.call::<u64>(&world.tools, "job.pay", &()).delegate(&lent).await?, 1);

    let (task, narrower) = kept.lock().unwrap().take().unwrap();
    assert_not_delegated(task.call::<u64>(&bank, "count", &()).await);
    assert_not_delegated(task.grant(new_key().identity()).allow("count").issue());
    for grant in [&lent, &narrower] {
        assert_not_delegated(worker.join(grant)?.call::<u64>(&bank, "count", &()).await);
    }
    // Not even one that may begin tasks.
    let other = worker_with(&world, GrantBuilder::begin_tasks)?.0.start().await?;
    assert_not_delegated(other.join(&lent)?.call::<u64>(&bank, "count", &()).await);
    assert_eq!(paid.count(), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn one_that_may_begin_tasks_shares_the_services_keys_and_budgets() -> Outcome {
    let world = world().await?;
    let paid = Runs::default();
    let bank = bank(&world, &paid).await?;
    let worker = worker_with(&world, GrantBuilder::begin_tasks)?.0.start().await?;
    let pay = async |member: &Node, key: &str| {
        let task = member.task("order").allow("count").at(&bank).budget("cents", 250).open()?;
        task.call::<u64>(&bank, "count", &json!({"cents": 100})).key(key).await
    };
    assert_eq!((pay(&worker, "first").await?, pay(&world.tools, "first").await?), (1, 1));
    assert_eq!(pay(&world.tools, "second").await?, 2);
    assert_eq!(refusal(pay(&worker, "third").await), Code::Exhausted);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_member_loses_its_work_and_cannot_come_back() -> Outcome {
    for by_identity in [false, true] {
        let (mut world, runs) = (world().await?, Runs::default());
        let (builder, grant) = worker_with(&world, |grant| grant)?;
        let builder = builder.handler("job.hold", runs.held());
        let worker = builder.clone().start().await?;
        let call = world.deliver(&world.task, "job.hold").await?;
        runs.reach(1).await;
        match by_identity {
            true => world.tools.revoke_identity(grant.holder()).await?,
            false => world.tools.revoke(&grant).await?,
        };
        assert_is!(call.reply::<u64>().await, Err(Error::Interrupted));
        assert_says(worker.stopped().await, "revoked");
        runs.reach_ended(1).await;
        world.restart_tools().await?;
        assert_says(builder.start().await.unwrap_err(), "revoked");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn one_whose_grant_expires_finishes_its_work_and_stops() -> Outcome {
    let (world, runs) = (world().await?, Runs::default());
    let worker = worker(&world).handler("job.hold", runs.held()).start().await?;
    let call =
        world.task.call::<u64>(&world.tools, "job.hold", &()).timeout(hours(3)).start().await?;
    runs.reach(1).await;
    world.swarm.advance(minutes(61));
    let is_draining = |it: &sealwire::MemberStatus| it.state == sealwire::MemberState::Draining;
    eventually(async || world.tools.status().await.unwrap().members.iter().any(is_draining)).await;
    runs.release();
    assert_eq!(call.reply::<u64>().await?, 1);
    world.swarm.advance(seconds(2));
    assert_says(worker.stopped().await, "expired");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn one_that_was_cut_off_and_replaced_cannot_end_a_request_again() -> Outcome {
    let (world, cut_off, other) = (world().await?, Runs::default(), Runs::default());
    let answer = |runs: &Runs, name: &'static str| {
        let runs = runs.clone();
        let held =
            move |_: Request<()>| futures_util::FutureExt::map(runs.hold(), move |_| Ok(name));
        worker(&world).handler("job.again", Handler::new(held).idempotent()).start()
    };
    let first = answer(&cut_off, "first").await?;
    let call = world.deliver(&world.task, "job.again").await?;
    cut_off.reach(1).await;
    world.swarm.isolate(&first, true);
    let _second = answer(&other, "second").await?;
    other.reach(1).await;
    cut_off.release();
    cut_off.reach_ended(1).await;
    world.swarm.isolate(&first, false);
    let is_back = async || {
        let members = world.tools.status().await.unwrap().members;
        members.iter().filter(|it| it.state == sealwire::MemberState::Serving).count() == 3
    };
    eventually(is_back).await;
    other.release();
    assert_eq!(call.reply::<String>().await?, "second");
    let sent =
        world.tools.query(Filter { direction: Some(Direction::Out), ..Filter::default() }).await?;
    assert_eq!(sent.len(), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn one_that_returns_and_gets_its_own_job_again_ends_it_with_the_new_run() -> Outcome {
    let (world, runs) = (world().await?, Runs::default());
    let only = worker(&world).handler("job.again", runs.held().idempotent()).start().await?;
    let call = world.deliver(&world.task, "job.again").await?;
    for run in 1..=3 {
        runs.reach(run).await;
        world.swarm.isolate(&only, true);
        eventually(async || world.tools.status().await.unwrap().members.len() == 1).await;
        world.swarm.isolate(&only, false);
    }
    runs.reach(4).await;
    runs.release();
    assert_eq!(call.reply::<u64>().await?, 4);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn what_it_delegates_ends_with_its_request_or_its_own_grant() -> Outcome {
    let world = world().await?;
    let (key, other) = (new_key(), new_key().identity());
    let own = key.identity();
    let grant = world.tools.grant(own).member("job.*").begin_tasks().ttl(minutes(9)).issue()?;
    let lend = Handler::new(move |request: Request<()>| async move {
        assert_says(request.task().grant(own).allow("count").issue().unwrap_err(), "its own key");
        let lent = request.task().grant(other).allow("count").issue()?;
        lent.check_seals().unwrap();
        Ok(lent.terms().expires == request.deadline())
    });
    let worker = world.swarm.member(key, &world.tools, &grant).handler("job.lend", lend);
    let worker = worker.start().await?;
    let lent = world.task.grant(&world.tools).allow("count").depth(1).issue()?;
    let call = world.task.call::<bool>(&world.tools, "job.lend", &()).timeout(minutes(1));
    assert!(call.delegate(&lent).await?);

    let lasting = worker.task("own").ttl(hours(9)).open()?.grant(other).allow("count").issue()?;
    assert_eq!(lasting.terms().expires, grant.terms().expires);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_wait_for_one_that_has_gone_until_it_is_revoked() -> Outcome {
    let world = world().await?;
    let (builder, grant) = worker_with(&world, |grant| grant)?;
    builder.handler("job.count", world.runs.counter()).start().await?.shutdown().await?;
    eventually(async || world.tools.status().await.unwrap().members.len() == 1).await;
    world.task.send(&world.tools, "job.count", &()).await?;
    world.tools.revoke(&grant).await?;
    assert_eq!(refusal(world.call(&world.task, "job.count").await), Code::NoHandler);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn its_handlers_run_on_through_a_restart_of_the_service() -> Outcome {
    let (mut world, runs) = (world().await?, Runs::default());
    let _worker = worker(&world).handler("job.hold", runs.held()).start().await?;
    let call = world.deliver(&world.task, "job.hold").await?;
    runs.reach(1).await;
    world.swarm.crash(&world.tools).await;
    runs.release();
    world.restart_tools().await?;
    assert_eq!((call.reply::<u64>().await?, runs.count()), (1, 1));
    world.assert_logs_verify();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_key_loses_what_was_delegated_once_the_member_has_lost_the_request() -> Outcome {
    for ending in ["it returns", "it is revoked", "the service restarts, and it returns"] {
        let (mut world, paid, runs) = (world().await?, Runs::default(), Runs::default());
        let (bank, second) = (bank(&world, &paid).await?, world.worker().start().await?);
        let (builder, grant) = worker_with(&world, |grant| grant)?;
        let kept = Arc::new(Mutex::new(None));
        let (keeper, holder, held) = (kept.clone(), second.identity(), runs.clone());
        let lend = Handler::new(move |request: Request<()>| {
            *keeper.lock().unwrap() = request.task().grant(holder).allow("count").issue().ok();
            futures_util::FutureExt::map(held.hold(), |_| Ok(()))
        });
        let _worker = builder.handler("job.lend", lend).start().await?;
        world.tools.add_peer("bank", &bank).await?;
        let lent = world.task.grant(&world.tools).allow("count").at(&bank).depth(1).issue()?;
        let call = world.task.call::<()>(&world.tools, "job.lend", &()).delegate(&lent);
        let call = call.start().await?;
        runs.reach(1).await;
        if ending.contains("restarts") {
            world.swarm.crash(&world.tools).await;
            world.restart_tools().await?;
        }
        let task = second.join(&kept.lock().unwrap().take().unwrap())?;
        assert_eq!(task.call::<u64>(&bank, "count", &()).await?, 1);
        assert!(world.tools.revocations().await?.is_empty());

        match ending {
            "it is revoked" => drop(world.tools.revoke(&grant).await?),
            _ => runs.release(),
        }
        call.ending().await?;
        let is_told = |it: &sealwire::Revocation| it.receipted.contains(&bank.identity());
        eventually(async || world.tools.revocations().await.unwrap().iter().any(is_told)).await;
        assert_eq!(refusal(task.call::<u64>(&bank, "count", &()).await), Code::Revoked, "{ending}");
        world.assert_logs_verify();
    }
    Ok(())
}
