//! A real PgBouncer in front of the server, from Debian's `pgbouncer` package or `PATH`.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::{GUARD, PASSWORD, PATIENCE, Server, USER, psql, url_at};

const SESSIONS: usize = 4;

/// What a session holds beyond the settings that PgBouncer keeps for each client, and that which each
/// transaction resets.
const SESSION_STATE: &str = "
    SELECT name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding', 'transaction_isolation')
    UNION ALL SELECT statement FROM pg_prepared_statements WHERE name NOT LIKE 'PGBOUNCER%'
    UNION ALL SELECT 'an advisory lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";

/// It keeps several sessions, and gives them out in turn. Dropping it stops it.
pub struct Pooler {
    port: u16,
    guard: Child,
}

impl Pooler {
    /// In transaction mode.
    pub fn start(server: &Server) -> Result<Self> {
        Self::start_in_mode(server, "transaction")
    }

    pub fn start_in_mode(server: &Server, mode: &str) -> Result<Self> {
        // Another process may take the port before it does.
        Self::try_start(server, mode).or_else(|_| Self::try_start(server, mode))
    }

    fn try_start(server: &Server, mode: &str) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\n\
             default_pool_size = {SESSIONS}\nmin_pool_size = {SESSIONS}\nserver_round_robin = 1\n\
             server_login_retry = 0.1\n",
            server.port()
        );
        server.write("users", &format!("\"{USER}\" \"{PASSWORD}\"\n"))?;
        server.write(&format!("{port}.ini"), &settings)?;
        let log = server.path(&format!("{port}.log"));
        let mut command = server.command("sh".into());
        command.args(["-c", GUARD, "sh"]).arg(program()).arg(format!("{port}.ini"));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let mut pooler = Self { port, guard: command.spawn()? };
        let start = Instant::now();
        while !fs::read_to_string(&log)?.contains("process up") {
            if pooler.guard.try_wait()?.is_some() || start.elapsed() > PATIENCE {
                let said = fs::read_to_string(&log)?;
                bail!("PgBouncer did not start; install Debian's pgbouncer: {said}");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(pooler)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        url_at(self.port)
    }

    /// Fails if a client has left a setting, a prepared statement or a lock in any session.
    pub fn check_sessions_are_clean(&self) -> Result<()> {
        for _ in 0..2 * SESSIONS {
            let state = psql(&self.url(), SESSION_STATE).context("through PgBouncer")?;
            ensure!(state.is_empty(), "a session was left with: {state}");
        }
        Ok(())
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        writeln!(self.guard.stdin.as_ref().expect("it is piped"), "KILL").ok();
        self.guard.wait().ok();
    }
}

/// Debian keeps it off most users' `PATH`.
fn program() -> PathBuf {
    let debians = PathBuf::from("/usr/sbin/pgbouncer");
    if debians.exists() { debians } else { "pgbouncer".into() }
}
