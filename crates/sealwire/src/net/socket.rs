//! UDP sockets and quinn's settings.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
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

use super::outdated;
use super::resolver::Resolver;
use super::tls::{KeyCheck, Tls};
use crate::engine::SessionError;
use crate::model::limits::{FIRST_WINDOW_BYTES, IDLE_TIMEOUT, KEEP_ALIVE, STREAM_WINDOW_BYTES};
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

/// The listening socket may be bound to one interface, so dialling has its own for each IP version.
pub struct Sockets {
    key: Keypair,
    fabric: Fabric,
    pub(super) tls: Tls,
    pub(super) resolver: Resolver,
    transport: Arc<TransportConfig>,
    /// `None` once closed.
    endpoints: Mutex<Option<Endpoints>>,
}

#[derive(Default)]
struct Endpoints {
    listening: Option<Endpoint>,
    dialling: [Option<Endpoint>; 2],
}

impl Sockets {
    pub fn new(key: &Keypair, fabric: Fabric) -> Self {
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
        let endpoints = Mutex::new(Some(Endpoints::default()));
        Self {
            key: key.clone(),
            fabric,
            tls: Tls::new(key),
            resolver: Resolver::system(),
            transport: Arc::new(transport),
            endpoints,
        }
    }

    fn endpoint(
        &self,
        address: SocketAddr,
        server: Option<quinn::ServerConfig>,
        place: impl FnOnce(&mut Endpoints) -> &mut Option<Endpoint>,
    ) -> io::Result<Endpoint> {
        let mut endpoints = self.endpoints.lock();
        let place = place(endpoints.as_mut().ok_or(io::ErrorKind::NotConnected)?);
        if let Some(endpoint) = place {
            return Ok(endpoint.clone());
        }
        let socket = (self.fabric)(self.key.identity(), address)?;
        let endpoint = Endpoint::new_with_abstract_socket(
            endpoint_config(&self.key, &sealwire_os::udp::host(), socket.local_addr()?),
            server,
            socket,
            Arc::new(TokioRuntime),
        );
        Ok(place.insert(endpoint?).clone())
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<Endpoint> {
        let mut server = quinn::ServerConfig::with_crypto(self.tls.server());
        server
            .transport_config(self.transport.clone())
            .max_incoming(4096)
            .incoming_buffer_size(64 << 10)
            .incoming_buffer_size_total(16 << 20);
        self.endpoint(address, Some(server), |endpoints| &mut endpoints.listening)
    }

    pub async fn connect(
        &self,
        peer: Identity,
        address: SocketAddr,
    ) -> Result<Connection, SessionError> {
        let failed = |error: &dyn std::fmt::Display| {
            // Whoever is at the address can put words in this.
            SessionError::passing(printable(&format!("cannot connect to {address}: {error}")))
        };
        let any = if address.is_ipv6() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        let endpoint = self.endpoint(SocketAddr::new(any, 0), None, |all| {
            &mut all.dialling[usize::from(address.is_ipv6())]
        });
        let check = KeyCheck::expecting(peer);
        let mut client = quinn::ClientConfig::new(self.tls.client(check.clone()));
        client.transport_config(self.transport.clone());
        let connecting =
            endpoint.map_err(|error| failed(&error))?.connect_with(client, address, "sealwire");
        let connection = connecting.map_err(|error| failed(&error))?.await.map_err(|error| {
            match check.impostor.get() {
                Some(other) => SessionError::lasting(format!(
                    "the node at {address} is {other}; check the identity and the address"
                )),
                None => failed(&error),
            }
        })?;
        if outdated::turn_away(&connection) {
            return Err(SessionError::lasting(format!(
                "the node at {address} runs Sealwire 1, and must be upgraded to version 2"
            )));
        }
        Ok(connection)
    }

    /// Closes every connection, and gives up the ports.
    pub fn close(&self) -> Vec<Endpoint> {
        let Some(Endpoints { listening, dialling }) = self.endpoints.lock().take() else {
            return Vec::new();
        };
        let all: Vec<_> = dialling.into_iter().chain([listening]).flatten().collect();
        all.iter().for_each(|endpoint| endpoint.close(VarInt::default(), b"it is shutting down"));
        all
    }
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
