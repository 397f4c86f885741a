//! What every part asks of the async runtime: blocking work, and a port.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use crate::{Error, Result};

/// A node that has just stopped in this process keeps its port while QUIC drains.
const PORT_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Stopped)?
}

pub async fn bind<T>(address: &str, listen: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    let resolved = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let address = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let start = tokio::time::Instant::now();
    loop {
        match listen(address) {
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse && start.elapsed() < PORT_TIMEOUT =>
            {
                tokio::time::sleep(PORT_TIMEOUT / 50).await;
            }
            listening => return listening,
        }
    }
}
