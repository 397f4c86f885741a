//! The one UDP socket of all direct paths. Each packet begins with a tag that names its connection, so
//! it may come from any address.

use std::future::poll_fn;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use quinn::AsyncUdpSocket;
use quinn::udp::{RecvMeta, Transmit};
use sealwire_proto::Identity;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::probe::{Keys, Probe};
use crate::model::limits::relay::PROBE_INTERVAL;
use crate::net::relay::paths::{Arrival, Paths};
use crate::net::socket::Fabric;

pub type Tag = [u8; 8];
/// A tag, and one of the two kinds.
pub const HEADER_BYTES: usize = size_of::<Tag>() + 1;
const DATAGRAM: u8 = 0;
pub const PROBE: u8 = 1;
/// The most that UDP delivers at once.
const READ_BYTES: usize = 64 << 10;
/// Further probes for one route are dropped.
const PROBES_WAITING_MAX: usize = 16;

type Listeners = RwLock<HashMap<Tag, Listener>>;

pub struct DirectSocket {
    udp: Arc<dyn AsyncUdpSocket>,
    pub port: u16,
    is_ipv6: bool,
    listeners: Arc<Listeners>,
    reading: AbortHandle,
}

pub(super) struct Listener {
    pub keys: Keys,
    /// The address that QUIC knows the route by.
    pub route: SocketAddr,
    pub probes: mpsc::Sender<(SocketAddr, Probe)>,
}

/// The probes for one route. Its datagrams are taken for as long as this lasts.
pub struct Probes {
    tag: Tag,
    listeners: Arc<Listeners>,
    received: mpsc::Receiver<(SocketAddr, Probe)>,
}

/// An IPv6 socket shows IPv4 addresses as mapped ones.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => SocketAddr::new(ip.into(), address.port()),
        IpAddr::V6(_) => address,
    }
}

impl DirectSocket {
    pub fn bind(owner: Identity, fabric: &Fabric, paths: Arc<Paths>) -> io::Result<Arc<Self>> {
        let bind = |ip: IpAddr| fabric(owner, SocketAddr::new(ip, 0));
        let udp =
            bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into()))?;
        let local = udp.local_addr()?;
        let listeners = Arc::<Listeners>::default();
        let reading = tokio::spawn(read(udp.clone(), listeners.clone(), paths)).abort_handle();
        Ok(Arc::new(Self { udp, port: local.port(), is_ipv6: local.is_ipv6(), listeners, reading }))
    }

    pub fn listen(&self, keys: Keys, route: SocketAddr) -> Probes {
        let (probes, received) = mpsc::channel(PROBES_WAITING_MAX);
        let tag = keys.ours;
        self.listeners.write().insert(tag, Listener { keys, route, probes });
        Probes { tag, listeners: self.listeners.clone(), received }
    }

    /// What the system has no room or route for is lost, like any datagram.
    pub fn send(&self, to: SocketAddr, contents: &[u8], segment_size: Option<usize>) {
        let destination = match to {
            SocketAddr::V4(to) if self.is_ipv6 => {
                SocketAddr::new(to.ip().to_ipv6_mapped().into(), to.port())
            }
            _ => to,
        };
        let transmit = Transmit { destination, ecn: None, contents, segment_size, src_ip: None };
        drop(self.udp.try_send(&transmit));
    }

    pub fn send_datagrams(&self, to: SocketAddr, tag: Tag, bytes: &[u8], stride: usize) {
        let at_once = self.udp.max_transmit_segments();
        for batch in bytes.chunks(stride * at_once) {
            let mut packets = Vec::with_capacity(batch.len() + at_once * HEADER_BYTES);
            for datagram in batch.chunks(stride) {
                packets.extend_from_slice(&tag);
                packets.push(DATAGRAM);
                packets.extend_from_slice(datagram);
            }
            self.send(to, &packets, (batch.len() > stride).then_some(HEADER_BYTES + stride));
        }
    }
}

impl Drop for DirectSocket {
    fn drop(&mut self) {
        self.reading.abort();
    }
}

impl Probes {
    pub async fn next(&mut self) -> (SocketAddr, Probe) {
        self.received.recv().await.expect("its sender is listed until this is dropped")
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.listeners.write().remove(&self.tag);
    }
}

async fn read(udp: Arc<dyn AsyncUdpSocket>, listeners: Arc<Listeners>, paths: Arc<Paths>) {
    let mut buffer = vec![0; READ_BYTES];
    loop {
        // A flood must not keep the runtime's other tasks waiting.
        tokio::task::coop::consume_budget().await;
        let mut meta = [RecvMeta::default()];
        let received = poll_fn(|context| {
            udp.poll_recv(context, &mut [IoSliceMut::new(&mut buffer)], &mut meta)
        });
        if received.await.is_err() {
            tokio::time::sleep(PROBE_INTERVAL).await;
            continue;
        }
        let [RecvMeta { addr, len, stride, .. }] = meta;
        let sorted = sort(&listeners.read(), canonical(addr), &buffer[..len], stride.max(1));
        for (from, bytes) in sorted {
            let stride = stride - HEADER_BYTES;
            paths.deliver(Arrival { from, stride, bytes: bytes.into() });
        }
    }
}

/// Hands on the probes among `packets`, and returns each route's run of datagrams.
pub(super) fn sort(
    listeners: &HashMap<Tag, Listener>,
    from: SocketAddr,
    packets: &[u8],
    stride: usize,
) -> Vec<(SocketAddr, Vec<u8>)> {
    let mut runs: Vec<(SocketAddr, Vec<u8>)> = Vec::new();
    for packet in packets.chunks(stride) {
        let Some((tag, [kind, datagram @ ..])) = packet.split_first_chunk() else { continue };
        let Some(listener) = listeners.get::<Tag>(tag) else { continue };
        if *kind == DATAGRAM {
            match runs.last_mut().filter(|(route, _)| *route == listener.route) {
                Some((_, run)) => run.extend_from_slice(datagram),
                None => runs.push((listener.route, datagram.to_vec())),
            }
        } else if let Some(probe) = listener.keys.open(packet) {
            drop(listener.probes.try_send((from, probe)));
        }
    }
    runs
}
