//! UDP in memory.

use std::collections::{HashMap, HashSet};
use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use sealwire_proto::Identity;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::net::socket::{AlwaysWritable, Fabric};

/// Datagrams that wait at one socket. Further ones are dropped, as by a real one.
const BUFFERED_DATAGRAMS: usize = 4096;

type Datagram = (SocketAddr, Vec<u8>);

#[derive(Debug, Default)]
pub struct Wire(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    sockets: HashMap<SocketAddr, (Identity, Sender<Datagram>)>,
    isolated: HashSet<Identity>,
    last_dialler: u32,
}

impl Wire {
    /// Binding an address again takes it over, as a restarted node must.
    pub fn fabric(self: &Arc<Self>) -> Fabric {
        let wire = self.clone();
        Arc::new(move |owner, mut address| {
            let mut state = wire.0.lock();
            if address.port() == 0 {
                state.last_dialler += 1;
                let ip = Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + state.last_dialler);
                address = SocketAddr::new(ip.into(), 1);
            }
            let (sender, receiver) = channel(BUFFERED_DATAGRAMS);
            state.sockets.insert(address, (owner, sender));
            Ok(Arc::new(Socket {
                wire: wire.clone(),
                owner,
                address,
                receiver: Mutex::new(receiver),
            }))
        })
    }

    pub fn isolate(&self, node: Identity, is_isolated: bool) {
        let isolated = &mut self.0.lock().isolated;
        if is_isolated {
            isolated.insert(node)
        } else {
            isolated.remove(&node)
        };
    }
}

#[derive(Debug)]
struct Socket {
    wire: Arc<Wire>,
    owner: Identity,
    address: SocketAddr,
    receiver: Mutex<Receiver<Datagram>>,
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let state = self.wire.0.lock();
        if let Some((receiver, socket)) = state.sockets.get(&transmit.destination)
            && !(state.isolated.contains(receiver) || state.isolated.contains(&self.owner))
        {
            drop(socket.try_send((self.address, transmit.contents.to_vec())));
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        // A socket whose address was taken over hears nothing more.
        let Some((addr, datagram)) = ready!(self.receiver.lock().poll_recv(cx)) else {
            return Poll::Pending;
        };
        let len = datagram.len().min(buffers[0].len());
        buffers[0][..len].copy_from_slice(&datagram[..len]);
        meta[0] = RecvMeta { addr, len, stride: len, ecn: None, dst_ip: None };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}
