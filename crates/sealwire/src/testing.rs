//! For testing agents: nodes in memory, a clock that the test moves, and crashes on demand.
//!
//! Everything but the disk and the wire is real: signatures, grants, QUIC and the log's recovery.
//!
//! ```
//! # #[tokio::main] async fn main() -> sealwire::Result<()> {
//! use sealwire::{Code, Request, minutes, testing::Swarm};
//!
//! let swarm = Swarm::new();
//! let alice = swarm.node().start().await?;
//! let tools = swarm.node().trust(&alice, "text.*");
//! let tools = tools.handle("text.count", |r: Request<String>| async move { Ok(r.args.len()) });
//! let tools = tools.start().await?;
//!
//! let task = alice.task("demo").ttl(minutes(10)).open()?;
//! assert_eq!(task.call::<usize>(&tools, "text.count", "four").await?, 4);
//!
//! let tools = swarm.restart(&tools).await?;
//! swarm.advance(minutes(11));
//! let late = task.call::<usize>(&tools, "text.count", "four").await;
//! assert_eq!(late.unwrap_err().code(), Some(Code::Expired));
//! # Ok(()) }
//! ```

pub(crate) mod carrier;
mod wire;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
#[doc(inline)]
pub use sealwire_log::{Fault, MemoryDisk};
use sealwire_log::{Log, Storage};
use sealwire_proto::{Identity, Keypair, Time};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::directory::birth::begin_log;
use crate::engine::Input;
use crate::model::clock::{Clock, Reading};
use crate::{Error, Grant, Node, NodeBuilder, Result};

/// Nodes that share a network and a clock. The clock stands still until the test moves it, so
/// time-outs and deadlines pass only then.
#[derive(Clone)]
pub struct Swarm {
    clock: Arc<Mutex<Reading>>,
    wire: Arc<wire::Wire>,
    disks: Arc<Mutex<BTreeMap<Identity, MemoryDisk>>>,
    queues: crate::node::builder::Queues,
}

impl Default for Swarm {
    fn default() -> Self {
        Self::new()
    }
}

impl Swarm {
    /// With no nodes yet. Its clock starts at the system's time.
    pub fn new() -> Self {
        let reading = Reading { wall: Clock::system().now(), monotonic: Duration::ZERO };
        Self {
            clock: Arc::new(Mutex::new(reading)),
            wire: Arc::default(),
            disks: Arc::default(),
            queues: Arc::default(),
        }
    }

    /// A node with a new key, an empty disk and an address of its own.
    pub fn node(&self) -> NodeBuilder {
        let key = Keypair::from_seed(&rand::random());
        let disk = MemoryDisk::default();
        let storage = Storage::memory(disk.clone());
        let (mut log, _) = Log::open(storage.clone()).expect("an empty disk opens");
        let ledger =
            begin_log(&mut log, key.identity(), true, self.now()).expect("a new disk works");
        log.close(&ledger).expect("a new disk works");

        let mut disks = self.disks.lock();
        disks.insert(key.identity(), disk);
        let address = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), disks.len() as u16);
        self.builder(storage, key).listen(address)
    }

    /// A process that serves as `service` under a member grant, which `key` holds. It blocks while
    /// the service signs its grants, so the test needs `#[tokio::test(flavor = "multi_thread")]`.
    pub fn member(&self, key: Keypair, service: &Node, grant: &Grant) -> NodeBuilder {
        let member = self.builder(Storage::memory(MemoryDisk::default()), key);
        let runtime = Handle::try_current().map(|runtime| runtime.runtime_flavor());
        member.member_of(service, grant).set(|_| match runtime {
            Ok(RuntimeFlavor::CurrentThread) => Err(Error::Invalid(
                "a member and its service in one process need a runtime with several threads"
                    .into(),
            )),
            _ => Ok(()),
        })
    }

    fn builder(&self, storage: Storage, key: Keypair) -> NodeBuilder {
        let mut builder = NodeBuilder::new(None, storage).key(key);
        builder.clock = Clock::Fake(self.clock.clone(), Some(std::time::Instant::now()));
        builder.fabric = self.wire.fabric();
        builder.queues = Some(self.queues.clone());
        builder
    }

    /// The time by its clock.
    pub fn now(&self) -> Time {
        self.clock.lock().wall
    }

    /// The same network and disks, for nodes whose clock differs from the others'.
    pub fn with_own_clock(&self) -> Self {
        Self { clock: Arc::new(Mutex::new(*self.clock.lock())), ..self.clone() }
    }

    /// Lets time pass.
    pub fn advance(&self, span: Duration) {
        self.set_clock(|now| Reading { wall: now.wall + span, monotonic: now.monotonic + span });
    }

    /// Steps the wall clock, forwards or back, as an operator or a time server might.
    pub fn step_clock(&self, to: Time) {
        self.set_clock(|now| Reading { wall: to, ..now });
    }

    fn set_clock(&self, change: impl FnOnce(Reading) -> Reading) {
        let mut reading = self.clock.lock();
        *reading = change(*reading);
        drop(reading);
        self.queues.lock().iter().for_each(|queue| queue.push(Input::Wake));
    }

    /// A node's disk, to make it fail or fill up.
    pub fn disk(&self, node: &Node) -> MemoryDisk {
        self.disks.lock().get(&node.identity()).expect("the node is of this swarm").clone()
    }

    /// A node's key, to sign what the node itself never would.
    pub fn key(&self, node: &Node) -> Keypair {
        node.core.builder.key.clone().expect("the node is of this swarm")
    }

    /// Cuts the node's power: its handlers stop where they are, and what it had not synced is lost.
    pub async fn crash(&self, node: &Node) {
        if node.queue().is_open() {
            self.disk(node).power_cut(rand::random());
            // It cannot close cleanly without its disk.
            drop(node.stop().await);
        }
    }

    /// Crashes the node unless it has stopped, and starts it again with the same disk and handlers.
    pub async fn restart(&self, node: &Node) -> Result<Node> {
        self.restart_on(node, self.disk(node)).await
    }

    /// Like [`restart`](Self::restart), on another disk: an old [`MemoryDisk::duplicate`] as after a
    /// restore, or an empty one as on a new machine.
    pub async fn restart_on(&self, node: &Node, disk: MemoryDisk) -> Result<Node> {
        self.crash(node).await;
        self.disks.lock().insert(node.identity(), disk.clone());
        let mut builder =
            node.core.builder.clone().with_storage(Storage::memory(disk)).new_log_if_missing();
        builder.file = node.file().await;
        builder.start().await
    }

    /// Drops all packets to and from the node, or lets them through again.
    pub fn isolate(&self, node: &Node, is_isolated: bool) {
        self.wire.isolate(self.key(node).identity(), is_isolated);
    }
}
