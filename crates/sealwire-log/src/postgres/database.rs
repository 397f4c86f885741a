//! A database, and connecting to it.

use std::error::Error as _;
use std::fmt;
use std::time::Duration;

use sealwire_proto::Identity;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Config, Host};
use tokio_postgres::{Client, NoTls};

use super::tls::Certificates;
use crate::error::{LogError, Result};

const PASSWORD_VARIABLE: &str = "PGPASSWORD";

/// Overrides what the server, the role or the URL has set. `remote_apply` promises more than `on`.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') <> 'remote_apply';
    SET default_transaction_isolation = 'read committed';
    SET client_min_messages = error";

/// A database, parsed from a `postgres://` URL. It is shown without its password and parameters.
#[derive(Clone)]
pub struct Database {
    pub(super) config: Config,
    pub(super) tls: Option<Certificates>,
    /// How long a writer may be silent before another takes over.
    pub(super) lease: Duration,
    pub(super) identity: Option<Identity>,
}

impl Database {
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

    /// A connection whose commits are synchronous. A task on the current runtime drives it.
    pub async fn connect(&self) -> Result<Client, LogError> {
        Ok(self.open("sealwire").await?.0)
    }

    /// The task ends with the connection.
    pub(super) async fn open(&self, name: &str) -> Result<(Client, JoinHandle<()>)> {
        let mut config = self.config.clone();
        config.application_name(name);
        if let Some(password) = std::env::var_os(PASSWORD_VARIABLE).filter(|_| !self.has_password())
        {
            config.password(password.as_encoded_bytes());
        }
        let tls = self.tls.as_ref().map(Certificates::connector).transpose();
        let tls = tls.map_err(|cause| self.failure(cause, false))?;
        let connect = async {
            let (client, task) = match tls {
                Some(tls) => config.connect(tls).await.map(driven)?,
                None => config.connect(NoTls).await.map(driven)?,
            };
            client.batch_execute(SETTINGS).await.map(|()| (client, task))
        };
        // The client's own limit ends once TCP has connected.
        let each = config.get_connect_timeout().copied().unwrap_or_default();
        let limit = each * (config.get_hosts().len() as u32 + 1);
        let connected = tokio::time::timeout(limit, connect).await.map_err(|_| self.silence())?;
        connected.map_err(|error| self.error(&error))
    }

    /// Says what went wrong where, and whether a new connection may do better.
    pub fn error(&self, error: &tokio_postgres::Error) -> LogError {
        let is_passing = match error.code().map(|state| state.code()) {
            // The connection, a conflict, a shutdown or a start; too many clients; a demoted primary.
            Some(code) => {
                ["08", "40", "57", "53300", "25006"].iter().any(|it| code.starts_with(it))
            }
            None => {
                let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
                // rustls reports a bad certificate as invalid data.
                error.is_closed()
                    || io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData)
            }
        };
        let mut cause = cause(error);
        if cause.ends_with("server does not support TLS") {
            cause += "; turn it on there, or allow plain text with sslmode=disable";
        }
        if cause.ends_with("password missing") {
            cause += "; put it in the URL or in PGPASSWORD";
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

/// A connection's own error shows in the requests that it fails.
fn driven<T>(
    (client, connection): (Client, impl Future<Output = T> + Send + 'static),
) -> (Client, JoinHandle<()>) {
    (client, tokio::spawn(async { drop(connection.await) }))
}

/// Leaves out the server's detail, which may quote a row.
pub(super) fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let host = |(index, host): (usize, &Host)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(path) => {
                    format!("{}:{port}", path.to_string_lossy().replace('/', "%2F"))
                }
            }
        };
        let hosts: Vec<_> = self.config.get_hosts().iter().enumerate().map(host).collect();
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
