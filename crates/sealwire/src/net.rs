//! QUIC connections: who is connected, who may connect, and dialling. A connection grants nothing.

pub mod frame;
mod outdated;
mod receiving;
pub mod sending;
pub mod socket;
mod throttle;
mod tls;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use quinn::{Connection, Endpoint, Incoming, Side, VarInt};
use sealwire_proto::envelope::Stream;
use sealwire_proto::{Identity, Keypair, Verifier};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::engine::queue::Queue;
use crate::engine::{Input, SessionError, SessionRequest};
use crate::model::limits::{
    CONNECTIONS_MAX, HANDSHAKE_TIMEOUT, LARGE_FRAMES_BYTES, STRANGER_CONNECTIONS_MAX,
    STREAM_WINDOW_BYTES,
};
use socket::{Fabric, Sockets};
use throttle::Throttle;

/// What a handshake costs this side, about.
const HANDSHAKE_CPU: Duration = Duration::from_micros(400);
/// Two connections that begin this close together, one from each side, are a simultaneous dial.
const CROSSING: Duration = Duration::from_secs(1);
/// How long one address gets before the next is tried as well.
const DIAL_STAGGER: Duration = Duration::from_millis(250);
/// How long last words get to reach the peer before a connection is closed under them.
const FAREWELL: Duration = Duration::from_millis(500);

pub struct Network {
    identity: Identity,
    sockets: Sockets,
    queue: Arc<Queue>,
    verifier: Arc<Verifier>,
    connections: Mutex<Connections>,
    connected: Notify,
    /// Apart, so that strangers' costly frames cannot keep a known peer from connecting again.
    handshakes: Arc<Throttle>,
    strangers: Arc<Throttle>,
    outdated_callers: Mutex<outdated::Callers>,
    large_frames: Arc<Semaphore>,
    strangers_frames: Arc<Semaphore>,
    /// Each receiving session holds a receiver, so that a shutdown can wait for its last answers.
    answering: watch::Sender<()>,
}

#[derive(Default)]
struct Connections {
    by_peer: HashMap<Identity, (Connection, Instant)>,
    /// Oldest first.
    strangers: VecDeque<Connection>,
}

/// Closes a connection with words that its peer shows to its user.
fn close(connection: &Connection, reason: &str) {
    connection.close(VarInt::default(), reason.as_bytes());
}

impl Network {
    pub fn new(key: &Keypair, fabric: Fabric, queue: Arc<Queue>) -> Arc<Self> {
        Arc::new(Self {
            identity: key.identity(),
            sockets: Sockets::new(key, fabric),
            queue,
            verifier: Arc::default(),
            connections: Mutex::default(),
            connected: Notify::new(),
            strangers: Throttle::new(),
            handshakes: Throttle::new(),
            outdated_callers: Mutex::default(),
            large_frames: Arc::new(Semaphore::new(LARGE_FRAMES_BYTES)),
            strangers_frames: Arc::new(Semaphore::new(frame::FRAME_BYTES_MAX)),
            answering: watch::Sender::new(()),
        })
    }

    pub fn listen(self: &Arc<Self>, address: SocketAddr) -> std::io::Result<SocketAddr> {
        let endpoint = self.sockets.listen(address)?;
        let address = endpoint.local_addr()?;
        tokio::spawn(self.clone().accept_all(endpoint));
        Ok(address)
    }

    /// Opens the sessions that the engine asks for, until it is gone.
    pub async fn open_sessions(self: Arc<Self>, mut requests: UnboundedReceiver<SessionRequest>) {
        while let Some(request) = requests.recv().await {
            tokio::spawn(sending::run(self.clone(), request));
        }
    }

    /// In order of identity.
    pub fn connected_peers(&self) -> Vec<(Identity, SocketAddr, Duration)> {
        let connections = self.connections.lock();
        let describe = |(peer, (connection, _)): (&Identity, &(Connection, _))| {
            (*peer, connection.remote_address(), connection.rtt())
        };
        let mut peers: Vec<_> = connections.by_peer.iter().map(describe).collect();
        peers.sort_unstable();
        peers
    }

    /// Waits for the last answers to arrive, once the engine has closed.
    pub async fn say_farewell(&self) {
        drop(timeout(FAREWELL, self.answering.closed()).await);
        // Only long enough for the closing packets to leave: QUIC would linger for three round trips.
        let endpoints = self.sockets.close();
        let idle = futures_util::future::join_all(endpoints.iter().map(Endpoint::wait_idle));
        drop(timeout(Duration::from_millis(1), idle).await);
    }

    pub fn close(&self) {
        self.sockets.close();
    }

    async fn accept_all(self: Arc<Self>, endpoint: Endpoint) {
        while let Some(incoming) = endpoint.accept().await {
            let backlog = self.handshakes.backlog();
            // Without its log it would only keep a dialler from the node that has taken over.
            if self.queue.is_refusing() || endpoint.open_connections() >= CONNECTIONS_MAX {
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
        if outdated::turn_away(&connection) {
            if self.outdated_callers.lock().is_news(peer, Instant::now()) {
                let address = connection.remote_address();
                tracing::warn!(%peer, %address, "a caller runs Sealwire 1, and must be upgraded");
            }
            return;
        }
        let mut connections = self.connections.lock();
        connections.strangers.push_back(connection.clone());
        if connections.strangers.len() > STRANGER_CONNECTIONS_MAX {
            connections.strangers.pop_front().inspect(|oldest| close(oldest, "too many strangers"));
        }
        drop(connections);
        self.adopt(peer, connection);
    }

    /// Lifts a stranger's limits from a connection.
    fn promote(&self, connection: &Connection) {
        // Permit for every stream at once, so that unread requests never hold up replies.
        let window = (Stream::ALL.len() + 1) * STREAM_WINDOW_BYTES;
        connection.set_receive_window(VarInt::from_u32(window as u32));
        self.connections
            .lock()
            .strangers
            .retain(|other| other.stable_id() != connection.stable_id());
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
        self.connected.notify_waiters();
        self.queue.push(Input::Connected(peer));
    }

    fn forget(&self, peer: &Identity, connection: &Connection) {
        let is_other = |other: &Connection| other.stable_id() != connection.stable_id();
        let mut connections = self.connections.lock();
        connections.strangers.retain(is_other);
        if connections.by_peer.get(peer).is_some_and(|(current, _)| !is_other(current)) {
            connections.by_peer.remove(peer);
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

/// Connects to whichever of `addresses` answers first. Names are resolved anew each time.
pub async fn dial(
    sockets: &Sockets,
    peer: Identity,
    addresses: &[String],
) -> Result<Connection, SessionError> {
    let mut failure =
        SessionError::passing("it has no address here, and has not connected to this node");
    let mut resolved = Vec::new();
    for address in addresses {
        match tokio::net::lookup_host(address).await {
            Ok(found) => resolved.extend(found),
            Err(error) => {
                failure = SessionError::passing(format!("cannot resolve {address}: {error}"))
            }
        }
    }
    resolved.sort_by_key(SocketAddr::is_ipv6);
    let has_standby = addresses.len() > 1;
    let attempt = |(turn, address)| async move {
        if turn > 0 {
            sleep(DIAL_STAGGER * turn).await;
        }
        let silent = |_| {
            SessionError::passing(format!(
                "nothing answers on UDP at {address}; is it serving there?"
            ))
        };
        let mut refusal = None;
        let connect = async {
            loop {
                match sockets.connect(peer, address).await {
                    // A standby that refuses now may take over while a dead address is still tried.
                    Err(failure) if has_standby && !failure.is_lasting => refusal = Some(failure),
                    ended => return ended,
                }
                sleep(DIAL_STAGGER).await;
            }
        };
        let ended = timeout(HANDSHAKE_TIMEOUT, connect).await;
        ended.map_err(|elapsed| refusal.unwrap_or_else(|| silent(elapsed)))?
    };
    let mut attempts: FuturesUnordered<_> = (0..).zip(resolved).map(attempt).collect();
    let mut is_lasting = !attempts.is_empty();
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(connection) => return Ok(connection),
            Err(failed) => (is_lasting, failure) = (is_lasting && failed.is_lasting, failed),
        }
    }
    Err(SessionError { is_lasting, ..failure })
}
