//! What a gateway can learn of one of its clients from the host in its own process.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Host;
use super::client::Client;
use super::launch::Launch;
use super::pool::Pool;
use crate::secrets;

/// A client that is attached to a host. All that it says is fit for that client's model.
pub struct Guest {
    host: Host,
    pub(crate) id: u64,
    /// The servers that have had their chance to start with its folder and environment.
    tried: Mutex<BTreeSet<String>>,
}

impl Guest {
    pub(super) fn new(host: Host, id: u64) -> Self {
        Self { host, id, tried: Mutex::default() }
    }

    /// Why `server` is not this client's, if it belongs to projects that the client is not in.
    pub(crate) fn exclusion(&self, server: &str) -> Option<String> {
        let (pool, client) = self.at(server)?;
        pool.exclusion(Some(self.id), &client)
    }

    /// For the operator, who would otherwise find servers gone with no word of why.
    pub fn notice(&self) -> Option<String> {
        let servers = self.host.0.files.config().ok()?.servers.into_keys();
        let (servers, reasons): (Vec<_>, Vec<_>) =
            servers.filter_map(|name| self.exclusion(&name).map(|why| (name, why))).unzip();
        Some(format!("this client gets no tool of {}: {}", servers.join(", "), reasons.first()?))
    }

    /// What is wrong with `server`'s settings for this client, such as a variable that is not set.
    pub(crate) fn obstacle(&self, server: &str) -> Option<String> {
        self.launch(server)?.err().map(secrets::mask)
    }

    /// What `server`'s command names that is not there, which may be why it is down.
    pub(crate) fn missing(&self, server: &str) -> Option<String> {
        super::missing::find(&*self.launch(server)?.ok()?).map(secrets::mask)
    }

    /// Whether `server` runs on this machine, and has yet to be started with this client's settings.
    pub(crate) fn can_try(&self, server: &str) -> bool {
        let is_tried = self.tried.lock().contains(server);
        !is_tried && self.launch(server).is_some_and(|launch| launch.is_ok())
    }

    pub(crate) fn note_tried(&self, server: String) {
        self.tried.lock().insert(server);
    }

    fn launch(&self, server: &str) -> Option<Result<Arc<Launch>, String>> {
        let (pool, client) = self.at(server)?;
        Some(pool.launch(Some(self.id), &client))
    }

    /// `None` for a server on another machine.
    fn at(&self, server: &str) -> Option<(Arc<Pool>, Arc<Client>)> {
        self.host.pool(server).ok().zip(self.host.client(Some(self.id)).ok())
    }
}
