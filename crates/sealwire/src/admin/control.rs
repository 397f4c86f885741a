//! Commands for a node's directory, which work whether or not the node is running.
//!
//! A node serves them on a socket in its directory. With no node there, [`run`] takes its turn at
//! the log and runs the same code itself, but never listens, runs handlers or settles claims.
//!
//! A new command implements [`Command`] and is named in `control/server.rs`.

mod approvals;
mod audit;
mod auditor;
mod call;
mod host;
mod issuing;
mod log;
mod revoke;
mod server;
mod settings;
mod status;

use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

pub use crate::audit::requests::{Count, Follow, Prove, Query, ShowHead};
pub use crate::node::revocation::target::RevokeTarget;
pub use approvals::{Decide, Decided, ListWaiting, Waiting, WaitingCall};
pub use audit::{FollowNews, Page, Show, Sign};
pub use auditor::remote_log;
pub use call::{
    COMMAND_TIMEOUT, Call, CallNews, Cancel, Describe, Discover, Left, Loan, Origin, lend,
};
pub use host::Host;
pub use issuing::issuer;
pub use log::{Archive, Erase, MoveLog, Recover, Rerun};
pub use revoke::{Revocations, Revoke};
pub use server::Server;
pub use settings::{ChangePeers, ChangeTrust, Connections, Roots};
pub use status::{Seen, ShowStatus};

use crate::directory::socket::{Client, frame};
use crate::{Directory, Error, Failure, Result};

/// How soon a waiting command looks again, at first and at most.
const RETRY_FIRST: Duration = Duration::from_millis(1);
const RETRY_LONGEST: Duration = Duration::from_millis(50);
/// A longer wait for one's turn is mentioned.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// Something that is asked of a directory's node or log.
pub trait Command: Serialize + DeserializeOwned + Send + 'static {
    /// Tells it from the other commands on the socket.
    const NAME: &'static str;
    /// Whether it may take so long that another command, which must outlast those that it serves,
    /// should leave it to wait its turn.
    const IS_SLOW: bool = false;
    /// It yields any number of these.
    type Item: Serialize + DeserializeOwned + Send + 'static;

    /// Runs in the process that holds the log.
    fn run(
        self,
        host: &mut Host,
        output: Output<Self::Item>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Where a command puts what it yields.
pub struct Output<T>(mpsc::Sender<T>);

impl<T> Output<T> {
    /// Waits while the reader is behind, and fails once the reader has gone.
    pub async fn send(&self, item: T) -> Result<()> {
        self.0.send(item).await.map_err(|_| Error::Stopped)
    }

    /// Completes once the reader has gone.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Like [`send`](Self::send), inside `spawn_blocking`.
    pub fn blocking_send(&self, item: T) -> Result<()> {
        self.0.blocking_send(item).map_err(|_| Error::Stopped)
    }
}

fn channel<T>() -> (Output<T>, mpsc::Receiver<T>) {
    let (sender, receiver) = mpsc::channel(2);
    (Output(sender), receiver)
}

/// Runs a command that yields one item.
pub async fn ask<C: Command>(directory: &Directory, command: C) -> Result<C::Item, Failure> {
    let mut last = None;
    let keep = |item| {
        last = Some(item);
        Ok::<_, Failure>(())
    };
    run(directory, command, keep).await?;
    last.ok_or_else(|| Error::Stopped.into())
}

/// Runs a command, and gives `each` its items as they come. If `each` fails, the command is stopped.
pub async fn run<C: Command, E: From<Failure>>(
    directory: &Directory,
    command: C,
    each: impl FnMut(C::Item) -> Result<(), E>,
) -> Result<(), E> {
    let start = Instant::now();
    let mut has_warned = false;
    loop {
        if let Some(client) = Client::connect(directory, C::NAME).await? {
            return client.run(command, each).await;
        }
        if directory.given_socket.is_some() {
            let gone = "the process whose handler started this command has stopped";
            return Err(Failure::from(Error::Invalid(gone.into())).into());
        }
        // A member is about to take the log, and the whole service would wait for this command.
        let defers = start.elapsed() < QUIET_WAIT && directory.has_members();
        if !defers && let Some(host) = Host::try_take(directory).map_err(Failure::from)? {
            return run_here(host, command, each).await;
        }
        if start.elapsed() > QUIET_WAIT && !has_warned {
            has_warned = true;
            tracing::warn!(
                "waiting for another process to finish with {}",
                directory.path().display()
            );
        }
        tokio::time::sleep((start.elapsed() / 8).clamp(RETRY_FIRST, RETRY_LONGEST)).await;
    }
}

async fn run_here<C: Command, E: From<Failure>>(
    mut host: Host,
    command: C,
    mut each: impl FnMut(C::Item) -> Result<(), E>,
) -> Result<(), E> {
    let (output, mut items) = channel();
    // A task of its own, so that it goes on while `each` blocks.
    let running = tokio::spawn(async move {
        let result = command.run(&mut host, output).await;
        result.and(host.close().await)
    });
    let mut taken = Ok(());
    while taken.is_ok()
        && let Some(item) = items.recv().await
    {
        taken = each(item);
    }
    drop(items);
    let result = running.await.unwrap_or(Err(Error::Stopped));
    taken.and(result.map_err(|error| Failure::from(error).into()))
}
