//! What the tests have in common.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sealwire::internal::Captured;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::log::{Storage, verify};
use sealwire::internal::proto::burst::{BurstBuilder, Route, Unsealed};
use sealwire::internal::proto::envelope::{Kind, Lane, Scope, Stream};
use sealwire::internal::proto::internal::{GrantExt, PayloadExt};
use sealwire::internal::proto::payload::Slot;
use sealwire::log::{Direction, EnvelopeKind, Filter, Row};
use sealwire::testing::Swarm;
use sealwire::{
    CallHandle, Code, Error, Grant, Handler, Identity, Keypair, Node, NodeBuilder, Payload,
    Position, Refusal, Request, Task, Time, minutes,
};
use serde_json::Value;
use tokio::sync::watch;

pub type Outcome<T = ()> = anyhow::Result<T>;

/// Only turns a hang into a failure. No test comes near it.
pub const TIMEOUT: Duration = Duration::from_secs(240);

/// Counts handlers' runs.
#[derive(Clone, Default)]
pub struct Runs(Arc<watch::Sender<Tally>>);

#[derive(Default)]
struct Tally {
    started: u64,
    ended: u64,
    is_released: bool,
}

/// Counts a run as ended, however it ends.
struct Running(Runs);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.0.send_modify(|tally| tally.ended += 1);
    }
}

impl Runs {
    pub fn count(&self) -> u64 {
        self.0.borrow().started
    }

    /// Counts a run, and returns its number from 1.
    pub fn add(&self) -> u64 {
        let mut number = 0;
        self.0.send_modify(|tally| {
            tally.started += 1;
            number = tally.started;
        });
        number
    }

    /// A handler that answers with the number of its run.
    pub fn counter(&self) -> Handler {
        let runs = self.clone();
        Handler::new(move |_: Request<Payload>| std::future::ready(Ok(runs.add())))
    }

    /// Counts a run, and yields its number once the test calls `release`.
    pub fn hold(&self) -> impl Future<Output = u64> + use<> {
        let number = self.add();
        let running = Running(self.clone());
        async move {
            running.0.released().await;
            number
        }
    }

    /// A handler that does `hold`.
    pub fn held(&self) -> Handler {
        let runs = self.clone();
        Handler::new(move |_: Request<Payload>| {
            let held = runs.hold();
            async { Ok(held.await) }
        })
    }

    pub fn release(&self) {
        self.0.send_modify(|tally| tally.is_released = true);
    }

    pub async fn released(&self) {
        self.wait_for(|tally| tally.is_released).await;
    }

    pub async fn reach(&self, count: u64) {
        self.wait_for(|tally| tally.started >= count).await;
    }

    /// Waits until so many held runs have returned or been dropped.
    pub async fn reach_ended(&self, count: u64) {
        self.wait_for(|tally| tally.ended >= count).await;
    }

    async fn wait_for(&self, holds: impl FnMut(&Tally) -> bool) {
        let mut tally = self.0.subscribe();
        let wait = tokio::time::timeout(TIMEOUT, tally.wait_for(holds));
        assert!(wait.await.is_ok(), "the handlers never got there");
    }
}

/// A swarm's clock stands still, so nothing times out. This ends a test that hangs.
pub fn swarm() -> Swarm {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    tokio::spawn(async move {
        tokio::time::sleep(TIMEOUT).await;
        // `eprintln` would be captured, and lost with the process.
        writeln!(std::io::stderr(), "{test} hangs").ok();
        std::process::exit(101);
    });
    Swarm::new()
}

/// Alice, a task of hers, and a tool server that trusts her with `count`, `hold` and `echo`.
pub struct World {
    pub swarm: Swarm,
    pub runs: Runs,
    pub alice: Node,
    pub tools: Node,
    pub task: Task,
}

pub async fn world() -> Outcome<World> {
    world_with(|tools, _| tools).await
}

pub async fn world_with(more: impl FnOnce(NodeBuilder, &Runs) -> NodeBuilder) -> Outcome<World> {
    let swarm = swarm();
    let runs = Runs::default();
    let alice = swarm.node().start().await?;
    let tools = more(serving(swarm.node(), &alice, &runs), &runs).start().await?;
    let task = alice.task("job").allow("*").open()?;
    Ok(World { swarm, runs, alice, tools, task })
}

pub fn serving(node: NodeBuilder, root: &Node, runs: &Runs) -> NodeBuilder {
    node.trust(root, "*")
        .handler("count", runs.counter())
        .handler("hold", runs.held())
        .handle("echo", |request: Request<Payload>| async { Ok(request.args) })
}

impl World {
    /// A node that holds nothing yet, and knows the others by name.
    pub fn worker(&self) -> NodeBuilder {
        self.swarm.node().peer("alice", &self.alice).peer("tools", &self.tools)
    }

    pub async fn call(&self, task: &Task, capability: &str) -> sealwire::Result<u64> {
        task.call(&self.tools, capability, &()).await
    }

    /// Starts a call, and returns once the tool server has judged it.
    pub async fn deliver(&self, task: &Task, capability: &str) -> Outcome<CallHandle> {
        let call = task.call::<Value>(&self.tools, capability, &()).start().await?;
        judged(task.node(), &call).await;
        Ok(call)
    }

    pub async fn restart_alice(&mut self) -> Outcome {
        self.alice = self.swarm.restart(&self.alice).await?;
        self.task = self.alice.task("job").allow("*").open()?;
        Ok(())
    }

    pub async fn restart_tools(&mut self) -> Outcome {
        self.tools = self.swarm.restart(&self.tools).await?;
        Ok(())
    }

    pub fn assert_logs_verify(&self) {
        for node in [&self.alice, &self.tools] {
            assert_verifies(Storage::memory(self.swarm.disk(node).duplicate()));
        }
    }
}

#[track_caller]
pub fn assert_verifies(storage: Storage) {
    let report = verify(storage, |_, _| {});
    assert!(report.is_sound(), "{:?}", report.findings);
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, wait).await.expect("it never happened");
}

/// Waits until the sender holds a call's receipt.
pub async fn judged(sender: &Node, call: &CallHandle) {
    let after = Some(Position(call.position().0 - 1));
    let filter = Filter { after, limit: Some(1), ..Filter::default() };
    eventually(async || sender.query(filter.clone()).await.unwrap()[0].verdict.is_some()).await;
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(result: sealwire::Result<T>) -> Refusal {
    match result {
        Err(Error::Refused(refusal)) => *refusal,
        other => panic!("not a refusal: {other:?}"),
    }
}

#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: sealwire::Result<T>) -> Code {
    refused(result).code()
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "{words:?} is not in: {text}");
}

/// Like `assert!(matches!(..))`, and shows the value.
macro_rules! assert_is {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use assert_is;

pub async fn count_verdicts(node: &Node, code: Code) -> usize {
    let filter = Filter { verdict: Some(code), ..requests(Direction::In) };
    node.query(Filter { kind: None, ..filter }).await.unwrap().len()
}

pub fn requests(direction: Direction) -> Filter {
    Filter { direction: Some(direction), kind: Some(EnvelopeKind::Request), ..Filter::default() }
}

pub async fn received(node: &Node) -> Vec<Row> {
    node.query(requests(Direction::In)).await.unwrap()
}

/// The bytes of the first request that `node` sent.
pub async fn capture(node: &Node) -> Outcome<Captured> {
    let sent = node.query(requests(Direction::Out)).await?[0].position;
    Ok(node.reader().await?.entry(sent.entry())?.burst().unwrap().into())
}

pub fn new_key() -> Keypair {
    Keypair::from_seed(&rand::random())
}

/// A burst of calls to `count` that no node has made, open to changes before it is sealed.
pub struct Forgery {
    pub route: Route,
    pub scope: Scope,
    pub envelopes: usize,
    /// With an idempotency key, each also wants a reply.
    pub key: Option<String>,
}

impl Forgery {
    pub fn new(grant: &Grant, receiver: Identity, time: Time) -> Self {
        let lane = Lane { run: rand::random(), stream: Stream::Requests };
        let version = sealwire::internal::proto::Version;
        let sender = grant.terms().holder;
        let task = grant.terms().task.unwrap();
        let chain = Some(grant.chain().clone());
        let scope = Scope { task, capability: "count".parse().unwrap(), chain };
        Self {
            route: Route { version, sender, receiver, lane, time },
            scope,
            envelopes: 1,
            key: None,
        }
    }

    pub fn seal(&self, key: &Keypair) -> Captured {
        let mut burst = BurstBuilder::default();
        let deadline = self.route.time + minutes(10);
        for _ in 0..self.envelopes {
            let slot = Slot::new(Payload::null().view(), &rand::random(), &[]);
            let kind = Kind::Request { wants_reply: self.key.is_some() };
            let mut unsealed = Unsealed::new(self.scope.clone(), kind, deadline, slot);
            if self.key.is_some() {
                unsealed.extras_mut().key.clone_from(&self.key);
            }
            burst.push(unsealed);
        }
        (&burst.seal(key, self.route, 0)).into()
    }
}

pub fn files_under(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
