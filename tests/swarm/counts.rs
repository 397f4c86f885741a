//! Uses, budgets and approvals hold for the whole task.

use sealwire::internal::proto::grant::Terms;
use sealwire::internal::proto::internal::GrantExt;
use sealwire::{Code, Error, Grant, GrantBuilder, HandlerError, Node, Request, Task, hours};
use serde_json::{Value, json};

use crate::support::*;

async fn pay(worker: &Node, grant: &Grant, cents: u64) -> sealwire::Result<u64> {
    worker.join(grant)?.call("tools", "count", &json!({"cents": cents})).await
}

fn budget(w: &World, task: &Task, worker: &Node, cents: u64) -> GrantBuilder {
    task.grant(worker).allow("count").at(&w.tools).budget("cents", cents)
}

#[tokio::test]
async fn a_grant_that_is_issued_again_continues_its_count() -> Outcome {
    let mut w = world().await?;
    let worker = w.worker().start().await?;
    for spent in [true, false] {
        // A mistake takes no place.
        if spent {
            budget(&w, &w.task, &worker, 100).depth(99).issue().unwrap_err();
        }
        for _ in 0..3 {
            let ttl = if spent { hours(1) } else { hours(2) };
            let paid = pay(&worker, &budget(&w, &w.task, &worker, 100).ttl(ttl).issue()?, 60).await;
            match spent {
                true => drop(paid?),
                false => assert_says(refused(paid).hint(), "a new key"),
            }
        }
        w.restart_alice().await?;
        w.restart_tools().await?;
    }
    assert_eq!(w.runs.count(), 3);
    let other_task = w.alice.task("other").open()?;
    pay(&worker, &budget(&w, &other_task, &worker, 100).issue()?, 60).await?;
    let other_worker = w.worker().start().await?;
    pay(&other_worker, &budget(&w, &w.task, &other_worker, 100).issue()?, 60).await?;
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_key_names_one_count_for_any_holder_and_limit() -> Outcome {
    let w = world().await?;
    let (first, second) = (w.worker().start().await?, w.worker().start().await?);
    pay(&first, &budget(&w, &w.task, &first, 100).key("refunds").issue()?, 100).await?;
    let topped_up = budget(&w, &w.task, &second, 150).and().allow("another").at(&w.tools).uses(1);
    let topped_up = topped_up.key("refunds").issue()?;
    assert_eq!(refusal(pay(&second, &topped_up, 51).await), Code::Exhausted);
    pay(&second, &topped_up, 50).await?;
    pay(&second, &budget(&w, &w.task, &second, 150).key("other").issue()?, 150).await?;

    let standing = || w.alice.grant(&first).allow("count").at(&w.tools).uses(1).ttl(hours(1));
    let call = async |grant: GrantBuilder| {
        w.call(&first.new_task().under(&grant.issue()?).open()?, "count").await
    };
    call(standing().key("monthly")).await?;
    assert_eq!(refusal(call(standing().key("monthly")).await), Code::Exhausted);
    call(standing()).await?;
    call(standing()).await?;
    Ok(())
}

#[tokio::test]
async fn a_handlers_grants_are_counted_for_each_request() -> Outcome {
    let w = world().await?;
    let plan = |request: Request<()>| async move {
        let issue = || request.task().grant(request.sender()).at("tools").uses(1).issue();
        Ok([issue()?, issue()?])
    };
    let planner = w.worker().trust(&w.alice, "plan").handle("plan", plan).start().await?;
    for _ in 0..2 {
        let delegated = w.task.grant(&planner).allow("count").depth(1).issue()?;
        for grant in w.task.call::<[Grant; 2]>(&planner, "plan", &()).delegate(delegated).await? {
            let task = w.alice.join(&grant)?;
            w.call(&task, "count").await?;
            assert_eq!(refusal(w.call(&task, "count").await), Code::Exhausted);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_tasks_own_limits_bound_all_that_is_issued_under_it() -> Outcome {
    let w = world().await?;
    let spend = |request: Request<u64>| async move {
        Ok(request.task().call::<u64>("tools", "count", &json!({"cents": request.args})).await?)
    };
    let worker = w.worker().trust(&w.alice, "spend").handle("spend", spend).start().await?;
    let open = |cents| w.alice.task("ticket").at(&w.tools).budget("cents", cents).open();
    let task = open(200)?;
    task.call::<u64>(&w.tools, "count", &json!({"cents": 50})).await?;
    pay(&worker, &budget(&w, &task, &worker, 90).issue()?, 90).await?;

    let task = open(200)?;
    let grant = task.grant(&worker).allow("count").key("new").uses(5).issue()?;
    let hand_over = |cents: u64| task.call::<u64>(&worker, "spend", &cents);
    assert_says(hand_over(61).delegate(&grant).await.unwrap_err(), "exhausted");
    hand_over(60).delegate(&grant).await?;
    assert_eq!(refusal(hand_over(0).await), Code::WrongAudience, "it only hands grants over");
    assert_says(
        task.grant(&worker).allow("count").at(&worker).issue().unwrap_err(),
        "another audience",
    );

    let raised = open(210)?.grant(&worker).allow("count").issue()?;
    assert_eq!(refusal(pay(&worker, &raised, 11).await), Code::Exhausted);
    pay(&worker, &raised, 10).await?;
    Ok(())
}

#[tokio::test]
async fn a_key_or_a_task_has_a_count_at_each_receiver() -> Outcome {
    let w = world().await?;
    let worker = w.worker().trust(&w.alice, "*").handler("work", w.runs.counter()).start().await?;
    let task = w.alice.task("two").allow("count").at(&w.tools).uses(2);
    let task = task.and().allow("work").at(&worker).uses(2).open()?;
    let grant = task.grant(&w.alice).key("both").allow("count").at(&w.tools).uses(1);
    let held = w.alice.join(&grant.and().allow("work").at(&worker).uses(1).issue()?)?;
    for (peer, capability) in [(&w.tools, "count"), (&worker, "work")] {
        for each in [&held, &task] {
            each.call::<u64>(peer, capability, &()).await?;
            assert_eq!(refusal(each.call::<u64>(peer, capability, &()).await), Code::Exhausted);
        }
    }
    Ok(())
}

#[tokio::test]
async fn one_rule_has_one_count_however_many_patterns_it_lists() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let rule =
        |grant: GrantBuilder| grant.allow("count").allow("echo").at(&w.tools).uses(1).issue();
    let bound = worker.join(&rule(w.task.grant(&worker))?)?;
    let standing = rule(w.alice.grant(&worker).ttl(hours(1)))?;
    for task in [bound, worker.task("own").under(&standing).open()?] {
        w.call(&task, "count").await?;
        assert_eq!(refusal(task.call::<Value>("tools", "echo", &()).await), Code::Exhausted);
    }
    Ok(())
}

#[tokio::test]
async fn a_narrower_rule_sheds_no_limit_unless_it_says_so() -> Outcome {
    let w = world().await?;
    let wide = || w.task.grant(new_key().identity()).allow("pay.*");
    let send = |grant: GrantBuilder| grant.and().allow("pay.send");
    for (grant, shed) in [
        (send(wide().approvers(1, [&w.alice])), "approvers"),
        (send(wide().approvers(1, [&w.alice])).approvers(1, [&w.alice, &w.tools]), "approvers"),
        (send(wide().at(&w.tools).budget("cents", 9)).at(&w.tools).budget("cents", 9), "budget"),
        (send(wide().at(&w.tools).uses(9)).at(&w.tools), "uses"),
        (send(wide().when("to = acme")), "conditions"),
        (send(wide().when("cents <= 9")).when("cents <= 10"), "conditions"),
        (send(wide().when("to = acme").other_arguments()).when("cents <= 9"), "conditions"),
        (send(wide().at(&w.tools)), "receiver"),
    ] {
        assert_says(
            grant.issue().unwrap_err(),
            &format!("pay.send would escape the {shed} of pay.*"),
        );
    }
    send(wide().approvers(1, [&w.alice])).overrides().issue()?;
    send(wide().when("cents <= 9")).when("cents <= 5").approvers(1, [&w.alice]).issue()?;
    wide().allow("pay.send").at(&w.tools).uses(1).issue()?;
    Ok(())
}

#[tokio::test]
async fn a_request_that_ends_safe_to_retry_gives_back_its_use_budget_and_approval() -> Outcome {
    let pay = |request: Request<Value>| async move {
        match request.key() {
            Some("busy") => Err(HandlerError::new("busy").safe_to_retry()),
            Some("broken") => Err(HandlerError::new("broken")),
            _ => Ok(()),
        }
    };
    let mut w = world_with(|tools, _| tools.handle("pay", pay)).await?;
    let worker = w.worker().start().await?;
    let grant = w.task.grant(&worker).allow("pay").at(&w.tools).uses(2).budget("cents", 100);
    let grant = grant.approvers(1, [&w.alice]).issue()?;
    let task = worker.join(&grant)?;
    let call = || task.call::<()>("tools", "pay", &json!({"cents": 50}));
    let alice = w.alice.issuer().clone();
    let approve = async || alice.approve(refused(call().await).approval_request().unwrap());

    let approval = approve().await?;
    for _ in 0..3 {
        assert_is!(call().key("busy").approval(&approval).await, Err(Error::Failed(_)));
        w.restart_tools().await?;
    }
    assert_eq!(w.task.remaining(&w.tools, &grant).await?[0].uses, Some(2));
    assert_is!(call().key("broken").approval(&approval).await, Err(Error::Failed(_)));
    assert_says(refused(call().approval(&approval).await), "used already");
    call().approval(approve().await?).await?;
    assert_eq!(refusal(call().await), Code::Exhausted, "nobody is asked to approve it");
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn one_approval_request_is_one_call_however_many_approve_it() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let carol = w.worker().start().await?;
    let watched = || w.task.grant(&worker).allow("count").approvers(1, [&w.alice, &carol]);
    // With an exact payload, every call has the same salt.
    for grant in [watched().issue()?, watched().payload(&()).issue()?] {
        let task = worker.join(&grant)?;
        let call = || task.call::<u64>("tools", "count", &());
        for _ in 0..2 {
            let request = refused(call().await).approval_request().unwrap().to_string().parse()?;
            call().approval(carol.issuer().approve(&request)?).await?;
            for approver in [&w.alice, &carol] {
                let again = call().approval(approver.issuer().approve(&request)?).await;
                assert_eq!(refusal(again), Code::Exhausted);
            }
        }
    }
    assert_eq!(w.runs.count(), 4);
    Ok(())
}

#[tokio::test]
async fn a_budget_refuses_a_look_alike_of_its_field() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let task = worker.join(&budget(&w, &w.task, &worker, 100).issue()?)?;
    let call = |args| task.call::<u64>("tools", "count", &args);
    for name in ["Cents", "cents\0"] {
        let refusal = refused(call(json!({"cents": 1, name: 9000})).await);
        assert_says(refusal.reason(), "could be taken for");
    }
    call(json!({"cents": 100.0, "note": "x"})).await?;
    assert_eq!(refusal(call(json!({"cents": 1})).await), Code::Exhausted);
    Ok(())
}

#[tokio::test]
async fn a_receiver_refuses_a_chain_that_an_approver_handed_on() -> Outcome {
    let w = world().await?;
    let carol = w.worker().start().await?;
    let puppet = w.worker().start().await?;
    let honest = w.task.grant(&puppet).approvers(1, [&carol]).depth(1).issue()?;
    let above = Some(w.task.grants()[0].clone());
    let terms = Terms { holder: carol.identity(), ..honest.terms().clone() };
    let careless = Grant::forge(&w.swarm.key(&w.alice), terms, above);
    let task = puppet.join(&carol.grant(&puppet).from(&careless).issue()?)?;
    let refusal = refused(w.call(&task, "count").await);
    assert_eq!(refusal.code(), Code::BrokenChain);
    assert_says(refusal.reason(), "could approve its own calls");
    Ok(())
}

#[tokio::test]
async fn an_approval_for_one_principal_does_not_pay_for_another() -> Outcome {
    let w = world().await?;
    let (worker, carol) = (w.worker().start().await?, w.worker().start().await?);
    let task_for = |user: Option<&str>| -> Outcome<Task> {
        let task = match user {
            Some(user) => w.alice.task("refund").principal(user).open()?,
            None => w.alice.task("refund").open()?,
        };
        Ok(worker.join(&task.grant(&worker).allow("count").approvers(1, [&carol]).issue()?)?)
    };
    let call = |task: Task| task.call::<u64>("tools", "count", &());
    for user in [Some("ada"), None] {
        let refused = refused(call(task_for(user)?).await);
        let approval = carol.issuer().approve(refused.approval_request().unwrap())?;
        let for_bob = call(task_for(Some("bob"))?).approval(approval.clone()).await;
        assert_eq!(refusal(for_bob), Code::ApprovalRequired);
        call(task_for(user)?).approval(approval).await?;
    }
    assert_eq!(w.runs.count(), 2);
    Ok(())
}
