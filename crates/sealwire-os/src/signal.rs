//! The signals that ask a process to stop.

use std::io;

use tokio::signal::unix::{self, SignalKind};

/// Listens for one signal. Once one is made, that signal never again ends the process by itself.
pub struct Signal(unix::Signal);

impl Signal {
    /// Ctrl-C.
    pub fn interrupt() -> io::Result<Self> {
        unix::signal(SignalKind::interrupt()).map(Self)
    }

    /// What a supervisor sends.
    pub fn terminate() -> io::Result<Self> {
        unix::signal(SignalKind::terminate()).map(Self)
    }

    /// Waits for the next one. Dropping the future loses none.
    pub async fn received(&mut self) {
        self.0.recv().await;
    }
}
