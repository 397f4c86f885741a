//! The host: runs MCP servers, and lets through only calls that a grant covers.

mod call;
mod decode;
pub(crate) mod framing;
pub(crate) mod http;
pub(crate) mod link;
mod listing;
mod lookup;
mod process;
mod publisher;
pub(crate) mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use sealwire::internal::proto::limits::NAME_BYTES_MAX;
use sealwire::{
    Context, Digest, FromPayload, HandlerError, Node, NodeBuilder, Payload, Request, Swap,
};
use sealwire_os::guardian::Guardian;
use tokio::sync::watch;

use crate::Files;
use crate::binding::{ANSWER, DECLINE, DESCRIBE, Stopped, WATCH};
use crate::files::{Stamp, stamp};
use crate::limits::{CHANGE_INTERVAL, NONCE_TTL};
use crate::oauth::Bearer;
use crate::old_era::server::renewing;
use server::{Event, Server};

#[derive(Default)]
struct Servers {
    /// That of the `mcp.toml` which they were read from.
    stamp: Stamp,
    by_name: BTreeMap<String, Arc<Server>>,
}

/// Serves the servers of one `mcp.toml`. Each starts when it is first asked for.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    files: Files,
    guardian: Arc<Guardian>,
    servers: Mutex<Servers>,
    is_stopped: watch::Sender<bool>,
}

impl Host {
    pub fn new(files: Files) -> Self {
        Self(Arc::new(Inner {
            guardian: Guardian::new(files.directory()),
            files,
            servers: Mutex::default(),
            is_stopped: watch::channel(false).0,
        }))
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
        self.0.guardian.finish().await;
    }

    async fn serve(self, request: Request<Payload>) -> Result<Payload, HandlerError> {
        let Request { args, context } = request;
        let capability = context.capability().as_str();
        let (name, rest) = capability.split_once('.').unwrap_or((capability, ""));
        let server = self.server(name)?;
        match rest {
            DESCRIBE => {
                let (known, catalog): (Option<Digest>, _) =
                    (decode(args)?, Box::pin(renewing(|| server.catalog())).await?);
                Ok(Payload::value(&(known != Some(catalog.digest())).then_some(catalog))?)
            }
            WATCH => watch_changes(&server, &context).await,
            ANSWER => {
                server.answer(context.sender(), decode(args)?).await.map(|()| Payload::null())
            }
            DECLINE => {
                let nonce: String = decode(args)?;
                claim(context.node(), &nonce, "declined").await.map(|()| Payload::null())
            }
            _ => call::serve(&server, &context, decode(args)?).await,
        }
    }

    /// Follows `mcp.toml`: a server whose entry has changed or gone is stopped.
    fn server(&self, name: &str) -> Result<Arc<Server>, HandlerError> {
        let now = stamp(self.0.files.config_path());
        let Servers { stamp: seen, by_name: servers } = &mut *self.0.servers.lock();
        if *self.0.is_stopped.borrow() {
            return Err("the host is stopping".into());
        }
        if *seen != now {
            // The error may quote the file, which holds the servers' secrets.
            let config = self.0.files.config().inspect_err(|error| tracing::error!("{error}"));
            let mut settings = config.map_err(|_| "its host cannot read its mcp.toml")?.servers;
            settings.retain(|_, settings| settings.host.is_none());
            let is_stale = |name: &String, server: &mut Arc<Server>| {
                settings.get(name) != Some(&server.settings)
            };
            for (_, server) in servers.extract_if(.., is_stale) {
                tokio::spawn(async move { server.stop().await });
            }
            for (name, settings) in settings {
                let bearer = Bearer::new(&self.0.files, &name, &settings);
                let new =
                    || Arc::new(Server::new(&name, settings, bearer, self.0.guardian.clone()));
                servers.entry(name.clone()).or_insert_with(new);
            }
            *seen = now;
        }
        Ok(servers.get(name).ok_or_else(|| format!("its host has no server named {name}"))?.clone())
    }
}

fn decode<T: FromPayload>(payload: Payload) -> Result<T, HandlerError> {
    let decoded = T::from_payload(payload).ok_or("the payload is not a structured value")?;
    decoded.map_err(HandlerError::new)
}

/// Emits an empty name once it is watching, and then the name of each list that changes.
async fn watch_changes(server: &Server, context: &Context) -> Result<Payload, HandlerError> {
    let mut events = server.events();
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
