//! Finds the host of a database that answers and is of the kind wanted.

use std::net::IpAddr;
use std::sync::atomic::Ordering;

use sealwire_os::spares;
use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_postgres::NoTls;
use tokio_postgres::config::SslMode;

use super::connection::Connection;
use super::database::{Database, Host, Target};
use super::pooler::announced_process;
use crate::error::{LogError, Result};

const PASSWORD_VARIABLE: &str = "PGPASSWORD";

const DESCRIBE: &str = "
    SELECT pg_backend_pid(), pg_is_in_recovery(), current_setting('transaction_read_only')::boolean";

impl Database {
    /// Connects to the first host that will do. A task on the current runtime drives the connection.
    pub async fn connect(&self) -> Result<Connection, LogError> {
        loop {
            match self.connect_to_target().await {
                // A look-up and the reading of certificates do not say that they lacked a descriptor.
                Err(error)
                    if matches!(error, LogError::NoDescriptors) || spares::are_all_taken() =>
                {
                    if !spares::lend() {
                        return Err(LogError::NoDescriptors);
                    }
                }
                connected => return connected,
            }
        }
    }

    async fn connect_to_target(&self) -> Result<Connection> {
        if self.target == Target::PreferStandby
            && let Ok(connection) = self.connect_to_any(Target::Standby).await
        {
            return Ok(connection);
        }
        self.connect_to_any(self.target).await
    }

    async fn connect_to_any(&self, target: Target) -> Result<Connection> {
        let first = self.last_host.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for index in (first..self.hosts.len()).chain(0..first) {
            let host = &self.hosts[index];
            match self.connect_to_host(host, target).await {
                Ok(connection) => {
                    self.last_host.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(LogError::Database { cause, is_passing, .. }) if self.hosts.len() > 1 => {
                    failures.push((format!("{host}: {cause}"), is_passing));
                }
                Err(error) => return Err(error),
            }
        }
        let (causes, are_passing): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
        Err(self.failure(causes.join("; "), are_passing.contains(&true)))
    }

    /// The client's own time-out would end once TCP has connected.
    async fn connect_to_host(&self, host: &Host, target: Target) -> Result<Connection> {
        let mut failure: Option<LogError> = None;
        for address in self.addresses(host).await? {
            let attempt = timeout(self.connect_timeout, self.connect_at(host, address, target));
            match attempt.await.unwrap_or_else(|_| Err(self.silence())) {
                Ok(connection) => return Ok(connection),
                // A server's refusal says more than that nothing listens at the name's other address.
                Err(error) => failure = failure.filter(|it| !it.is_passing()).or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| self.failure("its name has no address".into(), true)))
    }

    /// A Unix socket has none.
    async fn addresses(&self, host: &Host) -> Result<Vec<Option<IpAddr>>> {
        if host.is_socket() || host.address.is_some() {
            return Ok(vec![host.address]);
        }
        match timeout(self.connect_timeout, lookup_host((&*host.name, host.port))).await {
            Ok(Ok(found)) => Ok(found.map(|address| Some(address.ip())).collect()),
            Ok(Err(error)) => Err(self.failure(error.to_string(), true)),
            Err(_) => Err(self.failure("the look-up of its name has no answer".into(), true)),
        }
    }

    async fn connect_at(
        &self,
        host: &Host,
        address: Option<IpAddr>,
        target: Target,
    ) -> Result<Connection> {
        let mut config = self.config.clone();
        config.host(&host.name).port(host.port);
        if let Some(address) = address {
            config.hostaddr(address);
        }
        if let Some(password) = std::env::var_os(PASSWORD_VARIABLE).filter(|_| !self.has_password())
        {
            config.password(password.as_encoded_bytes());
        }
        let shutdown = self.shutdown.clone();
        let connected = match self.tls.as_ref().filter(|_| !host.is_socket()) {
            Some(certificates) => {
                let tls = certificates.connector().map_err(|cause| self.failure(cause, false))?;
                let ends = config.ssl_mode(SslMode::Require).connect(tls).await;
                ends.map(|ends| Connection::spawn(ends, shutdown))
            }
            None => {
                let ends = config.ssl_mode(SslMode::Disable).connect(NoTls).await;
                ends.map(|ends| Connection::spawn(ends, shutdown))
            }
        };
        let mut connection = connected.map_err(|error| self.error(&error))?;
        let server = connection.query_typed_one(DESCRIBE, &[]).await;
        let server = server.map_err(|error| self.error(&error))?;
        if let Some(mismatch) = target.mismatch(server.get(1), server.get(2)) {
            return Err(self.failure(mismatch.into(), true));
        }
        connection.is_direct = announced_process(&connection).await == Some(server.get(0));
        Ok(connection)
    }
}

impl Target {
    fn mismatch(self, is_standby: bool, is_read_only: bool) -> Option<&'static str> {
        match self {
            Self::ReadWrite if is_read_only => Some("it does not allow writes"),
            Self::ReadOnly if !is_read_only => Some("it is not read-only"),
            Self::Primary if is_standby => Some("it is a hot standby"),
            Self::Standby if !is_standby => Some("it is not a hot standby"),
            _ => None,
        }
    }
}
