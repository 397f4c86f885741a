//! UDP sockets and quinn's settings.

use std::fmt::Display;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use aws_lc_rs::hmac;
use parking_lot::Mutex;
use quinn::{
    AsyncUdpSocket, Connection, Endpoint, EndpointConfig, Runtime, TokioRuntime, TransportConfig,
    VarInt,
};
use quinn_proto::HashedConnectionIdGenerator;
use sealwire_proto::envelope::Stream;
use sealwire_proto::{Digest, Identity, Keypair};
use tokio::time::timeout;

use super::outdated;
use super::relay::Relays;
use super::resolver::Resolver;
use super::tls::{KeyCheck, Tls};
use crate::engine::SessionError;
use crate::model::limits::{
    FIRST_WINDOW_BYTES, IDLE_TIMEOUT, KEEP_ALIVE, KEEP_ALIVE_WITH_RELAY, STREAM_WINDOW_BYTES,
};
use crate::model::text::printable;

/// Linux caps this silently at `net.core.rmem_max` and `wmem_max`.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// quinn sends ten datagrams in one system call, and together they must stay under 64 KiB.
const DATAGRAM_BYTES_MAX: u16 = 6500;

/// Binds a node's socket: a real one, or one of `sealwire::testing`'s.
pub type Fabric =
    Arc<dyn Fn(Identity, SocketAddr) -> io::Result<Arc<dyn AsyncUdpSocket>> + Send + Sync>;

pub fn udp() -> Fabric {
    Arc::new(|_, address| {
        let bind = || sealwire_os::udp::bind(address, SOCKET_BUFFER_BYTES);
        TokioRuntime.wrap_udp_socket(sealwire_os::spares::with(bind)?)
    })
}

pub(super) fn transport() -> TransportConfig {
    let mut discovery = quinn::MtuDiscoveryConfig::default();
    discovery.upper_bound(DATAGRAM_BYTES_MAX);
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(VarInt::from_u32(1))
        .max_concurrent_uni_streams(VarInt::from_u32(Stream::ALL.len() as u32))
        .stream_receive_window(VarInt::from_u32(STREAM_WINDOW_BYTES as u32))
        .receive_window(VarInt::from_u32(FIRST_WINDOW_BYTES as u32))
        .datagram_receive_buffer_size(None)
        .mtu_discovery_config(Some(discovery))
        .initial_rtt(Duration::from_millis(50))
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok());
    transport
}

/// The listening socket may be bound to one interface, so dialling has its own for each IP version.
pub struct Sockets {
    key: Keypair,
    fabric: Fabric,
    pub(super) tls: Tls,
    pub(super) resolver: Resolver,
    pub(super) relays: Relays,
    transport: Arc<TransportConfig>,
    /// For dialling a peer that also has a relay.
    transport_with_relay: Arc<TransportConfig>,
    /// `None` once closed.
    endpoints: Mutex<Option<Endpoints>>,
}

#[derive(Default)]
struct Endpoints {
    listening: Option<Endpoint>,
    dialling: [Option<Endpoint>; 2],
    relayed: Option<Endpoint>,
}

impl Sockets {
    pub fn new(key: &Keypair, fabric: Fabric) -> Self {
        let mut with_relay = transport();
        with_relay.keep_alive_interval(Some(KEEP_ALIVE_WITH_RELAY));
        let endpoints = Mutex::new(Some(Endpoints::default()));
        Self {
            key: key.clone(),
            relays: Relays::new(key, fabric.clone()),
            fabric,
            tls: Tls::new(key),
            resolver: Resolver::system(),
            transport: Arc::new(transport()),
            transport_with_relay: Arc::new(with_relay),
            endpoints,
        }
    }

    fn endpoint(
        &self,
        socket: impl FnOnce() -> io::Result<Arc<dyn AsyncUdpSocket>>,
        server: Option<quinn::ServerConfig>,
        place: impl FnOnce(&mut Endpoints) -> &mut Option<Endpoint>,
    ) -> io::Result<Endpoint> {
        let mut endpoints = self.endpoints.lock();
        let place = place(endpoints.as_mut().ok_or(io::ErrorKind::NotConnected)?);
        if let Some(endpoint) = place {
            return Ok(endpoint.clone());
        }
        let socket = socket()?;
        let endpoint = Endpoint::new_with_abstract_socket(
            endpoint_config(&self.key, &sealwire_os::udp::host(), socket.local_addr()?),
            server,
            socket,
            Arc::new(TokioRuntime),
        );
        Ok(place.insert(endpoint?).clone())
    }

    pub(super) fn server(&self, transport: Arc<TransportConfig>) -> quinn::ServerConfig {
        let mut server = quinn::ServerConfig::with_crypto(self.tls.server());
        server
            .transport_config(transport)
            .max_incoming(4096)
            .incoming_buffer_size(64 << 10)
            .incoming_buffer_size_total(16 << 20);
        server
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<Endpoint> {
        let bind = || (self.fabric)(self.key.identity(), address);
        self.endpoint(bind, Some(self.server(self.transport.clone())), |all| &mut all.listening)
    }

    /// The one endpoint of all connections that began at a relay.
    #[cfg(feature = "relay")]
    pub(super) fn relayed(&self, socket: Arc<dyn AsyncUdpSocket>) -> io::Result<Endpoint> {
        self.endpoint(|| Ok(socket), None, |all| &mut all.relayed)
    }

    pub async fn connect(
        &self,
        peer: Identity,
        address: SocketAddr,
        has_relay: bool,
    ) -> Result<Connection, SessionError> {
        let any = if address.is_ipv6() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        let bind = || (self.fabric)(self.key.identity(), SocketAddr::new(any, 0));
        let endpoint =
            self.endpoint(bind, None, |all| &mut all.dialling[usize::from(address.is_ipv6())]);
        let endpoint = endpoint.map_err(|error| cannot_connect(&address, &error))?;
        let transport = if has_relay { &self.transport_with_relay } else { &self.transport };
        self.handshake(&endpoint, transport.clone(), peer, address, &address).await
    }

    /// `place` is what errors call `address`.
    pub(super) async fn handshake(
        &self,
        endpoint: &Endpoint,
        transport: Arc<TransportConfig>,
        peer: Identity,
        address: SocketAddr,
        place: &(impl Display + Sync),
    ) -> Result<Connection, SessionError> {
        let check = KeyCheck::expecting(peer);
        let mut client = quinn::ClientConfig::new(self.tls.client(check.clone()));
        client.transport_config(transport);
        let connecting = endpoint.connect_with(client, address, "sealwire");
        let connecting = connecting.map_err(|error| cannot_connect(place, &error))?;
        let connection = connecting.await.map_err(|error| match check.impostor.get() {
            Some(other) => SessionError::lasting(format!(
                "the node at {place} is {other}; check the identity and the address"
            )),
            None => cannot_connect(place, &error),
        })?;
        if outdated::turn_away(&connection) {
            return Err(SessionError::lasting(format!(
                "the node at {place} runs Sealwire 1, and must be upgraded to version 2"
            )));
        }
        Ok(connection)
    }

    /// Closes every connection, and gives up the ports and the relays.
    pub fn close(&self) -> Vec<Endpoint> {
        let Some(Endpoints { listening, dialling, relayed }) = self.endpoints.lock().take() else {
            return Vec::new();
        };
        let all: Vec<_> = dialling.into_iter().chain([listening, relayed]).flatten().collect();
        all.iter().for_each(|endpoint| endpoint.close(VarInt::default(), b"it is shutting down"));
        self.relays.close();
        all
    }

    /// Waits only for the closing packets to leave: QUIC would linger for three round trips.
    pub async fn close_and_flush(&self) {
        let endpoints = self.close();
        let idle = futures_util::future::join_all(endpoints.iter().map(Endpoint::wait_idle));
        drop(timeout(Duration::from_millis(1), idle).await);
        self.relays.flush().await;
    }
}

/// Whoever is at `place` can put words in `error`.
fn cannot_connect(place: &impl Display, error: &impl Display) -> SessionError {
    SessionError::passing(printable(&format!("cannot connect to {place}: {error}")))
}

/// Its secrets are the same at every start, so that a restarted node can reset its former connections
/// at once. They differ between hosts and addresses: quinn answers an unknown connection id with its
/// reset token, so one socket would hand anybody the means to end another's connections (RFC 9000
/// §21.11). A standby has the same key, and often the same address too, as in `0.0.0.0:7401`.
fn endpoint_config(key: &Keypair, host: &[u8], address: SocketAddr) -> EndpointConfig {
    let host = Digest::of(&[host]).0;
    let secret = |purpose: &[u8]| {
        Digest::of(&[purpose, key.seed(), &host, address.to_string().as_bytes()]).0
    };
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, &secret(b"sealwire stateless reset\0"));
    let id_key = u64::from_be_bytes(secret(b"sealwire connection ids\0").as_chunks().0[0]);
    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
    config.max_udp_payload_size(DATAGRAM_BYTES_MAX).expect("it is within QUIC's range");
    // The default of 20 ms would let 100 peers learn of a restart over two seconds.
    config.min_reset_interval(Duration::from_millis(1));
    config
}

/// For a socket that drops what it has no room for.
#[derive(Debug)]
pub struct AlwaysWritable;

impl quinn::UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_reset_token_outlasts_a_restart_and_belongs_to_one_socket() {
        let key = Keypair::from_seed(&[1; 32]);
        let token = |host: &str, address: &str| {
            let address = address.parse().unwrap();
            let config = Arc::new(endpoint_config(&key, host.as_bytes(), address));
            let mut endpoint = quinn_proto::Endpoint::new(config, None, false, None);
            // The header of a first packet for connection 7, which a dialling socket does not know.
            let mut packet = [&[0xc0, 0, 0, 0, 1, 8][..], &[7; 8], &[0, 0, 0x44, 0x9e]].concat();
            packet.resize(1200, 0);
            let mut answer = Vec::new();
            endpoint.handle(Instant::now(), address, None, None, packet[..].into(), &mut answer);
            *answer.last_chunk::<16>().expect("it answers with a reset")
        };
        assert_eq!(token("a", "0.0.0.0:7401"), token("a", "0.0.0.0:7401"));
        assert_ne!(token("a", "0.0.0.0:7401"), token("b", "0.0.0.0:7401"));
        assert_ne!(token("a", "0.0.0.0:7401"), token("a", "0.0.0.0:7402"));
    }
}
