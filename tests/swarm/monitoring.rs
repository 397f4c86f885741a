//! Status, metrics, health, readiness and trace contexts.

use std::net::SocketAddr;
use std::sync::Arc;

use sealwire::internal::NodeBuilderExt;
use sealwire::internal::SwarmExt;
use sealwire::internal::log::{Backend, Journal, PageStore, Storage};
use sealwire::internal::proto::burst::{BurstBuilder, Unsealed};
use sealwire::internal::proto::envelope::Kind;
use sealwire::internal::proto::internal::PayloadExt;
use sealwire::internal::proto::payload::Slot;
use sealwire::log::LogError;
use sealwire::testing::{Fault, MemoryDisk};
use sealwire::{Node, Payload, Request, State, hours, minutes, seconds};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

async fn get(address: SocketAddr, path: &str) -> Outcome<(u16, String)> {
    let mut socket = TcpStream::connect(address).await?;
    let mut answer = String::new();
    socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").as_bytes()).await?;
    socket.read_to_string(&mut answer).await?;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    Ok((head[9..12].parse()?, body.trim_end().into()))
}

async fn probe(node: &Node, path: &str) -> (u16, String) {
    get(node.monitor_address().unwrap(), path).await.unwrap()
}

async fn metric(node: &Node, series: &str) -> f64 {
    let text = probe(node, "/metrics").await.1;
    let prefix = format!("sealwire_{series} ");
    let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

async fn monitored() -> Outcome<World> {
    world_with(|tools, _| tools.monitor("127.0.0.1:0")).await
}

#[tokio::test]
async fn metrics_count_what_happened_and_no_peer_adds_a_series() -> Outcome {
    let w = monitored().await?;
    assert_eq!(w.alice.monitor_address(), None);
    let series = async || {
        let text = probe(&w.tools, "/metrics").await.1;
        let names = text.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned());
        names.collect::<std::collections::BTreeSet<_>>()
    };
    let before = series().await;

    for _ in 0..3 {
        w.call(&w.task, "count").await?;
    }
    w.task.send(&w.tools, "count", &()).await?;
    refused(w.call(&w.task, "made.up").await);
    let stranger = w.worker().start().await?;
    refused(w.call(&stranger.new_task().open()?, "count").await);
    w.deliver(&w.task, "hold").await?;
    w.runs.reach(5).await;
    eventually(async || metric(&w.tools, "unreceipted").await == 0.0).await;
    for (series, expected) in [
        (r#"received_total{verdict="admitted"}"#, 5),
        (r#"received_total{verdict="no_handler"}"#, 1),
        (r#"received_total{verdict="untrusted_root"}"#, 1),
        (r#"received_total{verdict="expired"}"#, 0),
        (r#"receipted_total{verdict="admitted"}"#, 3),
        (r#"requests_ended_total{outcome="done"}"#, 4),
        ("sent_total", 3),
        ("requests_running", 1),
        ("peers_connected", 2),
        (r#"state{state="serving"}"#, 1),
    ] {
        assert_eq!(metric(&w.tools, series).await, f64::from(expected), "{series}");
    }
    assert!(metric(&w.tools, "commit_seconds_count").await >= 7.0);
    assert_eq!(series().await, before);
    assert_eq!(probe(&w.tools, "/key.pem").await.0, 404);
    Ok(())
}

#[tokio::test]
async fn a_node_that_cannot_work_is_alive_and_not_ready() -> Outcome {
    let mut w = monitored().await?;
    let becomes = async |node: &Node, code, state: &str| {
        let series = format!("state{{state=\"{state}\"}}");
        eventually(async || {
            assert_eq!(probe(node, "/healthz").await.0, 200, "{state}");
            probe(node, "/readyz").await == (code, state.into())
                && metric(node, &series).await == 1.0
        })
        .await;
    };
    let old = w.swarm.disk(&w.tools).duplicate();
    w.call(&w.task, "count").await?;
    becomes(&w.tools, 200, "serving").await;

    w.swarm.disk(&w.tools).set_full(true);
    w.task.post(&w.tools, "count", &Payload::bytes(vec![7; 2 << 20])).await?;
    becomes(&w.tools, 503, "out_of_room").await;
    w.swarm.disk(&w.tools).set_full(false);
    w.runs.reach(2).await;
    becomes(&w.tools, 200, "serving").await;

    // A later commit might grow the journal by all that is left.
    eventually(async || w.alice.status().await.unwrap().backlog == Default::default()).await;
    w.swarm.disk(&w.tools).set_capacity(64 << 20);
    assert_eq!(metric(&w.tools, "disk_low").await, 0.0);
    w.swarm.disk(&w.tools).leave_free(8 << 20);
    assert_eq!(metric(&w.tools, "disk_low").await, 1.0);
    assert_eq!(metric(&w.tools, "ready").await, 1.0, "the warning comes first");

    w.swarm.disk(&w.tools).fail_append(0, Fault::Lost);
    w.task.post(&w.tools, "count", &()).await?;
    eventually(async || metric(&w.tools, "log_failures_total").await == 1.0).await;

    w.tools = w.swarm.restart_on(&w.tools, old).await?;
    w.task.post(&w.tools, "count", &()).await?;
    becomes(&w.tools, 503, "rolled_back").await;
    w.tools.recover().await?;
    becomes(&w.tools, 200, "serving").await;

    w.deliver(&w.task, "hold").await?;
    eventually(async || metric(&w.tools, "requests_running").await == 1.0).await;
    let address = w.tools.monitor_address().unwrap();
    let tools = w.tools.clone();
    let stopping = tokio::spawn(async move { tools.shutdown_within(TIMEOUT).await });
    becomes(&w.tools, 503, "draining").await;
    w.runs.release();
    stopping.await??;
    eventually(async || TcpStream::connect(address).await.is_err()).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn without_its_database_a_busy_node_stalls_and_an_idle_one_is_not_ready_either() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let mut server = sealwire_test_postgres::Server::start()?;
    let start = async |name| {
        let node = Node::builder(scratch.path().join(name)).postgres(server.url());
        let node = node.listen("127.0.0.1:0").monitor("127.0.0.1:0").start().await?;
        node.head().await.map(|_| node)
    };
    let busy = start("busy").await?;
    let idle = start("idle").await?;
    let unasked = start("unasked").await?;
    let becomes = async |node: &Node, state: &str| {
        eventually(async || probe(node, "/readyz").await.1 == state).await;
        assert_eq!(probe(node, "/healthz").await.0, 200, "{state}");
    };

    server.crash()?;
    let (written, ()) = tokio::join!(busy.trust(&idle, "x"), becomes(&busy, "stalled"));
    assert_says(written.unwrap_err(), "cannot use postgres://");
    becomes(&idle, "log_failed").await;

    server.resume()?;
    becomes(&busy, "serving").await;
    becomes(&idle, "serving").await;
    becomes(&unasked, "serving").await;
    assert_eq!(metric(&unasked, "log_failures_total").await, 1.0);
    Ok(())
}

/// Opens only once the test lets it.
struct Slow(MemoryDisk, Arc<std::sync::Barrier>);

impl Backend for Slow {
    fn open_journal(&self) -> Result<Arc<dyn Journal>, LogError> {
        self.1.wait();
        self.0.open_journal()
    }

    fn read_journal(&self) -> Result<Arc<dyn Journal>, LogError> {
        self.0.read_journal()
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>, LogError> {
        self.0.open_pages(empty)
    }
}

#[tokio::test]
async fn a_node_answers_before_its_log_has_opened() -> Outcome {
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let barrier = Arc::new(std::sync::Barrier::new(2));
    let storage = Storage::custom(Slow(MemoryDisk::default(), barrier.clone()));
    let node = swarm().node().storage(storage).new_log_if_missing().monitor(address);
    let starting = tokio::spawn(node.start());
    eventually(async || get(address, "/healthz").await.is_ok()).await;
    let answers = (get(address, "/healthz").await?.0, get(address, "/readyz").await?);
    barrier.wait();
    assert_eq!(answers, (200, (503, "starting".into())));
    let node = starting.await??;
    assert_eq!(probe(&node, "/readyz").await, (200, "serving".into()));

    let second = swarm().node().monitor(address).start().await;
    assert_says(second.unwrap_err(), &format!("cannot answer monitoring on {address}"));
    Ok(())
}

#[tokio::test]
async fn status_shows_the_backlog_of_each_peer() -> Outcome {
    let w = world_with(|tools, _| tools.handlers_at_once(1)).await?;
    for _ in 0..3 {
        w.deliver(&w.task, "hold").await?;
    }
    let away = w.worker().start().await?;
    w.swarm.isolate(&away, true);
    w.alice.add_peer("away", &away).await?;
    w.task.post("away", "count", &()).await?;

    let tools = w.tools.status().await?;
    assert_eq!((tools.state, tools.backlog.running, tools.backlog.queued), (State::Serving, 1, 2));
    let head = w.tools.head().await?;
    let alice = w.alice.status().await?;
    let tools = w.tools.status().await?;
    assert!(tools.log == head.log && tools.head_size >= head.size);
    assert_eq!((alice.backlog.calls, alice.backlog.unreceipted), (3, 1));
    let peer = |node: &Node| alice.peers.iter().find(|it| it.identity == node.identity()).unwrap();
    let tools = peer(&w.tools);
    let away = peer(&away);
    assert_eq!((tools.backlog.calls, tools.connected), (3, w.tools.address()));
    assert!(tools.head_size.is_some());
    assert_eq!((away.name.as_deref(), away.backlog.unreceipted), (Some("away"), 1));
    assert_eq!((away.connected, away.clock_ahead_seconds), (None, None));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn status_shows_how_far_a_peers_clock_is_ahead() -> Outcome {
    let w = monitored().await?;
    let late = w.swarm.with_own_clock();
    late.step_clock(w.swarm.now() - seconds(12));
    let worker = serving(late.node(), &w.tools, &w.runs).start().await?;
    w.tools.new_task().open()?.call::<u64>(&worker, "count", &()).await?;
    let ahead = async |node: &Node| node.status().await.unwrap().peers[0].clock_ahead_seconds;
    eventually(async || ahead(&w.tools).await.is_some() && ahead(&worker).await.is_some()).await;
    assert_eq!((ahead(&w.tools).await, ahead(&worker).await), (Some(-12.0), Some(12.0)));
    assert_eq!(metric(&w.tools, "clock_difference_seconds").await, 12.0);
    Ok(())
}

#[tokio::test]
async fn a_trace_context_reaches_onward_calls_unless_the_handler_has_its_own() -> Outcome {
    const OWN: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-1111111111111111-01";
    let tell = |request: Request<()>| async move { Ok(request.traceparent().map(String::from)) };
    let w = world_with(|tools, _| tools.handle("tell", tell)).await?;
    let onward = |request: Request<()>| async move {
        Ok(request.task().call::<Option<String>>("tools", "tell", &()).await?)
    };
    let worker = || w.worker().trust(&w.alice, "*").handle("onward", onward);
    let plain = worker();
    let traced = worker().traceparent_from(|| Some(OWN.into()));
    for (worker, expected) in [(plain.start().await?, TRACE), (traced.start().await?, OWN)] {
        let grant = w.task.grant(&worker).issue()?;
        let call = w.task.call::<String>(&worker, "onward", &()).delegate(grant);
        assert_eq!(call.traceparent(TRACE).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_malformed_trace_context_is_neither_sent_nor_shown_to_a_handler() -> Outcome {
    let (told, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let tell = move |request: Request<()>| {
        told.send(request.traceparent().map(String::from)).unwrap();
        async { Ok(()) }
    };
    let w = world_with(|tools, _| tools.handle("tell", tell)).await?;
    let key = w.swarm.key(&w.alice);
    let mut carrier = w.swarm.carrier(&key, &w.tools).await?;
    let later = format!("01{}-ab", &TRACE[2..]);
    let zeros = "0".repeat(16);
    for (text, is_valid) in [
        (TRACE.into(), true),
        (later, true),
        (format!("{TRACE}\r\nCookie: a"), false),
        (format!("{TRACE}-00"), false),
        (TRACE.to_uppercase(), false),
        (TRACE.replace("00f067aa0ba902b7", &zeros), false),
        (format!("ff{}", &TRACE[2..]), false),
        ("\0".into(), false),
    ] {
        let Forgery { route, mut scope, .. } =
            Forgery::new(&w.task.grants()[0], w.tools.identity(), w.swarm.now());
        scope.capability = "tell".parse()?;
        let slot = Slot::new(Payload::null().view(), &rand::random(), &[]);
        let kind = Kind::Request { wants_reply: false };
        let deadline = route.time + minutes(1);
        let mut unsealed = Unsealed::new(scope, kind, deadline, slot);
        unsealed.extras_mut().traceparent = Some(text.clone());
        let mut burst = BurstBuilder::default();
        burst.push(unsealed);
        carrier.deliver(&(&burst.seal(&key, route, 0)).into()).await?;
        assert_eq!(heard.recv().await, Some(is_valid.then(|| text.clone())));
        if !is_valid {
            let sent = w.task.send(&w.tools, "tell", &()).traceparent(text).await;
            assert_says(sent.unwrap_err(), "is not a W3C traceparent");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_standing_grant_is_used_to_its_end_and_shows_when_to_renew_it() -> Outcome {
    let w = world().await?;
    let planner = w.worker().monitor("127.0.0.1:0").start().await?;
    let issue =
        |days: u64| w.alice.grant(&planner).allow("count").ttl(hours(24 * days)).depth(1).issue();
    let standing = issue(6)?;
    let open = |standing| planner.task("job").under(standing).ttl(hours(48)).open();
    open(&standing)?;
    assert_eq!(metric(&planner, "standing_grants_to_renew").await, 0.0);
    assert_eq!(metric(&planner, "standing_grant_left_seconds").await, 6.0 * 86_400.0);

    w.swarm.advance(hours(6 * 24) - minutes(1));
    let task = open(&standing)?;
    assert_eq!(task.grants()[0].expires(), standing.expires());
    w.call(&task, "count").await?;
    task.send(&w.tools, "count", &()).deadline(hours(24)).await?;
    w.runs.reach(2).await;
    assert_eq!(metric(&planner, "standing_grants_to_renew").await, 1.0);
    w.swarm.advance(minutes(2));
    let [shown] = &planner.status().await?.standing_grants[..] else { panic!("there is one") };
    assert_eq!((shown.digest, shown.seconds_left), (standing.digest(), -60.0));

    // It is shorter than the task would like to be.
    let renewed = issue(1)?;
    let task = open(&renewed)?;
    assert_eq!(task.grant(&w.alice).ttl(hours(48)).issue()?.expires(), renewed.expires());
    assert_eq!(metric(&planner, "standing_grants_to_renew").await, 0.0);
    assert_eq!(metric(&planner, "standing_grant_left_seconds").await, 86_400.0);
    Ok(())
}
