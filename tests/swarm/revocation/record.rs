//! A grant's record is durable before the grant leaves.

use std::fmt::Write;
use std::path::Path;

use sealwire::{Error, Grant, Node, Payload, Request, hours};

use crate::support::*;

/// Appending to the record still works, and syncing it does not.
fn break_syncs(directory: &Path) -> Outcome<impl FnOnce() -> std::io::Result<()> + use<>> {
    let obstacle = directory.join("issued.taken");
    std::fs::create_dir(&obstacle)?;
    Ok(|| std::fs::remove_dir(obstacle))
}

#[tokio::test]
async fn no_grant_leaves_before_its_record_is_synced_unless_with_its_issuers_call() -> Outcome {
    let folder = tempfile::tempdir()?;
    let alice = Node::builder(folder.path().join("alice")).start().await?;
    let tools = Node::builder(folder.path().join("tools")).listen("127.0.0.1:0").trust(&alice, "*");
    let tools = tools.handle("echo", |request: Request<Payload>| async { Ok(request.args) });
    let tools = tools.start().await?;
    let worker = Node::builder(folder.path().join("worker")).start().await?;
    let _mend = break_syncs(&folder.path().join("alice"))?;
    let task = alice.task("job").allow("echo").open()?;
    let grant = task.grant(&worker).depth(1).issue()?;

    assert_says(grant.to_text().unwrap_err(), "cannot be synced");
    assert!(write!(String::new(), "{grant}").is_err());
    assert!(!format!("{grant:?}").contains("sealwire-grant"));
    assert_says(serde_json::to_string(&grant).unwrap_err(), "cannot be synced");
    assert_is!(task.call::<Payload>(&tools, "echo", &grant).await, Err(Error::Value(_)));
    let joined = worker.join(&grant)?;
    assert_is!(joined.call::<()>(&tools, "echo", &()).await, Err(Error::Io { .. }));
    assert_is!(joined.grant(&tools).issue(), Err(Error::Io { .. }));
    let standing = alice.grant(&worker).allow("echo").ttl(hours(1));
    assert_is!(standing.issue(), Err(Error::Io { .. }));

    task.call::<()>(&tools, "echo", &()).delegate(task.grant(&tools).issue()?).await?;
    Ok(())
}

#[test]
fn one_sync_covers_all_grants_that_were_issued_before_it() -> Outcome {
    let folder = tempfile::tempdir()?;
    let issuer = Node::builder(folder.path()).issuer()?;
    let holder = new_key().identity();
    let issue = || issuer.grant(holder).task("job").allow("echo").ttl(hours(1)).issue();
    let mend = break_syncs(folder.path())?;
    let grants = (0..1000).map(|_| issue()).collect::<Result<Vec<Grant>, _>>()?;
    mend()?;
    grants[0].to_text()?;
    let _mend = break_syncs(folder.path())?;
    for grant in &grants {
        assert_eq!(grant.to_text()?.parse::<Grant>()?, *grant);
    }
    assert!(issue()?.to_text().is_err(), "a later one needs another");
    Ok(())
}
