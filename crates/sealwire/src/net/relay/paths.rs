//! The socket under QUIC's relayed connections. Each route has a made-up address there, and its
//! datagrams take the direct path while that works, and the relay otherwise.

use std::io::{self, IoSliceMut};
use std::net::{Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use tokio::sync::{Notify, mpsc, watch};

use super::direct::socket::{DirectSocket, Tag};
use super::frame::{Frame, RouteId};
use super::link::Link;
use crate::model::limits::relay::{DATAGRAM_BYTES, INBOX_FRAMES};
use crate::net::socket::AlwaysWritable;

/// `100::/64`, which no network carries (RFC 6666).
const PREFIX: u128 = 0x0100 << 112;
/// The port of routes that this node has dialled. Those of its own relays follow.
pub const CALLERS_PORT: u16 = 1;
/// The most that quinn sends at once.
const SEGMENTS_SENT: usize = 10;
/// With this, each of quinn's buffers holds the most that UDP delivers at once.
const SEGMENTS_RECEIVED: usize = 64;

pub struct Paths {
    routes: RwLock<HashMap<SocketAddr, Arc<Route>>>,
    /// To the relays at which this node is a host, in the order of their ports.
    pub homes: RwLock<Vec<Arc<Link>>>,
    inbox: mpsc::Sender<Arrival>,
    arrivals: Mutex<mpsc::Receiver<Arrival>>,
    changes: AtomicU64,
}

/// Datagrams for QUIC, each but the last `stride` long.
pub struct Arrival {
    pub from: SocketAddr,
    pub stride: usize,
    pub bytes: Bytes,
}

/// One QUIC connection's way to its peer.
pub struct Route {
    pub id: RouteId,
    pub link: Arc<Link>,
    /// Whether this node dialled the peer or knows it. A stranger learns no address of this node's.
    pub is_known: watch::Sender<bool>,
    pub sending: Mutex<Sending>,
    /// Wakes the search for a direct path.
    pub news: Notify,
}

#[derive(Default)]
pub struct Sending {
    pub direct: Option<DirectPath>,
    /// Since the search last looked.
    pub has_sent: bool,
    pub was_relinked: bool,
    last_datagram: Vec<u8>,
}

#[derive(Clone)]
pub struct DirectPath {
    pub socket: Arc<DirectSocket>,
    pub to: SocketAddr,
    pub tag: Tag,
}

/// Keeps a route in the table.
pub struct Listed {
    pub route: Arc<Route>,
    paths: Arc<Paths>,
}

impl Route {
    pub fn address(&self) -> SocketAddr {
        Paths::address(self.link.port, self.id)
    }

    fn send(&self, bytes: &[u8], stride: usize) {
        let mut sending = self.sending.lock();
        let last = bytes.chunks(stride).next_back().unwrap_or_default();
        sending.last_datagram.clear();
        sending.last_datagram.extend_from_slice(last);
        let Some(DirectPath { socket, to, tag }) = sending.direct.clone() else {
            drop(sending);
            return send_by_relay(&self.link, self.id, bytes, stride);
        };
        if !std::mem::replace(&mut sending.has_sent, true) {
            self.news.notify_one();
        }
        drop(sending);
        socket.send_datagrams(to, tag, bytes, stride);
    }

    /// QUIC waits twice as long after each loss, and cannot be told that a path is back. So its last
    /// datagram is sent again, whose acknowledgement ends that wait.
    pub fn repeat_last(&self) {
        let last = self.sending.lock().last_datagram.clone();
        if !last.is_empty() {
            self.send(&last, last.len());
        }
    }

    /// Tells the relay that a known caller is no guest.
    pub fn vouch(&self) {
        if *self.is_known.borrow() && !self.link.is_callers() {
            self.link.outbox.push(&Frame::Vouch(self.id));
        }
    }
}

fn send_by_relay(link: &Link, route: RouteId, bytes: &[u8], stride: usize) {
    let route = if link.is_callers() { 0 } else { route };
    let bytes = Bytes::copy_from_slice(bytes);
    link.outbox.push(&Frame::Datagrams { route, stride: stride as u16, bytes });
}

impl Paths {
    pub fn new() -> Arc<Self> {
        let (inbox, arrivals) = mpsc::channel(INBOX_FRAMES);
        Arc::new(Self {
            routes: RwLock::default(),
            homes: RwLock::default(),
            inbox,
            arrivals: Mutex::new(arrivals),
            changes: AtomicU64::new(0),
        })
    }

    pub fn address(port: u16, route: RouteId) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from_bits(PREFIX | u128::from(route)).into(), port)
    }

    /// The link and the route that a made-up address at one of this node's own relays stands for.
    pub fn home_of(&self, address: SocketAddr) -> Option<(Arc<Link>, RouteId)> {
        let SocketAddr::V6(address) = address else { return None };
        let route = RouteId::try_from(address.ip().to_bits() ^ PREFIX).ok()?;
        let place = address.port().checked_sub(CALLERS_PORT + 1)?;
        Some((self.homes.read().get(usize::from(place))?.clone(), route))
    }

    pub fn list(self: &Arc<Self>, link: Arc<Link>, id: RouteId) -> Listed {
        link.routes.fetch_add(1, Ordering::Relaxed);
        let is_known = watch::Sender::new(link.is_callers());
        let route = Route { id, link, is_known, sending: Mutex::default(), news: Notify::new() };
        let route = Arc::new(route);
        self.routes.write().insert(route.address(), route.clone());
        Listed { route, paths: self.clone() }
    }

    pub fn route(&self, address: SocketAddr) -> Option<Arc<Route>> {
        self.routes.read().get(&address).cloned()
    }

    pub fn routes_of(&self, link: &Arc<Link>) -> Vec<Arc<Route>> {
        if link.is_callers() {
            let id = link.hello.lock().route();
            return Vec::from_iter(self.route(Self::address(link.port, id)));
        }
        self.routes.read().values().filter(|route| route.link.port == link.port).cloned().collect()
    }

    pub fn close_links(&self) {
        self.homes.read().iter().for_each(|link| link.close());
        self.routes.read().values().for_each(|route| route.link.close());
    }

    /// One end of `route` has a new link, and so perhaps a new address.
    pub fn note_relinked(&self, route: &Route) {
        route.vouch();
        route.repeat_last();
        route.sending.lock().was_relinked = true;
        route.news.notify_one();
    }

    /// If QUIC is far behind, it is dropped, as by a socket.
    pub fn deliver(&self, arrival: Arrival) {
        // quinn would never get through datagrams of no length, and each costs it the same.
        if (1..=DATAGRAM_BYTES).contains(&arrival.stride)
            && arrival.bytes.len() <= arrival.stride * SEGMENTS_RECEIVED
        {
            drop(self.inbox.try_send(arrival));
        }
    }

    /// It rises whenever a route changes its path, or a link its state.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let Self { route, paths } = self;
        let mut routes = paths.routes.write();
        // A caller may have begun another connection on the same route.
        if routes.get(&route.address()).is_some_and(|listed| Arc::ptr_eq(listed, route)) {
            routes.remove(&route.address());
        }
        route.link.routes.fetch_sub(1, Ordering::Relaxed);
        if route.link.is_callers() {
            route.link.close();
        } else {
            // Or a caller could keep its place at the relay after a revocation, and gather more.
            route.link.outbox.push(&Frame::Release(route.id));
        }
    }
}

impl std::fmt::Debug for Paths {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Paths")
    }
}

impl AsyncUdpSocket for Paths {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let Transmit { destination, contents, segment_size, .. } = *transmit;
        let stride = segment_size.unwrap_or(contents.len()).max(1);
        if let Some(route) = self.route(destination) {
            route.send(contents, stride);
        } else if let Some((link, route)) = self.home_of(destination) {
            // A caller costs no entry here until it has finished its handshake.
            send_by_relay(&link, route, contents, stride);
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let arrival = ready!(self.arrivals.lock().poll_recv(context));
        let Arrival { from, stride, bytes } = arrival.expect("this holds a sender");
        let len = bytes.len().min(buffers[0].len());
        buffers[0][..len].copy_from_slice(&bytes[..len]);
        meta[0] = RecvMeta { addr: from, len, stride, ecn: None, dst_ip: None };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(Self::address(0, 0))
    }

    fn max_transmit_segments(&self) -> usize {
        SEGMENTS_SENT
    }

    fn max_receive_segments(&self) -> usize {
        SEGMENTS_RECEIVED
    }
}
