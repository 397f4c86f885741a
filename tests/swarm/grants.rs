//! Uses, budgets, approvals, discovery, trust and mistakes at issue.

use futures_util::future::{join_all, try_join_all};
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::proto::internal::GrantExt;
use sealwire::internal::proto::record::Event;
use sealwire::{ApprovalRequest, Code, Error, Grant, Node, Task, hours, minutes};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn counts_are_charged_to_every_link_and_outlive_a_crash() -> Outcome {
    let mut w = world().await?;
    let planner = w.worker().start().await?;
    let worker = w.worker().start().await?;
    let parent = w.task.grant(&planner).allow("count").at(&w.tools).uses(4).budget("cost", 100);
    let planning = planner.join(&parent.allow("echo").and().allow("*").depth(1).issue()?)?;
    let child = planning.grant(&worker).allow("count").uses(3).budget("cost", 80).issue()?;
    let working = worker.join(&child)?;
    let tools = w.tools.peer();
    let spend =
        async |task: &Task, cost| task.call::<u64>(&tools, "count", &json!({"cost": cost})).await;

    spend(&working, 70).await?;
    let over = refused(spend(&working, 11).await);
    assert_eq!((over.verdict().link(), over.verdict().left()), (Some(2), Some(10)));
    assert_eq!(over.verdict().gap(), None);
    assert_says(
        over,
        "has 10 left of its budget of 80 for `cost` in count, and the call asks for 11",
    );
    spend(&planning, 25).await?;
    w.restart_tools().await?;
    assert_eq!(refused(spend(&working, 6).await).verdict().link(), Some(1));
    spend(&working, 5).await?;

    let left = w.task.remaining(&tools, &child).await?;
    let left: Vec<_> = left
        .into_iter()
        .map(|rule| (rule.link, rule.uses.unwrap(), rule.budget.unwrap().1))
        .collect();
    assert_eq!(left, [(1, 1, 0), (1, 1, 0), (2, 1, 5)], "refusals cost nothing");
    spend(&working, 0).await?;
    assert_says(refused(spend(&planning, 0).await), "no uses left of its 4 for count");

    let outsider = w.worker().start().await?;
    let prying = outsider.join(&w.task.grant(&outsider).issue()?)?;
    assert_is!(prying.remaining(&tools, &child).await, Err(Error::Failed(_)));
    Ok(())
}

#[tokio::test]
async fn a_budget_takes_only_whole_amounts_that_fit() -> Outcome {
    let w = world().await?;
    let grant = w.task.grant(&w.alice).allow("count").at(&w.tools).budget("cost", u64::MAX);
    let task = w.alice.join(&grant.issue()?)?;
    let spend = async |args: Value| task.call::<u64>(&w.tools, "count", &args).await;
    let odd = [json!(-1), json!(0.5), json!(1e30), json!("1"), json!([1]), json!(null)];
    for args in odd.map(|cost| json!({"cost": cost})).into_iter().chain([json!({}), json!(null)]) {
        let refusal = refused(spend(args).await);
        assert_eq!(refusal.code(), Code::ConstraintFailed);
        assert_says(refusal, "must be a whole number");
    }
    spend(json!({"cost": u64::MAX - 1})).await?;
    assert_eq!(refusal(spend(json!({"cost": 2})).await), Code::Exhausted, "the sum must not wrap");
    assert_eq!(spend(json!({"cost": 1})).await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_thousand_grants_under_one_seal_each_allow_one_exact_call() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let scoped = (0..1000).map(|n| w.task.grant(&worker).exactly(&w.tools, "count", &n));
    let grants = w.alice.issuer().issue_all(scoped)?;
    let signature = |grant: &Grant| grant.chain().seal().signature;
    assert!(grants.iter().all(|grant| signature(grant) == signature(&grants[0])));

    let task = worker.join(&grants[0].to_string().parse()?)?;
    let send =
        |(n, grant): (usize, &Grant)| task.send("tools", "count", &n).grant(grant).into_future();
    assert_eq!(refusal(send((1, &grants[0])).await), Code::ConstraintFailed);
    try_join_all(grants.iter().enumerate().map(send)).await?;
    let again = join_all(grants.iter().enumerate().step_by(111).map(send)).await;
    assert!(again.into_iter().all(|result| refusal(result) == Code::Exhausted));
    w.runs.reach(1000).await;
    Ok(())
}

#[tokio::test]
async fn two_of_three_approvers_let_one_exact_call_through_once() -> Outcome {
    let mut w = world().await?;
    let people = try_join_all((0..4).map(|_| w.worker().start())).await?;
    let [worker, first, second, outsider] = &people[..] else { unreachable!() };
    let grant = w.task.grant(worker).allow("count").approvers(2, &people[..3]).issue()?;
    let task = worker.join(&grant)?;
    let tools = w.tools.peer();
    let pay = async |amount: u64, approvals: &[&Grant]| {
        let call = task.call::<u64>(&tools, "count", &json!({"amount": amount}));
        approvals.iter().fold(call, |call, approval| call.approval(*approval)).await
    };
    let saved = refused(pay(900, &[]).await).approval_request().unwrap().to_string();
    let request: ApprovalRequest = saved.parse()?;
    assert_eq!(request.payload().decode::<Value>().unwrap()?, json!({"amount": 900}));

    let approve = |node: &Node| node.issuer().approve(&request);
    assert_says(approve(worker).unwrap_err(), "cannot approve its own call");
    assert_says(approve(outsider).unwrap_err(), "not among");
    let one = approve(first)?;
    let one_again = approve(first)?;
    let two = approve(second)?;
    for (amount, approvals) in
        [(900, &[&one][..]), (900, &[&one, &one_again]), (901, &[&one, &two])]
    {
        assert_eq!(refusal(pay(amount, approvals).await), Code::ApprovalRequired);
    }
    assert_eq!(pay(900, &[&one, &two]).await?, 1);
    w.restart_tools().await?;
    assert_says(refused(pay(900, &[&one_again, &two]).await), "used already");

    let withdrawn = approve(second)?;
    second.revoke(&withdrawn).standing(&w.task.grant(second).issue()?).await?;
    assert_eq!(refusal(pay(900, &[&one_again, &withdrawn]).await), Code::Revoked);
    assert_eq!(w.runs.count(), 1);
    Ok(())
}

#[tokio::test]
async fn discovery_shows_only_what_the_grant_covers() -> Outcome {
    let w = world_with(|tools, runs| tools.handler("notes.*", runs.counter())).await?;
    let found = async |task: &Task| -> Outcome<Vec<String>> {
        Ok(task.discover(&w.tools).await?.iter().map(ToString::to_string).collect())
    };
    assert_eq!(found(&w.task).await?, ["count", "echo", "hold", "notes.*"]);
    let grant = w.task.grant(&w.alice).allow("echo").allow("notes.read").allow("absent");
    let narrow = w.alice.join(&grant.and().allow("hold").at(&w.alice).issue()?)?;
    assert_eq!(found(&narrow).await?, ["echo", "notes.read"]);

    let verdict = async |name| refused(w.call(&narrow, name).await).verdict().clone();
    assert_eq!(verdict("count").await, verdict("nothing").await, "forbidden looks like absent");
    let stranger = w.worker().start().await?.new_task().open()?;
    assert_eq!(refusal(stranger.discover("tools").await), Code::UntrustedRoot);
    Ok(())
}

#[tokio::test]
async fn a_root_is_rotated_without_a_restart_and_each_change_is_logged() -> Outcome {
    let mut w = world().await?;
    let (old, new) = (w.worker().start().await?, w.worker().start().await?);
    let before = old.new_task().open()?;
    let after = new.new_task().open()?;
    assert_eq!(refusal(w.call(&before, "count").await), Code::UntrustedRoot);
    w.tools.trust(&old, "hold").await?;
    assert_eq!(refusal(w.call(&before, "count").await), Code::UntrustedRoot);
    let running = w.deliver(&before, "hold").await?;

    let rotated = vec![(new.identity(), "count".parse()?)];
    w.tools
        .configure(move |config| {
            config.trust = rotated;
            Ok(())
        })
        .await?;
    assert_is!(running.reply::<u64>().await, Err(Error::Cancelled));
    w.restart_tools().await?;
    assert_eq!(refusal(w.call(&before, "hold").await), Code::UntrustedRoot);
    w.call(&after, "count").await?;
    w.tools.distrust(&new, None).await?;
    assert_eq!(refusal(w.call(&after, "count").await), Code::UntrustedRoot);
    assert_says(w.tools.distrust(&w.alice, None).await.unwrap_err(), "change the code");

    let others =
        w.tools.reader().await?.scan(0).filter_map(|entry| match entry.unwrap().1.event() {
            Event::Trusted { roots } => {
                Some(roots.iter().map(|root| root.0).find(|root| *root != w.alice.identity()))
            }
            _ => None,
        });
    assert_eq!(Vec::from_iter(others), [None, Some(old.identity()), Some(new.identity()), None]);
    Ok(())
}

#[tokio::test]
async fn a_mistake_is_an_error_at_issue_with_its_remedy() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let parent = w.task.grant(&worker).allow("notes.*").at(&w.tools).uses(5).ttl(minutes(5));
    let task = worker.join(&parent.when("path under /srv/a").depth(1).issue()?)?;
    let child = || task.grant("alice");
    let root = || w.task.grant(&worker).allow("pay");
    let shallow = worker.join(&root().issue()?)?;
    for (grant, problem, remedy) in [
        (child().allow("*"), "wider than notes.*", "can only narrow"),
        (child().uses(6), "more than the parent's 5", "can only narrow"),
        (child().ttl(hours(1)), "over the parent's", "can only narrow"),
        (child().at("alice"), "another audience", "can only narrow"),
        (child().depth(1), "over the 0", "can only narrow"),
        (child().when("path under /srv"), "path", "/srv/a"),
        (shallow.grant("alice"), "depth 0", "ask its issuer"),
        (root().uses(1), "no audience", ".at(peer)"),
        (root().at(&w.tools).uses(1).allow("read").uses(99), "given twice", ".and()"),
        (root().payload(&1).exactly(&w.tools, "read", &2), "given twice", ".and()"),
        (root().when("n > 5").when("n < 3"), "n", "no "),
        (root().when("path undr /srv"), "undr", "under"),
        (w.alice.new_task().open()?.grant(&w.tools), "neither the task nor the grant", "`allow`"),
        (
            w.alice.new_task().open()?.grant(&w.tools).at(&w.tools).uses(1),
            "names a pattern",
            "`allow`",
        ),
        (root().approvers(2, [&w.alice]), "2 of 1", "name that many"),
        (root().at("tols"), "no peer is named", "peer add"),
        (root().allow("notes.**"), "notes.**", "notes.*"),
        (w.alice.grant(&worker).allow("pay"), "must expire", "ttl"),
        (w.task.grant(&worker).exactly(&w.tools, "pay.*", &1), "one capability", "pay.*"),
    ] {
        let error = grant.issue().unwrap_err();
        assert_says(&error, problem);
        assert_says(&error, remedy);
    }
    Ok(())
}
