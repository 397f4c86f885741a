//! Commands for a node's directory, which work whether or not the node is running.
//!
//! A node serves them on a socket in its directory. With no node there, [`run`] takes its turn at
//! the log and runs the same code itself, but never listens, runs handlers or settles claims.
//!
//! A new command implements [`Command`] and is named in `control/server.rs`.

mod audit;
mod call;
mod frame;
mod host;
mod log;
mod revoke;
mod server;
mod settings;
mod status;

use std::time::{Duration, Instant};

use sealwire_os::local_socket;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

pub use audit::{Archive, Count, Erase, Follow, FollowNews, Prove, ShowHead, Sign};
pub(crate) use audit::{RelatedTasks, ShowTask};
pub use call::{Call, CallNews, Cancel, Discover, Left, Loan, Origin, lend};
pub use host::Host;
pub use log::{MoveLog, Page, Query, Recover, Rerun};
pub use revoke::{Revocations, Revoke, RevokeTarget};
pub(super) use server::Server;
pub use settings::{ChangePeers, ChangeTrust, Connections, Roots};
pub use status::{Seen, ShowStatus};

use crate::{Directory, Error, ErrorKind, Failure, Result};
use frame::{Answer, Declined, Greeting};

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
    run(directory, command, |item| Ok::<_, Failure>(last = Some(item))).await?;
    last.ok_or_else(|| Error::Stopped.into())
}

/// Runs a command, and gives `each` its items as they come. If `each` fails, the command is stopped.
pub async fn run<C: Command, E: From<Failure>>(
    directory: &Directory,
    command: C,
    each: impl FnMut(C::Item) -> Result<(), E>,
) -> Result<(), E> {
    let (start, mut has_said) = (Instant::now(), false);
    loop {
        if let Some(stream) = greet(directory, C::NAME).await? {
            return run_there(stream, command, each).await;
        }
        if let Some(host) = Host::try_take(directory).map_err(Failure::from)? {
            return run_here(host, command, each).await;
        }
        if start.elapsed() > QUIET_WAIT && !std::mem::replace(&mut has_said, true) {
            tracing::warn!(
                "waiting for another process to finish with {}",
                directory.path().display()
            );
        }
        tokio::time::sleep((start.elapsed() / 8).clamp(RETRY_FIRST, RETRY_LONGEST)).await;
    }
}

/// Asks the node that runs in `directory`, blocking, and opens nothing there. `None` if no node gave
/// an answer.
pub(crate) fn ask_running<C: Command>(directory: &Directory, command: C) -> Option<C::Item> {
    let ask = async {
        let greeted = tokio::time::timeout(QUIET_WAIT, greet(directory, C::NAME));
        let (stream, mut last) = (greeted.await.ok()?.ok()??, None);
        run_there(stream, command, |item| Ok::<_, Failure>(last = Some(item))).await.ok()?;
        last
    };
    // The caller's thread may be a runtime's, and could then not start another.
    let run =
        || tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?.block_on(ask);
    std::thread::scope(|scope| scope.spawn(run).join().ok()?)
}

/// A connection whose other end will run the command. Until it says so, nothing has been done.
async fn greet(directory: &Directory, name: &str) -> Result<Option<local_socket::Stream>, Failure> {
    let greeting = Greeting {
        command: name.into(),
        identity: directory.given_key.as_ref().map(|key| key.identity()),
    };
    let greet = async {
        let mut stream = server::connect(directory).await?;
        frame::write(&mut stream, &greeting).await?;
        let accepted: Result<bool, Declined> = frame::read(&mut stream).await?;
        let accepted = accepted.map_err(Failure::from);
        std::io::Result::Ok(accepted.map(|is_accepted| is_accepted.then_some(stream)))
    };
    greet.await.unwrap_or(Ok(None))
}

async fn run_there<C: Command, E: From<Failure>>(
    mut stream: local_socket::Stream,
    command: C,
    mut each: impl FnMut(C::Item) -> Result<(), E>,
) -> Result<(), E> {
    frame::write(&mut stream, &command).await.map_err(cut_off)?;
    loop {
        match frame::read(&mut stream).await.map_err(cut_off)? {
            Answer::Item(item) => each(item)?,
            Answer::End(result) => return Ok(result?),
        }
    }
}

fn cut_off(cause: std::io::Error) -> Failure {
    let message = match cause.kind() {
        std::io::ErrorKind::Other => format!(
            "outcome unknown: the node's answer cannot be read ({cause}); if it runs another release \
             than this command, restart it"
        ),
        _ => format!("outcome unknown: the node stopped while it ran the command ({cause})"),
    };
    Failure::new(ErrorKind::Unknown, message)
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
