//! UDP sockets, with the options that must be set before they are bound.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};

use socket2::{Domain, Socket, Type};

/// An IPv6 socket serves IPv4 too. `buffer_bytes` is for each direction, and the system may cap it.
pub fn bind(address: SocketAddr, buffer_bytes: usize) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_recv_buffer_size(buffer_bytes)?;
    socket.set_send_buffer_size(buffer_bytes)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// Differs between two hosts that can bind one address at the same time, such as two machines or two
/// containers. It outlasts a process, but may not outlast a boot.
pub fn host() -> Vec<u8> {
    let mut host = rustix::system::uname().nodename().to_bytes().to_vec();
    // Only Linux has these, and there a name may be shared.
    host.extend(std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    let network = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    host.extend(network.as_os_str().as_encoded_bytes());
    host
}

/// This machine's address on its route to `host`. It sends nothing there.
pub fn address_towards(host: &str, port: u16) -> io::Result<IpAddr> {
    let addresses = (host, port).to_socket_addrs()?;
    let to = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = UdpSocket::bind((if to.is_ipv6() { "::" } else { "0.0.0.0" }, 0))?;
    socket.connect(to)?;
    Ok(socket.local_addr()?.ip())
}
