//! What a caller learns of a failure.

use sealwire::{Error, Request, Task};

use crate::support::*;

#[tokio::test]
async fn a_caller_learns_only_what_the_handler_chose_to_tell_it() -> Outcome {
    let fail = |_: Request<()>| async { Err::<(), _>("made-up secret".into()) };
    let w = world_with(|tools, _| tools.handle("fail", fail)).await?;
    let relay = |request: Request<String>| async move {
        let own = request.own_task("own").open()?;
        match request.args.as_str() {
            "own" => own.call::<()>("tools", "fail", &()).await?,
            "own, started" => own.call::<()>("tools", "fail", &()).start().await?.reply().await?,
            "own grant" => own_grant_in(&request.task(), &own).await?,
            "delegated" => request.task().call("tools", "fail", &()).await?,
            _ => Err(std::io::Error::other("made-up secret"))?,
        }
        Ok(())
    };
    let front = w.worker().trust(&w.alice, "relay").handle("relay", relay).start().await?;
    w.tools.trust(&front, "fail").await?;
    let grant = w.task.grant(&front).allow("fail").issue()?;
    for (how, is_told) in [
        ("own", false),
        ("own, started", false),
        ("own grant", false),
        ("io", false),
        ("delegated", true),
    ] {
        let Err(Error::Failed(failure)) =
            w.task.call::<()>(&front, "relay", how).delegate(&grant).await
        else {
            panic!("{how} did not fail");
        };
        assert_eq!(failure.message().contains("made-up secret"), is_told, "{how}: {failure}");
        assert_eq!(failure.message().contains("operator"), !is_told, "{how}: {failure}");
    }
    Ok(())
}

async fn own_grant_in(callers: &Task, own: &Task) -> sealwire::Result<()> {
    callers.call("tools", "fail", &()).grant(&own.grants()[0]).await
}
