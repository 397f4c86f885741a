//! A session that carries this node's bursts to one peer, and brings back its answers.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use quinn::{Connection, ConnectionError};
use sealwire_proto::envelope::Stream;
use sealwire_proto::extension::{Extension, Present};
use sealwire_proto::internal::HeadExt;
use sealwire_proto::record::Entry;
use sealwire_proto::session::{Answer, Hello, Question, Witnessed};
use sealwire_proto::{Head, Identity};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::dialling::Dial;
use super::outages::QUIET_OUTAGE;
use super::receiving::OFFER_GAP;
use super::{FAREWELL, Network, close, dial, frame, was_turned_away};
use crate::State;
use crate::engine::Query;
use crate::engine::{Input, SessionError, SessionEvent, SessionRequest};
use crate::model::limits::{
    ANSWER_BYTES_MAX, DIAL_REST_LONGEST, HANDSHAKE_TIMEOUT, REDIAL_FIRST, REDIAL_LONGEST,
    RELAY_REDIAL_LONGEST, STREAM_WINDOW_BYTES,
};
use crate::model::relay::RelayUrl;
use crate::model::text::printable;

/// A peer is silent if nothing came in this time, although QUIC has probed it again and again.
const SILENCE: Duration = Duration::from_millis(500);
const UNANSWERED_PACKETS: u64 = 3;
/// The longest between two looks at whether a request waits for a peer with no address.
const LOOK_LONGEST: Duration = Duration::from_secs(8);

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
        questions,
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
        // First, since the peer closes this connection as soon as it has the direct one.
        never = replace_if_relayed(&network, peer, &addresses, &connection) => match never {},
        Err(failure) = listen(&network, &connection, peer, held, offers, questions, &tell) => Some(failure),
        _ = &mut ended => None,
        never = pumps => match never {},
        never = replace_if_silent(&network, peer, &addresses, &connection) => match never {},
    };
    // A connection carries one session each way, so a new session needs a new connection.
    network.forget(&peer, &connection);
    match failure {
        Some(failure) => {
            let is_turned_away =
                was_turned_away(&connection) && network.rebuffs.note(peer, Instant::now());
            // Callers that still wait are told of a lasting failure, but a post would not be.
            if is_turned_away || (failure.is_lasting && failures > 1) {
                network.report_outage(peer, &failure.cause).await;
            }
            tell(SessionEvent::Ended(Some(failure)));
        }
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
    let has_relay = addresses.iter().any(|address| RelayUrl::is_meant(address));
    let longest = if has_relay { RELAY_REDIAL_LONGEST } else { REDIAL_LONGEST };
    let pause = |failures: u32| {
        let pause = REDIAL_FIRST.saturating_mul(1 << failures.saturating_sub(1).min(16));
        // Uneven, so that a swarm does not come back in step.
        sleep(pause.min(longest).mul_f32(rand::random_range(0.5..1.0)))
    };
    let dialling = async {
        if failures > 0 {
            tokio::join!(pause(failures), network.pause_after_rebuff(peer));
        }
        let began = Instant::now();
        for failures in failures.. {
            match dial(&network.sockets, peer, addresses).await {
                Ok(connection) => network.adopt(peer, connection),
                Err(failure) => {
                    tell(SessionEvent::Failed(failure.clone()));
                    if addresses.is_empty() {
                        match await_call_back(network, peer, &failure.cause).await {}
                    }
                    if began.elapsed() >= QUIET_OUTAGE {
                        network.report_outage(peer, &failure.cause).await;
                    }
                }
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

/// A peer with no address can only be waited for. A request for it may come at any time.
async fn await_call_back(network: &Network, peer: Identity, cause: &str) -> Infallible {
    let mut pause = QUIET_OUTAGE;
    loop {
        sleep(pause).await;
        network.report_outage(peer, cause).await;
        pause = LOOK_LONGEST.min(pause * 2);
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
    loop {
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
            let redial = async {
                if addresses.is_empty() {
                    sleep(HANDSHAKE_TIMEOUT).await;
                    return Err(SessionError::passing("its connection has fallen silent"));
                }
                dial(&network.sockets, peer, addresses).await
            };
            tokio::select! {
                biased;
                () = speaks => {}
                dialled = redial => match dialled {
                    Ok(newer) => network.adopt(peer, newer),
                    Err(failure) => {
                        tracing::debug!(%peer, cause = failure.cause, "a peer is silent");
                        network.report_outage(peer, &failure.cause).await;
                    }
                }
            }
        }
    }
}

/// While a connection takes its relay, the peer's direct addresses are tried again, ever more seldom.
async fn replace_if_relayed(
    network: &Arc<Network>,
    peer: Identity,
    addresses: &[String],
    connection: &Connection,
) -> Infallible {
    let has_relay = addresses.iter().any(|address| RelayUrl::is_meant(address));
    let direct = Dial::new(&network.sockets, peer, addresses).without_relays();
    let Some(mut direct) = direct.filter(|_| has_relay) else {
        return std::future::pending().await;
    };
    // QUIC's own attempts come ever later.
    direct.timeout = REDIAL_LONGEST;
    let began = Instant::now();
    loop {
        sleep((began.elapsed() / 32).clamp(RELAY_REDIAL_LONGEST, DIAL_REST_LONGEST)).await;
        let (_, relay) = network.sockets.relays.path(connection);
        if relay.is_some()
            && let Ok(newer) = direct.run().await
        {
            network.adopt(peer, newer);
        }
    }
}

/// Why the peer's answers have ended.
async fn explain_loss(connection: &Connection, error: io::Error) -> SessionError {
    // A peer ends its answers before it closes, and only the close has its reason.
    if error.kind() == io::ErrorKind::UnexpectedEof {
        drop(timeout(FAREWELL, connection.closed()).await);
    }
    SessionError::passing(match connection.close_reason() {
        Some(ConnectionError::ApplicationClosed(closed)) => {
            format!(
                "it closed the connection: {}",
                printable(&String::from_utf8_lossy(&closed.reason))
            )
        }
        Some(ConnectionError::LocallyClosed) => "this node closed the connection".into(),
        Some(reason) => format!("the connection was lost: {}", printable(&reason.to_string())),
        None => format!("its answers ended: {error}"),
    })
}

async fn listen(
    network: &Network,
    connection: &Connection,
    peer: Identity,
    held: Option<Head>,
    offers: Option<watch::Receiver<Option<Head>>>,
    questions: UnboundedReceiver<u64>,
    tell: &impl Fn(SessionEvent),
) -> Result<Infallible, SessionError> {
    let greet = async {
        let (mut hello, answers) = connection.open_bi().await?;
        let wants_witness = offers.as_ref().map(|_| Present);
        frame::write_words(&mut hello, &Hello { wants_witness, ..Hello::new(held) }).await?;
        Ok((hello, answers))
    };
    let (hello, mut answers) = match greet.await {
        Ok(streams) => streams,
        Err(error) => return Err(explain_loss(connection, error).await),
    };
    tokio::select! {
        biased;
        () = network.await_trial(peer) => {}
        error = connection.closed() => return Err(explain_loss(connection, error.into()).await),
    }
    // Dropping the set ends the task.
    let mut asking = tokio::task::JoinSet::new();
    asking.spawn(ask(hello, offers, questions));
    let mut queued = 0;
    let mut has_delivered = false;
    loop {
        // The engine's queue has no bound of its own, and a peer can answer without end.
        if queued > STREAM_WINDOW_BYTES {
            drop(network.queue.query::<State>(Query::State).await);
            queued = 0;
        }
        let (answer, size) = match frame::read_words(&mut answers, ANSWER_BYTES_MAX).await {
            Ok(words) => words,
            Err(error) => return Err(explain_loss(connection, error).await),
        };
        queued += size + size_of::<Input>();
        tell(match answer {
            Answer::Receipt(receipt) => {
                if !has_delivered && !receipt.bursts.is_empty() {
                    has_delivered = true;
                    network.rebuffs.forget(&peer);
                    network.outages.note_recovery(peer);
                }
                let receipt = receipt.verify(&peer, &network.verifier);
                SessionEvent::Receipt(Box::new(
                    receipt.ok_or_else(|| SessionError::lasting("it sent a false receipt"))?,
                ))
            }
            Answer::Endings(endings) => {
                let endings = endings.verify(&peer, &network.verifier);
                SessionEvent::Endings(Box::new(
                    endings.ok_or_else(|| SessionError::lasting("it sent false endings"))?,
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
                network.rebuffs.note(peer, Instant::now());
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

async fn ask(
    mut stream: quinn::SendStream,
    mut offers: Option<watch::Receiver<Option<Head>>>,
    mut entries: UnboundedReceiver<u64>,
) -> io::Result<()> {
    // A new session begins with the last head again, since its witness may have restarted.
    offers.iter_mut().for_each(watch::Receiver::mark_changed);
    loop {
        let offer = async {
            let offers = offers.as_mut()?;
            offers.changed().await.ok()?;
            Some(*offers.borrow_and_update())
        };
        tokio::select! {
            Some(entry) = entries.recv() => {
                frame::write_words(&mut stream, &Question::Endings(entry)).await?;
            }
            Some(head) = offer => if let Some(head) = head {
                frame::write_words(&mut stream, &Question::Offer(Box::new(head))).await?;
                sleep(OFFER_GAP).await;
            },
            else => return Ok(()),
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
