//! A node whose log is in PostgreSQL. `processes/failover.rs` has those that die.

use sealwire::log::LogError;
use sealwire::{Error, Keypair, Node, NodeBuilder, hours, seconds};
use sealwire_test_postgres::{PASSWORD, Pooler, Relay, Server};

use crate::support::*;

/// Each on an empty disk.
fn tools(scratch: &tempfile::TempDir, server: &Server, root: &Node, runs: &Runs) -> NodeBuilder {
    let directory = scratch.path().join(rand::random::<u64>().to_string());
    let node = Node::builder(directory).key(Keypair::from_seed(&[7; 32])).postgres(server.url());
    node.listen("127.0.0.1:0").trust(root, "count").handler("count", runs.counter())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_disk_starts_from_a_snapshot_and_takes_no_missing_row_for_unseen() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let server = Server::start()?;
    let runs = Runs::default();
    let alice = Node::builder(scratch.path().join("alice")).start().await?;
    let tools = || tools(&scratch, &server, &alice, &runs);
    let unknown = tools().start().await.unwrap_err().to_string();
    assert!(unknown.contains("has no log here"), "{unknown}");

    let node = tools().new_log_if_missing().start().await?;
    let task = alice.task("steps").open()?;
    for step in 1..=100 {
        task.call::<u64>(&node, "count", &()).key(step.to_string()).await?;
    }
    let log = node.head().await?.log;
    node.shutdown().await?;

    // A start that read all history would miss these.
    server.sql(
        "CREATE TABLE hidden AS SELECT * FROM sealwire.pieces WHERE entry BETWEEN 20 AND 80",
    )?;
    server.sql("DELETE FROM sealwire.pieces WHERE entry BETWEEN 20 AND 80")?;
    let node = tools().start().await?;
    assert_eq!(node.head().await?.log, log);
    assert_eq!(task.call::<u64>(&node, "count", &()).await?, 101);
    node.shutdown().await?;
    server.sql("INSERT INTO sealwire.pieces TABLE hidden")?;

    // The same identity on another log has no answers of its own to give.
    let key = sealwire::Directory::new(scratch.path().join("alice")).key()?;
    let harms = ["page = substring(page FROM 2) WHERE length(page) > 3000", "log = -1"];
    for (number, harm) in harms.into_iter().enumerate() {
        assert_ne!(server.sql(&format!("UPDATE sealwire.pages SET {harm} RETURNING 1"))?, "");
        let node = tools().start().await?;
        let again = Node::builder(scratch.path().join(format!("alice-{number}"))).key(key.clone());
        let task = again.new_log_if_missing().start().await?.task("steps").open()?;
        for step in [1, 15, 100] {
            assert_eq!(task.call::<u64>(&node, "count", &()).key(step.to_string()).await?, step);
        }
        node.shutdown().await?;
    }
    assert_eq!(runs.count(), 101);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_database_down_its_node_says_so_and_peers_wait() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let mut server = Server::start()?;
    let runs = Runs::default();
    let alice = Node::builder(scratch.path().join("alice")).start().await?;
    let node = tools(&scratch, &server, &alice, &runs).new_log_if_missing().start().await?;
    let task = alice.new_task().open()?;
    task.call::<u64>(&node, "count", &()).await?;

    server.crash()?;
    let waiting = tokio::spawn(task.call::<u64>(&node, "count", &()).into_future());
    let own = node.new_task().open()?.call::<u64>(&node, "count", &()).await.unwrap_err();
    let start = tools(&scratch, &server, &alice, &runs).start().await.unwrap_err();
    for error in [own, start] {
        assert!(matches!(error, Error::Log(LogError::Database { .. })), "{error}");
        assert!(error.to_string().starts_with("cannot use postgres://sealwire@127.0.0.1:"));
        assert!(!format!("{error:?}").contains(PASSWORD));
    }
    assert!(!waiting.is_finished() && runs.count() == 1);

    server.resume()?;
    assert_eq!(waiting.await??, 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_unix_socket_is_named_as_a_host_or_in_a_parameter() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let mut server = Server::start()?;
    let folder = server.path("data").display().to_string();
    let port = server.port();
    server.configure(&[&format!("unix_socket_directories = '{folder}'")])?;
    server.stop().and_then(|()| server.resume())?;
    let places = [
        format!("/postgres?host={folder}&port={port}"),
        format!("{}:{port}/postgres", folder.replace('/', "%2F")),
    ];
    for (number, place) in places.iter().enumerate() {
        let url = format!("postgres://sealwire:{PASSWORD}@{place}");
        let _node =
            Node::builder(scratch.path().join(number.to_string())).postgres(url).start().await?;
        let clients = "SELECT DISTINCT client_port FROM pg_stat_activity WHERE application_name ~ '^sealwire'";
        assert_eq!(server.sql(clients)?, "-1");
    }
    Ok(())
}

/// A node on the database at `url`, with a handler running and nothing else to do.
async fn holding(scratch: &tempfile::TempDir, url: &str, runs: &Runs) -> Outcome<[Node; 2]> {
    let alice = Node::builder(scratch.path().join("alice")).start().await?;
    let node = Node::builder(scratch.path().join("tools")).postgres(url).listen("127.0.0.1:0");
    let node = node.trust(&alice, "hold").handler("hold", runs.held()).start().await?;
    let task = alice.new_task().ttl(hours(2)).open()?;
    tokio::spawn(task.call::<u64>(&node, "hold", &()).timeout(hours(1)).into_future());
    runs.reach(1).await;
    Ok([alice, node])
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_node_stops_its_handlers_once_it_is_replaced() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let server = Server::start()?;
    let runs = Runs::default();
    let _nodes = holding(&scratch, &server.url(), &runs).await?;
    server.sql("UPDATE sealwire.leases SET writer = 1; UPDATE sealwire.logs SET fence = 1")?;
    runs.reach_ended(1).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_cut_off_stops_its_handlers_when_its_lease_ends() -> Outcome {
    for is_committing in [false, true] {
        let scratch = tempfile::tempdir()?;
        let server = Server::start()?;
        let pooler = Pooler::start(&server)?;
        let relay = Relay::start_before(pooler.port())?;
        let runs = Runs::default();
        // Only the lease's end can cut this wait for a connection short.
        let url = format!("{}?connect_timeout=3600", relay.url());
        let [alice, node] = holding(&scratch, &url, &runs).await?;
        relay.fall_silent();
        if is_committing {
            assert_says(node.trust(&alice, "x").await.unwrap_err(), "it does not answer");
        }
        runs.reach_ended(1).await;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_of_the_database_that_outlasts_the_lease_stops_no_handler() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let mut server = Server::start()?;
    let runs = Runs::default();
    let [alice, node] = holding(&scratch, &format!("{}?lease=2", server.url()), &runs).await?;
    server.stop()?;
    tokio::time::sleep(seconds(3)).await;
    server.resume()?;
    node.trust(&alice, "x").await?;
    assert_eq!(received(&node).await[0].outcome, None);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_database_stops_admission_and_costs_neither_a_request_nor_the_lease() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let server = Server::start()?;
    let runs = Runs::default();
    let alice = Node::builder(scratch.path().join("alice")).start().await?;
    let node =
        tools(&scratch, &server, &alice, &runs).postgres(format!("{}?lease=2", server.url()));
    let node = node.trust(&alice, "hold").handler("hold", runs.held()).handlers_at_once(2);
    let node = node.new_log_if_missing().start().await?;
    let task = alice.new_task().open()?;
    let mut calls = Vec::new();
    for _ in 0..4 {
        calls.push(task.call::<u64>(&node, "hold", &()).start().await?);
        judged(&alice, calls.last().unwrap()).await;
    }
    runs.reach(2).await;

    server.fill_disk(&["pieces", "pages", "logs", "leases"])?;
    runs.release();
    eventually(async || node.status().await.unwrap().state == sealwire::State::OutOfRoom).await;
    assert_says(node.status().await?.shortage.unwrap(), "no room left for postgres://");
    calls.push(task.call::<u64>(&node, "count", &()).start().await?);
    // More beats than a lease has.
    eventually(async || server.refused_writes("leases").unwrap() > 6).await;
    assert_eq!(runs.count(), 2);

    server.free_disk()?;
    for call in calls {
        call.reply::<u64>().await?;
    }
    assert_eq!(runs.count(), 5);
    Ok(())
}
