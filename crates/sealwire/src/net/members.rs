//! Members' connections. They have a protocol name of their own, so that any number can share a key
//! with each other, with the service or with one of its peers, and displace nobody.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use quinn::Connection;
use sealwire_proto::{Identity, Keypair};
use tokio::time::{sleep, timeout};

use super::dialling::Dial;
use super::pipe::Pipe;
use super::socket::{Fabric, Sockets};
use super::{Network, close, tls};
use crate::engine::SessionError;
use crate::model::limits::HANDSHAKE_TIMEOUT;
use crate::model::relay::RelaySettings;

/// QUIC waits ever longer between its own attempts, and a member has only seconds to come back.
const ATTEMPT_INTERVAL: Duration = Duration::from_millis(500);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);

/// One that has dialled this node as a member. It counts as a stranger until it is promoted.
pub struct Joining {
    pub key: Identity,
    connection: Connection,
    network: Arc<Network>,
}

impl Joining {
    pub(super) fn new(network: Arc<Network>, key: Identity, connection: Connection) -> Self {
        Self { key, connection, network }
    }

    pub async fn pipe(&self) -> Option<Pipe> {
        let (send, receive) =
            timeout(HANDSHAKE_TIMEOUT, self.connection.accept_bi()).await.ok()?.ok()?;
        Some(Pipe::new(tokio::io::join(receive, send)))
    }

    pub fn promote(&self) {
        self.network.promote(&self.connection);
    }
}

impl Drop for Joining {
    fn drop(&mut self) {
        self.network.connections.lock().strangers.remove(self.connection.stable_id());
        close(&self.connection, "the link has ended");
    }
}

/// A member's own socket.
pub struct Dialler(Sockets);

impl Dialler {
    /// It blocks.
    pub fn new(key: &Keypair, fabric: Fabric, relays: &RelaySettings) -> crate::Result<Self> {
        let mut sockets = Sockets::new(key, fabric);
        sockets.relays.configure(relays)?;
        sockets.tls.protocols = vec![tls::MEMBER_ALPN.to_vec()];
        Ok(Self(sockets))
    }

    /// Dials wherever `addresses` says each time, until `service` answers. `note` is told of each
    /// failure, and may end the wait.
    pub async fn reach<E>(
        &self,
        service: Identity,
        addresses: impl AsyncFn() -> Vec<String>,
        mut note: impl FnMut(SessionError) -> Result<(), E>,
    ) -> Result<Pipe, E> {
        let mut attempts = FuturesUnordered::new();
        let mut next = std::pin::pin!(sleep(Duration::ZERO));
        let mut pause = ATTEMPT_INTERVAL / 8;
        loop {
            tokio::select! {
                Some(attempt) = attempts.next() => match attempt {
                    Ok(pipe) => return Ok(pipe),
                    Err(error) => note(error)?,
                },
                () = &mut next => {
                    attempts.push(self.attempt(service, &addresses));
                    pause = (2 * pause).min(ATTEMPT_INTERVAL);
                    next.set(sleep(pause));
                }
            }
        }
    }

    async fn attempt(
        &self,
        service: Identity,
        addresses: impl AsyncFn() -> Vec<String>,
    ) -> Result<Pipe, SessionError> {
        let addresses = addresses().await;
        if addresses.is_empty() {
            return Err(SessionError::passing("it has not said where it listens"));
        }
        let mut dial = Dial::new(&self.0, service, &addresses);
        dial.timeout = ATTEMPT_TIMEOUT;
        let connection = Dialled(dial.run().await?);
        connection.0.set_receive_window(quinn::VarInt::MAX);
        let (send, receive) = connection.0.open_bi().await.map_err(SessionError::passing)?;
        Ok(Pipe::new(tokio::io::join(receive, send)).holding(connection))
    }

    /// Gives the closing packets a moment to leave.
    pub async fn close(&self) {
        self.0.close_and_flush().await;
    }
}

/// Closes a member's connection. One through a relay would outlast its last stream.
struct Dialled(Connection);

impl Drop for Dialled {
    fn drop(&mut self) {
        close(&self.0, "the link has ended");
    }
}
