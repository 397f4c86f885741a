//! Peers that have gone and old revocations, which only the log remembers.

use futures_util::future::try_join_all;
use sealwire::audit::Local;
use sealwire::internal::SwarmExt;
use sealwire::internal::log::internal::{MemoryDiskExt, ReaderExt};
use sealwire::internal::log::{Log, Storage};
use sealwire::internal::proto::limits::RECENT_REVOCATIONS_MAX;
use sealwire::internal::proto::record::Event;
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::testing::Swarm;
use sealwire::{Code, Identity, Node, Peer, Task, Time, hours, minutes, seconds};

use crate::support::*;

/// More than leave memory together.
const CROWD: usize = 140;

/// Nobody listens there, on a swarm's network.
const NOWHERE: &str = "127.0.0.1:60000";

async fn remembers(node: &Node, peer: Identity) -> bool {
    node.status().await.unwrap().peers.iter().any(|known| known.identity == peer)
}

/// Has `node` forget `gone`, among a crowd of others. It takes two minutes.
async fn forget(swarm: &Swarm, node: &Node, gone: &Node) -> Outcome {
    eventually(async || node.connected_peers().is_empty()).await;
    assert!(remembers(node, gone.identity()).await);
    forget_a_crowd(swarm, node).await?;
    eventually(async || !remembers(node, gone.identity()).await).await;
    Ok(())
}

/// It takes two minutes.
async fn forget_a_crowd(swarm: &Swarm, node: &Node) -> Outcome {
    let task = node.new_task().open()?;
    for _ in 0..CROWD {
        let absent = Peer::new(new_key().identity(), [NOWHERE])?;
        task.post(&absent, "count", &()).deadline(minutes(1)).await?;
    }
    swarm.advance(minutes(2));
    eventually(async || node.status().await.unwrap().peers.len() < CROWD / 4).await;
    Ok(())
}

async fn count(node: &Node, direction: Direction, kind: EnvelopeKind) -> usize {
    node.query(Filter { kind: Some(kind), ..requests(direction) }).await.unwrap().len()
}

fn tellings_in_memory(swarm: &Swarm, node: &Node) -> usize {
    Log::open(Storage::memory(swarm.disk(node).duplicate())).unwrap().1.unwrap().tellings().len()
}

async fn recalls(node: &Node) -> Outcome<usize> {
    let entries: Result<Vec<_>, _> = node.reader().await?.scan(0).collect();
    Ok(entries?.iter().filter(|(_, entry)| matches!(entry.event(), Event::Recalled(_))).count())
}

/// Archives all that `node` has logged so far. It takes 25 hours.
async fn archive_all(swarm: &Swarm, node: &Node, to: &std::path::Path) -> Outcome {
    let size = node.head().await?.size;
    let other = serving(swarm.node(), node, &Runs::default()).start().await?;
    let task = node.new_task().open()?;
    for _ in 0..40 {
        task.call::<String>(&other, "echo", &"text".repeat(1000)).await?;
    }
    other.shutdown().await?;
    swarm.advance(hours(25));
    assert!(node.archive(to, Time::NEVER).await?.entries >= size);
    Ok(())
}

/// The journal verifies, and gives the same ledger without the index.
fn assert_whole(swarm: &Swarm, node: &Node) {
    let disk = swarm.disk(node).duplicate();
    assert_verifies(Storage::memory(disk.duplicate()));
    let ledger = |disk| Log::open(Storage::memory(disk)).unwrap().1.unwrap().snapshot();
    let indexed = ledger(disk.duplicate());
    disk.pages().clear();
    assert!(ledger(disk) == indexed);
}

#[tokio::test]
async fn a_forgotten_caller_that_returns_gets_its_replies_and_revocations() -> Outcome {
    for restarts in [false, true] {
        let mut w = world().await?;
        let call = w.task.call::<u64>(&w.tools, "hold", &()).deadline(minutes(1)).start().await?;
        w.runs.reach(1).await;
        w.alice.shutdown().await?;
        w.runs.release();
        eventually(async || count(&w.tools, Direction::Out, EnvelopeKind::Reply).await == 1).await;
        // Its holder has only to hear of it.
        let grant = w.tools.grant(&w.alice).allow("count").at(&w.tools).ttl(hours(1)).issue()?;
        w.tools.revoke(&grant).await?;
        assert_eq!(count(&w.tools, Direction::Out, EnvelopeKind::Revoke).await, 1);
        forget(&w.swarm, &w.tools, &w.alice).await?;
        if restarts {
            w.restart_tools().await?;
            assert!(!remembers(&w.tools, w.alice.identity()).await);
        }

        w.restart_alice().await?;
        w.alice.connect(&w.tools, TIMEOUT).await?;
        for kind in [EnvelopeKind::Reply, EnvelopeKind::Revoke] {
            eventually(async || count(&w.alice, Direction::In, kind).await == 1).await;
        }
        assert_eq!(w.alice.call_at(call.position()).reply::<u64>().await?, 1);
        assert_eq!(w.call(&w.task, "count").await?, 2);
        assert_whole(&w.swarm, &w.tools);
    }
    Ok(())
}

#[tokio::test]
async fn a_forgotten_peer_is_still_checked_against_its_last_head() -> Outcome {
    for archives in [false, true] {
        let mut w = world().await?;
        let to = tempfile::tempdir()?;
        let old = w.swarm.disk(&w.tools).duplicate();
        w.call(&w.task, "count").await?;
        w.tools.shutdown().await?;
        forget(&w.swarm, &w.alice, &w.tools).await?;
        if archives {
            archive_all(&w.swarm, &w.alice, to.path()).await?;
            w.swarm.crash(&w.alice).await;
            w.swarm.disk(&w.alice).pages().clear();
        }
        w.restart_alice().await?;
        assert!(!remembers(&w.alice, w.tools.identity()).await);

        w.tools = w.swarm.restart_on(&w.tools, old).await?;
        assert_says(w.call(&w.task, "count").await.unwrap_err(), "log recover");
        assert_eq!(w.runs.count(), 1);
        assert_whole(&w.swarm, &w.alice);
    }
    Ok(())
}

#[tokio::test]
async fn a_log_that_forgets_and_recalls_verifies_with_and_without_its_archives() -> Outcome {
    let mut w = world().await?;
    let to = tempfile::tempdir()?;
    for round in 1..=2 {
        // By its identity alone, the second time: the log has its address.
        match round {
            1 => w.call(&w.task, "count").await?,
            _ => w.task.call(w.tools.identity(), "count", &()).await?,
        };
        w.tools.shutdown().await?;
        forget(&w.swarm, &w.alice, &w.tools).await?;
        w.restart_tools().await?;
    }
    assert_whole(&w.swarm, &w.alice);
    archive_all(&w.swarm, &w.alice, to.path()).await?;
    w.restart_alice().await?;
    assert_eq!(w.call(&w.task, "count").await?, 3);
    w.alice.head().await?;
    assert_whole(&w.swarm, &w.alice);

    let joined = [Local::of(&w.alice).with_archives(files_under(to.path())).shared()];
    let verify = move || sealwire::audit::verify(&joined, |_, _, _| ());
    let report = &tokio::task::spawn_blocking(verify).await?.logs[0].report;
    assert!(report.is_sound() && report.archived == 0, "{report:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn revocations_that_have_left_memory_still_refuse() -> Outcome {
    const TASKS: usize = RECENT_REVOCATIONS_MAX + 50;
    let mut w = world().await?;
    let to = tempfile::tempdir()?;
    let open = |name: &str| w.alice.task(name).allow("*").ttl(hours(24 * 20)).open();
    let first = open("first")?;
    let kept = open("kept")?;
    let key = new_key();
    let grant = |task: &Task| task.grant(key.identity()).ttl(hours(24 * 10)).issue();
    let verdict = async |w: &World, grant| -> Outcome<Code> {
        let burst = Forgery::new(grant, w.tools.identity(), w.swarm.now()).seal(&key);
        Ok(w.swarm.carrier(&key, &w.tools).await?.deliver(&burst).await?[0].code)
    };
    let [revoked, good] = [grant(&first)?, grant(&kept)?];
    // So the receiver has seen it pass.
    assert_eq!(verdict(&w, &revoked).await?, Code::Admitted);
    // Its holder has no address, so this one stays incomplete.
    first.revoke().notify(&w.tools).timeout(seconds(0)).await.ok();
    eventually(async || count(&w.tools, Direction::In, EnvelopeKind::Revoke).await == 1).await;
    let others: Result<Vec<_>, _> = (1..TASKS).map(|number| open(&number.to_string())).collect();
    for tasks in others?.chunks(100) {
        try_join_all(tasks.iter().map(|task| task.revoke().notify(&w.tools).into_future())).await?;
    }
    assert!(tellings_in_memory(&w.swarm, &w.alice) < TASKS / 2);

    for step in ["running", "restarted", "archived", "without its index"] {
        match step {
            "running" => {}
            "restarted" => w.restart_tools().await?,
            "archived" => archive_all(&w.swarm, &w.tools, to.path()).await?,
            _ => {
                w.swarm.crash(&w.tools).await;
                w.swarm.disk(&w.tools).pages().clear();
                w.restart_tools().await?;
            }
        }
        assert_eq!(verdict(&w, &revoked).await?, Code::Revoked, "{step}");
        assert_eq!(verdict(&w, &good).await?, Code::Admitted, "{step}");
    }
    assert_eq!(w.alice.revocations().await?.len(), TASKS);
    w.assert_logs_verify();

    // A new log learns them all again, also those that their signer has forgotten.
    w.tools = w.swarm.restart_on(&w.tools, Default::default()).await?;
    eventually(async || count(&w.tools, Direction::In, EnvelopeKind::Revoke).await >= TASKS).await;
    assert_eq!(verdict(&w, &revoked).await?, Code::Revoked);
    Ok(())
}

#[tokio::test]
async fn a_revocation_for_a_caller_that_has_gone_pins_no_file() -> Outcome {
    let mut w = world().await?;
    let to = tempfile::tempdir()?;
    w.call(&w.task, "count").await?;
    w.alice.shutdown().await?;
    let revoke = w.tools.revoke_identity(new_key().identity()).notify(&w.alice);
    revoke.timeout(seconds(0)).await.unwrap_err();
    assert_eq!(count(&w.tools, Direction::Out, EnvelopeKind::Revoke).await, 1);
    archive_all(&w.swarm, &w.tools, to.path()).await?;

    w.restart_alice().await?;
    w.alice.connect(&w.tools, TIMEOUT).await?;
    eventually(async || count(&w.alice, Direction::In, EnvelopeKind::Revoke).await == 1).await;
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn workers_that_have_gone_cost_a_revoker_nothing() -> Outcome {
    let mut w = world().await?;
    let come_and_go = async |_| -> Outcome {
        let worker = serving(w.swarm.node(), &w.alice, &w.runs).start().await?;
        let task = w.alice.new_task().ttl(minutes(1)).open()?;
        task.call::<u64>(&worker, "count", &()).deadline(minutes(1)).await?;
        worker.shutdown().await?;
        task.revoke().timeout(seconds(0)).await.unwrap_err();
        Ok(())
    };
    try_join_all((0..CROWD).map(come_and_go)).await?;
    w.call(&w.task, "count").await?;
    assert_eq!(w.task.revoke().await?.receipted, [w.tools.identity()]);
    assert_eq!(w.alice.status().await?.backlog.revocations, CROWD as u64);

    w.swarm.advance(minutes(2));
    for _ in 0..2 {
        eventually(async || w.alice.status().await.unwrap().peers.len() < CROWD / 4).await;
        assert_eq!(w.alice.status().await?.backlog.revocations, 0);
        w.restart_alice().await?;
    }
    assert_whole(&w.swarm, &w.alice);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn revoked_identities_leave_memory_and_still_follow_later_grants() -> Outcome {
    const KEYS: usize = 3 * CROWD;
    let mut w = world().await?;
    let thief = w.worker().start().await?;
    w.alice.revoke_identity(&thief).await?;
    for _ in 1..KEYS {
        w.alice.revoke_identity(new_key().identity()).await?;
    }
    assert!(tellings_in_memory(&w.swarm, &w.alice) < 2 * CROWD);

    // Gives a new planner a grant for the tools, and waits until they have heard of all.
    let grant_anew = async |w: &World| -> Outcome<Node> {
        let planner = w.worker().start().await?;
        w.alice.connect(&planner, TIMEOUT).await?;
        let grant = w.alice.grant(&planner).allow("*").at(&w.tools).ttl(hours(1));
        let grant = grant.depth(1).issue()?;
        let task = planner.task("report").under(&grant).open()?;
        // A revocation first logs what has been issued.
        w.alice.new_task().open()?.revoke().await?;
        w.alice.connect(&w.tools, TIMEOUT).await?;
        eventually(async || count(&w.tools, Direction::In, EnvelopeKind::Revoke).await >= KEYS)
            .await;
        eventually(async || w.alice.status().await.unwrap().backlog.revocations == 0).await;
        let work = thief.join(&task.grant(&thief).issue()?)?;
        assert_eq!(refusal(w.call(&work, "count").await), Code::Revoked);
        Ok(planner)
    };
    let planner = grant_anew(&w).await?;
    assert_eq!(count(&planner, Direction::In, EnvelopeKind::Revoke).await, 0);

    w.swarm.advance(hours(2));
    eventually(async || tellings_in_memory(&w.swarm, &w.alice) < 2 * CROWD).await;
    let before = recalls(&w.alice).await?;
    grant_anew(&w).await?;
    assert_eq!(recalls(&w.alice).await?, before, "the tools know them all");

    // Nothing is in force when the tools lose their log, and a grant comes after that.
    w.swarm.advance(hours(2));
    w.tools = w.swarm.restart_on(&w.tools, Default::default()).await?;
    w.alice.connect(&w.tools, TIMEOUT).await?;
    grant_anew(&w).await?;
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_long_outbox_is_not_logged_again_for_each_post() -> Outcome {
    const BURSTS: u64 = 200;
    let mut w = world().await?;
    w.call(&w.task, "count").await?;
    // Its session stands, so these may have arrived and are kept past their deadlines.
    w.swarm.isolate(&w.tools, true);
    for _ in 0..BURSTS {
        w.task.post(&w.tools, "count", &()).deadline(minutes(1)).await?;
    }
    w.restart_alice().await?;
    forget(&w.swarm, &w.alice, &w.tools).await?;

    w.task.post(&w.tools, "count", &()).deadline(minutes(1)).await?;
    forget_a_crowd(&w.swarm, &w.alice).await?;
    assert!(remembers(&w.alice, w.tools.identity()).await);
    forget(&w.swarm, &w.alice, &w.tools).await?;
    assert_eq!(recalls(&w.alice).await?, 1);
    assert_whole(&w.swarm, &w.alice);
    Ok(())
}
