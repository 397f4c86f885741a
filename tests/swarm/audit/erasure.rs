use sealwire::audit::{Erased, Evidence, RemnantKind, Subject};
use sealwire::internal::log::internal::ReaderExt;
use sealwire::log::{Erasure, Filter};
use sealwire::testing::Swarm;
use sealwire::{Code, Node, TaskId, hours, seconds};
use serde_json::{Value, json};

use super::{Chain, blocking, contains, is_on_disk, kinds, live, settle, verify};
use crate::support::{Outcome, Runs, eventually, refusal};

fn task(name: &str) -> Erasure {
    Erasure { task: Some(TaskId::uuid_of(name)), ..Erasure::default() }
}

fn holds(swarm: &Swarm, node: &Node, text: &str) -> bool {
    swarm.disk(node).files().values().any(|file| contains(file, text))
}

fn gone_and_kept(erased: Erased) -> (u64, u64) {
    (erased.payloads, erased.in_use)
}

fn keep_ten_hours(config: &mut sealwire::Config) -> sealwire::Result<()> {
    config.retention = Some(hours(10));
    Ok(())
}

#[tokio::test]
async fn erased_bytes_are_nowhere_in_the_directory_and_all_proofs_hold() -> Outcome {
    let root = tempfile::tempdir()?;
    let chain = Chain::in_directories(root.path()).await?;
    // Enough entries that the index writes to sled.
    for number in 0..40 {
        let (name, text) = [("gone", "erased secret"), ("kept", "other secret")][number % 2];
        chain.export(name, text).await?;
    }
    let keyed = chain.alice.task("gone").open()?;
    let step = || keyed.call::<Value>(&chain.tools, "notes.add", "erased secret").key("step");
    step().await?;
    let gather = |with_payloads| {
        let sources = live(chain.nodes());
        blocking(move || Evidence::gather(&sources, &Subject::named("gone"), with_payloads))
    };
    let before = gather(false).await?;
    assert!(chain.alice.erase(Erasure::default()).await.is_err());
    for (node, payloads) in chain.nodes().into_iter().zip([42, 80, 42]) {
        settle(node).await;
        assert_eq!(gone_and_kept(node.erase(task("gone")).await?), (payloads, 0));
        assert_eq!(gone_and_kept(node.erase(task("gone")).await?), (0, 0));
    }
    assert!(!is_on_disk(root.path(), "erased secret") && is_on_disk(root.path(), "other secret"));

    let after = gather(true).await?.disclosure();
    assert_eq!((after.envelopes, after.payloads), (before.disclosure().envelopes, 0));
    let report = verify(live(chain.nodes())).await;
    assert_eq!(kinds(&report), []);
    assert_eq!(report.logs[2].report.absent_payloads, 42);
    assert_eq!(refusal(step().await), Code::Erased);
    drop(keyed);
    chain.shutdown().await?;
    assert!(!is_on_disk(root.path(), "erased secret"));
    Ok(())
}

#[tokio::test]
async fn open_requests_and_unreceipted_bursts_keep_their_payloads() -> Outcome {
    let swarm = crate::support::swarm();
    let runs = Runs::default();
    let alice = swarm.node().start().await?;
    let tools = swarm.node().trust(&alice, "*").handler("stuck", runs.held().idempotent());
    let tools = tools.start().await?;
    alice.task("work").open()?.send(&tools, "stuck", "running").await?;
    runs.reach(1).await;
    swarm.isolate(&alice, true);
    alice.task("work").open()?.post(&tools, "stuck", "waiting").await?;
    assert_eq!(gone_and_kept(alice.erase(task("work")).await?), (1, 1));
    assert_eq!(gone_and_kept(tools.erase(task("work")).await?), (0, 1));

    let tools = swarm.restart(&tools).await?;
    let alice = swarm.restart(&alice).await?;
    swarm.isolate(&alice, false);
    runs.reach(3).await;
    assert!(holds(&swarm, &tools, "waiting") && !holds(&swarm, &alice, "running"));
    Ok(())
}

#[tokio::test]
async fn erasure_by_age_takes_the_later_copies_too() -> Outcome {
    let swarm = crate::support::swarm();
    let mut chain = Chain::start(|_| swarm.node()).await?;
    let call = async |chain: &Chain| {
        let task = chain.alice.task("work").open()?;
        task.call::<Value>(&chain.tools, "notes.add", "old secret").key("step").await
    };
    call(&chain).await?;
    settle(&chain.tools).await;
    swarm.advance(hours(2));
    // A sender that has lost its log asks again, and is sent a copy of the reply.
    chain.alice = swarm.restart_on(&chain.alice, Default::default()).await?;
    assert_eq!(call(&chain).await?, json!(["old secret"]));
    chain.export("new", "new secret").await?;
    settle(&chain.tools).await;
    let by_age = Erasure { before: Some(swarm.now() - hours(1)), ..Erasure::default() };
    assert_eq!(gone_and_kept(chain.tools.erase(by_age).await?), (4, 0));
    assert!(
        !holds(&swarm, &chain.tools, "old secret") && holds(&swarm, &chain.tools, "new secret")
    );
    Ok(())
}

#[tokio::test]
async fn erasure_by_age_comes_back_for_what_a_stepped_clock_made_too_new() -> Outcome {
    let swarm = crate::support::swarm();
    let chain = Chain::start(|_| swarm.node()).await?;
    let start = swarm.now();
    for (step, text) in [(5, "later secret"), (1, "earlier secret")] {
        swarm.step_clock(start + hours(step));
        chain.export("work", text).await?;
        settle(&chain.tools).await;
    }
    for (before, is_later_kept) in [(2, true), (6, false)] {
        chain
            .tools
            .erase(Erasure { before: Some(start + hours(before)), ..Erasure::default() })
            .await?;
        assert!(!holds(&swarm, &chain.tools, "earlier secret"));
        assert_eq!(holds(&swarm, &chain.tools, "later secret"), is_later_kept);
    }
    Ok(())
}

#[tokio::test]
async fn retention_erases_by_itself_also_after_a_restart() -> Outcome {
    assert_eq!("retention = '30d'".parse::<sealwire::Config>()?.retention, Some(hours(720)));
    for mistakable in ["30", "0", "6m", "6 M"] {
        assert!(format!("retention = '{mistakable}'").parse::<sealwire::Config>().is_err());
    }
    let swarm = crate::support::swarm();
    let mut chain = Chain::start(|_| swarm.node()).await?;
    chain.tools.configure(keep_ten_hours).await?;
    for text in ["first secret", "second secret"] {
        chain.export("work", text).await?;
        settle(&chain.tools).await;
        swarm.advance(hours(6));
    }
    eventually(async || !holds(&swarm, &chain.tools, "first secret")).await;
    assert!(holds(&swarm, &chain.tools, "second secret"));
    chain.tools = swarm.restart(&chain.tools).await?;
    eventually(async || {
        swarm.advance(seconds(600));
        !holds(&swarm, &chain.tools, "second secret")
    })
    .await;
    assert!(holds(&swarm, &chain.worker, "first secret"));
    assert_eq!(chain.tools.query(Filter::default()).await?.len(), 4);
    assert_eq!(kinds(&verify(live(chain.nodes())).await), []);
    Ok(())
}

#[tokio::test]
async fn retention_holds_for_a_node_that_only_calls() -> Outcome {
    let swarm = crate::support::swarm();
    let runs = Runs::default();
    let alice = swarm.node().without_serving().start().await?;
    let tools = swarm.node().trust(&alice, "*").handler("count", runs.counter()).start().await?;
    alice.configure(keep_ten_hours).await?;
    alice.task("work").open()?.call::<u64>(&tools, "count", "first secret").await?;
    swarm.advance(hours(11));
    eventually(async || !holds(&swarm, &alice, "first secret")).await;

    // A program that ends at once has erased by the time that it has started.
    alice.task("work").open()?.call::<u64>(&tools, "count", "second secret").await?;
    alice.shutdown().await?;
    swarm.advance(hours(11));
    let alice = swarm.restart(&alice).await?;
    assert!(!holds(&swarm, &alice, "second secret"));
    Ok(())
}

#[tokio::test]
async fn retention_passes_a_long_run_of_entries_with_no_payload_once() -> Outcome {
    let swarm = crate::support::swarm();
    let runs = Runs::default();
    let alice = swarm.node().start().await?;
    let tools = swarm.node().trust(&alice, "*").handler("count", runs.counter()).start().await?;
    let work = alice.task("work").open()?;
    while alice.head().await?.size < 1100 {
        work.call::<u64>(&tools, "count", &()).await?;
    }
    alice.erase(task("work")).await?;
    alice.configure(keep_ten_hours).await?;
    alice.shutdown().await?;
    swarm.advance(hours(11));
    let alice = swarm.restart(&alice).await?;
    assert_eq!(alice.reader().await?.oldest_retained()?, None);
    Ok(())
}

#[tokio::test]
async fn erasure_says_what_it_left_and_refuses_an_unknown_task() -> Outcome {
    let swarm = crate::support::swarm();
    let runs = Runs::default();
    let alice = swarm.node().start().await?;
    let tools = swarm.node().trust(&alice, "*").handler("count", runs.counter()).start().await?;
    let work = alice.task("work").open()?;
    let grant = work.grant(&alice).allow("count").when("to = ada").issue()?;
    work.call::<u64>(&tools, "count", &json!({"to": "ada"})).grant(grant).key("step").await?;
    for node in [&alice, &tools] {
        let left = node.erase(task("work")).await?.left;
        let left: Vec<_> = left.iter().map(|it| (it.kind, it.field.as_deref(), it.count)).collect();
        assert_eq!(left, [(RemnantKind::Condition, Some("to"), 1), (RemnantKind::Key, None, 1)]);
        let unknown = node.erase(task("wrok")).await.unwrap_err();
        assert!(unknown.to_string().contains("has no task"), "{unknown}");
    }
    Ok(())
}

#[tokio::test]
async fn an_unlisted_key_is_named_to_its_caller_and_erased_with_its_payload() -> Outcome {
    let swarm = crate::support::swarm();
    let runs = Runs::default();
    let alice = swarm.node().start().await?;
    let tools = swarm.node().trust(&alice, "*").handler("count", runs.counter()).start().await?;
    let work = alice.task("work").open()?;
    let grant = work.grant(&alice).allow("count").when("x = 1").issue()?;
    let call =
        work.call::<u64>(&tools, "count", &json!({"x": 1, "ada@example.com": 2})).grant(grant);
    assert!(call.await.unwrap_err().to_string().contains("ada@example.com"));
    for node in [&alice, &tools] {
        node.erase(task("work")).await?;
        assert!(!holds(&swarm, node, "ada@example.com"));
    }
    Ok(())
}
