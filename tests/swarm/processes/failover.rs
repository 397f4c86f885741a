//! Two processes with one identity and one log in PostgreSQL, and all that can befall them.

use std::net::UdpSocket;

use futures_util::future::join_all;
use rustix::process::Signal;
use sealwire::audit::Local;
use sealwire::internal::control::{self, ShowStatus};
use sealwire::log::Direction;
use sealwire::{Code, Directory, Error, Identity, Node, Peer, State, seconds};
use sealwire_test_postgres::{Relay, Server};
use serde_json::json;
use tempfile::TempDir;

use super::agent::Agent;
use super::audit;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Kill,
    Pause,
    LoseAnswers,
    RestartDatabase,
    CrashDatabase,
}

const MISHAPS: [Mishap; 5] = [
    Mishap::Kill,
    Mishap::Pause,
    Mishap::LoseAnswers,
    Mishap::RestartDatabase,
    Mishap::CrashDatabase,
];

struct Service {
    twins: [Agent; 2],
    peer: Peer,
    relay: Relay,
    server: Server,
}

impl Service {
    /// The first twin is active.
    async fn start(scratch: &TempDir, root: Identity) -> Outcome<Self> {
        let server = Server::start()?;
        let relay = Relay::start(&server)?;
        let path = scratch.path().join("first");
        let mut first = on_postgres(path, &format!("{}?lease=2", relay.url()))?;
        let active = first.serve(&[], "127.0.0.1", root)?;
        let mut second = first.twin(scratch.path().join("second"))?;
        let address = UdpSocket::bind("127.0.0.1:0")?.local_addr()?;
        second.stand_by(Some(address.to_string()))?;
        let peer = format!("{active},{address}").parse()?;
        Ok(Self { twins: [first, second], peer, relay, server })
    }

    async fn active(&self) -> usize {
        let mut active = None;
        eventually(async || {
            for (number, twin) in self.twins.iter().enumerate() {
                active = active.or(is_serving(twin).await.then_some(number));
            }
            active.is_some()
        })
        .await;
        active.unwrap()
    }

    /// Returns with two nodes and the database running again.
    async fn suffer(&mut self, mishap: Mishap, active: usize) -> Outcome {
        let taken_over = async |twins: &[Agent; 2]| {
            eventually(async || is_serving(&twins[1 - active]).await).await;
        };
        match mishap {
            Mishap::Kill => {
                self.twins[active].kill();
                taken_over(&self.twins).await;
                self.twins[active].stand_by(None)?;
            }
            Mishap::Pause => {
                self.twins[active].signal(Signal::STOP)?;
                taken_over(&self.twins).await;
                self.twins[active].signal(Signal::CONT)?;
            }
            Mishap::LoseAnswers => {
                self.relay.lose_request();
                (0..3).for_each(|_| self.relay.lose_answer());
            }
            Mishap::RestartDatabase => self.server.stop().and_then(|()| self.server.resume())?,
            Mishap::CrashDatabase => self.server.crash().and_then(|()| self.server.resume())?,
        }
        Ok(())
    }

    /// The active node, alone, and what it needs.
    async fn end(self) -> (Agent, impl Sized) {
        let active = self.active().await;
        (self.twins.into_iter().nth(active).unwrap(), (self.relay, self.server))
    }
}

fn on_postgres(path: std::path::PathBuf, url: &str) -> Outcome<Agent> {
    Directory::new(&path).configure(|config| {
        config.postgres = Some(url.parse()?);
        Ok(())
    })?;
    Agent::new(path)
}

/// Asks only a running node, since a command would take a lease that is free.
async fn is_serving(twin: &Agent) -> bool {
    let status = async || control::ask(&Directory::new(twin.path()), ShowStatus).await;
    twin.takes_commands()
        && matches!(status().await, Ok(sealwire::internal::control::Seen::Here(it)) if it.state == State::Serving)
}

#[tokio::test(flavor = "multi_thread")]
async fn no_mishap_to_a_node_or_its_database_loses_a_request_or_runs_one_twice() -> Outcome {
    let rounds = std::env::var("SEALWIRE_KILL_ROUNDS").map_or(Ok(7), |rounds| rounds.parse())?;
    let scratch = tempfile::tempdir()?;
    let mut caller = Agent::new(scratch.path().join("caller"))?;
    let mut service = Service::start(&scratch, caller.identity).await?;
    caller.work(&[], &service.peer)?;
    for mishap in MISHAPS.into_iter().cycle().take(rounds) {
        caller.progress(rand::random_range(100..200)).await;
        let active = service.active().await;
        let start = std::time::Instant::now();
        service.suffer(mishap, active).await?;
        caller.progress(100).await;
        eventually(async || service.relay.is_spent()).await;
        println!("{mishap:?}: 100 more steps after {:.1?}", start.elapsed());
    }
    let (tools, _database) = service.end().await;
    let logs = [caller.path(), tools.path()].map(ToOwned::to_owned);
    audit(caller, tools).await?;
    assert_no_fork(logs.iter().map(|path| Local::open(path).unwrap()))
}

#[tokio::test]
async fn a_callers_standby_goes_on_with_its_outbox_and_its_keys() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let server = Server::start()?;
    let mut caller = on_postgres(scratch.path().join("caller"), &server.url())?;
    let mut tools = on_postgres(scratch.path().join("tools"), &server.url())?;
    caller.work(&[], &tools.serve(&[], "127.0.0.1", caller.identity)?)?;
    for round in 0..3 {
        let mut standby = caller.twin(scratch.path().join(round.to_string()))?;
        standby.stand_by(None)?;
        caller.progress(rand::random_range(50..150)).await;
        caller.kill();
        caller = standby;
        caller.progress(50).await;
    }
    audit(caller, tools).await
}

/// The heads and receipts that the caller holds are all of the one log.
fn assert_no_fork(logs: impl Iterator<Item = Local>) -> Outcome {
    let sources = Vec::from_iter(logs.map(Local::shared));
    let report = sealwire::audit::verify(&sources, |_, _, _| ());
    assert!(report.is_sound(), "{report:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_mishap_to_a_node_or_its_database_overspends_a_count() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let planner = Node::builder(scratch.path().join("planner")).start().await?;
    let mut service = Service::start(&scratch, planner.identity()).await?;
    let peer = service.peer.clone();
    for (round, mishap) in MISHAPS.into_iter().enumerate() {
        let grant = planner.new_task().open()?.grant(&planner).allow("work").at(&peer).uses(50);
        let task = planner.join(&grant.issue()?)?;
        let call = |step: usize| {
            let task = task.clone();
            let peer = peer.clone();
            // A steady stream, so that the mishap finds some at every stage.
            tokio::spawn(async move {
                tokio::time::sleep(seconds(step as u64) / 200).await;
                task.call::<()>(&peer, "work", &json!({"step": round * 1000 + step})).await
            })
        };
        let active = service.active().await;
        let before = service.twins[0].notes().len();
        let calls = Vec::from_iter((0..150).map(call));
        eventually(async || service.twins[0].notes().len() >= before + 10).await;
        service.suffer(mishap, active).await?;

        let mut exhausted = 0;
        for result in join_all(calls).await {
            match result? {
                Ok(()) | Err(Error::Interrupted) => {}
                refused => exhausted += usize::from(refusal(refused) == Code::Exhausted),
            }
        }
        assert_eq!(exhausted, 100, "{mishap:?}");
        let runs = service.twins[0].notes();
        assert!(
            runs.iter().filter(|it| it.parse::<usize>().unwrap() / 1000 == round).count() <= 50
        );
    }
    let (mut tools, _database) = service.end().await;
    let rows = tools.finish(Direction::In).await?;
    let admitted = rows.iter().filter(|row| row.verdict == Some(Code::Admitted));
    assert_eq!(admitted.count(), 50 * MISHAPS.len());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_node_that_wakes_admits_nothing_and_stands_by() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let start = |name| Node::builder(scratch.path().join(name)).start();
    let alice = start("alice").await?;
    let bob = start("bob").await?;
    let mut service = Service::start(&scratch, alice.identity()).await?;
    let task = alice.new_task().open()?;
    let peer = service.peer.clone();
    let bobs = bob.join(&task.grant(&bob).allow("work").issue()?)?;
    let only_old = Peer::new(peer.identity(), &peer.addresses()[..1])?;
    let step = |step: &str| json!({ "step": step });
    bobs.call::<()>(&only_old, "work", &step("before")).await?;

    service.twins[0].signal(Signal::STOP)?;
    // It waits in the paused node's socket, on a connection that is still good.
    let stale = bobs.call::<()>(&only_old, "work", &step("stale")).timeout(seconds(3600));
    let stale = tokio::spawn(stale.into_future());
    task.call::<()>(&peer, "work", &step("after")).await?;
    service.twins[0].signal(Signal::CONT)?;
    eventually(async || {
        let trouble = bob.status().await.unwrap().peers.remove(0).trouble;
        trouble.is_some_and(|trouble| trouble.contains("refused"))
    })
    .await;
    assert!(!stale.is_finished());
    assert_eq!(service.twins[0].notes(), ["\"before\"", "\"after\""]);

    service.twins[1].kill();
    stale.await??;
    task.call::<()>(&peer, "work", &step("back")).await?;
    assert_eq!(service.twins[0].notes().len(), 4);
    let logs = [Local::of(&alice), Local::of(&bob), Local::open(service.twins[0].path())?];
    tokio::task::spawn_blocking(|| assert_no_fork(logs.into_iter())).await?
}
