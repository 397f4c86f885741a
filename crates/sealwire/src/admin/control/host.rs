//! What a command runs against.

use sealwire_log::{Log, LogError, Reader, View};
use sealwire_os::lock::Lock;
use sealwire_proto::ledger::Ledger;

use super::server::Server;
use crate::audit::is_erasure_due;
use crate::audit::requests::{LogRequest, Snapshot};
use crate::audit::source::cache_name;
use crate::directory::lock::try_turn;
use crate::directory::socket::SOCKET;
use crate::model::runtime::blocking;
use crate::node::builder::Recovery;
use crate::{Directory, Error, Node, Result};

/// A running node, or a directory in which none runs. There it opens only what a command asks for,
/// so a command that only reads needs no key, and adds no entry unless retention is due.
pub struct Host {
    directory: Directory,
    opened: Opened,
    /// Whether the log that was opened is a copy, of which nobody has said where it came from.
    is_copy: bool,
    /// `None` where the node holds it.
    _turn: Option<Lock>,
}

enum Opened {
    Nothing,
    Log(Box<(Log, Ledger)>),
    /// A node on another machine has the log, so it is read through an index of our own.
    Elsewhere(Reader),
    /// With its server, if it was started for this command.
    Node(Node, Option<Server>),
}

impl Host {
    pub(super) fn of(node: Node, directory: Directory) -> Self {
        Self { directory, opened: Opened::Node(node, None), is_copy: false, _turn: None }
    }

    /// `None` while another process has its turn.
    pub(super) fn try_take(directory: &Directory) -> Result<Option<Self>> {
        let host = |turn| Self {
            directory: directory.clone(),
            opened: Opened::Nothing,
            is_copy: false,
            _turn: Some(turn),
        };
        Ok(try_turn(directory)?.map(host))
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// The node, if one has been started.
    pub fn running(&self) -> Option<&Node> {
        if let Opened::Node(node, _) = &self.opened { Some(node) } else { None }
    }

    /// The running node, or else one that only calls out. Starting that recovers a backup,
    /// and fails in a copy, whose requests could repeat the original's.
    pub async fn node(&mut self) -> Result<Node> {
        if let Some(node) = self.running() {
            return Ok(node.clone());
        }
        self.start_node(None).await
    }

    pub(super) async fn start_node(&mut self, recovery: Option<Recovery>) -> Result<Node> {
        self.close().await?;
        let mut builder = self.directory.node().key(self.directory.key()?).without_serving();
        builder.is_command = true;
        builder.recovery = recovery;
        let node = builder.start().await?;
        // Or a revocation would have to wait for the very call that it is meant to stop.
        let server = Server::start(&self.directory, SOCKET, &node)?;
        self.opened = Opened::Node(node.clone(), Some(server));
        Ok(node)
    }

    /// Looks at the log and the ledger, where no node is [running](Self::running).
    pub async fn read<T: Send + 'static>(
        &mut self,
        read: impl FnOnce(&Log, &Ledger) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T> {
        if let Opened::Nothing | Opened::Elsewhere(_) = self.opened {
            self.open_log().await?;
            self.apply_retention().await?;
        }
        self.read_as_it_is(read).await
    }

    /// Like [`read`](Self::read), but it erases nothing first.
    pub(super) async fn read_as_it_is<T: Send + 'static>(
        &mut self,
        read: impl FnOnce(&Log, &Ledger) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T> {
        if let Opened::Nothing | Opened::Elsewhere(_) = self.opened {
            self.open_log().await?;
        }
        match &self.opened {
            Opened::Log(log) => Ok(read(&log.0, &log.1)?),
            _ => unreachable!("a running node is asked instead"),
        }
    }

    async fn open_log(&mut self) -> Result<()> {
        let directory = self.directory.clone();
        let (log, ledger) = blocking(move || open_log(&directory)).await?;
        self.is_copy = match self.directory.stamp_if_in_files()? {
            Some(stamp) => !log.is_backup() && stamp.inspect(&log, &ledger)?.is_copy(),
            None => false,
        };
        self.opened = Opened::Log(Box::new((log, ledger)));
        Ok(())
    }

    /// Starts a node for a moment if the open log has something to erase.
    async fn apply_retention(&mut self) -> Result<()> {
        let Opened::Log(log) = &self.opened else { return Ok(()) };
        if !is_erasure_due(&log.0, &self.directory)? {
            return Ok(());
        }
        // A reader who has no key may still read.
        if let Err(error) = self.node().await {
            tracing::warn!(%error, "old payloads could not be erased");
        }
        self.close().await?;
        self.open_log().await
    }

    /// Reads what is durable without holding a node up. Its methods block.
    pub async fn reader(&mut self) -> Result<Reader> {
        if let Opened::Elsewhere(reader) = &self.opened {
            return Ok(reader.clone());
        }
        if let Some(node) = self.running() {
            return node.reader().await;
        }
        match self.read(|log, _| Ok(log.reader())).await {
            Err(Error::Log(LogError::ActiveElsewhere)) => {
                let view = View::new(self.directory.storage()?, cache_name(self.directory.path()));
                let reader = blocking(move || Ok(view.reader(|_, _| ())?)).await?;
                self.opened = Opened::Elsewhere(reader.clone());
                Ok(reader)
            }
            reader => reader,
        }
    }

    /// Signing for a request that needs a head takes the key only after a crash. A log that is
    /// read-only here is left with the last head that it kept.
    pub(super) async fn ask<R: LogRequest>(&mut self, request: R) -> Result<R::Answer> {
        let log = Snapshot::new(self.reader().await?);
        if R::NEEDS_HEAD && !self.is_read_only() && (self.running().is_some() || !log.is_signed()) {
            drop(log);
            return request.ask(&self.node().await?).await;
        }
        blocking(move || request.answer(&log)).await
    }

    /// Whether [`reader`](Self::reader) found that the log is another node's to write: one on another
    /// machine, or the original of this copy.
    fn is_read_only(&self) -> bool {
        self.is_copy || matches!(self.opened, Opened::Elsewhere(_))
    }

    pub(super) fn is_copy(&self) -> bool {
        self.is_copy
    }

    pub(super) async fn close(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.opened, Opened::Nothing) {
            Opened::Log(log) => blocking(move || Ok(log.0.close(&log.1)?)).await,
            Opened::Node(node, Some(server)) => {
                server.finish().await;
                node.shutdown().await
            }
            Opened::Nothing | Opened::Elsewhere(_) | Opened::Node(_, None) => Ok(()),
        }
    }
}

fn open_log(directory: &Directory) -> Result<(Log, Ledger)> {
    let storage = directory.storage()?;
    let url = directory.postgres()?;
    let place = url.map_or(directory.log_path(), |url| url.to_string().into());
    let absent = || Error::from(LogError::NoLog(place.clone()));
    if !Log::exists(&storage) {
        return Err(absent());
    }
    let (log, ledger) = Log::open(storage)?;
    Ok((log, ledger.ok_or_else(absent)?))
}
