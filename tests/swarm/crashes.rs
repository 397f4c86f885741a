//! Power cuts, failing disks and stepping clocks.

use sealwire::internal::log::internal::{MemoryDiskExt, ReaderExt};
use sealwire::log::{Direction, Filter, LogError};
use sealwire::testing::Fault;
use sealwire::{Code, Error, Outcome as Ended, hours, minutes, seconds};

use crate::support::*;

#[tokio::test]
async fn a_post_outlives_both_nodes() -> Outcome {
    let mut w = world().await?;
    w.swarm.crash(&w.tools).await;
    let posted = w.task.post(&w.tools, "count", &()).await?;
    w.restart_alice().await?;
    w.restart_tools().await?;
    w.alice.call_at(posted.position()).reply::<()>().await?;
    w.runs.reach(1).await;
    Ok(())
}

#[tokio::test]
async fn after_a_crash_only_unclaimed_and_idempotent_requests_run() -> Outcome {
    let again = Runs::default();
    let idempotent = again.held().idempotent();
    let mut w =
        world_with(|tools, _| tools.handlers_at_once(2).handler("again", idempotent)).await?;
    let step = |w: &World| w.task.call::<u64>(&w.tools, "hold", &()).key("pay");
    let claimed = step(&w).start().await?;
    let rerun = w.deliver(&w.task, "again").await?;
    let queued = w.deliver(&w.task, "count").await?;
    tokio::join!(w.runs.reach(1), again.reach(1));

    w.restart_tools().await?;
    again.release();
    assert_is!(claimed.reply::<u64>().await, Err(Error::Interrupted));
    assert_is!(step(&w).await, Err(Error::Interrupted));
    assert_eq!((rerun.reply::<u64>().await?, queued.reply::<u64>().await?), (2, 2));

    let interrupted = Filter { outcome: Some(Ended::Interrupted), ..requests(Direction::In) };
    let [row] = &w.tools.query(interrupted.clone()).await?[..] else { panic!("not just one") };
    w.runs.release();
    assert_eq!((w.tools.rerun(row.position).await?, w.runs.count()), (Ended::Done, 3));
    assert_says(w.tools.rerun(row.position).await.unwrap_err(), "not interrupted");
    assert_eq!(w.tools.query(interrupted).await?, []);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_claim_checks_expiry_again() -> Outcome {
    let w = world_with(|tools, _| tools.handlers_at_once(1)).await?;
    let brief = w.alice.task("brief").ttl(minutes(1)).open()?;
    let running = w.deliver(&brief, "hold").await?;
    let queued = w.deliver(&brief, "count").await?;
    w.swarm.advance(minutes(2));
    w.runs.release();
    assert_eq!(running.reply::<u64>().await?, 1, "a reply may outlive its request's grant");
    assert_is!(queued.reply::<u64>().await, Err(Error::Cancelled));
    Ok(())
}

#[tokio::test]
async fn a_repeated_key_gets_the_first_result_after_restarts() -> Outcome {
    let mut w = world().await?;
    let once = w.task.grant(&w.alice).allow("count").at(&w.tools).uses(1).issue()?;
    let step = async |w: &World, args| {
        w.task.call::<u64>(&w.tools, "count", &args).grant(&once).key("step").await
    };
    assert_eq!(step(&w, 1).await?, 1);
    w.restart_alice().await?;
    w.swarm.crash(&w.tools).await;
    assert_eq!(step(&w, 1).await?, 1, "the sender's own log answers");
    assert_says(refused(step(&w, 2).await), "its own key");

    w.restart_tools().await?;
    w.alice = w.swarm.restart_on(&w.alice, Default::default()).await?;
    w.task = w.alice.task("job").allow("*").open()?;
    assert_eq!(refusal(step(&w, 2).await), Code::Conflict);
    assert_eq!(step(&w, 1).await?, 1, "the receiver's log answers, and charges nothing");
    assert_eq!((w.runs.count(), count_verdicts(&w.tools, Code::Conflict).await), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_repeated_key_joins_the_running_call_across_restarts_of_either_side() -> Outcome {
    for loses_log in [false, true] {
        let mut w =
            world_with(|tools, runs| tools.handler("again", runs.held().idempotent())).await?;
        let step = |w: &World| w.task.call::<u64>(&w.tools, "again", &()).key("step");
        step(&w).start().await?;
        w.runs.reach(1).await;
        let disk = if loses_log { Default::default() } else { w.swarm.disk(&w.alice) };
        w.alice = w.swarm.restart_on(&w.alice, disk).await?;
        w.task = w.alice.task("job").allow("*").open()?;
        let joined = step(&w).start().await?;
        judged(&w.alice, &joined).await;
        assert_eq!(w.runs.count(), 1);

        w.restart_tools().await?;
        w.runs.reach(2).await;
        let (first, second, ()) = tokio::join!(biased; joined.reply::<u64>(), step(&w).into_future(), async { w.runs.release() });
        assert_eq!((first?, second?, w.runs.count()), (2, 2, 2));
        w.assert_logs_verify();
    }
    Ok(())
}

/// Repeats a step with its key for as long as the caller's own log fails.
async fn insist(w: &World, step: u64) -> sealwire::Result<u64> {
    loop {
        match w.task.call(&w.tools, "count", &()).key(step.to_string()).await {
            Err(Error::Log(_)) => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
            result => return result,
        }
    }
}

/// Whether there was an append left to fail.
async fn survives_failed_append(is_caller: bool, skip: u64, fault: Fault) -> Outcome<bool> {
    let w = world().await?;
    let node = if is_caller { &w.alice } else { &w.tools };
    let before = node.reader().await?;
    w.swarm.disk(node).fail_append(skip, fault);
    let mut answers = Vec::new();
    for step in 0..2 {
        match insist(&w, step).await {
            Err(Error::Interrupted) if !is_caller => {}
            result => answers.push(result?),
        }
    }
    w.swarm.disk(node).heal();
    eventually(async || node.head().await.is_ok()).await;
    assert!(w.runs.count() <= 2 && answers.is_sorted_by(|a, b| a < b), "a step ran twice");
    assert_eq!(count_verdicts(&w.tools, Code::Admitted).await, 2);
    w.assert_logs_verify();
    Ok(before.entry(0).is_err())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_failed_append_loses_nothing_and_runs_nothing_twice() -> Outcome {
    let each_in_turn = async |(is_caller, fault)| {
        let mut skip = 0;
        while survives_failed_append(is_caller, skip, fault).await? {
            skip += 1;
        }
        assert!(skip >= 4, "two calls take at least four appends on each side, not {skip}");
        Outcome::Ok(())
    };
    let cases = Fault::ALL.into_iter().flat_map(|fault| [(true, fault), (false, fault)]);
    futures_util::future::try_join_all(cases.map(each_in_turn)).await.map(drop)
}

#[tokio::test]
async fn a_flipped_bit_in_the_journal_stops_a_start_and_is_located() -> Outcome {
    let w = world().await?;
    w.call(&w.task, "count").await?;
    w.tools.shutdown().await?;
    let disk = w.swarm.disk(&w.tools);
    let (file, bytes) = disk.files().pop_first().unwrap();
    disk.flip_bit(&file, 8 * bytes.windows(5).position(|text| text == b"count").unwrap());
    disk.pages().clear();
    let started = w.swarm.restart(&w.tools).await;
    assert_is!(started, Err(Error::Log(LogError::Damaged(at))) if at.file.ends_with(&file));
    Ok(())
}

#[tokio::test]
async fn a_clock_that_steps_back_revives_nothing_and_one_that_jumps_locks_nothing() -> Outcome {
    let mut w = world().await?;
    let start = w.swarm.now();
    let brief = w.alice.task("brief").ttl(minutes(1)).open()?;
    w.swarm.advance(minutes(2));
    w.swarm.step_clock(start);
    assert_eq!(refusal(w.call(&brief, "count").await), Code::Expired);
    w.restart_tools().await?;
    assert_eq!(refusal(w.call(&brief, "count").await), Code::Expired);

    w.swarm.step_clock(start + hours(10 * 365 * 24));
    assert_eq!(refusal(w.call(&w.task, "count").await), Code::Expired);
    w.swarm.step_clock(start + minutes(3));
    w.restart_tools().await?;
    assert_eq!(w.call(&w.alice.new_task().open()?, "count").await?, 1);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn calls_work_as_soon_as_a_receivers_clock_that_ran_ahead_is_corrected() -> Outcome {
    let w = world().await?;
    let fast = w.swarm.with_own_clock();
    fast.step_clock(w.swarm.now() + seconds(60));
    let worker = serving(fast.node(), &w.alice, &w.runs).start().await?;
    let call = || w.task.call::<u64>(&worker, "count", &()).timeout(seconds(30));
    for swarm in [&w.swarm, &fast] {
        swarm.advance(minutes(2));
    }
    assert_eq!(refusal(call().await), Code::Expired);
    fast.step_clock(w.swarm.now());
    assert_eq!(call().await?, 1);
    worker.shutdown().await?;
    assert_verifies(sealwire::internal::log::Storage::memory(fast.disk(&worker)));
    Ok(())
}

#[tokio::test]
async fn a_caller_whose_clock_is_slow_is_told_of_clocks() -> Outcome {
    let w = world().await?;
    let slow = w.swarm.with_own_clock();
    slow.step_clock(w.swarm.now() - seconds(60));
    let caller = slow.node().start().await?;
    w.tools.trust(&caller, "*").await?;
    let task = caller.new_task().ttl(seconds(30)).open()?;
    let refusal = refused(w.call(&task, "count").await);
    assert_says(refusal.reason(), "expired 30s before, on the receiver's clock");
    assert_says(refusal.hint(), "check both machines' clocks");
    Ok(())
}
