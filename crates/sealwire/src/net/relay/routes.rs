//! What the rest of `net` asks of relays: to be a host, to dial, and which path a connection is on.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use quinn::{Connection, Endpoint, TransportConfig};
use sealwire_proto::cbor::Wire;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::{Identity, Keypair};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::direct::Direct;
use super::frame::Hello;
use super::link::{Admitted, Keeper, Link, PARTING};
use super::paths::{CALLERS_PORT, Listed, Paths};
use crate::engine::SessionError;
use crate::model::limits::relay::{DATAGRAM_BYTES, FRAME_BYTES_MAX};
use crate::model::limits::{HANDSHAKE_TIMEOUT, KEEP_ALIVE_WITH_RELAY};
use crate::model::relay::{RelaySettings, RelayUrl};
use crate::net::FAREWELL;
use crate::net::socket::{Fabric, Sockets, transport};
use crate::{Error, Grant, RelayStatus, Result};

/// What a hello has beside its grant, at most.
const HELLO_BYTES: usize = 1024;
/// Room for a few of a peer's lists of addresses, the only datagrams that it sends.
const ANNOUNCEMENTS_BYTES: usize = 2048;

pub struct Relays {
    client: Arc<Client>,
    paths: Arc<Paths>,
    direct: Arc<Direct>,
    transport: Arc<TransportConfig>,
    /// Held while relays are added.
    is_closed: Mutex<bool>,
    /// Each link's task holds a receiver.
    running: watch::Sender<()>,
}

impl Relays {
    pub fn new(key: &Keypair, fabric: Fabric) -> Self {
        let mut transport = transport();
        transport
            .initial_mtu(DATAGRAM_BYTES as u16)
            .mtu_discovery_config(None)
            .keep_alive_interval(Some(KEEP_ALIVE_WITH_RELAY))
            .datagram_receive_buffer_size(Some(ANNOUNCEMENTS_BYTES))
            .datagram_send_buffer_size(ANNOUNCEMENTS_BYTES);
        let paths = Paths::new();
        Self {
            client: Arc::new(Client::new(key)),
            direct: Direct::new(key.identity(), fabric, paths.clone()),
            paths,
            transport: Arc::new(transport),
            is_closed: Mutex::new(false),
            running: watch::Sender::new(()),
        }
    }

    /// Adds to how relays are dialled. It blocks.
    pub fn configure(&self, settings: &RelaySettings) -> Result<()> {
        if let Some(path) = &settings.ca {
            self.client.trust.add_roots(Path::new(path))?;
        }
        *self.client.ignores_proxy.lock() |= settings.ignores_proxy;
        if settings.is_only {
            self.direct.stop();
        }
        Ok(())
    }

    /// Whether a peer that has a relay is reached in no other way.
    pub fn is_only(&self) -> bool {
        self.direct.is_stopped()
    }

    /// Has this node reachable at more relays. The first time, it returns where callers arrive.
    /// It blocks.
    pub fn host(
        &self,
        sockets: &Sockets,
        settings: &RelaySettings,
        may_connect: Arc<dyn Fn() -> bool + Send + Sync>,
    ) -> Result<Option<Endpoint>> {
        let grant = settings.grant.as_ref().map(|grant| self.encode(grant)).transpose()?;
        let is_closed = self.is_closed.lock();
        if settings.urls.is_empty() || *is_closed {
            return Ok(None);
        }
        let endpoint = sockets.relayed(self.paths.clone()).map_err(Error::io("use a relay"))?;
        let mut homes = self.paths.homes.write();
        let is_first = homes.is_empty();
        if is_first {
            let mut server = sockets.server(self.transport.clone());
            // Or a relay could move a connection to another caller's route.
            server.migration(false);
            endpoint.set_server_config(Some(server));
        }
        for url in &settings.urls {
            if let Some(known) = homes.iter().find(|link| link.hello.lock().url == *url) {
                // A newer member may bring a renewed one.
                grant.iter().for_each(|grant| known.add_grant(grant.clone()));
                continue;
            }
            let port = CALLERS_PORT + 1 + homes.len() as u16;
            let link = Link::new(port, Hello { grant: grant.clone(), ..self.hello(url) });
            homes.push(link.clone());
            self.keep(link, None, may_connect.clone());
        }
        self.paths.note_change();
        Ok(is_first.then_some(endpoint))
    }

    fn encode(&self, grant: &Grant) -> Result<Bytes> {
        let own = self.client.key.identity();
        let encoded = LoneChain(grant.chain().clone()).encode();
        let problem = if grant.holder() != own {
            format!("it is for {}, and this node is {own}", grant.holder())
        } else if encoded.len() > FRAME_BYTES_MAX - HELLO_BYTES {
            format!("it has {} bytes, too many for a relay; ask for a plain one", encoded.len())
        } else {
            grant.sync_record().map_err(Error::io("record the relay's grant"))?;
            return Ok(encoded.into());
        };
        Err(Error::Invalid(format!("relay_grant: {problem}")))
    }

    fn hello(&self, url: &RelayUrl) -> Hello {
        Hello::new(self.client.key.identity(), url)
    }

    fn keep(
        &self,
        link: Arc<Link>,
        admitted: Option<Admitted>,
        may_connect: Arc<dyn Fn() -> bool + Send + Sync>,
    ) {
        let (client, paths) = (self.client.clone(), self.paths.clone());
        let keeper =
            Keeper { link, client, paths, may_connect, _running: self.running.subscribe() };
        tokio::spawn(keeper.run(admitted));
    }

    /// No failure is lasting, since a relay that lies could otherwise make a call fail. The connection
    /// stays open until it is closed, even when all handles to it are dropped.
    pub async fn connect(
        &self,
        sockets: &Sockets,
        peer: Identity,
        url: &RelayUrl,
    ) -> Result<Connection, SessionError> {
        let failed =
            |cause: &dyn std::fmt::Display| SessionError::passing(format!("{url}: {cause}"));
        let endpoint = sockets.relayed(self.paths.clone()).map_err(|error| failed(&error))?;
        let hello = Hello { callee: Some(peer), ..self.hello(url) };
        let admitted = Box::pin(self.client.connect(hello.clone())).await;
        let admitted = admitted.map_err(|failure| failed(&failure.cause))?;
        let listed = self.paths.list(Link::new(CALLERS_PORT, hello.clone()), hello.route());
        let link = listed.route.link.clone();
        link.state.lock().admission = Some(admitted.1.clone());
        self.keep(link.clone(), Some(admitted), Arc::new(|| true));

        let address = listed.route.address();
        let handshake = sockets.handshake(&endpoint, self.transport.clone(), peer, address, url);
        let Ok(connected) = timeout(HANDSHAKE_TIMEOUT, handshake).await else {
            let trouble = link.state.lock().trouble.clone();
            let silence = "the relay took the call, and the peer has not answered through it";
            return Err(failed(&trouble.as_deref().unwrap_or(silence)));
        };
        let connection = connected.map_err(|failure| SessionError::passing(failure.cause))?;
        self.tend(listed, connection.clone());
        Ok(connection)
    }

    /// Gives a connection that has come through a relay its route.
    pub fn adopt(&self, connection: &Connection) {
        if let Some((link, route)) = self.paths.home_of(connection.remote_address()) {
            self.tend(self.paths.list(link, route), connection.clone());
        }
    }

    fn tend(&self, listed: Listed, connection: Connection) {
        let direct = self.direct.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = connection.closed() => {}
                never = direct.search(&listed.route, &connection) => match never {},
            }
            // Its closing packet is yet to leave.
            sleep(FAREWELL).await;
            drop(listed);
        });
    }

    /// The node knows who is at the other end.
    pub fn vouch(&self, connection: &Connection) {
        if let Some(route) = self.paths.route(connection.remote_address())
            && !route.is_known.send_replace(true)
        {
            route.vouch();
        }
    }

    /// Where this node's datagrams go, and the relay if that is one.
    pub fn path(&self, connection: &Connection) -> (SocketAddr, Option<String>) {
        let address = connection.remote_address();
        let Some(route) = self.paths.route(address) else { return (address, None) };
        if let Some(direct) = &route.sending.lock().direct {
            return (direct.to, None);
        }
        let relay = route.link.state.lock().admission.as_ref().map(|admission| admission.remote);
        (relay.unwrap_or(address), Some(route.link.url()))
    }

    pub fn statuses(&self) -> Vec<RelayStatus> {
        let describe = |link: &Arc<Link>| {
            let url = link.url();
            let state = link.state.lock();
            RelayStatus { url, is_connected: state.is_up, trouble: state.trouble.clone() }
        };
        self.paths.homes.read().iter().map(describe).collect()
    }

    pub fn changes(&self) -> u64 {
        self.paths.changes()
    }

    pub fn close(&self) {
        *self.is_closed.lock() = true;
        self.paths.close_links();
        self.direct.stop();
    }

    /// After `close`, waits a moment for the last packets to leave.
    pub async fn flush(&self) {
        drop(timeout(PARTING, self.running.closed()).await);
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        self.close();
    }
}
