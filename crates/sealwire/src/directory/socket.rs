//! The client of the control socket, on which whoever holds a directory's log runs commands.

pub mod frame;

use std::io;
use std::time::Duration;

use sealwire_os::local_socket::{self, Stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Directory;
use crate::{ErrorKind, Failure};
use frame::{Answer, Declined, Greeting};

pub const SOCKET: &str = "control.sock";
/// For commands in a directory whose log is with a replica elsewhere.
pub const REPLICA_SOCKET: &str = "replica.sock";
/// What a member names in place of a command.
pub const JOIN: &str = "join";
/// How long [`ask_running`] waits for a node to accept.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection whose other end will run one command. Nothing has been done yet.
pub struct Client(Stream);

impl Directory {
    /// Whether a node runs here, or was killed here.
    pub(crate) fn has_socket(&self) -> bool {
        self.path.join(SOCKET).exists()
    }
}

impl Client {
    /// `None` if no node is there to run the command of this name.
    pub async fn connect(directory: &Directory, name: &str) -> Result<Option<Self>, Failure> {
        if let Some(socket) = &directory.given_socket {
            return Self::connect_at(directory, socket, name).await;
        }
        match Self::connect_at(directory, SOCKET, name).await? {
            None => Self::connect_at(directory, REPLICA_SOCKET, name).await,
            client => Ok(client),
        }
    }

    async fn connect_at(
        directory: &Directory,
        socket: &str,
        name: &str,
    ) -> Result<Option<Self>, Failure> {
        let greeting = Greeting {
            command: name.into(),
            identity: directory.given_key.as_ref().map(|key| key.identity()),
        };
        let greet = async {
            let mut stream = local_socket::connect(directory.path(), socket).await?;
            frame::write(&mut stream, &greeting).await?;
            let accepted: Result<bool, Declined> = frame::read(&mut stream).await?;
            let accepted = accepted.map_err(Failure::from);
            io::Result::Ok(accepted.map(|is_accepted| is_accepted.then_some(Self(stream))))
        };
        greet.await.unwrap_or(Ok(None))
    }

    /// For [`JOIN`], after which the socket carries a link.
    pub fn into_stream(self) -> Stream {
        self.0
    }

    /// Gives `each` the command's items as they come.
    pub async fn run<T: DeserializeOwned, E: From<Failure>>(
        mut self,
        command: impl Serialize,
        mut each: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        frame::write(&mut self.0, &command).await.map_err(cut_off)?;
        loop {
            match frame::read(&mut self.0).await.map_err(cut_off)? {
                Answer::Item(item) => each(item)?,
                Answer::End(result) => return result.map_err(E::from),
            }
        }
    }
}

fn cut_off(cause: io::Error) -> Failure {
    let message = format!("outcome unknown: the node stopped while it ran the command ({cause})");
    Failure::new(ErrorKind::Unknown, message)
}

/// Asks the node that runs in `directory`, blocking, and opens nothing there. `None` if no node gave
/// an answer.
pub fn ask_running<T: DeserializeOwned + Send>(
    directory: &Directory,
    name: &str,
    command: impl Serialize + Send,
) -> Option<T> {
    let ask = async {
        let connecting = tokio::time::timeout(GREETING_TIMEOUT, Client::connect(directory, name));
        let Ok(Ok(Some(client))) = connecting.await else { return None };
        let mut last = None;
        let keep = |item| {
            last = Some(item);
            Ok::<_, Failure>(())
        };
        client.run(command, keep).await.ok()?;
        last
    };
    // The caller's thread may be a runtime's, and could then not start another.
    let run =
        || tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?.block_on(ask);
    std::thread::scope(|scope| scope.spawn(run).join().ok()?)
}
