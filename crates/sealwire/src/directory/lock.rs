//! Who may open a directory's log. Whoever has it open holds the turn, and a node also holds a lock
//! of its own, so that one that starts can tell a command, which will soon be done, from a node.

use std::fs::File;

use sealwire_os::files::private_options;
use sealwire_os::lock::Lock;
use sealwire_os::user;

use crate::{Directory, Error, Result};

const TURN: &str = "turn.lock";
const NODE: &str = "node.lock";
/// Held by the member that moves issued grants to the log.
pub const SPOOLING: &str = "issued.lock";
/// Held by the member that is archiving.
pub const ARCHIVING: &str = "archiving.lock";
/// Held by the replica that answers commands here.
pub const REPLICA: &str = "replica.lock";

/// A node's hold on its directory. The fields are released in their order.
pub struct DirectoryLock {
    _node: Lock,
    _turn: Lock,
}

impl DirectoryLock {
    /// `None` while another node has it. It blocks until a command is done.
    pub fn acquire(directory: &Directory) -> Result<Option<Self>> {
        directory.create()?;
        let Some(node) = try_lock(directory, NODE)? else { return Ok(None) };
        let turn = match try_lock(directory, TURN)? {
            Some(turn) => turn,
            None => {
                let path = directory.path().display();
                tracing::info!("waiting for a command to finish with {path}");
                open(directory, TURN).and_then(Lock::acquire).map_err(cannot_use(directory))?
            }
        };
        Ok(Some(Self { _node: node, _turn: turn }))
    }
}

/// A command's turn at the log. `None` while another process has it.
pub fn try_turn(directory: &Directory) -> Result<Option<Lock>> {
    check_usable(directory)?;
    directory.try_to_keep_out_of_git();
    try_lock(directory, TURN)
}

fn check_usable(directory: &Directory) -> Result<()> {
    let path = directory.path().display();
    let log = directory.log_path().metadata();
    // A log in PostgreSQL leaves only the locks here.
    let problem = match log.or_else(|_| directory.path().join(TURN).metadata()) {
        Ok(log) if user::current() == user::ROOT && user::owner(&log) != user::ROOT => format!(
            "{path} belongs to user {}, whose node could not use the files that root would leave; \
             run this as that user",
            user::owner(&log)
        ),
        Err(_) if !directory.path().exists() => {
            format!("there is no {path}; make it with `sealwire -d {path} init`")
        }
        // A mistyped path is an error, and nothing is made there.
        Err(_) => return directory.key().map(drop),
        Ok(_) => return Ok(()),
    };
    Err(Error::Invalid(problem))
}

/// `None` while another process has it.
pub fn try_lock(directory: &Directory, name: &str) -> Result<Option<Lock>> {
    let file = open(directory, name).map_err(cannot_use(directory))?;
    Lock::try_acquire(file).map_err(cannot_use(directory))
}

fn open(directory: &Directory, name: &str) -> std::io::Result<File> {
    private_options().append(true).create(true).open(directory.path().join(name))
}

fn cannot_use(directory: &Directory) -> impl FnOnce(std::io::Error) -> Error {
    Error::io(format!("use {}", directory.path().display()))
}
