//! The host: runs MCP servers, and lets through only calls that a grant covers.

mod call;
mod changes;
pub(crate) mod client;
mod confinement;
mod decode;
pub(crate) mod framing;
mod glimpse;
pub(crate) mod guest;
pub(crate) mod http;
pub(crate) mod inbox;
mod launch;
pub(crate) mod link;
mod listing;
mod lookup;
mod missing;
mod paths;
mod peer;
mod pool;
mod process;
mod project;
mod publisher;
mod roots;
pub(crate) mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use sealwire::internal::proto::limits::NAME_BYTES_MAX;
use sealwire::{
    Context, Digest, FromPayload, HandlerError, Node, NodeBuilder, Payload, Request, Swap,
};
use tokio::sync::watch;

use crate::Files;
use crate::binding::{ANSWER, DECLINE, DESCRIBE, Stopped, WATCH};
use crate::files::{Stamp, stamp};
use crate::limits::{CHANGE_INTERVAL, NONCE_TTL};
use crate::old_era::server::renewing;
use client::Client;
use confinement::Confinement;
use guest::Guest;
use launch::{Shared, variables_of};
use pool::{ClientId, Pool};
use server::Event;

#[derive(Default)]
struct Servers {
    /// That of the `mcp.toml` which they were read from.
    stamp: Stamp,
    shared: Arc<Shared>,
    by_name: BTreeMap<String, Arc<Pool>>,
    /// Those that are no MCP servers, but peers with capabilities of their own.
    peers: BTreeMap<String, crate::config::Server>,
}

/// Serves the servers of one `mcp.toml`. Each starts when it is first asked for.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    files: Files,
    confinement: Arc<Confinement>,
    servers: Mutex<Servers>,
    /// The host's own is under `None`.
    clients: Mutex<BTreeMap<ClientId, Arc<Client>>>,
    is_stopped: watch::Sender<bool>,
    /// Who calls peers, if not the host's own node.
    caller: OnceLock<Node>,
}

/// A client of the gateway in this process. Dropping it ends the servers that ran only for it.
pub struct Attached {
    host: Host,
    id: u64,
}

impl Attached {
    /// For [`Gateway::for_client`](crate::Gateway::for_client).
    pub fn guest(&self) -> Guest {
        Guest::new(self.host.clone(), self.id)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let host = &self.host.0;
        let pools = Vec::from_iter(host.servers.lock().by_name.values().cloned());
        let mut clients = host.clients.lock();
        clients.remove(&Some(self.id));
        pools.iter().for_each(|pool| pool.keep_only(|id| clients.contains_key(id)));
    }
}

impl Host {
    /// Servers run as for `own` unless a call names another client. `launcher` starts a program that
    /// calls `sealwire_os::confine::enter`, and `key_file` is the node's key if it is kept elsewhere.
    pub fn new(
        files: Files,
        own: Client,
        launcher: Vec<OsString>,
        key_file: Option<PathBuf>,
    ) -> Self {
        Self(Arc::new(Inner {
            confinement: Arc::new(Confinement::new(files.clone(), launcher, key_file)),
            files,
            servers: Mutex::default(),
            clients: Mutex::new([(None, Arc::new(own))].into()),
            is_stopped: watch::channel(false).0,
            caller: OnceLock::new(),
        }))
    }

    /// Has servers that are peers called by the gateway's node, whose identity their operators know.
    pub fn call_peers_as(&self, node: &Node) {
        self.0.caller.get_or_init(|| node.clone());
    }

    pub fn attach(&self, client: Client) -> Attached {
        // Not a count, or a call that is left in the log could pass for a later client's.
        let id = rand::random::<u64>() >> 11;
        let client = Arc::new(client);
        self.0.clients.lock().insert(Some(id), client.clone());
        // So that its secrets are masked before it has called the servers that they are for.
        let servers = self.0.servers.lock();
        for pool in servers.by_name.values() {
            launch::Launch::new(&pool.settings, &client, &servers.shared, true).ok();
        }
        Attached { host: self.clone(), id }
    }

    /// What the operator should know about how its servers are confined.
    pub async fn notices(&self) -> Vec<String> {
        self.0.confinement.notices(&self.0.files.config().unwrap_or_default()).await
    }

    /// Has `node` serve them, to whomever its roots grant `notes.*` and the like.
    pub fn install(&self, node: NodeBuilder) -> NodeBuilder {
        let host = self.clone();
        node.handle("*", move |request| host.clone().serve(request))
    }

    /// Ends the servers' processes, and with them all calls. Do this before the node shuts down.
    pub async fn stop(&self) {
        self.0.is_stopped.send_replace(true);
        let servers = std::mem::take(&mut self.0.servers.lock().by_name);
        join_all(servers.values().map(|server| server.stop())).await;
        self.0.confinement.guardian.finish().await;
    }

    async fn serve(self, request: Request<Payload>) -> Result<Payload, HandlerError> {
        let Request { args, context } = request;
        let capability = context.capability().as_str();
        let (name, rest) = capability.split_once('.').unwrap_or((capability, ""));
        let (peer, pool) =
            self.servers().map(|all| (all.peers.get(name).cloned(), all.pool(name)))?;
        if let Some(settings) = peer {
            let server = peer::Peer { host: &self, name, settings, context: &context };
            return Box::pin(server.serve(rest, args)).await;
        }
        let pool = pool?;
        let clients = || Vec::from_iter(self.0.clients.lock().clone());
        match rest {
            DESCRIBE => {
                let known: Option<Digest> = decode(args)?;
                let list = |server: Arc<server::Server>| async move {
                    renewing(&server, |on| server.catalog(on)).await
                };
                let catalog = Box::pin(pool.list(clients, list)).await?;
                Ok(Payload::value(&(known != Some(catalog.digest())).then_some(catalog))?)
            }
            WATCH => watch_changes(&pool, &context).await,
            ANSWER => pool.answer(context.sender(), decode(args)?).map(|()| Payload::null()),
            DECLINE => decline(&context, args).await,
            _ => call::serve(&self, &pool, &context, decode(args)?).await,
        }
    }

    fn client(&self, id: ClientId) -> Result<Arc<Client>, HandlerError> {
        self.0
            .clients
            .lock()
            .get(&id)
            .cloned()
            .ok_or_else(|| Stopped::because("its client has left"))
    }

    fn pool(&self, name: &str) -> Result<Arc<Pool>, HandlerError> {
        self.servers()?.pool(name)
    }

    /// Follows `mcp.toml`: a server whose entry has changed or gone is stopped.
    fn servers(&self) -> Result<MutexGuard<'_, Servers>, HandlerError> {
        let now = stamp(self.0.files.config_path());
        let mut all = self.0.servers.lock();
        let Servers { stamp: seen, shared, by_name: servers, peers } = &mut *all;
        if *self.0.is_stopped.borrow() {
            return Err("the host is stopping".into());
        }
        if *seen != now {
            // The error may quote the file, which holds the servers' secrets.
            let config = self.0.files.config().inspect_err(|error| tracing::error!("{error}"));
            let config = config.map_err(|_| "its host cannot read its mcp.toml")?;
            let hidden = self.0.confinement.hidden(&config);
            let mut settings = config.servers;
            settings.retain(|_, settings| settings.host.is_none());
            *peers = settings.extract_if(.., |_, settings| settings.peer.is_some()).collect();
            let is_stale = |name: &String, pool: &mut Arc<Pool>| {
                settings.get(name) != Some(&pool.settings) || hidden != shared.hidden
            };
            for (_, pool) in servers.extract_if(.., is_stale) {
                tokio::spawn(async move { pool.stop().await });
            }
            let claimed = settings.values().flat_map(variables_of).collect();
            let projects = settings.values().flat_map(|one| one.projects.clone()).collect();
            *shared = Arc::new(Shared { hidden, claimed, projects });
            for (name, settings) in settings {
                let (files, confinement) = (self.0.files.clone(), self.0.confinement.clone());
                let new = || Arc::new(Pool::new(&name, settings, files, confinement));
                servers.entry(name.clone()).or_insert_with(new).share(shared.clone());
            }
            *seen = now;
        }
        Ok(all)
    }
}

impl Servers {
    fn pool(&self, name: &str) -> Result<Arc<Pool>, HandlerError> {
        let pool = self.by_name.get(name).cloned();
        Ok(pool.ok_or_else(|| format!("its host has no server named {name}"))?)
    }
}

fn decode<T: FromPayload>(payload: Payload) -> Result<T, HandlerError> {
    let decoded = T::from_payload(payload).ok_or("the payload is not a structured value")?;
    decoded.map_err(HandlerError::new)
}

/// Emits an empty name once it is watching, and then the name of each list that changes. Another
/// empty one says that any may have.
async fn watch_changes(pool: &Pool, context: &Context) -> Result<Payload, HandlerError> {
    let mut events = pool.changes.subscribe();
    context.emit("").await?;
    loop {
        let mut changed = BTreeSet::new();
        let mut next = events.recv().await.ok();
        while let Some(event) = next {
            match event {
                Event::Changed(feature) => drop(changed.insert(feature)),
                Event::Updated(_) => {}
                Event::Stopped => return Ok(Payload::null()),
            }
            next = events.try_recv().ok();
        }
        for feature in changed {
            context.emit(feature).await?;
            tokio::time::sleep(CHANGE_INTERVAL).await;
        }
    }
}

async fn decline(context: &Context, nonce: Payload) -> Result<Payload, HandlerError> {
    claim(context.node(), &decode::<String>(nonce)?, "declined").await.map(|()| Payload::null())
}

/// The boundary of execution. All gateways reach a server through one host, whose log decides.
async fn claim(node: &Node, nonce: &str, fate: &str) -> Result<(), HandlerError> {
    let name = format!("mcp/nonce/{nonce}");
    if name.len() > NAME_BYTES_MAX {
        return Err(HandlerError::new("the confirmation's nonce is too long"));
    }
    match node.compare_and_set(&name, None, fate, NONCE_TTL).await? {
        Swap::Set => Ok(()),
        Swap::Found(fate) => Err(Stopped::because(format!(
            "this confirmation was already {}",
            fate.unwrap_or_default()
        ))),
    }
}
