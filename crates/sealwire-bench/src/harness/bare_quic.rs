//! quinn alone, between two processes: messages on one stream, each answered by one byte.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use quinn::{Endpoint, EndpointConfig, RecvStream, SendStream, TokioRuntime, TransportConfig};
use rustls::pki_types::PrivateKeyDer;
use socket2::{Domain, Socket, Type};

use super::child::{Child, Parent, Role};

/// As a node sets them, so that the baseline has the same advantages on loopback.
const DATAGRAM_BYTES: u16 = 6500;
const BUFFER_BYTES: u32 = 4 << 20;

pub const ROLE: Role = Role { name: "bare-quic", run: |parent| Box::pin(serve(parent)) };

/// Runs `work` on a runtime of one thread, where quinn is at its fastest.
pub async fn on_one_thread<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (result, finished) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || drop(result.send(runtime.block_on(work()))));
    finished.await?
}

fn endpoint(server: Option<quinn::ServerConfig>) -> Result<Endpoint> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_recv_buffer_size(BUFFER_BYTES as usize)?;
    socket.set_send_buffer_size(BUFFER_BYTES as usize)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    let mut config = EndpointConfig::default();
    config.max_udp_payload_size(DATAGRAM_BYTES)?;
    Ok(Endpoint::new(config, server, socket.into(), Arc::new(TokioRuntime))?)
}

fn transport() -> Arc<TransportConfig> {
    let mut discovery = quinn::MtuDiscoveryConfig::default();
    discovery.upper_bound(DATAGRAM_BYTES);
    let mut transport = TransportConfig::default();
    transport.mtu_discovery_config(Some(discovery)).stream_receive_window(BUFFER_BYTES.into());
    Arc::new(transport)
}

pub struct Connection {
    messages: tokio::sync::Mutex<SendStream>,
    answers: tokio::sync::Mutex<RecvStream>,
    message: Bytes,
    _server: Child,
}

impl Connection {
    pub async fn open(message: Bytes) -> Result<Self> {
        let server = Child::start(&ROLE, &message.len())?;
        let (address, certificate): (SocketAddr, Vec<u8>) = server.receive().await?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.into())?;
        let mut client = quinn::ClientConfig::with_root_certificates(Arc::new(roots))?;
        client.transport_config(transport());
        let connection = endpoint(None)?.connect_with(client, address, "localhost")?.await?;
        let (messages, answers) = connection.open_bi().await?;
        Ok(Self { messages: messages.into(), answers: answers.into(), message, _server: server })
    }

    /// Sends the message, and waits until the other side has read all of it.
    pub async fn exchange(&self) -> Result<()> {
        self.messages.lock().await.write_chunk(self.message.clone()).await?;
        Ok(self.answers.lock().await.read_exact(&mut [0]).await?)
    }
}

async fn serve(mut parent: Parent) -> Result<()> {
    let length: usize = parent.receive().await?;
    on_one_thread(async move || {
        let own = rcgen::generate_simple_self_signed(["localhost".into()])?;
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        let mut server = quinn::ServerConfig::with_single_cert(vec![own.cert.der().clone()], key)?;
        server.transport_config(transport());
        let endpoint = endpoint(Some(server))?;
        parent.tell(&(endpoint.local_addr()?, own.cert.der().to_vec()))?;

        let connection = endpoint.accept().await.context("the endpoint has closed")?.await?;
        let (mut answers, mut messages) = connection.accept_bi().await?;
        let mut missing = length;
        while let Ok(Some(chunk)) = messages.read_chunk(missing, true).await {
            missing -= chunk.bytes.len();
            if missing == 0 {
                answers.write_all(&[1]).await?;
                missing = length;
            }
        }
        Ok(())
    })
    .await
}
