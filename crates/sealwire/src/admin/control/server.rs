//! The control socket, on which whoever holds a log runs commands for its owner's other processes.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use sealwire_os::local_socket::{Listener, Stream};
use sealwire_os::spares;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use super::{Command, Failure, Host, channel};
use crate::audit::requests::{NameTask, RelatedTasks, ShowTask};
use crate::directory::socket::JOIN;
use crate::directory::socket::frame::{self, Answer, Declined, Greeting};
use crate::net::pipe::Pipe;
use crate::node::membership::hosting::host;
use crate::{Directory, Error, Node, Result};

/// Accepting fails while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

async fn dispatch(name: &str, stream: &mut Stream, host: Host) -> io::Result<()> {
    macro_rules! commands {
        ($($command:ty,)+) => {
            $(if name == <$command>::NAME {
                return Box::pin(serve::<$command>(stream, host)).await;
            })+
        };
    }
    commands![
        super::Archive,
        super::Count,
        super::Erase,
        super::Follow,
        NameTask,
        super::Prove,
        super::Show,
        RelatedTasks,
        super::ShowHead,
        super::ShowStatus,
        ShowTask,
        super::Sign,
        super::Call,
        super::Cancel,
        super::ChangePeers,
        super::ChangeTrust,
        super::Connections,
        super::Decide,
        super::Describe,
        super::Discover,
        super::ListWaiting,
        super::Left,
        super::issuing::Notarize,
        super::issuing::ShowService,
        super::Query,
        super::MoveLog,
        super::Recover,
        super::Rerun,
        super::Revocations,
        super::Revoke,
        super::Roots,
    ];
    decline(stream, format!("the running node is too old for `{name}`; restart it")).await
}

/// Dropping it removes the socket. Commands that have begun go on.
pub struct Server {
    socket: Socket,
    stop: oneshot::Sender<()>,
    accepting: JoinHandle<()>,
}

struct Socket(PathBuf);

impl Drop for Socket {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

impl Server {
    /// The socket `name` is the caller's alone, so one that is there was left by a crash.
    pub fn start(directory: &Directory, name: &str, node: &Node) -> Result<Self> {
        let start = || {
            let socket = Socket(std::path::absolute(directory.path().join(name))?);
            let listener = Listener::bind(directory.path(), name)?;
            let (stop, stopped) = oneshot::channel();
            let accepting = accept(listener, node.borrowed(), directory.clone(), stopped);
            Ok(Self { socket, stop, accepting: tokio::spawn(accepting) })
        };
        start().map_err(Error::io(format!("make {}", directory.path().join(name).display())))
    }

    /// Takes no more commands, and waits for those that have begun.
    pub async fn finish(self) {
        drop(self.socket);
        drop(self.stop);
        self.accepting.await.ok();
    }
}

async fn accept(
    listener: Listener,
    node: Node,
    directory: Directory,
    mut stopped: oneshot::Receiver<()>,
) {
    let mut commands = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = commands.join_next() => continue,
            _ = &mut stopped => break,
        };
        match accepted {
            Ok(stream) => drop(commands.spawn(answer(stream, node.clone(), directory.clone()))),
            Err(error) if spares::lend_for(&error) => {}
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
    drop(listener);
    while commands.join_next().await.is_some() {}
}

async fn answer(mut stream: Stream, node: Node, directory: Directory) -> io::Result<()> {
    let Greeting { command, identity } = frame::read(&mut stream).await?;
    if let Some(given) = identity.filter(|given| *given != node.identity()) {
        let own = node.identity();
        let why =
            format!("the node that runs here is {own}, and the key that was given is {given}");
        return decline(&mut stream, why).await;
    }
    if command == JOIN {
        let is_there = node.queue().is_open() && !node.queue().is_refusing();
        let is_accepted = is_there && node.has_log() && !node.core.builder.is_command;
        frame::write(&mut stream, &Ok::<_, Declined>(is_accepted)).await?;
        if is_accepted {
            host(node, Pipe::new(stream), None).await;
        }
        return Ok(());
    }
    dispatch(&command, &mut stream, Host::of(node, directory)).await
}

async fn decline(stream: &mut Stream, why: String) -> io::Result<()> {
    frame::write(stream, &Err::<bool, _>(Declined::new(why))).await
}

async fn serve<C: Command>(stream: &mut Stream, mut host: Host) -> io::Result<()> {
    let takes =
        |node: &Node| node.queue().is_open() && !(C::IS_SLOW && node.core.builder.is_command);
    let is_accepted = host.running().is_some_and(takes);
    frame::write(stream, &Ok::<_, Declined>(is_accepted)).await?;
    if !is_accepted {
        return Ok(());
    }
    let result = match frame::read::<C>(stream).await {
        Ok(command) => {
            let (output, mut items) = channel();
            let stream = &mut *stream;
            let pass_on = async move {
                while let Some(item) = items.recv().await {
                    frame::write(stream, &Answer::Item(item)).await?;
                }
                io::Result::Ok(())
            };
            // A client that leaves does not stop the command half way through a change.
            let (result, _) = tokio::join!(command.run(&mut host, output), pass_on);
            result
        }
        Err(error) => Err(Error::Invalid(format!(
            "the running node cannot read this command; is it another version? ({error})"
        ))),
    };
    let end = Answer::<()>::End(result.map_err(Failure::from));
    frame::write(stream, &end).await
}
