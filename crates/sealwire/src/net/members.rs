//! Members' connections. They have a protocol name of their own, so that any number can share a key
//! with each other, with the service or with one of its peers, and displace nobody.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use quinn::Connection;
use sealwire_proto::{Identity, Keypair};
use tokio::time::{sleep, timeout};

use super::pipe::Pipe;
use super::socket::{Fabric, Sockets};
use super::{Network, close, dial, tls};
use crate::engine::SessionError;
use crate::model::limits::HANDSHAKE_TIMEOUT;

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
    pub fn new(key: &Keypair, fabric: Fabric) -> Self {
        let mut sockets = Sockets::new(key, fabric);
        sockets.tls.protocols = vec![tls::MEMBER_ALPN.to_vec()];
        Self(sockets)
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
        let silent = |_| {
            SessionError::passing(format!("nothing answers on UDP at {}", addresses.join(", ")))
        };
        let connection = timeout(ATTEMPT_TIMEOUT, dial(&self.0, service, &addresses))
            .await
            .map_err(silent)??;
        connection.set_receive_window(quinn::VarInt::MAX);
        let (send, receive) = connection.open_bi().await.map_err(SessionError::passing)?;
        Ok(Pipe::new(tokio::io::join(receive, send)))
    }

    /// Gives the closing packets a moment to leave.
    pub async fn close(&self) {
        for endpoint in self.0.close() {
            drop(timeout(Duration::from_millis(1), endpoint.wait_idle()).await);
        }
    }
}
