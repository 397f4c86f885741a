//! Who may open a directory's log. Whoever has it open holds the turn, and a node also holds a lock
//! of its own, so that one that starts can tell a command, which will soon be done, from a node.

use std::fs::File;

use sealwire_os::files::private_options;
use sealwire_os::lock::Lock;

use super::server::Server;
use crate::model::runtime::blocking;
use crate::{Directory, Error, Node, Result};

pub(super) const TURN: &str = "turn.lock";
const NODE: &str = "node.lock";

/// A node's hold on its directory. The fields are released in their order.
pub struct Tenancy {
    server: Option<Server>,
    _node: Lock,
    _turn: Lock,
    directory: Directory,
}

impl Tenancy {
    pub async fn take(directory: &Directory) -> Result<Self> {
        let directory = directory.clone();
        blocking(move || {
            directory.create()?;
            let node = try_lock(&directory, NODE)?.ok_or_else(|| {
                Error::Invalid(format!(
                    "another node is running in {}; stop it, or use another directory",
                    directory.path().display()
                ))
            })?;
            let turn = match try_turn(&directory)? {
                Some(turn) => turn,
                None => {
                    tracing::info!(
                        "waiting for a command to finish with {}",
                        directory.path().display()
                    );
                    let turn = open(&directory, TURN).and_then(Lock::acquire);
                    turn.map_err(cannot_use(&directory))?
                }
            };
            Ok(Self { server: None, _node: node, _turn: turn, directory })
        })
        .await
    }

    /// Starts serving commands.
    pub fn serving(mut self, node: &Node) -> Result<Self> {
        self.server = Some(Server::start(&self.directory, node)?);
        Ok(self)
    }
}

pub(super) fn try_turn(directory: &Directory) -> Result<Option<Lock>> {
    try_lock(directory, TURN)
}

fn try_lock(directory: &Directory, name: &str) -> Result<Option<Lock>> {
    let file = open(directory, name).map_err(cannot_use(directory))?;
    Lock::try_acquire(file).map_err(cannot_use(directory))
}

fn open(directory: &Directory, name: &str) -> std::io::Result<File> {
    private_options().append(true).create(true).open(directory.path().join(name))
}

fn cannot_use(directory: &Directory) -> impl FnOnce(std::io::Error) -> Error {
    Error::io(format!("use {}", directory.path().display()))
}
