//! One process's part in its service. A thread of its own runs the engine while the process has the
//! log, and otherwise a proxy that is linked to the process that has.

mod holding;
pub(crate) mod hosting;
mod linking;
mod searching;

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sealwire_log::LogError;
use sealwire_proto::grant::Chain;
use sealwire_proto::member::MemberId;
use sealwire_proto::{Digest, Keypair};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::builder::Turn;
use crate::engine::queue::Closing;
use crate::engine::{self, Job, Service, thread};
use crate::model::meters::Meters;
use crate::model::relay::RelaySettings;
use crate::net::Network;
use crate::{ConnectedPeer, Error, Node, Peer, RelayStatus, Result, Role};
use holding::Tenure;

/// What is left of a start once the node runs.
pub(crate) type Upkeep = BoxFuture<'static, ()>;

/// Begins what only the process with the log does. What it returns is held for as long as that is.
pub(crate) type Duties = fn(&Node) -> Result<(Box<dyn Send>, Upkeep)>;

/// Where a process stands.
#[derive(Default)]
pub(super) struct Place {
    /// `None` until it has started.
    role: Option<Role>,
    /// How often it has taken or lost the log.
    term: u64,
    /// Only while it has the log, and once it has stopped with it.
    pub network: Option<Arc<Network>>,
    pub address: Option<SocketAddr>,
    /// For a member, the connections of the process that has the log.
    pub connected: Vec<ConnectedPeer>,
    /// For a member in its directory, that process's relays.
    pub relays: Vec<RelayStatus>,
    /// For a remote member.
    pub service: Option<Peer>,
}

/// All that a process needs to be a member, or to take the log.
pub(super) struct Process {
    pub node: Node,
    pub key: Keypair,
    pub service: Service,
    pub dispatchers: Vec<UnboundedSender<Vec<Job>>>,
    pub meters: Arc<Meters>,
    pub remote: Option<Remote>,
    /// As they were at its start.
    pub relays: RelaySettings,
    pub is_in_postgres: bool,
    pub is_pooled: bool,
    pub duties: Duties,
    /// The program's own, on which handlers and the network run.
    pub runtime: Handle,
}

pub(super) struct Remote {
    pub service: Peer,
    pub grant: Chain,
    pub count_secret: Arc<OnceLock<Digest>>,
}

/// The start that waits for a process to take the log or to join.
struct Start(Option<oneshot::Sender<Result<Upkeep>>>);

impl Start {
    fn is_waiting(&self) -> bool {
        self.0.is_some()
    }

    /// Gives `result` back if nobody waits.
    fn end(&mut self, result: Result<Upkeep>) -> Option<Result<Upkeep>> {
        let Some(sender) = self.0.take() else { return Some(result) };
        drop(sender.send(result));
        None
    }
}

impl Process {
    /// Dropping the future stops the process again.
    pub async fn start(self, turn: Turn) -> Result<Upkeep> {
        let core = self.node.core.clone();
        core.place.lock().service = self.remote.as_ref().map(|remote| remote.service.clone());
        let (sender, started) = oneshot::channel();
        let thread = std::thread::Builder::new().name("sealwire-engine".into());
        let thread = thread.spawn(move || self.run(turn, Start(Some(sender))));
        *core.thread.lock() = Some(thread.map_err(Error::io("start the engine's thread"))?);
        let mut unwanted = Closing(Some(core.queue.clone()));
        let upkeep = started.await.map_err(|_| Error::Stopped)??;
        unwanted.0 = None;
        Ok(upkeep)
    }

    fn run(mut self, turn: Turn, mut start: Start) -> engine::Result {
        let core = self.node.core.clone();
        let closing = Closing(Some(core.queue.clone()));
        let ended = self.run_terms(turn, &mut start);
        drop(closing);
        core.has_stopped.send_replace(true);
        ended
    }

    fn run_terms(&mut self, mut turn: Turn, start: &mut Start) -> engine::Result {
        let queue = self.node.core.queue.clone();
        loop {
            let tenure = match self.await_log(turn, start) {
                Ok(Some(tenure)) => tenure,
                Ok(None) => return Ok(()),
                Err(error) => {
                    let cause = error.to_string();
                    if start.end(Err(error)).is_some() {
                        tracing::error!(cause, "this member stops");
                        queue.close_for(LogError::elsewhere(cause));
                    }
                    return Ok(());
                }
            };
            let ended = self.hold_log(tenure, start);
            let is_replaced = self.is_pooled && matches!(ended, Err(LogError::ActiveElsewhere));
            if !is_replaced
                || !queue.is_open()
                || self.node.core.is_retiring.load(Ordering::Relaxed)
            {
                return ended;
            }
            tracing::warn!("another replica has taken the log; this one joins it");
            let mut place = self.node.core.place.lock();
            place.network.take().inspect(|network| network.close());
            (place.role, place.term) = (Some(Role::Replica), place.term + 1);
            drop(place);
            queue.accept_again();
            queue.forget_failure();
            self.service.id = MemberId(rand::random());
            turn = Turn::Theirs;
        }
    }

    /// Runs the engine. When it returns, the log and the directory are free.
    fn hold_log(&self, tenure: Tenure, start: &mut Start) -> engine::Result {
        let Tenure { engine, lock, network, address } = tenure;
        let mut place = self.node.core.place.lock();
        (place.role, place.term) = (Some(Role::Holder), place.term + 1);
        (place.network, place.address) = (Some(network.clone()), address);
        drop(place);
        let begun = {
            let _runtime = self.runtime.enter();
            (self.duties)(&self.node)
        };
        let (held, upkeep) = match begun {
            Ok(begun) => begun,
            Err(error) => {
                // Others could not join it, so it makes way for them.
                let cause = error.to_string();
                self.node.queue().close_for(LogError::elsewhere(cause));
                let closed = engine.close();
                network.close();
                drop(lock);
                if let Some(Err(error)) = start.end(Err(error)) {
                    tracing::error!(%error, "this member stops");
                }
                return closed;
            }
        };
        let is_wanted = start.0.as_ref().is_none_or(|start| !start.is_closed());
        if let Some(Ok(upkeep)) = start.end(Ok(upkeep)) {
            tracing::info!(address = address.map(tracing::field::display), "has taken the log");
            self.runtime.spawn(upkeep);
        }
        let ended = thread::run(engine, &self.node.core.queue);
        if !is_wanted {
            network.close();
        }
        drop(held);
        drop(lock);
        ended
    }
}

fn no_upkeep() -> Upkeep {
    std::future::ready(()).boxed()
}

impl Node {
    /// How this process reaches its log just now.
    pub(crate) fn role(&self) -> Option<Role> {
        self.core.place.lock().role
    }

    /// Whether it is this process that has the log open, and no other member.
    pub fn has_log(&self) -> bool {
        self.role() == Some(Role::Holder)
    }

    /// It changes when this process takes or loses the log.
    pub(crate) fn term(&self) -> u64 {
        self.core.place.lock().term
    }

    pub(crate) fn network(&self) -> Option<Arc<Network>> {
        self.core.place.lock().network.clone()
    }
}
