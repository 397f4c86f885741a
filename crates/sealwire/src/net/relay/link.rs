//! A node's link to a relay, which it keeps for as long as it is wanted.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::client::{Admission, Client, Failure};
use super::frame::{Frame, Hello};
use super::outbox::Outbox;
use super::paths::{Arrival, Paths};
use super::websocket::WebSocket;
use crate::model::limits::relay::{
    CLIENT_SILENCE, DISPLACED_PAUSE, PING_TIMEOUT, QUIET_IDLE, QUIET_IN_USE, REFUSED_PAUSE,
};
use crate::model::limits::{IDLE_TIMEOUT, REDIAL_FIRST, RELAY_REDIAL_LONGEST};
use crate::net::outages::QUIET_OUTAGE;

/// How often silence is looked for: while the link has routes, and else.
const WATCH_IN_USE: Duration = Duration::from_millis(200);
const WATCH_IDLE: Duration = Duration::from_secs(1);
/// How long QUIC gets to hand over its closing packets, and the relay to take them.
const LAST_PACKETS: Duration = Duration::from_millis(2);
pub const PARTING: Duration = Duration::from_millis(100);

const SPARE_GRANTS_MAX: usize = 4;

pub type Admitted = (WebSocket, Admission);

pub struct Link {
    /// With a route's id, it makes the address that QUIC sees. Callers' links all have the same.
    pub port: u16,
    pub hello: Mutex<Hello>,
    /// Those that other members brought. Only the relay knows which it takes.
    spare_grants: Mutex<VecDeque<Bytes>>,
    pub outbox: Outbox,
    pub state: Mutex<State>,
    /// The routes that use it.
    pub routes: AtomicUsize,
    is_wanted: watch::Sender<bool>,
}

#[derive(Default)]
pub struct State {
    /// The last, even while the link is down.
    pub admission: Option<Admission>,
    pub is_up: bool,
    pub trouble: Option<String>,
    /// Where the relay sees this node's UDP come from.
    pub reflection: Option<SocketAddr>,
    pub last_reflected: Option<Instant>,
}

enum Ending {
    Unwanted,
    Lost(Failure),
    Displaced,
    /// It fell silent, and another has been admitted.
    Replaced(Box<Admitted>),
}

/// The task that keeps one link.
pub struct Keeper {
    pub link: Arc<Link>,
    pub client: Arc<Client>,
    pub paths: Arc<Paths>,
    /// A node without its log must not take the relay from the one that has it.
    pub may_connect: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Held until the last packets have left.
    pub _running: watch::Receiver<()>,
}

impl Link {
    pub fn new(port: u16, hello: Hello) -> Arc<Self> {
        Arc::new(Self {
            port,
            hello: Mutex::new(hello),
            spare_grants: Mutex::default(),
            outbox: Outbox::default(),
            state: Mutex::default(),
            routes: AtomicUsize::new(0),
            is_wanted: watch::Sender::new(true),
        })
    }

    /// Keeps `grant` for when the relay refuses those before it.
    pub fn add_grant(&self, grant: Bytes) {
        let (mut hello, mut spares) = (self.hello.lock(), self.spare_grants.lock());
        if *hello.grant.get_or_insert_with(|| grant.clone()) != grant && !spares.contains(&grant) {
            spares.truncate(SPARE_GRANTS_MAX - 1);
            spares.push_front(grant);
        }
    }

    fn turn_to_next_grant(&self) {
        let (mut hello, mut spares) = (self.hello.lock(), self.spare_grants.lock());
        if let Some(next) = spares.pop_front() {
            spares.extend(hello.grant.replace(next));
        }
    }

    pub fn url(&self) -> String {
        self.hello.lock().url.to_string()
    }

    pub fn is_callers(&self) -> bool {
        self.port == super::paths::CALLERS_PORT
    }

    pub fn close(&self) {
        self.is_wanted.send_replace(false);
    }

    async fn unwanted(&self) {
        drop(self.is_wanted.subscribe().wait_for(|is_wanted| !is_wanted).await);
    }
}

impl Keeper {
    pub async fn run(self, mut admitted: Option<Admitted>) {
        let mut failures = 0;
        loop {
            let (mut socket, admission) = match admitted.take() {
                Some(admitted) => admitted,
                None => tokio::select! {
                    biased;
                    () = self.link.unwanted() => return,
                    admitted = self.reconnect(&mut failures) => admitted,
                },
            };
            let began = Instant::now();
            let round_trip = admission.round_trip;
            self.note_up(admission);
            match self.carry(&mut socket, round_trip).await {
                Ending::Unwanted => {
                    sleep(LAST_PACKETS).await;
                    return drop(timeout(PARTING, socket.finish(&self.link.outbox)).await);
                }
                Ending::Replaced(newer) => admitted = Some(*newer),
                Ending::Lost(failure) => {
                    self.note_down(failure.cause);
                    // A relay that admits and then hangs up is not dialled ever faster.
                    failures = if began.elapsed() < QUIET_OUTAGE { failures + 1 } else { 0 };
                }
                Ending::Displaced => {
                    let cause = "another process with this key has taken its place there";
                    self.note_down(cause.into());
                    if timeout(DISPLACED_PAUSE, self.link.unwanted()).await.is_err() {
                        self.warn(cause);
                    }
                }
            }
        }
    }

    fn connect(&self) -> BoxFuture<'_, Result<Admitted, Failure>> {
        async move {
            if !(self.may_connect)() {
                return Err(Failure::new("this process does not have its log"));
            }
            let mut others = self.link.spare_grants.lock().len();
            loop {
                let hello = self.link.hello.lock().clone();
                let attempt = self.client.connect(hello).await;
                let is_refused = attempt.as_ref().is_err_and(|failure| failure.is_refusal);
                if !is_refused || others == 0 {
                    return attempt;
                }
                self.link.turn_to_next_grant();
                others -= 1;
            }
        }
        .boxed()
    }

    async fn reconnect(&self, failures: &mut u32) -> Admitted {
        let began = Instant::now();
        let mut has_warned = false;
        let mut is_refused = false;
        loop {
            if *failures > 0 {
                let pause = REDIAL_FIRST.saturating_mul(1 << (*failures).min(16));
                let longest = if is_refused { REFUSED_PAUSE } else { RELAY_REDIAL_LONGEST };
                // Uneven, so that a relay's clients do not come back in step.
                sleep(pause.min(longest).mul_f32(rand::random_range(0.5..1.0))).await;
            }
            let failure = match self.connect().await {
                Ok(admitted) => {
                    if has_warned {
                        tracing::warn!(relay = self.link.url(), "is at its relay again");
                    }
                    return admitted;
                }
                Err(failure) => failure,
            };
            *failures = failures.saturating_add(1);
            // A caller is refused whenever its host is away, and its session says so.
            is_refused = failure.is_refusal && !self.link.is_callers();
            let is_news = is_refused || began.elapsed() >= QUIET_OUTAGE;
            if is_news && !self.link.is_callers() && !std::mem::replace(&mut has_warned, true) {
                self.warn(&failure.cause);
            }
            self.note_down(failure.cause);
        }
    }

    fn warn(&self, cause: &str) {
        let relay = self.link.url();
        tracing::warn!(relay, cause, "cannot be reached at its relay, and keeps trying");
    }

    fn note_up(&self, admission: Admission) {
        let admission = Some(admission);
        *self.link.state.lock() = State { admission, is_up: true, ..State::default() };
        if !self.link.is_callers() {
            tracing::info!(relay = self.link.url(), "can be reached at its relay");
        }
        self.paths.note_change();
        self.paths.routes_of(&self.link).iter().for_each(|route| self.paths.note_relinked(route));
    }

    fn note_down(&self, cause: String) {
        let mut state = self.link.state.lock();
        state.is_up = false;
        if state.trouble.replace(cause) != state.trouble {
            self.paths.note_change();
        }
    }

    /// After a change of address TCP says nothing for minutes. A slow link looks the same, so a silent
    /// one is kept until another has been admitted.
    async fn carry(&self, socket: &mut WebSocket, round_trip: Duration) -> Ending {
        let link = &self.link;
        let is_in_use = || link.routes.load(Ordering::Relaxed) > 0;
        let mut unwanted = std::pin::pin!(link.unwanted());
        let mut watch = std::pin::pin!(sleep(WATCH_IN_USE));
        let mut heard = Instant::now();
        let mut pinged: Option<Instant> = None;
        let mut shown_alive = Instant::now();
        let mut replacement: Option<BoxFuture<'_, Result<Admitted, Failure>>> = None;
        loop {
            tokio::select! {
                frame = socket.exchange(&link.outbox) => {
                    let ending = match frame {
                        Ok(frame) => self.handle(frame),
                        Err(error) => Some(Ending::Lost(Failure::new(format_args!("the link was lost: {error}")))),
                    };
                    // The relay ends a link once it has admitted its replacement.
                    match (ending, replacement.take()) {
                        (None, _) => (heard, pinged) = (Instant::now(), None),
                        (Some(ending), None) => return ending,
                        (Some(ending), Some(attempt)) => {
                            return attempt.await.map_or(ending, |newer| Ending::Replaced(Box::new(newer)));
                        }
                    }
                }
                Some(attempt) = OptionFuture::from(replacement.as_mut()) => match attempt {
                    Ok(newer) => return Ending::Replaced(Box::new(newer)),
                    Err(failure) if heard.elapsed() >= IDLE_TIMEOUT => return Ending::Lost(failure),
                    Err(failure) => {
                        self.note_down(failure.cause);
                        replacement = None;
                    }
                },
                () = &mut watch => {
                    let (quiet, interval) =
                        if is_in_use() { (QUIET_IN_USE, WATCH_IN_USE) } else { (QUIET_IDLE, WATCH_IDLE) };
                    match pinged {
                        None if heard.elapsed() >= quiet => {
                            link.outbox.push(&Frame::Ping);
                            shown_alive = Instant::now();
                            pinged = Some(shown_alive);
                        }
                        Some(at) if replacement.is_none() && at.elapsed() >= PING_TIMEOUT + 2 * round_trip => {
                            replacement = Some(self.connect());
                        }
                        _ => {}
                    }
                    // One that hears a trickle never pings, and may have nothing to answer.
                    if shown_alive.elapsed() >= CLIENT_SILENCE / 3 {
                        link.outbox.push(&Frame::Ping);
                        shown_alive = Instant::now();
                    }
                    watch.as_mut().reset(Instant::now() + interval);
                }
                () = &mut unwanted => return Ending::Unwanted,
            }
        }
    }

    fn handle(&self, frame: Frame) -> Option<Ending> {
        let link = &self.link;
        // It was taken for dead, and has spoken after all.
        let revived =
            Some(link.state.lock()).filter(|state| !state.is_up).map(|it| it.admission.clone());
        if let Some(Some(admission)) = revived {
            self.note_up(admission);
        }
        match frame {
            Frame::Datagrams { route, stride, bytes } => {
                let route = if link.is_callers() { self.own_route() } else { route };
                let from = Paths::address(link.port, route);
                self.paths.deliver(Arrival { from, stride: stride.into(), bytes });
            }
            Frame::Opened(route) if !link.is_callers() => {
                if let Some(route) = self.paths.route(Paths::address(link.port, route)) {
                    self.paths.note_relinked(&route);
                }
            }
            Frame::Seen(address) => link.state.lock().reflection = address.parse().ok(),
            Frame::Pong => {}
            Frame::Refused(reason) => return Some(Ending::Lost(Failure::refusal(&reason))),
            Frame::Displaced if !link.is_callers() => return Some(Ending::Displaced),
            _ => return Some(Ending::Lost(Failure::new("the relay sent a frame out of turn"))),
        }
        None
    }

    fn own_route(&self) -> u64 {
        self.link.hello.lock().route()
    }
}
