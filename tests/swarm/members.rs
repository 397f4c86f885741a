//! Members in one directory. `members/remote.rs` has those under a grant, and `processes/services.rs`
//! those that die.

mod remote;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::try_join_all;
use sealwire::log::{Direction, Erasure};
use sealwire::{
    Code, Error, Handler, MemberState, Node, NodeBuilder, Payload, Request, Role, Swap, TaskId,
    minutes, seconds,
};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

struct Shop {
    scratch: TempDir,
    alice: Node,
    runs: Runs,
}

impl Shop {
    async fn new() -> Outcome<Self> {
        let scratch = tempfile::tempdir()?;
        let alice = Node::builder(scratch.path().join("alice")).start().await?;
        Ok(Self { scratch, alice, runs: Runs::default() })
    }

    fn bare(&self) -> NodeBuilder {
        Node::builder(self.scratch.path().join("shop"))
    }

    fn member(&self) -> NodeBuilder {
        serving(self.bare().listen("127.0.0.1:0"), &self.alice, &self.runs)
    }

    /// Another service, which trusts the shop.
    async fn bank(&self, shop: &Node, runs: &Runs) -> Outcome<Node> {
        let bank = Node::builder(self.scratch.path().join("bank")).listen("127.0.0.1:0");
        Ok(serving(bank, shop, runs).start().await?)
    }
}

#[tokio::test]
async fn members_are_one_peer_and_share_the_work() -> Outcome {
    let shop = Shop::new().await?;
    let members = try_join_all((0..4).map(|_| shop.member().start())).await?;
    assert_eq!(members.iter().filter(|member| member.has_log()).count(), 1);
    assert!(members.iter().all(|member| member.peer() == members[0].peer()));

    let task = shop.alice.task("job").open()?;
    let calls =
        try_join_all((0..40).map(|_| task.call::<u64>(&members[3], "hold", &()).start())).await?;
    shop.runs.reach(40).await;
    let status = members[2].status().await?;
    assert_eq!(status.members.iter().map(|it| it.running).sum::<u64>(), 40);
    assert!(status.members.iter().all(|it| it.running > 0));
    assert_eq!(status.members.iter().filter(|it| it.role == Role::Local).count(), 3);
    shop.runs.release();
    try_join_all(calls.iter().map(|call| call.reply::<u64>())).await?;
    let named = BTreeSet::from_iter(received(&members[1]).await.iter().map(|row| row.member));
    assert_eq!(named, status.members.iter().map(|it| Some(it.id)).collect());
    Ok(())
}

#[tokio::test]
async fn keys_and_budgets_hold_across_members() -> Outcome {
    let shop = Shop::new().await?;
    let members = try_join_all((0..3).map(|_| shop.member().start())).await?;
    let paid = Runs::default();
    let bank = shop.bank(&members[0], &paid).await?;
    let pay = async |member: &Node, key: &str| {
        let task = member.task("order").allow("count").at(&bank).budget("cents", 250).open()?;
        task.call::<u64>(&bank, "count", &json!({"cents": 100})).key(key).await
    };
    for member in &members {
        assert_eq!(pay(member, "first").await?, 1);
    }
    assert_eq!(pay(&members[1], "second").await?, 2);
    assert_eq!(refusal(pay(&members[2], "third").await), Code::Exhausted);
    assert_eq!(paid.count(), 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_starts_in_order_and_serial_handlers_never_overlap() -> Outcome {
    let shop = Shop::new().await?;
    let (order, is_busy) =
        (Arc::new(std::sync::Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let seen = order.clone();
    let serial = Handler::new(move |request: Request<u64>| {
        assert!(!is_busy.swap(true, Ordering::SeqCst));
        seen.lock().unwrap().push(request.args);
        let is_busy = is_busy.clone();
        async move {
            tokio::task::yield_now().await;
            is_busy.store(false, Ordering::SeqCst);
            Ok(())
        }
    });
    let member = || shop.member().handler("serial", serial.clone().serial()).start();
    let members = try_join_all((0..3).map(|_| member())).await?;
    let task = shop.alice.task("job").open()?;
    let mut calls = Vec::new();
    for number in 0..60 {
        calls.push(task.call::<()>(&members[0], "serial", &number).start().await?);
    }
    try_join_all(calls.iter().map(|call| call.reply::<()>())).await?;
    assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..60));
    assert!(members[0].status().await?.members.iter().all(|member| member.handled > 0));
    Ok(())
}

#[tokio::test]
async fn a_member_that_is_slow_to_begin_is_not_overtaken_and_loses_its_claim() -> Outcome {
    use sealwire::internal::{ContextExt, HandlerExt};
    let shop = Shop::new().await?;
    let begun = Arc::new(std::sync::Mutex::new(Vec::new()));
    let noting = |is_stuck: bool| {
        let begun = begun.clone();
        let handler = Handler::new(move |request: Request<u64>| {
            let has_begun = !is_stuck && request.begin();
            begun.lock().unwrap().extend(has_begun.then_some(request.args));
            async move {
                if !has_begun {
                    request.cancelled().await;
                }
                Ok(())
            }
        });
        shop.member().handler("note", handler.begins_itself()).start()
    };
    let members = [noting(false).await?, noting(true).await?, noting(false).await?];
    let task = shop.alice.task("job").open()?;
    let mut calls = Vec::new();
    for number in 0..20 {
        calls.push(task.call::<()>(&members[0], "note", &number).start().await?);
    }
    try_join_all(calls.iter().map(|call| call.reply::<()>())).await?;
    assert_eq!(*begun.lock().unwrap(), Vec::from_iter(0..20));
    Ok(())
}

#[tokio::test]
async fn a_member_that_was_slow_to_begin_once_gets_work_again() -> Outcome {
    use sealwire::internal::{ContextExt, HandlerExt};
    let shop = Shop::new().await?;
    let answering = |was_slow: bool| {
        let is_slow = Arc::new(AtomicBool::new(was_slow));
        let handler = Handler::new(move |request: Request<()>| {
            let has_begun = !is_slow.swap(false, Ordering::SeqCst) && request.begin();
            async move {
                if !has_begun {
                    request.cancelled().await;
                }
                Ok(was_slow)
            }
        });
        shop.member().handler("ask", handler.begins_itself()).start()
    };
    let members = [answering(false).await?, answering(true).await?];
    let task = shop.alice.task("job").open()?;
    eventually(async || task.call::<bool>(&members[0], "ask", &()).await.unwrap()).await;
    Ok(())
}

#[tokio::test]
async fn handlers_and_their_onward_calls_outlast_the_process_that_had_the_log() -> Outcome {
    let shop = Shop::new().await?;
    let first = shop.bare().listen("127.0.0.1:0").start().await?;
    let paid = Runs::default();
    let bank = shop.bank(&first, &paid).await?.clone();
    let peer = bank.peer();
    let relay = move |request: Request<()>| {
        let peer = peer.clone();
        async move {
            request.emit(&0).await?;
            let paid: u64 = request.own_task("pay").open()?.call(&peer, "hold", &()).await?;
            request.emit(&paid).await?;
            Ok(())
        }
    };
    let members =
        try_join_all((0..2).map(|_| shop.member().handle("relay", relay.clone()).start())).await?;
    let (address, task) = (first.peer(), shop.alice.task("job").open()?);
    let mut streams = Vec::new();
    for _ in 0..4 {
        streams.push(task.stream::<u64>(&address, "relay", &()).await?);
    }
    paid.reach(4).await;

    drop(first);
    eventually(async || members.iter().any(Node::has_log)).await;
    paid.release();
    let mut results = BTreeSet::new();
    for mut stream in streams {
        assert_eq!(stream.next().await.unwrap()?, 0);
        results.insert(stream.next().await.unwrap()?);
        assert!(stream.next().await.is_none());
    }
    assert_eq!((results, paid.count()), ([1, 2, 3, 4].into(), 4));
    assert!(members.iter().all(|member| member.peer() == address), "callers know this port");
    Ok(())
}

#[tokio::test]
async fn one_that_stops_finishes_its_work_while_the_other_takes_the_rest() -> Outcome {
    let shop = Shop::new().await?;
    let old = shop.member().start().await?;
    let (peer, task) = (old.peer(), shop.alice.task("job").open()?);
    let long = task.call::<u64>(&peer, "hold", &()).start().await?;
    shop.runs.reach(1).await;
    let stopping = tokio::spawn({
        let old = old.clone();
        async move { old.shutdown_within(minutes(3)).await }
    });
    eventually(async || old.status().await.unwrap().members[0].state == MemberState::Draining)
        .await;
    let new = shop.member().start().await?;
    assert_eq!(task.call::<u64>(&peer, "count", &()).await?, 2);
    assert!(!stopping.is_finished());
    shop.runs.release();
    assert_eq!(long.reply::<u64>().await?, 1);
    stopping.await??;
    assert_eq!(task.call::<u64>(&peer, "count", &()).await?, 3);
    assert!(new.has_log());
    Ok(())
}

#[tokio::test]
async fn what_a_member_has_begun_when_its_grace_ends_is_interrupted_or_moves() -> Outcome {
    let shop = Shop::new().await?;
    let holder = shop.bare().listen("127.0.0.1:0").start().await?;
    let worker = || shop.member().handler("again", shop.runs.held().idempotent()).start();
    let (first, task) = (worker().await?, shop.alice.task("job").open()?);
    let once = task.call::<u64>(&holder, "hold", &()).start().await?;
    let again = task.call::<u64>(&holder, "again", &()).start().await?;
    shop.runs.reach(2).await;
    first.shutdown_within(seconds(0)).await?;
    assert_is!(once.reply::<u64>().await, Err(Error::Interrupted));

    // Nobody serves them just now, and neither is lost.
    let later = task.call::<u64>(&holder, "count", &()).start().await?;
    judged(&shop.alice, &later).await;
    let _second = worker().await?;
    shop.runs.release();
    assert_eq!((again.reply::<u64>().await?, later.reply::<u64>().await?), (3, 4));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_can_do_all_that_one_process_can() -> Outcome {
    let shop = Shop::new().await?;
    let members =
        [shop.member().start().await?, shop.member().start().await?, shop.member().start().await?];
    let [holder, member, third] = &members;
    let paid = Runs::default();
    let bank = shop.bank(holder, &paid).await?;
    member.add_peer("bank", &bank).await?;
    eventually(async || members.iter().all(|it| it.resolve("bank").is_ok())).await;
    member.connect("bank", seconds(60)).await?;
    assert_eq!(member.connected_peers()[0].identity, bank.identity());

    let task = member.task("order").allow("*").open()?;
    let large = Payload::bytes(vec![7; 20 << 20]);
    assert_eq!(task.call::<Payload>("bank", "echo", &large).await?, large);
    let lent = task.grant(&shop.alice).allow("count").at("bank").issue()?;
    let alices = shop.alice.join(&lent)?;
    assert_eq!(alices.call::<u64>(&bank, "count", &()).await?, 1);
    third.revoke_task_named("order").await?;
    assert_eq!(refusal(alices.call::<u64>(&bank, "count", &()).await), Code::Revoked);
    assert_eq!(member.revocations().await?.len(), 1);

    assert_eq!(
        member.query(requests(Direction::Out)).await?,
        holder.query(requests(Direction::Out)).await?
    );
    let erasure = Erasure { task: Some(TaskId::uuid_of("order")), ..Erasure::default() };
    assert!(member.erase(erasure).await?.payloads >= 2);
    assert_eq!(member.compare_and_set("lead", None, "a", minutes(1)).await?, Swap::Set);
    assert_eq!(third.register("lead").await?.as_deref(), Some("a"));
    assert_eq!(member.head().await?.log, holder.head().await?.log);

    member.trust(&bank, "count").await?;
    assert!(holder.roots().await?.iter().any(|(root, _)| *root == bank.identity()));
    third.distrust(&bank, None).await?;
    assert!(holder.roots().await?.iter().all(|(root, _)| *root != bank.identity()));
    Ok(())
}

#[tokio::test]
async fn a_members_slow_reader_gets_a_long_stream_whole() -> Outcome {
    let shop = Shop::new().await?;
    let parts = |request: Request<()>| async move {
        for number in 0..300 {
            request.emit(&(number, "x".repeat(20_000))).await?;
        }
        Ok(())
    };
    let holder = shop.bare().listen("127.0.0.1:0").start().await?;
    let member = shop.member().handle("parts", parts).start().await?;
    let mut stream =
        member.task("own").open()?.stream::<(u64, String)>(&holder, "parts", &()).await?;
    stream.handle().ending().await?;
    for number in 0..300 {
        assert_eq!(stream.next().await.unwrap()?.0, number);
    }
    assert!(stream.next().await.is_none());
    Ok(())
}

#[tokio::test]
async fn a_node_that_only_calls_serves_for_a_member_that_joins_it() -> Outcome {
    let shop = Shop::new().await?;
    let web =
        shop.bare().without_serving().handler("unserved", shop.runs.counter()).start().await?;
    let worker = shop.member().start().await?;
    let task = shop.alice.task("job").open()?;
    assert_eq!(task.call::<u64>(&worker, "count", &()).await?, 1);
    assert_eq!(refusal(task.call::<u64>(&worker, "unserved", &()).await), Code::NoHandler);
    assert!(web.has_log());
    Ok(())
}

#[tokio::test]
async fn a_root_in_one_programs_code_holds_while_any_of_its_processes_runs() -> Outcome {
    let shop = Shop::new().await?;
    let untrusting = || shop.bare().listen("127.0.0.1:0").handler("count", shop.runs.counter());
    let holder = untrusting().start().await?;
    let member = untrusting().trust(&shop.alice, "count").start().await?;
    let task = shop.alice.task("job").open()?;
    assert_eq!(task.call::<u64>(&holder, "count", &()).await?, 1);
    assert_says(holder.distrust(&shop.alice, None).await.unwrap_err(), "own code");
    member.shutdown().await?;
    assert_eq!(refusal(task.call::<u64>(&holder, "count", &()).await), Code::UntrustedRoot);
    Ok(())
}

#[tokio::test]
async fn requests_wait_for_a_program_that_restarts_whether_or_not_it_had_the_log() -> Outcome {
    for had_log in [false, true] {
        let shop = Shop::new().await?;
        let other = shop.bare().listen("127.0.0.1:0").handler("other", shop.runs.counter());
        let (program, other) = match had_log {
            true => (shop.member().start().await?, other.start().await?),
            false => {
                let other = other.start().await?;
                (shop.member().start().await?, other)
            }
        };
        program.shutdown().await?;
        eventually(async || other.status().await.unwrap().members.len() == 1).await;
        let task = shop.alice.task("job").open()?;
        task.send(&other, "count", &()).await?;
        other.trust(new_key().identity(), "other").await?;
        task.send(&other, "count", &()).await?;
        let _program = shop.member().start().await?;
        shop.runs.reach(2).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_member_that_would_listen_elsewhere_is_told_so() -> Outcome {
    let shop = Shop::new().await?;
    let _holder = shop.member().start().await?;
    assert_says(shop.member().listen("127.0.0.1:9").start().await.unwrap_err(), "the same address");
    assert_says(shop.member().pool().start().await.unwrap_err(), "PostgreSQL");
    Ok(())
}
