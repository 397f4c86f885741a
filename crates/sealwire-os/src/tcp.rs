//! TCP connections that carry another protocol's packets.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// After a restart all clients come back at once. The system may cap this.
const BACKLOG: u32 = 4096;

/// An IPv6 socket serves IPv4 too, and a port is taken even while its last connections linger.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6()? } else { TcpSocket::new_v4()? };
    if address.is_ipv6() {
        socket2::SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Has each write leave at once. Where the system allows it, it also takes little more than
/// `unsent_bytes` ahead of what the network carries, so that a queue forms where it can be seen.
pub fn keep_prompt(stream: &TcpStream, unsent_bytes: u32) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_notsent_lowat(unsent_bytes).ok();
    #[cfg(not(target_os = "linux"))]
    let _ = unsent_bytes;
    stream.set_nodelay(true)
}
