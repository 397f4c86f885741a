//! Logs that were restored, cloned, backed up or lost.

use sealwire::internal::log::Storage;
use sealwire::testing::MemoryDisk;
use sealwire::{Code, Directory, Error, Node, minutes, seconds};

use crate::support::*;

#[tokio::test]
async fn a_restored_log_is_noticed_and_admits_nothing_until_it_is_recovered() -> Outcome {
    let mut w = world().await?;
    let counted = |w: &World| w.task.grant(&w.alice).once(&w.tools, "count", &());
    let once = w.alice.join(&counted(&w)?)?;
    let old = w.swarm.disk(&w.tools).duplicate();
    w.task.send(&w.tools, "count", &()).grant(&once.grants()[0]).await?;
    w.runs.reach(1).await;
    let first_log = w.tools.head().await?.log;

    w.tools = w.swarm.restart_on(&w.tools, old).await?;
    eventually(async || w.alice.connected_peers().is_empty()).await;
    assert_says(w.call(&once, "count").await.unwrap_err(), "log recover");
    w.restart_tools().await?;
    assert!(w.tools.is_rolled_back().await?);
    let outward = w.tools.new_task().open()?.send(&w.alice, "count", &()).await;
    assert_says(outward.unwrap_err(), "restored or cloned");
    let keyed = w.tools.task("job").open()?.send(&w.alice, "count", &()).key("step").await;
    assert_is!(keyed, Err(Error::Invalid(why)) if why.contains("cannot tell whether this key has run"));

    assert_ne!(w.tools.recover().await?.log, first_log);
    assert_says(refused(w.call(&once, "count").await), "log_reset");
    assert_eq!(w.call(&w.task, "count").await?, 2, "what is not counted needs no new grant");
    w.swarm.advance(seconds(31));
    assert_eq!(w.call(&w.alice.join(&counted(&w)?)?, "count").await?, 3);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_that_runs_beside_its_original_is_noticed() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let runs = Runs::default();
    let at = |name| scratch.path().join(name);
    let alice = Node::builder(at("alice")).listen("127.0.0.1:0").start().await?;
    let start =
        |name| serving(Node::builder(at(name)), &alice, &runs).listen("127.0.0.1:0").start();
    start("tools").await?.shutdown().await?;
    let copy = std::process::Command::new("cp").arg("-r").args([at("tools"), at("clone")]).status();
    assert!(copy?.success());

    assert_says(start("clone").await.unwrap_err(), "log recover --moved");
    let caller = Node::builder(at("clone")).without_serving();
    assert_says(caller.start().await.unwrap_err(), "is a copy");
    Directory::new(at("clone")).confirm_moved().await?;
    let tools = start("tools").await?;
    let clone = start("clone").await?;
    let task = alice.new_task().open()?;
    task.send(&tools, "count", &()).await?;
    clone.connect(&alice, seconds(0)).await.ok();
    eventually(async || clone.is_rolled_back().await.unwrap()).await;
    assert!(!tools.is_rolled_back().await?);
    Ok(())
}

#[tokio::test]
async fn a_backup_recovers_by_itself_runs_nothing_inherited_and_keeps_revocations() -> Outcome {
    let mut w = world_with(|tools, _| tools.handlers_at_once(1)).await?;
    let revoked = w.alice.task("revoked").allow("*").open()?;
    revoked.revoke().notify(&w.tools).timeout(TIMEOUT).await?;
    let open = [w.deliver(&w.task, "hold").await?, w.deliver(&w.task, "count").await?];
    w.runs.reach(1).await;
    let backup = MemoryDisk::default();
    let first_log = w.tools.head().await?.log;
    Storage::memory(w.swarm.disk(&w.tools)).backup_to(&Storage::memory(backup.clone()))?;

    w.swarm.isolate(&w.alice, true);
    w.tools = w.swarm.restart_on(&w.tools, backup).await?;
    assert_ne!(w.tools.head().await?.log, first_log, "it needs no witness");
    let worker = w.worker().start().await?;
    let under_revoked = worker.join(&revoked.grant(&worker).issue()?)?;
    assert_eq!(refusal(w.call(&under_revoked, "count").await), Code::Revoked);
    w.swarm.isolate(&w.alice, false);
    for call in open {
        assert_is!(call.reply::<u64>().await, Err(Error::Unknown { .. }));
    }
    assert_eq!(w.call(&w.task, "count").await?, 2);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn what_may_have_been_delivered_is_never_resent_to_a_different_log() -> Outcome {
    let mut w = world().await?;
    w.call(&w.task, "count").await?;
    w.swarm.isolate(&w.tools, true);
    let offered = w.task.post(&w.tools, "count", &()).key("step").await?.position();
    w.restart_alice().await?;
    let never_left = w.task.call::<u64>(&w.tools, "count", &()).start().await?;

    w.tools = w.swarm.restart_on(&w.tools, Default::default()).await?;
    w.swarm.isolate(&w.tools, false);
    assert_says(w.alice.call_at(offered).reply::<()>().await.unwrap_err(), "log was replaced");
    assert_eq!(never_left.reply::<u64>().await?, 2);
    let repeated = w.task.send(&w.tools, "count", &()).key("step").await;
    assert_is!(repeated, Err(Error::Unknown { .. }));
    assert_eq!(received(&w.tools).await.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_restored_sender_repeats_nothing_that_has_run() -> Outcome {
    let mut w = world().await?;
    w.swarm.isolate(&w.tools, true);
    let call = w.task.call::<u64>(&w.tools, "count", &()).deadline(minutes(1)).start().await?;
    let old = w.swarm.disk(&w.alice).duplicate();
    w.swarm.isolate(&w.tools, false);
    assert_eq!(call.reply::<u64>().await?, 1);
    w.tools.shutdown().await?;
    w.restart_tools().await?;

    w.alice = w.swarm.restart_on(&w.alice, old).await?;
    eventually(async || w.alice.is_rolled_back().await.unwrap()).await;
    w.alice.recover().await?;
    assert_is!(w.alice.call_at(call.position()).reply::<u64>().await, Err(Error::Unknown { .. }));
    assert_eq!(w.call(&w.alice.new_task().open()?, "count").await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_key_without_its_log_starts_only_when_told_to() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let builder = Node::builder(scratch.path().join("node"));
    let node = builder.clone().start().await?;
    let first = node.head().await?;
    node.shutdown().await?;
    assert_says(builder.clone().key(new_key()).start().await.unwrap_err(), "belongs to");

    std::fs::remove_dir_all(scratch.path().join("node/log"))?;
    assert_says(builder.clone().start().await.unwrap_err(), "new_log_if_missing");
    let second = builder.new_log_if_missing().start().await?.head().await?;
    assert!(second.owner == first.owner && second.log != first.log);
    Ok(())
}

#[tokio::test]
async fn a_recovered_log_refuses_older_grants_unless_they_are_kept() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let older = worker.join(&w.task.grant(&worker).issue()?)?;
    let counted = worker.join(&w.task.grant(&worker).once(&w.tools, "count", &())?)?;
    w.swarm.advance(seconds(1));
    w.tools.recover().await?;
    assert_eq!(refusal(w.call(&older, "count").await), Code::LogReset);
    assert_eq!(w.call(&w.alice.new_task().open()?, "count").await?, 1);

    w.tools.recover_keeping_grants().await?;
    eventually(async || worker.connected_peers().is_empty()).await;
    assert_eq!(w.call(&older, "count").await?, 2);
    assert_eq!(refusal(w.call(&counted, "count").await), Code::LogReset);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_reload_of_older_settings_gives_no_more_than_the_log_and_code_is_obeyed() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let root = new_key().identity();
    let builder = Node::builder(scratch.path());
    let file = scratch.path().join("sealwire.toml");
    let node = builder.clone().start().await?;
    node.trust(root, "*").await?;
    let old = std::fs::read(&file)?;
    node.trust(root, "notes.*").await?;
    node.distrust(root, Some("*")).await?;

    std::fs::write(&file, &old)?;
    node.reload().await?;
    let narrowed = [(root, "notes.*".parse()?)];
    assert_eq!(node.roots().await?, narrowed);
    assert_eq!(Directory::new(scratch.path()).config()?.trust, narrowed);
    std::fs::write(&file, &old)?;
    node.add_peer("root", root).await?;
    assert_eq!(node.roots().await?, narrowed);
    node.shutdown().await?;

    let node = builder.trust(root, "*").start().await?;
    assert!(node.roots().await?.contains(&(root, "*".parse()?)));
    Ok(())
}

#[tokio::test]
async fn a_missing_settings_file_stops_a_reload_and_a_start_only_if_it_gave_roots() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let root = new_key().identity();
    let builder = Node::builder(scratch.path());
    builder.clone().trust(root, "code").start().await?.shutdown().await?;
    let node = builder.clone().start().await?;
    node.trust(root, "file").await?;

    std::fs::remove_file(scratch.path().join("sealwire.toml"))?;
    assert_says(node.reload().await.unwrap_err(), "sealwire.toml is missing");
    assert_eq!(node.roots().await?, [(root, "file".parse()?)]);
    node.shutdown().await?;
    assert_says(builder.start().await.unwrap_err(), "sealwire.toml is missing");
    Ok(())
}
