//! A session that brings one peer's bursts. Seals are opened here, off the engine's thread.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use quinn::{Connection, RecvStream, SendStream};
use sealwire_proto::Identity;
use sealwire_proto::burst::{Arrival, Burst};
use sealwire_proto::cbor::Wire;
use sealwire_proto::envelope::Stream;
use sealwire_proto::internal::HeadExt;
use sealwire_proto::session::{Answer, Hello, Question};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{FAREWELL, Network, TURNED_AWAY, close, close_with, frame};
use crate::engine::{Arrived, Gate, Greeting, Input, Permit, SessionId};
use crate::engine::{Command, Query};
use crate::model::limits::{STRANGER_WINDOW_BYTES, STREAM_WINDOW_BYTES};

const HELLO_BYTES_MAX: usize = 1024;
/// The least time between two heads that a witness takes from one peer.
pub const OFFER_GAP: Duration = Duration::from_millis(20);
/// What taking one costs, about.
const OFFER_CPU: Duration = Duration::from_micros(100);
/// The least that a frame takes of its stream's room, which bounds how many can be waiting.
const FRAME_COST_MIN: usize = 16 << 10;
/// The most that it takes, so that a large one arrives while the one before it is being logged.
const FRAME_COST_MAX: usize = STREAM_WINDOW_BYTES / 2;
/// How often a frame that holds shared memory is looked at. It is cut off only if it has all but stalled
/// while another waits for that memory. A stranger's is cut off for either.
const REVIEW_INTERVAL: Duration = Duration::from_secs(10);
/// Less than this in one interval is a stall. A link that loses a fifth of its packets carries more.
const STALL_BYTES: usize = 16 << 10;
/// From this size, hashing a frame would hold up the runtime's other tasks.
const BLOCKING_BYTES: usize = 2 << 20;

#[derive(Clone)]
struct Session {
    network: Arc<Network>,
    connection: Connection,
    peer: Identity,
    id: SessionId,
    gate: watch::Receiver<Gate>,
    /// One large request and one large reply arrive at a time, so no peer holds all the memory.
    large_turns: Arc<[Mutex<()>; 2]>,
}

pub async fn run(network: Arc<Network>, peer: Identity, connection: Connection) {
    let id = SessionId::next();
    let (gate, gate_state) = watch::channel(Gate::default());
    let ended = serve(&network, peer, &connection, id, gate).await;
    network.queue.push(Input::Goodbye(id));
    network.forget(&peer, &connection);
    let reason = match ended {
        Ok(()) => "it takes no more from you for now".into(),
        Err(error) => error.to_string(),
    };
    // A node that stops, or whose log has failed, will want its peers back at once.
    let gate = *gate_state.borrow();
    if gate.is_open && !gate.is_known && !network.queue.is_refusing() && network.queue.is_open() {
        close_with(&connection, TURNED_AWAY, &reason);
    } else {
        close(&connection, &reason);
    }
}

async fn serve(
    network: &Arc<Network>,
    peer: Identity,
    connection: &Connection,
    id: SessionId,
    gate: watch::Sender<Gate>,
) -> io::Result<()> {
    let (mut answering, mut hello) = connection.accept_bi().await?;
    let (Hello { held, wants_witness, .. }, _) =
        frame::read_words(&mut hello, HELLO_BYTES_MAX).await?;
    // Only this node's own signature can show that it was rolled back.
    if held.is_some_and(|held| !held.is_signed_by(&network.identity, &network.verifier)) {
        return Err(io::Error::other("you showed a head that it never signed"));
    }
    let _answering = network.answering.subscribe();
    let (answers, mut unwritten) = unbounded_channel();
    let gate_state = gate.subscribe();
    network.connections.lock().strangers.note_idle(connection.stable_id());
    network.queue.push(Input::Hello(Box::new(Greeting { peer, session: id, held, answers, gate })));
    let session = Session {
        network: network.clone(),
        connection: connection.clone(),
        peer,
        id,
        gate: gate_state.clone(),
        large_turns: Arc::default(),
    };
    tokio::select! {
        written = write_answers(&mut answering, &mut unwritten) => written,
        read = session.read_streams() => read,
        never = answer(network, peer, id, hello, gate_state, wants_witness.is_some()) => match never {},
    }
}

/// Takes a peer's questions one at a time. One that wants a witness is first shown what that holds.
async fn answer(
    network: &Network,
    peer: Identity,
    session: SessionId,
    mut questions: RecvStream,
    gate: watch::Receiver<Gate>,
    wants_witness: bool,
) -> Infallible {
    let run = async |command| network.queue.command::<()>(command).await.is_ok();
    let mut goes_on =
        !wants_witness || run(Command::Witness { peer, session, offered: None }).await;
    let mut last_entry = None;
    while goes_on {
        goes_on = match frame::read_words(&mut questions, HELLO_BYTES_MAX).await {
            Ok((Question::Offer(head), _)) if wants_witness => {
                let is_kept = run(Command::Witness { peer, session, offered: Some(*head) }).await;
                sleep(OFFER_GAP).await;
                is_kept
            }
            // Entries rise, so that no peer has one read again and again.
            Ok((Question::Endings(entry), _)) if last_entry.replace(entry) < Some(entry) => {
                run(Command::TellEndings { session, entry }).await
            }
            _ => false,
        };
        // Thousands of strangers may be waiting, and each question costs the engine a check or a read.
        if !gate.borrow().is_known {
            sleep(network.strangers_offers.charge(OFFER_CPU)).await;
        }
    }
    // The session's last answers are yet to go out.
    std::future::pending().await
}

async fn write_answers(
    stream: &mut SendStream,
    answers: &mut UnboundedReceiver<(Answer, Vec<Permit>)>,
) -> io::Result<()> {
    while let Some((answer, _permits)) = answers.recv().await {
        frame::write_words(stream, &answer).await?;
    }
    stream.finish()?;
    drop(timeout(FAREWELL, stream.stopped()).await);
    Ok(())
}

impl Session {
    async fn read_streams(self) -> io::Result<()> {
        let mut streams = JoinSet::new();
        let mut is_stranger = true;
        let mut is_unexpected = true;
        let mut gate = self.gate.clone();
        let mut expectation = self.gate.clone();
        loop {
            tokio::select! {
                stream = self.connection.accept_uni() => match stream {
                    Ok(_) if streams.len() >= Stream::ALL.len() => return Err(io::Error::other("too many streams")),
                    Ok(stream) => {
                        if streams.is_empty() {
                            self.network.make_room_to_send(&self.connection, false);
                        }
                        streams.spawn(self.clone().read_stream(stream));
                    }
                    Err(error) => return Err(error.into()),
                },
                Some(Ok(Err(error))) = streams.join_next() => return Err(error),
                true = async { gate.wait_for(|gate| gate.is_known).await.is_ok() }, if is_stranger => {
                    is_stranger = false;
                    self.network.promote(&self.connection);
                }
                true = async { expectation.wait_for(|gate| gate.is_expected).await.is_ok() }, if is_unexpected => {
                    is_unexpected = false;
                    self.network.make_room_to_send(&self.connection, true);
                }
            }
        }
    }

    /// Returns `Ok` only when the engine has ended the session, whose last answers are yet to go out.
    async fn read_stream(mut self, mut stream: RecvStream) -> io::Result<()> {
        let kind = Stream::ALL.get(usize::from(stream.read_u8().await?));
        let kind = *kind.ok_or_else(|| io::Error::other("an unknown stream"))?;
        let room = Arc::new(Semaphore::new(STREAM_WINDOW_BYTES));
        loop {
            let lengths = match frame::read_lengths(&mut stream).await {
                // A peer that is closing ends its streams first, and then waits for our answers.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return std::future::pending().await;
                }
                lengths => lengths?,
            };
            let is_readable =
                |gate: &Gate| gate.is_open && (gate.takes_requests || !kind.carries_requests());
            let Ok(is_known) = self.gate.wait_for(is_readable).await.map(|gate| gate.is_known)
            else {
                return Ok(());
            };
            // A stranger has one frame at a time.
            let cost = lengths.0.saturating_add(lengths.1).clamp(FRAME_COST_MIN, FRAME_COST_MAX);
            let mut share = acquire(&room, if is_known { cost } else { STREAM_WINDOW_BYTES }).await;
            // The frame that it waited for may have been admitted.
            let is_known = self.gate.borrow().is_known;

            let oversized = Arrival::oversized(lengths.0, lengths.1);
            let is_last = oversized.is_some();
            let (arrival, memory) = match oversized {
                Some(arrival) => (arrival, None),
                None => self.read_frame(&mut stream, kind, lengths, is_known).await?,
            };
            if arrival.authentic().is_some_and(|burst| burst.route.lane.stream != kind) {
                return Err(io::Error::other("a burst came on another lane's stream"));
            }
            // Opened, its grants can take far more than they did on the wire.
            let size = arrival.authentic().map_or(0, |burst| burst.size().min(FRAME_COST_MAX));
            if size > share.num_permits() {
                share.merge(acquire(&room, size - share.num_permits()).await);
            }
            self.network.queue.push(Input::Arrival(Arrived {
                session: self.id,
                arrival,
                permit: Some(share),
                memory,
            }));
            if is_last {
                sleep(FAREWELL).await;
                return Err(io::Error::other("a frame was too large"));
            }
        }
    }

    /// The opened frame, and its share of memory.
    async fn read_frame(
        &self,
        stream: &mut RecvStream,
        kind: Stream,
        (burst_bytes, payload_bytes): (usize, usize),
        mut is_known: bool,
    ) -> io::Result<(Arrival, Option<Permit>)> {
        let size = burst_bytes + payload_bytes;
        let mut memory = None;
        let burst = if is_known || burst_bytes <= STRANGER_WINDOW_BYTES {
            frame::read_bytes(stream, burst_bytes).await?
        } else {
            self.read_strangers(stream, burst_bytes, &mut memory).await?
        };
        if !is_known && size > STRANGER_WINDOW_BYTES && self.has_authority(&burst).await {
            is_known = true;
            memory = None;
        }
        let payloads = match is_known {
            true if size > STREAM_WINDOW_BYTES => {
                let _turn = self.large_turns[usize::from(kind.carries_requests())].lock().await;
                memory = Some(acquire(&self.network.large_frames, size).await);
                // Those who wait are given each permit that comes free.
                let is_wanted = || self.network.large_frames.available_permits() == 0;
                let review = |arrived| check_pace(arrived < STALL_BYTES && is_wanted());
                frame::read_paced(stream, payload_bytes, REVIEW_INTERVAL, |_| Ok(()), review)
                    .await?
            }
            false if size > STRANGER_WINDOW_BYTES => {
                self.read_strangers(stream, payload_bytes, &mut memory).await?
            }
            _ => frame::read_bytes(stream, payload_bytes).await?,
        };
        let verifier = self.network.verifier.clone();
        let open = move || Arrival::open(&burst, payloads, &verifier);
        let arrival = match is_known {
            false => self.network.strangers.open(open).await?,
            true if size < BLOCKING_BYTES => {
                // The engine wakes while the burst is being opened.
                self.network.queue.push(Input::Wake);

                open()
            }
            true => tokio::task::spawn_blocking(open).await?,
        };
        Ok((arrival, memory))
    }

    /// Strangers take their shared memory only as bytes arrive, and never wait for it. Otherwise a
    /// mere claim of length would keep every newcomer behind it waiting.
    async fn read_strangers(
        &self,
        stream: &mut RecvStream,
        length: usize,
        memory: &mut Option<Permit>,
    ) -> io::Result<Bytes> {
        let denied = &self.network.strangers_denied;
        let mut denied_before = denied.load(Ordering::Relaxed);
        let take = |bytes: usize| {
            let more = self.network.strangers_frames.clone().try_acquire_many_owned(bytes as u32);
            let more = more.map_err(|_| {
                denied.fetch_add(1, Ordering::Relaxed);
                io::Error::other("it has no room for strangers now")
            })?;
            match memory {
                Some(memory) => memory.merge(more),
                None => *memory = Some(more),
            }
            Ok(())
        };
        let review = |arrived| {
            let now = denied.load(Ordering::Relaxed);
            let is_in_the_way = std::mem::replace(&mut denied_before, now) != now;
            check_pace(is_in_the_way || arrived == 0)
        };
        frame::read_paced(stream, length, REVIEW_INTERVAL, take, review).await
    }

    /// Whether a newcomer's burst has a valid chain, so that its payloads need not queue with those
    /// of strangers. The verdict comes later, like any other.
    async fn has_authority(&self, burst: &Bytes) -> bool {
        let bytes = burst.clone();
        let verifier = self.network.verifier.clone();
        let peer = self.peer;
        let open = move || {
            Burst::decode(&bytes)
                .ok()
                .filter(|b| b.route.sender == peer && b.is_authentic(&verifier))
        };
        let Ok(Some(burst)) = self.network.strangers.open(open).await else { return false };
        let is_authorized =
            self.network.queue.query(Query::HasAuthority(Box::new(burst))).await.unwrap_or(false);
        if is_authorized {
            self.network.promote(&self.connection);
        }
        is_authorized
    }
}

fn check_pace(is_too_slow: bool) -> io::Result<()> {
    if is_too_slow { Err(io::Error::other("a frame came too slowly")) } else { Ok(()) }
}

async fn acquire(semaphore: &Arc<Semaphore>, bytes: usize) -> Permit {
    semaphore.clone().acquire_many_owned(bytes as u32).await.expect("it is never closed")
}
