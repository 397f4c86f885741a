//! Setting a node up, and starting it.

mod launching;
mod opening;

use std::path::Path;
use std::sync::Arc;

use sealwire_log::Storage;
use sealwire_proto::payload::{FromPayload, ToPayload};
use sealwire_proto::{Identity, Keypair, Pattern};

use crate::directory::archives::make_archive_directory;
use crate::directory::lock::DirectoryLock;
use crate::engine::queue::Queue;
use crate::issuer::spool::Spool;
use crate::model::clock::Clock;
use crate::model::config::{Listing, LoggedTrust};
use crate::model::meters::Meters;
use crate::model::options::node::NodeOptions;
use crate::model::runtime::blocking;
use crate::net::socket::{Fabric, udp};
use crate::{
    Config, Directory, Error, Grant, Handler, HandlerError, Issuer, Request, Result, ToPeer,
};

/// A node that has not started. What is set here adds to `sealwire.toml`, and wins over it. A mistake
/// in any step is reported by [`start`](Self::start).
#[derive(Clone)]
#[must_use = "a node does nothing until `start`"]
pub struct NodeBuilder {
    pub(crate) directory: Option<Directory>,
    pub(crate) storage: Storage,
    /// Otherwise the directory says at the start where the log is.
    is_storage_chosen: bool,
    pub(crate) clock: Clock,
    pub(crate) fabric: Fabric,
    pub(crate) key: Option<Keypair>,
    /// What the operator says of a directory that may be a copy.
    pub(crate) recovery: Option<Recovery>,
    /// Whether it lives for one command, which has taken its turn at the directory already.
    pub(crate) is_command: bool,
    pub(crate) options: NodeOptions,
    pub(crate) current_trace: Option<fn() -> Option<String>>,
    handlers: Vec<(Pattern, Handler)>,
    mistake: Option<String>,
    pub(crate) spool: Arc<Spool>,
    /// For a node with no directory, what stands in for `sealwire.toml`.
    pub(crate) file: Config,
    pub(crate) queues: Option<Queues>,
}

/// Says that the log was restored or cloned. See [`Node::recover`].
#[derive(Clone, Copy)]
pub(crate) struct Recovery {
    pub keeps_grants: bool,
}

/// A start that has its directory, and has not yet opened the log.
pub(crate) struct Prepared {
    turn: Turn,
    handlers: Vec<(Pattern, Handler)>,
    pub meters: Arc<Meters>,
    /// Where the node is to answer monitoring.
    pub monitor: Option<String>,
    pub is_pooled: bool,
    is_remote: bool,
}

impl Prepared {
    /// Whether another node runs in its directory.
    pub fn is_joining(&self) -> bool {
        matches!(self.turn, Turn::Theirs) && !self.is_remote
    }
}

/// How a node stands with its directory.
pub(crate) enum Turn {
    /// With the lock, unless it needs none.
    Ours(Option<DirectoryLock>),
    /// Another node runs there.
    Theirs,
}

impl Directory {
    /// The node that lives here.
    pub fn node(&self) -> NodeBuilder {
        let mut builder = NodeBuilder::new(Some(self.clone()), self.files());
        builder.key = self.given_key.clone();
        builder
    }
}

/// The writers that a fake clock wakes when it moves.
pub(crate) type Queues = Arc<parking_lot::Mutex<Vec<Arc<Queue>>>>;

impl NodeBuilder {
    pub(crate) fn new(directory: Option<Directory>, storage: Storage) -> Self {
        Self {
            spool: Arc::new(Spool::new(directory.clone())),
            directory,
            storage,
            is_storage_chosen: false,
            clock: Clock::system(),
            fabric: udp(),
            key: None,
            recovery: None,
            is_command: false,
            options: NodeOptions::default(),
            current_trace: None,
            handlers: Vec::new(),
            mistake: None,
            file: Config::default(),
            queues: None,
        }
    }

    pub(crate) fn set(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if let Err(error) = change(&mut self) {
            self.mistake.get_or_insert(error.to_string());
        }
        self
    }

    /// Accepts connections on UDP at `host:port`. Port 0 picks a free one, and `[::]` takes IPv4 too.
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.options.listen = Some(address.to_string());
        self
    }

    /// Stays connected to the relay at `url`, so that peers reach this node as `ID@url`. It may be
    /// given several. The start does not wait for them; see [`Node::relays`](crate::Node::relays).
    /// This, and dialling a peer through a relay, need the Cargo feature `relay`.
    pub fn relay(mut self, url: impl ToString) -> Self {
        self.options.relay.push(url.to_string());
        self
    }

    /// Shows its relays this grant from a key that they allow, for a node that they do not allow by
    /// itself. They can read the grant, and not use it.
    pub fn relay_grant(mut self, grant: &Grant) -> Self {
        self.options.relay_grant = Some(grant.clone());
        self
    }

    /// Trusts the roots in this PEM file beside the system's, for the TLS of relays and proxies.
    pub fn relay_ca(mut self, file: impl AsRef<Path>) -> Self {
        self.options.set_relay_ca(file.as_ref());
        self
    }

    /// Keeps connections to a peer that has a relay on that relay. The node then tells it none of its
    /// addresses, and sends nothing to the peer's.
    pub fn relay_only(mut self) -> Self {
        self.options.relay_only = true;
        self
    }

    /// Answers HTTP on TCP at `host:port`: `/metrics` for Prometheus, `/healthz` and `/readyz`. It asks
    /// for no credentials, and shows only counts and the node's state.
    pub fn monitor(mut self, address: impl ToString) -> Self {
        self.options.monitor = Some(address.to_string());
        self
    }

    /// Has each request carry the W3C `traceparent` that `current` gives where the request is made,
    /// such as that of OpenTelemetry's current span.
    pub fn traceparent_from(self, current: fn() -> Option<String>) -> Self {
        Self { current_trace: Some(current), ..self }
    }

    /// Trusts `root` to grant what `pattern` covers.
    pub fn trust(mut self, root: impl ToPeer, pattern: &str) -> Self {
        self.options.add_trust(root.to_text(), [pattern.into()]);
        self
    }

    /// Has `peer` hold this node's latest head, so that a snapshot of its whole disk is noticed. After
    /// each start the node serves no request until all its witnesses have answered. A witness keeps
    /// the head through its own restarts only if it knows this node, as by a name in its settings.
    pub fn witness(mut self, peer: impl ToPeer) -> Self {
        self.options.witnesses.push(peer.to_text());
        self
    }

    /// Gives a peer a name for this run.
    pub fn peer(mut self, name: &str, peer: impl ToPeer) -> Self {
        self.options.add_peer(name, &peer.to_text());
        self
    }

    /// Serves a capability, or all under a pattern. `A` and `R` are serde types or
    /// [`Payload`](crate::Payload). It runs at most once for each request, and must not block.
    pub fn handle<A, R, F>(
        self,
        pattern: &str,
        handler: impl Fn(Request<A>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: FromPayload,
        R: ToPayload,
        F: Future<Output = Result<R, HandlerError>> + Send + 'static,
    {
        self.handler(pattern, Handler::new(handler))
    }

    /// Like [`handle`](Self::handle), for a handler that is idempotent or serial.
    pub fn handler(self, pattern: &str, handler: Handler) -> Self {
        self.set(|node| {
            let pattern: Pattern = pattern.trim().parse()?;
            node.check_unhandled(&pattern)?;
            node.handlers.push((pattern, handler));
            Ok(())
        })
    }

    /// How many handlers may run at once: 4,096 by default, and at least 1. Further requests wait, and
    /// none is refused.
    pub fn handlers_at_once(mut self, limit: usize) -> Self {
        self.options.handlers_at_once = Some(limit);
        self
    }

    /// How many of those one task may have. By default a stuck task leaves room for others: it gets
    /// half or 16, whichever is more, but never all, unless there are only one or two.
    pub fn handlers_per_task(mut self, limit: usize) -> Self {
        self.options.handlers_per_task = Some(limit);
        self
    }

    /// Keeps the log within a size such as `"10GB"`, or a number of bytes. The oldest work that has
    /// ended is dropped, or moved to [`archive_to`](Self::archive_to), and never runs again. If the rest
    /// does not fit, the node takes no new work. A log in PostgreSQL cannot have this.
    pub fn max_log_size(mut self, size: impl ToString) -> Self {
        self.options.max_log_size = Some(size.to_string());
        self
    }

    /// Has [`max_log_size`](Self::max_log_size), which must be given too, drop nothing that it has
    /// not first written to this directory. It must be outside the node's own.
    pub fn archive_to(mut self, directory: impl AsRef<Path>) -> Self {
        self.options.set_archive_to(directory.as_ref());
        self
    }

    /// Uses a key from elsewhere, such as a secret store, and writes none. See
    /// [`parse_key`](crate::parse_key).
    pub fn key(self, key: Keypair) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Lets a key whose log is not here begin a new one, as a worker on a throw-away disk must. What
    /// the former log had seen is unknown to it, so it refuses counted grants from before its birth.
    pub fn new_log_if_missing(mut self) -> Self {
        self.options.new_log_if_missing = true;
        self
    }

    /// Keeps the log somewhere other than the node's directory.
    pub(crate) fn with_storage(self, storage: Storage) -> Self {
        Self { storage, is_storage_chosen: true, ..self }
    }

    /// Keeps the log in the PostgreSQL database at this URL. It needs the Cargo feature `postgres`.
    /// While another node with this identity is active there, [`start`](Self::start) stands by, unless
    /// they are a [`pool`](Self::pool).
    pub fn postgres(self, url: impl AsRef<str>) -> Self {
        let options = NodeOptions { postgres: Some(url.as_ref().into()), ..self.options.clone() };
        self.set_options(options)
    }

    /// Makes the processes that share this key and a log in PostgreSQL one service, in place of one
    /// that is active and others that stand by. All of them serve and call. They reach the one that
    /// has the log where it [listens](Self::listen).
    pub fn pool(mut self) -> Self {
        self.options.pool = true;
        self
    }

    /// Serves and calls as `service`, under a [member grant](crate::GrantBuilder::member) from it. This
    /// node's own key only proves who holds that grant. It needs no log and no address, and once it
    /// has started its identity is the service's.
    pub fn member_of(mut self, service: impl ToPeer, grant: &Grant) -> Self {
        self.options.member_of = Some((service.to_text(), grant.clone()));
        self
    }

    /// The directory is told of the database at once, since it is what finds the log.
    pub(crate) fn set_options(self, options: NodeOptions) -> Self {
        Self { options, ..self }.set(|node| {
            let Some(url) = &node.options.postgres else { return Ok(()) };
            let in_memory = || Error::Invalid("a node in memory has no log in PostgreSQL".into());
            let directory = node.directory.as_mut().ok_or_else(in_memory)?;
            directory.given_postgres = Some(url.parse()?);
            Ok(())
        })
    }

    /// Only calls out. The node does not listen, reads no requests, and leaves those in its log to a
    /// later start that has the handlers.
    pub fn without_serving(mut self) -> Self {
        self.options.without_serving = true;
        self
    }

    /// `file`, with what was set here.
    pub(crate) fn overlay(&self, file: Config) -> Result<Config> {
        Ok(self.options.apply(file)?)
    }

    /// Fails if the size in `config` could never be kept. A command goes on, so that it can revoke.
    pub(crate) fn check_size_limit(&self, config: &Config) -> Result<()> {
        if config.max_log_size.is_none() || self.is_command {
            return Ok(());
        }
        let own = self.directory.as_ref();
        if self.is_in_postgres(config) {
            return Err(Error::Invalid(
                "max_log_size bounds a log in files, and this one is in PostgreSQL; leave the \
                 setting out, and run `sealwire log archive` on a schedule"
                    .into(),
            ));
        }
        config.archive_to.as_ref().map_or(Ok(()), |archives| make_archive_directory(archives, own))
    }

    /// What to log of `file`, which `logged` has corrected. `unapplied` is what it gave until just
    /// now, which no node may have served with.
    pub(crate) fn listing(
        &self,
        file: &Config,
        logged: &LoggedTrust,
        unapplied: Vec<(Identity, Pattern)>,
    ) -> Result<Listing> {
        let mut earlier = match &self.directory {
            Some(directory) => {
                directory.require_config(&logged.listed)?;
                directory.applied_roots()?
            }
            None => logged.listed.clone(),
        };
        earlier.retain(|trust| !file.withheld.contains(trust));
        earlier.extend(unapplied);
        Ok(Listing::new(file, earlier, &self.overlay(file.clone())?.trust))
    }

    /// Checks the settings and takes the directory. It waits for a command that is using that.
    pub(crate) async fn prepare(
        &self,
        built_in: impl IntoIterator<Item = (&'static str, Handler)>,
    ) -> Result<Prepared> {
        self.check()?;
        let mut handlers = Vec::new();
        for (name, handler) in built_in {
            let pattern: Pattern = name.parse()?;
            self.check_unhandled(&pattern)?;
            handlers.push((pattern, handler));
        }
        handlers.extend(self.handlers.iter().cloned());
        let is_remote = self.options.member_of.is_some();
        if let Some(directory) = self.directory.as_ref().filter(|_| !is_remote) {
            directory.prepare()?;
        }
        let builder = self.clone();
        let turn =
            if is_remote { Turn::Theirs } else { blocking(move || builder.take_turn()).await? };
        let file = self.overlay(self.read_file()?)?;
        self.check_size_limit(&file)?;
        if file.pool && !is_remote && !self.is_in_postgres(&file) {
            return Err(Error::Invalid(
                "a pool shares a log in PostgreSQL, and this one is in files; give `postgres` too. \
                 Processes in one directory need no pool"
                    .into(),
            ));
        }
        let is_pooled = file.pool && !is_remote;
        // The file's address is for the node that serves.
        let monitor =
            file.monitor.filter(|_| self.options.serves() || self.options.monitor.is_some());
        Ok(Prepared { turn, handlers, meters: Arc::default(), monitor, is_pooled, is_remote })
    }

    pub(crate) fn is_in_postgres(&self, config: &Config) -> bool {
        let own = self.directory.as_ref();
        config.postgres.is_some() || own.is_some_and(|own| own.given_postgres.is_some())
    }

    fn check_unhandled(&self, pattern: &Pattern) -> Result<()> {
        if self.handlers.iter().any(|(known, _)| known == pattern) {
            return Err(Error::Invalid(format!("{pattern} has two handlers")));
        }
        Ok(())
    }

    /// The node's identity and its power to grant, before it starts. On first use it makes the
    /// directory, the key and the log.
    pub fn issuer(&self) -> Result<Issuer> {
        self.check()?;
        let peers = self.overlay(self.read_file()?)?.peers;
        Ok(Issuer::with(self.own_key()?, peers, self.clock.clone(), Some(self.spool.clone())))
    }

    pub(crate) fn given_directory(&self) -> Result<Option<Directory>> {
        self.check()?;
        let mut directory = self.directory.clone();
        if let Some(directory) = &mut directory {
            directory.given_key.clone_from(&self.key);
        }
        Ok(directory)
    }

    fn check(&self) -> Result<()> {
        if let Some(mistake) = &self.mistake {
            return Err(Error::Invalid(mistake.clone()));
        }
        Ok(self.options.check()?)
    }

    pub(crate) fn read_file(&self) -> Result<Config> {
        self.directory.as_ref().map_or_else(|| Ok(self.file.clone()), Directory::config)
    }
}
