//! A database as its URL describes it, and the wording of its errors.

use std::error::Error as _;
use std::fmt;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sealwire_os::spares;
use sealwire_proto::Identity;
use tokio_postgres::config::Config;
use tokio_postgres::error::SqlState;

use super::connection::Shutdown;
use super::tls::{self, Certificates};
use crate::error::LogError;

/// The connection, a conflict, a shutdown or a start; too many clients; a demoted primary; an earlier
/// attempt that committed meanwhile.
const PASSING_STATES: [&str; 6] = ["08", "40", "57", "53300", "25006", "23505"];

/// A database, parsed from a `postgres://` URL. It is shown without its password and parameters.
#[derive(Clone)]
pub struct Database {
    /// All but the hosts.
    pub(super) config: Config,
    pub(super) hosts: Vec<Host>,
    pub(super) target: Target,
    /// For the whole attempt at one address.
    pub(super) connect_timeout: Duration,
    pub(super) tls: Option<Certificates>,
    /// How long a writer may be silent before another takes over.
    pub(super) lease: Duration,
    pub(super) identity: Option<Identity>,
    /// The host that answered last is tried first, so that a silent one costs its time-out only once.
    pub(super) last_host: Arc<AtomicUsize>,
    pub(super) shutdown: Shutdown,
}

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an address, or the directory of a Unix socket.
    pub name: String,
    /// Where to connect in place of `name`, which the certificate must still hold.
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// Which of the hosts will do: `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/') && self.address.is_none()
    }

    pub fn is_local(&self) -> bool {
        let is_named_here = self.name.starts_with('/')
            || self.name.eq_ignore_ascii_case("localhost")
            || self.name.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        is_named_here && self.address.is_none_or(|address| address.is_loopback())
    }
}

impl Database {
    /// This machine's address on its way to the database, where the others of a pool can reach it too.
    pub(super) fn own_address(&self) -> Result<IpAddr, LogError> {
        let host = &self.hosts[self.last_host.load(Ordering::Relaxed) % self.hosts.len()];
        if host.is_socket() {
            return Ok(Ipv4Addr::LOCALHOST.into());
        }
        let name = host.address.map_or(host.name.clone(), |address| address.to_string());
        sealwire_os::udp::address_towards(&name, host.port)
            .map_err(|error| self.failure(format!("there is no route to it: {error}"), true))
    }

    /// Whose log the URL names with `identity=`, for a reader that has no key.
    pub fn identity(&self) -> Option<Identity> {
        self.identity
    }

    /// Whether the URL itself holds a password. If not, `PGPASSWORD` is used.
    pub fn has_password(&self) -> bool {
        self.config.get_password().is_some()
    }

    /// Never uses `PGPASSWORD`, for a URL that someone else wrote.
    pub fn without_own_password(mut self) -> Self {
        if !self.has_password() {
            self.config.password("");
        }
        self
    }

    /// Says what went wrong where, and whether a new connection may do better.
    pub fn error(&self, error: &tokio_postgres::Error) -> LogError {
        let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        if error.code() == Some(&SqlState::DISK_FULL) {
            return LogError::Full { path: self.to_string().into() };
        }
        if io.is_some_and(spares::is_exhaustion) {
            return LogError::NoDescriptors;
        }
        let is_passing = match error.code().map(|state| state.code()) {
            Some(code) => PASSING_STATES.iter().any(|state| code.starts_with(state)),
            // rustls reports a bad certificate as invalid data.
            None => error.is_closed() || io.is_some_and(|io| io.kind() != ErrorKind::InvalidData),
        };
        let mut cause = cause(error);
        if cause.ends_with("server does not support TLS") {
            cause += "; turn it on there, or allow plain text with sslmode=disable";
        }
        if cause.ends_with("password missing") {
            cause += "; put it in the URL or in PGPASSWORD";
        }
        if let Some(remedy) = io.and_then(tls::remedy) {
            cause = format!("{cause}; {remedy}");
        }
        self.failure(cause, is_passing)
    }

    pub(super) fn silence(&self) -> LogError {
        self.failure("it does not answer".into(), true)
    }

    pub(super) fn failure(&self, cause: String, is_passing: bool) -> LogError {
        LogError::Database { place: self.to_string(), cause, is_passing }
    }
}

/// Leaves out the server's detail, which may quote a row.
fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port, .. } = self;
        if name.contains(':') && !name.starts_with('/') {
            write!(f, "[{name}]:{port}")
        } else {
            write!(f, "{}:{port}", name.replace('/', "%2F"))
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        let user = self.config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let name = self.config.get_dbname().unwrap_or_default();
        write!(f, "postgres://{user}{}/{name}", hosts.join(","))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Database({self})")
    }
}
