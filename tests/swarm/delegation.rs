//! Handlers that act onward, and each way to confuse a deputy.

use sealwire::log::{Direction, Filter};
use sealwire::{Code, Error, Grant, Node, Request, hours, minutes};

use crate::support::*;

/// What the tool server said to a deputy's onward call.
fn said(result: sealwire::Result<u64>) -> String {
    result.map_or_else(|error| error.code().unwrap().to_string(), |_| "admitted".into())
}

/// A deputy that calls `count` on behalf of its caller, or under the grant in the arguments.
async fn deputy(w: &World) -> Outcome<Node> {
    let onward = |request: Request<Option<Grant>>| async move {
        let call = request.task().call("tools", "count", &());
        Ok(said(if let Some(grant) = &request.args { call.grant(grant) } else { call }.await))
    };
    let own = |request: Request<Grant>| async move {
        let task = request.own_task("own").under(&request.args).open()?;
        Ok(said(task.call("tools", "count", &()).await))
    };
    let deputy = w.worker().trust(&w.alice, "work.*").handle("work.onward", onward);
    Ok(deputy.handle("work.own", own).start().await?)
}

#[tokio::test]
async fn a_handler_acts_onward_with_what_was_delegated_in_the_originators_name() -> Outcome {
    let w = world().await?;
    let deputy = deputy(&w).await?;
    let task = w.alice.task("report").principal("ada").allow("*").open()?;
    let grant = task.grant(&deputy).once(&w.tools, "count", &())?;
    for expected in ["admitted", "exhausted"] {
        let call = task.call::<String>(&deputy, "work.onward", &()).delegate(&grant);
        assert_eq!(call.await?, expected);
    }
    let onward = received(&w.tools).await.remove(0);
    let cause = received(&deputy).await.remove(0);
    assert_eq!(
        (onward.originator, onward.sender),
        (Some(w.alice.identity()), Some(deputy.identity()))
    );
    assert_eq!((onward.principal.as_deref(), onward.cause), (Some("ada"), Some(cause.digest)));
    assert_eq!(onward.deadline, cause.deadline);
    Ok(())
}

#[tokio::test]
async fn a_deputy_cannot_be_made_to_use_authority_that_its_caller_lacks() -> Outcome {
    let w = world().await?;
    let deputy = deputy(&w).await?;
    let mallory = w.worker().start().await?;
    let standing = w.alice.grant(&deputy).allow("*").ttl(hours(1)).depth(2).issue()?;
    let of_other_task = w.alice.task("other").allow("*").open()?.grant(&deputy).issue()?;
    let of_this_task = w.task.grant(&deputy).issue()?;
    let deputys_own = deputy.task("own").under(&standing).open()?.grants()[0].clone();
    let task = mallory.join(&w.task.grant(&mallory).allow("work.*").depth(1).issue()?)?;
    let call = |grant: Option<&Grant>| task.call::<String>(&deputy, "work.onward", &grant);

    assert_eq!(call(None).await?, "not_granted", "a handler has only what was delegated");
    assert_eq!(call(None).delegate(task.grant(&deputy).issue()?).await?, "not_granted");
    for grant in [&standing, &of_other_task, &deputys_own] {
        assert_eq!(call(Some(grant)).await?, "wrong_task", "even a handler that picks it fails");
        assert_eq!(refusal(call(None).delegate(grant).await), Code::WrongTask);
    }
    let attached = refused(call(None).delegate(&of_this_task).await);
    assert_eq!(attached.code(), Code::WrongHolder);
    assert_says(attached, "issued by the caller to the receiver");
    assert_eq!(w.runs.count(), 0);

    assert_eq!(task.call::<String>(&deputy, "work.own", &standing).await?, "admitted");
    let admitted = Filter { verdict: Some(Code::Admitted), ..requests(Direction::In) };
    let row = w.tools.query(admitted).await?.remove(0);
    assert_eq!(row.originator, Some(deputy.identity()), "its own authority is in its own name");
    assert_eq!(row.cause, Some(received(&deputy).await.pop().unwrap().digest));
    Ok(())
}

#[tokio::test]
async fn a_renewal_carries_a_call_past_its_delegated_grant() -> Outcome {
    let w = world().await?;
    let waits = Runs::default();
    let held = waits.clone();
    let slow = move |request: Request<()>| {
        let first = request.task();
        let held = held.hold();
        async move {
            held.await;
            let stale = said(first.call("tools", "count", &()).await);
            Ok((stale, said(request.task().call("tools", "count", &()).await)))
        }
    };
    let worker = w.worker().trust(&w.alice, "slow").handle("slow", slow).start().await?;
    let brief = || w.task.grant(&worker).allow("count").ttl(minutes(1)).issue();
    let call = w.task.call::<()>(&worker, "slow", &()).delegate(brief()?).deadline(hours(1));
    let call = call.start().await?;
    waits.reach(1).await;
    w.swarm.advance(minutes(2));

    let foreign = w.alice.task("other").allow("*").open()?.grant(&worker).issue()?;
    assert_eq!(refusal(call.renew([foreign]).await), Code::WrongTask);
    assert_is!(call.renew([]).await, Err(Error::Invalid(_)));
    call.renew([brief()?]).await?;
    waits.release();
    assert_eq!(call.reply::<(String, String)>().await?, ("expired".into(), "admitted".into()));
    Ok(())
}

#[tokio::test]
async fn a_handler_with_several_grants_uses_and_passes_on_the_one_that_fits() -> Outcome {
    let w = world().await?;
    let helper = deputy(&w).await?;
    let plan = |request: Request<()>| async move {
        let task = request.task();
        let passed = task.grant("helper").allow("count").at("tools").issue()?;
        let said: String = task.call("helper", "work.onward", &()).delegate(passed).await?;
        Ok((said, task.discover("tools").await?))
    };
    let planner = w.worker().peer("helper", &helper).trust(&w.alice, "plan").handle("plan", plan);
    let planner = planner.start().await?;
    let grant = |pattern| w.task.grant(&planner).allow(pattern).depth(1);
    let lapsed = grant("count").ttl(minutes(1)).issue()?;
    w.swarm.advance(minutes(2));
    let call = w.task.call::<(String, Vec<String>)>(&planner, "plan", &()).delegate(lapsed);
    let call = call.delegate(grant("work.*").issue()?).delegate(grant("count").issue()?);
    assert_eq!(call.await?, ("admitted".into(), vec!["count".into()]));
    Ok(())
}
