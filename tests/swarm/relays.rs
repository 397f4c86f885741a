//! Nodes that reach each other through a relay on loopback. `processes/reach.rs` has the NATs.

mod hostile;

use sealwire::audit::{Remote, Source};
use sealwire::internal::relay::{Relay, RelayOptions};
use sealwire::internal::{NodeBuilderExt, NodeOptions, node_in_memory};
use sealwire::log::Filter;
use sealwire::{
    GrantBuilder, Identity, Node, NodeBuilder, PathKind, Payload, Peer, Task, hours, seconds,
};
use serde_json::json;

use crate::approvals::waiting;
use crate::support::*;

async fn relay(allow: &[Identity]) -> Outcome<Relay> {
    let (listen, allow) = ("127.0.0.1:0".into(), allow.to_vec());
    Ok(Relay::start(RelayOptions { listen, allow, ..RelayOptions::default() }).await?)
}

fn unproxied(node: NodeBuilder) -> NodeBuilder {
    let options = NodeOptions { ignores_proxy: true, ..node.options() };
    node.with_options(options)
}

fn node() -> NodeBuilder {
    unproxied(node_in_memory())
}

fn identity(node: &NodeBuilder) -> Identity {
    node.issuer().unwrap().identity()
}

async fn path(node: &Node, peer: &Node) -> Option<PathKind> {
    let peers = node.status().await.unwrap().peers;
    peers.iter().find(|other| other.identity == peer.identity())?.path
}

/// Why `node` cannot reach `peer`, once that has all of `words`.
async fn await_trouble(node: &Node, peer: &Peer, words: &[&str]) {
    let has_all =
        |error: sealwire::Error| words.iter().all(|word| error.to_string().contains(word));
    eventually(async || has_all(node.connect(peer, seconds(1) / 10).await.unwrap_err())).await;
}

struct Relayed {
    relay: Relay,
    runs: Runs,
    alice: Node,
    tools: Node,
    task: Task,
    _scratch: tempfile::TempDir,
}

/// The tool server listens nowhere, and the relay allows it and Alice.
async fn relayed(more: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Outcome<Relayed> {
    let (runs, alice, _scratch) = (Runs::default(), node().start().await?, tempfile::tempdir()?);
    // One in memory takes no approval at first.
    let tools = unproxied(Node::builder(_scratch.path()));
    let relay = relay(&[alice.identity(), identity(&tools)]).await?;
    let tools = more(serving(tools, &alice, &runs).relay(relay.url())).start().await?;
    let task = alice.task("job").allow("*").open()?;
    Ok(Relayed { relay, runs, alice, tools, task, _scratch })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_leaves_its_relay_and_then_outlives_it() -> Outcome {
    let Relayed { relay, alice, tools, task, _scratch, .. } = relayed(|tools| tools).await?;
    assert_eq!(tools.peer().addresses(), [relay.url()]);
    assert_eq!(task.call::<u64>(&tools, "count", &()).await?, 1);
    eventually(async || {
        [path(&alice, &tools).await, path(&tools, &alice).await] == [Some(PathKind::Direct); 2]
    })
    .await;
    drop(relay);
    eventually(async || tools.relays()[0].trouble.is_some()).await;
    assert!(!tools.status().await?.relays[0].is_connected);
    assert_eq!(task.call::<u64>(&tools, "count", &()).await?, 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_gets_no_direct_path_and_nobody_does_from_a_node_that_is_relay_only() -> Outcome
{
    let open = relayed(|tools| tools).await?;
    let shy = relayed(NodeBuilder::relay_only).await?;
    let stranger = node().start().await?;
    stranger.connect(&open.tools, TIMEOUT).await?;
    shy.task.call::<u64>(&shy.tools, "count", &()).await?;
    // Two that begin later have found their paths.
    for _ in 0..2 {
        let later = relayed(|tools| tools).await?;
        later.task.call::<u64>(&later.tools, "count", &()).await?;
        eventually(async || path(&later.alice, &later.tools).await == Some(PathKind::Direct)).await;
    }
    assert_eq!(path(&stranger, &open.tools).await, Some(PathKind::Relay));
    assert_eq!(path(&shy.alice, &shy.tools).await, Some(PathKind::Relay));
    assert_eq!(shy.alice.connected_peers()[0].relay.as_deref(), Some(shy.relay.url()));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_error_says_what_each_address_got_and_status_why_a_relay_refuses() -> Outcome {
    let w = relayed(|tools| tools).await?;
    let outsider = node().relay(w.relay.url()).start().await?;
    eventually(async || outsider.relays()[0].trouble.is_some()).await;
    assert_says(outsider.relays()[0].trouble.clone().unwrap(), "is not allowed; add it");

    let silent = std::net::UdpSocket::bind("127.0.0.1:0")?;
    let closed = tokio::net::TcpSocket::new_v4()?;
    closed.bind("127.0.0.1:0".parse()?)?;
    let (silent, closed, open) = (silent.local_addr()?, closed.local_addr()?, w.relay.address());
    let addresses = format!("{silent},http://{closed},http://{open},https://{open}");
    let peer = format!("{}@{addresses}", outsider.identity()).parse()?;
    let words = [
        format!("nothing answers on UDP at {silent}"),
        format!("http://{closed}: cannot connect to {closed}: Connection refused"),
        format!("http://{open}: the relay says: the peer is not connected here"),
        format!("https://{open}: cannot agree on TLS: it does not speak TLS"),
    ];
    await_trouble(&w.alice, &peer, &words.each_ref().map(String::as_str)).await;

    let misgiven = w.alice.grant(&w.tools).allow("relay.use").ttl(hours(1)).issue()?;
    let start = async |node: NodeBuilder| node.start().await.unwrap_err();
    assert_says(start(node().relay_grant(&misgiven)).await, "it needs a `relay`");
    assert_says(start(node().relay(w.relay.url()).relay_grant(&misgiven)).await, "it is for");
    assert_says(start(node().relay("relay.test:443")).await, "starts with https://");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn members_approvers_and_auditors_take_the_relay_too() -> Outcome {
    let w = relayed(NodeBuilder::relay_only).await?;
    let (worker, runs) = (node(), Runs::default());
    let grant = w.tools.grant(identity(&worker)).member("job.*").ttl(hours(1)).issue()?;
    let worker = worker.member_of(&w.tools, &grant).handler("job.count", runs.counter());
    let worker = worker.start().await?;
    assert_eq!(w.task.call::<u64>(&w.tools, "job.count", &()).await?, 1);
    worker.shutdown().await?;

    // The relay does not know Carol, who shows a grant of Alice's.
    let carol = node().relay(w.relay.url()).relay_only().trust(&w.alice, "sealwire.approve");
    let pass = w.alice.grant(identity(&carol)).allow("relay.use").ttl(hours(1)).issue()?;
    let carol = carol.relay_grant(&pass).start().await?;
    let limit = |rule: GrantBuilder| rule.approvers(1, vec![&carol]);
    let task = w.alice.task("ticket").allow("count").at(&w.tools).limit(limit).open()?;
    let call = task.call::<u64>(&w.tools, "count", &json!({})).key("1").wait_for_approval(hours(1));
    let call = tokio::spawn(call.into_future());
    waiting(&carol, 1).await[0].approve().await?;
    assert_eq!((call.await??, w.runs.count()), (1, 1));
    assert_eq!(path(&w.alice, &carol).await, Some(PathKind::Relay));

    w.tools.trust(&w.alice, "sealwire.*").await?;
    let auditor = node().start().await?;
    let grant = w.alice.grant(&auditor).allow("sealwire.audit.*").ttl(hours(1)).issue()?;
    let remote = Remote::new(&auditor, &w.tools, Some(&grant))?;
    let read = move || remote.rows(&Filter::default())?.collect::<sealwire::Result<Vec<_>>>();
    assert!(tokio::task::spawn_blocking(read).await??.len() >= 4);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_remote_members_handler_runs_on_through_a_restart_of_the_relay() -> Outcome {
    let w = relayed(NodeBuilder::relay_only).await?;
    let (worker, runs) = (node(), Runs::default());
    let grant = w.tools.grant(identity(&worker)).member("job.*").ttl(hours(1)).issue()?;
    let _worker =
        worker.member_of(&w.tools, &grant).handler("job.hold", runs.held()).start().await?;
    let call = w.task.call::<u64>(&w.tools, "job.hold", &()).start().await?;
    runs.reach(1).await;
    let (listen, allow) = (w.relay.address().to_string(), vec![w.tools.identity()]);
    drop(w.relay);
    let _relay = Relay::start(RelayOptions { listen, allow, ..RelayOptions::default() }).await?;
    runs.release();
    assert_eq!((call.reply::<u64>().await?, runs.count()), (1, 1));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_brings_its_relay_to_the_service_and_keeps_it_through_a_deploy() -> Outcome {
    let (scratch, runs, alice) = (tempfile::tempdir()?, Runs::default(), node().start().await?);
    let process = || serving(unproxied(Node::builder(scratch.path())), &alice, &runs).relay_only();
    let old = process().start().await?;
    let relay = relay(&[old.identity()]).await?;
    let new = process().relay(relay.url()).start().await?;
    assert_eq!(new.peer().addresses(), [relay.url()]);
    let task = alice.task("job").allow("*").open()?;
    assert_eq!(task.call::<u64>(&new, "count", &()).await?, 1);
    old.shutdown().await?;
    let large = Payload::bytes(vec![7; 1 << 20]);
    assert_eq!(task.call::<Payload>(&new, "echo", &large).await?, large);
    assert!(new.has_log() && new.relays()[0].is_connected);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_direct_address_that_begins_to_answer_takes_over_from_the_relay() -> Outcome {
    let w = relayed(|tools| tools.listen("127.0.0.1:0").relay_only()).await?;
    let front = tokio::net::UdpSocket::bind("127.0.0.1:0").await?;
    let peer = Peer::new(w.tools.identity(), [&front.local_addr()?.to_string(), w.relay.url()])?;
    assert_eq!(w.task.call::<u64>(&peer, "count", &()).await?, 1);
    assert_eq!(path(&w.alice, &w.tools).await, Some(PathKind::Relay));

    let behind = w.tools.address().unwrap();
    tokio::spawn(async move {
        let (mut packet, mut caller) = (vec![0; 1 << 16], behind);
        while let Ok((length, from)) = front.recv_from(&mut packet).await {
            caller = if from == behind { caller } else { from };
            drop(
                front
                    .send_to(&packet[..length], if from == behind { caller } else { behind })
                    .await,
            );
        }
    });
    // A node dials only a peer that it has business with.
    let mut calls = 1;
    eventually(async || {
        calls += 1;
        assert_eq!(w.task.call::<u64>(&peer, "count", &()).await.unwrap(), calls);
        path(&w.alice, &w.tools).await == Some(PathKind::Direct)
    })
    .await;
    assert_eq!(w.task.call::<u64>(&peer, "count", &()).await?, calls + 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_goes_on_through_a_second_relay_and_relay_only_dials_no_address() -> Outcome {
    let (runs, alice) = (Runs::default(), node().relay_only().start().await?);
    let tools = serving(node(), &alice, &runs);
    let mut relays = vec![relay(&[identity(&tools)]).await?, relay(&[identity(&tools)]).await?];
    let tools = tools.relay(relays[0].url()).relay(relays[1].url()).start().await?;
    let watched = std::net::UdpSocket::bind("127.0.0.1:0")?;
    watched.set_nonblocking(true)?;
    let direct = watched.local_addr()?.to_string();
    let peer = Peer::new(tools.identity(), [&*direct, relays[0].url(), relays[1].url()])?;
    let task = alice.task("job").allow("*").open()?;
    assert_eq!(task.call::<u64>(&peer, "count", &()).await?, 1);
    let used = alice.connected_peers()[0].relay.clone();
    relays.retain(|relay| Some(relay.url()) != used.as_deref());
    assert_eq!(task.call::<u64>(&peer, "count", &()).await?, 2);
    assert_eq!(alice.connected_peers()[0].relay.as_deref(), Some(relays[0].url()));
    assert!(watched.recv(&mut [0; 2000]).is_err());
    Ok(())
}
