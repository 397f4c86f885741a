//! A TCP relay in front of the server, which can lose a commit or its answer, or everything.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use anyhow::Result;

use crate::Server;

/// The last message of each prepared statement. The server commits when it reads this.
const SYNC: &[u8] = b"S\0\0\0\x04";
/// How the setup of a connection that appends to a journal differs from the others.
const WRITER: &[u8] = b"pg_advisory_lock_shared";
/// The answer to a statement that ran begins with this message.
const BOUND: &[u8] = b"2\0\0\0\x04";

/// Its faults of single statements strike only the connections on which journals are written.
pub struct Relay {
    port: u16,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    answers_to_lose: AtomicU32,
    requests_to_lose: AtomicU32,
    commits_to_stall: AtomicU32,
    is_silent: AtomicBool,
    is_closed: AtomicBool,
}

fn take(count: &AtomicU32) -> bool {
    count.try_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok()
}

impl Relay {
    pub fn start(server: &Server) -> Result<Self> {
        Self::start_before(server.port())
    }

    /// In front of whatever listens on loopback at the port `server`.
    pub fn start_before(server: u16) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let relay = Self { port: listener.local_addr()?.port(), faults: Arc::default() };
        let faults = relay.faults.clone();
        std::thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !faults.is_closed.load(SeqCst))
            {
                drop(join(client, server, &faults));
            }
        });
        Ok(relay)
    }

    pub fn url(&self) -> String {
        crate::url_at(self.port)
    }

    /// The next statement commits, and the connection closes in place of its answer.
    pub fn lose_answer(&self) {
        self.faults.answers_to_lose.fetch_add(1, SeqCst);
    }

    /// The connection closes before the next statement has arrived whole.
    pub fn lose_request(&self) {
        self.faults.requests_to_lose.fetch_add(1, SeqCst);
    }

    /// The next statement runs and keeps its locks, but never commits, and the server's end of the
    /// connection stays open. A client that is paused at the worst moment does that.
    pub fn stall_commit(&self) {
        self.faults.commits_to_stall.fetch_add(1, SeqCst);
    }

    /// From now on no connection carries anything to the server, and none closes.
    pub fn fall_silent(&self) {
        self.faults.is_silent.store(true, SeqCst);
    }

    /// Whether every fault that was asked for has happened.
    pub fn is_spent(&self) -> bool {
        let Faults { answers_to_lose, requests_to_lose, commits_to_stall, .. } = &*self.faults;
        [answers_to_lose, requests_to_lose, commits_to_stall].iter().all(|it| it.load(SeqCst) == 0)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.faults.is_closed.store(true, SeqCst);
        drop(TcpStream::connect(("127.0.0.1", self.port)));
    }
}

fn join(client: TcpStream, port: u16, faults: &Arc<Faults>) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", port))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ends = Arc::new((client, server, faults.clone(), AtomicBool::new(false)));
    let shared = ends.clone();
    std::thread::spawn(move || {
        let (client, server, faults, writes) = &*shared;
        let mut is_stalled = false;
        pump(client, |bytes| {
            if faults.is_silent.load(SeqCst) {
                return true;
            }
            writes.fetch_or(bytes.windows(WRITER.len()).any(|it| it == WRITER), SeqCst);
            // Preparing ends in the same message, and begins with a `P`.
            let commits = writes.load(SeqCst) && bytes.ends_with(SYNC) && bytes[0] != b'P';
            is_stalled = commits && take(&faults.commits_to_stall);
            let is_cut = is_stalled || commits && take(&faults.requests_to_lose);
            let passed = &bytes[..bytes.len() - if is_cut { SYNC.len() } else { 0 }];
            (&*server).write_all(passed).is_ok() && !is_cut
        });
        if !is_stalled {
            drop(server.shutdown(Shutdown::Both));
        }
    });
    std::thread::spawn(move || {
        let (client, server, faults, writes) = &*ends;
        pump(server, |bytes| {
            let is_commit = writes.load(SeqCst) && bytes.starts_with(BOUND);
            !(is_commit && take(&faults.answers_to_lose)) && (&*client).write_all(bytes).is_ok()
        });
        drop(client.shutdown(Shutdown::Both));
    });
    Ok(())
}

/// Gives `pass` what is read, until that says no or the stream ends.
fn pump(mut from: &TcpStream, mut pass: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while from.read(&mut buffer).is_ok_and(|length| length > 0 && pass(&buffer[..length])) {}
}
