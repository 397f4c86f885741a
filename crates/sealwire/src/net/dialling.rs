//! One attempt to connect to a peer, at all of its addresses.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use quinn::Connection;
use sealwire_proto::Identity;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::socket::Sockets;
use crate::engine::SessionError;
use crate::model::limits::{HANDSHAKE_TIMEOUT, RELAY_REDIAL_LONGEST};
use crate::model::relay::RelayUrl;

/// How long one address gets before the next is tried as well.
const DIAL_STAGGER: Duration = Duration::from_millis(250);

/// Connects to whichever of `names` answers first. Each is resolved anew, and waits for no other.
pub async fn dial(
    sockets: &Sockets,
    peer: Identity,
    names: &[String],
) -> Result<Connection, SessionError> {
    Dial::new(sockets, peer, names).run().await
}

pub struct Dial<'a> {
    sockets: &'a Sockets,
    peer: Identity,
    direct: Vec<&'a str>,
    relays: Vec<RelayUrl>,
    has_standby: bool,
    has_relay: bool,
    /// For a look-up, and for each direct address.
    pub timeout: Duration,
}

impl<'a> Dial<'a> {
    pub fn new(sockets: &'a Sockets, peer: Identity, names: &'a [String]) -> Self {
        let relays: Vec<_> = names.iter().filter_map(|name| name.parse().ok()).collect();
        let direct = names.iter().map(String::as_str).filter(|name| !RelayUrl::is_meant(name));
        let may_dial = relays.is_empty() || !sockets.relays.is_only();
        Self {
            sockets,
            peer,
            direct: direct.filter(|_| may_dial).collect(),
            has_standby: names.len() > 1,
            has_relay: !relays.is_empty(),
            relays,
            timeout: HANDSHAKE_TIMEOUT,
        }
    }

    /// `None` if the peer has no direct address.
    pub fn without_relays(self) -> Option<Self> {
        (!self.direct.is_empty()).then_some(Self { relays: Vec::new(), ..self })
    }

    /// Its error says what each address got.
    pub async fn run(&self) -> Result<Connection, SessionError> {
        let mut look_ups: FuturesUnordered<_> =
            self.direct.iter().map(|name| self.resolve(name)).collect();
        let mut attempts = FuturesUnordered::new();
        let mut next_turn = Instant::now();
        // Direct addresses get a head start, but only one, however many there are.
        let turns =
            (u32::from(!self.direct.is_empty())..).map(|turn| next_turn + DIAL_STAGGER * turn);
        for (url, turn) in self.relays.iter().zip(turns) {
            attempts.push(self.connect_through(url, turn).boxed());
        }
        let mut failures = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(resolved) = look_ups.next() => match resolved {
                    Ok(addresses) => for address in addresses {
                        let turn = next_turn.max(Instant::now());
                        next_turn = turn + DIAL_STAGGER;
                        attempts.push(self.connect(address, turn).boxed());
                    },
                    Err(failure) => failures.push(failure),
                },
                Some(attempt) = attempts.next() => match attempt {
                    Ok(connection) => return Ok(connection),
                    Err(failure) => failures.push(failure),
                },
                else => break,
            }
        }
        if failures.is_empty() {
            let cause = "it has no address here, and has not connected to this node";
            return Err(SessionError::passing(cause));
        }
        let causes: Vec<_> = failures.iter().map(|failure| failure.cause.as_str()).collect();
        let is_lasting = failures.iter().all(|failure| failure.is_lasting);
        Err(SessionError { cause: causes.join("; "), is_lasting })
    }

    async fn resolve(&self, name: &str) -> Result<Vec<SocketAddr>, SessionError> {
        let found = timeout(self.timeout, self.sockets.resolver.resolve(name)).await;
        let found = found.unwrap_or_else(|_| Err("the look-up has not answered".into()));
        found.map_err(|why| SessionError::passing(format!("cannot resolve {name}: {why}")))
    }

    async fn connect(
        &self,
        address: SocketAddr,
        turn: Instant,
    ) -> Result<Connection, SessionError> {
        await_turn(turn).await;
        let mut last = SessionError::passing(format!(
            "nothing answers on UDP at {address}; is it serving there?"
        ));
        let connecting = async {
            loop {
                match self.sockets.connect(self.peer, address, self.has_relay).await {
                    // A standby that refuses now may take over while a dead address is still tried.
                    Err(failure) if self.has_standby && !failure.is_lasting => last = failure,
                    ended => return ended,
                }
                sleep(DIAL_STAGGER).await;
            }
        };
        let ended = timeout(self.timeout, connecting).await;
        ended.unwrap_or(Err(last))
    }

    async fn connect_through(
        &self,
        url: &RelayUrl,
        turn: Instant,
    ) -> Result<Connection, SessionError> {
        await_turn(turn).await;
        loop {
            let ended = self.sockets.relays.connect(self.sockets, self.peer, url).await;
            // The relay may be back while a dead address is still tried.
            let has_time = self.has_standby && turn.elapsed() + RELAY_REDIAL_LONGEST < self.timeout;
            match ended {
                Err(failure) if has_time && !failure.is_lasting => {
                    sleep(RELAY_REDIAL_LONGEST).await
                }
                ended => return ended,
            }
        }
    }
}

async fn await_turn(turn: Instant) {
    // A timer would add its millisecond to every first connection.
    if turn > Instant::now() {
        sleep_until(turn).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::{Arc, Barrier};

    use super::*;
    use crate::net::resolver::Resolver;
    use crate::testing::Swarm;

    #[tokio::test]
    async fn a_stalled_look_up_holds_up_no_other_name_and_is_not_repeated() {
        let swarm = Swarm::new();
        let tools = swarm.node().start().await.unwrap();
        let address = tools.address().unwrap();
        let caller = swarm.node();
        let mut sockets = Sockets::new(caller.key.as_ref().unwrap(), caller.fabric.clone());
        let release = Arc::new(Barrier::new(2));
        let stalls = Arc::new(AtomicUsize::new(0));
        let shared = (release.clone(), stalls.clone());
        sockets.resolver = Resolver::new(Arc::new(move |name| {
            let (release, stalls) = &shared;
            if name == "stalls:1" && stalls.fetch_add(1, Ordering::SeqCst) == 0 {
                release.wait();
            }
            Ok(vec![address])
        }));
        let names = ["stalls:1".to_owned(), "answers:1".to_owned()];
        for _ in 0..3 {
            dial(&sockets, tools.identity(), &names).await.unwrap();
        }
        assert!(dial(&sockets, tools.identity(), &names[..1]).now_or_never().is_none());

        release.wait();
        dial(&sockets, tools.identity(), &names[..1]).await.unwrap();
        assert_eq!(stalls.load(Ordering::SeqCst), 1, "the late answer was used");
    }
}
