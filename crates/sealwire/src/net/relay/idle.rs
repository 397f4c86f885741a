//! Hosts with a link and no node behind it, so that a benchmark can have thousands.

use std::path::Path;
use std::sync::Arc;

use sealwire_proto::Keypair;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::Client;
use super::frame::Hello;
use super::link::{Keeper, Link};
use super::paths::{CALLERS_PORT, Paths};
use crate::Result;

/// To a relay, each is a node that nobody calls. Dropping this ends their links.
pub struct IdleHosts {
    links: Vec<Arc<Link>>,
    _keepers: JoinSet<()>,
}

impl IdleHosts {
    /// They trust the roots in the file `ca`, and take no proxy. It blocks.
    pub fn start(url: &str, ca: &Path, keys: &[Keypair]) -> Result<Self> {
        let (url, paths) = (url.parse()?, Paths::new());
        let mut links = Vec::new();
        let mut keepers = JoinSet::new();
        for key in keys {
            let client = Arc::new(Client::new(key));
            client.trust.add_roots(ca)?;
            *client.ignores_proxy.lock() = true;
            let link = Link::new(CALLERS_PORT + 1, Hello::new(key.identity(), &url));
            links.push(link.clone());
            let (may_connect, _running) = (Arc::new(|| true), watch::channel(()).1);
            keepers.spawn(
                Keeper { link, client, paths: paths.clone(), may_connect, _running }.run(None),
            );
        }
        Ok(Self { links, _keepers: keepers })
    }

    /// How many the relay has now.
    pub fn connected(&self) -> usize {
        self.links.iter().filter(|link| link.state.lock().is_up).count()
    }
}
