//! A session that carries this node's bursts to one peer, and brings back its answers.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use quinn::Connection;
use sealwire_proto::envelope::Stream;
use sealwire_proto::extension::{Extension, Present};
use sealwire_proto::internal::HeadExt;
use sealwire_proto::record::Entry;
use sealwire_proto::session::{Answer, Hello, Witnessed};
use sealwire_proto::{Head, Identity};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::receiving::OFFER_GAP;
use super::{FAREWELL, Network, close, dial, frame};
use crate::State;
use crate::engine::Query;
use crate::engine::{Input, SessionError, SessionEvent, SessionRequest};
use crate::model::limits::{ANSWER_BYTES_MAX, REDIAL_FIRST, REDIAL_LONGEST, STREAM_WINDOW_BYTES};

/// A peer is silent if nothing came in this time, although QUIC has probed it again and again.
const SILENCE: Duration = Duration::from_millis(500);
const UNANSWERED_PACKETS: u64 = 3;

pub async fn run(network: Arc<Network>, request: SessionRequest) {
    let SessionRequest {
        peer,
        session,
        addresses,
        persists,
        failures,
        held,
        offers,
        bursts,
        mut ended,
    } = request;
    let tell = |news| network.queue.push(Input::Session(peer, session, news));
    let connection = tokio::select! {
        _ = &mut ended => return,
        connection = reach(&network, peer, &addresses, failures, &tell), if persists => Some(connection),
        connection = async { network.connection(&peer) }, if !persists => connection,
    };
    let Some(connection) = connection else { return tell(SessionEvent::Ended(None)) };
    // The engine opens a session only to a peer that it has business with.
    network.promote(&connection);

    let streams = Stream::ALL
        .into_iter()
        .zip(bursts)
        .map(|(stream, bursts)| pump(&connection, stream, bursts));
    // A failed write is not the end: receipts that came before the close are still to be read.
    let pumps =
        async { (try_join_all(streams).await, std::future::pending::<Infallible>().await).1 };
    let failure = tokio::select! {
        biased;
        Err(failure) = listen(&network, &connection, peer, held, offers, &tell) => Some(failure),
        _ = &mut ended => None,
        never = pumps => match never {},
        never = replace_if_silent(&network, peer, &addresses, &connection) => match never {},
    };
    // A connection carries one session each way, so a new session needs a new connection.
    network.forget(&peer, &connection);
    match failure {
        Some(failure) => tell(SessionEvent::Ended(Some(failure))),
        None => drop(timeout(FAREWELL, connection.closed()).await),
    }
    close(&connection, "its session has ended");
}

/// Dials until there is a connection, whichever side makes it.
async fn reach(
    network: &Arc<Network>,
    peer: Identity,
    addresses: &[String],
    failures: u32,
    tell: &impl Fn(SessionEvent),
) -> Connection {
    let pause = |failures: u32| {
        let pause = REDIAL_FIRST.saturating_mul(1 << failures.saturating_sub(1).min(16));
        // Uneven, so that a swarm does not come back in step.
        sleep(pause.min(REDIAL_LONGEST).mul_f32(rand::random_range(0.5..1.0)))
    };
    let dialling = async {
        if failures > 0 {
            pause(failures).await;
        }
        for failures in failures.. {
            match dial(&network.sockets, peer, addresses).await {
                Ok(connection) => network.adopt(peer, connection),
                Err(failure) => tell(SessionEvent::Failed(failure)),
            }
            if addresses.is_empty() {
                break;
            }
            pause(failures + 1).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        connection = network.await_connection(&peer) => connection,
        connection = dialling => connection,
    }
}

/// A restarted peer resets its old connections only if it has the same address again, which it has
/// not if it had dialled them or has moved. So a peer that falls silent is dialled anew.
async fn replace_if_silent(
    network: &Arc<Network>,
    peer: Identity,
    addresses: &[String],
    connection: &Connection,
) -> Infallible {
    let counts = || {
        let stats = connection.stats();
        (stats.udp_rx.datagrams, stats.udp_tx.ios)
    };
    let mut last_heard = counts();
    while !addresses.is_empty() {
        sleep(SILENCE.max(4 * connection.rtt())).await;
        let (heard, said) = counts();
        if heard != last_heard.0 {
            last_heard = (heard, said);
        } else if said >= last_heard.1 + UNANSWERED_PACKETS {
            // A peer that was only busy answers here before it can finish a handshake.
            let speaks = async {
                while counts().0 == heard {
                    sleep(REDIAL_FIRST).await;
                }
            };
            tokio::select! {
                biased;
                () = speaks => {}
                dialled = dial(&network.sockets, peer, addresses) => match dialled {
                    Ok(newer) => network.adopt(peer, newer),
                    Err(failure) => tracing::debug!(%peer, cause = failure.cause, "a peer is silent"),
                }
            }
        }
    }
    std::future::pending().await
}

async fn listen(
    network: &Network,
    connection: &Connection,
    peer: Identity,
    held: Option<Head>,
    offers: Option<watch::Receiver<Option<Head>>>,
    tell: &impl Fn(SessionEvent),
) -> Result<Infallible, SessionError> {
    let lost = |error: io::Error| match connection.close_reason() {
        Some(reason) => SessionError::passing(format!(
            "the connection was lost: {}",
            crate::model::text::printable(&reason.to_string())
        )),
        None => SessionError::passing(format!("its answers ended: {error}")),
    };
    let (mut hello, mut answers) =
        connection.open_bi().await.map_err(|error| lost(error.into()))?;
    let wants_witness = offers.as_ref().map(|_| Present);
    let greeting = Hello { wants_witness, ..Hello::new(held) };
    frame::write_words(&mut hello, &greeting).await.map_err(lost)?;
    // Dropping the set ends the task.
    let mut offering = tokio::task::JoinSet::new();
    if let Some(offers) = offers {
        offering.spawn(offer_heads(hello, offers));
    }
    let mut queued = 0;
    loop {
        // The engine's queue has no bound of its own, and a peer can answer without end.
        if queued > STREAM_WINDOW_BYTES {
            drop(network.queue.query::<State>(Query::State).await);
            queued = 0;
        }
        let (answer, size) =
            frame::read_words(&mut answers, ANSWER_BYTES_MAX).await.map_err(lost)?;
        queued += size + size_of::<Input>();
        tell(match answer {
            Answer::Receipt(receipt) => {
                let receipt = receipt.verify(&peer, &network.verifier);
                SessionEvent::Receipt(Box::new(
                    receipt.ok_or_else(|| SessionError::lasting("it sent a false receipt"))?,
                ))
            }
            Answer::Pause(task) => SessionEvent::Pause(task),
            Answer::Resume(task) => SessionEvent::Resume(task),
            Answer::PassedOn(revoked) => SessionEvent::PassedOn(revoked),
            Answer::Skipped(skipped) => match read_witnessed(network, &skipped.0)? {
                Some(answer) => SessionEvent::Witnessed(answer),
                None => continue,
            },
            Answer::Rejected(verdict) => {
                return Err(SessionError::lasting(format!(
                    "it rejected a burst as {}",
                    verdict.code
                )));
            }
            Answer::RolledBack => {
                return Err(SessionError::lasting(crate::engine::PEER_ROLLED_BACK));
            }
        });
    }
}

/// A new session begins with the last head again, since its witness may have restarted.
async fn offer_heads(
    mut stream: quinn::SendStream,
    mut offers: watch::Receiver<Option<Head>>,
) -> io::Result<()> {
    loop {
        let head = *offers.borrow_and_update();
        if let Some(head) = head {
            frame::write_words(&mut stream, &head).await?;
            sleep(OFFER_GAP).await;
        }
        if offers.changed().await.is_err() {
            return Ok(());
        }
    }
}

/// Only this node's own signature can show that it was rolled back.
fn read_witnessed(
    network: &Network,
    extension: &Extension,
) -> Result<Option<Witnessed>, SessionError> {
    let is_own = |head: &Head| head.is_signed_by(&network.identity, &network.verifier);
    match Witnessed::from_extension(extension) {
        Ok(None) => Ok(None),
        Ok(Some(answer)) if answer.heads.iter().all(is_own) => Ok(Some(answer)),
        _ => Err(SessionError::lasting("it showed a head that this node never signed")),
    }
}

async fn pump(
    connection: &Connection,
    stream: Stream,
    mut bursts: UnboundedReceiver<Arc<Entry>>,
) -> io::Result<()> {
    let mut open = None;
    while let Some(entry) = bursts.recv().await {
        let Some(burst) = entry.burst() else { continue };
        let open = match &mut open {
            Some(open) => open,
            None => open.insert(open_stream(connection, stream).await?),
        };
        frame::write_burst(open, burst.bytes().clone(), entry.payloads()).await?;
    }
    Ok(())
}

pub async fn open_stream(connection: &Connection, stream: Stream) -> io::Result<quinn::SendStream> {
    let mut open = connection.open_uni().await?;
    // Answers keep the default of 0, and so go first.
    open.set_priority(match stream {
        Stream::Control => -1,
        Stream::Requests | Stream::Replies => -2,
        Stream::LargeRequests | Stream::LargeReplies => -3,
    })?;
    open.write_all(&[stream as u8]).await?;
    Ok(open)
}
