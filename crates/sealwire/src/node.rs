//! A running node.

pub(crate) mod approvals;
pub(crate) mod builder;
pub(crate) mod built_in;
pub mod call;
pub mod checked_path;
#[allow(missing_docs)]
pub mod explain;
pub(crate) mod handler;
mod log;
pub(crate) mod membership;
pub(crate) mod register;
pub(crate) mod request;
pub(crate) mod revocation;
mod settings;
mod status;
pub(crate) mod task;
pub mod tools;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use sealwire_proto::grant::Grant;
use sealwire_proto::{Identity, Position};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::engine::queue::Queue;
use crate::engine::{self, Command, Query};
use crate::model::limits::{SHUTDOWN_GRACE, SHUTDOWN_LINGER};
use crate::model::runtime::blocking;
use crate::{
    Aliases, CallHandle, Config, Directory, Error, GrantBuilder, Issuer, NodeBuilder, Peer, Result,
    Role, Task, TaskBuilder, ToPeer,
};
use membership::Place;

/// How often a wait for something rare looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const POLL_INTERVAL_MAX: Duration = Duration::from_millis(250);

/// One identity with its log and its connections. It both calls and serves. Any number of processes
/// can be the same node, as its members.
///
/// Clones are handles to the same node, which stops when the last of them and of its tasks is
/// dropped. That loses nothing, but [`shutdown`](Self::shutdown) also lets running handlers finish.
#[derive(Clone)]
pub struct Node {
    pub(crate) core: Arc<Core>,
    _owner: Option<Arc<Owner>>,
}

pub(crate) struct Core {
    pub builder: NodeBuilder,
    /// What `sealwire.toml` said last, or for a node in memory would say.
    file: tokio::sync::Mutex<Config>,
    /// Held by one erasure or archiving at a time.
    pub upkeep: tokio::sync::Mutex<()>,
    /// Held while issued grants are moved to the log.
    pub spooling: tokio::sync::Mutex<()>,
    issuer: Issuer,
    queue: Arc<Queue>,
    place: Mutex<Place>,
    /// It runs the engine, or the proxy that stands in for one.
    thread: Mutex<Option<JoinHandle<engine::Result>>>,
    has_stopped: watch::Sender<bool>,
    /// Told when another member has changed the settings.
    configured: Arc<Notify>,
    pub is_retiring: AtomicBool,
    /// What it holds until it stops.
    resources: Mutex<Option<Vec<Box<dyn Send>>>>,
    pub monitor_address: Mutex<Option<SocketAddr>>,
}

/// Handlers hold the core without this, or a node could never be dropped.
struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        if let Err(error) = self.0.close_log() {
            tracing::error!(%error, "the log did not close cleanly, and is recovered at the next start");
        }
        self.0.place.lock().network.iter().for_each(|network| network.close());
    }
}

impl Core {
    pub fn new(builder: NodeBuilder, file: Config, issuer: Issuer, queue: Arc<Queue>) -> Self {
        Self {
            builder,
            file: file.into(),
            upkeep: Default::default(),
            spooling: Default::default(),
            issuer,
            queue,
            place: Mutex::default(),
            thread: Mutex::default(),
            has_stopped: watch::Sender::new(false),
            configured: Arc::default(),
            is_retiring: AtomicBool::new(false),
            resources: Mutex::new(Some(Vec::new())),
            monitor_address: Mutex::default(),
        }
    }

    /// Returns once the log's lock is free.
    fn close_log(&self) -> Result<()> {
        self.queue.close();
        self.builder.spool.wake();
        self.configured.notify_one();
        let mut engine = self.thread.lock();
        // The engine itself may drop the last handle, inside a command.
        let engine =
            engine.take().filter(|engine| engine.thread().id() != std::thread::current().id());
        let closed = engine.map_or(Ok(Ok(())), JoinHandle::join);
        let resources = self.resources.lock().take();
        drop(resources);
        self.monitor_address.lock().take();
        match closed.map_err(|_| Error::Stopped)? {
            // It was standing by, and so has nothing to close.
            Err(sealwire_log::LogError::ActiveElsewhere) => Ok(()),
            closed => Ok(closed?),
        }
    }
}

/// A peer that has a connection to this node, whichever side dialled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConnectedPeer {
    /// It has proven that it holds this key.
    pub identity: Identity,
    /// The other end of the connection, which need not be where it listens.
    pub address: SocketAddr,
    /// The URL of the relay that its traffic takes. `address` is then that, or the proxy before it.
    pub relay: Option<String>,
    /// QUIC's current estimate.
    pub round_trip: Duration,
}

impl Node {
    /// A node whose key, `sealwire.toml` and log are in `directory`.
    pub fn builder(directory: impl Into<PathBuf>) -> NodeBuilder {
        Directory::new(directory).node()
    }

    /// A handle that keeps the node running. There must be no other.
    fn into_owner(self) -> Self {
        Self { _owner: Some(Arc::new(Owner(self.core.clone()))), ..self }
    }

    /// A handle that does not keep the node running.
    pub(crate) fn borrowed(&self) -> Self {
        Self { core: self.core.clone(), _owner: None }
    }

    /// Drops `resource` once the node has stopped.
    pub(crate) fn hold(&self, resource: impl Send + 'static) {
        if let Some(resources) = &mut *self.core.resources.lock() {
            resources.push(Box::new(resource));
        }
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.core.queue
    }

    /// Its public key, by which peers name and trust it.
    pub fn identity(&self) -> Identity {
        self.core.issuer.identity()
    }

    /// Where it listens, if it does. Among members, the one that has the log listens for all.
    pub fn address(&self) -> Option<SocketAddr> {
        self.core.place.lock().address
    }

    /// Where it answers HTTP for metrics, health and readiness, if it does.
    pub fn monitor_address(&self) -> Option<SocketAddr> {
        *self.core.monitor_address.lock()
    }

    /// How a node on this machine reaches it, and through its relays any other.
    pub fn peer(&self) -> Peer {
        if let Some(service) = self.core.place.lock().service.clone() {
            return service;
        }
        let reachable = self.address().map(|address| match address.ip().is_unspecified() {
            true => SocketAddr::new(std::net::Ipv4Addr::LOCALHOST.into(), address.port()),
            false => address,
        });
        let relays = self.relays().into_iter().map(|relay| relay.url);
        let addresses = reachable.iter().map(SocketAddr::to_string).chain(relays);
        Peer::new(self.identity(), addresses).expect("they have been checked")
    }

    /// Issues this identity's grants and approvals.
    pub fn issuer(&self) -> &Issuer {
        &self.core.issuer
    }

    /// The names that it knows peers by.
    pub fn aliases(&self) -> Aliases {
        self.issuer().aliases().read().clone()
    }

    /// The peer that an alias or other text names.
    pub fn resolve(&self, peer: impl ToPeer) -> Result<Peer> {
        self.issuer().resolve(peer)
    }

    /// Begins a task in this identity's name. The same name is the same task, also after a restart,
    /// which is what lets idempotency keys find their first outcomes.
    pub fn task(&self, name: &str) -> TaskBuilder {
        TaskBuilder::new(self.clone(), Some(name), None)
    }

    /// Begins a task that has no name, and is like no other. Its calls can have no idempotency key.
    pub fn new_task(&self) -> TaskBuilder {
        TaskBuilder::new(self.clone(), None, None)
    }

    /// Acts in someone's task, under a grant of that task.
    pub fn join(&self, grant: &Grant) -> Result<Task> {
        let unbound = || {
            Error::Invalid(
                "that grant names no task; open one with `node.task(name).under(grant)`".into(),
            )
        };
        let id = grant.task().ok_or_else(unbound)?;
        Ok(Task::new(self.clone(), id, Arc::new([grant.clone()]), None))
    }

    /// Begins a grant. See [`Issuer::grant`], and [`Task::grant`] for one within a task.
    pub fn grant(&self, holder: impl ToPeer) -> GrantBuilder {
        self.issuer().grant(holder)
    }

    /// A handle to the request that this node sent at `position`, in this run or an earlier one.
    pub fn call_at(&self, position: Position) -> CallHandle {
        CallHandle::new(self.borrowed(), position)
    }

    /// Connects to `peer` and stays connected, so that it can call this node back. This is how a
    /// worker with no address of its own is reached. It keeps trying after `timeout` has passed.
    pub async fn connect(&self, peer: impl ToPeer, timeout: Duration) -> Result<()> {
        let peer = self.resolve(peer)?;
        let identity = peer.identity();
        self.queue().command::<()>(Command::Connect(peer)).await?;
        let session = || self.queue().query::<Result<(), Option<String>>>(Query::Session(identity));
        self.wait_while(timeout, || async { Ok(session().await?.is_err()) }).await?;
        session().await?.map_err(|error| Error::Undelivered {
            peer: self.aliases().name(&identity),
            reason: error.unwrap_or("it has not answered".into()),
        })
    }

    /// All who are connected now. Being connected grants nothing.
    pub fn connected_peers(&self) -> Vec<ConnectedPeer> {
        let place = self.core.place.lock();
        let Some(network) = &place.network else { return place.connected.clone() };
        let peers = network.connected_peers().into_iter();
        peers
            .map(|(identity, (address, relay), round_trip)| ConnectedPeer {
                identity,
                address,
                relay,
                round_trip,
            })
            .collect()
    }

    pub(crate) fn is_connected(&self, peer: &Identity) -> bool {
        let place = self.core.place.lock();
        match &place.network {
            Some(network) => network.is_connected(peer),
            None => place.connected.iter().any(|connected| connected.identity == *peer),
        }
    }

    /// Returns when `holds` no longer does, or after `timeout`.
    pub(crate) async fn wait_while<F: Future<Output = Result<bool>>>(
        &self,
        timeout: Duration,
        holds: impl Fn() -> F,
    ) -> Result<()> {
        let start = Instant::now();
        while holds().await? && start.elapsed() < timeout {
            sleep((start.elapsed() / 8).clamp(POLL_INTERVAL, POLL_INTERVAL_MAX)).await;
        }
        Ok(())
    }

    /// Stops taking requests, gives running handlers ten seconds and connected peers two more to
    /// receipt what was sent, and closes the log. Whatever is left goes on at the next start, or
    /// at once in another member.
    pub async fn shutdown(&self) -> Result<()> {
        self.shutdown_within(SHUTDOWN_GRACE).await
    }

    /// Like [`shutdown`](Self::shutdown), but running handlers get `grace`.
    pub async fn shutdown_within(&self, grace: Duration) -> Result<()> {
        let drained = async {
            let start = Instant::now();
            self.core.is_retiring.store(true, Ordering::Relaxed);
            // Until its own work is done, it goes on judging for the other members.
            for step in [Command::Retire, Command::Drain] {
                self.queue().command::<()>(step).await?;
                let left = grace.saturating_sub(start.elapsed());
                self.wait_while(left, || self.queue().query(Query::HasHandlers)).await?;
            }
            if !self.core.builder.is_command && self.role() != Some(Role::Remote) {
                // On a full disk they stay in their file.
                drop(timeout(SHUTDOWN_GRACE, self.log_issued_or_warn()).await);
            }
            self.wait_while(SHUTDOWN_LINGER, || self.queue().query(Query::AwaitsPeers)).await
        };
        // If the engine has stopped or failed, closing says so.
        drop(drained.await);
        self.stop().await
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        let core = self.core.clone();
        let closed = blocking(move || core.close_log()).await;
        if let Some(network) = self.network() {
            let directory = self.core.builder.directory.as_ref();
            network.say_farewell(directory.is_some_and(Directory::has_members)).await;
        }
        closed
    }

    /// Waits until it has stopped, and says why. A member under a grant stops by itself once that
    /// is revoked or has expired.
    pub fn stopped(&self) -> impl Future<Output = Error> + Send + use<> {
        let (mut has_stopped, queue) = (self.core.has_stopped.subscribe(), self.core.queue.clone());
        async move {
            drop(has_stopped.wait_for(|has_stopped| *has_stopped).await);
            queue.why_stopped()
        }
    }
}

impl ToPeer for Node {
    fn to_peer(&self, _: &Aliases) -> Result<Peer> {
        Ok(self.peer())
    }

    fn to_text(&self) -> String {
        self.peer().to_string()
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Node({})", self.peer())
    }
}
