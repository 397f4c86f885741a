//! A planner takes a grant back. The call that runs under it is stopped, and the next is refused.
//!
//! `cargo run --example revocation`

use std::sync::Arc;

use sealwire::{Code, Error, HandlerError, Node, Request};
use tokio::sync::Notify;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let node = |name| Node::builder(scratch.path().join(name));
    let (planner, worker) = (node("planner").start().await?, node("worker").start().await?);

    let crawling = Arc::new(Notify::new());
    let started = crawling.clone();
    let crawl = move |request: Request<String>| {
        // A handler that asks for this gets time to tidy up. Any other is dropped where it waits.
        let cancelled = request.cancelled();
        started.notify_one();
        async move {
            cancelled.await;
            println!("tools stopped crawling {}", request.args);
            Err::<(), _>(HandlerError::new("stopped"))
        }
    };
    let tools = node("tools").listen("127.0.0.1:0").trust(&planner, "web.*");
    let tools = tools.handle("web.crawl", crawl).start().await?;

    let plan = planner.task("survey").open()?;
    let grant = plan.grant(&worker).allow("web.crawl").at(&tools).issue()?;
    let task = worker.join(&grant)?;
    let running = task.call::<()>(&tools, "web.crawl", "example.com").start().await?;
    crawling.notified().await;

    // `plan.revoke()` would end the whole task, and `planner.revoke_identity(..)` all of a worker's.
    // It is an error unless every receiver that could admit the grant has a receipt.
    let revocation = planner.revoke(&grant).await?;
    println!("receipted by {:?}", revocation.receipted);

    assert!(matches!(running.reply::<()>().await, Err(Error::Cancelled)));
    let refused = task.call::<()>(&tools, "web.crawl", "example.org").await.unwrap_err();
    println!("{refused}");
    assert_eq!(refused.code(), Some(Code::Revoked));
    Ok(())
}

#[test]
fn it_runs() -> anyhow::Result<()> {
    main()
}
