//! Metrics, health and readiness over HTTP. It answers from before the log opens, so that a node
//! which waits for its turn, or reads a long log, is not taken for dead.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use sealwire_os::spares;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::engine::Query;
use crate::model::meters::{Meters, OPEN_METRICS, TEXT};
use crate::model::runtime::{bind, blocking, resolve};
use crate::{Error, Node, Result, State};

/// An engine that takes longer to answer is stalled.
const WRITER_TIMEOUT: Duration = Duration::from_secs(3);
/// Each connection gets one answer, within this time.
const CONNECTION_TERM: Duration = Duration::from_secs(10);
/// So that its clients cannot use up the descriptors that the log needs.
const CONNECTIONS_MAX: usize = 64;
/// Accepting fails while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How often a member looks whether the port has become its own.
const PORT_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it closes the port.
pub struct Monitor {
    pub address: SocketAddr,
    watched: Arc<Watched>,
    accepting: AbortHandle,
}

struct Watched {
    meters: Arc<Meters>,
    node: OnceLock<Node>,
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

impl Monitor {
    pub async fn start(address: &str, meters: Arc<Meters>) -> Result<Self> {
        let named = address.to_owned();
        let bound = blocking(move || Ok(bind(&named, std::net::TcpListener::bind))).await?;
        bound.and_then(|listener| Self::on(listener, meters)).map_err(cannot_answer(address))
    }

    fn on(listener: std::net::TcpListener, meters: Arc<Meters>) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        let watched = Arc::new(Watched { meters, node: OnceLock::new() });
        let accepting = tokio::spawn(accept(listener, watched.clone())).abort_handle();
        Ok(Self { address, watched, accepting })
    }

    /// Until this is called, the node is starting.
    pub fn watch(self, node: &Node) {
        self.watched.node.get_or_init(|| node.borrowed());
        *node.core.monitor_address.lock() = Some(self.address);
        node.hold(self);
    }
}

fn cannot_answer(address: &str) -> impl FnOnce(io::Error) -> Error {
    Error::io(format!("answer monitoring on {address}"))
}

/// For a member that may share the address with others. If it is taken, it waits until this process
/// has the log, and so the counts.
pub async fn start_when_free(node: &Node, address: String, meters: Arc<Meters>) -> Result<()> {
    let named = address.clone();
    let resolved = blocking(move || Ok(resolve(&named))).await?.map_err(cannot_answer(&address))?;
    let start = move || Monitor::on(std::net::TcpListener::bind(resolved)?, meters.clone());
    match start() {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
        started => return started.map(|it| it.watch(node)).map_err(cannot_answer(&address)),
    }
    let node = node.borrowed();
    tokio::spawn(async move {
        while node.queue().is_open() {
            sleep(PORT_INTERVAL).await;
            if node.has_log()
                && let Ok(monitor) = start()
            {
                return monitor.watch(&node);
            }
        }
    });
    Ok(())
}

async fn accept(listener: TcpListener, watched: Arc<Watched>) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() == CONNECTIONS_MAX {
            connections.join_next().await;
        }
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) if spares::lend_for(&error) => continue,
            Err(_) => {
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let watched = watched.clone();
        connections.spawn(timeout(CONNECTION_TERM, async move {
            let _restock = spares::Restock;
            let answer = |request| async { Ok::<_, Infallible>(watched.answer(request).await) };
            let socket = TokioIo::new(socket);
            let service = hyper::service::service_fn(answer);
            drop(http1::Builder::new().keep_alive(false).serve_connection(socket, service).await);
        }));
    }
}

impl Watched {
    async fn answer(&self, request: Request<Incoming>) -> Response<String> {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let verdict = |state: State, is_good| {
            let code = if is_good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            (code, TEXT, format!("{state}\n"))
        };
        let (code, media, body) = match request.uri().path() {
            // The service's figures come from one process, so that sums over all are right.
            "/metrics" if is_read && self.node.get().is_some_and(|node| !node.has_log()) => {
                let state = self.state().await;
                (StatusCode::OK, OPEN_METRICS, self.meters.exposition(state, None))
            }
            "/metrics" if is_read => {
                let status = self.ask(Node::status).await;
                let state = status.as_ref().map_or_else(|state| *state, |status| status.state);
                let state = self.own(state);
                (StatusCode::OK, OPEN_METRICS, self.meters.exposition(state, status.ok().as_ref()))
            }
            // It does not wait for the engine: a restart is no cure for a slow disk or database.
            "/healthz" if is_read => match self.node.get() {
                Some(node) if !node.queue().is_open() => verdict(State::Stopped, false),
                _ => (StatusCode::OK, TEXT, "alive\n".into()),
            },
            "/readyz" if is_read => {
                let state = self.state().await;
                verdict(state, state.is_ready())
            }
            _ => (StatusCode::NOT_FOUND, TEXT, "GET /metrics, /healthz or /readyz\n".into()),
        };
        let response = Response::builder().status(code).header(header::CONTENT_TYPE, media);
        response.body(body).expect("the header is a constant")
    }

    async fn state(&self) -> State {
        let state = self.ask(|node| node.queue().query::<State>(Query::State)).await;
        self.own(state.unwrap_or_else(|state| state))
    }

    /// A service goes on serving while this process of it drains.
    fn own(&self, state: State) -> State {
        let is_retiring = |node: &Node| node.core.is_retiring.load(Ordering::Relaxed);
        if state.is_ready() && self.node.get().is_some_and(is_retiring) {
            State::Draining
        } else {
            state
        }
    }

    /// The node's answer, or the state that keeps it from giving one.
    async fn ask<'a, T, F: Future<Output = Result<T>>>(
        &'a self,
        ask: impl FnOnce(&'a Node) -> F,
    ) -> Result<T, State> {
        match timeout(WRITER_TIMEOUT, ask(self.node.get().ok_or(State::Starting)?)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(Error::Log(sealwire_log::LogError::ActiveElsewhere))) => Err(State::Starting),
            Ok(Err(Error::Log(_))) => Err(State::LogFailed),
            Ok(Err(_)) => Err(State::Stopped),
            Err(_) => Err(State::Stalled),
        }
    }
}
