//! The relay itself. It holds no key and no authority, and keeps nothing on disk.

mod access;
mod certificate;
mod crowd;
mod door;
mod meters;
mod rate;
mod switch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use crate::model::limits::relay::STRANGERS_DESCRIPTOR_SHARE;
use crate::model::options::relay::RelayOptions;
use crate::model::peer::check_address;
use crate::model::runtime::{bind, blocking};
use crate::{Error, Result};
use access::Access;
use certificate::Certificate;
use door::{Door, Port};
use switch::Switch;

/// After a failure to accept or to receive.
const ERROR_PAUSE: Duration = Duration::from_millis(10);

/// A running relay. Dropping it closes its ports and all its connections.
pub struct Relay {
    url: String,
    address: SocketAddr,
    monitor: Option<SocketAddr>,
    _tasks: JoinSet<()>,
}

impl Relay {
    /// Returns once it listens.
    pub async fn start(options: RelayOptions) -> Result<Self> {
        if options.allow.is_empty() {
            return Err(Error::Invalid(
                "a relay serves only the keys that it is given; allow one".into(),
            ));
        }
        if let Some(key) = options.allow.iter().find(|key| options.deny.contains(key)) {
            return Err(Error::Invalid(format!("{key} is both allowed and denied")));
        }
        let files = options.tls.clone();
        let certificate = blocking(move || files.map(Certificate::open).transpose()).await?;
        let listener = listen(&options.listen).await?;
        let address = listener.local_addr().map_err(Error::io("listen"))?;
        let udp = match &options.udp {
            Some(named) => Some(bind_udp(check_address(named.trim())?).await?),
            // Nodes behind most NATs still find each other without it.
            None => bind_udp(address.to_string())
                .await
                .inspect_err(|error| tracing::warn!(%error, "fewer nodes will find a direct path"))
                .ok(),
        };
        let scheme = if certificate.is_some() { "https" } else { "http" };
        let url = options.urls.first().map_or(format!("{scheme}://{address}"), ToString::to_string);

        let switch = Arc::new(Switch::new(&options));
        let door = Arc::new(Door::new(Access::new(&options), certificate, switch.clone()));
        let mut tasks = JoinSet::new();
        let mut monitor = None;
        if let Some(named) = &options.monitor {
            let listener = listen(named).await?;
            monitor = listener.local_addr().ok();
            tasks.spawn(door.clone().accept_all(listener, Port::Monitor));
        }
        let port = Port::Clients { shows_metrics: options.monitor.is_none() };
        tasks.spawn(door.clone().accept_all(listener, port));
        tasks.spawn(door.keep_certificate_fresh());
        if let Some(udp) = udp {
            tasks.spawn(reflect(udp, switch));
        }
        Ok(Self { url, address, monitor, _tasks: tasks })
    }

    /// The first that it was given, or else that of its own address.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where it answers `/metrics`, if that is not its own address.
    pub fn monitor_address(&self) -> Option<SocketAddr> {
        self.monitor
    }
}

async fn listen(address: &str) -> Result<TcpListener> {
    let address = check_address(address.trim())?;
    blocking(move || {
        bind(&address, sealwire_os::tcp::listen).map_err(Error::io(format!("listen on {address}")))
    })
    .await
}

async fn bind_udp(address: String) -> Result<UdpSocket> {
    blocking(move || {
        let bind = || {
            let socket = bind(&address, |address| sealwire_os::udp::bind(address, 1 << 20))?;
            socket.set_nonblocking(true)?;
            UdpSocket::from_std(socket)
        };
        bind().map_err(Error::io(format!("listen on UDP at {address}")))
    })
    .await
}

/// Tells each client where its UDP comes from. The answer takes the client's link, so nobody can have
/// the relay send a packet to someone else.
async fn reflect(udp: UdpSocket, switch: Arc<Switch>) {
    let mut packet = [0; 32];
    loop {
        match udp.recv_from(&mut packet).await {
            Ok((length, from)) => switch.reflect(&packet[..length], from),
            Err(_) => tokio::time::sleep(ERROR_PAUSE).await,
        }
    }
}

/// `most`, or less if this process may open few descriptors.
fn room_for_strangers(most: usize) -> usize {
    let share = sealwire_os::descriptor::limit().map(|limit| limit / STRANGERS_DESCRIPTOR_SHARE);
    share.map_or(most, |share| most.min(share as usize)).max(1)
}
