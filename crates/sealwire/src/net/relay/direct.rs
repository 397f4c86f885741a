//! Moving a relayed connection to a direct path, and back when that fails.
//!
//! Both ends name their addresses inside the connection, where the relay can neither read nor change
//! them, and probe each other's at the same time. That opens a way through most NATs.

pub mod fuzzing;
pub mod probe;
mod search;
pub mod socket;

use std::convert::Infallible;
use std::future::pending;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use quinn::Connection;
use sealwire_proto::Identity;
use sealwire_proto::cbor::Wire;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::link::Link;
use super::paths::{DirectPath, Paths, Route};
use crate::model::limits::relay::{CANDIDATES_MAX, PROBE_INTERVAL, SEARCH_INTERVAL};
use crate::net::socket::Fabric;
use probe::Keys;
use search::Search;
use socket::DirectSocket;

pub struct Direct {
    identity: Identity,
    fabric: Fabric,
    paths: Arc<Paths>,
    /// Bound when it is first needed.
    socket: Mutex<Option<Arc<DirectSocket>>>,
    is_stopped: watch::Sender<bool>,
}

impl Direct {
    pub fn new(identity: Identity, fabric: Fabric, paths: Arc<Paths>) -> Arc<Self> {
        let is_stopped = watch::Sender::new(false);
        Arc::new(Self { identity, fabric, paths, socket: Mutex::default(), is_stopped })
    }

    /// From now on, all routes take their relays.
    pub fn stop(&self) {
        self.is_stopped.send_replace(true);
        self.socket.lock().take();
    }

    pub fn is_stopped(&self) -> bool {
        *self.is_stopped.borrow()
    }

    /// Keeps `route` on the best path that `connection` has.
    pub async fn search(&self, route: &Route, connection: &Connection) -> Infallible {
        let mut is_stopped = self.is_stopped.subscribe();
        tokio::select! {
            biased;
            () = async { drop(is_stopped.wait_for(|is_stopped| *is_stopped).await) } => {}
            _ = self.follow(route, connection) => {}
        }
        self.set_path(route, None);
        pending().await
    }

    async fn socket(&self) -> Arc<DirectSocket> {
        loop {
            let bind = || DirectSocket::bind(self.identity, &self.fabric, self.paths.clone());
            let bound = {
                let mut socket = self.socket.lock();
                socket.clone().map_or_else(|| bind().map(|new| socket.insert(new).clone()), Ok)
            };
            match bound {
                Ok(socket) => return socket,
                Err(error) => tracing::debug!(%error, "has no UDP socket for direct paths"),
            }
            sleep(SEARCH_INTERVAL).await;
        }
    }

    /// Returns once the connection has ended.
    async fn follow(&self, route: &Route, connection: &Connection) -> Option<Infallible> {
        route.is_known.subscribe().wait_for(|is_known| *is_known).await.ok()?;
        let keys = Keys::of(connection)?;
        let socket = self.socket().await;
        let mut probes = socket.listen(keys.clone(), route.address());
        let mut search = Search::new(Instant::now());
        loop {
            let (has_sent, was_relinked) = {
                let mut sending = route.sending.lock();
                (sending.has_sent, std::mem::take(&mut sending.was_relinked))
            };
            if was_relinked {
                search.hurry(Instant::now());
            }
            let due = search.due(has_sent);
            tokio::select! {
                // Answers that have come count before the silence does.
                biased;
                (from, probe) = probes.next() => if is_usable(from, is_local(&route.link)) {
                    search.handle_probe(from, probe, Instant::now());
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    route.sending.lock().has_sent = false;
                    search.handle_timeout(Instant::now());
                    if search.path().is_none() {
                        let own = own_addresses(&route.link, &socket);
                        drop(connection.send_datagram(own.encode().into()));
                    }
                }
                announced = connection.read_datagram() => {
                    let named = Vec::<String>::decode(&announced.ok()?).unwrap_or_default();
                    search.handle_addresses(usable(&named, is_local(&route.link)), Instant::now());
                }
                () = route.news.notified() => {}
            }
            for (to, probe) in search.take_probes() {
                socket.send(to, &keys.seal(&probe), None);
            }
            let path =
                search.path().map(|to| DirectPath { socket: socket.clone(), to, tag: keys.theirs });
            self.set_path(route, path);
        }
    }

    fn set_path(&self, route: &Route, path: Option<DirectPath>) {
        let to = path.as_ref().map(|path| path.to);
        let old = std::mem::replace(&mut route.sending.lock().direct, path);
        if old.map(|old| old.to) != to {
            tracing::debug!(direct = ?to, relay = route.link.url(), "a connection changes its path");
            self.paths.note_change();
            route.repeat_last();
        }
    }
}

/// Where the peer might reach this node. It also asks the relay again where it sees the socket.
fn own_addresses(link: &Link, socket: &DirectSocket) -> Vec<String> {
    let mut state = link.state.lock();
    let Some(admission) = state.admission.clone() else { return Vec::new() };
    let is_due = state.last_reflected.is_none_or(|last| last.elapsed() >= PROBE_INTERVAL / 2);
    if is_due && !admission.is_proxied {
        state.last_reflected = Some(Instant::now());
        socket.send(admission.remote, &admission.token, None);
    }
    let at_own_port = |ip| SocketAddr::new(ip, socket.port);
    // If the relay hears no UDP, the guess is that the NAT keeps the port, as many do.
    let guess = admission.public.filter(|_| !admission.is_proxied).map(at_own_port);
    let mut all = vec![at_own_port(admission.local)];
    all.extend(state.reflection.or(guess));
    all.dedup();
    all.iter().map(SocketAddr::to_string).collect()
}

/// Whether the relay is on this machine, so that the peer may be too.
fn is_local(link: &Link) -> bool {
    link.state.lock().admission.as_ref().is_some_and(|it| it.local.is_loopback() && !it.is_proxied)
}

/// A peer cannot have this node probe a group, a link-local service, or its own machine.
fn is_usable(address: SocketAddr, is_local: bool) -> bool {
    let ip = address.ip().to_canonical();
    let is_special = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_special || ip.is_multicast() || ip.is_unspecified() || (ip.is_loopback() && !is_local))
}

fn usable(named: &[String], is_local: bool) -> Vec<SocketAddr> {
    let parsed = named.iter().filter_map(|address| address.parse().ok()).map(socket::canonical);
    parsed.filter(|address| is_usable(*address, is_local)).take(CANDIDATES_MAX).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_names_only_a_few_ordinary_addresses() {
        let unfit = [
            "169.254.1.1:1",
            "224.0.0.1:1",
            "0.0.0.0:1",
            "[::ffff:127.0.0.1]:1",
            "[fe80::1]:1",
            "x",
        ];
        assert_eq!(usable(&unfit.map(String::from), false), []);
        assert_eq!(usable(&unfit.map(String::from), true), ["127.0.0.1:1".parse().unwrap()]);
        assert_eq!(usable(&vec!["10.0.0.1:1".into(); 100], false).len(), CANDIDATES_MAX);
    }
}
