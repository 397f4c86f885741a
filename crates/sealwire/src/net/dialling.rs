//! One attempt to connect to a peer, at all of its addresses.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use quinn::Connection;
use sealwire_proto::Identity;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::socket::Sockets;
use crate::engine::SessionError;
use crate::model::limits::HANDSHAKE_TIMEOUT;

/// How long one address gets before the next is tried as well.
const DIAL_STAGGER: Duration = Duration::from_millis(250);

/// Connects to whichever of `names` answers first. Each is resolved anew, and waits for no other.
pub async fn dial(
    sockets: &Sockets,
    peer: Identity,
    names: &[String],
) -> Result<Connection, SessionError> {
    let has_standby = names.len() > 1;
    let mut look_ups: FuturesUnordered<_> =
        names.iter().map(|name| resolve(sockets, name)).collect();
    let mut attempts = FuturesUnordered::new();
    let mut next_turn = Instant::now();
    let mut failures = Vec::new();
    loop {
        tokio::select! {
            biased;
            Some(resolved) = look_ups.next() => match resolved {
                Ok(addresses) => for address in addresses {
                    let turn = next_turn.max(Instant::now());
                    next_turn = turn + DIAL_STAGGER;
                    attempts.push(connect(sockets, peer, address, turn, has_standby));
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

async fn resolve(sockets: &Sockets, name: &str) -> Result<Vec<SocketAddr>, SessionError> {
    let found = timeout(HANDSHAKE_TIMEOUT, sockets.resolver.resolve(name)).await;
    let found = found.unwrap_or_else(|_| Err("the look-up has not answered".into()));
    found.map_err(|why| SessionError::passing(format!("cannot resolve {name}: {why}")))
}

async fn connect(
    sockets: &Sockets,
    peer: Identity,
    address: SocketAddr,
    turn: Instant,
    has_standby: bool,
) -> Result<Connection, SessionError> {
    // A timer would add its millisecond to every first connection.
    if turn > Instant::now() {
        sleep_until(turn).await;
    }
    let mut last =
        SessionError::passing(format!("nothing answers on UDP at {address}; is it serving there?"));
    let connecting = async {
        loop {
            match sockets.connect(peer, address).await {
                // A standby that refuses now may take over while a dead address is still tried.
                Err(failure) if has_standby && !failure.is_lasting => last = failure,
                ended => return ended,
            }
            sleep(DIAL_STAGGER).await;
        }
    };
    let ended = timeout(HANDSHAKE_TIMEOUT, connecting).await;
    ended.unwrap_or(Err(last))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::{Arc, Barrier};

    use futures_util::FutureExt;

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
