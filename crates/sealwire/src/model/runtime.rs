//! What every part asks of the async runtime: blocking work, and a port.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// A node that has just stopped keeps its port while QUIC drains.
const PORT_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Stopped)?
}

/// It blocks.
pub fn bind<T>(address: &str, listen: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    let address = resolve(address)?;
    let start = Instant::now();
    loop {
        match listen(address) {
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse && start.elapsed() < PORT_TIMEOUT =>
            {
                std::thread::sleep(PORT_TIMEOUT / 200);
            }
            listening => return listening,
        }
    }
}

/// Where `address` would be bound. It blocks.
pub fn resolve(address: &str) -> io::Result<SocketAddr> {
    let resolved = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    resolved.ok_or(io::ErrorKind::AddrNotAvailable.into())
}
