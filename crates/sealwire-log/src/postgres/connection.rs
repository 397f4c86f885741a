//! One connection, and the task that drives it.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client};

/// When a server last said that it was shutting down.
pub(super) type Shutdown = Arc<Mutex<Option<Instant>>>;

/// A connection to a [`Database`](super::Database). Dropping it closes it at once.
///
/// It may lead through a pooler, so whatever is set, locked or prepared on it must end with its
/// transaction.
pub struct Connection {
    client: Client,
    /// Whether one server process serves it, and ends with it.
    pub(super) is_direct: bool,
    task: AbortHandle,
    ended: watch::Receiver<()>,
}

impl Connection {
    pub(super) fn spawn<S, T>(
        (client, mut connection): (Client, tokio_postgres::Connection<S, T>),
        shutdown: Shutdown,
    ) -> Self
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let note = move |state: &SqlState| {
            if [SqlState::ADMIN_SHUTDOWN, SqlState::CRASH_SHUTDOWN].contains(state) {
                *shutdown.lock() = Some(Instant::now());
            }
        };
        let task = tokio::spawn(async move {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                match message {
                    Ok(AsyncMessage::Notice(notice)) => note(notice.code()),
                    Ok(_) => {}
                    // The requests that it fails report it.
                    Err(error) => {
                        if let Some(state) = error.code() {
                            note(state);
                        }
                        break;
                    }
                }
            }
        });
        let abort = task.abort_handle();
        let (alive, ended) = watch::channel(());
        tokio::spawn(async move {
            drop(task.await);
            drop(alive);
        });
        Self { client, is_direct: false, task: abort, ended }
    }

    pub(super) async fn ended(&self) {
        drop(self.ended.clone().changed().await);
    }

    pub(super) async fn close(&self) {
        self.task.abort();
        self.ended().await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}
