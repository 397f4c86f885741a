//! The admitted clients, and passing datagrams between them.
//!
//! A caller can send only to its host, so it waits for room there. A host sends to many, so it never
//! waits: what a slow caller has no room for is dropped.

use std::future::pending;
use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use sealwire_proto::{Identity, Time};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use super::access::{Pass, Refusal};
use super::crowd::Crowd;
use super::meters::{Cause, Kind, Meters};
use super::rate::Rate;
use super::room_for_strangers;
use crate::model::clock::Clock;
use crate::model::limits::relay::{
    BYTES_PER_SECOND, CALLER_QUEUE_BYTES, CLIENT_SILENCE, CONNECTIONS_PER_KEY, FRAME_BYTES_MAX,
    FRAME_COST_MIN, GUEST_BYTES_PER_SECOND, GUEST_FIRST_BYTES, GUESTS_BYTES_PER_SECOND, GUESTS_MAX,
    HOST_QUEUE_BYTES, PING_TIMEOUT, SHARED_QUEUE_BYTES, WRITE_STALL,
};
use crate::model::options::relay::RelayOptions;
use crate::net::relay::direct::socket::canonical;
use crate::net::relay::frame::{Frame, Hello, RouteId, Token};
use crate::net::relay::link::PARTING;
use crate::net::relay::outbox::{Outbox, cost};
use crate::net::relay::websocket::WebSocket;

/// How often a connection is looked at for silence, and a grant for its end.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

pub struct Switch {
    hosts: Mutex<HashMap<Identity, Arc<Host>>>,
    tokens: Mutex<HashMap<Token, Arc<Client>>>,
    /// The connections that count against each key.
    accounts: Mutex<HashMap<Identity, usize>>,
    /// Grouped by the account of their host.
    pub guests: Crowd<Identity>,
    shared_queue: Arc<Semaphore>,
    /// By account.
    shares: Mutex<HashMap<Identity, Weak<Semaphore>>>,
    connections_per_key: usize,
    bytes_per_second: u64,
    pub meters: Meters,
}

/// A client that has proven its key.
pub struct Newcomer {
    key: Identity,
    route: RouteId,
    pass: Pass,
    ip: IpAddr,
}

struct Client {
    /// It tells a process that has connected again from another with its key.
    route: RouteId,
    outbox: Outbox,
    rate: Rate,
    bytes_sent: AtomicUsize,
    standing: watch::Sender<Standing>,
}

#[derive(Clone)]
enum Standing {
    Guest,
    Known,
    /// With its last frame.
    Dismissed(Cause, Frame),
}

struct Host {
    client: Arc<Client>,
    account: Identity,
    /// `None` once it has gone.
    callers: Mutex<Option<HashMap<RouteId, Arc<Client>>>>,
    /// The room in its outbox, for which its callers take turns.
    room: Arc<Semaphore>,
    guests_rate: Rate,
    /// What its account may still take of the shared queue.
    share: Arc<Semaphore>,
}

/// One connection of an account's.
struct Seat<'a>(&'a Switch, Identity);

/// Why a connection ends, with the last frame. `None` if the client has gone.
type Ending = Option<(Cause, Frame)>;

fn ending((cause, reason): Refusal) -> Ending {
    Some((cause, Frame::Refused(reason)))
}

/// The same for a key that is not served, so that nobody can list those that are.
fn no_host() -> Refusal {
    (Cause::NoHost, "the peer is not connected here".into())
}

impl Newcomer {
    pub fn new(hello: &Hello, pass: Pass, ip: IpAddr) -> Self {
        Self { key: hello.key, route: hello.route(), pass, ip }
    }
}

impl Client {
    fn dismiss(&self, ending: Ending) {
        if let Some((cause, frame)) = ending {
            self.standing.send_replace(Standing::Dismissed(cause, frame));
        }
    }

    async fn dismissed(&self) -> Ending {
        let mut standing = self.standing.subscribe();
        loop {
            if let Standing::Dismissed(cause, frame) = &*standing.borrow_and_update() {
                return Some((*cause, frame.clone()));
            }
            standing.changed().await.ok()?;
        }
    }

    fn is_guest(&self) -> bool {
        matches!(*self.standing.borrow(), Standing::Guest)
    }

    async fn await_vouching(&self) {
        drop(self.standing.subscribe().wait_for(|it| matches!(it, Standing::Known)).await);
    }

    /// Any frame that waits will answer as well.
    fn pong(&self) {
        if self.outbox.cost() == 0 {
            self.outbox.push(&Frame::Pong);
        }
    }
}

impl Host {
    fn caller(&self, route: RouteId) -> Option<Arc<Client>> {
        self.callers.lock().as_ref()?.get(&route).cloned()
    }

    async fn deliver(&self, frame: &Frame, bytes: usize) {
        let room = self.room.clone().acquire_many_owned(cost(bytes) as u32).await;
        self.client.outbox.push_holding(frame, [room.ok(), None]);
    }
}

impl Switch {
    pub fn new(options: &RelayOptions) -> Self {
        Self {
            hosts: Mutex::default(),
            tokens: Mutex::default(),
            accounts: Mutex::default(),
            guests: Crowd::new(room_for_strangers(GUESTS_MAX)),
            shared_queue: Arc::new(Semaphore::new(SHARED_QUEUE_BYTES)),
            shares: Mutex::default(),
            connections_per_key: options
                .connections_per_key
                .map_or(CONNECTIONS_PER_KEY, NonZeroUsize::get),
            bytes_per_second: options.bytes_per_second.map_or(BYTES_PER_SECOND, NonZeroU64::get),
            meters: Meters::new(),
        }
    }

    /// Refuses a caller whose host is away, while it still counts among those that greet.
    pub fn check(&self, newcomer: Newcomer) -> Result<Newcomer, Refusal> {
        match newcomer.pass {
            Pass::Caller(callee) if !self.hosts.lock().contains_key(&callee) => Err(no_host()),
            _ => Ok(newcomer),
        }
    }

    pub async fn refuse(&self, socket: &mut WebSocket, refusal: Refusal) {
        self.part(socket, ending(refusal)).await;
    }

    async fn part(&self, socket: &mut WebSocket, ending: Ending) {
        let Some((cause, frame)) = ending else { return };
        self.meters.note_refusal(cause);
        let last = Outbox::default();
        last.push(&frame);
        drop(timeout(PARTING, socket.finish(&last)).await);
    }

    /// Returns when the connection has ended.
    pub async fn serve(&self, socket: &mut WebSocket, newcomer: Newcomer) {
        let Newcomer { key, route, pass, ip } = newcomer;
        let standing =
            if matches!(pass, Pass::Caller(_)) { Standing::Guest } else { Standing::Known };
        let client = Arc::new(Client {
            route,
            outbox: Outbox::default(),
            rate: Rate::new(),
            bytes_sent: AtomicUsize::new(0),
            standing: watch::Sender::new(standing),
        });
        let token = rand::random();
        // It leaves only if the client is taken.
        client.outbox.push(&Frame::Welcome { token, ip: ip.to_string() });
        self.tokens.lock().insert(token, client.clone());
        let ended = match pass {
            Pass::Caller(callee) => self.serve_caller(socket, client, callee).await,
            Pass::Allowed => {
                let _counted = self.meters.count(Kind::Allowed);
                self.serve_host(socket, client, key, key, Time::NEVER).await
            }
            Pass::Holder { account, until } => match self.take_seat(account) {
                Ok(_seat) => {
                    let _counted = self.meters.count(Kind::Holder);
                    self.serve_host(socket, client, key, account, until).await
                }
                Err(refusal) => ending(refusal),
            },
        };
        self.tokens.lock().remove(&token);
        self.part(socket, ended).await;
    }

    fn share_of(&self, account: Identity) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.get(&account).and_then(Weak::upgrade).unwrap_or_else(|| {
            if shares.len() == shares.capacity() {
                shares.retain(|_, share| share.strong_count() > 0);
            }
            let share = Arc::new(Semaphore::new(SHARED_QUEUE_BYTES / 4));
            shares.insert(account, Arc::downgrade(&share));
            share
        })
    }

    fn take_seat(&self, account: Identity) -> Result<Seat<'_>, Refusal> {
        let mut accounts = self.accounts.lock();
        let taken = accounts.entry(account).or_default();
        if *taken == self.connections_per_key {
            return Err((
                Cause::OverLimit,
                format!("{account} has its limit of {taken} connections"),
            ));
        }
        *taken += 1;
        Ok(Seat(self, account))
    }

    async fn serve_host(
        &self,
        socket: &mut WebSocket,
        client: Arc<Client>,
        key: Identity,
        account: Identity,
        until: Time,
    ) -> Ending {
        let host = Arc::new(Host {
            client: client.clone(),
            account,
            callers: Mutex::new(Some(HashMap::default())),
            room: Arc::new(Semaphore::new(HOST_QUEUE_BYTES)),
            guests_rate: Rate::new(),
            share: self.share_of(account),
        });
        // The newer wins, since the older may be to a process that died.
        if let Some(old) = self.hosts.lock().insert(key, host.clone()) {
            let is_same_process = old.client.route == client.route;
            old.client.dismiss(if is_same_process {
                replaced()
            } else {
                Some((Cause::Replaced, Frame::Displaced))
            });
        }
        tracing::info!(%key, "a node has connected");
        let expiry = async {
            // The wall clock may step, or the machine sleep.
            while Clock::system().now() < until {
                sleep(until.since(Clock::system().now()).min(REVIEW_INTERVAL)).await;
            }
        };
        let ended = tokio::select! {
            ended = self.carry(socket, &client, &host) => ended,
            ended = client.dismissed() => ended,
            () = expiry, if until != Time::NEVER => ending((Cause::BadGrant, format!("the grant expired at {until:.0}"))),
        };
        tracing::info!(%key, "a node has gone");
        let mut hosts = self.hosts.lock();
        if hosts.get(&key).is_some_and(|listed| Arc::ptr_eq(listed, &host)) {
            hosts.remove(&key);
        }
        drop(hosts);
        let callers = host.callers.lock().take().unwrap_or_default();
        callers.values().for_each(|caller| caller.dismiss(ending(no_host())));
        ended
    }

    async fn serve_caller(
        &self,
        socket: &mut WebSocket,
        client: Arc<Client>,
        callee: Identity,
    ) -> Ending {
        let route = client.route;
        let Some(host) = self.hosts.lock().get(&callee).cloned() else { return ending(no_host()) };
        match host.callers.lock().as_mut().map(|callers| callers.insert(route, client.clone())) {
            None => return ending(no_host()),
            Some(old) => old.iter().for_each(|old| old.dismiss(replaced())),
        }
        let carrying = async {
            let opened = Frame::Opened(route);
            self.while_writing(socket, &client, host.deliver(&opened, 0)).await?;
            self.carry(socket, &client, &host).await
        };
        let ended = tokio::select! {
            ended = carrying => ended,
            ended = client.dismissed() => ended,
            refusal = self.keep_place(&client, host.account) => ending(refusal),
        };
        if let Some(callers) = host.callers.lock().as_mut()
            && callers.get(&route).is_some_and(|listed| Arc::ptr_eq(listed, &client))
        {
            callers.remove(&route);
        }
        ended
    }

    /// A caller's place among the guests, and then in its host's account. Returns when it has none.
    async fn keep_place(&self, client: &Client, account: Identity) -> Refusal {
        let guest = self.meters.count(Kind::Guest);
        tokio::select! {
            () = self.guests.enter(account).evicted() => return (Cause::Crowded, "too many strangers".into()),
            () = client.await_vouching() => drop(guest),
        }
        let _counted = self.meters.count(Kind::Caller);
        match self.take_seat(account) {
            Ok(_seat) => pending().await,
            Err(refusal) => refusal,
        }
    }

    /// `client` is `host` itself, or a caller of it.
    async fn carry(&self, socket: &mut WebSocket, client: &Arc<Client>, host: &Host) -> Ending {
        let mut review = std::pin::pin!(sleep(REVIEW_INTERVAL));
        let mut heard = Instant::now();
        loop {
            tokio::select! {
                frame = socket.exchange(&client.outbox) => {
                    let handling = self.handle(frame.ok()?, client, host);
                    if !self.while_writing(socket, client, handling).await? {
                        return ending((Cause::Malformed, "a frame came out of turn".into()));
                    }
                    heard = Instant::now();
                }
                () = &mut review => {
                    if socket.blocked_for() >= WRITE_STALL || heard.elapsed() >= CLIENT_SILENCE {
                        return ending((Cause::Stalled, "the link has stalled".into()));
                    }
                    client.outbox.drop_expired();
                    review.as_mut().reset(Instant::now() + REVIEW_INTERVAL);
                }
            }
        }
    }

    /// Waits for `work` and reads nothing, pings neither. So it shows the client that the link lives.
    async fn while_writing<T>(
        &self,
        socket: &mut WebSocket,
        client: &Client,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                _ = socket.keep_writing(&client.outbox) => return None,
                () = async { sleep(PING_TIMEOUT / 2).await } => client.pong(),
            }
        }
    }

    /// Returns whether the frame is one that this client may send.
    async fn handle(&self, frame: Frame, client: &Arc<Client>, host: &Host) -> bool {
        let size = if let Frame::Datagrams { bytes, .. } = &frame { bytes.len() } else { 0 };
        if !self.hold_to_rate(client, host, cost(size)).await && size > 0 {
            self.meters.dropped_bytes.inc_by(size as u64);
            return true;
        }
        match (frame, Arc::ptr_eq(client, &host.client)) {
            (Frame::Datagrams { route, stride, bytes }, true) => {
                let is_queued =
                    host.caller(route).is_some_and(|to| self.queue_for(&to, host, stride, bytes));
                let meters = &self.meters;
                (if is_queued { &meters.forwarded_bytes } else { &meters.dropped_bytes })
                    .inc_by(size as u64);
            }
            // The route that it names is ignored, so that it can pass for no other caller. Its true
            // one must fit, or the host would end its link over a frame that is too large.
            (Frame::Datagrams { stride, bytes, .. }, false)
                if size + FRAME_COST_MIN <= FRAME_BYTES_MAX =>
            {
                host.deliver(&Frame::Datagrams { route: client.route, stride, bytes }, size).await;
                self.meters.forwarded_bytes.inc_by(size as u64);
            }
            (Frame::Vouch(route), true) => {
                if let Some(caller) = host.caller(route) {
                    caller.standing.send_if_modified(|standing| {
                        let is_guest = matches!(standing, Standing::Guest);
                        if is_guest {
                            *standing = Standing::Known;
                        }
                        is_guest
                    });
                }
            }
            (Frame::Release(route), true) => {
                let released =
                    || ending((Cause::Released, "the peer has ended the connection".into()));
                host.caller(route).inspect(|caller| caller.dismiss(released()));
            }
            (Frame::Ping, _) => client.pong(),
            (Frame::Pong, _) => {}
            _ => return false,
        }
        true
    }

    /// Returns whether the frame may pass.
    async fn hold_to_rate(&self, client: &Client, host: &Host, cost: usize) -> bool {
        let is_guest = client.is_guest();
        let rate = if is_guest { GUEST_BYTES_PER_SECOND } else { u64::MAX };
        let mut wait = client.rate.charge(cost, rate.min(self.bytes_per_second));
        let is_shared =
            is_guest && client.bytes_sent.fetch_add(cost, Ordering::Relaxed) >= GUEST_FIRST_BYTES;
        let passes = !(is_shared && host.guests_rate.is_overdrawn());
        if is_shared && passes {
            wait = wait.max(host.guests_rate.charge(cost, GUESTS_BYTES_PER_SECOND));
        }
        if !wait.is_zero() {
            self.meters.throttled_frames.inc();
            tokio::select! {
                () = sleep(wait) => {}
                () = client.await_vouching(), if is_guest => {}
            }
        }
        passes
    }

    fn queue_for(&self, caller: &Client, host: &Host, stride: u16, bytes: Bytes) -> bool {
        caller.outbox.drop_expired();
        let mut room = [None, None];
        if caller.outbox.cost() >= CALLER_QUEUE_BYTES {
            room = [&host.share, &self.shared_queue]
                .map(|queue| queue.clone().try_acquire_many_owned(cost(bytes.len()) as u32).ok());
            if caller.is_guest() || room.iter().any(Option::is_none) {
                return false;
            }
        }
        caller.outbox.push_holding(&Frame::Datagrams { route: 0, stride, bytes }, room)
    }

    /// `packet` has come over UDP.
    pub fn reflect(&self, packet: &[u8], from: SocketAddr) {
        let client =
            Token::try_from(packet).ok().and_then(|token| self.tokens.lock().get(&token).cloned());
        if let Some(client) = client.filter(|client| client.outbox.cost() < CALLER_QUEUE_BYTES) {
            client.outbox.push(&Frame::Seen(canonical(from).to_string()));
        }
    }
}

fn replaced() -> Ending {
    ending((Cause::Replaced, "a newer link replaces this one".into()))
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut accounts = self.0.accounts.lock();
        let taken = accounts.entry(self.1).or_default();
        *taken -= 1;
        if *taken == 0 {
            accounts.remove(&self.1);
        }
    }
}
