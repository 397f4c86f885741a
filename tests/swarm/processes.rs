//! Real processes, disks and sockets, under `kill -9` and on a bad network.

mod agent;
mod failover;
mod namespaces;
mod reach;
mod services;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use sealwire::log::Direction;
use sealwire::{Code, Error, GrantBuilder, Node, Outcome as Ended, Peer};
use serde_json::json;

use crate::support::*;
use agent::Agent;
use namespaces::Host;

/// Lets both finish, and compares the caller's notes, the handler's notes and the two logs.
async fn audit(mut caller: Agent, mut tools: Agent) -> Outcome {
    let sent = caller.finish(Direction::Out).await?;
    let mut admitted = tools.finish(Direction::In).await?;
    assert!(admitted.iter().all(|row| matches!(row.verdict, Some(Code::Admitted | Code::Retry))));
    let digests: HashSet<_> = admitted.iter().map(|row| row.digest).collect();
    assert!(sent.iter().all(|row| digests.contains(&row.digest)), "a request was lost");
    admitted.retain(|row| row.verdict == Some(Code::Admitted));
    let runs = tools.notes();
    let ends = caller.notes();
    let ran: HashSet<_> = runs.iter().map(String::as_str).collect();
    assert_eq!(ran.len(), runs.len(), "a step ran twice");
    // A send whose ending is not known yet leaves again with its key.
    let keys: HashSet<_> = sent.iter().map(|row| &row.key).collect();
    assert_eq!((keys.len(), admitted.len()), (ends.len(), ends.len()), "each step is there once");

    let outcomes: HashMap<_, _> =
        admitted.into_iter().map(|row| (row.key.unwrap(), row.outcome)).collect();
    for (step, end) in ends.iter().filter_map(|line| line.split_once(' ')) {
        match (end, outcomes[step]) {
            ("done" | "receipted", Some(Ended::Done)) => assert!(ran.contains(step)),
            ("interrupted" | "receipted", Some(Ended::Interrupted)) => {}
            // It was still queued at the shutdown.
            ("receipted", None) => assert!(!ran.contains(step)),
            other => panic!("step {step}: {other:?}"),
        }
    }
    let interrupted = outcomes.values().filter(|end| **end == Some(Ended::Interrupted)).count();
    println!("{} steps, {interrupted} interrupted", ends.len());
    Ok(())
}

fn pair(scratch: &tempfile::TempDir) -> Outcome<(Agent, Agent)> {
    Ok((Agent::new(scratch.path().join("caller"))?, Agent::new(scratch.path().join("tools"))?))
}

/// `SEALWIRE_KILL_ROUNDS` sets the number of rounds. With `--nocapture` it prints how long traffic
/// took to resume.
#[tokio::test]
async fn killing_either_side_under_load_loses_nothing_and_runs_nothing_twice() -> Outcome {
    let rounds = std::env::var("SEALWIRE_KILL_ROUNDS").map_or(Ok(9), |rounds| rounds.parse())?;
    let scratch = tempfile::tempdir()?;
    let (mut caller, mut tools) = pair(&scratch)?;
    caller.work(&[], &tools.serve(&[], "127.0.0.1", caller.identity)?)?;
    let mut pauses = [Vec::new(), Vec::new(), Vec::new()];
    for round in 0..rounds {
        caller.progress(rand::random_range(1..100)).await;
        tokio::time::sleep(Duration::from_micros(rand::random_range(0..5000))).await;
        match round % 3 {
            0 => tools.restart()?,
            1 => caller.restart()?,
            _ => (caller.kill(), tools.restart()?, caller.restart()?).2,
        };
        let restarted = Instant::now();
        tools.progress(1).await;
        pauses[round % 3].push(restarted.elapsed());
    }
    for (killed, mut pauses) in ["receiver", "caller", "both"].into_iter().zip(pauses) {
        pauses.sort_unstable();
        if let Some((median, longest)) = pauses.get(pauses.len() / 2).zip(pauses.last()) {
            println!(
                "{killed} killed: resumed after {median:.0?} (median), {longest:.0?} (longest)"
            );
        }
    }
    audit(caller, tools).await
}

#[tokio::test(flavor = "multi_thread")]
async fn five_workers_under_one_parent_get_exactly_its_limit_despite_a_kill() -> Outcome {
    let limits: [fn(GrantBuilder) -> GrantBuilder; 2] =
        [|grant| grant.uses(50), |grant| grant.budget("cost", 50 * 7 + 6).other_arguments()];
    for limit in limits {
        let scratch = tempfile::tempdir()?;
        let start = |number: usize| Node::builder(scratch.path().join(number.to_string())).start();
        let mut workers = try_join_all((0..6).map(start)).await?;
        let planner = workers.remove(0);
        let mut tools = Agent::new(scratch.path().join("tools"))?;
        let peer = tools.serve(&[], "127.0.0.1", planner.identity())?;
        let parent = planner.new_task().open()?.grant(&planner).allow("work").at(&peer).depth(1);
        let parent = planner.join(&limit(parent).issue()?)?;
        let tasks = workers.iter().map(|worker| worker.join(&parent.grant(worker).issue()?));
        let tasks = tasks.collect::<Result<Vec<_>, _>>()?;

        let call = |step: usize| {
            let args = json!({"step": step, "cost": 7});
            tokio::spawn(tasks[step % 5].call::<()>(&peer, "work", &args).into_future())
        };
        // Part of the limit is spent before the kill, and the calls for the rest race with it.
        let mut calls = Vec::from_iter((0..25).map(call));
        eventually(async || tools.notes().len() >= 20).await;
        calls.extend((25..200).map(call));
        tools.restart()?;

        let mut exhausted = 0;
        for result in join_all(calls).await {
            match result? {
                Ok(()) | Err(Error::Interrupted) => {}
                refused => exhausted += usize::from(refusal(refused) == Code::Exhausted),
            }
        }
        let rows = tools.finish(Direction::In).await?;
        let admitted = rows.iter().filter(|row| row.verdict == Some(Code::Admitted)).count();
        assert_eq!((admitted, exhausted), (50, 150));
        assert!(tools.notes().len() <= 50);
    }
    Ok(())
}

/// Nothing is left at the old address to reset the connection.
#[tokio::test]
async fn a_peer_that_restarts_elsewhere_is_dialled_before_its_connection_times_out() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let alice = Node::builder(scratch.path().join("alice")).start().await?;
    let mut tools = Agent::new(scratch.path().join("tools"))?;
    let first = tools.serve(&[], "127.0.0.1", alice.identity())?;
    let standby = first.addresses()[0].replace("127.0.0.1", "[::1]");
    let peer = format!("{first},{standby}");
    let task = alice.new_task().open()?;
    task.call::<()>(&peer, "work", &()).await?;
    tools.start(&[], "serve", standby)?;

    let call = tokio::spawn(task.call::<()>(&peer, "work", &()).into_future());
    eventually(async || {
        assert!(!alice.connected_peers().is_empty(), "the old connection ran out first");
        call.is_finished()
    })
    .await;
    Ok(call.await??)
}

#[tokio::test]
async fn work_finishes_at_ten_percent_loss_and_across_a_partition() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let hosts = Host::pair()?;
    let lose = |percent| hosts.iter().try_for_each(|host| host.lose(percent));
    let (mut caller, mut tools) = pair(&scratch)?;
    lose(10)?;
    let peer = tools.serve(&hosts[1].within(), "10.9.0.2", caller.identity)?;
    let names = scratch.path().join("hosts");
    let address = &peer.addresses()[0];
    std::fs::write(&names, "10.9.0.2 tools.test\n")?;
    hosts[0].run(&format!("mount --bind '{}' /etc/hosts", names.display()))?;
    caller.work(
        &hosts[0].within(),
        &Peer::new(tools.identity, [address.replace("10.9.0.2", "tools.test")])?,
    )?;
    caller.progress(1000).await;
    assert!(hosts[0].lost()? + hosts[1].lost()? > 0);

    // During the second partition the receiver moves, and its name with it.
    for moves in [false, true] {
        lose(100)?;
        if moves {
            hosts[1].run("ip address add 10.9.0.3/24 dev wire")?;
            tools.start(&hosts[1].within(), "serve", address.replace("10.9.0.2", "10.9.0.3"))?;
            std::fs::write(&names, "10.9.0.3 tools.test\n")?;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        eventually(async || hosts[1].lost().unwrap() > 0).await;
        lose(10)?;
        caller.progress(300).await;
    }
    audit(caller, tools).await
}
