//! A real PostgreSQL server in a temporary directory, from Debian's `postgresql` package or `PATH`.

mod pooler;
mod relay;

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

pub use pooler::Pooler;
pub use relay::Relay;

pub const USER: &str = "sealwire";
/// No output may hold it.
pub const PASSWORD: &str = "hush-7f3a9c";

/// The server refuses to run as root, which lends it to this user.
const NOBODY: u32 = 65534;
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(240);
/// Signals the server as its input says, or when that ends, so that it outlives no test.
const GUARD: &str = r#"exec 3<&0; "$@" & server=$!
    (read -r signal <&3; kill -"${signal:-QUIT}" $server) & wait $server"#;
const SIGNED: &str = "-CA root.crt -CAkey root.key -addext basicConstraints=CA:FALSE";

/// It listens on loopback and asks for [`PASSWORD`]. Dropping it stops it and removes its files.
pub struct Server {
    directory: TempDir,
    port: u16,
    guard: Option<Child>,
}

impl Server {
    pub fn start() -> Result<Self> {
        Self::start_in(&std::env::temp_dir(), &["shared_buffers = 16MB"])
    }

    /// With these lines in `postgresql.conf`. Under root, every user must be able to reach `parent`.
    pub fn start_in(parent: &Path, settings: &[&str]) -> Result<Self> {
        let directory = TempDir::with_prefix_in("sealwire-postgres-", parent)?;
        let mut server = Self { directory, port: 0, guard: None };
        lend(&server.path(""))?;
        server.write("password", PASSWORD)?;
        let options = "-D data --no-sync --no-locale -E UTF8 -A scram-sha-256 --pwfile password -U";
        run(server.command(program("initdb")).args(options.split(' ')).arg(USER))?;
        server.configure(&["listen_addresses = '127.0.0.1'", "unix_socket_directories = ''"])?;
        server.configure(settings)?;
        // Another process may take the port before the server does.
        for attempt in 1.. {
            server.port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            match server.resume() {
                Err(_) if attempt < 3 => {}
                started => return started.map(|()| server),
            }
        }
        unreachable!("the third attempt returns")
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// That of its database `postgres`, with the password and no parameters.
    pub fn url(&self) -> String {
        url_at(self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes a file in its directory, for its own user.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        fs::write(self.path(name), text)?;
        lend(&self.path(name))
    }

    /// What [`psql`] prints for these statements.
    pub fn sql(&self, statements: &str) -> Result<String> {
        psql(&self.url(), statements)
    }

    /// Has each row that is written to these tables of the log fail as on a full disk.
    pub fn fill_disk(&self, tables: &[&str]) -> Result<()> {
        let mut sql = "CREATE SCHEMA full_disk;
            CREATE FUNCTION full_disk.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM nextval('full_disk.' || TG_TABLE_NAME);
                RAISE disk_full;
            END $$;"
            .to_owned();
        for table in tables {
            sql += &format!(
                "CREATE SEQUENCE full_disk.{table};
                CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON sealwire.{table}
                    FOR EACH ROW EXECUTE FUNCTION full_disk.refuse(); COMMIT;"
            );
        }
        self.sql(&sql).map(drop)
    }

    /// About how many writes to `table` have failed since [`fill_disk`](Self::fill_disk).
    pub fn refused_writes(&self, table: &str) -> Result<u64> {
        Ok(self.sql(&format!("SELECT last_value FROM full_disk.{table}"))?.parse()?)
    }

    pub fn free_disk(&self) -> Result<()> {
        let allow = "CREATE OR REPLACE FUNCTION full_disk.refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RETURN NEW; END $$";
        self.sql(allow).map(drop)
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, settings: &[&str]) -> Result<()> {
        let mut file = File::options().append(true).open(self.path("data/postgresql.conf"))?;
        Ok(settings.iter().try_for_each(|line| writeln!(file, "{line}"))?)
    }

    /// Makes a root certificate, `NAME.crt`, with its key.
    pub fn make_root(&self, name: &str) -> Result<PathBuf> {
        self.make_certificate(name, "")
    }

    /// Restarts it with a certificate for `localhost` alone. Returns the file of that one's root.
    pub fn turn_on_tls(&mut self) -> Result<PathBuf> {
        let root = self.make_root("root")?;
        self.make_certificate("server", &format!("{SIGNED} -addext subjectAltName=DNS:localhost"))?;
        self.show_certificate("server").map(|()| root)
    }

    /// Restarts it with TLS, and with `NAME.crt` and `NAME.key` from its directory.
    pub fn show_certificate(&mut self, name: &str) -> Result<()> {
        let certificate = format!("ssl_cert_file = '../{name}.crt'");
        self.configure(&["ssl = on", &certificate, &format!("ssl_key_file = '../{name}.key'")])?;
        self.stop()?;
        self.resume()
    }

    /// Runs `openssl` with these words in its directory.
    pub fn openssl(&self, words: &str) -> Result<()> {
        run(self.command("openssl".into()).args(words.split_whitespace())).map(drop)
    }

    /// Once TLS is on, restarts it to let in only the holder of the certificate and key returned.
    pub fn ask_for_certificates(&mut self) -> Result<[PathBuf; 2]> {
        let certificate = self.make_certificate(USER, SIGNED)?;
        self.configure(&["ssl_ca_file = '../root.crt'"])?;
        fs::write(self.path("data/pg_hba.conf"), "hostssl all all all cert\n")?;
        self.stop()?;
        self.resume().map(|()| [certificate, self.path(&format!("{USER}.key"))])
    }

    fn make_certificate(&self, name: &str, options: &str) -> Result<PathBuf> {
        let words = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.crt {options}"
        );
        self.openssl(&words)?;
        Ok(self.path(&format!("{name}.crt")))
    }

    /// A fast shutdown, as for maintenance.
    pub fn stop(&mut self) -> Result<()> {
        self.end("INT")
    }

    /// Ends it without a checkpoint, so that it loses what was not committed synchronously.
    pub fn crash(&mut self) -> Result<()> {
        self.end("QUIT")
    }

    fn end(&mut self, signal: &str) -> Result<()> {
        let mut guard = self.guard.take().context("the server is not running")?;
        writeln!(guard.stdin.as_ref().expect("it is piped"), "{signal}")?;
        Ok(guard.wait().map(drop)?)
    }

    /// Starts it again on the same port, and waits until it takes connections.
    pub fn resume(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.path("log"))?;
        let mut command = self.command("sh".into());
        command.args(["-c", GUARD, "sh"]).arg(program("postgres"));
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        let command = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        let (mut guard, start) = (command.spawn()?, Instant::now());
        let state = self.path("data/postmaster.pid");
        while !fs::read_to_string(&state).is_ok_and(|state| state.contains("\nready")) {
            if guard.try_wait()?.is_some() || start.elapsed() > PATIENCE {
                bail!("PostgreSQL did not start: {}", fs::read_to_string(self.path("log"))?);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        self.guard = Some(guard);
        Ok(())
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path());
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash().ok();
    }
}

/// What `psql` prints for these statements, unaligned and without headings.
pub fn psql(url: &str, statements: &str) -> Result<String> {
    run(Command::new(program("psql")).args(["-XqAt", "-d", url, "-c", statements]))
}

fn lend(path: &Path) -> Result<()> {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}

fn url_at(port: u16) -> String {
    format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres")
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Debian keeps the server's programs off `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    folders.filter(|folder| folder.join("initdb").exists()).max().unwrap_or_default().join(name)
}

fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let absent = || format!("cannot run {name}; install Debian's postgresql and openssl");
    let output = command.output().with_context(absent)?;
    ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}
