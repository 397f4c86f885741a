//! Services of many real processes, which are killed, paused and replaced.

use std::collections::{HashMap, HashSet};
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use sealwire::internal::DirectoryExt;
use sealwire::internal::control::{self, Seen, ShowStatus};
use sealwire::log::Direction;
use sealwire::{Code, Directory, Error, MemberState, Node, Peer, Task, hours};
use sealwire_test_postgres::Server;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

/// The arguments of one `swarm-member`, and its present process.
struct Member {
    arguments: Vec<String>,
    process: Child,
}

impl Member {
    fn spawn(arguments: &[String]) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_swarm-member"));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Starts another in its place, and returns the one before.
    fn replace(&mut self) -> Self {
        let old = std::mem::replace(&mut self.process, Self::spawn(&self.arguments));
        Self { arguments: Vec::new(), process: old }
    }

    async fn stop(&mut self) {
        drop(self.process.stdin.take());
        while self.process.try_wait().unwrap().is_none() {
            sleep(Duration::from_millis(5)).await;
        }
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

struct Service {
    scratch: tempfile::TempDir,
    /// With a pool there are two.
    directories: Vec<Directory>,
    peer: Peer,
    caller: Node,
}

impl Service {
    async fn new(database: Option<&Server>) -> Outcome<Self> {
        let scratch = tempfile::tempdir()?;
        let caller = Node::builder(scratch.path().join("caller")).start().await?;
        let (mut directories, mut addresses) = (Vec::<Directory>::new(), Vec::new());
        for name in ["one", "two"].into_iter().take(1 + usize::from(database.is_some())) {
            let directory = Directory::new(scratch.path().join(name));
            let address = UdpSocket::bind("127.0.0.1:0")?.local_addr()?.to_string();
            directory.configure(|config| {
                config.postgres = database.map(|server| server.url().parse()).transpose()?;
                config.pool = database.is_some();
                config.trust.push((caller.identity(), "*".parse()?));
                Ok(config.listen_at(&address)?)
            })?;
            match directories.first() {
                None => drop(directory.init()?),
                Some(first) => {
                    std::fs::copy(first.path().join("key.pem"), directory.path().join("key.pem"))?;
                }
            }
            directories.push(directory);
            addresses.push(address);
        }
        let peer = Peer::new(directories[0].key()?.identity(), addresses)?;
        Ok(Self { scratch, directories, peer, caller })
    }

    fn notes_path(&self) -> PathBuf {
        self.scratch.path().join("notes")
    }

    /// Each run's step and process.
    fn notes(&self) -> Vec<(u64, u32)> {
        let text = std::fs::read_to_string(self.notes_path()).unwrap_or_default();
        let lines = text.lines().filter_map(|line| line.split_once(' '));
        lines.map(|(step, process)| (step.parse().unwrap(), process.parse().unwrap())).collect()
    }

    fn member(&self, directory: &Path, more: &[String]) -> Member {
        let paths = [directory, &self.notes_path()].map(|path| path.display().to_string());
        let arguments = [&paths[..], more].concat();
        Member { process: Member::spawn(&arguments), arguments }
    }

    fn local(&self, number: usize) -> Member {
        self.member(self.directories[number % self.directories.len()].path(), &[])
    }

    fn remote(&self) -> Outcome<Member> {
        let own = Directory::new(self.scratch.path().join(rand::random::<u64>().to_string()));
        let grant = self.directories[0].issuer()?.grant(own.init()?.identity());
        let grant = grant.member("once").member("again").ttl(hours(1)).issue()?;
        Ok(self.member(own.path(), &[self.peer.to_string(), grant.to_string()]))
    }

    async fn await_serving(&self, count: usize) {
        eventually(async || {
            sleep(Duration::from_millis(20)).await;
            // A command would take a log that is free.
            let mut running =
                self.directories.iter().filter(|it| it.path().join("control.sock").exists());
            let Some(directory) = running.next() else { return false };
            let Ok(Seen::Here(status)) = control::ask(directory, ShowStatus).await else {
                return false;
            };
            status.members.iter().filter(|it| it.state == MemberState::Serving).count() == count
        })
        .await;
    }

    fn call(&self, task: &Task, capability: &str, step: u64, ms: u64) -> sealwire::call::Call<u64> {
        task.call(&self.peer, capability, &json!({"step": step, "ms": ms, "cost": 3}))
            .timeout(hours(1))
    }
}

/// `SEALWIRE_KILL_ROUNDS` sets the number of rounds.
async fn outlast_faults(database: Option<&Server>) -> Outcome {
    const BUDGET: u64 = 3 * 40 + 2;
    let rounds = std::env::var("SEALWIRE_KILL_ROUNDS").map_or(Ok(15), |rounds| rounds.parse())?;
    let service = Arc::new(Service::new(database).await?);
    let mut members = Vec::from_iter((0..5).map(|number| service.local(number)));
    members.extend([service.remote()?, service.remote()?, service.remote()?]);
    service.await_serving(8).await;

    let caller = &service.caller;
    let limited = caller.task("limited").allow("once").at(&service.peer).budget("cost", BUDGET);
    let (free, limited) = (caller.task("free").allow("*").open()?, limited.open()?);
    let (steps, is_over) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
    let load = |slot: u64| {
        let (service, steps, is_over) = (service.clone(), steps.clone(), is_over.clone());
        let task = if slot == 0 { limited.clone() } else { free.clone() };
        tokio::spawn(async move {
            let mut ends = Vec::new();
            while !is_over.load(Ordering::Relaxed) {
                let step = steps.fetch_add(1, Ordering::Relaxed);
                let capability = if slot % 4 == 1 { "again" } else { "once" };
                let call = service.call(&task, capability, step, rand::random_range(5..60));
                ends.push((slot, step, call.key(step.to_string()).await));
                sleep(Duration::from_millis(if slot == 0 { rounds * 2 } else { 0 })).await;
            }
            ends
        })
    };
    let loads = Vec::from_iter((0..16).map(load));
    let mut stopping = Vec::new();
    for round in 0..rounds {
        let before = steps.load(Ordering::Relaxed);
        eventually(async || steps.load(Ordering::Relaxed) > before + 16).await;
        let chosen = if round % 3 == 0 { find_holder(&service, &members).await } else { None };
        let member = &mut members[chosen.unwrap_or(rand::random_range(0..8))];
        match rand::random_range(0..5) {
            0 | 1 => drop(member.replace()),
            2 => {
                member.signal(Signal::STOP);
                // Now and then for longer than any lease.
                let longest = if rand::random_range(0..4) == 0 { 6000 } else { 300 };
                sleep(Duration::from_millis(rand::random_range(0..longest))).await;
                member.signal(Signal::CONT);
            }
            _ => {
                let mut old = member.replace();
                stopping.push(tokio::spawn(async move { old.stop().await }));
            }
        }
    }
    is_over.store(true, Ordering::Relaxed);
    let ends: Vec<_> = join_all(loads).await.into_iter().flat_map(Result::unwrap).collect();
    join_all(stopping).await.into_iter().for_each(Result::unwrap);
    service.await_serving(8).await;
    join_all(members[5..].iter_mut().map(Member::stop)).await;
    join_all(members[..5].iter_mut().map(Member::stop)).await;

    let mut runs = HashMap::<u64, u32>::new();
    service.notes().into_iter().for_each(|(step, _)| *runs.entry(step).or_default() += 1);
    let (mut interrupted, mut spent) = (0, 0);
    for (slot, step, end) in &ends {
        let runs = runs.get(step).copied().unwrap_or(0);
        match end {
            Ok(reply) => assert!(reply == step && runs >= 1),
            Err(Error::Interrupted) if slot % 4 != 1 => interrupted += 1,
            Err(error) if *slot == 0 && error.code() == Some(Code::Exhausted) => {
                assert_eq!(runs, 0)
            }
            Err(error) => panic!("step {step}: {error}"),
        }
        assert!(runs <= 1 || slot % 4 == 1, "step {step} ran twice");
        spent += if *slot == 0 { 3 * u64::from(runs) } else { 0 };
    }
    assert!(spent <= BUDGET);
    let node = service.directories[0].node().without_serving().start().await?;
    let rows = node.query(requests(Direction::In)).await?;
    node.shutdown().await?;
    let admitted = rows.iter().filter(|row| row.verdict == Some(Code::Admitted));
    assert!(admitted.clone().all(|row| row.outcome.is_some() && row.member.is_some()));
    let keys: HashSet<_> = rows.iter().map(|row| &row.key).collect();
    assert_eq!(keys.len(), ends.len());
    assert_verifies(service.directories[0].storage()?);
    println!("{} steps, {interrupted} interrupted, {spent} of {BUDGET} spent", ends.len());
    Ok(())
}

async fn find_holder(service: &Service, members: &[Member]) -> Option<usize> {
    for directory in service.directories.iter().filter(|it| it.path().join("control.sock").exists())
    {
        let Ok(Seen::Here(status)) = control::ask(directory, ShowStatus).await else { continue };
        let holder = status.members.iter().find(|it| it.role == sealwire::Role::Holder)?;
        return members
            .iter()
            .position(|it| holder.process.ends_with(&format!(":{}", it.process.id())));
    }
    None
}

#[tokio::test(flavor = "multi_thread")]
async fn members_of_all_three_kinds_lose_nothing_and_run_nothing_twice() -> Outcome {
    outlast_faults(Some(&Server::start()?)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn members_on_a_log_in_files_lose_nothing_and_run_nothing_twice() -> Outcome {
    outlast_faults(None).await
}

/// With `--nocapture` it prints how long each took.
#[tokio::test(flavor = "multi_thread")]
async fn a_killed_members_idempotent_job_moves_and_nothing_else_is_touched() -> Outcome {
    for kind in ["holder", "local", "remote"] {
        let service = Service::new(None).await?;
        let mut members = vec![service.local(0)];
        service.await_serving(1).await;
        members.extend([service.local(0), service.remote()?]);
        service.await_serving(3).await;
        let task = service.caller.task("jobs").open()?;
        let mut calls = Vec::new();
        for step in 0..6 {
            let capability = if step < 3 { "again" } else { "once" };
            calls.push(service.call(&task, capability, step, 5000).start().await?);
            eventually(async || service.notes().len() as u64 > step).await;
        }
        let victim = members
            .remove(["holder", "local", "remote"].iter().position(|it| *it == kind).unwrap());
        let lost = |notes: &[(u64, u32)]| {
            Vec::from_iter(notes.iter().filter(|it| it.1 == victim.process.id()).map(|it| it.0))
        };
        let lost = lost(&service.notes());
        assert!(matches!(lost[..], [0..3, 3..6]), "they share the work: {lost:?}");
        let killed = Instant::now();
        drop(victim);
        eventually(async || service.notes().len() == 7).await;
        println!("{kind} killed: its job moved after {:.0?}", killed.elapsed());
        assert_eq!(service.notes()[6].0, lost[0]);
        for (step, call) in (0..).zip(calls) {
            match call.reply::<Value>().await {
                Err(Error::Interrupted) => assert_eq!(step, lost[1]),
                reply => assert!(reply? == step && step != lost[1]),
            }
        }
        assert_eq!(service.notes().len(), 7);
    }
    Ok(())
}

/// `SEALWIRE_LONG_CALL_MS` sets how long the long calls take. With `--nocapture` it prints the
/// longest that a new call was delayed.
#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_deploy_interrupts_no_call() -> Outcome {
    let long = std::env::var("SEALWIRE_LONG_CALL_MS").map_or(Ok(3000), |span| span.parse())?;
    let server = Server::start()?;
    for database in [None, Some(&server)] {
        let service = Arc::new(Service::new(database).await?);
        let mut members = vec![service.local(0)];
        service.await_serving(1).await;
        members.extend([service.local(1), service.remote()?]);
        service.await_serving(3).await;
        let task = service.caller.task("deploy").open()?;
        let (steps, is_over) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let load = |ms: u64| {
            let (service, task) = (service.clone(), task.clone());
            let (steps, is_over) = (steps.clone(), is_over.clone());
            tokio::spawn(async move {
                let mut longest = Duration::ZERO;
                while !is_over.load(Ordering::Relaxed) {
                    let (step, start) = (steps.fetch_add(1, Ordering::Relaxed), Instant::now());
                    assert_eq!(service.call(&task, "once", step, ms).await.unwrap(), step);
                    longest =
                        longest.max(start.elapsed().saturating_sub(Duration::from_millis(ms)));
                }
                longest
            })
        };
        let loads = [long, long, long, 1000, 1000, 1000, 10].map(load);
        for member in &mut members {
            let mut old = member.replace();
            service.await_serving(4).await;
            old.stop().await;
        }
        is_over.store(true, Ordering::Relaxed);
        let delays = join_all(loads).await.into_iter().map(Result::unwrap);
        let place = if database.is_some() { "PostgreSQL" } else { "files" };
        println!("{place}: the longest delay was {:.0?}", delays.max().unwrap());
        assert_eq!(service.notes().len() as u64, steps.load(Ordering::Relaxed));
    }
    Ok(())
}
