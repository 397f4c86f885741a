//! QUIC connections: who is connected, who may connect, and dialling. A connection grants nothing.

mod dialling;
pub mod frame;
pub mod members;
mod outages;
mod outdated;
pub mod pipe;
mod rebuffs;
mod receiving;
#[cfg_attr(not(feature = "relay"), path = "net/no_relay.rs")]
pub mod relay;
mod resolver;
pub mod sending;
pub mod socket;
mod strangers;
mod throttle;
mod tls;
mod warnings;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, Endpoint, Incoming, Side, VarInt};
use sealwire_proto::envelope::Stream;
use sealwire_proto::{Identity, Keypair, Verifier};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::engine::queue::Queue;
use crate::engine::{Input, SessionRequest};
use crate::model::limits::{
    CONNECTIONS_MAX, HANDSHAKE_TIMEOUT, LARGE_FRAMES_BYTES, STRANGER_WINDOW_BYTES,
    STREAM_WINDOW_BYTES, VERIFIED_UNUSED,
};
use crate::model::relay::RelaySettings;
use crate::{RelayStatus, Result};
pub use dialling::dial;
use members::Joining;
use outages::Outages;
use rebuffs::Rebuffs;
use socket::{Fabric, Sockets};
use strangers::Strangers;
use throttle::Throttle;
use warnings::Warnings;

/// What a handshake costs this side, about.
const HANDSHAKE_CPU: Duration = Duration::from_micros(400);
/// Two connections that begin this close together, one from each side, are a simultaneous dial.
const CROSSING: Duration = Duration::from_secs(1);
/// How long last words get to reach the peer before a connection is closed under them.
const FAREWELL: Duration = Duration::from_millis(500);
/// The code of a close that asks the peer not to come back at once.
const TURNED_AWAY: VarInt = VarInt::from_u32(1);

pub struct Network {
    identity: Identity,
    sockets: Sockets,
    queue: Arc<Queue>,
    pub verifier: Arc<Verifier>,
    joining: UnboundedSender<Joining>,
    /// Rises whenever a peer connects or goes.
    changes: AtomicU64,
    connections: Mutex<Connections>,
    connected: Notify,
    /// Apart, so that strangers' costly frames cannot keep a known peer from connecting again.
    handshakes: Arc<Throttle>,
    strangers: Arc<Throttle>,
    strangers_offers: Arc<Throttle>,
    outdated_callers: Mutex<Warnings>,
    outages: Outages,
    rebuffs: Rebuffs,
    large_frames: Arc<Semaphore>,
    strangers_frames: Arc<Semaphore>,
    /// How often a stranger's frame has found none of that memory left.
    strangers_denied: AtomicU64,
    /// Each receiving session holds a receiver, so that a shutdown can wait for its last answers.
    answering: watch::Sender<()>,
}

#[derive(Default)]
struct Connections {
    by_peer: HashMap<Identity, (Connection, Instant)>,
    strangers: Strangers<Connection>,
}

/// Closes a connection with words that its peer shows to its user.
fn close(connection: &Connection, reason: &str) {
    close_with(connection, VarInt::default(), reason);
}

fn close_with(connection: &Connection, code: VarInt, reason: &str) {
    // quinn would put "closed" in place of the peer's own reason.
    if connection.close_reason().is_none() {
        connection.close(code, reason.as_bytes());
    }
}

fn was_turned_away(connection: &Connection) -> bool {
    let reason = connection.close_reason();
    matches!(reason, Some(ConnectionError::ApplicationClosed(it)) if it.error_code == TURNED_AWAY)
}

impl Connections {
    fn add_stranger(&mut self, connection: &Connection) {
        if let Some(oldest) = self.strangers.add(connection.stable_id(), connection.clone()) {
            close_with(&oldest, TURNED_AWAY, "too many strangers");
        }
    }
}

impl Network {
    pub fn new(
        key: &Keypair,
        fabric: Fabric,
        queue: Arc<Queue>,
        joining: UnboundedSender<Joining>,
    ) -> Arc<Self> {
        Arc::new(Self {
            identity: key.identity(),
            sockets: Sockets::new(key, fabric),
            queue,
            verifier: Arc::default(),
            joining,
            changes: AtomicU64::new(0),
            connections: Mutex::default(),
            connected: Notify::new(),
            strangers: Throttle::new(),
            strangers_offers: Throttle::new(),
            handshakes: Throttle::new(),
            outdated_callers: Mutex::new(Warnings::new(Duration::ZERO)),
            outages: Outages::new(),
            rebuffs: Rebuffs::default(),
            large_frames: Arc::new(Semaphore::new(LARGE_FRAMES_BYTES)),
            strangers_frames: Arc::new(Semaphore::new(frame::FRAME_BYTES_MAX)),
            strangers_denied: AtomicU64::new(0),
            answering: watch::Sender::new(()),
        })
    }

    pub fn listen(self: &Arc<Self>, address: SocketAddr) -> std::io::Result<SocketAddr> {
        let endpoint = self.sockets.listen(address)?;
        let address = endpoint.local_addr()?;
        tokio::spawn(self.clone().accept_all(endpoint));
        Ok(address)
    }

    /// Adds to how relays are dialled. It blocks.
    pub fn configure_relays(&self, settings: &RelaySettings) -> Result<()> {
        self.sockets.relays.configure(settings)
    }

    /// Becomes reachable at these relays too. It blocks.
    pub fn host_at_relays(self: &Arc<Self>, settings: &RelaySettings) -> Result<()> {
        let queue = self.queue.clone();
        let has_log = Arc::new(move || queue.is_open() && !queue.is_refusing());
        if let Some(endpoint) = self.sockets.relays.host(&self.sockets, settings, has_log)? {
            tokio::spawn(self.clone().accept_all(endpoint));
        }
        Ok(())
    }

    pub fn relays(&self) -> Vec<RelayStatus> {
        self.sockets.relays.statuses()
    }

    /// Opens the sessions that the engine asks for, until it is gone.
    pub async fn open_sessions(self: Arc<Self>, mut requests: UnboundedReceiver<SessionRequest>) {
        let opening = async {
            while let Some(request) = requests.recv().await {
                tokio::spawn(sending::run(self.clone(), request));
            }
        };
        tokio::select! {
            () = opening => {}
            () = self.keep_forgetting() => {}
        }
    }

    /// Or the keys and grants of those who have gone would fill the caches.
    async fn keep_forgetting(&self) {
        loop {
            sleep(VERIFIED_UNUSED).await;
            self.verifier.forget_unused();
        }
    }

    pub fn is_connected(&self, peer: &Identity) -> bool {
        self.connection(peer).is_some()
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed) + self.sockets.relays.changes()
    }

    /// In order of identity, each with where its datagrams go and the relay if that is one.
    pub fn connected_peers(&self) -> Vec<(Identity, (SocketAddr, Option<String>), Duration)> {
        let connections = self.connections.lock();
        let describe = |(peer, (connection, _)): (&Identity, &(Connection, _))| {
            (*peer, self.sockets.relays.path(connection), connection.rtt())
        };
        let mut peers: Vec<_> = connections.by_peer.iter().map(describe).collect();
        peers.sort_unstable();
        peers
    }

    /// Waits for the last answers to arrive, once the engine has closed. An heir waits for the port,
    /// and can answer in its place.
    pub async fn say_farewell(&self, has_heir: bool) {
        let patience = if has_heir { FAREWELL / 25 } else { FAREWELL };
        drop(timeout(patience, self.answering.closed()).await);
        self.sockets.close_and_flush().await;
    }

    pub fn close(&self) {
        self.sockets.close();
    }

    async fn accept_all(self: Arc<Self>, endpoint: Endpoint) {
        while let Some(incoming) = endpoint.accept().await {
            let backlog = self.handshakes.backlog();
            let room = CONNECTIONS_MAX + self.connections.lock().strangers.waiting();
            // Without its log it would only keep a dialler from the node that has taken over.
            if self.queue.is_refusing() || endpoint.open_connections() >= room {
                incoming.refuse();
            } else if !backlog.is_zero() && !incoming.remote_address_validated() {
                // Under load, only a dialler that can hear us gets to cost a handshake.
                drop(incoming.retry());
            } else if backlog > HANDSHAKE_TIMEOUT / 2 {
                incoming.ignore();
            } else {
                tokio::spawn(self.clone().accept(incoming, self.handshakes.charge(HANDSHAKE_CPU)));
            }
        }
    }

    async fn accept(self: Arc<Self>, incoming: Incoming, turn: Duration) {
        if !turn.is_zero() {
            sleep(turn).await;
        }
        let Ok(Ok(connection)) = timeout(HANDSHAKE_TIMEOUT, incoming).await else { return };
        let Some(peer) = tls::peer_identity(&connection) else { return };
        self.sockets.relays.adopt(&connection);
        if outdated::turn_away(&connection) {
            if self.outdated_callers.lock().is_news(peer, Instant::now()) {
                let address = connection.remote_address();
                tracing::warn!(%peer, %address, "a caller runs Sealwire 1, and must be upgraded");
            }
            return;
        }
        self.connections.lock().add_stranger(&connection);
        if tls::speaks(&connection, tls::MEMBER_ALPN) {
            return drop(self.joining.send(Joining::new(self.clone(), peer, connection)));
        }
        self.adopt(peer, connection);
    }

    /// Gives a stranger the window to send in. It then counts as a newcomer, unless it is expected.
    fn make_room_to_send(&self, connection: &Connection, is_expected: bool) {
        // Under the lock, so that it cannot undo a promotion.
        let mut connections = self.connections.lock();
        if connections.strangers.remove(connection.stable_id()) {
            connection.set_receive_window(VarInt::from_u32(STRANGER_WINDOW_BYTES as u32));
            if !is_expected {
                connections.add_stranger(connection);
            }
        }
    }

    /// Lifts a stranger's limits from a connection.
    fn promote(&self, connection: &Connection) {
        self.connections.lock().strangers.remove(connection.stable_id());
        self.sockets.relays.vouch(connection);
        // Permit for every stream at once, so that unread requests never hold up replies.
        let window = (Stream::ALL.len() + 1) * STREAM_WINDOW_BYTES;
        connection.set_receive_window(VarInt::from_u32(window as u32));
    }

    /// Two nodes keep one connection: the newer, since the older may be to a process that died. If
    /// they dialled each other at once, both keep the one that the lesser identity dialled.
    fn adopt(self: &Arc<Self>, peer: Identity, connection: Connection) {
        tokio::spawn(receiving::run(self.clone(), peer, connection.clone()));
        if peer == self.identity && connection.side() == Side::Server {
            return;
        }
        let preferred = if self.identity < peer { Side::Client } else { Side::Server };
        let mut connections = self.connections.lock();
        if let Some((old, since)) = connections.by_peer.get(&peer) {
            let crossed = since.elapsed() < CROSSING && old.close_reason().is_none();
            if crossed && old.side() == preferred && connection.side() != preferred {
                return close(&connection, "we are connected already");
            }
            close(old, "a newer connection replaces this one");
        }
        connections.by_peer.insert(peer, (connection, Instant::now()));
        drop(connections);
        self.changes.fetch_add(1, Ordering::Relaxed);
        self.connected.notify_waiters();
        self.queue.push(Input::Connected(peer));
    }

    fn forget(&self, peer: &Identity, connection: &Connection) {
        let is_other = |other: &Connection| other.stable_id() != connection.stable_id();
        let mut connections = self.connections.lock();
        connections.strangers.remove(connection.stable_id());
        if connections.by_peer.get(peer).is_some_and(|(current, _)| !is_other(current)) {
            connections.by_peer.remove(peer);
            self.changes.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn connection(&self, peer: &Identity) -> Option<Connection> {
        let connections = self.connections.lock();
        let (connection, _) = connections.by_peer.get(peer)?;
        connection.close_reason().is_none().then(|| connection.clone())
    }

    async fn await_connection(&self, peer: &Identity) -> Connection {
        loop {
            let connected = self.connected.notified();
            match self.connection(peer) {
                Some(connection) => return connection,
                None => connected.await,
            }
        }
    }
}
